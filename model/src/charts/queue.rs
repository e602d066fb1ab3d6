//! Which of the renderings that a plan needs are at hand, under way or due. Each cluster's is apart from the others'.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::ChartIndex;
use crate::{
    config,
    failure::{Failure, Reason},
    fleet::{Facts, Fleet},
    hub::HubObject,
    identity::ClusterName,
    pacing::{Backoff, Due, Now},
    plan::{NeededRendering, Plan, RenderingKey, Renderings},
    render::Rendering,
};

type Needed = BTreeMap<RenderingKey, NeededRendering>;

/// Where a rendering is coming from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Hub,
    Helm,
}

#[derive(Default)]
pub struct RenderQueue {
    known: Arc<Renderings>,
    running: BTreeMap<RenderingKey, Source>,
    /// Until then, nothing that has failed is tried again.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl RenderQueue {
    pub fn known(&self) -> Arc<Renderings> {
        self.known.clone()
    }

    /// Whether a first read of the hub is under way. The plan waits for that, so that a restart changes no status.
    pub fn is_reading(&self) -> bool {
        self.running.iter().any(|(key, source)| *source == Source::Hub && !self.known.contains_key(key))
    }

    pub fn has_failed(&self) -> bool {
        self.backoff.has_failed()
    }

    pub fn awaits_retry(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Whether the index is to be read again, since a user may have put back what it lacked.
    pub fn awaits_restore(&self) -> bool {
        self.running.is_empty() && self.failures().any(|failure| failure.reason == Reason::RevisionUnavailable)
    }

    fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.known.values().filter_map(|known| known.as_ref().err())
    }

    /// An edit may be the cure for what has failed.
    pub fn retry_now(&mut self) {
        (self.retry_at, self.backoff) = Default::default();
    }

    /// Returns when all that has failed is tried again.
    pub fn retry_later(&mut self, failure: &Failure, settings: &config::Retry, now: Now) -> Instant {
        // The same values mostly fail in the same way, and each try costs a run of Helm for each cluster.
        let longest = settings.rejected.0 * if failure.reason == Reason::ChartRenderFailed { 10 } else { 1 };
        let next = || now.instant + self.backoff.next(settings.rejected.0 / 8, longest, now.jitter);
        *self.retry_at.get_or_insert_with(next)
    }

    /// Ends the wait for a retry, if its time has come.
    pub fn release_retry(&mut self, now: Instant) -> Due<()> {
        match self.retry_at.take_if(|due| *due <= now) {
            Some(_) => Due::Now(()),
            None => self.retry_at.map_or(Due::Never, Due::At),
        }
    }

    pub fn finish(&mut self, key: RenderingKey, outcome: Result<Arc<Rendering>, Failure>) {
        self.running.remove(&key);
        Arc::make_mut(&mut self.known).insert(key, outcome);
    }

    pub fn stop_all(&mut self) {
        self.running.clear();
    }

    pub fn keep_only(&mut self, needed: &Needed) {
        self.running.retain(|key, _| needed.contains_key(key));
        if self.known.keys().any(|key| !needed.contains_key(key)) {
            Arc::make_mut(&mut self.known).retain(|key, _| needed.contains_key(key));
        }
    }

    /// For when the index cannot be read. Returns whether that is news.
    pub fn fail_unknown(&mut self, needed: &Needed, failure: &Failure) -> bool {
        let unknown = Vec::from_iter(needed.keys().filter(|key| !self.known.contains_key(key)));
        unknown.iter().for_each(|&key| self.finish(key.clone(), Err(failure.clone())));
        !unknown.is_empty()
    }

    /// No cluster may get a rendering that the hub has lost.
    pub fn forget_unkept(&mut self, index: &ChartIndex, needed: &Needed, fleet: &Fleet) {
        let is_kept = |key: &RenderingKey| {
            fleet
                .get(&key.0)
                .zip(needed.get(key))
                .is_some_and(|(member, need)| index.is_enough_for(&member.facts, need))
        };
        Arc::make_mut(&mut self.known).retain(|key, known| known.is_err() || is_kept(key));
    }

    /// Whether the outcomes that clusters share may go: nobody waits for them, or a failure is to be tried again.
    pub fn may_forget_outcomes(&self) -> bool {
        self.running.is_empty() || (!self.awaits_retry() && self.failures().next().is_some())
    }

    /// Returns the work to start now. Helm runs only for a cluster that `may_render`.
    pub fn start(
        &mut self,
        index: &ChartIndex,
        needed: &Needed,
        fleet: &Fleet,
        may_render: impl Fn(&ClusterName) -> bool,
    ) -> Vec<(RenderingKey, NeededRendering, Arc<Facts>)> {
        let mut due = Vec::new();
        for (key, need) in needed {
            let is_lacking = self.known.get(key).is_none_or(|known| known.is_err() && !self.awaits_retry());
            let Some(member) = fleet.get(&key.0).filter(|_| is_lacking && !self.running.contains_key(key)) else {
                continue;
            };
            let source = if index.is_enough_for(&member.facts, need) { Source::Hub } else { Source::Helm };
            if source == Source::Hub || may_render(&key.0) {
                self.running.insert(key.clone(), source);
                due.push((key.clone(), need.clone(), member.facts.clone()));
            }
        }
        if self.is_idle() {
            self.backoff = Backoff::default();
        }
        due
    }

    fn is_idle(&self) -> bool {
        self.running.is_empty() && !self.awaits_retry()
    }

    /// `index` without what no cluster can need. `None` while that is in doubt, or while something is being stored.
    pub fn trimmed(&self, index: &ChartIndex, plan: &Plan, object: &HubObject) -> Option<ChartIndex> {
        let mut trimmed = (self.is_idle() && plan.halt.is_none() && !object.is_deleting()).then(|| index.clone())?;
        let may_need_charts = object.spec.as_ref().is_ok_and(|spec| !spec.charts.is_empty() || spec.rollout.is_some());
        trimmed.trim(plan.releases_in_use(&object.status), may_need_charts);
        Some(trimmed)
    }
}
