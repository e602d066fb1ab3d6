//! `/actors`, the alerts and the dashboard.

use std::fs;

use axum::http::Request;
use fleetsync::sandbox::free_port;
use tokio::process::Command;

use crate::support::*;

const ALERTS: &str = "deploy/chart/files/alerts.yaml";

#[test]
fn actors_shows_who_is_failing_and_when_it_tries_again() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, b) = (stage.join_behind_relay("a").await, stage.join_behind_relay("b").await);
        let operator = stage.operator("retry = {min_backoff = '1h', max_backoff = '1h'}");
        stage.until_ready(&stage.federate("fine", spec(&["a"], [config_map("fine", "1")])).await).await;
        a.on(|seen| seen.uri.contains("/configmaps/stuck"), Action::Answer(429));
        b.set(|_| Action::Answer(401));
        stage
            .until_verdict(
                &stage.federate("stuck", spec(&["a"], [config_map("stuck", "1")])).await,
                "False/MemberError",
            )
            .await;
        stage.until_verdict(&stage.member("b"), "False/Unauthorized").await;

        let page = fetch_json(operator.ui_port, "/actors?kind=object&problems=true").await;
        let (stuck, totals) = (&page["children"]["items"][0], &page["totals"]);
        assert_eq!(
            (&page["children"]["matched"], &totals["object"]["actors"], &totals["cluster"]["actors"]),
            (&json!(1), &json!(2), &json!(2))
        );
        assert_contains(&stuck["lastError"], &format!("a: ConfigMap {}/stuck", stage.namespace));
        assert!(
            stuck["nextRetrySeconds"].as_f64().unwrap() > 600.0 && stuck["handled"].as_u64().unwrap() > 0,
            "{stuck}"
        );

        let actors =
            async |more: &[&str]| stage.fleetsync(&[&["actors", "--url", &operator.url()], more].concat()).await.ok();
        let tree = actors(&["b", "--kind=cluster"]).await;
        assert_contains(&tree, "└─ MemberCluster/b");
        assert_contains(&tree, "Unauthorized: HTTP 401");
        assert_contains(actors(&["--limit=1"]).await, "and 3 more");
        assert_contains(actors(&["/fine", "-o=yaml"]).await, "matched: 1");

        for (port, request, code) in [
            (operator.port, Request::get("/actors"), 404),
            (operator.ui_port, Request::get("/actors?limit=1001"), 400),
            (operator.ui_port, Request::get("/actors?knid=object"), 400),
            (operator.ui_port, Request::post("/actors"), 405),
            (operator.ui_port, Request::get("/actors").header("host", "rebound.example.com"), 403),
        ] {
            assert_eq!(fetch(port, request, "").await.0, code);
        }
        let url = operator.url();
        operator.end(Signal::TERM).await;
        assert_contains(stage.fleetsync(&["actors", "--url", &url]).await.refused(), "port-forward");
    });
}

#[test]
fn each_alert_fires_when_it_should_and_has_a_runbook_entry() {
    run(async {
        output(Command::new(tool("promtool")).args(["check", "rules", &repository_file(ALERTS)])).await.ok();
        output(Command::new(tool("promtool")).args(["test", "rules", &repository_file("tests/alerts.yaml")]))
            .await
            .ok();
        let [rules, cases, runbook] = [ALERTS, "tests/alerts.yaml", "docs/runbook.md"]
            .map(|file| fs::read_to_string(repository_file(file)).unwrap());
        for rule in serde_saphyr::from_str::<Value>(&rules).unwrap()["groups"][0]["rules"].as_array().unwrap() {
            let name = rule["alert"].as_str().unwrap();
            assert_contains(&cases, name);
            assert_contains(&runbook, &format!("## {name}\n"));
        }
    });
}

#[test]
fn a_real_prometheus_fills_the_dashboard_and_raises_the_alerts() {
    run(async {
        let stage = Stage::own_hub().await;
        let (_a, b) = (stage.join_behind_relay("a").await, stage.join_behind_relay("b").await);
        let (operator, port) = (stage.operator(""), free_port().unwrap());
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [repository_file(ALERTS)],
            "scrape_configs": [{"job_name": "fleetsync", "static_configs": [{"targets": [format!("127.0.0.1:{}", operator.port)]}]}],
        });
        let mut prometheus = std::process::Command::new(tool("prometheus"));
        prometheus.arg("--config.file").arg(stage.save("prometheus.yaml", config));
        prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}")).arg("--storage.tsdb.path=prometheus");
        stage.fleet().spawn("prometheus", prometheus).unwrap();
        let query = async |expression: &str| {
            let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
            fetch_json(port, &format!("/api/v1/query?query={escaped}")).await["data"]["result"].take()
        };
        let until_alerts = async |expected: &[&str]| {
            let names = async || {
                let alerts = query("ALERTS").await;
                let alerts = alerts.as_array().into_iter().flatten();
                let mut names: Vec<_> =
                    alerts.map(|alert| alert["metric"]["alertname"].as_str().unwrap().to_owned()).collect();
                names.sort();
                names
            };
            until("the alerts", names, |names| names == expected).await;
        };

        let object = stage.federate("web", spec(&["a", "b"], [config_map("settings", "1")])).await;
        stage.until_ready(&object).await;
        let dashboard = fs::read_to_string(repository_file("deploy/chart/files/dashboard.json")).unwrap();
        let dashboard: Value =
            serde_json::from_str(&dashboard.replace("$job", "fleetsync").replace("$__rate_interval", "1m")).unwrap();
        for target in
            dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
        {
            let expression = target["expr"].as_str().unwrap();
            until(expression, async || query(expression).await, |series| !series[0].is_null()).await;
        }
        until_alerts(&[]).await;

        b.set(|_| Action::Answer(503));
        stage.edit(&object, json!({"placement": {"clusters": []}})).await;
        until_alerts(&["FleetsyncMemberUnreachable", "FleetsyncRemovalHeld"]).await;
        b.heal();
        stage.edit(&object, object["spec"].clone()).await;
        until_alerts(&[]).await;
        operator.end(Signal::KILL).await;
        until_alerts(&["FleetsyncNoLeader"]).await;
    });
}
