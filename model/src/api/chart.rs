use macro_rules_attribute::apply;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A Helm chart, and the values to render it with.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Chart {
    /// The name of the release.
    #[schemars(length(min = 1, max = 53), pattern("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Such as `https://charts.example.com` or `oci://registry.example.com/charts`.
    #[schemars(length(max = 1024), pattern("^(https?|oci)://"))]
    pub repository: String,
    /// Reaches an `oci://` registry without TLS.
    #[serde(rename = "plainHTTP")]
    pub plain_http: bool,
    /// The chart's name in the repository.
    #[schemars(length(min = 1, max = 253))]
    pub chart: String,
    /// One exact version, such as `4.15.1`.
    #[schemars(length(min = 1, max = 128))]
    pub version: String,
    /// The SHA-256 of the chart's archive, or of its manifest in a registry. Any other content is refused.
    #[schemars(pattern("^sha256:[0-9a-f]{64}$"))]
    pub digest: Option<String>,
    /// The release's namespace, in a ClusterFederatedObject.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// A Secret on the hub with `username` and `password`, or `ca.crt`, or all three.
    pub secret_ref: Option<LoginRef>,
    /// Values, on top of those of `valuesFrom`. Variables in them are expanded, and `{$patch: delete}` removes a default.
    #[schemars(schema_with = "any_object_schema")]
    pub values: Option<Map<String, Value>>,
    /// Files of values on the hub. A later one wins.
    #[schemars(length(max = 16))]
    pub values_from: Vec<ValuesFrom>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// For a ClusterFederatedObject. Defaults to the operator's namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    ConfigMap,
    Secret,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValuesFrom {
    /// `ConfigMap` or `Secret`.
    pub kind: SourceKind,
    /// Its name, in which the `${cluster.…}` variables are expanded.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// For a ClusterFederatedObject. Defaults to the operator's namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// The key that holds the YAML. Defaults to `values.yaml`.
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
    /// Goes on without it if it, or its key, is missing.
    pub optional: bool,
}

/// A Secret or a ConfigMap on the hub, whose keys become `${vars.AS.KEY}`.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VariablesFrom {
    /// The word that follows `vars.`.
    #[serde(rename = "as")]
    #[schemars(length(min = 1, max = 63), pattern("^[-_A-Za-z0-9]+$"))]
    pub alias: String,
    /// `ConfigMap` or `Secret`. A Secret's values may go only into Secrets and chart values.
    pub kind: SourceKind,
    /// Its name, in which the `${cluster.…}` variables are expanded.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// For a ClusterFederatedObject. Defaults to the operator's namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// Takes a missing one as empty, so that the variables' defaults count.
    pub optional: bool,
}

/// A chart that has been fetched, and is kept on the hub.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ChartStatus {
    /// The chart's name.
    pub chart: String,
    /// Its version.
    pub version: String,
    /// What `spec.charts[].digest` would pin it with.
    pub digest: String,
}

/// A Secret or a ConfigMap that values were taken from.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceStatus {
    /// `ConfigMap` or `Secret`.
    pub kind: SourceKind,
    /// Absent for the operator's.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// The version that this status speaks of; absent if it did not exist.
    pub resource_version: Option<String>,
}

/// How far the hooks of one release have got with its latest change on a cluster.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseRun {
    /// The release, or `*` for hooks in `spec.manifests`.
    pub name: String,
    /// Counts the changes on this cluster.
    pub number: u32,
    /// A digest of the release's resources. The hooks run once for each.
    pub content: String,
    /// Install, Upgrade, Rollback or Delete.
    #[schemars(with = "String")]
    pub occasion: Occasion,
    /// Pre while the hooks before the change run, Post for the change and the hooks after it, and then Done.
    #[schemars(with = "String")]
    pub phase: HookPhase,
    /// How many hooks of that phase are over, and are not looked at again.
    pub passed: Option<u32>,
    /// The hook that has failed in that phase, as KIND/NAME.
    pub failed: Option<String>,
    /// The start of the `clusterID`. A rebuilt cluster gets a new install.
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Occasion {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum HookPhase {
    Pre,
    Post,
    Done,
}

pub(crate) fn any_object_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
