//! The Supervisor's object children.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::identity,
    sync::Arc,
    time::{Duration, Instant},
};

use fleetsync_model::{
    api::Eviction,
    collections::HashSet,
    conditions,
    failure::{Failure, Reason},
    hub::{HubObject, Record},
    identity::ObjectId,
    object::{HubWatch, Start},
    plan::may_read_label,
    shard::Duty,
    staggering::{batch_size, may_start_early},
    status, tombstone,
};
use futures::{StreamExt, stream};
use tracing::Instrument;

use super::{ChildId, Federation, FederationEvent, ObjectList, federation::PARKED};
use crate::{
    clock,
    messages::{ObjectEvent, ObjectMessage},
    object::ObjectActor,
    supervision::Address,
    task::{self, Task},
};

const BATCH_INTERVAL: Duration = Duration::from_millis(100);
const TIME_TO_PLAN: Duration = Duration::from_secs(5);

pub struct Entry {
    pub object: Arc<HubObject>,
    pub address: Option<Address<ObjectMessage>>,
    /// Whether this shard works on it. The others' objects are followed for the store.
    pub is_own: bool,
    /// When it got the finalizer, if that was seen.
    guarded_since: Option<Instant>,
}

impl Entry {
    pub fn held(&self) -> i64 {
        (self.is_own && conditions::find(&self.object.status.conditions, "RemovalHeld").is_some()).into()
    }

    fn is_waiting(&self) -> bool {
        self.is_own && self.address.is_none()
    }
}

impl Federation {
    pub(super) fn objects_listed(&mut self, source: &ObjectList, objects: Vec<HubObject>) {
        let listed: HashSet<_> = objects.iter().map(|object| &object.id).collect();
        let is_gone = |id: &&ObjectId| source.covers(id) && !listed.contains(id) && !self.is_tombstone(id);
        let gone: Vec<_> = self.objects.keys().filter(is_gone).cloned().collect();
        gone.iter().for_each(|id| self.forget_object(id));
        for object in objects {
            // The hub may have been restored, so nothing is removed until the actor has planned from this.
            if self.objects.contains_key(&object.id) {
                self.services.store.lock().freshness.inputs_changed(&object.id);
            }
            self.object_changed(object.into(), ObjectEvent::Listed);
        }
        self.unlisted.retain(|other| other != source);
        self.start_waiting_objects();
    }

    pub(super) fn object_changed(&mut self, mut object: Arc<HubObject>, event: fn(Arc<HubObject>) -> ObjectEvent) {
        let id = object.id.clone();
        if let Some(entry) = self.objects.get(&id) {
            Arc::make_mut(&mut object).share_spec_with(&entry.object);
            HubObject::keep_first_intent(&mut object, &entry.object);
            if entry.object.record == Record::Gone {
                tombstone::bequeath(&entry.object, Arc::make_mut(&mut object));
            }
        }
        let (child, duty) = (ChildId::Object(id.clone()), self.services.config.hub.shard.duty(&object));
        let is_own = duty == Duty::Run;
        let Some(entry) = self.objects.get_mut(&id).filter(|entry| entry.object.metadata.uid == object.metadata.uid)
        else {
            self.forget_object(&id);
            self.services.store.lock().update(&object);
            self.tell_dependants(&id);
            self.sync_shard(&object, &duty);
            let entry = Entry { object, address: None, is_own, guarded_since: None };
            self.metrics.removals_held.inc_by(entry.held());
            self.objects.insert(id.clone(), entry);
            return self.start_object(&id, Start::Fresh);
        };
        let (held, was_own) = (entry.held(), std::mem::replace(&mut entry.is_own, is_own));
        let before = std::mem::replace(&mut entry.object, object.clone());
        self.metrics.removals_held.inc_by(entry.held() - held);
        if !before.has_finalizer() {
            entry.guarded_since = Some(clock::instant());
        }
        entry.address.take_if(|_| !is_own);
        let address = entry.address.clone();
        if is_own {
            self.services.store.lock().update(&object);
        } else {
            self.remove(&child);
            self.services.store.lock().update_from_other_shard(&object);
        }
        self.tell_dependants(&id);
        self.sync_shard(&object, &duty);
        match address {
            Some(_) if !self.tree.is_running(&child) && before.metadata.generation != object.metadata.generation => {
                self.rebuild(&child)
            }
            Some(_) if !self.tree.is_running(&child) => self.announce_if_parked(&child),
            Some(address) => address.send(ObjectMessage::Event(event(object))),
            None if !was_own => self.start_object(&id, Start::TakenOver),
            None if before.metadata.resource_version != object.metadata.resource_version => {
                self.start_object(&id, Start::Fresh)
            }
            None => {}
        }
    }

