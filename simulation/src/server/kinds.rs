//! The kinds that a simulated API server knows.

use serde_json::{Value, json};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub is_namespaced: bool,
    /// It then has a generation too.
    pub has_status: bool,
}

const fn kind(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { api_version, name, plural, is_namespaced: true, has_status: false }
}

const fn with_status(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { has_status: true, ..kind(api_version, name, plural) }
}

pub const NAMESPACE: &Kind = &Kind { is_namespaced: false, ..kind("v1", "Namespace", "namespaces") };
pub const CONFIG_MAP: &Kind = &kind("v1", "ConfigMap", "configmaps");
pub const SECRET: &Kind = &kind("v1", "Secret", "secrets");
pub const EVENT: &Kind = &kind("v1", "Event", "events");
pub const DEPLOYMENT: &Kind = &with_status("apps/v1", "Deployment", "deployments");
pub const JOB: &Kind = &with_status("batch/v1", "Job", "jobs");
pub const POD: &Kind = &kind("v1", "Pod", "pods");
pub const NODE: &Kind = &Kind { is_namespaced: false, ..kind("v1", "Node", "nodes") };
pub const LEASE: &Kind = &kind("coordination.k8s.io/v1", "Lease", "leases");
pub const CRD: &Kind = &Kind {
    is_namespaced: false,
    ..kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
};
pub const MEMBER: &Kind =
    &Kind { is_namespaced: false, ..with_status("fleetsync.dev/v1", "MemberCluster", "memberclusters") };
pub const OBJECT: &Kind = &with_status("fleetsync.dev/v1", "FederatedObject", "federatedobjects");
pub const CLUSTER_OBJECT: &Kind = &Kind {
    is_namespaced: false,
    ..with_status("fleetsync.dev/v1", "ClusterFederatedObject", "clusterfederatedobjects")
};
pub const KUBEFED_CLUSTER: &Kind = &with_status("core.kubefed.io/v1beta1", "KubeFedCluster", "kubefedclusters");
pub const TYPE_CONFIG: &Kind = &with_status("core.kubefed.io/v1beta1", "FederatedTypeConfig", "federatedtypeconfigs");
pub const FEDERATED_NAMESPACE: &Kind =
    &with_status("types.kubefed.io/v1beta1", "FederatedNamespace", "federatednamespaces");
pub const FEDERATED_CONFIG_MAP: &Kind =
    &with_status("types.kubefed.io/v1beta1", "FederatedConfigMap", "federatedconfigmaps");

pub const KINDS: [&Kind; 25] = [
    NAMESPACE,
    CONFIG_MAP,
    SECRET,
    EVENT,
    DEPLOYMENT,
    JOB,
    POD,
    NODE,
    LEASE,
    CRD,
    MEMBER,
    OBJECT,
    CLUSTER_OBJECT,
    KUBEFED_CLUSTER,
    TYPE_CONFIG,
    FEDERATED_NAMESPACE,
    FEDERATED_CONFIG_MAP,
    &kind("v1", "Endpoints", "endpoints"),
    &kind("v1", "Service", "services"),
    &kind("v1", "ResourceQuota", "resourcequotas"),
    &kind("v1", "LimitRange", "limitranges"),
    &Kind { is_namespaced: false, ..kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses") },
    &kind("core.kubefed.io/v1beta1", "KubeFedConfig", "kubefedconfigs"),
    &with_status("core.kubefed.io/v1alpha1", "PropagatedVersion", "propagatedversions"),
    &kind("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", "replicaschedulingpreferences"),
];

impl Kind {
    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// Nobody reads the `managedFields` of the others.
    pub fn tracks_fields(&self) -> bool {
        [NAMESPACE, CONFIG_MAP, SECRET, DEPLOYMENT, JOB].contains(&self)
    }

    /// What the server adds to a new resource, which belongs to no field manager.
    pub fn defaults(&self) -> Value {
        match self.group() {
            "fleetsync.dev" => json!({"status": {"observedGeneration": -1}}),
            _ if self == SECRET => json!({"type": "Opaque"}),
            _ => json!({}),
        }
    }
}

pub fn groups() -> Value {
    let group = |kind: &&Kind| {
        let (name, version) = kind.api_version.split_once('/')?;
        Some((name, json!({"groupVersion": kind.api_version, "version": version})))
    };
    let groups = std::collections::BTreeMap::from_iter(KINDS.iter().filter_map(group));
    json!({"groups": Value::from_iter(groups.iter().map(|(name, version)| json!({"name": name, "versions": [version]})))})
}

pub fn resources(api_version: &str) -> Option<Value> {
    let entries = KINDS.iter().filter(|kind| kind.api_version == api_version).flat_map(|kind| {
        let names = [kind.plural.into()].into_iter().chain(kind.has_status.then(|| format!("{}/status", kind.plural)));
        names.map(|name: String| json!({"name": name, "singularName": "", "kind": kind.name, "namespaced": kind.is_namespaced, "verbs": ["patch"]}))
    });
    let entries = Vec::from_iter(entries);
    (!entries.is_empty()).then(|| json!({"groupVersion": api_version, "resources": entries}))
}
