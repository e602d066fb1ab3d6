//! What KubeFed's status says when a request to the hub or for a label fails.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::FutureExt;

use super::*;

#[test]
fn a_failed_request_is_reported_for_its_own_generation_and_made_again() {
    run(async {
        let stage = Stage::own(&["hub"]).await;
        let hub = stage.hub();
        install(&stage, Crds::Upstream, Value::Null).await;
        let (member, (relay, start)) = (join_behind_relay(&stage, "hub").await, stage.operator_behind_relay().await);
        let _operator = start("kubefed.enabled = true\nhub.watch_timeout = '2s'");
        let (namespace, copy) = (federate_namespace(&stage).await, config_map("settings", "1"));
        let object = propagate(&stage, federated(&stage, &copy, &["hub"]), "True hub").await;

        // The good news of one generation meets the next, which the member refuses.
        let is_report = |seen: &Seen| seen.uri.contains("federatedconfigmaps/settings/status");
        let has_conflicted = Arc::new(AtomicBool::new(false));
        let noted = has_conflicted.clone();
        relay.intercept(move |seen, forward| {
            let noted = noted.clone();
            forward
                .inspect(move |answer| _ = noted.fetch_or(is_report(&seen) && answer.status() == 409, Relaxed))
                .boxed()
        });
        let earlier = relay.seen(is_report).len();
        relay.on(is_report, Action::Hold);
        stage.edit(&object, json!({"template": {"data": {"key": "2"}}})).await;
        relay.until_seen(earlier + 1, is_report).await;
        stage.edit(&object, json!({"template": {"data": {"key": 3}}})).await;
        relay.heal();
        relay.release();
        until_propagation(&stage, &object, "CheckClusters hub=UpdateFailed").await;
        let reports = relay.seen(is_report).into_iter().skip(earlier).map(|seen| {
            let status = &seen.body[1]["value"];
            format!("{} {}", status["observedGeneration"], status["conditions"][0]["status"].as_str().unwrap())
        });
        let mut reports: Vec<_> = reports.collect();
        reports.dedup();
        assert_eq!((has_conflicted.load(Relaxed), reports.join(", ").as_str()), (true, "2 True, 3 False"));
        stage.edit(&object, json!({"template": {"data": {"key": "1"}}})).await;
        until_propagation(&stage, &object, "True hub").await;

        relay.on(|seen| seen.uri.contains("/kubefedclusters?"), Action::Answer(403));
        until_propagation(&stage, &object, "ClusterRetrievalFailed").await;
        assert_contains(stage.event(&object, "ClusterRetrievalFailed").await, "HTTP 403");
        relay.heal();
        until_propagation(&stage, &object, "True hub").await;

        // An orphan whose label cannot be removed does not hold up its object, and loses the label later.
        let is_unlabelling = |seen: &Seen| seen.method == "PATCH";
        let orphan = config_map("orphan", "1");
        let orphaning = json!({"metadata": {"annotations": {"kubefed.io/orphan": "true"}}});
        let parent = propagate(&stage, with(federated(&stage, &orphan, &["hub"]), orphaning), "True hub").await;
        member.on(is_unlabelling, Action::Answer(403));
        stage.remove(&parent).await;
        assert!(is_managed(&hub.get(&orphan).await));
        member.heal();
        hub.until(&orphan, |live| live.is_object() && !is_managed(live)).await;

        // Only the CRD tells a deletion from an uninstall, so the contents stay until it can be read.
        let (is_deleted, is_crd_read) =
            (AtomicBool::new(false), |seen: &Seen| seen.uri.contains("customresourcedefinitions/federatednamespaces"));
        relay.set(move |seen| {
            is_deleted.fetch_or(seen.body["metadata"]["finalizers"] == json!([]), Relaxed);
            if is_crd_read(seen) && is_deleted.load(Relaxed) { Action::Answer(500) } else { Action::Pass }
        });
        stage.remove(&namespace).await;
        relay.until_seen(relay.seen(is_crd_read).len() + 2, is_crd_read).await;
        hub.until_holds(&copy).await;
        relay.heal();
        hub.until_gone(&copy).await;

        // The hub's own namespace is never deleted, and only loses its label.
        until_propagation(&stage, &federate_namespace(&stage).await, "True hub").await;
        member.on(is_unlabelling, Action::Answer(500));
        stage.edit(&namespace, json!({"placement": {"clusters": []}})).await;
        until_propagation(&stage, &namespace, "CheckClusters hub=LabelRemovalFailed").await;
        member.on(is_unlabelling, Action::Hang);
        until_propagation(&stage, &namespace, "CheckClusters hub=LabelRemovalTimedOut").await;
        member.heal();
        until_propagation(&stage, &namespace, "True").await;
        assert!(!is_managed(&hub.get(&hub.namespace()).await));
    });
}
