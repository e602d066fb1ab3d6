//! The web page, in a real browser.

use futures::{StreamExt, stream};

use crate::support::*;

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
        browser.until_count("#plots polyline[points*=' ']", 6).await;

        operator.end(Signal::TERM).await;
        browser.until_text(".stale #notice", "Not live").await;
    });
}

#[test]
fn a_large_fleet_is_paged_and_filtered() {
    run(async {
        let stage = Stage::own_hub().await;
        // These have no Secret, so nothing is contacted.
        let add = async |n| {
            let absent = json!({"spec": {"kubeconfigSecretRef": {"name": "absent"}}});
            stage.hub().apply(&with(stage.member(&format!("c{n:02}")), absent)).await;
            stage
                .federate(&format!("o{n:02}"), json!({"placement": {"all": true}, "manifests": [config_map("c", "1")]}))
                .await;
        };
        stream::iter(0..60).for_each_concurrent(8, add).await;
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
    });
}
