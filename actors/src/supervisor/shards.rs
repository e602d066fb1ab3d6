//! Passes objects between shards, by changing the name in their status.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fleetsync_model::{
    api::FederatedStatus,
    config::{Config, Shard},
    hub::HubObject,
    identity::ObjectId,
    lease::LeaseObserver,
    shard::Duty,
};
use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use tokio::sync::watch;

use crate::{
    client::{ApiError, hub::Hub},
    clock, election,
    task::Task,
};

const INTERVAL: Duration = Duration::from_millis(500);
const AT_A_TIME: usize = 4;

type Pending = BTreeMap<ObjectId, Arc<HubObject>>;

pub struct ShardTransfers {
    pending: watch::Sender<Pending>,
    _task: Task<()>,
}

impl ShardTransfers {
    pub fn start(hub: Hub, config: Arc<Config>) -> Self {
        let (pending, changes) = watch::channel(Pending::new());
        Self { pending, _task: Task::new(actix::spawn(sync(hub, config, changes))) }
    }

    /// Its actor must have been stopped.
    pub fn add(&self, object: &Arc<HubObject>) {
        self.pending.send_modify(|pending| _ = pending.insert(object.id.clone(), object.clone()));
    }

    pub fn remove(&self, id: &ObjectId) {
        self.pending.send_if_modified(|pending| pending.remove(id).is_some());
    }
}

async fn has_no_leader(
    hub: &Hub,
    config: &Config,
    shard: &Shard,
    observer: &mut LeaseObserver,
) -> Result<bool, ApiError> {
    let found = hub.connection.find(election::leases(&config.hub.namespace.0), &shard.lease()).await?;
    let (lease, now) = (found.map(serde_json::from_value::<Lease>).transpose()?, clock::instant());
    Ok(observer.free_at("", lease.as_ref(), now) <= now)
}

async fn sync(hub: Hub, config: Arc<Config>, mut changes: watch::Receiver<Pending>) {
    let (own, mut observers) = (&config.hub.shard, BTreeMap::<Shard, LeaseObserver>::new());
    while let Ok(pending) = changes.wait_for(|pending| !pending.is_empty()).await.map(|pending| pending.clone()) {
        let awaited =
            |object: &Arc<HubObject>| if let Duty::Await(other) = own.duty(object) { Some(other) } else { None };
        let (awaited, mut restarting): (BTreeSet<_>, _) =
            (pending.values().filter_map(awaited).collect(), BTreeSet::new());
        observers.retain(|other, _| awaited.contains(other));
        // Read after the objects were: whoever leads that shard next will see their labels.
        for other in awaited {
            match has_no_leader(&hub, &config, &other, observers.entry(other.clone()).or_default()).await {
                Ok(is_absent) => restarting.extend(is_absent.then_some(other)),
                Err(error) => tracing::warn!(%error, "cannot read the Lease of {other}; trying again"),
            }
        }
        let pass_on = async |object: Arc<HubObject>| {
            let next = match own.duty(&object) {
                Duty::YieldTo(next) => next,
                Duty::Await(other) if restarting.contains(&other) => own.clone(),
                _ => return,
            };
            // The whole status, since its intent may so far be in an annotation.
            match hub.set_status(&object, &FederatedStatus { shard: next.name(), ..object.status.clone() }).await {
                Ok(_) => tracing::info!(object = %object.id, "passed to {next}"),
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => tracing::warn!(object = %object.id, %error, "cannot pass it to {next}; trying again"),
            }
        };
        stream::iter(pending.into_values()).for_each_concurrent(AT_A_TIME, pass_on).await;
        tokio::time::sleep(INTERVAL).await;
    }
}
