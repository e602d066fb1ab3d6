//! Windows, approvers and restores.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::support::*;

/// One that starts in about twelve hours, with the time of that.
fn distant_window() -> (Value, String) {
    let start = Timestamp::now() + SignedDuration::from_hours(12);
    // Tokyo is nine hours ahead of UTC all year.
    let local = (start + SignedDuration::from_hours(9)).strftime("0 %H * * *").to_string();
    (
        json!({"schedule": local, "duration": "1h", "timeZone": "Asia/Tokyo"}),
        start.strftime("%Y-%m-%dT%H:00:00Z").to_string(),
    )
}

async fn until_awaiting(stage: &Stage, object: &Value, reason: &str) -> Value {
    stage.until_verdict(object, &format!("False/{reason}")).await["status"]["rollout"].take()
}

#[test]
fn a_closed_window_holds_a_change_but_no_repair_and_no_rollback_and_opens_for_an_emergency() {
    run(async {
        let stage = Stage::own_hub().await;
        for name in ["a", "b"] {
            stage.join(name).await;
        }
        let (_operator, settings, (window, opens)) =
            (stage.operator(""), |value| config_map("settings", value), distant_window());
        let command = async |words: &[&str]| stage.fleetsync(&[words, &["-n", &stage.namespace]].concat()).await;
        let object = stage
            .federate("web", with(spec(&["a", "b"], [settings("1")]), json!({"rollout": {"maxUnavailable": 1}})))
            .await;
        stage.until_ready(&object).await;

        stage.edit(&stage.member("b"), json!({"windows": [window]})).await;
        stage.hub().until(&stage.member("b"), |live| verdict(live, "Ready") == "True/Connected").await;
        stage.edit(&object, json!({"manifests": [settings("2")]})).await;
        let waiting = until_awaiting(&stage, &object, "AwaitingWindow").await;
        assert_eq!(waiting["opensAt"], opens);
        stage.on("a").until_holds(&settings("2")).await;
        stage.on("b").delete(&settings("")).await;
        stage.on("b").until_holds(&settings("1")).await;
        assert_contains(command(&["wait", "web", "--succeed-at=window"]).await.ok(), "not rolled out everywhere");
        command(&["wait", "web", "--succeed-at=approval", "--timeout=1s"]).await.refused();

        command(&["approve", waiting["awaits"].as_str().unwrap()]).await.ok();
        stage.until_ready(&object).await;
        stage.on("b").until_holds(&settings("2")).await;
        stage
            .edit(
                &object,
                json!({"manifests": [settings("3")], "rollout": {"stages": [{"name": "all", "windows": [window]}]}}),
            )
            .await;
        assert_contains(&until_awaiting(&stage, &object, "AwaitingWindow").await["message"], "a, b");
        command(&["rollback", "web", "--to", waiting["lastGood"].as_str().unwrap()]).await.ok();
        for name in ["a", "b"] {
            stage.on(name).until_holds(&settings("1")).await;
        }

        let misspelt = with(window, json!({"timeZone": "Asia/Tokio"}));
        stage.edit(&object, json!({"rollout": {"stages": [{"name": "all", "windows": [misspelt]}]}})).await;
        assert_contains(
            condition(&stage.until_verdict(&object, "False/InvalidSpec").await, "Ready"),
            "stages[0].windows[0].timeZone",
        );
    });
}

