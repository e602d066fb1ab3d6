//! The ObjectActor: one federated object's placement, inventory, status and finalization.
//!
//! It waits on no cluster. It has at most one hub request in flight, and gives a cluster an order
//! only when the finalizer and an intent that covers the order are sure to be on the hub.

mod archiving;
mod kubefed;
mod links;
mod planning;
mod priority;
mod selecting;
mod status_back;
mod versions;
mod writes;

use std::{sync::Arc, time::Instant};

use actix::{Actor, ActorContext, Context, Handler};
use fleetsync_model::{
    api::StatusBack,
    brake::Brake,
    failure::{Class, Failure, Reason},
    hub::HubObject,
    identity::{Incarnation, is_older},
    intent::Intent,
    kubefed::mirror,
    order::Urgency,
    pacing::Backoff,
    plan::{Plan, Planner},
    staggering::Outstanding,
    status::{self, Event, EventType, Inputs},
    store::Basis,
};
use k8s_openapi::jiff::Timestamp;

use archiving::Archiving;
use kubefed::Mirroring;
use links::Links;
pub use priority::StatusWritePriority;
use priority::Turn;
use selecting::Selecting;
use status_back::{Backlog, StatusBackWriter};
use writes::Write;

use crate::{
    messages::{FleetView, ObjectMessage},
    operator::Shared,
    supervision::Address,
    task::Timer,
};

/// How many times `hub.status_delay` a report may wait if it only confirms the stored status.
const CONFIRMATION_DELAYS: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Fresh,
    /// The last life may have written something that the watch has yet to show.
    Rebuilt,
    /// Another shard has had it, and may still have a write in flight.
    TakenOver,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HubLine {
    Idle,
    Busy,
    BackingOff(Instant),
    /// The finalizer is off.
    Finished,
}

/// The state of the object's CRD, which is read once the object is being deleted.
#[derive(Clone, PartialEq, Eq)]
enum Definition {
    Unchecked,
    Present,
    /// The object is going only because fleetsync is being uninstalled.
    Terminating,
    Unreadable(Failure),
}

pub struct ObjectActor {
    shared: Arc<Shared>,
    address: Address<ObjectMessage>,
    object: Arc<HubObject>,
    /// Until the object has been read again, nothing is decided from it.
    must_reread: bool,
    fleet: Arc<FleetView>,
    planner: Option<Box<Planner>>,
    /// `None` when the object or the fleet has changed since it was made, and at rest.
    plan: Option<Box<Plan>>,
    /// What that plan was made from.
    basis: Basis,
    /// All is well and on record, so the status says all that the plan would.
    is_at_rest: bool,
    /// Rings when the plan runs out.
    expiry: Timer,
    links: Links,
    archiving: Archiving,
    selecting: Selecting,
    status_back: StatusBackWriter,
    /// Only for KubeFed's kinds.
    mirroring: Option<Box<Mirroring>>,
    definition: Definition,
    /// A deletion that is held or stuck must not block an uninstall that begins later.
    recheck_definition_at: Option<Instant>,
    hub_line: HubLine,
    turn: Turn,
    /// The intent of a status write whose outcome is not known yet.
    in_doubt: Option<Intent>,
    backoff: Backoff,
    /// Since when the status has differed from the stored one.
    moving_since: Option<Instant>,
    /// Since every member last had answered, or one failed.
    reports_written: u32,
    timer: Timer,
    draining: bool,
}

impl ObjectActor {
    pub fn new(
        shared: Arc<Shared>,
        address: Address<ObjectMessage>,
        incarnation: Incarnation,
        object: Arc<HubObject>,
        fleet: Arc<FleetView>,
        start: Start,
    ) -> Self {
        Self {
            links: Links::new(&object, incarnation, address.clone(), start),
            mirroring: object.kubefed.as_ref().map(|_| Box::default()),
            shared,
            address,
            object,
            must_reread: start == Start::Rebuilt,
            fleet,
            definition: Definition::Unchecked,
            recheck_definition_at: None,
            planner: None,
            plan: None,
            basis: Basis::default(),
            is_at_rest: false,
            expiry: Timer::default(),
            archiving: Archiving::default(),
            selecting: Selecting::default(),
            status_back: StatusBackWriter::default(),
            hub_line: HubLine::Idle,
            turn: Turn::Unasked,
            in_doubt: None,
            backoff: Backoff::default(),
            moving_since: None,
            reports_written: 0,
            timer: Timer::default(),
            draining: false,
        }
    }

    /// Ignores the echo of a version that one of our own writes has already replaced.
    fn accept_if_newer(&mut self, object: Arc<HubObject>) {
        if !is_older(&object.metadata.resource_version, &self.object.metadata.resource_version) {
            self.accept(object);
        }
    }

