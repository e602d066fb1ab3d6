//! The web page, in a real browser.

use futures::{StreamExt, stream};

use crate::support::*;

const TAB: char = '\u{e004}';
const ENTER: char = '\u{e007}';
const ESCAPE: char = '\u{e00c}';
const END: char = '\u{e010}';
const RIGHT: char = '\u{e014}';
const DOWN: char = '\u{e015}';
const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";

#[test]
fn the_page_is_live_explains_a_cell_and_keeps_text_as_text() {
    run(async {
        let stage = Stage::own_hub().await;
        let (_a, b) = (stage.join_behind_relay("a").await, stage.join_behind_relay("b").await);
        let operator = stage.operator("");
        let drifting =
            with(spec(&["a", "b"], [config_map("settings", "1")]), json!({"apply": {"mode": "ReportDrift"}}));
        stage.until_ready(&stage.federate("web", drifting).await).await;
        let browser = Browser::open(&operator.url()).await;
        browser.until_count("#grid .cell.Available", 2).await;
        browser.until_text("#summary", "The fleet is healthy.").await;

        stage.on("a").patch(&config_map("settings", ""), json!({"data": {"key": MARKUP}})).await;
        browser.click("#grid .cell.Differs[data-cluster=a]").await;
        browser.until_text("#detail", "/data/key").await;
        browser.until_text("#detail", MARKUP).await;
        assert_eq!(browser.texts("img, b").await, [""; 0]);

        stage.on("a").deny("CREATE", "secrets", "'no'").await;
        stage.federate("keys", spec(&["a"], [resource("v1", "Secret", "keys", json!({}))])).await;
        browser.click("#grid .cell.Failed").await;
        browser.until_text("#detail", "ApplyRejected").await;
        browser.until_text("#detail", "Next: correct the manifest").await;

        b.set(|_| Action::Answer(401));
        browser.until_count("#grid .cell.Unreachable[data-cluster=b]", 1).await;
        browser.until_text("#members", "Unauthorized").await;
        browser.until_text("#actors", "ago: Unauthorized").await;
        browser.until_count("#actors polyline[points*=' ']", 5).await;
        browser.until_count("#plots polyline[points*=' ']", 7).await;

        browser.assert_accessible().await;

        let green = "getComputedStyle(document.querySelector('#legend .Available')).backgroundColor";
        let while_live = browser.evaluate(green).await;
        let ports = (operator.port, operator.ui_port);
        operator.end(Signal::TERM).await;
        browser.until_text(".stale #notice", "Not live").await;
        browser.until_text("#age", " s ago").await;
        assert_ne!(browser.evaluate(green).await, while_live);
        let shown = browser.evaluate("document.body.innerText").await.to_string();
        assert_eq!(shown.matches(" ago").count(), 1, "only the age of the data counts from now: {shown}");
        browser.assert_accessible().await;

        b.heal();
        let _again = Operator::start_on(ports, stage.fleet(), &stage.fleet().kubeconfig(), Operator::settings(""), &[]);
        browser.until_count("body:not(.stale) #grid .cell.Available[data-cluster=b]", 1).await;
        assert_eq!(browser.evaluate(green).await, while_live);
    });
}

