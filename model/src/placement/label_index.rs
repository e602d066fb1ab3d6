//! Finds members by their labels, so that a plan costs as much as its own clusters and not as the whole fleet.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::{
    api::{Operator, Selector},
    fleet::Fleet,
    identity::ClusterName,
};

/// The members that have one label, by its value.
type ByValue = BTreeMap<String, Vec<ClusterName>>;

/// It serves one fleet, which must not change. A label is indexed when a selector first asks for it.
#[derive(Default)]
pub struct LabelIndex(Mutex<BTreeMap<String, ByValue>>);

impl LabelIndex {
    /// The members that meet the narrowest term. `None` if no term requires a label.
    pub fn shortlist(&self, selector: &Selector, fleet: &Fleet) -> Option<Vec<ClusterName>> {
        let mut labels = self.0.lock();
        for (key, _) in required_labels(selector) {
            labels.entry(key.clone()).or_insert_with(|| by_value(fleet, key));
        }
        let groups = required_labels(selector).filter_map(|(key, values)| {
            let members = labels.get(key)?;
            Some(match values {
                Some(values) => Vec::from_iter(values.iter().filter_map(|value| members.get(value))),
                None => members.values().collect(),
            })
        });
        let narrowest = groups.min_by_key(|groups| groups.iter().map(|group| group.len()).sum::<usize>())?;
        Some(narrowest.into_iter().flatten().cloned().collect())
    }
}

/// Each with the values that it may have, or `None` for any.
fn required_labels(selector: &Selector) -> impl Iterator<Item = (&String, Option<&[String]>)> {
    let labels = selector.match_labels.iter().map(|(key, value)| (key, Some(std::slice::from_ref(value))));
    labels.chain(selector.match_expressions.iter().filter_map(|term| match term.operator {
        Operator::In => Some((&term.key, Some(&term.values[..]))),
        Operator::Exists => Some((&term.key, None)),
        Operator::NotIn | Operator::DoesNotExist => None,
    }))
}

fn by_value(fleet: &Fleet, key: &str) -> ByValue {
    let mut members = ByValue::new();
    for (name, value) in fleet.iter().filter_map(|(name, member)| Some((name, member.facts.labels.get(key)?))) {
        members.entry(value.clone()).or_default().push(name.clone());
    }
    members
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        failure::name_some,
        testing::{fleet, from_json},
    };

    #[test]
    fn the_narrowest_term_that_requires_a_label_makes_the_shortlist() {
        let (index, fleet) = (LabelIndex::default(), fleet());
        let term = |operator, values: &[&str]| json!({"key": "env", "operator": operator, "values": values});
        for (labels, terms, expected) in [
            (json!({"env": "prod"}), json!([]), Some("a")),
            (json!({"env": "prod", "region": "eu"}), json!([]), Some("")),
            (json!({}), json!([term("Exists", &[])]), Some("a, b")),
            (json!({}), json!([term("Exists", &[]), term("In", &["test", "other"])]), Some("b")),
            (json!({}), json!([term("NotIn", &["prod"]), term("DoesNotExist", &[])]), None),
        ] {
            let selector = from_json(json!({"matchLabels": labels, "matchExpressions": terms}));
            let shortlist = index.shortlist(&selector, &fleet).map(|names| name_some(names, 9));
            assert_eq!(shortlist.as_deref(), expected, "{selector:?}");
        }
    }
}
