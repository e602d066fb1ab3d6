//! What the objects' and the clusters' actors are told. Each message has a key, and a mailbox keeps the newest per key.

use std::{
    mem::{Discriminant, discriminant},
    sync::Arc,
};

use fleetsync_model::{
    fleet::{Contact, Facts},
    hub::MemberRecord,
    identity::{ClusterName, Incarnation, ObjectId},
    object,
    order::Dispatch,
};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    client::discovery::Kind,
    supervision::{Address, KeyedMessage},
};

pub type FleetView = object::FleetView<Address<ClusterMessage>>;
pub type ClusterHandle = object::ClusterHandle<Address<ClusterMessage>>;
pub type ObjectEvent = object::Event<Address<ClusterMessage>>;

pub enum ObjectMessage {
    Event(ObjectEvent),
    /// There is a new view of the fleet.
    FleetPublished,
    /// It may write a status that only reports.
    Turn(OwnedSemaphorePermit),
    Step,
    Drain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKey {
    Event(Discriminant<ObjectEvent>, Option<ClusterName>),
    /// By its order, so that a late answer to an earlier one cannot displace it.
    Report(ClusterName, u64),
    Other(Discriminant<ObjectMessage>),
}

impl actix::Message for ObjectMessage {
    type Result = ();
}

impl KeyedMessage for ObjectMessage {
    type Key = ObjectKey;

    fn key(&self) -> ObjectKey {
        match self {
            Self::Event(ObjectEvent::Reported(cluster, serial, _)) => ObjectKey::Report(cluster.clone(), *serial),
            Self::Event(event @ ObjectEvent::CopySeen(cluster)) => {
                ObjectKey::Event(discriminant(event), Some(cluster.clone()))
            }
            Self::Event(event) => ObjectKey::Event(discriminant(event), None),
            _ => ObjectKey::Other(discriminant(self)),
        }
    }
}

/// What a cluster's actor tells the Supervisor.
pub enum MemberNews {
    Health {
        contact: Contact,
        outages: u64,
    },
    /// The member is being deleted with `onLeave: Delete`, and not because its CRD is.
    Leaving,
    /// It holds a copy of this object that no order accounts for.
    CopySeen(ObjectId),
}

pub enum ClusterMessage {
    /// With the address for its reports.
    Dispatch(Dispatch, Address<ObjectMessage>),
    /// Drops the object's order, and leaves its copies as they are.
    Withdraw(ObjectId, Incarnation),
    RecordChanged(Arc<MemberRecord>, Arc<Facts>),
    /// Its Secret, or the ClusterProfile that it is reached by, has this resource version now, or is gone.
    SourceChanged(Option<String>),
    /// Its first tunnel has come, its last has gone, or one has shown another token or cluster.
    TunnelChanged,
    /// Its finalizer or its ClusterProfile may need attention.
    SyncRecord,
    /// It may hold copies that no order accounts for.
    Sweep,
    Watch(Arc<Kind>),
    /// An object is the first to ask about its capacity.
    WatchCapacity,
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
    Watch(Arc<Kind>),
    Other(Discriminant<ClusterMessage>, Option<ObjectId>),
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
            Self::Watch(kind) => ClusterKey::Watch(kind.clone()),
            Self::Confirmed(id) | Self::HandingOver(id) => ClusterKey::Other(discriminant(self), Some(id.clone())),
            _ => ClusterKey::Other(discriminant(self), None),
        }
    }
}
