//! The Supervisor's cluster children, and the view of the fleet that it publishes.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetsync_model::{
    api::OnLeave,
    failure::MemberReason,
    fleet::{Contact, Facts, Member},
    hub::MemberRecord,
    identity::{ClusterName, Incarnation},
    notice,
    roster::{Listed, Roster},
    status::{Learned, MemberVerdict},
    tenancy::{self, Namespaces},
};
use tracing::Instrument;

use super::{ChildId, Federation, FederationEvent, federation::PARKED};
use crate::{
    clock,
    cluster::ClusterActor,
    messages::{ClusterHandle, ClusterMessage, FleetView, ObjectMessage},
    metrics::MemberMeters,
    supervision::drive,
    task::{self, Task},
};

/// Each view makes the objects plan again, so in a large fleet the members' changes of health are told together.
const PAUSE_PER_PAIR: Duration = Duration::from_micros(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Making a view takes about a tenth of this, so members that join in a stream leave the Supervisor time for the rest.
const PAUSE_PER_MEMBER: Duration = Duration::from_micros(20);

/// Past this, every object is woken to let go of its old view, which bounds their memory.
const MAX_VIEWS: usize = 32;

pub struct Entry {
    pub record: Arc<MemberRecord>,
    facts: Arc<Facts>,
    contact: Contact,
    /// Its actor has made sure that its copies are to go.
    is_leaving: bool,
    pub handle: Option<ClusterHandle>,
    pub meters: Arc<MemberMeters>,
}

fn parked(record: &MemberRecord) -> MemberVerdict {
    MemberVerdict::new(&record.status.conditions, MemberReason::ActorParked, PARKED, clock::wall())
}

impl Federation {
    pub(super) fn members_listed(&mut self, records: Vec<MemberRecord>) {
        let listed: BTreeSet<_> = records.iter().map(|record| record.metadata.name.as_str()).collect();
        let left: Vec<_> = self.members.keys().filter(|name| !listed.contains(name.as_str())).cloned().collect();
        left.iter().for_each(|name| self.member_deleted(name));
        // Before any actor starts, so that a duplicate cannot take an identity by being probed first.
        for record in records.iter().filter(|record| !self.members.contains_key(record.metadata.name.as_str())) {
            self.pin(record);
        }
        records.into_iter().for_each(|record| self.member_changed(record.into()));
        if self.fleet().is_none() {
            self.publish_fleet();
            self.update_roster(Roster::start_waiting);
        }
    }

    fn pin(&self, record: &MemberRecord) {
        if let Some(cluster_id) = &record.status.cluster_id {
            // The loser's own probe tells it so.
            _ = self.services.store.lock().pin_identity(cluster_id, &record.metadata.name.as_str().into());
        }
    }

    fn facts(&self, record: &MemberRecord) -> Arc<Facts> {
        let facts = tenancy::facts(
            record,
            &self.services.config.tenancy,
            self.namespaces.as_ref().unwrap_or(&Namespaces::new()),
        );
        let entry = self.members.get(&facts.name).filter(|entry| entry.record.metadata.uid == record.metadata.uid);
        Facts { leaving: facts.leaving && entry.is_some_and(|entry| entry.is_leaving), ..facts }.into()
    }

    pub(super) fn namespaces_changed(&mut self, namespaces: Namespaces) {
        let is_first = self.namespaces.replace(namespaces).is_none();
        let outdated = self.members.values().filter(|entry| entry.facts != self.facts(&entry.record));
        for record in outdated.map(|entry| entry.record.clone()).collect::<Vec<_>>() {
            self.member_changed(record);
        }
        if is_first && self.fleet().is_some() {
            self.publish_fleet();
            self.update_roster(Roster::start_waiting);
        }
    }

    /// Its actor asks again until it hears back, which it does only once every object is counted.
    pub(super) fn member_leaving(&mut self, name: &ClusterName, from: Incarnation) {
        let is_counted = self.listed() == Listed::Everything && self.unread.0.is_empty();
        let entry = self
            .members
            .get_mut(name)
            .filter(|entry| entry.handle.as_ref().is_some_and(|handle| handle.incarnation == from));
        if let Some(entry) = entry.filter(|_| is_counted) {
            entry.is_leaving = true;
            let record = entry.record.clone();
            self.member_changed(record);
        }
    }

    pub(super) fn member_changed(&mut self, record: Arc<MemberRecord>) {
        let facts = self.facts(&record);
        let name = facts.name.clone();
        let id = ChildId::Cluster(name.clone());
        if self.members.get(&name).is_some_and(|entry| entry.record.metadata.uid != record.metadata.uid) {
            self.metrics.member(&name).ready.set(0);
            self.member_deleted(&name);
        }
        self.services.store.lock().members.insert(name.clone(), facts.clone());
        let Some(entry) = self.members.get_mut(&name) else {
            self.pin(&record);
            let meters = self.metrics.member(&name);
            let entry = Entry { record, facts, contact: Contact::NotProbed, is_leaving: false, handle: None, meters };
            self.members.insert(name.clone(), entry);
            self.fleet_changed();
            return self.start_member(&name);
        };
        if let Some(notify) = self.notify.as_ref().filter(|_| self.services.keeps_members()) {
            notice::of_member(&entry.record, &record).into_iter().for_each(&**notify);
        }
        let edited = entry.record.metadata.generation != record.metadata.generation;
        // Only a record that was unreadable gains a template. The orders that its actor holds lack it.
        let remapped = entry.facts.namespace_template != facts.namespace_template;
        let is_news = entry.facts != facts || entry.record.departure() != record.departure();
        (entry.record, entry.facts) = (record.clone(), facts.clone());
        if is_news {
            self.fleet_changed();
        }
        if edited {
            self.watch_credentials();
        }
        match self.members.get(&name).and_then(|entry| entry.handle.as_ref()) {
            Some(_) if remapped => self.rebuild(&id),
            Some(handle) => handle.address.send(ClusterMessage::RecordChanged(record, facts)),
            None if edited => self.rebuild(&id),
            None => self.announce_if_parked(&id),
        }
    }

    pub(super) fn member_deleted(&mut self, name: &ClusterName) {
        self.remove(&ChildId::Cluster(name.clone()));
        self.members.remove(name);
        self.services.tunnels.as_ref().inspect(|tunnels| tunnels.revoke(name));
        self.services.store.lock().forget_member(name);
        self.fleet_changed();
    }

    /// From now on, no plan that was made before permits a removal.
    pub(super) fn fleet_changed(&mut self) {
        self.services.store.lock().freshness.fleet_changed();
        self.publish_soon();
    }

    fn publish_soon(&mut self) {
        self.address.send_by(self.next_view, &mut self.publication, FederationEvent::PublishFleet);
    }

    pub(super) fn start_member(&mut self, name: &ClusterName) {
        let Some(entry) = self.members.get_mut(name) else { return };
        let id = ChildId::Cluster(name.clone());
        let (services, to, record, facts) =
            (self.services.clone(), self.address.clone(), entry.record.clone(), entry.facts.clone());
        let (name, meters) = (name.clone(), entry.meters.clone());
        let (address, incarnation) =
            self.tree.start(id, meters.mailbox.clone(), ChildId::span, move |inbox, incarnation| {
                let tell = Arc::new(move |news| to.send(FederationEvent::FromMember(name.clone(), incarnation, news)));
                drive(ClusterActor::new(services, meters, tell, inbox.address(), record, facts), inbox)
            });
        entry.handle = Some(ClusterHandle { address, incarnation, outages: 0 });
        self.publish_soon();
    }

    pub(super) fn health_changed(&mut self, name: &ClusterName, from: Incarnation, contact: Contact, outages: u64) {
        if let Some(entry) = self.members.get_mut(name)
            && let Some(handle) = entry.handle.as_mut().filter(|handle| handle.incarnation == from)
        {
            entry.meters.ready.set(i64::from(contact == Contact::Ready));
            (entry.contact, handle.outages) = (contact, outages);
            self.address.send_by(self.next_health_news, &mut self.publication, FederationEvent::PublishFleet);
        }
    }

    pub(super) fn member_actor_failed(&mut self, name: &ClusterName) {
        let Some(entry) = self.members.get_mut(name) else { return };
        entry.handle = None;
        if self.tree.is_parked(&ChildId::Cluster(name.clone())) {
            entry.contact = parked(&entry.record).contact();
        } else if entry.contact == Contact::Ready {
            entry.contact = Contact::NotProbed;
        }
        entry.meters.ready.set(0);
        self.publish_soon();
    }

    pub(super) fn announce_parked_member(&self, name: &ClusterName) -> Option<Task<()>> {
        let (hub, record) = (self.services.hub.clone(), self.members.get(name)?.record.clone());
        let status = hub
            .dialect
            .member_status(&record, &parked(&record), &Learned::default())
            .filter(|_| self.services.keeps_members())?;
        let write = async move {
            if let Err(error) = hub.set_member_status(&record, &status).await {
                tracing::warn!(%error, "cannot write the status");
            }
        };
        Some(task::spawn(write.in_current_span()))
    }

    pub(super) fn publish_fleet(&mut self) {
        let (unread, version) = (self.unread.clone(), self.services.store.lock().freshness.fleet_version());
        let mut view = FleetView::new(Default::default(), Default::default(), unread, version);
        self.watch_credentials();
        for (name, entry) in self.members.iter().filter(|(_, entry)| entry.record.departure() != Some(OnLeave::Orphan))
        {
            view.members.insert(name.clone(), Member { facts: entry.facts.clone(), contact: entry.contact.clone() });
            view.handles.extend(entry.handle.clone().map(|handle| (name.clone(), handle)));
        }
        let pairs = u32::try_from(self.roster.objects().len() * self.members.len()).unwrap_or(u32::MAX);
        self.next_view = clock::instant() + PAUSE_PER_MEMBER * u32::try_from(self.members.len()).unwrap_or(u32::MAX);
        self.next_health_news = self.next_view + (PAUSE_PER_PAIR * pairs).min(LONGEST_PAUSE);
        let view = Arc::new(view);
        let before = self.object_services.fleet.lock().replace(view.clone());
        self.views.retain(|view| view.strong_count() > 0);
        self.views.push(Arc::downgrade(&view));
        let before = before.filter(|_| self.views.len() <= MAX_VIEWS);
        let relabelled = before.as_deref().and_then(|before| view.relabelled_since(before));
        for id in self.roster.concerned_by_fleet(relabelled.as_ref(), &self.services.store) {
            self.tell(&id, ObjectMessage::FleetPublished);
        }
    }
}
