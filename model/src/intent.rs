//! The record, kept on the hub, of where copies may exist: any of the resources on any of the clusters.

use std::collections::BTreeSet;

use crate::{
    api::FederatedStatus,
    identity::{ClusterName, ResourceId},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intent {
    pub clusters: BTreeSet<ClusterName>,
    pub resources: BTreeSet<ResourceId>,
}

impl Intent {
    pub fn of(status: &FederatedStatus) -> Self {
        Self {
            clusters: status.clusters.iter().filter(|entry| entry.reached).map(|entry| entry.name.clone()).collect(),
            resources: status.inventory.iter().cloned().collect(),
        }
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.clusters.is_subset(&other.clusters) && self.resources.is_subset(&other.resources)
    }

    /// Keeps what `other` holds too. While a write's outcome is unknown, only that much is sure to be stored.
    pub fn narrow_to(&mut self, other: &Self) {
        self.clusters.retain(|cluster| other.clusters.contains(cluster));
        self.resources.retain(|resource| other.resources.contains(resource));
    }
}
