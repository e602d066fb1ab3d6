//! What the hub holds, with the indexes that let one object's decisions take the others into account.

mod evictions;
mod freshness;
mod watch_progress;

use std::{collections::BTreeSet, hash::Hash, sync::Arc, time::Instant};

use parking_lot::Mutex;

pub use evictions::Evictions;
pub use freshness::{Basis, Confirmation, Contents, Freshness, SelectedBy, StandingOrder};
pub use watch_progress::{Backlog, WatchProgress};

use crate::{
    api::FederatedStatus,
    capacity::Capacities,
    collections::HashMap,
    dependencies,
    fleet::Facts,
    hub::HubObject,
    identity::{ClusterName, ObjectId, ResourceId},
    order::{Order, OrderId},
    plan::Plan,
};

/// Each list is sorted. Nearly all have one entry, for which a set would take ten times the room.
type Index<K> = HashMap<K, Vec<ObjectId>>;

fn reindex<K: Eq + Hash>(
    index: &mut Index<K>,
    id: &ObjectId,
    before: impl IntoIterator<Item = K>,
    now: impl IntoIterator<Item = K>,
) {
    for key in before {
        let Some(ids) = index.get_mut(&key) else { continue };
        ids.retain(|other| other != id);
        if ids.is_empty() {
            index.remove(&key);
        }
    }
    for key in now {
        let ids = index.entry(key).or_insert_with(|| Vec::with_capacity(1));
        if let Err(place) = ids.binary_search(id) {
            ids.insert(place, id.clone());
        }
    }
}

struct Entry {
    object: Arc<HubObject>,
    /// The resources that it lists or selects.
    listed: Box<[ResourceId]>,
}

#[derive(Default)]
pub struct Store {
    objects: HashMap<ObjectId, Entry>,
    listers: Index<ResourceId>,
    dependants: Index<ObjectId>,
    /// Those whose specs do not say what their resources are called.
    naming_by_cluster: BTreeSet<ObjectId>,
    /// The member that stands for each `clusterID`.
    identities: HashMap<String, ClusterName>,
    /// As the Supervisor last saw them. A pass may have begun with older facts.
    pub members: HashMap<ClusterName, Arc<Facts>>,
    /// Rises whenever what an object lists may have changed.
    pub listings_version: u64,
    pub evictions: Evictions,
    pub freshness: Freshness,
    /// It has a lock of its own, which each event of a pod takes.
    pub capacities: Arc<Mutex<Capacities>>,
}

impl Store {
    /// Takes the latest version of an object.
    pub fn update(&mut self, object: &Arc<HubObject>) {
        let id = &object.id;
        let listed = match self.objects.remove(id) {
            Some(before) if before.object.metadata.generation == object.metadata.generation => before.listed,
            before => {
                let listed: Box<[_]> = object.presumably_listed().into_iter().collect();
                let dependencies = before.iter().flat_map(|before| dependencies::of(&before.object));
                reindex(&mut self.dependants, id, dependencies, dependencies::of(object));
                if before.is_none() {
                    self.evictions.record(id, &object.status);
                }
                if object.spec.as_ref().is_ok_and(|spec| spec.has_names_by_cluster()) {
                    self.naming_by_cluster.insert(id.clone());
                } else {
                    self.naming_by_cluster.remove(id);
                }
                self.listings_version += 1;
                let listed_before = before.into_iter().flat_map(|before| before.listed);
                reindex(&mut self.listers, id, listed_before, listed.iter().cloned());
                listed
            }
        };
        self.objects.insert(id.clone(), Entry { object: object.clone(), listed });
    }

    /// The same for an object of another shard, of which only its status is known.
    pub fn update_from_other_shard(&mut self, object: &Arc<HubObject>) {
        self.update(object);
        self.evictions.record(&object.id, &object.status);
        self.freshness.forget(&object.id);
        self.set_listed(&object.id, object.metadata.generation, &object.presumably_listed());
    }

    /// Replaces the guess at what an object selects with what its actor has read for that generation.
    pub fn set_listed(&mut self, id: &ObjectId, generation: i64, now: &BTreeSet<ResourceId>) {
        let is_news =
            |entry: &&mut Entry| entry.object.metadata.generation == generation && !entry.listed.iter().eq(now);
        if let Some(entry) = self.objects.get_mut(id).filter(is_news) {
            let before = std::mem::replace(&mut entry.listed, now.iter().cloned().collect());
            self.listings_version += 1;
            reindex(&mut self.listers, id, before, now.iter().cloned());
        }
    }

    /// An actor may outlast its object for a moment, and must leave nothing behind here.
    pub fn record_status(&mut self, id: &ObjectId, status: &FederatedStatus) {
        if self.objects.contains_key(id) {
            self.evictions.record(id, status);
        }
    }

    /// The same goes for the orders of its latest plan.
    pub fn record_orders<'a>(
        &mut self,
        id: &ObjectId,
        plan: (&Plan, Basis),
        orders: impl IntoIterator<Item = (&'a ClusterName, OrderId, &'a Order)>,
        now: Instant,
    ) {
        if self.objects.contains_key(id) {
            self.freshness.planned(id, plan, orders, now);
        }
    }

    pub fn remove(&mut self, id: &ObjectId) {
        if let Some(Entry { object, listed }) = self.objects.remove(id) {
            reindex(&mut self.dependants, id, dependencies::of(&object), []);
            reindex(&mut self.listers, id, listed, []);
        }
        self.naming_by_cluster.remove(id);
        self.evictions.forget(id);
        self.freshness.forget(id);
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Arc<HubObject>> {
        self.objects.get(id).map(|entry| &entry.object)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Arc<HubObject>> {
        self.objects.values().map(|entry| &entry.object)
    }

    pub fn naming_by_cluster(&self) -> impl Iterator<Item = &Arc<HubObject>> {
        self.naming_by_cluster.iter().filter_map(|id| self.get(id))
    }

    pub fn dependants(&self, id: &ObjectId) -> &[ObjectId] {
        self.dependants.get(id).map_or(&[], Vec::as_slice)
    }

    /// The objects that list or select `resource`, for whichever clusters.
    pub fn listers(&self, resource: &ResourceId) -> &[ObjectId] {
        self.listers.get(resource).map_or(&[], Vec::as_slice)
    }

    pub fn listed_resources(&self) -> impl Iterator<Item = &ResourceId> {
        self.listers.keys()
    }

    /// Gives `member` this identity in place of any other. An error is the member that has it.
    pub fn pin_identity(&mut self, cluster_id: &str, member: &ClusterName) -> Result<(), ClusterName> {
        if let Some(holder) = self.identities.get(cluster_id) {
            return if holder == member { Ok(()) } else { Err(holder.clone()) };
        }
        self.identities.retain(|_, holder| holder != member);
        self.identities.insert(cluster_id.into(), member.clone());
        Ok(())
    }

    pub fn forget_member(&mut self, member: &ClusterName) {
        self.members.remove(member);
        self.identities.retain(|_, holder| holder != member);
    }
}
