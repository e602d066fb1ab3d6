//! `spec.rollout`.

use k8s_openapi::jiff::Timestamp;

use crate::support::*;

/// A canary stage and then the rest, one cluster at a time.
fn staged(clusters: &[&str], manifest: Value, canary: Value, prod: Value) -> Value {
    let canary = with(json!({"name": "canary", "selector": {"matchLabels": {"stage": "canary"}}}), canary);
    let rollout = json!({"maxUnavailable": 1, "stages": [canary, with(json!({"name": "prod"}), prod)]});
    with(spec(clusters, [manifest]), json!({"rollout": rollout}))
}

/// A hub of its own, on which `a` is the canary.
async fn fleet(members: &[&str]) -> Stage {
    let stage = Stage::own_hub().await;
    for name in members {
        stage.join(name).await;
    }
    stage.hub().patch(&stage.member("a"), json!({"metadata": {"labels": {"stage": "canary"}}})).await;
    stage
}

/// Returns the progress of the object's present spec.
async fn until_phase(stage: &Stage, object: &Value, phase: &str) -> Value {
    let is_there = |live: &Value| {
        live["status"]["observedGeneration"] == live["metadata"]["generation"]
            && live["status"]["rollout"]["phase"] == phase
    };
    stage.hub().until(object, is_there).await["status"]["rollout"].take()
}

async fn revisions(stage: &Stage) -> usize {
    let list = stage.hub().cluster.get("/api/v1/secrets?labelSelector=fleetsync.dev/revision").await.unwrap();
    list["items"].as_array().unwrap().len()
}

#[test]
fn a_waiting_stage_keeps_its_revision_through_drift_joins_edits_and_restarts() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (operator, settings) = (stage.operator(""), |value| config_map("settings", value));
        let mut first = staged(&[], settings("1"), json!({}), json!({"approval": true}));
        first["placement"] = json!({"all": true});
        let object = stage.federate("web", first).await;
        let approve = async |progress: Value| {
            stage
                .fleetsync(&["approve", progress["awaits"].as_str().unwrap(), "web", "-n", &stage.namespace])
                .await
                .ok()
        };
        approve(until_phase(&stage, &object, "AwaitingApproval").await).await;
        stage.until_ready(&object).await;

        stage.edit(&object, json!({"manifests": [settings("2")]})).await;
        let second = until_phase(&stage, &object, "AwaitingApproval").await;
        stage.on("a").until_holds(&settings("2")).await;
        operator.end(Signal::KILL).await;
        stage.on("b").delete(&settings("")).await;
        stage.join("c").await;
        let operator = stage.operator("");
        for name in ["b", "c"] {
            stage.on(name).until_holds(&settings("1")).await;
        }
        assert_contains(
            stage.fleetsync(&["status", "web", "-n", &stage.namespace]).await.ok(),
            second["awaits"].as_str().unwrap(),
        );

        // An approval of the superseded revision opens nothing.
        stage.edit(&object, json!({"manifests": [settings("3")], "approvals": [second["awaits"]]})).await;
        let third = until_phase(&stage, &object, "AwaitingApproval").await;
        operator.idle_a_while("b").await;
        assert_eq!(stage.on("b").get(&settings("")).await["data"], settings("1")["data"]);
        approve(third).await;
        stage.until_ready(&object).await;
        stage.on("c").until_holds(&settings("3")).await;
        stage.event(&object, "StagePassed").await;
    });
}

