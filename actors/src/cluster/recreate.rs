//! Replaces a copy whose immutable fields have changed, when that is allowed and would work.

use std::rc::Rc;

use fleetsync_model::{
    copy::Observed,
    failure::{Failure, Reason},
    refusal,
    removal::delete_step,
};

use super::{
    apply::Subject,
    memory::Attempt,
    pass::{Pass, ReconcileError},
};
use crate::client::{ApiError, request::Request};

impl Pass {
    pub(super) async fn recreate(&mut self, subject: &Subject<'_>, live: &Rc<Observed>) -> Result<(), ReconcileError> {
        let mut replacement = self.body(subject, None);
        replacement["metadata"]["resourceVersion"].take();
        let create = Request::create(subject.kind.collection(&live.id), &replacement).with("fieldValidation", "Strict");
        // The name is checked last, so "it exists already" means that validation and admission have passed.
        match self.call(create.dry_run()).await {
            Err(ApiError::Refused(status)) if status.is_already_exists() => {}
            Err(error) => return Err(subject.refused(&error)),
            Ok(_) => return Ok(()),
        }
        self.delete_for_replacement(subject, live.clone()).await
    }

    pub(super) async fn delete_for_replacement(
        &mut self,
        subject: &Subject<'_>,
        live: Rc<Observed>,
    ) -> Result<(), ReconcileError> {
        let (ask, step) = (Attempt::Apply(subject.wanted.digest), delete_step(&self.order.policy.deletion, &live));
        // A pending removal would let the cluster count as applied.
        let unapplied = |failure| Failure { reason: Reason::Terminating, ..failure };
        let permit = match self.permit(&live, ask, None, |_, _| step).await {
            Ok(Some(permit)) => permit,
            Ok(None) => return Ok(()),
            Err(ReconcileError::Pass(failure)) => return Err(ReconcileError::Pass(unapplied(failure))),
            Err(ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure)) => {
                return Err(unapplied(failure).into());
            }
        };
        match self.call(self.removal_request(&subject.kind, &live.id, permit)).await {
            Err(ApiError::PermitLapsed) => {}
            Ok(_) => tracing::info!(resource = %live.id, "deleted, to be created again"),
            Err(ApiError::Refused(status)) if status.code == 404 || refusal::is_stale(&status) => {}
            Err(error) => return Err(subject.refused(&error)),
        }
        Ok(())
    }
}
