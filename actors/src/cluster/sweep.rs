//! Looks for copies with KubeFed's label that no order accounts for.
//!
//! One whose object exists is reported to it. One that has none loses its label, and stays.

use std::{collections::HashSet, rc::Rc, sync::Arc};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    identity::{ClusterName, ResourceId},
    kubefed::{
        FederatedType, Settings,
        copy::{self, LabelOwner},
    },
};

use super::{ClusterActor, Session};
use crate::{
    client::{
        ApiError,
        discovery::{Lookups, Served},
        hub,
        request::Request,
    },
    messages::{ClusterMessage, SupervisorMessage},
    operator::Shared,
    supervision::Address,
};

struct Sweep {
    shared: Arc<Shared>,
    session: Rc<Session>,
    name: ClusterName,
    address: Address<ClusterMessage>,
    supervisor: Address<SupervisorMessage>,
    ordered: HashSet<ResourceId>,
}

impl Sweep {
    async fn over(&self, federated: &Arc<FederatedType>, settings: &Settings) -> Result<(), ApiError> {
        let (Shared { hub, hub_id, store, .. }, Session { connection, discovery, cache, .. }) =
            (&*self.shared, &*self.session);
        let (target, lookups) = (&federated.target, &mut Lookups::default());
        let sample = ResourceId::new(&target.group, &target.kind, None, "");
        let Served::Yes(kind) = discovery.find(connection, lookups, &sample, Some(&target.version)).await? else {
            return Ok(());
        };
        self.address.send(ClusterMessage::Watch(kind.clone()));
        let copies = cache.borrow().copies(&kind);
        for copy in copies
            .iter()
            .filter(|copy| !self.ordered.contains(&copy.id) && copy::label_owner(hub_id, copy) == LabelOwner::Ours)
        {
            let owner = federated.object(&copy.id);
            if store.lock().get(&owner).is_some() {
                self.supervisor.send(SupervisorMessage::CopySeen(owner, self.name.clone()));
            } else if copy::may_unlabel(hub_id, copy)
                && !(federated.is_namespace() && settings.is_system_namespace(&copy.id.name))
                && hub.find(hub::objects(&owner.kind, owner.namespace.as_deref()), &owner.name).await?.is_none()
            {
                match connection.call(Request::merge_patch(kind.path(&copy.id), &copy::unlabel_patch(copy))).await {
                    Ok(_) => tracing::info!(resource = %copy.id, "it has no federated object, so its label is removed"),
                    Err(ApiError::Refused(status)) => {
                        tracing::debug!(resource = %copy.id, status.code, "cannot remove its label")
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}

impl ClusterActor {
    /// Each probe starts one, so whatever this one misses is not lost.
    pub(super) fn sweep(&mut self, context: &mut Context<Self>) {
        let (Some(state), Some(session), false) = (self.shared.kubefed.clone(), self.session.clone(), self.is_sweeping)
        else {
            return;
        };
        let sweep = Sweep {
            shared: self.shared.clone(),
            session,
            name: self.name.clone(),
            address: self.address.clone(),
            supervisor: self.supervisor.clone(),
            ordered: self.work.slots.resources().cloned().collect(),
        };
        let all = async move {
            let types = state.types.lock().clone();
            for federated in types {
                if let Err(error) = sweep.over(&federated, &state.settings).await {
                    tracing::debug!(kind = federated.target.kind, %error, "cannot look for strays");
                }
            }
        };
        self.is_sweeping = true;
        context.spawn(all.into_actor(self).map(|(), actor, _| actor.is_sweeping = false));
    }
}
