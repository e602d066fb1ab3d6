//! Starts passes, reports their results and decides when each object is looked at again.

use std::{
    cell::Cell,
    rc::Rc,
    sync::{Arc, LazyLock},
    time::Instant,
};

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    failure::{Class, Reason},
    identity::ObjectId,
    order::Report,
    pacing::Backoff,
};
use tracing::Instrument;

use super::{
    ClusterActor, Session,
    memory::Memory,
    pass::{Outcome, Pass},
    queue::Lane,
    slots::{PendingCreate, Slot},
};
use crate::messages::{ClusterMessage, Dispatch, History, ObjectMessage};

/// Nearly every report is this one.
static ALL_WELL: LazyLock<Arc<Report>> = LazyLock::new(Arc::default);

impl ClusterActor {
    pub(super) fn dispatched(&mut self, mut dispatch: Dispatch) {
        if let Some(template) = &self.facts.namespace_template {
            dispatch.order = template.order(&dispatch.order).into();
        }
        let id = dispatch.object.clone();
        let lane = dispatch.urgency.into();
        if lane == Lane::Edit {
            self.hurry_first_probe();
        }
        let history = dispatch.history;
        let is_first = self
            .slots
            .get_mut(&id)
            .is_none_or(|slot| slot.dispatch.as_ref().is_none_or(|last| last.from != dispatch.from));
        let Some(slot) = self.slots.accept(dispatch) else { return };
        if history == History::MayHoldCopies && slot.doubt == PendingCreate::None {
            // Whoever came before this actor may have died with a create in flight.
            slot.doubt = self.health.first_contact.map_or(PendingCreate::Unanswered(Instant::now()), |first| {
                PendingCreate::Until(first + self.shared.config.members.timeout.0)
            });
        }
        if history == History::JustWritten && is_first {
            slot.doubt = PendingCreate::Unanswered(Instant::now());
        }
        self.queue.push(&id, lane);
        self.answer_if_untouched(&id);
    }

    /// A member that never got a write has nothing to remove, so it need not be up to say so.
    fn answer_if_untouched(&mut self, id: &ObjectId) {
        let is_untouched =
            |slot: &&mut Slot| slot.running.is_none() && !slot.memory.is_touched() && slot.doubt == PendingCreate::None;
        let Some(slot) = self.slots.get_mut(id).filter(is_untouched) else { return };
        if let Some(Dispatch { order, history: History::Untouched, .. }) = &slot.dispatch
            && order.apply.is_empty()
            && !order.remove.is_empty()
        {
            let report = Report { gone: order.resources().cloned().collect(), ..Report::default() };
            self.queue.remove(id);
            self.report(id, report);
        }
    }

    /// Asks for a pass because something changed on the member.
    pub(super) fn wake(&mut self, id: &ObjectId, lane: Lane) {
        self.queue.push(id, lane);
        self.address.send(ClusterMessage::Work);
    }

    pub(super) fn work(&mut self, context: &mut Context<Self>) {
        if self.draining && self.queue.running() == 0 {
            return context.stop();
        }
        let now = Instant::now();
        let concurrency = self.shared.concurrency.share().min(self.shared.config.members.concurrency.get() as usize);
        while self.queue.running() < concurrency
            && let Some((id, lane)) = self.queue.peek(now)
        {
            let slot = self
                .slots
                .get_mut(&id)
                .filter(|slot| slot.dispatch.as_ref().is_some_and(|dispatch| !dispatch.order.is_empty()));
            let (Some(slot), Some(session)) = (slot, self.session.clone()) else {
                // A new session queues every object again.
                self.queue.remove(&id);
                continue;
            };
            if let Some(not_before) = slot.not_before.filter(|&not_before| not_before > now) {
                self.queue.remove(&id);
                self.queue.defer(&id, not_before);
                continue;
            }
            // The first event of each watch brings the work on again.
            if lane == Lane::Resync && self.informers.is_any_awaited() {
                break;
            }
            if lane == Lane::Retry {
                if let Err(delay) = self.retry_budget.try_take() {
                    self.timer.fire_by(now + delay, &self.address, ClusterMessage::Work);
                    break;
                }
                self.meters.retries.inc();
            }
            self.start_pass(id, lane, session, context);
        }
        if let Some(due) = self.queue.next_timer().filter(|&due| due > now) {
            self.timer.fire_by(due, &self.address, ClusterMessage::Work);
        }
        self.budget_share = (self.queue.running() > 0)
            .then(|| self.budget_share.take().unwrap_or_else(|| self.shared.concurrency.join()));
        self.meters.queue_depth.set(self.queue.waiting() as i64);
    }

