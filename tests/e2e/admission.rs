//! Bad input is refused at `kubectl apply`, or named in a condition. No copy is touched.

use crate::support::*;

#[test]
fn the_schema_refuses_what_it_can() {
    run(async {
        let stage = Stage::shared().await;
        let settings = config_map("settings", "1");
        let good = spec(&["a"], [settings.clone()]);
        let object = stage.federate("web", good.clone()).await;
        let generation = stage.until_ready(&object).await["metadata"]["generation"].clone();
        let copy = stage.on("a").get(&settings).await;

        for (field, value, complaint) in [
            ("placement", Value::Null, "spec.placement: Required"),
            ("placement", json!({}), "exactly one of all, clusters and selector"),
            ("placement", json!({"all": false}), "all can only be true"),
            ("placement", json!({"clusters": [], "selector": {"matchLabels": {"env": "prod"}}}), "exactly one of"),
            ("placement", json!({"selector": {"matchLabel": {"env": "prod"}}}), "an empty selector is refused"),
            (
                "placement",
                json!({"selector": {"matchExpressions": [{"key": "env", "operator": "NotIn"}]}}),
                "need values",
            ),
            ("manifests", Value::Null, "manifests is required, unless select is given"),
            ("manifests", json!([{"apiVersion": "v1", "metadata": {"name": "x"}}]), "spec.manifests[0].kind: Required"),
            ("manifests", json!([{"apiVersion": "v1", "kind": "ConfigMap"}]), "needs metadata.name"),
            ("overrides", json!([{"clusters": ["a"]}]), "exactly one of jsonPatch, merge and omit"),
            ("overrides", json!([{"selector": {}, "omit": true}]), "an empty selector is refused"),
            ("overrides", json!([{"target": {"knid": "Secret"}, "omit": true}]), "spec.overrides[0].target"),
            ("overrides", json!([{"jsonPatch": [{"op": "set", "path": "/a"}]}]), "Unsupported value"),
            ("overrides", json!([{"jsonPatch": [{"op": "remove", "path": "spec.replicas"}]}]), "jsonPatch[0].path"),
            ("deletion", json!({"policy": "orphan"}), "Unsupported value"),
        ] {
            let mut bad = good.clone();
            bad[field] = value;
            bad.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            let refused = stage.kubectl_apply(&stage.object("new", bad.clone()), &["--validate=false"]).await;
            assert!(!refused.success, "{bad} was admitted");
            assert_contains(refused.stderr, complaint);

            let patch = json!([{"op": "replace", "path": "/spec", "value": bad}]).to_string();
            assert!(
                !stage.kubectl(&["patch", "-n", &stage.namespace, "fo/web", "--type=json", "-p", &patch]).await.success
            );
        }
        assert_eq!(stage.hub().get(&object).await["metadata"]["generation"], generation);
        assert_eq!((stage.on("a").get(&settings).await, stage.on("b").get(&settings).await), (copy, Value::Null));
    });
}

#[test]
fn what_the_schema_cannot_see_is_named_in_a_condition() {
    run(async {
        let stage = Stage::shared().await;
        let (a, settings) = (stage.on("a"), config_map("settings", "1"));
        let object = stage.federate("web", spec(&["a"], [settings.clone()])).await;
        stage.until_ready(&object).await;
        let copy = a.get(&settings).await;

        let elsewhere = resource("v1", "ConfigMap", "x", json!({"metadata": {"namespace": "kube-system"}}));
        for (manifests, complaint) in [
            (json!([config_map("x", "1"), config_map("x", "2")]), "spec.manifests[1]: ConfigMap"),
            (json!([elsewhere]), "spec.manifests[0]: metadata.namespace must be"),
            (json!([a.namespace()]), "spec.manifests[0]: kind Namespace is cluster-scoped"),
        ] {
            stage.edit(&object, json!({"manifests": manifests, "placement": {"clusters": ["b"]}})).await;
            let live = stage.until_verdict(&object, "False/InvalidSpec").await;
            assert_contains(condition(&live, "Stalled"), complaint);
            assert_eq!(a.get(&settings).await, copy);
        }
        assert_contains(stage.event(&object, "InvalidSpec").await, "spec.manifests");
        stage.remove(&object).await;
        assert_eq!(a.get(&settings).await, Value::Null);
    });
}

