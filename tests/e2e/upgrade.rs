//! What an earlier release has stored opens under this one, causes no write to a member, and goes on.
//!
//! Each file in `tests/formats` holds what one release left on a hub and on the members a and b. Never change one.

use futures::future::join_all;

use crate::{
    kubefed::{self, Crds},
    support::*,
};

const SETTINGS: &str = "hub.id = 'upgrade'\nkubefed.enabled = true";
const MEMBERS: [&str; 2] = ["a", "b"];

async fn empty_fleet() -> Stage {
    let mut stage = Stage::alone(&["hub", "a", "b"]).await;
    stage.namespace = "shop".into();
    stage.hub().create_namespace().await;
    kubefed::install(&stage, Crds::Ours, Value::Null).await;
    for name in MEMBERS {
        stage.join(name).await;
        kubefed::join(&stage, name).await;
    }
    stage.hub().patch(&stage.member("a"), json!({"metadata": {"labels": {"stage": "canary"}}})).await;
    stage
}

/// Creates a recorded resource with its generation, field managers and status.
async fn restore(server: Server<'_>, recorded: &Value) -> Value {
    let mut manifest = recorded.clone();
    manifest["metadata"].as_object_mut().unwrap().retain(|key, _| !["uid", "resourceVersion"].contains(&&**key));
    let is_edited = recorded["metadata"]["generation"] == 2;
    server
        .create(&with(manifest.clone(), if is_edited { json!({"spec": {"suspend": true}}) } else { json!({}) }))
        .await;
    if is_edited {
        server.patch(&manifest, json!({"spec": {"suspend": null}})).await;
    }
    if recorded["status"].as_object().is_some_and(|status| !status.is_empty()) {
        server.set_status(&manifest, recorded["status"].clone()).await;
    }
    let live =
        server.patch(&manifest, json!({"metadata": {"managedFields": recorded["metadata"]["managedFields"]}})).await;
    assert_eq!(live["metadata"]["generation"], recorded["metadata"]["generation"], "{recorded}");
    live
}

/// The servers give new UIDs and versions, so what refers to the recorded ones is rewritten. Returns the hub's resources.
async fn load(stage: &Stage, format: &str) -> Vec<Value> {
    let file = std::fs::read_to_string(repository_file(&format!("tests/formats/{format}.jsonl"))).unwrap();
    let (mut renamed, mut on_hub) = (Vec::<(String, String)>::new(), Vec::new());
    for line in file.lines() {
        let line = renamed.iter().fold(line.to_owned(), |line, (old, new)| line.replace(old, new));
        let (cluster, recorded): (String, Value) = serde_json::from_str(&line).unwrap();
        let mut live = restore(stage.on(&cluster), &recorded).await;
        let annotations = live["metadata"]["annotations"].to_string();
        if annotations.contains(uid(&recorded)) {
            let annotations: Value = serde_json::from_str(&annotations.replace(uid(&recorded), uid(&live))).unwrap();
            live = stage.on(&cluster).patch(&live, json!({"metadata": {"annotations": annotations}})).await;
        }
        let version = |of: &Value, mark| format!("\"{mark}:{}\"", of["metadata"]["resourceVersion"].as_str().unwrap());
        // The mark keeps a new version from being taken for a recorded one.
        renamed.extend([
            (uid(&recorded).into(), uid(&live).into()),
            (version(&recorded, "rv"), version(&live, "r\\u0076")),
        ]);
        on_hub.extend((cluster == "hub").then_some(live));
    }
    on_hub
}

#[test]
fn what_format_1_stored_causes_no_member_write_and_goes_on() {
    run(async {
        let stage = empty_fleet().await;
        let on_hub = load(&stage, "1").await;
        let named = |kind, name| on_hub.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap();
        let writes = async || join_all(MEMBERS.map(async |name| stage.on(name).writes().await)).await;
        let before = writes().await;
        let operator = stage.operator(SETTINGS);
        // Each of five objects has made a pass over both members.
        operator.until_metric("dispatches_total", |passes| passes >= 10.0).await;
        join_all(MEMBERS.map(|name| operator.idle_a_while(name))).await;
        assert_eq!(writes().await, before);

        let staged = stage.hub().get(named("FederatedObject", "staged")).await;
        // Only the wording has moved on.
        let message = "stage prod waits for `fleetsync approve prod@c32965ce FederatedObject/shop/staged`";
        let recorded = named("FederatedObject", "staged")["status"]["rollout"].clone();
        assert_eq!(staged["status"]["rollout"], with(recorded, json!({"message": message})));
        // Only the stored revision has what this member is to hold.
        stage.on("b").delete(&config_map("staged", "1")).await;
        stage.on("b").until_holds(&config_map("staged", "1")).await;
        stage.edit(&staged, json!({"approvals": [staged["status"]["rollout"]["awaits"]]})).await;
        stage.on("b").until_holds(&config_map("staged", "2")).await;

        let theirs = named("FederatedConfigMap", "theirs");
        stage.edit(theirs, json!({"template": {"data": {"key": "2"}}})).await;
        stage.on("b").until_holds(&config_map("theirs", "2")).await;
        for (object, copy) in
            [(theirs, config_map("theirs", "")), (named("FederatedObject", "web"), deployment("web", ""))]
        {
            stage.remove(object).await;
            assert_eq!(
                join_all(MEMBERS.map(async |name| stage.on(name).get(&copy).await)).await,
                [Value::Null, Value::Null]
            );
        }
    });
}
