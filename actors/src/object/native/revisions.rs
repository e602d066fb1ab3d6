//! Makes the visits to the hub that `model::rollout::retention` asks for.

use std::sync::Arc;

use fleetsync_model::rollout::{
    Revision,
    retention::{Known, Retention, Round, unavailable},
};

use crate::{
    client::ApiError,
    clock,
    object::{Host, Job, State},
    revisions::Archive,
};

/// The spec's own revision, and its id.
type Newest = (String, Arc<Revision>);

#[derive(Default)]
pub struct Revisions {
    pub retention: Retention,
    job: Job<Result<Known, ApiError>>,
}

impl Revisions {
    /// Starts a round if one is due. Returns whether revisions are left that must go before the object, or its record of them.
    pub fn sync(&mut self, state: &State, newest: Option<Newest>, host: &mut Host<'_>) -> bool {
        // It may be going only because fleetsync is being uninstalled.
        if state.object.is_deleting() && !state.is_deleted_by_user() {
            return false;
        }
        let due = self.retention.next_round(&state.object, newest.as_ref().map(|(id, _)| &**id), clock::instant());
        if let Some(round) = host.when(due) {
            let (hub, config, owner) =
                (host.services.hub.clone(), host.services.config.clone(), state.object.id.clone());
            self.job = host.start(async move { visit(Archive::of(&hub, &config, &owner), round, newest).await });
        }
        self.retention.must_clear(&state.object)
    }

    /// Returns whether a round has ended.
    pub fn take_outcome(&mut self, host: &Host<'_>) -> bool {
        match self.job.finished() {
            None => return false,
            Some(Ok(known)) => self.retention.succeeded(known),
            Some(Err(error)) => {
                let due = self.retention.failed(error.code(), &host.services.config.retry, clock::now());
                // Only the code is given, since the hub may quote the Secret.
                let cause = error.code().map_or_else(|| error.to_string(), |code| format!("HTTP {code}"));
                host.address.note_error(&format!("the hub, for its revisions: {cause}"), Some(due));
            }
        }
        true
    }
}

async fn visit(archive: Archive, round: Round, newest: Option<Newest>) -> Result<Known, ApiError> {
    let Round { keep, needed, mut known } = round;
    archive.sync(newest.as_ref().map(|(id, revision)| (id.as_str(), &**revision)), &keep).await?;
    known.extend(newest.map(|(id, revision)| (id, Ok(revision))));
    for id in needed.iter().filter(|id| !known.contains_key(*id)).collect::<Vec<_>>() {
        let missing = || unavailable(id, "is not on the hub: `fleetsync history` lists those that are");
        known.insert(id.clone(), archive.load(id).await?.map(Arc::new).ok_or_else(missing));
    }
    Ok(known)
}
