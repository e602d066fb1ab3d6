//! One pass of one object's order over one member: apply in kind order, then remove in reverse.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
    time::Instant,
};

use fleetsync_model::{
    copy::{Accepted, Observed, Owner},
    failure::{Class, Failure, Reason},
    identity::{Digest, ObjectId, ResourceId},
    order::{Disposal, Order, Report, deletion_waits},
    pacing::{Backoff, RepairBudget},
    refusal,
};
use serde_json::Value;

use super::{Kind, Session, discovery::Lookups};
use crate::{
    client::{ApiError, request::Request},
    messages::ClusterMessage,
    operator::Shared,
    supervision::Address,
};

/// How often a write is decided again when the resource changes under it.
pub const ATTEMPTS: usize = 4;

/// What was asked for when a member said no.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ask {
    Apply(Digest),
    Remove(Disposal),
}

struct Refusal {
    ask: Ask,
    failure: Failure,
    backoff: Backoff,
    retry_at: Instant,
}

/// What earlier passes learned. Losing it costs requests, and never safety.
#[derive(Default)]
pub struct Memory {
    pub accepted: HashMap<ResourceId, Accepted>,
    pub repairs: HashMap<ResourceId, RepairBudget>,
    refusals: HashMap<ResourceId, Refusal>,
    /// Failed tries at unmarking a copy that is to be left in place.
    pub failed_unmarks: HashMap<ResourceId, usize>,
    pub gone: BTreeSet<ResourceId>,
    pub kept: BTreeSet<ResourceId>,
    pub abandoned: BTreeSet<ResourceId>,
    /// Whether a write may have reached the member, or a copy has been seen there.
    pub touched: bool,
}

impl Memory {
    /// Forgets what `order` has no use for, and what the `changed` resources have outdated.
    pub fn prepare(&mut self, order: &Order, changed: &HashSet<ResourceId>) {
        let wanted: HashSet<_> = order.apply.iter().map(|resource| &resource.id).collect();
        let unwanted: HashSet<_> = order.remove.iter().map(|(id, _)| id).collect();
        self.accepted.retain(|id, _| wanted.contains(id));
        self.repairs.retain(|id, _| wanted.contains(id));
        self.failed_unmarks.retain(|id, _| unwanted.contains(id));
        self.refusals.retain(|id, _| (wanted.contains(id) || unwanted.contains(id)) && !changed.contains(id));
        self.gone.retain(|id| unwanted.contains(id) && !changed.contains(id));
        self.kept.retain(|id| unwanted.contains(id));
        self.abandoned.retain(|id| unwanted.contains(id));
    }
}

#[derive(Default)]
pub struct Outcome {
    pub report: Report,
    pub memory: Memory,
    pub unanswered_create: bool,
    /// A resource was absent, but it is too early to be sure.
    pub unconfirmed: bool,
    pub repairs: u64,
    /// When each refusal in the report is worth another try.
    pub retries: Vec<Instant>,
}

/// Why one resource got no further.
pub enum Setback {
    /// It concerns this resource: the pass goes on.
    Resource(Failure),
    /// The member as a whole is in trouble, or the order is out of date: the pass ends.
    Pass(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Resource(failure)
    }
}

impl Setback {
    /// `rejected` is the reason to give when the member means its "no".
    pub fn from_error(id: &ResourceId, error: &ApiError, rejected: Reason) -> Self {
        match error {
            ApiError::Refused(status) if matches!(status.code, 401 | 429) => {
                Self::Pass(refusal::explain(id, status, rejected))
            }
            ApiError::Refused(status) => Self::Resource(refusal::explain(id, status, rejected)),
            ApiError::Malformed => Self::Resource(Failure::of(id, Reason::MemberError, error.to_string())),
            _ => Self::Pass(Failure::of(id, Reason::MemberError, error.to_string())),
        }
    }

    pub fn contended(id: &ResourceId) -> Self {
        Failure::of(id, Reason::MemberError, "it keeps changing on the member between our read and our write").into()
    }
}

pub struct Pass {
    pub shared: Arc<Shared>,
    pub(super) session: Rc<Session>,
    pub cluster: Address<ClusterMessage>,
    pub object: ObjectId,
    pub order: Arc<Order>,
    pub superseded: Rc<Cell<bool>>,
    pub absence_is_proof: bool,
    pub lookups: Lookups,
    pub outcome: Outcome,
}

