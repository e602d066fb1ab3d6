//! Replaces a copy whose immutable fields have changed, when that is allowed and would work.

use std::rc::Rc;

use fleetsync_model::{
    copy::Observed,
    failure::Reason,
    member::{Attempt, Reconciled},
    removal::delete_step,
    render::Resource,
};

use super::{apply::Subject, pass::Pass};
use crate::client::{ApiError, discovery::Kind, request::Request};

impl Pass {
    pub(super) async fn recreate(&mut self, subject: &Subject<'_>, live: &Rc<Observed>) -> Reconciled {
        let mut replacement = subject.wanted.body(None);
        replacement["metadata"]["resourceVersion"].take();
        let create = Request::create(subject.kind.collection(&live.id), &replacement).with("fieldValidation", "Strict");
        // The name is checked last, so "it exists already" means that validation and admission have passed.
        match self.call(create.dry_run()).await {
            Err(ApiError::Refused(status)) if status.is_already_exists() => {}
            Err(error) => return Err(subject.refused(&error)),
            Ok(_) => return Ok(()),
        }
        self.delete_wanted(subject.wanted.resource, &subject.kind, live.clone()).await
    }

    /// Deletes the copy of a resource that the order still has: to make it again, or because it is a hook that has run.
    pub(super) async fn delete_wanted(&mut self, wanted: &Resource, kind: &Kind, live: Rc<Observed>) -> Reconciled {
        if let Some(wait) = self.outcome.wait_before_delete(&live.id, &self.late_creates, Reason::Terminating) {
            return Err(wait.into());
        }
        let (attempt, step) = (Attempt::Apply(wanted.digest), delete_step(&self.order.policy.deletion, &live));
        let permit = self.permit(&live, attempt, None, |_, _| step.clone()).await.map_err(|mut error| {
            // A pending removal would let the cluster count as applied.
            error.failure_mut().reason = Reason::Terminating;
            error
        });
        let Some(permit) = permit? else { return Ok(()) };
        self.session.cache.borrow_mut().evict(&live.id);
        match self.call(self.removal_request(kind, &live.id, permit)).await {
            Err(ApiError::PermitLapsed) => {}
            Ok(_) if live.is_hook => tracing::info!(resource = %live.id, "deleted a hook"),
            Ok(_) => tracing::info!(resource = %live.id, "deleted, to be created again"),
            Err(error) if error.is_outdated() => {}
            Err(error) => return Err(error.about_wanted(wanted)),
        }
        Ok(())
    }
}