#[test]
fn an_intent_too_large_to_store_stalls_the_object_before_any_write() {
    run(async {
        let stage = Stage::shared().await;
        let object =
            stage.object("web", spec(&["a"], (0..1000).map(|n| config_map(&format!("n{n}"), &"x".repeat(1400)))));
        stage.hub().create(&object).await;
        assert_contains(stage.event(&object, "TooLarge").await, "split it");
        stage.until_verdict(&object, "False/TooLarge").await;
        assert_eq!(stage.on("a").get(&config_map("n0", "")).await, Value::Null);
        stage.remove(&object).await;
    });
}

#[test]
fn an_override_for_an_unknown_cluster_gives_a_warning() {
    run(async {
        let stage = Stage::shared().await;
        let mut wanted = spec(&["a"], [config_map("settings", "1")]);
        wanted["overrides"] = json!([{"clusters": ["typo"], "omit": true}]);
        assert_contains(stage.event(&stage.federate("web", wanted).await, "ClusterNotFound").await, "named typo");
    });
}

#[test]
fn a_record_that_cannot_be_read_harms_nothing_and_is_not_taken_for_deleted() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, b) = (stage.hub(), stage.join_behind_relay("a").await, stage.join_behind_relay("b").await);
        let operator = stage.operator("");
        let deep = (0..300).fold("1".to_owned(), |inner, _| format!("[{inner}]"));
        let mut bad = Vec::new();
        for (name, patch, complaint) in [
            ("enum", r#"{"deletion": {"policy": "Shred"}, "manifests": []}"#.to_owned(), "spec.deletion.policy"),
            ("number", r#"{"suspend": 9223372036854775807}"#.to_owned(), "spec.suspend"),
            ("field", r#"{"fromTheFuture": true}"#.to_owned(), "spec.fromTheFuture"),
            ("scope", r#"{"placement": {"clusters": null, "selector": {}}}"#.to_owned(), "spec.placement.selector"),
            ("depth", format!(r#"{{"manifests": {deep}}}"#), "spec.manifests[0]"),
        ] {
            stage.until_ready(&stage.federate(name, spec(&["a"], [config_map(name, "1")])).await).await;
            bad.push((name, format!(r#"{{"spec": {patch}}}"#), complaint));
        }
        let good = stage.federate("good", spec(&["a", "b"], [config_map("good", "1")])).await;
        stage.until_ready(&good).await;
        operator.end(Signal::TERM).await;

        for mut crd in fleetsync_model::crds() {
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
                json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            hub.apply(&crd).await;
        }
        let member_patch = r#"{"spec": {"values": 7}}"#.to_owned();
        for (target, patch) in
            bad.iter().map(|(name, patch, _)| (format!("fo/{name}"), patch)).chain([("member/b".into(), &member_patch)])
        {
            let arguments = ["patch", "-n", &stage.namespace, &target, "--type=merge", "-p", patch];
            until(
                "the looser CRD",
                async || stage.kubectl(&arguments).await,
                |patched| patched.success && !patched.stdout.contains("no change"),
            )
            .await;
        }

        let writes = (a.writes().len(), b.writes().len());
        let operator = stage.operator("");
        stage.edit(&good, json!({"manifests": [config_map("good", "2")]})).await;
        stage.on("a").until_holds(&config_map("good", "2")).await;
        for (name, _, complaint) in bad {
            let status = async || stage.fleetsync(&["status", name, "-n", &stage.namespace]).await.stdout;
            assert_contains(until(name, status, |text| text.contains("False (InvalidSpec)")).await, complaint);
        }
        assert_contains(
            condition(&stage.until_verdict(&stage.member("b"), "False/InvalidSpec").await, "Ready"),
            "spec.values",
        );
        assert_eq!(entry(&stage.until_verdict(&good, "Unknown/Unreachable").await, "b")["reached"], true);

        // Its deletion policy is unknown, so it cannot be deleted either.
        let unreadable = stage.object("enum", json!({}));
        hub.delete(&unreadable).await;
        stage.until_verdict(&unreadable, "False/InvalidSpec").await;
        operator.idle_a_while("a").await;
        assert_eq!((a.writes().len(), b.writes().len()), (writes.0 + 1, writes.1));
        assert_eq!(operator.metric("actor_restarts_total").await, 0.0);
    });
}
