//! One step of the planner.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::{Cluster, Health, Rules, rules, windows::Opening};
use crate::{
    api::{OnFailure, Phase, RevisionEntry, RolloutFailure, RolloutStatus, StageStatus},
    conditions::next_second,
    failure::{Failure, name_some, one_line},
    identity::ClusterName,
};

const HISTORY: usize = 10;

type Closed<'a> = BTreeMap<&'a ClusterName, Result<Opening, Failure>>;

struct Step<'a> {
    rules: &'a Rules,
    clusters: &'a [Cluster],
    state: RolloutStatus,
    assigned: BTreeMap<ClusterName, String>,
    /// Those whose health speaks of an earlier assignment.
    moved: BTreeSet<ClusterName>,
    now: Timestamp,
    wake_at: Option<Timestamp>,
}

/// Also says when the outcome may change with nothing but time.
pub fn advance(
    rules: &Rules,
    stored: Option<&RolloutStatus>,
    clusters: &[Cluster],
    now: Timestamp,
) -> (RolloutStatus, Option<Timestamp>) {
    let before = stored.map(RolloutStatus::assignments).unwrap_or_default();
    let assigned =
        clusters.iter().filter_map(|one| Some((one.name.clone(), (*before.get(&one.name)?).clone()))).collect();
    let state = stored.cloned().unwrap_or_default();
    let mut step = Step { rules, clusters, state, assigned, moved: BTreeSet::new(), now, wake_at: None };
    step.line_up_stages();
    step.follow_target();
    step.seat_newcomers();
    (step.state.awaits, step.state.opens_at) = (None, None);
    if step.state.failure.is_none() {
        step.look_for_failure();
    }
    (step.state.phase, step.state.message) = step.stop_on_failure().unwrap_or_else(|| step.proceed());
    let wake_at = step.wake_at;
    (step.finish(), wake_at)
}

impl<'a> Step<'a> {
    fn has_lasted(&mut self, since: &Time, span: Duration) -> bool {
        let end = since.0.saturating_add(span).unwrap_or(Timestamp::MAX);
        self.wake_at = self.wake_at.into_iter().chain((end > self.now).then_some(end)).min();
        end <= self.now
    }

    fn stage_of(&self, cluster: &Cluster) -> usize {
        self.rules.stage_of.get(&cluster.name).copied().unwrap_or(0)
    }

    fn is_updated(&self, cluster: &Cluster) -> bool {
        self.assigned.get(&cluster.name) == Some(&self.rules.target)
    }

    fn works(&self, cluster: &Cluster) -> bool {
        self.is_updated(cluster) && cluster.health == Health::Available && !self.moved.contains(&cluster.name)
    }

    fn present(&self) -> impl Iterator<Item = &'a Cluster> + use<'a> {
        self.clusters.iter().filter(|cluster| cluster.health != Health::Away)
    }

    fn assign(&mut self, cluster: &Cluster, revision: &str) {
        if self.assigned.insert(cluster.name.clone(), revision.into()).as_deref() != Some(revision) {
            self.moved.insert(cluster.name.clone());
        }
    }

    fn line_up_stages(&mut self) {
        let earlier = std::mem::take(&mut self.state.stages);
        // A stage that is added after the target has passed them all asks nothing more of it.
        let passed = self.state.last_good.as_ref() == Some(&self.state.target);
        let stage = |gate: &rules::Gate| {
            let known = earlier.iter().find(|stage| stage.name == gate.name).cloned();
            known.unwrap_or(StageStatus { name: gate.name.clone(), passed, ..StageStatus::default() })
        };
        self.state.stages = self.rules.stages.iter().map(stage).collect();
    }

    fn restart(&mut self) {
        self.state = RolloutStatus { failure: None, ..self.state.paused() };
        self.state.stages.iter_mut().for_each(|stage| stage.passed = false);
    }

