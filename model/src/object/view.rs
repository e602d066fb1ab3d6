//! What the Supervisor tells every object of the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::{
    failure::Failure,
    fleet::{Contact, Facts, Fleet},
    identity::{ClusterName, Incarnation, ObjectId},
    placement::LabelIndex,
};

/// The members, and the way to each one's actor. `A` is the address of such an actor.
pub struct FleetView<A> {
    pub members: Fleet,
    pub labels: LabelIndex,
    /// Lacks the members whose actor is waiting to be rebuilt.
    pub handles: BTreeMap<ClusterName, ClusterHandle<A>>,
    pub unread: Unread,
    /// Two views of the same version differ only in the members' health.
    pub version: u64,
}

impl<A> FleetView<A> {
    pub fn new(members: Fleet, handles: BTreeMap<ClusterName, ClusterHandle<A>>, unread: Unread, version: u64) -> Self {
        Self { members, labels: LabelIndex::default(), handles, unread, version }
    }

    pub fn health_of(&self, name: &ClusterName) -> (Option<&Contact>, Option<(Incarnation, u64)>) {
        let handle = self.handles.get(name).map(|handle| (handle.incarnation, handle.outages));
        (self.members.get(name).map(|member| &member.contact), handle)
    }

    /// The keys of the labels that differ from `before` on some member. `None` if anything else differs too.
    pub fn relabelled_since<'a>(&'a self, before: &'a Self) -> Option<BTreeSet<&'a str>> {
        if self.unread != before.unread || !self.members.keys().eq(before.members.keys()) {
            return None;
        }
        let mut keys = BTreeSet::new();
        for ((name, now), was) in self.members.iter().zip(before.members.values()) {
            if self.health_of(name) != before.health_of(name) {
                return None;
            }
            let (now, was) = (&*now.facts, &*was.facts);
            if now == was {
                continue;
            }
            if (Facts { labels: was.labels.clone(), ..now.clone() }) != *was {
                return None;
            }
            let all = now.labels.keys().chain(was.labels.keys());
            keys.extend(all.filter(|key| now.labels.get(*key) != was.labels.get(*key)).map(String::as_str));
        }
        Some(keys)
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::testing::{LOST, fleet, member};

    #[test]
    fn only_a_change_of_labels_alone_is_a_relabelling() {
        let view = |members| FleetView::<()>::new(members, BTreeMap::new(), Unread::default(), 0);
        let mut suspended = member("a", Some("test"), Contact::Ready);
        Arc::make_mut(&mut suspended.1.facts).suspended = true;
        for (changed, expected) in [
            (member("a", Some("prod"), Contact::Ready), Some(vec![])),
            (member("a", Some("test"), Contact::Ready), Some(vec!["env"])),
            (member("a", None, Contact::Ready), Some(vec!["env"])),
            (member("c", Some("test"), Contact::Ready), Some(vec!["env"])),
            (member("a", Some("test"), LOST), None),
            (member("d", None, Contact::Ready), None),
            (suspended, None),
        ] {
            let (before, now) = (view(fleet()), view(fleet().into_iter().chain([changed.clone()]).collect()));
            assert_eq!(now.relabelled_since(&before).map(Vec::from_iter), expected, "{changed:?}");
        }
    }
}
