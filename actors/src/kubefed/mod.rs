//! Stands in for KubeFed's controller manager, whenever that is not running.
//!
//! Its kinds get the same actors as the native ones, under a second Supervisor. So the two fleets
//! stay apart, and all work on KubeFed's kinds can stop at once.

mod inputs;
mod lock;
mod types;

use std::{collections::HashMap, future::pending, sync::Arc};

use fleetsync_model::{
    hub::{HubObject, Metadata},
    kubefed::{self, FederatedType, Limit, Settings, api::Preference},
    status::Event,
};
use futures::future;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;
use tracing::Instrument;

use crate::{
    client::hub::{self, Hub},
    messages::SupervisorMessage,
    metrics::ActorKind,
    object::StatusWritePriority,
    observer::Observer,
    operator::{Error, Shared},
    supervision::{self, Address, Arbiters},
    supervisor::{Supervisor, watches},
};

/// Events beyond these are dropped, since no write to a member may wait for the hub.
const EVENTS_WAITING: usize = 1000;

type NamespacedName = (Arc<str>, Arc<str>);

/// What the actors of KubeFed's kinds share.
pub struct KubeFedState {
    pub settings: Settings,
    /// By namespace.
    pub limits: Mutex<HashMap<Arc<str>, Limit>>,
    pub preferences: Mutex<HashMap<NamespacedName, Arc<Preference>>>,
    /// Those whose objects have been listed.
    pub types: Mutex<Vec<Arc<FederatedType>>>,
    events: mpsc::Sender<(Value, Metadata, Event)>,
}

impl KubeFedState {
    pub fn record(&self, object: &HubObject, event: Event) {
        self.record_on(hub::reference(object), &object.metadata, event);
    }

    pub fn record_on(&self, subject: Value, metadata: &Metadata, event: Event) {
        _ = self.events.try_send((subject, metadata.clone(), event));
    }
}

/// Returns only if the process cannot go on.
pub async fn serve(native: &Shared, observer: &Observer) -> Error {
    if !native.config.kubefed.enabled || !native.keeps_members() {
        return pending().await;
    }
    let mut lock = lock::LockWatch::new(native);
    loop {
        let hub = match native.hub.connection.fork() {
            Ok(connection) => Hub { connection, ..native.hub.clone() },
            Err(error) => return Error::HubClient(error.into()),
        };
        let fence = hub.connection.fence().clone();
        let settings = lock.until_clear(&fence).await;
        tracing::info!(scope = ?settings.scope, "serving KubeFed's kinds");
        tokio::select! {
            error = term(native, hub, settings.clone(), observer).instrument(tracing::error_span!("kubefed")) => return error,
            () = lock.until_changed(&settings, &fence) => fence.close(),
        }
    }
}

async fn term(native: &Shared, hub: Hub, settings: Settings, observer: &Observer) -> Error {
    let arbiters = match Arbiters::new(native.config.supervisor.arbiters) {
        Ok(arbiters) => arbiters,
        Err(error) => return Error::Threads(error),
    };
    let (events, mut waiting) = mpsc::channel(EVENTS_WAITING);
    let (limits, preferences, types) = Default::default();
    let shared = Arc::new(Shared {
        store: Arc::default(),
        confirmer: Default::default(),
        config: settings.applied_to(&native.config),
        hub: hub.clone(),
        hub_id: native.hub_id.clone(),
        hub_resources: native.hub_resources.clone(),
        metrics: native.metrics.clone(),
        interner: native.interner.clone(),
        pacer: native.pacer.clone(),
        concurrency: native.concurrency.clone(),
        workers: native.workers.clone(),
        priority: StatusWritePriority::new(native.config.hub.concurrency),
        kubefed: Some(KubeFedState { settings, limits, preferences, types, events }.into()),
    });
    let (address, inbox) = supervision::mailbox(shared.metrics.mailbox(ActorKind::Supervisor, None));
    *observer.kubefed.lock() = Some(address.clone());
    let recording = async {
        while let Some((subject, metadata, event)) = waiting.recv().await {
            hub.record_on(subject, &metadata, &event).await;
        }
    };
    tokio::select! {
        () = supervision::drive(Supervisor::new(shared, arbiters, address), inbox) => Error::Supervisor,
        () = recording => Error::Supervisor,
    }
}

pub async fn follow_hub(shared: Arc<Shared>, state: Arc<KubeFedState>, to: Address<SupervisorMessage>) {
    let path = hub::kubefed_core(&state.settings.own.namespace.0, hub::KUBEFED_CLUSTERS);
    let clusters = watches::follow_members(&shared, &to, "KubeFedCluster", path, kubefed::cluster::decode);
    let follower = Follower { shared: shared.clone(), state, to: to.clone() };
    future::join(clusters, follower.follow_types()).await;
}

/// What each watch of the hub needs.
#[derive(Clone)]
struct Follower {
    shared: Arc<Shared>,
    state: Arc<KubeFedState>,
    to: Address<SupervisorMessage>,
}
