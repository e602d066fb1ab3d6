//! Which of the writes for `statusBack` are due, and what has to be taken back later.

use std::{collections::BTreeMap, time::Instant};

use derive_where::derive_where;

use super::{
    StatusBackProblem,
    status_back::{Change, MemberAnswer, Original, Source},
};
use crate::{
    api::StatusBack,
    config::Config,
    identity::{ClusterName, ObjectId, ResourceId},
    pacing::Due,
};

pub type Sources<K> = BTreeMap<ResourceId, Source<K>>;
pub type Problem = (StatusBackProblem, String);

#[derive(Debug, PartialEq)]
pub struct StatusWrite<K> {
    pub id: ResourceId,
    pub source: Source<K>,
    pub change: Change,
}

pub enum WriteOutcome {
    Stored(Original),
    /// The resource has moved on, which its watch is about to show.
    Outdated,
    Refused(String),
}

#[derive_where(Default)]
pub struct StatusWrites<K> {
    /// The last write to each resource, with the hub's answer, which is ahead of the selection for a moment.
    /// One that is no longer selected still has to be cleared.
    written: BTreeMap<ResourceId, StatusWrite<K>>,
    is_running: bool,
    not_before: Option<Instant>,
    refusal: Option<String>,
}

impl<K: Clone> StatusWrites<K> {
    pub fn is_idle(&self) -> bool {
        self.written.is_empty() && !self.is_running
    }

    /// The writes that would bring the hub up to date, and what hinders any. `answers` is what the clusters say.
    pub fn wanted<'a>(
        &mut self,
        (owner, mode): (&ObjectId, StatusBack),
        selected: &Sources<K>,
        answers: impl Fn(&ResourceId) -> BTreeMap<&'a ClusterName, MemberAnswer<'a>>,
    ) -> (Vec<StatusWrite<K>>, Option<Problem>) {
        let (mut writes, mut problem) = (Vec::new(), None);
        let dropped = self.written.iter().filter(|(id, _)| !selected.contains_key(id));
        let dropped = dropped.map(|(id, last)| (id, &last.source, StatusBack::None));
        for (id, source, mode) in selected.iter().map(|(id, source)| (id, source, mode)).chain(dropped) {
            let last = self.written.get(id).filter(|last| !last.source.original.is_older_than(&source.original));
            let source = last.map_or(source, |last| &last.source);
            let answers = if mode == StatusBack::None { BTreeMap::new() } else { answers(id) };
            problem = problem.or(source.original.problem(owner, id, mode, answers.len()));
            // The server may store something else than it was sent, so the same change is not made twice in a row.
            let is_new = |change: &Change| last.is_none_or(|last| last.change != *change);
            let change = source.original.change(owner, id, mode, &answers).filter(is_new);
            writes.extend(change.map(|change| StatusWrite { id: id.clone(), source: source.clone(), change }));
        }
        if writes.is_empty() && !self.is_running {
            self.written.retain(|id, _| selected.contains_key(id));
            self.refusal = None;
        }
        (writes, problem.or(self.refusal.clone().map(|message| (StatusBackProblem::Rejected, message))))
    }

    /// When to send `writes`. `None` if nothing more is to come.
    pub fn schedule(
        &mut self,
        writes: Vec<StatusWrite<K>>,
        is_deleting: bool,
        now: Instant,
    ) -> Option<Due<Vec<StatusWrite<K>>>> {
        if self.is_running {
            return Some(Due::Never);
        }
        // A resource that refuses to be cleared must not hold up a deletion.
        let is_given_up = is_deleting && self.refusal.is_some();
        let due = (!writes.is_empty() && !is_given_up).then(|| Due::not_before(self.not_before, now, writes));
        self.is_running = matches!(due, Some(Due::Now(_)));
        due
    }

    /// `is_dropped` says whether a resource is known to be no longer selected.
    pub fn ended(
        &mut self,
        outcomes: Vec<(StatusWrite<K>, WriteOutcome)>,
        is_dropped: impl Fn(&ResourceId) -> bool,
        config: &Config,
        now: Instant,
    ) {
        (self.is_running, self.refusal) = (false, None);
        for (mut write, outcome) in outcomes {
            match outcome {
                WriteOutcome::Stored(original) => {
                    write.source.original = original;
                    self.written.insert(write.id.clone(), write);
                }
                _ if is_dropped(&write.id) => _ = self.written.remove(&write.id),
                WriteOutcome::Outdated => {}
                WriteOutcome::Refused(message) => self.refusal = Some(message),
            }
        }
        let pause = if self.refusal.is_some() { config.retry.rejected.0 / 8 } else { config.hub.status_delay.0 };
        self.not_before = Some(now + pause);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::status_back::ANNOTATION, *};
    use crate::{
        identity::Digest,
        observation::CopyStatus,
        testing::{at, web},
    };

    fn original(version: &str, annotation: Option<&String>) -> Original {
        Original::new(&json!({"metadata": {"resourceVersion": version, "annotations": {ANNOTATION: annotation}}}))
    }

    /// Makes the round that is due at `second`, and gives its changes.
    fn round(writes: &mut StatusWrites<()>, is_selected: bool, second: u64, refuses: bool) -> Vec<Change> {
        let source = Source { kind: (), content: Digest::of(&Value::Null), original: original("1", None) };
        let selected = is_selected.then(|| (ResourceId::new("", "Pod", Some("shop"), "web"), source));
        let (cluster, copy) =
            ("a".into(), CopyStatus { status: json!({"ready": 1}).into(), is_current: true, is_settled: true });
        let answers = |_: &_| [(&cluster, MemberAnswer::Has(&copy))].into();
        let (wanted, _) = writes.wanted((&web(), StatusBack::Annotation), &Sources::from_iter(selected), answers);
        let Some(Due::Now(due)) = writes.schedule(wanted, false, at(second).instant) else { return Vec::new() };
        let changes = due.iter().map(|write| write.change.clone()).collect();
        let answer = |write: StatusWrite<()>| match write.change.clone() {
            Change::Annotate(text) if !refuses => (write, WriteOutcome::Stored(original("2", text.as_ref()))),
            _ => (write, WriteOutcome::Refused("no".into())),
        };
        writes.ended(due.into_iter().map(answer).collect(), |_| !is_selected, &Config::default(), at(second).instant);
        changes
    }

    #[test]
    fn a_status_is_written_once_and_taken_back_when_its_resource_is_dropped() {
        for refuses_to_clear in [false, true] {
            let writes = &mut StatusWrites::default();
            assert_eq!(round(writes, true, 0, true).len(), 1);
            assert_eq!(round(writes, true, 2, false), [], "a refusal is not met again at once");
            assert!(matches!(round(writes, true, 10, false)[..], [Change::Annotate(Some(_))]));
            assert_eq!(round(writes, true, 20, false), [], "the selection is behind the hub's answer");
            assert_eq!(round(writes, false, 30, refuses_to_clear), [Change::Annotate(None)]);
            assert_eq!(round(writes, false, 40, false), []);
            assert!(writes.is_idle());
        }
    }
}
