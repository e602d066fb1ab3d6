//! An object's one hub request at a time: the finalizer and the intent, then statuses, and at last the finalizer again.

use std::{sync::Arc, time::Instant};

use serde_json::Value;

use super::{Context, Effect, State, Stored, reporting::Turn};
use crate::{
    api::{ClusterStatus, Conditions, FederatedStatus},
    dialect::HubWrite,
    failure::{Failure, Reason},
    hub::{HubObject, Record},
    intent::Intent,
    pacing::Backoff,
    plan::Aim,
    status::{self, Event},
};

#[derive(Debug)]
pub enum Write {
    Reread,
    /// With the annotations that hold the first intent, if it can go along.
    AddFinalizer(Option<Value>),
    /// One that work waits for, or that a restart must not lose.
    Status(Box<FederatedStatus>, Vec<Event>),
    /// A status that no work waits for.
    Report(Box<FederatedStatus>, Vec<Event>),
    /// Only the conditions, and an Event.
    Halt(Conditions, Failure),
    RemoveFinalizer(Vec<Event>),
    /// Whatever else the object's dialect keeps on it.
    Dialect(HubWrite),
}

#[derive(Debug)]
pub struct WriteError {
    pub code: Option<u16>,
    pub message: String,
}

/// What the object has left elsewhere on the hub. Its finalizer waits until that is cleared.
#[derive(Clone, Copy, Default)]
pub struct Leftovers {
    pub returned_statuses: bool,
    pub revisions: bool,
    /// Delete hooks need them, so they go last.
    pub charts: bool,
}

pub(super) enum HubRequest {
    Idle,
    /// With the version that it was decided on.
    InFlight(Purpose, Arc<HubObject>),
    BackingOff(Instant),
    /// The finalizer is off, or the object is another of the same name.
    Finished,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    Write,
    RemoveFinalizer,
}

/// An object that goes with its CRD takes no copy with it, so the CRD is read once the object is being deleted.
pub(super) enum Finalization {
    Unchecked,
    /// A deletion that is held or stuck must not block an uninstall that begins later.
    RemovingCopies {
        recheck_at: Instant,
    },
    Uninstalling,
    CrdUnreadable,
}

impl<A: Clone> State<A> {
    /// Whether it is known to be going for another reason than an uninstall.
    pub fn is_deleted_by_user(&self) -> bool {
        matches!(self.finalization, Finalization::RemovingCopies { .. })
    }

    pub fn has_request_in_flight(&self) -> bool {
        matches!(self.request, HubRequest::InFlight(..))
    }

    /// The second half of a step. `dialects_own` is asked when the engine has nothing to write.
    pub fn write_hub(
        &mut self,
        leftovers: Leftovers,
        dialects_own: impl FnOnce(&Self) -> Option<HubWrite>,
        context: &Context<'_>,
    ) -> Vec<Effect<A>> {
        let mut effects = Vec::new();
        match self.request {
            HubRequest::InFlight(..) | HubRequest::Finished => {}
            HubRequest::BackingOff(until) if until > context.now.instant => effects.push(Effect::StepAt(until)),
            // The hub may be back from a snapshot, where a later edit has got the very version that the write names.
            HubRequest::BackingOff(_) if self.unsure_intent.is_some() => effects.extend(self.send(Write::Reread)),
            HubRequest::Idle | HubRequest::BackingOff(_) => {
                self.start_request(leftovers, dialects_own, context, &mut effects)
            }
        }
        // A turn that found nothing to write goes to the next object.
        if self.reporting.turn == Turn::Granted {
            self.reporting.turn = Turn::Unasked;
        }
        // A write outdates the plan, and in a large change most objects are waiting to make one.
        if self.needs_no_plan() || self.has_request_in_flight() {
            self.plan = None;
        }
        effects
    }

