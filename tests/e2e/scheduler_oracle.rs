//! The estimate of what fits, against what the real kube-scheduler binds.

use fastrand::Rng;
use fleetsync_model::{
    capacity::{Snapshot, Source, Workload},
    render::Resource,
};
use kube::api::PostParams;

use crate::support::*;

const GPU: &str = "example.com/gpu";
/// So many more pods are created than the estimate says will fit.
const SURPLUS: i64 = 2;

fn one<T: Clone>(rng: &mut Rng, of: &[T]) -> T {
    of[rng.usize(..of.len())].clone()
}

fn sometimes(rng: &mut Rng, value: Value) -> Value {
    if rng.u8(..3) == 0 { value } else { Value::Null }
}

fn node(rng: &mut Rng, name: &str, pool: &str) -> Value {
    let size = json!({"cpu": one(rng, &["2", "3500m", "8"]), "memory": one(rng, &["2Gi", "5e9", "16Gi"]), "pods": rng.u8(3..12), GPU: rng.u8(..5)});
    let labels = json!({"pool": pool, "zone": one(rng, &["a", "b"]), "rank": rng.u8(..4).to_string()});
    let taint = json!({"key": "dedicated", "value": one(rng, &["x", "y"]), "effect": one(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"])});
    let (mut spec, mut ready) =
        (json!({"taints": sometimes(rng, json!([taint])), "unschedulable": rng.u8(..8) == 0}), "True");
    if rng.u8(..8) == 0 {
        (spec["taints"], ready) = (json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]), "False");
    }
    let status = json!({"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": ready}]});
    resource("v1", "Node", name, json!({"metadata": {"labels": labels}, "spec": spec, "status": status}))
}

fn container(rng: &mut Rng, name: &str) -> Value {
    let amounts = json!({"cpu": one(rng, &["100m", "0.35", "700m"]), "memory": one(rng, &["200Mi", "500M", "0.75Gi"])});
    let resources = match rng.u8(..6) {
        0 => json!({}),
        1 => json!({"limits": amounts}),
        2 => json!({"requests": amounts, "limits": {GPU: 1}}),
        _ => json!({"requests": amounts}),
    };
    json!({"name": name, "image": "app", "resources": resources})
}

fn pod_spec(rng: &mut Rng, pool: &str) -> Value {
    let containers = Vec::from_iter((0..rng.u8(1..3)).map(|n| container(rng, &format!("app-{n}"))));
    let init =
        |n| with(container(rng, &format!("init-{n}")), json!({"restartPolicy": sometimes(rng, json!("Always"))}));
    let init = Vec::from_iter((0..2).map(init));
    let terms = [
        json!({"matchExpressions": [{"key": "zone", "operator": one(rng, &["In", "NotIn"]), "values": ["a"]}]}),
        json!({"matchExpressions": [{"key": "rank", "operator": one(rng, &["Gt", "Lt"]), "values": ["1"]}]}),
    ];
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms[..rng.usize(1..3)]}});
    let tolerations = [
        json!({"key": "dedicated", "value": "x"}),
        json!({"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"}),
    ];
    json!({
        "containers": containers,
        "initContainers": init[..rng.usize(..3)],
        "nodeSelector": {"pool": pool},
        "affinity": sometimes(rng, json!({"nodeAffinity": required})),
        "tolerations": tolerations[rng.usize(..3)..],
        "runtimeClassName": sometimes(rng, json!("heavy")),
    })
}

/// Nodes with some pods on them, and perhaps a quota and default requests.
async fn furnish(rng: &mut Rng, server: Server<'_>) {
    server.create_namespace().await;
    server.create(&resource("v1", "ServiceAccount", "default", json!({}))).await;
    for number in 0..5 {
        let name = format!("{}-{number}", server.namespace);
        server.create(&node(rng, &name, server.namespace)).await;
        for other in 0..rng.u8(..3) {
            let spec = with(pod_spec(rng, server.namespace), json!({"nodeName": name}));
            let pod = resource("v1", "Pod", &format!("other-{number}-{other}"), json!({"spec": spec}));
            server.create(&pod).await;
            if rng.u8(..5) == 0 {
                server.set_status(&pod, json!({"phase": "Succeeded"})).await;
            }
        }
    }
    if rng.u8(..3) == 0 {
        let limits = json!([{"type": "Container", "defaultRequest": {"cpu": "450m"}}]);
        server.create(&resource("v1", "LimitRange", "defaults", json!({"spec": {"limits": limits}}))).await;
        let hard = json!({"requests.cpu": one(rng, &["4", "9"]), "pods": rng.u8(5..20)});
        let quota = resource("v1", "ResourceQuota", "quota", json!({"spec": {"hard": hard}}));
        server.create(&quota).await;
        server.set_status(&quota, json!({"hard": hard, "used": {"requests.cpu": "1200m", "pods": 2}})).await;
    }
}

