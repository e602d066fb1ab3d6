use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Effect, Selector};

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.failover) || has(self.pick)", "message": "failover needs pick, which chooses the replacement"},
    {
        "rule": "(has(self.all) ? 1 : 0) + (has(self.clusters) ? 1 : 0) + (has(self.selector) ? 1 : 0) == 1",
        "message": "give exactly one of all, clusters and selector",
    },
    {"rule": "!has(self.all) || self.all", "message": "all can only be true: for no cluster, say `clusters: []`"},
]))]
pub struct Placement {
    /// Every member, including those that join later. Can only be true.
    pub all: Option<bool>,
    /// Members by name. An empty list is no cluster.
    #[schemars(length(max = 5000), inner(length(min = 1, max = 253)))]
    pub clusters: Option<Vec<String>>,
    /// Members by label.
    pub selector: Option<Selector>,
    /// The taints that do not keep this object off a member.
    #[schemars(length(max = 64))]
    pub tolerations: Vec<Toleration>,
    /// Takes only some of the clusters that match. A cluster that is picked stays picked while it matches.
    pub pick: Option<Pick>,
    /// Replaces a picked member that stays down. Absent, health never moves anything.
    pub failover: Option<Failover>,
    /// Divides each workload's `spec.replicas` among the clusters. Absent, each gets the full count.
    #[schemars(length(max = 100))]
    pub divide_replicas: Vec<Share>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toleration {
    /// The taint's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// Only taints with this effect; absent, both.
    pub effect: Option<Effect>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pick {
    /// How many clusters.
    #[schemars(range(min = 1, max = 5000))]
    pub count: i32,
    /// A label of the members. Picks are spread over its values, and a member without it is left out.
    #[schemars(length(min = 1, max = 317))]
    pub spread_by: Option<String>,
    /// Among equals, the member with the highest sum of weights is picked.
    #[schemars(length(max = 32))]
    pub prefer: Vec<Preference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Preference {
    /// Negative to avoid.
    #[schemars(range(min = -100, max = 100))]
    pub weight: i32,
    /// The members that get the weight.
    pub selector: Selector,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Failover {
    /// How long a picked member may be unreachable or unhealthy before another is picked, such as `5m`.
    #[schemars(length(max = 32), pattern("^([0-9]+(s|m|h))+$"))]
    pub after: String,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Share {
    /// The clusters; absent, all. The first entry that matches a cluster counts.
    pub selector: Option<Selector>,
    /// Each such cluster's weight. Defaults to 1.
    #[schemars(range(min = 0, max = 1_000_000))]
    pub weight: Option<i32>,
    /// The fewest replicas that each gets.
    #[schemars(range(min = 0))]
    pub min: Option<i32>,
    /// The most.
    #[schemars(range(min = 0))]
    pub max: Option<i32>,
}
