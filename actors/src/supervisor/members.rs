//! The Supervisor's cluster children, and the view of the fleet that it publishes.

use std::{collections::BTreeSet, sync::Arc};

use fleetsync_model::{
    fleet::{Contact, Facts, Member, MemberReason},
    identity::ClusterName,
    object::MemberRecord,
    status::MemberVerdict,
};
use k8s_openapi::jiff::Timestamp;
use tracing::Instrument;

use super::{PARKED, Supervisor};
use crate::{
    cluster::ClusterActor,
    messages::{ChildId, ClusterMessage, FleetView, Line, ObjectMessage, SupervisorMessage},
    metrics::ActorKind,
    supervision::Incarnation,
    task::Task,
};

pub struct Entry {
    pub record: Arc<MemberRecord>,
    facts: Arc<Facts>,
    contact: Contact,
    pub line: Option<Line>,
}

fn parked(record: &MemberRecord) -> MemberVerdict {
    MemberVerdict::new(&record.status.conditions, MemberReason::ActorParked, PARKED, Timestamp::now())
}

impl Supervisor {
    pub(super) fn members_listed(&mut self, records: Vec<MemberRecord>) {
        let listed: BTreeSet<_> = records.iter().map(|record| record.metadata.name.as_str()).collect();
        let left: Vec<_> = self.members.keys().filter(|name| !listed.contains(name.as_str())).cloned().collect();
        left.iter().for_each(|name| self.member_deleted(name));
        records.into_iter().for_each(|record| self.member_changed(record.into()));
        if self.fleet.is_none() {
            self.publish_fleet();
            self.start_waiting_objects();
        }
    }

    pub(super) fn member_changed(&mut self, record: Arc<MemberRecord>) {
        let facts = Arc::new(record.facts());
        let name = facts.name.clone();
        let id = ChildId::Cluster(name.clone());
        let Some(entry) = self.members.get_mut(&name).filter(|entry| entry.record.metadata.uid == record.metadata.uid)
        else {
            self.remove(&id);
            self.members.insert(name.clone(), Entry { record, facts, contact: Contact::NotProbed, line: None });
            return self.start_member(&name);
        };
        let edited = entry.record.metadata.generation != record.metadata.generation;
        entry.record = record.clone();
        if entry.facts != facts {
            entry.facts = facts;
            self.address.send(SupervisorMessage::PublishFleet);
        }
        match &entry.line {
            Some(line) => line.address.send(ClusterMessage::RecordChanged(record)),
            None if edited => self.rebuild(&id),
            None => self.announce_if_parked(&id),
        }
    }

    pub(super) fn member_deleted(&mut self, name: &ClusterName) {
        self.remove(&ChildId::Cluster(name.clone()));
        self.members.remove(name);
        self.shared.metrics.forget_member(name);
        self.address.send(SupervisorMessage::PublishFleet);
    }

    pub(super) fn start_member(&mut self, name: &ClusterName) {
        let Some(entry) = self.members.get_mut(name) else { return };
        let id = ChildId::Cluster(name.clone());
        let (shared, supervisor, record) = (self.shared.clone(), self.address.clone(), entry.record.clone());
        let (mailbox_meters, meters) =
            (shared.metrics.mailbox(ActorKind::Cluster, Some(name)), shared.metrics.member(name));
        let span = id.span();
        let (address, incarnation) = self.tree.start(id, mailbox_meters, span, move |address, incarnation| {
            ClusterActor::new(shared, meters, supervisor, address, incarnation, record)
        });
        entry.line = Some(Line { address, incarnation, outages: 0 });
        self.address.send(SupervisorMessage::PublishFleet);
    }

    pub(super) fn health_changed(&mut self, name: &ClusterName, from: Incarnation, contact: Contact, outages: u64) {
        if let Some(entry) = self.members.get_mut(name)
            && let Some(line) = entry.line.as_mut().filter(|line| line.incarnation == from)
        {
            self.shared.metrics.member(name).ready.set(i64::from(contact == Contact::Ready));
            (entry.contact, line.outages) = (contact, outages);
            self.address.send(SupervisorMessage::PublishFleet);
        }
    }

    pub(super) fn member_actor_failed(&mut self, name: &ClusterName) {
        let Some(entry) = self.members.get_mut(name) else { return };
        entry.line = None;
        if self.tree.is_parked(&ChildId::Cluster(name.clone())) {
            entry.contact = parked(&entry.record).contact();
        } else if entry.contact == Contact::Ready {
            entry.contact = Contact::NotProbed;
        }
        self.shared.metrics.member(name).ready.set(0);
        self.address.send(SupervisorMessage::PublishFleet);
    }

    pub(super) fn announce_parked_member(&self, name: &ClusterName) -> Option<Task<()>> {
        let (hub, record) = (self.shared.hub.clone(), self.members.get(name)?.record.clone());
        let status = parked(&record).status_for(&record, None)?;
        let write = async move {
            if let Err(error) = hub.set_member_status(&record, &status).await {
                tracing::warn!(%error, "cannot write the status");
            }
        };
        Some(Task(tokio::spawn(write.in_current_span())))
    }

    pub(super) fn publish_fleet(&mut self) {
        let mut view = FleetView { unread: self.unread.clone(), ..FleetView::default() };
        for (name, entry) in &self.members {
            view.members.insert(name.clone(), Member { facts: entry.facts.clone(), contact: entry.contact.clone() });
            view.lines.extend(entry.line.clone().map(|line| (name.clone(), line)));
        }
        let view = self.fleet.insert(view.into());
        for address in self.objects.values().filter_map(|entry| entry.address.as_ref()) {
            address.send(ObjectMessage::FleetChanged(view.clone()));
        }
    }
}
