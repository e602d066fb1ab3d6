use std::collections::BTreeMap;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ChartStatus, Condition, ReleaseRun, RolloutStatus, SchedulingStatus, SourceStatus, federated::is_default};
use crate::{
    identity::{ClusterName, ResourceId},
    interned::{Interned, Text},
};

/// How far the spec has reached the fleet.
#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FederatedStatus {
    /// The generation that this status describes; -1 until the operator has looked.
    #[serde(default)]
    pub observed_generation: i64,
    /// A hash of the content that is going out: the manifests, the charts, the selected resources, the sources of values and the overrides.
    pub revision: Option<String>,
    /// The hash of what the spec holds and selects now, if it differs from `revision`. It does under a pin, and with selected Secrets under a rollout.
    pub spec_revision: Option<String>,
    /// The shard that works on the object; absent for the main one.
    pub shard: Option<String>,
    /// `Ready`, `Reconciling` and `Stalled`, then one for each step of a delivery: `Scheduled`, `RolloutStarted`, `Overridden`, `Applied`, `Available`. `DiffReported`, `Drifted`, `StatusReturned` and `RemovalHeld` are there when they apply.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Interned<Vec<Condition>>,
    /// The progress of `spec.rollout`.
    pub rollout: Option<Box<RolloutStatus>>,
    /// What `spec.placement` has decided, where that depends on earlier decisions.
    pub scheduling: Option<Box<SchedulingStatus>>,
    /// Who has approved what, the latest last.
    pub approvals: Interned<Vec<Approval>>,
    /// What is added to the generation to give the serial number that copies are marked with.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "i64")]
    pub serial_offset: u32,
    /// The charts that are kept on the hub for this object, the latest last.
    pub charts: Interned<Vec<ChartStatus>>,
    /// The Secrets and ConfigMaps that its values come from. An edit of one leaves the generation as it is.
    pub sources: Interned<Vec<SourceStatus>>,
    /// Counts of clusters.
    pub summary: Option<Summary>,
    /// Every cluster that is selected or may still hold a copy.
    pub clusters: Vec<ClusterStatus>,
    /// What could not be done, grouped by cause.
    pub failed: Interned<Vec<FailureGroup>>,
    /// How many groups `failed` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_failed: i32,
    /// Fields of our copies that were changed on a member, and have not been put back.
    pub drifted: Vec<DifferenceGroup>,
    /// How many groups `drifted` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_drifted: i32,
    /// What an apply would change, where none is made: under `ReportDiff`, on a suspended member, or for a refused adoption.
    pub diffed: Vec<DifferenceGroup>,
    /// How many groups `diffed` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_diffed: i32,
    /// The clusters that are losing this object, or lost it lately.
    pub evictions: Vec<Eviction>,
    /// Every resource that may exist on a reached cluster. It is stored before the first write, and never truncated.
    pub inventory: Vec<ResourceId>,
}

impl FederatedStatus {
    /// Whether it is a whole status. Until the first results are in, there is at most an intent.
    pub fn is_assessed(&self) -> bool {
        self.summary.is_some()
    }

    pub fn cluster(&self, name: &ClusterName) -> Option<&ClusterStatus> {
        self.clusters.iter().find(|entry| entry.name == *name)
    }

