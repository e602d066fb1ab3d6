//! The hub has lost what it kept of an object's charts.

use super::*;

const PASSWORD: &str = r#"
apiVersion: v1
kind: Secret
metadata: {name: web}
data: {password: {{ randAlphaNum 20 | b64enc }}}
"#;

const FAREWELL: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: farewell, annotations: {helm.sh/hook: pre-delete}}
"#;

/// Deletes the Secrets whose id passes `is_lost`, and returns them as a backup has them.
async fn lose(stage: &Stage, is_lost: impl Fn(&Value) -> bool) -> Vec<Value> {
    let path = "/api/v1/namespaces/fleetsync-system/secrets?labelSelector=fleetsync.dev/chart-of";
    let mut backup = Vec::new();
    for found in stage.hub().cluster.get(path).await.unwrap()["items"].as_array().unwrap() {
        let mut saved = with(found.clone(), json!({"apiVersion": "v1", "kind": "Secret"}));
        let metadata = saved["metadata"].as_object_mut().unwrap();
        metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
        if is_lost(&saved["metadata"]["labels"]["fleetsync.dev/chart"]) {
            stage.hub().delete(&saved).await;
            backup.push(saved);
        }
    }
    backup
}

#[test]
fn a_lost_rendering_makes_no_new_password_and_skips_no_delete_hook() {
    run(async {
        let (stage, repository) = (Stage::own_hub().await, repository(&[SETTINGS, PASSWORD, FAREWELL]).await);
        stage.join("a").await;
        let password = async || decoded(&stage.on("a").get(&secret("web", json!({}))).await, "password");
        let mut operator = stage.operator("");
        let web = stage.federate("web", installing(&["a"], &repository.url, json!({}))).await;
        stage.until_ready(&web).await;
        let first = password().await;

        for loses_index in [false, true] {
            operator.end(Signal::KILL).await;
            let backup = lose(&stage, |id| (id == "index") == loses_index).await;
            operator = stage.operator("");
            let held = stage.until_verdict(&web, "False/RevisionUnavailable").await;
            assert_contains(message(&held), "fleetsync.dev/chart-of");
            for saved in &backup {
                stage.hub().apply(saved).await;
            }
            stage.until_ready(&web).await;
            assert_eq!(password().await, first);
        }

        operator.end(Signal::KILL).await;
        lose(&stage, |_| true).await;
        operator = stage.operator("");
        stage.until_verdict(&web, "False/RevisionUnavailable").await;
        stage.edit(&web, release(&repository.url, json!({"values": {"key": "any"}}))).await;
        stage.until_ready(&web).await;
        assert_ne!(password().await, first);

        operator.end(Signal::KILL).await;
        lose(&stage, |_| true).await;
        stage.hub().delete(&web).await;
        let _operator = stage.operator("");
        stage.hub().until(&web, |live| message(live).contains("spec.deletion.skipHooks")).await;
        assert!(!stage.on("a").get(&config_map("web", "")).await.is_null());
        stage.edit(&web, json!({"deletion": {"skipHooks": true}})).await;
        stage.hub().until_gone(&web).await;
    });
}
