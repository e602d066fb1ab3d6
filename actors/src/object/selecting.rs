//! Keeps an ObjectActor's view of what it selects up to date.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{AsyncContext, Context, SpawnHandle, fut::wrap_future};
use fleetsync_model::{api::FederatedSpec, failure::Failure, pacing::Backoff};

use super::ObjectActor;
use crate::{
    library::{Reader, Selection, Trouble},
    messages::ObjectMessage,
};

/// A tool that changes many resources is given this long, so that they are read together.
const GATHERING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Selecting {
    /// The spec that is being followed.
    follower: Option<(Arc<FederatedSpec>, SpawnHandle)>,
    /// `None` until it has been read.
    pub result: Option<Result<Arc<Selection>, Failure>>,
}

fn reads_alike(a: &FederatedSpec, b: &FederatedSpec) -> bool {
    (&a.select, &a.apply.service_account_name) == (&b.select, &b.apply.service_account_name)
}

impl ObjectActor {
    /// Starts or stops following the hub, as the spec asks.
    pub(super) fn follow_selection(&mut self, context: &mut Context<Self>) {
        let Ok(spec) = self.object.spec.clone() else { return };
        match &self.selecting.follower {
            Some((followed, _)) if reads_alike(followed, &spec) => return,
            Some((_, handle)) => {
                context.cancel_future(*handle);
                self.begin_settling();
            }
            None if spec.select.is_empty() && self.selecting.result.is_some() => return,
            None => {}
        }
        (self.selecting, self.planner, self.plan) = (Selecting::default(), None, None);
        if spec.select.is_empty() {
            return self.selecting.result = Some(Ok(Arc::default()));
        }
        let (shared, address, followed) = (self.shared.clone(), self.address.clone(), spec.clone());
        let mut reader =
            Reader::once(shared.library.clone(), self.object.id.clone(), spec.clone(), &self.object.status.inventory)
                .following();
        let follow = async move {
            let (retry, mut backoff) = (&shared.config.retry, Backoff::default());
            loop {
                let result = match reader.read().await {
                    Ok(selection) => Ok(selection.into()),
                    Err(Trouble::Failed(failure)) => Err(failure),
                    Err(Trouble::Unanswered(error)) => {
                        let delay = backoff.next(retry.min_backoff.0, retry.max_backoff.0, fastrand::f64());
                        tracing::warn!(%error, "cannot read what it selects; trying again");
                        address.note_error(&format!("the hub: {error}"), Some(Instant::now() + delay));
                        tokio::time::sleep(delay).await;
                        continue;
                    }
                };
                backoff = Backoff::default();
                address.send(ObjectMessage::Selected(spec.clone(), result));
                reader.until_outdated().await;
                tokio::time::sleep(GATHERING).await;
            }
        };
        self.selecting.follower = Some((followed, context.spawn(wrap_future(follow))));
    }

    pub(super) fn selected(&mut self, spec: &FederatedSpec, now: Result<Arc<Selection>, Failure>) {
        if !self.selecting.follower.as_ref().is_some_and(|(followed, _)| reads_alike(followed, spec)) {
            return;
        }
        let before = self.selecting.result.replace(now.clone());
        let content =
            |result: &Result<Arc<Selection>, Failure>| result.clone().map(|selection| selection.selected.clone());
        if before.as_ref().map(content) != Some(content(&now)) {
            (self.planner, self.plan) = (None, None);
            // At once, since another object may be about to drop what this one has just gained.
            let mut listed = self.object.presumably_listed();
            listed.extend(now.iter().flat_map(|selection| selection.sources.keys().cloned()));
            self.shared.census.relist(&self.object.id, self.object.metadata.generation, &listed);
        }
        // The resource may be on its way into another object's selection.
        if let (Some(Ok(before)), Ok(now)) = (before, now)
            && before.sources.keys().any(|id| !now.sources.contains_key(id))
        {
            self.begin_settling();
        }
    }
}