    pub(super) fn object_watched(&mut self, object: Arc<HubObject>) {
        let (id, is_new) = (object.id.clone(), !self.objects.contains_key(&object.id));
        self.object_changed(object, ObjectEvent::Changed);
        // It was made since the list, so any finalizer that it has is new too.
        if let Some(entry) = self.objects.get_mut(&id).filter(|_| is_new) {
            entry.guarded_since = Some(clock::instant());
        }
    }

    pub(super) fn changed_before_list(&mut self, object: Arc<HubObject>) {
        if may_start_early(&object) || self.early.contains(&object.id) {
            self.services.store.lock().evictions.is_partial |= !self.is_synced();
            self.early.insert(object.id.clone());
            self.object_changed(object, ObjectEvent::Changed);
        }
    }

    fn sync_shard(&self, object: &Arc<HubObject>, duty: &Duty) {
        match duty {
            Duty::YieldTo(_) | Duty::Await(_) => self.shard_transfers.add(object),
            Duty::Run | Duty::Ignore => self.shard_transfers.remove(&object.id),
        }
    }

    pub(super) fn object_deleted(&mut self, last: &HubObject) {
        let held = self.objects.get(&last.id).filter(|entry| entry.is_own);
        match held.and_then(|held| tombstone::of(last, &held.object, held.guarded_since.map(clock::since))) {
            Some(tombstone) => self.object_changed(tombstone.into(), ObjectEvent::Changed),
            None if self.is_tombstone(&last.id) => {}
            None => self.forget_object(&last.id),
        }
    }

    pub(super) fn is_tombstone(&self, id: &ObjectId) -> bool {
        self.objects.get(id).is_some_and(|entry| entry.object.record == Record::Gone)
    }

    pub(super) fn forget_object(&mut self, id: &ObjectId) {
        self.shard_transfers.remove(id);
        self.remove(&ChildId::Object(id.clone()));
        if let Some(entry) = self.objects.remove(id) {
            self.services.store.lock().remove(id);
            self.tell_dependants(id);
            self.metrics.removals_held.dec_by(entry.held());
        }
    }

    fn tell_dependants(&self, id: &ObjectId) {
        let dependants = self.services.store.lock().dependants(id).to_vec();
        dependants.iter().for_each(|dependant| self.replan(dependant));
    }

    fn replan(&self, id: &ObjectId) {
        self.services.store.lock().freshness.inputs_changed(id);
        self.tell(id, ObjectEvent::InputsChanged);
    }

    pub(super) fn replan_namespace(&self, namespace: &str) {
        let inside = self.objects.keys().filter(|id| id.namespace.as_deref() == Some(namespace));
        inside.for_each(|id| self.replan(id));
    }

    pub(super) fn tell(&self, id: &ObjectId, event: ObjectEvent) {
        if let Some(address) = self.objects.get(id).and_then(|entry| entry.address.as_ref()) {
            address.send(ObjectMessage::Event(event));
        }
    }

    /// `relabelled` has the keys of the members' labels that have changed, if nothing else has.
    pub(super) fn tell_of_fleet(&self, relabelled: Option<&BTreeSet<&str>>) {
        let is_concerned = |entry: &&Entry| match (relabelled, &entry.object.spec) {
            (Some(keys), Ok(spec)) if entry.object.id.kind.is_native() => {
                keys.iter().any(|key| may_read_label(spec, key))
            }
            _ => true,
        };
        let removers = Vec::from_iter(self.services.store.lock().freshness.removers().cloned());
        let entries =
            self.objects.values().filter(is_concerned).chain(removers.iter().filter_map(|id| self.objects.get(id)));
        entries
            .filter_map(|entry| entry.address.as_ref())
            .for_each(|address| address.send(ObjectMessage::FleetPublished));
    }

    pub(super) fn is_synced(&self) -> bool {
        self.fleet().is_some() && self.namespaces.is_some() && self.unlisted.is_empty()
    }

    pub(super) fn start_waiting_objects(&mut self) {
        if !self.is_synced() {
            let waiting = self.early.iter().filter(|id| self.objects.get(id).is_some_and(Entry::is_waiting));
            return Vec::from_iter(waiting.cloned()).iter().for_each(|id| self.start_object(id, Start::Fresh));
        }
        let waiting = self.objects.values().filter(|entry| entry.is_waiting()).map(|entry| entry.object.clone());
        // What an object selects may have changed, and another's removal has to know.
        let (settled, others): (VecDeque<_>, _) = waiting.partition(|object| object.is_ready() && !object.selects());
        others.iter().for_each(|object| self.start_object(&object.id, Start::Fresh));
        self.deferred = settled.iter().map(|object| object.id.clone()).collect();
        self.start_next_batch();
        let evictions = &mut self.services.store.lock().evictions;
        if std::mem::take(&mut evictions.is_partial) {
            evictions.expect_more_until(clock::instant() + TIME_TO_PLAN);
            self.early.iter().for_each(|id| self.tell(id, ObjectEvent::InputsChanged));
        }
    }

