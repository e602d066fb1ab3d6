//! Takes one unwanted resource off the member. Every decision here rests on a live read.

use std::sync::Arc;

use fleetsync_model::{
    failure::{Failure, Reason},
    identity::ResourceId,
    kinds,
    marks::Owner,
    member::{Attempt, ReconcileError, Reconciled, abandons},
    order::Disposal,
    removal::{RemovalStep, removal_step},
};

use super::pass::{ATTEMPTS, Pass};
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
        mut wait: Option<Failure>,
    ) -> Reconciled {
        // Anything else that comes back does no harm, and is removed again.
        if wait.is_none() && kinds::is_run(id) {
            wait = self.outcome.wait_before_delete(id, &self.late_creates, Reason::RemovalPending);
        }
        let outcome = self.services.clone().propagation.remove(self, id, disposal, wait).await;
        if let Err(mut error) = outcome {
            let disposal = self.removal(id, Attempt::Remove(disposal), None).disposal(&self.services.store.lock());
            let memory = &mut self.outcome.memory;
            let tries = memory.unwanted.failed_unmarks.entry(id.clone()).or_default();
            if !abandons(&error, self.order.policy.author, disposal, tries) {
                let failure = error.failure_mut();
                if failure.reason == Reason::RemovalRejected && self.object.kind.is_native() {
                    let message = format!("{}. To leave it, list it in spec.deletion.keep", failure.message);
                    *failure = Failure::of(id, failure.reason, message);
                }
                return Err(error);
            }
            memory.unwanted.abandoned.insert(id.clone());
            memory.unwanted.spared.insert(id.clone());
        }
        if !self.outcome.may_anything_appear(&self.late_creates) && self.are_scopes_known {
            self.outcome.memory.unwanted.gone.insert(id.clone());
        }
        Ok(())
    }

    /// `None` if the member cannot hold such a resource.
    pub async fn stored_kind(&mut self, id: &ResourceId) -> Result<Option<Arc<Kind>>, ApiError> {
        Ok(match self.session.discovery.find(&self.session.connection, &mut self.lookups, id, None).await? {
            Served::Yes(kind) if kind.namespaced == id.namespace.is_some() => Some(kind),
            _ => None,
        })
    }

    /// The manifest is gone, so after a restart only the copy knows its wave.
    pub(super) async fn wave_of(&mut self, id: &ResourceId) -> Result<i32, Failure> {
        if let Some(&wave) = self.outcome.memory.unwanted.waves.get(id) {
            return Ok(wave);
        }
        let read = match self.stored_kind(id).await {
            Ok(Some(kind)) => self.observe(&kind, id).await,
            other => other.map(|_| None),
        };
        match read.map_err(|error| error.about(id, Reason::RemovalRejected)) {
            Ok(live) => {
                Ok(*self.outcome.memory.unwanted.waves.entry(id.clone()).or_insert(live.map_or(0, |live| live.wave)))
            }
            Err(ReconcileError::Pass(failure)) => Err(failure),
            // Its removal will fail in the same way. Going first, it holds up the rest.
            Err(ReconcileError::Resource(_) | ReconcileError::Unauthorised(_)) => Ok(i32::MAX),
        }
    }

    /// Succeeds once a read shows no copy of ours.
    pub(super) async fn dispose(&mut self, id: &ResourceId, disposal: Disposal, wait: Option<Failure>) -> Reconciled {
        let refused = |error: ApiError| error.about(id, Reason::RemovalRejected);
        let Some(kind) = self.stored_kind(id).await.map_err(refused)? else { return Ok(()) };
        let (attempt, services, object, policy) =
            (Attempt::Remove(disposal), self.services.clone(), self.object.clone(), self.order.policy.clone());
        let owner = Owner { hub: &services.hub_id, object: &object };
        for _ in 0..=ATTEMPTS {
            let live = match self.outcome.memory.take_awaiting_permit(id, attempt) {
                None => self.observe(&kind, id).await.map_err(refused)?,
                known => known,
            };
            let Some(live) = live else { return Ok(()) };
            let order = self.order.clone();
            let decide =
                |disposal: Disposal, heir| {
                    removal_step(owner, &policy.deletion, &live, disposal.sparing_hook(&live, &order), heir)
                        .unless_ahead(order.serial, &object, &live)
                };
            let Some(permit) = self.permit(&live, attempt, wait.as_ref(), decide).await? else {
                self.outcome.memory.unwanted.spared.insert(id.clone());
                return Ok(());
            };
            let (what, is_kept) = match permit.step() {
                RemovalStep::Delete(_) => ("deleted", false),
                RemovalStep::Leave(_) => ("left in place", true),
                _ => ("handed over", false),
            };
            self.session.cache.borrow_mut().evict(id);
            match self.call(self.removal_request(&kind, id, permit)).await {
                Ok(_) => {
                    tracing::info!(resource = %id, "{what}");
                    self.outcome.memory.unwanted.kept.extend(is_kept.then(|| id.clone()));
                }
                Err(ApiError::PermitLapsed) => self.outcome.memory.awaiting_permit = Some((attempt, live)),
                Err(error) if error.is_outdated() => {}
                Err(error) => return Err(refused(error)),
            }
        }
        Err(ReconcileError::contended(id))
    }
}
