//! KubeFed's API. Doc comments on these types become the descriptions of `fleetsync kubefed crds`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{any_object_schema, is_default};

/// Declares types that are read leniently, and written without their empty fields.
macro_rules! shapes {
    ($($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$note])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)*
        }
    )*};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Scope {
    Cluster,
    Namespaced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Switch {
    Enabled,
    Disabled,
}

/// A kind at one version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiResource {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural_name: String,
    pub scope: Scope,
}

impl ApiResource {
    pub fn api_version(&self) -> String {
        crate::identity::join_api_version(&self.group, &self.version)
    }

    /// Such as `deployments.apps`.
    pub fn qualified_name(&self) -> String {
        format!("{}.{}", self.plural_name, self.group).trim_end_matches('.').into()
    }
}

/// Which federated kind stands for which kind on the members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TypeConfigSpec {
    pub target_type: ApiResource,
    pub federated_type: ApiResource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_type: Option<ApiResource>,
    pub propagation: Switch,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_collection: Option<Switch>,
}

/// The version of each copy that is known to match the template and the overrides with these hashes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Versions {
    pub template_version: String,
    pub overrides_version: String,
    #[serde(default)]
    pub cluster_versions: Vec<ClusterVersion>,
}

shapes! {
    ClusterVersion { cluster_name: String, version: String }

    TypeConfigStatus {
        observed_generation: i64,
        /// Running or NotRunning.
        propagation_controller: String,
        /// The same, for a separate status object.
        status_controller: String,
    }

    /// How to reach a member.
    ClusterSpec {
        /// A URL, or a host with an optional port.
        api_endpoint: String,
        /// PEM certificates, in base64.
        ca_bundle: String,
        /// A Secret in this namespace, with a bearer token under the key `token`.
        secret_ref: Named,
        /// SubjectName, ValidityPeriod, or * alone.
        #[serde(rename = "disabledTLSValidations")]
        disabled_tls_validations: Vec<String>,
        #[serde(rename = "proxyURL")]
        proxy_url: String,
    }

    Named { name: String }

    ClusterStatus { conditions: Vec<ClusterCondition>, kubernetes_version: String }

    ClusterCondition {
        r#type: String,
        status: String,
        reason: String,
        message: String,
        last_probe_time: Option<String>,
        last_transition_time: Option<String>,
    }

    /// What goes where.
    Spec {
        /// The resource, without its name and namespace.
        #[schemars(schema_with = "any_object_schema")]
        template: Option<Value>,
        placement: Placement,
        overrides: Option<Vec<ClusterOverrides>>,
        /// Leaves `spec.replicas` to the member once the copy exists.
        retain_replicas: bool,
    }

    /// `clusters` wins over `clusterSelector`. With neither, no cluster is selected.
    Placement { clusters: Option<Vec<Named>>, cluster_selector: Option<Selector> }

    /// An empty one selects every cluster.
    Selector { match_labels: BTreeMap<String, String>, match_expressions: Vec<Requirement> }

    Requirement { key: String, operator: String, values: Vec<String> }

    ClusterOverrides { cluster_name: String, cluster_overrides: Vec<Operation> }

    Operation {
        /// add, remove or replace, the default, which also creates a missing key.
        #[schemars(pattern("^(add|remove|replace)?$"))]
        op: String,
        path: String,
        #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
        value: Value,
    }

    Status { observed_generation: i64, conditions: Vec<Condition>, clusters: Vec<Entry> }

    Condition {
        r#type: String,
        status: String,
        reason: String,
        last_transition_time: Option<String>,
        last_update_time: Option<String>,
    }

    Entry {
        name: String,
        /// What is wrong there; absent if nothing is.
        status: String,
        #[schemars(schema_with = "any_object_schema")]
        remote_status: Option<Value>,
    }

    ServiceEntry {
        cluster_name: String,
        #[schemars(schema_with = "any_object_schema")]
        status: Option<Value>,
    }

    /// Divides the replicas of the workload that has this name and namespace.
    Preference {
        /// FederatedDeployment or FederatedReplicaSet.
        target_kind: String,
        total_replicas: i32,
        /// Lets running replicas move.
        rebalance: bool,
        intersect_with_cluster_selector: bool,
        /// By cluster name, or * for the rest. Empty is an equal weight everywhere.
        clusters: BTreeMap<String, Share>,
    }

    Share { min_replicas: i64, max_replicas: Option<i64>, weight: i64 }

    ConfigSpec {
        scope: Option<Scope>,
        controller_duration: ControllerDuration,
        leader_elect: LeaderElect,
        cluster_health_check: HealthCheck,
        sync_controller: SyncController,
        status_controller: StatusController,
        feature_gates: Vec<FeatureGate>,
    }

    ControllerDuration { available_delay: String, unavailable_delay: String, cache_sync_timeout: String }

    LeaderElect { lease_duration: String, renew_deadline: String, retry_period: String, resource_lock: String }

    HealthCheck { period: Option<String>, timeout: Option<String>, failure_threshold: Option<i64>, success_threshold: Option<i64> }

    SyncController { max_concurrent_reconciles: i64, adopt_resources: Option<Switch> }

    StatusController { max_concurrent_reconciles: i64 }

    FeatureGate { name: String, configuration: Option<Switch> }

    DeleteOptions {
        grace_period_seconds: Option<i64>,
        propagation_policy: Option<crate::api::Propagation>,
        preconditions: BTreeMap<String, Option<String>>,
    }
}
