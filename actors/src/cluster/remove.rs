//! Takes one unwanted resource off the member. Every decision here rests on a live read.

use fleetsync_model::{
    copy::{RemovalStep, removal_step},
    failure::{Failure, Reason},
    identity::ResourceId,
    order::Disposal,
    refusal,
};
use serde_json::json;

use super::{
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
        match self.dispose(id, disposal, wait).await {
            // Leaving a copy in place is the way out of a stuck removal, so the member must not block it.
            Err(Setback::Resource(failure)) if disposal != Disposal::Delete => {
                let tries = self.outcome.memory.failed_unmarks.entry(id.clone()).or_default();
                *tries += 1;
                if *tries < ATTEMPTS && failure.reason != Reason::RemovalRejected {
                    return Err(failure.into());
                }
                self.outcome.memory.abandoned.insert(id.clone());
            }
            Err(Setback::Resource(failure)) if failure.reason == Reason::RemovalRejected => {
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

    /// Succeeds once a read shows no copy of ours.
    async fn dispose(&mut self, id: &ResourceId, disposal: Disposal, wait: Option<Failure>) -> Result<(), Setback> {
        let refused = |error: ApiError| Setback::from_error(id, &error, Reason::RemovalRejected);
        let kind = match self
            .session
            .discovery
            .find(&self.session.connection, &mut self.lookups, id, None)
            .await
            .map_err(refused)?
        {
            Served::Yes(kind) if kind.namespaced == id.namespace.is_some() => kind,
            _ => return Ok(()),
        };
        for _ in 0..=ATTEMPTS {
            let Some(live) = self.observe(&kind, id).await.map_err(refused)? else { return Ok(()) };
            let request = match removal_step(self.owner(), disposal, &live) {
                RemovalStep::Forget => return Ok(()),
                RemovalStep::Wait(failure) => return Err(failure.into()),
                RemovalStep::Unmark(patch) => Request::merge_patch(kind.path(id), &patch),
                RemovalStep::Delete => {
                    wait.clone().map_or(Ok(()), Err)?;
                    let preconditions = json!({"uid": live.uid, "resourceVersion": live.resource_version});
                    Request::delete(
                        kind.path(id),
                        &json!({"preconditions": preconditions, "propagationPolicy": "Background"}),
                    )
                }
            };
            self.session.cache.borrow_mut().evict(id);
            match self.call(request).await {
                Ok(_) => {
                    tracing::info!(resource = %id, ?disposal, "removed");
                    if disposal != Disposal::Delete {
                        self.outcome.memory.kept.insert(id.clone());
                    }
                }
                Err(ApiError::Refused(status)) if status.code == 404 || refusal::is_stale(&status) => {}
                Err(error) => return Err(refused(error)),
            }
        }
        Err(Setback::contended(id))
    }
}
