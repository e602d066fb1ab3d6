//! The part of a ClusterActor that depends on the dialect: how one copy is written and removed.

use std::{collections::HashSet, rc::Rc, sync::Arc};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    failure::Failure, identity::ResourceId, member::ReconcileError, order::Disposal, render::Resource,
};
use futures::{FutureExt, future::LocalBoxFuture};

use super::{ClusterActor, Pass, Services, Session, TellSupervisor};
use crate::{messages::ClusterMessage, supervision::Address};

pub type Attempted<'a> = LocalBoxFuture<'a, Result<(), ReconcileError>>;

pub trait Propagation: Send + Sync {
    /// Succeeds when the copy is as rendered and available. `behind` is something in a lower wave that is not.
    fn apply<'a>(&self, pass: &'a mut Pass, wanted: &'a Resource, behind: Option<&'a ResourceId>) -> Attempted<'a>;

    /// Succeeds once a read shows no copy of ours. With `wait`, a copy that exists is not deleted, and that is the failure.
    fn remove<'a>(
        &self,
        pass: &'a mut Pass,
        id: &'a ResourceId,
        disposal: Disposal,
        wait: Option<Failure>,
    ) -> Attempted<'a>;

    /// For a dialect that looks for copies which no order accounts for: the groups and kinds to keep watching.
    fn swept_kinds(&self) -> Option<Vec<(String, String)>> {
        None
    }

    fn sweep(&self, _: Sweep) -> LocalBoxFuture<'static, ()> {
        async {}.boxed_local()
    }
}

/// Server-side apply, with fleetsync's marks.
pub struct NativePropagation;

impl Propagation for NativePropagation {
    fn apply<'a>(&self, pass: &'a mut Pass, wanted: &'a Resource, behind: Option<&'a ResourceId>) -> Attempted<'a> {
        pass.apply(wanted, behind).boxed_local()
    }

    fn remove<'a>(
        &self,
        pass: &'a mut Pass,
        id: &'a ResourceId,
        disposal: Disposal,
        wait: Option<Failure>,
    ) -> Attempted<'a> {
        pass.dispose(id, disposal, wait).boxed_local()
    }
}

/// What one sweep works with.
pub struct Sweep {
    pub services: Arc<Services>,
    pub session: Rc<Session>,
    pub cluster: Address<ClusterMessage>,
    pub tell_supervisor: TellSupervisor,
    pub ordered: HashSet<ResourceId>,
}

impl ClusterActor {
    /// Each probe starts one, so whatever this one misses is not lost.
    pub(super) fn sweep(&mut self, context: &mut Context<Self>) {
        let is_due = |_: &_| !self.is_sweeping && self.services.propagation.swept_kinds().is_some();
        let Some(session) = self.session.clone().filter(is_due) else { return };
        let sweep = self.services.propagation.sweep(Sweep {
            services: self.services.clone(),
            session,
            cluster: self.address.clone(),
            tell_supervisor: self.tell_supervisor.clone(),
            ordered: self.work.slots.resources().cloned().collect(),
        });
        self.is_sweeping = true;
        context.spawn(sweep.into_actor(self).map(|(), actor, _| actor.is_sweeping = false));
    }
}
