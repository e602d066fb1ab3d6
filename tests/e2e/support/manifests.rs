//! Builds manifests, and reads statuses.

use serde_json::{Value, json};

pub fn resource(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
    fields["metadata"]["name"] = name.into();
    fields
}

pub fn config_map(name: &str, value: &str) -> Value {
    resource("v1", "ConfigMap", name, json!({"data": {"key": value}}))
}

pub fn pod_template(image: &str) -> Value {
    // The server rewrites this quantity as "1", which must not look like drift.
    let container = json!({"name": "app", "image": image, "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": "1000m"}}});
    json!({"metadata": {"labels": {"app": image}}, "spec": {"containers": [container]}})
}

pub fn workload(kind: &str, name: &str, image: &str) -> Value {
    let mut template = pod_template(image);
    template["metadata"]["labels"] = json!({"app": name});
    resource("apps/v1", kind, name, json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}))
}

pub fn deployment(name: &str, image: &str) -> Value {
    workload("Deployment", name, image)
}

pub fn job(name: &str, image: &str) -> Value {
    let mut template = pod_template(image);
    template["spec"]["restartPolicy"] = json!("Never");
    resource("batch/v1", "Job", name, json!({"spec": {"backoffLimit": 0, "template": template}}))
}

/// `base` with the fields of `more`.
pub fn with(mut base: Value, more: Value) -> Value {
    match more {
        Value::Object(fields) => {
            fields.into_iter().for_each(|(key, value)| base[&key] = with(base[&key].take(), value))
        }
        other => base = other,
    }
    base
}

/// Defines the namespaced kind `Widget`, whose spec has these text fields.
pub fn widget_crd(group: &str, version: &str, fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|&field| (field, json!({"type": "string"}))).collect();
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}, "status": status}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
    resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"), json!({"spec": spec}))
}

pub fn widget(group: &str, version: &str, spec: Value) -> Value {
    resource(&format!("{group}/{version}"), "Widget", "widget", json!({"spec": spec}))
}

pub fn spec(clusters: &[&str], manifests: impl IntoIterator<Item = Value>) -> Value {
    json!({"placement": {"clusters": clusters}, "manifests": Value::from_iter(manifests)})
}

pub fn selecting(clusters: &[&str], select: Value) -> Value {
    json!({"placement": {"clusters": clusters}, "select": select})
}

/// The entry of `select` that names this manifest.
pub fn by_name(manifest: &Value) -> Value {
    json!({"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "name": manifest["metadata"]["name"]})
}

fn find<'a>(list: &'a Value, field: &str, value: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item[field] == value).unwrap_or(&Value::Null)
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    find(&object["status"]["conditions"], "type", name)
}

/// Such as "True/Available". Empty unless the condition speaks of the present generation.
pub fn verdict(object: &Value, name: &str) -> String {
    let condition = condition(object, name);
    match (condition["status"].as_str(), condition["reason"].as_str()) {
        (Some(status), Some(reason)) if condition["observedGeneration"] == object["metadata"]["generation"] => {
            format!("{status}/{reason}")
        }
        _ => String::new(),
    }
}

pub fn entry<'a>(object: &'a Value, cluster: &str) -> &'a Value {
    find(&object["status"]["clusters"], "name", cluster)
}

/// The annotations that hold an object's first intent.
pub fn first_intents(object: &Value) -> Vec<Value> {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let intents = annotations.filter(|(key, _)| key.starts_with("fleetsync.dev/intent-"));
    intents.map(|(_, text)| serde_json::from_str(text.as_str().unwrap()).unwrap()).collect()
}

pub fn names(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().filter_map(|item| item["name"].as_str()).collect()
}

pub fn uid(resource: &Value) -> &str {
    resource["metadata"]["uid"].as_str().expect("the resource does not exist")
}
