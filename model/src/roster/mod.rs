//! The Supervisor's decisions about objects: which have an actor, when each starts, and what it is told.

mod starting;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use crate::{
    collections::HashSet,
    conditions,
    config::Config,
    hub::{HubObject, Record},
    identity::{ObjectId, is_older},
    object::Start,
    plan::may_read_label,
    shard::Duty,
    store::Store,
    tombstone,
};

/// How much of the hub has been listed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listed {
    Nothing,
    /// And the namespaces, if tenancy needs them.
    Members,
    Everything,
}

pub struct Context<'a> {
    pub config: &'a Config,
    pub store: &'a Mutex<Store>,
    pub listed: Listed,
    /// When all members will have been connected, if they are not yet.
    pub connecting_until: Option<Instant>,
    pub now: Instant,
}

/// Where a version of an object comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    List,
    Watch,
}

#[derive(Debug)]
pub enum Effect {
    Start(ObjectId, Start),
    /// Its copies stay as they are.
    Stop(ObjectId),
    /// Give its actor this version. An edit also ends the wait of an actor that has failed.
    Deliver {
        object: Arc<HubObject>,
        origin: Origin,
        is_edit: bool,
    },
    /// One of this shard's objects has a later version, which may be worth a notification.
    Changed {
        before: Arc<HubObject>,
        after: Arc<HubObject>,
    },
    Replan(ObjectId),
    /// Pass it to another shard, or take it from one.
    Transfer(Arc<HubObject>),
    EndTransfer(ObjectId),
    NextBatchAt(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Waiting,
    Started,
    InTransfer,
    /// It is followed for the store alone.
    OtherShard,
}

struct Entry {
    object: Arc<HubObject>,
    phase: Phase,
    /// When it got the finalizer, if that was seen.
    guarded_since: Option<Instant>,
}

impl Entry {
    fn is_own(&self) -> bool {
        matches!(self.phase, Phase::Waiting | Phase::Started)
    }

    fn held(&self) -> i64 {
        (self.is_own() && conditions::find(&self.object.status.conditions, "RemovalHeld").is_some()).into()
    }
}

#[derive(Default)]
pub struct Roster {
    entries: BTreeMap<ObjectId, Entry>,
    /// Objects that start in a later batch.
    deferred: VecDeque<ObjectId>,
    /// Objects that were edited while the hub was being listed. They start at once, and always read the hub first.
    early: BTreeSet<ObjectId>,
    /// This shard's objects with a removal that the brake holds.
    pub removals_held: i64,
    /// To be carried out, in order.
    pub effects: Vec<Effect>,
}

impl Roster {
    pub fn get(&self, id: &ObjectId) -> Option<&Arc<HubObject>> {
        self.entries.get(id).map(|entry| &entry.object)
    }

    /// Those of every shard.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = &Arc<HubObject>> {
        self.entries.values().map(|entry| &entry.object)
    }

    pub fn own(&self) -> impl Iterator<Item = &Arc<HubObject>> {
        self.entries.values().filter(|entry| entry.is_own()).map(|entry| &entry.object)
    }

    /// `objects` are all that the hub holds of those that `is_covered`.
    pub fn listed(&mut self, is_covered: impl Fn(&ObjectId) -> bool, objects: Vec<HubObject>, context: &Context<'_>) {
        let listed: HashSet<_> = objects.iter().map(|object| &object.id).collect();
        let is_gone = |id: &&ObjectId| is_covered(id) && !listed.contains(id) && !self.is_tombstone(id);
        for id in Vec::from_iter(self.entries.keys().filter(is_gone).cloned()) {
            self.forget(&id, context);
        }
        for object in objects {
            // The hub may have been restored, so nothing is removed until the actor has planned from this.
            if self.entries.contains_key(&object.id) {
                context.store.lock().freshness.inputs_changed(&object.id);
            }
            self.update(object.into(), Origin::List, context);
        }
    }

    pub fn watched(&mut self, object: Arc<HubObject>, context: &Context<'_>) {
        let (id, is_new) = (object.id.clone(), !self.entries.contains_key(&object.id));
        self.update(object, Origin::Watch, context);
        // It was made since the list, so any finalizer that it has is new too.
        if let Some(entry) = self.entries.get_mut(&id).filter(|_| is_new) {
            entry.guarded_since = Some(context.now);
        }
    }

    /// `last` is the object as the hub deleted it.
    pub fn deleted(&mut self, last: &HubObject, context: &Context<'_>) {
        let tombstone = self.entries.get(&last.id).filter(|held| held.is_own()).and_then(|held| {
            tombstone::of(last, &held.object, held.guarded_since.map(|since| context.now.duration_since(since)))
        });
        match tombstone {
            Some(tombstone) => self.update(tombstone.into(), Origin::Watch, context),
            None if self.is_tombstone(&last.id) => {}
            None => self.forget(&last.id, context),
        }
    }

