//! The order that each cluster has from one object, and what has come back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use super::{ClusterHandle, Effect, FleetView, Start};
use crate::{
    failure::Reason,
    fleet::Contact,
    hub::HubObject,
    identity::{ClusterName, Incarnation, ObjectId},
    intent::Intent,
    interned::Interned,
    order::{Dispatch, History, Order, OrderId, Report, Urgency},
    status::Progress,
};

struct Link<A> {
    cluster: ClusterName,
    handle: ClusterHandle<A>,
    dispatch: Dispatch,
    report: Option<Arc<Report>>,
    held: Option<Box<Held>>,
}

/// An order that had been answered when all were held.
struct Held {
    order: Arc<Order>,
    report: Report,
    /// If the same order is given again by then, the report still counts. So an edit does not restart a soak.
    valid_until: Instant,
}

impl<A: Clone> Link<A> {
    /// Gives `order`, unless the cluster has it.
    fn update(
        &mut self,
        (order, stored): (&Arc<Order>, &Intent),
        outages: u64,
        last: &mut OrderId,
        now: Instant,
    ) -> Option<Effect<A>> {
        let after_outage = std::mem::replace(&mut self.handle.outages, outages) != outages;
        let held = self.held.take();
        let is_ahead = |report: &Report| report.failures.iter().any(|failure| failure.reason == Reason::MemberAhead);
        let may_have_caught_up =
            self.report.as_deref().is_some_and(is_ahead) && order.serial != self.dispatch.order.serial;
        if may_have_caught_up
            || !held
                .as_ref()
                .map_or(&self.dispatch.order, |held| &held.order)
                .covers(order, &stored.resources_on(&self.cluster))
        {
            return Some(self.give(order.clone(), Urgency::Edit, last));
        }
        let effect = (after_outage || held.is_some()).then(|| self.give(order.clone(), Urgency::Resync, last))?;
        self.report = held.filter(|held| !after_outage && now < held.valid_until).map(|held| held.report.into());
        Some(effect)
    }

    fn progress(&self) -> Progress<'_> {
        match (&self.report, self.dispatch.urgency) {
            (Some(report), _) => Progress::Reported(report),
            (None, Urgency::Edit) => Progress::Awaited,
            (None, Urgency::Resync) => Progress::Resumed,
        }
    }

    fn give(&mut self, order: Arc<Order>, urgency: Urgency, last: &mut OrderId) -> Effect<A> {
        last.serial += 1;
        (self.dispatch.order, self.dispatch.urgency, self.dispatch.id, self.report) = (order, urgency, *last, None);
        Effect::Dispatch(self.handle.address.clone(), self.dispatch.clone())
    }
}

pub struct Links<A> {
    object: ObjectId,
    /// Sorted by name. A map would take twice the room.
    links: Box<[Link<A>]>,
    /// The clusters that have had an order from anyone, in this life or an earlier one.
    ordered: Interned<BTreeSet<ClusterName>>,
    /// What is known of those.
    past: History,
    pub last: OrderId,
}

impl<A: Clone> Links<A> {
    pub fn new(object: &HubObject, incarnation: Incarnation, start: Start) -> Self {
        Self {
            object: object.id.clone(),
            links: Box::default(),
            ordered: Intent::of(&object.status).clusters.into(),
            past: if start == Start::TakenOver { History::JustWritten } else { History::MayHoldCopies },
            last: OrderId { incarnation, serial: 0 },
        }
    }

    /// Someone else has written this intent, and may have acted on it.
    pub fn assume_ordered(&mut self, object: &HubObject) {
        self.ordered = (&*self.ordered | &Intent::of(&object.status).clusters).into();
    }