    fn start_request(
        &mut self,
        leftovers: Leftovers,
        dialects_own: impl FnOnce(&Self) -> Option<HubWrite>,
        context: &Context<'_>,
        effects: &mut Vec<Effect<A>>,
    ) {
        if self.must_read_definition(context, effects) {
            self.request = HubRequest::InFlight(Purpose::Read, self.object.clone());
            return effects.push(Effect::ReadDefinition);
        }
        let may_go = |write: &Write| match write {
            Write::RemoveFinalizer(_) => !leftovers.returned_statuses && !leftovers.revisions && !leftovers.charts,
            // The status is the record of the revisions.
            Write::Status(status, _) | Write::Report(status, _) => status.rollout.is_some() || !leftovers.revisions,
            _ => true,
        };
        let write = self.next_write(context, effects);
        if leftovers.charts && matches!(write, Some(Write::RemoveFinalizer(_))) && !self.has_no_copies {
            self.has_no_copies = true;
            effects.push(Effect::Step);
        }
        let write = write.filter(may_go).or_else(|| dialects_own(self).map(Write::Dialect));
        effects.extend(write.and_then(|write| self.send(write)));
    }

    fn must_read_definition(&mut self, context: &Context<'_>, effects: &mut Vec<Effect<A>>) -> bool {
        if self.must_reread || !self.object.is_deleting() || !self.object.has_finalizer() {
            return false;
        }
        match &mut self.finalization {
            Finalization::Unchecked => true,
            Finalization::RemovingCopies { recheck_at } if *recheck_at > context.now.instant => {
                effects.push(Effect::StepAt(*recheck_at));
                false
            }
            Finalization::RemovingCopies { recheck_at } => {
                *recheck_at = context.now.instant + context.config.retry.rejected.0;
                true
            }
            Finalization::Uninstalling => false,
            // Once the status says so.
            Finalization::CrdUnreadable => self.halt(&crd_unreadable(), context).is_none(),
        }
    }

    fn next_write(&mut self, context: &Context<'_>, effects: &mut Vec<Effect<A>>) -> Option<Write> {
        let object = &self.object;
        // A full status would not fit, or would overwrite an intent that cannot be read.
        let too_large =
            self.plan.as_ref().and_then(|plan| plan.halt.as_ref()).filter(|halt| halt.reason == Reason::TooLarge);
        match self.finalization {
            _ if self.must_reread => Some(Write::Reread),
            _ if self.has_left_shard(context) || (object.is_deleting() && !object.has_finalizer()) => None,
            Finalization::CrdUnreadable => self.halt(&crd_unreadable(), context),
            Finalization::Uninstalling => {
                let message = "its CRD is being deleted, so every copy is left as it is";
                Some(Write::RemoveFinalizer(vec![Event::warning("Abandoned", message)]))
            }
            _ if let Some(failure) = object.spec.as_ref().err().or(too_large) => self.halt(failure, context),
            _ if !object.has_finalizer() => Some(Write::AddFinalizer(self.intent_annotations(context))),
            _ if self.stored == Stored::Overtaken => self.withdraw_ready(context, effects),
            _ => self.admit_seen_copies().or_else(|| self.next_status(context, effects)),
        }
    }

    /// The hub may have no room for an annotation, or a policy against it. So after a failure the finalizer goes alone.
    fn intent_annotations(&self, context: &Context<'_>) -> Option<Value> {
        let status = self.assess(context).filter(|_| !self.backoff.has_failed())?.bare_intent(&self.object)?;
        // A member that is leaving has to wait for these copies.
        context.store.lock().record_status(&self.object.id, &status);
        context.dialect.intent_annotations(&self.object, &status)
    }

    /// `None` if the status says this already.
    fn halt(&self, failure: &Failure, context: &Context<'_>) -> Option<Write> {
        let stored = &self.object.status.conditions;
        let conditions = status::halted(stored, self.object.metadata.generation, context.now.wall, failure);
        (conditions != *stored).then(|| Write::Halt(conditions, failure.clone()))
    }

    /// A copy on a cluster that is not selected is removed like any other, once the intent has it.
    fn admit_seen_copies(&mut self) -> Option<Write> {
        let (plan, stored) = (self.plan.as_ref()?, &self.object.status);
        let is_reached = |name: &_| stored.clusters.iter().any(|entry| entry.reached && entry.name == *name);
        self.copies_seen.retain(|name| {
            self.fleet.members.contains_key(name) && !is_reached(name) && plan.aim(name) == Aim::Evacuate
        });
        self.copies_seen.first()?;
        let mut status = FederatedStatus { inventory: plan.listed.iter().cloned().collect(), ..stored.clone() };
        status.clusters.retain(|entry| !self.copies_seen.contains(&entry.name));
        status.clusters.extend(self.copies_seen.iter().cloned().map(ClusterStatus::reached));
        Some(Write::Status(status.into(), Vec::new()))
    }