impl Pass {
    pub async fn run(mut self) -> Outcome {
        if let Err(failure) = self.carry_out().await {
            tracing::debug!(%failure, "the pass ended early");
            self.outcome.report.failures.push(failure);
        }
        let Outcome { report, memory, .. } = &mut self.outcome;
        report.gone = memory.gone.clone();
        // A kept copy is what saves its namespace or CRD, so it stays on record until the rest is done.
        if memory.gone.len() < self.order.remove.len() {
            report.gone.retain(|id| !memory.kept.contains(id));
        }
        report.kept = &memory.kept & &report.gone;
        report.abandoned = &memory.abandoned & &report.gone;
        self.outcome
    }

    async fn carry_out(&mut self) -> Result<(), Failure> {
        let order = self.order.clone();
        for resource in order.apply.iter() {
            let ask = Ask::Apply(resource.digest);
            if !self.refusal_stands(&resource.id, ask) {
                let result = self.apply(resource).await;
                self.note(&resource.id, ask, result)?;
            }
        }
        let unapplied = self.outcome.report.failures.clone();
        let mut stuck = None;
        for (id, disposal) in &order.remove {
            let (ask, failures) = (Ask::Remove(*disposal), self.outcome.report.failures.len());
            if !self.outcome.memory.gone.contains(id) && !self.refusal_stands(id, ask) {
                let result = self.remove(id, *disposal, deletion_waits(id, &unapplied, stuck)).await;
                self.note(id, ask, result)?;
            }
            if self.outcome.report.failures.len() > failures {
                stuck.get_or_insert(id);
            }
        }
        Ok(())
    }

    fn refusal_stands(&mut self, id: &ResourceId, ask: Ask) -> bool {
        let standing = self
            .outcome
            .memory
            .refusals
            .get(id)
            .filter(|refusal| refusal.ask == ask && refusal.retry_at > Instant::now());
        self.outcome.report.failures.extend(standing.map(|refusal| refusal.failure.clone()));
        self.outcome.retries.extend(standing.map(|refusal| refusal.retry_at));
        standing.is_some()
    }

    fn note(&mut self, id: &ResourceId, ask: Ask, result: Result<(), Setback>) -> Result<(), Failure> {
        let earlier = self.outcome.memory.refusals.remove(id).filter(|refusal| refusal.ask == ask);
        let failure = match result {
            Ok(()) => return Ok(()),
            Err(Setback::Pass(failure)) => return Err(failure),
            Err(Setback::Resource(failure)) => failure,
        };
        if failure.reason.class() == Class::User
            && !matches!(failure.reason, Reason::Unhealthy | Reason::VersionNotServed)
        {
            // The first retries come sooner: a new CRD schema or role takes a moment to be in force.
            let mut backoff = earlier.map(|refusal| refusal.backoff).unwrap_or_default();
            let slowest = self.shared.config.retry.rejected.0;
            let retry_at = Instant::now() + backoff.next(slowest / 8, slowest, fastrand::f64());
            self.outcome.retries.push(retry_at);
            self.outcome
                .memory
                .refusals
                .insert(id.clone(), Refusal { ask, failure: failure.clone(), backoff, retry_at });
        }
        self.outcome.report.failures.push(failure);
        Ok(())
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner { hub: &self.shared.hub_id, object: &self.object }
    }

    /// Every request of a pass goes through here, so that an order that was replaced sends no more.
    pub async fn call(&self, request: Request) -> Result<Value, ApiError> {
        if self.superseded.get() {
            return Err(ApiError::Connect("the order was replaced".into()));
        }
        Ok(serde_json::from_str(&self.session.connection.call(request).await?)?)
    }

    /// A live read. `None` only when the API server itself says that this resource does not exist.
    pub async fn read(&self, kind: &Kind, id: &ResourceId) -> Result<Option<Value>, ApiError> {
        match self.call(Request::get(kind.path(id))).await {
            Err(ApiError::Refused(status)) if status.code == 404 => {
                if status.details.as_ref().is_some_and(|details| details.name == *id.name) {
                    return Ok(None);
                }
                self.session.discovery.forget(&kind.group);
                Err(ApiError::Refused(status))
            }
            answer => answer.map(Some),
        }
    }

    pub async fn observe(&self, kind: &Kind, id: &ResourceId) -> Result<Option<Rc<Observed>>, ApiError> {
        Ok(self.read(kind, id).await?.map(|live| Observed::new(&live).into()))
    }
}
