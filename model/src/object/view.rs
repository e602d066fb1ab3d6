//! What the Supervisor tells every object of the fleet.

use std::{collections::BTreeMap, fmt};

use crate::{
    failure::Failure,
    fleet::{Contact, Fleet},
    identity::{ClusterName, Incarnation, ObjectId},
};

/// The members, and the way to each one's actor. `A` is the address of such an actor.
pub struct FleetView<A> {
    pub members: Fleet,
    /// Lacks the members whose actor is waiting to be rebuilt.
    pub handles: BTreeMap<ClusterName, ClusterHandle<A>>,
    pub unread: Unread,
    /// Two views of the same version differ only in the members' health.
    pub version: u64,
}

impl<A> FleetView<A> {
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
pub struct ClusterHandle<A> {
    pub address: A,
    pub incarnation: Incarnation,
    /// How often this incarnation has lost contact. Reports from before a loss say nothing of now.
    pub outages: u64,
}

/// One list and watch of the hub.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HubWatch {
    pub kind: String,
    pub namespace: Option<String>,
}

impl fmt::Display for HubWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.kind)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))
    }
}
