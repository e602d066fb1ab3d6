//! Which object a member works on next. An object is queued once, and never runs twice at a time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Instant,
};

use crate::{identity::ObjectId, order::Urgency};

/// An earlier lane goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Edit,
    CopyChanged,
    Resync,
    Retry,
}

impl From<Urgency> for Lane {
    fn from(urgency: Urgency) -> Self {
        match urgency {
            Urgency::Edit => Self::Edit,
            Urgency::Resync => Self::Resync,
        }
    }
}

type Place = (Lane, u64);

#[derive(Default)]
pub struct Queue {
    waiting: BTreeMap<Place, ObjectId>,
    places: HashMap<ObjectId, Place>,
    running: HashSet<ObjectId>,
    timers: BTreeSet<(Instant, ObjectId)>,
    due: HashMap<ObjectId, Instant>,
    pushed: u64,
}

impl Queue {
    /// Queues the object, or moves it up to `lane`.
    pub fn push(&mut self, id: &ObjectId, lane: Lane) {
        if self.places.get(id).is_some_and(|(queued, _)| *queued <= lane) {
            return;
        }
        self.pushed += 1;
        if let Some(place) = self.places.insert(id.clone(), (lane, self.pushed)) {
            self.waiting.remove(&place);
        }
        self.waiting.insert((lane, self.pushed), id.clone());
    }

    /// Queues a retry at `when`, unless the object runs sooner.
    pub fn defer(&mut self, id: &ObjectId, when: Instant) {
        if self.due.get(id).is_none_or(|&due| when < due) {
            self.cancel_timer(id);
            self.due.insert(id.clone(), when);
            self.timers.insert((when, id.clone()));
        }
    }

    fn cancel_timer(&mut self, id: &ObjectId) {
        if let Some(due) = self.due.remove(id) {
            self.timers.remove(&(due, id.clone()));
        }
    }

    pub fn peek(&mut self, now: Instant) -> Option<(ObjectId, Lane)> {
        while let Some((_, id)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.cancel_timer(&id);
            self.push(&id, Lane::Retry);
        }
        self.waiting.iter().find(|(_, id)| !self.running.contains(id)).map(|((lane, _), id)| (id.clone(), *lane))
    }

    pub fn remove(&mut self, id: &ObjectId) {
        self.cancel_timer(id);
        if let Some(place) = self.places.remove(id) {
            self.waiting.remove(&place);
        }
    }

    pub fn start(&mut self, id: &ObjectId) {
        self.remove(id);
        self.running.insert(id.clone());
    }

    pub fn finish(&mut self, id: &ObjectId) {
        self.running.remove(id);
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::identity::ObjectKind;

    use super::*;

    fn id(name: &str) -> ObjectId {
        ObjectId { kind: ObjectKind::Cluster, namespace: None, name: name.into() }
    }

    fn start_all(queue: &mut Queue, now: Instant) -> String {
        std::iter::from_fn(|| queue.peek(now).inspect(|(id, _)| queue.start(id)))
            .map(|(id, _)| id.name.to_string())
            .collect()
    }

    #[test]
    fn edits_overtake_resyncs_and_each_object_is_queued_once() {
        let mut queue = Queue::default();
        for (name, lane) in
            [("a", Lane::Resync), ("b", Lane::Resync), ("c", Lane::Edit), ("b", Lane::Edit), ("c", Lane::Resync)]
        {
            queue.push(&id(name), lane);
        }
        assert_eq!(start_all(&mut queue, Instant::now()), "cba");
    }

    #[test]
    fn an_object_waits_for_its_own_pass_to_end() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.start(&id("a"));
        queue.push(&id("a"), Lane::Edit);
        queue.push(&id("b"), Lane::Resync);
        assert_eq!(start_all(&mut queue, now), "b");
        queue.finish(&id("a"));
        assert_eq!(start_all(&mut queue, now), "a");
    }

    #[test]
    fn a_retry_waits_for_its_time_and_is_dropped_by_an_earlier_pass() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        let later = now + Duration::from_secs(1);
        queue.defer(&id("a"), later);
        queue.defer(&id("b"), later);
        queue.push(&id("b"), Lane::Edit);
        assert_eq!(start_all(&mut queue, now), "b");
        queue.finish(&id("b"));
        assert_eq!(start_all(&mut queue, later), "a");
    }
}
