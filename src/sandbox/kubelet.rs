//! Stands in for the scheduler and the kubelet. It runs nothing: the names of a pod's images decide how it fares.

use std::{pin::pin, time::Duration};

use futures::TryStreamExt;
use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams},
};
use serde_json::{Value, json};

const NODE: &str = "sandbox";

/// The API server asks for logs at `port`.
pub fn node(port: u16) -> Value {
    let size = json!({"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "1000"});
    let status = json!({"capacity": size, "allocatable": size, "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "labels": {"kubernetes.io/os": "linux"}}, "status": status})
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Runs,
    Succeeds,
    Fails,
    CannotPull,
    Crashes,
    Unschedulable,
}

impl Fate {
    pub fn of(pod: &Pod) -> Self {
        let containers =
            || pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
        let has =
            |word| containers().any(|container| container.image.as_ref().is_some_and(|image| image.contains(word)));
        let is_restarted = pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() == Some("Always"));
        match (is_restarted, has("broken"), has("crashing")) {
            _ if has("unschedulable") => Self::Unschedulable,
            (true, true, _) => Self::CannotPull,
            (true, _, true) => Self::Crashes,
            (true, ..) => Self::Runs,
            (false, false, false) => Self::Succeeds,
            (false, ..) => Self::Fails,
        }
    }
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

/// Takes one step. Its change comes back through the watch, and leads to the next.
async fn report(client: &Client, pod: &Pod) -> kube::Result<()> {
    let (pods, name) = (Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default()), pod.name_any());
    let is_bound = pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
    let outcome = if pod.metadata.deletion_timestamp.is_some() {
        let at_once = DeleteParams::default().grace_period(0);
        let at_once = at_once.preconditions(kube::api::Preconditions { uid: pod.uid(), resource_version: None });
        if pod.metadata.deletion_grace_period_seconds == Some(0) {
            Ok(())
        } else {
            pods.delete(&name, &at_once).await.map(drop)
        }
    } else if !is_bound && Fate::of(pod) != Fate::Unschedulable {
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": {"name": NODE}});
        pods.create_subresource::<_, Value>("binding", &name, &PostParams::default(), &binding).await.map(drop)
    } else if let Some(status) = next_status(pod) {
        pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await.map(drop)
    } else {
        Ok(())
    };
    match outcome {
        // The pod has changed or gone meanwhile.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        outcome => outcome,
    }
}

/// `None` if the pod's status says this already.
fn next_status(pod: &Pod) -> Option<Value> {
    let (spec, status, fate, now) = (pod.spec.as_ref()?, pod.status.as_ref()?, Fate::of(pod), Time(Timestamp::now()));
    let finished =
        |code: i32| json!({"terminated": {"exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" }}});
    let waiting = |reason, message| json!({"waiting": {"reason": reason, "message": message}});
    let (phase, state) = match fate {
        Fate::Runs => ("Running", json!({"running": {"startedAt": now}})),
        Fate::Succeeds => ("Succeeded", finished(0)),
        Fate::Fails => ("Failed", finished(1)),
        Fate::CannotPull => {
            ("Running", waiting("ImagePullBackOff", "the sandbox has no image with `broken` in its name"))
        }
        Fate::Crashes => ("Running", waiting("CrashLoopBackOff", "back-off 10s restarting failed container")),
        Fate::Unschedulable => ("Pending", Value::Null),
    };
    let mut condition = match fate {
        Fate::Unschedulable => {
            let message = "0/1 nodes are available: 1 Insufficient cpu.";
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message})
        }
        _ => json!({"type": "Ready", "status": if fate == Fate::Runs { "True" } else { "False" }}),
    };
    let is_current = status.phase.as_deref() == Some(phase)
        && status
            .conditions
            .iter()
            .flatten()
            .any(|it| condition["type"] == it.type_ && condition["status"] == it.status);
    condition["lastTransitionTime"] = json!(now);
    let statuses = |containers: &[Container], state: &Value| {
        let (restarts, last) =
            if state["waiting"]["reason"] == "CrashLoopBackOff" { (3, finished(1)) } else { (0, json!({})) };
        let status = |one: &Container| json!({"name": one.name, "image": one.image, "imageID": "", "restartCount": restarts, "ready": fate == Fate::Runs, "state": state, "lastState": last});
        Value::from_iter(containers.iter().filter(|_| fate != Fate::Unschedulable).map(status))
    };
    (!is_current).then(|| {
        json!({
            "phase": phase,
            "conditions": [condition],
            "initContainerStatuses": statuses(spec.init_containers.as_deref().unwrap_or_default(), &finished(0)),
            "containerStatuses": statuses(&spec.containers, &state),
        })
    })
}
