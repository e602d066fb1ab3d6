//! The part of an ObjectActor that depends on the dialect: how its plan comes about.

use actix::{AsyncContext, Context, fut::wrap_future};
use derive_where::derive_where;
use fleetsync_model::{
    dialect::HubWrite,
    object::{self, Leftovers, Planned},
    pacing::Due,
};
use futures::{FutureExt, future::RemoteHandle};

use super::{ObjectActor, ObjectServices};
use crate::{
    messages::{ClusterMessage, ObjectMessage},
    supervision::Address,
    task::Timer,
};

pub type State = object::State<Address<ClusterMessage>>;
pub type NewPlanning = Box<dyn Fn() -> Box<dyn Planning> + Send + Sync>;

/// Each step calls these in order.
pub trait Planning {
    /// Takes in what has been read, and drops the plan if that outdates it.
    fn prepare(&mut self, state: &mut State, host: &mut Host<'_>);

    /// Only if there is no plan.
    fn plan(&mut self, state: &State, host: &mut Host<'_>) -> Planned;

    /// Reads and writes what the object keeps elsewhere on the hub.
    fn follow_up(&mut self, state: &mut State, host: &mut Host<'_>) -> Leftovers;

    /// Whether a new one would come to the same plan soon, and without a request.
    fn is_cheap(&self) -> bool {
        false
    }

    /// Only if the engine has nothing to write to the object.
    fn own_write(&self, _: &State, _: &Host<'_>) -> Option<HubWrite> {
        None
    }
}

/// The actor, as its [`Planning`] may use it.
pub struct Host<'a> {
    pub services: &'a ObjectServices,
    pub address: &'a Address<ObjectMessage>,
    pub(super) timer: &'a mut Timer,
    pub(super) context: &'a mut Context<ObjectActor>,
}

impl Host<'_> {
    /// The work, if it is due. If it will be, the actor steps then.
    pub fn when<T>(&mut self, due: Due<T>) -> Option<T> {
        match due {
            Due::Now(work) => return Some(work),
            Due::At(time) => self.timer.fire_by(time, self.address, ObjectMessage::Step),
            Due::Never => {}
        }
        None
    }

    /// The actor steps when the work ends.
    pub fn start<T>(&mut self, work: impl Future<Output = T> + 'static) -> Job<T> {
        let ((work, outcome), address) = (work.remote_handle(), self.address.clone());
        self.context.spawn(wrap_future(work.map(move |()| address.send(ObjectMessage::Step))));
        Job(Some(outcome))
    }
}

/// Work in the background. Dropping this cancels it.
#[derive_where(Default)]
pub struct Job<T>(Option<RemoteHandle<T>>);

impl<T: 'static> Job<T> {
    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    /// Its outcome, once.
    pub fn finished(&mut self) -> Option<T> {
        self.0.as_mut()?.now_or_never().inspect(|_| self.0 = None)
    }
}
