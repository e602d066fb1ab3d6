//! One federated object's state machine. Events come in, and effects go out.
//!
//! A step has two halves: [`State::give_orders`] to the clusters, and then [`State::write_hub`]. A cluster gets an
//! order only when the finalizer, and an intent that covers the order, are sure to be on the hub.

mod hub_writes;
mod links;
mod reporting;
mod status_back;
#[cfg(test)]
mod tests;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use hub_writes::{Finalization, HubRequest};
pub use hub_writes::{Leftovers, Write, WriteError};
use links::Links;
use reporting::{Reporting, Turn};
pub use view::{ClusterHandle, FleetView, HubWatch, Unread};

use crate::{
    config::Config,
    dependencies,
    dialect::Dialect,
    fleet::Contact,
    hub::{HubObject, Record},
    identity::{ClusterName, Incarnation, is_older},
    intent::Intent,
    order::{Dispatch, Order, Report, Urgency},
    pacing::{Backoff, Now},
    plan::Plan,
    serial,
    shard::Duty,
    status::Progress,
    store::{Basis, Store},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Fresh,
    /// The last life may have written something that the watch has yet to show.
    Rebuilt,
    /// Another shard has had it, and may still have a write in flight.
    TakenOver,
}

pub enum Event<A> {
    Changed(Arc<HubObject>),
    /// Unlike a watch, a list may go back in time: the hub may have been restored from a backup.
    Listed(Arc<HubObject>),
    FleetChanged(Arc<FleetView<A>>),
    /// Something else that its plan reads has changed, such as an object that it depends on.
    InputsChanged,
    /// The cluster holds a copy that no order accounts for.
    CopySeen(ClusterName),
    /// With the serial number of the order that it answers.
    Reported(ClusterName, u64, Arc<Report>),
    TurnGranted,
    Written(Result<Arc<HubObject>, WriteError>),
    /// Whether the object's CRD is being deleted.
    DefinitionRead(Result<bool, WriteError>),
}

pub enum Effect<A> {
    Dispatch(A, Dispatch),
    /// Drop the order, and leave the copies as they are.
    Withdraw(A),
    Write(Write),
    ReadDefinition,
    /// A write that only reports waits until the hub has room.
    AskForTurn,
    Step,
    StepAt(Instant),
    /// A request to the hub has failed, and is made again at that time.
    Retrying(WriteError, Instant),
    /// A tombstone's work is done.
    End,
}

/// What a decision reads besides the object's own state.
pub struct Context<'a> {
    pub config: &'a Config,
    pub dialect: &'a dyn Dialect,
    pub store: &'a Mutex<Store>,
    /// Whether members are still being connected, as after a restart.
    pub is_connecting: bool,
    pub now: Now,
}

pub enum Planned {
    Ready(Box<Plan>),
    /// It takes a while. The orders stand meanwhile, unless the spec has changed.
    Soon(Content),
    /// What the object wants is not known, so no order may stand.
    Unknown,
}

/// How what is being planned stands to what the stored status speaks of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Same,
    Changed,
}

/// What the stored status is worth when there is no plan.
#[derive(PartialEq)]
enum Stored {
    Unchecked,
    /// All is well and on record, so the status says all that the plan would.
    AtRest,
    /// The plan for changed content is on its way, so a stored `Ready` is not true.
    Overtaken,
}

/// `A` is the address of a cluster's actor.
pub struct State<A> {
    pub object: Arc<HubObject>,
    pub fleet: Arc<FleetView<A>>,
    /// `None` when what it was made from has changed, and at rest.
    pub plan: Option<Box<Plan>>,
    /// After a list, what else was read from the hub may be from before a restore.
    pub times_listed: u32,
    /// It is being deleted, and only its leftovers on the hub hold the finalizer.
    pub has_no_copies: bool,
    /// The highest that an order has had. The status may not have it yet.
    serial_offset: u32,
    basis: Basis,
    stored: Stored,
    links: Links<A>,
    copies_seen: BTreeSet<ClusterName>,
    /// Until the object has been read again, nothing is decided from it.
    must_reread: bool,
    finalization: Finalization,
    request: HubRequest,
    /// The intent of a status write whose outcome is not known yet.
    unsure_intent: Option<Box<Intent>>,
    backoff: Backoff,
    reporting: Reporting,
}

