//! The life cycle that KubeFed's own end-to-end suite runs, and its samples.

use fleetsync::sandbox::Controllers;
use futures::future::join_all;

use super::*;

/// Waits until the record, the copies and the status agree that the object is on `clusters`.
async fn check(stage: &Stage, object: &Value, copy: &Value, clusters: &[&str]) {
    let live = until_propagation(stage, object, &format!("True {}", clusters.join(" "))).await;
    let read = async || {
        let copies = join_all(clusters.iter().map(async |&name| (name, stage.on(name).get(copy).await))).await;
        assert!(copies.iter().all(|(_, copy)| is_managed(copy)), "{copies:?}");
        (stage.hub().get(&versions_of(object)).await, recorded(&live, &copies))
    };
    let (versions, _) =
        until("the PropagatedVersion", read, |(versions, expected)| versions["status"] == *expected).await;
    assert_eq!(versions["metadata"]["ownerReferences"][0]["uid"], uid(&live));
}

async fn life(stage: &Stage, copy: Value) {
    let (hub, is_namespace) = (stage.hub(), copy["kind"] == "Namespace");
    let object = federated(stage, &copy, &["a", "hub"]);
    hub.apply(&object).await;
    check(stage, &object, &copy, &["a", "hub"]).await;

    let labels = json!({"crudtester-operation": "update", MANAGED: "true"});
    let operations = json!([{"path": "/metadata/labels", "value": labels}]);
    let overrides = ["a", "hub"].map(|name| json!({"clusterName": name, "clusterOverrides": operations}));
    stage.edit(&object, json!({"overrides": overrides})).await;
    check(stage, &object, &copy, &["a", "hub"]).await;
    let mut found = stage.on("a").get(&copy).await["metadata"]["labels"].take();
    found.as_object_mut().unwrap().remove("kubernetes.io/metadata.name");
    assert_eq!(found, labels, "{}", copy["kind"]);

    stage.edit(&object, placed_on(&["a"])).await;
    check(stage, &object, &copy, &["a"]).await;
    assert_eq!(hub.get(&object).await["metadata"]["generation"], 3);
    stage.remove(&object).await;
    assert_eq!(stage.on("a").get(&copy).await, Value::Null);
    let on_host = hub.get(&copy).await;
    assert!(
        on_host.is_object() == is_namespace
            && !is_managed(&on_host)
            && on_host["metadata"]["deletionTimestamp"].is_null(),
        "{on_host}"
    );
}

/// With no more rights on the hub than the chart gives.
async fn operator_from_the_chart(stage: &Stage) -> Operator {
    stage.hub().apply(&resource("v1", "Namespace", "fleetsync-system", json!({}))).await;
    let values = "--set=hub.id=unused,settings.kubefed.enabled=true";
    let arguments = [
        "template",
        "fleetsync",
        &repository_file("deploy/chart"),
        "-nfleetsync-system",
        values,
        "-stemplates/rbac.yaml",
    ];
    let file = stage.save("rbac.yaml", stage.helm(&arguments).await.ok());
    stage.kubectl(&["apply", "-f", file.to_str().unwrap()]).await.ok();
    let kubeconfig = stage.save("pod.kubeconfig", stage.kubeconfig_as("hub", "fleetsync-system", "fleetsync").await);
    Operator::start(
        stage.fleet(),
        &kubeconfig,
        &format!("{ENABLED}\nhub.id = '{}'\nmembers.timeout = '10s'", stage.namespace),
    )
}

