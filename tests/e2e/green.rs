//! Whatever says "fine" means that what the user last asked for is running.

use crate::support::*;

fn image_of(live: &Value) -> &str {
    live["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

fn staged(stages: Value) -> Value {
    json!({"rollout": {"stages": stages}})
}

/// c is the shared member with this label.
fn canary() -> Value {
    json!({"name": "canary", "selector": {"matchLabels": {"env": "test"}}})
}

async fn in_namespace(stage: &Stage, arguments: &[&str]) -> Output {
    stage.fleetsync(&[arguments, &["-n", &stage.namespace]].concat()).await
}

async fn until_revision_is_ready(stage: &Stage, object: &Value, after: &Value) -> Value {
    let is_there = |live: &Value| {
        verdict(live, "Ready") == "True/Available" && live["status"]["revision"] != after["status"]["revision"]
    };
    stage.hub().until(object, is_there).await
}

#[test]
fn wait_judges_what_is_selected_now_and_rollout_status_follows_every_member() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, operator) = (stage.hub(), stage.operator(""));
        stage.join("a").await;
        stage.join("b").await;
        let secret = |value| resource("v1", "Secret", "login", json!({"stringData": {"key": value}}));
        let selected = [hub.apply(&deployment("web", "app:1")).await, hub.apply(&secret("1")).await];
        let stages = json!([{"name": "canary", "selector": {"matchLabels": {"first": "yes"}}}, {"name": "prod", "approval": true}]);
        hub.patch(&stage.member("a"), json!({"metadata": {"labels": {"first": "yes"}}})).await;
        let plain =
            with(selecting(&["a", "b"], selected.iter().map(by_name).collect()), json!({"statusBack": "Status"}));
        let object = stage.federate("web", with(plain, staged(stages))).await;
        let approve = async || {
            let waiting = stage.until_verdict(&object, "False/AwaitingApproval").await;
            let id = waiting["status"]["rollout"]["awaits"].as_str().unwrap();
            assert_contains(
                in_namespace(&stage, &["approve", "prod"]).await.refused(),
                &format!("fleetsync approve {id}"),
            );
            in_namespace(&stage, &["approve", id]).await.ok();
        };
        approve().await;
        in_namespace(&stage, &["wait", "web"]).await.ok();

        // With the operator held still, the status can only speak of the past.
        for edit in [secret("2"), deployment("web", "app:2")] {
            in_namespace(&stage, &["wait", "web"]).await.ok();
            operator.signal(Signal::STOP);
            hub.apply(&edit).await;
            let early = in_namespace(&stage, &["wait", "web", "--timeout=0s"]).await;
            operator.signal(Signal::CONT);
            assert_contains(&early.stdout, "has not seen the latest change to what it selects");
            assert!(!early.success && !early.stdout.contains("is it running"));
        }
        let rollout_status =
            async |timeout| stage.kubectl(&["rollout", "status", "deploy/web", "-n", &stage.namespace, timeout]).await;
        stage.until_verdict(&object, "False/AwaitingApproval").await;
        operator.idle_a_while("b").await;
        assert_contains(rollout_status("--timeout=1s").await.refused(), "timed out");
        approve().await;
        rollout_status("--timeout=90s").await.ok();
        assert_eq!(image_of(&stage.on("b").get(&selected[0]).await), "app:2");

        stage.until_ready(&object).await;
        in_namespace(&stage, &["rollback", "web"]).await.ok();
        hub.until(&selected[0], |live| {
            live["status"]["observedGeneration"].as_i64() < live["metadata"]["generation"].as_i64()
        })
        .await;
    });
}