    fn accept(&mut self, object: Arc<HubObject>) {
        let (old, new) = (&self.object.metadata, &object.metadata);
        if old.resource_version != new.resource_version {
            // A write names its version, so one in doubt has landed by now or never will.
            self.in_doubt = None;
            self.plan = None;
        }
        if old.generation != new.generation && matches!(self.hub_line, HubLine::BackingOff(_)) {
            self.hub_line = HubLine::Idle;
        }
        if old.generation != new.generation {
            self.reports_written = 0;
        }
        if self.object.spec != object.spec {
            self.planner = None;
        }
        self.object = object;
    }

    fn durable_intent(&self) -> Intent {
        if !self.object.has_finalizer() {
            return Intent::default();
        }
        let mut intent = Intent::of(&self.object.status);
        self.in_doubt.iter().for_each(|next| intent.narrow_to(next));
        intent
    }

    fn step(&mut self, context: &mut Context<Self>) {
        self.is_at_rest = false;
        self.advance(context);
        // A write outdates the plan, and in a large change most objects are waiting to make one.
        let is_writing = self.hub_line == HubLine::Busy || matches!(self.turn, Turn::Awaited);
        self.plan.take_if(|_| self.is_at_rest || is_writing);
        // A turn that found nothing to write goes to the next object.
        if matches!(self.turn, Turn::Granted(_)) {
            self.turn = Turn::Unasked;
        }
    }

    fn advance(&mut self, context: &mut Context<Self>) {
        if self.draining {
            if self.hub_line != HubLine::Busy {
                context.stop();
            }
            return;
        }
        self.follow_selection(context);
        if !self.must_reread {
            self.dispatch();
        }
        self.sync_revisions(context);
        self.sync_versions(context);
        let backlog = self.return_status(context);
        match self.hub_line {
            HubLine::Busy | HubLine::Finished => {}
            HubLine::BackingOff(until) if until > Instant::now() => {
                self.timer.fire_by(until, &self.address, ObjectMessage::Step)
            }
            HubLine::Idle | HubLine::BackingOff(_) => {
                // What statusBack wrote is taken back before the object goes.
                let may_go = backlog == Backlog::Clear
                    || self.object.spec.as_ref().is_ok_and(|spec| spec.status_back == StatusBack::None);
                let has_revisions = self.has_revisions_to_clear();
                let is_due = |write: &Write| match write {
                    Write::RemoveFinalizer(_) => may_go && !has_revisions,
                    Write::Status(status, _) | Write::Report(status, _) => status.rollout.is_some() || !has_revisions,
                    _ => true,
                };
                if let Some(write) = self.next_write().filter(is_due).or_else(|| self.mirror()) {
                    self.send(write, context);
                }
            }
        }
    }

    fn next_write(&mut self) -> Option<Write> {
        let object = self.object.clone();
        let (stored, generation, now) = (&object.status, object.metadata.generation, Timestamp::now());
        if self.must_reread {
            return Some(Write::Reread);
        }
        if object.is_deleting() && !object.has_finalizer() {
            return None;
        }
        match &self.definition {
            Definition::Unchecked if object.is_deleting() => return Some(Write::CheckDefinition),
            Definition::Unreadable(failure) => {
                let conditions = status::halted(&stored.conditions, generation, now, failure);
                return Some(if conditions == stored.conditions {
                    Write::CheckDefinition
                } else {
                    Write::Halt(conditions, failure.clone())
                });
            }
            Definition::Terminating => {
                let left = Event::new(
                    EventType::Warning,
                    "Abandoned",
                    "its CRD is being deleted, so every copy is left as it is",
                );
                return Some(Write::RemoveFinalizer(vec![left]));
            }
            Definition::Unchecked | Definition::Present => match self.recheck_definition_at {
                Some(due) if due <= Instant::now() => return Some(Write::CheckDefinition),
                Some(due) => self.timer.fire_by(due, &self.address, ObjectMessage::Step),
                None => {}
            },
        }
        // A full status would not fit, or would overwrite an intent that cannot be read.
        let too_large =
            self.plan.as_ref().and_then(|plan| plan.halt.as_ref()).filter(|halt| halt.reason == Reason::TooLarge);
        if let Some(failure) = object.spec.as_ref().err().or(too_large) {
            let conditions = status::halted(&stored.conditions, generation, now, failure);
            return (conditions != stored.conditions).then(|| Write::Halt(conditions, failure.clone()));
        }
        if !object.has_finalizer() {
            return Some(Write::AddFinalizer);
        }

        if let Some(widened) = self.admit_sightings() {
            return Some(widened);
        }
        let (plan, progress) = (self.plan.as_ref()?, self.links.progress());
        let (store, settings) = (&self.shared.store, &self.shared.config.brake);
        let uncounted_until = store.lock().evictions.uncounted_until(Instant::now());
        let losses = &|cluster: &_| store.lock().evictions.losses(cluster, settings, now);
        let brake = Brake { settings, object: &object.id, losses, is_counted: uncounted_until.is_none() };
        let mut assessment = status::assess(&Inputs {
            generation,
            plan,
            fleet: &self.fleet.members,
            stored,
            progress: &progress,
            brake,
            now,
        });
        assessment.status.shard = self.shared.config.hub.shard.name();
        store.lock().evictions.record(&object.id, &assessment.status);
        if let Some(theirs) = &object.kubefed {
            assessment.events = mirror::events(&object, theirs, &assessment.status, assessment.events);
        }
        if let Some(end) = uncounted_until.filter(|_| !assessment.status.evictions.is_empty()) {
            self.timer.fire_by(end, &self.address, ObjectMessage::Step);
        }
        let graces = assessment.status.evictions.iter().filter_map(|eviction| eviction.grace_ends(settings));
        if let Some(due) = graces.chain(assessment.wake_at).min() {
            self.timer.fire_by(
                Instant::now() + due.duration_since(now).unsigned_abs(),
                &self.address,
                ObjectMessage::Step,
            );
        }
        let intent = Intent::of(&assessment.status);
        if object.is_deleting() && intent.resources.is_empty() {
            return Some(Write::RemoveFinalizer(assessment.events));
        }
        let holds_up_work = !intent.is_within(&self.durable_intent());
        if !holds_up_work && assessment.status == *stored {
            self.moving_since = None;
            self.reports_written *= u32::from(self.links.any_unanswered(Urgency::Edit, &self.fleet));
            self.is_at_rest = object.kubefed.is_none() && self.object.is_ready();
            return None;
        }
        if holds_up_work || assessment.is_urgent {
            let status = assessment.first_intent(&object).unwrap_or(assessment.status);
            return Some(Write::Status(status.into(), assessment.events));
        }
        (assessment.is_news || self.flush_is_due()).then(|| Write::Report(assessment.status.into(), assessment.events))
    }

