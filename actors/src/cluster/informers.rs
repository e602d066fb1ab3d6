//! One watch per kind in use, filtered by our label, and what its events wake.

use std::{rc::Rc, sync::Arc};

use actix::{ActorStreamExt, AsyncContext, Context, SpawnHandle, WrapStream};
use fleetsync_model::{
    collections::{HashMap, HashSet},
    copy::Observed,
    failure::{Failure, Reason},
    identity::ResourceId,
    member::{Lane, Slot},
    order::Order,
};

use super::ClusterActor;
use crate::{
    client::{
        discovery::Kind,
        request::{Path, Request},
        watch::{Event, Listing, watch},
    },
    messages::ClusterMessage,
};

#[derive(Default)]
pub struct Informers {
    kinds: HashMap<Arc<Kind>, SpawnHandle>,
    /// Those whose first list has neither arrived nor failed.
    awaited: HashSet<Arc<Kind>>,
    /// Follows the names of all CRDs, ours or not, while an object waits for one.
    definitions: Option<SpawnHandle>,
}

impl Informers {
    pub fn is_any_awaited(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn stop_all(&mut self, context: &mut Context<ClusterActor>) {
        self.awaited.clear();
        for handle in self.kinds.drain().map(|(_, handle)| handle).chain(self.definitions.take()) {
            context.cancel_future(handle);
        }
    }
}

impl ClusterActor {
    pub(super) fn start_informer(&mut self, kind: Arc<Kind>, context: &mut Context<Self>) {
        let Some(session) = self.session.as_ref().filter(|_| !self.informers.kinds.contains_key(&kind)) else { return };
        let (namespace, label) = self.services.hub.dialect.copies(&self.services.hub_id);
        let request = Request::get(kind.within(namespace)).with("labelSelector", label);
        let decoded = kind.clone();
        let listing = Listing::InTurn(self.services.limits.pacer.clone());
        let decode = move |json: &str| Ok(decoded.observe(json));
        let events = watch(session.connection.clone(), request, self.services.config.retry.clone(), listing, decode);
        let watched = kind.clone();
        let informer =
            events.into_actor(self).map(move |event, actor, context| actor.copies_changed(&watched, event, context));
        self.informers.awaited.insert(kind.clone());
        self.informers.kinds.insert(kind, context.spawn(informer.finish()));
    }

    fn copies_changed(&mut self, kind: &Arc<Kind>, event: Event<Option<Observed>>, context: &mut Context<Self>) {
        let Some(session) = self.session.clone().filter(|_| self.informers.kinds.contains_key(kind)) else { return };
        let mut cache = session.cache.borrow_mut();
        let was_awaited = self.informers.is_any_awaited() && self.informers.awaited.remove(kind);
        if matches!(event, Event::Failed(_)) && cache.is_starting(kind) {
            // Those that wait for this list go on with live reads.
            self.work.wake(Lane::CopyChanged, |slot| slot.awaits_list);
        }
        match event {
            Event::Listed { items, version } => {
                cache.listed(kind, items.into_iter().flatten(), version, |id| self.is_of_other_shards(id));
                self.address.send(ClusterMessage::Sweep);
                self.wake_kind(kind);
            }
            Event::Applied(Some(copy)) if self.is_of_other_shards(&copy.id) => cache.applied_name_only(kind, &copy),
            Event::Applied(Some(copy)) => {
                let copy = Rc::new(copy);
                // The echo of one object's write is still news to another that wants the resource.
                if cache.applied(kind, copy.clone())
                    || self.work.slots.users_of(&copy.id).count() > 1
                    || self.work.slots.is_examined(&copy.id)
                {
                    self.wake_users(&copy);
                }
            }
            Event::Deleted(Some(copy)) => {
                cache.deleted(kind, &copy);
                self.wake_users(&copy.into());
            }
            Event::Failed(error) if error.code() == Some(404) => {
                cache.forget(kind);
                session.discovery.forget(&kind.group);
                self.informers.kinds.remove(kind).map(|handle| context.cancel_future(handle));
                self.wake_kind(kind);
            }
            // An outage is for the probe to judge.
            Event::Failed(error) if matches!(error.code(), None | Some(410 | 429 | 503 | 504)) => {
                tracing::debug!(kind = kind.name, %error, "a watch was interrupted");
            }
            Event::Failed(error) => {
                let message =
                    format!("cannot list and watch {} resources, so drift would go unseen: {error}", kind.name);
                if cache.failed(kind, Failure::new(Reason::WatchFailed, message)) {
                    self.wake_kind(kind);
                }
            }
            Event::Alive | Event::Applied(None) | Event::Deleted(None) => {}
        }
        if was_awaited || self.work.queue.waiting() > 0 {
            self.address.send(ClusterMessage::Work);
        }
    }

    fn is_of_other_shards(&self, id: &ResourceId) -> bool {
        self.work.slots.users_of(id).next().is_none()
            && self.services.config.hub.shard.leaves_to_others(id, &self.services.store.lock())
    }

    fn wake_users(&mut self, copy: &Rc<Observed>) {
        if !self.work.copy_changed(copy) {
            self.address.send(ClusterMessage::Sweep);
        }
    }

    fn wake_kind(&mut self, kind: &Kind) {
        let uses_kind = |order: &Order| order.resources().any(|id| kind.is_kind_of(id));
        self.work.wake(Lane::Resync, |slot| slot.order().is_some_and(uses_kind));
    }

    pub(super) fn watch_definitions(&mut self, context: &mut Context<Self>) {
        let Some(session) = self.session.as_ref().filter(|_| self.informers.definitions.is_none()) else { return };
        let request = Request::get(Path::crds()).metadata_only();
        let events =
            watch(session.connection.clone(), request, self.services.config.retry.clone(), Listing::AtOnce, |_| Ok(()));
        let informer = events.into_actor(self).map(|event, actor, _| {
            if matches!(event, Event::Listed { .. } | Event::Applied(())) {
                actor.work.wake(Lane::Retry, Slot::awaits_definition);
                actor.address.send(ClusterMessage::Work);
            }
        });
        self.informers.definitions = Some(context.spawn(informer.finish()));
    }

    pub(super) fn stop_unused_informers(&mut self, context: &mut Context<Self>) {
        let Some(session) = &self.session else { return };
        // This runs at each probe, and most have nothing to find.
        let swept = self.services.propagation.swept_kinds();
        if !std::mem::take(&mut self.work.slots.has_lost_users)
            && self.informers.definitions.is_none()
            && swept.is_none()
        {
            return;
        }
        let swept = swept.iter().flatten().map(|(group, kind)| (group.as_str(), kind.as_str()));
        let used: HashSet<_> = self.work.slots.resources().map(ResourceId::group_kind).chain(swept).collect();
        for (kind, handle) in
            self.informers.kinds.extract_if(|kind, _| !used.contains(&(kind.group.as_str(), kind.name.as_str())))
        {
            session.cache.borrow_mut().forget(&kind);
            self.informers.awaited.remove(&kind);
            context.cancel_future(handle);
        }
        if self.work.slots.find(Slot::awaits_definition).is_empty() {
            self.informers.definitions.take().map(|handle| context.cancel_future(handle));
        }
    }
}
