//! Which nodes a pod may run on.

use std::collections::BTreeMap;

use derive_more::Display;
use macro_rules_attribute::apply;

use super::{lenient::lenient, resources::Resources};
use crate::interned::Text;

#[apply(lenient)]
struct Taint {
    key: Text,
    value: Text,
    effect: Text,
}

#[apply(lenient)]
struct Toleration {
    key: Text,
    operator: Text,
    value: Text,
    effect: Text,
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

#[apply(lenient)]
pub struct Requirement {
    #[serde(alias = "scopeName")]
    pub key: Text,
    operator: Text,
    values: Vec<Text>,
}

impl Requirement {
    pub fn is_met_by(&self, value: Option<&Text>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.contains(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

#[apply(lenient)]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[apply(lenient)]
struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[apply(lenient)]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<NodeSelector>,
}

#[apply(lenient)]
struct Affinity {
    node_affinity: NodeAffinity,
}

/// The part of a pod's spec that says where it may run. A RuntimeClass has the same fields.
#[apply(lenient)]
pub struct Constraints {
    node_name: Text,
    node_selector: BTreeMap<Text, Text>,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
}

impl Constraints {
    pub fn extend(&mut self, more: &Self) {
        self.node_selector.extend(more.node_selector.clone());
        self.tolerations.extend_from_slice(&more.tolerations);
    }
}

/// Why a node takes no pod of a workload, however much room it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Refusal {
    #[display("cordoned")]
    Cordoned,
    #[display("not ready")]
    NotReady,
    #[display("tainted")]
    Tainted,
    #[display("not selected")]
    NotSelected,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: Text,
    labels: Box<[(Text, Text)]>,
    taints: Box<[(Taint, Refusal)]>,
    pub allocatable: Resources,
}

impl Node {
    fn label(&self, key: &Text) -> Option<&Text> {
        self.labels.iter().find(|(own, _)| own == key).map(|(_, value)| value)
    }

    fn matches(&self, Term { match_expressions, match_fields }: &Term) -> bool {
        !(match_expressions.is_empty() && match_fields.is_empty())
            && match_expressions.iter().all(|requirement| requirement.is_met_by(self.label(&requirement.key)))
            // The name is the only field that can be asked for.
            && match_fields.iter().all(|requirement| requirement.is_met_by(Some(&self.name)))
    }

    pub fn refuses(&self, pod: &Constraints) -> Option<Refusal> {
        let required = &pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        let is_selected = (pod.node_name.is_empty() || pod.node_name == self.name)
            && pod.node_selector.iter().all(|(key, value)| self.label(key) == Some(value))
            && required.iter().all(|required| required.node_selector_terms.iter().any(|term| self.matches(term)));
        let repelling = self.taints.iter().find(|(taint, _)| !pod.tolerations.iter().any(|one| one.tolerates(taint)));
        (!is_selected).then_some(Refusal::NotSelected).or(repelling.map(|(_, refusal)| *refusal))
    }
}

#[apply(lenient)]
struct Metadata {
    name: Text,
    labels: BTreeMap<Text, Text>,
}

#[apply(lenient)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[apply(lenient)]
struct Condition {
    r#type: String,
    status: String,
}

#[apply(lenient)]
struct Status {
    allocatable: Resources,
    conditions: Vec<Condition>,
}

/// As the member sends it.
#[apply(lenient)]
pub struct NodeResource {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

impl From<NodeResource> for Node {
    fn from(NodeResource { metadata, spec, status }: NodeResource) -> Self {
        // The member's controllers add these taints too, but a little later.
        let is_unready = status.conditions.iter().any(|it| it.r#type == "Ready" && it.status != "True");
        let implied = [
            spec.unschedulable.then_some(("node.kubernetes.io/unschedulable", Refusal::Cordoned)),
            is_unready.then_some(("node.kubernetes.io/not-ready", Refusal::NotReady)),
        ];
        let implied = implied.into_iter().flatten().map(|(key, refusal)| {
            (Taint { key: key.into(), value: Text::default(), effect: "NoSchedule".into() }, refusal)
        });
        let written = spec.taints.into_iter().filter(|taint| taint.effect != "PreferNoSchedule");
        Self {
            name: metadata.name,
            labels: metadata.labels.into_iter().collect(),
            taints: implied.chain(written.map(|taint| (taint, Refusal::Tainted))).collect(),
            allocatable: status.allocatable,
        }
    }
}
