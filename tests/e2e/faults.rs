//! Sick members and silent connections.

use futures::{StreamExt, stream};

use crate::support::*;

#[test]
fn a_sick_member_starves_no_other() {
    const OBJECTS: usize = 500;
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (sick, other) = (stage.join_behind_relay("b").await, stage.join_behind_relay("c").await);
        // With these deadlines, anything that waited for b or c would wait for ever.
        let settings = "members = {timeout = '1h', concurrency = 8}\nhealth.timeout = '1h'\nhub.status_delay = '1h'\nlog.level = 'warn'";
        let operator = stage.operator(settings);
        operator.until_metric("member_ready", |ready| ready == 3.0).await;
        sick.on(|seen| !seen.is_probe(), Action::Hang);
        other.on(|seen| !seen.is_probe(), Action::Trickle);

        let reaches_a = async |value: &str| {
            let apply = async |n| {
                drop(
                    stage
                        .federate(&format!("n{n}"), spec(&["a", "b", "c"], [config_map(&format!("n{n}"), value)]))
                        .await,
                )
            };
            stream::iter(0..OBJECTS).for_each_concurrent(8, apply).await;
            for n in 0..OBJECTS {
                stage.on("a").until_holds(&config_map(&format!("n{n}"), value)).await;
            }
        };
        reaches_a("1").await;
        for relay in [&sick, &other] {
            assert_eq!(relay.seen(|seen| !seen.is_probe()).len(), 8, "the limit on requests in flight");
        }
        operator.end(Signal::KILL).await;

        sick.set(|_| Action::Hang);
        other.on(|seen| !seen.is_probe(), Action::Answer(429));
        let operator = stage.operator(settings);
        operator.until_ready().await;
        reaches_a("2").await;
        operator.until_metric(r#"retries_total{cluster="c""#, |retries| retries > 0.0).await;
        assert!(
            operator.metric(r#"dispatch_queue_depth{cluster="c""#).await <= OBJECTS as f64,
            "one place for each object"
        );
        assert_eq!(operator.metric("actor_restarts_total").await, 0.0);
    });
}

#[test]
fn watches_that_die_silently_are_replaced() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, member) = (stage.on("a"), stage.join_behind_relay("a").await);
        let (hub, start) = stage.operator_behind_relay().await;
        // No second probe, so only the watch's own deadline can notice.
        let operator = start(
            "hub = {watch_timeout = '2s', timeout = '3s'}\nmembers = {watch_timeout = '2s', timeout = '3s'}\nhealth = {interval = '1h', timeout = '1m'}",
        );
        let object = stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await;
        stage.until_ready(&object).await;

        member.until_seen(1, |seen| seen.uri.contains("watch=true")).await;
        member.silence_open_connections();
        a.delete(&config_map("settings", "")).await;
        a.until_holds(&config_map("settings", "1")).await;
        let lists = member.seen(|seen| seen.uri.starts_with("/api/v1/configmaps"));
        assert!(lists.iter().all(|seen| seen.uri.contains("labelSelector=fleetsync.dev%2Fhub")), "{lists:?}");

        hub.silence_open_connections();
        stage.edit(&object, json!({"manifests": [config_map("settings", "2")]})).await;
        a.until_holds(&config_map("settings", "2")).await;
        stage.until_ready(&object).await;

        let age = r#"hub_watch_age_seconds{kind="FederatedObject""#;
        hub.set(|_| Action::Hang);
        hub.silence_open_connections();
        operator.until_metric(age, |seconds| seconds > 4.0).await;
        hub.heal();
        operator.until_metric(age, |seconds| seconds < 3.0).await;
    });
}

#[test]
fn nothing_is_decided_before_the_members_are_known() {
    run(async {
        let stage = Stage::own_hub().await;
        let member = stage.join_behind_relay("a").await;
        let (hub, start) = stage.operator_behind_relay().await;
        let operator = start("");
        let object = stage
            .federate("web", json!({"placement": {"all": true}, "manifests": [config_map("settings", "1")]}))
            .await;
        let before = stage.until_ready(&object).await;
        operator.end(Signal::KILL).await;

        let writes = member.writes().len();
        let asked = hub.seen(|seen| seen.uri.contains("memberclusters")).len();
        hub.on(|seen| seen.uri.contains("memberclusters"), Action::Answer(500));
        let operator = start("");
        hub.until_seen(asked + 4, |seen| seen.uri.contains("memberclusters")).await;
        assert_eq!((operator.get("/readyz").await.0, operator.get("/healthz").await.0), (503, 200));
        let blind = stage.until_verdict(&object, "Unknown/HubReadFailed").await;
        hub.heal();
        let after = stage.until_ready(&object).await;
        operator.idle_a_while("a").await;
        let record = |live: &Value| with(live["status"].clone(), json!({"conditions": null}));
        assert_eq!((record(&blind), record(&after), member.writes().len()), (record(&before), record(&before), writes));
    });
}

#[test]
fn a_credential_that_may_not_watch_is_reported() {
    run(async {
        let stage = Stage::own_hub().await;
        let relay = stage.join_behind_relay("a").await;
        relay.on(|seen| seen.uri.starts_with("/api/v1/configmaps"), Action::Answer(403));
        let _operator = stage.operator("");
        let object = stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await;
        assert_contains(condition(&stage.until_verdict(&object, "False/WatchFailed").await, "Ready"), "HTTP 403");
        relay.heal();
        stage.until_ready(&object).await;
    });
}

#[test]
fn sigterm_waits_for_the_write_in_flight_and_starts_no_other() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay) = (stage.on("a"), stage.join_behind_relay("a").await);
        a.create_namespace().await;
        relay.on(|seen| seen.is_write(), Action::Hold);
        let operator = stage.operator("members.timeout = '1h'\nsupervisor.drain_timeout = '1h'\nlog.format = 'json'");
        stage.federate("web", spec(&["a"], [config_map("first", "1"), config_map("second", "1")])).await;
        relay.until_seen(1, |seen| seen.is_write()).await;

        operator.signal(Signal::TERM);
        operator.until_metric(r#"actors{actor="object""#, |running| running == 0.0).await;
        operator.until_metric(r#"mailbox_depth"#, |waiting| waiting == 0.0).await;
        assert_eq!(operator.get("/readyz").await.0, 503);
        relay.release();
        assert!(operator.until_exit().await.success());
        assert_eq!((relay.writes().len(), &a.get(&config_map("first", "")).await["data"]["key"]), (1, &json!("1")));

        let lines: Vec<Value> = operator.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let applied = lines.iter().find(|line| line["message"] == "applied").unwrap();
        assert_eq!(
            (&applied["spans"][0]["cluster"], &applied["spans"][1]["object"]),
            (&json!("a"), &json!(format!("FederatedObject/{}/web", stage.namespace)))
        );
    });
}
