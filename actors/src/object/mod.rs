//! The ObjectActor: it feeds one object's state machine in `model::object`, and carries out the effects.

mod native;
mod planning;
mod priority;

use std::sync::Arc;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use fleetsync_model::{
    config::Config,
    hub::HubObject,
    object::{self, Effect, Write},
    store::Store,
};
use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::OwnedSemaphorePermit;

pub use native::{ChartServices, NativePlanning};
pub use planning::{Host, Job, NewPlanning, Planning, State};
pub use priority::StatusWritePriority;

use crate::{
    client::{
        ApiError, Pacer,
        hub::{self, Hub},
    },
    clock,
    messages::{ClusterMessage, FleetView, ObjectEvent, ObjectMessage},
    supervision::{Address, Inbox, drive_on_demand},
    task::Timer,
};

/// What the object actors of one dialect work with.
pub struct ObjectServices {
    pub config: Arc<Config>,
    pub hub: Hub,
    pub store: Arc<Mutex<Store>>,
    /// `None` until the members have been listed. An object that a change does not concern finds it here at its next step.
    pub fleet: Mutex<Option<Arc<FleetView>>>,
    pub pacer: Pacer,
    pub priority: StatusWritePriority,
    pub hub_retries: Counter,
    pub new_planning: NewPlanning,
}

impl ObjectServices {
    fn context(&self) -> object::Context<'_> {
        let is_connecting = self.pacer.connecting_until().is_some();
        object::Context {
            config: &self.config,
            dialect: &*self.hub.dialect,
            store: &self.store,
            is_connecting,
            now: clock::now(),
        }
    }
}

pub struct ObjectActor {
    services: Arc<ObjectServices>,
    address: Address<ObjectMessage>,
    kept: ArcMutexGuard<RawMutex, Kept>,
    /// `None` while it is idle, if it is cheap to make again.
    planning: Option<Box<dyn Planning>>,
    /// Held from the moment that a report may be written until it has been.
    turn: Option<OwnedSemaphorePermit>,
    draining: bool,
}

/// All that an idle object holds.
struct Kept {
    state: State,
    timer: Timer,
}

impl Kept {
    fn withdraw_from(&self, cluster: &Address<ClusterMessage>) {
        cluster.send(ClusterMessage::Withdraw(self.state.object.id.clone(), self.state.incarnation()));
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.state.clusters().for_each(|cluster| self.withdraw_from(cluster));
    }
}

impl ObjectActor {
    pub fn run(services: Arc<ObjectServices>, state: State, inbox: Inbox<ObjectMessage>) -> impl Future<Output = ()> {
        let kept = Arc::new(Mutex::new(Kept { state, timer: Timer::default() }));
        inbox.address().send(ObjectMessage::Step);
        let wake = move |address| {
            let (services, kept) = (services.clone(), kept.lock_arc());
            Self { services, address, kept, planning: None, turn: None, draining: false }
        };
        drive_on_demand(wake, inbox)
    }

    /// The reconcile loop: read what the plan needs, plan, give the clusters their orders, and write to the hub.
    fn step(&mut self, context: &mut Context<Self>) {
        self.follow_fleet(context);
        self.kept.timer.forget_if_fired();
        let Self { services, address, kept, planning, .. } = self;
        let Kept { state, timer } = &mut **kept;
        let planning = planning.get_or_insert_with(&services.new_planning);
        let (moment, mut host) = (services.context(), Host { services, address, timer, context });
        planning.prepare(state, &mut host);
        let mut effects = state.give_orders(|state| planning.plan(state, &mut host), &moment);
        let leftovers = planning.follow_up(state, &mut host);
        effects.extend(state.write_hub(leftovers, |state| planning.own_write(state, &host), &moment));
        self.carry_out(effects, context);
        self.turn = None;
        self.planning.take_if(|planning| self.kept.state.needs_no_plan() && planning.is_cheap());
        // The Supervisor may have looked for standing orders before this step gave its own.
        self.follow_fleet(context);
    }

    fn follow_fleet(&mut self, context: &mut Context<Self>) {
        let latest = self.services.fleet.lock().clone();
        if let Some(fleet) = latest.filter(|fleet| !Arc::ptr_eq(fleet, &self.kept.state.fleet)) {
            self.notify(ObjectEvent::FleetChanged(fleet), context);
        }
    }

    fn notify(&mut self, event: ObjectEvent, context: &mut Context<Self>) {
        let effects = self.kept.state.handle(event, &self.services.context());
        self.carry_out(effects, context);
    }

