//! Deletion that ends, and leaves nothing unaccounted for.

use std::collections::BTreeSet;

use tokio::sync::watch;

use crate::support::*;

#[test]
fn the_inventory_shrinks_as_copies_go_and_the_finalizer_goes_last() {
    run(async {
        let stage = Stage::shared().await;
        let (a, slow) = (stage.on("a"), config_map("slow", "1"));
        let object = stage.federate("web", spec(&["a", "b"], [slow.clone(), config_map("quick", "1")])).await;
        stage.until_ready(&object).await;
        a.patch(&slow, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;

        stage.hub().delete(&object).await;
        let live = stage
            .hub()
            .until(&object, |live| {
                names(&live["status"]["inventory"]) == ["slow"] && names(&live["status"]["clusters"]) == ["a"]
            })
            .await;
        assert_eq!(
            (verdict(&live, "Ready"), &entry(&live, "a")["state"]),
            ("False/Deleting".into(), &json!("Removing"))
        );
        assert_contains(condition(&live, "Ready"), "example.com/hold");
        assert_eq!(a.get(&slow).await["metadata"]["finalizers"], json!(["example.com/hold"]));
        a.patch(&slow, json!({"metadata": {"finalizers": null}})).await;
        stage.hub().until_gone(&object).await;
    });
}

#[test]
fn a_controller_outlasts_its_resources_and_a_namespace_outlasts_what_is_kept_in_it() {
    run(async {
        let stage = Stage::shared().await;
        let (a, group) = (stage.on("a"), stage.group());
        let mut inside = [widget(&group, "v1", json!({})), deployment("controller", "app"), config_map("kept", "1")];
        inside.iter_mut().for_each(|manifest| manifest["metadata"]["namespace"] = json!(stage.namespace));
        let [custom, controller, kept] = &inside;
        let mut wanted = spec(&["a"], inside.iter().cloned().chain([a.namespace(), widget_crd(&group, "v1", &[])]));
        wanted["deletion"] = json!({"keep": [{"name": "kept"}], "alsoDelete": [{"kind": "Namespace"}]});
        let object = stage.federate_cluster_wide(wanted).await;
        stage.until_ready(&object).await;
        a.patch(custom, json!({"metadata": {"finalizers": ["example.com/cleanup"]}})).await;

        stage.hub().delete(&object).await;
        stage.hub().until(&object, |live| entry(live, "a")["reason"] == "RemovalPending").await;
        assert!(!uid(&a.get(controller).await).is_empty());
        a.patch(custom, json!({"metadata": {"finalizers": null}})).await;
        stage.hub().until_gone(&object).await;
        assert_eq!((a.get(controller).await, &a.get(kept).await["data"]), (Value::Null, &kept["data"]));
        assert_eq!(a.get(&a.namespace()).await["status"]["phase"], "Active");
    });
}

#[test]
fn a_renamed_workload_is_pruned_only_once_its_replacement_works() {
    run(async {
        let stage = Stage::shared().await;
        let (a, old) = (stage.on("a"), deployment("old", "app"));
        let object = stage.federate("web", spec(&["a"], [old.clone()])).await;
        stage.until_ready(&object).await;
        stage.edit(&object, json!({"manifests": [deployment("new", "broken")]})).await;
        assert_contains(condition(&stage.until_verdict(&object, "False/RemovalPending").await, "Ready"), "/new works");
        assert_eq!(a.get(&old).await["status"]["availableReplicas"], 1);
        stage.edit(&object, json!({"manifests": [deployment("new", "app")]})).await;
        a.until_gone(&old).await;
    });
}

#[test]
fn orphaning_ends_a_deletion_that_the_member_keeps_failing() {
    run(async {
        let stage = Stage::own_hub().await;
        let relay = stage.join_behind_relay("a").await;
        let _operator = stage.operator("");
        let object = stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await;
        stage.until_ready(&object).await;
        relay.on(|seen| seen.is_write(), Action::Answer(500));
        stage.hub().delete(&object).await;
        stage.hub().until(&object, |live| entry(live, "a")["reason"] == "MemberError").await;
        stage.edit(&object, json!({"deletion": {"policy": "Orphan"}})).await;
        stage.hub().until_gone(&object).await;
        assert_contains(stage.event(&object, "Abandoned").await, "/settings on a");
    });
}

#[test]
fn orphaning_strips_our_marks_and_nothing_else() {
    run(async {
        let stage = Stage::shared().await;
        let (a, mut web) = (stage.on("a"), deployment("web", "web:1"));
        web["metadata"]["labels"] = json!({"team": "shop"});
        let mut wanted = spec(&["a"], [web.clone()]);
        wanted["deletion"] = json!({"policy": "Orphan"});
        let object = stage.federate("web", wanted).await;
        stage.until_ready(&object).await;
        let before = a.get(&web).await;

        stage.remove(&object).await;
        let after = a.get(&web).await;
        assert_eq!((uid(&after), &after["spec"]), (uid(&before), &before["spec"]));
        assert_eq!(after["metadata"]["labels"], json!({"team": "shop"}));
        assert!(!after["metadata"]["annotations"].to_string().contains("fleetsync"));
    });
}

#[test]
fn a_dead_member_blocks_only_what_reached_it_and_can_be_abandoned() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, b) = (stage.hub(), stage.on("a"), stage.on("b"));
        stage.join("a").await;
        let relay = stage.join_behind_relay("b").await;
        let _operator = stage.operator("");
        let place =
            async |name: &str, clusters: &[&str]| stage.federate(name, spec(clusters, [config_map(name, "1")])).await;
        let [only_a, orphaned, left] =
            [place("only-a", &["a"]).await, place("orphaned", &["a", "b"]).await, place("left", &["a", "b"]).await];
        for object in [&only_a, &orphaned, &left] {
            stage.until_ready(object).await;
        }

        drop(relay);
        let since = condition(&stage.until_verdict(&stage.member("b"), "False/Unreachable").await, "Ready")["lastTransitionTime"].clone();
        let late = place("late", &["a", "b"]).await;
        stage.until_verdict(&late, "Unknown/Unreachable").await;
        for object in [&orphaned, &left] {
            hub.delete(object).await;
        }
        stage.remove(&only_a).await;
        stage.remove(&late).await;
        for object in [&orphaned, &left] {
            let live = hub.until(object, |live| names(&live["status"]["clusters"]) == ["b"]).await;
            assert_contains(
                condition(&live, "Ready"),
                &format!("b: the member has not been ready since {}", since.as_str().unwrap()),
            );
        }
        assert_eq!(a.get(&config_map("orphaned", "")).await, Value::Null);

        stage.edit(&orphaned, json!({"deletion": {"policy": "Orphan"}})).await;
        hub.until_gone(&orphaned).await;
        assert!(!hub.get(&left).await.is_null());
        hub.delete(&stage.member("b")).await;
        hub.until_gone(&left).await;
        for (object, name) in [(&orphaned, "orphaned"), (&left, "left")] {
            assert_contains(
                stage.event(object, "Abandoned").await,
                &format!("may still hold ConfigMap {}/{name}", stage.namespace),
            );
            assert!(!b.get(&config_map(name, "")).await.is_null());
        }
    });
}

