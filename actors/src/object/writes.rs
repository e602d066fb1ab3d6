//! An ObjectActor's one hub request at a time.

use std::{sync::Arc, time::Instant};

use actix::{ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    api::{Condition, FederatedStatus},
    failure::{Failure, Reason},
    hub::HubObject,
    intent::Intent,
    pacing::Backoff,
    status::{Event, EventType},
};

use super::{Definition, HubLine, ObjectActor, Turn};
use crate::{
    client::{ApiError, hub::Hub, request::Request},
    messages::ObjectMessage,
};

pub enum Write {
    Reread,
    CheckDefinition,
    AddFinalizer,
    Status(Box<FederatedStatus>, Vec<Event>),
    /// A status that no work waits for.
    Report(Box<FederatedStatus>, Vec<Event>),
    Halt(Vec<Condition>, Failure),
    RemoveFinalizer(Vec<Event>),
    /// KubeFed's status, or what a ReplicaSchedulingPreference puts into the spec.
    Mirror(Request),
}

impl Write {
    fn kubefed_warning(&self, error: &ApiError) -> Option<Event> {
        let (reason, message) = match (self, error.code()) {
            (Self::AddFinalizer, code) if code != Some(409) => ("EnsureFinalizerError", error.to_string()),
            (Self::Status(..) | Self::Report(..), Some(422)) => {
                let way_out = "if its annotations are too large, use `kubectl apply --server-side`";
                ("StateNotStored", format!("nothing new is propagated; {way_out}: {error}"))
            }
            _ => return None,
        };
        Some(Event::new(EventType::Warning, reason, &message))
    }

    /// Events go first: what they tell of may leave no other trace.
    async fn perform(&self, hub: &Hub, object: &HubObject) -> Result<HubObject, ApiError> {
        if let Self::Status(_, events) | Self::Report(_, events) | Self::RemoveFinalizer(events) = self {
            for event in events {
                hub.record(object, event).await;
            }
        }
        let mut finalizers = object.metadata.finalizers.clone();
        match self {
            Self::Reread | Self::CheckDefinition => hub.read(&object.id).await,
            Self::Status(status, _) | Self::Report(status, _) => hub.set_status(object, status).await,
            Self::Halt(conditions, failure) => {
                hub.record(object, &Event::new(EventType::Warning, failure.reason, &failure.message)).await;
                hub.set_conditions(object, conditions).await
            }
            Self::Mirror(request) => hub.object_call(&object.id, request.clone()).await,
            Self::AddFinalizer => {
                finalizers.push(object.id.kind.finalizer().into());
                hub.set_finalizers(object, &finalizers).await
            }
            Self::RemoveFinalizer(_) => {
                finalizers.retain(|finalizer| finalizer != object.id.kind.finalizer());
                hub.set_finalizers(object, &finalizers).await
            }
        }
    }
}

impl ObjectActor {
    pub(super) fn send(&mut self, write: Write, context: &mut Context<Self>) {
        let turn = match (&write, std::mem::take(&mut self.turn)) {
            (Write::Report(..), Turn::Unasked) => return self.ask_for_a_turn(context),
            (Write::Report(..), Turn::Awaited) => return self.turn = Turn::Awaited,
            (_, Turn::Granted(turn)) => Some(turn),
            (_, other) => {
                self.turn = other;
                None
            }
        };
        let urgent = matches!(write, Write::AddFinalizer | Write::Status(..)).then(|| self.shared.priority.urgent());
        if let Write::Status(status, _) | Write::Report(status, _) = &write {
            self.moving_since = None;
            self.reports_written = self.reports_written.saturating_add(matches!(write, Write::Report(..)).into());
            let mut next = Intent::of(status);
            self.in_doubt.iter().for_each(|earlier| next.narrow_to(earlier));
            self.in_doubt = Some(next);
        }
        self.hub_line = HubLine::Busy;
        if matches!(write, Write::CheckDefinition) {
            return self.check_definition(context);
        }
        let (hub, object) = (self.shared.hub.clone(), self.object.clone());
        let request = async move {
            let _held = (turn, urgent);
            (write.perform(&hub, &object).await, write, object)
        };
        context.spawn(request.into_actor(self).map(|(outcome, write, based_on), actor, context| {
            actor.hub_line = HubLine::Idle;
            match outcome {
                Ok(object) if object.id != actor.object.id => {
                    tracing::error!(answered = %object.id, "the hub answered with another object");
                    context.stop();
                }
                // Made again under the same name: the Supervisor is about to replace this actor.
                Ok(object) if object.metadata.uid != actor.object.metadata.uid => actor.hub_line = HubLine::Finished,
                Ok(mut object) => {
                    object.share_spec_with(&actor.object);
                    actor.succeeded(&write, &based_on, object.into());
                }
                Err(error)
                    if error.code() == Some(409)
                        && based_on.metadata.resource_version != actor.object.metadata.resource_version => {}
                Err(error) => {
                    if let Some((state, warning)) = actor.shared.kubefed.as_ref().zip(write.kubefed_warning(&error)) {
                        state.record(&based_on, warning);
                    }
                    actor.failed(&error);
                }
            }
            actor.address.send(ObjectMessage::Step);
        }));
    }

