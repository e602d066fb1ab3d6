//! Follows a member's nodes, pods and quotas, for as long as some object asks about its capacity.

use std::sync::Arc;

use actix::{ActorStreamExt, AsyncContext, Context, SpawnHandle, WrapStream};
use fleetsync_model::{
    capacity::{Capacities, Item, Source},
    status::CapacityPace,
};
use parking_lot::Mutex;

use super::ClusterActor;
use crate::{
    client::watch::{Event, Listing, watch},
    clock,
    survey::{capacity_refusal, capacity_request},
};

pub struct CapacityWatches {
    all: Arc<Mutex<Capacities>>,
    watches: Vec<SpawnHandle>,
    pace: CapacityPace,
}

impl CapacityWatches {
    pub fn new(all: Arc<Mutex<Capacities>>) -> Self {
        Self { all, watches: Vec::new(), pace: CapacityPace::new(clock::instant()) }
    }
}

impl ClusterActor {
    /// Forgets what is known, and lists it again if the member is ready and anyone asks.
    pub(super) fn restart_capacity_watches(&mut self, context: &mut Context<Self>) {
        self.capacity.watches.drain(..).for_each(|watch| _ = context.cancel_future(watch));
        let mut all = self.capacity.all.lock();
        all.start_over(&self.name, clock::wall());
        let Some(session) = self.session.as_ref().filter(|_| all.is_asked_about(&self.name)) else { return };
        drop(all);
        let watches = Source::ALL.map(|source| {
            let (connection, retry) = (session.connection.clone(), self.services.config.retry.clone());
            let (pacer, is_large) = (&self.services.limits.pacer, matches!(source, Source::Nodes | Source::Pods));
            let listing = Listing::InTurn(if is_large { pacer.for_large_lists() } else { pacer.clone() });
            let events = watch(connection, capacity_request(source), retry, listing, move |json| source.decode(json));
            let events = events.into_actor(self).map(move |event, actor, context| actor.seen(source, event, context));
            context.spawn(events.finish())
        });
        self.capacity.watches = watches.into();
    }

    fn seen(&mut self, source: Source, event: Event<Item>, context: &mut Context<Self>) {
        let (all, name) = (&self.capacity.all, &self.name);
        match event {
            Event::Listed { items, .. } => {
                all.lock().listed(name, source, items);
                self.review_capacity(context);
                self.publish_status(context);
            }
            Event::Applied(item) => all.lock().change(name, |snapshot| snapshot.applied(item)),
            Event::Deleted(item) => all.lock().change(name, |snapshot| snapshot.deleted(item)),
            // After this one the watch resumes where it was.
            Event::Failed(error) if error.code() == Some(429) => {}
            Event::Failed(error) => {
                tracing::debug!(?source, %error, "a watch of the member's capacity has failed");
                let refusal = matches!(error.code(), Some(403 | 404)).then(|| capacity_refusal(source));
                all.lock().lost(name, source, refusal, clock::wall());
            }
            Event::Alive => {}
        }
    }

    /// Stops the watches if nobody asks any more, and notes what the member's status is to say.
    pub(super) fn review_capacity(&mut self, context: &mut Context<Self>) {
        let all = self.capacity.all.lock();
        let (is_asked, found) = (all.is_asked_about(&self.name), all.snapshot(&self.name).map(|it| it.summary()));
        drop(all);
        if is_asked == self.capacity.watches.is_empty() && self.session.is_some() {
            self.restart_capacity_watches(context);
        }
        let said = self.health.learned.capacity.as_ref().unwrap_or(&self.record.status.capacity).as_deref();
        if is_asked == found.is_some() && self.capacity.pace.allows(said, found.as_ref(), clock::instant()) {
            self.health.learned.capacity = Some(found.map(Box::new));
        }
    }
}
