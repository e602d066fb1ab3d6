//! The capacity of the members that some object asks about, and the room that objects have claimed on them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use derive_more::Display;
use k8s_openapi::jiff::Timestamp;

use super::{
    estimate::{Estimate, Workload},
    snapshot::{Item, Snapshot, Source},
};
use crate::{
    collections::HashMap,
    fleet::{Contact, Member},
    identity::{ClusterName, Incarnation, ObjectId},
};

/// How long a decision waits for a member's lists, before it is made without that member.
const PATIENCE: Duration = Duration::from_secs(30);

/// The members that an object asks about, each with the workloads whose pods have yet to run there.
pub type Demand = BTreeMap<ClusterName, Vec<Workload>>;

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Unknown {
    #[display("its nodes and pods are being listed")]
    Loading,
    #[display("its nodes and pods have not been listed in time")]
    Overdue,
    #[display("it is not ready")]
    NotReady,
    #[display("{_0}")]
    Unreadable(String),
}

#[derive(Clone, Debug)]
struct Entry {
    /// Shared, so that a copy of all entries is cheap.
    snapshot: Arc<Snapshot>,
    /// The sources that the snapshot lacks, with the cause if it is a refusal.
    missing: BTreeMap<Source, Option<String>>,
    missing_since: Timestamp,
    claims: BTreeMap<ObjectId, Vec<Workload>>,
}

impl Entry {
    fn new(claims: BTreeMap<ObjectId, Vec<Workload>>, now: Timestamp) -> Self {
        let missing = Source::ALL.map(|source| (source, None)).into();
        Self { snapshot: Arc::default(), missing, missing_since: now, claims }
    }
}

/// One member whose lists are all in.
#[derive(Clone, Copy)]
pub struct Known<'a>(&'a Entry);

impl<'a> Known<'a> {
    pub fn snapshot(self) -> &'a Snapshot {
        &self.0.snapshot
    }

    /// For a workload of `object`, `beside` those of its others that have their room already.
    pub fn estimate(self, object: &ObjectId, workload: &Workload, beside: &[Workload]) -> Estimate {
        let others = self.0.claims.iter().filter(|(other, _)| *other != object).flat_map(|(_, claims)| claims);
        self.0.snapshot.estimate(workload, others.chain(beside))
    }
}

/// A plan and the record of its demand are made under one lock, so that no two objects count on the same room.
#[derive(Clone, Debug, Default)]
pub struct Capacities {
    members: HashMap<ClusterName, Entry>,
    askers: HashMap<ObjectId, Incarnation>,
}

impl Capacities {
    pub fn of(&self, member: &Member, now: Timestamp) -> Result<Known<'_>, Unknown> {
        if matches!(member.contact, Contact::Lost { .. }) {
            return Err(Unknown::NotReady);
        }
        let entry = self.members.get(&member.facts.name).ok_or(Unknown::Loading)?;
        match entry.missing.values().flatten().next() {
            Some(refusal) => Err(Unknown::Unreadable(refusal.clone())),
            None if entry.missing.is_empty() => Ok(Known(entry)),
            None if entry.missing_since.saturating_add(PATIENCE).is_ok_and(|end| now < end) => Err(Unknown::Loading),
            None => Err(Unknown::Overdue),
        }
    }

    /// Whether it is asked about, and has given no answer yet.
    pub fn is_unlisted(&self, member: &Member) -> bool {
        let entry = self.members.get(&member.facts.name).filter(|_| !matches!(member.contact, Contact::Lost { .. }));
        entry.is_some_and(|entry| !entry.missing.is_empty() && entry.missing.values().all(Option::is_none))
    }

    pub fn is_asked_about(&self, cluster: &ClusterName) -> bool {
        self.members.contains_key(cluster)
    }

    pub fn snapshot(&self, cluster: &ClusterName) -> Option<&Snapshot> {
        self.members.get(cluster).filter(|entry| entry.missing.is_empty()).map(|entry| &*entry.snapshot)
    }

    /// Replaces the object's demand. Returns the members that nobody had asked about.
    pub fn record(&mut self, object: &ObjectId, by: Incarnation, demand: &Demand, now: Timestamp) -> Vec<ClusterName> {
        if self.askers.get(object).is_some_and(|latest| *latest > by) {
            return Vec::new();
        }
        self.askers.insert(object.clone(), by);
        let new = Vec::from_iter(demand.keys().filter(|name| !self.is_asked_about(name)).cloned());
        self.members.extend(new.iter().map(|name| (name.clone(), Entry::new(BTreeMap::new(), now))));
        self.members.retain(|name, entry| {
            match demand.get(name) {
                Some(claims) => entry.claims.insert(object.clone(), claims.clone()),
                None => entry.claims.remove(object),
            };
            !entry.claims.is_empty()
        });
        new
    }

    /// An actor that ends late leaves the demand of its successor alone.
    pub fn forget(&mut self, object: &ObjectId, by: Incarnation) {
        if self.askers.get(object) == Some(&by) {
            self.record(object, by, &Demand::new(), Timestamp::UNIX_EPOCH);
            self.askers.remove(object);
        }
    }

    /// Drops what was known of the member, whose watches have ended or are starting.
    pub fn start_over(&mut self, cluster: &ClusterName, now: Timestamp) {
        if let Some(entry) = self.members.get_mut(cluster) {
            *entry = Entry::new(std::mem::take(&mut entry.claims), now);
        }
    }

    pub fn listed(&mut self, cluster: &ClusterName, source: Source, items: Vec<Item>) {
        self.change(cluster, |snapshot| snapshot.listed(source, items));
        self.members.get_mut(cluster).map(|entry| entry.missing.remove(&source));
    }

    pub fn change(&mut self, cluster: &ClusterName, change: impl FnOnce(&mut Snapshot)) {
        if let Some(entry) = self.members.get_mut(cluster) {
            change(Arc::make_mut(&mut entry.snapshot));
        }
    }

    /// The source has to be listed again. A `refusal` is not waited out.
    pub fn lost(&mut self, cluster: &ClusterName, source: Source, refusal: Option<String>, now: Timestamp) {
        let Some(entry) = self.members.get_mut(cluster) else { return };
        if entry.missing.is_empty() {
            entry.missing_since = now;
        }
        entry.missing.insert(source, refusal);
    }
}
