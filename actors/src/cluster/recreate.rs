//! Replaces a copy whose immutable fields have changed, when that is allowed and would work.

use fleetsync_model::{copy::Observed, refusal};

use super::{
    apply::Subject,
    pass::{Pass, Setback},
};
use crate::client::{ApiError, request::Request};

impl Pass {
    pub(super) async fn recreate(&mut self, subject: &Subject<'_>, live: &Observed) -> Result<(), Setback> {
        let mut replacement = self.body(subject, None);
        replacement["metadata"]["resourceVersion"].take();
        let create = Request::create(subject.kind.collection(&live.id), &replacement).with("fieldValidation", "Strict");
        // The name is checked last, so "it exists already" means that validation and admission have passed.
        match self.call(create.dry_run()).await {
            Err(ApiError::Refused(status)) if status.is_already_exists() => {}
            Err(error) => return Err(subject.refused(&error)),
            Ok(_) => return Ok(()),
        }
        self.session.cache.borrow_mut().evict(&live.id);
        match self.call(self.delete_request(&subject.kind, live)).await {
            Ok(_) => tracing::info!(resource = %live.id, "deleted, to be created again"),
            Err(ApiError::Refused(status)) if status.code == 404 || refusal::is_stale(&status) => {}
            Err(error) => return Err(subject.refused(&error)),
        }
        Ok(())
    }
}