    fn ask_for_a_turn(&mut self, context: &mut Context<Self>) {
        self.turn = Turn::Awaited;
        let shared = self.shared.clone();
        context.spawn(async move { shared.priority.turn().await }.into_actor(self).map(|turn, actor, _| {
            actor.turn = turn;
            actor.address.send(ObjectMessage::Step);
        }));
    }

    fn check_definition(&mut self, context: &mut Context<Self>) {
        self.recheck_definition_at = Some(Instant::now() + self.shared.config.retry.rejected.0);
        let (hub, kind) = (self.shared.hub.clone(), self.object.id.kind.clone());
        let request = async move { hub.is_being_uninstalled(kind.group_version().0, kind.plural()).await };
        context.spawn(request.into_actor(self).map(|outcome, actor, _| {
            actor.hub_line = HubLine::Idle;
            match outcome {
                Ok(true) => actor.definition = Definition::Terminating,
                Ok(false) => actor.definition = Definition::Present,
                Err(error) => {
                    if error.code() == Some(403) {
                        let message = "cannot tell a deletion from an uninstall: let the operator `get` this object's CRD on the hub";
                        actor.definition = Definition::Unreadable(Failure::new(Reason::RemovalRejected, message));
                    }
                    actor.failed(&error);
                }
            }
            actor.address.send(ObjectMessage::Step);
        }));
    }

    fn succeeded(&mut self, write: &Write, based_on: &Arc<HubObject>, object: Arc<HubObject>) {
        match write {
            Write::Reread => {
                self.must_reread = false;
                // The answer stands even if it is older than what was held, but not against what came meanwhile.
                if Arc::ptr_eq(based_on, &self.object) { self.accept(object) } else { self.accept_if_newer(object) }
            }
            Write::RemoveFinalizer(_) => {
                tracing::info!("deleted");
                self.hub_line = HubLine::Finished;
            }
            Write::CheckDefinition
            | Write::AddFinalizer
            | Write::Status(..)
            | Write::Report(..)
            | Write::Halt(..)
            | Write::Mirror(_) => {
                (self.in_doubt, self.backoff) = (None, Backoff::default());
                self.accept_if_newer(object);
            }
        }
    }

    fn failed(&mut self, error: &ApiError) {
        self.shared.metrics.hub_retries.inc();
        let retry = &self.shared.config.retry;
        let due = Instant::now() + self.backoff.next(retry.min_backoff.0, retry.max_backoff.0, fastrand::f64());
        self.hub_line = HubLine::BackingOff(due);
        // Both mean that the object has moved on, which the watch is about to show.
        if matches!(error.code(), Some(404 | 409)) {
            tracing::debug!(%error, "the object changed under a write");
        } else {
            tracing::warn!(%error, "a request to the hub failed; trying again");
            self.address.note_error(&format!("the hub: {error}"), Some(due));
        }
    }
}
