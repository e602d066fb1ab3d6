//! Standing in for KubeFed's controller manager.

mod clusters;
mod cutover;
mod faults;
mod lifecycle;
mod reports;
mod rules;

use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};

use crate::support::*;

const SYSTEM: &str = "kube-federation-system";
const MANAGED: &str = "kubefed.io/managed";
const ENABLED: &str = "kubefed.enabled = true";

#[derive(Clone, Copy, PartialEq)]
pub enum Crds {
    Ours,
    /// KubeFed's own, if they are at hand.
    Upstream,
}

fn upstream(path: &str) -> Option<String> {
    Some(repository_file(&format!("../shared/data/kubefed/{path}"))).filter(|file| std::fs::exists(file).unwrap())
}

pub fn core(kind: &str, name: &str, spec: Value) -> Value {
    resource("core.kubefed.io/v1beta1", kind, name, json!({"metadata": {"namespace": SYSTEM}, "spec": spec}))
}

fn type_config(name: &str) -> Value {
    core("FederatedTypeConfig", name, json!({}))
}

/// Installs KubeFed's kinds on the hub, with `config` on top of a brisk KubeFedConfig.
pub async fn install(stage: &Stage, crds: Crds, config: Value) {
    let printed = async |more: &[&str]| {
        let text = stage.fleetsync(&[&["kubefed", "crds"], more].concat()).await.ok();
        stage.save(&format!("printed-{}.yaml", more.len()), text).display().to_string()
    };
    let files = ["core-crds.yaml", "federated-crds.yaml", "federatedtypeconfigs.yaml"].map(upstream);
    let (definitions, configs) = match files {
        [Some(core), Some(federated), Some(configs)] if crds == Crds::Upstream => {
            (format!("{core},{federated}"), configs)
        }
        _ => (printed(&[]).await, printed(&["--type-configs"]).await),
    };
    stage.kubectl(&["create", "--validate=false", "-f", &definitions]).await.ok();
    stage.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=90s"]).await.ok();
    stage.hub().apply(&resource("v1", "Namespace", SYSTEM, json!({}))).await;
    let is_made =
        async || stage.kubectl(&["apply", "--server-side", "--validate=false", "-n", SYSTEM, "-f", &configs]).await;
    until("the type configs", is_made, |output| output.success).await;
    let brisk =
        json!({"scope": "Cluster", "clusterHealthCheck": {"period": "500ms", "timeout": "10s", "failureThreshold": 2}});
    stage
        .hub()
        .apply(&core("KubeFedConfig", "kubefed", if config.is_null() { brisk } else { with(brisk, config) }))
        .await;
}

async fn set_token(stage: &Stage, name: &str, token: &str) {
    let secret = json!({"metadata": {"namespace": SYSTEM}, "stringData": {"token": token}});
    stage.hub().apply(&resource("v1", "Secret", name, secret)).await;
}

