//! The Supervisor: follows the hub, keeps one child per record, and rebuilds a child that fails.
//!
//! It has one *federation* for each dialect: the members and the objects of that dialect's kinds.

mod credentials;
mod federation;
mod members;
mod messages;
mod objects;
mod shards;
mod views;
mod watches;

use std::{collections::BTreeMap, sync::Arc};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, SpawnHandle, fut::wrap_future};
use fleetsync_model::{
    config::{self, Config},
    identity::HubId,
    roster::Listed,
};
use futures::future::{self, LocalBoxFuture};

use credentials::CredentialWatch;
use federation::Federation;
use messages::{ChildId, FederationId};
pub use messages::{FederationAddress, FederationEvent, SupervisorMessage};
pub use watches::{HubWatcher, ObjectList};

use crate::{
    client::hub::Hub,
    clock,
    cluster::{ClusterServices, FleetLimits, Propagation},
    metrics::{Metrics, Notify},
    object::{NewPlanning, ObjectServices, StatusWritePriority},
    sources::HubResources,
    supervision::{Address, Arbiters, INSPECTIONS_UNTIL_STUCK},
    task::Timer,
    tunnel::Tunnels,
};

/// All that one dialect brings.
pub struct Setup {
    pub config: Config,
    pub hub: Hub,
    pub new_planning: NewPlanning,
    pub propagation: Box<dyn Propagation>,
    pub tunnels: Option<Arc<Tunnels>>,
    /// No object starts before these and the members are listed: it would decide on half a view.
    pub awaited_lists: Vec<ObjectList>,
    /// Follows the dialect's kinds on the hub, for ever.
    pub watch: Box<dyn FnOnce(HubWatcher) -> LocalBoxFuture<'static, ()> + Send>,
}

pub struct Supervisor {
    address: Address<SupervisorMessage>,
    settings: config::Supervisor,
    hub_id: HubId,
    hub_resources: Arc<HubResources>,
    metrics: Arc<Metrics>,
    notify: Option<Notify>,
    limits: FleetLimits,
    arbiters: Arbiters,
    /// With the task of their watches. The first is the native one.
    federations: BTreeMap<FederationId, (Federation, SpawnHandle)>,
    inspection: Timer,
    draining: bool,
}

impl Supervisor {
    pub fn new(
        address: Address<SupervisorMessage>,
        settings: config::Supervisor,
        hub_id: HubId,
        hub_resources: Arc<HubResources>,
        (metrics, notify): (Arc<Metrics>, Option<Notify>),
        limits: FleetLimits,
    ) -> std::io::Result<Self> {
        let (arbiters, (federations, inspection, draining)) = (Arbiters::new(settings.arbiters)?, Default::default());
        Ok(Self {
            address,
            settings,
            hub_id,
            hub_resources,
            metrics,
            notify,
            limits,
            arbiters,
            federations,
            inspection,
            draining,
        })
    }

    fn federations(&self) -> impl DoubleEndedIterator<Item = &Federation> {
        self.federations.values().map(|(federation, _)| federation)
    }

    fn start(&mut self, address: FederationAddress, setup: Setup, context: &mut Context<Self>) {
        let Setup { config, hub, new_planning, propagation, tunnels, awaited_lists, watch } = setup;
        if let Some(tunnels) = &tunnels {
            let to = address.clone();
            tunnels.on_change(move |member| to.send(FederationEvent::TunnelChanged(member)));
        }
        let (config, (store, confirmer)) = (Arc::new(config), Default::default());
        let (hub_id, limits) = (self.hub_id.clone(), self.limits.clone());
        let members = Arc::new(ClusterServices { config, hub, hub_id, store, confirmer, propagation, tunnels, limits });
        let ClusterServices { config, hub, store, confirmer, .. } = &*members;
        let objects = Arc::new(ObjectServices {
            config: config.clone(),
            hub: hub.clone(),
            store: store.clone(),
            fleet: Default::default(),
            pacer: self.limits.pacer.clone(),
            priority: StatusWritePriority::new(config.hub.concurrency),
            hub_retries: self.metrics.hub_retries.clone(),
            new_planning,
        });
        let watcher = HubWatcher {
            to: address.clone(),
            config: config.clone(),
            hub: hub.clone(),
            confirmer: confirmer.clone(),
            metrics: self.metrics.clone(),
        };
        let (store, hub_resources, confirming) = (store.clone(), self.hub_resources.clone(), watcher.clone());
        let watches = context.spawn(wrap_future(async move {
            let HubWatcher { to, config, hub, confirmer, .. } = &confirming;
            let confirm =
                confirmer.run(config, &hub.connection, &hub_resources, &store, async || to.supervisor.flush().await);
            future::join(watch(watcher), confirm).await;
        }));
        let federation = Federation::new(address.clone(), members, objects, awaited_lists, self);
        self.federations.insert(address.id, (federation, watches));
    }

    fn inspect(&mut self) {
        let threads = self.arbiters.inspect();
        self.federations.values_mut().for_each(|(federation, _)| federation.inspect(&threads));
        let due = clock::instant() + self.settings.stuck_after.0 / INSPECTIONS_UNTIL_STUCK;
        self.inspection.fire_by(due, &self.address, SupervisorMessage::Inspect);
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.address.send(SupervisorMessage::Inspect);
    }
}

impl Handler<SupervisorMessage> for Supervisor {
    type Result = ();

    fn handle(&mut self, message: SupervisorMessage, context: &mut Context<Self>) {
        match message {
            SupervisorMessage::Question(_, answer) => answer(self),
            SupervisorMessage::For(id, event) => match (self.federations.get_mut(&id), event) {
                (Some((federation, _)), event) if !self.draining => federation.handle(event),
                (Some((federation, _)), FederationEvent::ChildExited(child, ..)) => federation.tree.remove(&child),
                _ => {}
            },
            SupervisorMessage::Stop(id) => {
                _ = self.federations.remove(&id).map(|(_, watches)| context.cancel_future(watches))
            }
            _ if self.draining => {}
            SupervisorMessage::Start(address, setup) => self.start(address, *setup, context),
            SupervisorMessage::Inspect => self.inspect(),
            SupervisorMessage::Drain => {
                self.draining = true;
                self.federations.values_mut().for_each(|(federation, _)| federation.drain());
            }
        }
        let is_synced = self.federations().next().is_some_and(|native| native.listed() == Listed::Everything);
        // The gateway and the tunnels are needed to see what the restore would change.
        let is_synced = is_synced || self.metrics.is_restoring();
        self.metrics.set_ready(is_synced && !self.draining);
        self.limits.pacer.connect_queue().is_hub_unlisted = !is_synced;
        if self.draining && self.federations().all(|federation| federation.tree.is_empty()) {
            context.stop();
        }
    }
}
