//! `spec.rollout`, checked and applied to the clusters that are selected.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::{apimachinery::pkg::util::intstr::IntOrString, jiff::Timestamp};

use super::{
    Cluster, Pods,
    windows::{Calendar, Opening, opening},
};
use crate::{
    api::{OnFailure, Rollout, Window},
    collections::HashMap,
    failure::Failure,
    fleet::Facts,
    identity::{ClusterName, ObjectId, ResourceId},
    interned::Interned,
};

/// The stage of the clusters that match none.
pub const REST: &str = "*";

#[derive(Clone, Debug)]
pub struct Rules {
    /// For the commands that its messages give.
    pub object: ObjectId,
    pub target: String,
    pub is_pinned: bool,
    pub timeout: Duration,
    pub on_failure: OnFailure,
    pub stages: Vec<Gate>,
    /// By its index in `stages`.
    pub stage_of: BTreeMap<ClusterName, usize>,
    /// Those of the members that have any.
    pub windows: BTreeMap<ClusterName, Interned<Vec<Window>>>,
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
    /// The size of its batches.
    pub budget: usize,
    pub calendar: Calendar,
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
    pub fn new(
        (object, spec): (&ObjectId, &Rollout),
        target: &str,
        approvals: &[String],
        clusters: &[&Facts],
    ) -> Result<Self, Failure> {
        let place =
            |cluster: &Facts| (cluster.name.clone(), spec.stage_of(&cluster.labels).unwrap_or(spec.stages.len()));
        let stage_of = BTreeMap::from_iter(clusters.iter().map(|cluster| place(cluster)));
        let size = |stage| stage_of.values().filter(|index| **index == stage).count();
        let no_budget =
            |field| Failure::invalid(format!("{field}.maxUnavailable"), "give a count above 0, or 1% to 100%");
        let usual =
            budget(spec.max_unavailable.as_ref(), clusters.len()).ok_or(no_budget("spec.rollout".to_owned()))?;
        let mut stages: Vec<Gate> = Vec::new();
        for (index, stage) in spec.stages.iter().enumerate() {
            let field = format!("spec.rollout.stages[{index}]");
            if stages.iter().any(|earlier| earlier.name == stage.name) {
                return Err(Failure::invalid(format!("{field}.name"), "an earlier stage has it"));
            }
            let own = stage.max_unavailable.as_ref().map_or(Some(usual), |own| budget(Some(own), size(index)));
            stages.push(Gate {
                name: stage.name.clone(),
                soak: duration(&format!("stages[{index}].soak"), stage.soak.as_ref(), Duration::ZERO)?,
                needs_approval: stage.approval,
                calendar: Calendar::new(&format!("{field}.windows"), &stage.windows)?,
                budget: own.ok_or_else(|| no_budget(field))?,
            });
        }
        if stages.is_empty() || size(stages.len()) > 0 {
            let (name, soak, calendar) = (REST.into(), Duration::ZERO, Calendar::default());
            stages.push(Gate { name, soak, needs_approval: false, budget: usual, calendar });
        }
        let with_windows = clusters.iter().filter(|cluster| !cluster.windows.is_empty());
        Ok(Self {
            object: object.clone(),
            target: target.into(),
            is_pinned: spec.pin.is_some(),
            timeout: duration("timeout", spec.timeout.as_ref(), Duration::from_secs(600))?,
            on_failure: spec.on_failure,
            stages,
            stage_of,
            windows: with_windows.map(|cluster| (cluster.name.clone(), cluster.windows.clone())).collect(),
            approvals: approvals.into(),
            workloads: None,
        })
    }

    /// When the stage's `clusters` may start a batch. An error is a mistake in a member's windows, which keeps it closed.
    pub fn openings<'c>(
        &self,
        stage: &Gate,
        clusters: impl Iterator<Item = &'c ClusterName>,
        now: Timestamp,
    ) -> BTreeMap<&'c ClusterName, Result<Opening, Failure>> {
        let mut known = HashMap::<_, Result<_, _>>::default();
        let of_cluster = |name| {
            let opening = known.entry(self.windows.get(name)).or_insert_with_key(|own| {
                let own = Calendar::new("spec.windows", own.map_or(&[], |windows| windows))?;
                Ok(opening(&[&stage.calendar, &own], now.as_second()))
            });
            (name, opening.clone())
        };
        clusters.map(of_cluster).collect()
    }
}
