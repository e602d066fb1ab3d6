use std::collections::BTreeMap;

use kube::core::{Expression, SelectorExt};
use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::identity::ResourceId;

/// Selects by labels. Every term must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
    "message": "an empty selector is refused: give matchLabels or matchExpressions, or say `all: true` in a placement",
}]))]
pub struct Selector {
    /// Labels that must be there, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 64))]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements on the labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct Requirement {
    /// The label's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// How the label relates to `values`.
    pub operator: Operator,
    /// The values for `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(max = 63)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Requirement {
    fn expression(&self) -> Expression {
        let (key, values) = (self.key.clone(), self.values.iter().cloned().collect());
        match self.operator {
            Operator::In => Expression::In(key, values),
            Operator::NotIn => Expression::NotIn(key, values),
            Operator::Exists => Expression::Exists(key),
            Operator::DoesNotExist => Expression::DoesNotExist(key),
        }
    }
}

impl Selector {
    fn expressions(&self) -> impl Iterator<Item = Expression> {
        let labels = self.match_labels.iter().map(|(key, value)| Expression::Equal(key.clone(), value.clone()));
        labels.chain(self.match_expressions.iter().map(Requirement::expression))
    }

    /// As an API server takes it.
    pub fn to_query(&self) -> String {
        kube::core::Selector::from_iter(self.expressions()).to_string()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        // Each plan asks this of every member, and an `Expression` owns its texts.
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.expression().matches(labels))
    }

    pub fn names(&self, key: &str) -> bool {
        self.match_labels.contains_key(key) || self.match_expressions.iter().any(|requirement| requirement.key == key)
    }

    /// Says which term `labels` do not meet.
    pub fn first_miss(&self, labels: &BTreeMap<String, String>) -> Option<String> {
        let label = self
            .match_labels
            .iter()
            .find(|(key, value)| labels.get(*key) != Some(value))
            .map(|(key, value)| (key, format!("={value}")));
        let unmet = self.match_expressions.iter().find(|requirement| !requirement.expression().matches(labels));
        let (key, term) =
            label.or(unmet.map(|unmet| (&unmet.key, format!(" {:?} {}", unmet.operator, unmet.values.join(", ")))))?;
        let has = labels.get(key).map_or("no such label".into(), |value| format!("{key}={value}"));
        Some(format!("asks for {key}{}, and the member has {has}", term.trim_end()))
    }

    /// The CRD checks the same, but a stored object may predate it.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.match_labels.is_empty() && self.match_expressions.is_empty() {
            return Err("an empty selector is refused: give matchLabels or matchExpressions");
        }
        let misused = |r: &Requirement| matches!(r.operator, Operator::In | Operator::NotIn) == r.values.is_empty();
        if self.match_expressions.iter().any(misused) {
            return Err("In and NotIn need values; Exists and DoesNotExist take none");
        }
        Ok(())
    }
}

/// Picks resources. Every field that is given must match.
#[apply(omit_empty)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1))]
pub struct Target {
    /// The API group; `""` is the core group.
    #[schemars(length(max = 253))]
    pub group: Option<String>,
    /// The kind, such as `Deployment`.
    #[schemars(length(min = 1, max = 63))]
    pub kind: Option<String>,
    /// The namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    /// The name.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
}

impl Target {
    pub fn of(id: &ResourceId) -> Self {
        let [group, kind, name] = [&*id.group, &*id.kind, &*id.name].map(|text| Some(text.to_string()));
        Self { group, kind, name, namespace: id.namespace.as_deref().map(Into::into) }
    }

    pub fn matches(&self, id: &ResourceId) -> bool {
        let agrees = |wanted: &Option<String>, actual: Option<&str>| wanted.is_none() || wanted.as_deref() == actual;
        agrees(&self.group, Some(&id.group))
            && agrees(&self.kind, Some(&id.kind))
            && agrees(&self.namespace, id.namespace.as_deref())
            && agrees(&self.name, Some(&id.name))
    }
}
