//! What a member's actor keeps for each object that has given it an order.

use std::{cell::Cell, collections::BTreeSet, hash::BuildHasher, rc::Rc, sync::Arc, time::Instant};

use derive_where::derive_where;

use super::{memory::PackedMemory, pending_creates::PendingCreates};
use crate::{
    collections::{HashKey, HashMap},
    copy::Observed,
    identity::{Incarnation, ObjectId, ResourceId},
    order::{Dispatch, Order, Report},
    pacing::Backoff,
};

/// `A` is the address of an object's actor.
#[derive_where(Default)]
pub struct Slot<A> {
    /// `None` once withdrawn. The slot stays while a pass runs or a create may be pending.
    pub dispatch: Option<Dispatch>,
    pub reply_to: Option<A>,
    /// Lent to the pass that is running.
    pub memory: PackedMemory,
    /// Set to make the running pass stop before its next request.
    pub running: Option<Rc<Cell<bool>>>,
    /// What the watch has shown since the last pass began: the last state of each resource that changed.
    pub changed: Box<[Rc<Observed>]>,
    pub report: Option<Arc<Report>>,
    /// The last pass put itself off until the first list of a kind is in, or has failed.
    pub awaits_list: bool,
    pub pending_creates: PendingCreates,
    pub backoff: Backoff,
    /// Until then only a new order starts a pass.
    pub not_before: Option<Instant>,
}

impl<A> Slot<A> {
    pub fn order(&self) -> Option<&Order> {
        self.dispatch.as_ref().map(|dispatch| &*dispatch.order)
    }

    pub fn awaits_definition(&self) -> bool {
        self.report.iter().flat_map(|report| &report.failures).any(|failure| super::awaits_definition(failure.reason))
    }

    pub fn note_change(&mut self, copy: &Rc<Observed>) {
        let others = std::mem::take(&mut self.changed).into_iter().filter(|other| other.id != copy.id);
        self.changed = others.chain([copy.clone()]).collect();
    }

    /// Stops the running pass, and forgets the last result and any backoff.
    pub fn start_over(&mut self) {
        self.running.iter().for_each(|superseded| superseded.set(true));
        (self.report, self.backoff, self.not_before) = (None, Backoff::default(), None);
    }
}

#[derive_where(Default)]
pub struct Slots<A> {
    slots: HashMap<ObjectId, Box<Slot<A>>>,
    /// Who has an order for each resource, by the hash of its id. A collision costs one needless pass.
    users: BTreeSet<(u64, Option<ObjectId>)>,
    hasher: HashKey,
    /// Whether an order has ended since this was last reset.
    pub has_lost_users: bool,
}

impl<A> Slots<A> {
    /// The life of the object's actor whose order stands.
    pub fn ordered_by(&self, id: &ObjectId) -> Option<Incarnation> {
        Some(self.slots.get(id)?.dispatch.as_ref()?.id.incarnation)
    }

    /// Returns the slot, unless a later life of the object's actor has spoken already.
    pub fn accept(&mut self, dispatch: Dispatch) -> Option<&mut Slot<A>> {
        let id = dispatch.object.clone();
        if self.ordered_by(&id) > Some(dispatch.id.incarnation) {
            return None;
        }
        self.clear(&id);
        for resource in dispatch.order.resources() {
            self.users.insert((self.hasher.hash_one(resource), Some(id.clone())));
        }
        let slot = self.slots.entry(id).or_default();
        slot.dispatch = Some(dispatch);
        Some(slot)
    }

    /// Another object's write may make a copy this one's until `end`.
    pub fn expect_write(&mut self, id: ObjectId, end: Instant) {
        self.slots.entry(id).or_default().pending_creates.expect_write(end);
    }

    pub fn withdraw(&mut self, id: &ObjectId, from: Incarnation, now: Instant) {
        if self.ordered_by(id).is_some_and(|incarnation| incarnation <= from) {
            self.clear(id);
            self.drop_if_spent(id, now);
        }
    }

    fn clear(&mut self, id: &ObjectId) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        slot.start_over();
        let Some(dispatch) = slot.dispatch.take() else { return };
        self.has_lost_users = true;
        for resource in dispatch.order.resources() {
            self.users.remove(&(self.hasher.hash_one(resource), Some(id.clone())));
        }
    }

    pub fn drop_if_spent(&mut self, id: &ObjectId, now: Instant) {
        let is_spent = |slot: &Slot<A>| {
            slot.dispatch.is_none() && slot.running.is_none() && slot.pending_creates.at(now).is_empty()
        };
        if self.slots.get(id).is_some_and(|slot| is_spent(slot)) {
            self.slots.remove(id);
        }
    }

    pub fn get_mut(&mut self, id: &ObjectId) -> Option<&mut Slot<A>> {
        self.slots.get_mut(id).map(Box::as_mut)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&ObjectId, &mut Slot<A>)> {
        self.slots.iter_mut().map(|(id, slot)| (id, slot.as_mut()))
    }

    /// The objects whose slot passes `test`.
    pub fn find(&self, test: impl Fn(&Slot<A>) -> bool) -> Vec<ObjectId> {
        self.slots.iter().filter(|(_, slot)| test(slot)).map(|(id, _)| id.clone()).collect()
    }

    pub fn users_of(&self, resource: &ResourceId) -> impl Iterator<Item = &ObjectId> + use<'_, A> {
        let hash = self.hasher.hash_one(resource);
        self.users.range((hash, None)..).map_while(move |(its, id)| id.as_ref().filter(|_| *its == hash))
    }

    /// Whether an object reads more of this copy than the cache keeps, so that any change may matter.
    pub fn is_examined(&self, resource: &ResourceId) -> bool {
        self.users_of(resource).filter_map(|id| self.slots.get(id)).any(|slot| {
            let mut differences = slot.report.iter().flat_map(|report| report.drifted.iter().chain(&report.diffed));
            // A field that has drifted is no longer ours, so its next change alters nothing that the cache holds.
            slot.dispatch.as_ref().is_some_and(|Dispatch { order, .. }| {
                let on_hub = order.sources.id(resource);
                !order.policy.dialect.is_empty()
                    || order.policy.observation.concerns(&on_hub)
                    || (resource.group_kind() == ("", "Pod") && order.releases.is_some())
                    || differences.any(|found| found.resource == on_hub)
            })
        })
    }

    pub fn resources(&self) -> impl Iterator<Item = &ResourceId> {
        self.slots.values().filter_map(|slot| slot.dispatch.as_ref()).flat_map(|dispatch| dispatch.order.resources())
    }
}
