//! Finds the shards that have a leader, each of which needs a tunnel from every relay.

use std::{collections::BTreeMap, sync::Arc};

use fleetsync_model::{
    config::Config,
    lease::{self, LeaseObserver},
};
use k8s_openapi::api::coordination::v1::Lease;

use super::Tunnels;
use crate::{
    client::{Connection, request::Request, watch::list},
    clock, election,
};

pub async fn follow(hub: Connection, config: Arc<Config>, tunnels: Arc<Tunnels>) {
    let (mut observers, mut is_failing) = (BTreeMap::<String, LeaseObserver>::new(), false);
    let request = Request::get(election::leases(&config.hub.namespace.0));
    loop {
        let listed = list(&hub, request.clone(), |json| serde_json::from_str::<Lease>(json)).await;
        if let (Err(error), false) = (&listed, std::mem::replace(&mut is_failing, listed.is_err())) {
            tracing::warn!(%error, "cannot list the Leases, so relays may not find every shard; trying again");
        }
        if let Ok((leases, _)) = listed {
            let led = leases.iter().filter(|found| lease::hub_id(found).is_some()).filter_map(|found| {
                let (name, now) = (found.metadata.name.as_deref()?, clock::instant());
                (observers.entry(name.into()).or_default().free_at("", Some(found), now) > now).then_some(name)
            });
            let led = Vec::from_iter(led).join(",");
            tunnels.shards.send_if_modified(|told| std::mem::replace(told, led) != *told);
        }
        tokio::time::sleep(lease::renewal_interval(config.leader_election.lease_duration.0)).await;
    }
}
