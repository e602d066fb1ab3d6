//! Apply modes, and what they report.

use crate::support::*;

fn in_mode(mode: &str, manifests: impl IntoIterator<Item = Value>) -> Value {
    with(spec(&["a"], manifests), json!({"apply": {"mode": mode}}))
}

#[test]
fn report_drift_names_the_field_leaves_it_and_still_pushes_edits() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (a, web) = (stage.on("a"), deployment("web", "web:1"));
        let secret = resource("v1", "Secret", "token", json!({"stringData": {"key": "planted-value"}}));
        let operator = stage.operator("");
        let object = stage.federate("web", in_mode("ReportDrift", [web.clone(), secret.clone()])).await;
        assert_eq!(verdict(&stage.until_ready(&object).await, "Drifted"), "False/NoDriftFound");

        let writes = a.audited();
        let containers = json!([{"name": "app", "image": "other", "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": "1"}}}]);
        a.patch(&web, json!({"spec": {"template": {"spec": {"containers": containers}}}})).await;
        a.patch(&secret, json!({"stringData": {"key": "another-planted"}})).await;
        let live = stage
            .hub()
            .until(&object, |live| {
                !live["status"]["drifted"][1].is_null() && verdict(live, "Ready") == "True/Available"
            })
            .await;
        let drifted = &live["status"]["drifted"];
        let shown = |n: usize| ["path", "hubValue", "memberValue"].map(|field| drifted[n][field].as_str().unwrap());
        assert_eq!(shown(0), ["/data/key", "(hidden)", "(hidden)"]);
        assert_eq!(shown(1), ["/spec/template/spec/containers/0/image", "\"web:1\"", "\"other\""]);
        assert!(
            drifted[1]["manager"].is_string() && drifted[1]["firstSeen"].is_string() && drifted[2].is_null(),
            "{drifted}"
        );
        assert_eq!(verdict(&live, "Drifted"), "True/DriftFound");

        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("dispatches_total", |passes| passes >= 1.0).await;
        operator.idle_a_while("a").await;
        assert_eq!((stage.hub().get(&object).await, a.audited()), (live, writes));

        stage.edit(&object, json!({"manifests": [deployment("web", "web:2")]})).await;
        stage
            .hub()
            .until(&object, |live| {
                verdict(live, "Drifted") == "False/NoDriftFound" && verdict(live, "Ready") == "True/Available"
            })
            .await;
        assert_eq!(a.get(&web).await["spec"]["template"]["spec"]["containers"][0]["image"], "web:2");
    });
}

#[test]
fn report_diff_and_a_suspended_member_never_write() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let a = stage.on("a");
        a.create_namespace().await;
        let immutable = a.apply(&with(config_map("differs", "theirs"), json!({"immutable": true}))).await;
        a.apply(&deployment("same", "app")).await;
        let _operator = stage.operator("");
        let object = stage
            .federate(
                "web",
                in_mode(
                    "ReportDiff",
                    [config_map("differs", "ours"), config_map("missing", "1"), deployment("same", "app")],
                ),
            )
            .await;
        let live = stage.hub().until(&object, |live| verdict(live, "DiffReported") == "True/DiffFound").await;
        let diffed: Vec<_> = live["status"]["diffed"]
            .as_array()
            .unwrap()
            .iter()
            .map(|group| (group["resource"]["name"].as_str(), group["path"].as_str()))
            .collect();
        assert_eq!(diffed, [(Some("differs"), Some("/data/key")), (Some("missing"), Some("/"))]);
        a.delete(&immutable).await;
        a.apply(&config_map("differs", "ours")).await;
        a.apply(&config_map("missing", "1")).await;
        stage.hub().until(&object, |live| verdict(live, "DiffReported") == "True/NoDiffFound").await;
        stage.remove(&object).await;
        assert_eq!(a.audited().len(), 0);

        let object = stage.federate("web", spec(&["a"], [config_map("edited", "1"), config_map("dropped", "1")])).await;
        stage.until_ready(&object).await;
        assert!(stage.fleetsync(&["suspend", "member/a"]).await.success);
        stage.until_verdict(&stage.member("a"), "True/Connected").await;
        stage.edit(&object, json!({"manifests": [config_map("edited", "2")]})).await;
        assert_eq!(stage.until_verdict(&object, "False/Suspended").await["status"]["diffed"][0]["path"], "/data/key");
        assert_eq!(a.audited().len(), 2);
        assert!(stage.fleetsync(&["resume", "member/a"]).await.success);
        a.until_holds(&config_map("edited", "2")).await;
        a.until_gone(&config_map("dropped", "")).await;
    });
}

