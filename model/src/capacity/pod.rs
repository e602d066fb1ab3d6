//! What a pod takes up, and what is remembered of one that exists.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use macro_rules_attribute::apply;

use super::{
    lenient::{Key, lenient},
    resources::Resources,
};
use crate::interned::Interned;

#[apply(lenient)]
#[derive(PartialEq, Eq, Hash)]
pub struct Usage {
    pub requests: Resources,
    pub limits: Resources,
}

impl Usage {
    fn merge(&mut self, other: &Self, combine: fn(i64, i64) -> i64) {
        self.requests.merge(&other.requests, |ours, theirs| combine(ours.unwrap_or(0), theirs));
        self.limits.merge(&other.limits, |ours, theirs| combine(ours.unwrap_or(0), theirs));
    }

    pub fn is_best_effort(&self) -> bool {
        let mut all = self.requests.iter().chain(self.limits.iter());
        all.all(|(name, amount)| amount == 0 || !matches!(name.as_str(), "cpu" | "memory"))
    }
}

#[apply(lenient)]
struct Container {
    resources: Usage,
    restart_policy: String,
}

/// The part of a pod's spec that says how much it takes.
#[apply(lenient)]
pub struct PodSize {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Usage,
    overhead: Resources,
    node_name: String,
}

impl PodSize {
    /// `defaults` are for each container, from a LimitRange. `overhead` is from a RuntimeClass.
    pub fn usage(&self, defaults: &Usage, overhead: &Resources) -> Usage {
        let of = |container: &Container| {
            let Usage { requests, limits } = container.resources.clone();
            Usage { requests: requests.or(&limits).or(&defaults.requests), limits: limits.or(&defaults.limits) }
        };
        // An init container runs alone, but for the sidecars that have started before it.
        let (mut running, mut starting) = (Usage::default(), Usage::default());
        for container in &self.init_containers {
            let mut usage = of(container);
            usage.merge(&running, i64::saturating_add);
            starting.merge(&usage, i64::max);
            if container.restart_policy == "Always" {
                running = usage;
            }
        }
        self.containers.iter().for_each(|container| running.merge(&of(container), i64::saturating_add));
        running.merge(&starting, i64::max);

        let Usage { requests, limits } = self.resources.clone();
        let (mut requests, mut limits) = (requests.or(&running.requests).or(&limits), limits.or(&running.limits));
        let overhead = self.overhead.clone().or(overhead);
        requests.add(&overhead, 1);
        requests.add(&Resources::one("pods", 1), 1);
        limits.merge(&overhead, |limit, extra| limit.map_or(0, |limit| limit.saturating_add(extra)));
        Usage { requests, limits }
    }
}

#[apply(lenient)]
struct OwnerReference {
    kind: String,
    name: String,
    controller: bool,
}

#[apply(lenient)]
struct Metadata {
    name: String,
    namespace: String,
    labels: BTreeMap<String, String>,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

impl Metadata {
    fn workload(&self) -> Key {
        let Some(owner) = self.owner_references.iter().find(|owner| owner.controller) else {
            return Key::of(&[&self.namespace, "Pod", &self.name]);
        };
        // A Deployment names its ReplicaSets after itself and this label.
        let hash = self.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        match hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
            Some(deployment) => Key::of(&[&self.namespace, "Deployment", deployment]),
            None => Key::of(&[&self.namespace, &owner.kind, &owner.name]),
        }
    }
}

#[apply(lenient)]
struct Condition {
    r#type: String,
    reason: String,
    last_transition_time: Option<Timestamp>,
}

#[apply(lenient)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

/// As the member sends it.
#[apply(lenient)]
pub struct PodResource {
    metadata: Metadata,
    spec: PodSize,
    status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Bound(Key),
    /// It still takes room on that node, and no longer counts as a replica.
    Terminating(Key),
    Unscheduled,
    /// Since that second.
    Unschedulable(i64),
}

/// An event gives only a pod's new state, so this much is kept to take its old one out of the totals.
#[derive(Clone, Debug)]
pub struct Pod {
    pub workload: Key,
    pub usage: Interned<Usage>,
    pub place: Place,
}

impl Pod {
    pub fn node(&self) -> Option<Key> {
        if let Place::Bound(node) | Place::Terminating(node) = self.place { Some(node) } else { None }
    }
}

impl PodResource {
    pub fn key(&self) -> Key {
        Key::of(&[&self.metadata.namespace, &self.metadata.name])
    }

    /// `None` if it takes no room, and never will.
    pub fn reduce(&self) -> Option<Pod> {
        let Self { metadata, spec, status } = self;
        let refusal = status.conditions.iter().find(|it| it.r#type == "PodScheduled" && it.reason == "Unschedulable");
        let refused = refusal.and_then(|it| it.last_transition_time.or(metadata.creation_timestamp));
        let node = (!spec.node_name.is_empty()).then(|| Key::of(&[&spec.node_name]));
        let place = match (node, metadata.deletion_timestamp) {
            _ if matches!(status.phase.as_str(), "Succeeded" | "Failed") => return None,
            (Some(node), None) => Place::Bound(node),
            (Some(node), Some(_)) => Place::Terminating(node),
            (None, None) => refused.map_or(Place::Unscheduled, |since| Place::Unschedulable(since.as_second())),
            (None, Some(_)) => return None,
        };
        let usage = spec.usage(&Usage::default(), &Resources::default()).into();
        Some(Pod { workload: metadata.workload(), usage, place })
    }
}
