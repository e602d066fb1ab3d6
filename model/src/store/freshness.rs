//! Whether a removal still follows from what the hub holds. That takes two links:
//!
//! - a [`Confirmation`]: the store was as current as a fresh read of the hub, and
//! - a [`Basis`]: the object's orders were planned from what the store holds now.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    api::Mode,
    collections::HashMap,
    hub::HubObject,
    identity::{ClusterName, Digest, ObjectId, ResourceId, is_older},
    kinds,
    order::{Order, OrderId},
    plan::Plan,
    value_source::ValueSources,
};

/// The versions of all that a plan was made from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Basis {
    /// That of the object.
    pub resource_version: String,
    pub fleet_version: u64,
    /// That of the other hub objects that its plan reads.
    pub inputs_version: u64,
}

/// The order that a cluster has now, if it can remove or replace anything.
#[derive(Debug)]
pub struct StandingOrder {
    pub id: OrderId,
    /// What it removes, and since when the orders for this cluster have said so.
    pub unwanted_since: BTreeMap<ResourceId, Instant>,
}

impl StandingOrder {
    /// When `resource`, and all that it holds, will have been unwanted for `settle`. `None` if it is wanted.
    pub fn settled_at(&self, resource: &ResourceId, settle: Duration) -> Option<Instant> {
        let own = *self.unwanted_since.get(resource)?;
        let others = kinds::is_container(resource).then_some(&self.unwanted_since).into_iter().flatten();
        let contents = others.filter(|(inner, _)| kinds::may_contain(resource, inner));
        Some(contents.fold(own, |latest, (_, &since)| latest.max(since)) + settle)
    }
}

/// The objects whose `select` finds each resource.
pub type SelectedBy = BTreeMap<ResourceId, Vec<ObjectId>>;

/// The digest of each selected resource.
pub type Contents = BTreeMap<ResourceId, Digest>;

/// Proof that the store has seen all that one object's removals rest on, as the hub held it at `read_at`.
#[derive(Clone, Debug)]
pub struct Confirmation {
    pub read_at: Instant,
    pub expires: Instant,
    /// Read at the same time, for the objects that could select what is to be removed.
    pub selected_by: Arc<SelectedBy>,
    /// What the object itself selected then, if that was read.
    pub contents: Contents,
}

#[derive(Default)]
struct Removals {
    basis: Basis,
    orders: BTreeMap<ClusterName, StandingOrder>,
    /// Those that the plan removes although it knew them to be selected, as an eviction does.
    known_selected: BTreeSet<ResourceId>,
    /// The selected resources whose copies may be replaced, as the plan knew them.
    replaceable: Contents,
    /// The Secrets and ConfigMaps that the plan has taken values from.
    value_sources: Option<Arc<ValueSources>>,
    /// The last answer of the hub, or why there was none.
    confirmation: Option<Result<Confirmation, String>>,
}

#[derive(Default)]
pub struct Freshness {
    fleet_version: u64,
    inputs_versions: HashMap<ObjectId, u64>,
    /// Only for the objects that have a standing order.
    removals: HashMap<ObjectId, Removals>,
}

impl Freshness {
    pub fn fleet_version(&self) -> u64 {
        self.fleet_version
    }

    /// A member has joined, left or changed, which outdates every plan.
    pub fn fleet_changed(&mut self) {
        self.fleet_version += 1;
    }

    pub fn inputs_version(&self, id: &ObjectId) -> u64 {
        self.inputs_versions.get(id).copied().unwrap_or_default()
    }

    /// Another hub object that its plan reads has changed.
    pub fn inputs_changed(&mut self, id: &ObjectId) {
        *self.inputs_versions.entry(id.clone()).or_default() += 1;
    }

