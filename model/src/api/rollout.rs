use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::{apis::meta::v1::Time, util::intstr::IntOrString};
use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Selector, federated::is_default};
use crate::identity::ClusterName;

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// How many clusters are updated at a time: a count, or a percentage of those selected. Defaults to 25%, and is at least 1.
    pub max_unavailable: Option<IntOrString>,
    /// In order. A cluster belongs to the first that matches it, and the unmatched go last.
    #[schemars(length(max = 32))]
    pub stages: Vec<Stage>,
    /// How long an updated cluster may take to be Available. Defaults to 10m.
    #[schemars(length(max = 32), pattern("^([0-9]+(s|m|h))+$"))]
    pub timeout: Option<String>,
    /// `Halt`, the default, leaves the clusters as they are. `Rollback` returns them to the last good revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// Holds the fleet at this earlier revision, as long as the rest of the spec is valid.
    #[schemars(pattern("^[0-9a-f]{8}$"))]
    pub pin: Option<String>,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stage {
    /// The stage's name.
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// Its clusters; absent, all that no earlier stage has.
    pub selector: Option<Selector>,
    /// How long its clusters must stay Available before the next stage starts, such as 10m.
    #[schemars(length(max = 32), pattern("^([0-9]+(s|m|h))+$"))]
    pub soak: Option<String>,
    /// Whether it starts only once `approvals` has NAME@REVISION.
    pub approval: bool,
    /// The size of this stage's batches: a count, or a percentage of its clusters. Defaults to the rollout's.
    pub max_unavailable: Option<IntOrString>,
    /// When its batches may start. Absent, at any time.
    #[schemars(length(max = 16))]
    pub windows: Vec<Window>,
}

/// A time that comes again and again. A batch starts only within some window, if there are any, and outside every freeze.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// When it starts, as the five fields of a crontab. `0 22 * * 6` is each Saturday at 22:00.
    #[schemars(length(min = 1, max = 128))]
    pub schedule: String,
    /// How long it lasts, such as `4h`.
    #[schemars(length(max = 32), pattern("^([0-9]+(s|m|h))+$"))]
    pub duration: String,
    /// The zone of the schedule, such as `Europe/Berlin`. Defaults to UTC.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// Makes it a freeze.
    pub deny: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}

/// All of a rollout's progress, so that a restart neither repeats nor skips anything.
#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The revision that is being rolled out.
    pub target: String,
    /// The last revision that passed every stage.
    pub last_good: Option<String>,
    /// Progressing, Soaking, AwaitingApproval, AwaitingWindow, Halted, RolledBack or Complete.
    #[schemars(with = "String")]
    pub phase: Phase,
    /// What it is doing or waiting for.
    pub message: String,
    /// The id that would let it go on, if it is put in `approvals`.
    pub awaits: Option<String>,
    /// When the window that it waits for opens.
    pub opens_at: Option<Time>,
    /// The stages, in order.
    pub stages: Vec<StageStatus>,
    /// The clusters that are to hold each revision. It is stored before any of them is written to.
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub assigned: BTreeMap<String, Vec<ClusterName>>,
    /// Since when an updated cluster has not been Available. `timeout` counts from here.
    pub waiting_since: Option<Time>,
    /// Since when the present stage has been soaking.
    pub soaking_since: Option<Time>,
    /// Where and why the target failed.
    pub failure: Option<RolloutFailure>,
    /// The revisions that are kept, oldest first: the last ten, and any in use.
    pub history: Vec<RevisionEntry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Soaking,
    AwaitingApproval,
    AwaitingWindow,
    Halted,
    RolledBack,
    Complete,
    #[default]
    #[serde(other)]
    Progressing,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageStatus {
    /// The stage's name; `*` for the clusters that match none.
    pub name: String,
    /// Whether the target has passed it.
    pub passed: bool,
    /// The revision that it has reached, which a new member of it gets.
    pub revision: Option<String>,
    /// How many clusters it has.
    pub clusters: i32,
    /// How many of them have been given the target.
    pub updated: i32,
    /// How many of those are Available.
    pub available: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutFailure {
    /// The cluster.
    #[schemars(with = "String")]
    pub cluster: ClusterName,
    /// The cause.
    pub message: String,
    /// When it failed.
    pub time: Time,
}

#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionEntry {
    /// The revision.
    pub revision: String,
    /// When it last became the target.
    pub time: Time,
    /// Whether it has passed every stage.
    pub good: bool,
    /// Halted or RolledBack, if that is how its rollout had ended when another revision replaced it.
    #[schemars(with = "Option<String>")]
    pub ended: Option<Phase>,
}

impl Rollout {
    /// The index of the first stage that takes a cluster with these labels.
    pub fn stage_of(&self, labels: &BTreeMap<String, String>) -> Option<usize> {
        self.stages.iter().position(|stage| stage.selector.as_ref().is_none_or(|selector| selector.matches(labels)))
    }
}
