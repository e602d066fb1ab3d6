//! Any kind works, on members that differ in what they serve.

use crate::support::*;

#[test]
fn a_crd_its_resource_and_their_namespace_ship_together_in_any_order() {
    run(async {
        let stage = Stage::shared().await;
        let (a, group) = (stage.on("a"), stage.group());
        let mut custom = widget(&group, "v1", json!({"size": "1"}));
        custom["metadata"]["namespace"] = json!(stage.namespace);
        let role = resource(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            &format!("{}:read?#all", stage.namespace),
            json!({}),
        );
        let (crd, namespace) = (widget_crd(&group, "v1", &["size"]), a.namespace());
        let object =
            stage.federate_cluster_wide(spec(&["a"], [custom.clone(), crd.clone(), namespace.clone(), role])).await;
        stage.until_ready(&object).await;
        assert_eq!(a.get(&custom).await["spec"]["size"], "1");

        // What holds other people's resources is kept, and can be taken back.
        let kept = [a.get(&crd).await, a.get(&namespace).await];
        stage.remove(&object).await;
        assert_eq!(a.get(&custom).await, Value::Null);
        assert_contains(stage.event(&object, "Kept").await, &format!("Namespace {}", stage.namespace));
        let mut again = spec(&["a"], [crd.clone(), namespace.clone()]);
        again["deletion"] = json!({"alsoDelete": [{"kind": "CustomResourceDefinition"}]});
        stage.until_ready(&stage.federate_cluster_wide(again).await).await;
        assert_eq!([uid(&a.get(&crd).await), uid(&a.get(&namespace).await)], kept.each_ref().map(uid));
        stage.remove(&object).await;
        assert_eq!((a.get(&crd).await, &a.get(&namespace).await["status"]["phase"]), (Value::Null, &json!("Active")));
    });
}

#[test]
fn a_resource_that_waits_for_its_crd_is_woken_when_it_arrives() {
    run(async {
        let stage = Stage::own_hub().await;
        let (relay, group) = (stage.join_behind_relay("a").await, stage.group());
        stage.join("b").await;
        let _operator = stage.operator("");
        let object = stage.federate("web", spec(&["a", "b"], [widget(&group, "v1", json!({}))])).await;
        let live =
            stage.hub().until(&object, |live| live["status"]["failed"][0]["clusters"] == json!(["a", "b"])).await;
        assert_eq!(
            (verdict(&live, "Ready"), verdict(&live, "Reconciling")),
            ("False/KindNotServed".into(), "True/KindNotServed".into())
        );
        relay
            .until_seen(1, |seen| seen.uri.contains("customresourcedefinitions") && seen.uri.contains("watch=true"))
            .await;

        stage.on("a").apply(&widget_crd(&group, "v1", &[])).await;
        stage.federate_cluster_wide(spec(&["b"], [widget_crd(&group, "v1", &[])])).await;
        stage.until_ready(&object).await;
        let in_use = |uri: &str| uri.contains(&group) || uri.contains("apiextensions.k8s.io");
        assert_eq!(
            relay.seen(|seen| seen.uri.starts_with("/apis/") && !in_use(&seen.uri)).len(),
            0,
            "discovery asked about other groups"
        );

        // A kind that goes away is waited for again, and does not block deletion.
        stage.on("a").delete(&widget_crd(&group, "v1", &[])).await;
        stage.until_verdict(&object, "False/KindNotServed").await;
        stage.remove(&object).await;
    });
}

#[test]
fn a_member_with_another_version_or_schema_holds_up_no_other() {
    run(async {
        let stage = Stage::shared().await;
        let group = stage.group();
        for (member, version, fields) in
            [("a", "v1", &["size", "colour"][..]), ("b", "v1beta1", &["size", "colour"]), ("c", "v1", &["size"])]
        {
            stage.on(member).apply(&widget_crd(&group, version, fields)).await;
        }
        let custom = widget(&group, "v1", json!({"size": "1", "colour": "red"}));
        let object = stage.federate("web", spec(&["a", "b", "c"], [custom.clone()])).await;
        let settled =
            |live: &Value| entry(live, "a")["state"] == "Available" && live["status"]["summary"]["failed"] == 2;
        let live = stage.hub().until(&object, settled).await;
        assert_eq!(
            (&entry(&live, "b")["reason"], &entry(&live, "c")["reason"]),
            (&json!("VersionNotServed"), &json!("ApplyRejected"))
        );
        assert_contains(entry(&live, "b"), "serves this kind at v1beta1");
        assert_contains(&live["status"]["failed"], ".spec.colour: field not declared in schema");
        assert_eq!(stage.on("c").get(&custom).await, Value::Null);

        let overrides = json!([
            {"clusters": ["b"], "merge": {"apiVersion": format!("{group}/v1beta1")}},
            {"clusters": ["c"], "jsonPatch": [{"op": "remove", "path": "/spec/colour"}]},
        ]);
        stage.edit(&object, json!({"overrides": overrides})).await;
        assert_eq!(names(&stage.until_ready(&object).await["status"]["inventory"]), ["widget"]);
        let beta = widget(&group, "v1beta1", json!({}));
        assert_eq!(stage.on("b").get(&beta).await["spec"]["colour"], "red");
        stage.remove(&object).await;
        assert_eq!(stage.on("b").get(&beta).await, Value::Null);
    });
}

#[test]
fn a_federated_object_cannot_reach_a_cluster_scoped_custom_kind() {
    run(async {
        let stage = Stage::shared().await;
        let mut crd = widget_crd(&stage.group(), "v1", &[]);
        crd["spec"]["scope"] = json!("Cluster");
        stage.on("a").apply(&crd).await;
        let object = stage.federate("web", spec(&["a"], [widget(&stage.group(), "v1", json!({}))])).await;
        stage.until_verdict(&object, "False/WrongScope").await;
        assert_eq!(
            stage.on("a").cluster.get(&format!("/apis/{}/v1/widgets", stage.group())).await.unwrap()["items"],
            json!([])
        );
        stage.remove(&object).await;
    });
}

#[test]
fn more_watches_than_one_socket_carries_starve_no_request() {
    run(async {
        let stage = Stage::alone(&["hub"]).await;
        let (hub, operator) = (stage.hub(), stage.operator("members = {timeout = '30s', watch_timeout = '1h'}"));
        stage.join("hub").await;
        let groups = Vec::from_iter((0..110).map(|n| format!("g{n}.example.com")));
        for group in &groups {
            hub.apply(&widget_crd(group, "v1", &["size"])).await;
        }
        let widgets = |size| Vec::from_iter(groups.iter().map(|group| widget(group, "v1", json!({"size": size}))));
        let object = stage.federate("many", spec(&["hub"], widgets("1"))).await;
        stage.until_ready(&object).await;
        stage.edit(&object, spec(&["hub"], widgets("2"))).await;
        stage.until_ready(&object).await;
        assert_eq!(operator.metric("member_probe_failures").await, 0.0);
        assert!(!operator.log().contains("no answer within"), "{}", operator.log());
    });
}