#[test]
fn a_large_fleet_is_paged_and_filtered() {
    run(async {
        let stage = Stage::own_hub().await;
        // These have no Secret, so nothing is contacted.
        let add = async |suffix: String| {
            let absent = json!({"spec": {"kubeconfigSecretRef": {"name": "absent"}}});
            stage.hub().apply(&with(stage.member(&format!("c{suffix}")), absent)).await;
            let everywhere = json!({"placement": {"all": true}, "manifests": [config_map("c", "1")]});
            stage.federate(&format!("o{suffix}"), everywhere).await;
        };
        stream::iter(0..60).for_each_concurrent(8, |n| add(format!("{n:02}"))).await;
        let operator = stage.operator("");
        let browser = Browser::open(&operator.url()).await;
        browser.until_count("#grid .cell.Unreachable", 50 * 40).await;
        browser.click("#row-pager button:last-child").await;
        browser.until_text("#row-pager", "51–60 of 60").await;
        browser.click("#column-pager button:last-child").await;
        browser.until_count("#grid .cell", 10 * 20).await;
        browser.until_text("#actor-pager", "1–50 of 120").await;

        browser.type_into("#object", "o07").await;
        browser.type_into("#cluster", "c5").await;
        browser.until_count("#grid .cell[data-object$=o07]", 10).await;
        assert_eq!(browser.texts("#grid .cell").await.len(), 10);
        browser.type_into("#actor", "/o1").await;
        browser.until_count("#actors tbody tr", 11).await;
        browser.type_into("#actor", "MEMBERCLUSTER/c07").await;
        browser.until_count("#actors tbody tr", 2).await;

        // A page that has emptied gives way to the last one.
        browser.go_to(&format!("{}/?problems=1&row=50", operator.url())).await;
        browser.until_text("#row-pager", "51–60 of 60").await;
        stream::iter(40..60)
            .for_each_concurrent(8, async |n| stage.remove(&stage.object(&format!("o{n}"), json!({}))).await)
            .await;
        browser.until_count("#grid tbody tr", 40).await;

        // The headings stay while the keyboard goes to the far corner, on a phone too.
        for width in [1280, 390] {
            browser.resize(width).await;
            browser.evaluate("document.querySelector('#grid tbody button').focus()").await;
            browser.press(&[[DOWN; 39].as_slice(), &[RIGHT; 40], &[ENTER]].concat()).await;
            browser.until_text("#detail h2", "/o39 on c39").await;
            for part in [":focus", "#close", "#grid tbody tr:last-child th button"] {
                until(part, async || browser.is_visible(part).await, |is_visible| *is_visible).await;
            }
            assert!(width == 390 || browser.is_visible("#grid thead [data-cluster=c39]").await);
            assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth").await, true);
            if width == 390 {
                browser.assert_accessible().await;
            }
            browser.press(&[ESCAPE]).await;
            browser.until_count("#detail[hidden]", 1).await;
        }

        // Long names often differ only at their ends.
        add(format!("{}7", "long".repeat(14))).await;
        browser.go_to(&format!("{}/?object=long&cluster=long", operator.url())).await;
        browser.until_count("#grid .cell", 1).await;
        for name in ["#grid thead button", "#grid tbody th button"] {
            browser.until_text(name, "long7").await;
            let is_whole = "(it => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight)";
            assert_eq!(
                browser.evaluate(&format!("{is_whole}(document.querySelector('{name}'))")).await,
                true,
                "{name}"
            );
        }
    });
}

