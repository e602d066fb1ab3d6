//! What one plan under `byCapacity` asks of the members' capacity.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{Plan, Situation};
use crate::{
    api::{ByCapacity, ClusterState},
    capacity::{Capacities, Estimate, Known, Unknown, Workload},
    conditions::find,
    failure::Failure,
    fleet::Member,
    identity::{Digest, ObjectId},
    placement::Exclusion,
    render::Resource,
    tenancy::Role,
};

const DEFAULT_PENDING_FOR: Duration = Duration::from_secs(120);
/// Pods come and go all the time, so an object that is not well looks again by the clock, and not at each event.
const RECHECK: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(5));

pub struct Rooms<'a> {
    object: &'a ObjectId,
    situation: Situation<'a>,
    capacities: &'a Capacities,
    pending_for: Duration,
    parsed: BTreeMap<Digest, Option<Workload>>,
    /// Whether an answer was lacking that is on its way.
    is_loading: bool,
}

impl<'a> Rooms<'a> {
    /// `None` if capacity plays no part.
    pub fn new(
        object: &'a ObjectId,
        rule: Option<&ByCapacity>,
        situation: Situation<'a>,
    ) -> Result<Option<Self>, Failure> {
        let (Some(rule), Some(capacities)) = (rule, situation.capacities) else { return Ok(None) };
        let pending_for = rule.pending_for.as_deref().map_or(Ok(DEFAULT_PENDING_FOR), humantime::parse_duration);
        let pending_for =
            pending_for.map_err(|_| Failure::invalid("spec.placement.byCapacity.pendingFor", "write it like 2m"))?;
        Ok(Some(Self { object, situation, capacities, pending_for, parsed: BTreeMap::new(), is_loading: false }))
    }

    /// Under the member's name for its namespace.
    pub fn workload(&mut self, resource: &Resource, member: &Member) -> Option<Workload> {
        let mut workload = self.parsed.entry(resource.digest).or_insert_with(|| Workload::of(resource)).clone()?;
        member.facts.namespace_template.iter().for_each(|template| workload.id = template.id(&workload.id));
        Some(workload)
    }

    fn is_admitted_by(&self, member: &Member) -> bool {
        member.facts.role(self.object.namespace.as_deref()) != Role::Refused
    }

    fn known(&self, member: &Member) -> Result<Known<'a>, Unknown> {
        match self.is_admitted_by(member) {
            true => self.capacities.of(member, self.situation.now),
            false => Err(Unknown::Unreadable(Exclusion::NotAdmitted.to_string())),
        }
    }

    pub fn estimate(&mut self, member: &Member, workload: &Workload, beside: &[Workload]) -> Result<Estimate, Unknown> {
        let known = self.known(member);
        self.is_loading |= matches!(known, Err(Unknown::Loading));
        Ok(known?.estimate(self.object, workload, beside))
    }

    /// How many of the workload's replicas have a place, if the rest have had none for `pendingFor`.
    pub fn stuck_at(&self, member: &Member, workload: &Workload) -> Option<i64> {
        let Situation { stored, now, .. } = self.situation;
        stored.cluster(&member.facts.name).filter(|entry| entry.reached && entry.state != ClusterState::Available)?;
        let (known, deadline) = (self.known(member).ok()?, now.checked_sub(self.pending_for).ok()?);
        let (pods, overdue) = known.snapshot().pods_and_overdue(workload, deadline);
        // A pod that a quota refuses never exists, so the wait is timed by the object's own condition.
        let is_refused = || {
            find(&stored.conditions, "Available").is_some_and(|it| it.last_transition_time.0 < deadline)
                && known.estimate(self.object, workload, &[]).by_quota().is_some_and(|it| it < workload.replicas)
        };
        Some(pods - overdue).filter(|placed| *placed < workload.replicas && (overdue > 0 || is_refused()))
    }

    pub fn finish(self, plan: &mut Plan) {
        let Situation { fleet, stored, now, .. } = self.situation;
        plan.demand.retain(|name, _| fleet.get(name).is_some_and(|member| self.is_admitted_by(member)));
        plan.awaits_capacity = self.is_loading;
        if plan.shortfall.is_some() || stored.clusters.iter().any(|entry| entry.state != ClusterState::Available) {
            plan.expire_by(now.saturating_add(self.pending_for.clamp(RECHECK.0, RECHECK.1)).unwrap_or(Timestamp::MAX));
        }
    }
}
