//! Takes one unwanted resource off the member. Every decision here rests on a live read.

use std::sync::Arc;

use fleetsync_model::{
    failure::{Failure, Reason},
    identity::ResourceId,
    marks::Owner,
    order::{Author, Disposal},
    refusal,
    removal::{RemovalStep, removal_step},
};

use super::{
    memory::Attempt,
    pass::{ATTEMPTS, Pass, ReconcileError},
};
use crate::client::{
    ApiError,
    discovery::{Kind, Served},
};

impl Pass {
    /// With `wait`, a copy that exists is not deleted, and that is the failure.
    pub(super) async fn remove(
        &mut self,
        id: &ResourceId,
        disposal: Disposal,
        wait: Option<Failure>,
    ) -> Result<(), ReconcileError> {
        let outcome = match self.order.policy.kubefed.clone() {
            Some(handling) => Box::pin(self.retract(id, disposal, &handling, wait)).await,
            None => self.dispose(id, disposal, wait).await,
        };
        let disposal = self.removal(id, Attempt::Remove(disposal), None).disposal(&self.shared.store.lock());
        match outcome {
            // Deleting it with our own credential would give the tenant a right that it was denied.
            Err(ReconcileError::Unauthorised(_)) if self.order.policy.author == Author::DepartingTenant => {
                self.abandon(id)
            }
            // Leaving a copy in place is the way out of a stuck removal, so the member must not block it.
            Err(ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure))
                if !disposal.deletes() && failure.reason != Reason::RemovalPending =>
            {
                let tries = self.outcome.memory.failed_unmarks.entry(id.clone()).or_default();
                *tries += 1;
                if *tries < ATTEMPTS && failure.reason != Reason::RemovalRejected {
                    return Err(failure.into());
                }
                self.abandon(id);
            }
            Err(ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure))
                if failure.reason == Reason::RemovalRejected && self.order.policy.kubefed.is_none() =>
            {
                let message = format!("{}. To leave it, list it in spec.deletion.keep", failure.message);
                return Err(Failure::of(id, failure.reason, message).into());
            }
            outcome => outcome?,
        }
        if self.absence_is_proof && !self.outcome.unanswered_create {
            self.outcome.memory.gone.insert(id.clone());
        } else {
            self.outcome.unconfirmed = true;
        }
        Ok(())
    }

    fn abandon(&mut self, id: &ResourceId) {
        self.outcome.memory.abandoned.insert(id.clone());
        self.outcome.memory.spared.insert(id.clone());
    }

    /// `None` if the member cannot hold such a resource.
    pub(super) async fn stored_kind(&mut self, id: &ResourceId) -> Result<Option<Arc<Kind>>, ApiError> {
        Ok(match self.session.discovery.find(&self.session.connection, &mut self.lookups, id, None).await? {
            Served::Yes(kind) if kind.namespaced == id.namespace.is_some() => Some(kind),
            _ => None,
        })
    }

    /// The manifest is gone, so after a restart only the copy knows its wave.
    pub(super) async fn wave_of(&mut self, id: &ResourceId) -> Result<i32, Failure> {
        if let Some(&wave) = self.outcome.memory.waves.get(id) {
            return Ok(wave);
        }
        let read = match self.stored_kind(id).await {
            Ok(Some(kind)) => self.observe(&kind, id).await,
            other => other.map(|_| None),
        };
        match read.map_err(|error| ReconcileError::from_error(id, &error, Reason::RemovalRejected)) {
            Ok(live) => Ok(*self.outcome.memory.waves.entry(id.clone()).or_insert(live.map_or(0, |live| live.wave))),
            Err(ReconcileError::Pass(failure)) => Err(failure),
            // Its removal will fail in the same way. Going first, it holds up the rest.
            Err(ReconcileError::Resource(_) | ReconcileError::Unauthorised(_)) => Ok(i32::MAX),
        }
    }

    /// Succeeds once a read shows no copy of ours.
    async fn dispose(
        &mut self,
        id: &ResourceId,
        disposal: Disposal,
        wait: Option<Failure>,
    ) -> Result<(), ReconcileError> {
        let refused = |error: ApiError| ReconcileError::from_error(id, &error, Reason::RemovalRejected);
        let Some(kind) = self.stored_kind(id).await.map_err(refused)? else { return Ok(()) };
        let (ask, shared, object, policy) =
            (Attempt::Remove(disposal), self.shared.clone(), self.object.clone(), self.order.policy.clone());
        let owner = Owner { hub: &shared.hub_id, object: &object };
        for _ in 0..=ATTEMPTS {
            let live = match self.outcome.memory.take_awaiting_permit(id, ask) {
                None => self.observe(&kind, id).await.map_err(refused)?,
                known => known,
            };
            let Some(live) = live else { return Ok(()) };
            let decide = |disposal, heir| removal_step(owner, &policy.deletion, &live, disposal, heir);
            let Some(permit) = self.permit(&live, ask, wait.as_ref(), decide).await? else {
                self.outcome.memory.spared.insert(id.clone());
                return Ok(());
            };
            let (what, is_kept) = match permit.step() {
                RemovalStep::Delete(_) => ("deleted", false),
                RemovalStep::Leave(_) => ("left in place", true),
                _ => ("handed over", false),
            };
            match self.call(self.removal_request(&kind, id, permit)).await {
                Ok(_) => {
                    tracing::info!(resource = %id, "{what}");
                    self.outcome.memory.kept.extend(is_kept.then(|| id.clone()));
                }
                Err(ApiError::PermitLapsed) => self.outcome.memory.awaiting_permit = Some((ask, live)),
                Err(ApiError::Refused(status)) if status.code == 404 || refusal::is_stale(&status) => {}
                Err(error) => return Err(refused(error)),
            }
        }
        Err(ReconcileError::contended(id))
    }
}