#[test]
fn only_an_approver_approves_or_removes_a_gate_and_the_history_names_them() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (_operator, namespace) = (stage.operator(""), &stage.namespace);
        let values = "--set=hub.id=x,approvers.enabled=true,settings.tenancy.enforce=true";
        let files = ["-s", "templates/approvers.yaml", "-s", "templates/tenant-role.yaml"];
        let policy = stage
            .helm(&[&["template", "fleetsync", &repository_file("deploy/chart"), values][..], &files].concat())
            .await
            .ok();
        stage.kubectl(&["apply", "-f", stage.save("policy.yaml", policy).to_str().unwrap()]).await.ok();
        stage.hub().grant("eve", "fleetsync-tenant", Some(namespace)).await;
        stage.hub().grant("ada", "fleetsync-approver", Some(namespace)).await;
        let as_user = |user: &str| {
            let mut kubeconfig = stage.hub().cluster.kubeconfig();
            kubeconfig["users"][0]["user"]["as"] = user.into();
            format!("--kubeconfig={}", stage.save(user, kubeconfig).display())
        };
        let (eve, ada) = (as_user("eve"), as_user("ada"));
        let patch = async |user: &str, spec: Value| {
            let patch = json!({"spec": spec}).to_string();
            stage.kubectl(&["patch", "fo/web", "-n", namespace, "--type=merge", "-p", &patch, user]).await
        };
        let prod = json!({"name": "prod", "approval": true});
        let gated = with(spec(&["a"], [config_map("settings", "1")]), json!({"rollout": {"stages": [prod]}}));
        let object = stage.object("web", gated);
        let approved = with(object.clone(), json!({"spec": {"approvals": ["x"]}}));
        let try_it = async || stage.kubectl_apply(&approved, &["--dry-run=server", &eve]).await.stderr;
        until("the policy", try_it, |refusal| refusal.contains("needs the verb `approve`")).await;
        stage.kubectl_apply(&object, &[&eve]).await.ok();

        patch(&eve, json!({"manifests": [config_map("settings", "2")], "rollout": {"stages": [with(prod.clone(), json!({"soak": "1s"}))]}})).await.ok();
        let waiting = until_awaiting(&stage, &object, "AwaitingApproval").await;
        let id = waiting["awaits"].as_str().unwrap();
        for bypass in [
            json!({"approvals": [id], "approvedBy": {id: "eve"}}),
            json!({"approvedBy": {id: "ada"}}),
            json!({"rollout": null}),
            json!({"rollout": {"stages": [{"name": "prod"}]}}),
            json!({"rollout": {"stages": [{"name": "first"}, prod]}}),
        ] {
            assert_contains(patch(&eve, bypass).await.refused(), "needs the verb `approve`");
        }
        assert_contains(stage.kubectl(&["delete", "fo/web", "-n", namespace, &eve]).await.refused(), "has a gate");
        assert_contains(stage.fleetsync(&["approve", id, "-n", namespace, &eve]).await.refused(), "ask an approver");
        assert_contains(
            patch(&ada, json!({"approvals": [id], "approvedBy": {id: "bob"}})).await.refused(),
            "must give ada",
        );

        stage.fleetsync(&["approve", id, "-n", namespace, &ada]).await.ok();
        stage.until_ready(&object).await;
        assert_contains(patch(&eve, json!({"approvedBy": {id: "eve"}})).await.refused(), "needs the verb");
        patch(&eve, json!({"approvals": null, "approvedBy": null})).await.ok();
        stage.until_ready(&object).await;
        let history = stage.fleetsync(&["history", "web", "-n", namespace]).await.ok();
        assert_eq!(
            Vec::from_iter(history.lines().last().unwrap().split_whitespace().take(2)),
            [id, "ada"],
            "{history}"
        );
        patch(&ada, json!({"rollout": null})).await.ok();

        let role = json!({"rules": [{"apiGroups": ["fleetsync.dev"], "resources": ["memberclusters"], "verbs": ["get", "patch"]}]});
        stage.hub().apply(&resource("rbac.authorization.k8s.io/v1", "ClusterRole", "members", role)).await;
        stage.hub().grant("eve", "members", None).await;
        let set_windows = async |windows: Value| {
            let patch = json!({"spec": {"windows": windows}}).to_string();
            stage.kubectl(&["patch", "membercluster/a", "--type=merge", "-p", &patch, &eve]).await
        };
        let window = json!([distant_window().0]);
        until("the role", async || set_windows(window.clone()).await, |output| output.success).await;
        assert_contains(set_windows(Value::Null).await.refused(), "this member has windows");
    });
}