    /// Those that probably have nothing to do start in batches, so that an edit does not wait behind them.
    pub(super) fn start_next_batch(&mut self) {
        let connected = self.services.limits.pacer.connecting_until();
        let clusters = |id| self.objects.get(id).map_or(0, |entry| entry.object.status.clusters.len());
        let size = batch_size(self.deferred.iter().map(clusters), connected.is_some());
        for id in self.deferred.drain(..size).collect::<Vec<_>>() {
            if self.objects.get(&id).is_some_and(Entry::is_waiting) {
                self.start_object(&id, Start::Fresh);
            }
        }
        if !self.deferred.is_empty() {
            let due = connected.unwrap_or_else(|| clock::instant() + BATCH_INTERVAL);
            self.services
                .store
                .lock()
                .evictions
                .expect_more_until(due + self.services.config.brake.grace.0.max(TIME_TO_PLAN));
            self.address.send_by(due, &mut self.next_batch, FederationEvent::StartNextBatch);
        }
    }

    pub(super) fn start_object(&mut self, id: &ObjectId, start: Start) {
        let is_early = self.early.contains(id);
        let start = if is_early && start == Start::Fresh { Start::Rebuilt } else { start };
        let fleet = self.fleet().filter(|_| self.is_synced() || (is_early && self.namespaces.is_some()));
        let Some((fleet, entry)) = fleet.zip(self.objects.get_mut(id).filter(|entry| entry.is_own)) else { return };
        let (services, object, child) =
            (self.object_services.clone(), entry.object.clone(), ChildId::Object(id.clone()));
        // Its grace may have run out while nobody was counting what the other objects lose.
        let is_in_grace = |eviction: &Eviction| eviction.grace_ends(&services.config.brake).is_some();
        if start == Start::Fresh && object.status.evictions.iter().any(is_in_grace) {
            services.store.lock().evictions.expect_more_until(clock::instant() + TIME_TO_PLAN);
        }
        let (address, _) =
            self.tree.start(child, self.metrics.objects.clone(), ChildId::span, move |address, incarnation| {
                ObjectActor::new(services, (address, incarnation), object, fleet, start)
            });
        entry.address = Some(address);
    }

    /// This comes again with each refusal, so an object that arrives meanwhile is told too.
    pub(super) fn readability_changed(&mut self, list: HubWatch, failure: Option<Failure>) {
        let before = self.unread.clone();
        // One watched namespace that is gone, or has lost its Role, must not hold up the others.
        if list.namespace.is_some() {
            self.unlisted.retain(|source| source.namespace != list.namespace);
        }
        match failure {
            Some(failure) => _ = self.unread.0.entry(list).or_insert(failure),
            None => _ = self.unread.0.remove(&list),
        }
        if self.unread != before {
            self.fleet_changed();
            self.start_waiting_objects();
        }
        let waiting = self.objects.values().filter(|entry| entry.is_waiting()).map(|entry| &entry.object);
        let writes: Vec<_> = waiting
            .filter_map(|object| self.write_halted_status(object, self.unread.concerning(&object.id)?))
            .collect();
        self.unread_notice = Some(task::spawn(stream::iter(writes).for_each(identity)));
    }

    pub(super) fn announce_parked_object(&self, id: &ObjectId) -> Option<Task<()>> {
        let write =
            self.write_halted_status(&self.objects.get(id)?.object, &Failure::new(Reason::ActorParked, PARKED))?;
        Some(task::spawn(write.in_current_span()))
    }

    /// Speaks for an object that has no actor. `None` if its status says this already.
    fn write_halted_status(
        &self,
        object: &Arc<HubObject>,
        failure: &Failure,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let (hub, object, failure) = (self.services.hub.clone(), object.clone(), failure.clone());
        let conditions = status::halted(&object.status.conditions, object.metadata.generation, clock::wall(), &failure);
        if conditions == object.status.conditions {
            return None;
        }
        Some(async move {
            if let Err(error) = hub.halt(&object, &conditions, &failure).await {
                tracing::warn!(%error, "cannot write the status");
            }
        })
    }
}