    /// Works out the order of each cluster in the `stored` intent, and sends those that have changed.
    /// `first` is the urgency of an order that replaces none.
    pub fn sync(
        &mut self,
        order_for: impl Fn(&ClusterName) -> Option<Order>,
        stored: &Intent,
        fleet: &FleetView<A>,
        first: Urgency,
        now: Instant,
    ) -> Vec<Effect<A>> {
        let (reached, mut last) = (&stored.clusters, Arc::<Order>::default());
        let orders = reached.iter().filter_map(|name| fleet.handles.get_key_value(name)).map(|(name, handle)| {
            let order = order_for(name).unwrap_or_default();
            // Most clusters get the same one.
            if !Arc::ptr_eq(&order.apply, &last.apply) || order != *last {
                last = order.into();
            }
            (name, handle, last.clone())
        });
        let orders = Vec::from_iter(orders);
        let goes_on = |link: &Link<A>| {
            reached.contains(&link.cluster)
                && fleet.handles.get(&link.cluster).is_some_and(|now| now.incarnation == link.handle.incarnation)
        };
        let (kept, over): (Vec<_>, Vec<_>) = std::mem::take(&mut self.links).into_iter().partition(goes_on);
        let mut effects = Vec::from_iter(over.into_iter().map(|link| Effect::Withdraw(link.handle.address)));
        let (mut kept, mut links) = (kept.into_iter().peekable(), Vec::with_capacity(orders.len()));
        for (name, handle, order) in orders {
            if let Some(mut link) = kept.next_if(|link| link.cluster == *name) {
                effects.extend(link.update((&order, stored), handle.outages, &mut self.last, now));
                links.push(link);
            } else {
                let mut link = self.new_link(name, handle, &order, first);
                effects.push(link.give(order, link.dispatch.urgency, &mut self.last));
                links.push(link);
            }
        }
        let ordered =
            || reached.iter().filter(|name| fleet.handles.contains_key(*name) || self.ordered.contains(*name));
        if !ordered().eq(&*self.ordered) {
            self.ordered = BTreeSet::from_iter(ordered().cloned()).into();
        }
        self.links = links.into();
        effects
    }

    fn new_link(
        &self,
        cluster: &ClusterName,
        handle: &ClusterHandle<A>,
        order: &Arc<Order>,
        first: Urgency,
    ) -> Link<A> {
        // A cluster that enters the intent with nothing to apply has a copy that someone else wrote.
        let is_untouched = !self.ordered.contains(cluster) && !order.apply.is_empty();
        let (history, urgency) = if is_untouched { (History::Untouched, Urgency::Edit) } else { (self.past, first) };
        let dispatch = Dispatch { object: self.object.clone(), id: self.last, order: order.clone(), urgency, history };
        Link { cluster: cluster.clone(), handle: handle.clone(), dispatch, report: None, held: None }
    }

    pub fn addresses(&self) -> impl Iterator<Item = &A> {
        self.links.iter().map(|link| &link.handle.address)
    }

    pub fn orders(&self) -> impl Iterator<Item = (&ClusterName, OrderId, &Order)> {
        self.links.iter().map(|link| (&link.cluster, link.dispatch.id, &*link.dispatch.order))
    }

    /// Stops every order, and keeps what each cluster has learned.
    pub fn hold_all(&mut self, valid_until: Instant) -> Vec<Effect<A>> {
        let at_work = self.links.iter_mut().filter(|link| !link.dispatch.order.is_empty());
        let hold = |link: &mut Link<A>| {
            let order = link.dispatch.order.clone();
            // A copy that was gone may be handed to this object meanwhile.
            let report = link.report.take().map(|report| Arc::unwrap_or_clone(report).without_absences());
            link.held = report.map(|report| Held { order, report, valid_until }.into());
            link.give(Arc::default(), Urgency::Edit, &mut self.last)
        };
        at_work.map(hold).collect()
    }

    /// Returns whether this is the first answer to a resync, and found nothing to tell.
    pub fn reported(&mut self, cluster: &ClusterName, serial: u64, report: Arc<Report>) -> bool {
        let place = self.links.binary_search_by_key(&cluster, |link| &link.cluster);
        let Some(link) =
            place.ok().map(|place| &mut self.links[place]).filter(|link| link.dispatch.id.serial == serial)
        else {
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
        self.links.iter().any(|link| is_open(link) && !is_lost(&link.cluster))
    }

    pub fn progress(&self) -> BTreeMap<ClusterName, Progress<'_>> {
        self.links.iter().map(|link| (link.cluster.clone(), link.progress())).collect()
    }
}
