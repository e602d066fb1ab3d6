//! Two operators, and one writer.

use k8s_openapi::jiff::Timestamp;

use crate::support::*;

fn with_lease(duration: &str) -> String {
    format!("leader_election = {{enabled = true, lease_duration = '{duration}'}}")
}

async fn lease(stage: &Stage) -> Value {
    let path = "/apis/coordination.k8s.io/v1/namespaces/fleetsync-system/leases/fleetsync";
    stage.hub().cluster.get(path).await.unwrap()["spec"].take()
}

async fn edit_arrives(stage: &Stage, value: &str) -> Value {
    let object = stage.federate("web", spec(&["a"], [config_map("settings", value)])).await;
    stage.on("a").until_holds(&config_map("settings", value)).await;
    stage.until_ready(&object).await;
    object
}

#[test]
fn sigterm_hands_the_lease_over_even_while_a_member_hangs() {
    run(async {
        let stage = Stage::own_hub().await;
        let relay = stage.join_behind_relay("a").await;
        // Neither the Lease nor the drain can run out within the test.
        let settings = with_lease("1h") + "\nmembers.timeout = '1h'\nsupervisor.drain_timeout = '1h'";
        let leader = stage.operator(&settings);
        let object = edit_arrives(&stage, "1").await;
        let standby = stage.operator(&settings);
        standby.until_ready().await;
        assert_eq!((leader.metric("leader").await, standby.metric("leader").await), (1.0, 0.0));
        assert_eq!(standby.metric("member_requests").await, 0.0);
        let answer = stage.fleetsync(&["actors", "--url", &standby.url()]).await.refused();
        assert_contains(answer, &format!("standby; ask the leader, operator-{}", leader.port));

        let writes = relay.writes().len();
        relay.on(|seen| seen.is_write(), Action::Hang);
        stage.edit(&object, json!({"manifests": [config_map("settings", "2")]})).await;
        relay.until_seen(writes + 1, |seen| seen.is_write()).await;
        relay.heal();
        leader.signal(Signal::TERM);
        stage.on("a").until_holds(&config_map("settings", "2")).await;
        assert_eq!((&lease(&stage).await["leaseTransitions"], leader.metric("leader").await), (&json!(1), 0.0));

        assert_eq!(stage.fleetsync(&["status"]).await.stderr, "");
        assert!(standby.end(Signal::TERM).await.success());
        assert_contains(stage.fleetsync(&["status"]).await.stderr, "warning: no operator holds the Lease");

        let misnamed = stage.operator(&format!("{settings}\nhub.id = 'typo'"));
        until("the refusal", async || misnamed.log(), |log| log.contains("correct hub.id")).await;
        assert_eq!((misnamed.get("/readyz").await.0, &lease(&stage).await["holderIdentity"]), (503, &json!("")));
    });
}

#[test]
fn after_sigkill_the_standby_waits_out_the_lease_and_takes_over() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let leader = stage.operator(&with_lease("15s"));
        edit_arrives(&stage, "1").await;
        let standby = stage.operator(&with_lease("1m"));
        standby.until_ready().await;
        leader.end(Signal::KILL).await;
        let last = lease(&stage).await;
        edit_arrives(&stage, "2").await;
        let time = |value: &Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();
        assert!(time(&lease(&stage).await["acquireTime"]).duration_since(time(&last["renewTime"])).as_secs() >= 15);
    });
}

#[test]
fn a_leader_paused_past_its_lease_wakes_and_starts_no_write() {
    run(async {
        let stage = Stage::own_hub().await;
        let (member, (hub, start)) = (stage.join_behind_relay("a").await, stage.operator_behind_relay().await);
        let paused = start(&with_lease("15s"));
        let object = edit_arrives(&stage, "1").await;
        paused.idle_a_while("a").await;
        paused.signal(Signal::STOP);
        let successor = stage.operator(&with_lease("1h"));
        successor.until_leading().await;
        successor.end(Signal::KILL).await;

        // Work awaits it on both sides, and the hub will not tell it that it has lost.
        stage.on("a").delete(&config_map("settings", "")).await;
        stage.edit(&object, json!({"manifests": [config_map("settings", "2"), config_map("more", "1")]})).await;
        hub.on(|seen| seen.uri.contains("/leases"), Action::Hang);
        let writes =
            || (member.writes().len(), hub.seen(|seen| seen.is_write() && !seen.uri.contains("/leases")).len());
        let before = writes();
        paused.signal(Signal::CONT);
        paused.until_metric("leader", |leader| leader == 0.0).await;
        hub.heal();
        paused.until_ready().await;
        assert_eq!((writes(), paused.metric("actors").await, paused.metric("member_ready").await), (before, 0.0, 0.0));
    });
}

#[test]
fn a_pod_that_finds_the_lease_deleted_waits_until_its_holder_has_stopped() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let paused = stage.operator(&with_lease("15s"));
        edit_arrives(&stage, "1").await;
        paused.signal(Signal::STOP);
        let metadata = json!({"metadata": {"namespace": "fleetsync-system"}});
        stage.hub().delete(&resource("coordination.k8s.io/v1", "Lease", "fleetsync", metadata)).await;
        let deleted = Timestamp::now();
        let _successor = stage.operator(&with_lease("15s"));
        edit_arrives(&stage, "2").await;
        assert!(Timestamp::now().duration_since(deleted).as_secs() >= 10);
    });
}

#[test]
fn a_hub_that_is_away_is_waited_out() {
    run(async {
        let stage = Stage::own_hub().await;
        let (member, (hub, start)) = (stage.join_behind_relay("a").await, stage.operator_behind_relay().await);
        hub.set(|_| Action::Answer(503));
        let operator = start(&format!("hub.id = '{}'\n{}", stage.namespace, with_lease("9s")));
        hub.until_seen(3, |seen| seen.uri.contains("/leases")).await;
        hub.heal();
        edit_arrives(&stage, "1").await;

        hub.set(|_| Action::Hang);
        hub.silence_open_connections();
        operator.until_metric("leader", |leader| leader == 0.0).await;
        assert_eq!(operator.get("/healthz").await.0, 200);
        let writes = member.writes().len();
        hub.heal();
        edit_arrives(&stage, "2").await;
        assert_eq!(member.writes().len(), writes + 1);
    });
}
