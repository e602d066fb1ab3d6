//! A new object's intent goes to the hub in an annotation, which other tools write to as well.

use crate::support::*;

fn is_status(seen: &Seen) -> bool {
    seen.is_write() && seen.uri.contains("/federatedobjects/") && seen.uri.contains("/status?")
}

#[test]
fn a_copy_that_only_the_annotation_knows_of_is_removed_after_a_crash_and_an_edit() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (hub, start) = stage.operator_behind_relay().await;
        let operator = start("");
        stage.until_verdict(&stage.member("a"), "True/Connected").await;
        stage.until_ready(&stage.federate("earlier", spec(&["a"], [config_map("earlier", "1")])).await).await;
        hub.on(is_status, Action::Answer(500));
        let tools: [(&str, &[&str]); 3] = [
            ("client-side", &[]),
            ("server-side", &["--server-side"]),
            ("gitops", &["--server-side", "--force-conflicts", "--field-manager=kustomize-controller"]),
        ];
        let object =
            |tool: &str, age: &str| stage.object(tool, spec(&["a"], [config_map(&format!("{tool}-{age}"), "1")]));
        for (tool, flags) in tools {
            stage.kubectl_apply(&object(tool, "old"), flags).await.ok();
            stage.on("a").until_holds(&config_map(&format!("{tool}-old"), "1")).await;
        }
        assert!(!stage.fleetsync(&["strays"]).await.ok().contains("-old"));

        operator.end(Signal::KILL).await;
        for (tool, flags) in tools {
            stage.kubectl_apply(&object(tool, "new"), flags).await.ok();
            assert_eq!(stage.hub().get(&object(tool, "new")).await["status"], json!({"observedGeneration": -1}));
        }
        hub.heal();
        let _operator = start("");
        for (tool, _) in tools {
            stage.until_ready(&object(tool, "new")).await;
            assert_eq!(stage.on("a").get(&config_map(&format!("{tool}-old"), "")).await, Value::Null, "{tool}");
        }
    });
}

#[test]
fn an_object_that_is_replaced_before_its_first_status_leaves_nothing_behind() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (hub, start) = stage.operator_behind_relay().await;
        let _operator = start("");
        stage.until_ready(&stage.federate("earlier", spec(&["a"], [config_map("earlier", "1")])).await).await;
        hub.on(is_status, Action::Answer(500));
        let (old, new) = (config_map("old", "1"), config_map("new", "1"));
        stage.federate("web", spec(&["a"], [old.clone()])).await;
        stage.on("a").until_holds(&old).await;

        let object = stage.object("web", spec(&["a"], [new]));
        stage.kubectl(&["replace", "-f", &stage.file(&[&object])]).await.ok();
        hub.heal();
        let live = stage.until_ready(&object).await;
        assert_eq!(first_intents(&live).len(), 0);
        assert_eq!(stage.on("a").get(&old).await, Value::Null);
    });
}

#[test]
fn an_object_with_no_room_for_the_annotation_has_its_intent_in_the_status() {
    run(async {
        let stage = Stage::shared().await;
        let filler = "x".repeat((256 << 10) - 20);
        let object = stage.object("web", spec(&["a"], [config_map("settings", "1")]));
        let object = with(object, json!({"metadata": {"annotations": {"filler": filler}}}));
        stage.hub().create(&object).await;
        let live = stage.until_ready(&object).await;
        assert_eq!(first_intents(&live).len(), 0);
        assert_eq!(names(&live["status"]["inventory"]), ["settings"]);
    });
}

#[test]
fn a_file_that_was_exported_with_the_annotation_applies_again_and_again() {
    run(async {
        let stage = Stage::shared().await;
        let object = stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await;
        let annotations = stage.until_ready(&object).await["metadata"]["annotations"].take();
        stage.remove(&object).await;
        let exported =
            with(stage.object("web", object["spec"].clone()), json!({"metadata": {"annotations": annotations}}));
        for _ in 0..2 {
            stage.kubectl_apply(&exported, &["--server-side"]).await.ok();
            assert_eq!(first_intents(&stage.until_ready(&exported).await).len(), 2);
        }
    });
}
