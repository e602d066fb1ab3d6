//! The order that each cluster has from one object, and what has come back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetsync_model::{
    fleet::Contact,
    hub::HubObject,
    identity::{ClusterName, Incarnation, ObjectId},
    intent::Intent,
    order::{Dispatch, History, Order, OrderId, Report, Urgency},
    status::Progress,
};

use super::Start;
use crate::{
    messages::{ClusterHandle, ClusterMessage, FleetView, ObjectMessage},
    supervision::Address,
};

struct Link {
    handle: ClusterHandle,
    dispatch: Dispatch,
    report: Option<Arc<Report>>,
}

impl Link {
    fn replace_order(&mut self, order: Arc<Order>, urgency: Urgency, serials: &mut u64) {
        *serials += 1;
        (self.dispatch.order, self.dispatch.urgency, self.dispatch.id.serial) = (order, urgency, *serials);
        self.report = None;
    }

    fn send(&self, reply_to: &Address<ObjectMessage>) {
        self.handle.address.send(ClusterMessage::Dispatch(self.dispatch.clone(), reply_to.clone()));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.handle.address.send(ClusterMessage::Withdraw(self.dispatch.object.clone(), self.dispatch.id.incarnation));
    }
}

pub struct Links {
    object: ObjectId,
    incarnation: Incarnation,
    address: Address<ObjectMessage>,
    links: BTreeMap<ClusterName, Box<Link>>,
    /// The clusters that have had an order from anyone, in this life or an earlier one.
    ordered: BTreeSet<ClusterName>,
    /// What is known of those.
    past: History,
    serials: u64,
}

impl Links {
    pub fn new(object: &HubObject, incarnation: Incarnation, address: Address<ObjectMessage>, start: Start) -> Self {
        let ordered = Intent::of(&object.status).clusters;
        Self {
            object: object.id.clone(),
            incarnation,
            address,
            links: BTreeMap::new(),
            ordered,
            past: if start == Start::TakenOver { History::JustWritten } else { History::MayHoldCopies },
            serials: 0,
        }
    }

    /// Works out the order of each cluster in the `stored` intent, and returns the clusters whose order is to be sent.
    /// `first` is the urgency of an order that replaces none.
    pub fn sync(
        &mut self,
        order_for: impl Fn(&ClusterName) -> Option<Order>,
        stored: &Intent,
        fleet: &FleetView,
        first: Urgency,
    ) -> Vec<ClusterName> {
        let (reached, mut changed) = (&stored.clusters, Vec::new());
        self.ordered.retain(|name| reached.contains(name));
        self.links.retain(|name, link| {
            reached.contains(name)
                && fleet.handles.get(name).is_some_and(|handle| handle.incarnation == link.handle.incarnation)
        });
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
                let is_same = link.dispatch.order.covers(&order, &stored.resources);
                if !is_same || after_outage {
                    link.replace_order(order, if is_same { Urgency::Resync } else { Urgency::Edit }, &mut self.serials);
                    changed.push(name.clone());
                }
                continue;
            }
            // A cluster that enters the intent with nothing to apply has a copy that someone else wrote.
            let is_untouched = self.ordered.insert(name.clone()) && !order.apply.is_empty();
            let (history, urgency) =
                if is_untouched { (History::Untouched, Urgency::Edit) } else { (self.past, first) };
            let dispatch = Dispatch {
                object: self.object.clone(),
                id: OrderId { incarnation: self.incarnation, serial: 0 },
                order: order.clone(),
                urgency,
                history,
            };
            let mut link = Link { handle: handle.clone(), dispatch, report: None };
            link.replace_order(order, urgency, &mut self.serials);
            self.links.insert(name.clone(), link.into());
            changed.push(name.clone());
        }
        changed
    }

    pub fn send(&self, clusters: &[ClusterName]) {
        clusters.iter().filter_map(|name| self.links.get(name)).for_each(|link| link.send(&self.address));
    }

    pub fn orders(&self) -> impl Iterator<Item = (&ClusterName, OrderId, &Order)> {
        self.links.iter().map(|(name, link)| (name, link.dispatch.id, &*link.dispatch.order))
    }

    /// Stops every order, and keeps what each cluster has learned.
    pub fn hold_all(&mut self) {
        for link in self.links.values_mut().filter(|link| !link.dispatch.order.is_empty()) {
            link.replace_order(Arc::default(), Urgency::Edit, &mut self.serials);
            link.send(&self.address);
        }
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
    pub fn any_unanswered(&self, urgency: Urgency, fleet: &FleetView) -> bool {
        let is_open =
            |link: &Link| link.report.is_none() && link.dispatch.urgency == urgency && !link.dispatch.order.is_empty();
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