#[test]
fn nothing_is_written_during_a_restore_and_its_end_first_shows_what_would_be() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (settings, a) = ("leader_election.enabled = true", stage.on("a"));
        let (operator, namespace) = (stage.operator(settings), &stage.namespace);
        let source = with(config_map("selected", "1"), json!({"metadata": {"labels": {"app": "web"}}}));
        stage.hub().apply(&source).await;
        let by_label = json!([{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"matchLabels": {"app": "web"}}}]);
        let object =
            stage.federate("web", with(spec(&["a"], [config_map("settings", "2")]), json!({"select": by_label}))).await;
        stage.until_ready(&object).await;
        assert_contains(stage.fleetsync(&["restore", "finish"]).await.refused(), "no restore is in progress");

        stage.fleetsync(&["restore", "begin"]).await.ok();
        let writes = a.audited();
        assert_contains(
            stage.fleetsync(&["wait", "web", "-n", namespace, "--timeout=1s"]).await.refused(),
            "being restored",
        );
        assert_contains(stage.fleetsync(&["status", "-A"]).await.stderr, "being restored");
        stage.hub().delete(&source).await;
        stage.edit(&object, json!({"manifests": [config_map("settings", "1"), config_map("old", "1")]})).await;
        // Neither the loss of the record nor a restart ends it.
        stage.kubectl(&["delete", "configmap/fleetsync-restore", "-n", "fleetsync-system", "--wait=false"]).await.ok();
        let dry_run = async || stage.fleetsync(&["restore", "finish", "--dry-run"]).await;
        until("the record", dry_run, |output| output.success).await;
        operator.end(Signal::TERM).await;
        let operator = stage.operator(settings);
        operator.until_metric("restoring", |restoring| restoring == 1.0).await;
        operator.until_metric("member_ready", |ready| ready == 1.0).await;
        operator.idle_a_while("a").await;

        let asked = stage.fleetsync(&["restore", "finish"]).await;
        for (change, name) in [("- delete", "selected"), ("+ create", "old"), ("~ update", "settings")] {
            assert_contains(&asked.stdout, &format!("{change} ConfigMap {namespace}/{name}"));
        }
        assert_contains(asked.refused(), "1 copies would be reverted, 1 made again and 1 deleted");
        assert_eq!(a.audited(), writes);
        stage.hub().apply(&source).await;
        stage.fleetsync(&["restore", "finish", "--yes"]).await.ok();
        stage.until_ready(&object).await;
        a.until_holds(&config_map("settings", "1")).await;
        assert_eq!(a.deleted(), [""; 0]);
    });
}

#[test]
fn the_end_of_a_restore_shows_a_member_that_would_return_to_its_stages_revision() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let _operator = stage.operator("leader_election.enabled = true");
        let object = stage
            .federate("web", with(spec(&["a"], [config_map("web", "7")]), json!({"rollout": {"maxUnavailable": 1}})))
            .await;
        stage.until_ready(&object).await;
        let gated = json!({"stages": [{"name": "prod", "approval": true}]});
        stage.edit(&object, json!({"manifests": [config_map("web", "8")], "rollout": gated})).await;
        let id = until_awaiting(&stage, &object, "AwaitingApproval").await["awaits"].take();
        let snapshot = stage.hub().get(&object).await["status"].take();
        stage.edit(&object, json!({"approvals": [id]})).await;
        stage.until_ready(&object).await;

        stage.fleetsync(&["restore", "begin"]).await.ok();
        let mut live = stage.hub().patch(&object, json!({"spec": {"approvals": null}})).await;
        live["status"] = snapshot;
        let file = stage.file(&[&live]);
        stage.kubectl(&["replace", "--subresource=status", "-f", &file]).await.ok();
        assert_contains(stage.fleetsync(&["restore", "finish", "--dry-run"]).await.ok(), r#"/data/key: "8" -> "7""#);
    });
}
