//! The real hub, as a user writes to it.

use std::time::{Duration, Instant};

use anyhow::ensure;
use axum::http::Method;
use fleetsync::sandbox::{Cluster, Controllers, Fleet, Programs};
use serde_json::{Value, json};

use crate::{
    arrivals::PATIENCE,
    plain::{self, NAMESPACE},
};

/// A hub with the CRDs, and these real members.
pub async fn start(members: &[&str]) -> anyhow::Result<Fleet> {
    let names = [&["hub"], members].concat();
    let fleet = Fleet::start(&Programs::find_or_install()?, &names, Controllers::Absent).await?;
    fleet.install_crds(fleet.cluster("hub")?).await?;
    for name in names {
        plain::create_namespace(fleet.cluster(name)?, NAMESPACE).await?;
    }
    Ok(fleet)
}

pub fn path(name: &str) -> String {
    format!("/apis/fleetsync.dev/v1/namespaces/{NAMESPACE}/federatedobjects/{name}")
}

pub fn object(name: &str, placement: &Value, manifests: &[Value]) -> Value {
    let spec = json!({"placement": placement, "manifests": manifests});
    json!({"apiVersion": "fleetsync.dev/v1", "kind": "FederatedObject", "metadata": {"name": name}, "spec": spec})
}

/// Returns when the request was started.
pub async fn apply(hub: &Cluster, object: &Value) -> anyhow::Result<Instant> {
    let start = Instant::now();
    plain::send(hub, Method::PATCH, &path(object["metadata"]["name"].as_str().unwrap_or_default()), object).await?;
    Ok(start)
}

pub async fn delete(hub: &Cluster, name: &str) -> anyhow::Result<()> {
    plain::send(hub, Method::DELETE, &path(name), &json!({})).await
}

/// Waits until the status speaks of the present generation.
pub async fn until_observed(hub: &Cluster, name: &str) -> anyhow::Result<()> {
    let is_observed = async || {
        let live = hub.get(&path(name)).await?;
        Ok(live["status"]["observedGeneration"] == live["metadata"]["generation"])
    };
    until("a status", Duration::from_millis(20), is_observed).await
}

/// How many objects are not Ready at their present generation.
pub async fn unready(hub: &Cluster) -> anyhow::Result<usize> {
    let (mut count, mut token) = (0, String::new());
    loop {
        let page = hub.get(&format!("/apis/fleetsync.dev/v1/federatedobjects?limit=500&continue={token}")).await?;
        let is_ready = |live: &&Value| {
            let mut conditions = live["status"]["conditions"].as_array().into_iter().flatten();
            live["status"]["observedGeneration"] == live["metadata"]["generation"]
                && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
        };
        count += page["items"].as_array().into_iter().flatten().filter(|live| !is_ready(live)).count();
        token = page["metadata"]["continue"].as_str().unwrap_or_default().into();
        if token.is_empty() {
            return Ok(count);
        }
    }
}

pub async fn until_all_ready(hub: &Cluster) -> anyhow::Result<()> {
    until("every object to be Ready", Duration::from_secs(1), async || Ok(unready(hub).await? == 0)).await
}

pub async fn until(
    what: &str,
    interval: Duration,
    is_met: impl AsyncFn() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let start = Instant::now();
    while !is_met().await? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(interval).await;
    }
    Ok(())
}
