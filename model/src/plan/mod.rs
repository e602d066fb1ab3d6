//! From an object and the fleet to what each cluster should do.

mod checks;
mod departing;
mod dividing;
mod gates;
mod inputs;
mod labels;
mod moving;
mod picking;
mod planner;
mod renderings;
mod room;
mod schedule;
#[cfg(test)]
mod scheduling_tests;
mod situation;
mod staging;
mod warnings;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

pub use gates::{await_dependencies, placed_dependencies};
pub use inputs::{ExternalInputs, NeededRendering, Needs, RenderingKey, Renderings};
pub use labels::may_read_label;
pub use planner::Planner;
pub use schedule::is_candidate;
pub use situation::{FoundCopies, Life, PlacedDependencies, Situation};
pub use staging::{Pin, Staging};
pub use warnings::{Warning, WarningReason};

use crate::{
    api::{
        Cause, ChartStatus, ClusterState, ClusterStatus, DeletionPolicy, EvictionState, FederatedStatus, Mode, Phase,
        SchedulingStatus, SourceStatus, Target,
    },
    capacity::Demand,
    config,
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{ClusterName, Digest, ResourceId},
    intent::Intent,
    interned::Interned,
    kinds,
    order::{Author, Disposal, Order, Policy, Releases},
    placement::{Exclusion, pick::Ranking},
    render::{Rendered, Resource},
    rollout::WorkloadsToTest,
    tenancy::Account,
    value_source::ValueSources,
};

/// What the object wants of one cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Aim {
    Deliver(Rendered),
    Evacuate,
    /// Leave the cluster as it is, for this reason.
    Hold(Failure),
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The revision that every cluster is to end up with.
    pub revision: Option<String>,
    /// A hash of what the spec holds and selects, if that is not `revision`.
    pub spec_revision: Option<String>,
    pub staging: Staging,
    pub pin: Option<Pin>,
    /// For each assigned revision but the spec's own, the resources that the spec has added or changed since.
    pub outdated: BTreeMap<String, BTreeSet<ResourceId>>,
    /// Under a rollout, the revision that each cluster is rendered at.
    pub assigned: BTreeMap<ClusterName, String>,
    /// The selected clusters, with what they render to. A failure concerns that cluster alone.
    pub selected: BTreeMap<ClusterName, Result<Rendered, Failure>>,
    /// The releases with delete hooks that each cluster is losing.
    pub departing: BTreeMap<ClusterName, Result<Rendered, Failure>>,
    /// What it has asked of the hub and of Helm, whether or not that was at hand.
    pub needs: Needs,
    /// What it has taken values from, if anything.
    pub value_sources: Option<Arc<ValueSources>>,
    /// The same, for the status.
    pub sources: Interned<Vec<SourceStatus>>,
    /// The charts that are kept on the hub. `None` leaves the status as it is.
    pub charts: Option<Interned<Vec<ChartStatus>>>,
    /// Whether clusters may have resources of other names than the manifests'.
    pub has_names_by_cluster: bool,
    /// Clusters that the placement matches, and that are left out all the same.
    pub excluded: BTreeMap<ClusterName, Exclusion>,
    /// How each candidate of `placement.pick` fared.
    pub rankings: BTreeMap<ClusterName, Ranking>,
    /// Each cluster's replicas under `placement.divideReplicas`.
    pub replicas: BTreeMap<ClusterName, i64>,
    /// The clusters that run more than their share, until the growth elsewhere is Available.
    pub surplus: BTreeMap<ClusterName, Failure>,
    /// For the status.
    pub scheduling: Option<Box<SchedulingStatus>>,
    /// What it asks of the members' capacity.
    pub demand: Demand,
    /// Whether it would come out differently with lists of nodes and pods that are on their way.
    pub awaits_capacity: bool,
    /// The copies to look for on each cluster, since the status does not say what was decided before.
    pub sought: BTreeMap<ClusterName, Vec<Arc<Resource>>>,
    /// How the selected clusters fall short of the placement. They are served all the same.
    pub shortfall: Option<Failure>,
    /// Whether failover is standing still, because too many members are down.
    pub failover_paused: bool,
    /// When failover or capacity may come out differently, with no other change.
    pub expires: Option<Timestamp>,
    /// Clusters whose turn has not come: they wait for a dependency, or keep their copies until a replacement works.
    pub gates: BTreeMap<ClusterName, Failure>,
    /// Whether resources come from `select`, and so can go with no edit to the object.
    pub selects: bool,
    /// What `select` has found, whether or not it is rendered, with the digest of its content.
    pub found: BTreeMap<ResourceId, Digest>,
    /// Selected resources that could not be read, whose copies are neither written nor removed.
    pub retained: Vec<Target>,
    /// Resources whose copies are orphaned when they are no longer wanted, whatever the policy.
    pub to_orphan: BTreeSet<ResourceId>,
    /// How `statusBack` is doing, if it is on.
    pub status_back: Option<Result<(), (crate::select::StatusBackProblem, String)>>,
    /// Clusters that the placement names and the fleet lacks.
    pub unknown: BTreeSet<ClusterName>,
    pub warnings: Vec<Warning>,
    /// Why nothing at all may be done.
    pub halt: Option<Failure>,
    /// A read of the hub that keeps failing. What it would show may save a copy, so nothing is removed.
    pub unread: Option<Failure>,
    pub policy: Arc<Policy>,
    pub suspended_on: BTreeSet<ClusterName>,
    /// Where a deleted object has only what others handed over. It never wrote there, so a suspension protects nothing.
    pub inherited_only: BTreeSet<ClusterName>,
    pub approvals: Vec<String>,
    pub approved_by: Interned<BTreeMap<String, String>>,
    /// For the status.
    pub serial_offset: u32,
    /// Every resource in the manifests, whatever the overrides leave out.
    pub listed: BTreeSet<ResourceId>,
    /// Under a rollout, those of `listed` that the target revision has.
    pub in_target: BTreeSet<ResourceId>,
    pub life: Life,
    /// How a user stops the wait for a member that is down.
    pub how_to_abandon: &'static str,
    /// Whether removals go ahead without the brake.
    pub unbraked: bool,
    /// The version of each copy that the hub has on record, in a dialect that keeps one.
    pub recorded: BTreeMap<ClusterName, String>,
    /// That of the object.
    pub namespace: Option<Arc<str>>,
}

