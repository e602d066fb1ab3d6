use std::collections::BTreeMap;

use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::identity::{ClusterName, ResourceId};

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulingStatus {
    /// A hash of the placement. When it changes, `failedOver` and `passedOver` are cleared.
    pub basis: String,
    /// The last `placement.rebalance` that was carried out.
    pub rebalance: Option<String>,
    /// Members whose share has gone to others under `failover`. They get replicas only if no other can take them.
    #[schemars(with = "Vec<String>")]
    pub failed_over: Vec<ClusterName>,
    /// Members where pods stayed unschedulable although they seemed to fit. Unschedulable pods are not moved there.
    #[schemars(with = "Vec<String>")]
    pub passed_over: Vec<ClusterName>,
    /// The shares under `byCapacity`. During a rollout a workload has one entry for each total.
    pub divisions: Vec<Division>,
    /// The replicas that the clusters are told to run. Each count is stored here before it is sent.
    pub given: Vec<GivenReplicas>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Division {
    /// The workload.
    pub resource: ResourceId,
    /// Its replicas over all clusters.
    pub total: i64,
    /// A hash of the placement that the shares were made for.
    pub basis: String,
    /// The clusters that have replicas.
    pub shares: Vec<ClusterShare>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterShare {
    /// The MemberCluster's name.
    #[schemars(with = "String")]
    pub cluster: ClusterName,
    /// Its share.
    pub replicas: i64,
    /// How many replicas fitted there when the share last changed.
    pub room: Option<i64>,
    /// A hash of the pod's requests and constraints. When it changes, the share is cut to what fits.
    pub pod_shape: Option<String>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GivenReplicas {
    /// The workload.
    pub resource: ResourceId,
    /// By cluster, without those that have none. Under `addFirst` a cluster may have more than its share.
    #[schemars(with = "BTreeMap<String, i64>")]
    pub replicas: BTreeMap<ClusterName, i64>,
    /// The clusters whose growth a shrinking one has to wait for, with the replicas that they had before.
    #[schemars(with = "BTreeMap<String, i64>")]
    pub growing_from: BTreeMap<ClusterName, i64>,
}

impl GivenReplicas {
    pub fn on(&self, cluster: &ClusterName) -> i64 {
        self.replicas.get(cluster).copied().unwrap_or(0)
    }
}