#[test]
fn a_member_that_died_unnoticed_before_the_first_write_does_not_block_deletion() {
    run(async {
        let stage = Stage::own_hub().await;
        let relay = stage.join_behind_relay("b").await;
        let _operator = stage.operator("health.interval = '1h'");
        stage.until_verdict(&stage.member("b"), "True/Connected").await;
        drop(relay);
        let object = stage.federate("web", spec(&["b"], [config_map("settings", "1")])).await;
        assert_eq!(entry(&stage.until_verdict(&object, "False/MemberError").await, "b")["reached"], true);
        stage.remove(&object).await;
    });
}

#[test]
fn a_create_whose_answer_was_lost_is_still_removed() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay, lost) = (stage.on("a"), stage.join_behind_relay("a").await, config_map("lost", "1"));
        a.create_namespace().await;
        relay.on(|seen| seen.is_write(), Action::DropReply);
        let operator = stage.operator("members.timeout = '1h'");
        let object = stage.federate("web", spec(&["a"], [lost.clone()])).await;
        a.until_holds(&lost).await;
        operator.end(Signal::KILL).await;

        relay.heal();
        stage.edit(&object, json!({"manifests": [config_map("other", "1")]})).await;
        let _operator = stage.operator("");
        stage.hub().until(&object, |live| names(&live["status"]["inventory"]) == ["other"]).await;
        assert_eq!(a.get(&lost).await, Value::Null);
    });
}

#[test]
fn absence_proves_nothing_while_a_create_may_still_land() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay, late) = (stage.on("a"), stage.join_behind_relay("a").await, config_map("late", "1"));
        a.create_namespace().await;
        // No probe after the first, so the member is never heard to have caught up.
        let operator = stage.operator("health.interval = '1h'");
        relay.on(|seen| seen.is_write(), Action::Hold);
        let object = stage.federate("web", spec(&["a"], [late.clone()])).await;
        relay.until_seen(1, |seen| seen.is_write()).await;
        stage.hub().delete(&object).await;
        stage.hub().until(&object, |live| entry(live, "a")["reason"] == "RemovalPending").await;

        relay.heal();
        relay.release();
        relay.until_seen(1, |seen| seen.method == "DELETE").await;
        a.until_gone(&late).await;
        operator.end(Signal::TERM).await;
        let _operator = stage.operator("");
        stage.hub().until_gone(&object).await;
    });
}