    /// Whether it has never said where copies may exist.
    pub fn is_blank(&self) -> bool {
        !self.is_assessed() && self.clusters.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// Clusters that the placement selects.
    pub selected: i32,
    /// Selected clusters that hold every resource as rendered.
    pub applied: i32,
    /// Selected clusters where every resource is also healthy.
    pub available: i32,
    /// Clusters where something failed.
    pub failed: i32,
    /// Clusters that are not ready, so that nothing is known of them.
    pub unreachable: i32,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    /// The MemberCluster's name.
    #[schemars(with = "String")]
    pub name: ClusterName,
    /// One of Pending, Applied, Available, Failed, Unreachable, Removing and Suspended.
    #[schemars(with = "String")]
    pub state: ClusterState,
    /// Whether fleetsync may have written to this cluster. Only a reached cluster can hold up a removal.
    pub reached: bool,
    /// Whether all that the object has here was handed over by another object, and is not applied yet.
    pub inherited: bool,
    /// The revision that was last applied here in full.
    pub revision: Option<Text>,
    /// Whether `placement.pick` has chosen this cluster. One that stops matching stays picked until its copies have gone.
    pub picked: bool,
    /// Whether it was picked in place of such a cluster, which gets its pick back if it matches again by then.
    #[serde(rename = "standIn")]
    pub stand_in: bool,
    /// The replicas that it is given under `placement.divideReplicas`, over all workloads.
    pub replicas: Option<i64>,
    /// The values that `spec.feedback` asks for: text as it is, and anything else as JSON.
    pub feedback: Interned<BTreeMap<String, String>>,
    /// The Jobs that have been started here.
    pub jobs: Interned<Vec<JobRun>>,
    /// The releases that have hooks, and how far those have got here.
    pub releases: Interned<Vec<ReleaseRun>>,
    /// Resources of the inventory that can be on no other cluster.
    pub only: Interned<Vec<ResourceId>>,
    /// The cause of the state, unless all is well.
    pub reason: Option<Text>,
    /// The cause in words.
    pub message: Option<Text>,
}

impl ClusterStatus {
    /// A cluster that may hold copies, and of which nothing else is known.
    pub fn reached(name: ClusterName) -> Self {
        Self {
            name,
            state: ClusterState::Pending,
            reached: true,
            inherited: false,
            revision: None,
            picked: false,
            stand_in: false,
            replicas: None,
            feedback: Interned::default(),
            jobs: Interned::default(),
            releases: Interned::default(),
            only: Interned::default(),
            reason: None,
            message: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClusterState {
    Applied,
    Available,
    Failed,
    Unreachable,
    Removing,
    Suspended,
    /// Also stands for a state that a newer release wrote.
    #[serde(other)]
    Pending,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureGroup {
    /// The kind of failure.
    pub reason: String,
    /// The resource, unless the failure concerns the whole cluster.
    pub resource: Option<ResourceId>,
    /// The member's own error. For a Secret, only its reason and field paths.
    pub message: String,
    /// The clusters where it happened.
    #[schemars(with = "Vec<String>")]
    #[serde_with(skip_apply)]
    pub clusters: Vec<ClusterName>,
    /// How many clusters `clusters` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_clusters: i32,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DifferenceGroup {
    /// The resource.
    pub resource: ResourceId,
    /// A JSON Pointer to the field; `/` when the resource is missing.
    pub path: String,
    /// The value that the hub asks for, as JSON, unless it asks for none. A Secret's is hidden.
    pub hub_value: Option<String>,
    /// The value on the member, as JSON, unless it has none. A Secret's is hidden.
    pub member_value: Option<String>,
    /// The field manager that set the member's value.
    pub manager: Option<String>,
    /// When the field was first seen to differ.
    pub first_seen: Time,
    /// The clusters where it differs in this way.
    #[schemars(with = "Vec<String>")]
    #[serde_with(skip_apply)]
    pub clusters: Vec<ClusterName>,
    /// How many clusters `clusters` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_clusters: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The id in `spec.approvals`.
    pub id: String,
    /// Its entry in `spec.approvedBy`.
    pub user: String,
    /// When the operator first saw it.
    #[schemars(with = "Time")]
    pub time: Timestamp,
}

/// A Job that has been started on a cluster.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JobRun {
    /// The Job.
    pub resource: ResourceId,
    /// The digest of the content that ran. The same content is not run again.
    pub content: String,
    /// The start of the `clusterID` that it ran on. A rebuilt cluster runs it again.
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<String>,
    /// Started, Complete or Failed.
    #[schemars(with = "String")]
    pub outcome: JobOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JobOutcome {
    Complete,
    Failed,
    #[serde(other)]
    Started,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    /// The cluster that loses the object.
    #[schemars(with = "String")]
    pub cluster: ClusterName,
    /// Displaced, or Explicit for a deletion or a dropped manifest under `brake.deletions`.
    #[schemars(with = "String")]
    pub cause: Cause,
    /// Waiting, Held, Released or Done.
    #[schemars(with = "String")]
    pub state: EvictionState,
    /// When the eviction was first seen.
    pub since: Time,
    /// How many clusters held the object then.
    pub out_of: i32,
    /// When the removal was allowed to start.
    pub released: Option<Time>,
    /// While it is held, the id to put in `approvals`.
    pub id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EvictionState {
    Held,
    Released,
    Done,
    #[serde(other)]
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Explicit,
    /// The cluster is no longer selected, or the object renders to nothing there.
    #[serde(other)]
    Displaced,
}
