use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    api::{Operation, Preference, Scope},
    copy::Handling,
    replicas::{Count, divide},
    *,
};
use crate::{
    failure::MemberReason,
    fleet::{Contact, Fleet},
    hub::HubObject,
    identity::{ClusterName, ResourceId},
    testing::{any_json, fleet, from_json, member, seeded},
};

fn object(kind: &str, spec: Value) -> HubObject {
    let config =
        default_type_configs("system").into_iter().find(|config| config["spec"]["targetType"]["kind"] == kind).unwrap();
    let kind = TypeConfig::decode(&config.to_string()).unwrap().declared().unwrap();
    let status = json!({"observedGeneration": 1, "conditions": [{"type": "Propagation", "status": "True"}]});
    decode(
        &kind.into(),
        &json!({"metadata": {"name": "web", "namespace": "shop", "generation": 1}, "spec": spec, "status": status})
            .to_string(),
    )
    .unwrap()
}

fn with_surroundings<T>(scope: Scope, limit: Option<Value>, test: impl FnOnce(&PlanInputs<'_>) -> T) -> T {
    let settings = Settings::read(&Default::default(), &Settings::default_spec(scope)).unwrap();
    let limit = limit.map(|placement| Limit::Within(Arc::new(Ok(from_json(placement))))).unwrap_or_default();
    test(&PlanInputs { settings: &settings, fleet: &fleet(), limit, preference: None })
}

#[test]
fn placement_is_that_of_the_object_within_that_of_its_namespace() {
    let (all, prod) = (json!({"clusterSelector": {}}), json!({"clusterSelector": {"matchLabels": {"env": "prod"}}}));
    let named = json!({"clusters": [{"name": "b"}, {"name": "unknown"}], "clusterSelector": {}});
    for (own, outer, scope, expected) in [
        (&all, Some(&all), Scope::Cluster, "abc"),
        (&named, Some(&all), Scope::Cluster, "b"),
        (&json!({"clusters": [], "clusterSelector": {}}), Some(&all), Scope::Cluster, ""),
        (&json!({}), Some(&all), Scope::Cluster, ""),
        (&all, Some(&prod), Scope::Namespaced, "a"),
        (&named, Some(&prod), Scope::Cluster, ""),
        (&all, None, Scope::Cluster, ""),
        (&all, None, Scope::Namespaced, "abc"),
    ] {
        let object = object("ConfigMap", json!({"placement": own}));
        let plan = with_surroundings(scope, outer.cloned(), |around| plan(&object, object.kubefed().unwrap(), around));
        assert_eq!(
            String::from_iter(plan.selected.keys().map(ClusterName::as_str)),
            expected,
            "{own} within {outer:?}"
        );
    }
}

#[test]
fn a_cluster_that_cannot_answer_is_reported_in_kubefeds_words() {
    let object = object("ConfigMap", json!({"placement": {"clusters": [{"name": "a"}]}}));
    let (theirs, now) = (object.kubefed().unwrap(), Timestamp::UNIX_EPOCH);
    let plan = with_surroundings(Scope::Namespaced, None, |around| plan(&object, theirs, around));
    let lost = |reason| Contact::Lost { reason, since: now };
    for (contact, expected) in [
        (lost(MemberReason::ActorParked), Some("ClientRetrievalFailed")),
        (lost(MemberReason::Unreachable), Some("ClusterNotReady")),
        (Contact::NotProbed, None),
        (Contact::Ready, None),
    ] {
        let fleet = [member("a", None, contact)].into();
        let status = mirror::Outcome::new(&plan, &fleet, &BTreeMap::new()).and_then(|all| all.status(theirs, 1, now));
        assert_eq!(status.as_ref().map(|status| status.clusters[0].status.as_str()), expected);
    }
}

#[test]
fn replace_creates_a_key_and_nothing_creates_a_parent() {
    for (op, path, expected) in [
        ("", "/new", Some(json!({"list": [1, 2], "new": 0}))),
        ("replace", "/list/-1", Some(json!({"list": [1, 0]}))),
        ("add", "/list/-", Some(json!({"list": [1, 2, 0]}))),
        ("add", "/list/0", Some(json!({"list": [0, 1, 2]}))),
        ("remove", "/list/0", Some(json!({"list": [2]}))),
        ("replace", "/list/2", None),
        ("add", "/new/inner", None),
        ("remove", "/new", None),
        ("move", "/list", None),
    ] {
        let mut body = json!({"list": [1, 2]});
        let outcome = overrides::apply(&mut body, &from_json(json!({"op": op, "path": path, "value": 0})));
        assert_eq!(outcome.ok().map(|_| body), expected, "{op} {path}");
    }
}

#[test]
fn replicas_are_divided_as_kubefed_does() {
    let count = |current, capacity| Count { current, capacity };
    let none = Count::default();
    for (preference, counts, expected) in [
        (json!({"totalReplicas": 9}), [none; 3], [3, 3, 3]),
        (json!({"totalReplicas": 10, "clusters": {"a": {"weight": 2}, "b": {"weight": 3}}}), [none; 3], [4, 6, 0]),
        (
            json!({"totalReplicas": 9, "clusters": {"*": {"weight": 1}, "a": {"weight": 9, "maxReplicas": 1}}}),
            [none; 3],
            [1, 4, 4],
        ),
        (json!({"totalReplicas": 9, "clusters": {"*": {"minReplicas": 2}}}), [none; 3], [2, 2, 2]),
        (json!({"totalReplicas": 9}), [count(9, None), none, none], [9, 0, 0]),
        (json!({"totalReplicas": 9, "rebalance": true}), [count(9, None), none, none], [3, 3, 3]),
        // What does not fit goes elsewhere, and with `rebalance` is also left to wait.
        (json!({"totalReplicas": 9}), [count(1, Some(1)), none, none], [1, 4, 4]),
        (json!({"totalReplicas": 9, "rebalance": true}), [count(1, Some(1)), none, none], [3, 4, 4]),
    ] {
        let candidates = fleet().into_keys().zip(counts).collect();
        assert_eq!(
            Vec::from_iter(divide(&from_json(preference.clone()), "shop/web", &candidates).into_values()),
            expected,
            "{preference}"
        );
    }
}

#[test]
fn pods_that_have_been_unschedulable_for_a_minute_set_the_capacity() {
    let stuck = |since: &str| json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": format!("2026-01-01T{since}Z")}]}});
    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}});
    let (live, now) = (json!({"spec": {"replicas": 3}}), "2026-01-01T12:00:00Z".parse().unwrap());
    assert_eq!(
        Count::of_pods(&live, &[running, stuck("11:58:00"), stuck("11:59:30")], now),
        Count { current: 1, capacity: Some(2) }
    );
}