impl Plan {
    pub fn aim(&self, cluster: &ClusterName) -> Aim {
        let evacuate = || self.unread.clone().map_or(Aim::Evacuate, Aim::Hold);
        match (&self.halt, self.selected.get(cluster)) {
            _ if self.inherited_only.contains(cluster) && self.defect().is_none() => evacuate(),
            (None, _) if self.suspended_on.contains(cluster) => {
                Aim::Hold(Failure::new(Reason::Suspended, "spec.suspendOn names this cluster"))
            }
            // A chart is rendered only once the gate is open, since a dependency may bring what the chart looks for.
            (None, Some(Err(Failure { reason: Reason::RenderingChart, .. })) | Some(Ok(_)) | None)
                if let Some(gate) = self.gates.get(cluster) =>
            {
                Aim::Hold(gate.clone())
            }
            (Some(failure), _) | (None, Some(Err(failure))) => Aim::Hold(failure.clone()),
            (None, _) if let Some(Err(failure)) = self.departing.get(cluster) => Aim::Hold(failure.clone()),
            (None, Some(Ok(rendered))) => Aim::Deliver(rendered.clone()),
            (None, None) => evacuate(),
        }
    }

    /// Whether the removals from `cluster` have to pass through the brake. Orphaning deletes nothing, so it does not.
    pub fn eviction(&self, cluster: &ClusterName, intent: &Intent, brake: &config::Brake) -> Option<Cause> {
        if self.unbraked
            || !intent.clusters.contains(cluster)
            || intent.resources.is_empty()
            || self.policy.deletion.policy == DeletionPolicy::Orphan
        {
            return None;
        }
        let explicit = brake.deletions.then_some(Cause::Explicit);
        match self.aim(cluster) {
            Aim::Hold(_) => None,
            Aim::Evacuate if self.life == Life::Deleting => explicit,
            Aim::Deliver(rendered) if !rendered.is_empty() => {
                let listed = if self.is_at_target(cluster) { &self.in_target } else { &self.listed };
                let drops = || intent.resources_on(cluster).difference(listed).any(|id| !self.retains(id));
                // A selection that has emptied still has its Namespace.
                let is_emptied = self.selects && rendered.iter().all(|one| one.id.group_kind() == ("", "Namespace"));
                is_emptied.then_some(Cause::Displaced).or(explicit).filter(|_| drops())
            }
            Aim::Evacuate | Aim::Deliver(_) => Some(Cause::Displaced),
        }
    }

    /// Whether `cluster` waits for nothing that the user has asked for, so that its charts may be rendered.
    pub fn is_turn_of(&self, cluster: &ClusterName) -> bool {
        self.halt.is_none() && !self.suspended_on.contains(cluster) && !self.gates.contains_key(cluster)
    }

