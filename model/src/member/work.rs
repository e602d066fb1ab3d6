//! Which object a member works on next, and when each is looked at again.

use std::{
    cell::Cell,
    rc::Rc,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use super::{Lane, LateCreates, Memory, Outcome, Slot, pending_creates::Pending, queue::Queue, slots::Slots};
use crate::{
    config,
    copy::Observed,
    failure::{Class, Failure, Reason},
    identity::ObjectId,
    interned::unless_default,
    order::{Dispatch, History, Order, Report},
    pacing::{Backoff, Now},
};

/// Nearly every report is this one.
static ALL_WELL: LazyLock<Arc<Report>> = LazyLock::new(Arc::default);

/// What the member can take on now.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub is_connected: bool,
    pub concurrency: usize,
    /// The first list of a kind is on its way, and resyncs wait for it.
    pub awaits_list: bool,
}

pub enum Next {
    Start(Box<Assignment>),
    /// Until then, or until something happens.
    Wait(Option<Instant>),
}

/// What one pass starts from. A *pass* carries out one object's order on one member.
pub struct Assignment {
    pub dispatch: Dispatch,
    pub lane: Lane,
    pub memory: Memory,
    /// Set to make the pass stop before its next request.
    pub superseded: Rc<Cell<bool>>,
    pub late_creates: LateCreates,
}

/// A report for an object's actor, and the serial number of the order that it answers.
pub struct Answer<A> {
    pub to: A,
    pub serial: u64,
    pub report: Arc<Report>,
}

/// The orders of one member. `A` is the address of an object's actor.
pub struct Work<A> {
    pub slots: Slots<A>,
    pub queue: Queue,
    /// To be sent.
    pub answers: Vec<Answer<A>>,
    /// How long the member may take to finish or drop a request.
    timeout: Duration,
    first_contact: Option<Instant>,
}

impl<A: Clone> Work<A> {
    pub fn new(timeout: Duration) -> Self {
        Self { slots: Slots::default(), queue: Queue::default(), answers: Vec::new(), timeout, first_contact: None }
    }

    pub fn dispatched(&mut self, dispatch: Dispatch, reply_to: A, now: Instant) {
        let (id, lane, history) = (dispatch.object.clone(), dispatch.urgency.into(), dispatch.history);
        let is_first = self.slots.ordered_by(&id) != Some(dispatch.id.incarnation);
        let Some(slot) = self.slots.accept(dispatch) else { return };
        slot.reply_to = Some(reply_to);
        if slot.order().is_some_and(Order::is_empty) {
            slot.memory.forget_absences();
        }
        let inherited = &mut slot.pending_creates.inherited;
        *inherited = match (history, *inherited, self.first_contact) {
            (History::JustWritten, ..) if is_first => Some(Pending::Unanswered(now)),
            // Whoever came before this actor may have died with a create in flight.
            (History::MayHoldCopies, None, None) => Some(Pending::Unanswered(now)),
            (History::MayHoldCopies, None, Some(first)) => Some(Pending::Until(first + self.timeout)),
            (_, unchanged, _) => unchanged,
        };
        self.queue.push(&id, lane);
        self.answer_if_untouched(&id);
    }

