//! What one object's actor must know of the others: who lists a resource, and how much each cluster is losing.
//! And one member's of the others: which cluster each stands for.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fleetsync_model::{
    api::{Eviction, EvictionState, FederatedSpec, FederatedStatus},
    brake::Losses,
    config,
    fleet::Facts,
    identity::{ClusterName, ObjectId, ResourceId},
    kinds,
    object::HubObject,
    plan,
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

/// Per cluster, the object's eviction from it if there is one.
type Stakes = BTreeMap<ClusterName, Option<Eviction>>;

type Listing = (ObjectId, Arc<FederatedSpec>);

#[derive(Default)]
pub struct Census {
    listings: Mutex<HashMap<ResourceId, Vec<Listing>>>,
    stakes: Mutex<HashMap<ObjectId, Stakes>>,
    /// By `clusterID`.
    identities: Mutex<HashMap<String, ClusterName>>,
}

fn listed(object: &HubObject) -> impl Iterator<Item = (ResourceId, &Arc<FederatedSpec>)> {
    object.listed().zip(object.spec.iter().cycle())
}

impl Census {
    /// The Supervisor calls this for every object before any actor starts, so a restart hides nothing.
    pub fn replace(&self, before: Option<&HubObject>, now: Option<&HubObject>) {
        let mut listings = self.listings.lock();
        for (before, (resource, _)) in
            before.into_iter().flat_map(|before| listed(before).map(move |listing| (before, listing)))
        {
            if listings.get_mut(&resource).is_some_and(|objects| {
                objects.retain(|(id, _)| *id != before.id);
                objects.is_empty()
            }) {
                listings.remove(&resource);
            }
        }
        for (now, (resource, spec)) in now.into_iter().flat_map(|now| listed(now).map(move |listing| (now, listing))) {
            listings.entry(resource).or_default().push((now.id.clone(), spec.clone()));
        }
        match (before, now) {
            (None, Some(now)) => self.record(&now.id, &now.status),
            (Some(before), None) => drop(self.stakes.lock().remove(&before.id)),
            _ => {}
        }
    }

    /// An object other than `leaving` that wants `resource` on `cluster`.
    pub fn heir(&self, leaving: &ObjectId, resource: &ResourceId, cluster: &Arc<Facts>) -> Option<ObjectId> {
        let listings = self.listings.lock().get(resource).cloned().unwrap_or_default();
        listings
            .into_iter()
            .find(|(id, spec)| cluster.lets_inherit(id, leaving) && plan::wants(id, spec, cluster, resource))
            .map(|(id, _)| id)
    }

    /// Something in `container` that an object other than `leaving` wants on `cluster`.
    pub fn tenant(&self, leaving: &ObjectId, container: &ResourceId, cluster: &Arc<Facts>) -> Option<ResourceId> {
        let inside: Vec<_> =
            self.listings.lock().keys().filter(|inner| kinds::may_contain(container, inner)).cloned().collect();
        inside.into_iter().find(|inner| self.heir(leaving, inner, cluster).is_some())
    }

    /// Takes a status as soon as it is decided, since its write may wait behind those of a thousand others.
    pub fn record(&self, id: &ObjectId, status: &FederatedStatus) {
        let reached = status.clusters.iter().filter(|entry| entry.reached).map(|entry| (entry.name.clone(), None));
        let mut stakes: Stakes = reached.collect();
        // An eviction that is over says nothing of a cluster that has the object again.
        for eviction in &status.evictions {
            if eviction.state != EvictionState::Done || !stakes.contains_key(&eviction.cluster) {
                stakes.insert(eviction.cluster.clone(), Some(eviction.clone()));
            }
        }
        self.stakes.lock().insert(id.clone(), stakes);
    }

    /// Whether any object may still have copies there.
    pub fn is_reached(&self, cluster: &ClusterName) -> bool {
        let is_open =
            |stake: &Option<Eviction>| stake.as_ref().is_none_or(|eviction| eviction.state != EvictionState::Done);
        self.stakes.lock().values().filter_map(|stakes| stakes.get(cluster)).any(is_open)
    }

    /// Gives `member` this identity in place of any other. An error is the member that has it.
    pub fn claim(&self, cluster_id: &str, member: &ClusterName) -> Result<(), ClusterName> {
        let mut identities = self.identities.lock();
        if let Some(holder) = identities.get(cluster_id) {
            return if holder == member { Ok(()) } else { Err(holder.clone()) };
        }
        identities.retain(|_, holder| holder != member);
        identities.insert(cluster_id.into(), member.clone());
        Ok(())
    }

    pub fn forget_member(&self, member: &ClusterName) {
        self.identities.lock().retain(|_, holder| holder != member);
    }

    pub fn losses(&self, cluster: &ClusterName, settings: &config::Brake, now: Timestamp) -> Losses {
        let mut losses = Losses::default();
        for stake in self.stakes.lock().values().filter_map(|stakes| stakes.get(cluster)) {
            match stake {
                None => losses.objects += 1,
                Some(eviction) if eviction.is_recent(settings, now) => {
                    losses = Losses {
                        objects: losses.objects + 1,
                        leaving: losses.leaving + 1,
                        latest: losses.latest.max(Some(eviction.since.0)),
                    };
                }
                Some(_) => {}
            }
        }
        losses
    }
}
