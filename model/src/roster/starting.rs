//! When each object's actor starts. After a restart, an edit must not wait behind the objects that have nothing to do.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::{Context, Effect, Listed, Origin, Phase, Roster};
use crate::{api::Eviction, dependencies, hub::HubObject, identity::ObjectId, object::Start, staggering::batch_size};

const BATCH_INTERVAL: Duration = Duration::from_millis(100);
const TIME_TO_PLAN: Duration = Duration::from_secs(5);

impl Roster {
    /// This shard's objects that have no actor yet.
    pub fn waiting(&self) -> impl Iterator<Item = &Arc<HubObject>> {
        self.entries.values().filter(|entry| entry.phase == Phase::Waiting).map(|entry| &entry.object)
    }

    /// An edit goes ahead of the list, if it needs to know of no other object.
    pub fn watched_before_list(&mut self, object: Arc<HubObject>, context: &Context<'_>) {
        let is_edited = object.status.observed_generation != object.metadata.generation;
        let stands_alone = !object.is_deleting() && dependencies::of(&object).next().is_none();
        if (is_edited && stands_alone) || self.early.contains(&object.id) {
            context.store.lock().evictions.is_partial |= context.listed != Listed::Everything;
            self.early.insert(object.id.clone());
            self.update(object, Origin::Watch, context);
        }
    }

    /// More of the hub has been listed.
    pub fn start_waiting(&mut self, context: &Context<'_>) {
        if context.listed != Listed::Everything {
            return self.early.clone().iter().for_each(|id| self.start(id, Start::Fresh, context));
        }
        // What an object selects may have changed, and another's removal has to know.
        let (settled, others): (VecDeque<_>, _) =
            self.waiting().cloned().partition(|object| object.is_ready() && !object.selects());
        others.iter().for_each(|object| self.start(&object.id, Start::Fresh, context));
        self.deferred = settled.iter().map(|object| object.id.clone()).collect();
        self.start_next_batch(context);
        let evictions = &mut context.store.lock().evictions;
        if std::mem::take(&mut evictions.is_partial) {
            evictions.expect_more_until(context.now + TIME_TO_PLAN);
            self.effects.extend(self.early.iter().cloned().map(Effect::Replan));
        }
    }

    pub fn start_next_batch(&mut self, context: &Context<'_>) {
        let clusters = |id| self.get(id).map_or(0, |object| object.status.clusters.len());
        let size = batch_size(self.deferred.iter().map(clusters), context.connecting_until.is_some());
        for id in Vec::from_iter(self.deferred.drain(..size)) {
            self.start(&id, Start::Fresh, context);
        }
        if !self.deferred.is_empty() {
            let due = context.connecting_until.unwrap_or(context.now + BATCH_INTERVAL);
            context.store.lock().evictions.expect_more_until(due + context.config.brake.grace.0.max(TIME_TO_PLAN));
            self.effects.push(Effect::NextBatchAt(due));
        }
    }

    /// Does nothing unless the object is waiting, and enough of the hub is known for it.
    pub(super) fn start(&mut self, id: &ObjectId, start: Start, context: &Context<'_>) {
        let is_early = self.early.contains(id);
        let may_start = context.listed == Listed::Everything || (is_early && context.listed == Listed::Members);
        let Some(entry) = self.entries.get_mut(id).filter(|entry| may_start && entry.phase == Phase::Waiting) else {
            return;
        };
        let start = if is_early && start == Start::Fresh { Start::Rebuilt } else { start };
        // Its grace may have run out while nobody was counting what the other objects lose.
        let is_in_grace = |eviction: &Eviction| eviction.grace_ends(&context.config.brake).is_some();
        if start == Start::Fresh && entry.object.status.evictions.iter().any(is_in_grace) {
            context.store.lock().evictions.expect_more_until(context.now + TIME_TO_PLAN);
        }
        entry.phase = Phase::Started;
        self.effects.push(Effect::Start(id.clone(), start));
    }
}