#[test]
fn a_canary_passes_only_on_the_health_of_the_generation_that_it_was_given() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (operator, group) = (stage.operator(""), stage.group());
        let sized = |size| widget(&group, "v1", json!({"size": size}));
        for name in ["a", "b"] {
            stage.on(name).apply(&widget_crd(&group, "v1", &["size"])).await;
        }
        let object = stage.federate("web", staged(&["a", "b"], sized("1"), json!({}), json!({}))).await;
        stage.until_ready(&object).await;
        let seen =
            |generation| json!({"observedGeneration": generation, "conditions": [{"type": "Ready", "status": "True"}]});
        stage.on("a").set_status(&sized(""), seen(1)).await;

        stage.edit(&object, json!({"manifests": [sized("2")]})).await;
        stage.on("a").until(&sized(""), |live| live["spec"]["size"] == "2").await;
        until_phase(&stage, &object, "Progressing").await;
        operator.idle_a_while("b").await;
        assert_eq!(stage.on("b").get(&sized("")).await["spec"]["size"], "1");
        stage.on("a").set_status(&sized(""), seen(2)).await;
        stage.on("b").until(&sized(""), |live| live["spec"]["size"] == "2").await;
    });
}

#[test]
fn a_bad_revision_stops_at_one_cluster_and_its_fix_passes_a_member_that_is_away() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (relay, operator, web) =
            (stage.join_behind_relay("c").await, stage.operator(""), |image| deployment("web", image));
        let rollout = json!({"rollout": {"maxUnavailable": 1, "stages": [{"name": "canary", "selector": {"matchLabels": {"stage": "canary"}}}]}});
        let object = stage.federate("web", with(spec(&["a", "b", "c"], [web("app:1")]), rollout)).await;
        stage.until_ready(&object).await;
        let image = |live: &Value| live["spec"]["template"]["spec"]["containers"][0]["image"].clone();

        stage.edit(&object, json!({"manifests": [web("broken")], "rollout": {"timeout": "2s"}})).await;
        assert_eq!(until_phase(&stage, &object, "Halted").await["failure"]["cluster"], "a");
        operator.idle_a_while("b").await;
        for (name, expected) in [("a", "broken"), ("b", "app:1"), ("c", "app:1")] {
            assert_eq!(image(&stage.on(name).get(&web("")).await), expected);
        }

        relay.on(|_| true, Action::Answer(503));
        stage.hub().until(&stage.member("c"), |member| condition(member, "Ready")["status"] == "False").await;
        stage.edit(&object, json!({"manifests": [web("app:2")], "rollout": {"timeout": "10m"}})).await;
        stage.on("b").until(&web(""), |live| image(live) == "app:2").await;
        relay.heal();
        stage.on("c").until(&web(""), |live| image(live) == "app:2").await;
        stage.until_ready(&object).await;
    });
}

#[test]
fn a_failed_canary_is_rolled_back_once_and_the_rest_are_never_touched() {
    run(async {
        let stage = fleet(&["a"]).await;
        let (relay, operator) = (stage.join_behind_relay("b").await, stage.operator(""));
        let object = stage.federate("web", staged(&["a", "b"], deployment("web", "app:1"), json!({}), json!({}))).await;
        let good = stage.until_ready(&object).await["status"]["revision"].take();
        let writes = relay.writes().len();

        let rollout = json!({"timeout": "2s", "onFailure": "Rollback"});
        stage.edit(&object, json!({"manifests": [deployment("web", "broken")], "rollout": rollout})).await;
        let failed = stage.until_verdict(&object, "False/RolledBack").await;
        let progress = &failed["status"]["rollout"];
        assert_eq!((&progress["lastGood"], &progress["failure"]["cluster"]), (&good, &json!("a")));
        assert_eq!(failed["spec"]["manifests"][0], deployment("web", "broken"));
        let is_back = |live: &Value| live["spec"]["template"]["spec"]["containers"][0]["image"] == "app:1";
        let generation = stage.on("a").until(&deployment("web", ""), is_back).await["metadata"]["generation"].take();

        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.idle_a_while("a").await;
        assert_eq!(stage.on("a").get(&deployment("web", "")).await["metadata"]["generation"], generation);
        assert_eq!(relay.writes().len(), writes);
    });
}

