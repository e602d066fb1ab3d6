//! Which clusters an object goes to. Health plays no part, unless the placement asks for failover.

pub mod add_first;
pub mod by_room;
pub mod divide;
mod label_index;
pub mod pick;

use std::collections::BTreeSet;

use derive_more::Display;

pub use label_index::LabelIndex;

use crate::{
    api::{Effect, Placement, Share, Taint},
    capacity::Unknown,
    failure::Failure,
    fleet::{Facts, Fleet},
    identity::{ClusterName, ObjectId, ResourceId},
};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub selected: BTreeSet<ClusterName>,
    /// Named, but not members.
    pub unknown: BTreeSet<ClusterName>,
}

/// Why a member that the placement matches does not get the object.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Exclusion {
    #[display("it is leaving the fleet")]
    Leaving,
    #[display("spec.placement.tolerations lacks its taint {_0}")]
    Tainted(String),
    #[display("its spec.allowedNamespaces does not admit this namespace, and tenancy.enforce is on")]
    NotAdmitted,
    #[display("it lacks the label {_0}, which spec.placement.pick.spreadBy names")]
    Unlabelled(String),
    #[display("the dependency {_0} is not placed there")]
    LacksDependency(ObjectId),
    #[display("it has no room for {_0}")]
    NoRoom(ResourceId),
    #[display("pods have stayed unschedulable there")]
    PassedOver,
    #[display("its capacity is not known: {_0}")]
    CapacityUnknown(Unknown),
}

impl Exclusion {
    pub fn is_about_capacity(&self) -> bool {
        matches!(self, Self::NoRoom(_) | Self::PassedOver | Self::CapacityUnknown(_))
    }
}

/// What the member itself has against the object, which `is_there` already or not.
pub fn repels(member: &Facts, placement: &Placement, is_there: bool) -> Option<Exclusion> {
    let is_tolerated = |taint: &Taint| {
        let tolerations = &placement.tolerations;
        tolerations.iter().any(|one| one.key == taint.key && one.effect.is_none_or(|effect| effect == taint.effect))
    };
    let taint =
        member.taints.iter().find(|taint| !is_tolerated(taint) && (taint.effect == Effect::NoExecute || !is_there));
    member.leaving.then_some(Exclusion::Leaving).or(taint.map(|taint| Exclusion::Tainted(taint.key.clone())))
}

pub fn check_shares(rules: &[Share]) -> Result<(), Failure> {
    match rules.iter().position(|rule| rule.min.zip(rule.max).is_some_and(|(min, max)| min > max)) {
        Some(index) => Err(Failure::invalid(format!("spec.placement.divideReplicas[{index}]"), "min is above max")),
        None => Ok(()),
    }
}

