//! Works out an object's status, and with it the next intent, from the plan and the clusters' reports.

mod approvals;
mod cluster;
mod differences;
mod events;
mod headline;
mod ladder;
mod member;
mod staged;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use cluster::ClusterAssessment;
pub use events::{Event, EventType};
pub use headline::halted;
pub use member::{CapacityPace, Learned, MemberVerdict, ProfileReason, Publication, check_identity};

use crate::{
    api::{ClusterState, ClusterStatus, FailureGroup, FederatedStatus, Summary},
    brake::{self, Brake},
    conditions::{find, is_ready},
    failure::{Failure, Reason},
    fleet::Fleet,
    hub::HubObject,
    identity::{ClusterName, ResourceId},
    intent::Intent,
    order::Report,
    plan::Plan,
    serial,
};

const MAX_GROUPS: usize = 20;
const MAX_CLUSTERS_PER_GROUP: usize = 20;
/// Later clusters give their reason without a message.
const MAX_CLUSTER_MESSAGES: usize = 100;

/// What is known of a cluster's present order.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Reported(&'a Report),
    /// The order is new, and nothing has come back.
    Awaited,
    /// It was given again after a restart, so the stored status stands until something comes back.
    Resumed,
}

pub struct Inputs<'a> {
    pub generation: i64,
    pub plan: &'a Plan,
    pub fleet: &'a Fleet,
    pub stored: &'a FederatedStatus,
    /// A cluster that is missing here counts as `Resumed`.
    pub progress: &'a BTreeMap<ClusterName, Progress<'a>>,
    pub brake: Brake<'a>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub struct Assessment {
    pub status: FederatedStatus,
    /// To be recorded if the status is written.
    pub events: Vec<Event>,
    /// Whether this is a new outcome or the end of `Ready`, which is written at once. Steps on the way to one are merged.
    pub is_news: bool,
    /// Whether it records something that work waits for, or that a restart must not lose.
    pub is_urgent: bool,
    /// When a soak or a timeout of the rollout ends.
    pub wake_at: Option<Timestamp>,
}

impl Assessment {
    /// For a new object, the status without what its first results are about to replace. It halves the hub's work for that write.
    pub fn bare_intent(&self, object: &HubObject) -> Option<FederatedStatus> {
        let is_new =
            object.status.observed_generation < 0 && object.status.conditions.is_empty() && object.id.kind.is_native();
        let FederatedStatus { clusters, inventory, shard, .. } = &self.status;
        let is_plain = !self.is_urgent && !self.is_news && self.events.is_empty() && self.status.rollout.is_none();
        (is_new && is_plain && object.status.clusters.is_empty()).then(|| FederatedStatus {
            clusters: clusters
                .iter()
                .map(|entry| ClusterStatus { reason: None, message: None, ..entry.clone() })
                .collect(),
            inventory: inventory.clone(),
            shard: shard.clone(),
            ..object.status.clone()
        })
    }
}

