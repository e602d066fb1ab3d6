//! The gate that every removal passes. A copy is deleted, or loses an owner, only with a [`RemovalPermit`].

mod heirs;
mod step;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;

pub use heirs::{record_handover, wants};
pub use step::{Body, RemovalStep, delete_step, removal_step};

use crate::{
    api::Mode,
    failure::{Failure, Reason},
    fleet::Facts,
    hub::HubObject,
    identity::{ClusterName, ObjectId, ResourceId},
    kinds,
    order::{Disposal, Order, OrderId},
    store::{Confirmation, StandingOrder, Store},
};

/// One copy that an order asks to take off a member, or to delete so that it can be made again.
pub struct Removal<'a> {
    pub owner: &'a ObjectId,
    pub cluster: &'a Arc<Facts>,
    pub order: &'a Order,
    pub order_id: OrderId,
    /// As the member names it.
    pub copy: &'a ResourceId,
    pub disposal: Disposal,
    /// What the order has left in place so far. That saves its namespace or CRD.
    pub spared: &'a BTreeSet<ResourceId>,
    /// What has to work, or be gone, before this copy is deleted.
    pub waits_for: Option<&'a Failure>,
}

#[derive(Debug)]
pub enum Denial {
    /// The copy is not this object's, so there is nothing to remove.
    NotOurs,
    Blocked(Failure),
    /// A new owner may still arrive until then.
    Settling(Instant),
    /// The hub has to be read first. Carries the reason why the last try failed, if it did.
    Unconfirmed(Option<String>),
    /// The heir's finalizer and intent have to cover the copy first, or it would never be removed.
    HeirUnrecorded(Arc<HubObject>),
}

/// Leave to send one write. It names what it rests on, and [`Self::holds`] checks that again as the write leaves.
#[derive(Clone, Debug)]
pub struct RemovalPermit {
    step: RemovalStep,
    owner: ObjectId,
    cluster: ClusterName,
    order_id: OrderId,
    resource: ResourceId,
    /// The objects that listed the resource, with their generations.
    listers: Vec<(ObjectId, i64)>,
    /// For a namespace or a CRD, since any object may come to list something in it.
    listings_version: Option<u64>,
    fleet_version: u64,
    expires: Instant,
}

/// The only maker of a [`RemovalPermit`].
///
/// `decide` says what the live copy calls for, given its disposal and its heir. `settle` is `brake.settle`.
pub fn permit(
    store: &Store,
    removal: &Removal<'_>,
    decide: impl FnOnce(Disposal, Option<ObjectId>) -> RemovalStep,
    settle: Duration,
    now: Instant,
) -> Result<RemovalPermit, Denial> {
    let resource = removal.on_hub();
    let step = decide(removal.disposal(store), heirs::heir(store, removal, &resource));
    removal.check_step(&step)?;

    let order = standing_order(store, removal.owner, &removal.cluster.name, removal.order_id)
        .filter(|_| store.members.get(&removal.cluster.name) == Some(removal.cluster))
        .ok_or_else(|| removal.waits("the hub has changed, and its removal is being planned again"))?;
    // A copy that is being replaced is still wanted, so it has no such time.
    let settled_at = order.settled_at(&resource, settle);
    if let Some(end) = settled_at.filter(|&end| end > now) {
        return Err(Denial::Settling(end));
    }
    if settled_at.is_some() {
        removal.check_brake(store, &step)?;
        if let Some(other) = heirs::undecided(store, removal, &resource).filter(|_| step.heir().is_none()) {
            return Err(removal.waits(format!(
                "it stays until {other} is rendered, which may want it; correct that object, or delete it"
            )));
        }
    }
    let confirmation = match store.freshness.confirmation(removal.owner) {
        Some(Ok(fresh)) if Some(fresh.read_at) >= settled_at && fresh.expires > now => fresh,
        last => return Err(Denial::Unconfirmed(last.and_then(|last| last.clone().err()))),
    };
    match settled_at {
        Some(_) => removal.check_not_selected_again(store, confirmation)?,
        None => removal.check_replacement_is_current(store, confirmation)?,
    }
    if let Some(heir) = step.heir().and_then(|heir| store.get(heir))
        && !heirs::is_recorded(heir, &removal.cluster.name, &resource)
    {
        return Err(Denial::HeirUnrecorded(heir.clone()));
    }
    Ok(RemovalPermit {
        step,
        owner: removal.owner.clone(),
        cluster: removal.cluster.name.clone(),
        order_id: removal.order_id,
        listers: listers(store, &resource),
        listings_version: kinds::is_container(&resource).then_some(store.listings_version),
        fleet_version: store.freshness.fleet_version(),
        resource,
        expires: confirmation.expires,
    })
}

