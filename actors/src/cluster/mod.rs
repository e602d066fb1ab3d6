//! The ClusterActor: one member's client, discovery, cache, health probe, limiter and work queue.

mod apply;
mod cache;
mod concurrency;
mod dry_run;
mod examine;
mod first_status;
mod health;
mod informers;
mod inspect;
mod interner;
mod jobs;
mod kubefed;
mod namespaces;
mod pass;
mod permit;
mod probe;
mod recreate;
mod registrar;
mod remove;
mod sweep;
mod work;

use std::{cell::RefCell, rc::Rc, sync::Arc, time::Instant};

use actix::{Actor, Context, Handler};
use fleetsync_model::{
    fleet::Facts,
    hub::MemberRecord,
    identity::{ClusterName, Incarnation},
    member::{Health, Lane, Work},
};

pub use concurrency::ConcurrencyBudget;
pub use inspect::{Change, Inspector, MemberView};
pub use interner::Interner;

use crate::{
    client::{Connection, Limiter, discovery::Discovery},
    messages::{ClusterMessage, ObjectMessage, SupervisorMessage},
    metrics::MemberMeters,
    operator::Shared,
    supervision::Address,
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
    health: Health,
    prober: health::Prober,
    registrar: registrar::Registrar,
    session: Option<Rc<Session>>,
    informers: informers::Informers,
    work: Work<Address<ObjectMessage>>,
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
            work: Work::new(shared.config.members.timeout.0),
            incarnation,
            shared,
            meters,
            supervisor,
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
        self.informers.stop_all(context);
        self.work.disconnected();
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
            ClusterMessage::Work => return self.start_passes(context),
            ClusterMessage::Dispatch(dispatch, reply_to) => self.dispatched(dispatch, reply_to),
            ClusterMessage::Withdraw(object, from) => self.work.slots.withdraw(&object, from, Instant::now()),
            ClusterMessage::RecordChanged(record, facts) => self.record_changed(record, facts, context),
            ClusterMessage::SourceChanged(version) => self.source_changed(version, context),
            ClusterMessage::SyncRecord => self.sync(context),
            ClusterMessage::Sweep => self.sweep(context),
            ClusterMessage::Watch(kind) => self.start_informer(kind, context),
            ClusterMessage::Confirmed(object) => self.work.queue.push(&object, Lane::CopyChanged),
            ClusterMessage::HandingOver(heir) => self.work.expect_handover(heir, Instant::now()),
            ClusterMessage::Probe => self.probe_in_turn(context),
            ClusterMessage::Drain => {
                self.draining = true;
                self.end_session(context);
            }
        }
        self.address.send(ClusterMessage::Work);
    }
}
