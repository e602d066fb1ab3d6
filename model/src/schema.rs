//! Checks a resource as an API server would, with none at hand: a built-in kind by its OpenAPI schema, and ours by its CRD.

use std::{collections::BTreeMap, sync::LazyLock};

use k8s_openapi::api::*;
use regex_automata::meta::Regex;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value};

use crate::observation::rule_holds;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    UnknownField,
    MissingField,
    InvalidValue,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mismatch {
    pub flaw: Flaw,
    /// Such as `spec.ports[0].port`.
    pub path: String,
    pub problem: String,
}

#[derive(Default)]
struct Schemas {
    /// By `apiVersion` and kind.
    kinds: BTreeMap<(String, String), Value>,
    definitions: Map<String, Value>,
}

impl Schemas {
    fn add<T: k8s_openapi::Resource + JsonSchema>(&mut self, generator: &mut SchemaGenerator) {
        self.kinds.insert((T::API_VERSION.into(), T::KIND.into()), generator.subschema_for::<T>().into());
    }
}

static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| {
    let (mut all, mut generator) = (Schemas::default(), SchemaGenerator::default());
    macro_rules! add {
        ($($group:ident::$version:ident::{$($kind:ident),*})*) => {
            $($(all.add::<$group::$version::$kind>(&mut generator);)*)*
        };
    }
    add! {
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration}
        admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding}
        apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet}
        autoscaling::v1::{HorizontalPodAutoscaler}
        autoscaling::v2::{HorizontalPodAutoscaler}
        batch::v1::{CronJob, Job}
        core::v1::{ConfigMap, LimitRange, Namespace, PersistentVolume, PersistentVolumeClaim, Pod}
        core::v1::{ReplicationController, ResourceQuota, Secret, Service, ServiceAccount}
        discovery::v1::{EndpointSlice}
        networking::v1::{Ingress, IngressClass, NetworkPolicy}
        node::v1::{RuntimeClass}
        policy::v1::{PodDisruptionBudget}
        rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding}
        scheduling::v1::{PriorityClass}
        storage::v1::{CSIDriver, StorageClass}
    }
    for mut crd in crate::crds() {
        let kind = crd["spec"]["names"]["kind"].as_str().unwrap_or_default().to_owned();
        let mut schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        ["apiVersion", "kind", "metadata"].iter().for_each(|field| schema["properties"][field] = Value::Bool(true));
        all.kinds.insert((crate::api::API_VERSION.into(), kind), schema);
    }
    Schemas { definitions: generator.take_definitions(true), ..all }
});