    fn carry_out(&mut self, effects: Vec<Effect<Address<ClusterMessage>>>, context: &mut Context<Self>) {
        for effect in effects {
            match effect {
                Effect::Dispatch(cluster, dispatch) => {
                    cluster.send(ClusterMessage::Dispatch(dispatch, self.address.clone()))
                }
                Effect::Withdraw(cluster) => self.kept.withdraw_from(&cluster),
                Effect::Write(write) => self.write(write, context),
                Effect::ReadDefinition => {
                    let (hub, kind) = (self.services.hub.clone(), self.kept.state.object.id.kind.clone());
                    let read = async move { hub.is_being_uninstalled(kind.group_version().0, kind.plural()).await };
                    context.spawn(read.into_actor(self).map(|outcome, actor, context| {
                        actor.notify(ObjectEvent::DefinitionRead(outcome.map_err(Into::into)), context)
                    }));
                }
                Effect::AskForTurn => self.services.priority.ask_for_turn(self.address.clone()),
                Effect::End => context.stop(),
                Effect::Step => self.address.send(ObjectMessage::Step),
                Effect::StepAt(due) => self.kept.timer.fire_by(due, &self.address, ObjectMessage::Step),
                Effect::Retrying(error, due) => {
                    self.services.hub_retries.inc();
                    // Both mean that the object has moved on, which the watch is about to show.
                    if matches!(error.code, Some(404 | 409)) {
                        tracing::debug!(error = error.message, "the object changed under a write");
                    } else {
                        tracing::warn!(error = error.message, "a request to the hub failed; trying again");
                        self.address.note_error(&format!("the hub: {}", error.message), Some(due));
                    }
                }
            }
        }
    }

    fn write(&mut self, write: Write, context: &mut Context<Self>) {
        let urgent =
            matches!(write, Write::AddFinalizer(_) | Write::Status(..)).then(|| self.services.priority.urgent());
        let (hub, object, held) =
            (self.services.hub.clone(), self.kept.state.object.clone(), (urgent, self.turn.take()));
        let request = async move {
            let _held = held;
            perform(write, &hub, &object).await
        };
        context.spawn(request.into_actor(self).map(|outcome, actor, context| match outcome {
            Ok(object) if object.id != actor.kept.state.object.id => {
                tracing::error!(answered = %object.id, "the hub answered with another object");
                context.stop();
            }
            Ok(mut object) => {
                object.share_spec_with(&actor.kept.state.object);
                actor.notify(ObjectEvent::Written(Ok(object.into())), context);
            }
            Err(error) => actor.notify(ObjectEvent::Written(Err(error.into())), context),
        }));
    }
}

async fn perform(write: Write, hub: &Hub, object: &HubObject) -> Result<HubObject, ApiError> {
    // Events go first: what they tell of may leave no other trace.
    if let Write::Status(_, events) | Write::Report(_, events) | Write::RemoveFinalizer(events) = &write {
        for event in events {
            hub.record(object, event).await;
        }
    }
    let warn = |event: Option<_>| {
        event.into_iter().for_each(|event| hub.record_soon(hub::reference(object), &object.metadata, event))
    };
    match write {
        Write::Reread => hub.read(&object.id).await,
        Write::AddFinalizer(annotations) => hub.add_finalizer(object, annotations).await.inspect_err(|error| {
            warn(hub.dialect.finalizer_refused(&error.to_string()).filter(|_| error.code() != Some(409)))
        }),
        Write::Status(status, _) | Write::Report(status, _) => {
            hub.set_status(object, &status).await.inspect_err(|error| {
                warn(hub.dialect.status_refused(&error.to_string()).filter(|_| error.code() == Some(422)))
            })
        }
        Write::Halt(conditions, why) => hub.halt(object, &conditions, &why).await,
        Write::RemoveFinalizer(_) => hub.remove_finalizer(object).await.inspect(|_| tracing::info!("deleted")),
        Write::Dialect(write) => hub.write(object, write).await,
    }
}

impl Actor for ObjectActor {
    type Context = Context<Self>;
}

impl Handler<ObjectMessage> for ObjectActor {
    type Result = ();

    fn handle(&mut self, message: ObjectMessage, context: &mut Context<Self>) {
        match message {
            ObjectMessage::Event(event) => self.notify(event, context),
            ObjectMessage::Turn(turn) => {
                self.turn = Some(turn);
                self.notify(ObjectEvent::TurnGranted, context);
            }
            ObjectMessage::FleetPublished => self.follow_fleet(context),
            ObjectMessage::Step if !self.draining => self.step(context),
            ObjectMessage::Step | ObjectMessage::Drain => {
                self.draining = true;
                if !self.kept.state.has_request_in_flight() {
                    context.stop();
                }
            }
        }
        let may_pause = self.planning.is_none() && self.turn.is_none() && !self.kept.state.has_request_in_flight();
        if may_pause && !self.draining && context.state().alive() {
            self.address.pause();
            context.stop();
        }
    }
}
