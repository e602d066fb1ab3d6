//! The one command that takes an object further, whole enough to be pasted.

use crate::{
    api::{ClusterState, Phase},
    hub::HubObject,
    serial,
};

/// The ids that the object waits to find in `approvals`, other than those of held removals.
pub fn awaited_approvals(object: &HubObject) -> impl Iterator<Item = String> {
    let ahead = serial::is_held(&object.status).then(|| serial::of(object, object.status.serial_offset).approval());
    ahead.into_iter().chain(object.status.rollout.as_ref().and_then(|rollout| rollout.awaits.clone()))
}

pub fn approval_of_hold(object: &HubObject) -> Option<String> {
    let hold = object.status.evictions.iter().find_map(|eviction| eviction.id.as_ref())?;
    Some(format!("fleetsync approve {hold}"))
}

/// It approves only a stage that is waiting for that alone. After a failure it looks for the cause.
pub fn command(object: &HubObject) -> String {
    let (id, rollout) = (&object.id, object.status.rollout.as_deref());
    if let Some(stage) = rollout.filter(|it| it.phase == Phase::AwaitingApproval).and_then(|it| it.awaits.as_ref()) {
        return format!("fleetsync approve {stage} {id}");
    }
    look_closer(object)
}

/// It changes nothing.
pub fn look_closer(object: &HubObject) -> String {
    let (id, status, rollout) = (&object.id, &object.status, object.status.rollout.as_deref());
    let unwell = status.clusters.iter().filter(|entry| entry.state != ClusterState::Available);
    let worst = unwell.min_by_key(|entry| entry.state != ClusterState::Failed).map(|entry| &entry.name);
    match rollout.and_then(|rollout| Some(&rollout.failure.as_ref()?.cluster)).or(worst) {
        Some(cluster) => format!("fleetsync why {id} --cluster {cluster}"),
        None => format!("fleetsync status {id}"),
    }
}
