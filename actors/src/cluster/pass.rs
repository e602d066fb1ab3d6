//! One pass of one object's order over one member: apply in kind order, then remove in reverse.

use std::{cell::Cell, cmp::Reverse, collections::HashSet, rc::Rc, sync::Arc, time::Instant};

use fleetsync_model::{
    copy::Observed,
    failure::{Class, Failure, Reason},
    fleet::Facts,
    identity::{ObjectId, ResourceId},
    kinds,
    marks::Owner,
    order::{Order, Report, deletion_waits},
    refusal,
    store::OrderId,
};
use serde_json::Value;

use super::{
    Session,
    memory::{Attempt, Memory, Refusal},
    queue::Lane,
};
use crate::{
    client::{
        ApiError,
        discovery::{Kind, Lookups},
        request::Request,
    },
    messages::ClusterMessage,
    operator::Shared,
    supervision::Address,
};

/// How often a write is decided again when the resource changes under it.
pub const ATTEMPTS: usize = 4;

#[derive(Default)]
pub struct Outcome {
    pub report: Report,
    pub memory: Memory,
    pub unanswered_create: bool,
    /// A resource was absent, but it is too early to be sure.
    pub unconfirmed: bool,
    /// Nothing was done, since the lists that are on their way will answer what would take a read for each copy.
    pub awaits_list: bool,
    /// It stopped at a removal, and goes on as soon as the hub has been read.
    pub awaits_hub: bool,
    /// Nothing was done, since this order fits the member's scopes and has to take the other's place.
    pub rescoped: Option<Order>,
    pub repairs: u64,
    /// When each refusal in the report is worth another try.
    pub retries: Vec<Instant>,
}

/// Why one resource got no further.
pub enum ReconcileError {
    /// It concerns this resource: the pass goes on.
    Resource(Failure),
    /// The same, because the member's RBAC does not allow it.
    Unauthorised(Failure),
    /// The member as a whole is in trouble, or the order is out of date: the pass ends.
    Pass(Failure),
}

impl From<Failure> for ReconcileError {
    fn from(failure: Failure) -> Self {
        Self::Resource(failure)
    }
}

