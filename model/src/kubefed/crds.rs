//! CRDs for a hub that has none of KubeFed's.

use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{CORE_GROUP, api::*};

/// Group, kind, plural and the federated kind's short name.
const DEFAULT_TYPES: [(&str, &str, &str, Option<&str>); 10] = [
    ("rbac.authorization.k8s.io", "ClusterRole", "clusterroles", None),
    ("", "ConfigMap", "configmaps", Some("fcm")),
    ("apps", "Deployment", "deployments", Some("fdeploy")),
    ("networking.k8s.io", "Ingress", "ingresses", Some("fing")),
    ("batch", "Job", "jobs", None),
    ("", "Namespace", "namespaces", Some("fns")),
    ("apps", "ReplicaSet", "replicasets", Some("frs")),
    ("", "Secret", "secrets", None),
    ("", "ServiceAccount", "serviceaccounts", Some("fsa")),
    ("", "Service", "services", Some("fsvc")),
];

fn schema<T: JsonSchema>(required: &[&str]) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        (settings.inline_subschemas, settings.meta_schema) = (true, None);
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    prune(&mut schema);
    schema
}

/// A default would change what is stored, and a null would be stored instead of dropped.
fn prune(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|key, _| !["default", "nullable", "title"].contains(&key.as_str()));
            fields.values_mut().for_each(prune);
        }
        Value::Array(items) => items.retain(|item| !item.is_null()),
        _ => {}
    }
}

fn kind(group: &str, version: &str, kind: &str, plural: &str, scope: Scope) -> ApiResource {
    ApiResource { group: group.into(), version: version.into(), kind: kind.into(), plural_name: plural.into(), scope }
}

fn crd(of: &ApiResource, short_name: Option<&str>, properties: Value) -> Value {
    let has = |field| properties.get(field).is_some();
    let mut version = json!({"name": of.version, "served": true, "storage": true});
    if has("status") {
        version["subresources"] = json!({"status": {}});
    }
    let required = Vec::from_iter(has("spec").then_some("spec"));
    version["schema"]["openAPIV3Schema"] = json!({"type": "object", "required": required, "properties": properties});
    let names = json!({"kind": of.kind, "plural": of.plural_name, "shortNames": Vec::from_iter(short_name)});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": of.qualified_name()},
        "spec": {"group": of.group, "scope": of.scope, "names": names, "versions": [version]},
    })
}

pub fn federated_crd(of: &ApiResource) -> Value {
    crd(of, short_name(of), json!({"spec": schema::<Spec>(&[]), "status": schema::<Status>(&[])}))
}

pub fn short_name(of: &ApiResource) -> Option<&'static str> {
    DEFAULT_TYPES.iter().find(|(_, kind, ..)| of.kind.strip_prefix("Federated") == Some(kind))?.3
}

fn default_types() -> impl Iterator<Item = TypeConfigSpec> {
    DEFAULT_TYPES.into_iter().map(|(group, name, plural, _)| {
        let scope = |is_global| if is_global { Scope::Cluster } else { Scope::Namespaced };
        let (federated, federated_plural) = (format!("Federated{name}"), format!("federated{plural}"));
        TypeConfigSpec {
            target_type: kind(group, "v1", name, plural, scope(matches!(name, "ClusterRole" | "Namespace"))),
            federated_type: kind(
                super::TYPES_GROUP,
                "v1beta1",
                &federated,
                &federated_plural,
                scope(name == "ClusterRole"),
            ),
            status_type: None,
            propagation: Switch::Enabled,
            status_collection: None,
        }
    })
}

/// Those of the ten kinds that KubeFed's chart enables.
pub fn default_type_configs(namespace: &str) -> Vec<Value> {
    let config = |spec: TypeConfigSpec| {
        let metadata = json!({"name": spec.target_type.qualified_name(), "namespace": namespace});
        json!({"apiVersion": format!("{CORE_GROUP}/v1beta1"), "kind": "FederatedTypeConfig", "metadata": metadata, "spec": spec})
    };
    default_types().map(config).collect()
}

pub fn crds() -> Vec<Value> {
    let core = |version, name, plural| kind(CORE_GROUP, version, name, plural, Scope::Namespaced);
    let mut clusters = crd(
        &core("v1beta1", "KubeFedCluster", "kubefedclusters"),
        Some("kfc"),
        json!({"spec": schema::<ClusterSpec>(&["apiEndpoint", "secretRef"]), "status": schema::<ClusterStatus>(&[])}),
    );
    clusters["spec"]["versions"][0]["additionalPrinterColumns"] = json!([
        {"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"},
        {"name": "Version", "type": "string", "jsonPath": ".status.kubernetesVersion"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    let versions = || json!({"status": schema::<Versions>(&[])});
    let fixed = [
        clusters,
        crd(
            &core("v1beta1", "FederatedTypeConfig", "federatedtypeconfigs"),
            Some("ftc"),
            json!({"spec": schema::<TypeConfigSpec>(&[]), "status": schema::<TypeConfigStatus>(&[])}),
        ),
        crd(
            &core("v1beta1", "KubeFedConfig", "kubefedconfigs"),
            None,
            json!({"spec": schema::<ConfigSpec>(&["scope"])}),
        ),
        crd(&core("v1alpha1", "PropagatedVersion", "propagatedversions"), None, versions()),
        crd(
            &kind(CORE_GROUP, "v1alpha1", "ClusterPropagatedVersion", "clusterpropagatedversions", Scope::Cluster),
            None,
            versions(),
        ),
        crd(
            &core("v1alpha1", "FederatedServiceStatus", "federatedservicestatuses"),
            None,
            json!({"clusterStatus": schema::<Vec<ServiceEntry>>(&[])}),
        ),
        crd(
            &kind(
                "scheduling.kubefed.io",
                "v1alpha1",
                "ReplicaSchedulingPreference",
                "replicaschedulingpreferences",
                Scope::Namespaced,
            ),
            Some("rsp"),
            json!({"spec": schema::<Preference>(&["targetKind", "totalReplicas"])}),
        ),
    ];
    fixed.into_iter().chain(default_types().map(|spec| federated_crd(&spec.federated_type))).collect()
}
