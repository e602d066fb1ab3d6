//! Keeps an object's view of what it selects up to date.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use fleetsync_model::{
    failure::Failure,
    hub::HubObject,
    identity::{Digest, ResourceId},
};

use super::hub_reads::{GATHERING, Retries};
use crate::{
    messages::ObjectMessage,
    object::{Host, Job},
    sources::{HubResources, Reader, SelectError, Selection},
};

static NOTHING: LazyLock<Arc<Selection>> = LazyLock::new(Arc::default);

pub type SelectionResult = Result<Arc<Selection>, Failure>;

#[derive(Default)]
pub struct SelectionFollower {
    /// `None` until it has been read.
    pub result: Option<SelectionResult>,
    /// The earlier Secrets that it is read with. `None` if it has to be read from the start.
    followed: Option<BTreeSet<ResourceId>>,
    /// Secrets that revisions in use name, and that the spec no longer selects.
    earlier_secrets: BTreeSet<ResourceId>,
    next_read: Job<(Box<Reader>, SelectionResult)>,
}

impl SelectionFollower {
    pub fn found(&self) -> impl Iterator<Item = (ResourceId, Digest)> {
        self.result.iter().flatten().flat_map(|selection| selection.contents())
    }

    pub fn read_too(&mut self, earlier_secrets: BTreeSet<ResourceId>, host: &Host<'_>) {
        if std::mem::replace(&mut self.earlier_secrets, earlier_secrets) != self.earlier_secrets {
            host.address.send(ObjectMessage::Step);
        }
    }

    /// Forgets what was read, so that the next selection is at least as new as the hub is now.
    pub fn start_over(&mut self) {
        self.followed = None;
    }

    /// Follows the hub as the spec asks. Returns whether the content has changed.
    pub fn follow(&mut self, hub: &Arc<HubResources>, object: &HubObject, host: &mut Host<'_>) -> bool {
        let Ok(spec) = &object.spec else { return false };
        if self.followed.as_ref() != Some(&self.earlier_secrets) {
            self.followed = Some(self.earlier_secrets.clone());
            (self.result, self.next_read) = if spec.select.is_empty() && self.earlier_secrets.is_empty() {
                (Some(Ok(NOTHING.clone())), Job::default())
            } else {
                let reader = Reader::once(hub.clone(), object.id.clone(), spec.clone(), &object.status.inventory);
                (None, read(reader.with_earlier_secrets(self.earlier_secrets.clone()).following().into(), false, host))
            };
            return true;
        }
        let Some((reader, result)) = self.next_read.finished() else { return false };
        self.next_read = read(reader, true, host);
        let content = |result: &SelectionResult| result.clone().map(|selection| selection.selected.clone());
        let has_changed = self.result.as_ref().map(content) != Some(content(&result));
        self.result = Some(result);
        if has_changed {
            // At once, since another object may be about to drop what this one has just gained.
            let listed = object.presumably_listed().into_iter().chain(self.found().map(|(id, _)| id)).collect();
            let mut store = host.services.store.lock();
            store.set_listed(&object.id, object.metadata.generation, &listed);
            store.freshness.inputs_changed(&object.id);
        }
        has_changed
    }
}

fn read(mut reader: Box<Reader>, after_a_change: bool, host: &mut Host<'_>) -> Job<(Box<Reader>, SelectionResult)> {
    let mut retries = Retries::new(host);
    host.start(async move {
        if after_a_change {
            reader.until_outdated().await;
            tokio::time::sleep(GATHERING).await;
        }
        loop {
            match reader.read().await {
                Ok(selection) => return (reader, Ok(selection.into())),
                Err(SelectError::Failed(failure)) => return (reader, Err(failure)),
                Err(SelectError::Unanswered(error)) => {
                    retries.wait("what it selects", error).await;
                }
            }
        }
    })
}
