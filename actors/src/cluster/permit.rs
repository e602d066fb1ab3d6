//! Asks the gate in `model::removal` for a permit, and sees to whatever it lacks.

use std::{rc::Rc, time::Instant};

use fleetsync_model::{
    copy::Observed,
    failure::{Failure, Reason},
    hub::HubObject,
    identity::{ObjectId, ResourceId},
    member::{Attempt, ReconcileError},
    order::Disposal,
    removal::{self, Denial, Removal, RemovalPermit, RemovalStep},
};

use super::pass::Pass;
use crate::{
    client::{ApiError, discovery::Kind, request::Request},
    messages::ClusterMessage,
};

impl Pass {
    pub(super) fn removal<'a>(
        &'a self,
        copy: &'a ResourceId,
        attempt: Attempt,
        waits_for: Option<&'a Failure>,
    ) -> Removal<'a> {
        Removal {
            owner: &self.object,
            cluster: &self.facts,
            order: &self.order,
            order_id: self.order_id,
            copy,
            disposal: if let Attempt::Remove(disposal) = attempt { disposal } else { Disposal::Delete },
            spared: &self.outcome.memory.spared,
            waits_for,
        }
    }

    /// `None` if the copy is not ours.
    pub async fn permit(
        &mut self,
        live: &Rc<Observed>,
        attempt: Attempt,
        waits_for: Option<&Failure>,
        decide: impl FnOnce(Disposal, Option<ObjectId>) -> RemovalStep,
    ) -> Result<Option<RemovalPermit>, ReconcileError> {
        let (id, settle) = (&live.id, self.services.config.brake.settle.0);
        let answer = removal::permit(
            &self.services.store.lock(),
            &self.removal(id, attempt, waits_for),
            decide,
            settle,
            Instant::now(),
        );
        let pending = |message: String| Failure::of(id, Reason::RemovalPending, message);
        Err(match answer {
            Ok(permit) => return Ok(Some(permit)),
            Err(Denial::NotOurs) => return Ok(None),
            Err(Denial::Blocked(failure)) => failure.into(),
            Err(Denial::Settling(end)) => self.settling(id, end).into(),
            Err(Denial::Unconfirmed(last_error)) => {
                let (cluster, object) = (self.cluster.clone(), self.object.clone());
                let wake = move || cluster.send(ClusterMessage::Confirmed(object));
                self.services.confirmer.ask(&self.object, &self.facts.name, wake);
                self.outcome.memory.awaiting_permit = Some((attempt, live.clone()));
                self.outcome.awaits_hub = last_error.is_none();
                let cause = last_error.map(|error| format!(": {error}")).unwrap_or_default();
                ReconcileError::Pass(pending(format!("it stays until the hub's state is known to be current{cause}")))
            }
            Err(Denial::HeirUnrecorded(heir)) => {
                let cause = self.record_handover(&heir, id).await.err().map(|error| format!(": {error}"));
                pending(format!("it goes to {}, once that has it on record{}", heir.id, cause.unwrap_or_default()))
                    .into()
            }
        })
    }

    /// When the removal of `id` will have settled, if that is not yet.
    pub(super) fn settles_at(&self, id: &ResourceId) -> Option<Instant> {
        let store = self.services.store.lock();
        let order = store.freshness.last_order(&self.object, &self.facts.name)?;
        order
            .settled_at(&self.order.sources.id(id), self.services.config.brake.settle.0)
            .filter(|&end| end > Instant::now())
    }

    pub(super) fn settling(&mut self, id: &ResourceId, end: Instant) -> Failure {
        self.outcome.retries.push(end);
        Failure::of(
            id,
            Reason::RemovalPending,
            "its removal waits for brake.settle, in case another object takes it over",
        )
    }

    /// The heir's own actor may be held back, parked or in another shard, so this writes for it.
    async fn record_handover(&self, heir: &HubObject, id: &ResourceId) -> Result<(), ApiError> {
        let (hub, mut heir) = (&self.services.hub, heir.clone());
        if !heir.has_finalizer() {
            heir = hub.add_finalizer(&heir).await?;
        }
        let status = removal::record_handover(&heir, &self.facts.name, &self.order.sources.id(id));
        hub.set_status(&heir, &status).await.map(drop)
    }

    pub fn removal_request(&self, kind: &Kind, id: &ResourceId, permit: RemovalPermit) -> Request {
        if let Some(heir) = permit.step().heir() {
            self.cluster.send(ClusterMessage::HandingOver(heir.clone()));
        }
        self.session.cache.borrow_mut().evict(id);
        Request::remove(kind.path(id), permit, self.services.store.clone())
    }
}