#[test]
fn an_edit_that_changes_no_content_does_not_restart_the_soak_of_a_selection() {
    run(async {
        let stage = Stage::shared().await;
        let (hub, source) = (stage.hub(), config_map("web", "1"));
        hub.apply(&source).await;
        let rollout = json!({"rollout": {"stages": [{"name": "all", "soak": "1h"}]}});
        let object = stage.federate("web", with(selecting(&["a"], json!([by_name(&source)])), rollout)).await;
        let since = until_phase(&stage, &object, "Soaking").await["soakingSince"].take();
        // Times are whole seconds, so a soak that began again at once could look the same.
        let began: Timestamp = since.as_str().unwrap().parse().unwrap();
        hub.until(&object, |_| Timestamp::now().as_second() > began.as_second()).await;

        stage.edit(&object, json!({"rollout": {"maxUnavailable": 2}})).await;
        assert_eq!(until_phase(&stage, &object, "Soaking").await["soakingSince"], since);
    });
}

#[test]
fn a_soak_is_neither_skipped_nor_restarted_by_a_kill() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (operator, settings) = (stage.operator(""), config_map("settings", "1"));
        let object =
            stage.federate("web", staged(&["a", "b"], settings.clone(), json!({"soak": "1h"}), json!({}))).await;
        let since = until_phase(&stage, &object, "Soaking").await["soakingSince"].take();
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.idle_a_while("b").await;
        assert_eq!(until_phase(&stage, &object, "Soaking").await["soakingSince"], since);
        assert_eq!(stage.on("b").get(&settings).await, Value::Null);

        // The hour passes while no operator runs.
        operator.end(Signal::KILL).await;
        let mut status = stage.hub().get(&object).await["status"].take();
        status["rollout"]["soakingSince"] = "2020-01-01T00:00:00Z".into();
        stage.hub().set_status(&object, status).await;
        let _operator = stage.operator("");
        stage.until_ready(&object).await;
    });
}

#[test]
fn history_is_trimmed_can_be_returned_to_and_goes_with_its_object() {
    run(async {
        let stage = fleet(&["a"]).await;
        let (_operator, settings) = (stage.operator(""), |n: u32| config_map("settings", &n.to_string()));
        let object =
            stage.federate("web", with(spec(&["a"], [settings(0)]), json!({"rollout": {"maxUnavailable": 1}}))).await;
        let mut seen = Vec::new();
        for n in 0..13 {
            stage.edit(&object, json!({"manifests": [settings(n)]})).await;
            seen.push(until_phase(&stage, &object, "Complete").await["target"].as_str().unwrap().to_owned());
        }
        until("ten revisions", async || revisions(&stage).await, |count| *count == 10).await;
        let command = async |words: &[&str]| stage.fleetsync(&[words, &["-n", &stage.namespace]].concat()).await;
        assert_eq!(command(&["history", "web"]).await.ok().lines().count(), 11);
        assert_contains(command(&["history", "web", &seen[5]]).await.ok(), r#""5" -> "12""#);
        assert_contains(command(&["rollback", "web", "--to", &seen[0]]).await.refused(), "no such revision");

        command(&["rollback", "web"]).await.ok();
        stage.on("a").until_holds(&settings(11)).await;
        until_phase(&stage, &object, "Complete").await;
        command(&["rollback", "web"]).await.ok();
        stage.on("a").until_holds(&settings(10)).await;
        command(&["rollback", "web", "--undo"]).await.ok();
        stage.on("a").until_holds(&settings(12)).await;
        stage.remove(&object).await;
        assert_eq!(revisions(&stage).await, 0);
    });
}

#[test]
fn hub_writes_follow_the_batches_and_not_the_clusters() {
    run(async {
        let stage = fleet(&["a", "b", "c"]).await;
        let (hub, start) = stage.operator_behind_relay().await;
        let _operator = start("hub.status_delay = '1h'");
        let mut counts = Vec::new();
        for (name, clusters, batch) in
            [("one", &["a"][..], 1), ("wide", &["a", "b", "c"], 3), ("narrow", &["a", "b", "c"], 1)]
        {
            let rollout = json!({"rollout": {"maxUnavailable": batch}});
            let object = stage.federate(name, with(spec(clusters, [config_map(name, "1")]), rollout)).await;
            stage.until_ready(&object).await;
            let writes = || hub.writes().iter().filter(|seen| seen.uri.contains(&format!("/{name}/status"))).count();
            let before = writes();
            stage.edit(&object, json!({"manifests": [config_map(name, "2")]})).await;
            stage.until_ready(&object).await;
            counts.push(writes() - before);
        }
        assert_eq!(counts, [2, 2, 4]);
    });
}

#[test]
fn a_copy_that_is_handed_to_a_rollout_stays_where_its_stage_has_not_started() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (operator, own, moved) = (stage.operator(""), config_map("own", "1"), config_map("moved", "1"));
        let heir = stage.federate("heir", staged(&["a", "b"], own.clone(), json!({}), json!({}))).await;
        let former = stage.federate("former", spec(&["a", "b"], [moved.clone()])).await;
        stage.until_ready(&heir).await;
        stage.until_ready(&former).await;
        let copy = stage.on("b").get(&moved).await;

        let rollout = staged(&[], own.clone(), json!({}), json!({"approval": true}))["rollout"].take();
        stage.edit(&heir, json!({"manifests": [own, moved], "rollout": rollout})).await;
        stage.hub().until(&heir, |live| names(&live["status"]["inventory"]).contains(&"moved")).await;
        stage.remove(&former).await;
        until_phase(&stage, &heir, "AwaitingApproval").await;
        operator.idle_a_while("b").await;
        assert_eq!(uid(&stage.on("b").get(&moved).await), uid(&copy));
    });
}

