//! The label and annotations that make a copy ours. They are stored data: never change their form.

use serde_json::{Map, Value, json};

use super::{Observed, Owner};
use crate::{
    identity::{Digest, HubId, ResourceId},
    render::Resource,
};

pub const HUB_LABEL: &str = "fleetsync.dev/hub";
/// The federated objects that own the copy, separated by commas.
const OWNERS: &str = "fleetsync.dev/owners";
/// The copy itself. Controllers copy labels and annotations onto other resources.
const COPY: &str = "fleetsync.dev/copy";
/// The digest of the content that was last applied.
const CONTENT: &str = "fleetsync.dev/content";

fn is_mark(key: &str) -> bool {
    [HUB_LABEL, OWNERS, COPY, CONTENT].contains(&key)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    hub: Option<String>,
    owners: Option<String>,
    pub content: Option<Digest>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    Ours,
    /// This hub made it, and no object owns it now: any may take it.
    Unowned,
    /// Says whose it is, and what to do.
    Foreign(String),
}

impl Marks {
    /// Marks that were written for another resource count as none.
    pub fn read(id: &ResourceId, metadata: &Value) -> Self {
        let annotations = &metadata["annotations"];
        if annotations[COPY] != copy_mark(id) {
            return Self::default();
        }
        Self {
            hub: metadata["labels"][HUB_LABEL].as_str().map(Into::into),
            owners: annotations[OWNERS].as_str().map(Into::into),
            content: annotations[CONTENT].as_str().and_then(Digest::parse),
        }
    }

    pub fn claim(&self, owner: Owner<'_>) -> Claim {
        match (&self.hub, &self.owners) {
            (None, _) => Claim::Foreign(
                "it already exists and does not carry fleetsync's marks: delete it on the member, or omit it for this cluster".into(),
            ),
            (Some(hub), _) if hub != owner.hub.as_str() => {
                Claim::Foreign(format!("it belongs to the hub with id {hub}: remove it from that hub first"))
            }
            (_, None) => Claim::Unowned,
            (_, Some(owners)) if *owners == owner.object.to_string() => Claim::Ours,
            (_, Some(owners)) => Claim::Foreign(format!("it belongs to {owners}: keep it in one federated object only")),
        }
    }
}

fn copy_mark(id: &ResourceId) -> String {
    format!("{}/{}/{}/{}", id.group, id.kind, id.namespace.as_deref().unwrap_or_default(), id.name)
}

/// The apply body for `resource`. It can only create if `live` is absent, and otherwise only
/// change that very version, so nothing that we have not seen is ever overwritten.
pub fn apply_body(owner: Owner<'_>, resource: &Resource, live: Option<&Observed>) -> Value {
    let mut body = resource.stored_form();
    let metadata = &mut body["metadata"];
    metadata["labels"][HUB_LABEL] = owner.hub.as_str().into();
    metadata["annotations"][OWNERS] = owner.object.to_string().into();
    metadata["annotations"][COPY] = copy_mark(&resource.id).into();
    metadata["annotations"][CONTENT] = resource.digest.to_string().into();
    // No stored resource has version 1, and a create ignores the field.
    metadata["resourceVersion"] = live.map_or("1", |live| &live.resource_version).into();
    if let Some(live) = live {
        metadata["uid"] = live.uid.as_str().into();
    }
    body
}

/// A namespace made for a `FederatedObject`. It has no owner, so it is never deleted, and a
/// `ClusterFederatedObject` that lists it later can take it.
pub fn implicit_namespace(hub: &HubId, name: &str) -> Value {
    let id = ResourceId::new("", "Namespace", None, name);
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {HUB_LABEL: hub.as_str()}, "annotations": {COPY: copy_mark(&id)}},
    })
}

pub(super) fn disown_patch(live: &Observed) -> Value {
    json!({"metadata": {"uid": live.uid, "resourceVersion": live.resource_version, "annotations": {OWNERS: null, CONTENT: null}}})
}

pub(super) fn orphan_patch(live: &Observed) -> Value {
    let mut patch = disown_patch(live);
    patch["metadata"]["annotations"][COPY] = Value::Null;
    patch["metadata"]["labels"][HUB_LABEL] = Value::Null;
    patch
}

pub(crate) fn any_in(metadata: &Value) -> bool {
    ["labels", "annotations"]
        .iter()
        .filter_map(|field| metadata[field].as_object())
        .flat_map(Map::keys)
        .any(|key| is_mark(key))
}

/// Removes our marks, and `labels` or `annotations` if nothing else is in it.
pub(crate) fn strip(metadata: &mut Map<String, Value>) {
    for field in ["labels", "annotations"] {
        if let Some(Value::Object(mut entries)) = metadata.remove(field) {
            entries.retain(|key, _| !is_mark(key));
            if !entries.is_empty() {
                metadata.insert(field.into(), entries.into());
            }
        }
    }
}