    fn follow_target(&mut self) {
        let target = &self.rules.target;
        if self.state.failure.as_ref().is_some_and(|failure| self.rules.approvals.contains(&retry_id(failure, target)))
        {
            self.restart();
        }
        if self.state.target == *target {
            return;
        }
        let is_first = self.state.target.is_empty();
        let ended = match self.state.phase {
            Phase::Halted | Phase::RolledBack => Some(self.state.phase),
            _ => self.rules.is_pinned.then_some(Phase::RolledBack),
        };
        for entry in &mut self.state.history {
            if entry.revision == self.state.target {
                entry.ended = ended;
            }
        }
        self.restart();
        self.state.target.clone_from(target);
        let free = Vec::from_iter(self.clusters.iter().filter(|cluster| self.may_return(cluster, target)));
        let good = self.state.history.iter().any(|entry| entry.revision == *target && entry.good);
        // A pin keeps the order, so that one rollback after another keeps going back.
        if !self.rules.is_pinned || self.state.history.iter().all(|entry| entry.revision != *target) {
            self.state.history.retain(|entry| entry.revision != *target);
            self.state.history.push(RevisionEntry {
                revision: target.clone(),
                time: next_second(self.now),
                good,
                ended: None,
            });
        }
        // An object that gains a rollout may have this revision everywhere already.
        let has_it =
            |cluster: &Cluster| cluster.applied.as_ref() == Some(target) && cluster.health == Health::Available;
        if is_first && self.present().next().is_some() && self.present().all(has_it) {
            self.pass_all();
        } else if self.state.last_good.as_ref() == Some(target) {
            self.pass_all();
            free.into_iter().for_each(|cluster| self.assign(cluster, target));
        }
    }

    /// Whether `revision` has passed every stage, and is earlier than the cluster's own.
    fn is_going_back(&self, cluster: &Cluster, revision: &str) -> bool {
        let mut later = self.state.history.iter().skip_while(|entry| entry.revision != revision);
        later.next().is_some_and(|entry| entry.good)
            && later.any(|entry| Some(&entry.revision) == self.assigned.get(&cluster.name))
    }

    /// For a cluster that has missed the last good revision, a return to it is an upgrade, and waits for its window.
    fn may_return(&self, cluster: &Cluster, revision: &str) -> bool {
        let openings = |gate| self.rules.openings(gate, [&cluster.name].into_iter(), self.now).into_values();
        self.is_going_back(cluster, revision)
            || self
                .rules
                .stages
                .get(self.stage_of(cluster))
                .into_iter()
                .flat_map(openings)
                .all(|it| it == Ok(Opening::Now))
    }

    fn pass_all(&mut self) {
        let target = &self.rules.target;
        self.state.stages.iter_mut().for_each(|stage| (stage.passed, stage.revision) = (true, Some(target.clone())));
        self.state.history.iter_mut().filter(|entry| entry.revision == *target).for_each(|entry| entry.good = true);
        self.state.last_good = Some(target.clone());
    }

    /// One that holds something unknown is left alone until its turn.
    fn seat_newcomers(&mut self) {
        for cluster in self.clusters {
            let reached = self.state.stages.get(self.stage_of(cluster)).and_then(|stage| stage.revision.clone());
            match reached.or(self.state.last_good.clone()) {
                _ if self.assigned.contains_key(&cluster.name) => {}
                _ if let Some(known) =
                    self.state.history.iter().find(|entry| Some(&entry.revision) == cluster.applied.as_ref()) =>
                {
                    self.assigned.insert(cluster.name.clone(), known.revision.clone());
                }
                Some(revision) if !cluster.is_reached && cluster.health != Health::Away => {
                    self.assign(cluster, &revision)
                }
                _ => {}
            }
        }
    }