    /// Whom the object acts as on `member`, by the member's name for its namespace.
    pub fn account_on(&self, member: &Facts) -> Option<Account> {
        let mut account = self.policy.account.clone().or_else(|| member.tenant_account(self.namespace.as_ref()))?;
        member.namespace_template.iter().for_each(|template| account.namespace = template.name(&account.namespace));
        Some(account)
    }

    /// Tells whether a cluster may still need what a release was rendered to. In doubt it may.
    pub fn releases_in_use(&self, stored: &FederatedStatus) -> impl Fn(&ClusterName, &str) -> bool {
        let needed =
            BTreeSet::from_iter(self.needs.renderings.iter().map(|((cluster, _), need)| (cluster, need.release())));
        let reached = Intent::of(stored).clusters;
        // Until then its copies may still be there, and an undo must find what they were made from.
        let is_done = |entry: &&ClusterStatus| {
            entry.state == ClusterState::Available && entry.revision.as_deref() == self.revision_of(&entry.name)
        };
        let done = BTreeSet::from_iter(stored.clusters.iter().filter(is_done).map(|entry| entry.name.clone()));
        move |cluster, release| match self.selected.get(cluster) {
            Some(Ok(_)) => needed.contains(&(cluster, release)) || !done.contains(cluster),
            Some(Err(_)) => true,
            None => reached.contains(cluster),
        }
    }

    /// Lists the resources whose names only a rendering shows, and returns them.
    fn list_rendered(&mut self) -> BTreeSet<ResourceId> {
        let mut found = BTreeSet::new();
        for (cluster, rendered) in self.selected.iter().filter(|_| self.has_names_by_cluster) {
            let ids = || rendered.iter().flat_map(|all| all.iter()).map(|resource| resource.id.clone());
            found.extend(ids().filter(|id| !self.listed.contains(id)));
            if self.is_at_target(cluster) {
                self.in_target.extend(ids());
            }
        }
        self.listed.extend(found.iter().cloned());
        if let (Staging::On(rules), true) = (&mut self.staging, self.has_names_by_cluster) {
            // Which of them a change touches is not known before the later stages are rendered.
            let workloads = self.in_target.iter().filter(|id| kinds::is_workload(id) && !kinds::is_run(id));
            let workloads = BTreeSet::from_iter(workloads.cloned());
            rules.workloads.iter_mut().for_each(|to_test| *to_test = WorkloadsToTest::AnyOf(workloads.clone()));
        }
        found
    }

    /// Whether `cluster` is served, and without `id`.
    pub fn leaves_out(&self, cluster: &ClusterName, id: &ResourceId) -> bool {
        matches!(self.aim(cluster), Aim::Deliver(rendered) if rendered.iter().all(|one| one.id != *id))
    }

    fn is_at_target(&self, cluster: &ClusterName) -> bool {
        self.assigned.get(cluster).is_some_and(|given| Some(given) == self.revision.as_ref())
    }

    pub fn retains(&self, id: &ResourceId) -> bool {
        self.retained.iter().any(|target| target.matches(id))
    }

    pub fn revision_of(&self, cluster: &ClusterName) -> Option<&str> {
        self.assigned.get(cluster).or(self.revision.as_ref()).map(String::as_str)
    }

    /// Whether a rollout or a pin keeps the spec's present form of `id` from this cluster.
    pub fn is_outdated(&self, cluster: &ClusterName, id: &ResourceId) -> bool {
        self.assigned
            .get(cluster)
            .and_then(|revision| self.outdated.get(revision))
            .is_some_and(|changed| changed.contains(id))
    }

    /// Whether `status` was worked out from the same content.
    pub fn has_content_of(&self, status: &FederatedStatus) -> bool {
        (&self.revision, &self.spec_revision, &self.sources)
            == (&status.revision, &status.spec_revision, &status.sources)
    }

