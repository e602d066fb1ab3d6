//! A plain client of an API server, and the resources that the benchmarks send.

use axum::http::{Method, Request, header::CONTENT_TYPE};
use fleetsync::sandbox::Cluster;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

pub const NAMESPACE: &str = "bench";
/// A client's requests in flight, to all servers together.
pub const IN_FLIGHT: usize = 32;

pub async fn send(to: &Cluster, method: Method, path: &str, body: &Value) -> anyhow::Result<()> {
    let (content_type, query) = match method {
        Method::PATCH => ("application/apply-patch+yaml", "?fieldManager=bench&force=true"),
        _ => ("application/json", ""),
    };
    let request = Request::builder().method(method).uri(format!("{path}{query}")).header(CONTENT_TYPE, content_type);
    to.client.request_text(request.body(body.to_string().into())?).await?;
    Ok(())
}

pub async fn apply_config_map(to: &Cluster, name: &str, stamp: &str) -> anyhow::Result<()> {
    send(to, Method::PATCH, &format!("/api/v1/namespaces/{NAMESPACE}/configmaps/{name}"), &config_map(name, stamp))
        .await
}

pub async fn create_namespace(on: &Cluster, name: &str) -> anyhow::Result<()> {
    on.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await.map(drop)
}

/// Does `work` for each number below `count`.
pub async fn each(
    count: usize,
    at_a_time: usize,
    work: impl AsyncFn(usize) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    stream::iter(0..count).map(|number| work(number)).buffer_unordered(at_a_time).try_collect().await
}

/// Adds up the series of a Prometheus page that pass `counts`.
pub fn total(page: &str, counts: impl Fn(&str) -> bool) -> f64 {
    let values =
        page.lines().filter(|line| counts(line)).filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.fold(0.0, |sum, value| sum + value)
}

/// Every write that the API server has counted, refused ones too, but for the heartbeats on Leases.
pub async fn writes(on: &Cluster) -> anyhow::Result<f64> {
    let is_write = |line: &str| {
        ["POST", "PUT", "PATCH", "APPLY", "DELETE"].iter().any(|verb| line.contains(&format!("verb=\"{verb}\"")))
    };
    let page = on.get_text("/metrics").await?;
    Ok(total(&page, |line| {
        line.starts_with("apiserver_request_total") && is_write(line) && !line.contains("\"leases\"")
    }))
}

fn metadata(name: &str, stamp: &str) -> Value {
    json!({"name": name, "labels": {"stamp": stamp}})
}

pub fn config_map(name: &str, stamp: &str) -> Value {
    let data = json!({"payload": format!("{stamp:.<1024}")});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(name, stamp), "data": data})
}

/// Just a ConfigMap.
pub fn settings(name: &str, stamp: &str) -> Vec<Value> {
    vec![config_map(name, stamp)]
}

/// A ConfigMap, a Service and a Deployment.
pub fn application(name: &str, stamp: &str) -> Vec<Value> {
    let app = json!({"app": name});
    let container = json!({
        "name": "app",
        "image": "registry.example.com/app:1",
        "ports": [{"containerPort": 8080}],
        "envFrom": [{"configMapRef": {"name": name}}],
        "resources": {"requests": {"cpu": "100m", "memory": "64Mi"}},
    });
    let template = json!({"metadata": {"labels": app}, "spec": {"containers": [container]}});
    let deployment = json!({"replicas": 2, "selector": {"matchLabels": app}, "template": template});
    let service = json!({"selector": app, "ports": [{"port": 80, "targetPort": 8080}]});
    vec![
        config_map(name, stamp),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata(name, stamp), "spec": service}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(name, stamp), "spec": deployment}),
    ]
}
