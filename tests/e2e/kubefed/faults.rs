//! KubeFed's leaks, stalls, crashes, loops and false reports, none of which is inherited.

use std::sync::Arc;

use futures::FutureExt;

use super::*;

#[test]
fn nothing_leaks_or_stalls_when_a_member_is_away_slow_or_lacks_a_kind() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, b) = (stage.hub(), stage.on("a"), stage.on("b"));
        install(&stage, Crds::Upstream, Value::Null).await;
        let relay = join_behind_relay(&stage, "b").await;
        relay.on(|seen| seen.method == "GET" && seen.uri.contains("/secrets?"), Action::Answer(403));
        let operator = stage.operator(ENABLED);
        join(&stage, "a").await;
        until_propagation(&stage, &federate_namespace(&stage).await, "True a b").await;
        let on_both = |name| federated(&stage, &config_map(name, "1"), &["a", "b"]);

        // A kind that one member will not list stops neither the other member nor other kinds.
        let secret = federated(&stage, &resource("v1", "Secret", "unlisted", json!({})), &["a", "b"]);
        let secret = propagate(&stage, secret, "CheckClusters a b=CachedRetrievalFailed").await;
        let left = propagate(&stage, on_both("left"), "True a b").await;
        let copy = b.get(&config_map("left", "")).await;
        relay.heal();
        until_propagation(&stage, &secret, "True a b").await;

        // A slow member times out alone, and the request is cancelled.
        let (tell, mut creates) = tokio::sync::mpsc::unbounded_channel();
        relay.intercept(move |seen, forward| {
            let open = Arc::new(());
            _ = (seen.method == "POST").then(|| tell.send(Arc::downgrade(&open)));
            forward.inspect(move |_| drop(open)).boxed()
        });
        relay.on(|seen| seen.method == "POST", Action::Hang);
        let slow = propagate(&stage, on_both("slow"), "CheckClusters a b=CreationTimedOut").await;
        stage.event(&slow, "OperationTimeoutError").await;
        let first = creates.recv().await.unwrap();
        until("the request to end", async || first.strong_count(), |&holders| holders == 0).await;

        relay.on(|_| true, Action::Answer(503));
        until_propagation(&stage, &left, "CheckClusters a b=ClusterNotReady").await;
        stage.remove(&propagate(&stage, on_both("late"), "CheckClusters a b=ClusterNotReady").await).await;
        stage.edit(&left, placed_on(&["a"])).await;
        until_propagation(&stage, &left, "True a").await;
        operator.end(Signal::KILL).await;
        hub.delete(&left).await;
        let unfederated = format!("{}-unfederated", stage.namespace);
        hub.apply(&resource("v1", "Namespace", &unfederated, json!({}))).await;
        let operator = stage.operator(ENABLED);
        a.until_gone(&copy).await;
        stage.event(&left, "WaitForRemovalInCluster").await;
        // Nothing retries a cleanup on the member that is away.
        let sent = || relay.seen(|seen| !seen.uri.starts_with("/healthz")).len();
        let before = sent();
        operator.idle_a_while("a").await;
        assert_eq!(sent(), before);
        assert_eq!(hub.audited().iter().find(|write| write.contains(&unfederated)), None);
        assert!(!operator.log().contains(&unfederated));
        relay.heal();
        hub.until_gone(&left).await;
        assert_eq!(
            (b.get(&copy).await, &relay.deletes()[0].body["preconditions"]["uid"]),
            (Value::Null, &json!(uid(&copy)))
        );

        // Only a serves this kind, and another group has a kind of the same name.
        let group = stage.group();
        let twin = json!({"metadata": {"name": format!("configmaps.{group}")}, "spec": {"names": {"kind": "ConfigMap", "plural": "configmaps"}}});
        a.apply(&with(widget_crd(&group, "v1", &["size"]), twin)).await;
        let mut spec = hub.get(&type_config("configmaps")).await["spec"].take();
        (spec["targetType"]["group"], spec["federatedType"]["group"]) = (json!(group), json!(format!("types.{group}")));
        hub.apply(&fleetsync_model::kubefed::federated_crd(
            &serde_json::from_value(spec["federatedType"].clone()).unwrap(),
        ))
        .await;
        let config = hub.apply(&core("FederatedTypeConfig", &format!("configmaps.{group}"), spec)).await;
        until_controller(&stage, &config, "Running").await;
        let mut twin = on_both("slow");
        (twin["apiVersion"], twin["spec"]["template"]) = (json!(format!("types.{group}/v1beta1")), json!({}));
        let twin = propagate(&stage, twin, "CheckClusters a b=CreationFailed").await;
        propagate(&stage, federated(&stage, &config_map(&"n".repeat(253), "1"), &["a"]), "True a").await;
        let path = format!("/apis/core.kubefed.io/v1alpha1/namespaces/{}/propagatedversions", stage.namespace);
        let count =
            |list: &Value, prefix: &str| list["items"].to_string().matches(&format!(r#""name":"{prefix}"#)).count();
        until(
            "a record for each",
            async || hub.cluster.get(&path).await.unwrap(),
            |list| (count(list, "configmap-slow"), count(list, "configmap-nnn")) == (2, 1),
        )
        .await;

        stage.remove(&config).await;
        stage.remove(&twin).await;
        assert!(is_managed(&a.get(&resource(&format!("{group}/v1"), "ConfigMap", "slow", json!({}))).await));
        hub.patch(&slow, json!({"metadata": {"annotations": {"kubefed.io/deleteoption": "{"}}})).await;
        stage.remove(&slow).await;
        assert_eq!(a.get(&config_map("slow", "")).await, Value::Null);
    });
}

