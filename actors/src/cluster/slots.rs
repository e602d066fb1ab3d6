//! What a ClusterActor keeps for each object that has given it an order.

use std::{cell::Cell, collections::HashMap, rc::Rc, sync::Arc, time::Instant};

use fleetsync_model::{
    copy::Observed,
    identity::{ObjectId, ResourceId},
    order::Report,
    pacing::Backoff,
};

use super::pass::Memory;
use crate::{messages::Dispatch, supervision::Incarnation};

/// Whether a create of ours could still land. While it could, absence proves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Doubt {
    #[default]
    None,
    /// No answer came, and the member has not been heard from since this time.
    Unanswered(Instant),
    /// The member is running, so it will have finished or dropped the request by then.
    Until(Instant),
}

impl Doubt {
    pub fn is_over(self, now: Instant) -> bool {
        match self {
            Self::None => true,
            Self::Unanswered(_) => false,
            Self::Until(end) => end <= now,
        }
    }
}

#[derive(Default)]
pub struct Slot {
    /// `None` once withdrawn. The slot stays while a pass runs or a doubt lasts.
    pub dispatch: Option<Dispatch>,
    /// Lent to the pass that is running.
    pub memory: Memory,
    /// Set to make the running pass stop before its next request.
    pub running: Option<Rc<Cell<bool>>>,
    /// What the watch has shown since the last pass began: the last state of each resource that changed.
    pub changed: HashMap<ResourceId, Rc<Observed>>,
    pub report: Option<Arc<Report>>,
    pub doubt: Doubt,
    pub backoff: Backoff,
    /// Until then only a new order starts a pass.
    pub not_before: Option<Instant>,
}

impl Slot {
    /// Stops the running pass, and forgets the last result and any backoff.
    pub fn start_over(&mut self) {
        self.running.iter().for_each(|superseded| superseded.set(true));
        (self.report, self.backoff, self.not_before) = (None, Backoff::default(), None);
    }
}

#[derive(Default)]
pub struct Slots {
    slots: HashMap<ObjectId, Slot>,
    users: HashMap<ResourceId, Vec<ObjectId>>,
}

impl Slots {
    /// Returns the slot, unless a later life of the object's actor has spoken already.
    pub fn accept(&mut self, dispatch: Dispatch) -> Option<&mut Slot> {
        let id = dispatch.object.clone();
        let earlier = self.slots.get(&id).and_then(|slot| slot.dispatch.as_ref());
        if earlier.is_some_and(|earlier| earlier.from > dispatch.from) {
            return None;
        }
        self.clear(&id);
        for resource in dispatch.order.resources() {
            self.users.entry(resource.clone()).or_default().push(id.clone());
        }
        let slot = self.slots.entry(id).or_default();
        slot.dispatch = Some(dispatch);
        Some(slot)
    }

    pub fn withdraw(&mut self, id: &ObjectId, from: Incarnation) {
        if self.slots.get(id).and_then(|slot| slot.dispatch.as_ref()).is_some_and(|dispatch| dispatch.from <= from) {
            self.clear(id);
            self.drop_if_spent(id);
        }
    }

    fn clear(&mut self, id: &ObjectId) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        slot.start_over();
        let Some(dispatch) = slot.dispatch.take() else { return };
        for resource in dispatch.order.resources() {
            if let Some(users) = self.users.get_mut(resource) {
                users.retain(|user| user != id);
                if users.is_empty() {
                    self.users.remove(resource);
                }
            }
        }
    }

    pub fn drop_if_spent(&mut self, id: &ObjectId) {
        if self
            .slots
            .get(id)
            .is_some_and(|slot| slot.dispatch.is_none() && slot.running.is_none() && slot.doubt.is_over(Instant::now()))
        {
            self.slots.remove(id);
        }
    }

    pub fn get_mut(&mut self, id: &ObjectId) -> Option<&mut Slot> {
        self.slots.get_mut(id)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&ObjectId, &mut Slot)> {
        self.slots.iter_mut()
    }

    /// The objects whose slot passes `test`.
    pub fn find(&self, test: impl Fn(&Slot) -> bool) -> Vec<ObjectId> {
        self.slots.iter().filter(|(_, slot)| test(slot)).map(|(id, _)| id.clone()).collect()
    }

    pub fn users_of(&self, resource: &ResourceId) -> &[ObjectId] {
        self.users.get(resource).map_or(&[], Vec::as_slice)
    }

    /// Whether an object reads more of this copy than the cache keeps, so that any change may matter.
    pub fn is_examined(&self, resource: &ResourceId) -> bool {
        let mut orders =
            self.users_of(resource).iter().filter_map(|id| Some(&self.slots.get(id)?.dispatch.as_ref()?.order));
        orders.any(|order| {
            order.policy.kubefed.is_some() || order.policy.observation.concerns(&order.sources.id(resource))
        })
    }

    pub fn resources(&self) -> impl Iterator<Item = &ResourceId> {
        self.users.keys()
    }
}
