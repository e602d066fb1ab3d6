//! `statusBack`.

use fastrand::Rng;
use fleetsync_model::{
    api::StatusBack,
    identity::{ClusterName, ObjectId, ObjectKind, ResourceId},
    observation::CopyStatus,
    select::status_back::{Change, MemberAnswer, Original, field_manager},
};

use crate::support::*;

fn returned(live: &Value) -> Value {
    serde_json::from_str(live["metadata"]["annotations"]["fleetsync.dev/status"].as_str().unwrap_or("null")).unwrap()
}

#[test]
fn the_annotation_holds_each_clusters_status_and_a_hub_controller_is_not_fought() {
    run(async {
        let stage = Stage::shared().await;
        let (hub, object) = (stage.hub(), stage.example("select").await);
        let original = with(deployment("blog", ""), json!({"metadata": {"namespace": "blog"}}));
        let is_ready_on = |live: &Value, cluster: &str| returned(live)["clusters"][cluster]["readyReplicas"] == 2;
        hub.until(&original, |live| is_ready_on(live, "a") && is_ready_on(live, "b")).await;
        assert_eq!(returned(&stage.on("a").get(&original).await), Value::Null);
        stage.edit(&object, json!({"placement": {"selector": null, "clusters": ["a"]}})).await;
        hub.until(&original, |live| is_ready_on(live, "a") && returned(live)["clusters"]["b"].is_null()).await;
        assert_eq!(stage.on("b").get(&original).await, Value::Null);

        stage.edit(&object, json!({"statusBack": "Status"})).await;
        let live = hub.until(&object, |live| verdict(live, "StatusReturned") == "False/Conflict").await;
        assert_contains(condition(&live, "StatusReturned"), "kube-controller-manager");
        let live = hub.until(&original, |live| returned(live).is_null()).await;
        assert!(!live["metadata"]["managedFields"].to_string().contains("fleetsync-status"));

        stage.edit(&object, json!({"statusBack": "Annotation"})).await;
        hub.until(&original, |live| is_ready_on(live, "a")).await;
        stage.remove(&object).await;
        assert_eq!(returned(&hub.get(&original).await), Value::Null);
    });
}

#[test]
fn the_status_is_summed_follows_the_slowest_member_and_is_not_written_again() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, operator, b) = (stage.hub(), stage.operator(""), stage.join_behind_relay("b").await);
        stage.join("a").await;
        let original = hub.apply(&with(deployment("web", "app"), json!({"spec": {"replicas": 2}}))).await;
        let batch = hub.apply(&job("once", "app")).await;
        let spec =
            with(selecting(&["a", "b"], json!([by_name(&original), by_name(&batch)])), json!({"statusBack": "Status"}));
        let object = stage.federate("web", spec).await;
        stage.kubectl(&["rollout", "status", "deploy/web", "-n", &stage.namespace, "--timeout=90s"]).await.ok();
        hub.until(&original, |live| {
            live["status"]["availableReplicas"] == 4 && live["status"]["observedGeneration"] == 1
        })
        .await;
        hub.until(&batch, |live| live["status"]["succeeded"] == 2 && condition(live, "Complete")["status"] == "True")
            .await;

        b.on(|seen| seen.is_write(), Action::Answer(429));
        hub.patch(&original, json!({"spec": {"replicas": 3}})).await;
        let partial = hub.until(&original, |live| live["status"]["availableReplicas"] == 3).await;
        assert_eq!(partial["status"]["observedGeneration"], 1);
        b.heal();
        hub.until(&original, |live| {
            live["status"]["availableReplicas"] == 6 && live["status"]["observedGeneration"] == 2
        })
        .await;

        assert_eq!(verdict(&stage.until_ready(&object).await, "StatusReturned"), "True/Returned");
        operator.idle_a_while("a").await;
        operator.end(Signal::KILL).await;
        let (writes, operator) = (hub.writes().await, stage.operator(""));
        operator.until_metric("dispatches_total", |passes| passes >= 2.0).await;
        operator.idle_a_while("a").await;
        assert_eq!(hub.writes().await, writes);
    });
}

#[test]
fn a_custom_status_comes_back_as_it_is_from_one_cluster_and_is_not_summed() {
    run(async {
        let (stage, spec) = (Stage::shared().await, json!({"size": "1"}));
        let (hub, a, widget) = (stage.hub(), stage.on("a"), widget(&stage.group(), "v1", spec));
        let object = stage
            .federate("web", with(selecting(&["a"], json!([by_name(&widget)])), json!({"statusBack": "Status"})))
            .await;
        stage.until_verdict(&object, "False/WaitingForSource").await;
        for server in [hub, a] {
            server.apply(&widget_crd(&stage.group(), "v1", &["size"])).await;
        }
        let path = format!("/apis/{}/v1/widgets", stage.group());
        until("the kind", async || hub.cluster.get(&path).await.is_ok(), |&served| served).await;
        hub.apply(&widget).await;
        stage.until_ready(&object).await;
        for status in [json!({"phase": "Up", "peers": ["x"]}), json!({"phase": "Down", "peers": null})] {
            a.set_status(&widget, status).await;
            let theirs = a.get(&widget).await;
            hub.until(&widget, |live| live["status"] == theirs["status"]).await;
        }
        stage.edit(&object, json!({"placement": {"clusters": ["a", "b"]}})).await;
        hub.until(&object, |live| verdict(live, "StatusReturned") == "False/NotSummable").await;
        stage.remove(&object).await;
        assert!(!hub.get(&widget).await.to_string().contains("Down"));
    });
}

