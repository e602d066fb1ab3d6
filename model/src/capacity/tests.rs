use k8s_openapi::jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    fleet::Contact,
    identity::{Incarnation, ObjectId, ObjectKind},
    render::Resource,
    testing::{LOST, member, node, pod, seeded, web},
};

fn snapshot(items: &[(Source, Value)]) -> Snapshot {
    let mut snapshot = Snapshot::default();
    items.iter().for_each(|(source, item)| snapshot.applied(source.decode(&item.to_string()).unwrap()));
    snapshot
}

fn with(mut base: Value, more: Value) -> Value {
    json_patch::merge(&mut base, &more);
    base
}

fn container(resources: Value) -> Value {
    json!({"name": "app", "resources": resources})
}

fn asking(cpu: &str) -> Value {
    container(json!({"requests": {"cpu": cpu}}))
}

/// Its pods ask for one CPU, unless `spec` says otherwise.
fn workload(name: &str, replicas: i64, spec: Value) -> Workload {
    let spec = json!({"replicas": replicas, "template": {"spec": with(json!({"containers": [asking("1")]}), spec)}});
    let body = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
    Workload::of(&Resource::new(body, Some("shop")).unwrap()).unwrap()
}

fn in_shop(spec: Value, status: Value) -> Value {
    json!({"metadata": {"namespace": "shop", "name": "limits"}, "spec": spec, "status": status})
}

#[test]
fn a_pod_takes_what_the_scheduler_would_count() {
    let sidecar = with(asking("1"), json!({"restartPolicy": "Always"}));
    let gpu = container(json!({"limits": {"example.com/gpu": 1}}));
    let runtime = json!({"metadata": {"name": "kata"}, "overhead": {"podFixed": {"cpu": "2"}}});
    let offered = json!({"status": {"allocatable": {"example.com/gpu": "2"}}});
    let cluster = snapshot(&[(Source::Nodes, with(node("n", 12), offered)), (Source::RuntimeClasses, runtime)]);
    for (spec, fits) in [
        (json!({}), 12),
        (json!({"containers": [asking("1"), asking("500m")]}), 8),
        (json!({"containers": [container(json!({"limits": {"cpu": 4}}))]}), 3),
        (json!({"containers": [container(json!({"limits": {"cpu": 4}, "requests": {"cpu": 0}}))]}), 110),
        (json!({"containers": [{"name": "app", "resources": null}]}), 110),
        (json!({"initContainers": [asking("3"), asking("2")]}), 4),
        (json!({"initContainers": [sidecar, asking("3")]}), 3),
        (json!({"initContainers": [asking("3"), sidecar]}), 4),
        (json!({"resources": {"requests": {"cpu": 6}}}), 2),
        (json!({"overhead": {"cpu": "1"}}), 6),
        (json!({"runtimeClassName": "kata"}), 4),
        (json!({"containers": [gpu]}), 2),
        (json!({"containers": [container(json!({"limits": {"example.com/other": 1}}))]}), 0),
    ] {
        assert_eq!(cluster.estimate(&workload("web", 1, spec.clone()), []).fits(), fits, "{spec}");
    }
}

#[test]
fn only_the_nodes_that_admit_a_pod_count() {
    let taint = |effect| json!({"spec": {"taints": [{"key": "k", "value": "v", "effect": effect}]}});
    let nodes = [
        with(node("plain", 1), json!({"metadata": {"labels": {"zone": "a", "cores": "8"}}})),
        with(node("tainted", 2), taint("NoSchedule")),
        with(node("avoided", 4), taint("PreferNoSchedule")),
        with(node("cordoned", 8), json!({"spec": {"unschedulable": true}})),
        with(node("unready", 16), json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})),
    ];
    let cluster = snapshot(&nodes.map(|node| (Source::Nodes, node)));
    let required = |terms| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
    let term =
        |key, operator, value| json!({"matchExpressions": [{"key": key, "operator": operator, "values": [value]}]});
    let named = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["avoided"]}]});
    for (spec, fits) in [
        (json!({}), 5),
        (json!({"tolerations": [{"key": "k", "value": "v"}]}), 7),
        (
            json!({"tolerations": [{"key": "k", "value": "other"}, {"key": "k", "operator": "Exists", "effect": "NoExecute"}]}),
            5,
        ),
        (json!({"tolerations": [{"operator": "Exists"}]}), 31),
        (json!({"nodeSelector": {"zone": "a"}}), 1),
        (required(json!([term("zone", "NotIn", "a")])), 4),
        (required(json!([term("cores", "Gt", "4"), named])), 5),
        (required(json!([term("cores", "Lt", "4"), {}])), 0),
    ] {
        assert_eq!(cluster.estimate(&workload("web", 1, spec.clone()), []).fits(), fits, "{spec}");
    }
}