/// An `index` of the fleet changes only the cost.
pub fn select(placement: &Placement, fleet: &Fleet, index: Option<&LabelIndex>) -> Result<Selection, Failure> {
    let (selected, unknown) = match placement {
        Placement { all: Some(true), clusters: None, selector: None, .. } => {
            (fleet.keys().cloned().collect(), BTreeSet::new())
        }
        Placement { all: None, clusters: Some(names), selector: None, .. } => {
            names.iter().map(|name| ClusterName::from(name.as_str())).partition(|name| fleet.contains_key(name))
        }
        Placement { all: None, clusters: None, selector: Some(selector), .. } => {
            selector.check().map_err(|problem| Failure::invalid("spec.placement.selector", problem))?;
            let members: Vec<_> = match index.and_then(|index| index.shortlist(selector, fleet)) {
                Some(names) => names.iter().filter_map(|name| fleet.get_key_value(name)).collect(),
                None => fleet.iter().collect(),
            };
            let matching = members.into_iter().filter(|(_, member)| selector.matches(&member.facts.labels));
            (matching.map(|(name, _)| name.clone()).collect(), BTreeSet::new())
        }
        _ => return Err(Failure::invalid("spec.placement", "give exactly one of `all: true`, clusters and selector")),
    };
    Ok(Selection { selected, unknown })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        failure::name_some,
        fleet::Contact,
        testing::{any_fleet, fleet, from_json, seeded},
    };

    fn expression(operator: &str, values: &[&str]) -> Value {
        json!({"selector": {"matchExpressions": [{"key": "env", "operator": operator, "values": values}]}})
    }

    #[test]
    fn each_form_selects_what_it_says() {
        for (placement, selected, unknown) in [
            (json!({"all": true}), "a, b, c", ""),
            (json!({"clusters": []}), "", ""),
            (json!({"clusters": ["c", "a", "a", "z"]}), "a, c", "z"),
            (json!({"selector": {"matchLabels": {"env": "prod"}}}), "a", ""),
            (json!({"selector": {"matchLabels": {"env": "prod", "region": "eu"}}}), "", ""),
            (expression("In", &["prod", "test"]), "a, b", ""),
            (expression("NotIn", &["prod"]), "b, c", ""),
            (expression("Exists", &[]), "a, b", ""),
            (expression("DoesNotExist", &[]), "c", ""),
        ] {
            let selection = select(&from_json(placement.clone()), &fleet(), None).unwrap();
            assert_eq!(name_some(selection.selected, 9), selected, "{placement}");
            assert_eq!(name_some(selection.unknown, 9), unknown, "{placement}");
        }
    }

    #[test]
    fn a_missing_or_ambiguous_scope_is_an_error_and_not_a_selection() {
        for placement in [
            json!({}),
            json!({"all": false}),
            json!({"all": true, "clusters": ["a"]}),
            json!({"clusters": [], "selector": {"matchLabels": {"env": "prod"}}}),
            json!({"selector": {}}),
            expression("NotIn", &[]),
            expression("Exists", &["prod"]),
        ] {
            let failure = select(&from_json(placement.clone()), &fleet(), None).unwrap_err();
            assert!(failure.message.starts_with("spec.placement"), "{placement}");
        }
    }

    #[test]
    fn a_taint_keeps_newcomers_off_and_only_no_execute_evicts() {
        for (effect, tolerations, repelled) in [
            ("NoSchedule", json!([]), [true, false]),
            ("NoExecute", json!([{"key": "other"}]), [true, true]),
            ("NoExecute", json!([{"key": "k", "effect": "NoSchedule"}]), [true, true]),
            ("NoExecute", json!([{"key": "k"}]), [false, false]),
        ] {
            let member = Facts { taints: from_json(json!([{"key": "k", "effect": effect}])), ..Facts::default() };
            let placement = from_json(json!({"all": true, "tolerations": tolerations}));
            assert_eq!([false, true].map(|is_there| repels(&member, &placement, is_there).is_some()), repelled);
        }
    }

    fn any_term() -> impl Strategy<Value = Value> {
        let values = prop::collection::vec("prod|test|other", 1..4);
        ("env|env|region", "In|NotIn|Exists|DoesNotExist", values).prop_map(|(key, operator, values)| {
            json!({"key": key, "values": if operator.ends_with("In") { values } else { Vec::new() }, "operator": operator})
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_requirement_and_its_opposite_split_the_fleet(fleet in any_fleet(), value in "prod|test|other") {
            let chosen = |operator| select(&from_json(expression(operator, &[&value])), &fleet, None).unwrap().selected;
            let (inside, outside) = (chosen("In"), chosen("NotIn"));
            prop_assert!(inside.is_disjoint(&outside));
            prop_assert!(inside.union(&outside).eq(fleet.keys()));
        }

        #[test]
        fn an_index_changes_no_choice(
            fleet in any_fleet(),
            selectors in prop::collection::vec(prop::collection::vec(any_term(), 1..4), 1..4),
        ) {
            let index = LabelIndex::default();
            for terms in selectors {
                let placement = from_json(json!({"selector": {"matchExpressions": terms}}));
                prop_assert_eq!(select(&placement, &fleet, Some(&index)).unwrap(), select(&placement, &fleet, None).unwrap());
            }
        }

        #[test]
        fn neither_health_nor_other_members_change_a_choice(fleet in any_fleet()) {
            let placement = from_json(expression("In", &["prod"]));
            let together = select(&placement, &fleet, None).unwrap().selected;
            for (name, mut member) in fleet {
                member.contact = Contact::Ready;
                let alone = select(&placement, &[(name.clone(), member)].into(), None).unwrap().selected;
                prop_assert_eq!(alone.contains(&name), together.contains(&name));
            }
        }
    }
}