#[test]
fn diff_and_render_take_the_files_resources_in_place_of_the_hubs() {
    run(async {
        let stage = Stage::shared().await;
        let web = |image| with(deployment("web", image), json!({"metadata": {"namespace": stage.namespace}}));
        let object = stage.object("web", selecting(&["a"], json!([by_name(&web(""))])));
        let diff = async |manifests: &[&Value]| stage.fleetsync(&["diff", "-f", &stage.file(manifests)]).await;
        assert_contains(diff(&[&web("app:1"), &object]).await.stdout, "+ create Deployment");
        stage.kubectl_apply(&web("app:1"), &[]).await.ok();
        stage.hub().apply(&object).await;
        stage.until_ready(&object).await;
        assert_eq!(diff(&[&web("app:1"), &object]).await.ok(), "");
        for manifests in [&[&web("app:2"), &object][..], &[&web("app:2")]] {
            let changed = diff(manifests).await;
            assert_contains(&changed.stdout, r#"/image: "app:1" -> "app:2""#);
            assert_eq!(changed.code, Some(1));
        }
        let member = stage.hub().get(&stage.member("a")).await;
        assert_contains(
            stage.fleetsync(&["render", "-f", &stage.file(&[&web("app:2"), &object, &member])]).await.ok(),
            "app:2",
        );
        assert_contains(
            stage.fleetsync(&["render", "-f", &stage.file(&[&object, &member])]).await.refused(),
            "is not in the files",
        );
    });
}

#[test]
fn diff_exits_with_2_for_a_change_that_would_not_arrive() {
    run(async {
        let stage = Stage::shared().await;
        stage.on("b").create_namespace().await;
        stage.on("b").apply(&config_map("foreign", "1")).await;
        let plain = || spec(&["b"], [config_map("web", "1")]);
        for (spec, code, says) in [
            (plain(), 1, "+ create"),
            (spec(&["b"], [config_map("Not_A_Name", "1")]), 2, "ApplyRejected"),
            (spec(&["b"], [config_map("foreign", "1")]), 2, "Conflict"),
            (
                with(plain(), json!({"overrides": [{"merge": {"data": {"a": "${cluster.values.domain}"}}}]})),
                2,
                "is not set",
            ),
            (spec(&["b", "typo"], [config_map("web", "1")]), 2, "not members: typo"),
        ] {
            let found = stage.fleetsync(&["diff", "-f", &stage.file(&[&stage.object("web", spec)])]).await;
            assert_contains(&found.stdout, says);
            assert_eq!(found.code, Some(code), "{found:?}");
        }
    });
}

#[test]
fn a_pin_is_named_everywhere_and_an_edit_that_it_holds_back_is_not_ready() {
    run(async {
        let stage = Stage::shared().await;
        let version = |value| {
            stage.object(
                "web",
                with(spec(&["a"], [config_map("web", value)]), json!({"rollout": {"maxUnavailable": 1}})),
            )
        };
        let (object, mut live) = (version("1"), Value::Null);
        for value in ["1", "2"] {
            stage.kubectl_apply(&version(value), &[]).await.ok();
            live = until_revision_is_ready(&stage, &object, &live).await;
        }
        in_namespace(&stage, &["rollback", "web"]).await.ok();
        let pinned = until_revision_is_ready(&stage, &object, &live).await;
        let pin = pinned["spec"]["rollout"]["pin"].as_str().unwrap();
        let words = format!("pinned to revision {pin}");
        assert_contains(condition(&pinned, "Ready"), &words);
        for command in [&["wait", "web"][..], &["status"], &["status", "web"]] {
            assert_contains(in_namespace(&stage, command).await.ok(), &words);
        }
        assert_contains(stage.kubectl(&["get", "fo", "-o=wide", "-n", &stage.namespace]).await.ok(), &words);
        let grid =
            fetch_json(stage.shared_operator().ui_port, &format!("/page/grid?object={}/", stage.namespace)).await;
        assert_eq!(grid["rows"]["items"][0]["pin"], pin);
        assert_contains(in_namespace(&stage, &["history", "web"]).await.ok(), "RolledBack");

        let promised = stage.fleetsync(&["diff", "-f", &stage.file(&[&version("3")])]).await;
        assert!(
            promised.stdout.contains(&words) && !promised.stdout.contains("update") && !promised.success,
            "{promised:?}"
        );
        stage.kubectl_apply(&version("3"), &[]).await.ok();
        assert_contains(in_namespace(&stage, &["wait", "web"]).await.refused(), "rollback --undo");
        assert_contains(stage.kubectl(&["get", "fo", "-n", &stage.namespace]).await.ok(), "Pinned");
        in_namespace(&stage, &["rollback", "web", "--undo"]).await.ok();
        in_namespace(&stage, &["wait", "web"]).await.ok();
        assert_eq!(stage.on("a").get(&config_map("web", "")).await["data"]["key"], "3");
    });
}

#[test]
fn a_stage_that_ran_no_pod_or_has_no_cluster_opens_nothing_and_stalls() {
    run(async {
        let stage = Stage::shared().await;
        let web = |image| with(deployment("web", image), json!({"spec": {"replicas": 4}}));
        let weights = json!([{"selector": {"matchLabels": {"env": "test"}}, "weight": 1}, {"weight": 99}]);
        let divided = with(spec(&["a", "c"], [web("app")]), json!({"placement": {"divideReplicas": weights}}));
        let object = stage.federate("web", with(divided, staged(json!([canary()])))).await;
        let first = stage.until_verdict(&object, "False/StageUntested").await;
        in_namespace(&stage, &["approve", first["status"]["rollout"]["awaits"].as_str().unwrap()]).await.ok();
        stage.until_ready(&object).await;

        stage.edit(&object, json!({"manifests": [web("broken")]})).await;
        let stalled = stage.until_verdict(&object, "False/StageUntested").await;
        assert_contains(condition(&stalled, "Stalled"), "stage canary ran no pod");
        assert_eq!(image_of(&stage.on("a").get(&web("")).await), "app");
        let pods = stage.kubectl(&["get", "pods", "--context=a", "-n", &stage.namespace]).await.ok();
        assert_eq!(pods.matches(" 1/1 ").count(), 4, "{pods}");

        let other =
            stage.federate("other", with(spec(&["a"], [config_map("other", "1")]), staged(json!([canary()])))).await;
        let empty = stage.hub().until(&other, |live| verdict(live, "Stalled") == "True/StageUntested").await;
        assert_contains(condition(&empty, "Stalled"), "correct its selector");
    });
}

#[test]
fn a_rollback_brings_back_the_secret_of_its_revision_or_changes_nothing() {
    run(async {
        let stage = Stage::shared().await;
        let (hub, a) = (stage.hub(), stage.on("a"));
        let secret = |name| resource("v1", "Secret", name, json!({"data": {"key": "eA=="}}));
        let web = |name| {
            let mut web = deployment("web", "app");
            web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": name}}]);
            web
        };
        for manifest in [secret("old"), secret("new"), web("old")] {
            hub.apply(&manifest).await;
        }
        let entry = with(by_name(&web("")), json!({"withDependencies": true}));
        let object = stage
            .federate("web", with(selecting(&["a"], json!([entry])), json!({"rollout": {"maxUnavailable": 1}})))
            .await;
        let first = stage.until_ready(&object).await;
        hub.apply(&web("new")).await;
        let is_gone = |live: &Value| {
            verdict(live, "Ready") == "True/Available" && !names(&live["status"]["inventory"]).contains(&"old")
        };
        hub.until(&object, is_gone).await;

        hub.delete(&secret("old")).await;
        assert_contains(
            in_namespace(&stage, &["rollback", "web"]).await.refused(),
            "/old, which is no longer on the hub",
        );
        assert_eq!(hub.get(&object).await["spec"]["rollout"]["pin"], Value::Null);
        let writes = a.audited();
        stage.edit(&object, json!({"rollout": {"pin": first["status"]["revision"]}})).await;
        stage.until_verdict(&object, "False/RevisionUnavailable").await;
        assert_eq!(a.audited(), writes);

        hub.apply(&secret("old")).await;
        a.until_holds(&secret("old")).await;
        stage.until_ready(&object).await;
        assert_contains(&a.get(&web("")).await["spec"], r#""name":"old""#);
    });
}

#[test]
fn an_edit_is_not_ready_with_a_selection_that_is_older_than_the_edit() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, start) = stage.operator_behind_relay().await;
        stage.join("a").await;
        let _operator = start("");
        let source = config_map("web", "old");
        stage.hub().apply(&source).await;
        let object = stage.federate("web", selecting(&["a"], json!([by_name(&source)]))).await;
        stage.until_ready(&object).await;

        hub.deafen_open_watches("/configmaps");
        stage.hub().apply(&config_map("web", "new")).await;
        stage.edit(&object, json!({"overrides": [{"merge": {"data": {"edited": "yes"}}}]})).await;
        stage.until_ready(&object).await;
        assert_eq!(stage.on("a").get(&source).await["data"], json!({"key": "new", "edited": "yes"}));

        stage.join("b").await;
        hub.deafen_open_watches("/configmaps");
        stage.hub().apply(&config_map("web", "newer")).await;
        stage.edit(&object, json!({"placement": {"clusters": ["a", "b"]}})).await;
        stage.until_ready(&object).await;
        assert_eq!(stage.on("b").get(&source).await["data"]["key"], "newer");
    });
}

