use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Target, federated::is_default};

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Apply {
    /// `Enforce`, the default, pushes edits and repairs drift. `ReportDrift` pushes edits and only reports drift. `ReportDiff` never writes. `CreateOnly` never changes what exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// Whether to take over a resource that exists without fleetsync's marks: `Never`, the default, `IfNoDiff`, `Always`, or `KubeFed` for only the copies that KubeFed manages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: Adopt,
    /// Fields that are set when a copy is created, and are the member's from then on.
    #[schemars(length(max = 100))]
    pub ignore: Vec<Ignore>,
    /// Resources that may be deleted and created again when an immutable field changes.
    #[schemars(length(max = 100))]
    pub recreate: Vec<Target>,
    /// The service account on the member to act as, in this object's namespace. A ClusterFederatedObject writes NAMESPACE/NAME.
    #[schemars(length(max = 317), pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub service_account_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    ReportDrift,
    ReportDiff,
    CreateOnly,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Adopt {
    #[default]
    Never,
    IfNoDiff,
    Always,
    KubeFed,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ignore {
    /// The resources; absent, all of them.
    pub target: Option<Target>,
    /// JSON Pointers into the manifest, such as `/spec/replicas`.
    #[schemars(length(min = 1, max = 100), inner(length(max = 1024), pattern("^/")))]
    #[serde_with(skip_apply)]
    pub paths: Vec<String>,
}
