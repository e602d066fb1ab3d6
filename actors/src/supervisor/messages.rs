//! What the Supervisor is told. A mailbox keeps the newest message for each key.

use std::{
    mem::{Discriminant, discriminant},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use fleetsync_model::{
    collections::HashMap,
    failure::Failure,
    hub::{HubObject, MemberRecord},
    identity::{ClusterName, Incarnation, ObjectId},
    object::HubWatch,
    tenancy::Namespaces,
};

use super::{CredentialWatch, ObjectList, Setup, Supervisor};
use crate::{
    messages::MemberNews,
    supervision::{Address, Cause, KeyedMessage},
    task::Timer,
};

/// One run of one federation. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FederationId(u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ChildId {
    Object(ObjectId),
    Cluster(ClusterName),
}

pub enum SupervisorMessage {
    Start(FederationAddress, Box<Setup>),
    Stop(FederationId),
    For(FederationId, FederationEvent),
    Inspect,
    /// Numbered, so that none replaces another.
    Question(u64, Box<dyn FnOnce(&Supervisor) + Send>),
    Drain,
}

pub enum FederationEvent {
    MembersListed(Vec<MemberRecord>),
    MemberChanged(Arc<MemberRecord>),
    MemberDeleted(ClusterName),
    ObjectsListed(ObjectList, Vec<HubObject>),
    ObjectChanged(Arc<HubObject>),
    /// From the watch that runs until its kind has been listed.
    ChangedBeforeList(Arc<HubObject>),
    /// As it was last stored.
    ObjectDeleted(Arc<HubObject>),
    /// The named list keeps being refused, or with `None` works again.
    Readability(HubWatch, Option<Failure>),
    NamespacesChanged(Namespaces),
    /// Something that the plans of this namespace's objects read has changed.
    Replan(Arc<str>),
    CredentialsListed(CredentialWatch, HashMap<String, String>),
    /// The name, and its resource version unless it is gone.
    CredentialChanged(CredentialWatch, String, Option<String>),
    TunnelChanged(ClusterName),
    FromMember(ClusterName, Incarnation, MemberNews),
    ChildExited(ChildId, Incarnation, Cause),
    Rebuild(ChildId),
    PublishFleet,
    StartNextBatch,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SupervisorKey {
    Own(Discriminant<SupervisorMessage>, u64),
    For(FederationId, Subject),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// There is only one of this kind.
    Sole(Discriminant<FederationEvent>),
    Objects(ObjectList),
    Record(ChildId),
    /// By UID, so that a new object of the same name cannot displace it.
    Deletion(String),
    Readability(HubWatch),
    Namespace(Arc<str>),
    Credential(CredentialWatch, Option<String>),
    Tunnel(ClusterName),
    News(Incarnation, Discriminant<MemberNews>, Option<ObjectId>),
    Exit(Incarnation),
    Rebuild(ChildId),
}

impl actix::Message for SupervisorMessage {
    type Result = ();
}

impl KeyedMessage for SupervisorMessage {
    type Key = SupervisorKey;

    fn key(&self) -> SupervisorKey {
        let number = match self {
            Self::For(id, event) => return SupervisorKey::For(*id, event.subject()),
            Self::Start(FederationAddress { id, .. }, _) | Self::Stop(id) => id.0,
            Self::Question(number, _) => *number,
            Self::Inspect | Self::Drain => 0,
        };
        SupervisorKey::Own(discriminant(self), number)
    }
}

impl FederationEvent {
    fn subject(&self) -> Subject {
        match self {
            Self::MemberChanged(record) => Subject::Record(ChildId::Cluster(record.metadata.name.as_str().into())),
            Self::MemberDeleted(name) => Subject::Record(ChildId::Cluster(name.clone())),
            Self::ObjectsListed(source, _) => Subject::Objects(source.clone()),
            Self::ObjectChanged(object) | Self::ChangedBeforeList(object) => {
                Subject::Record(ChildId::Object(object.id.clone()))
            }
            Self::ObjectDeleted(last) => Subject::Deletion(last.metadata.uid.clone()),
            Self::Readability(list, _) => Subject::Readability(list.clone()),
            Self::Replan(namespace) => Subject::Namespace(namespace.clone()),
            Self::CredentialsListed(watched, _) => Subject::Credential(watched.clone(), None),
            Self::CredentialChanged(watched, name, _) => Subject::Credential(watched.clone(), Some(name.clone())),
            Self::TunnelChanged(name) => Subject::Tunnel(name.clone()),
            Self::FromMember(_, from, news @ MemberNews::CopySeen(id)) => {
                Subject::News(*from, discriminant(news), Some(id.clone()))
            }
            Self::FromMember(_, from, news) => Subject::News(*from, discriminant(news), None),
            Self::ChildExited(_, incarnation, _) => Subject::Exit(*incarnation),
            Self::Rebuild(child) => Subject::Rebuild(child.clone()),
            Self::MembersListed(_) | Self::NamespacesChanged(_) | Self::PublishFleet | Self::StartNextBatch => {
                Subject::Sole(discriminant(self))
            }
        }
    }
}

/// The way to one federation, through the Supervisor's mailbox.
#[derive(Clone)]
pub struct FederationAddress {
    pub supervisor: Address<SupervisorMessage>,
    pub(super) id: FederationId,
}

impl FederationAddress {
    pub fn start(supervisor: &Address<SupervisorMessage>, setup: Setup) -> Self {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        let address = Self { supervisor: supervisor.clone(), id: FederationId(RUNS.fetch_add(1, Relaxed)) };
        supervisor.send(SupervisorMessage::Start(address.clone(), setup.into()));
        address
    }

    /// Its actors end, and its copies stay as they are.
    pub fn stop(self) {
        self.supervisor.send(SupervisorMessage::Stop(self.id));
    }

    pub fn send(&self, event: FederationEvent) {
        self.supervisor.send(SupervisorMessage::For(self.id, event));
    }

    pub(super) fn send_by(&self, due: Instant, timer: &mut Timer, event: FederationEvent) {
        timer.fire_by(due, &self.supervisor, SupervisorMessage::For(self.id, event));
    }
}
