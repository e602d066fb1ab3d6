//! Has an object's revisions stored, read and trimmed before its plan relies on them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use fleetsync_model::{
    failure::{Failure, Reason},
    hub::HubObject,
    pacing::Backoff,
    rollout::{Revision, retention},
};

use crate::{
    client::ApiError,
    clock,
    object::{Host, Job, State},
    revisions::Archive,
};

type Known = BTreeMap<String, Result<Arc<Revision>, Failure>>;
/// The spec's own revision, and its id.
type Newest = (String, Arc<Revision>);

#[derive(Default)]
pub struct Revisions {
    /// The revisions in use that are on the hub, or why they are not.
    pub known: Known,
    /// What the hub was last trimmed to, or refused to be.
    kept: Option<BTreeSet<String>>,
    job: Job<Round>,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

struct Round {
    needed: BTreeSet<String>,
    kept: BTreeSet<String>,
    outcome: Result<Known, ApiError>,
}

fn unavailable(id: &str, why: &str) -> Failure {
    Failure::new(Reason::RevisionUnavailable, format!("revision {id} {why}"))
}

fn needed(object: &HubObject, newest: Option<&Newest>) -> BTreeSet<String> {
    newest.map(|(id, _)| retention::needed(object, id)).unwrap_or_default()
}

impl Revisions {
    pub fn lacks_any(&self, object: &HubObject, newest: Option<&Newest>) -> bool {
        needed(object, newest).iter().any(|id| !self.known.contains_key(id))
    }

    /// Whether none is on the hub, as far as it knows, and none is being cleared away.
    pub fn is_idle(&self) -> bool {
        self.kept.iter().all(BTreeSet::is_empty) && self.retry_at.is_none() && !self.job.is_running()
    }

    /// Starts a round if one is due. Returns whether revisions are left that must go before the object, or its record of them.
    pub fn sync(&mut self, state: &State, newest: Option<Newest>, host: &mut Host<'_>) -> bool {
        let object = &state.object;
        let keep = retention::to_keep(object, newest.as_ref().map(|(id, _)| id.as_str()), self.kept.is_some());
        // It may be going only because fleetsync is being uninstalled.
        let Some(keep) = keep.filter(|_| !object.is_deleting() || state.is_deleted_by_user()) else { return false };
        let is_trimmed = self.kept.as_ref() == Some(&keep);
        let must_clear = keep.is_empty() && !is_trimmed;
        let is_done = is_trimmed && self.retry_at.is_none() && !self.lacks_any(object, newest.as_ref());
        if self.job.is_running() || is_done || ((is_trimmed || self.kept.is_none()) && host.waits_until(self.retry_at))
        {
            return must_clear;
        }
        let (hub, config, owner) = (host.services.hub.clone(), host.services.config.clone(), object.id.clone());
        let (needed, mut known) = (needed(object, newest.as_ref()), self.known.clone());
        known.retain(|id, revision| needed.contains(id) && revision.is_ok());
        self.job = host.start(async move {
            let (archive, ids, kept) = (Archive::of(&hub, &config, &owner), &needed, &keep);
            let outcome = async move {
                archive.sync(newest.as_ref().map(|(id, revision)| (id.as_str(), &**revision)), kept).await?;
                known.extend(newest.map(|(id, revision)| (id, Ok(revision))));
                for id in ids.iter().filter(|id| !known.contains_key(*id)).collect::<Vec<_>>() {
                    let missing = || unavailable(id, "is not on the hub: `fleetsync history` lists those that are");
                    known.insert(id.clone(), archive.load(id).await?.map(Arc::new).ok_or_else(missing));
                }
                Ok(known)
            };
            Round { outcome: outcome.await, needed, kept: keep }
        });
        must_clear
    }

    /// Returns whether a round has ended.
    pub fn take_outcome(&mut self, host: &Host<'_>) -> bool {
        let Some(Round { needed, kept, outcome }) = self.job.finished() else { return false };
        (self.retry_at, self.kept) = (None, Some(kept));
        match outcome {
            Ok(known) => (self.known, self.backoff) = (known, Backoff::default()),
            Err(error) => {
                self.retry_at = Some(self.backoff.retry_at(&host.services.config.retry, clock::now()));
                // Only the code is given, since the hub may quote the Secret.
                let cause = error.code().map_or_else(|| error.to_string(), |code| format!("HTTP {code}"));
                host.address.note_error(&format!("the hub, for its revisions: {cause}"), self.retry_at);
                if matches!(error.code(), Some(400 | 403 | 413 | 422)) {
                    let why = format!(
                        "cannot be stored or read ({cause}): check the operator's rights and quota for Secrets"
                    );
                    needed
                        .into_iter()
                        .for_each(|id| _ = self.known.entry(id).or_insert_with_key(|id| Err(unavailable(id, &why))));
                } else {
                    self.kept = None;
                }
            }
        }
        true
    }
}
