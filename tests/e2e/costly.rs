//! An object that takes much CPU holds up no actor.
//!
//! All actors share one thread here, and the Supervisor restarts any that keeps it for `stuck_after`.

use futures::future::join_all;

use crate::support::*;

const ONE_THREAD: &str = "supervisor = {arbiters = 1, stuck_after = '8s'}";

async fn edits_arrive_and_no_actor_was_stuck(stage: &Stage, operator: &Operator) {
    let small = stage.federate("small", spec(&["a"], [config_map("small", "1")])).await;
    stage.until_ready(&small).await;
    assert_eq!(operator.metric("actor_restarts").await, 0.0);
    assert!(!operator.log().contains("stopped answering"));
}

#[test]
fn a_thousand_overrides_on_a_hundred_members_are_rendered_or_refused() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        // These have no credential, and are rendered for all the same.
        let names: Vec<_> = (0..100).map(|n| format!("m{n}")).collect();
        let unreachable = json!({"spec": {"kubeconfigSecretRef": {"name": "absent"}}});
        join_all(
            names.iter().map(async |name| stage.hub().apply(&with(stage.member(name), unreachable.clone())).await),
        )
        .await;
        let operator = stage.operator(&format!(
            "{ONE_THREAD}\nhealth.interval = '1m'\nretry = {{min_backoff = '1m', max_backoff = '1m'}}"
        ));
        let costly = |rule: &dyn Fn(usize) -> Value| {
            let manifests = Value::from_iter((0..200).map(|n| config_map(&format!("n{n}"), "1")));
            json!({"placement": {"clusters": names}, "manifests": manifests, "overrides": Value::from_iter((0..1000).map(rule))})
        };

        let targeted =
            |n| json!({"target": {"name": format!("n{}", n % 200)}, "merge": {"data": {format!("k{n}"): "v"}}});
        let shared = stage.federate("shared", costly(&targeted)).await;
        let everywhere = |n| json!({"merge": {"data": {format!("k{n}"): "${cluster.name}"}}});
        let refused = stage.federate("refused", costly(&everywhere)).await;
        edits_arrive_and_no_actor_was_stuck(&stage, &operator).await;

        let live = stage.hub().until(&shared, |live| live["status"]["summary"]["selected"] == 100).await;
        assert_eq!(verdict(&live, "Overridden"), "True/Rendered");
        let live = stage.until_verdict(&refused, "False/TooLarge").await;
        assert_contains(&condition(&live, "Ready")["message"], "the limit for 100 different results");
        assert_eq!(operator.metric("actor_restarts").await, 0.0);
    });
}

#[test]
fn a_health_rule_with_many_large_patterns_is_judged() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let operator = stage.operator(ONE_THREAD);
        let nine = "[1, 2, 3, 4, 5, 6, 7, 8, 9]";
        let healthy = format!(r"{nine}.all(a, {nine}.all(b, !metadata.name.matches('\\pL{{200}}')))");
        let rule = json!({"health": [{"target": {"kind": "ConfigMap"}, "healthy": healthy}]});
        let costly = stage.federate("costly", with(spec(&["a"], [config_map("costly", "1")]), rule)).await;
        stage.on("a").until_holds(&config_map("costly", "1")).await;
        edits_arrive_and_no_actor_was_stuck(&stage, &operator).await;
        stage.until_ready(&costly).await;
        assert_eq!(operator.metric("actor_restarts").await, 0.0);
    });
}
