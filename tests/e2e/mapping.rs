//! `namespaceTemplate`.

use crate::support::*;

fn within(namespace: &str, manifest: Value) -> Value {
    with(manifest, json!({"metadata": {"namespace": namespace}}))
}

async fn join_mapped(stage: &Stage) {
    stage.register_with("a", &stage.on("a").cluster.kubeconfig(), json!({"namespaceTemplate": "m-${namespace}"})).await;
}

#[test]
fn copies_go_to_the_mapped_namespace_and_their_status_comes_back() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, mapped, _operator) = (stage.on("a"), format!("m-{}", stage.namespace), stage.operator(""));
        join_mapped(&stage).await;
        let kept = json!({"apply": {"mode": "ReportDrift"}, "deletion": {"keep": [{"namespace": stage.namespace, "name": "kept"}]}});
        let manifests =
            [config_map("web", "1"), config_map("kept", "1"), config_map("moves", "1"), deployment("web", "app")];
        let object = stage.federate("web", with(spec(&["a"], manifests), kept)).await;
        let live = stage.until_ready(&object).await;
        assert_eq!(
            (&live["status"]["inventory"][0]["namespace"], a.get(&a.namespace()).await),
            (&json!(stage.namespace), Value::Null)
        );
        let namespace = a.get(&resource("v1", "Namespace", &mapped, json!({}))).await;
        assert_eq!(namespace["metadata"]["annotations"]["fleetsync.dev/source-namespace"], stage.namespace);

        a.patch(&within(&mapped, config_map("web", "")), json!({"data": {"key": "2"}})).await;
        let live = stage.hub().until(&object, |live| live["status"]["drifted"].is_array()).await;
        assert_eq!(live["status"]["drifted"][0]["resource"]["namespace"], stage.namespace);
        assert_contains(
            stage.fleetsync(&["diff", "-f", &stage.file(&[&object])]).await.stdout,
            &format!("update ConfigMap {mapped}/web"),
        );
        let unchangeable = ["patch", "member/a", "--type=merge", r#"-p={"spec": {"namespaceTemplate": null}}"#];
        assert_contains(stage.kubectl(&unchangeable).await.refused(), "namespaceTemplate cannot change");

        let moves = a.get(&within(&mapped, config_map("moves", ""))).await;
        let heir = stage.federate("heir", spec(&["a"], [config_map("moves", "2")])).await;
        stage.until_verdict(&heir, "False/Conflict").await;
        stage.remove(&object).await;
        assert_eq!(uid(&a.until_holds(&within(&mapped, config_map("moves", "2"))).await), uid(&moves));
        assert_eq!(a.get(&within(&mapped, config_map("web", ""))).await, Value::Null);
        assert_eq!(a.get(&within(&mapped, config_map("kept", ""))).await["data"]["key"], "1");

        let long = format!("{:x<63}", stage.namespace);
        let manifests = [resource("v1", "Namespace", &long, json!({})), within(&long, config_map("long", "1"))];
        stage.until_ready(&stage.federate_cluster_wide(spec(&["a"], manifests)).await).await;
        let copies = a.cluster.get("/api/v1/configmaps?fieldSelector=metadata.name=long").await.unwrap();
        assert!(copies["items"][0]["metadata"]["namespace"].as_str().unwrap().starts_with(&mapped));
    });
}

#[test]
fn a_namespace_that_stands_for_something_else_is_a_conflict() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, mapped) = (stage.on("a"), format!("m-{}", stage.namespace));
        let namespace = a.apply(&resource("v1", "Namespace", &mapped, json!({}))).await;
        join_mapped(&stage).await;
        let _operator = stage.operator("hub.id = 'ours'");
        let object = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        let record = async |hub: &str, source: &str| {
            let metadata = json!({"labels": {"fleetsync.dev/hub": hub}, "annotations": {"fleetsync.dev/source-namespace": source}});
            a.patch(&namespace, json!({"metadata": metadata})).await;
        };
        let until_told = async |part: &str| {
            stage
                .hub()
                .until(&object, |live| verdict(live, "Ready") == "False/Conflict" && live.to_string().contains(part))
                .await;
            assert_eq!(a.get(&within(&mapped, config_map("web", ""))).await, Value::Null);
        };
        until_told("is not this hub's").await;
        record("theirs", &stage.namespace).await;
        until_told("of the hub theirs").await;
        record("ours", "elsewhere").await;
        until_told("stands for elsewhere").await;
        record("ours", &stage.namespace).await;
        stage.until_ready(&object).await;
    });
}
