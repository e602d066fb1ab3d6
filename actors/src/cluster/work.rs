//! Starts the passes that `model::member::Work` asks for, and sends their reports.

use std::time::Instant;

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    failure::{Class, Failure, Reason},
    identity::ObjectId,
    member::{Answer, Assignment, Capacity, Next, Outcome, awaits_definition},
    order::{Dispatch, Urgency},
};
use futures::{FutureExt, future::lazy};
use tracing::Instrument;

use super::{ClusterActor, pass::Pass};
use crate::{
    clock,
    messages::{ClusterMessage, ObjectEvent, ObjectMessage},
    supervision::Address,
};

impl ClusterActor {
    pub(super) fn dispatched(&mut self, mut dispatch: Dispatch, reply_to: Address<ObjectMessage>) {
        if let Some(template) = &self.facts.namespace_template {
            dispatch.order = template.order(&dispatch.order).into();
        }
        if dispatch.urgency == Urgency::Edit {
            self.hurry_first_probe();
        }
        self.work.dispatched(dispatch, reply_to, clock::instant());
        self.send_answers();
    }

    pub(super) fn start_passes(&mut self, context: &mut Context<Self>) {
        if self.draining && self.work.queue.running() == 0 {
            return context.stop();
        }
        let concurrency =
            self.services.limits.concurrency.share().min(self.services.config.members.concurrency.get() as usize);
        let capacity = Capacity {
            is_connected: self.session.is_some(),
            concurrency,
            awaits_list: self.informers.is_any_awaited(),
        };
        let until = loop {
            let take_retry = || self.retry_budget.try_take().inspect(|()| _ = self.meters.retries.inc());
            match self.work.next(capacity, take_retry, clock::instant()) {
                Next::Start(assignment) => self.start_pass(*assignment, context),
                Next::Wait(until) => break until,
            }
        };
        until.inspect(|&due| self.timer.fire_by(due, &self.address, ClusterMessage::Work));
        let is_busy = self.work.queue.running() > 0;
        self.budget_share =
            is_busy.then(|| self.budget_share.take().unwrap_or_else(|| self.services.limits.concurrency.join()));
        self.meters.queue_depth.set(self.work.queue.waiting() as i64);
        let mut since = self.meters.queued_since.lock();
        *since = (capacity.is_connected && self.work.queue.waiting() > 0).then(|| since.unwrap_or_else(clock::instant));
    }

    fn start_pass(&mut self, assignment: Assignment, context: &mut Context<Self>) {
        let Some(session) = self.session.clone() else { return };
        let Assignment { dispatch, lane, memory, superseded, late_creates } = assignment;
        let (id, started) = (dispatch.object.clone(), clock::instant());
        let pass = Pass {
            services: self.services.clone(),
            session,
            cluster: self.address.clone(),
            facts: self.facts.clone(),
            object: dispatch.object,
            order: dispatch.order,
            order_id: dispatch.id,
            superseded,
            late_creates,
            are_scopes_known: true,
            is_resumed: memory.awaiting_permit.is_some(),
            lookups: Default::default(),
            checked_namespaces: Default::default(),
            outcome: Outcome { memory, ..Outcome::default() },
        };
        // Boxed only in its turn, so that it takes little room while it waits.
        let (turns, run) = (self.services.limits.passes.clone(), lazy(move |_| Box::pin(pass.run(lane))).flatten());
        let pass = async move { turns.run(run).await }.instrument(tracing::error_span!("object", object = %id));
        context.spawn(pass.into_actor(self).map(move |outcome, actor, context| {
            actor.meters.dispatch_time.observe(clock::since(started).as_secs_f64());
            actor.meters.repairs.inc_by(outcome.repairs);
            if let Some((failures, retry_at)) =
                actor.work.pass_ended(&id, outcome, &actor.services.config.retry, clock::now())
            {
                actor.follow_up(&id, &failures, retry_at, context);
            }
            actor.send_answers();
            actor.address.send(ClusterMessage::Work);
        }));
    }

    fn follow_up(
        &mut self,
        id: &ObjectId,
        failures: &[Failure],
        retry_at: Option<Instant>,
        context: &mut Context<Self>,
    ) {
        let reasons = || failures.iter().map(|failure| failure.reason);
        if let Some(failure) = failures.iter().find(|failure| failure.reason.class() != Class::Waiting) {
            self.address.note_error(&format!("{id}: {failure}"), retry_at);
            let object = self.work.slots.get_mut(id).and_then(|slot| slot.reply_to.as_ref());
            object.inspect(|object| object.note_error(&format!("{}: {failure}", self.name), retry_at));
        }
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
            self.health.route_is_proven = false;
        }
        if reasons().any(awaits_definition) {
            self.watch_definitions(context);
        }
    }

    fn send_answers(&mut self) {
        for Answer { to, serial, report } in self.work.answers.drain(..) {
            to.send(ObjectMessage::Event(ObjectEvent::Reported(self.name.clone(), serial, report)));
        }
    }
}
