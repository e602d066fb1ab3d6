//! The part of a ClusterActor that depends on the dialect: how one copy is written and removed.

use std::{rc::Rc, sync::Arc};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use async_trait::async_trait;
use fleetsync_model::{
    collections::HashSet,
    failure::Failure,
    identity::{ClusterName, ResourceId},
    member::Reconciled,
    order::Disposal,
    render::Resource,
};

use super::{ClusterActor, ClusterServices, MemberConnections, Pass, Session, TellSupervisor};
use crate::{client::Connection, messages::ClusterMessage, supervision::Address};

#[async_trait(?Send)]
pub trait Propagation: Send + Sync {
    /// Succeeds when the copy is as rendered and available. `behind` is something in a lower wave that is not.
    async fn apply(&self, pass: &mut Pass, wanted: &Resource, behind: Option<&ResourceId>) -> Reconciled;

    /// Succeeds once a read shows no copy of ours. With `wait`, a copy that exists is not deleted, and that is the failure.
    async fn remove(&self, pass: &mut Pass, id: &ResourceId, disposal: Disposal, wait: Option<Failure>) -> Reconciled;

    /// The member has become ready.
    fn connected(&self, _: &ClusterName, _: &Connection) {}

    fn disconnected(&self, _: &ClusterName) {}

    /// For a dialect that looks for copies which no order accounts for: the groups and kinds to keep watching.
    fn swept_kinds(&self) -> Option<Vec<(String, String)>> {
        None
    }

    async fn sweep(&self, _: &Sweep) {}
}

/// Server-side apply, with fleetsync's marks.
pub struct NativePropagation(pub Arc<MemberConnections>);

#[async_trait(?Send)]
impl Propagation for NativePropagation {
    fn connected(&self, cluster: &ClusterName, connection: &Connection) {
        self.0.insert(cluster, connection);
    }

    fn disconnected(&self, cluster: &ClusterName) {
        self.0.remove(cluster);
    }

    async fn apply(&self, pass: &mut Pass, wanted: &Resource, behind: Option<&ResourceId>) -> Reconciled {
        pass.apply(wanted, behind).await
    }

    async fn remove(&self, pass: &mut Pass, id: &ResourceId, disposal: Disposal, wait: Option<Failure>) -> Reconciled {
        pass.dispose(id, disposal, wait).await
    }
}

/// What one sweep works with.
pub struct Sweep {
    pub services: Arc<ClusterServices>,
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
        let sweep = Sweep {
            services: self.services.clone(),
            session,
            cluster: self.address.clone(),
            tell_supervisor: self.tell_supervisor.clone(),
            ordered: self.work.slots.resources().cloned().collect(),
        };
        self.is_sweeping = true;
        let sweep = async move { sweep.services.propagation.sweep(&sweep).await };
        context.spawn(sweep.into_actor(self).map(|(), actor, _| actor.is_sweeping = false));
    }
}