    fn start_pass(&mut self, id: ObjectId, lane: Lane, session: Rc<Session>, context: &mut Context<Self>) {
        self.queue.start(&id);
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let Some(dispatch) = &slot.dispatch else { return };
        let started = Instant::now();
        // A failure of the list may come while the pass is still finding out that it has to wait.
        slot.awaits_list = lane == Lane::Resync;
        let superseded = slot.running.insert(Rc::new(Cell::new(false))).clone();
        let mut memory = Memory::from(std::mem::take(&mut slot.memory));
        memory.prepare(&dispatch.order, &std::mem::take(&mut slot.changed));
        let pass = Pass {
            shared: self.shared.clone(),
            session,
            cluster: self.address.clone(),
            facts: self.facts.clone(),
            object: id.clone(),
            order: dispatch.order.clone(),
            order_id: dispatch.order_id(),
            superseded: superseded.clone(),
            absence_is_proof: slot.doubt.is_over(started),
            lane,
            lookups: Default::default(),
            checked_namespaces: Default::default(),
            outcome: Outcome { memory, ..Outcome::default() },
        };
        let pass = pass.run().instrument(tracing::error_span!("object", object = %id));
        context.spawn(pass.into_actor(self).map(move |outcome, actor, context| {
            actor.meters.dispatch_time.observe(started.elapsed().as_secs_f64());
            actor.pass_ended(&id, outcome, superseded.get(), context);
            actor.address.send(ClusterMessage::Work);
        }));
    }

    fn pass_ended(&mut self, id: &ObjectId, outcome: Outcome, superseded: bool, context: &mut Context<Self>) {
        self.queue.finish(id);
        let Some(slot) = self.slots.get_mut(id) else { return };
        let (now, retry) = (Instant::now(), &self.shared.config.retry);
        let Outcome {
            report,
            memory,
            unanswered_create,
            unconfirmed,
            awaits_list,
            awaits_hub,
            rescoped,
            repairs,
            retries: mut next,
        } = outcome;
        (slot.memory, slot.running, slot.awaits_list) = (memory.into(), None, awaits_list);
        if unanswered_create {
            slot.doubt = PendingCreate::Unanswered(now);
        }
        self.meters.repairs.inc_by(repairs);
        if let Some((order, dispatch)) = rescoped.filter(|_| !superseded).zip(slot.dispatch.clone()) {
            self.queue.push(id, dispatch.urgency.into());
            self.slots.accept(Dispatch { order: order.into(), ..dispatch });
            return;
        }
        if superseded || awaits_list || awaits_hub {
            self.answer_if_untouched(id);
            return self.slots.drop_if_spent(id);
        }

        let reasons = || report.failures.iter().map(|failure| failure.reason);
        if reasons().any(needs_polling) {
            let due = now + slot.backoff.next(retry.min_backoff.0, retry.max_backoff.0, fastrand::f64());
            slot.not_before = reasons().any(|reason| reason == Reason::MemberError).then_some(due);
            next.push(due);
        } else {
            (slot.backoff, slot.not_before) = (Backoff::default(), None);
        }

        if let PendingCreate::Until(end) = slot.doubt
            && unconfirmed
        {
            next.push(end);
        }
        if let Some(failure) = report.failures.iter().find(|failure| failure.reason.class() != Class::Waiting) {
            let retry_at = next.iter().min().copied();
            self.address.note_error(&format!("{id}: {failure}"), retry_at);
            if let Some(dispatch) = &slot.dispatch {
                dispatch.reply_to.note_error(&format!("{}: {failure}", self.name), retry_at);
            }
        }
        next.into_iter().for_each(|due| self.queue.defer(id, due));

        match reasons().map(Reason::class).min() {
            None => &self.meters.done,
            Some(Class::Waiting) => &self.meters.waiting,
            Some(Class::User | Class::Transient) => &self.meters.failed,
        }
        .inc();
        if reasons()
            .any(|reason| matches!(reason, Reason::ApplyRejected | Reason::RemovalRejected | Reason::WatchFailed))
        {
            // The cure may be a better credential, which the probe would never miss.
            self.health.access_is_proven = false;
        }
        if reasons().any(super::informers::awaits_definition) {
            self.watch_definitions(context);
        }
        self.report(id, report);
    }

    fn report(&mut self, id: &ObjectId, report: Report) {
        let Some(slot) = self.slots.get_mut(id) else { return };
        let Some(dispatch) = &slot.dispatch else { return };
        let report = dispatch.order.sources.report(report);
        if slot.report.as_deref() == Some(&report) {
            return;
        }
        let report = slot.report.insert(if report == **ALL_WELL { ALL_WELL.clone() } else { report.into() }).clone();
        dispatch.reply_to.send(ObjectMessage::Reported {
            cluster: self.name.clone(),
            from: self.incarnation,
            serial: dispatch.serial,
            report,
        });
    }
}

/// Whether it may end without an event that we watch for. A refusal has its own, slower, timer.
fn needs_polling(reason: Reason) -> bool {
    reason.class() == Class::Transient
        || super::informers::awaits_definition(reason)
        || matches!(reason, Reason::NamespaceNotReady | Reason::Terminating | Reason::RemovalPending)
}
