//! Which objects each cluster has, and which of them it is losing. The brake counts these.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{Eviction, EvictionState, FederatedStatus},
    brake::Losses,
    collections::HashMap,
    config,
    identity::{ClusterName, ObjectId},
};

/// The clusters that one object has reached, in order, each with its eviction from there if there is one.
struct Placements(Box<[(ClusterName, Option<Box<Eviction>>)]>);

impl Placements {
    fn get(&self, cluster: &ClusterName) -> Option<&Option<Box<Eviction>>> {
        Some(&self.0[self.0.binary_search_by_key(&cluster, |(name, _)| name).ok()?].1)
    }
}

#[derive(Default)]
pub struct Evictions {
    by_object: HashMap<ObjectId, Placements>,
    /// Until then, objects that have yet to start may be losing clusters.
    uncounted_until: Option<Instant>,
    /// Some objects run, and the hub's lists are not in yet.
    pub is_partial: bool,
}

impl Evictions {
    /// Takes a status as soon as it is decided, since its write may wait behind those of a thousand others.
    pub fn record(&mut self, id: &ObjectId, status: &FederatedStatus) {
        let reached = status.clusters.iter().filter(|entry| entry.reached).map(|entry| (entry.name.clone(), None));
        let mut placements: BTreeMap<_, _> = reached.collect();
        // An eviction that is over says nothing of a cluster that has the object again.
        for eviction in &status.evictions {
            if eviction.state != EvictionState::Done || !placements.contains_key(&eviction.cluster) {
                placements.insert(eviction.cluster.clone(), Some(eviction.clone().into()));
            }
        }
        self.by_object.insert(id.clone(), Placements(placements.into_iter().collect()));
    }

    pub(super) fn forget(&mut self, id: &ObjectId) {
        self.by_object.remove(id);
    }

    fn on(&self, cluster: &ClusterName) -> impl Iterator<Item = Option<&Eviction>> {
        self.by_object.values().filter_map(move |placements| placements.get(cluster)).map(Option::as_deref)
    }

    /// Whether any object may still have copies there.
    pub fn is_reached(&self, cluster: &ClusterName) -> bool {
        self.on(cluster).any(|eviction| eviction.is_none_or(|eviction| eviction.state != EvictionState::Done))
    }

    /// Whether the object's eviction from `cluster` is in its grace, or held.
    pub fn is_braked(&self, id: &ObjectId, cluster: &ClusterName) -> bool {
        let eviction = self.by_object.get(id).and_then(|placements| placements.get(cluster)?.as_ref());
        eviction.is_some_and(|eviction| matches!(eviction.state, EvictionState::Waiting | EvictionState::Held))
    }

    pub fn expect_more_until(&mut self, end: Instant) {
        self.uncounted_until = self.uncounted_until.max(Some(end));
    }

    /// When the losses may be complete, if they are not yet.
    pub fn uncounted_until(&self, now: Instant) -> Option<Instant> {
        self.uncounted_until.max(self.is_partial.then(|| now + Duration::from_secs(1))).filter(|&end| end > now)
    }

    pub fn losses(&self, cluster: &ClusterName, settings: &config::Brake, now: Timestamp) -> Losses {
        let mut losses = Losses::default();
        for eviction in self.on(cluster).filter(|one| one.is_none_or(|eviction| eviction.is_recent(settings, now))) {
            losses.objects += 1;
            losses.leaving += usize::from(eviction.is_some());
            losses.latest = losses.latest.max(eviction.map(|eviction| eviction.since.0));
        }
        losses
    }
}