#[test]
fn the_brake_sees_a_removal_in_the_first_stage() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (operator, old) = (stage.operator("brake = {deletions = true, grace = '1h'}"), config_map("old", "1"));
        let object = stage.federate("web", staged(&["a", "b"], old.clone(), json!({}), json!({}))).await;
        stage.until_ready(&object).await;
        stage.edit(&object, json!({"manifests": [config_map("new", "1")]})).await;
        stage.hub().until(&object, |live| live["status"]["evictions"][0]["cluster"] == "a").await;
        operator.idle_a_while("a").await;
        assert_eq!(stage.on("a").get(&old).await["data"], old["data"]);
    });
}

#[test]
fn a_rollout_divides_replicas_waits_for_a_dependency_and_stands_still_while_suspended() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (operator, a, b) = (stage.operator(""), stage.on("a"), stage.on("b"));
        let web = |replicas: u32| with(deployment("web", "app"), json!({"spec": {"replicas": replicas}}));
        let database = stage.federate("database", spec(&["a"], [config_map("database", "1")])).await;
        let more = json!({"placement": {"divideReplicas": [{"weight": 1}]}, "dependsOn": [{"name": "database"}]});
        let object = stage.federate("web", with(staged(&["a", "b"], web(2), json!({}), json!({})), more)).await;
        stage
            .hub()
            .until(&object, |live| {
                entry(live, "b")["reason"] == "WaitingForDependency" && entry(live, "a")["state"] == "Available"
            })
            .await;
        assert_eq!(b.get(&web(0)).await, Value::Null);
        stage.edit(&database, json!({"placement": {"clusters": ["a", "b"]}})).await;
        stage.until_ready(&object).await;

        let gated = staged(&[], web(4), json!({}), json!({"approval": true}))["rollout"].take();
        stage.edit(&object, json!({"manifests": [web(4)], "rollout": gated})).await;
        let awaits = until_phase(&stage, &object, "AwaitingApproval").await["awaits"].take();
        let shares = async || [a.get(&web(0)).await, b.get(&web(0)).await].map(|live| live["spec"]["replicas"].clone());
        assert_eq!(shares().await, [2, 1]);
        let browser = Browser::open(&operator.url()).await;
        browser.until_text("#grid .standing", "canary ✓ → prod 0/1").await;
        drop(browser);

        stage.edit(&object, json!({"suspend": true, "approvals": [awaits]})).await;
        stage.until_verdict(&object, "False/Suspended").await;
        operator.idle_a_while("b").await;
        assert_eq!(shares().await, [2, 1]);
        stage.edit(&object, json!({"suspend": false})).await;
        stage.until_ready(&object).await;
        assert_eq!(shares().await, [2, 2]);
    });
}