pub fn assess(inputs: &Inputs<'_>) -> Assessment {
    let Inputs { plan, stored, .. } = inputs;
    let intent = Intent::of(stored);
    let before: BTreeMap<_, _> = stored.clusters.iter().map(|entry| (&entry.name, entry)).collect();
    let names: BTreeSet<_> = plan.selected.keys().chain(&intent.clusters).collect();

    let settings = inputs.brake.settings;
    let evicting: Vec<_> =
        intent.clusters.iter().filter_map(|name| Some((name, plan.eviction(name, &intent, settings)?))).collect();
    let evictions =
        inputs.brake.step(plan, inputs.fleet, &stored.evictions, &evicting, intent.clusters.len(), inputs.now);

    // Each resource, with the place of its cluster if only one may hold it.
    let mut inventory = BTreeMap::new();
    let mut standings = Vec::new();
    let mut abandoned = Vec::new();
    for name in names {
        let eviction = evictions.iter().find(|eviction| eviction.cluster == *name);
        match cluster::assess(inputs, &intent, name, before.get(name).copied(), eviction) {
            cluster::Entry::Listed { standing, may_hold } => {
                for id in may_hold {
                    inventory.entry(id).and_modify(|holder| *holder = None).or_insert(Some(standings.len()));
                }
                standings.push(standing);
            }
            cluster::Entry::Cleared => {}
            cluster::Entry::Abandoned => abandoned.push(name),
        }
    }

    if plan.has_names_by_cluster || stored.clusters.iter().any(|entry| !entry.only.is_empty()) {
        note_sole_holders(&mut standings, &inventory);
    }

    let (failed, more_failed) = group_failures(&standings);
    let (drifted, more_drifted) = differences::group(inputs, &standings, &stored.drifted, |report| &report.drifted);
    let (diffed, more_diffed) = differences::group(inputs, &standings, &stored.diffed, |report| &report.diffed);
    let (rollout, wake_at) = staged::advance(inputs, &standings);
    let mut status = FederatedStatus {
        rollout: rollout.map(Box::new),
        scheduling: plan.scheduling.clone(),
        approvals: approvals::record(plan, &stored.approvals, inputs.now),
        serial_offset: plan.serial_offset,
        observed_generation: inputs.generation,
        revision: plan.revision.clone(),
        spec_revision: plan.spec_revision.clone(),
        shard: stored.shard.clone(),
        conditions: Default::default(),
        drifted,
        more_drifted,
        diffed,
        more_diffed,
        evictions: Vec::new(),
        summary: Some(summarise(&standings)),
        clusters: standings.iter().map(|standing| standing.entry.clone()).collect(),
        failed: failed.into(),
        more_failed,
        inventory: inventory.into_keys().collect(),
        sources: plan.sources.clone(),
        charts: plan.charts.clone().unwrap_or_else(|| stored.charts.clone()),
    };
    for entry in status.clusters.iter_mut().filter(|entry| entry.state == ClusterState::Available) {
        let surplus = plan.surplus.get(&entry.name);
        entry.reason = surplus.map(|surplus| surplus.reason.to_string().into());
        entry.message = surplus.map(|surplus| surplus.to_string().into());
    }
    status.serial_offset = status.serial_offset.saturating_add(serial::has_moved_on(stored, &status).into());
    let next = Intent::of(&status);
    status.evictions = brake::settle(evictions, |name| plan.eviction(name, &next, settings));
    status.conditions = ladder::conditions(inputs, &standings, &status);
    for entry in status.clusters.iter_mut().filter(|entry| entry.message.is_some()).skip(MAX_CLUSTER_MESSAGES) {
        entry.message = None;
    }
    // The stored lists are capped, so what was read back from them may be incomplete.
    if standings.iter().any(|standing| standing.carried)
        && (&status.clusters, &status.inventory, &status.evictions)
            == (&stored.clusters, &stored.inventory, &stored.evictions)
        && (&status.rollout, &status.charts, &status.scheduling)
            == (&stored.rollout, &stored.charts, &stored.scheduling)
        && (&status.approvals, status.serial_offset) == (&stored.approvals, stored.serial_offset)
        && ladder::same_verdicts(&status.conditions, &stored.conditions)
    {
        status = (*stored).clone();
    }

    let awaited =
        standings.iter().any(|standing| standing.failures.iter().any(|failure| failure.reason == Reason::Pending));
    let reconciling = find(&status.conditions, "Reconciling").is_some_and(|condition| condition.status == "True");
    let mut events = events::between(inputs, &intent, &status, &abandoned);
    events.extend(status.rollout.iter().flat_map(|now| staged::events(stored.rollout.as_deref(), now)));
    let ready = |conditions| find(conditions, "Ready").map(|ready| (&ready.reason, ready.observed_generation));
    // An edit outdates `Ready` by its generation. After any other change, only this write does.
    let is_green = |conditions| is_ready(conditions, inputs.generation);
    let is_news = (is_green(&stored.conditions) && !is_green(&status.conditions))
        || (!awaited && !reconciling && ready(&status.conditions) != ready(&stored.conditions));
    let has_new_run = |entry: &ClusterStatus| match before.get(&entry.name) {
        Some(old) => (&old.jobs, &old.releases) != (&entry.jobs, &entry.releases),
        None => !entry.jobs.is_empty() || !entry.releases.is_empty(),
    };
    let is_urgent = status.evictions != stored.evictions
        || status.scheduling != stored.scheduling
        || status.clusters.iter().any(has_new_run)
        || staged::is_decision(stored.rollout.as_deref(), status.rollout.as_deref());
    Assessment { status, events, is_news, is_urgent, wake_at }
}

fn note_sole_holders(standings: &mut [ClusterAssessment], inventory: &BTreeMap<ResourceId, Option<usize>>) {
    let mut own = vec![Vec::new(); standings.len()];
    inventory.iter().filter_map(|(id, holder)| Some((id, (*holder)?))).for_each(|(id, at)| own[at].push(id.clone()));
    standings.iter_mut().zip(own).for_each(|(standing, own)| standing.entry.only = own.into());
}

fn count(n: usize) -> i32 {
    i32::try_from(n).unwrap_or(i32::MAX)
}

fn summarise(standings: &[ClusterAssessment]) -> Summary {
    let those =
        |test: fn(&ClusterAssessment) -> bool| count(standings.iter().filter(|standing| test(standing)).count());
    Summary {
        selected: those(|standing| standing.selected),
        applied: those(ClusterAssessment::is_applied),
        available: those(|standing| standing.entry.state == ClusterState::Available),
        failed: those(|standing| standing.failures.iter().any(cluster::is_failure)),
        unreachable: those(|standing| standing.failures.iter().any(|failure| failure.reason == Reason::Unreachable)),
    }
}

fn group_failures(standings: &[ClusterAssessment]) -> (Vec<FailureGroup>, i32) {
    let mut groups: BTreeMap<&Failure, Vec<&ClusterName>> = BTreeMap::new();
    for standing in standings {
        let listed = |failure: &&Failure| {
            cluster::is_failure(failure)
                || matches!(failure.reason, Reason::KindNotServed | Reason::NamespaceNotReady | Reason::Contested)
        };
        for failure in standing.failures.iter().filter(listed) {
            groups.entry(failure).or_default().push(&standing.entry.name);
        }
    }
    let more = count(groups.len().saturating_sub(MAX_GROUPS));
    let groups = groups.into_iter().take(MAX_GROUPS).map(|(failure, clusters)| FailureGroup {
        reason: failure.reason.to_string(),
        resource: failure.resource.clone(),
        message: failure.message.clone(),
        more_clusters: count(clusters.len().saturating_sub(MAX_CLUSTERS_PER_GROUP)),
        clusters: clusters.into_iter().take(MAX_CLUSTERS_PER_GROUP).cloned().collect(),
    });
    (groups.collect(), more)
}
