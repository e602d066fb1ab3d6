//! One small edit does not empty the fleet.

use fleetsync::sandbox::Controllers;
use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;

use crate::support::*;

const MEMBERS: [&str; 10] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

async fn label(stage: &Stage, member: &str, env: Value) {
    stage.hub().patch(&stage.member(member), json!({"metadata": {"labels": {"env": env}}})).await;
}

/// Twenty objects that select the members by label.
async fn converged(stage: &Stage, members: &[&str], settings: &str) -> (Operator, Vec<Value>) {
    let mut objects = Vec::new();
    for member in members {
        stage.join(member).await;
        label(stage, member, json!("prod")).await;
    }
    let operator = stage.operator(settings);
    for name in (0..20).map(|n| format!("n{n}")) {
        let placement = json!({"selector": {"matchLabels": {"env": "prod"}}});
        objects
            .push(stage.federate(&name, json!({"placement": placement, "manifests": [config_map(&name, "1")]})).await);
    }
    all_ready(stage, &objects, members.len()).await;
    (operator, objects)
}

async fn all_ready(stage: &Stage, objects: &[Value], members: usize) {
    for object in objects {
        stage
            .hub()
            .until(object, |live| {
                verdict(live, "Ready") == "True/Available" && live["status"]["summary"]["available"] == members
            })
            .await;
    }
}

/// Waits until `count` removals of the object are held, and returns their id.
async fn held(stage: &Stage, object: &Value, count: usize) -> String {
    let is_held = |live: &Value| {
        verdict(live, "RemovalHeld") == "True/RemovalHeld"
            && live["status"]["evictions"].to_string().matches("Held").count() == count
    };
    stage.hub().until(object, is_held).await["status"]["evictions"][0]["id"].as_str().unwrap().into()
}

#[test]
fn large_evictions_are_held_until_undone_or_approved() {
    run(async {
        let stage = Stage::own(&[&["hub"], &MEMBERS[..]].concat()).await;
        let (operator, objects) = converged(&stage, &MEMBERS, "brake.grace = '3s'").await;
        let deletes = async || stage.deletes(&MEMBERS).await;
        for mistake in [json!({"placement": {"selector": {"matchLabels": {"env": "prdo"}}}}), json!({"manifests": []})]
        {
            stage.edit(&objects[0], mistake).await;
            held(&stage, &objects[0], 10).await;
            stage.edit(&objects[0], objects[0]["spec"].clone()).await;
            assert_eq!(stage.until_ready(&objects[0]).await["status"]["evictions"], Value::Null);
        }
        // One member after another, each past the grace of the one before.
        for (stripped, member) in MEMBERS.into_iter().enumerate() {
            label(&stage, member, Value::Null).await;
            for object in &objects {
                held(&stage, object, stripped + 1).await;
            }
        }
        for member in MEMBERS {
            label(&stage, member, json!("prod")).await;
        }
        all_ready(&stage, &objects, 10).await;
        assert_eq!(deletes().await, [0; 10]);

        label(&stage, "c", Value::Null).await;
        let mut ids = Vec::new();
        for object in &objects {
            ids.push(held(&stage, object, 1).await);
        }
        assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
        let before = stage.hub().get(&objects[0]).await;
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("member_ready", |ready| ready == 10.0).await;
        operator.idle_a_while("c").await;
        assert_eq!((stage.hub().get(&objects[0]).await, deletes().await), (before, vec![0; 10]));

        assert_contains(stage.fleetsync(&["status", "-A"]).await.stdout, &ids[0]);
        assert!(!stage.fleetsync(&["approve", "0-0000"]).await.success);
        assert_eq!(stage.fleetsync(&["approve", &ids[0]]).await.stdout.lines().count(), 20);
        for object in &objects {
            stage.until_ready(object).await;
        }
        assert_eq!(deletes().await, [0, 0, 20, 0, 0, 0, 0, 0, 0, 0]);

        stage.edit(&objects[0], json!({"manifests": []})).await;
        let live = stage.hub().until(&objects[0], |live| verdict(live, "RemovalHeld") == "True/RemovalHeld").await;
        let id = live["status"]["evictions"]
            .as_array()
            .unwrap()
            .iter()
            .find_map(|eviction| eviction["id"].as_str())
            .unwrap();
        assert!(stage.fleetsync(&["approve", id]).await.success);
        stage.until_ready(&objects[0]).await;
        assert_eq!(deletes().await, [1, 1, 20, 1, 1, 1, 1, 1, 1, 1]);
    });
}

