//! What a plan depends on, besides the spec and what it selects.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::FederatedStatus,
    capacity::Capacities,
    fleet::Fleet,
    identity::{ClusterName, ObjectId, ResourceId},
    placement::LabelIndex,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Living,
    Deleting,
}

/// The clusters where each dependency is placed. One that has not been placed yet is left out.
pub type PlacedDependencies = Vec<(ObjectId, BTreeSet<ClusterName>)>;

/// The object's own copies that have been found on each cluster, with the replicas of those that have any.
pub type FoundCopies = BTreeMap<ClusterName, BTreeMap<ResourceId, Option<i64>>>;

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub fleet: &'a Fleet,
    /// Of that fleet, if many plans are made with it.
    pub labels: Option<&'a LabelIndex>,
    pub life: Life,
    pub stored: &'a FederatedStatus,
    pub now: Timestamp,
    /// `None` if no member can be asked, as with files alone. Then everything fits.
    pub capacities: Option<&'a Capacities>,
    pub dependencies: &'a [(ObjectId, BTreeSet<ClusterName>)],
    /// `None` until a plan's `sought` have been looked for.
    pub found: Option<&'a FoundCopies>,
}

impl<'a> Situation<'a> {
    pub fn new(fleet: &'a Fleet, stored: &'a FederatedStatus, now: Timestamp) -> Self {
        Self { fleet, labels: None, life: Life::Living, stored, now, capacities: None, dependencies: &[], found: None }
    }
}