#[test]
fn another_control_planes_copies_are_left_alone_and_ours_follow_their_namespace() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a) = (stage.hub(), stage.on("a"));
        install(&stage, Crds::Upstream, Value::Null).await;
        let operator = stage.operator(ENABLED);
        for name in ["a", "hub"] {
            join(&stage, name).await;
        }
        let namespace = federate_namespace(&stage).await;
        until_propagation(&stage, &namespace, "True a hub").await;
        let labelled = |name| with(config_map(name, "theirs"), json!({"metadata": {"labels": {MANAGED: "true"}}}));
        let theirs = [
            a.create_as("fleetsync-kubefed:other", &labelled("wanted")).await,
            a.create_as("controller-manager", &labelled("unwanted")).await,
        ];
        stage
            .remove(
                &propagate(
                    &stage,
                    federated(&stage, &config_map("wanted", "1"), &["a"]),
                    "CheckClusters a=AlreadyExists",
                )
                .await,
            )
            .await;
        operator.idle_a_while("a").await;
        assert_eq!([a.get(&theirs[0]).await, a.get(&theirs[1]).await], theirs);

        // KubeFed forgets a cluster that is deselected while it is away.
        let object = propagate(&stage, federated(&stage, &config_map("unwanted", "1"), &["hub"]), "True hub").await;
        a.until_gone(&theirs[1]).await;

        // The hub's own namespace stays, and what was federated into it goes.
        stage.remove(&namespace).await;
        until_propagation(&stage, &object, "NamespaceNotFederated").await;
        hub.until_gone(&theirs[1]).await;

        federate_namespace(&stage).await;
        until_propagation(&stage, &object, "True hub").await;
        let kept = hub.get(&theirs[1]).await;
        stage.kubectl(&["delete", "crd", "federatednamespaces.types.kubefed.io"]).await.ok();
        operator.idle_a_while("a").await;
        assert_eq!(hub.get(&kept).await, kept);
        assert_eq!(a.get(&a.namespace()).await["status"]["phase"], "Active");
    });
}

#[test]
fn the_brake_keeps_a_namespace_until_its_contents_are_released_too() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a) = (stage.hub(), stage.on("a"));
        install(&stage, Crds::Ours, Value::Null).await;
        let operator = stage.operator("kubefed = {enabled = true, brake = true}");
        for name in ["a", "b"] {
            join(&stage, name).await;
        }
        let (namespace, copy) = (federate_namespace(&stage).await, config_map("held", "1"));
        let object = propagate(&stage, federated(&stage, &copy, &["a", "b"]), "True a b").await;
        stage.edit(&namespace, placed_on(&[])).await;
        let approve = async |object: &Value| {
            let held = |live: &Value| {
                let state = live["metadata"]["annotations"]["fleetsync.dev/state"].as_str().unwrap_or("{}");
                serde_json::from_str::<Value>(state).unwrap()["status"]["evictions"][0]["id"]
                    .as_str()
                    .map(str::to_owned)
            };
            let id = held(&hub.until(object, |live| held(live).is_some()).await).unwrap();
            stage.fleetsync(&["approve", &id]).await.ok();
        };
        approve(&namespace).await;
        hub.until(&namespace, |live| live["metadata"].to_string().contains("the brake has not released")).await;
        operator.idle_a_while("a").await;
        assert_eq!(a.deleted().len(), 0);
        approve(&object).await;
        a.until_gone(&a.namespace()).await;
    });
}

#[test]
fn an_object_whose_annotations_leave_no_room_for_the_state_is_named() {
    run(async {
        let stage = Stage::own_hub().await;
        install(&stage, Crds::Ours, Value::Null).await;
        join(&stage, "a").await;
        let (_operator, full) =
            (stage.operator(ENABLED), json!({"metadata": {"annotations": {"a": "x".repeat(256 * 1024 - 10)}}}));
        until_propagation(&stage, &federate_namespace(&stage).await, "True a").await;
        let object = with(federated(&stage, &config_map("full", "1"), &["a"]), full);
        stage.hub().create(&object).await;
        assert_contains(stage.event(&object, "StateNotStored").await, "--server-side");
        assert_contains(stage.fleetsync(&["kubefed", "check"]).await.stdout, "no room");
        assert_eq!(stage.on("a").get(&config_map("full", "")).await, Value::Null);
    });
}
