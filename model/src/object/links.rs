//! The order that each cluster has from one object, and what has come back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{ClusterHandle, Effect, FleetView, Start};
use crate::{
    fleet::Contact,
    hub::HubObject,
    identity::{ClusterName, Incarnation, ObjectId},
    intent::Intent,
    order::{Dispatch, History, Order, OrderId, Report, Urgency},
    status::Progress,
};

struct Link<A> {
    handle: ClusterHandle<A>,
    dispatch: Dispatch,
    report: Option<Arc<Report>>,
    /// The order that had been answered when all were held.
    held: Option<Arc<Order>>,
}

impl<A: Clone> Link<A> {
    fn give(&mut self, order: Arc<Order>, urgency: Urgency, last: &mut OrderId) -> Effect<A> {
        last.serial += 1;
        (self.dispatch.order, self.dispatch.urgency, self.dispatch.id, self.report) = (order, urgency, *last, None);
        Effect::Dispatch(self.handle.address.clone(), self.dispatch.clone())
    }
}

pub struct Links<A> {
    object: ObjectId,
    links: BTreeMap<ClusterName, Box<Link<A>>>,
    /// The clusters that have had an order from anyone, in this life or an earlier one.
    ordered: BTreeSet<ClusterName>,
    /// What is known of those.
    past: History,
    last: OrderId,
}

impl<A: Clone> Links<A> {
    pub fn new(object: &HubObject, incarnation: Incarnation, start: Start) -> Self {
        Self {
            object: object.id.clone(),
            links: BTreeMap::new(),
            ordered: Intent::of(&object.status).clusters,
            past: if start == Start::TakenOver { History::JustWritten } else { History::MayHoldCopies },
            last: OrderId { incarnation, serial: 0 },
        }
    }

    /// Someone else has written this intent, and may have acted on it.
    pub fn assume_ordered(&mut self, object: &HubObject) {
        self.ordered.extend(Intent::of(&object.status).clusters);
    }

    /// Works out the order of each cluster in the `stored` intent, and sends those that have changed.
    /// `first` is the urgency of an order that replaces none.
    pub fn sync(
        &mut self,
        order_for: impl Fn(&ClusterName) -> Option<Order>,
        stored: &Intent,
        fleet: &FleetView<A>,
        first: Urgency,
    ) -> Vec<Effect<A>> {
        let reached = &stored.clusters;
        self.ordered.retain(|name| reached.contains(name));
        let is_over = |name: &ClusterName, link: &mut Box<Link<A>>| {
            !reached.contains(name)
                || fleet.handles.get(name).is_none_or(|now| now.incarnation != link.handle.incarnation)
        };
        let mut effects: Vec<_> =
            self.links.extract_if(.., is_over).map(|(_, link)| Effect::Withdraw(link.handle.address)).collect();
        let mut last = Arc::<Order>::default();
        for (name, handle) in reached.iter().filter_map(|name| fleet.handles.get_key_value(name)) {
            let order = order_for(name).unwrap_or_default();
            // Most clusters get the same one.
            if !Arc::ptr_eq(&order.apply, &last.apply) || order != *last {
                last = order.into();
            }
            let order = last.clone();
            if let Some(link) = self.links.get_mut(name) {
                let after_outage = std::mem::replace(&mut link.handle.outages, handle.outages) != handle.outages;
                let held = link.held.take();
                let is_same = held.as_ref().unwrap_or(&link.dispatch.order).covers(&order, &stored.resources);
                if !is_same || after_outage || held.is_some() {
                    effects.push(link.give(
                        order,
                        if is_same { Urgency::Resync } else { Urgency::Edit },
                        &mut self.last,
                    ));
                }
                continue;
            }
            // A cluster that enters the intent with nothing to apply has a copy that someone else wrote.
            let is_untouched = self.ordered.insert(name.clone()) && !order.apply.is_empty();
            let (history, urgency) =
                if is_untouched { (History::Untouched, Urgency::Edit) } else { (self.past, first) };
            let dispatch =
                Dispatch { object: self.object.clone(), id: self.last, order: order.clone(), urgency, history };
            let link = self
                .links
                .entry(name.clone())
                .or_insert(Link { handle: handle.clone(), dispatch, report: None, held: None }.into());
            effects.push(link.give(order, urgency, &mut self.last));
        }
        effects
    }

    pub fn addresses(&self) -> impl Iterator<Item = &A> {
        self.links.values().map(|link| &link.handle.address)
    }

    pub fn orders(&self) -> impl Iterator<Item = (&ClusterName, OrderId, &Order)> {
        self.links.iter().map(|(name, link)| (name, link.dispatch.id, &*link.dispatch.order))
    }

    /// Stops every order, and keeps what each cluster has learned.
    pub fn hold_all(&mut self) -> Vec<Effect<A>> {
        let at_work = self.links.values_mut().filter(|link| !link.dispatch.order.is_empty());
        let hold = |link: &mut Box<Link<A>>| {
            link.held = link.report.is_some().then(|| link.dispatch.order.clone());
            link.give(Arc::default(), Urgency::Edit, &mut self.last)
        };
        at_work.map(hold).collect()
    }

    /// Returns whether this is the first answer to a resync, and found nothing to tell.
    pub fn reported(&mut self, cluster: &ClusterName, serial: u64, report: Arc<Report>) -> bool {
        let Some(link) = self.links.get_mut(cluster).filter(|link| link.dispatch.id.serial == serial) else {
            return false;
        };
        let is_blank = *report == Report::default();
        link.report.replace(report).is_none() && is_blank && link.dispatch.urgency == Urgency::Resync
    }

    /// A member that is known to be down is not waited for.
    pub fn any_unanswered(&self, urgency: Urgency, fleet: &FleetView<A>) -> bool {
        let is_open = |link: &Link<A>| {
            link.report.is_none() && link.dispatch.urgency == urgency && !link.dispatch.order.is_empty()
        };
        let is_lost = |name| matches!(fleet.health_of(name).0, Some(Contact::Lost { .. }));
        self.links.iter().any(|(name, link)| is_open(link) && !is_lost(name))
    }

    pub fn progress(&self) -> BTreeMap<ClusterName, Progress<'_>> {
        let links = self.links.iter();
        links
            .map(|(name, link)| match (&link.report, link.dispatch.urgency) {
                (Some(report), _) => (name.clone(), Progress::Reported(report)),
                (None, Urgency::Edit) => (name.clone(), Progress::Awaited),
                (None, Urgency::Resync) => (name.clone(), Progress::Resumed),
            })
            .collect()
    }
}
