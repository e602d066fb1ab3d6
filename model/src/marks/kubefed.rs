//! KubeFed's label. The native kinds know it too, since `apply.adopt` can take over a copy that has it.

use super::Marks;
use crate::identity::HubId;

pub const MANAGED: &str = "kubefed.io/managed";
const MANAGER_PREFIX: &str = "fleetsync-kubefed:";

/// KubeFed's label is a copy's only mark, so the field manager that set it is what tells hubs apart.
pub fn field_manager(hub: &HubId) -> String {
    format!("{MANAGER_PREFIX}{}", hub.as_str())
}

/// Whether this field manager is a control plane, ours or KubeFed's.
pub fn is_control_plane(manager: &str) -> bool {
    ["controller-manager", "kubefed-controller-manager", "hyperfed"].contains(&manager)
        || manager.starts_with(MANAGER_PREFIX)
}

#[derive(Debug, PartialEq, Eq)]
pub enum LabelOwner<'a> {
    Ours,
    Unlabelled,
    /// That of the hub with this id.
    OtherHub(&'a str),
    /// A native object has it.
    Native,
}

/// `labelled_by` is the field manager that set the label, if the copy has it.
pub fn label_owner<'a>(hub: &HubId, marks: &Marks, labelled_by: Option<&'a str>) -> LabelOwner<'a> {
    match labelled_by.map(|manager| manager.strip_prefix(MANAGER_PREFIX)) {
        Some(Some(other)) if other != hub.as_str() => LabelOwner::OtherHub(other),
        _ if !marks.owners.is_empty() => LabelOwner::Native,
        Some(_) => LabelOwner::Ours,
        None => LabelOwner::Unlabelled,
    }
}
