//! The ClusterActor: one member's client, discovery, cache, health probe, limiter and work queue.

mod apply;
mod capacity;
mod concurrency;
mod connections;
mod diagnose;
mod examine;
mod health;
mod hooks;
mod informers;
mod namespaces;
mod pass;
mod permit;
mod probe;
mod propagation;
mod recreate;
mod registrar;
mod remove;
mod uninstall;
mod work;

use std::{cell::RefCell, rc::Rc, sync::Arc};

use actix::{Actor, Context, Handler};
use fleetsync_model::{
    config::Config,
    fleet::Facts,
    hub::MemberRecord,
    identity::{ClusterName, HubId},
    member::{Cache, Health, Lane, Work},
    store::Store,
};
use parking_lot::Mutex;

pub use concurrency::ConcurrencyBudget;
pub use connections::MemberConnections;
pub use pass::{ATTEMPTS, Pass};
pub use probe::connect_once;
pub use propagation::{NativePropagation, Propagation, Sweep};

use crate::{
    client::{
        Connection, Limiter, Pacer, Turns,
        discovery::{Discovery, Kind},
        hub::Hub,
    },
    clock,
    confirmer::Confirmer,
    messages::{ClusterMessage, MemberNews, ObjectMessage},
    metrics::MemberMeters,
    supervision::Address,
    task::Timer,
    tunnel::Tunnels,
    workers::Workers,
};

/// What the cluster actors of one dialect work with.
pub struct ClusterServices {
    pub config: Arc<Config>,
    pub hub: Hub,
    pub hub_id: HubId,
    pub store: Arc<Mutex<Store>>,
    pub confirmer: Arc<Confirmer>,
    pub propagation: Box<dyn Propagation>,
    pub tunnels: Option<Arc<Tunnels>>,
    pub limits: FleetLimits,
}

/// What bounds the memory and the CPU of all members together.
#[derive(Clone)]
pub struct FleetLimits {
    pub pacer: Pacer,
    pub concurrency: ConcurrencyBudget,
    pub passes: Turns,
    pub workers: Arc<Workers>,
}

impl FleetLimits {
    pub fn new(config: &Config) -> Self {
        Self {
            pacer: Pacer::new(config),
            concurrency: ConcurrencyBudget::default(),
            passes: concurrency::pass_turns(),
            workers: Arc::default(),
        }
    }
}

impl ClusterServices {
    /// One shard writes the members' status, finalizers and ClusterProfiles.
    pub fn keeps_members(&self) -> bool {
        self.config.hub.shard.is_main()
    }
}

pub type TellSupervisor = Arc<dyn Fn(MemberNews) + Send + Sync>;

/// What is known of a member while it is ready. An outage throws it all away.
pub struct Session {
    pub connection: Connection,
    cluster_id: Option<String>,
    pub discovery: Discovery,
    pub cache: RefCell<Cache<Kind>>,
}

pub struct ClusterActor {
    name: ClusterName,
    services: Arc<ClusterServices>,
    meters: Arc<MemberMeters>,
    tell_supervisor: TellSupervisor,
    address: Address<ClusterMessage>,
    record: Arc<MemberRecord>,
    facts: Arc<Facts>,
    health: Health,
    prober: health::Prober,
    registrar: registrar::Registrar,
    session: Option<Rc<Session>>,
    informers: informers::Informers,
    capacity: capacity::CapacityWatches,
    work: Work<Address<ObjectMessage>>,
    budget_share: Option<concurrency::BudgetShare>,
    retry_budget: Limiter,
    timer: Timer,
    is_sweeping: bool,
    draining: bool,
}

impl ClusterActor {
    pub(crate) fn new(
        services: Arc<ClusterServices>,
        meters: Arc<MemberMeters>,
        tell_supervisor: TellSupervisor,
        address: Address<ClusterMessage>,
        record: Arc<MemberRecord>,
        facts: Arc<Facts>,
    ) -> Self {
        let capacities = services.store.lock().capacities.clone();
        Self {
            capacity: capacity::CapacityWatches::new(capacities),
            name: record.metadata.name.as_str().into(),
            facts,
            retry_budget: Limiter::new(services.config.retry.qps, services.config.retry.burst),
            work: Work::new(services.config.members.timeout.0),
            services,
            meters,
            tell_supervisor,
            address,
            record,
            health: Health::default(),
            prober: health::Prober::default(),
            registrar: registrar::Registrar::default(),
            session: None,
            informers: informers::Informers::default(),
            budget_share: None,
            timer: Timer::default(),
            is_sweeping: false,
            draining: false,
        }
    }

    fn end_session(&mut self, context: &mut Context<Self>) {
        self.session = None;
        self.services.propagation.disconnected(&self.name);
        self.informers.stop_all(context);
        self.restart_capacity_watches(context);
        self.work.disconnected();
    }
}

impl Actor for ClusterActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.restart_capacity_watches(context);
        self.plan_first_probe();
        self.address.send(ClusterMessage::SyncRecord);
    }
}

impl Handler<ClusterMessage> for ClusterActor {
    type Result = ();

    fn handle(&mut self, message: ClusterMessage, context: &mut Context<Self>) {
        match message {
            ClusterMessage::Work => return self.start_passes(context),
            ClusterMessage::Dispatch(dispatch, reply_to) => self.dispatched(dispatch, reply_to),
            ClusterMessage::Withdraw(object, from) => self.work.slots.withdraw(&object, from, clock::instant()),
            ClusterMessage::RecordChanged(record, facts) => self.record_changed(record, facts, context),
            ClusterMessage::SourceChanged(version) => self.source_changed(version, context),
            ClusterMessage::TunnelChanged => self.probe_anew(context),
            ClusterMessage::SyncRecord => self.sync(context),
            ClusterMessage::Sweep => self.sweep(context),
            ClusterMessage::Watch(kind) => self.start_informer(kind, context),
            ClusterMessage::WatchCapacity => self.restart_capacity_watches(context),
            ClusterMessage::Confirmed(object) => self.work.queue.push(&object, Lane::CopyChanged),
            ClusterMessage::HandingOver(heir) => self.work.expect_handover(heir, clock::instant()),
            ClusterMessage::Probe => self.probe_in_turn(context),
            ClusterMessage::Drain => {
                self.draining = true;
                self.end_session(context);
            }
        }
        self.address.send(ClusterMessage::Work);
    }
}