#[test]
fn create_only_never_changes_what_exists_and_suspend_on_spares_one_cluster() {
    run(async {
        let stage = Stage::shared().await;
        let (a, b) = (stage.on("a"), stage.on("b"));
        let object = stage.federate("seed", in_mode("CreateOnly", [config_map("seed", "1")])).await;
        stage.until_ready(&object).await;
        let theirs = a.patch(&config_map("seed", ""), json!({"data": {"key": "theirs"}})).await;
        stage.edit(&object, json!({"manifests": [config_map("seed", "2")]})).await;
        stage.until_ready(&object).await;
        assert_eq!(a.get(&theirs).await, theirs);

        let object = stage.federate("web", spec(&["a", "b"], [config_map("web", "1")])).await;
        stage.until_ready(&object).await;
        let on = async |verb, cluster| {
            stage.fleetsync(&[verb, "web", "-n", &stage.namespace, "--cluster", cluster]).await.success
        };
        assert!(on("suspend", "b").await && !on("suspend", "typo").await);
        stage.edit(&object, json!({"manifests": [config_map("web", "2")]})).await;
        stage
            .hub()
            .until(&object, |live| {
                verdict(live, "Ready") == "False/Suspended" && entry(live, "a")["state"] == "Available"
            })
            .await;
        assert_eq!(
            (&a.get(&config_map("web", "")).await["data"]["key"], &b.get(&config_map("web", "")).await["data"]["key"]),
            (&json!("2"), &json!("1"))
        );
        assert!(on("resume", "b").await);
        b.until_holds(&config_map("web", "2")).await;
    });
}

#[test]
fn a_wave_waits_for_the_one_below_and_leaves_before_it() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay) = (stage.on("a"), stage.join_behind_relay("a").await);
        let operator = stage.operator("");
        let late = with(config_map("late", "1"), json!({"metadata": {"annotations": {"fleetsync.dev/wave": "1"}}}));
        let object = stage.federate("web", spec(&["a"], [late.clone(), deployment("early", "broken")])).await;
        stage.until_verdict(&object, "False/WaitingForWave").await;
        assert_eq!(a.get(&late).await, Value::Null);
        stage.edit(&object, json!({"manifests": [late, deployment("early", "app")], "deletion": {"propagationPolicy": "Orphan", "gracePeriodSeconds": 7}})).await;
        stage.until_ready(&object).await;

        operator.end(Signal::KILL).await;
        stage.hub().delete(&object).await;
        let _operator = stage.operator("");
        stage.hub().until_gone(&object).await;
        let deletes = relay.deletes();
        assert_eq!(a.deleted(), ["configmaps/late", "deployments/early"]);
        assert_eq!(
            (&deletes[0].body["propagationPolicy"], &deletes[0].body["gracePeriodSeconds"]),
            (&json!("Orphan"), &json!(7))
        );
    });
}

#[test]
fn hundreds_of_long_refusals_leave_a_small_status_and_a_deletable_object() {
    run(async {
        let stage = Stage::shared().await;
        for member in ["a", "b"] {
            stage.on(member).deny("CREATE", "configmaps", &format!("'{}'", "no".repeat(2048))).await;
        }
        let object =
            stage.federate("web", spec(&["a", "b"], (0..300).map(|n| config_map(&format!("n{n}"), "1")))).await;
        let status = stage.hub().until(&object, |live| live["status"]["summary"]["failed"] == 2).await["status"].take();
        assert_eq!((names(&status["inventory"]).len(), &status["moreFailed"]), (300, &json!(280)));
        assert!(status.to_string().len() < 64 << 10);
        assert_eq!(
            stage
                .fleetsync(&["why", "web", "-n", &stage.namespace, "--cluster=b"])
                .await
                .stdout
                .matches("! ApplyRejected")
                .count(),
            300
        );
        stage.remove(&object).await;
    });
}

#[test]
fn what_a_mutating_webhook_changes_is_not_drift() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        let a = stage.on("a");
        a.create_namespace().await;
        let mirror_and_sidecar = |deployment: &Value| {
            let image = deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
            let app = json!({"name": "app", "image": format!("mirror/{}", image.trim_start_matches("mirror/"))});
            let app = with(deployment["spec"]["template"]["spec"]["containers"][0].clone(), app);
            let containers = json!([app, {"name": "sidecar", "image": "proxy"}]);
            json!([{"op": "replace", "path": "/spec/template/spec/containers", "value": containers}])
        };
        let _webhook = Webhook::install(a, "deployments", mirror_and_sidecar).await;
        let image = |live: &Value| live["spec"]["template"]["spec"]["containers"][0]["image"].clone();
        until(
            "the webhook",
            async || image(&a.apply(&deployment("canary", "app")).await),
            |image| image == "mirror/app",
        )
        .await;

        stage.join("a").await;
        let operator = stage.operator("");
        let mut objects = Vec::new();
        for mode in ["Enforce", "ReportDrift"] {
            let name = mode.to_lowercase();
            objects.push(stage.federate(&name, in_mode(mode, [deployment(&name, "app")])).await);
            stage.until_verdict(objects.last().unwrap(), "False/NotAvailable").await;
            // Any change of the copy makes the operator look again.
            let touched = a.patch(&deployment(&name, ""), json!({"metadata": {"labels": {"seen": "1"}}})).await;
            assert_eq!(image(&touched), "mirror/app");
        }
        let writes = a.writes().await;
        operator.idle_a_while("a").await;
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("dispatches_total", |passes| passes >= 2.0).await;
        operator.idle_a_while("a").await;
        assert_eq!(a.writes().await, writes);
        for object in &objects {
            assert_eq!(stage.hub().get(object).await["status"]["drifted"], Value::Null);
        }
        let diff = stage.fleetsync(&["diff", "-f", &stage.file(&[&objects[0]])]).await;
        assert_eq!(diff.code, Some(0), "{diff:?}");
    });
}