impl<A: Clone> State<A> {
    pub fn new(object: Arc<HubObject>, fleet: Arc<FleetView<A>>, incarnation: Incarnation, start: Start) -> Self {
        Self {
            links: Links::new(&object, incarnation, start),
            object,
            fleet,
            plan: None,
            times_listed: 0,
            has_no_copies: false,
            serial_offset: 0,
            basis: Basis::default(),
            stored: Stored::Unchecked,
            copies_seen: BTreeSet::new(),
            must_reread: start != Start::Fresh,
            finalization: Finalization::Unchecked,
            request: HubRequest::Idle,
            unsure_intent: None,
            backoff: Backoff::default(),
            reporting: Reporting::default(),
        }
    }

    /// Takes note of an event. Most lead to a step, which comes after whatever else is waiting.
    pub fn handle(&mut self, event: Event<A>, context: &Context<'_>) -> Vec<Effect<A>> {
        let mut effects = Vec::new();
        match event {
            Event::Changed(object) => {
                let before = self.object.clone();
                self.accept_if_newer(object);
                // The echo of our own write.
                if before.metadata.resource_version == self.object.metadata.resource_version {
                    return effects;
                }
            }
            Event::Listed(object) => {
                let is_back = matches!(self.request, HubRequest::Finished);
                if is_back {
                    self.request = HubRequest::Idle;
                }
                self.must_reread |=
                    is_back || is_older(&object.metadata.resource_version, &self.object.metadata.resource_version);
                self.accept_if_newer(object);
                (self.plan, self.times_listed) = (None, self.times_listed.wrapping_add(1));
            }
            Event::InputsChanged => self.plan = None,
            Event::CopySeen(cluster) => _ = self.copies_seen.insert(cluster),
            Event::FleetChanged(fleet) => {
                let before = std::mem::replace(&mut self.fleet, fleet);
                if !self.is_concerned_by_change_from(&before) {
                    return effects;
                }
                self.plan = None;
            }
            Event::Reported(cluster, serial, report) => {
                return Vec::from_iter(self.reported(&cluster, serial, report, context));
            }
            Event::TurnGranted => self.reporting.turn = Turn::Granted,
            Event::Written(outcome) => effects.extend(self.written(outcome, context)),
            Event::DefinitionRead(outcome) => effects.extend(self.definition_read(outcome, context)),
        }
        effects.push(Effect::Step);
        effects
    }

    /// The first half of a step. `plan` is called if there is no current plan.
    pub fn give_orders(&mut self, plan: impl FnOnce(&Self) -> Planned, context: &Context<'_>) -> Vec<Effect<A>> {
        self.stored = Stored::Unchecked;
        let one_read_later = context.now.instant + context.config.hub.timeout.0;
        if self.must_hold_orders(context) {
            return self.links.hold_all(one_read_later);
        }
        let is_seen = self.object.status.observed_generation == self.object.metadata.generation;
        self.plan.take_if(|plan| plan.expires.is_some_and(|end| end <= context.now.wall));
        let plan = match self.plan.take() {
            Some(plan) => plan,
            None => {
                self.basis = Basis {
                    resource_version: self.object.metadata.resource_version.clone(),
                    fleet_version: self.fleet.version,
                    inputs_version: context.store.lock().freshness.inputs_version(&self.object.id),
                };
                match plan(self) {
                    Planned::Ready(mut plan) => {
                        let stored = &self.object.status;
                        let is_new =
                            plan.revision.is_some() && stored.revision.is_some() && !plan.has_content_of(stored);
                        self.serial_offset =
                            self.serial_offset.max(serial::next_offset(&self.object, is_new, context.now.wall));
                        plan.serial_offset = self.serial_offset;
                        plan
                    }
                    Planned::Soon(content) if is_seen => {
                        self.stored = if content == Content::Changed { Stored::Overtaken } else { Stored::Unchecked };
                        return Vec::new();
                    }
                    Planned::Soon(_) | Planned::Unknown => return self.links.hold_all(one_read_later),
                }
            }
        };
        let (stored, durable) = (&self.object.status, self.durable_intent());
        let serial = serial::of(&self.object, plan.serial_offset);
        let order_for = |name: &_| {
            let order = plan.order(&self.fleet.members.get(name)?.facts, &durable, stored, &context.config.brake)?;
            Some(Order { serial, ..order })
        };
        let first = if is_seen && plan.has_content_of(stored) { Urgency::Resync } else { Urgency::Edit };
        let mut effects = self.links.sync(order_for, &Intent::of(stored), &self.fleet, first, context.now.instant);
        // The store hears of the orders before the clusters do, since they ask it before each removal.
        let (basis, orders) = (self.basis.clone(), self.links.orders());
        context.store.lock().record_orders(&self.object.id, (&plan, basis), orders, context.now.instant);
        effects.extend(plan.expires.map(|end| Effect::StepAt(context.now.instant_of(end))));
        self.plan = Some(plan);
        effects
    }

