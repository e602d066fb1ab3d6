//! Brings an ObjectActor's plan up to date, and gives the clusters their orders.

use std::{collections::BTreeSet, time::Instant};

use fleetsync_model::{
    fleet::Contact,
    intent::Intent,
    order::Urgency,
    plan::{Life, Plan, Planner, Situation, await_dependencies},
    store::Basis,
};
use k8s_openapi::jiff::Timestamp;

use super::{Definition, ObjectActor};
use crate::messages::{FleetView, ObjectMessage};

impl ObjectActor {
    /// The health of a member that it is not on matters only to an object that could be moved there.
    pub(super) fn is_concerned_by_change_from(&self, before: &FleetView) -> bool {
        let is_fixed =
            self.object.kubefed.is_none() && self.object.spec.as_ref().is_ok_and(|spec| spec.placement.pick.is_none());
        if !is_fixed || before.version != self.fleet.version || (self.plan.is_none() && !self.is_at_rest) {
            return true;
        }
        let mut own = self
            .plan
            .iter()
            .flat_map(|plan| plan.selected.keys())
            .chain(self.object.status.clusters.iter().map(|entry| &entry.name));
        // After a restart, a member's first answer only confirms a status that says all is well.
        let is_well = self.object.is_ready();
        own.any(|name| match (before.health_of(name), self.fleet.health_of(name)) {
            ((Some(Contact::NotProbed), was), (Some(Contact::Ready), is)) if is_well => was != is,
            (was, is) => was != is,
        })
    }

    fn make_plan(&mut self, now: Timestamp) -> Option<Plan> {
        if self.object.kubefed.is_some() {
            return self.plan_for_kubefed();
        }
        let (object, store) = (&self.object, &self.shared.store);
        let (spec, nothing) = (object.spec.as_ref().ok()?, Ok(Default::default()));
        // Deleting needs only the inventory.
        let (life, selection) = if object.is_deleting() {
            (Life::Deleting, &nothing)
        } else {
            (Life::Living, self.selecting.result.as_ref()?)
        };
        let selected = selection.as_ref().map(|selection| &selection.selected);
        self.planner.get_or_insert_with(|| Planner::staged(&object.id, spec.clone(), selected).into());
        if self.lacks_revisions() {
            return None;
        }
        if let (Life::Living, Ok(selected)) = (life, selected) {
            let revisions = self.archiving.known.values().flatten();
            let needed: BTreeSet<_> = revisions.flat_map(|revision| revision.unselected_secrets(selected)).collect();
            if needed.iter().any(|id| !selected.earlier_secrets.contains_key(id)) {
                if std::mem::replace(&mut self.selecting.earlier_secrets, needed) != self.selecting.earlier_secrets {
                    self.address.send(ObjectMessage::Step);
                }
                return None;
            }
        }
        let planner = self.planner.as_mut()?;
        self.archiving.known.iter().for_each(|(id, revision)| planner.learn(id, revision.as_ref()));
        let mut plan = planner.plan(Situation { fleet: &self.fleet.members, life, stored: &object.status, now });
        plan.unread = self.fleet.unread.concerning(&object.id).cloned();
        if life == Life::Living && (!spec.select.is_empty() || spec.rollout.is_some()) && plan.defect().is_none() {
            let retained = object.status.inventory.iter().filter(|id| plan.retains(id));
            store.lock().set_listed(
                &object.id,
                object.metadata.generation,
                &plan.listed.iter().chain(retained).cloned().collect(),
            );
        }
        await_dependencies(&mut plan, object, |id| store.lock().get(id).cloned());
        Some(plan)
    }

    pub(super) fn dispatch(&mut self) {
        if self.object.is_deleting() && self.definition != Definition::Present {
            return self.links.hold_all();
        }
        let now = Timestamp::now();
        if self.plan.as_ref().is_none_or(|plan| plan.expires.is_some_and(|end| end <= now)) {
            self.basis = Basis {
                resource_version: self.object.metadata.resource_version.clone(),
                fleet_version: self.fleet.version,
                inputs_version: self.shared.store.lock().freshness.inputs_version(&self.object.id),
            };
            self.plan = self.make_plan(now).map(Box::new);
        }
        let durable = self.durable_intent();
        let Some(plan) = &self.plan else {
            // Reading a revision takes a moment, and the orders that stand are still right unless the spec has changed.
            let is_seen = self.object.status.observed_generation == self.object.metadata.generation;
            if !(is_seen && self.lacks_revisions()) {
                self.links.hold_all();
            }
            return;
        };
        if let Some(end) = plan.expires {
            self.expiry.fire_by(
                Instant::now() + end.duration_since(now).unsigned_abs(),
                &self.address,
                ObjectMessage::Step,
            );
        }
        let (stored, brake) = (&self.object.status, &self.shared.config.brake);
        let is_seen = stored.observed_generation == self.object.metadata.generation && plan.has_content_of(stored);
        let order_for = |name: &_| plan.order(&self.fleet.members.get(name)?.facts, &durable, stored, brake);
        let first = if is_seen { Urgency::Resync } else { Urgency::Edit };
        // The store hears of the orders first, since a cluster asks it before each removal.
        let changed = self.links.sync(order_for, &Intent::of(stored), &self.fleet, first);
        let selections = || self.selecting.result.iter().flatten();
        let is_selected = |id: &_| selections().any(|selection| selection.sources.contains_key(id));
        let (basis, orders) = (self.basis.clone(), self.links.orders());
        self.shared.store.lock().freshness.planned(&self.object.id, basis, orders, is_selected, Instant::now());
        self.links.send(&changed);
    }
}