/// `content` is checked as if it were `resource`. Nothing is found in a kind that has no schema here.
pub fn check(resource: &Value, content: &Value) -> Vec<Mismatch> {
    let [version, kind] = ["apiVersion", "kind"].map(|field| resource[field].as_str().unwrap_or_default().to_owned());
    let mut found = Vec::new();
    SCHEMAS.kinds.get(&(version, kind)).inspect(|schema| walk(schema, content, "", &mut found));
    found
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn walk(schema: &Value, value: &Value, path: &str, found: &mut Vec<Mismatch>) {
    if let Some(name) = schema["$ref"].as_str().and_then(|reference| reference.rsplit('/').next()) {
        return walk(SCHEMAS.definitions.get(name).unwrap_or_default(), value, path, found);
    }
    if value.is_null() {
        return;
    }
    if let Some(problem) =
        wrong_type(schema, value).or_else(|| out_of_bounds(schema, value)).or_else(|| broken_rule(schema, value))
    {
        found.push(Mismatch { flaw: Flaw::InvalidValue, path: path.into(), problem });
    }
    items(value).enumerate().for_each(|(index, item)| walk(&schema["items"], item, &format!("{path}[{index}]"), found));
    let Some(fields) = value.as_object() else { return };
    let within = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    // An apply leaves out the status.
    for (name, field) in fields.iter().filter(|(name, _)| !path.is_empty() || *name != "status") {
        match schema["properties"].as_object() {
            Some(known) if !known.contains_key(name) => {
                let nearest = known.keys().min_by_key(|other| strsim::osa_distance(other, name));
                let hint = nearest.filter(|other| strsim::osa_distance(other, name) <= 2);
                let hint =
                    hint.map_or("check its spelling and its indentation".into(), |it| format!("did you mean {it}?"));
                found.push(Mismatch {
                    flaw: Flaw::UnknownField,
                    path: within(name),
                    problem: format!("there is no such field; {hint}"),
                });
            }
            Some(known) => walk(&known[name], field, &within(name), found),
            None => walk(&schema["additionalProperties"], field, &within(name), found),
        }
    }
    for name in items(&schema["required"]).filter_map(Value::as_str).filter(|name| value[name].is_null()) {
        found.push(Mismatch { flaw: Flaw::MissingField, path: within(name), problem: "it is missing".into() });
    }
}

/// No value is quoted, since it may be a Secret's.
fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let (is_right, expected) = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_string() || value.is_number(), "a number or text")
        }
        Some("string") => (value.is_string(), "text: put it in quotes"),
        Some("integer") => (value.is_i64(), "a whole number, without quotes"),
        Some("boolean") => (value.is_boolean(), "true or false, without quotes"),
        Some("array") => (value.is_array(), "a list"),
        Some("object") => (value.is_object(), "a map"),
        _ => return None,
    };
    (!is_right).then(|| format!("it must be {expected}"))
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    let (size, bounds, what) = match value {
        Value::String(text) => (text.chars().count() as f64, ["minLength", "maxLength"], "its length"),
        Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"], "its length"),
        Value::Object(fields) => (fields.len() as f64, ["minProperties", "maxProperties"], "its number of fields"),
        _ => (value.as_f64()?, ["minimum", "maximum"], "it"),
    };
    let [least, most] = bounds.map(|bound| schema[bound].as_f64());
    let is_unmatched =
        |pattern: &&str| Regex::new(pattern).is_ok_and(|it| value.as_str().is_some_and(|text| !it.is_match(text)));
    (least.filter(|least| size < *least).map(|least| format!("{what} must be at least {least}")))
        .or(most.filter(|most| size > *most).map(|most| format!("{what} must be at most {most}")))
        .or(schema["pattern"].as_str().filter(is_unmatched).map(|pattern| format!("it must match {pattern}")))
}

/// A rule that compares with the stored version cannot be evaluated, and is passed over.
fn broken_rule(schema: &Value, value: &Value) -> Option<String> {
    let is_broken = |rule: &&Value| rule["rule"].as_str().and_then(|rule| rule_holds(rule, value)) == Some(false);
    items(&schema["x-kubernetes-validations"]).find(is_broken)?["message"].as_str().map(Into::into)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mismatch_is_named_by_its_path() {
        let container = |more: Value| json!({"spec": {"containers": [more]}});
        let placed = |placement: Value| json!({"spec": {"manifests": [], "placement": placement}});
        for (version, kind, mut resource, expected) in [
            ("v1", "Pod", container(json!({"name": "a", "resources": {"limits": {"cpu": 0.5}}, "env": null})), ""),
            (
                "v1",
                "Pod",
                container(json!({"name": "a", "imag": "x"})),
                "spec.containers[0].imag: there is no such field; did you mean image?",
            ),
            ("v1", "Pod", container(json!({"image": "x"})), "spec.containers[0].name: it is missing"),
            (
                "v1",
                "ConfigMap",
                json!({"data": {"port": 80}, "status": 1}),
                "data.port: it must be text: put it in quotes",
            ),
            ("example.com/v1", "Widget", json!({"anything": 1}), ""),
            ("fleetsync.dev/v1", "FederatedObject", placed(json!({"all": true, "pick": null})), ""),
            (
                "fleetsync.dev/v1",
                "FederatedObject",
                placed(json!({"all": true, "pick": {"count": 0}})),
                "spec.placement.pick.count: it must be at least 1",
            ),
            (
                "fleetsync.dev/v1",
                "FederatedObject",
                placed(json!({"all": true, "failover": {"after": "5m"}})),
                "spec.placement: failover needs pick",
            ),
            ("fleetsync.dev/v1", "MemberCluster", json!({"spec": {}}), "spec: give exactly one of"),
        ] {
            (resource["apiVersion"], resource["kind"], resource["metadata"]) = (version.into(), kind.into(), json!({}));
            let found =
                String::from_iter(check(&resource, &resource).iter().map(|it| format!("{}: {}", it.path, it.problem)));
            assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{resource}: {found}");
        }
    }
}
