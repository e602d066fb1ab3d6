//! A member that is busy or slow is taken at its word.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{http::StatusCode, response::IntoResponse};
use futures::FutureExt;

use crate::support::*;

#[test]
fn a_busy_member_is_not_unhealthy_is_left_alone_as_told_and_is_not_listed_again() {
    run(async {
        let stage = Stage::own_hub().await;
        let (relay, _operator) = (stage.join_behind_relay("a").await, stage.operator("members.watch_timeout = '1s'"));
        let object = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        stage.until_ready(&object).await;
        let is_list = |seen: &Seen| seen.uri.contains("labelSelector") && !seen.is_watch();
        relay.until_seen(1, Seen::is_watch).await;
        let (member, lists) = (stage.hub().get(&stage.member("a")).await, relay.seen(is_list).len());

        let refused = Arc::new(Mutex::new(Vec::<(Seen, Instant)>::new()));
        let record = refused.clone();
        relay.intercept(move |seen, forward| {
            if seen.uri.starts_with("/readyz") {
                return forward;
            }
            record.lock().unwrap().push((seen, Instant::now()));
            async { (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")], "busy").into_response() }.boxed()
        });
        stage.edit(&object, json!({"manifests": [config_map("web", "2")]})).await;
        for is_of_the_sort in [Seen::is_write, Seen::is_watch, |seen: &Seen| seen.uri.starts_with("/version")] {
            let times = async || {
                Vec::from_iter(
                    refused.lock().unwrap().iter().filter(|(seen, _)| is_of_the_sort(seen)).map(|(_, at)| *at),
                )
            };
            let times = until("three tries", times, |times| times.len() >= 3).await;
            assert!(times.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_millis(1900)), "{times:?}");
        }
        relay.intercept(|_, forward| forward);
        stage.until_ready(&object).await;
        stage.on("a").patch(&config_map("web", ""), json!({"data": {"key": "drifted"}})).await;
        stage.on("a").until_holds(&config_map("web", "2")).await;
        assert_eq!((stage.hub().get(&member).await, relay.seen(is_list).len()), (member, lists));
    });
}

#[test]
fn a_webhook_that_hangs_for_as_long_as_our_deadline_is_named() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, _operator) = (stage.on("a"), stage.operator("members.timeout = '4s'"));
        stage.join("a").await;
        // It accepts connections, and never answers.
        let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let hook = json!({
            "name": "deaf.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 4,
            "clientConfig": {"url": format!("https://{}/", deaf.local_addr().unwrap())},
            "objectSelector": {"matchLabels": {"test": stage.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}],
        });
        let webhook = a
            .apply(&resource(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                &stage.namespace,
                json!({"webhooks": [hook]}),
            ))
            .await;
        let object = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        stage.until_ready(&object).await;
        stage.edit(&object, json!({"manifests": [with(config_map("web", "2"), json!({"metadata": {"labels": {"test": stage.namespace}}}))]})).await;
        stage.hub().until(&object, |live| condition(live, "Ready").to_string().contains("deaf.example.com")).await;
        a.delete(&webhook).await;
    });
}
