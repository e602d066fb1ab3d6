//! What a restart or an upgrade costs the members.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use crate::support::*;

#[test]
fn an_edit_arrives_while_the_hub_is_being_listed_and_its_removal_waits_for_the_list() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay) = (stage.on("a"), stage.join_behind_relay("a").await);
        let ((hub, start), settings) = (stage.operator_behind_relay().await, "leader_election.enabled = true");
        let (operator, dropped) = (start(settings), config_map("dropped", "1"));
        let object = stage.federate("web", spec(&["a"], [config_map("settings", "1"), dropped.clone()])).await;
        stage.until_ready(&object).await;
        operator.end(Signal::TERM).await;

        // No operator hears of these, and the first of them is not to be seen on the member.
        for value in ["2", "3"] {
            stage.edit(&object, json!({"manifests": [config_map("settings", value)]})).await;
        }
        let heir = stage
            .federate("heir", with(spec(&["a"], [dropped.clone()]), json!({"dependsOn": [{"name": "web"}]})))
            .await;
        let (uid, writes) = (a.get(&dropped).await["metadata"]["uid"].take(), relay.writes().len());
        hub.on(|seen| seen.uri.contains("/federatedobjects?limit=500"), Action::Hold);
        let operator = start(&format!("{settings}\nhub.timeout = '1h'"));
        a.until_holds(&config_map("settings", "3")).await;
        stage.hub().until(&object, |live| live["status"].to_string().contains("not been listed yet")).await;
        assert_eq!((relay.writes().len(), operator.get("/readyz").await.0), (writes + 1, 503));

        hub.heal();
        hub.release();
        stage.until_ready(&object).await;
        stage.until_ready(&heir).await;
        assert_eq!(a.get(&dropped).await["metadata"]["uid"], uid);
    });
}

#[test]
fn digests_in_an_unknown_form_lead_at_most_to_a_comparison() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, operator) = (stage.hub(), stage.on("a"), stage.operator(""));
        stage.join("a").await;
        // The server rewrites a quantity in the Deployment, so only a dry run can tell that it is as wanted.
        let manifests = |value| [deployment("web", "app"), config_map("same", "1"), config_map("edited", value)];
        let web = stage.federate("web", spec(&["a"], manifests("1"))).await;
        let staged = with(spec(&["a"], [config_map("staged", "1")]), json!({"rollout": {"maxUnavailable": 1}}));
        let staged = stage.federate("staged", staged).await;
        stage.until_ready(&web).await;
        let rollout = stage.until_ready(&staged).await["status"]["rollout"].take();
        operator.end(Signal::TERM).await;

        let unknown = json!({"metadata": {"annotations": {"fleetsync.dev/content": "blake3:from-a-later-release"}}});
        for copy in manifests("1").iter().chain([&config_map("staged", "1")]) {
            a.patch(copy, unknown.clone()).await;
        }
        hub.set_status(&web, json!({"revision": "blake3:from-a-later-release"})).await;
        stage.edit(&web, spec(&["a"], manifests("2"))).await;
        let before = a.audited().len();
        let operator = stage.operator("");
        stage.until_ready(&web).await;
        operator.idle_a_while("a").await;
        assert_eq!(a.audited()[before..], ["patch configmaps/edited"]);
        assert_eq!(stage.until_ready(&staged).await["status"]["rollout"], rollout);

        a.patch(&config_map("same", ""), json!({"data": {"key": "drifted"}})).await;
        a.until_holds(&config_map("same", "1")).await;
    });
}

#[test]
fn a_restart_and_expired_watches_cost_pages_of_our_own_copies_and_an_edit_goes_first() {
    const OBJECTS: usize = 250;
    const COPIES_EACH: usize = 20;
    run(async {
        let stage = Stage::alone(&["hub", "a"]).await;
        let (a, relay) = (stage.on("a"), stage.join_behind_relay("a").await);
        let settings =
            "log.level = 'warn'\nmembers = {watch_timeout = '2s', timeout = '60s'}\nhealth.failure_threshold = 100";
        let secret = |name: &str| resource("v1", "Secret", name, json!({"stringData": {"key": "x".repeat(1024)}}));
        let content = |n, value| {
            spec(
                &["a"],
                (0..COPIES_EACH).map(|copy| {
                    if copy == 0 { config_map(&format!("n{n}"), value) } else { secret(&format!("n{n}-{copy}")) }
                }),
            )
        };
        let (operator, federate) =
            (stage.operator(settings), async |n| stage.federate(&format!("n{n}"), content(n, "1")).await);
        let objects: Vec<_> = stream::iter(0..OBJECTS).map(&federate).buffered(8).collect().await;
        for object in &objects {
            stage.until_ready(object).await;
        }
        let peak = operator.peak_kibibytes();
        operator.end(Signal::KILL).await;
        stream::iter(0..20_000)
            .for_each_concurrent(16, async |n| a.create(&secret(&format!("unrelated-{n}"))).await)
            .await;

        // The edit lands while no list has been answered, and so before any other object is resynced.
        let is_list = |seen: &Seen| seen.uri.contains("limit=");
        let (seen_before, hub_writes) = (relay.seen(|_| true).len(), stage.hub().audited().len());
        relay.on(is_list, Action::Hold);
        let operator = stage.operator(settings);
        stage.edit(&objects[OBJECTS - 1], content(OBJECTS - 1, "2")).await;
        stage.until_ready(&objects[OBJECTS - 1]).await;
        relay.heal();
        relay.release();
        operator.until_metric(r#"dispatches_total{cluster="a",outcome="done""#, |done| done >= OBJECTS as f64).await;

        let lists = relay.seen(is_list).len();
        relay.on(Seen::is_watch, Action::Expire);
        relay.until_seen(lists + OBJECTS * COPIES_EACH / 500, is_list).await;
        relay.heal();
        a.delete(&secret("n0-1")).await;
        a.until(&secret("n0-1"), |live| !live.is_null()).await;
        operator.idle_a_while("a").await;

        let since: Vec<_> = relay.seen(|_| true).split_off(seen_before);
        let paths = |test: &dyn Fn(&Seen) -> bool| {
            Vec::from_iter(
                since
                    .iter()
                    .filter(|seen| test(seen))
                    .filter_map(|seen| seen.uri.split('?').next()?.rsplit('/').next()),
            )
        };
        assert_eq!(paths(&Seen::is_write), [format!("n{}", OBJECTS - 1), "n0-1".into()]);
        let written = BTreeSet::from_iter(stage.hub().audited().split_off(hub_writes));
        assert_eq!(written, [format!("update federatedobjects/n{}", OBJECTS - 1)].into());
        let reads = paths(&|seen| !seen.is_write() && seen.uri.contains(&stage.namespace));
        assert!(reads.len() <= 3 * COPIES_EACH, "copies were read one by one: {reads:?}");
        assert!(
            since
                .iter()
                .filter(|seen| is_list(seen) || seen.is_watch())
                .all(|seen| seen.uri.contains("labelSelector=fleetsync.dev"))
        );
        assert!(paths(&is_list).len() >= 2 * OBJECTS * COPIES_EACH / 500, "the lists were not paged");
        // The unrelated Secrets hold 20 MiB.
        assert!(operator.peak_kibibytes() < peak + (10 << 10), "{peak} KiB grew to {}", operator.peak_kibibytes());
    });
}
