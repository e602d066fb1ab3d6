//! The rollout planner: from the stored progress and the clusters' health to the next progress.
//!
//! A cluster is rendered at the revision that the hub has stored for it, so a decision takes effect only once it is durable.

pub mod retention;
mod revision;
mod rules;
mod step;
#[cfg(test)]
mod tests;
mod windows;

use std::collections::{BTreeMap, BTreeSet};

pub use revision::Revision;
pub use rules::{Rules, WorkloadsToTest};
pub use step::advance;
pub use windows::Calendar;

use crate::{
    api::{Phase, RolloutStatus},
    failure::{Failure, Reason},
    identity::{ClusterName, ResourceId},
};

/// How a cluster does at the revision that it was last given.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Available,
    Progressing(String),
    Failed(String),
    /// It waits for something that is not the revision's fault, so no timeout runs.
    Undecided(String),
    /// Unreachable or suspended.
    Away,
}

#[derive(Clone, Debug)]
pub struct Cluster {
    pub name: ClusterName,
    pub health: Health,
    /// Whether it may hold copies, and the revision last applied there in full.
    pub is_reached: bool,
    pub applied: Option<String>,
    /// Those that it has been given.
    pub workloads: BTreeMap<ResourceId, Pods>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pods {
    None,
    Some,
}

impl RolloutStatus {
    pub fn assignments(&self) -> BTreeMap<&ClusterName, &String> {
        self.assigned
            .iter()
            .flat_map(|(revision, clusters)| clusters.iter().map(move |name| (name, revision)))
            .collect()
    }

    pub fn in_use(&self) -> BTreeSet<&String> {
        let reached = self.stages.iter().filter_map(|stage| stage.revision.as_ref());
        self.assigned.keys().chain(reached).chain(&self.last_good).chain([&self.target]).collect()
    }

    /// What keeps the object from being ready.
    pub fn blocker(&self) -> Option<Failure> {
        let reason = match self.phase {
            Phase::Complete => return None,
            Phase::Progressing if self.awaits.is_some() || self.is_at_an_empty_stage() => Reason::StageUntested,
            Phase::Progressing => Reason::RollingOut,
            Phase::Soaking => Reason::Soaking,
            Phase::AwaitingApproval => Reason::AwaitingApproval,
            Phase::AwaitingWindow if self.opens_at.is_none() => Reason::InvalidSpec,
            Phase::AwaitingWindow => Reason::AwaitingWindow,
            Phase::Halted => Reason::RolloutFailed,
            Phase::RolledBack => Reason::RolledBack,
        };
        Some(Failure::new(reason, &self.message))
    }

    /// With no cluster in any stage, the placement is what is wrong.
    fn is_at_an_empty_stage(&self) -> bool {
        self.stages.iter().find(|stage| !stage.passed).is_some_and(|open| open.clusters == 0)
            && self.stages.iter().any(|stage| stage.clusters > 0)
    }

    /// Time that passes while nothing may be done counts neither for a soak nor against a timeout.
    pub fn paused(&self) -> Self {
        Self { waiting_since: None, soaking_since: None, ..self.clone() }
    }
}
