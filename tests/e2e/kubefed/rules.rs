//! KubeFed's rules for placement, adoption, retained fields, scope and scheduling.

use super::*;

#[test]
fn placement_adoption_and_retained_fields_follow_kubefed() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, b) = (stage.hub(), stage.on("a"), stage.on("b"));
        install(&stage, Crds::Upstream, Value::Null).await;
        let operator = stage.operator(ENABLED);
        for name in ["a", "b"] {
            join(&stage, name).await;
        }
        let namespace = federate_namespace(&stage).await;
        until_propagation(&stage, &namespace, "True a b").await;

        let theirs = a
            .apply(&with(
                config_map("settings", "theirs"),
                json!({"metadata": {"labels": {"own": "1"}, "annotations": {"own": "1"}}}),
            ))
            .await;
        b.apply(&with(config_map("settings", "theirs"), json!({"metadata": {"labels": {MANAGED: "false"}}}))).await;
        let annotated = json!({"spec": {"template": {"metadata": {"annotations": {"dropped": "1"}}}}});
        let settings = with(federated(&stage, &config_map("settings", "1"), &["a", "b", "unknown"]), annotated);
        let settings = propagate(&stage, settings, "CheckClusters a b=ManagedLabelFalse").await;
        let adopted = a.get(&theirs).await;
        assert_eq!(
            (uid(&adopted), &adopted["metadata"]["labels"], &adopted["metadata"]["annotations"]),
            (uid(&theirs), &json!({MANAGED: "true"}), &json!({"own": "1"}))
        );
        stage.event(&settings, "AnnotationsNotSupported").await;
        a.patch(&theirs, json!({"data": {"added": "1"}})).await;
        a.until_holds(&config_map("settings", "1")).await;
        for (operations, expected) in [
            (
                json!([{"path": "/metadata/name", "value": "x"}]),
                "CheckClusters a=ApplyOverridesFailed b=ApplyOverridesFailed",
            ),
            (
                json!([{"path": "/metadata", "value": {"name": "x"}}]),
                "CheckClusters a=ApplyOverridesFailed b=ManagedLabelFalse",
            ),
            (json!([{"path": "/data/key", "value": 1}]), "CheckClusters a=UpdateFailed b=ManagedLabelFalse"),
        ] {
            stage.edit(&settings, overriding("a", operations)).await;
            until_propagation(&stage, &settings, expected).await;
        }
        stage.edit(&settings, json!({"placement": {"clusters": null, "clusterSelector": {"matchExpressions": [{"key": "name", "operator": "Near"}]}}})).await;
        until_propagation(&stage, &settings, "ComputePlacementFailed").await;
        stage.remove(&settings).await;
        assert_eq!((a.get(&theirs).await, &b.get(&theirs).await["data"]["key"]), (Value::Null, &json!("theirs")));

        // The Deployment controller's annotation is not fought over, and a count that is retained is not either.
        let annotations =
            overriding("a", json!([{"op": "add", "path": "/metadata/annotations", "value": {"own": "1"}}]));
        let web = with(
            federated(&stage, &deployment("web", "app"), &["a"]),
            json!({"spec": with(annotations, json!({"retainReplicas": true}))}),
        );
        let (web, ports) = (
            propagate(&stage, web, "True a").await,
            propagate(&stage, federated(&stage, &service("web"), &["a"]), "True a").await,
        );
        let assigned = a.get(&service("web")).await["spec"].take();
        a.patch(&deployment("web", ""), json!({"spec": {"replicas": 3}})).await;
        stage.edit(&ports, json!({"template": {"spec": {"selector": {"app": "web"}}}})).await;
        until_propagation(&stage, &ports, "True a").await;
        assert_eq!(a.get(&service("web")).await["spec"], with(assigned, json!({"selector": {"app": "web"}})));
        stage.edit(&ports, json!({"template": {"spec": {"ports": [80]}}})).await;
        until_propagation(&stage, &ports, "CheckClusters a=FieldRetentionFailed").await;
        stage.remove(&ports).await;
        a.until(&deployment("web", ""), |live| live["status"]["availableReplicas"] == 3).await;
        operator.idle_a_while("a").await;
        operator.end(Signal::KILL).await;
        let (writes, operator) = ((a.audited(), hub.audited()), stage.operator(ENABLED));
        operator.until_metric("dispatches_total", |passes| passes >= 3.0).await;
        operator.idle_a_while("a").await;
        assert_eq!((a.audited(), hub.audited()), writes);

        let preference = json!({"spec": {"targetKind": "FederatedDeployment", "totalReplicas": 4}});
        hub.apply(&resource("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", "web", preference)).await;
        // Without `rebalance`, the three that run stay where they are.
        b.until(&deployment("web", ""), |live| live["spec"]["replicas"] == 1).await;
        assert_eq!(
            hub.get(&web).await["spec"]["overrides"][0]["clusterOverrides"][1],
            json!({"path": "/spec/replicas", "value": 3})
        );

        hub.patch(&namespace, json!({"metadata": {"annotations": {"kubefed.io/orphan": "true"}}})).await;
        stage.edit(&namespace, json!({"placement": {"clusterSelector": {"matchLabels": {"name": "a"}}}})).await;
        until_propagation(&stage, &web, "True a").await;
        b.until_gone(&b.namespace()).await;
        let kept = a.get(&deployment("web", "")).await;
        stage.remove(&namespace).await;
        until_propagation(&stage, &web, "NamespaceNotFederated").await;
        operator.idle_a_while("a").await;
        assert_eq!(uid(&a.get(&kept).await), uid(&kept));
    });
}

