//! Holds the operator to its guarantees. `hub` and `members` check each write as it lands, and `rest` what it all comes to.

mod change_control;
mod charts;
mod hub;
mod members;
mod replicas;
mod rest;
mod truth;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use strum::{IntoStaticStr, VariantNames};
use tokio::time::Instant;

pub use truth::{HUB_ID, items};
use truth::{Place, Truth, content, owners};

use crate::{
    history::{Fault, HUB, Installation, WriteFault},
    server::{ApiServer, Call, Change, Kind, kinds::*},
};

/// Its length is a multiple of three, so that its base64 does not depend on what follows.
pub const SECRET_VALUE: &str = "hunter2hunter2-";
/// How long a leader may write after its last renewal.
const WRITING_TIME: Duration = Duration::from_secs(10);
/// The kinds of copy that are followed.
const COPIES: [&Kind; 3] = [CONFIG_MAP, SECRET, DEPLOYMENT];

pub type Servers = BTreeMap<&'static str, ApiServer>;
/// By the name of a fault, a [`Removal`] or a [`Milestone`].
pub type Counts = BTreeMap<&'static str, usize>;

/// The ways in which an object loses a copy. The first six delete it.
#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantNames)]
pub enum Removal {
    Dropped,
    Evicted,
    PickMoved,
    WithItsObject,
    WithItsMember,
    ForKubeFed,
    HandedOver,
    LeftToOtherOwners,
    Kept,
    Orphaned,
}

/// What else a campaign has to reach.
#[derive(IntoStaticStr, VariantNames)]
pub enum Milestone {
    RemovalHeld,
    RolledBack,
    FailedOver,
    ReplicasMoved,
    ShortOfCapacity,
    UpgradeHookRun,
    DeleteHookRun,
    AwaitedWindow,
    HeldForRestore,
    MemberAhead,
}

/// Who has sent a request, and when.
pub struct Sender {
    pub process: usize,
    pub shard: &'static str,
    pub account: Option<String>,
    pub sent: Instant,
}

#[derive(Default)]
pub struct Checker {
    installation: Installation,
    /// What the hub has asked for, and from when.
    truths: Vec<(Instant, Truth)>,
    /// The faults so far, since some excuse what would otherwise be wrong.
    faults: Vec<(Instant, Fault)>,
    /// Every content that has been available in a place, under our marks.
    delivered: BTreeSet<(Place, String)>,
    /// When each object was last said to be `Ready`, and so to have nothing to remove.
    ready_at: BTreeMap<String, Instant>,
    /// The UIDs of copies that a user has given up, or that a restored hub knows nothing of.
    strays: BTreeSet<String>,
    /// By member.
    releases: BTreeMap<String, charts::ReleaseHistory>,
    /// Each member and image for which the chart's first hook has succeeded.
    passed_pre_hooks: BTreeSet<(String, String)>,
    /// The shard and the process, for each time that a Lease was taken.
    terms: Vec<(&'static str, usize)>,
    /// The latest of those in which each shard has sent a member anything.
    active_terms: BTreeMap<&'static str, Option<usize>>,
    /// The members that have a freeze, and since when.
    frozen: BTreeMap<String, Instant>,
    /// The shards that have said that they hold their work for a restore.
    holding: BTreeSet<&'static str>,
    /// Those that the operators have sent, but for signs of life.
    pub hub_writes: usize,
    pub member_writes: usize,
    pub counts: Counts,
    pub first_violation: Option<String>,
}

pub fn reveals_secret(text: &str) -> bool {
    text.contains(SECRET_VALUE) || text.contains(&BASE64_STANDARD.encode(SECRET_VALUE))
}

fn uid(resource: &Value) -> String {
    resource["metadata"]["uid"].as_str().unwrap_or_default().into()
}

/// Every resource of a followed kind on the members.
fn copies(servers: &Servers) -> impl Iterator<Item = (&'static str, &'static Kind, &Value)> {
    let members = servers.iter().filter(|(name, _)| **name != HUB);
    members.flat_map(|(&name, server)| {
        COPIES.into_iter().flat_map(move |kind| server.all(kind).map(move |it| (name, kind, &**it)))
    })
}

impl Checker {
    pub fn new(installation: Installation) -> Self {
        Self { installation, truths: vec![(Instant::now(), Truth::default())], ..Self::default() }
    }

    pub fn violation(&mut self, what: impl fmt::Display) {
        self.first_violation.get_or_insert_with(|| what.to_string());
    }

    pub fn count(&mut self, what: impl Into<&'static str>) {
        *self.counts.entry(what.into()).or_default() += 1;
    }

    pub fn injected(&mut self, fault: Fault) {
        self.count(fault);
        self.faults.push((Instant::now(), fault));
    }

    fn has_suffered(&self, is_it: impl Fn(Fault) -> bool) -> bool {
        self.faults.iter().any(|(_, fault)| is_it(*fault))
    }

    fn was_restored(&self) -> bool {
        self.has_suffered(|fault| matches!(fault, Fault::RestoreHub))
    }

    fn may_seem_down(&self, member: &str) -> bool {
        self.has_suffered(|fault| match fault {
            Fault::Partition(server, _) | Fault::Slow(server, _) => server == member,
            Fault::Write { server, fault, .. } => server == member && fault != WriteFault::Usurped,
            _ => false,
        })
    }

