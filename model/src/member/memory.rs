//! What one object's passes over one member have learned.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use super::copies::Copies;
use crate::{
    api::JobRun,
    collections::{HashMap, HashSet},
    copy::{Accepted, Difference, Observed, diagnosis::Trouble},
    extension::Extension,
    failure::Failure,
    identity::{Digest, ResourceId},
    interned::Interned,
    observation::Reading,
    order::{Disposal, Order, Policy},
    pacing::{Backoff, RepairBudget},
    render::Rendered,
};

/// What was asked for when a member said no.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    Apply(Digest),
    Remove(Disposal),
}

pub(super) struct Refusal {
    pub attempt: Attempt,
    pub failure: Failure,
    pub diffed: Vec<Difference>,
    pub backoff: Backoff,
    pub retry_at: Instant,
}

/// What earlier passes learned. Losing it costs requests, and never safety.
#[derive(Default)]
pub struct Memory {
    pub accepted: HashMap<ResourceId, Accepted>,
    pub repairs: HashMap<ResourceId, RepairBudget>,
    pub(super) refusals: HashMap<ResourceId, Refusal>,
    /// The copy at which the last pass stopped for want of a permit. On a slow member, a permit would not outlast
    /// reading it again, and the write names this version.
    pub awaiting_permit: Option<(Attempt, Rc<Observed>)>,
    /// The policy under which the rest was learned.
    policy: Arc<Policy>,
    /// What the last pass was to apply.
    applied: Rendered,
    /// What each copy showed, and at which resource version.
    pub readings: HashMap<ResourceId, (Box<str>, Reading)>,
    pub jobs: BTreeMap<ResourceId, JobRun>,
    /// For new custom resources, by UID: when the wait for a first status ends, on our own clock.
    pub first_status_due: HashMap<ResourceId, (Box<str>, Instant)>,
    pub troubles: HashMap<ResourceId, Trouble>,
    pub unwanted: Unwanted,
    /// Whether a write may have reached the member, or a copy has been seen there.
    pub touched: bool,
    /// What another dialect has found. It goes into the report too.
    pub dialect: Extension,
}

/// How far the resources that an order removes have got.
#[derive(Default, PartialEq)]
pub struct Unwanted {
    /// The wave that each was last known to be in.
    pub waves: HashMap<ResourceId, i32>,
    /// Failed tries at unmarking a copy that is to be left in place.
    pub failed_unmarks: HashMap<ResourceId, usize>,
    pub gone: BTreeSet<ResourceId>,
    /// Still on the member: kept, handed over or never ours.
    pub spared: BTreeSet<ResourceId>,
    pub kept: BTreeSet<ResourceId>,
    pub abandoned: BTreeSet<ResourceId>,
}

impl Memory {
    pub fn take_awaiting_permit(&mut self, id: &ResourceId, attempt: Attempt) -> Option<Rc<Observed>> {
        let (asked, live) = self.awaiting_permit.take_if(|(_, live)| live.id == *id)?;
        (asked == attempt).then_some(live)
    }

