//! Stands in for KubeFed's controller manager, whenever that is not running.
//!
//! Its kinds are a federation of their own under the Supervisor, so all work on them can stop at once.

mod copies;
mod inputs;
mod lock;
mod planning;
mod sweep;
mod types;
mod versions;

use std::{convert::Infallible, future::pending, sync::Arc};

use fleetsync_model::{
    collections::HashMap,
    config::Config,
    kubefed::{CORE_GROUP, FederatedType, Limit, Settings, api::Preference},
};
use futures::{FutureExt, future};
use parking_lot::Mutex;
use tracing::Instrument;

use planning::KubeFedPlanning;

use crate::{
    client::{hub::Hub, request::Path},
    supervision::Address,
    supervisor::{FederationAddress, HubWatcher, Setup, SupervisorMessage},
};

type NamespacedName = (Arc<str>, Arc<str>);

/// What the hub says besides the objects and the members.
pub struct KubeFedState {
    settings: Settings,
    /// By namespace.
    limits: Mutex<HashMap<Arc<str>, Limit>>,
    preferences: Mutex<HashMap<NamespacedName, Arc<Preference>>>,
    /// Those whose objects have been listed.
    types: Mutex<Vec<Arc<FederatedType>>>,
}

/// What each watch of the hub needs.
#[derive(Clone)]
struct Follower {
    watcher: HubWatcher,
    state: Arc<KubeFedState>,
}

/// KubeFed's own settings, in its system namespace.
fn core_collection(namespace: &str, plural: &str) -> Path {
    Path::collection(CORE_GROUP, "v1beta1", Some(namespace), plural)
}

/// The main shard serves these kinds.
fn is_served(config: &Config) -> bool {
    config.kubefed.enabled && config.hub.shard.is_main()
}

pub fn members(config: &Config) -> Option<Path> {
    is_served(config).then(|| core_collection(&config.kubefed.namespace.0, "kubefedclusters"))
}

/// Returns only if it cannot build a client.
pub async fn serve(config: &Config, hub: &Hub, supervisor: &Address<SupervisorMessage>) -> kube::Result<Infallible> {
    if !is_served(config) {
        return pending().await;
    }
    let mut lock = lock::LockWatch::new(&config.kubefed, hub);
    loop {
        let connection = hub.connection.fork()?;
        let fence = connection.fence().clone();
        let settings = lock.until_clear(&fence).await;
        tracing::info!(scope = ?settings.scope, "serving KubeFed's kinds");
        let hub = hub.speaking(Arc::new(settings.clone()), connection);
        let federation = FederationAddress::start(supervisor, setup(settings.clone(), config, hub));
        lock.until_changed(&settings, &fence).await;
        fence.close();
        federation.stop();
    }
}

fn setup(settings: Settings, native: &Config, hub: Hub) -> Setup {
    let (config, (limits, preferences, types)) = (settings.applied_to(native), Default::default());
    let state = Arc::new(KubeFedState { settings, limits, preferences, types });
    let (for_objects, propagation) = (state.clone(), Box::new(state.clone()));
    let watch = async move |watcher| {
        let follower = Follower { watcher, state };
        future::join(follower.watcher.follow_members(), follower.follow_types()).await;
    };
    Setup {
        config,
        hub,
        new_planning: Box::new(move || Box::new(KubeFedPlanning::new(for_objects.clone()))),
        propagation,
        tunnels: None,
        // No decision about one of these objects rests on another.
        awaited_lists: Vec::new(),
        watch: Box::new(|watcher| watch(watcher).instrument(tracing::error_span!("kubefed")).boxed_local()),
    }
}
