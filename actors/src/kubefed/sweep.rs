//! Looks for copies with KubeFed's label that no order accounts for.
//!
//! One whose object exists is reported to it. One that has none loses its label, and stays.

use fleetsync_model::{
    identity::ResourceId,
    kubefed::{FederatedType, Settings, copy},
    marks::kubefed::LabelOwner,
};

use super::KubeFedState;
use crate::{
    client::{
        ApiError,
        discovery::{Lookups, Served},
        hub,
        request::Request,
    },
    cluster::{ClusterServices, Session, Sweep},
    messages::{ClusterMessage, MemberNews},
};

pub async fn run(sweep: &Sweep, state: &KubeFedState) {
    let types = state.types.lock().clone();
    for federated in types {
        if let Err(error) = over(sweep, &federated, &state.settings).await {
            tracing::debug!(kind = federated.target.kind, %error, "cannot look for strays");
        }
    }
}

async fn over(sweep: &Sweep, federated: &FederatedType, settings: &Settings) -> Result<(), ApiError> {
    let (ClusterServices { hub, hub_id, store, .. }, Session { connection, discovery, cache, .. }) =
        (&*sweep.services, &*sweep.session);
    let (target, lookups) = (&federated.target, &mut Lookups::default());
    let sample = ResourceId::new(&target.group, &target.kind, None, "");
    let Served::Yes(kind) = discovery.find(connection, lookups, &sample, Some(&target.version)).await? else {
        return Ok(());
    };
    sweep.cluster.send(ClusterMessage::Watch(kind.clone()));
    let copies = cache.borrow().copies(&kind);
    for copy in
        copies.iter().filter(|copy| !sweep.ordered.contains(&copy.id) && copy.label_owner(hub_id) == LabelOwner::Ours)
    {
        let owner = federated.object(&copy.id);
        if store.lock().get(&owner).is_some() {
            (sweep.tell_supervisor)(MemberNews::CopySeen(owner));
        } else if copy::may_unlabel(hub_id, copy)
            && !(federated.is_namespace() && settings.is_system_namespace(&copy.id.name))
            && hub.connection.find(hub::objects(&owner.kind, owner.namespace.as_deref()), &owner.name).await?.is_none()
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
