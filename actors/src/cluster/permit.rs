//! Asks the gate in `model::removal` for a permit, and sees to whatever it lacks.

use std::{rc::Rc, time::Instant};

use fleetsync_model::{
    copy::Observed,
    failure::{Failure, Reason},
    hub::HubObject,
    identity::{ObjectId, ResourceId},
    member::{Attempt, ReconcileError, Reconciled},
    order::Disposal,
    removal::{self, Denial, Removal, RemovalPermit, RemovalStep},
};
use tokio::sync::oneshot;

use super::pass::Pass;
use crate::{
    client::{ApiError, discovery::Kind, request::Request},
    clock,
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
            spared: &self.outcome.memory.unwanted.spared,
            waits_for,
        }
    }

    /// `None` if the copy is not ours.
    pub async fn permit(
        &mut self,
        live: &Rc<Observed>,
        attempt: Attempt,
        waits_for: Option<&Failure>,
        decide: impl Fn(Disposal, Option<ObjectId>) -> RemovalStep,
    ) -> Reconciled<Option<RemovalPermit>> {
        let (id, settle) = (&live.id, self.services.config.brake.settle.0);
        let store = &self.services.store;
        let ask =
            || removal::permit(&store.lock(), &self.removal(id, attempt, waits_for), &decide, settle, clock::instant());
        let mut answer = ask();
        // A pass usually ends here, and leaves its place to others. One that is too slow to come back in time has to stay.
        if self.is_resumed && matches!(answer, Err(Denial::Unconfirmed(None))) {
            let (wake, woken) = oneshot::channel();
            self.services.confirmer.ask(&self.object, &self.facts.name, move |_| _ = wake.send(()));
            _ = woken.await;
            answer = ask();
        }
        let pending = |message: String| Failure::of(id, Reason::RemovalPending, message);
        Err(match answer {
            Ok(permit) => return Ok(Some(permit)),
            Err(Denial::NotOurs) => return Ok(None),
            Err(Denial::Blocked(failure)) => failure.into(),
            Err(Denial::Settling(end)) => self.settling(id, end).into(),
            Err(Denial::Unconfirmed(last_error)) => {
                let (cluster, object) = (self.cluster.clone(), self.object.clone());
                // Once a failure has been reported, the next try comes with the object's own backoff.
                let is_first_try = last_error.is_none();
                let wake = move |is_confirmed| {
                    if is_confirmed || is_first_try {
                        cluster.send(ClusterMessage::Confirmed(object));
                    }
                };
                self.services.confirmer.ask(&self.object, &self.facts.name, wake);
                self.outcome.awaits_hub = is_first_try;
                self.outcome.memory.awaiting_permit = self.outcome.awaits_hub.then(|| (attempt, live.clone()));
                let cause = last_error.map(|error| format!(": {error}")).unwrap_or_default();
                let failure = pending(format!("it stays until the hub's state is known to be current{cause}"));
                // While the hub is away, a replacement must not hold up the resources after it.
                let goes_on = !self.outcome.awaits_hub && matches!(attempt, Attempt::Apply(_));
                if goes_on { failure.into() } else { ReconcileError::Pass(failure) }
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
        let end = order.settled_at(&self.order.sources.id(id), self.services.config.brake.settle.0)?;
        (end > clock::instant()).then_some(end)
    }

    pub(super) fn settling(&mut self, id: &ResourceId, end: Instant) -> Failure {
        self.outcome.retries.push(end);
        let message = "its removal waits for brake.settle, in case another object takes it over";
        Failure::of(id, Reason::RemovalPending, message)
    }

    /// The heir's own actor may be held back, parked or in another shard, so this writes for it.
    async fn record_handover(&self, heir: &HubObject, id: &ResourceId) -> Result<(), ApiError> {
        let (hub, mut heir) = (&self.services.hub, heir.clone());
        if !heir.has_finalizer() {
            heir = hub.add_finalizer(&heir, None).await?;
        }
        let status =
            removal::record_handover(&self.services.store.lock(), &self.object, &heir, &self.order.sources.id(id));
        hub.set_status(&heir, &status).await.map(drop)
    }

    pub fn removal_request(&self, kind: &Kind, id: &ResourceId, permit: RemovalPermit) -> Request {
        if let Some(heir) = permit.step().heir() {
            self.cluster.send(ClusterMessage::HandingOver(heir.clone()));
        }
        Request::remove(kind.path(id), permit, self.services.store.clone())
    }
}