#[test]
fn every_default_type_and_crds_of_both_scopes_pass_the_life_cycle() {
    run(async {
        let stage = Stage::own_with(&["hub"], Controllers::Running).await;
        let (hub, a, group) = (stage.hub(), stage.on("a"), stage.group());
        install(
            &stage,
            Crds::Ours,
            json!({"featureGates": [{"name": "RawResourceStatusCollection", "configuration": "Enabled"}]}),
        )
        .await;
        let operator = operator_from_the_chart(&stage).await;
        for name in ["a", "hub"] {
            join(&stage, name).await;
        }
        let early =
            propagate(&stage, federated(&stage, &config_map("early", "1"), &["a"]), "NamespaceNotFederated").await;
        federate_namespace(&stage).await;
        until_propagation(&stage, &early, "True a").await;

        let names = json!({"kind": "ClusterGadget", "plural": "clustergadgets"});
        let global = json!({"metadata": {"name": format!("clustergadgets.{group}")}, "spec": {"scope": "Cluster", "names": names}});
        for server in [hub, a] {
            server.apply(&widget_crd(&group, "v1", &["size"])).await;
            server.apply(&with(widget_crd(&group, "v1", &["size"]), global.clone())).await;
        }
        enable(&stage, &group, "Widget", "Namespaced").await;
        enable(&stage, &group, "ClusterGadget", "Cluster").await;
        let other = hub.apply(&resource("v1", "Namespace", &format!("{}-other", stage.namespace), json!({}))).await;
        let backend = json!({"spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}});
        let copies = [
            resource("v1", "Namespace", other["metadata"]["name"].as_str().unwrap(), json!({})),
            resource("rbac.authorization.k8s.io/v1", "ClusterRole", &stage.namespace, json!({"rules": []})),
            config_map("web", "1"),
            deployment("web", "app"),
            resource("networking.k8s.io/v1", "Ingress", "web", backend),
            job("once", "app"),
            workload("ReplicaSet", "set", "app"),
            resource("v1", "Secret", "web", json!({"data": {"key": "MQ=="}})),
            resource("v1", "ServiceAccount", "web", json!({})),
            service("web"),
            widget(&group, "v1", json!({"size": "1"})),
            resource(&format!("{group}/v1"), "ClusterGadget", "gadget", json!({"spec": {"size": "1"}})),
        ];
        join_all(copies.into_iter().map(|mut copy| {
            // A Job's generated selector cannot be updated, under KubeFed either.
            if copy["kind"] == "Job" {
                copy =
                    with(copy, json!({"spec": {"manualSelector": true, "selector": {"matchLabels": {"app": "app"}}}}));
            }
            life(&stage, copy)
        }))
        .await;

        let web = propagate(&stage, federated(&stage, &deployment("kept", "app"), &["a"]), "True a").await;
        let uncollected = hub.get(&early).await;
        for name in ["deployments.apps", "configmaps"] {
            stage.edit(&type_config(name), json!({"statusCollection": "Enabled"})).await;
            until_controller(&stage, &type_config(name), "Running").await;
        }
        hub.until(&web, |live| entry(live, "a")["remoteStatus"]["readyReplicas"] == 1).await;
        operator.idle_a_while("a").await;
        assert_eq!(hub.get(&early).await, uncollected, "a kind with no status");
        assert_contains(stage.event(&web, "CreateInCluster").await, "a: Deployment");

        let annotate = async |object, key: &str, value: &str| {
            hub.patch(object, json!({"metadata": {"annotations": {key: value}}})).await
        };
        annotate(&web, "kubefed.io/deleteoption", r#"{"propagationPolicy": "Orphan"}"#).await;
        annotate(&early, "kubefed.io/orphan", "true").await;
        for object in [&web, &early] {
            stage.remove(object).await;
        }
        let sets = a
            .cluster
            .get(&format!("/apis/apps/v1/namespaces/{}/replicasets?labelSelector=app=kept", stage.namespace))
            .await
            .unwrap();
        assert!(sets["items"][0].is_object() && sets["items"][0]["metadata"]["ownerReferences"].is_null());
        let orphan = a.get(&config_map("early", "")).await;
        assert!(orphan.is_object() && !is_managed(&orphan));

        let stray =
            hub.apply(&with(config_map("stray", "1"), json!({"metadata": {"labels": {MANAGED: "true"}}}))).await;
        hub.until(&stray, |live| uid(live) == uid(&stray) && !is_managed(live)).await;
        stage.remove(&propagate(&stage, federated(&stage, &stray, &[]), "True").await).await;
        assert_eq!(uid(&hub.get(&stray).await), uid(&stray));
        assert!(!operator.log().contains("HTTP 403"), "{}", operator.log());
    });
}

#[test]
fn kubefeds_samples_work_under_its_own_crds() {
    let (Some(samples), Some(preference)) = (upstream("sample"), upstream("replica-scheduling-preference.yaml")) else {
        return;
    };
    run(async {
        let stage = Stage::own_hub().await;
        install(&stage, Crds::Upstream, Value::Null).await;
        let _operator = stage.operator(ENABLED);
        join_as(&stage, "cluster1", "a", Value::Null).await;
        join_as(&stage, "cluster2", "b", Value::Null).await;
        enable(&stage, "rbac.authorization.k8s.io", "ClusterRoleBinding", "Cluster").await;
        stage.kubectl(&["apply", "-f", &format!("{samples}/namespace.yaml")]).await.ok();
        stage.kubectl(&["apply", "-f", &samples]).await.ok();
        let mut count = 0;
        for file in std::fs::read_dir(samples).unwrap().map(|entry| entry.unwrap().path()) {
            let object: Value = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
            if object["apiVersion"] == "types.kubefed.io/v1beta1" {
                until_propagation(&stage, &object, "True cluster1 cluster2").await;
                count += 1;
            }
        }
        assert_eq!(count, 10);
        let copy = with(deployment("test-deployment", ""), json!({"metadata": {"namespace": "test-namespace"}}));
        assert_eq!(stage.on("b").get(&copy).await["spec"]["replicas"], 5);
        stage.kubectl(&["apply", "-f", &preference]).await.ok();
        for (name, share) in [("a", 4), ("b", 6)] {
            stage.on(name).until(&copy, |live| live["spec"]["replicas"] == share).await;
        }
    });
}