impl ReconcileError {
    /// `rejected` is the reason to give when the member means its "no".
    pub fn from_error(id: &ResourceId, error: &ApiError, rejected: Reason) -> Self {
        match error {
            ApiError::Refused(status) if refusal::concerns_every_request(status) => {
                Self::Pass(refusal::explain(id, status, rejected))
            }
            ApiError::Refused(status) if refusal::is_unauthorised(status) => {
                Self::Unauthorised(refusal::explain(id, status, rejected))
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
    pub facts: Arc<Facts>,
    pub object: ObjectId,
    pub order: Arc<Order>,
    pub order_id: OrderId,
    pub superseded: Rc<Cell<bool>>,
    pub absence_is_proof: bool,
    pub lane: Lane,
    pub lookups: Lookups,
    pub checked_namespaces: HashSet<Arc<str>>,
    pub outcome: Outcome,
}

impl Pass {
    pub async fn run(mut self) -> Outcome {
        let Session { discovery, connection, .. } = &*self.session;
        match discovery.fit_scope(connection, &mut self.lookups, &self.object, &self.order).await {
            Ok(None) => {}
            Ok(rescoped) => return Outcome { rescoped, ..self.outcome },
            // A copy that is looked for at the wrong scope would seem to be gone.
            Err(_) => {
                self.absence_is_proof = false;
                self.outcome.retries.push(Instant::now() + self.shared.config.retry.max_backoff.0);
            }
        }
        if self.lane == Lane::Resync && self.is_any_list_due().await {
            return Outcome { awaits_list: true, ..self.outcome };
        }
        if let Err(failure) = self.carry_out().await {
            tracing::debug!(%failure, "the pass ended early");
            self.outcome.report.failures.push(failure);
        }
        let Outcome { report, memory, .. } = &mut self.outcome;
        report.jobs = memory.jobs.values().cloned().collect();
        report.kubefed = self.order.policy.kubefed.as_ref().map(|_| memory.kubefed.finding.clone().into());
        report.gone = memory.gone.clone();
        // A spared copy is what saves its namespace or CRD, so it stays on record until the rest is done.
        if memory.gone.len() < self.order.remove.len() {
            report.gone.retain(|id| !memory.spared.contains(id));
        }
        report.kept = &memory.kept & &report.gone;
        report.abandoned = &memory.abandoned & &report.gone;
        self.outcome
    }

    /// Asks for the watches that are missing. A kind that cannot be found is left for the pass itself to report.
    async fn is_any_list_due(&mut self) -> bool {
        let mut is_due = false;
        for resource in self.order.clone().apply.iter() {
            let Ok(kind) = self.kind_for(resource).await else { return false };
            if self.session.cache.borrow().is_starting(&kind) {
                self.cluster.send(ClusterMessage::Watch(kind));
                is_due = true;
            }
        }
        is_due
    }

    async fn carry_out(&mut self) -> Result<(), Failure> {
        let order = self.order.clone();
        let mut behind = None;
        for wave in order.apply.chunk_by(|a, b| a.wave == b.wave) {
            for resource in wave {
                let ask = Attempt::Apply(resource.digest);
                if !self.refusal_stands(&resource.id, ask) {
                    let result = match &order.policy.kubefed {
                        // Boxed, so that a native pass does not carry its state.
                        Some(handling) => Box::pin(self.propagate(resource, handling)).await,
                        None => self.apply(resource, behind.as_ref()).await,
                    };
                    let result = self.examine(resource, result).await;
                    self.note(&resource.id, ask, result)?;
                }
            }
            behind = self.outcome.report.failures.iter().find_map(|failure| failure.resource.clone());
        }

        self.remove_unwanted().await
    }

    async fn remove_unwanted(&mut self) -> Result<(), Failure> {
        let (order, unapplied) = (self.order.clone(), self.outcome.report.failures.clone());
        let (mut removals, mut settling) = (Vec::new(), None);
        for (id, disposal) in &order.remove {
            if self.outcome.memory.gone.contains(id) {
                continue;
            }
            // It holds up no other removal, or a steady stream of them would never end.
            if let Some(end) = self.settles_at(id) {
                settling = settling.or(Some(self.settling(id, end)));
                continue;
            }
            let wave = if order.remove.len() > 1 { self.wave_of(id).await? } else { 0 };
            removals.push(((!kinds::is_container(id), wave, kinds::rank(id)), id, *disposal));
        }
        removals.sort_by_key(|(place, ..)| Reverse(*place));
        let mut stuck = None;
        for step in removals.chunk_by(|a, b| a.0 == b.0) {
            for &(_, id, disposal) in step {
                let ask = Attempt::Remove(disposal);
                if !self.refusal_stands(id, ask) {
                    let result = self.remove(id, disposal, deletion_waits(id, &unapplied, stuck.as_ref())).await;
                    self.note(id, ask, result)?;
                }
            }
            stuck = self.outcome.report.failures.get(unapplied.len()).and_then(|failure| failure.resource.clone());
        }
        self.outcome.report.failures.extend(settling);
        Ok(())
    }

    fn refusal_stands(&mut self, id: &ResourceId, ask: Attempt) -> bool {
        let standing = self
            .outcome
            .memory
            .refusals
            .get(id)
            .filter(|refusal| refusal.ask == ask && refusal.retry_at > Instant::now());
        self.outcome.report.failures.extend(standing.map(|refusal| refusal.failure.clone()));
        self.outcome.report.diffed.extend(standing.into_iter().flat_map(|refusal| refusal.diffed.clone()));
        self.outcome.retries.extend(standing.map(|refusal| refusal.retry_at));
        standing.is_some()
    }

    fn note(&mut self, id: &ResourceId, ask: Attempt, result: Result<(), ReconcileError>) -> Result<(), Failure> {
        let earlier = self.outcome.memory.refusals.remove(id).filter(|refusal| refusal.ask == ask);
        let failure = match result {
            Ok(()) => return Ok(()),
            Err(ReconcileError::Pass(failure)) => return Err(failure),
            Err(ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure)) => failure,
        };
        if failure.reason.class() == Class::User
            && !failure.reason.is_about_health()
            && failure.reason != Reason::VersionNotServed
        {
            // The first retries come sooner: a new CRD schema or role takes a moment to be in force.
            let mut backoff = earlier.map(|refusal| refusal.backoff).unwrap_or_default();
            let slowest = self.shared.config.retry.rejected.0;
            let retry_at = Instant::now() + backoff.next(slowest / 8, slowest, fastrand::f64());
            self.outcome.retries.push(retry_at);
            let diffed = self.outcome.report.diffed.iter().filter(|found| found.resource == *id).cloned().collect();
            self.outcome
                .memory
                .refusals
                .insert(id.clone(), Refusal { ask, failure: failure.clone(), diffed, backoff, retry_at });
        }
        self.outcome.report.failures.push(failure);
        Ok(())
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner { hub: &self.shared.hub_id, object: &self.object }
    }

    /// An order that was replaced sends no more.
    fn still_wanted(&self) -> Result<(), ApiError> {
        if self.superseded.get() { Err(ApiError::Connect("the order was replaced".into())) } else { Ok(()) }
    }

    pub async fn call(&self, request: Request) -> Result<Value, ApiError> {
        self.call_as_operator(request.acting_as(self.order.policy.account.as_ref())).await
    }

    pub async fn call_as_operator(&self, request: Request) -> Result<Value, ApiError> {
        self.still_wanted()?;
        Ok(serde_json::from_str(&self.session.connection.call(request).await?)?)
    }

    pub async fn read(&self, kind: &Kind, id: &ResourceId) -> Result<Option<Value>, ApiError> {
        self.still_wanted()?;
        self.session.discovery.read(&self.session.connection, kind, id, self.order.policy.account.as_ref()).await
    }

    pub async fn observe(&self, kind: &Kind, id: &ResourceId) -> Result<Option<Rc<Observed>>, ApiError> {
        Ok(self.read(kind, id).await?.map(|live| Observed::new(&live).into()))
    }
}