    fn expire_by(&mut self, time: Timestamp) {
        self.expires = Some(self.expires.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn is_picked(&self, cluster: &ClusterName) -> bool {
        self.rankings.get(cluster).is_some_and(|ranking| ranking.is_picked)
    }

    /// Whether the cluster has a pick, and whether as a stand-in.
    ///
    /// One that has stopped matching stays as it was `before` for as long as it has copies, so that an undo saves them.
    pub fn pick_of(&self, cluster: &ClusterName, before: Option<&ClusterStatus>) -> (bool, bool) {
        match (self.rankings.get(cluster), before) {
            (Some(ranking), _) => (ranking.is_picked, ranking.is_stand_in),
            (None, Some(entry)) if !self.selected.contains_key(cluster) => (entry.picked, entry.stand_in),
            (None, _) => (false, false),
        }
    }

    /// What is wrong with the spec itself.
    pub fn defect(&self) -> Option<&Failure> {
        self.halt.as_ref().filter(|halt| halt.reason != Reason::Suspended)
    }

    /// The order that `member` would get once the intent is stored and the brake has let go.
    pub fn eventual_order(&self, member: &Facts, stored: &FederatedStatus) -> Option<Order> {
        let intent = Intent::of(stored);
        let held = intent.clusters.contains(&member.name).then(|| intent.resources_on(&member.name).into_owned());
        let rendered = self.selected.get(&member.name).into_iter().flatten().flat_map(|all| all.iter());
        let resources = held.into_iter().flatten().chain(rendered.map(|resource| resource.id.clone()));
        self.order_if(true, member, &Intent::of_one(&member.name, resources.collect()), stored)
    }

    /// The order for `member`. `None` means that it must be left alone: it is held, or `durable`,
    /// the intent that is sure to be on the hub, does not yet cover what would be written.
    pub fn order(
        &self,
        member: &Facts,
        durable: &Intent,
        stored: &FederatedStatus,
        brake: &config::Brake,
    ) -> Option<Order> {
        let is_released = |cause| {
            stored.evictions.iter().any(|eviction| {
                (&eviction.cluster, eviction.cause, eviction.state) == (&member.name, cause, EvictionState::Released)
            })
        };
        let may_remove = self.unread.is_none() && self.eviction(&member.name, durable, brake).is_none_or(is_released);
        self.order_if(may_remove, member, durable, stored)
    }

    fn order_if(&self, may_remove: bool, member: &Facts, durable: &Intent, stored: &FederatedStatus) -> Option<Order> {
        let cluster = &member.name;
        let apply = match self.aim(cluster) {
            Aim::Deliver(rendered) => rendered,
            Aim::Evacuate => Rendered::default(),
            Aim::Hold(_) => return None,
        };
        let wanted: BTreeSet<_> = apply.iter().map(|resource| &resource.id).collect();
        let on_record = durable.resources_on(cluster);
        if !durable.clusters.contains(cluster) || !wanted.iter().all(|id| on_record.contains(id)) {
            return None;
        }
        // A copy may be handed to this object before the rollout brings its revision here.
        let is_behind = !self.is_at_target(cluster)
            && stored.rollout.as_ref().is_some_and(|rollout| rollout.phase != Phase::RolledBack);
        let is_spared = |id: &ResourceId| self.retains(id) || (is_behind && self.in_target.contains(id));
        let stays = |id: &ResourceId| wanted.contains(id) || (self.selected.contains_key(cluster) && is_spared(id));
        let unwanted = on_record.iter().filter(|id| may_remove && !stays(id));
        let disposal =
            |id| if self.to_orphan.contains(id) { Disposal::Orphan } else { Disposal::of(id, &self.policy.deletion) };
        let mut remove: Vec<_> = unwanted.map(|id| (id.clone(), disposal(id))).collect();
        for (id, disposal) in &mut remove {
            *disposal = disposal.sparing(id, on_record.iter().filter(|inner| stays(inner)));
        }
        remove.sort_by_key(|(id, _)| Reverse(kinds::rank(id)));
        let mut policy = self.policy.clone();
        if member.suspended {
            Arc::make_mut(&mut policy).apply.mode = Mode::ReportDiff;
        }
        if let Some(usual) = member.tenant_account(self.namespace.as_ref()) {
            let policy = Arc::make_mut(&mut policy);
            policy.account.get_or_insert(usual);
            policy.author =
                if self.life == Life::Deleting || member.leaving { Author::DepartingTenant } else { Author::Tenant };
        }
        let departing = self.departing.get(cluster).into_iter().flatten().flat_map(|all| all.iter());
        let departing = Rendered::from_iter(departing.filter(|one| !wanted.contains(&one.id)).cloned());
        let has_hooks = apply.iter().chain(&*departing).any(|resource| resource.hook().is_some());
        let has_runs = has_hooks || apply.iter().any(|resource| kinds::is_job(&resource.id));
        let entry = has_runs.then(|| stored.clusters.iter().find(|entry| entry.name == *cluster)).flatten();
        let runs = entry.map(|entry| entry.releases.to_vec()).unwrap_or_default();
        let is_rollback =
            self.pin.is_some() || stored.rollout.as_ref().is_some_and(|rollout| rollout.phase == Phase::RolledBack);
        Some(Order {
            releases: has_hooks.then(|| Releases { runs, departing }.into()),
            is_rollback,
            apply,
            remove,
            policy,
            recorded: self.recorded.get(cluster).map(Into::into),
            jobs: entry.map(|entry| entry.jobs.clone()).unwrap_or_default(),
            ..Order::default()
        })
    }
}
