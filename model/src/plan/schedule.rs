//! What one plan's scheduling starts from, and the clusters that may get the object.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{Plan, Situation, room::Rooms};
use crate::{
    api::{FederatedStatus, Placement, SchedulingStatus},
    failure::{Failure, Reason, name_some},
    fleet::{Contact, Facts, Member},
    identity::{ClusterName, Digest, ObjectId, ResourceId},
    intent::Intent,
    placement::{self, Exclusion, pick::Outages},
    tenancy::Role,
};

/// Its steps are `pick`, `divide`, `give` and `await_replacements`, in that order.
pub struct Scheduler<'a> {
    pub(super) object: &'a ObjectId,
    pub(super) placement: &'a Placement,
    pub(super) situation: Situation<'a>,
    pub(super) candidates: Vec<&'a Member>,
    pub(super) outages: Option<Outages>,
    pub(super) rooms: Option<Rooms<'a>>,
    /// What the status is to have on record.
    pub(super) record: SchedulingStatus,
    /// The workloads whose pods find no place on a cluster.
    pub(super) stuck: Vec<(ResourceId, ClusterName)>,
    /// Whether the picks are made afresh.
    pub(super) is_rebalancing: bool,
    /// Whether some replicas, or the whole object, lack a cluster.
    pub(super) is_short: bool,
}

impl<'a> Scheduler<'a> {
    /// A rebalance happens only once, so it waits unless the object `is_ready_to_move`.
    pub fn new(
        object: &'a ObjectId,
        placement: &'a Placement,
        situation: Situation<'a>,
        is_ready_to_move: bool,
        plan: &mut Plan,
    ) -> Result<Self, Failure> {
        let Situation { fleet, stored, now, .. } = situation;
        let candidates = candidates(object, placement, situation, plan)?;
        let after = placement.failover.as_ref().map(|failover| humantime::parse_duration(&failover.after)).transpose();
        let after = after.map_err(|_| Failure::invalid("spec.placement.failover.after", "write it like 5m"))?;
        let rooms = Rooms::new(object, placement.by_capacity.as_ref(), situation)?;
        let asked = candidates.iter().filter(|_| rooms.is_some());
        plan.demand = asked.map(|member| (member.facts.name.clone(), Vec::new())).collect();

        let mut record = stored.scheduling.as_deref().cloned().unwrap_or_default();
        let is_placed = stored.clusters.iter().any(|entry| entry.reached);
        let may_rebalance = is_ready_to_move && candidates.iter().all(|member| member.contact != Contact::NotProbed);
        let is_asked_to = placement.rebalance.is_some() && placement.rebalance != record.rebalance;
        if is_asked_to && (may_rebalance || !is_placed) {
            record.rebalance.clone_from(&placement.rebalance);
        }
        if placement.by_capacity.is_some() || placement.remembers_shares() {
            let Placement { all, clusters, selector, tolerations, pick, divide_replicas, .. } = placement;
            let basis =
                Digest::of(&json!([all, clusters, selector, tolerations, pick, divide_replicas, record.rebalance]));
            if std::mem::replace(&mut record.basis, basis.short()) != record.basis {
                record.failed_over.retain(|name| fleet.get(name).is_some_and(|it| it.contact != Contact::Ready));
                record.passed_over.clear();
            }
        } else {
            record = SchedulingStatus { rebalance: record.rebalance, ..SchedulingStatus::default() };
        }
        let is_candidate = |name: &ClusterName| candidates.iter().any(|member| member.facts.name == *name);
        record.failed_over.retain(|name| placement.failover.is_some() && is_candidate(name));
        record.passed_over.retain(is_candidate);
        Ok(Self {
            object,
            placement,
            situation,
            candidates,
            outages: after.map(|after| Outages::new(after, fleet, now)),
            rooms,
            record,
            is_rebalancing: is_asked_to && may_rebalance && is_placed,
            stuck: Vec::new(),
            is_short: false,
        })
    }

    pub(super) fn has_failed(&self, member: &Member) -> bool {
        self.outages.as_ref().is_some_and(|outages| outages.has_failed(member))
    }