    /// Starts the wait if it has not begun, and steps again when it ends.
    fn flush_is_due(&mut self) -> bool {
        let may_wait = self.links.any_unanswered(Urgency::Edit, &self.fleet)
            && self.shared.store.lock().dependants(&self.object.id).is_empty();
        let outstanding = if may_wait {
            let is_connecting = self.shared.pacer.connecting_until().is_some();
            Outstanding::Answers { reports_written: self.reports_written, is_connecting }
        } else {
            Outstanding::Nothing
        };
        let delay = outstanding.report_delay(self.shared.config.hub.status_delay.0);
        let due = *self.moving_since.get_or_insert_with(Instant::now) + delay;
        let waiting = due > Instant::now();
        if waiting {
            self.timer.fire_by(due, &self.address, ObjectMessage::Step);
        }
        !waiting
    }
}

impl Actor for ObjectActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.address.send(ObjectMessage::Step);
    }
}

impl Handler<ObjectMessage> for ObjectActor {
    type Result = ();

    fn handle(&mut self, message: ObjectMessage, context: &mut Context<Self>) {
        match message {
            ObjectMessage::Step => return self.step(context),
            ObjectMessage::ObjectChanged(object) => self.accept_if_newer(object),
            ObjectMessage::Replan => self.plan = None,
            ObjectMessage::CopySeen(cluster) => self.sighted(cluster),
            ObjectMessage::Selected(spec, result) => self.selected(&spec, result),
            ObjectMessage::Reread => self.must_reread = true,
            ObjectMessage::FleetChanged(fleet) => {
                let before = std::mem::replace(&mut self.fleet, fleet);
                if !self.is_concerned_by_change_from(&before) {
                    return;
                }
                self.plan = None;
            }
            ObjectMessage::Reported { cluster, serial, report, .. } => {
                if report.failures.iter().any(|failure| failure.reason.class() != Class::Waiting) {
                    self.reports_written = 0;
                }
                let has_runs = !report.jobs.is_empty();
                let confirms = self.links.reported(&cluster, serial, report) && self.object.is_ready();
                // Assessing after each of many reports would cost the square of the fleet's size.
                if confirms && self.links.any_unanswered(Urgency::Resync, &self.fleet) {
                    let due = Instant::now() + self.shared.config.hub.status_delay.0 * CONFIRMATION_DELAYS;
                    return self.timer.fire_by(due, &self.address, ObjectMessage::Step);
                }
                let has_step_to_come = matches!(self.turn, Turn::Awaited);
                if !has_runs
                    && self.links.any_unanswered(Urgency::Edit, &self.fleet)
                    && (has_step_to_come || !self.flush_is_due())
                {
                    return;
                }
            }
            ObjectMessage::Drain => self.draining = true,
        }
        // Behind whatever else is waiting, so that one step covers it all.
        self.address.send(ObjectMessage::Step);
    }
}
