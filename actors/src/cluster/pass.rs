//! One pass of one object's order over one member: apply in kind order, then remove in reverse.

use std::{cell::Cell, rc::Rc, sync::Arc};

use fleetsync_model::{
    api::Mode,
    collections::HashSet,
    copy::Observed,
    failure::Failure,
    fleet::Facts,
    identity::{ObjectId, ResourceId},
    marks::Owner,
    member::{Attempt, Lane, LateCreates, Outcome, Reconciled, Release, ReleaseProgress, Removable, removal_waves},
    order::{Order, OrderId, deletion_waits},
    render::Resource,
};
use serde_json::Value;

use super::{ClusterServices, Session};
use crate::{
    client::{
        ApiError,
        discovery::{Kind, Lookups},
        request::Request,
    },
    clock,
    messages::ClusterMessage,
    supervision::Address,
};

/// How often a write is decided again when the resource changes under it.
pub const ATTEMPTS: usize = 4;

pub struct Pass {
    pub services: Arc<ClusterServices>,
    pub session: Rc<Session>,
    pub cluster: Address<ClusterMessage>,
    pub facts: Arc<Facts>,
    pub object: ObjectId,
    pub order: Arc<Order>,
    pub order_id: OrderId,
    pub superseded: Rc<Cell<bool>>,
    pub late_creates: LateCreates,
    /// A copy that is looked for at the wrong scope would seem to be gone.
    pub are_scopes_known: bool,
    /// The pass before it stopped for a read of the hub.
    pub is_resumed: bool,
    pub lookups: Lookups,
    pub checked_namespaces: HashSet<Arc<str>>,
    pub outcome: Outcome,
}

impl Pass {
    pub async fn run(mut self, lane: Lane) -> Outcome {
        self.outcome.report.releases = self.order.runs_to_keep();
        let Session { discovery, connection, .. } = &*self.session;
        match discovery.fit_scope(connection, &mut self.lookups, &self.object, &self.order).await {
            Ok(None) => {}
            Ok(rescoped) => return Outcome { rescoped, ..self.outcome },
            Err(_) => {
                self.are_scopes_known = false;
                self.outcome.retries.push(clock::instant() + self.services.config.retry.max_backoff.0);
            }
        }
        if lane == Lane::Resync && self.is_any_list_due().await {
            return Outcome { awaits_list: true, ..self.outcome };
        }
        if let Err(failure) = self.carry_out().await {
            tracing::debug!(%failure, "the pass ended early");
            self.outcome.report.failures.push(failure);
        }
        self.outcome.conclude(&self.order)
    }

    /// Asks for the watches that are missing. A kind that cannot be found is left for the pass itself to report.
    async fn is_any_list_due(&mut self) -> bool {
        let mut is_due = false;
        for resource in self.order.clone().apply.iter().filter(|resource| resource.hook().is_none()) {
            let Ok(kind) = self.kind_for(resource).await else { return false };
            if self.session.cache.borrow().is_starting(&kind) {
                self.cluster.send(ClusterMessage::Watch(kind));
                is_due = true;
            }
        }
        is_due
    }

    async fn carry_out(&mut self) -> Result<(), Failure> {
        let (order, mut behind) = (self.order.clone(), None);
        // An order that only reports runs no hook.
        let with_hooks = order.releases.is_some() && order.policy.apply.mode != Mode::ReportDiff;
        let releases = if with_hooks { Release::all(&order.apply) } else { Vec::new() };
        let mut releases = Vec::from_iter(releases.into_iter().map(|release| (release, ReleaseProgress::Unopened)));
        for wave in order.apply.chunk_by(|a, b| a.wave == b.wave) {
            for resource in wave.iter().filter(|resource| resource.hook().is_none()) {
                if releases.is_empty()
                    || Box::pin(self.hooks_let_through(resource, &mut releases, behind.as_ref())).await?
                {
                    self.apply_one(resource, behind.as_ref()).await?;
                }
            }
            behind = self.outcome.report.failures.iter().find_map(|failure| failure.resource.clone());
        }
        if with_hooks {
            return Box::pin(self.finish_with_hooks(releases)).await;
        }
        self.remove_unwanted(&Removable::All).await
    }

    pub(super) async fn apply_one(&mut self, resource: &Resource, behind: Option<&ResourceId>) -> Result<(), Failure> {
        let attempt = Attempt::Apply(resource.digest);
        if self.outcome.refusal_stands(&resource.id, attempt, clock::instant()) {
            return Ok(());
        }
        let result = self.services.clone().propagation.apply(self, resource, behind).await;
        let result = self.examine(resource, result).await;
        let result = self.diagnose(resource, result).await;
        self.note((&resource.id, attempt), result)
    }

    pub(super) async fn remove_unwanted(&mut self, removable: &Removable) -> Result<(), Failure> {
        let (order, unapplied) = (self.order.clone(), self.outcome.report.failures.clone());
        let (mut removals, mut settling) = (Vec::new(), None);
        for (id, disposal) in &order.remove {
            if self.outcome.memory.unwanted.gone.contains(id) || !removable.contains(id) {
                continue;
            }
            // It holds up no other removal, or a steady stream of them would never end.
            if let Some(end) = self.settles_at(id) {
                settling = settling.or(Some(self.settling(id, end)));
                continue;
            }
            let wave = if order.remove.len() > 1 { self.wave_of(id).await? } else { 0 };
            removals.push((id, *disposal, wave));
        }
        let mut stuck = None;
        for group in removal_waves(removals) {
            for (id, disposal) in group {
                let attempt = Attempt::Remove(disposal);
                if !self.outcome.refusal_stands(id, attempt, clock::instant()) {
                    let result = self.remove(id, disposal, deletion_waits(id, &unapplied, stuck.as_ref())).await;
                    self.note((id, attempt), result)?;
                }
            }
            stuck = self.outcome.report.failures.get(unapplied.len()).and_then(|failure| failure.resource.clone());
        }
        self.outcome.report.failures.extend(settling);
        Ok(())
    }

    pub(super) fn note(&mut self, attempt: (&ResourceId, Attempt), result: Reconciled) -> Result<(), Failure> {
        self.outcome.note(attempt, result, &self.services.config.retry, clock::now())
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner { hub: &self.services.hub_id, object: &self.object }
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
        self.session.connection.json(request).await
    }

    pub async fn read(&self, kind: &Kind, id: &ResourceId) -> Result<Option<Value>, ApiError> {
        self.still_wanted()?;
        self.session.discovery.read(&self.session.connection, kind, id, self.order.policy.account.as_ref()).await
    }

    pub async fn observe(&self, kind: &Kind, id: &ResourceId) -> Result<Option<Rc<Observed>>, ApiError> {
        let live = self.read(kind, id).await?.map(|live| Rc::new(Observed::new(&live)));
        Ok(live.inspect(|live| self.record_read(kind, live)))
    }

    pub(super) fn record_read(&self, kind: &Kind, live: &Rc<Observed>) {
        let standing = self.still_wanted().is_ok().then_some(&*self.order);
        self.session.cache.borrow_mut().record_read(kind, live, &self.services.hub_id, standing);
    }
}
