//! Members that join, change and fail.

use crate::support::*;

#[test]
fn a_member_gets_and_loses_objects_as_it_joins_and_is_relabelled() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, b) = (stage.hub(), stage.on("b"));
        stage.join("a").await;
        let operator = stage.operator("");
        let everywhere = stage
            .federate("everywhere", json!({"placement": {"all": true}, "manifests": [config_map("everywhere", "1")]}))
            .await;
        let by_label = json!({
            "placement": {"selector": {"matchLabels": {"tier": "gold"}}},
            "manifests": [config_map("gold", "")],
            "overrides": [{"merge": {"data": {"key": "${cluster.values.size}"}}}],
        });
        let gold = stage.federate("gold", by_label).await;
        stage.until_ready(&everywhere).await;

        stage.join("b").await;
        b.until_holds(&config_map("everywhere", "1")).await;
        assert_eq!(
            stage.until_verdict(&stage.member("b"), "True/Connected").await["status"]["kubernetesVersion"],
            b.cluster.get("/version").await.unwrap()["gitVersion"]
        );
        hub.patch(&stage.member("b"), json!({"metadata": {"labels": {"tier": "gold"}}})).await;
        stage.until_verdict(&gold, "False/OverrideFailed").await;
        for size in ["1", "2"] {
            hub.patch(&stage.member("b"), json!({"spec": {"values": {"size": size}}})).await;
            b.until_holds(&config_map("gold", size)).await;
        }
        hub.patch(&stage.member("b"), json!({"metadata": {"labels": {"tier": null}}})).await;
        b.until_gone(&config_map("gold", "")).await;

        let copy = b.get(&config_map("everywhere", "")).await;
        hub.delete(&stage.member("b")).await;
        hub.until(&everywhere, |live| names(&live["status"]["clusters"]) == ["a"]).await;
        assert_eq!(b.get(&copy).await, copy);
        assert!(!operator.get("/metrics").await.1.contains(r#"cluster="b""#));
    });
}

#[test]
fn a_frozen_member_is_unknown_delays_no_other_and_catches_up() {
    run(async {
        let stage = Stage::own(&["hub", "b"]).await;
        let (a, b) = (stage.on("a"), stage.on("b"));
        stage.join("a").await;
        stage.join("b").await;
        let operator = stage.operator("");
        let object =
            stage.federate("web", spec(&["a", "b"], [config_map("settings", "1"), config_map("dropped", "1")])).await;
        stage.until_ready(&object).await;
        let before = b.get(&config_map("settings", "")).await;

        signal(b.cluster.pid, Signal::STOP);
        let live = stage.until_verdict(&object, "Unknown/Unreachable").await;
        assert_eq!(
            (&entry(&live, "b")["state"], &live["status"]["summary"]["unreachable"]),
            (&json!("Unreachable"), &json!(1))
        );
        assert_contains(entry(&live, "b"), "since 20");
        stage.edit(&object, json!({"manifests": [config_map("settings", "2")]})).await;
        a.until_holds(&config_map("settings", "2")).await;
        assert_eq!((operator.metric(r#"member_ready{cluster="b""#).await, operator.get("/readyz").await.0), (0.0, 200));

        signal(b.cluster.pid, Signal::CONT);
        stage.until_ready(&object).await;
        let after = b.get(&config_map("settings", "")).await;
        assert_eq!(
            (uid(&after), &after["data"]["key"], b.get(&config_map("dropped", "")).await),
            (uid(&before), &json!("2"), Value::Null)
        );
    });
}

#[test]
fn bad_credentials_are_named_and_their_repair_needs_no_restart() {
    run(async {
        let stage = Stage::own_hub().await;
        let _operator = stage.operator("");
        let mut member = stage.member("a");
        member["spec"] = json!({"kubeconfigSecretRef": {"name": "a"}});
        stage.hub().apply(&member).await;
        assert_contains(
            condition(&stage.until_verdict(&member, "False/CredentialsInvalid").await, "Ready"),
            "Secret fleetsync-system/a",
        );

        let mut kubeconfig = stage.on("a").cluster.kubeconfig();
        kubeconfig["users"][0]["user"]["token"] = json!("wrong");
        stage.register("a", &kubeconfig).await;
        stage.until_verdict(&member, "False/Unauthorized").await;
        stage.join("a").await;
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await).await;
    });
}

#[test]
fn a_label_that_woke_no_object_counts_once_an_object_comes_to_read_it() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (operator, settings) = (stage.operator(""), config_map("settings", "1"));
        let object = stage.federate("web", spec(&["a"], [settings.clone()])).await;
        stage.until_ready(&object).await;
        operator.idle_a_while("a").await;

        let handled = async || operator.metric(r#"messages_total{actor="object""#).await;
        let before = handled().await;
        stage.hub().patch(&stage.member("a"), json!({"metadata": {"labels": {"rack": "7"}}})).await;
        operator.idle_a_while("a").await;
        assert!(before > 0.0 && handled().await == before);

        let placement = json!({"clusters": null, "selector": {"matchLabels": {"rack": "7"}}});
        stage.edit(&object, json!({"placement": placement, "manifests": [config_map("next", "1")]})).await;
        stage.until_ready(&object).await;
        assert_eq!(stage.on("a").get(&settings).await, Value::Null);
    });
}