    /// Records the orders that an object's latest plan has given.
    pub fn planned<'a>(
        &mut self,
        id: &ObjectId,
        (plan, basis): (&Plan, Basis),
        orders: impl IntoIterator<Item = (&'a ClusterName, OrderId, &'a Order)>,
        now: Instant,
    ) {
        let mut before = self.removals.remove(id).unwrap_or_default();
        // A confirmation vouches only for the sources that it has compared.
        let confirmation = before.confirmation.filter(|_| before.value_sources == plan.value_sources);
        let mut next =
            Removals { basis, confirmation, value_sources: plan.value_sources.clone(), ..Removals::default() };
        // An order that only reports starts no wait. So the hub is read after a member is resumed, and not before.
        for (cluster, id, order) in orders.into_iter().filter(|(.., order)| order.policy.apply.mode != Mode::ReportDiff)
        {
            let mut unwanted_since = before.orders.remove(cluster).map(|last| last.unwanted_since).unwrap_or_default();
            if order.is_empty() {
                // Each new resource holds the order back until its intent is stored. That must not restart the wait.
                unwanted_since.retain(|resource, _| plan.leaves_out(cluster, resource));
            } else {
                let since = |resource| unwanted_since.get(resource).copied().unwrap_or(now);
                unwanted_since = order.remove.iter().map(|(resource, _)| (resource.clone(), since(resource))).collect();
            }
            let is_selected = |resource: &&ResourceId| plan.found.contains_key(resource) || plan.retains(resource);
            next.known_selected.extend(unwanted_since.keys().filter(is_selected).cloned());
            if order.may_remove() || !unwanted_since.is_empty() {
                next.orders.insert(cluster.clone(), StandingOrder { id, unwanted_since });
            }
        }
        if !next.orders.is_empty() {
            let is_named =
                |resource: &ResourceId| plan.policy.apply.recreate.iter().any(|target| target.matches(resource));
            next.replaceable =
                plan.found.iter().filter(|(id, _)| is_named(id)).map(|(id, it)| (id.clone(), *it)).collect();
            self.removals.insert(id.clone(), next);
        }
    }

    pub(super) fn forget(&mut self, id: &ObjectId) {
        self.removals.remove(id);
        self.inputs_versions.remove(id);
    }

    /// `None` if there is none, or if anything that it was planned from has changed since.
    pub fn standing_order(&self, object: &HubObject, cluster: &ClusterName) -> Option<&StandingOrder> {
        let Removals { basis, orders, .. } = self.removals.get(&object.id)?;
        // An actor sees the answer to its own write before the watch does, so it may be ahead.
        let is_current = !is_older(&basis.resource_version, &object.metadata.resource_version)
            && basis.fleet_version == self.fleet_version
            && basis.inputs_version == self.inputs_version(&object.id);
        orders.get(cluster).filter(|_| is_current)
    }

    /// The objects with a standing order. It counts only while it was planned from the latest fleet.
    pub fn removers(&self) -> impl Iterator<Item = &ObjectId> {
        self.removals.keys()
    }

    /// The order as it was last planned, current or not.
    pub fn last_order(&self, id: &ObjectId, cluster: &ClusterName) -> Option<&StandingOrder> {
        self.removals.get(id)?.orders.get(cluster)
    }

    /// All that the object's orders remove, and where.
    pub fn unwanted(&self, id: &ObjectId) -> impl Iterator<Item = (&ClusterName, &ResourceId)> {
        let orders = self.removals.get(id).into_iter().flat_map(|removals| &removals.orders);
        orders.flat_map(|(cluster, order)| order.unwanted_since.keys().map(move |resource| (cluster, resource)))
    }

    pub fn replaceable(&self, id: &ObjectId) -> impl Iterator<Item = (&ResourceId, &Digest)> {
        self.removals.get(id).into_iter().flat_map(|removals| &removals.replaceable)
    }

    pub fn value_sources(&self, id: &ObjectId) -> Option<&Arc<ValueSources>> {
        self.removals.get(id)?.value_sources.as_ref()
    }

    pub fn is_known_selected(&self, id: &ObjectId, resource: &ResourceId) -> bool {
        self.removals.get(id).is_some_and(|removals| removals.known_selected.contains(resource))
    }

    pub fn confirm(&mut self, id: &ObjectId, outcome: Result<Confirmation, String>) {
        if let Some(removals) = self.removals.get_mut(id) {
            removals.confirmation = Some(outcome);
        }
    }

    pub fn confirmation(&self, id: &ObjectId) -> Option<&Result<Confirmation, String>> {
        self.removals.get(id)?.confirmation.as_ref()
    }
}