    /// A member that never got a write has nothing to remove, so it need not be up to say so.
    fn answer_if_untouched(&mut self, id: &ObjectId) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        if let Some(Dispatch { order, history: History::Untouched, .. }) = &slot.dispatch
            && (order.apply.is_empty() && !order.remove.is_empty())
            && (slot.running.is_none() && !slot.memory.is_touched() && slot.pending_creates.has_never_had_any())
        {
            let report = Report { gone: order.resources().cloned().collect(), ..Report::default() };
            self.queue.remove(id);
            self.answer(id, report);
        }
    }

    /// Another object's write is about to make a copy this one's.
    pub fn expect_handover(&mut self, heir: ObjectId, now: Instant) {
        self.slots.expect_write(heir, now + self.timeout);
    }

    /// A member that answers a probe is also working through the requests that it had not answered before.
    pub fn member_answered(&mut self, asked: Instant, now: Instant) {
        // Before the first contact this actor has sent nothing, so every create is older than the probe.
        let (asked, end) = (if self.first_contact.is_none() { now } else { asked }, now + self.timeout);
        self.first_contact.get_or_insert(now);
        for (id, slot) in self.slots.iter_mut() {
            if slot.pending_creates.member_answered(asked, end)
                && slot.order().is_some_and(|order| !order.remove.is_empty())
            {
                self.queue.defer(id, end);
            }
        }
        for id in self.slots.find(|slot| slot.dispatch.is_none()) {
            self.slots.drop_if_spent(&id, now);
        }
    }

    pub fn connected(&mut self) {
        for (id, slot) in self.slots.iter_mut() {
            self.queue.push(id, slot.dispatch.as_ref().map_or(Lane::Resync, |dispatch| dispatch.urgency.into()));
        }
    }

    pub fn disconnected(&mut self) {
        self.slots.iter_mut().for_each(|(_, slot)| slot.start_over());
    }

    pub fn wake(&mut self, lane: Lane, concerned: impl Fn(&Slot<A>) -> bool) {
        for (id, slot) in self.slots.iter_mut().filter(|(_, slot)| concerned(slot)) {
            // What it has waited for has come, so its retries start short again.
            if lane == Lane::Retry {
                slot.backoff = Backoff::default();
            }
            self.queue.push(id, lane);
        }
    }

    /// Returns whether any order accounts for the copy.
    pub fn copy_changed(&mut self, copy: &Rc<Observed>) -> bool {
        let users: Vec<_> = self.slots.users_of(&copy.id).cloned().collect();
        for id in &users {
            self.slots.get_mut(id).into_iter().for_each(|slot| slot.note_change(copy));
            self.queue.push(id, Lane::CopyChanged);
        }
        !users.is_empty()
    }

    /// `take_retry` spends from the member's budget of retries, or says how long that will be empty.
    pub fn next(&mut self, capacity: Capacity, take_retry: impl Fn() -> Result<(), Duration>, now: Instant) -> Next {
        let mut refill = None;
        while self.queue.running() < capacity.concurrency
            && let Some((id, lane)) = self.queue.peek(now)
        {
            let has_work = |slot: &&mut Slot<A>| slot.order().is_some_and(|order| !order.is_empty());
            // A new connection queues every object again.
            let Some(slot) = self.slots.get_mut(&id).filter(has_work).filter(|_| capacity.is_connected) else {
                self.queue.remove(&id);
                continue;
            };
            if let Some(not_before) = slot.not_before.filter(|&not_before| not_before > now) {
                self.queue.remove(&id);
                self.queue.defer(&id, not_before);
                continue;
            }
            refill = (lane == Lane::Retry).then(&take_retry).and_then(Result::err).map(|delay| now + delay);
            let may_start = refill.is_none() && !(lane == Lane::Resync && capacity.awaits_list);
            let Some(dispatch) = slot.dispatch.clone().filter(|_| may_start) else { break };
            self.queue.start(&id);
            // A failure of the list may come while the pass is still finding out that it has to wait.
            slot.awaits_list = lane == Lane::Resync;
            let mut memory = Memory::from(std::mem::take(&mut slot.memory));
            memory.prepare(&dispatch.order, &std::mem::take(&mut slot.changed).into_iter().collect());
            let (superseded, late_creates) = (slot.running.insert(Rc::default()).clone(), slot.pending_creates.at(now));
            return Next::Start(Assignment { dispatch, lane, memory, superseded, late_creates }.into());
        }
        Next::Wait(refill.into_iter().chain(self.queue.next_timer().filter(|&due| due > now)).min())
    }

    /// Returns the failures and the time of the next try, if the pass has answered its order.
    pub fn pass_ended(
        &mut self,
        id: &ObjectId,
        outcome: Outcome,
        settings: &config::Retry,
        now: Now,
    ) -> Option<(Vec<Failure>, Option<Instant>)> {
        self.queue.finish(id);
        let slot = self.slots.get_mut(id)?;
        let superseded = slot.running.take().is_some_and(|superseded| superseded.get());
        (slot.memory, slot.awaits_list) = (outcome.memory.into(), outcome.awaits_list);
        if superseded {
            slot.memory.forget_absences();
        }
        for resource in outcome.unanswered_creates {
            slot.pending_creates.went_unanswered(resource, now.instant);
        }
        if let Some((order, dispatch)) = outcome.rescoped.filter(|_| !superseded).zip(slot.dispatch.clone()) {
            self.queue.push(id, dispatch.urgency.into());
            self.slots.accept(Dispatch { order: order.into(), ..dispatch });
            return None;
        }
        if superseded || outcome.awaits_list || outcome.awaits_hub {
            self.answer_if_untouched(id);
            self.slots.drop_if_spent(id, now.instant);
            return None;
        }

        let failures = outcome.report.failures.clone();
        let reasons = || failures.iter().map(|failure| failure.reason);
        let poll = reasons().any(needs_polling).then(|| slot.backoff.retry_at(settings, now));
        if poll.is_none() {
            slot.backoff = Backoff::default();
        }
        slot.not_before = poll.filter(|_| reasons().any(|reason| reason == Reason::MemberError));
        let proof = slot.pending_creates.end().filter(|_| outcome.awaits_late_create);
        let retry_at = outcome.retries.into_iter().chain(poll).chain(proof).min();
        retry_at.inspect(|&due| self.queue.defer(id, due));
        self.answer(id, outcome.report);
        Some((failures, retry_at))
    }

    fn answer(&mut self, id: &ObjectId, report: Report) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        let Some((dispatch, to)) = slot.dispatch.as_ref().zip(slot.reply_to.clone()) else { return };
        let report = dispatch.order.sources.report(report);
        if slot.report.as_deref() != Some(&report) {
            let report = unless_default(report, &ALL_WELL);
            self.answers.push(Answer { to, serial: dispatch.id.serial, report: slot.report.insert(report).clone() });
        }
    }
}

pub fn awaits_definition(reason: Reason) -> bool {
    matches!(reason, Reason::KindNotServed | Reason::VersionNotServed)
}

/// Whether it may end without an event that we watch for. A refusal has its own, slower, timer.
fn needs_polling(reason: Reason) -> bool {
    reason.class() == Class::Transient
        || awaits_definition(reason)
        || matches!(reason, Reason::NamespaceNotReady | Reason::Terminating | Reason::RemovalPending)
}
