//! `dependsOn`, `health` and `feedback`.

use crate::support::*;

#[test]
fn a_health_rule_gates_a_dependant_cluster_by_cluster() {
    run(async {
        let stage = Stage::shared().await;
        let (hub, a, b, database) =
            (stage.hub(), stage.on("a"), stage.on("b"), widget(&stage.group(), "v1", json!({})));
        let needs = |name| json!({"dependsOn": [{"name": name}]});
        let api = stage.federate("api", with(spec(&["a", "b"], [config_map("api", "1")]), needs("database"))).await;
        assert_contains(
            condition(&stage.until_verdict(&api, "False/WaitingForDependency").await, "Ready"),
            "does not exist",
        );

        for member in [a, b] {
            member.apply(&widget_crd(&stage.group(), "v1", &[])).await;
        }
        let target = json!({"kind": "Widget"});
        let watched = json!({
            "health": [{"target": target, "healthy": "status.phase == 'Up'", "failed": "status.phase == 'Broken'"}],
            "feedback": [{"target": target, "name": "address", "path": "/status/hosts/0"}],
        });
        let object = stage.federate("database", with(spec(&["a", "b"], [database.clone()]), watched)).await;
        hub.until(&object, |live| {
            live["status"]["summary"]["applied"] == 2 && verdict(live, "Ready") == "False/NotAvailable"
        })
        .await;
        a.set_status(&database, json!({"phase": "Up", "hosts": ["10.0.0.1"]})).await;
        b.set_status(&database, json!({"phase": "Broken"})).await;
        a.until_holds(&config_map("api", "1")).await;
        assert_eq!(
            entry(&stage.until_verdict(&object, "False/Unhealthy").await, "a")["feedback"],
            json!({"address": "10.0.0.1"})
        );
        assert_eq!(b.get(&config_map("api", "")).await, Value::Null);
        b.set_status(&database, json!({"phase": "Up"})).await;
        stage.until_ready(&api).await;

        // What is there already is looked after, and only a new revision waits.
        a.set_status(&database, json!({"phase": "Starting", "hosts": ["10.0.0.2"]})).await;
        hub.until(&object, |live| entry(live, "a")["feedback"]["address"] == "10.0.0.2").await;
        a.delete(&config_map("api", "")).await;
        a.until_holds(&config_map("api", "1")).await;
        stage.edit(&api, json!({"manifests": [config_map("api", "2")]})).await;
        b.until_holds(&config_map("api", "2")).await;
        assert_eq!(a.get(&config_map("api", "")).await["data"]["key"], "1");

        stage.edit(&object, needs("api")).await;
        for object in [&object, &api] {
            stage.until_verdict(object, "False/DependencyCycle").await;
        }
        for (rule, expected) in
            [("status.phase ==", "False/InvalidSpec"), ("status.phase + 1 > 0", "False/HealthRuleFailed")]
        {
            stage.edit(&object, json!({"dependsOn": null, "health": [{"target": target, "healthy": rule}]})).await;
            stage.until_verdict(&object, expected).await;
        }
    });
}

#[test]
fn the_example_of_dependencies_works() {
    run(async {
        let stage = Stage::shared().await;
        let database = with(stage.example("dependencies").await, json!({"metadata": {"name": "database"}}));
        stage.hub().until(&database, |live| entry(live, "c")["feedback"]["ready"] == "3").await;
    });
}
