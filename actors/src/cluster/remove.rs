//! Takes one unwanted resource off the member. Every decision here rests on a live read.

use std::sync::Arc;

use fleetsync_model::{
    api::Mode,
    copy::{Observed, RemovalStep, removal_step},
    failure::{Failure, Reason},
    identity::ResourceId,
    kinds,
    order::{Author, Disposal},
    refusal,
};
use serde_json::json;

use super::{
    Kind,
    discovery::Served,
    pass::{ATTEMPTS, Pass, Setback},
};
use crate::client::{ApiError, request::Request};

impl Pass {
    /// With `wait`, a copy that exists is not deleted, and that is the failure.
    pub(super) async fn remove(
        &mut self,
        id: &ResourceId,
        disposal: Disposal,
        wait: Option<Failure>,
    ) -> Result<(), Setback> {
        let tenant = (disposal.deletes() && kinds::is_container(id))
            .then(|| self.shared.census.tenant(&self.object, &self.order.sources.id(id), &self.facts))
            .flatten()
            .map(|inner| self.facts.namespace_template.as_ref().map_or(inner.clone(), |template| template.id(&inner)));
        let disposal = disposal.sparing(id, self.outcome.memory.spared.iter().chain(&tenant));
        let wait = wait.or_else(|| {
            let inner = self.shared.census.braked_within(&self.object, &self.order.sources.id(id), &self.facts.name)?;
            let message = format!("it holds a copy of {inner}, whose removal the brake has not released");
            Some(Failure::of(id, Reason::RemovalPending, message))
        });
        let outcome = match self.order.policy.kubefed.clone() {
            Some(handling) => Box::pin(self.retract(id, disposal, &handling, wait)).await,
            None => self.dispose(id, disposal, wait).await,
        };
        match outcome {
            // Deleting it with our own credential would give the tenant a right that it was denied.
            Err(Setback::Unauthorised(_)) if self.order.policy.author == Author::DepartingTenant => self.abandon(id),
            // Leaving a copy in place is the way out of a stuck removal, so the member must not block it.
            Err(Setback::Resource(failure) | Setback::Unauthorised(failure))
                if !disposal.deletes() && failure.reason != Reason::RemovalPending =>
            {
                let tries = self.outcome.memory.failed_unmarks.entry(id.clone()).or_default();
                *tries += 1;
                if *tries < ATTEMPTS && failure.reason != Reason::RemovalRejected {
                    return Err(failure.into());
                }
                self.abandon(id);
            }
            Err(Setback::Resource(failure) | Setback::Unauthorised(failure))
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
        match read.map_err(|error| Setback::from_error(id, &error, Reason::RemovalRejected)) {
            Ok(live) => Ok(*self.outcome.memory.waves.entry(id.clone()).or_insert(live.map_or(0, |live| live.wave))),
            Err(Setback::Pass(failure)) => Err(failure),
            // Its removal will fail in the same way. Going first, it holds up the rest.
            Err(Setback::Resource(_) | Setback::Unauthorised(_)) => Ok(i32::MAX),
        }
    }

    pub(super) fn delete_request(&self, kind: &Kind, live: &Observed) -> Request {
        let deletion = &self.order.policy.deletion;
        let options = json!({
            "preconditions": {"uid": live.uid, "resourceVersion": live.resource_version},
            "propagationPolicy": deletion.propagation_policy,
            "gracePeriodSeconds": deletion.grace_period_seconds,
        });
        Request::delete(kind.path(&live.id), &options)
    }

    /// Succeeds once a read shows no copy of ours.
    async fn dispose(&mut self, id: &ResourceId, disposal: Disposal, wait: Option<Failure>) -> Result<(), Setback> {
        let refused = |error: ApiError| Setback::from_error(id, &error, Reason::RemovalRejected);
        let Some(kind) = self.stored_kind(id).await.map_err(refused)? else { return Ok(()) };
        for _ in 0..=ATTEMPTS {
            let Some(live) = self.observe(&kind, id).await.map_err(refused)? else { return Ok(()) };
            let step = removal_step(self.owner(), disposal, &live, || {
                self.shared.census.heir(&self.object, &self.order.sources.id(id), &self.facts)
            });
            let (request, what) = match &step {
                RemovalStep::Forget => {
                    self.outcome.memory.spared.insert(id.clone());
                    return Ok(());
                }
                RemovalStep::Wait(failure) => return Err(failure.clone().into()),
                _ if self.order.policy.apply.mode == Mode::ReportDiff => {
                    let reason =
                        if disposal == Disposal::Orphan { Reason::RemovalRejected } else { Reason::RemovalPending };
                    return Err(
                        Failure::of(id, reason, format!("it is not removed while {}", self.why_read_only().1)).into()
                    );
                }
                RemovalStep::HandOver(patch) => (Request::merge_patch(kind.path(id), patch), "handed over"),
                RemovalStep::Leave(patch) => (Request::merge_patch(kind.path(id), patch), "left in place"),
                RemovalStep::Delete => {
                    wait.clone().map_or(Ok(()), Err)?;
                    (self.delete_request(&kind, &live), "deleted")
                }
            };
            self.session.cache.borrow_mut().evict(id);
            match self.call(request).await {
                Ok(_) => {
                    tracing::info!(resource = %id, "{what}");
                    self.outcome.memory.kept.extend(matches!(step, RemovalStep::Leave(_)).then(|| id.clone()));
                }
                Err(ApiError::Refused(status)) if status.code == 404 || refusal::is_stale(&status) => {}
                Err(error) => return Err(refused(error)),
            }
        }
        Err(Setback::contended(id))
    }
}
