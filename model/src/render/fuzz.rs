//! Random input for variables, merges and paths, checked against a second implementation or an invariant.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a run longer, or another.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Meter, Resource, Template, merge::merge, variables::expand_text};
use crate::{
    copy::ignore,
    testing::{any_json, fleet, from_json, seeded, web},
};

const POINTER: &str = "(/(a|b|0|1|-|00|\\+1|~0|~1|~|é|name|spec|ports|99999999999999999999|)){0,4}";

fn has_list(value: &Value) -> bool {
    value.is_array() || value.as_object().is_some_and(|fields| fields.values().any(has_list))
}

fn widget(spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "x", "namespace": "shop"}, "spec": spec})
}

fn named_items() -> impl Strategy<Value = Vec<Value>> {
    let item = |(name, value)| json!({"name": name, "a": value});
    prop::collection::btree_map("[p-t]", 0..3, 0..5)
        .prop_map(move |items| Vec::from_iter(items.into_iter().map(item)))
        .prop_shuffle()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn text_expands_as_a_scan_for_whole_variables_would(
        text in r"(\$\{cluster\.|name|labels\.env|values\.domain|\}|\$|\{|\.|\PC){0,12}",
    ) {
        let known = [("${cluster.name}", "a"), ("${cluster.labels.env}", "prod"), ("${cluster.values.domain}", "a.example.com")];
        let (mut rest, mut expected) = (text.as_str(), String::new());
        while let Some(first) = rest.chars().next() {
            let letter = &rest[..first.len_utf8()];
            let (taken, given) = known.into_iter().find(|(variable, _)| rest.starts_with(variable)).unwrap_or((letter, letter));
            expected += given;
            rest = &rest[taken.len()..];
        }
        match expand_text(&text, &fleet()["a"].facts) {
            Ok(expanded) => prop_assert_eq!(expanded, expected),
            Err(problem) => prop_assert!(expected.contains(problem.split(" is not set").next().unwrap()), "{problem}"),
        }
    }

    #[test]
    fn without_lists_a_merge_is_the_standard_one(mut target in any_json(), patch in any_json()) {
        let mut expected = target.clone();
        json_patch::merge(&mut expected, &patch);
        let outcome = merge(&mut target, &patch);
        prop_assert!(has_list(&patch) || (outcome.is_ok() && target == expected));
    }

    #[test]
    fn a_merge_by_name_loses_no_item_and_moves_none(before in named_items(), patch in named_items()) {
        let mut merged = Value::from(before.clone());
        merge(&mut merged, &patch.clone().into()).unwrap();
        let like = |items: &[Value], item: &Value| items.iter().find(|other| other["name"] == item["name"]).cloned();
        let kept = before.iter().map(|item| like(&patch, item).unwrap_or(item.clone())).filter(|_| !patch.is_empty());
        prop_assert_eq!(merged, Value::from_iter(kept.chain(patch.iter().filter(|item| like(&before, item).is_none()).cloned())));
    }

    #[test]
    fn a_patch_that_renders_is_the_standard_one(spec in any_json(), op in "add|replace|remove|test", path in POINTER, value in -2..3) {
        let operation = json!({"op": op, "path": format!("/spec{path}"), "value": value});
        let rules = json!({"manifests": [widget(spec)], "overrides": [{"jsonPatch": [operation]}], "placement": {"all": true}});
        if let Ok(template) = Template::new(&web(), from_json(rules), &[]) {
            let (mut expected, rendered) = (template.base[0].body(), template.render(&fleet()["a"].facts, &mut Meter::new(u64::MAX)));
            let standard = serde_json::from_value(operation).map(|operation| json_patch::patch(&mut expected, &[operation]));
            if matches!(standard, Ok(Ok(()))) {
                prop_assert_eq!(rendered.unwrap()[0].body(), Resource::new(expected, None).unwrap().body());
            }
        }
    }

    #[test]
    fn an_ignored_path_changes_nothing_outside_itself(spec in any_json(), live in any_json(), path in POINTER) {
        let wanted = Resource::new(widget(json!({"ignored": spec, "other": spec})), None).unwrap();
        let (paths, live) = ([format!("/spec/ignored{path}")], widget(json!({"ignored": live, "other": live})));
        let mut body = ignore::body(&wanted, &paths, Some(&live));
        body["spec"]["ignored"] = wanted.body()["spec"]["ignored"].clone();
        prop_assert_eq!(body, wanted.body());
    }

    #[test]
    fn an_ignored_field_gets_the_members_value(mut spec in any_json(), path in "(/(a|b|~0|~1|spec)){1,3}") {
        if let Some(field) = spec.pointer_mut(&path) {
            *field = "ours".into();
            let (wanted, path) = (Resource::new(widget(spec), None).unwrap(), format!("/spec{path}"));
            let mut live = wanted.body();
            *live.pointer_mut(&path).unwrap() = "theirs".into();
            prop_assert_eq!(ignore::body(&wanted, &[path], Some(&live)), live);
        }
    }
}
