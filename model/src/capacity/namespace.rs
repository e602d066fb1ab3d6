//! What a member's admission does to a new pod: quotas, default requests and a runtime's overhead.

use macro_rules_attribute::apply;

use super::{
    lenient::{Key, lenient},
    node::{Constraints, Requirement},
    pod::Usage,
    resources::Resources,
};
use crate::interned::Text;

#[apply(lenient)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn key(&self) -> Key {
        Key::of(&[&self.namespace, &self.name])
    }
}

/// The part of a pod's spec that admission asks about.
#[apply(lenient)]
pub struct PodClass {
    pub runtime_class_name: String,
    priority_class_name: Option<Text>,
    active_deadline_seconds: Option<i64>,
}

#[apply(lenient)]
struct ScopeSelector {
    match_expressions: Vec<Requirement>,
}

#[apply(lenient)]
struct QuotaSpec {
    hard: Resources,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[apply(lenient)]
struct QuotaStatus {
    used: Resources,
}

#[apply(lenient)]
pub struct Quota {
    pub metadata: Name,
    spec: QuotaSpec,
    status: QuotaStatus,
}

impl Quota {
    pub fn covers(&self, namespace: &str, class: &PodClass, usage: &Usage) -> bool {
        let is_in = |scope: &str| match scope {
            "BestEffort" => usage.is_best_effort(),
            "NotBestEffort" => !usage.is_best_effort(),
            "Terminating" => class.active_deadline_seconds.is_some(),
            "NotTerminating" => class.active_deadline_seconds.is_none(),
            "PriorityClass" => class.priority_class_name.is_some(),
            _ => false,
        };
        let is_met = |requirement: &Requirement| match requirement.key.as_str() {
            "PriorityClass" => requirement.is_met_by(class.priority_class_name.as_ref()),
            scope => is_in(scope),
        };
        self.metadata.namespace == namespace
            && self.spec.scopes.iter().all(|scope| is_in(scope))
            && self.spec.scope_selector.match_expressions.iter().all(is_met)
    }

    /// What one pod adds to the quota's `used`.
    pub fn cost(&self, usage: &Usage) -> Resources {
        let mut cost = Resources::default();
        for (name, _) in self.spec.hard.iter() {
            let amount = match name.split_once('.') {
                _ if *name == "count/pods" => Some(1),
                Some(("requests", resource)) => usage.requests.get(&resource.into()),
                Some(("limits", resource)) => usage.limits.get(&resource.into()),
                Some(_) => None,
                None => usage.requests.get(name),
            };
            cost.add(&Resources::one(name, amount.unwrap_or(0)), 1);
        }
        cost
    }

    /// What is left once pods that cost `released` have gone, and those that cost `claimed` have come.
    pub fn left(&self, released: &Resources, claimed: &Resources) -> Resources {
        let (mut left, mut used) = (self.spec.hard.clone(), self.status.used.clone());
        used.merge(released, |used, released| used.unwrap_or(0).saturating_sub(released).max(0));
        left.add(&used, -1);
        left.add(claimed, -1);
        left
    }
}

#[apply(lenient)]
struct Limit {
    r#type: String,
    default: Resources,
    default_request: Resources,
}

#[apply(lenient)]
struct LimitRangeSpec {
    limits: Vec<Limit>,
}

#[apply(lenient)]
pub struct LimitRange {
    pub metadata: Name,
    spec: LimitRangeSpec,
}

/// What a container in `namespace` gets where it names no amount.
pub fn defaults<'a>(ranges: impl Iterator<Item = &'a LimitRange>, namespace: &str) -> Usage {
    let limits = ranges.filter(|range| range.metadata.namespace == namespace).flat_map(|range| &range.spec.limits);
    limits.filter(|limit| limit.r#type == "Container").fold(Usage::default(), |usage, limit| Usage {
        requests: usage.requests.or(&limit.default_request),
        limits: usage.limits.or(&limit.default),
    })
}

#[apply(lenient)]
pub struct Overhead {
    pub pod_fixed: Resources,
}

#[apply(lenient)]
pub struct RuntimeClass {
    pub metadata: Name,
    pub overhead: Overhead,
    pub scheduling: Constraints,
}
