use std::collections::BTreeMap;

use kube::CustomResource;
use macro_rules_attribute::apply;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::{
    Apply, Chart, Dependency, FederatedStatus, Feedback, HealthRule, Placement, Rollout, Select, Selector, StatusBack,
    Target, VariablesFrom, any_object_schema,
};
use crate::{interned::Interned, packed::Packed};

/// The two kinds differ in scope alone.
macro_rules! federated_kind {
    ($spec:ident, $($attribute:tt)*) => {
        #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
        #[kube(
            group = "fleetsync.dev",
            version = "v1",
            status = "FederatedStatus",
            category = "fleetsync",
            printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
            printcolumn(name = "Selected", type_ = "integer", json_path = ".status.summary.selected"),
            printcolumn(name = "Applied", type_ = "integer", json_path = ".status.summary.applied"),
            printcolumn(name = "Available", type_ = "integer", json_path = ".status.summary.available"),
            printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
            printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
            printcolumn(name = "Message", type_ = "string", priority = "1", json_path = ".status.conditions[?(@.type==\"Ready\")].message"),
            $($attribute)*
        )]
        #[serde(transparent)]
        pub struct $spec(pub FederatedSpec);
    };
}

federated_kind!(
    NamespacedSpec,
    kind = "FederatedObject",
    namespaced,
    shortname = "fo",
    doc = "Resources of one namespace, and the member clusters that get them."
);
federated_kind!(
    ClusterScopedSpec,
    kind = "ClusterFederatedObject",
    shortname = "cfo",
    doc = "Resources of any scope and namespace, and the member clusters that get them."
);

/// What goes where.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.manifests) || has(self.select) || has(self.charts)",
        "message": "manifests is required, unless select is given, or charts",
    },
    {
        "rule": "!has(self.charts) || !has(oldSelf.charts) || self.charts.all(now, oldSelf.charts.all(was, now.name != was.name || !has(now.__namespace__) || !has(was.__namespace__) || now.__namespace__ == was.__namespace__))",
        "message": "a release cannot move to another namespace: remove it first, or give the new one another name",
    },
]))]
pub struct FederatedSpec {
    /// Whole resources of any kind; the hub need not know the kind. One that is dropped from this list is removed from the members.
    #[schemars(schema_with = "manifests_schema")]
    pub manifests: Option<Vec<Packed>>,
    /// Ordinary resources on the hub, which are followed as they change.
    #[schemars(length(min = 1, max = 100))]
    pub select: Interned<Vec<Select>>,
    /// Helm charts, which are rendered for each cluster. A manifest stands in for a chart's resource of the same name.
    #[schemars(length(min = 1, max = 32))]
    pub charts: Vec<Chart>,
    /// Secrets and ConfigMaps on the hub, chosen by cluster, whose keys overrides and chart values can use.
    #[schemars(length(max = 16))]
    pub variables_from: Interned<Vec<VariablesFrom>>,
    /// The clusters that get the resources. Give exactly one of `all`, `clusters` and `selector`.
    pub placement: Interned<Placement>,
    /// Per-cluster changes to the manifests, applied in order.
    #[schemars(length(max = 1000))]
    pub overrides: Vec<Override>,
    /// How copies are written, and how they live with the member's own controllers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub apply: Interned<Apply>,
    /// Sends a change out in stages and batches, gated on health. Absent, it goes everywhere at once, and no history is kept.
    pub rollout: Option<Box<Rollout>>,
    /// When a copy counts as available or failed.
    #[schemars(length(max = 32))]
    pub health: Interned<Vec<HealthRule>>,
    /// Objects that must be Available on a cluster before a new revision of this one goes there.
    #[schemars(length(max = 100))]
    pub depends_on: Interned<Vec<Dependency>>,
    /// Values to copy from each cluster into `status.clusters[].feedback`.
    #[schemars(length(max = 20))]
    pub feedback: Interned<Vec<Feedback>>,
    /// Writes the copies' status onto the selected resources: per cluster as an `Annotation`, or summed as their `Status`. Defaults to `None`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status_back: StatusBack,
    /// What happens to a copy that is no longer wanted: its manifest is dropped, its cluster is deselected or this object is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: Interned<Deletion>,
    /// Stops every write and delete on the members, deletion of this object included, until it is unset.
    pub suspend: bool,
    /// Stops every write and delete for this object on these clusters.
    #[schemars(length(max = 5000), inner(length(min = 1, max = 253)))]
    pub suspend_on: Interned<Vec<String>>,
    /// The ids of held removals, and of stages as STAGE@REVISION, that may go ahead.
    #[schemars(length(max = 100), inner(length(max = 128)))]
    pub approvals: Interned<Vec<String>>,
    /// For each id in `approvals`, the user who gave it. `fleetsync approve` fills it in, and the approvers' policy checks it.
    #[schemars(extend("maxProperties" = 100))]
    pub approved_by: Interned<BTreeMap<String, String>>,
}

