//! What `byCapacity` costs on members with many nodes and pods.

use std::{sync::Arc, time::Instant};

use anyhow::ensure;
use fleetsync_model::{
    capacity::{Capacities, Demand, Source},
    fleet::{Contact, Facts, Fleet, Member},
    identity::{ClusterName, Incarnation, ObjectId, ObjectKind},
    plan::{Planner, Situation},
};
use fleetsync_simulation::server::kinds::{NODE, POD};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    hub,
    operator::Options,
    plain::{self, NAMESPACE},
    report::{Report, median},
    rig::{Rig, Shape},
};

const SHAPE: Shape = Shape { objects: 1, members: 100, groups: 1, shards: 1, manifests: plain::settings };
const NODES: usize = 100;
const PODS: usize = 3000;
/// The pods of one member belong to so many Deployments, of different sizes.
const APPS: usize = 300;

fn node(member: usize, number: usize) -> Value {
    let name = format!("ip-10-{member}-{number}-17.eu-west-1.compute.internal");
    let mut labels =
        Value::from_iter((0..20).map(|n| (format!("example.com/label-{n}"), format!("value-{}", number % 3))));
    labels["kubernetes.io/hostname"] = name.as_str().into();
    let size = json!({"cpu": "31850m", "memory": "128026496Ki", "ephemeral-storage": "95491281146", "hugepages-2Mi": "0", "pods": "110"});
    let taints = Vec::from_iter(number.is_multiple_of(10).then(|| json!({"key": "dedicated", "effect": "NoSchedule"})));
    let images =
        Value::from_iter((0..20).map(|n| json!({"names": [format!("registry.example.com/app-{n}@sha256:{n:064}")]})));
    let status = json!({"capacity": size, "allocatable": size, "images": images, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": status})
}

/// About 3 KB, most of it of no use to the operator.
fn pod(member: usize, number: usize) -> Value {
    let (app, size) = (format!("app-{}-7d9c6b5f48", number % APPS), number % APPS + 1);
    let resources =
        json!({"requests": {"cpu": format!("{size}m"), "memory": format!("{size}Mi")}, "limits": {"memory": "1Gi"}});
    let environment =
        Value::from_iter((0..40).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("{n:032}")})));
    json!({
        "metadata": {
            "name": format!("{app}-{number}"),
            "namespace": NAMESPACE,
            "labels": {"app": app, "pod-template-hash": "7d9c6b5f48"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": true}],
        },
        "spec": {
            "nodeName": node(member, number % NODES)["metadata"]["name"],
            "containers": [{"name": "app", "image": "registry.example.com/app:1", "resources": resources, "env": environment}],
        },
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn object(name: &str) -> Value {
    let container = json!({"name": "app", "image": "app", "ports": [{"containerPort": 80}], "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}}});
    let pod = json!({"nodeSelector": {"example.com/label-19": "value-1"}, "containers": [container]});
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": {"replicas": 500, "template": {"spec": pod}}});
    hub::object(name, &json!({"all": true, "byCapacity": {}, "divideReplicas": [{}]}), &[workload])
}

/// The seconds that the operator's own planner takes for a new object, which has pods on every member already.
fn placing() -> anyhow::Result<f64> {
    let member = |number: usize| {
        let name = ClusterName::from(number.to_string().as_str());
        (name.clone(), Member { facts: Facts { name, ..Facts::default() }.into(), contact: Contact::Ready })
    };
    let (fleet, mut capacities) = (Fleet::from_iter((0..SHAPE.members).map(member)), Capacities::default());
    let id = |name: &str| ObjectId::new(ObjectKind::Namespaced, Some(NAMESPACE), name);
    let all: Demand = fleet.keys().map(|name| (name.clone(), Vec::new())).collect();
    capacities.record(&id("asking"), Incarnation(0), &all, Timestamp::now());
    for (member, name) in fleet.keys().enumerate() {
        Source::ALL.into_iter().for_each(|source| capacities.listed(name, source, Vec::new()));
        for (source, count, make) in [(Source::Nodes, NODES, node as fn(_, _) -> _), (Source::Pods, PODS, pod)] {
            let items = (0..count).map(|number| source.decode(&make(member, number).to_string()));
            capacities.listed(name, source, items.collect::<Result<_, _>>()?);
        }
    }
    let (stored, mut times) = (Default::default(), Vec::new());
    for number in 0..21 {
        let name = format!("app-{number}");
        let spec = Arc::new(serde_json::from_value(object(&name)["spec"].take())?);
        let situation =
            Situation { capacities: Some(&capacities), ..Situation::new(&fleet, &stored, Timestamp::now()) };
        let start = Instant::now();
        let plan = Planner::staged(&id(&name), spec, Ok(&Default::default()), Vec::new()).plan(situation);
        capacities.record(&id(&name), Incarnation(0), &plan.demand, Timestamp::now());
        times.push(start.elapsed());
        ensure!(plan.replicas.values().sum::<i64>() == 500, "the object was not placed: {:?}", plan.shortfall);
    }
    Ok(median(times))
}

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    report.check("Placing one object, median", placing()? * 1e3, "ms", 10.0);
    let rig = Rig::start(SHAPE, options).await?;
    for (number, member) in rig.simulation.members.iter().enumerate() {
        member.create(NODE, (0..NODES).map(|node_number| node(number, node_number))).await;
        member.create(POD, (0..PODS).map(|pod_number| pod(number, pod_number))).await;
    }
    rig.fill().await?;
    let before = rig.operator.peak_memory()?;
    for (name, what) in
        [("first", "The first object is Ready, with all lists"), ("second", "The second object is Ready")]
    {
        let start = hub::apply(rig.hub()?, &object(name)).await?;
        hub::until_observed(rig.hub()?, name).await?;
        hub::until_all_ready(rig.hub()?).await?;
        report.note(what, start.elapsed().as_secs_f64(), "s");
    }
    report.check("Operator peak memory, over that without capacity", rig.operator.peak_memory()? - before, "MiB", 64.0);
    Ok(())
}