    /// How old a read of the hub may be for a write to rest on it. The manual gives a second, and the time that the read took.
    fn oldest_read(&self, by: &Sender) -> Instant {
        let (usual, of_slow_hub) = (Duration::from_millis(1500), Duration::from_secs(14));
        let was_slow = self.faults.iter().any(|&(start, fault)| {
            matches!(fault, Fault::Slow(HUB, seconds) if by.sent < start + Duration::from_secs(seconds) + of_slow_hub)
        });
        by.sent - if was_slow { of_slow_hub } else { usual }
    }

    pub fn leader(&self, shard: &str) -> Option<usize> {
        self.terms.iter().rfind(|(its, _)| *its == shard).map(|(_, process)| *process)
    }

    /// All that has been true at some moment from `start` to `end`.
    fn between(&self, start: Instant, end: Instant) -> impl Iterator<Item = &Truth> {
        let first = self.truths.partition_point(|(from, _)| *from < start).saturating_sub(1);
        self.truths[first..].iter().take_while(move |(from, _)| *from <= end).map(|(_, truth)| truth)
    }

    fn since(&self, start: Instant) -> impl Iterator<Item = &Truth> {
        self.between(start, Instant::now())
    }

    /// A request is leaving an operator.
    pub fn sending(&mut self, server: &str, call: &Call, by: &Sender) {
        let term = self.terms.iter().rposition(|(_, process)| *process == by.process);
        let active = self.active_terms.entry(by.shard).or_default();
        *active = term.filter(|_| server != HUB).max(*active);
        let leads = term.is_some() && term >= *active;
        let Some(target) = call.target.as_ref().filter(|it| call.is_write() && it.kind != LEASE) else { return };
        // KubeFed's readers expect each probe to move `lastProbeTime`.
        self.hub_writes += usize::from(server == HUB && target.kind != KUBEFED_CLUSTER);
        self.member_writes += usize::from(server != HUB);
        if server != HUB && self.holding.contains(by.shard) {
            self.violation(format_args!(
                "restore: operator {} writes {} after it has confirmed the hold",
                by.process, call.path
            ));
        }
        // A restore erases who took the Lease. A real one outlasts that leader's time to write, and this one takes no time.
        let is_just_restored =
            || self.faults.iter().any(|(at, fault)| matches!(fault, Fault::RestoreHub) && by.sent < *at + WRITING_TIME);
        if !leads && !is_just_restored() {
            self.violation(format_args!(
                "one writer: operator {} writes {} while another leads",
                by.process, call.path
            ));
        }
    }

    pub fn hub_restored(&mut self, servers: &Servers) {
        self.read_hub(servers);
        self.frozen.clear();
        // The record has gone, and only a process that has seen it and still runs knows better.
        if self.has_suffered(|fault| !matches!(fault, Fault::RestoreHub | Fault::BackUpHub)) {
            self.holding.clear();
        }
        for (member, kind, copy) in copies(servers) {
            self.note_if_stray(&Place::new(member, kind, truth::name(copy)), kind, copy, Instant::now());
        }
    }

    fn read_hub(&mut self, servers: &Servers) {
        let truth = Truth::of(&servers[HUB], self.installation);
        if self.truths.last().is_none_or(|(_, last)| *last != truth) {
            for (member, kind, copy) in copies(servers) {
                let place = Place::new(member, kind, truth::name(copy));
                if owners(kind, copy).iter().flatten().any(|owner| truth.gives_up(owner, &place)) {
                    self.strays.insert(uid(copy));
                }
            }
            self.forget_ended_releases(&truth);
            self.truths.push((Instant::now(), truth));
        }
    }

    fn note_if_stray(&mut self, place: &Place, kind: &'static Kind, copy: &Value, start: Instant) {
        let is_stray = |truth: &Truth, owner: &String| {
            truth.gives_up(owner, place)
                || (self.was_restored() && !truth.recorded.contains(&(owner.clone(), place.clone())))
        };
        if owners(kind, copy).iter().flatten().any(|owner| self.since(start).any(|truth| is_stray(truth, owner))) {
            self.strays.insert(uid(copy));
        }
    }

    /// `by` is `None` for a user or a controller.
    pub fn changed(&mut self, server: &str, change: &Change, by: Option<&Sender>, servers: &Servers) {
        let (kind, place) = (change.target.kind, Place::new(server, change.target.kind, &change.target.name));
        if server == HUB && ![LEASE, EVENT, SECRET].contains(&kind) && (kind != KUBEFED_CLUSTER || by.is_none()) {
            self.read_hub(servers);
        }
        // A Deployment is available once its controller says so.
        let is_delivery = if kind == DEPLOYMENT { by.is_none() } else { by.is_some() };
        if let Some(copy) = change.after.as_ref().filter(|copy| is_delivery && !truth::is_broken(copy)) {
            self.delivered.extend(content(copy).as_str().map(|content| (place.clone(), content.into())));
        }
        if server == HUB {
            self.control_changed(change, by);
        } else {
            self.release_changed(&place, change, by);
        }
        if let Some(by) = by.filter(|_| kind == DEPLOYMENT) {
            self.deployment_written(&place, change, by, servers);
        }
        match by {
            Some(by) if server == HUB => self.hub_written(change, by),
            Some(by) if COPIES.contains(&kind) => self.copy_written(&place, change, by),
            Some(_) if change.after.is_none() && kind != JOB => {
                self.violation(format_args!("stale never deletes: no history gives up {place:?}"))
            }
            _ => {}
        }
    }
}