async fn snapshot(server: Server<'_>) -> Snapshot {
    let mut snapshot = Snapshot::default();
    for source in Source::ALL {
        let path = match source.group_and_plural() {
            ("", plural) => format!("/api/v1/{plural}"),
            (group, plural) => format!("/apis/{group}/v1/{plural}"),
        };
        let list = server.cluster.get(&path).await.unwrap();
        let items = list["items"].as_array().unwrap().iter().map(|item| source.decode(&item.to_string()).unwrap());
        snapshot.listed(source, items.collect());
    }
    snapshot
}

/// Creates so many pods, as far as the quota allows. Returns how many are bound once each has been judged.
async fn bound(server: Server<'_>, spec: &Value, count: i64) -> i64 {
    for number in 0..count {
        let metadata = json!({"namespace": server.namespace, "labels": {"app": "web"}});
        let pod = resource("v1", "Pod", &format!("web-{number}"), json!({"metadata": metadata, "spec": spec}));
        let (pods, pod) = (server.cluster.api_for(&pod).unwrap(), serde_json::from_value(pod).unwrap());
        if let Err(error) = pods.create(&PostParams::default(), &pod).await {
            assert_contains(error, "exceeded quota");
        }
    }
    let path = format!("/api/v1/namespaces/{}/pods?labelSelector=app=web", server.namespace);
    let verdicts = async || {
        let list = server.cluster.get(&path).await.unwrap();
        let verdict = |pod: &Value| match condition(pod, "PodScheduled") {
            scheduled if scheduled["status"] == "True" => Some(1),
            scheduled => (scheduled["reason"] == "Unschedulable").then_some(0),
        };
        list["items"].as_array().unwrap().iter().map(verdict).sum::<Option<i64>>()
    };
    until("the scheduler", verdicts, Option::is_some).await.unwrap()
}

#[test]
fn the_estimate_equals_the_number_of_pods_that_the_scheduler_binds() {
    run(async {
        let stage = Stage::alone(&["hub"]).await;
        let runtime = json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}}});
        stage.hub().create(&resource("node.k8s.io/v1", "RuntimeClass", "heavy", runtime)).await;
        let pools = Vec::from_iter(seeds(1..=24).map(|seed| (format!("seed-{seed}"), Rng::with_seed(seed))));
        // All is in place before the scheduler starts, so that its cache cannot be behind.
        for (namespace, rng) in &pools {
            furnish(&mut rng.clone().fork(), Server { namespace, ..stage.hub() }).await;
        }
        let (snapshot, mut estimates) = (snapshot(stage.hub()).await, Vec::new());
        let mut scheduler = std::process::Command::new(tool("kube-scheduler"));
        scheduler.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kubeconfig"]);
        scheduler.arg(stage.fleet().kubeconfig());
        stage.fleet().spawn("scheduler", scheduler).unwrap();

        for (namespace, mut rng) in pools {
            let spec = pod_spec(&mut rng, &namespace);
            let deployment = resource("apps/v1", "Deployment", "web", json!({"spec": {"template": {"spec": spec}}}));
            let workload = Workload::of(&Resource::new(deployment, Some(&namespace)).unwrap()).unwrap();
            let estimate = snapshot.estimate(&workload, []);
            let bound = bound(Server { namespace: &namespace, ..stage.hub() }, &spec, estimate.fits() + SURPLUS).await;
            assert_eq!(bound, estimate.fits(), "{namespace}: {estimate}; {spec}");
            estimates.push(bound);
        }
        assert!(estimates.len() < 24 || estimates.iter().collect::<std::collections::BTreeSet<_>>().len() > 5);
    });
}
