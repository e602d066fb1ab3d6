//! An object from `kubectl apply` to `kubectl delete`.

use crate::support::*;

#[test]
fn an_object_is_placed_edited_pruned_and_deleted() {
    run(async {
        let stage = Stage::shared().await;
        let (a, b, c) = (stage.on("a"), stage.on("b"), stage.on("c"));
        let (settings, extra, web) =
            (config_map("settings", "1"), config_map("extra", "1"), deployment("web", "web:1"));
        let placement = json!({"selector": {"matchLabels": {"env": "prod"}}});
        let object = stage.object("web", json!({"placement": placement, "manifests": [web, settings, extra]}));
        assert!(stage.kubectl_apply(&object, &[]).await.success);
        let wait = ["wait", "--for=condition=Ready", "--timeout=120s", "-n", &stage.namespace, "fo/web"];
        assert!(stage.kubectl(&wait).await.success);

        let first = a.get(&web).await;
        assert_eq!(
            (&first["status"]["availableReplicas"], &b.get(&web).await["status"]["availableReplicas"]),
            (&json!(1), &json!(1))
        );
        assert_eq!(
            first["metadata"]["annotations"]["fleetsync.dev/owners"],
            format!("FederatedObject/{}/web", stage.namespace)
        );
        assert_eq!(c.get(&web).await, Value::Null);
        let live = stage.hub().get(&object).await;
        assert_eq!(live["metadata"]["finalizers"], json!(["fleetsync.dev/cleanup"]));
        assert_eq!(
            live["status"]["summary"],
            json!({"selected": 2, "applied": 2, "available": 2, "failed": 0, "unreachable": 0})
        );
        assert_eq!(
            entry(&live, "a"),
            &json!({"name": "a", "state": "Available", "reached": true, "revision": live["status"]["revision"]})
        );
        for rung in ["Scheduled", "RolloutStarted", "Overridden", "Applied", "Available"] {
            assert_contains(verdict(&live, rung), "True/");
        }
        let table = stage.kubectl(&["get", "fo", "-n", &stage.namespace]).await.stdout;
        assert_contains(
            table.split_whitespace().collect::<Vec<_>>().join(" "),
            "NAME READY SELECTED APPLIED AVAILABLE REASON AGE web True 2 2 2 Available",
        );

        // When `kubectl wait` returns after an edit, the new pods are the ones that run.
        stage.edit(&object, json!({"manifests": [deployment("web", "web:2"), settings]})).await;
        assert!(stage.kubectl(&wait).await.success);
        let second = a.get(&web).await;
        assert_eq!(
            (uid(&second), &second["status"]["observedGeneration"]),
            (uid(&first), &second["metadata"]["generation"])
        );
        assert_eq!(second["spec"]["template"]["spec"]["containers"][0]["image"], "web:2");
        assert_eq!((&second["status"]["replicas"], &second["status"]["updatedReplicas"]), (&json!(1), &json!(1)));
        assert_eq!(a.get(&extra).await, Value::Null);
        stage.hub().until(&object, |live| names(&live["status"]["inventory"]) == ["settings", "web"]).await;

        stage.edit(&object, json!({"placement": {"selector": null, "clusters": ["a", "c"]}})).await;
        assert_eq!(names(&stage.until_ready(&object).await["status"]["clusters"]), ["a", "c"]);
        assert_eq!((b.get(&web).await, uid(&a.get(&web).await)), (Value::Null, uid(&first)));

        assert!(stage.kubectl(&["delete", "--timeout=120s", "-n", &stage.namespace, "fo/web"]).await.success);
        for member in [a, c] {
            assert_eq!((member.get(&web).await, member.get(&settings).await), (Value::Null, Value::Null));
            assert_eq!(member.get(&member.namespace()).await["status"]["phase"], "Active");
        }
    });
}