    fn look_for_failure(&mut self) {
        let updated: Vec<_> =
            self.present().filter(|one| self.is_updated(one) && !self.moved.contains(&one.name)).collect();
        let cause = |cluster: &&'a Cluster| match &cluster.health {
            Health::Failed(cause) => Some((0, *cluster, cause.clone())),
            Health::Progressing(cause) => Some((1, *cluster, format!("it was not Available in time: {cause}"))),
            _ => None,
        };
        // What has passed every stage cannot fail any more: there is nothing better to return to.
        let worst = updated.iter().filter_map(cause).min_by_key(|(rank, ..)| *rank);
        let Some((rank, cluster, cause)) = worst.filter(|_| self.state.last_good.as_ref() != Some(&self.rules.target))
        else {
            return self.state.waiting_since = None;
        };
        let since = self.state.waiting_since.clone().unwrap_or_else(|| next_second(self.now));
        self.state.waiting_since = Some(since.clone());
        if rank == 0 || self.has_lasted(&since, self.rules.timeout) {
            self.state = self.state.paused();
            let failure = RolloutFailure {
                cluster: cluster.name.clone(),
                message: one_line(&cause, 512),
                time: next_second(self.now),
            };
            self.state.failure = Some(failure);
            let target = Some(self.rules.target.clone());
            self.state
                .stages
                .iter_mut()
                .filter(|stage| stage.revision == target)
                .for_each(|stage| stage.revision = None);
        }
    }

    fn stop_on_failure(&mut self) -> Option<(Phase, String)> {
        let (failure, target) = (self.state.failure.clone()?, &self.rules.target);
        let retry = self.state.awaits.insert(retry_id(&failure, target)).clone();
        let (phase, what) = match self.state.last_good.clone().filter(|_| self.rules.on_failure == OnFailure::Rollback)
        {
            Some(good) => {
                for cluster in self.clusters {
                    if self.assigned.contains_key(&cluster.name) && self.may_return(cluster, &good) {
                        self.assign(cluster, &good);
                    }
                }
                self.state.stages.iter_mut().for_each(|stage| stage.revision = None);
                (Phase::RolledBack, format!("the clusters return to {good}"))
            }
            None => (Phase::Halted, "the rollout is halted".into()),
        };
        let RolloutFailure { cluster, message, .. } = failure;
        Some((
            phase,
            format!("revision {target} failed on {cluster}, and {what}: {message}; to try it again, approve {retry}"),
        ))
    }

    fn proceed(&mut self) -> (Phase, String) {
        let target = &self.rules.target;
        for (index, gate) in self.rules.stages.iter().enumerate() {
            let members: Vec<_> = self.present().filter(|cluster| self.stage_of(cluster) == index).collect();
            let (name, passed) = (&gate.name, self.state.stages[index].passed);
            let id = format!("{name}@{target}");
            if !passed && gate.needs_approval && !self.rules.approvals.contains(&id) {
                let message = format!("stage {name} waits for `fleetsync approve {id} {}`", self.rules.object);
                (self.state.awaits, self.state.soaking_since) = (Some(id), None);
                return (Phase::AwaitingApproval, message);
            }
            let closed = self.closed(gate, &members);
            if let Some(progress) = self.update(gate, &members, &closed) {
                self.state.soaking_since = None;
                return (Phase::Progressing, format!("stage {name}: revision {target}: {progress}"));
            }
            if let Some(wait) = self.await_window(gate, &closed) {
                self.state.soaking_since = None;
                return (Phase::AwaitingWindow, format!("stage {name}: revision {target} {wait}"));
            }
            if passed {
                continue;
            }
            if members.is_empty() && (name != rules::REST || index == 0) {
                self.state.soaking_since = None;
                let away =
                    self.clusters.iter().filter(|cluster| self.stage_of(cluster) == index).map(|cluster| &cluster.name);
                let why = match name_some(away, 5) {
                    none if none.is_empty() => "it has none: correct its selector, or remove it".into(),
                    away => format!("{away} cannot be reached, or is suspended"),
                };
                return (Phase::Progressing, format!("stage {name} passes only with an Available cluster, and {why}"));
            }
            let waiver = format!("untested.{id}");
            let opens_more = self.clusters.iter().any(|cluster| self.stage_of(cluster) > index);
            let workloads =
                self.rules.workloads.as_ref().filter(|_| opens_more && !self.rules.approvals.contains(&waiver));
            if let Some(untested) = workloads.and_then(|workloads| workloads.untested(&members)) {
                let message = format!(
                    "stage {name} ran no pod of {untested} at revision {target}, so it opens nothing: give {} a replica, or approve {waiver}",
                    name_some(members.iter().map(|cluster| &cluster.name), 3)
                );
                (self.state.awaits, self.state.soaking_since) = (Some(waiver), None);
                return (Phase::Progressing, message);
            }
            let since = self.state.soaking_since.take().unwrap_or_else(|| next_second(self.now));
            if !gate.soak.is_zero() && !self.has_lasted(&since, gate.soak) {
                let message = format!(
                    "stage {name} soaks revision {target} for {} from {}",
                    humantime::format_duration(gate.soak),
                    since.0
                );
                self.state.soaking_since = Some(since);
                return (Phase::Soaking, message);
            }
            (self.state.stages[index].passed, self.state.stages[index].revision) = (true, Some(target.clone()));
        }
        self.pass_all();
        (Phase::Complete, format!("revision {target} has passed every stage"))
    }

    /// The clusters of a stage that lack the target, and may not get it now. A return to a good revision waits for no window.
    fn closed(&mut self, gate: &rules::Gate, members: &[&'a Cluster]) -> Closed<'a> {
        let Rules { target, is_pinned, approvals, .. } = self.rules;
        if approvals.contains(&window_id(gate, target)) {
            return Closed::new();
        }
        let waits =
            |cluster: &&&Cluster| !(self.is_updated(cluster) || (*is_pinned && self.is_going_back(cluster, target)));
        let lacking = members.iter().filter(waits).map(|cluster| &cluster.name);
        let mut closed = self.rules.openings(gate, lacking, self.now);
        closed.retain(|_, opening| *opening != Ok(Opening::Now));
        self.wake_at = self.wake_at.into_iter().chain(closed.values().flatten().filter_map(time_of)).min();
        closed
    }

    fn await_window(&mut self, gate: &rules::Gate, closed: &Closed<'_>) -> Option<String> {
        let (name, first) = closed.iter().min_by_key(|(_, opening)| *opening)?;
        self.state.opens_at = first.as_ref().ok().filter(|it| matches!(it, Opening::At(_))).and_then(time_of).map(Time);
        let when = match (first, &self.state.opens_at) {
            (_, Some(Time(time))) => format!("which opens at {time}"),
            (Ok(_), None) => "and none is in sight: check that the windows and freezes leave one".into(),
            (Err(mistake), None) => format!("and MemberCluster {name} has a mistake: {mistake}"),
        };
        let id = self.state.awaits.insert(window_id(gate, &self.rules.target));
        let (names, object) = (name_some(closed.keys(), 3), &self.rules.object);
        Some(format!("waits for a window on {names}, {when}; in an emergency, run `fleetsync approve {id} {object}`"))
    }

    /// Starts the next batch of a stage once the last one works. `None` when all do that are not `closed`.
    fn update(&mut self, gate: &rules::Gate, members: &[&'a Cluster], closed: &Closed<'_>) -> Option<String> {
        let is_broken = |cluster: &&&Cluster| matches!(cluster.health, Health::Failed(_) | Health::Progressing(_));
        let (broken, sound): (Vec<&&Cluster>, Vec<_>) =
            members.iter().filter(|one| !self.is_updated(one) && !closed.contains_key(&one.name)).partition(is_broken);
        // A cluster that has been relabelled into another stage may still be taking the target.
        let busy = self.present().filter(|cluster| self.is_updated(cluster) && !self.works(cluster));
        let room = if busy.count() == 0 { gate.budget.saturating_sub(broken.len()) } else { 0 };
        let has_more = sound.len() > room;
        broken
            .into_iter()
            .chain(sound.into_iter().take(room))
            .for_each(|cluster| self.assign(cluster, &self.rules.target));

        let is_awaited = |cluster: &&Cluster| self.is_updated(cluster) && !self.works(cluster);
        let of_others =
            self.present().filter(|cluster| has_more && members.iter().all(|member| member.name != cluster.name));
        let awaited: Vec<_> = members.iter().copied().chain(of_others).filter(is_awaited).collect();
        let cause = match &awaited.first()?.health {
            Health::Progressing(cause) | Health::Failed(cause) | Health::Undecided(cause) if self.moved.is_empty() => {
                format!(": {cause}")
            }
            _ => String::new(),
        };
        let done = members.iter().filter(|cluster| self.works(cluster)).count();
        let names = name_some(awaited.iter().map(|cluster| &cluster.name), 3);
        Some(format!("{done} of {} clusters are done; waiting for {names}{cause}", members.len()))
    }

    fn finish(mut self) -> RolloutStatus {
        let mut counts = vec![[0; 3]; self.state.stages.len()];
        for cluster in self.clusters {
            let marks = [true, self.is_updated(cluster), self.works(cluster)];
            counts[self.stage_of(cluster)].iter_mut().zip(marks).for_each(|(count, mark)| *count += i32::from(mark));
        }
        for (stage, counts) in self.state.stages.iter_mut().zip(counts) {
            [stage.clusters, stage.updated, stage.available] = counts;
        }
        self.state.assigned.clear();
        for (cluster, revision) in self.assigned {
            self.state.assigned.entry(revision).or_default().push(cluster);
        }
        let recent = self.state.history.len().saturating_sub(HISTORY);
        let (in_use, entries) = (self.state.in_use(), self.state.history.iter().enumerate());
        let kept = entries.filter(|(index, entry)| *index >= recent || in_use.contains(&entry.revision));
        self.state.history = kept.map(|(_, entry)| entry.clone()).collect();
        self.state
    }
}

/// It names the moment of the failure, so that one left in Git cannot make a loop.
fn retry_id(failure: &RolloutFailure, target: &str) -> String {
    format!("retry.{:x}@{target}", failure.time.0.as_second())
}

fn window_id(gate: &rules::Gate, target: &str) -> String {
    // A shell would expand the name of the last stage.
    if gate.name == rules::REST { format!("window@{target}") } else { format!("window.{}@{target}", gate.name) }
}

fn time_of(opening: &Opening) -> Option<Timestamp> {
    let (Opening::At(second) | Opening::NotBefore(second)) = opening else { return None };
    Timestamp::from_second(*second).ok()
}