    fn send(&mut self, write: Write) -> Option<Effect<A>> {
        match (&write, self.reporting.turn) {
            _ if self.object.record == Record::Gone => return Some(self.write_in_memory(write)),
            (Write::Report(..), Turn::Unasked) => {
                self.reporting.turn = Turn::Awaited;
                return Some(Effect::AskForTurn);
            }
            (Write::Report(..), Turn::Awaited) => return None,
            _ => {}
        }
        if let Write::Status(status, _) | Write::Report(status, _) = &write {
            self.reporting.sent(&write);
            let mut next = Intent::of(status);
            self.unsure_intent.iter().for_each(|earlier| next.narrow_to(earlier));
            self.unsure_intent = Some(next.into());
        }
        let purpose = match write {
            Write::Reread => Purpose::Read,
            Write::RemoveFinalizer(_) => Purpose::RemoveFinalizer,
            _ => Purpose::Write,
        };
        self.request = HubRequest::InFlight(purpose, self.object.clone());
        Some(Effect::Write(write))
    }

    /// A tombstone has nothing on the hub to write to.
    fn write_in_memory(&mut self, write: Write) -> Effect<A> {
        match write {
            Write::Reread => self.must_reread = false,
            Write::Status(status, _) | Write::Report(status, _) => Arc::make_mut(&mut self.object).status = *status,
            Write::Halt(conditions, _) => Arc::make_mut(&mut self.object).status.conditions = conditions,
            Write::RemoveFinalizer(_) | Write::AddFinalizer(_) | Write::Dialect(_) => return Effect::End,
        }
        (self.plan, self.unsure_intent) = (None, None);
        Effect::Step
    }

    pub(super) fn written(
        &mut self,
        outcome: Result<Arc<HubObject>, WriteError>,
        context: &Context<'_>,
    ) -> Option<Effect<A>> {
        let HubRequest::InFlight(purpose, based_on) = std::mem::replace(&mut self.request, HubRequest::Idle) else {
            return None;
        };
        let has_moved_on = based_on.metadata.resource_version != self.object.metadata.resource_version;
        match (outcome, purpose) {
            (Err(error), _) if error.code == Some(409) && has_moved_on => {}
            (Err(error), _) => return Some(self.failed(error, context)),
            // Made again under the same name: the Supervisor is about to replace this actor.
            (Ok(object), _) if object.metadata.uid != self.object.metadata.uid => self.request = HubRequest::Finished,
            (Ok(_), Purpose::RemoveFinalizer) => self.request = HubRequest::Finished,
            (Ok(object), Purpose::Read) => {
                (self.must_reread, self.plan) = (false, None);
                self.links.assume_ordered(&object);
                // The answer stands even if it is older than what was held, but not against what came meanwhile.
                if Arc::ptr_eq(&based_on, &self.object) { self.accept(object) } else { self.accept_if_newer(object) }
            }
            (Ok(object), Purpose::Write) => {
                (self.unsure_intent, self.backoff) = (None, Backoff::default());
                self.accept_if_newer(object);
            }
        }
        None
    }

    pub(super) fn definition_read(
        &mut self,
        outcome: Result<bool, WriteError>,
        context: &Context<'_>,
    ) -> Option<Effect<A>> {
        self.request = HubRequest::Idle;
        match outcome {
            Ok(true) => self.finalization = Finalization::Uninstalling,
            Ok(false) => {
                let recheck_at = context.now.instant + context.config.retry.rejected.0;
                self.finalization = Finalization::RemovingCopies { recheck_at };
            }
            Err(error) => {
                if error.code == Some(403) {
                    self.finalization = Finalization::CrdUnreadable;
                }
                return Some(self.failed(error, context));
            }
        }
        None
    }

    fn failed(&mut self, error: WriteError, context: &Context<'_>) -> Effect<A> {
        let due = self.backoff.retry_at(&context.config.retry, context.now);
        self.request = HubRequest::BackingOff(due);
        Effect::Retrying(error, due)
    }
}

fn crd_unreadable() -> Failure {
    let message = "cannot tell a deletion from an uninstall: let the operator `get` this object's CRD on the hub";
    Failure::new(Reason::RemovalRejected, message)
}
