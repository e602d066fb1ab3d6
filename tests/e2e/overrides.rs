use crate::support::*;

#[test]
fn overrides_follow_names_and_each_clusters_values() {
    run(async {
        let stage = Stage::shared().await;
        let with_containers = |names: [&str; 2]| {
            let mut web = deployment("web", "web:1");
            web["spec"]["template"]["spec"]["containers"] =
                names.iter().map(|name| json!({"name": name, "image": "base"})).collect();
            web
        };
        let settings = config_map("settings", "${cluster.name}");
        let mut wanted =
            spec(&["a", "c"], [with_containers(["app", "proxy"]), settings.clone(), config_map("prod-only", "1")]);
        wanted["overrides"] = json!([
            {"target": {"kind": "Deployment"}, "merge": {"spec": {"template": {"spec": {"containers": [{"name": "proxy", "image": "proxy:${cluster.labels.env}"}]}}}}},
            {"target": {"name": "settings"}, "jsonPatch": [{"op": "add", "path": "/data/host", "value": "web.${cluster.values.domain}"}]},
            {"clusters": ["c"], "target": {"name": "settings"}, "merge": {"data": {"key": null}}},
            {"selector": {"matchLabels": {"env": "test"}}, "target": {"name": "prod-only"}, "omit": true},
        ]);
        let object = stage.federate("web", wanted.clone()).await;
        for order in [["app", "proxy"], ["proxy", "app"]] {
            wanted["manifests"][0] = with_containers(order);
            stage.federate("web", wanted.clone()).await;
            stage.until_ready(&object).await;
            let live = stage.on("c").get(&wanted["manifests"][0]).await;
            let containers = live["spec"]["template"]["spec"]["containers"].as_array().unwrap();
            let images: Vec<_> = containers.iter().map(|container| &container["image"]).collect();
            assert_eq!(images, order.map(|name| if name == "proxy" { "proxy:test" } else { "base" }));
        }
        assert_eq!(
            stage.on("a").get(&settings).await["data"],
            json!({"key": "${cluster.name}", "host": "web.a.example.com"})
        );
        assert_eq!(stage.on("c").get(&settings).await["data"], json!({"host": "web.c.example.com"}));
        assert_eq!(stage.on("a").get(&config_map("prod-only", "1")).await["data"]["key"], "1");
        assert_eq!(stage.on("c").get(&config_map("prod-only", "1")).await, Value::Null);
    });
}

#[test]
fn a_failing_override_keeps_its_cluster_on_the_last_good_state() {
    run(async {
        let stage = Stage::shared().await;
        let (a, b) = (stage.on("a"), stage.on("b"));
        let (web, old) = (deployment("web", "web:1"), config_map("old", "1"));
        let mut wanted = spec(&["a", "b"], [web.clone(), old.clone()]);
        wanted["overrides"] = json!([{"target": {"kind": "Deployment"}, "merge": {"spec": {"replicas": 0}}}]);
        let object = stage.federate("web", wanted).await;
        stage.until_ready(&object).await;
        let before = (b.get(&web).await["spec"].clone(), b.get(&old).await);

        let on_b = |patch: Value| json!({"clusters": ["b"], "jsonPatch": [patch]});
        for (round, (rule, expected, complaint)) in [
            (
                on_b(json!({"op": "replace", "path": "/spec/missing", "value": 1})),
                "False/OverrideFailed",
                "/spec/missing does not exist",
            ),
            (
                json!({"clusters": ["b"], "target": {"name": "typo"}, "omit": true}),
                "False/OverrideFailed",
                "spec.overrides[0].target",
            ),
            (
                json!({"merge": {"metadata": {"labels": {"host": "${cluster.values.domain}"}}}}),
                "False/OverrideFailed",
                "${cluster.values.domain} is not set",
            ),
            (
                on_b(json!({"op": "add", "path": "/spec/replicas", "value": "many"})),
                "False/ApplyRejected",
                ".spec.replicas",
            ),
        ]
        .into_iter()
        .enumerate()
        {
            let image = format!("web:next-{round}");
            stage.edit(&object, json!({"manifests": [deployment("web", &image)], "overrides": [rule]})).await;
            let live = stage
                .hub()
                .until(&object, |live| verdict(live, "Ready") == expected && entry(live, "a")["state"] == "Available")
                .await;
            assert_contains(&live["status"]["failed"][0]["message"], complaint);
            assert_eq!(live["status"]["failed"][0]["clusters"], json!(["b"]));
            assert_eq!(a.get(&web).await["spec"]["template"]["spec"]["containers"][0]["image"], image);
            assert_eq!(
                (a.get(&old).await, (b.get(&web).await["spec"].clone(), b.get(&old).await)),
                (Value::Null, before.clone())
            );
        }

        // On its way out, the Deployment is never put back to the replicas of its manifest.
        b.patch(&web, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        stage.hub().delete(&object).await;
        let last = b.until(&web, |live| live["metadata"]["deletionTimestamp"].is_string()).await;
        assert_eq!(last["spec"]["replicas"], 0);
        b.patch(&web, json!({"metadata": {"finalizers": null}})).await;
        stage.hub().until_gone(&object).await;
        assert_eq!(b.get(&old).await, Value::Null);
    });
}