#[test]
fn a_conversion_keeps_a_selector_only_if_it_means_the_same_and_refuses_what_would_render_otherwise() {
    let converted = |value: &str, members: &Fleet| {
        let overrides = json!([{"clusterName": "a", "clusterOverrides": [{"path": "/data", "value": {"key": value}}]}]);
        let object = object("ConfigMap", json!({"placement": {"clusterSelector": {}}, "overrides": overrides}));
        let outer = json!({"clusterSelector": {"matchLabels": {"env": "prod"}}});
        with_surroundings(Scope::Cluster, Some(outer), |around| {
            convert::convert(&object, object.kubefed().unwrap(), around, members)
        })
        .map(|conversion| conversion.manifest["spec"]["placement"].clone())
    };
    let mut members = fleet();
    assert_eq!(converted("1", &members), Ok(json!({"selector": {"matchLabels": {"env": "prod"}}})));
    assert!(converted("${cluster.name}", &members).unwrap_err().contains("something else"));
    members.extend([member("native", Some("prod"), Contact::Ready)]);
    assert_eq!(converted("1", &members), Ok(json!({"clusters": ["a"]})));
}

#[test]
fn a_conversion_forgets_no_copy_and_gives_two_groups_two_names() {
    let converted = |object: &HubObject| {
        with_surroundings(Scope::Namespaced, None, |around| {
            convert::convert(object, object.kubefed().unwrap(), around, &fleet())
        })
        .map(|conversion| conversion.manifest["metadata"].clone())
    };
    let usual = object("Service", json!({"placement": {"clusters": [{"name": "a"}]}}));
    let mut theirs = usual.kubefed().unwrap().clone();
    Arc::make_mut(&mut theirs.kind).federated.group = "types.example.com".into();
    let other = HubObject { dialect: crate::extension::Extension::new(theirs), ..usual.clone() };
    let (first, second) = (converted(&usual).unwrap(), converted(&other).unwrap());
    assert!(first["name"] != second["name"] && first["annotations"] != second["annotations"], "{first} {second}");

    let mut status = usual.status.clone();
    status.clusters.push(crate::api::ClusterStatus::reached("b".into()));
    assert!(converted(&HubObject { status, ..usual }).unwrap_err().starts_with("b may hold a copy"));
}

