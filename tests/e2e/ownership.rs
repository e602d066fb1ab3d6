//! A resource that is not ours is neither overwritten nor deleted.

use crate::support::*;

#[test]
fn what_someone_else_made_is_reported_and_left_alone() {
    run(async {
        let stage = Stage::shared().await;
        let a = stage.on("a");
        a.create_namespace().await;
        let first = stage.federate("first", spec(&["a"], [config_map("claimed", "first")])).await;
        stage.until_ready(&first).await;
        let mut other_hub = config_map("other-hub", "theirs");
        other_hub["metadata"]["labels"] = json!({"fleetsync.dev/hub": "hub-2"});
        other_hub["metadata"]["annotations"] =
            json!({"fleetsync.dev/copy": format!("/ConfigMap/{}/other-hub", stage.namespace)});
        let theirs = [
            a.apply(&config_map("by-hand", "theirs")).await,
            a.apply(&other_hub).await,
            a.get(&config_map("claimed", "")).await,
        ];

        let second = stage
            .federate(
                "second",
                spec(&["a"], ["by-hand", "other-hub", "claimed", "free"].map(|name| config_map(name, "second"))),
            )
            .await;
        let failed = stage.until_verdict(&second, "False/Conflict").await["status"]["failed"].clone();
        for owner in
            ["does not carry fleetsync's marks", "hub-2", &format!("FederatedObject/{}/first", stage.namespace)]
        {
            assert_contains(&failed, owner);
        }
        assert_eq!(a.get(&config_map("free", "")).await["data"]["key"], "second");
        stage.remove(&second).await;
        for resource in theirs {
            assert_eq!(a.get(&resource).await, resource);
        }
    });
}

/// Relies on an API server taking an apply with a stale version as "create only", for custom kinds too.
#[test]
fn a_resource_that_appears_or_is_replaced_under_our_write_survives_it() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay, group) = (stage.on("a"), stage.join_behind_relay("a").await, stage.group());
        a.create_namespace().await;
        a.apply(&widget_crd(&group, "v1", &["size"])).await;
        let _operator = stage.operator("members.timeout = '2m'");

        for (name, ours, theirs) in [
            ("built-in", config_map("raced", "ours"), config_map("raced", "theirs")),
            ("custom", widget(&group, "v1", json!({"size": "ours"})), widget(&group, "v1", json!({"size": "theirs"}))),
        ] {
            let writes = relay.writes().len();
            relay.on(|seen| seen.is_write(), Action::Hold);
            let object = stage.federate(name, spec(&["a"], [ours])).await;
            relay.until_seen(writes + 1, |seen| seen.is_write()).await;
            let theirs = a.apply(&theirs).await;
            relay.heal();
            relay.release();
            stage.until_verdict(&object, "False/Conflict").await;
            assert_eq!(a.get(&theirs).await, theirs);
        }

        for (name, method, manifests) in
            [("updated", "PATCH", json!([config_map("updated", "2")])), ("pruned", "DELETE", json!([]))]
        {
            let object = stage.federate(name, spec(&["a"], [config_map(name, "1")])).await;
            stage.until_ready(&object).await;
            let ours = a.get(&config_map(name, "")).await;
            let sent = relay.seen(|seen| seen.method == method && seen.uri.contains(name)).len();
            relay.on(move |seen| seen.method == method && seen.uri.contains(name), Action::Hold);
            stage.edit(&object, json!({"manifests": manifests})).await;
            relay.until_seen(sent + 1, |seen| seen.method == method && seen.uri.contains(name)).await;
            assert_contains(
                &relay.seen(|seen| seen.method == method && seen.uri.contains(name))[sent].body,
                uid(&ours),
            );
            a.delete(&ours).await;
            let theirs = a.apply(&config_map(name, "theirs")).await;
            relay.heal();
            relay.release();
            stage.until_verdict(&object, if method == "PATCH" { "False/Conflict" } else { "True/Available" }).await;
            assert_eq!(a.get(&theirs).await, theirs);
        }
        assert_eq!(a.deleted(), ["configmaps/pruned"], "only the delete that was under way, and that was refused");
    });
}