    pub fn is_tombstone(&self, id: &ObjectId) -> bool {
        self.get(id).is_some_and(|object| object.record == Record::Gone)
    }

    pub fn forget(&mut self, id: &ObjectId, context: &Context<'_>) {
        let Some(entry) = self.entries.remove(id) else { return };
        self.leave(id, entry.phase);
        self.removals_held -= entry.held();
        context.store.lock().remove(id);
        self.replan_dependants(id, context);
    }

    fn update(&mut self, mut object: Arc<HubObject>, origin: Origin, context: &Context<'_>) {
        let id = object.id.clone();
        if let Some(before) = self.get(&id) {
            Arc::make_mut(&mut object).share_spec_with(before);
            HubObject::keep_first_intent(&mut object, before);
            if before.record == Record::Gone {
                tombstone::bequeath(before, Arc::make_mut(&mut object));
            }
            if before.metadata.uid != object.metadata.uid {
                self.forget(&id, context);
            }
        }
        let before = self.entries.remove(&id);
        let phase = match context.config.hub.shard.duty(&object) {
            Duty::Run => before.as_ref().filter(|it| it.is_own()).map_or(Phase::Waiting, |before| before.phase),
            Duty::YieldTo(_) | Duty::Await(_) => Phase::InTransfer,
            Duty::Ignore => Phase::OtherShard,
        };
        let guarded_since =
            before.as_ref().and_then(|it| if it.object.has_finalizer() { it.guarded_since } else { Some(context.now) });
        let entry = Entry { object: object.clone(), phase, guarded_since };
        self.removals_held += entry.held() - before.as_ref().map_or(0, Entry::held);
        match entry.is_own() {
            true => context.store.lock().update(&object),
            false => context.store.lock().update_from_other_shard(&object),
        }
        let is_told = entry.is_own() && !context.config.notifications.is_empty();
        let earlier = before.iter().map(|it| &it.object).filter(|_| is_told);
        let earlier = earlier.filter(|it| is_older(&it.metadata.resource_version, &object.metadata.resource_version));
        self.effects.extend(earlier.map(|before| Effect::Changed { before: before.clone(), after: object.clone() }));
        self.entries.insert(id.clone(), entry);
        before.iter().filter(|before| before.phase != phase).for_each(|before| self.leave(&id, before.phase));
        self.replan_dependants(&id, context);
        match (phase, before) {
            (Phase::InTransfer, _) => self.effects.push(Effect::Transfer(object)),
            (Phase::Started, Some(before)) => {
                let is_edit = before.object.metadata.generation != object.metadata.generation;
                self.effects.push(Effect::Deliver { object, origin, is_edit });
            }
            (Phase::Waiting, Some(before)) if !before.is_own() => self.start(&id, Start::TakenOver, context),
            // One that waits for its batch goes on waiting, unless it has changed.
            (_, Some(before)) if before.object.metadata.resource_version == object.metadata.resource_version => {}
            _ => self.start(&id, Start::Fresh, context),
        }
    }

    fn leave(&mut self, id: &ObjectId, phase: Phase) {
        match phase {
            Phase::Started => self.effects.push(Effect::Stop(id.clone())),
            Phase::InTransfer => self.effects.push(Effect::EndTransfer(id.clone())),
            Phase::Waiting | Phase::OtherShard => {}
        }
    }

    fn replan_dependants(&mut self, id: &ObjectId, context: &Context<'_>) {
        let dependants = context.store.lock().dependants(id).to_vec();
        dependants.into_iter().for_each(|dependant| self.replan(dependant, context));
    }

    pub fn replan_namespace(&mut self, namespace: &str, context: &Context<'_>) {
        let inside =
            Vec::from_iter(self.entries.keys().filter(|id| id.namespace.as_deref() == Some(namespace)).cloned());
        inside.into_iter().for_each(|id| self.replan(id, context));
    }

    fn replan(&mut self, id: ObjectId, context: &Context<'_>) {
        context.store.lock().freshness.inputs_changed(&id);
        self.effects.push(Effect::Replan(id));
    }

    /// Who has to see a new view of the fleet. `relabelled` has the keys of the labels that changed, if nothing else did.
    pub fn concerned_by_fleet(&self, relabelled: Option<&BTreeSet<&str>>, store: &Mutex<Store>) -> Vec<ObjectId> {
        let is_concerned = |object: &&Arc<HubObject>| match (relabelled, &object.spec) {
            (Some(keys), Ok(spec)) if object.id.kind.is_native() => keys.iter().any(|key| may_read_label(spec, key)),
            _ => true,
        };
        let mut concerned = Vec::from_iter(store.lock().freshness.removers().cloned());
        concerned.extend(self.objects().filter(is_concerned).map(|object| object.id.clone()));
        concerned
    }
}