#[test]
fn a_preference_may_be_limited_to_the_workloads_selector() {
    let workload = object("Deployment", json!({"placement": {"clusterSelector": {"matchLabels": {"env": "prod"}}}}));
    for (intersects, expected) in [(true, "a"), (false, "abc")] {
        let preference = json!({"targetKind": "FederatedDeployment", "totalReplicas": 3, "intersectWithClusterSelector": intersects});
        let eligible = with_surroundings(Scope::Namespaced, None, |around| {
            let around =
                PlanInputs { preference: Some(Arc::new(from_json(preference))), limit: Limit::Missing, ..*around };
            replicas::eligible(workload.kubefed().unwrap(), &around)
        });
        assert_eq!(String::from_iter(eligible.iter().map(ClusterName::as_str)), expected);
    }
}

fn any_operation() -> impl Strategy<Value = Operation> {
    let path = "(/(a|b|0|1|-|-1|~0|~1|metadata|labels|annotations|spec|ports|name|apiVersion|)){0,3}";
    ("add|remove|replace|", path, any_json()).prop_map(|(op, path, value)| Operation { op, path, value })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_override_does_what_its_strict_form_does(mut body in any_json(), operations in prop::collection::vec(any_operation(), 1..6)) {
        for operation in &operations {
            let mut expected = body.clone();
            if let Ok(strict) = overrides::apply(&mut body, operation) {
                json_patch::patch(&mut expected, &[from_json(json!(strict))]).unwrap();
            }
            prop_assert_eq!(&body, &expected);
        }
    }

    #[test]
    fn any_template_and_overrides_give_our_copy_or_an_error(
        template in any_json(), live in any_json(), operations in prop::collection::vec(any_operation(), 0..4), kind in "Service|ServiceAccount|Ingress",
    ) {
        let object = object(&kind, json!({}));
        let federated = &object.kubefed().unwrap().kind;
        let id: ResourceId = federated.resource(&object.id);
        let handling = Handling { retains_replicas: true, ..Handling::default() };
        if let Ok(base) = copy::base(federated, &id, Some(&template))
            && let Ok(built) = copy::build(&copy::resource(&id, &base, &operations), &handling, Some(&live))
        {
            prop_assert_eq!((crate::render::identify(&built, None).unwrap().0, &built["metadata"]["labels"][MANAGED]), (id, &json!("true")));
        }
    }

    #[test]
    fn unbounded_shares_sum_to_the_total(total in 0..500, rebalance: bool, lots in prop::collection::vec((1..9_i64, 0..9_i64, 0..99_i64), 1..6)) {
        let names = || (0..lots.len()).map(|n| n.to_string());
        let clusters = names().zip(&lots).map(|(name, (weight, min, _))| (name, from_json(json!({"weight": weight, "minReplicas": min})))).collect();
        let counts: BTreeMap<_, _> = names().zip(&lots).map(|(name, &(.., current))| (name.as_str().into(), Count { current, capacity: None })).collect();
        let preference = Preference { total_replicas: total, rebalance, clusters, ..Preference::default() };
        prop_assert_eq!(divide(&preference, "shop/web", &counts).values().sum::<i64>(), i64::from(total));
    }
}