#[test]
fn a_custom_resource_is_not_available_before_its_controller_has_spoken_or_the_wait_is_over() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, group, operator) = (stage.on("a"), stage.group(), stage.operator("members.first_status_wait = '1h'"));
        stage.join("a").await;
        a.install(&widget_crd(&group, "v1", &[])).await;
        let named = |name| with(widget(&group, "v1", json!({})), json!({"metadata": {"name": name}}));
        let object = stage.federate("web", spec(&["a"], [named("watched")])).await;
        assert_contains(
            condition(&stage.until_verdict(&object, "False/NotAvailable").await, "Ready"),
            "not given it a status",
        );
        a.set_status(&named("watched"), json!({"conditions": [{"type": "Reconciling", "status": "True"}]})).await;
        stage.hub().until(&object, |live| condition(live, "Ready").to_string().contains("Reconciling is True")).await;
        a.set_status(&named("watched"), json!({"conditions": []})).await;
        stage.until_ready(&object).await;

        operator.end(Signal::KILL).await;
        let _operator = stage.operator("members.first_status_wait = '1s'");
        stage.until_ready(&stage.federate("other", spec(&["a"], [named("ignored")])).await).await;
    });
}

#[test]
fn ready_is_withdrawn_at_once_when_a_member_changes_and_the_commands_show_how_members_stand() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, _operator) =
            (stage.hub(), stage.join_behind_relay("a").await, stage.operator("hub.status_delay = '1h'"));
        hub.patch(&stage.member("a"), json!({"spec": {"values": {"v": "1"}}})).await;
        let overrides = json!({"overrides": [{"merge": {"data": {"key": "${cluster.values.v}"}}}]});
        let object = stage.federate("web", with(spec(&["a"], [config_map("web", "")]), overrides)).await;
        stage.until_ready(&object).await;
        a.on(Seen::is_write, Action::Answer(500));
        hub.patch(&stage.member("a"), json!({"spec": {"values": {"v": "2"}}})).await;
        hub.until(&object, |live| condition(live, "Ready")["status"] != "True").await;

        hub.patch(&stage.member("a"), json!({"spec": {"taints": [{"key": "repairs", "effect": "NoSchedule"}]}})).await;
        assert_contains(stage.fleetsync(&["status"]).await.ok(), "tainted repairs:NoSchedule");
        assert_contains(stage.kubectl(&["get", "members"]).await.ok(), "repairs");

        hub.apply(&resource("v1", "ServiceAccount", "viewer", json!({}))).await;
        let rules = json!({"rules": [{"apiGroups": ["fleetsync.dev"], "resources": ["*"], "verbs": ["get", "list"]}]});
        hub.apply(&resource("rbac.authorization.k8s.io/v1", "ClusterRole", "fleet-viewer", rules)).await;
        for role in ["fleet-viewer", "view"] {
            hub.grant(&format!("system:serviceaccount:{}:viewer", stage.namespace), role, None).await;
        }
        let viewer =
            stage.save("viewer", stage.kubeconfig_as("hub", &stage.namespace, "viewer").await).display().to_string();
        let settings = stage.save("settings.toml", "hub.id = 'any'").display().to_string();
        let why = in_namespace(&stage, &["why", "web", "--cluster=a", "--kubeconfig", &viewer, "--config", &settings])
            .await
            .ok();
        assert!(why.contains(":viewer\" cannot get") && !why.contains("the operator may not"), "{why}");
    });
}
