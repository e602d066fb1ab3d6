//! From KubeFed to fleetsync, back, and on to the native API.

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;

use super::*;

const CONTROLLER: &str = "kubefed-controller-manager";

async fn lock(stage: &Stage, seconds: u32) {
    let record = json!({"holderIdentity": "kubefed-0", "leaseDurationSeconds": seconds, "renewTime": format!("{:.0}", Timestamp::now())});
    let metadata =
        json!({"namespace": SYSTEM, "annotations": {"control-plane.alpha.kubernetes.io/leader": record.to_string()}});
    stage.hub().apply(&resource("v1", "ConfigMap", CONTROLLER, json!({"metadata": metadata}))).await;
}

/// Leaves the object, its copies on a and b, and its record, as KubeFed's controller does.
async fn as_kubefed_left_it(stage: &Stage, copy: &Value, more: Value) -> Value {
    let finalizers = json!({"metadata": {"finalizers": ["kubefed.io/sync-controller"]}});
    let object =
        stage.hub().create_as("kubectl", &with(with(federated(stage, copy, &["a", "b"]), finalizers), more)).await;
    let labelled = with(copy.clone(), json!({"metadata": {"labels": {MANAGED: "true"}}}));
    let copies =
        join_all(["a", "b"].map(async |name| (name, stage.on(name).create_as("controller-manager", &labelled).await)))
            .await;
    let owner = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object["metadata"]["name"], "uid": uid(&object)});
    let versions = with(versions_of(&object), json!({"metadata": {"ownerReferences": [owner]}}));
    stage.hub().create(&versions).await;
    stage.hub().set_status(&versions, recorded(&object, &copies)).await;
    let status = json!({"observedGeneration": 1, "conditions": [{"type": "Propagation", "status": "True"}], "clusters": [{"name": "b"}, {"name": "a"}]});
    stage.hub().set_status(&object, status).await;
    object
}