/// Registers the cluster `of` as `kubefedctl join` does, with `more` on top of its spec.
async fn join_as(stage: &Stage, name: &str, of: &str, more: Value) -> Value {
    let cluster = stage.on(of).cluster;
    set_token(stage, name, &cluster.admin.token).await;
    let spec = json!({"apiEndpoint": format!("127.0.0.1:{}", cluster.port), "caBundle": BASE64_STANDARD.encode(&cluster.admin.ca), "secretRef": {"name": name}});
    let mut record = core("KubeFedCluster", name, if more.is_null() { spec } else { with(spec, more) });
    record["metadata"]["labels"]["name"] = name.into();
    record["spec"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    stage.hub().apply(&record).await;
    record
}

pub async fn join(stage: &Stage, name: &str) -> Value {
    join_as(stage, name, name, Value::Null).await
}

pub async fn join_behind_relay(stage: &Stage, name: &str) -> Relay {
    let relay = Relay::to(&stage.on(name).cluster.client).await;
    join_as(stage, name, name, json!({"apiEndpoint": relay.kubeconfig()["clusters"][0]["cluster"]["server"]})).await;
    relay
}

fn placed_on(clusters: &[&str]) -> Value {
    json!({"placement": {"clusters": Value::from_iter(clusters.iter().map(|name| json!({"name": name})))}})
}

/// The federated form of a manifest, as `kubefedctl federate` makes it.
pub fn federated(stage: &Stage, manifest: &Value, clusters: &[&str]) -> Value {
    let (kind, name) = (manifest["kind"].as_str().unwrap(), manifest["metadata"]["name"].as_str().unwrap());
    let mut spec = placed_on(clusters);
    spec["template"] = manifest.clone();
    spec["template"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["apiVersion", "kind", "metadata"].contains(&key.as_str()));
    let mut object = resource("types.kubefed.io/v1beta1", &format!("Federated{kind}"), name, json!({"spec": spec}));
    if !kind.contains("Cluster") {
        object["metadata"]["namespace"] = if kind == "Namespace" { name } else { &stage.namespace }.into();
    }
    object
}

/// Federates the test's namespace to every cluster.
pub async fn federate_namespace(stage: &Stage) -> Value {
    let mut object = federated(stage, &stage.hub().namespace(), &[]);
    object["spec"] = json!({"placement": {"clusterSelector": {}}});
    stage.hub().apply(&object).await;
    object
}

/// Such as "CheckClusters a b=UpdateFailed", or "True a b". Empty unless it speaks of the present generation.
pub fn propagation(live: &Value) -> String {
    if live.is_null() || live["status"]["observedGeneration"] != live["metadata"]["generation"] {
        return String::new();
    }
    let found = condition(live, "Propagation");
    let word = |entry: &Value| {
        [entry["name"].as_str(), entry["status"].as_str()].into_iter().flatten().collect::<Vec<_>>().join("=")
    };
    let verdict = found["reason"].as_str().or(found["status"].as_str()).unwrap().to_owned();
    [verdict]
        .into_iter()
        .chain(live["status"]["clusters"].as_array().into_iter().flatten().map(word))
        .collect::<Vec<_>>()
        .join(" ")
}

async fn until_propagation(stage: &Stage, object: &Value, expected: &str) -> Value {
    stage.hub().until(object, |live| propagation(live) == expected).await
}

/// Applies the object, and waits for that.
async fn propagate(stage: &Stage, object: Value, expected: &str) -> Value {
    stage.hub().apply(&object).await;
    until_propagation(stage, &object, expected).await;
    object
}

fn is_managed(live: &Value) -> bool {
    live["metadata"]["labels"][MANAGED] == "true"
}

fn overriding(cluster: &str, operations: Value) -> Value {
    json!({"overrides": [{"clusterName": cluster, "clusterOverrides": operations}]})
}

fn versions_of(object: &Value) -> Value {
    let kind = object["kind"].as_str().unwrap().strip_prefix("Federated").unwrap();
    let name = format!("{}-{}", kind.to_lowercase(), object["metadata"]["name"].as_str().unwrap());
    let scope = if kind.contains("Cluster") { "Cluster" } else { "" };
    resource(
        "core.kubefed.io/v1alpha1",
        &format!("{scope}PropagatedVersion"),
        &name,
        json!({"metadata": {"namespace": object["metadata"]["namespace"]}}),
    )
}

/// What KubeFed records for an object and its copies. The tests' specs hold nothing that Go would escape or reorder.
fn recorded(object: &Value, copies: &[(&str, Value)]) -> Value {
    let hash = |value: &Value| hex::encode(Md5::digest(format!("{value}\n")));
    let version = |(name, copy): &(&str, Value)| {
        let version = match &copy["metadata"]["generation"] {
            Value::Null => format!("rv:{}", copy["metadata"]["resourceVersion"].as_str().unwrap_or_default()),
            generation => format!("gen:{generation}"),
        };
        json!({"clusterName": name, "version": version})
    };
    json!({
        "templateVersion": object["spec"].get("template").map(hash).unwrap_or_default(),
        "overridesVersion": hash(&json!({"overrides": object["spec"]["overrides"]})),
        "clusterVersions": Value::from_iter(copies.iter().map(version)),
    })
}

/// Does what `kubefedctl enable` does.
async fn enable(stage: &Stage, group: &str, kind: &str, scope: &str) {
    let of = |group: &str, version: &str, kind: &str| json!({"group": group, "version": version, "kind": kind, "pluralName": kind.to_lowercase() + "s", "scope": scope});
    let (target, federated) = (of(group, "v1", kind), of("types.kubefed.io", "v1beta1", &format!("Federated{kind}")));
    stage
        .hub()
        .apply(&fleetsync_model::kubefed::federated_crd(&serde_json::from_value(federated.clone()).unwrap()))
        .await;
    let spec = json!({"targetType": target, "federatedType": federated, "propagation": "Enabled"});
    let config =
        stage.hub().apply(&core("FederatedTypeConfig", &format!("{}s.{group}", kind.to_lowercase()), spec)).await;
    until_controller(stage, &config, "Running").await;
}

async fn until_controller(stage: &Stage, config: &Value, state: &str) -> Value {
    let is_so = |live: &Value| {
        live["status"]["propagationController"] == state
            && live["status"]["observedGeneration"] == live["metadata"]["generation"]
    };
    stage.hub().until(config, is_so).await
}

fn service(name: &str) -> Value {
    resource(
        "v1",
        "Service",
        name,
        json!({"spec": {"type": "NodePort", "ports": [{"name": "http", "port": 80, "protocol": "TCP"}]}}),
    )
}
