//! `dependsOn`: on each cluster, a new revision waits until other objects are Available there.

use std::{collections::BTreeSet, sync::Arc};

use super::{Life, PlacedDependencies, Plan};
use crate::{
    api::{ClusterState, ClusterStatus},
    collections::HashSet,
    dependencies,
    failure::{Failure, Reason, name_some},
    hub::HubObject,
    identity::ObjectId,
};

/// Holds back the clusters of `plan` that lack a dependency. One that has this revision already is looked after regardless.
pub fn await_dependencies(plan: &mut Plan, object: &HubObject, find: impl Fn(&ObjectId) -> Option<Arc<HubObject>>) {
    if plan.life == Life::Deleting || plan.defect().is_some() || dependencies::of(object).next().is_none() {
        return;
    }
    if let Some(way) = dependencies::cycle(object, &find) {
        let message = format!("spec.dependsOn goes round: {}; take one step out", name_some(way, 12));
        return plan.halt = Some(Failure::new(Reason::DependencyCycle, message));
    }
    let served = object
        .status
        .clusters
        .iter()
        .filter(|entry| entry.reached && entry.revision.as_deref() == plan.revision_of(&entry.name));
    let served: HashSet<_> = served.map(|entry| &entry.name).collect();
    for id in dependencies::of(object) {
        let found = find(&id);
        let current = found
            .iter()
            .filter(|found| found.status.observed_generation == found.metadata.generation && !found.is_deleting());
        let entries = current.flat_map(|found| {
            found.status.clusters.iter().filter(|entry| entry.revision.as_deref() == found.status.revision.as_deref())
        });
        let available: HashSet<_> =
            entries.filter(|entry| entry.state == ClusterState::Available).map(|entry| &entry.name).collect();
        let problem = if found.is_some() { "is not Available there" } else { "does not exist" };
        for cluster in plan.selected.keys().filter(|name| !served.contains(name) && !available.contains(name)) {
            let gate = || Failure::new(Reason::WaitingForDependency, format!("its dependency {id} {problem}"));
            plan.gates.entry(cluster.clone()).or_insert_with(gate);
        }
    }
}

/// Only `pick` asks where its dependencies are.
pub fn placed_dependencies(
    object: &HubObject,
    find: impl Fn(&ObjectId) -> Option<Arc<HubObject>>,
) -> PlacedDependencies {
    let picks = object.spec.as_ref().is_ok_and(|spec| spec.placement.pick.is_some());
    let placed = |id: ObjectId| {
        let found = find(&id).filter(|found| !found.is_deleting())?;
        let is_replaced = |entry: &ClusterStatus| {
            entry.state == ClusterState::Pending
                && entry.reason.as_deref().and_then(Reason::parse) == Some(Reason::WaitingForReplacement)
        };
        let entries = found.status.clusters.iter().filter(|it| it.state != ClusterState::Removing && !is_replaced(it));
        Some((id, BTreeSet::from_iter(entries.map(|entry| entry.name.clone())))).filter(|(_, on)| !on.is_empty())
    };
    dependencies::of(object).filter(|_| picks).filter_map(placed).collect()
}