#[test]
fn drift_is_repaired_and_added_fields_are_left() {
    run(async {
        let stage = Stage::shared().await;
        let (a, settings, web) = (stage.on("a"), config_map("settings", "1"), deployment("web", "web:1"));
        let secret = resource("v1", "Secret", "token", json!({"stringData": {"key": "x"}}));
        let object = stage.federate("web", spec(&["a"], [settings.clone(), web.clone(), secret.clone()])).await;
        stage.until_ready(&object).await;

        for drift in [json!({"key": "changed"}), json!({"key": null})] {
            a.patch(&settings, json!({"data": drift, "metadata": {"labels": {"theirs": "yes"}}})).await;
            assert_eq!(a.until_holds(&settings).await["metadata"]["labels"]["theirs"], "yes");
        }
        a.delete(&settings).await;
        a.until_holds(&settings).await;
        a.patch(&secret, json!({"stringData": {"key": "changed"}})).await;
        a.until(&secret, |live| live["data"]["key"] == "eA==").await;
        assert!(
            stage
                .kubectl(&["--context=a", "-n", &stage.namespace, "set", "image", "deploy/web", "app=other"])
                .await
                .success
        );
        a.until(&web, |live| live["spec"]["template"]["spec"]["containers"][0]["image"] == "web:1").await;
    });
}

#[test]
fn text_arrives_exactly_as_written() {
    run(async {
        let stage = Stage::shared().await;
        let text = config_map("text", "a\u{85}b \u{2028} c\u{7f}\u{feff}\u{1}\t\"\\/ 👨‍🔬\n");
        let object = stage.object("web", spec(&["a"], [text.clone()]));
        stage.hub().create(&object).await;
        stage.until_ready(&object).await;
        assert_eq!(stage.on("a").get(&text).await["data"], text["data"]);
    });
}

#[test]
fn a_contested_copy_is_not_ready_and_does_not_slow_the_repair_of_others() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let _operator = stage.operator("retry = {min_backoff = '1h', max_backoff = '1h'}");
        let (a, fought, calm) = (stage.on("a"), config_map("fought", "1"), config_map("calm", "1"));
        stage.until_verdict(&stage.member("a"), "True/Connected").await;
        let object = stage.federate("web", spec(&["a"], [fought.clone(), calm.clone()])).await;
        stage.until_ready(&object).await;
        for _ in 0..6 {
            a.until_holds(&fought).await;
            a.patch(&fought, json!({"data": {"key": "theirs"}})).await;
        }
        let status = stage.until_verdict(&object, "False/Contested").await["status"].take();
        let rival = status["drifted"][0]["manager"].as_str().unwrap();
        assert_contains(&status["failed"], &format!("{rival} keeps changing /data/key"));
        a.delete(&calm).await;
        a.until_holds(&calm).await;
        assert_eq!(a.get(&fought).await["data"]["key"], "theirs");
    });
}

#[test]
fn a_suspended_object_writes_and_deletes_nothing_until_it_is_resumed() {
    run(async {
        let stage = Stage::shared().await;
        let (a, settings) = (stage.on("a"), config_map("settings", "1"));
        let object = stage.federate("web", spec(&["a"], [settings.clone()])).await;
        stage.until_ready(&object).await;

        stage.edit(&object, json!({"suspend": true, "manifests": [config_map("settings", "2")]})).await;
        assert_eq!(entry(&stage.until_verdict(&object, "False/Suspended").await, "a")["state"], "Suspended");
        let drifted = a.patch(&settings, json!({"data": {"key": "by hand"}})).await;
        stage.shared_operator().idle_a_while("a").await;
        assert_eq!(a.get(&settings).await, drifted);
        stage.edit(&object, json!({"suspend": false})).await;
        let resumed = a.until_holds(&config_map("settings", "2")).await;

        stage.edit(&object, json!({"suspend": true})).await;
        stage.hub().delete(&object).await;
        stage.until_verdict(&object, "False/Suspended").await;
        assert_eq!(a.get(&settings).await, resumed);
        stage.edit(&object, json!({"suspend": false})).await;
        stage.hub().until_gone(&object).await;
        assert_eq!(a.get(&settings).await, Value::Null);
    });
}

