//! Which of an object's revisions the hub has to hold, and when they are stored, read and trimmed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::Revision;
use crate::{
    config,
    failure::{Failure, Reason},
    hub::HubObject,
    pacing::{Backoff, Due, Now},
};

/// The revisions in use that are on the hub, or why they are not.
pub type Known = BTreeMap<String, Result<Arc<Revision>, Failure>>;

/// One visit to the hub: store the newest revision, delete all but `keep`, and read those of `needed` that are not `known`.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub keep: BTreeSet<String>,
    pub needed: BTreeSet<String>,
    pub known: Known,
}

#[derive(Default)]
pub struct Retention {
    pub known: Known,
    /// What the hub was last trimmed to, or refused to be.
    kept: Option<BTreeSet<String>>,
    running: Option<Box<Round>>,
    retry_at: Option<Instant>,
    backoff: Backoff,
}

pub fn unavailable(id: &str, why: &str) -> Failure {
    Failure::new(Reason::RevisionUnavailable, format!("revision {id} {why}"))
}

impl Retention {
    pub fn lacks_any(&self, object: &HubObject, newest: &str) -> bool {
        needed(object, newest).iter().any(|id| !self.known.contains_key(id))
    }

    /// Whether none is on the hub, as far as it knows, and none is being cleared away.
    pub fn is_idle(&self) -> bool {
        self.kept.iter().all(BTreeSet::is_empty) && self.retry_at.is_none() && self.running.is_none()
    }

    /// Whether revisions are left that must go before the object, or its record of them.
    pub fn must_clear(&self, object: &HubObject) -> bool {
        let keep = to_keep(object, None, self.kept.is_some());
        keep.is_some() && keep != self.kept
    }

    /// `newest` is the spec's own revision, once that has rendered.
    pub fn next_round(&mut self, object: &HubObject, newest: Option<&str>, now: Instant) -> Due<Round> {
        let keep = to_keep(object, newest, self.kept.is_some()).filter(|_| self.running.is_none());
        let Some(keep) = keep else { return Due::Never };
        let is_trimmed = self.kept.as_ref() == Some(&keep);
        match self.retry_at {
            None if is_trimmed && !newest.is_some_and(|newest| self.lacks_any(object, newest)) => return Due::Never,
            // After a refusal, other revisions are worth a try at once.
            Some(due) if due > now && (is_trimmed || self.kept.is_none()) => return Due::At(due),
            _ => {}
        }
        let (needed, mut known) = (newest.map(|newest| needed(object, newest)).unwrap_or_default(), self.known.clone());
        known.retain(|id, revision| needed.contains(id) && revision.is_ok());
        Due::Now(Round::clone(self.running.insert(Round { keep, needed, known }.into())))
    }

    pub fn succeeded(&mut self, known: Known) {
        *self = Self { known, kept: self.running.take().map(|round| round.keep), ..Self::default() };
    }

    /// `code` is the hub's status code, if it answered. Returns the time of the next try.
    pub fn failed(&mut self, code: Option<u16>, settings: &config::Retry, now: Now) -> Instant {
        self.kept = None;
        if let (Some(round), Some(code @ (400 | 403 | 413 | 422))) = (self.running.take(), code) {
            let why =
                format!("cannot be stored or read (HTTP {code}): check the operator's rights and quota for Secrets");
            for id in round.needed {
                self.known.entry(id).or_insert_with_key(|id| Err(unavailable(id, &why)));
            }
            self.kept = Some(round.keep);
        }
        *self.retry_at.insert(self.backoff.retry_at(settings, now))
    }
}

/// Those that a plan needs, given the spec's own.
fn needed(object: &HubObject, newest: &str) -> BTreeSet<String> {
    let assigned = object.status.rollout.iter().flat_map(|rollout| rollout.assigned.keys().chain(&rollout.last_good));
    assigned.chain(object.pin()).cloned().chain([newest.into()]).collect()
}

/// `None` if the hub is to be left alone. `newest` is known once the spec has rendered.
fn to_keep(object: &HubObject, newest: Option<&str>, has_stored: bool) -> Option<BTreeSet<String>> {
    let (spec, progress) = (object.spec.as_ref().ok()?, object.status.rollout.as_ref());
    if object.is_deleting() || spec.rollout.is_none() {
        return (spec.rollout.is_some() || progress.is_some() || has_stored).then(BTreeSet::new);
    }
    let newest = newest.filter(|_| object.has_finalizer())?;
    let history = progress
        .iter()
        .flat_map(|progress| progress.history.iter().map(|entry| &entry.revision).chain(progress.in_use()));
    Some(history.cloned().chain(needed(object, newest)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::FINALIZER, identity::ObjectKind, testing::at};

    #[test]
    fn a_refusal_fails_the_revision_and_an_outage_only_delays_it() {
        let spec = json!({"manifests": [], "placement": {"all": true}, "rollout": {}});
        let object = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": spec});
        let mut object = HubObject::decode(ObjectKind::Cluster, &object.to_string()).unwrap();
        for (code, is_refused) in [(None, false), (Some(500), false), (Some(403), true)] {
            let mut retention = Retention::default();
            assert!(matches!(retention.next_round(&object, Some("n"), at(0).instant), Due::Now(_)));
            assert_eq!(retention.next_round(&object, Some("n"), at(0).instant), Due::Never, "one round at a time");
            let due = retention.failed(code, &config::Retry::default(), at(0));
            assert_eq!(retention.lacks_any(&object, "n"), !is_refused);
            assert_eq!(retention.next_round(&object, Some("n"), at(0).instant), Due::At(due));
            assert_eq!(matches!(retention.next_round(&object, Some("m"), at(0).instant), Due::Now(_)), is_refused);
        }

        let mut retention = Retention::default();
        object.metadata.deletion_timestamp = Some("now".into());
        assert!(matches!(retention.next_round(&object, None, at(0).instant), Due::Now(round) if round.keep.is_empty()));
        assert!(retention.must_clear(&object));
        retention.succeeded(Known::new());
        assert!(!retention.must_clear(&object) && retention.is_idle());
    }

    #[test]
    fn revisions_are_trimmed_only_when_it_is_known_which_are_in_use() {
        let living = json!({
            "metadata": {"finalizers": [FINALIZER]},
            "spec": {"manifests": [], "placement": {"all": true}, "rollout": {"pin": "p"}},
            "status": {"rollout": {"phase": "Complete", "target": "t", "message": "", "lastGood": "g", "assigned": {"a": ["eu"]}}},
        });
        for (change, newest, expected) in [
            (json!({}), Some("n"), Some("agnpt")),
            (json!({}), None, None),
            (json!({"metadata": {"finalizers": null}}), Some("n"), None),
            (json!({"spec": {"placement": 1}}), Some("n"), None),
            (json!({"metadata": {"deletionTimestamp": "now"}}), None, Some("")),
            (json!({"spec": {"rollout": null}}), None, Some("")),
            (json!({"spec": {"rollout": null}, "status": null}), None, None),
        ] {
            let mut object = living.clone();
            json_patch::merge(&mut object, &change);
            let object = HubObject::decode(ObjectKind::Cluster, &object.to_string()).unwrap();
            assert_eq!(to_keep(&object, newest, false).map(String::from_iter).as_deref(), expected, "{change}");
        }
    }
}
