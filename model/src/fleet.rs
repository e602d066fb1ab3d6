//! What decisions know about the members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{Taint, Window},
    config,
    failure::{MemberReason, Reason},
    identity::ClusterName,
    interned::{Interned, Text},
};

/// The taints of `fleetsync cordon` and `drain`.
pub const CORDONED: &str = "fleetsync.dev/cordoned";
pub const DRAINED: &str = "fleetsync.dev/drained";

/// How a user has taken a member out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, derive_more::Display)]
pub enum MemberState {
    Leaving,
    Suspended,
    Drained,
    Cordoned,
}

pub type Fleet = BTreeMap<ClusterName, Member>;

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub facts: Arc<Facts>,
    pub contact: Contact,
}

/// What placement and overrides read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub name: ClusterName,
    pub labels: BTreeMap<String, String>,
    /// `None` when the record cannot be read, which is not the same as having no values.
    pub values: Option<BTreeMap<String, String>>,
    pub suspended: bool,
    pub approvals: Vec<String>,
    pub taints: Vec<Taint>,
    pub windows: Interned<Vec<Window>>,
    /// It is being deleted, and its copies go first.
    pub leaving: bool,
    pub namespace_template: Option<NamespaceTemplate>,
    /// `None` unless tenancy is enforced.
    pub admission: Option<Admission>,
    pub cluster_id: Option<String>,
    /// Of its Kubernetes, such as `v1.34`.
    pub minor_version: Option<Text>,
}

/// `v1.34.3-eks` has `v1.34`.
pub fn minor_version(version: &str) -> &str {
    version.match_indices('.').nth(1).map_or(version, |(end, _)| &version[..end])
}

impl Facts {
    /// Why an order for this member is in `ReportDiff` mode.
    pub fn why_read_only(&self) -> (Reason, &'static str) {
        if self.suspended {
            (Reason::Suspended, "the member is suspended")
        } else {
            (Reason::DiffFound, "spec.apply.mode is ReportDiff")
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Contact {
    NotProbed,
    Ready,
    Lost { reason: MemberReason, since: Timestamp },
}

/// What a member calls the hub's namespaces, with `${namespace}` for the hub's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamespaceTemplate(pub String);

/// One member's side of tenancy.
#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub(crate) settings: config::Tenancy,
    pub(crate) admitted: BTreeSet<String>,
}
