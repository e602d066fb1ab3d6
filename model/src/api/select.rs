use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Selector, Target};

/// Resources on the hub: one by `name`, some by `selector`, or the `contentsOf` a namespace.
#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "(has(self.name) ? 1 : 0) + (has(self.selector) ? 1 : 0) + (has(self.contentsOf) ? 1 : 0) == 1",
        "message": "give exactly one of name, selector and contentsOf",
    },
    {
        "rule": "has(self.apiVersion) != has(self.contentsOf) && has(self.kind) != has(self.contentsOf)",
        "message": "name and selector need apiVersion and kind, and contentsOf takes neither",
    },
]))]
pub struct Select {
    /// Such as `apps/v1`.
    #[schemars(length(min = 1, max = 317))]
    pub api_version: Option<String>,
    /// Such as `Deployment`.
    #[schemars(length(min = 1, max = 63))]
    pub kind: Option<String>,
    /// For a ClusterFederatedObject. Without it, a selector looks in every namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// One resource. While it is missing, nothing is changed on any member.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// The resources of this kind with these labels.
    pub selector: Option<Selector>,
    /// Everything that a user put in this namespace.
    #[schemars(length(min = 1, max = 63))]
    pub contents_of: Option<String>,
    /// Also takes the ConfigMaps, Secrets, service account and claims that these resources refer to.
    pub with_dependencies: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum StatusBack {
    #[default]
    None,
    Annotation,
    Status,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    /// The federated object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Defaults to this object's kind.
    pub kind: Option<DependencyKind>,
    /// For a ClusterFederatedObject that depends on a FederatedObject.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DependencyKind {
    FederatedObject,
    ClusterFederatedObject,
}

/// Replaces the built-in rule. The expressions are CEL over a copy's `status`, `spec` and `metadata`.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthRule {
    /// The resources. The first rule that matches one counts.
    pub target: Target,
    /// True when the copy is available.
    #[schemars(length(min = 1, max = 1024))]
    pub healthy: String,
    /// True when the copy has failed. It is checked first.
    #[schemars(length(min = 1, max = 1024))]
    pub failed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Feedback {
    /// The resource. If several match, the first that has the value gives it.
    pub target: Target,
    /// The key in `status.clusters[].feedback`.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// A JSON Pointer under `/status`.
    #[schemars(length(max = 1024), pattern("^/status(/|$)"))]
    pub path: String,
}