#[test]
fn a_grace_that_ran_out_during_a_restart_ends_only_once_all_losses_are_counted() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        let (operator, objects) = converged(&stage, &["a"], "brake.grace = '1h'").await;
        // Too few to be held by themselves.
        let mut began = Timestamp::MIN;
        for object in &objects[..7] {
            stage.edit(object, json!({"placement": {"selector": {"matchLabels": {"env": "dev"}}}})).await;
            let live = stage.hub().until(object, |live| live["status"]["evictions"][0]["state"] == "Waiting").await;
            began = live["status"]["evictions"][0]["since"].as_str().unwrap().parse().unwrap();
        }
        operator.end(Signal::KILL).await;
        label(&stage, "a", Value::Null).await;
        until("the next grace to be over", async || Timestamp::now().as_second(), |&now| now > began.as_second()).await;

        let _operator = stage.operator("brake.grace = '1s'");
        for object in &objects {
            held(&stage, object, 1).await;
        }
        assert_eq!(stage.deletes(&["a"]).await, [0]);
    });
}

#[test]
fn an_undo_within_the_grace_cancels_a_small_eviction() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let _operator = stage.operator("brake.grace = '1h'");
        let object = stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await;
        stage.until_ready(&object).await;
        stage.edit(&object, json!({"placement": {"clusters": []}})).await;
        stage.hub().until(&object, |live| live["status"]["evictions"][0]["state"] == "Waiting").await;
        stage.edit(&object, json!({"placement": {"clusters": ["a"]}})).await;
        assert_eq!(
            (&stage.until_ready(&object).await["status"]["evictions"], stage.on("a").deleted().len()),
            (&Value::Null, 0)
        );
    });
}

#[test]
fn bulk_deletion_can_be_held_and_deleting_the_crds_deletes_no_copy() {
    run(async {
        let stage = Stage::own_with(&["hub", "a"], Controllers::Running).await;
        let (_operator, objects) = converged(&stage, &["a"], "brake = {grace = '5s', deletions = true}").await;
        stage.remove(&objects[0]).await;
        assert_eq!(stage.deletes(&["a"]).await, [1]);

        let rename = |n: usize| stage.edit(&objects[n], json!({"manifests": [config_map(&format!("new{n}"), "1")]}));
        join_all((1..20).map(rename)).await;
        for object in &objects[1..] {
            held(&stage, object, 1).await;
        }
        for object in &objects[1..] {
            let mut manifests = stage.hub().get(object).await["spec"]["manifests"].take();
            manifests = json!([manifests[0], object["spec"]["manifests"][0]]);
            stage.edit(object, json!({"manifests": manifests})).await;
            stage.until_ready(object).await;
        }

        stage.hub().delete(&stage.hub().namespace()).await;
        for object in &objects[1..] {
            held(&stage, object, 1).await;
        }

        assert!(stage.kubectl(&["delete", "--timeout=90s", "crd", "federatedobjects.fleetsync.dev"]).await.success);
        assert!(
            stage
                .kubectl(&["delete", "--timeout=90s", "--ignore-not-found", "-f", &repository_file("deploy/crds.yaml")])
                .await
                .success
        );
        assert_eq!(stage.deletes(&["a"]).await, [1]);
        assert_eq!(stage.on("a").get(&config_map("n19", "")).await["data"]["key"], "1");
    });
}