#[test]
fn someone_on_call_finds_each_cause_and_a_command_that_works() {
    run(async {
        let stage = Stage::own_hub().await;
        for name in ["a", "b"] {
            stage.join(name).await;
        }
        stage.hub().patch(&stage.member("a"), json!({"metadata": {"labels": {"stage": "canary"}}})).await;
        let operator = stage.operator("");
        let add = async |n| {
            _ = stage.federate(&format!("app{n:02}"), spec(&["a"], [config_map(&format!("app{n}"), "1")])).await
        };
        stream::iter(0..52).for_each_concurrent(8, add).await;
        let typo = stage.federate("typo", spec(&["a", "us-2"], [config_map("typo", "1")])).await;
        let stages = json!([{"name": "canary", "selector": {"matchLabels": {"stage": "canary"}}}, {"name": "prod", "approval": true}]);
        let web = stage
            .federate("web", with(spec(&["a", "b"], [config_map("web", "1")]), json!({"rollout": {"stages": stages}})))
            .await;
        let browser = Browser::open(&operator.url()).await;
        let paste = async || {
            let command = browser.copy_with("#detail .command:nth-child(1 of .command) button").await;
            stage.fleetsync(&Vec::from_iter(command.split(' ').skip(1))).await.ok();
        };

        browser.until_text("#summary", "52 Available").await;
        browser.until_text("#summary", "2 problems").await;
        browser.click("#grid tbody tr:first-child th [data-object$=typo]").await;
        browser.until_text("#detail", "us-2").await;

        browser.click("#problems").await;
        browser.type_into("#object", "WEB").await;
        browser.until_count("#grid tbody tr", 1).await;
        browser.click("#grid .cell.Waiting[data-cluster=b]").await;
        browser.navigate("refresh").await;
        browser.until_text("#stages .stage:last-child", "prod AwaitingApproval").await;
        browser.until_text("#detail", "Next: approve").await;
        assert_eq!(browser.texts("#stages .stage:has(.Waiting) button").await, ["b"]);
        browser.assert_accessible().await;
        paste().await;
        stage.until_ready(&web).await;
        browser.navigate("back").await;
        browser.until_text("#detail", "us-2").await;
        browser.navigate("back").await;
        browser.until_text("#grid", "/typo").await;

        // The focus stays on its object when the rows change places.
        browser.go_to(&operator.url()).await;
        browser.until_count("#grid tbody tr", 50).await;
        browser.evaluate("document.querySelector('#row-pager button:last-child').focus()").await;
        browser.press(&[TAB, DOWN, DOWN, RIGHT]).await;
        let focused =
            async || browser.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent").await;
        assert_contains(focused().await, "/app01 on a");
        stage.remove(&typo).await;
        browser.until_text("#summary", "The fleet is healthy.").await;
        assert_contains(focused().await, "/app01 on a");
        browser.press(&[END, TAB]).await;
        assert_eq!(browser.texts("#members :focus").await, ["a"]);

        stage.edit(&web, json!({"placement": {"tolerations": [{"key": "fleetsync.dev/drained"}]}})).await;
        stage.until_ready(&web).await;
        browser.click("#grid thead [data-cluster=b]").await;
        for (command, state, column, undo) in [
            (["suspend", "member/b"], "Suspended", "true", "fleetsync resume"),
            (["drain", "b"], "Drained", "fleetsync.dev/drained", "--undo"),
            (["cordon", "b"], "Cordoned", "fleetsync.dev/cordoned", "fleetsync uncordon"),
        ] {
            stage.fleetsync(&command).await.ok();
            browser.until_text("#summary", &format!("1 {state}")).await;
            browser.until_text("#members .doubtful", state).await;
            assert_contains(stage.fleetsync(&["status", "member/b"]).await.ok(), &format!("Connected   {state}"));
            assert_contains(stage.kubectl(&["get", "members"]).await.ok(), column);
            browser.until_text("#detail", undo).await;
            paste().await;
            browser.until_text("#summary", "2 Connected").await;
        }

        browser.go_to(&format!("{}/?object=web", operator.url())).await;
        stage.fleetsync(&["suspend", "web", "-n", &stage.namespace, "--cluster=b"]).await.ok();
        browser.click("#grid .cell.Suspended[data-cluster=b]").await;
        browser.until_text("#detail .command", "fleetsync resume").await;
        paste().await;
        browser.until_text("#summary", "The fleet is healthy.").await;

        let invalid = with(config_map("web", "2"), json!({"data": {"not a key": ""}}));
        stage.edit(&web, json!({"manifests": [invalid], "rollout": {"timeout": "1s", "onFailure": "Rollback"}})).await;
        stage.until_verdict(&web, "False/RolledBack").await;
        browser.go_to(&format!("{}/?problems=1", operator.url())).await;
        browser.until_text("#grid tbody", "RolledBack").await;
        browser.click("#grid .cell[data-object$=web][data-cluster=a]").await;
        browser.until_text("#detail", "not a key").await;

        let invalid = with(config_map("web", "3"), json!({"data": {"not a key": ""}}));
        stage.edit(&web, json!({"manifests": [invalid], "rollout": {"onFailure": null}})).await;
        stage.until_verdict(&web, "False/RolloutFailed").await;
        browser.go_to(&format!("{}/?object=web", operator.url())).await;
        browser.click("#grid .cell.Failed[data-cluster=a]").await;
        browser.until_text("#detail .command", "fleetsync rollback").await;
        paste().await;
        browser.until_text("#detail", "--undo").await;
        let pinned = stage.hub().get(&web).await;
        assert_eq!(pinned["spec"]["rollout"]["pin"], pinned["status"]["rollout"]["lastGood"]);
    });
}

#[test]
fn the_page_tells_of_a_backlog_a_deaf_watch_and_a_change_of_leader() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, (hub, start)) = (stage.join_behind_relay("a").await, stage.operator_behind_relay().await);
        let settings = "members = {concurrency = 1, timeout = '5m'}
            hub = {watch_timeout = '1s', timeout = '5m'}
            leader_election = {enabled = true, lease_duration = '1m'}";
        let leader = start(settings);
        leader.until_metric("member_ready", |ready| ready == 1.0).await;
        let standby = start(settings);
        let browser = Browser::open(&leader.url()).await;

        a.on(|seen| seen.is_write(), Action::Hold);
        for name in ["x", "y", "z"] {
            stage.federate(name, spec(&["a"], [config_map(name, "1")])).await;
        }
        browser.until_text("#pace", "behind: 2 objects queued").await;
        assert_contains(
            stage.fleetsync(&["actors", "--url", &leader.url()]).await.ok(),
            "Objects queued on members: 2",
        );
        a.heal();
        a.release();
        browser.until_text("#pace", "keeping up").await;

        hub.on(|seen| seen.is_watch() && seen.uri.contains("/federatedobjects"), Action::Hold);
        browser.until_text(".unsure #summary", "has been deaf for").await;
        hub.heal();
        hub.release();
        browser.until_text("body:not(.unsure) #summary", "The fleet is healthy.").await;

        browser.go_to(&standby.url()).await;
        browser.until_text(".stale #notice", &format!("ask the leader, operator-{}", leader.port)).await;
        leader.end(Signal::TERM).await;
        browser.until_text("body:not(.stale) #summary", "3 Available").await;
    });
}