#[test]
fn a_restart_writes_nothing_and_catches_up_on_what_it_missed() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        let (hub, a) = (stage.hub(), stage.on("a"));
        stage.join("a").await;
        drop(stage.join_behind_relay("b").await);
        let operator = stage.operator("");
        stage.until_verdict(&stage.member("b"), "False/Unreachable").await;
        let (settings, web) = (config_map("settings", "1"), deployment("web", "web:1"));
        let secret = resource("v1", "Secret", "token", json!({"stringData": {"key": "x"}}));
        let mut omitting = spec(&["a", "c"], [config_map("everywhere", "1"), config_map("not-on-a", "1")]);
        omitting["overrides"] = json!([{"clusters": ["a"], "target": {"name": "not-on-a"}, "omit": true}]);
        stage.join("c").await;
        let objects = [
            (stage.federate("ready", spec(&["a"], [settings.clone(), secret])).await, "True/Available"),
            (stage.federate("omitting", omitting).await, "True/Available"),
            (stage.federate("unavailable", spec(&["a"], [web.clone()])).await, "False/NotAvailable"),
            (
                stage.federate("waiting", spec(&["a"], [widget("absent.example.com", "v1", json!({}))])).await,
                "False/KindNotServed",
            ),
            (stage.federate("unreachable", spec(&["a", "b"], [config_map("other", "1")])).await, "Unknown/Unreachable"),
        ];
        for (object, expected) in &objects {
            stage.until_verdict(object, expected).await;
        }
        operator.idle_a_while("a").await;

        let writes = (hub.writes().await, a.writes().await);
        assert!(writes.0 > 10.0 && writes.1 > 5.0, "the servers' counters were misread: {writes:?}");
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric(r#"dispatches_total{cluster="a""#, |passes| passes >= 5.0).await;
        operator.idle_a_while("a").await;
        assert_eq!((hub.writes().await, a.writes().await), writes);

        assert!(operator.end(Signal::TERM).await.success());
        a.patch(&settings, json!({"data": {"key": null}})).await;
        assert!(
            stage
                .kubectl(&["--context=a", "-n", &stage.namespace, "set", "image", "deploy/web", "app=other"])
                .await
                .success
        );
        hub.delete(&objects[1].0).await;
        let _operator = stage.operator("");
        a.until_holds(&settings).await;
        a.until(&web, |live| live["spec"]["template"]["spec"]["containers"][0]["image"] == "web:1").await;
        hub.until_gone(&objects[1].0).await;
        assert_eq!(a.get(&config_map("everywhere", "1")).await, Value::Null);
    });
}

#[test]
fn the_finalizer_and_the_intent_come_before_any_member_write() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let member = stage.on("a");
        member.create_namespace().await;
        let (hub, start) = stage.operator_behind_relay().await;
        let operator = start("hub.status_delay = '1h'");
        stage.until_verdict(&stage.member("a"), "True/Connected").await;

        let object = stage.object("web", spec(&["a"], [config_map("settings", "1")]));
        for refused in ["/federatedobjects/web?", "/federatedobjects/web/status?"] {
            hub.on(move |seen| seen.is_write() && seen.uri.contains(refused), Action::Answer(500));
            stage.hub().apply(&object).await;
            hub.until_seen(3, |seen| seen.is_write() && seen.uri.contains(refused)).await;
            assert_eq!(member.audited().len(), 0);
        }
        hub.heal();
        stage.until_ready(&object).await;

        // Without faults: two hub writes for a new object, one for an edit, and one for each copy.
        let before = stage.hub().writes().await;
        let object = stage.federate("second", spec(&["a"], [config_map("second", "1")])).await;
        stage.until_ready(&object).await;
        stage.edit(&object, json!({"manifests": [config_map("second", "2")]})).await;
        stage.until_ready(&object).await;
        operator.idle_a_while("a").await;
        // Two of the writes that the hub has counted are the test's own.
        assert_eq!((stage.hub().writes().await - before - 2.0, member.audited().len()), (3.0, 3));
    });
}
