//! How the clusters get from what they run to what they should: under `addFirst`, growth comes before any loss.

use std::{collections::BTreeMap, sync::Arc};

use super::{Plan, dividing::Shares, schedule::Scheduler};
use crate::{
    api::{ClusterState, ClusterStatus, GivenReplicas},
    failure::{Failure, Reason, name_some},
    fleet::Contact,
    identity::{ClusterName, ResourceId},
    kinds,
    placement::{add_first, divide},
    render::Resource,
};

/// The replicas of each divided workload on each cluster, and whether that count is part of a move.
pub type Replicas = BTreeMap<ClusterName, BTreeMap<ResourceId, (i64, bool)>>;

/// Whether a plan is for now, or shows where things end up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Horizon {
    NextStep,
    Eventually,
}

const NO_PLACE: &str = "there is a place for them; to go on without one, set spec.placement.addFirst to false";

fn is_staying(entry: &ClusterStatus) -> bool {
    entry.reached && entry.state != ClusterState::Removing
}

impl Scheduler<'_> {
    /// Whether the cluster is Available with the revision that it is to have, and with the replicas on record.
    fn is_available(&self, entry: &ClusterStatus, plan: &Plan) -> bool {
        (entry.state, entry.revision.as_deref()) == (ClusterState::Available, plan.revision_of(&entry.name))
            && self
                .situation
                .fleet
                .get(&entry.name)
                .is_some_and(|member| !matches!(member.contact, Contact::Lost { .. }))
    }

    /// The same, and this plan changes nothing there.
    fn works(&self, entry: &ClusterStatus, plan: &Plan) -> bool {
        self.is_available(entry, plan)
            && entry.replicas.as_ref() == plan.replicas.get(&entry.name)
            && !plan.gates.contains_key(&entry.name)
    }

    /// What each cluster is to run.
    pub fn give(&mut self, shares: &Shares, horizon: Horizon, plan: &mut Plan) -> Replicas {
        let mut replicas = Replicas::new();
        for (id, (by_cluster, _)) in shares {
            let is_paced = horizon == Horizon::NextStep && self.placement.remembers_shares();
            let given = is_paced.then(|| self.step(id, shares, plan));
            let takers = by_cluster.iter().filter(|(name, _)| plan.selected.get(*name).is_some_and(Result::is_ok));
            for (name, share) in takers {
                let count = given.as_ref().map_or(*share, |given| given.on(name));
                let is_moving = given.as_ref().is_some_and(|given| count == 0 || given.growing_from.contains_key(name));
                replicas.entry(name.clone()).or_default().insert(id.clone(), (count, is_moving));
            }
            if let Some(given) = given {
                self.record.given.retain(|other| other.resource != *id);
                self.record.given.push(given);
            }
        }
        self.record.given.sort_by(|a, b| a.resource.cmp(&b.resource));
        plan.replicas =
            replicas.iter().map(|(name, counts)| (name.clone(), counts.values().map(|it| it.0).sum())).collect();
        replicas
    }

    fn step(&self, id: &ResourceId, shares: &Shares, plan: &mut Plan) -> GivenReplicas {
        let (shares, total) = &shares[id];
        let entries = BTreeMap::from_iter(self.situation.stored.clusters.iter().map(|entry| (&entry.name, entry)));
        let replicas = shares.iter().filter(|(_, share)| **share > 0).map(|(name, share)| (name.clone(), *share));
        let at_once =
            GivenReplicas { resource: id.clone(), replicas: replicas.collect(), growing_from: BTreeMap::new() };
        let Some(mut before) = self.record.given.iter().find(|given| given.resource == *id).cloned() else {
            return at_once;
        };
        let is_leaving =
            |name: &_| !plan.selected.contains_key(name) && entries.get(name).is_some_and(|it| is_staying(it));
        before.replicas.retain(|name, _| shares.contains_key(name) || is_leaving(name));
        // Its pending pods would keep it from being Available, and another workload waits for that.
        let recorded = before.clone();
        let is_awaited =
            |name| self.record.given.iter().any(|it| it.resource != *id && it.growing_from.contains_key(name));
        for (_, name) in self.stuck.iter().filter(|(stuck, name)| stuck == id && is_awaited(name)) {
            before
                .replicas
                .entry(name.clone())
                .and_modify(|count| *count = shares.get(name).map_or(*count, |it| *it.min(count)));
        }
        let works = |name: &ClusterName| entries.get(name).is_some_and(|entry| self.is_available(entry, plan));
        let (given, awaited) = match self.placement.adds_first() {
            true => add_first::step(&before, (shares, *total), works),
            false => (at_once, Vec::new()),
        };

        for (name, share) in shares {
            let count = given.on(name);
            // So a cluster's state in the status always speaks of the counts in that status.
            if count != recorded.on(name) && entries.get(name).is_some_and(|entry| entry.reached) {
                plan.gates.insert(name.clone(), Failure::new(Reason::Pending, "its new share is being recorded"));
            }
            if count > *share {
                let until = if awaited.is_empty() { NO_PLACE.into() } else { available_on(&awaited) };
                let message = format!("its share is {share}, and its {count} replicas stay until {until}");
                plan.surplus.entry(name.clone()).or_insert(Failure::of(id, Reason::WaitingForReplacement, message));
            }
        }
        given
    }

    /// Pods that run have taken their room, and need no claim on it.
    pub fn drop_met_claims(&self, plan: &mut Plan) {
        for entry in self.situation.stored.clusters.iter().filter(|_| self.rooms.is_some()) {
            if self.works(entry, plan) {
                plan.demand.entry(entry.name.clone()).and_modify(Vec::clear);
            }
        }
    }

    /// A cluster that is no longer selected keeps its copies until all that are selected work.
    pub fn await_replacements(&self, plan: &mut Plan) {
        let (fleet, stored) = (self.situation.fleet, self.situation.stored);
        let is_replaced = |entry: &&ClusterStatus| entry.reached && !plan.selected.contains_key(&entry.name);
        let replaced = Vec::from_iter(stored.clusters.iter().filter(is_replaced));
        if !self.placement.adds_first() || replaced.is_empty() {
            return;
        }
        let works = |name: &ClusterName| stored.cluster(name).is_some_and(|entry| self.works(entry, plan));
        let runs_nothing = |name: &ClusterName| {
            let mut resources = plan.selected.get(name).into_iter().flatten().flat_map(|all| all.iter());
            let is_undivided = |it: &Arc<Resource>| kinds::is_workload(&it.id) && divide::total(it).is_none();
            plan.replicas.get(name) == Some(&0)
                && (!resources.any(is_undivided) || fleet.get(name).is_some_and(|it| self.has_failed(it)))
        };
        let awaited = Vec::from_iter(plan.selected.keys().filter(|it| !works(it) && !runs_nothing(it)).cloned());
        let until = match awaited.is_empty() {
            _ if self.is_short || (plan.replicas.is_empty() && !plan.unknown.is_empty()) => NO_PLACE.into(),
            false => available_on(&awaited),
            true => return,
        };
        let gate = Failure::new(Reason::WaitingForReplacement, format!("its copies stay until {until}"));
        plan.gates.extend(replaced.into_iter().map(|entry| (entry.name.clone(), gate.clone())));
    }
}

fn available_on(clusters: &[ClusterName]) -> String {
    format!("the object is Available on {}", name_some(clusters, 3))
}