    /// Says so in `plan` if there are fewer than `wanted` candidates.
    pub(super) fn note_shortfall(&mut self, (candidates, wanted): (usize, usize), plan: &mut Plan) {
        let members = self.situation.fleet.len();
        let tally = || tally(plan, members, members - plan.excluded.len() - candidates);
        let (reason, message) = match candidates {
            0 => (Reason::NoClusterSelected, format!("spec.placement selects no MemberCluster{}", tally())),
            _ if candidates >= wanted => return,
            _ => {
                let message = format!("spec.placement.pick wants {wanted} clusters, and has {candidates}{}", tally());
                (Reason::NotEnoughClusters, message)
            }
        };
        let lacks_room = plan.excluded.values().any(Exclusion::is_about_capacity);
        plan.shortfall = Some(Failure::new(if lacks_room { Reason::InsufficientCapacity } else { reason }, message));
        self.is_short = self.placement.clusters.as_ref().is_none_or(|named| !named.is_empty());
    }

    /// `members` are those that get the object.
    pub fn finish(mut self, members: &[&Member], plan: &mut Plan) {
        if let Some(outages) = &self.outages {
            let (deadlines, now) =
                (|| members.iter().filter_map(|member| outages.deadline(member)), self.situation.now);
            deadlines().filter(|deadline| *deadline > now).for_each(|deadline| plan.expire_by(deadline));
            plan.failover_paused = outages.is_widespread && deadlines().any(|deadline| deadline <= now);
        }
        self.rooms.into_iter().for_each(|rooms| rooms.finish(plan));
        for names in [&mut self.record.failed_over, &mut self.record.passed_over] {
            names.sort();
            names.dedup();
        }
        plan.scheduling = (self.record != SchedulingStatus::default()).then(|| self.record.into());
    }
}

/// Records in `plan` why each of the others is left out.
fn candidates<'a>(
    object: &ObjectId,
    placement: &Placement,
    Situation { fleet, labels, stored, .. }: Situation<'a>,
    plan: &mut Plan,
) -> Result<Vec<&'a Member>, Failure> {
    let (selection, reached) = (placement::select(placement, fleet, labels)?, Intent::of(stored).clusters);
    let spread_by = placement.pick.as_ref().and_then(|pick| pick.spread_by.as_ref());
    let mut candidates = Vec::new();
    for (name, member) in selection.selected.iter().filter_map(|name| fleet.get_key_value(name)) {
        // A tenant is told of a member that it names or has copies on. Those copies are left as they are.
        let is_out_of_sight = member.facts.role(object.namespace.as_deref()) == Role::Refused
            && !reached.contains(name)
            && (placement.clusters.is_none() || placement.pick.is_some());
        let unlabelled = spread_by.filter(|key| !member.facts.labels.contains_key(*key)).cloned();
        match placement::repels(&member.facts, placement, reached.contains(name))
            .or(is_out_of_sight.then_some(Exclusion::NotAdmitted))
            .or(unlabelled.map(Exclusion::Unlabelled))
        {
            Some(exclusion) => _ = plan.excluded.insert(name.clone(), exclusion),
            None => candidates.push(member),
        }
    }
    plan.unknown = selection.unknown;
    Ok(candidates)
}

/// Whether the placement could choose `cluster`.
pub fn is_candidate(object: &ObjectId, placement: &Placement, stored: &FederatedStatus, cluster: &Arc<Facts>) -> bool {
    let fleet = [(cluster.name.clone(), Member { facts: cluster.clone(), contact: Contact::Ready })].into();
    let situation = Situation::new(&fleet, stored, Timestamp::UNIX_EPOCH);
    cluster.role(object.namespace.as_deref()) != Role::Refused
        && candidates(object, placement, situation, &mut Plan::default()).is_ok_and(|found| !found.is_empty())
}

/// How many members each rule leaves out.
fn tally(plan: &Plan, members: usize, unmatched: usize) -> String {
    let mut counts = BTreeMap::new();
    plan.excluded.values().for_each(|exclusion| *counts.entry(exclusion.to_string()).or_insert(0) += 1);
    counts.extend((unmatched > 0).then(|| ("the placement does not match it".into(), unmatched)));
    let counts = name_some(counts.iter().map(|(why, count)| format!("{count} because {why}")), 6);
    if counts.is_empty() { counts } else { format!(": of {members} members, it leaves out {counts}") }
}