#[test]
fn creating_and_deleting_in_quick_succession_leaves_nothing() {
    run(async {
        let stage = Stage::shared().await;
        let mut rounds_that_wrote = 0;
        for round in 0..100 {
            let manifest = config_map(&format!("round-{round}"), "1");
            let object = stage.federate("web", spec(&["a", "b"], [manifest.clone()])).await;
            // The delete meets the operator at a different step each time.
            match round % 10 {
                0 => drop(stage.on("a").until_holds(&manifest).await),
                reads => {
                    for _ in 1..reads {
                        stage.hub().get(&object).await;
                    }
                }
            }
            stage.remove(&object).await;
            rounds_that_wrote +=
                usize::from(stage.shared_operator().log().contains(&format!("{}/round-{round}\n", stage.namespace)));
        }
        assert!(rounds_that_wrote >= 10);
        let ours = format!("/api/v1/namespaces/{}/configmaps?labelSelector=fleetsync.dev/hub", stage.namespace);
        for member in ["a", "b"] {
            // A delete that overtakes the finalizer ends before the copies have gone.
            let copies = async || stage.on(member).cluster.get(&ours).await.unwrap()["items"].take();
            until("no copy", copies, |copies| *copies == json!([])).await;
        }
    });
}

#[test]
fn a_delete_that_overtakes_the_finalizer_leaves_nothing_even_if_the_name_returns() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay) = (stage.on("a"), stage.join_behind_relay("a").await);
        let (asked, released) = (watch::Sender::new(BTreeSet::new()), watch::Sender::new(false));
        let (tell, release) = (asked.clone(), released.subscribe());
        let hold = move |request: Value| {
            let (is_dry_run, mut release) = (request["dryRun"] == true, release.clone());
            tell.send_modify(|all| _ = all.insert((request["name"].to_string(), is_dry_run)));
            async move { drop(release.wait_for(|&is_released| is_released || is_dry_run).await) }
        };
        let _webhook = Webhook::on_delete(stage.hub(), "federatedobjects", hold).await;
        let federate = async |name, copy| stage.federate(name, spec(&["a"], [config_map(copy, "1")])).await;
        let objects = [federate("gone", "first").await, federate("returns", "second").await];
        let dry_run = ["delete", "fo", "gone", "--dry-run=server", "-n", &stage.namespace];
        let is_in_force = async || stage.kubectl(&dry_run).await.success && !asked.borrow().is_empty();
        until("the webhook", is_in_force, |&is_so| is_so).await;

        let operate = async {
            until("the deletes", async || asked.borrow().len(), |&count| count == 3).await;
            let operator = stage.operator("");
            a.until_holds(&config_map("first", "1")).await;
            a.until_holds(&config_map("second", "1")).await;
            relay.on(|seen| seen.method == "DELETE", Action::Answer(500));
            released.send_replace(true);
            operator
        };
        let (_operator, ..) = tokio::join!(operate, stage.remove(&objects[0]), stage.remove(&objects[1]));
        let successor = federate("returns", "third").await;
        a.until_holds(&config_map("third", "1")).await;
        relay.heal();
        a.until_gone(&config_map("first", "1")).await;
        a.until_gone(&config_map("second", "1")).await;
        stage.hub().until(&successor, |live| names(&live["status"]["inventory"]) == ["third"]).await;
    });
}

#[test]
fn a_refused_removal_stays_on_record_until_it_succeeds() {
    run(async {
        let stage = Stage::shared().await;
        let (a, dropped) = (stage.on("a"), config_map("dropped", "1"));
        let binding = a.deny("DELETE", "configmaps", "'nothing leaves'").await;
        let object = stage.federate("web", spec(&["a"], [dropped.clone(), config_map("stays", "1")])).await;
        stage.until_ready(&object).await;

        stage.edit(&object, json!({"manifests": [config_map("stays", "1")]})).await;
        let live = stage.until_verdict(&object, "False/RemovalRejected").await;
        assert_eq!(names(&live["status"]["inventory"]), ["dropped", "stays"]);
        assert_contains(&live["status"]["failed"], "nothing leaves");
        a.delete(&binding).await;
        stage
            .hub()
            .until(&object, |live| {
                verdict(live, "Ready") == "True/Available" && names(&live["status"]["inventory"]) == ["stays"]
            })
            .await;
        assert_eq!(a.get(&dropped).await, Value::Null);
    });
}

#[test]
fn a_member_deselected_while_cut_off_is_cleared_when_it_returns() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (relay, settings) = (stage.join_behind_relay("b").await, config_map("settings", "1"));
        let operator = stage.operator("");
        let object = stage.federate("web", spec(&["a", "b"], [settings.clone()])).await;
        stage.until_ready(&object).await;

        // A proxy's 404 must not pass for "the copy is gone".
        relay.on(|seen| !seen.is_probe(), Action::Answer(404));
        stage.edit(&object, json!({"placement": {"clusters": ["a"]}})).await;
        assert_eq!(entry(&stage.until_verdict(&object, "False/MemberError").await, "b")["state"], "Removing");
        relay.set(|_| Action::Hang);
        operator.end(Signal::KILL).await;
        let _operator = stage.operator("");
        assert_eq!(entry(&stage.until_verdict(&object, "Unknown/Unreachable").await, "b")["state"], "Removing");

        relay.heal();
        assert_eq!(names(&stage.until_ready(&object).await["status"]["clusters"]), ["a"]);
        assert_eq!(stage.on("b").get(&settings).await, Value::Null);
    });
}
