//! Helm charts as a source, with the real Helm program.

mod fetching;
mod hooks;
mod losses;
mod rendering;
mod secrets;

use std::os::unix::fs::PermissionsExt;

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync::sandbox::ChartRepository;

use crate::support::*;

const SETTINGS: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data: {key: {{ quote .Values.key }}, chart: {{ .Chart.Version }}}
"#;

const WORKLOAD: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  replicas: {{ .Values.replicas | default 1 }}
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec: {containers: [{name: app, image: {{ .Values.image | default "app" }}}]}
"#;

/// Each of `templates` becomes a file of the chart `app`.
fn pack(version: &str, templates: &[&str]) -> Vec<u8> {
    let paths = Vec::from_iter((0..templates.len()).map(|index| format!("templates/{index}.yaml")));
    let files = Vec::from_iter(paths.iter().map(String::as_str).zip(templates.iter().copied()));
    ChartRepository::pack("app", version, &files).unwrap()
}

/// It has version 1.0.0 of the chart `app`.
async fn repository(templates: &[&str]) -> ChartRepository {
    let repository = ChartRepository::start().await.unwrap();
    repository.add("app", "1.0.0", pack("1.0.0", templates));
    repository
}

/// The release `web`, with these further fields.
fn release(url: &str, more: Value) -> Value {
    json!({"charts": [with(json!({"name": "web", "repository": url, "chart": "app", "version": "1.0.0"}), more)]})
}

fn installing(clusters: &[&str], url: &str, more: Value) -> Value {
    with(json!({"placement": {"clusters": clusters}}), release(url, more))
}

fn secret(name: &str, entries: Value) -> Value {
    resource("v1", "Secret", name, json!({"stringData": entries}))
}

fn decoded(secret: &Value, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
}

fn message(object: &Value) -> &str {
    condition(object, "Ready")["message"].as_str().unwrap()
}

/// Installs a chart on the member `a`, and removes it.
pub async fn whole_life(stage: &Stage) {
    let repository = repository(&[SETTINGS]).await;
    let object = stage.federate("chart", installing(&["a"], &repository.url, json!({"name": "chart"}))).await;
    stage.until_ready(&object).await;
    stage.remove(&object).await;
}

/// Settings for an operator whose runs of Helm are counted, and the count.
fn counted_helm(stage: &Stage) -> (String, impl Fn() -> usize) {
    let log = stage.save("helm.log", "");
    let script = stage.save("helm", format!("#!/bin/sh\necho >>'{}'\nexec '{}' \"$@\"\n", log.display(), *HELM));
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
    (format!("charts.helm = '{}'", script.display()), move || std::fs::read(&log).unwrap().len())
}

/// The Secrets on the hub that hold this object's charts and renderings.
async fn kept_on_hub(stage: &Stage) -> usize {
    let list = stage.hub().cluster.get("/api/v1/secrets?labelSelector=fleetsync.dev/chart-of").await.unwrap();
    let owner = |secret: &Value| secret["metadata"]["annotations"]["fleetsync.dev/chart-of"].to_string();
    list["items"].as_array().unwrap().iter().filter(|secret| owner(secret).contains(&stage.namespace)).count()
}
