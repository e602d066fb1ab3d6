//! A KubeFedCluster's health, credential and TLS.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;

async fn until_health(stage: &Stage, record: &Value, expected: &str) -> Value {
    let reasons = |live: &Value| {
        live["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|one| one["reason"].as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    stage.hub().until(record, |live| reasons(live) == expected).await
}

#[test]
fn health_is_reported_in_kubefeds_words_and_only_the_named_tls_checks_are_left_out() {
    run(async {
        let stage = Stage::own_hub().await;
        install(&stage, Crds::Upstream, Value::Null).await;
        let config = stage.hub().get(&core("KubeFedConfig", "kubefed", json!({}))).await;
        stage.hub().delete(&config).await;
        let operator = stage.operator(ENABLED);
        assert_eq!(stage.hub().until(&config, Value::is_object).await["spec"]["clusterHealthCheck"]["period"], "10s");
        stage.edit(&config, config["spec"].clone()).await;
        // The actors start over with it, and their first probe counts at once.
        let terms = async || operator.log().matches("serving KubeFed's kinds").count();
        until("the edit to take effect", terms, |&terms| terms == 2).await;

        let (relay, a) = (join_behind_relay(&stage, "b").await, join(&stage, "a").await);
        assert!(until_health(&stage, &a, "ClusterReady").await["status"]["kubernetesVersion"].is_string());
        set_token(&stage, "a", "revoked").await;
        until_health(&stage, &a, "ClusterNotReachable").await;
        set_token(&stage, "a", "").await;
        until_health(&stage, &a, "ClusterConfigMalformed").await;
        stage.event(&a, "MalformedClusterConfig").await;
        set_token(&stage, "a", &stage.on("a").cluster.admin.token).await;
        until_health(&stage, &a, "ClusterReady").await;

        let b = core("KubeFedCluster", "b", json!({}));
        let since = condition(&until_health(&stage, &b, "ClusterReady").await, "Ready")["lastTransitionTime"].clone();
        let has_failed = AtomicBool::new(false);
        relay.set(move |seen| {
            if seen.uri.starts_with("/healthz") && !has_failed.swap(true, Relaxed) {
                Action::Answer(500)
            } else {
                Action::Pass
            }
        });
        operator.until_metric(r#"member_probe_failures_total{cluster="b""#, |failures| failures == 1.0).await;
        operator.idle_a_while("b").await;
        let ready = condition(&stage.hub().get(&b).await, "Ready").clone();
        assert!(ready["lastTransitionTime"] == since && ready["lastProbeTime"].as_str() > since.as_str(), "{ready}");
        relay.on(|_| true, Action::Answer(200));
        until_health(&stage, &b, "ClusterNotReady ClusterReachable").await;

        // Its certificate is for another name, and has expired.
        let (front, proxy) = (Front::expiring(&stage.on("a").cluster.client, 2020).await, Proxy::start().await);
        let (own, other) = (&front.endpoint["certificate-authority-data"], &a["spec"]["caBundle"]);
        let both = ["SubjectName", "ValidityPeriod"];
        for (index, (disabled, ca, scheme, expected)) in [
            (&both[..], own, "http", "ClusterReady"),
            (&both, own, "socks5", "ClusterReady"),
            (&["*"], other, "http", "ClusterReady"),
            (&both, other, "http", "ClusterNotReachable"),
            (&both, &Value::Null, "http", "ClusterNotReachable"),
            (&both[..1], own, "http", "ClusterNotReachable"),
            (&both[1..], own, "http", "ClusterNotReachable"),
            (&["Other"], own, "http", "ClusterConfigMalformed"),
        ]
        .into_iter()
        .enumerate()
        {
            let (tunnels, url) = (proxy.tunnels(), format!("{scheme}://{}", proxy.address));
            let spec = json!({"apiEndpoint": front.endpoint["server"], "caBundle": ca, "disabledTLSValidations": disabled, "proxyURL": url});
            let record = join_as(&stage, &format!("tls{index}"), "a", spec).await;
            until_health(&stage, &record, expected).await;
            assert!(expected != "ClusterReady" || proxy.tunnels() > tunnels);
            stage.hub().delete(&record).await;
        }
    });
}