#[test]
fn a_namespaced_control_plane_keeps_to_its_namespace_and_can_be_braked() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        let (hub, a, inside) = (stage.hub(), stage.on("a"), json!({"metadata": {"namespace": SYSTEM}}));
        install(
            &stage,
            Crds::Upstream,
            json!({"scope": "Namespaced", "syncController": {"adoptResources": "Disabled"}}),
        )
        .await;
        a.apply(&resource("v1", "Namespace", SYSTEM, json!({}))).await;
        a.apply(&with(resource("v1", "ServiceAccount", "a-hub", json!({})), inside.clone())).await;
        a.grant(&format!("system:serviceaccount:{SYSTEM}:a-hub"), "cluster-admin", Some(SYSTEM)).await;
        join(&stage, "a").await;
        set_token(
            &stage,
            "a",
            stage.kubeconfig_as("a", SYSTEM, "a-hub").await["users"][0]["user"]["token"].as_str().unwrap(),
        )
        .await;
        let _operator = stage.operator("kubefed = {enabled = true, brake = true}\nbrake.grace = '1h'");
        for (name, state) in [
            ("configmaps", "Running"),
            ("namespaces", "NotRunning"),
            ("clusterroles.rbac.authorization.k8s.io", "NotRunning"),
        ] {
            until_controller(&stage, &type_config(name), state).await;
        }

        let outside = hub.apply(&federated(&stage, &config_map("outside", "1"), &["a"])).await;
        a.apply(&with(config_map("taken", "theirs"), inside.clone())).await;
        let within = |copy: &Value| with(federated(&stage, copy, &["a"]), inside.clone());
        propagate(&stage, within(&config_map("taken", "1")), "CheckClusters a=AlreadyExists").await;
        let web = propagate(&stage, within(&service("web")), "True a").await;
        assert_eq!(hub.get(&outside).await, outside);

        let status_type = json!({"group": "core.kubefed.io", "version": "v1alpha1", "kind": "FederatedServiceStatus", "pluralName": "federatedservicestatuses", "scope": "Namespaced"});
        stage.edit(&type_config("services"), json!({"statusCollection": "Enabled", "statusType": status_type})).await;
        hub.until(&type_config("services"), |live| live["status"]["statusController"] == "Running").await;
        let collected =
            with(resource("core.kubefed.io/v1alpha1", "FederatedServiceStatus", "web", json!({})), inside.clone());
        hub.until(&collected, |live| {
            live["clusterStatus"] == json!([{"clusterName": "a", "status": {"loadBalancer": {}}}])
        })
        .await;

        stage.edit(&web, placed_on(&[])).await;
        until_propagation(&stage, &web, "CheckClusters a=WaitingForRemoval").await;
        hub.until(&collected, |live| live["clusterStatus"] == json!([{"clusterName": "a", "status": {}}])).await;
        assert!(is_managed(&a.get(&with(service("web"), inside)).await));
    });
}
