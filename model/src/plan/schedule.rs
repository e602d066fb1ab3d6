//! Narrows the clusters that a placement matches down to those that get the object.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{Life, Plan, Situation};
use crate::{
    api::{ClusterState, ClusterStatus, FederatedStatus, Placement},
    failure::{Failure, Reason, name_some},
    fleet::{Contact, Facts, Member},
    identity::ObjectId,
    intent::Intent,
    placement::{self, Exclusion, pick},
    tenancy::Role,
};

/// Records in `plan` why each of the others is left out.
pub fn choose<'a>(
    object: &ObjectId,
    placement: &Placement,
    Situation { fleet, stored, now, .. }: Situation<'a>,
    plan: &mut Plan,
) -> Result<Vec<&'a Member>, Failure> {
    let (selection, reached) = (placement::select(placement, fleet)?, Intent::of(stored).clusters);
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

    let tally = tally(plan, fleet.len(), fleet.len() - selection.selected.len());
    let wanted = placement.pick.as_ref().map_or(0, |pick| usize::try_from(pick.count).unwrap_or(0));
    if candidates.is_empty() {
        plan.shortfall =
            Some(Failure::new(Reason::NoClusterSelected, format!("spec.placement selects no MemberCluster{tally}")));
    } else if candidates.len() < wanted {
        let message = format!("spec.placement.pick wants {wanted} clusters, and has {}{tally}", candidates.len());
        plan.shortfall = Some(Failure::new(Reason::NotEnoughClusters, message));
    }
    let Some(rule) = &placement.pick else { return Ok(candidates) };
    let after = placement.failover.as_ref().map(|failover| humantime::parse_duration(&failover.after)).transpose();
    let after = after.map_err(|_| Failure::invalid("spec.placement.failover.after", "write it like 5m"))?;
    let outages = after.map(|after| pick::Outages::new(after, fleet, now));
    plan.rankings = pick::pick(object, rule, &candidates, &stored.clusters, outages.as_ref());
    candidates.retain(|member| plan.is_picked(&member.facts.name));
    if let Some(outages) = outages {
        let deadlines = || candidates.iter().filter_map(|member| outages.deadline(member));
        plan.expires = deadlines().filter(|deadline| *deadline > now).min();
        plan.failover_paused = outages.is_widespread && deadlines().any(|deadline| deadline <= now);
    }
    Ok(candidates)
}

/// Whether the placement would choose `cluster` if it were the only member.
pub fn is_candidate(object: &ObjectId, placement: &Placement, stored: &FederatedStatus, cluster: &Arc<Facts>) -> bool {
    let fleet = [(cluster.name.clone(), Member { facts: cluster.clone(), contact: Contact::Ready })].into();
    let situation = Situation { fleet: &fleet, life: Life::Living, stored, now: Timestamp::UNIX_EPOCH };
    cluster.role(object.namespace.as_deref()) != Role::Refused
        && choose(object, placement, situation, &mut Plan::default()).is_ok_and(|chosen| !chosen.is_empty())
}

/// How many members each rule leaves out.
fn tally(plan: &Plan, members: usize, unmatched: usize) -> String {
    let mut counts = BTreeMap::new();
    plan.excluded.values().for_each(|exclusion| *counts.entry(exclusion.to_string()).or_insert(0) += 1);
    counts.extend((unmatched > 0).then(|| ("the placement does not match it".into(), unmatched)));
    let counts = name_some(counts.iter().map(|(why, count)| format!("{count} because {why}")), 6);
    if counts.is_empty() { counts } else { format!(": of {members} members, it leaves out {counts}") }
}

/// Under failover, a cluster that is no longer picked keeps its copies until all the picked ones work.
pub fn await_replacements(stored: &FederatedStatus, plan: &mut Plan) {
    let works = |entry: &&ClusterStatus| {
        (entry.state, entry.revision.as_deref(), entry.replicas.as_ref())
            == (ClusterState::Available, plan.revision_of(&entry.name), plan.replicas.get(&entry.name))
    };
    let working: Vec<_> = stored.clusters.iter().filter(works).map(|entry| &entry.name).collect();
    let awaited = name_some(plan.selected.keys().filter(|name| !working.contains(name)), 3);
    let is_replaced = |entry: &&ClusterStatus| {
        entry.reached && entry.state != ClusterState::Removing && !plan.selected.contains_key(&entry.name)
    };
    let gate = Failure::new(
        Reason::WaitingForReplacement,
        format!("its copies stay until the object is Available on {awaited}"),
    );
    let gates: Vec<_> =
        stored.clusters.iter().filter(is_replaced).map(|entry| (entry.name.clone(), gate.clone())).collect();
    plan.gates.extend(gates.into_iter().filter(|_| !awaited.is_empty()));
}
