//! A removal rests on hub state that is known to be current. These tests run with the brake's default timings.

use futures::future::join_all;

use crate::support::*;

const DEFAULT_BRAKE: &str = "brake = {grace = '10s', settle = '2s'}";

/// Federates one ConfigMap of the same name to the member a. Returns the object, and the copy.
async fn placed(stage: &Stage, name: &str) -> (Value, Value) {
    let object = stage.federate(name, spec(&["a"], [config_map(name, "1"), config_map("stays", "1")])).await;
    stage.until_ready(&object).await;
    (object, stage.on("a").get(&config_map(name, "1")).await)
}

async fn drop_manifest(stage: &Stage, object: &Value) {
    stage.edit(object, json!({"manifests": [config_map("stays", "1")]})).await;
}

async fn assert_never_deleted(stage: &Stage, copy: &Value) {
    assert_eq!(stage.on("a").deleted(), Vec::<String>::new());
    assert_eq!(uid(&stage.on("a").get(copy).await), uid(copy));
}

#[test]
fn a_deaf_watch_of_the_members_deletes_nothing() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, start) = stage.operator_behind_relay().await;
        stage.join("a").await;
        let _operator = start(DEFAULT_BRAKE);
        let (object, copy) = placed(&stage, "web").await;

        hub.deafen_open_watches("/memberclusters");
        stage.hub().patch(&stage.member("a"), json!({"metadata": {"labels": {"tier": "new"}}})).await;
        let placement = json!({"clusters": null, "selector": {"matchLabels": {"tier": "new"}}});
        stage.edit(&object, json!({"placement": placement})).await;
        stage.until_ready(&object).await;
        assert_never_deleted(&stage, &copy).await;
    });
}

#[test]
fn a_deaf_watch_hides_no_heir() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, start) = stage.operator_behind_relay().await;
        stage.join("a").await;
        let _operator = start(DEFAULT_BRAKE);

        let (object, copy) = placed(&stage, "listed").await;
        hub.deafen_open_watches("/clusterfederatedobjects");
        let manifest = with(config_map("listed", "1"), json!({"metadata": {"namespace": stage.namespace}}));
        let heir = stage.federate_cluster_wide(spec(&["a"], [manifest])).await;
        drop_manifest(&stage, &object).await;
        join_all([stage.until_ready(&object), stage.until_ready(&heir)]).await;
        assert_never_deleted(&stage, &copy).await;

        let labels = json!({"metadata": {"labels": {"federate": "yes"}}});
        let select =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"matchLabels": {"federate": "yes"}}}]);
        stage.hub().apply(&with(config_map("first", "1"), labels.clone())).await;
        stage.until_ready(&stage.federate("selecting", selecting(&["a"], select)).await).await;
        let (object, copy) = placed(&stage, "selected").await;
        hub.deafen_open_watches("/configmaps");
        stage.hub().apply(&with(config_map("selected", "1"), labels)).await;
        drop_manifest(&stage, &object).await;
        stage.until_ready(&object).await;
        assert_never_deleted(&stage, &copy).await;
    });
}

#[test]
fn an_heir_whose_select_fails_still_gets_what_it_names() {
    run(async {
        let stage = Stage::shared().await;
        let (object, copy) = placed(&stage, "moved").await;
        stage.hub().apply(&config_map("moved", "1")).await;
        let named = ["moved", "missing"].map(|name| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name}));
        let heir = stage.federate("heir", selecting(&["a"], json!(named))).await;
        stage.until_verdict(&heir, "False/WaitingForSource").await;
        drop_manifest(&stage, &object).await;
        stage.until_ready(&object).await;
        assert_never_deleted(&stage, &copy).await;

        stage.remove(&heir).await;
        stage.on("a").until_gone(&copy).await;
    });
}

#[test]
fn a_removal_that_is_under_way_stops_when_the_hub_cannot_be_read() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, start) = stage.operator_behind_relay().await;
        let member = stage.join_behind_relay("a").await;
        let operator = start(&format!("{DEFAULT_BRAKE}\nmembers.timeout = '1m'\nhub.watch_timeout = '2s'"));
        let (object, copy) = placed(&stage, "web").await;

        let reads_the_copy = |seen: &Seen| seen.method == "GET" && seen.uri.contains("/configmaps/web");
        let reads = member.seen(reads_the_copy).len();
        member.on(reads_the_copy, Action::Hold);
        drop_manifest(&stage, &object).await;
        member.until_seen(reads + 1, reads_the_copy).await;
        hub.on(|seen| seen.method == "GET" && seen.uri.contains("/federatedobjects?"), Action::Answer(500));
        operator.until_logged("cannot list and watch FederatedObjects").await;
        stage.edit(&object, json!({"manifests": [config_map("web", "1"), config_map("stays", "1")]})).await;
        member.heal();
        member.release();
        operator.idle_a_while("a").await;

        hub.heal();
        stage.until_ready(&object).await;
        assert_never_deleted(&stage, &copy).await;
    });
}

