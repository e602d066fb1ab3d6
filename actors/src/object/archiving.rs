//! Has an ObjectActor's revisions stored, read and trimmed before its plan relies on them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    failure::{Failure, Reason},
    pacing::Backoff,
    rollout::{Revision, retention},
};

use super::{Definition, ObjectActor};
use crate::{client::ApiError, messages::ObjectMessage, revisions::Archive, task::Timer};

#[derive(Default)]
pub struct Archiving {
    /// The revisions in use that are on the hub, or why they are not.
    pub known: BTreeMap<String, Result<Arc<Revision>, Failure>>,
    /// What the hub was last trimmed to, or refused to be.
    kept: Option<BTreeSet<String>>,
    is_busy: bool,
    retry_at: Option<Instant>,
    backoff: Backoff,
    timer: Timer,
}

fn unavailable(id: &str, why: &str) -> Failure {
    Failure::new(Reason::RevisionUnavailable, format!("revision {id} {why}"))
}

impl ObjectActor {
    fn newest_revision(&self) -> Option<(String, Arc<Revision>)> {
        let (id, revision) = self.planner.as_ref().filter(|_| !self.object.is_deleting())?.newest()?;
        Some((id.clone(), revision.clone()))
    }

    /// Those that a plan needs.
    fn needed_revisions(&self) -> BTreeSet<String> {
        let Some((newest, _)) = self.newest_revision() else { return BTreeSet::new() };
        retention::needed(&self.object, &newest)
    }

    pub(super) fn lacks_revisions(&self) -> bool {
        self.needed_revisions().iter().any(|id| !self.archiving.known.contains_key(id))
    }

    /// `None` if the hub is to be left alone.
    fn revisions_to_keep(&self) -> Option<BTreeSet<String>> {
        // It may be going only because fleetsync is being uninstalled.
        if self.object.is_deleting() && self.definition != Definition::Present {
            return None;
        }
        let newest = self.newest_revision().map(|(id, _)| id);
        retention::to_keep(&self.object, newest.as_deref(), self.archiving.kept.is_some())
    }

    /// Whether revisions are left that must go before the object, or its record of them, does.
    pub(super) fn has_revisions_to_clear(&self) -> bool {
        self.revisions_to_keep().is_some_and(|keep| keep.is_empty() && self.archiving.kept != Some(keep))
    }

    pub(super) fn sync_revisions(&mut self, context: &mut Context<Self>) {
        let Some(keep) = self.revisions_to_keep().filter(|_| !self.archiving.is_busy) else { return };
        match self.archiving.retry_at {
            Some(due) if due > Instant::now() && self.archiving.kept.as_ref().is_none_or(|kept| *kept == keep) => {
                return self.archiving.timer.fire_by(due, &self.address, ObjectMessage::Step);
            }
            None if self.archiving.kept.as_ref() == Some(&keep) && !self.lacks_revisions() => return,
            _ => {}
        }
        let (shared, owner, newest, needed) =
            (self.shared.clone(), self.object.id.clone(), self.newest_revision(), self.needed_revisions());
        let mut known = self.archiving.known.clone();
        known.retain(|id, revision| needed.contains(id) && revision.is_ok());
        let (wanted, kept) = (needed.clone(), keep.clone());
        self.archiving.is_busy = true;
        let work = async move {
            let archive = Archive::of(&shared.hub, &shared.config, &owner);
            archive.sync(newest.as_ref().map(|(id, revision)| (id.as_str(), &**revision)), &keep).await?;
            known.extend(newest.map(|(id, revision)| (id, Ok(revision))));
            for id in needed.iter().filter(|id| !known.contains_key(*id)).collect::<Vec<_>>() {
                let missing = || unavailable(id, "is not on the hub: `fleetsync history` lists those that are");
                known.insert(id.clone(), archive.load(id).await?.map(Arc::new).ok_or_else(missing));
            }
            Ok::<_, ApiError>(known)
        };
        context.spawn(work.into_actor(self).map(move |outcome, actor, _| {
            let (archiving, retry) = (&mut actor.archiving, &actor.shared.config.retry);
            (archiving.is_busy, archiving.retry_at, archiving.kept, actor.plan) = (false, None, Some(kept), None);
            match outcome {
                Ok(known) => (archiving.known, archiving.backoff) = (known, Backoff::default()),
                Err(error) => {
                    let due = Instant::now()
                        + archiving.backoff.next(retry.min_backoff.0, retry.max_backoff.0, fastrand::f64());
                    archiving.retry_at = Some(due);
                    // Only the code is given, since the hub may quote the Secret.
                    let cause = error.code().map_or_else(|| error.to_string(), |code| format!("HTTP {code}"));
                    actor.address.note_error(&format!("the hub, for its revisions: {cause}"), Some(due));
                    if matches!(error.code(), Some(400 | 403 | 413 | 422)) {
                        let why = format!(
                            "cannot be stored or read ({cause}): check the operator's rights and quota for Secrets"
                        );
                        wanted.iter().for_each(|id| {
                            _ = archiving.known.entry(id.clone()).or_insert_with(|| Err(unavailable(id, &why)))
                        });
                    } else {
                        archiving.kept = None;
                    }
                }
            }
            actor.address.send(ObjectMessage::Step);
        }));
    }
}
