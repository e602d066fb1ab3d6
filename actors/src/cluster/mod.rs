//! The ClusterActor: one member's client, discovery, cache, health probe, limiter and work queue.

mod apply;
mod cache;
mod concurrency;
mod copies;
mod dry_run;
mod examine;
mod first_status;
mod health;
mod informers;
mod inspect;
mod interner;
mod jobs;
mod kubefed;
mod memory;
mod namespaces;
mod pass;
mod permit;
mod probe;
mod queue;
mod recreate;
mod registrar;
mod remove;
mod slots;
mod sweep;
mod work;

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Instant};

use actix::{Actor, Context, Handler};
use fleetsync_model::{fleet::Facts, hub::MemberRecord, identity::ClusterName};

pub use concurrency::ConcurrencyBudget;
pub use inspect::{Change, Inspector, MemberView};
pub use interner::Interner;

use crate::{
    client::{Connection, Limiter, discovery::Discovery},
    messages::{ClusterMessage, SupervisorMessage},
    metrics::MemberMeters,
    operator::Shared,
    supervision::{Address, Incarnation},
    task::Timer,
};

/// What is known of a member while it is ready. An outage throws it all away.
struct Session {
    connection: Connection,
    cluster_id: Option<String>,
    discovery: Discovery,
    cache: RefCell<cache::Cache>,
}

pub struct ClusterActor {
    name: ClusterName,
    incarnation: Incarnation,
    shared: Arc<Shared>,
    meters: MemberMeters,
    supervisor: Address<SupervisorMessage>,
    address: Address<ClusterMessage>,
    record: Arc<MemberRecord>,
    facts: Arc<Facts>,
    health: health::Health,
    registrar: registrar::Registrar,
    session: Option<Rc<Session>>,
    informers: informers::Informers,
    slots: slots::Slots,
    queue: queue::Queue,
    budget_share: Option<concurrency::BudgetShare>,
    retry_budget: Limiter,
    timer: Timer,
    is_sweeping: bool,
    draining: bool,
}

impl ClusterActor {
    pub(crate) fn new(
        shared: Arc<Shared>,
        meters: MemberMeters,
        supervisor: Address<SupervisorMessage>,
        address: Address<ClusterMessage>,
        incarnation: Incarnation,
        record: Arc<MemberRecord>,
        facts: Arc<Facts>,
    ) -> Self {
        Self {
            name: record.metadata.name.as_str().into(),
            facts,
            retry_budget: Limiter::new(shared.config.retry.qps, shared.config.retry.burst),
            incarnation,
            shared,
            meters,
            supervisor,
            address,
            record,
            health: health::Health::default(),
            registrar: registrar::Registrar::default(),
            session: None,
            informers: informers::Informers::default(),
            slots: slots::Slots::default(),
            queue: queue::Queue::default(),
            budget_share: None,
            timer: Timer::default(),
            is_sweeping: false,
            draining: false,
        }
    }

    fn end_session(&mut self, context: &mut Context<Self>) {
        self.session = None;
        self.informers.stop_all(context);
        for (_, slot) in self.slots.iter_mut() {
            slot.start_over();
        }
    }
}

impl Actor for ClusterActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.plan_first_probe();
        self.address.send(ClusterMessage::SyncRecord);
    }
}

impl Handler<ClusterMessage> for ClusterActor {
    type Result = ();

    fn handle(&mut self, message: ClusterMessage, context: &mut Context<Self>) {
        match message {
            ClusterMessage::Work => return self.work(context),
            ClusterMessage::Dispatch(dispatch) => self.dispatched(dispatch),
            ClusterMessage::Withdraw(object, from) => self.slots.withdraw(&object, from),
            ClusterMessage::RecordChanged(record, facts) => self.record_changed(record, facts, context),
            ClusterMessage::SourceChanged(version) => self.source_changed(version, context),
            ClusterMessage::SyncRecord => self.sync(context),
            ClusterMessage::Sweep => self.sweep(context),
            ClusterMessage::Watch(kind) => self.start_informer(kind, context),
            ClusterMessage::Confirmed(object) => self.queue.push(&object, queue::Lane::CopyChanged),
            ClusterMessage::HandingOver(heir) => {
                self.slots.expect_write(heir, Instant::now() + self.shared.config.members.timeout.0)
            }
            ClusterMessage::Probe => self.probe_in_turn(context),
            ClusterMessage::Drain => {
                self.draining = true;
                self.end_session(context);
            }
        }
        self.address.send(ClusterMessage::Work);
    }
}