    fn must_hold_orders(&self, context: &Context<'_>) -> bool {
        let has_dependencies = dependencies::of(&self.object).next().is_some();
        self.must_reread
            || self.has_left_shard(context)
            || (self.object.is_deleting() && !self.is_deleted_by_user())
            || (has_dependencies && context.store.lock().evictions.is_partial)
    }

    /// A read can show this before the watch does, which then ends the actor.
    fn has_left_shard(&self, context: &Context<'_>) -> bool {
        context.config.hub.shard.duty(&self.object) != Duty::Run
    }

    /// What is known of each cluster's order.
    pub fn progress(&self) -> BTreeMap<ClusterName, Progress<'_>> {
        self.links.progress()
    }

    pub fn incarnation(&self) -> Incarnation {
        self.links.last.incarnation
    }

    /// The actors that hold an order, which has to be withdrawn when this one ends.
    pub fn clusters(&self) -> impl Iterator<Item = &A> {
        self.links.addresses()
    }

    /// It is at rest, or in the queue of those that only report.
    pub fn needs_no_plan(&self) -> bool {
        self.stored == Stored::AtRest || self.reporting.turn == Turn::Awaited
    }

    /// Whether it is living, has its finalizer, and is as the hub has it.
    pub fn is_established(&self) -> bool {
        self.object.has_finalizer() && !self.object.is_deleting() && !self.must_reread
    }

    /// Ignores the echo of a version that one of our own writes has already replaced. One that is in doubt outranks none.
    fn accept_if_newer(&mut self, object: Arc<HubObject>) {
        if self.must_reread || !is_older(&object.metadata.resource_version, &self.object.metadata.resource_version) {
            self.accept(object);
        }
    }

    fn accept(&mut self, mut object: Arc<HubObject>) {
        HubObject::keep_first_intent(&mut object, &self.object);
        let (old, new) = (&self.object.metadata, &object.metadata);
        if old.resource_version != new.resource_version {
            // A write names its version, so one whose outcome is unknown has landed by now or never will.
            (self.unsure_intent, self.plan) = (None, None);
        }
        if is_older(&new.resource_version, &old.resource_version) {
            // The hub was restored, perhaps to a moment of the deletion when copies were left.
            (self.serial_offset, self.has_no_copies) = (0, false);
        }
        if old.generation != new.generation {
            self.reporting.start_over();
            if matches!(self.request, HubRequest::BackingOff(_)) {
                self.request = HubRequest::Idle;
            }
        }
        if !object.is_deleting() {
            (self.finalization, self.has_no_copies) = (Finalization::Unchecked, false);
        }
        self.object = object;
    }

    /// The intent that is sure to be on the hub.
    fn durable_intent(&self) -> Intent {
        if !self.object.has_finalizer() || self.object.record == Record::LacksIntent {
            return Intent::default();
        }
        let mut intent = Intent::of(&self.object.status);
        self.unsure_intent.iter().for_each(|next| intent.narrow_to(next));
        intent
    }

    /// The health of a member that it is not on matters only to an object that could be moved there.
    fn is_concerned_by_change_from(&self, before: &FleetView<A>) -> bool {
        let is_fixed = self.object.id.kind.is_native()
            && self.object.spec.as_ref().is_ok_and(|spec| !spec.placement.follows_health());
        if !is_fixed || before.version != self.fleet.version || (self.plan.is_none() && self.stored != Stored::AtRest) {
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
}