/// One change, for the clusters that `clusters` or `selector` picks; with neither, for all. In it, `${cluster.name}`, `${cluster.labels.KEY}`, `${cluster.values.KEY}` and `${vars.AS.KEY}` are expanded.
#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.clusters) && has(self.selector))", "message": "give clusters or selector, not both"},
    {
        "rule": "(has(self.jsonPatch) ? 1 : 0) + (has(self.merge) ? 1 : 0) + (has(self.omit) ? 1 : 0) + (has(self.rename) ? 1 : 0) + (has(self.values) ? 1 : 0) == 1",
        "message": "give exactly one of jsonPatch, merge and omit, or else rename or values",
    },
]))]
pub struct Override {
    /// Members by name.
    #[schemars(length(max = 5000), inner(length(min = 1, max = 253)))]
    pub clusters: Option<Vec<String>>,
    /// Members by label.
    pub selector: Option<Selector>,
    /// The manifests to change; absent, all of them. A target that matches none is an error.
    pub target: Option<Target>,
    /// JSON Patch (RFC 6902) operations.
    #[schemars(length(min = 1, max = 100))]
    pub json_patch: Option<Vec<PatchOperation>>,
    /// A merge patch (RFC 7386), except that lists of named items merge by name. `{$patch: delete}` removes a key, as null does.
    #[schemars(schema_with = "any_object_schema")]
    pub merge: Option<Map<String, Value>>,
    /// Leaves the manifests out on these clusters.
    pub omit: Option<bool>,
    /// The name that the target has on these clusters. References to it are not changed.
    #[schemars(length(min = 1, max = 1024))]
    pub rename: Option<String>,
    /// The release that `values` are for. It may be left out if there is one chart.
    #[schemars(length(min = 1, max = 53))]
    pub chart: Option<String>,
    /// Chart values, on top of the chart's `values`.
    #[schemars(schema_with = "any_object_schema")]
    pub values: Option<Map<String, Value>>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.from) == (self.op == 'move' || self.op == 'copy')", "message": "move and copy need from, and only they take it"},
]))]
pub struct PatchOperation {
    /// The operation.
    pub op: PatchOp,
    /// A JSON Pointer, such as `/spec/replicas`. In a key, write `~1` for `/`.
    #[schemars(length(max = 1024), pattern("^/"))]
    pub path: String,
    /// The JSON Pointer that `move` and `copy` read.
    #[schemars(length(max = 1024), pattern("^/"))]
    pub from: Option<String>,
    /// The value for `add`, `replace` and `test`.
    #[serde(deserialize_with = "null_is_a_value")]
    #[schemars(schema_with = "any_value_schema")]
    pub value: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchOp {
    Add,
    Remove,
    Replace,
    Move,
    Copy,
    Test,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Deletion {
    /// `Delete`, the default, deletes the copy. `Orphan` strips fleetsync's marks and leaves it, and does not wait for a member that is down.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: DeletionPolicy,
    /// Passed to the member with each delete: `Background`, the default, `Foreground` or `Orphan`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagation_policy: Propagation,
    /// Passed to the member with each delete.
    #[schemars(range(min = 0))]
    pub grace_period_seconds: Option<i32>,
    /// Resources that are never deleted. Namespaces, CRDs, PersistentVolumeClaims and PersistentVolumes are kept without being listed.
    #[schemars(length(max = 100))]
    pub keep: Vec<Target>,
    /// Resources to delete although their kind is kept by default, or they were adopted. `keep` wins over this.
    #[schemars(length(max = 100))]
    pub also_delete: Vec<Target>,
    /// Removes a release without its delete hooks. It can be set while a deletion waits for them.
    pub skip_hooks: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Propagation {
    #[default]
    Background,
    Foreground,
    Orphan,
}

impl FederatedSpec {
    /// Whether the names of its resources are known only once they are rendered for a cluster.
    pub fn has_names_by_cluster(&self) -> bool {
        !self.charts.is_empty() || self.overrides.iter().any(|rule| rule.rename.is_some())
    }

    pub fn manifests(&self) -> impl ExactSizeIterator<Item = Value> {
        self.manifests.as_deref().unwrap_or_default().iter().map(Packed::unpack)
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn null_is_a_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

fn manifests_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "maxItems": 1000,
        "items": {
            "type": "object",
            "x-kubernetes-embedded-resource": true,
            "x-kubernetes-preserve-unknown-fields": true,
            "x-kubernetes-validations": [{
                "rule": "has(self.metadata) && has(self.metadata.name) && self.metadata.name != ''",
                "message": "a manifest needs metadata.name",
            }],
        },
    })
}

fn any_value_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}
