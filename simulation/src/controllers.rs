//! Stands in for the members' controllers and schedulers. Every image works but one.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    history::{BROKEN, SPREADING},
    server::{
        Target, Verb,
        kinds::{JOB, NODE, POD},
    },
    world::{SharedWorld, World},
};

/// Each member has one.
pub fn node() -> Target {
    Target::new(NODE, "", "node")
}

pub async fn run(world: SharedWorld) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let mut world = world.lock();
        for (member, target) in std::mem::take(&mut world.unobserved) {
            let live = world.on(member).get(&target).cloned();
            let replicas = live.as_ref().and_then(|live| live["spec"]["replicas"].as_u64()).unwrap_or(0);
            let running =
                if target.name == SPREADING { schedule(&mut world, member, &target, replicas) } else { replicas };
            let Some(live) = live else { continue };
            let image = live["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
            let works = !image.starts_with(BROKEN);
            let status = if target.kind == JOB {
                // A chart whose delete hook fails would never go.
                let works =
                    works || live["metadata"]["annotations"]["fleetsync.dev/hook-run"].to_string().contains("delete");
                let end = json!({"type": if works { "Complete" } else { "Failed" }, "status": "True"});
                json!({"succeeded": u8::from(works), "conditions": [end]})
            } else {
                json!({
                    "observedGeneration": live["metadata"]["generation"],
                    "replicas": replicas,
                    "updatedReplicas": replicas,
                    "availableReplicas": works.then_some(running),
                    "conditions": [{"type": "Progressing", "status": if works { "True" } else { "False" }}],
                })
            };
            world.write(member, Verb::Merge, &Target { is_status: true, ..target }, &json!({"status": status}));
        }
    }
}

/// Gives the Deployment so many pods of one CPU, and returns how many of them are on the node. Those come first.
fn schedule(world: &mut World, member: &'static str, deployment: &Target, replicas: u64) -> u64 {
    let cpus =
        world.on(member).get(&node()).and_then(|node| node["status"]["allocatable"]["cpu"].as_str()?.parse().ok());
    let (existing, mut running) = (world.on(member).all(POD).count() as u64, 0);
    for number in 0..replicas.max(existing) {
        let pod = Target::new(POD, &deployment.namespace, &format!("{SPREADING}-{number}"));
        if number >= replicas {
            world.delete(member, &pod);
            continue;
        }
        let owner = json!({"kind": "ReplicaSet", "name": format!("{SPREADING}-1"), "controller": true});
        let refusal =
            json!({"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": world.trace.wall()});
        let waiting = json!({
            "metadata": {"labels": {"pod-template-hash": "1"}, "ownerReferences": [owner]},
            "spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]},
            "status": {"conditions": [refusal]},
        });
        world.create(member, &pod, waiting);
        if number < cpus.unwrap_or(0) {
            world.write(member, Verb::Merge, &pod, &json!({"spec": {"nodeName": node().name}, "status": Value::Null}));
        }
        running += u64::from(world.on(member).get(&pod).is_some_and(|pod| pod["spec"]["nodeName"].is_string()));
    }
    running
}
