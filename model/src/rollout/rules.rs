//! `spec.rollout`, checked and applied to the clusters that are selected.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Cluster, Pods};
use crate::{
    api::{OnFailure, Rollout},
    failure::Failure,
    fleet::Facts,
    identity::{ClusterName, ResourceId},
};

/// The stage of the clusters that match none.
pub const REST: &str = "*";

#[derive(Clone, Debug)]
pub struct Rules {
    pub target: String,
    pub is_pinned: bool,
    pub budget: usize,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    pub stages: Vec<Gate>,
    /// By its index in `stages`.
    pub stage_of: BTreeMap<ClusterName, usize>,
    pub approvals: Vec<String>,
    pub workloads: Option<WorkloadsToTest>,
}

/// What a stage has to run a pod of before it opens the next.
#[derive(Clone, Debug)]
pub enum WorkloadsToTest {
    /// Those that the target changes. One that an override omits from the whole stage is excused, if another runs.
    EachOf(BTreeSet<ResourceId>),
    /// It changes none, and what it does change may affect any.
    AnyOf(BTreeSet<ResourceId>),
}

impl WorkloadsToTest {
    /// One that has no pod on any of the stage's `clusters`.
    pub fn untested(&self, clusters: &[&Cluster]) -> Option<&ResourceId> {
        let (Self::EachOf(ids) | Self::AnyOf(ids)) = self;
        let is_anywhere =
            |id: &ResourceId, pods| clusters.iter().any(|cluster| cluster.workloads.get(id) == Some(&pods));
        match self {
            _ if !ids.iter().any(|id| is_anywhere(id, Pods::Some)) => ids.first(),
            Self::EachOf(_) => ids.iter().find(|id| is_anywhere(id, Pods::None) && !is_anywhere(id, Pods::Some)),
            Self::AnyOf(_) => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Gate {
    pub name: String,
    pub soak: Duration,
    pub needs_approval: bool,
}

fn duration(field: &str, written: Option<&String>, default: Duration) -> Result<Duration, Failure> {
    let parsed = written.map_or(Some(default), |text| humantime::parse_duration(text).ok());
    let parsed = parsed.filter(|span| *span <= Duration::from_secs(365 * 86_400));
    parsed
        .ok_or_else(|| Failure::invalid(format!("spec.rollout.{field}"), "write it like 10m, and keep it under a year"))
}

fn budget(written: Option<&IntOrString>, clusters: usize) -> Option<usize> {
    let share = |percent: usize| (1..=100).contains(&percent).then(|| (clusters * percent / 100).max(1));
    match written {
        None => share(25),
        Some(IntOrString::Int(count)) => usize::try_from(*count).ok().filter(|&count| count > 0),
        Some(IntOrString::String(text)) => share(text.strip_suffix('%')?.parse().ok()?),
    }
}

impl Rules {
    pub fn new(spec: &Rollout, target: &str, approvals: &[String], clusters: &[&Facts]) -> Result<Self, Failure> {
        let mut stages: Vec<Gate> = Vec::new();
        for (index, stage) in spec.stages.iter().enumerate() {
            if stages.iter().any(|earlier| earlier.name == stage.name) {
                return Err(Failure::invalid(format!("spec.rollout.stages[{index}].name"), "an earlier stage has it"));
            }
            let soak = duration(&format!("stages[{index}].soak"), stage.soak.as_ref(), Duration::ZERO)?;
            stages.push(Gate { name: stage.name.clone(), soak, needs_approval: stage.approval });
        }
        let place = |cluster: &Facts| {
            let mut selectors = spec.stages.iter().map(|stage| stage.selector.as_ref());
            selectors.position(|selector| selector.is_none_or(|selector| selector.matches(&cluster.labels)))
        };
        let stage_of: BTreeMap<_, _> =
            clusters.iter().map(|cluster| (cluster.name.clone(), place(cluster).unwrap_or(stages.len()))).collect();
        if stages.is_empty() || stage_of.values().any(|&index| index == stages.len()) {
            stages.push(Gate { name: REST.into(), soak: Duration::ZERO, needs_approval: false });
        }
        let budget = budget(spec.max_unavailable.as_ref(), clusters.len());
        Ok(Self {
            target: target.into(),
            is_pinned: spec.pin.is_some(),
            budget: budget.ok_or_else(|| {
                Failure::invalid("spec.rollout.maxUnavailable", "give a count above 0, or 1% to 100%")
            })?,
            timeout: duration("timeout", spec.timeout.as_ref(), Duration::from_secs(600))?,
            on_failure: spec.on_failure,
            stages,
            stage_of,
            approvals: approvals.into(),
            workloads: None,
        })
    }
}
