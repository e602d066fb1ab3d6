//! An *heir* is an object that wants a copy which its owner is dropping. It gets the copy, with the same UID.

use std::sync::Arc;

use super::Removal;
use crate::{
    api::{Chart, ClusterState, ClusterStatus, FederatedStatus, Mode},
    config::Shard,
    failure::Reason,
    fleet::Facts,
    hub::{HubObject, Record},
    identity::{ClusterName, ObjectId, ResourceId},
    kinds, mapping, plan, render,
    store::{SelectedBy, Store},
};

/// Whether `object`, which lists or selects `resource`, puts it on that cluster.
///
/// One that is held back there, or does not render, still wants it: unknown never deletes.
pub fn wants(object: &HubObject, cluster: &Arc<Facts>, resource: &ResourceId) -> bool {
    let Ok(spec) = &object.spec else { return false };
    let is_picked = object.status.clusters.iter().any(|entry| entry.name == cluster.name && entry.picked);
    let is_scheduled = object.status.observed_generation == object.metadata.generation;
    !object.is_deleting()
        && spec.apply.mode != Mode::ReportDiff
        && (spec.placement.pick.is_none() || is_picked || !is_scheduled)
        && plan::is_candidate(&object.id, &spec.placement, &object.status, cluster)
        && !render::is_omitted(&spec.overrides, cluster, resource)
}

/// What the last read of the hub has found the objects to select.
fn selected_by<'a>(store: &'a Store, removal: &Removal<'_>) -> Option<&'a SelectedBy> {
    Some(&store.freshness.confirmation(removal.owner)?.as_ref().ok()?.selected_by)
}

pub(super) fn heir(store: &Store, removal: &Removal<'_>, resource: &ResourceId) -> Option<ObjectId> {
    let selecting = selected_by(store, removal).and_then(|all| all.get(resource)).map_or(&[][..], Vec::as_slice);
    let inherits = |object: &&Arc<HubObject>| {
        // Its own plan knows better than its spec, as when a rollout has been undone, unless its selection is behind.
        let own_order = store.freshness.standing_order(object, &removal.cluster.name);
        let is_behind = selecting.contains(&object.id) && !store.freshness.is_known_selected(&object.id, resource);
        removal.cluster.lets_inherit(&object.id, removal.owner)
            && wants(object, removal.cluster, resource)
            && (is_behind || !own_order.is_some_and(|order| order.unwanted_since.contains_key(resource)))
    };
    let mut candidates = store.listers(resource).iter().chain(selecting).filter_map(|id| store.get(id));
    candidates.find(inherits).map(|object| object.id.clone())
}

/// An object that may yet turn out to want `resource`, since the names of its resources on that cluster are not known.
pub(super) fn undecided<'a>(store: &'a Store, removal: &Removal<'_>, resource: &ResourceId) -> Option<&'a ObjectId> {
    let is_undecided = |object: &&Arc<HubObject>| {
        let entry = object.status.clusters.iter().find(|entry| entry.name == removal.cluster.name);
        let is_rendering =
            entry.and_then(|entry| Reason::parse(entry.reason.as_deref()?)) == Some(Reason::RenderingChart);
        // One that is stuck could stay so, and must not hold up all removals. Charts name their resources after the release.
        let mut charts = object.spec.iter().flat_map(|spec| &spec.charts);
        let is_likely = |chart: &Chart| {
            [&chart.name, &chart.chart].iter().any(|name| format!("-{}-", resource.name).contains(&format!("-{name}-")))
                && chart.namespace.as_deref().zip(resource.namespace.as_deref()).is_none_or(|(its, own)| its == own)
        };
        let is_stuck =
            entry.is_none_or(|entry| !entry.reached && entry.state != ClusterState::Available) && charts.any(is_likely);
        (is_rendering || is_stuck || object.status.observed_generation != object.metadata.generation)
            && object.id.namespace.as_ref().is_none_or(|own| Some(own) == mapping::namespace_of(resource))
            && removal.cluster.lets_inherit(&object.id, removal.owner)
            && wants(object, removal.cluster, resource)
    };
    store.naming_by_cluster().find(is_undecided).map(|object| &object.id)
}

/// Whether `container` is a namespace or a CRD with something in it that another object wants there.
pub(super) fn holds_anothers(store: &Store, removal: &Removal<'_>, container: &ResourceId) -> bool {
    let selected = selected_by(store, removal).into_iter().flat_map(|all| all.keys());
    kinds::is_container(container)
        && (store.listed_resources().chain(selected))
            .any(|inner| kinds::may_contain(container, inner) && heir(store, removal, inner).is_some())
}

/// Whether deleting `heir` would remove the copy.
pub(super) fn is_recorded(heir: &HubObject, cluster: &ClusterName, resource: &ResourceId) -> bool {
    heir.has_finalizer()
        && heir.record == Record::Whole
        && heir.status.inventory.contains(resource)
        && heir.status.clusters.iter().all(|entry| entry.name == *cluster || !entry.only.contains(resource))
        && heir.status.clusters.iter().any(|entry| entry.reached && entry.name == *cluster)
}

/// The heir's status, with `resource` in its intent. To save writes, it also has the rest that it gets from `owner`.
pub fn record_handover(store: &Store, owner: &ObjectId, heir: &HubObject, resource: &ResourceId) -> FederatedStatus {
    let mut status = heir.status.clone();
    if !status.clusters.iter().any(|entry| entry.reached) {
        status.shard = Shard::of(heir).name();
    }
    for (cluster, id) in store.freshness.unwanted(owner) {
        let inherits = |facts: &Arc<Facts>| facts.lets_inherit(&heir.id, owner) && wants(heir, facts, id);
        if !(id == resource || store.listers(id).contains(&heir.id))
            || !store.members.get(cluster).is_some_and(inherits)
        {
            continue;
        }
        match status.clusters.iter_mut().find(|entry| entry.name == *cluster) {
            Some(entry) if entry.reached => {}
            Some(entry) => (entry.reached, entry.inherited) = (true, true),
            None => status.clusters.push(ClusterStatus { inherited: true, ..ClusterStatus::reached(cluster.clone()) }),
        }
        for entry in status.clusters.iter_mut().filter(|entry| entry.only.contains(id)) {
            entry.only = Vec::from_iter(entry.only.iter().filter(|other| *other != id).cloned()).into();
        }
        if let Err(place) = status.inventory.binary_search(id) {
            status.inventory.insert(place, id.clone());
        }
    }
    status
}
