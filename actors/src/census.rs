//! What one object's actor must know of the others: who lists a resource or depends on whom, and how much each cluster is losing.
//! And one member's of the others: which cluster each stands for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
    time::Instant,
};

use fleetsync_model::{
    api::{Eviction, EvictionState, FederatedStatus},
    brake::Losses,
    config, dependencies,
    fleet::Facts,
    identity::{ClusterName, ObjectId, ResourceId},
    kinds,
    object::HubObject,
    plan,
};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

/// Per cluster, the object's eviction from it if there is one.
type Stakes = BTreeMap<ClusterName, Option<Box<Eviction>>>;

#[derive(Default)]
struct Objects {
    /// Each one's latest version, and the resources that it lists.
    known: HashMap<ObjectId, (Arc<HubObject>, Box<[ResourceId]>)>,
    listers: Index<ResourceId>,
    dependants: Index<ObjectId>,
}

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

#[derive(Default)]
pub struct Census {
    objects: Mutex<Objects>,
    stakes: Mutex<HashMap<ObjectId, Stakes>>,
    /// Until then, objects may be losing clusters that have not said so.
    uncounted_until: Mutex<Option<Instant>>,
    /// By `clusterID`.
    identities: Mutex<HashMap<String, ClusterName>>,
}

impl Census {
    /// The Supervisor calls this for every object before any actor starts, so a restart hides nothing.
    pub fn update(&self, object: &Arc<HubObject>) {
        let (id, Objects { known, listers, dependants }) = (&object.id, &mut *self.objects.lock());
        let before = known.remove(id);
        let listed = match before {
            Some((before, listed)) if before.metadata.generation == object.metadata.generation => listed,
            before => {
                let listed: Box<[_]> = object.presumably_listed().into_iter().collect();
                reindex(
                    dependants,
                    id,
                    before.iter().flat_map(|(before, _)| dependencies::of(before)),
                    dependencies::of(object),
                );
                if before.is_none() {
                    self.record(id, &object.status);
                }
                reindex(listers, id, before.into_iter().flat_map(|(_, listed)| listed), listed.iter().cloned());
                listed
            }
        };
        known.insert(id.clone(), (object.clone(), listed));
    }

    /// For an object of another shard, all that is known is what the hub shows.
    pub fn overhear(&self, object: &HubObject) {
        self.record(&object.id, &object.status);
        self.relist(&object.id, object.metadata.generation, &object.presumably_listed());
    }

    /// Replaces the guess at what an object selects with what its actor has read for that generation.
    pub fn relist(&self, id: &ObjectId, generation: i64, now: &BTreeSet<ResourceId>) {
        let Objects { known, listers, .. } = &mut *self.objects.lock();
        let entry = known
            .get_mut(id)
            .filter(|(object, listed)| object.metadata.generation == generation && !listed.iter().eq(now));
        if let Some((_, listed)) = entry {
            reindex(listers, id, std::mem::replace(listed, now.iter().cloned().collect()), now.iter().cloned());
        }
    }

    pub fn forget(&self, id: &ObjectId) {
        let Objects { known, listers, dependants } = &mut *self.objects.lock();
        if let Some((object, listed)) = known.remove(id) {
            reindex(dependants, id, dependencies::of(&object), []);
            reindex(listers, id, listed, []);
        }
        self.stakes.lock().remove(id);
    }

    pub fn find(&self, id: &ObjectId) -> Option<Arc<HubObject>> {
        self.objects.lock().known.get(id).map(|(object, _)| object.clone())
    }

    pub fn dependants(&self, id: &ObjectId) -> Vec<ObjectId> {
        self.objects.lock().dependants.get(id).cloned().unwrap_or_default()
    }

    /// An object other than `leaving` that wants `resource` on `cluster`.
    pub fn heir(&self, leaving: &ObjectId, resource: &ResourceId, cluster: &Arc<Facts>) -> Option<ObjectId> {
        let listers = self.objects.lock().listers.get(resource).cloned().unwrap_or_default();
        let wants = |id: &ObjectId| self.find(id).is_some_and(|object| plan::wants(&object, cluster, resource));
        listers.into_iter().find(|id| cluster.lets_inherit(id, leaving) && wants(id))
    }

    /// Something in `container` that an object other than `leaving` wants on `cluster`.
    pub fn tenant(&self, leaving: &ObjectId, container: &ResourceId, cluster: &Arc<Facts>) -> Option<ResourceId> {
        let inside: Vec<_> =
            self.objects.lock().listers.keys().filter(|inner| kinds::may_contain(container, inner)).cloned().collect();
        inside.into_iter().find(|inner| self.heir(leaving, inner, cluster).is_some())
    }

    /// An object other than `leaving` with a copy in `container` that the brake keeps on `cluster`.
    pub fn braked_within(&self, leaving: &ObjectId, container: &ResourceId, cluster: &ClusterName) -> Option<ObjectId> {
        if !kinds::is_container(container) {
            return None;
        }
        let is_braked = |stakes: &Stakes| {
            let eviction = stakes.get(cluster).and_then(Option::as_ref);
            eviction.is_some_and(|eviction| matches!(eviction.state, EvictionState::Waiting | EvictionState::Held))
        };
        let braked: BTreeSet<_> = self
            .stakes
            .lock()
            .iter()
            .filter(|(id, stakes)| *id != leaving && is_braked(stakes))
            .map(|(id, _)| id.clone())
            .collect();
        let is_within =
            |object: Arc<HubObject>| object.status.inventory.iter().any(|inner| kinds::may_contain(container, inner));
        braked.into_iter().find(|id| self.find(id).is_some_and(is_within))
    }

    /// Takes a status as soon as it is decided, since its write may wait behind those of a thousand others.
    pub fn record(&self, id: &ObjectId, status: &FederatedStatus) {
        let reached = status.clusters.iter().filter(|entry| entry.reached).map(|entry| (entry.name.clone(), None));
        let mut stakes: Stakes = reached.collect();
        // An eviction that is over says nothing of a cluster that has the object again.
        for eviction in &status.evictions {
            if eviction.state != EvictionState::Done || !stakes.contains_key(&eviction.cluster) {
                stakes.insert(eviction.cluster.clone(), Some(eviction.clone().into()));
            }
        }
        self.stakes.lock().insert(id.clone(), stakes);
    }

    /// Whether any object may still have copies there.
    pub fn is_reached(&self, cluster: &ClusterName) -> bool {
        let is_open =
            |stake: &Option<Box<Eviction>>| stake.as_ref().is_none_or(|eviction| eviction.state != EvictionState::Done);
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

    pub fn expect_more_until(&self, end: Instant) {
        let mut until = self.uncounted_until.lock();
        *until = until.max(Some(end));
    }

    /// When the losses will be complete, if they are not yet.
    pub fn uncounted_until(&self) -> Option<Instant> {
        self.uncounted_until.lock().filter(|&end| end > Instant::now())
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
