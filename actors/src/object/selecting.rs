//! Keeps an ObjectActor's view of what it selects up to date.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{AsyncContext, Context, SpawnHandle, fut::wrap_future};
use fleetsync_model::{api::FederatedSpec, failure::Failure, identity::ResourceId, pacing::Backoff};

use super::ObjectActor;
use crate::{
    messages::ObjectMessage,
    sources::{Reader, SelectError, Selection},
};

/// A tool that changes many resources is given this long, so that they are read together.
const GATHERING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Selecting {
    follower: Option<Follower>,
    /// Secrets that revisions in use name, and that the spec no longer selects.
    pub earlier_secrets: BTreeSet<ResourceId>,
    /// `None` until it has been read.
    pub result: Option<Result<Arc<Selection>, Failure>>,
}

struct Follower {
    spec: Arc<FederatedSpec>,
    earlier_secrets: BTreeSet<ResourceId>,
    handle: SpawnHandle,
}

fn reads_alike(a: &FederatedSpec, b: &FederatedSpec) -> bool {
    (&a.select, &a.apply.service_account_name) == (&b.select, &b.apply.service_account_name)
}

impl ObjectActor {
    /// Starts or stops following the hub, as the spec asks.
    pub(super) fn follow_selection(&mut self, context: &mut Context<Self>) {
        let Ok(spec) = self.object.spec.clone() else { return };
        let earlier_secrets = self.selecting.earlier_secrets.clone();
        let reads_nothing = spec.select.is_empty() && earlier_secrets.is_empty();
        match &self.selecting.follower {
            Some(follower) if reads_alike(&follower.spec, &spec) && follower.earlier_secrets == earlier_secrets => {
                return;
            }
            Some(follower) => _ = context.cancel_future(follower.handle),
            None if reads_nothing && self.selecting.result.is_some() => return,
            None => {}
        }
        (self.selecting.follower, self.selecting.result, self.planner, self.plan) = (None, None, None, None);
        if reads_nothing {
            return self.selecting.result = Some(Ok(Arc::default()));
        }
        let (shared, address, followed) = (self.shared.clone(), self.address.clone(), spec.clone());
        let mut reader = Reader::once(
            shared.hub_resources.clone(),
            self.object.id.clone(),
            spec.clone(),
            &self.object.status.inventory,
        )
        .with_earlier_secrets(earlier_secrets.clone())
        .following();
        let follow = async move {
            let (retry, mut backoff) = (&shared.config.retry, Backoff::default());
            loop {
                let result = match reader.read().await {
                    Ok(selection) => Ok(selection.into()),
                    Err(SelectError::Failed(failure)) => Err(failure),
                    Err(SelectError::Unanswered(error)) => {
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
        self.selecting.follower =
            Some(Follower { spec: followed, earlier_secrets, handle: context.spawn(wrap_future(follow)) });
    }

    pub(super) fn selected(&mut self, spec: &FederatedSpec, now: Result<Arc<Selection>, Failure>) {
        if !self.selecting.follower.as_ref().is_some_and(|follower| reads_alike(&follower.spec, spec)) {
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
            self.shared.store.lock().set_listed(&self.object.id, self.object.metadata.generation, &listed);
        }
    }
}
