//! Stands in for the kubelet: runs nothing, and reports pods as ready unless an image is named `broken`.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams},
};
use serde_json::{Value, json};

/// Gives DaemonSets somewhere to run.
pub fn node() -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "sandbox", "labels": {"kubernetes.io/os": "linux"}}})
}

pub async fn run(client: Client) {
    loop {
        // Each round starts with every pod that exists, so whatever failed is done again.
        let _ = follow(&client).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn follow(client: &Client) -> kube::Result<()> {
    let pods = Api::<Pod>::all(client.clone());
    let list = pods.list(&ListParams::default()).await?;
    for pod in &list {
        report(client, pod).await?;
    }
    let mut events =
        pin!(pods.watch(&WatchParams::default(), &list.metadata.resource_version.unwrap_or_default()).await?);
    while let Some(event) = events.try_next().await? {
        if let WatchEvent::Added(pod) | WatchEvent::Modified(pod) = event {
            report(client, &pod).await?;
        }
    }
    Ok(())
}

async fn report(client: &Client, pod: &Pod) -> kube::Result<()> {
    let Some(status) = next_status(pod) else { return Ok(()) };
    let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    pods.patch_status(&pod.name_any(), &PatchParams::default(), &Patch::Merge(json!({"status": status})))
        .await
        .map(drop)
}

/// `None` if the pod's status says this already.
fn next_status(pod: &Pod) -> Option<Value> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
    let mut containers = spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let broken = containers.any(|container| container.image.as_ref().is_some_and(|image| image.contains("broken")));
    let (phase, ready) = match (spec.restart_policy.as_deref() == Some("Always"), broken) {
        (true, false) => ("Running", "True"),
        (true, true) => ("Running", "False"),
        (false, false) => ("Succeeded", "False"),
        (false, true) => ("Failed", "False"),
    };
    let is_current = status.phase.as_deref() == Some(phase)
        && status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == ready);
    let now = Time(Timestamp::now());
    let finished =
        |code: i32| json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" }}});
    let state = match (phase, ready) {
        ("Running", "True") => json!({"running": {"startedAt": now}}),
        ("Running", _) => json!({"waiting": {"reason": "ImagePullBackOff"}}),
        _ => finished(broken.into()),
    };
    let statuses = |containers: &[Container], state: &Value| {
        let status = |one: &Container| json!({"name": one.name, "image": one.image, "imageID": "", "restartCount": 0, "ready": ready == "True", "state": state});
        Value::from_iter(containers.iter().map(status))
    };
    (!is_current).then(|| {
        json!({
            "phase": phase,
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": now}],
            "initContainerStatuses": statuses(spec.init_containers.as_deref().unwrap_or_default(), &finished(0)),
            "containerStatuses": statuses(&spec.containers, &state),
        })
    })
}