#[test]
fn a_restart_does_not_cut_a_handover_short() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let operator = stage.operator(DEFAULT_BRAKE);
        let ((early, early_copy), (late, late_copy)) = (placed(&stage, "early").await, placed(&stage, "late").await);
        operator.end(Signal::KILL).await;

        drop_manifest(&stage, &early).await;
        drop_manifest(&stage, &late).await;
        let early_heir = stage.federate("early-heir", spec(&["a"], [config_map("early", "1")])).await;
        // Longer than the default, so that a busy machine cannot make the second heir late.
        let operator = stage.operator("brake.settle = '8s'");
        stage.hub().until(&late, |live| entry(live, "a")["reason"] == "RemovalPending").await;
        let late_heir = stage.federate("late-heir", spec(&["a"], [config_map("late", "1")])).await;
        join_all([&early, &late, &early_heir, &late_heir].map(|object| stage.until_ready(object))).await;
        drop(operator);
        assert_never_deleted(&stage, &early_copy).await;
        assert_never_deleted(&stage, &late_copy).await;
    });
}

#[test]
fn a_selection_that_keeps_changing_holds_up_no_edit_repair_or_removal() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, member) = (stage.hub(), stage.on("a"));
        stage.join("a").await;
        let _operator = stage.operator(DEFAULT_BRAKE);
        let source =
            |name: &str, value| with(config_map(name, value), json!({"metadata": {"labels": {"churn": "yes"}}}));
        for name in ["edited", "deleted", "n0"] {
            hub.apply(&source(name, "1")).await;
        }
        let select = json!([{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"matchLabels": {"churn": "yes"}}}]);
        stage.until_ready(&stage.federate("all", selecting(&["a"], select)).await).await;

        let churn = async {
            let mut pace = tokio::time::interval(std::time::Duration::from_millis(500));
            for n in 1.. {
                hub.apply(&source(&format!("n{n}"), "1")).await;
                hub.delete(&source(&format!("n{}", n - 1), "1")).await;
                pace.tick().await;
            }
        };
        let checks = async {
            hub.until_gone(&source("n1", "1")).await;
            hub.apply(&source("edited", "2")).await;
            member.until_holds(&source("edited", "2")).await;
            member.patch(&source("edited", "2"), json!({"data": {"key": "drift"}})).await;
            member.until_holds(&source("edited", "2")).await;
            hub.delete(&source("deleted", "1")).await;
            member.until_gone(&source("deleted", "1")).await;
        };
        tokio::select! {
            () = churn => {}
            () = checks => {}
        }
    });
}

#[test]
fn a_copy_goes_with_an_heir_that_was_held_back() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let _operator = stage.operator(DEFAULT_BRAKE);
        let failing = json!([{"op": "replace", "path": "/no/such/field", "value": 1}]);
        let holds = [
            ("dependent", json!({"dependsOn": [{"name": "absent"}]})),
            ("suspended", json!({"suspend": true})),
            ("suspended-there", json!({"suspendOn": ["a"]})),
            ("unrendered", json!({"overrides": [{"jsonPatch": failing}]})),
            ("staged", json!({"rollout": {"stages": [{"name": "prod", "approval": true}]}})),
        ];
        let hand_over_and_delete = async |(name, hold): (&str, Value)| {
            let (object, copy) = placed(&stage, name).await;
            let heir = stage.federate(&format!("{name}-heir"), with(spec(&["a"], [config_map(name, "1")]), hold)).await;
            stage.hub().until(&heir, |live| !verdict(live, "Ready").is_empty()).await;
            stage.remove(&object).await;
            assert_eq!(uid(&stage.on("a").get(&copy).await), uid(&copy), "{name}");
            stage.remove(&heir).await;
            assert_eq!(stage.on("a").get(&copy).await, Value::Null, "{name}");
        };
        join_all(holds.map(hand_over_and_delete)).await;
    });
}

#[test]
fn the_hub_is_not_read_for_each_copy_that_goes() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, start) = stage.operator_behind_relay().await;
        join_all(["a", "b"].map(|name| stage.join(name))).await;
        let _operator = start(DEFAULT_BRAKE);
        let manifests = (0..50).map(|n| config_map(&format!("n{n}"), "1"));
        let object = stage.federate("many", spec(&["a", "b"], manifests)).await;
        stage.until_ready(&object).await;

        let reads = || hub.seen(|seen| seen.method == "GET" && seen.uri.contains("/memberclusters?")).len();
        let before = reads();
        stage.remove(&object).await;
        assert_eq!(stage.on("a").deleted().len() + stage.on("b").deleted().len(), 100);
        assert!((1..25).contains(&(reads() - before)), "{} lists for 100 copies", reads() - before);
    });
}
