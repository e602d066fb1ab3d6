//! Which object a member works on next. An object is queued once, and never runs twice at a time.

use std::{cmp::Reverse, time::Instant};

use priority_queue::PriorityQueue;

use crate::{collections::HashMap, identity::ObjectId, order::Urgency};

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

type Place = Reverse<(Lane, u64)>;

#[derive(Default)]
pub struct Queue {
    waiting: PriorityQueue<ObjectId, Place>,
    /// Each with the place that it takes when its pass ends, if it has been queued again.
    running: HashMap<ObjectId, Option<Place>>,
    timers: PriorityQueue<ObjectId, Reverse<Instant>>,
    pushed: u64,
}

impl Queue {
    /// Queues the object, or moves it up to `lane`.
    pub fn push(&mut self, id: &ObjectId, lane: Lane) {
        self.pushed += 1;
        let place = Reverse((lane, self.pushed));
        match self.running.get_mut(id) {
            Some(next) => *next = Some(place).max(*next),
            None => _ = self.waiting.push_increase(id.clone(), place),
        }
    }

    /// Queues a retry at `when`, unless the object runs sooner.
    pub fn defer(&mut self, id: &ObjectId, when: Instant) {
        self.timers.push_increase(id.clone(), Reverse(when));
    }

    pub fn peek(&mut self, now: Instant) -> Option<(ObjectId, Lane)> {
        while let Some((id, _)) = self.timers.pop_if(|_, due| due.0 <= now) {
            self.push(&id, Lane::Retry);
        }
        self.waiting.peek().map(|(id, Reverse((lane, _)))| (id.clone(), *lane))
    }

    pub fn remove(&mut self, id: &ObjectId) {
        self.timers.remove(id);
        self.waiting.remove(id);
    }

    pub fn start(&mut self, id: &ObjectId) {
        self.remove(id);
        self.running.insert(id.clone(), None);
    }

    pub fn finish(&mut self, id: &ObjectId) {
        self.running.remove(id).flatten().map(|place| self.waiting.push(id.clone(), place));
        // Most queues are empty most of the time, and would keep the room of their busiest moment.
        if self.waiting.is_empty() {
            self.waiting.shrink_to_fit();
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.peek().map(|(_, due)| due.0)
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
        ObjectId::new(ObjectKind::Cluster, None, name)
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
        assert_eq!(start_all(&mut queue, crate::testing::at(0).instant), "cba");
    }

    #[test]
    fn an_object_waits_for_its_own_pass_to_end() {
        let (mut queue, now) = (Queue::default(), crate::testing::at(0).instant);
        queue.start(&id("a"));
        queue.push(&id("a"), Lane::Edit);
        queue.push(&id("b"), Lane::Resync);
        assert_eq!(start_all(&mut queue, now), "b");
        queue.finish(&id("a"));
        assert_eq!(start_all(&mut queue, now), "a");
    }

    #[test]
    fn a_retry_waits_for_its_time_and_is_dropped_by_an_earlier_pass() {
        let (mut queue, now) = (Queue::default(), crate::testing::at(0).instant);
        let later = now + Duration::from_secs(1);
        queue.defer(&id("a"), later);
        queue.defer(&id("b"), later);
        queue.push(&id("b"), Lane::Edit);
        assert_eq!(start_all(&mut queue, now), "b");
        queue.finish(&id("b"));
        assert_eq!(start_all(&mut queue, later), "a");
    }
}