#[test]
fn the_annotation_is_taken_back_although_another_source_has_gone() {
    run(async {
        let stage = Stage::shared().await;
        let hub = stage.hub();
        let (web, settings) =
            (hub.apply(&deployment("web", "app")).await, hub.apply(&config_map("settings", "1")).await);
        let spec =
            with(selecting(&["a"], json!([by_name(&web), by_name(&settings)])), json!({"statusBack": "Annotation"}));
        let object = stage.federate("web", spec).await;
        hub.until(&web, |live| returned(live)["clusters"]["a"]["readyReplicas"] == 1).await;
        hub.delete(&settings).await;
        stage.until_verdict(&object, "False/WaitingForSource").await;
        stage.remove(&object).await;
        assert_eq!(returned(&hub.get(&web).await), Value::Null);
    });
}

/// The statuses that one member's Job goes through.
fn life_of_a_job(rng: &mut Rng) -> Vec<Value> {
    let start = rng.u8(..30);
    let time = |second: u8| format!("2026-01-01T00:00:{second:02}Z");
    let at = |fields: Value| with(json!({"startTime": time(start)}), fields);
    let conditions =
        |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"type": name, "status": "True"})));
    let (goal, outcome, count) = if rng.u8(..3) == 0 {
        ("FailureTarget", "Failed", "failed")
    } else {
        ("SuccessCriteriaMet", "Complete", "succeeded")
    };
    // An older member gives no condition ahead of the outcome.
    let last = if rng.bool() { conditions(&[goal, outcome]) } else { conditions(&[outcome]) };
    let end = (outcome == "Complete").then(|| time(start + rng.u8(..30)));
    vec![
        json!({}),
        at(json!({"active": 1, "ready": 1})),
        at(json!({"active": 1, "failed": 1, "uncountedTerminatedPods": {"failed": ["a"]}})),
        at(json!({"terminating": 1, "failed": 1, count: 1, "conditions": conditions(&[goal])})),
        at(json!({"failed": 1, count: 1, "conditions": last, "completionTime": end})),
    ]
}

#[test]
fn every_sum_of_a_job_passes_the_servers_validation_in_any_order() {
    run(async {
        let stage = Stage::alone(&["hub"]).await;
        let owner = ObjectId::new(ObjectKind::Namespaced, Some(&stage.namespace), "web");
        let clusters = ["a", "b", "c"].map(ClusterName::from);
        for seed in seeds(1..=30) {
            let (mut rng, name) = (Rng::with_seed(seed), format!("job-{seed}"));
            let (id, mut live) = (
                ResourceId::new("batch", "Job", Some(&stage.namespace), &name),
                stage.hub().apply(&job(&name, "app")).await,
            );
            let mut lives = Vec::from_iter((0..rng.usize(1..=3)).map(|_| life_of_a_job(&mut rng)));
            let fails = lives.iter().any(|life| life[4].to_string().contains("Failed"));
            while lives.iter().any(|life| life.len() > 1) {
                rng.choice(Vec::from_iter(lives.iter_mut().filter(|life| life.len() > 1))).unwrap().remove(0);
                let is_last = lives.iter().all(|life| life.len() == 1);
                let copies = Vec::from_iter(lives.iter().map(|life| CopyStatus {
                    status: life[0].clone().into(),
                    is_current: true,
                    is_settled: true,
                }));
                let words = copies.iter().map(|copy| {
                    if !is_last && rng.u8(..6) == 0 { MemberAnswer::Silent } else { MemberAnswer::Has(copy) }
                });
                let change =
                    Original::new(&live).change(&owner, &id, StatusBack::Status, &clusters.iter().zip(words).collect());
                if let Some(Change::Status(status)) = change {
                    let written = stage.hub().apply_status(&field_manager(&owner), &live, &status).await;
                    live = written
                        .unwrap_or_else(|error| panic!("seed {seed}: {status} after {}: {error}", live["status"]));
                }
            }
            assert_eq!(
                condition(&live, if fails { "Failed" } else { "Complete" })["status"],
                "True",
                "seed {seed}: {live}"
            );
        }
    });
}