#[test]
fn room_is_judged_node_by_node_with_own_pods_as_room_and_claims_as_taken() {
    let done = with(pod("other", 9, Some("b")), json!({"status": {"phase": "Succeeded"}}));
    let pods = [pod("web", 0, Some("a")), pod("other", 0, Some("a")), pod("other", 1, None), done];
    let items = [node("a", 3), node("b", 3)].map(|node| (Source::Nodes, node));
    let cluster = snapshot(&[&items[..], &pods.map(|pod| (Source::Pods, pod))].concat());
    let web = workload("web", 1, json!({}));
    assert_eq!(cluster.estimate(&web, []).fits(), 5);
    assert_eq!(cluster.estimate(&workload("large", 1, json!({"containers": [asking("2")]})), []).fits(), 1);
    for (claimed, fits) in [(1, 5), (3, 3), (99, 1)] {
        assert_eq!(cluster.estimate(&web, [&workload("other", claimed, json!({}))]).fits(), fits);
    }
    assert_eq!(json!(cluster.summary())["requested"], json!({"cpu": "2", "pods": "2"}));
}

#[test]
fn a_quota_counts_within_its_namespace_and_scope_and_with_the_default_requests() {
    let range = in_shop(json!({"limits": [{"type": "Container", "default": {"cpu": "2"}}]}), json!({}));
    let class = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]});
    for (spec, used, fits) in [
        (json!({"hard": {"pods": 7, "services": 0}}), json!({"pods": 3}), 5),
        (json!({"hard": {"count/pods": 7, "requests.cpu": "4500m"}}), json!({"requests.cpu": 1}), 4),
        (json!({"hard": {"limits.cpu": 7}}), json!({}), 3),
        (json!({"hard": {"cpu": 1}}), json!({"cpu": 9}), 0),
        (json!({"hard": {"pods": 0}, "scopes": ["BestEffort"]}), json!({}), 50),
        (json!({"hard": {"pods": 0}, "scopes": ["NotTerminating"]}), json!({}), 0),
        (json!({"hard": {"pods": 0}, "scopeSelector": class}), json!({}), 50),
    ] {
        let elsewhere = with(in_shop(json!({"hard": {"pods": 0}}), json!({})), json!({"metadata": {"namespace": "x"}}));
        let cluster = snapshot(&[
            (Source::Nodes, node("a", 50)),
            (Source::Pods, pod("web", 0, Some("a"))),
            (Source::LimitRanges, range.clone()),
            (Source::Quotas, elsewhere),
            (Source::Quotas, in_shop(spec.clone(), json!({"used": used}))),
        ]);
        assert_eq!(cluster.estimate(&workload("web", 1, json!({})), []).fits(), fits, "{spec}");
    }
}

#[test]
fn a_member_is_known_only_with_all_its_lists_and_while_someone_asks() {
    let (mut all, (name, ready)) = (Capacities::default(), member("a", None, Contact::Ready));
    let at = |second| Timestamp::from_second(second).unwrap();
    let unknown = |all: &Capacities, second| all.of(&ready, at(second)).err();
    let demand = Demand::from([(name.clone(), Vec::new())]);
    let other = ObjectId::new(ObjectKind::Cluster, None, "other");
    assert_eq!(all.record(&web(), Incarnation(2), &demand, at(0)).len(), 1);
    assert_eq!(all.record(&other, Incarnation(3), &demand, at(0)).len(), 0);
    Source::ALL[1..].iter().for_each(|source| all.listed(&name, *source, Vec::new()));
    assert_eq!([29, 30].map(|second| unknown(&all, second)), [Some(Unknown::Loading), Some(Unknown::Overdue)]);
    all.listed(&name, Source::Nodes, Vec::new());
    assert_eq!((unknown(&all, 99), all.of(&member("a", None, LOST).1, at(99)).err()), (None, Some(Unknown::NotReady)));
    all.lost(&name, Source::Pods, None, at(100));
    assert_eq!(unknown(&all, 101), Some(Unknown::Loading));
    all.lost(&name, Source::Pods, Some("no".into()), at(101));
    assert_eq!(unknown(&all, 101), Some(Unknown::Unreadable("no".into())));

    all.forget(&other, Incarnation(3));
    all.forget(&web(), Incarnation(1));
    assert!(all.is_asked_about(&name));
    all.forget(&web(), Incarnation(2));
    assert!(!all.is_asked_about(&name));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn events_lead_to_the_same_totals_as_a_list(events in prop::collection::vec((0..2_usize, 0..4_usize, 0..4_usize), 0..40)) {
        let nodes = [node("a", 9), node("b", 9)].map(|node| (Source::Nodes, node));
        let (mut watched, mut existing) = (snapshot(&nodes), std::collections::BTreeMap::new());
        for (owner, number, place) in events {
            let pod = pod(["web", "other"][owner], number, [Some("a"), Some("b"), None, None][place]);
            let item = Source::Pods.decode(&pod.to_string()).unwrap();
            if place == 3 {
                watched.deleted(item);
                existing.remove(&(owner, number));
            } else {
                watched.applied(item);
                existing.insert((owner, number), (Source::Pods, pod));
            }
        }
        let (listed, web) = (snapshot(&Vec::from_iter(existing.into_values().chain(nodes))), workload("web", 1, json!({})));
        let all = |it: &Snapshot| (it.summary(), it.estimate(&web, []), it.pods_and_overdue(&web, Timestamp::MAX), it.counts.len(), it.requested.len());
        prop_assert_eq!(all(&watched), all(&listed));
    }
}