    /// Forgets what `order` has no use for, and what the `changed` resources have outdated.
    pub fn prepare(&mut self, order: &Order, changed: &Copies) {
        let wanted: HashSet<_> = order.written().map(|resource| &resource.id).collect();
        let unwanted: HashSet<_> = order.remove.iter().map(|(id, _)| id).collect();
        if self.policy != order.policy {
            self.refusals.clear();
            self.accepted.clear();
            self.readings.clear();
            self.awaiting_permit = None;
        }
        self.policy = order.policy.clone();
        for run in order.jobs.iter() {
            self.jobs.entry(run.resource.clone()).or_insert_with(|| run.clone());
        }
        self.jobs.retain(|id, _| wanted.contains(id));
        // A Job may finish and be deleted between two passes.
        for (run, last) in self.jobs.values_mut().filter_map(|run| changed.get(&run.resource).map(|last| (run, last))) {
            if last.marks.content.is_some_and(|content| content.to_string() == run.content) {
                run.outcome = last.outcome();
            }
        }
        let before = std::mem::replace(&mut self.applied, order.apply.clone());
        let dropped = before.iter().filter(|resource| unwanted.contains(&resource.id));
        let Unwanted { waves, failed_unmarks, gone, spared, kept, abandoned } = &mut self.unwanted;
        waves.extend(dropped.map(|resource| (resource.id.clone(), resource.wave)));
        waves.retain(|id, _| unwanted.contains(id));
        failed_unmarks.retain(|id, _| unwanted.contains(id));
        gone.retain(|id| unwanted.contains(id) && changed.get(id).is_none());
        [spared, kept, abandoned].into_iter().for_each(|ids| ids.retain(|id| unwanted.contains(id)));
        // What is sent can change with no change of the digest.
        let resent = before.iter().zip(order.apply.iter()).filter(|(old, new)| old.hub_additions != new.hub_additions);
        resent.for_each(|(old, _)| _ = self.accepted.remove(&old.id));
        self.accepted.retain(|id, _| wanted.contains(id));
        self.first_status_due.retain(|id, _| wanted.contains(id));
        self.troubles.retain(|id, _| wanted.contains(id));
        self.readings.retain(|id, _| wanted.contains(id));
        self.repairs.retain(|id, _| wanted.contains(id));

        let stands = |id: &ResourceId| (wanted.contains(id) || unwanted.contains(id)) && changed.get(id).is_none();
        self.refusals.retain(|id, _| stands(id));
        self.awaiting_permit.take_if(|(_, live)| !stands(&live.id));
    }
}

/// A memory between passes. There is one for each object on each member, so the usual one is small.
#[derive(Default)]
pub enum PackedMemory {
    #[default]
    Blank,
    /// Nothing is amiss, and nothing is to be removed.
    Calm {
        policy: Arc<Policy>,
        applied: Rendered,
        accepted: Interned<Vec<Option<Accepted>>>,
    },
    Whole(Box<Memory>),
}

impl PackedMemory {
    /// An absence is known only while an order has the resource watched. Another object may hand a copy over meanwhile.
    pub fn forget_absences(&mut self) {
        if let Self::Whole(memory) = self {
            memory.unwanted.gone.clear();
        }
    }

    pub fn is_touched(&self) -> bool {
        match self {
            Self::Blank => false,
            Self::Calm { .. } => true,
            Self::Whole(memory) => memory.touched,
        }
    }
}

impl From<Memory> for PackedMemory {
    fn from(memory: Memory) -> Self {
        // Every field is named, so that a new one cannot be lost here.
        let Memory {
            accepted,
            applied,
            refusals,
            repairs,
            readings,
            jobs,
            first_status_due,
            troubles,
            unwanted,
            awaiting_permit,
            touched,
            dialect,
            policy: _,
        } = &memory;
        let notes =
            refusals.len() + repairs.len() + readings.len() + jobs.len() + first_status_due.len() + troubles.len();
        if notes > 0 || *unwanted != Unwanted::default() || awaiting_permit.is_some() || !touched || !dialect.is_empty()
        {
            return Self::Whole(memory.into());
        }
        let accepted = applied.iter().map(|resource| accepted.get(&resource.id).copied()).collect::<Vec<_>>().into();
        Self::Calm { policy: memory.policy, applied: memory.applied, accepted }
    }
}

impl From<PackedMemory> for Memory {
    fn from(packed: PackedMemory) -> Self {
        match packed {
            PackedMemory::Blank => Self::default(),
            PackedMemory::Calm { policy, applied, accepted } => {
                let known =
                    applied.iter().zip(accepted.iter()).filter_map(|(one, &form)| Some((one.id.clone(), form?)));
                Self { accepted: known.collect(), policy, applied, touched: true, ..Self::default() }
            }
            PackedMemory::Whole(memory) => *memory,
        }
    }
}