#[test]
fn selected_content_is_frozen_in_parts_and_a_secret_outlasts_the_revision_that_names_it() {
    run(async {
        let stage = fleet(&["a", "b"]).await;
        let (operator, hub, a, b) = (stage.operator("log.level = 'info'"), stage.hub(), stage.on("a"), stage.on("b"));
        let mut random = fastrand::Rng::with_seed(1);
        let mut large = |name| config_map(name, &String::from_iter((0..700_000).map(|_| random.alphanumeric())));
        let secret = resource("v1", "Secret", "token", json!({"data": {"key": "MQ=="}}));
        let sources = [large("first"), large("second"), secret.clone()];
        for source in &sources {
            hub.apply(source).await;
        }
        let select = |count: usize| Value::from_iter(sources[..count].iter().map(by_name));
        let object = stage
            .federate("web", with(selecting(&["a", "b"], select(3)), json!({"rollout": {"maxUnavailable": 1}})))
            .await;
        stage.until_ready(&object).await;
        assert_eq!(revisions(&stage).await, 2);

        let gated = staged(&[], json!({}), json!({}), json!({"approval": true}))["rollout"].take();
        stage.edit(&object, json!({"rollout": gated, "select": select(2)})).await;
        hub.apply(&config_map("first", "2")).await;
        a.until_holds(&config_map("first", "2")).await;
        let awaits = until_phase(&stage, &object, "AwaitingApproval").await["awaits"].take();
        operator.end(Signal::KILL).await;
        b.delete(&sources[0]).await;
        let _operator = stage.operator("log.level = 'info'");
        b.until_holds(&sources[0]).await;
        assert_eq!((a.deleted().len(), b.deleted().len()), (0, 0));

        stage.edit(&object, json!({"approvals": [awaits]})).await;
        for member in [a, b] {
            member.until_gone(&secret).await;
        }
    });
}

#[test]
fn a_closed_member_is_passed_over_and_one_that_is_selected_again_keeps_its_revision() {
    run(async {
        let stage = fleet(&["a", "b", "c"]).await;
        for name in ["a", "b"] {
            stage.edit(&stage.member(name), json!({"allowedNamespaces": {"names": [stage.namespace]}})).await;
            stage.on(name).create_namespace().await;
            let account = format!("system:serviceaccount:{}:fleetsync", stage.namespace);
            stage.on(name).grant(&account, "edit", Some(&stage.namespace)).await;
        }
        let (operator, settings) =
            (stage.operator("tenancy.enforce = true\nbrake.grace = '1h'"), |value| config_map("settings", value));
        let object = stage.federate("web", staged(&["a", "b", "c"], settings("1"), json!({}), json!({}))).await;
        let good = until_phase(&stage, &object, "Complete").await["target"].take();

        stage.edit(&object, staged(&["a"], settings("2"), json!({"soak": "1h"}), json!({"approval": true}))).await;
        stage.on("a").until_holds(&settings("2")).await;
        stage.edit(&object, json!({"placement": {"clusters": ["a", "b"]}})).await;
        stage
            .hub()
            .until(&object, |live| live["status"]["rollout"]["assigned"][good.as_str().unwrap()] == json!(["b"]))
            .await;
        operator.idle_a_while("b").await;
        assert_eq!((stage.on("b").audited().len(), stage.on("c").audited().len()), (1, 0));
    });
}