#[test]
fn a_takeover_and_a_conversion_change_no_uid_and_no_generation() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, b) = (stage.hub(), stage.on("a"), stage.on("b"));
        install(&stage, Crds::Upstream, Value::Null).await;
        let clusters = [join(&stage, "a").await, join(&stage, "b").await];
        let controller = hub
            .apply(&with(
                deployment(CONTROLLER, "kubefed"),
                json!({"metadata": {"namespace": SYSTEM}, "spec": {"replicas": 2}}),
            ))
            .await;
        let rule = json!({"apiGroups": ["core.kubefed.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["kubefedclusters/status"]});
        let service_ref = json!({"service": {"namespace": SYSTEM, "name": "kubefed-admission-webhook"}});
        let webhook = json!({"name": "kubefedclusters.core.kubefed.io", "clientConfig": service_ref, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]});
        let webhooks = resource(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            "validations.core.kubefed.io",
            json!({"webhooks": [webhook]}),
        );
        hub.apply(&webhooks).await;
        lock(&stage, 3600).await;

        let web = with(deployment("web", "app"), json!({"spec": {"replicas": 1, "minReadySeconds": 1}}));
        let settings = with(config_map("settings", "1"), json!({"data": {"first": "1", "second": "2"}}));
        let copies = [a.namespace(), web, settings, service("web"), job("once", "app")];
        let mut objects = Vec::new();
        for copy in &copies {
            objects.push(as_kubefed_left_it(&stage, copy, json!({"spec": {"retainReplicas": true}})).await);
        }
        for member in [a, b] {
            member.until(&copies[1], |live| live["status"]["availableReplicas"] == 1).await;
        }
        let snapshot = async || {
            let of = async |server: Server<'_>, copy| {
                let live = server.get(copy).await;
                (uid(&live).to_owned(), live["metadata"]["generation"].clone())
            };
            join_all(copies.iter().flat_map(|copy| [of(a, copy), of(b, copy)])).await
        };
        let before = snapshot().await;

        // A namesake whose address only begins in the same way is another cluster.
        let mut kubeconfig = a.cluster.kubeconfig();
        kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{}/other", a.cluster.port).into();
        stage.register("a", &kubeconfig).await;
        assert_contains(stage.fleetsync(&["kubefed", "convert", "--dry-run"]).await.refused(), "another address");
        hub.delete(&stage.member("a")).await;

        let operator = stage.operator(ENABLED);
        let until_paused = async |times| {
            until(
                "a pause",
                async || operator.log().matches("holds KubeFed's leader lock").count(),
                |&count| count == times,
            )
            .await
        };
        until_paused(1).await;
        let command = async |words: &[&str]| stage.fleetsync(&[&["kubefed"], words].concat()).await;
        let report = command(&["check"]).await.ok();
        for part in [
            "held by kubefed-0",
            "fails closed",
            "2 replicas",
            "KubeFedCluster/b",
            "objects: 1",
            "No cluster or object",
        ] {
            assert_contains(&report, part);
        }
        assert_contains(command(&["takeover", "--dry-run"]).await.ok(), "2 replicas -> 0 replicas (dry run)");
        assert_contains(command(&["convert", "--yes", "--timeout=0s"]).await.refused(), "still holds");
        assert_eq!((hub.get(&controller).await, hub.audited().len()), (controller.clone(), 0));
        assert_contains(command(&["takeover", "--timeout=0s"]).await.refused(), "still holds");
        lock(&stage, 1).await;
        command(&["takeover"]).await.ok();
        hub.until(&clusters[0], |live| condition(live, "Ready")["status"] == "True").await;
        let has_all = async || {
            stage
                .fleetsync(&[
                    "wait",
                    "fdeploy/web",
                    "fcm/settings",
                    "fsvc/web",
                    "federatedjobs/once",
                    "-n",
                    &stage.namespace,
                ])
                .await
                .ok()
        };
        has_all().await;
        operator.idle_a_while("a").await;
        assert_eq!(snapshot().await, before);
        assert!(
            a.audited().iter().all(|write| write == "update services/web" || write.starts_with("update namespaces/")),
            "{:?}",
            a.audited()
        );
        assert_contains(stage.fleetsync(&["status", "-n", &stage.namespace]).await.ok(), "FederatedDeployment/");
        assert_contains(
            stage.fleetsync(&["why", "fcm/settings", "-n", &stage.namespace, "--cluster=b"]).await.ok(),
            "Actual: Available",
        );
        assert_contains(fetch_json(operator.ui_port, "/page/grid").await, "FederatedConfigMap/");
        assert_contains(fetch_json(operator.ui_port, "/actors").await, "KubeFedCluster/a");

        // While KubeFed leads again, an edit is its to make.
        command(&["handback"]).await.ok();
        assert_eq!(
            (
                &hub.get(&controller).await["spec"]["replicas"],
                &hub.get(&webhooks).await["webhooks"][0]["failurePolicy"]
            ),
            (&json!(2), &json!("Fail"))
        );
        lock(&stage, 3600).await;
        until_paused(2).await;
        stage
            .edit(
                &objects[2],
                with(
                    overriding("b", json!([{"path": "/data/own", "value": "b"}])),
                    json!({"template": {"data": {"first": null}}}),
                ),
            )
            .await;
        operator.until_metric(r#"actors{actor="object""#, |actors| actors == 0.0).await;
        assert_eq!(a.get(&copies[2]).await["data"]["first"], "1");
        lock(&stage, 1).await;
        command(&["takeover"]).await.ok();
        a.until(&copies[2], |live| live["data"]["first"].is_null()).await;
        until_propagation(&stage, &objects[2], "True a b").await;

        let settings = stage.save("settings.toml", "").display().to_string();
        assert_contains(command(&["convert", "--dry-run"]).await.ok(), "adopt: KubeFed");
        command(&["convert", "--yes", "--config", &settings, "--timeout=60s"]).await.ok();
        stage.fleetsync(&["wait", "-A", "--timeout=90s"]).await.ok();
        assert_eq!((snapshot().await, a.deleted().len()), (before, 0));
        for gone in objects.iter().chain(&clusters) {
            assert_eq!(hub.get(gone).await, Value::Null);
        }
        let converted = b.get(&copies[2]).await;
        assert!(!is_managed(&converted) && converted["data"]["own"] == "b", "{converted}");
        let native = stage.object("configmap-settings", json!({}));
        stage.edit(&native, json!({"manifests": [config_map("settings", "1")]})).await;
        a.until_holds(&config_map("settings", "1")).await;
        stage.remove(&native).await;
        assert_eq!(a.get(&copies[2]).await, Value::Null);
    });
}
