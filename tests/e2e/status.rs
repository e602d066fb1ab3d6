//! The status is never green for something that has not arrived, or that nobody has seen.

use crate::support::*;

#[test]
fn an_object_that_goes_nowhere_is_not_ready() {
    run(async {
        let stage = Stage::shared().await;
        let nothing_matches =
            json!({"placement": {"selector": {"matchLabels": {"env": "none"}}}, "manifests": [config_map("x", "1")]});
        let created = stage.hub().apply(&stage.object("unseen", nothing_matches.clone())).await;
        assert_eq!(created["status"], json!({"observedGeneration": -1}));
        stage.until_verdict(&created, "False/NoClusterSelected").await;

        let object = stage.federate("typo", spec(&["a", "nowhere"], [config_map("x", "1")])).await;
        let live = stage.hub().until(&object, |live| entry(live, "a")["state"] == "Available").await;
        assert_eq!(verdict(&live, "Ready"), "False/ClusterNotFound");
        assert_contains(stage.event(&object, "ClusterNotFound").await, "nowhere");
    });
}

#[test]
fn applied_is_not_available_until_the_pods_run() {
    run(async {
        let stage = Stage::shared().await;
        let object = stage.federate("web", spec(&["a", "b"], [deployment("web", "web:1")])).await;
        stage.until_ready(&object).await;
        let broken = json!({"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "web:broken"});
        stage.edit(&object, json!({"overrides": [{"clusters": ["a"], "jsonPatch": [broken]}]})).await;

        // The old pod is still ready, which must not count.
        let live =
            stage.hub().until(&object, |live| entry(live, "a")["message"].to_string().contains("1 old replicas")).await;
        assert_eq!(
            [verdict(&live, "Ready"), verdict(&live, "Applied"), verdict(&live, "Stalled")],
            ["False/NotAvailable", "True/Applied", "False/NotAvailable"]
        );
        assert_eq!(
            (&entry(&live, "a")["state"], &entry(&live, "b")["state"]),
            (&json!("Applied"), &json!("Available"))
        );
        assert!(
            !stage
                .kubectl(&["wait", "--for=condition=Ready", "--timeout=0", "-n", &stage.namespace, "fo/web"])
                .await
                .success
        );
    });
}

#[test]
fn each_kind_is_available_by_its_own_rule() {
    run(async {
        let stage = Stage::shared().await;
        let (a, group) = (stage.on("a"), stage.group());
        let workloads =
            ["StatefulSet", "DaemonSet", "ReplicaSet"].map(|kind| workload(kind, &kind.to_lowercase(), "app"));
        let object =
            stage.federate("workloads", spec(&["a"], workloads.iter().cloned().chain([job("works", "app")]))).await;
        stage.until_ready(&object).await;
        assert_eq!(
            (
                &a.get(&workloads[1]).await["status"]["numberAvailable"],
                &a.get(&job("works", "")).await["status"]["succeeded"]
            ),
            (&json!(1), &json!(1))
        );
        stage
            .until_verdict(&stage.federate("fails", spec(&["a"], [job("fails", "broken")])).await, "False/Unhealthy")
            .await;

        let balancer =
            resource("v1", "Service", "web", json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}));
        let object = stage.federate("balancer", spec(&["a"], [balancer.clone()])).await;
        stage.until_verdict(&object, "False/NotAvailable").await;
        a.set_status(&balancer, json!({"loadBalancer": {"ingress": [{"hostname": "web.example.com"}]}})).await;
        stage.until_ready(&object).await;

        let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        let object =
            stage.federate("claim", spec(&["a"], [resource("v1", "PersistentVolumeClaim", "data", claim)])).await;
        assert_contains(condition(&stage.until_verdict(&object, "False/NotAvailable").await, "Ready"), "not bound");

        a.apply(&widget_crd(&group, "v1", &["size"])).await;
        let custom = |size| widget(&group, "v1", json!({"size": size}));
        let object = stage.federate("custom", spec(&["a"], [custom("1")])).await;
        stage.until_ready(&object).await;
        let report = |generation: i32, ready| json!({"observedGeneration": generation, "conditions": [{"type": "Ready", "status": ready, "message": "warming up"}]});
        a.set_status(&custom(""), report(1, "False")).await;
        assert_contains(condition(&stage.until_verdict(&object, "False/NotAvailable").await, "Ready"), "warming up");
        a.set_status(&custom(""), report(1, "True")).await;
        stage.until_ready(&object).await;
        stage.edit(&object, json!({"manifests": [custom("2")]})).await;
        stage.until_verdict(&object, "False/NotAvailable").await;
        a.set_status(&custom(""), report(2, "True")).await;
        stage.until_ready(&object).await;
    });
}

#[test]
fn a_members_refusal_is_readable_on_the_hub_and_grouped() {
    run(async {
        let stage = Stage::shared().await;
        let mut bindings = Vec::new();
        for member in ["b", "c"] {
            bindings.push((member, stage.on(member).deny("CREATE", "configmaps", "'ask the platform team'").await));
        }
        let object = stage.federate("web", spec(&["a", "b", "c"], [config_map("settings", "1")])).await;
        let summary = json!({"selected": 3, "applied": 1, "available": 1, "failed": 2, "unreachable": 0});
        let live = stage.hub().until(&object, |live| live["status"]["summary"] == summary).await;
        assert_eq!([verdict(&live, "Ready"), verdict(&live, "Stalled")], ["False/ApplyRejected", "True/ApplyRejected"]);
        let group = &live["status"]["failed"][0];
        assert_eq!((&group["clusters"], &group["resource"]["name"]), (&json!(["b", "c"]), &json!("settings")));
        assert_contains(group, "ask the platform team");
        assert_contains(stage.event(&object, "ApplyRejected").await, "ask the platform team");
        assert_contains(
            stage.fleetsync(&["status", "fo/web", "-n", &stage.namespace]).await.stdout,
            "ask the platform team",
        );

        for (member, binding) in bindings {
            stage.on(member).delete(&binding).await;
        }
        stage.until_ready(&object).await;
    });
}

#[test]
fn a_secrets_values_stay_out_of_status_events_and_logs() {
    run(async {
        let stage = Stage::shared().await;
        stage.on("a").deny("CREATE", "secrets", "'saw ' + object.data.key").await;
        let secret = |name, fields| resource("v1", "Secret", name, fields);
        let manifests = [
            secret("quoted", json!({"stringData": {"key": "planted-value"}})),
            secret("mistyped", json!({"data": {"key": ["planted-value"]}})),
            secret("not-base64", json!({"data": {"key": "planted-value"}})),
        ];
        let object = stage.federate("web", spec(&["a"], manifests)).await;
        let live = stage.hub().until(&object, |live| !live["status"]["failed"][2].is_null()).await;
        assert_contains(&live["status"]["failed"], ".data.key");
        assert_eq!(live["status"]["failed"].to_string().matches("ApplyRejected").count(), 3, "{}", live["status"]);
        let everything =
            [live["status"].to_string(), stage.event(&object, "ApplyRejected").await, stage.shared_operator().log()]
                .concat();
        assert!(!everything.contains("planted-value") && !everything.contains("cGxhbnRlZC12YWx1"));
    });
}
