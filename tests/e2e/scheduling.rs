//! `pick`, `divideReplicas` and `failover`.

use crate::support::*;

fn picked(live: &Value) -> Vec<String> {
    let entries = live["status"]["clusters"].as_array().into_iter().flatten();
    entries.filter(|entry| entry["picked"] == true).map(|entry| entry["name"].as_str().unwrap().into()).collect()
}

#[test]
fn the_example_is_spread_and_divided_and_every_choice_is_explained() {
    run(async {
        let stage = Stage::shared().await;
        let live = stage.example("scheduling").await;
        let chosen = picked(&live);
        let workers = with(deployment("workers", ""), json!({"metadata": {"namespace": "batch"}}));
        for (cluster, replicas) in [(chosen[0].as_str(), 4), ("c", 2)] {
            assert_eq!(stage.on(cluster).get(&workers).await["status"]["availableReplicas"], replicas);
        }
        let why = async |cluster| stage.fleetsync(&["why", "workers", "-n=batch", "--cluster", cluster]).await.ok();
        assert_contains(why("c").await, "2 of 6 replicas, by spec.placement.divideReplicas[1]");
        assert_contains(
            why(if chosen[0] == "a" { "b" } else { "a" }).await,
            "not picked, since others rank higher: it is a new candidate, 1 picks ahead of it are in prod",
        );

        stage.edit(&live, json!({"placement": {"divideReplicas": [{"max": 2}]}})).await;
        assert_contains(
            condition(&stage.until_verdict(&live, "False/ReplicasDoNotFit").await, "Scheduled"),
            "room for 4 of its 6",
        );
        let narrow = json!({"all": null, "selector": {"matchLabels": {"env": "prod"}}, "pick": {"count": 3}, "divideReplicas": null});
        stage.edit(&live, json!({"placement": narrow})).await;
        let short = stage.until_verdict(&live, "False/NotEnoughClusters").await;
        assert_contains(
            condition(&short, "Scheduled"),
            "has 2: of 3 members, it leaves out 1 because the placement does not match it",
        );
    });
}

#[test]
fn a_pick_is_sticky_and_failover_makes_before_it_breaks() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, operator) = (stage.hub(), stage.join_behind_relay("a").await, stage.operator(""));
        let prefer = json!([{"weight": 50, "selector": {"matchLabels": {"fast": "yes"}}}]);
        let object = stage.federate("web", json!({"placement": {"all": true, "pick": {"count": 1, "prefer": prefer}}, "manifests": [config_map("web", "1")]})).await;
        let before = stage.until_ready(&object).await;
        let (b, c) = (stage.join_behind_relay("b").await, stage.join_behind_relay("c").await);
        hub.patch(&stage.member("b"), json!({"metadata": {"labels": {"fast": "yes"}}})).await;
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("member_ready", |ready| ready == 3.0).await;
        operator.idle_a_while("a").await;
        assert_eq!(hub.get(&object).await, before);

        // Without failover, health moves nothing. With it, nor does a wide outage.
        [&a, &c].iter().for_each(|relay| relay.set(|_| Action::Answer(500)));
        assert_eq!(picked(&stage.until_verdict(&object, "Unknown/Unreachable").await), ["a"]);
        stage.until_verdict(&stage.member("c"), "False/Unhealthy").await;
        stage.edit(&object, json!({"placement": {"failover": {"after": "2s"}}})).await;
        assert_eq!(picked(&hub.until(&object, |live| live.to_string().contains("failover waits")).await), ["a"]);

        b.on(|seen| seen.is_write(), Action::Answer(429));
        c.heal();
        hub.until(&object, |live| picked(live) == ["b"] && entry(live, "a")["reason"] == "WaitingForReplacement").await;
        a.heal();
        stage.until_verdict(&stage.member("a"), "True/Connected").await;
        operator.idle_a_while("a").await;
        assert_eq!(a.deletes().len(), 0);
        b.heal();
        assert_eq!(names(&stage.until_ready(&object).await["status"]["clusters"]), ["b"]);
        assert_eq!((a.deletes().len(), c.writes().len()), (1, 0));
    });
}
