//! What the actors say to each other. Each message has a key, and a mailbox keeps the newest per key.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use fleetsync_model::{
    api::FederatedSpec,
    failure::Failure,
    fleet::{Contact, Facts, Fleet},
    hub::{HubObject, MemberRecord},
    identity::{ClusterName, Incarnation, ObjectId},
    order::{Dispatch, Report},
    tenancy::Namespaces,
};

use crate::{
    client::discovery::Kind,
    metrics::HubWatch,
    sources::Selection,
    supervision::{Address, Cause, KeyedMessage},
    supervisor::{CredentialWatch, Source, Supervisor},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ChildId {
    Object(ObjectId),
    Cluster(ClusterName),
}

/// The members, and the way to each one's actor.
#[derive(Default)]
pub struct FleetView {
    pub members: Fleet,
    /// Lacks the members whose actor is waiting to be rebuilt.
    pub handles: BTreeMap<ClusterName, ClusterHandle>,
    pub unread: Unread,
    /// Two views of the same version differ only in the members' health.
    pub version: u64,
}

impl FleetView {
    pub fn health_of(&self, name: &ClusterName) -> (Option<&Contact>, Option<(Incarnation, u64)>) {
        let handle = self.handles.get(name).map(|handle| (handle.incarnation, handle.outages));
        (self.members.get(name).map(|member| &member.contact), handle)
    }
}

/// The lists that the hub keeps refusing.
#[derive(Clone, Default, PartialEq)]
pub struct Unread(pub BTreeMap<HubWatch, Failure>);

impl Unread {
    /// A `FederatedObject` reaches only its own namespace, so another's list says nothing about it.
    pub fn concerning(&self, object: &ObjectId) -> Option<&Failure> {
        let concerns =
            |list: &HubWatch| list.namespace.is_none() || list.namespace.as_deref() == object.namespace.as_deref();
        self.0.iter().find(|(list, _)| concerns(list)).map(|(_, failure)| failure)
    }
}

#[derive(Clone)]
pub struct ClusterHandle {
    pub address: Address<ClusterMessage>,
    pub incarnation: Incarnation,
    /// How often this incarnation has lost contact. Reports from before a loss say nothing of now.
    pub outages: u64,
}

pub enum SupervisorMessage {
    MembersListed(Vec<MemberRecord>),
    MemberChanged(Arc<MemberRecord>),
    MemberDeleted(ClusterName),
    ObjectsListed(Source, Vec<HubObject>),
    ObjectChanged(Arc<HubObject>),
    ObjectDeleted(ObjectId),
    /// The named list keeps being refused, or with `None` works again.
    Readability(HubWatch, Option<Failure>),
    HealthChanged {
        cluster: ClusterName,
        from: Incarnation,
        contact: Contact,
        outages: u64,
    },
    /// The member is being deleted with `onLeave: Delete`, and not because its CRD is.
    Leaving(ClusterName, Incarnation),
    NamespacesChanged(Namespaces),
    /// Its FederatedNamespace, or a ReplicaSchedulingPreference in it, has changed.
    Replan(Arc<str>),
    /// The cluster holds a copy of this KubeFed object that no order accounts for.
    CopySeen(ObjectId, ClusterName),
    CredentialsListed(CredentialWatch, HashMap<String, String>),
    /// The name, and its resource version unless it is gone.
    CredentialChanged(CredentialWatch, String, Option<String>),
    ChildExited(ChildId, Incarnation, Cause),
    Rebuild(ChildId),
    PublishFleet,
    StartNextBatch,
    Inspect,
    /// Numbered, so that none replaces another.
    Question(u64, Box<dyn FnOnce(&Supervisor) + Send>),
    Drain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SupervisorKey {
    Members,
    Objects(Source),
    Question(u64),
    Record(ChildId),
    Readability(HubWatch),
    Health(Incarnation),
    Leaving(Incarnation),
    Namespaces,
    Replan(Arc<str>),
    CopySeen(ObjectId, ClusterName),
    CredentialWatch(CredentialWatch, Option<String>),
    Exit(Incarnation),
    Rebuild(ChildId),
    PublishFleet,
    StartNextBatch,
    Inspect,
    Drain,
}

impl actix::Message for SupervisorMessage {
    type Result = ();
}

impl KeyedMessage for SupervisorMessage {
    type Key = SupervisorKey;

    fn key(&self) -> SupervisorKey {
        use SupervisorKey as Key;
        match self {
            Self::MembersListed(_) => Key::Members,
            Self::MemberChanged(record) => Key::Record(ChildId::Cluster(record.metadata.name.as_str().into())),
            Self::MemberDeleted(name) => Key::Record(ChildId::Cluster(name.clone())),
            Self::ObjectsListed(source, _) => Key::Objects(source.clone()),
            Self::Question(number, _) => Key::Question(*number),
            Self::ObjectChanged(object) => Key::Record(ChildId::Object(object.id.clone())),
            Self::ObjectDeleted(id) => Key::Record(ChildId::Object(id.clone())),
            Self::Readability(list, _) => Key::Readability(list.clone()),
            Self::HealthChanged { from, .. } => Key::Health(*from),
            Self::Leaving(_, from) => Key::Leaving(*from),
            Self::NamespacesChanged(_) => Key::Namespaces,
            Self::Replan(namespace) => Key::Replan(namespace.clone()),
            Self::CopySeen(id, cluster) => Key::CopySeen(id.clone(), cluster.clone()),
            Self::CredentialsListed(watched, _) => Key::CredentialWatch(watched.clone(), None),
            Self::CredentialChanged(watched, name, _) => Key::CredentialWatch(watched.clone(), Some(name.clone())),
            Self::ChildExited(_, incarnation, _) => Key::Exit(*incarnation),
            Self::Rebuild(child) => Key::Rebuild(child.clone()),
            Self::PublishFleet => Key::PublishFleet,
            Self::StartNextBatch => Key::StartNextBatch,
            Self::Inspect => Key::Inspect,
            Self::Drain => Key::Drain,
        }
    }
}

pub enum ObjectMessage {
    ObjectChanged(Arc<HubObject>),
    /// What the actor holds may not be what the hub holds: it is to read the object again.
    Reread,
    FleetChanged(Arc<FleetView>),
    /// An object that it depends on has changed.
    Replan,
    CopySeen(ClusterName),
    /// What its `select` comes to, as read for this spec.
    Selected(Arc<FederatedSpec>, Result<Arc<Selection>, Failure>),
    Reported {
        cluster: ClusterName,
        from: Incarnation,
        serial: u64,
        report: Arc<Report>,
    },
    Step,
    Drain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKey {
    Object,
    Reread,
    Fleet,
    Replan,
    CopySeen(ClusterName),
    Selected,
    Report(Incarnation),
    Step,
    Drain,
}

impl actix::Message for ObjectMessage {
    type Result = ();
}

impl KeyedMessage for ObjectMessage {
    type Key = ObjectKey;

    fn key(&self) -> ObjectKey {
        match self {
            Self::ObjectChanged(_) => ObjectKey::Object,
            Self::Reread => ObjectKey::Reread,
            Self::FleetChanged(_) => ObjectKey::Fleet,
            Self::Replan => ObjectKey::Replan,
            Self::CopySeen(cluster) => ObjectKey::CopySeen(cluster.clone()),
            Self::Selected(..) => ObjectKey::Selected,
            Self::Reported { from, .. } => ObjectKey::Report(*from),
            Self::Step => ObjectKey::Step,
            Self::Drain => ObjectKey::Drain,
        }
    }
}

pub enum ClusterMessage {
    /// With the address for its reports.
    Dispatch(Dispatch, Address<ObjectMessage>),
    /// Drops the object's order, and leaves its copies as they are.
    Withdraw(ObjectId, Incarnation),
    RecordChanged(Arc<MemberRecord>, Arc<Facts>),
    /// Its Secret, or the ClusterProfile that it is reached by, has this resource version now, or is gone.
    SourceChanged(Option<String>),
    /// Its finalizer or its ClusterProfile may need attention.
    SyncRecord,
    /// It may hold copies with KubeFed's label that no order accounts for.
    Sweep,
    Watch(Arc<Kind>),
    /// The hub has been read, as this object's removals had asked.
    Confirmed(ObjectId),
    /// A copy is about to be given to this object.
    HandingOver(ObjectId),
    Probe,
    Work,
    Drain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ClusterKey {
    /// By sender, so that the last words of a dead actor cannot displace its successor's order.
    Order(Incarnation),
    Record,
    Source,
    SyncRecord,
    Sweep,
    Watch(Arc<Kind>),
    Confirmed(ObjectId),
    HandingOver(ObjectId),
    Probe,
    Work,
    Drain,
}

impl actix::Message for ClusterMessage {
    type Result = ();
}

impl KeyedMessage for ClusterMessage {
    type Key = ClusterKey;

    fn key(&self) -> ClusterKey {
        match self {
            Self::Dispatch(dispatch, _) => ClusterKey::Order(dispatch.id.incarnation),
            Self::Withdraw(_, from) => ClusterKey::Order(*from),
            Self::RecordChanged(..) => ClusterKey::Record,
            Self::SourceChanged(_) => ClusterKey::Source,
            Self::SyncRecord => ClusterKey::SyncRecord,
            Self::Sweep => ClusterKey::Sweep,
            Self::Watch(kind) => ClusterKey::Watch(kind.clone()),
            Self::Confirmed(id) => ClusterKey::Confirmed(id.clone()),
            Self::HandingOver(id) => ClusterKey::HandingOver(id.clone()),
            Self::Probe => ClusterKey::Probe,
            Self::Work => ClusterKey::Work,
            Self::Drain => ClusterKey::Drain,
        }
    }
}
