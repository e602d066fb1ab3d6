use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Effect, Selector};

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.failover) || has(self.pick) || has(self.divideReplicas)",
        "message": "failover needs pick, which chooses the replacement, or divideReplicas",
    },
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
    /// Gives the pick or the share of a member that stays down to others. Absent, health never moves anything.
    pub failover: Option<Failover>,
    /// Divides each workload's `spec.replicas` among the clusters. Absent, each gets the full count.
    #[schemars(length(max = 100))]
    pub divide_replicas: Vec<Share>,
    /// Picks and divides by what fits on the members' nodes, and moves replicas that stay unschedulable.
    pub by_capacity: Option<ByCapacity>,
    /// Shrinks or evicts only once the growth elsewhere is Available. Defaults to true with `failover` or `byCapacity`.
    pub add_first: Option<bool>,
    /// Any new text makes the picks and the shares afresh, once.
    #[schemars(length(max = 128))]
    pub rebalance: Option<String>,
}

impl Placement {
    pub fn adds_first(&self) -> bool {
        self.add_first.unwrap_or(self.failover.is_some() || self.by_capacity.is_some())
    }

    /// Whether its shares depend on what they were before.
    pub fn remembers_shares(&self) -> bool {
        !self.divide_replicas.is_empty() && (self.adds_first() || self.failover.is_some() || self.by_capacity.is_some())
    }

    /// Whether a member that it is not on may get it when some member's health changes.
    pub fn follows_health(&self) -> bool {
        self.pick.is_some() || self.failover.is_some()
    }
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ByCapacity {
    /// How long a replica may be unschedulable before it moves to another member. Defaults to `2m`.
    #[schemars(length(max = 32), pattern("^([0-9]+(s|m|h))+$"))]
    pub pending_for: Option<String>,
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
    /// How long a member may be unreachable or unhealthy before it is replaced, such as `5m`.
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
