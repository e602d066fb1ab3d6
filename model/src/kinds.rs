//! What is known about built-in kinds without asking a cluster.

use crate::identity::ResourceId;

pub const LAST: u8 = 7;

/// Lower ranks are applied first and removed last.
pub fn rank(id: &ResourceId) -> u8 {
    match id.group_kind() {
        ("", "Namespace") => 0,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => 1,
        ("", "ResourceQuota" | "LimitRange" | "ServiceAccount")
        | ("networking.k8s.io", "NetworkPolicy" | "IngressClass")
        | ("scheduling.k8s.io" | "storage.k8s.io" | "node.k8s.io", _) => 2,
        ("", "Secret" | "ConfigMap" | "PersistentVolume") | ("rbac.authorization.k8s.io", "Role" | "ClusterRole") => 3,
        ("", "PersistentVolumeClaim" | "Service") | ("rbac.authorization.k8s.io", _) => 4,
        ("" | "apps" | "batch", _) => 5,
        // These can block other writes until what serves them is running.
        ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => LAST,
        _ => 6,
    }
}

/// Kinds whose deletion takes other people's resources or data with it.
pub fn is_kept_by_default(id: &ResourceId) -> bool {
    matches!(
        id.group_kind(),
        ("", "Namespace" | "PersistentVolume" | "PersistentVolumeClaim")
            | ("apiextensions.k8s.io", "CustomResourceDefinition")
    )
}

pub fn is_job(id: &ResourceId) -> bool {
    id.group_kind() == ("batch", "Job")
}

/// Whether it runs to an end, which a hook of this kind is waited for.
pub fn is_run(id: &ResourceId) -> bool {
    is_job(id) || id.group_kind() == ("", "Pod")
}

/// Whether applying it starts pods.
pub fn is_workload(id: &ResourceId) -> bool {
    matches!(
        id.group_kind(),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            | ("batch", "Job")
            | ("", "Pod" | "ReplicationController")
    )
}

/// Where a built-in kind keeps its pod's spec.
pub fn pod_spec(id: &ResourceId) -> Option<&'static str> {
    match id.group_kind() {
        ("", "Pod") => Some("/spec"),
        ("", "PodTemplate") => Some("/template/spec"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        _ => is_workload(id).then_some("/spec/template/spec"),
    }
}

/// Whether the API server itself serves the group. Some CRDs are under `k8s.io` too.
pub fn is_built_in(group: &str) -> bool {
    const UNDER_K8S_IO: [&str; 17] = [
        "admissionregistration",
        "apiextensions",
        "apiregistration",
        "authentication",
        "authorization",
        "certificates",
        "coordination",
        "discovery",
        "events",
        "flowcontrol.apiserver",
        "internal.apiserver",
        "networking",
        "node",
        "rbac.authorization",
        "resource",
        "scheduling",
        "storage",
    ];
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| UNDER_K8S_IO.contains(&name))
}

pub fn is_container(id: &ResourceId) -> bool {
    rank(id) <= 1
}

/// Whether deleting `outer` may delete `inner`. A CRD's name gives its group, but not its kind.
pub fn may_contain(outer: &ResourceId, inner: &ResourceId) -> bool {
    match outer.group_kind() {
        ("", "Namespace") => inner.namespace.as_ref() == Some(&outer.name),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            outer.name.split_once('.').is_some_and(|(_, group)| *group == *inner.group)
        }
        _ => false,
    }
}

/// False means "namespaced, or only a member can tell".
pub fn is_known_cluster_scoped(group: &str, kind: &str) -> bool {
    matches!(
        (group, kind),
        ("", "Namespace" | "Node" | "PersistentVolume")
            | ("rbac.authorization.k8s.io", "ClusterRole" | "ClusterRoleBinding")
            | ("networking.k8s.io", "IngressClass")
            | ("storage.k8s.io", "StorageClass" | "CSIDriver" | "VolumeAttributesClass")
            | ("scheduling.k8s.io", "PriorityClass")
            | ("node.k8s.io", "RuntimeClass")
            | ("apiextensions.k8s.io", "CustomResourceDefinition")
            | ("apiregistration.k8s.io", "APIService")
            | ("flowcontrol.apiserver.k8s.io", "FlowSchema" | "PriorityLevelConfiguration")
            | (
                "admissionregistration.k8s.io",
                "MutatingWebhookConfiguration"
                    | "ValidatingWebhookConfiguration"
                    | "ValidatingAdmissionPolicy"
                    | "ValidatingAdmissionPolicyBinding"
            )
    )
}
