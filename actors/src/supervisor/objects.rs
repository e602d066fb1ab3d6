//! The Supervisor's object children: it feeds `model::roster`, and carries out the effects.

use std::{convert::identity, sync::Arc};

use fleetsync_model::{
    failure::{Failure, Reason},
    hub::HubObject,
    identity::ObjectId,
    notice,
    object::{HubWatch, Start},
    roster::{Context, Effect, Listed, Origin, Roster},
    status,
};
use futures::{StreamExt, stream};
use tracing::Instrument;

use super::{ChildId, Federation, FederationEvent, ObjectList, federation::PARKED};
use crate::{
    clock,
    messages::{ObjectEvent, ObjectMessage},
    object::{ObjectActor, State},
    task::{self, Task},
};

impl Federation {
    pub(super) fn listed(&self) -> Listed {
        match self.fleet().is_some() && self.namespaces.is_some() {
            false => Listed::Nothing,
            true if self.unlisted.is_empty() => Listed::Everything,
            true => Listed::Members,
        }
    }

    pub(super) fn update_roster(&mut self, event: impl FnOnce(&mut Roster, &Context<'_>)) {
        let context = Context {
            config: &self.services.config,
            store: &self.services.store,
            listed: self.listed(),
            connecting_until: self.services.limits.pacer.connecting_until(),
            now: clock::instant(),
        };
        let held = self.roster.removals_held;
        event(&mut self.roster, &context);
        self.metrics.removals_held.inc_by(self.roster.removals_held - held);
        for effect in std::mem::take(&mut self.roster.effects) {
            match effect {
                Effect::Start(id, start) => self.start_object(&id, start),
                Effect::Stop(id) => {
                    self.objects.remove(&id);
                    self.remove(&ChildId::Object(id));
                }
                Effect::Deliver { object, origin, is_edit } => self.deliver(object, origin, is_edit),
                Effect::Changed { before, after } => self
                    .notify
                    .iter()
                    .for_each(|notify| notice::of_object(&before, &after).into_iter().for_each(&**notify)),
                Effect::Replan(id) => self.tell(&id, ObjectMessage::Event(ObjectEvent::InputsChanged)),
                Effect::Transfer(object) => self.shard_transfers.add(&object),
                Effect::EndTransfer(id) => self.shard_transfers.remove(&id),
                Effect::NextBatchAt(due) => {
                    self.address.send_by(due, &mut self.next_batch, FederationEvent::StartNextBatch)
                }
            }
        }
    }

    pub(super) fn objects_listed(&mut self, source: &ObjectList, objects: Vec<HubObject>) {
        self.update_roster(|roster, context| roster.listed(|id| source.covers(id), objects, context));
        self.unlisted.retain(|other| other != source);
        self.update_roster(Roster::start_waiting);
    }

    fn deliver(&mut self, object: Arc<HubObject>, origin: Origin, is_edit: bool) {
        let (id, child) = (object.id.clone(), ChildId::Object(object.id.clone()));
        match origin {
            _ if !self.tree.is_running(&child) && is_edit => self.rebuild(&child),
            _ if !self.tree.is_running(&child) => self.announce_if_parked(&child),
            Origin::List => self.tell(&id, ObjectMessage::Event(ObjectEvent::Listed(object))),
            Origin::Watch => self.tell(&id, ObjectMessage::Event(ObjectEvent::Changed(object))),
        }
    }

    pub(super) fn tell(&self, id: &ObjectId, message: ObjectMessage) {
        if let Some(address) = self.objects.get(id) {
            address.send(message);
        }
    }

    pub(super) fn start_object(&mut self, id: &ObjectId, start: Start) {
        let Some((fleet, object)) = self.fleet().zip(self.roster.get(id).cloned()) else { return };
        let (services, child) = (self.object_services.clone(), ChildId::Object(id.clone()));
        let (address, _) =
            self.tree.start(child, self.metrics.objects.clone(), ChildId::span, move |inbox, incarnation| {
                ObjectActor::run(services, State::new(object, fleet, incarnation, start), inbox)
            });
        self.objects.insert(id.clone(), address);
    }

    /// This comes again with each refusal, so an object that arrives meanwhile is told too.
    pub(super) fn readability_changed(&mut self, list: HubWatch, failure: Option<Failure>) {
        let before = self.unread.clone();
        // One watched namespace that is gone, or has lost its Role, must not hold up the others.
        if list.namespace.is_some() {
            self.unlisted.retain(|source| source.namespace != list.namespace);
        }
        match failure {
            Some(failure) => _ = self.unread.0.entry(list).or_insert(failure),
            None => _ = self.unread.0.remove(&list),
        }
        if self.unread != before {
            self.fleet_changed();
            self.update_roster(Roster::start_waiting);
        }
        let writes: Vec<_> = (self.roster.waiting())
            .filter_map(|object| self.write_halted_status(object, self.unread.concerning(&object.id)?))
            .collect();
        self.unread_notice = Some(task::spawn(stream::iter(writes).for_each(identity)));
    }

    pub(super) fn announce_parked_object(&self, id: &ObjectId) -> Option<Task<()>> {
        let write = self.write_halted_status(self.roster.get(id)?, &Failure::new(Reason::ActorParked, PARKED))?;
        Some(task::spawn(write.in_current_span()))
    }

    /// Speaks for an object that has no actor. `None` if its status says this already.
    fn write_halted_status(
        &self,
        object: &Arc<HubObject>,
        failure: &Failure,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let (hub, object, failure) = (self.services.hub.clone(), object.clone(), failure.clone());
        let conditions = status::halted(&object.status.conditions, object.metadata.generation, clock::wall(), &failure);
        if conditions == object.status.conditions {
            return None;
        }
        Some(async move {
            if let Err(error) = hub.halt(&object, &conditions, &failure).await {
                tracing::warn!(%error, "cannot write the status");
            }
        })
    }
}
