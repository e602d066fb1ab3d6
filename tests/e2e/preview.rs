//! `diff` and `why`.

use crate::support::*;

#[test]
fn diff_shows_deletions_first_groups_clusters_and_writes_nothing() {
    run(async {
        let stage = Stage::own_hub().await;
        let (_a, _b, c) = (
            stage.join_behind_relay("a").await,
            stage.join_behind_relay("b").await,
            stage.join_behind_relay("c").await,
        );
        let _operator = stage.operator("");
        let secret = |value| resource("v1", "Secret", "token", json!({"stringData": {"key": value}}));
        let present =
            [config_map("edited", "1"), config_map("dropped", "1"), secret("planted-value"), deployment("web", "app")];
        let object = stage.federate("web", spec(&["a", "b", "c"], present.clone())).await;
        stage.until_ready(&object).await;
        let diff = async |object: &Value| stage.fleetsync(&["diff", "-f", &stage.file(&[object])]).await;
        let same = diff(&stage.hub().get(&object).await).await;
        assert_eq!((same.code, same.stdout.as_str()), (Some(0), ""), "{same:?}");

        let writes = stage.on("a").audited();
        let next = [
            config_map("added", "1"),
            config_map("edited", "2"),
            secret("another-planted"),
            present[3].clone(),
            widget("absent.example.com", "v1", json!({})),
        ];
        let proposed = stage.object("web", spec(&["a", "b"], next));
        let changed = diff(&proposed).await;
        let expected = r#"FederatedObject/NS/web
  clusters lost: c
  on c:
    - delete ConfigMap NS/dropped
    - delete ConfigMap NS/edited
    - delete Secret NS/token
    - delete Deployment NS/web
  on a, b:
    - delete ConfigMap NS/dropped
    + create ConfigMap NS/added
    + create Widget NS/widget (cannot be checked yet: its kind or namespace is not there)
    ~ update ConfigMap NS/edited
        /data/key: "1" -> "2"
    ~ update Secret NS/token
        /data/key: (hidden) -> (hidden)
"#;
        assert_eq!((changed.code, changed.stdout), (Some(1), expected.replace("NS", &stage.namespace)));
        assert_eq!(stage.on("a").audited(), writes);

        drop(c);
        let partly = diff(&proposed).await;
        assert_eq!(partly.code, Some(2));
        assert_contains(partly.stdout, "  on c:\n    ? unchecked: cannot connect");
        assert_eq!(diff(&stage.object("web", json!({"manifests": [], "placement": {}}))).await.code, Some(2));
    });
}

#[test]
fn why_explains_a_failure_and_a_cluster_that_is_not_selected() {
    run(async {
        let stage = Stage::shared().await;
        stage.on("b").deny("CREATE", "secrets", "'saw ' + object.data.key").await;
        let secret = resource("v1", "Secret", "token", json!({"stringData": {"key": "planted-value"}}));
        let object = stage
            .federate(
                "web",
                json!({"placement": {"selector": {"matchLabels": {"env": "prod"}}}, "manifests": [secret]}),
            )
            .await;
        stage.until_verdict(&object, "False/ApplyRejected").await;
        stage.hub().until(&object, |live| entry(live, "a")["state"] == "Available").await;
        let why =
            async |cluster| stage.fleetsync(&["why", "web", "-n", &stage.namespace, "--cluster", cluster]).await.stdout;
        assert_contains(why("a").await, "Next:   nothing\n\nLeft to do, by the member's own account: nothing");
        let refused = why("b").await;
        for line in [
            "Wanted: 1 resources",
            "Actual: Failed",
            "Cause:  ApplyRejected",
            "Since:  20",
            "Next:   correct the manifest",
            "! ApplyRejected",
        ] {
            assert_contains(&refused, line);
        }
        assert!(!refused.contains("planted") && !refused.contains("cGxhbnRlZC12YWx1"));
        assert_contains(why("c").await, "spec.placement.selector asks for env=prod, and the member has env=test");
    });
}
