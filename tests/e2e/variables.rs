//! Values and names for each cluster: `variablesFrom`, defaults, types and `rename`.

use crate::support::*;

fn source(kind: &str, name: &str, entries: Value) -> Value {
    resource("v1", kind, name, json!({if kind == "Secret" { "stringData" } else { "data" }: entries}))
}

#[test]
fn each_cluster_follows_its_own_source_and_a_missing_one_stops_it_alone() {
    run(async {
        let stage = Stage::shared().await;
        let (hub, a, b) = (stage.hub(), stage.on("a"), stage.on("b"));
        let (login, app) = (source("Secret", "login", json!({})), deployment("app", "app"));
        hub.apply(&source("Secret", "db-a", json!({"password": "hunter2"}))).await;
        hub.apply(&source("ConfigMap", "site-a", json!({"replicas": "3\n"}))).await;
        let fields = json!({
            "variablesFrom": [
                {"as": "db", "kind": "Secret", "name": "db-${cluster.name}"},
                {"as": "site", "kind": "ConfigMap", "name": "site-${cluster.name}", "optional": true},
            ],
            "overrides": [
                {"target": {"kind": "Secret"}, "merge": {"stringData": {"password": "${vars.db.password}"}}},
                {"target": {"kind": "Deployment"}, "merge": {"spec": {"replicas": "${vars.site.replicas:-1|int}"}}},
            ],
        });
        let web = stage.federate("web", with(spec(&["a", "b"], [login.clone(), app.clone()]), fields)).await;
        let live = hub.until(&web, |live| entry(live, "a")["state"] == "Available").await;
        assert_eq!(entry(&live, "b")["reason"], "WaitingForSource");
        assert_eq!(a.get(&login).await["data"]["password"], "aHVudGVyMg==");
        assert_eq!((a.get(&app).await["spec"]["replicas"].take(), b.get(&app).await), (json!(3), Value::Null));

        hub.apply(&source("Secret", "db-b", json!({"password": "other"}))).await;
        stage.until_ready(&web).await;
        assert_eq!(b.get(&app).await["spec"]["replicas"], 1);
        hub.apply(&source("Secret", "db-a", json!({"password": "new"}))).await;
        a.until(&login, |live| live["data"]["password"] == "bmV3").await;
        hub.delete(&source("Secret", "db-a", json!({}))).await;
        hub.until(&web, |live| entry(live, "a")["reason"] == "WaitingForSource").await;
        assert_eq!((a.get(&login).await["data"]["password"].take(), a.deleted()), (json!("bmV3"), vec![]));

        stage
            .edit(&web, json!({"overrides": [{"merge": {"metadata": {"labels": {"leak": "${vars.db.password}"}}}}]}))
            .await;
        let live = hub.until(&web, |live| entry(live, "b")["reason"] == "OverrideFailed").await;
        assert_contains(&entry(&live, "b")["message"], "is a Secret's value");
        stage.remove(&web).await;
    });
}

#[test]
fn the_inventory_and_deletion_follow_a_new_name() {
    run(async {
        let stage = Stage::shared().await;
        let (a, b) = (stage.on("a"), stage.on("b"));
        let renaming =
            |name: &str| json!({"overrides": [{"target": {"kind": "ConfigMap", "name": "site"}, "rename": name}]});
        let manifests = [config_map("site", "1"), config_map("common", "1")];
        let web = stage.federate("web", with(spec(&["a", "b"], manifests), renaming("site-${cluster.name}"))).await;
        let live = stage.until_ready(&web).await;
        assert_eq!(names(&live["status"]["inventory"]), ["common", "site-a", "site-b"]);
        assert_eq!(names(&entry(&live, "a")["only"]), ["site-a"]);
        let held = async |name| {
            [a.get(&config_map(name, "")).await, b.get(&config_map(name, "")).await].map(|live| !live.is_null())
        };
        assert_eq!([held("site").await, held("site-a").await], [[false, false], [true, false]]);

        stage.edit(&web, renaming("common")).await;
        assert_contains(condition(&stage.until_verdict(&web, "False/OverrideFailed").await, "Ready"), "two resources");
        stage.edit(&web, renaming("site-b")).await;
        assert_eq!(names(&stage.until_ready(&web).await["status"]["inventory"]), ["common", "site-b"]);
        assert_eq!([held("site-a").await, held("site-b").await], [[false, false], [true, true]]);
        assert_eq!((a.deleted(), b.deleted()), (vec!["configmaps/site-a".into()], vec![]));
        stage.remove(&web).await;
        assert_eq!(held("site-b").await, [false, false]);
    });
}

#[test]
fn a_deaf_watch_of_a_source_deletes_nothing() {
    run(async {
        let stage = Stage::own_hub().await;
        let ((relay, operator), a) = (stage.operator_behind_relay().await, stage.on("a"));
        let named = |name: &str| source("ConfigMap", "names", json!({"name": name}));
        stage.hub().apply(&named("first")).await;
        stage.join("a").await;
        let _operator = operator("hub.watch_timeout = '1h'");
        let fields = json!({
            "variablesFrom": [{"as": "names", "kind": "ConfigMap", "name": "names"}],
            "overrides": [{"target": {"kind": "ConfigMap"}, "rename": "${vars.names.name}"}],
        });
        let web = stage.federate("web", with(spec(&["a"], [config_map("site", "1")]), fields)).await;
        stage.until_ready(&web).await;
        let wait = async || stage.fleetsync(&["wait", "web", "-n", &stage.namespace, "--timeout=1ms"]).await;
        wait().await.ok();

        // The new name is refused for now, which holds back the removal of the old one.
        let binding = a.deny("CREATE", "configmaps", "'not yet'").await;
        stage.hub().apply(&named("second")).await;
        stage.until_verdict(&web, "False/ApplyRejected").await;
        relay.deafen_open_watches("configmaps");
        stage.hub().apply(&named("first")).await;
        assert_contains(wait().await.refused(), "the latest change to ConfigMap");
        a.delete(&binding).await;
        stage
            .hub()
            .until(&web, |live| entry(live, "a")["message"].to_string().contains("its watch has yet to show"))
            .await;
        assert_eq!(a.deleted(), [""; 0]);
    });
}