fn standing_order<'a>(
    store: &'a Store,
    owner: &ObjectId,
    cluster: &ClusterName,
    id: OrderId,
) -> Option<&'a StandingOrder> {
    store.freshness.standing_order(store.get(owner)?, cluster).filter(|order| order.id == id)
}

fn listers(store: &Store, resource: &ResourceId) -> Vec<(ObjectId, i64)> {
    let objects = store.listers(resource).iter().filter_map(|id| store.get(id));
    objects.map(|object| (object.id.clone(), object.metadata.generation)).collect()
}

impl RemovalPermit {
    pub fn step(&self) -> &RemovalStep {
        &self.step
    }

    /// The delete options, or the merge patch.
    pub fn body(&self) -> &Value {
        match &self.step {
            RemovalStep::Delete(body) | RemovalStep::HandOver(_, body) | RemovalStep::Leave(body) => &body.0,
            RemovalStep::Forget | RemovalStep::Wait(_) => &Value::Null,
        }
    }

    pub fn holds(&self, store: &Store, now: Instant) -> bool {
        now < self.expires
            && standing_order(store, &self.owner, &self.cluster, self.order_id).is_some()
            && listers(store, &self.resource) == self.listers
            && self.listings_version.is_none_or(|version| version == store.listings_version)
            && self.fleet_version == store.freshness.fleet_version()
    }
}

impl Removal<'_> {
    fn on_hub(&self) -> ResourceId {
        self.order.sources.id(self.copy)
    }

    fn waits(&self, why: impl AsRef<str>) -> Denial {
        Denial::Blocked(Failure::of(self.copy, Reason::RemovalPending, why))
    }

    /// A namespace or a CRD is kept while it holds something that stays, or that another object wants there.
    pub fn disposal(&self, store: &Store) -> Disposal {
        if self.disposal.deletes() && heirs::holds_anothers(store, self, &self.on_hub()) {
            return Disposal::Keep;
        }
        self.disposal.sparing(self.copy, self.spared.iter())
    }

    /// Whether the step is a write that the order allows now.
    fn check_step(&self, step: &RemovalStep) -> Result<(), Denial> {
        match (step, self.waits_for) {
            (RemovalStep::Forget, _) => Err(Denial::NotOurs),
            (RemovalStep::Wait(failure), _) => Err(Denial::Blocked(failure.clone())),
            _ if self.order.policy.apply.mode == Mode::ReportDiff => {
                let reason =
                    if self.disposal == Disposal::Orphan { Reason::RemovalRejected } else { Reason::RemovalPending };
                let message = format!("it is not removed while {}", self.cluster.why_read_only().1);
                Err(Denial::Blocked(Failure::of(self.copy, reason, message)))
            }
            (RemovalStep::Delete(_), Some(failure)) => Err(Denial::Blocked(failure.clone())),
            _ => Ok(()),
        }
    }

    fn check_brake(&self, store: &Store, step: &RemovalStep) -> Result<(), Denial> {
        let (cluster, resource) = (&self.cluster.name, self.on_hub());
        if store.evictions.is_braked(self.owner, cluster) {
            return Err(self.waits("the brake has not released its removal"));
        }
        let is_braked_inside = |object: &&Arc<HubObject>| {
            store.evictions.is_braked(&object.id, cluster)
                && object.status.inventory.iter().any(|inner| kinds::may_contain(&resource, inner))
        };
        let deletes_contents = kinds::is_container(&resource) && matches!(step, RemovalStep::Delete(_));
        match deletes_contents.then(|| store.objects().filter(is_braked_inside).map(|object| &object.id).min()) {
            Some(Some(inner)) => {
                Err(self.waits(format!("it holds a copy of {inner}, whose removal the brake has not released")))
            }
            _ => Ok(()),
        }
    }

    /// The watch of a selected kind may have missed that the change which needs a replacement was undone.
    fn check_replacement_is_current(&self, store: &Store, confirmation: &Confirmation) -> Result<(), Denial> {
        let resource = self.on_hub();
        match store.freshness.replaceable(self.owner).find(|(id, _)| **id == resource) {
            Some((_, planned)) if confirmation.contents.get(&resource) != Some(planned) => {
                Err(self.waits("it has changed on the hub, which the hub's watch has yet to show"))
            }
            _ => Ok(()),
        }
    }

    /// The watch of a selected kind may have missed that the resource is back.
    fn check_not_selected_again(&self, store: &Store, confirmation: &Confirmation) -> Result<(), Denial> {
        let resource = self.on_hub();
        let is_selected = confirmation.selected_by.get(&resource).is_some_and(|objects| objects.contains(self.owner));
        if is_selected && !store.freshness.is_known_selected(self.owner, &resource) {
            return Err(self.waits("spec.select finds it again, which the hub's watch has yet to show"));
        }
        Ok(())
    }
}
