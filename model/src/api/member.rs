#![allow(clippy::duplicated_attributes, reason = "printer columns share a type")]

use std::collections::BTreeMap;

use kube::CustomResource;
use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Selector, Window, federated::is_default};

/// How to reach a member, and what overrides may know about it.
#[apply(omit_empty)]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fleetsync.dev",
    version = "v1",
    kind = "MemberCluster",
    status = "MemberStatus",
    shortname = "member",
    shortname = "members",
    category = "fleetsync",
    doc = "A cluster that the hub pushes resources to. Placements select it by name or by its labels.",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.kubernetesVersion"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Taint", type_ = "string", json_path = ".spec.taints[*].key"),
    printcolumn(name = "Suspended", type_ = "boolean", json_path = ".spec.suspend")
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.kubeconfigSecretRef), has(self.clusterProfileRef), has(self.tunnel)].exists_one(given, given)",
        "message": "give exactly one of kubeconfigSecretRef and clusterProfileRef, or else tunnel",
    },
    {
        "rule": "!has(self.tunnel) || !has(self.credentialProvider)",
        "message": "a relay uses its own credential: remove credentialProvider",
    },
    {
        "rule": "has(self.namespaceTemplate) ? has(oldSelf.namespaceTemplate) && self.namespaceTemplate == oldSelf.namespaceTemplate : !has(oldSelf.namespaceTemplate)",
        "message": "namespaceTemplate cannot change, since the copies would be left behind: let the member leave, and join it again",
    },
]))]
pub struct MemberSpec {
    /// The Secret on the hub that holds the member's kubeconfig. It may name no command and no file.
    pub kubeconfig_secret_ref: Option<SecretRef>,
    /// A ClusterProfile on the hub, whose access provider is used with the credential provider of the same name.
    pub cluster_profile_ref: Option<ProfileRef>,
    /// For a member that the hub cannot dial. A relay on the member dials the hub instead.
    pub tunnel: Option<Tunnel>,
    /// Names a `[credential_providers.NAME]` in the operator's settings, which then supplies the credential.
    #[schemars(length(min = 1, max = 253))]
    pub credential_provider: Option<String>,
    /// The UID of the member's kube-system namespace. Absent, it is pinned at first contact. Set it to accept a rebuilt cluster.
    #[serde(rename = "clusterID")]
    #[schemars(length(min = 1, max = 63))]
    pub cluster_id: Option<String>,
    /// Keeps objects off this member unless they tolerate the key.
    #[schemars(length(max = 64))]
    pub taints: Vec<Taint>,
    /// Under `tenancy.enforce`, the hub namespaces whose FederatedObjects may reach this member. Absent, none but the trusted.
    pub allowed_namespaces: Option<AllowedNamespaces>,
    /// What a hub namespace is called on this member, such as `hub1-${namespace}`. It cannot be changed.
    #[schemars(length(max = 52), pattern(r"^([a-z0-9][-a-z0-9]*)?\$\{namespace\}([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace_template: Option<String>,
    /// What deleting this MemberCluster does to its copies. `Orphan`, the default, leaves them, and contacts nothing. `Delete` removes them first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_leave: OnLeave,
    /// Text for overrides, which read it as `${cluster.values.KEY}`.
    #[schemars(extend("maxProperties" = 256))]
    pub values: BTreeMap<String, String>,
    /// Stops every write and delete on this member. Differences are still reported.
    pub suspend: bool,
    /// When a batch of any rollout may start on this member. An object without `spec.rollout` does not wait.
    #[schemars(length(max = 16))]
    pub windows: Vec<Window>,
    /// The ids of held removals from this member that may go ahead.
    #[schemars(length(max = 100), inner(length(max = 128)))]
    pub approvals: Vec<String>,
}

impl MemberSpec {
    /// The name of the Secret that the member is reached by, and its namespace if that is given.
    pub fn secret(&self) -> Option<(&str, &Option<String>)> {
        let token = self.tunnel.as_ref().map(|tunnel| &tunnel.token_secret_ref);
        let kubeconfig = self.kubeconfig_secret_ref.as_ref().map(|secret| (&*secret.name, &secret.namespace));
        kubeconfig.or(token.map(|secret| (&*secret.name, &secret.namespace)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Tunnel {
    /// The Secret on the hub whose key `token` the relay has to show. During a rotation, `previous-token` is accepted too.
    pub token_secret_ref: TokenRef,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The Secret's namespace. Defaults to the operator's.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnLeave {
    #[default]
    Orphan,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    /// What a placement has to tolerate.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// `NoSchedule` keeps new objects off. `NoExecute` evicts those that are there too.
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    NoExecute,
}

/// A namespace is admitted if it is named or selected.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AllowedNamespaces {
    /// Namespaces by name.
    #[schemars(length(max = 5000), inner(length(min = 1, max = 63)))]
    pub names: Vec<String>,
    /// Namespaces by their labels on the hub.
    pub selector: Option<Selector>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileRef {
    /// The ClusterProfile's name.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// Its namespace. Defaults to the operator's.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The Secret's namespace. Defaults to the operator's.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// The key that holds the kubeconfig. Defaults to `kubeconfig`, or else Cluster API's `value`.
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

/// What the operator last saw of the member.
#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    /// The generation that this status describes; -1 until the operator has looked.
    #[serde(default)]
    pub observed_generation: i64,
    /// The version that the member's API server reports.
    pub kubernetes_version: Option<String>,
    /// The UID of the member's kube-system namespace, which pins its identity.
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
    /// The resource version of the member's Secret that `Ready` speaks of. With a tunnel, it changes only once a relay has shown that Secret's `token`.
    pub secret_version: Option<String>,
    /// The member's nodes in sum, while some object is placed `byCapacity`. It changes at most once a minute.
    pub capacity: Option<Box<MemberCapacity>>,
    /// `Ready` says whether the member answers its health probe. `ProfilePublished` is there when ClusterProfiles are published.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberCapacity {
    /// How many nodes it has, whether or not they take pods.
    pub nodes: i32,
    /// What they offer to pods.
    pub allocatable: BTreeMap<String, String>,
    /// What the pods on them request.
    pub requested: BTreeMap<String, String>,
}

impl MemberCapacity {
    /// Such as `61/96`: what is requested of `resource`, and what there is.
    pub fn share_of(&self, resource: &str) -> String {
        let [requested, allocatable] =
            [&self.requested, &self.allocatable].map(|all| all.get(resource).map_or("0", String::as_str));
        format!("{requested}/{allocatable}")
    }
}
