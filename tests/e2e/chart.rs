//! The Helm chart and the plain manifests, on a real hub.

use std::{collections::BTreeSet, fs};

use fleetsync::sandbox::Controllers;
use fleetsync_model::config::Config;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use tokio::process::Command;

use crate::support::*;

const HOME: &str = "fleetsync-system";

async fn template(values: Value) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let arguments = ["template", "fleetsync", &repository_file("deploy/chart"), "-n", HOME, "-f"];
    output(Command::new(tool("helm")).args(arguments).arg(file.path())).await
}

async fn rendered(values: Value, kind: &str) -> Value {
    let documents = serde_saphyr::from_multiple::<Value>(&template(values).await.ok()).unwrap();
    documents.into_iter().find(|document| document["kind"] == kind).unwrap()
}

/// A hub without fleetsync's CRDs, whose controllers run.
async fn bare_hub() -> Stage {
    let stage = Stage::own_with(&["hub"], Controllers::Running).await;
    stage.kubectl(&["delete", "-f", &repository_file("deploy/crds.yaml")]).await.ok();
    stage
}

async fn install(stage: &Stage, values: &str) {
    let chart = repository_file("deploy/chart");
    stage.helm(&["upgrade", "--install", "fleetsync", &chart, "-n", HOME, "--wait", "--set", values]).await.ok();
}

/// Runs the operator as its pod would be run: with the Deployment's account and settings.
async fn as_its_pod(stage: &Stage) -> Operator {
    as_the_pod_of(stage, "fleetsync").await
}

async fn as_the_pod_of(stage: &Stage, deployment: &str) -> Operator {
    let pod =
        stage.hub().cluster.get(&format!("/apis/apps/v1/namespaces/{HOME}/deployments/{deployment}")).await.unwrap();
    let pod = &pod["spec"]["template"]["spec"];
    let name = pod["volumes"][0]["configMap"]["name"].as_str().unwrap();
    let settings = stage.hub().cluster.get(&format!("/api/v1/namespaces/{HOME}/configmaps/{name}")).await.unwrap();
    let kubeconfig = stage.kubeconfig_as("hub", HOME, pod["serviceAccountName"].as_str().unwrap()).await;
    let settings = settings["data"]["fleetsync.toml"].as_str().unwrap().parse().unwrap();
    let helm_folder = HELM.trim_end_matches("/helm");
    Operator::start_with(
        stage.fleet(),
        &stage.save(&format!("{deployment}.kubeconfig"), kubeconfig),
        settings,
        &[("PATH", helm_folder)],
    )
}

async fn whole_life(stage: &Stage, object: Value) {
    let copy = with(config_map("life", "1"), json!({"metadata": {"namespace": stage.namespace}}));
    stage.hub().apply(&with(object.clone(), json!({"spec": spec(&["a"], [copy.clone()])}))).await;
    stage.until_ready(&object).await;
    stage.edit(&object, json!({"overrides": [{"jsonPatch": [{"op": "remove", "path": "/missing"}]}]})).await;
    stage.event(&object, "OverrideFailed").await;
    stage.edit(&object, json!({"overrides": [{"merge": {"data": {"key": "2"}}}]})).await;
    stage.on("a").until_holds(&config_map("life", "2")).await;
    stage.remove(&object).await;
    assert_eq!(stage.on("a").get(&copy).await, Value::Null);
}

async fn may(stage: &Stage, action: &str) -> bool {
    let account = format!("--as=system:serviceaccount:{HOME}:fleetsync");
    stage.kubectl(&[&["auth", "can-i", &account], &action.split(' ').collect::<Vec<_>>()[..]].concat()).await.success
}

#[test]
fn the_chart_runs_restricted_with_few_rights_and_its_removal_harms_no_member() {
    run(async {
        let stage = bare_hub().await;
        let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        stage.hub().apply(&resource("v1", "Namespace", HOME, restricted)).await;
        let id = format!("hub.id={}", stage.namespace);
        // It waits for the pods, which exist only if they were admitted.
        install(
            &stage,
            &format!("{id},shards={{east}},networkPolicy.enabled=true,dashboard.enabled=true,settings.cluster_profiles.enabled=true"),
        )
        .await;
        stage.install_profile_crd("v1alpha1").await;
        let operator = as_its_pod(&stage).await;
        stage.join("a").await;
        stage.hub().until(&stage.member("a"), |live| verdict(live, "ProfilePublished") == "True/Published").await;
        stage.until_verdict(&stage.member("a"), "True/Connected").await;
        whole_life(&stage, stage.object("web", json!({}))).await;
        whole_life(&stage, resource("fleetsync.dev/v1", "ClusterFederatedObject", "base", json!({}))).await;
        crate::charts::whole_life(&stage).await;
        let east = as_the_pod_of(&stage, "fleetsync-shard-east").await;
        east.until_leading().await;
        stage.fleetsync(&["restore", "begin"]).await.ok();
        assert_eq!((operator.metric("restoring").await, east.metric("restoring").await), (1.0, 1.0));
        stage.fleetsync(&["restore", "finish", "--yes"]).await.ok();
        whole_life(
            &stage,
            with(stage.object("east", json!({})), json!({"metadata": {"labels": {"fleetsync.dev/shard": "east"}}})),
        )
        .await;
        assert!(!east.log().contains("HTTP 403"), "{}", east.log());
        east.end(Signal::TERM).await;
        assert!(!operator.log().contains("HTTP 403"), "{}", operator.log());
        assert!(may(&stage, "patch federatedobjects -n default").await);
        assert!(!may(&stage, "list configmaps -n default").await);
        let narrowed = "select.enabled=true,select.statusBack=true,select.resources[0].apiGroups={*},select.resources[0].resources={configmaps}";
        install(&stage, &format!("{id},settings.cluster_profiles.enabled=true,{narrowed}")).await;
        for manifest in [config_map("selected", "1"), resource("v1", "Secret", "unseen", json!({}))] {
            stage.hub().apply(&manifest).await;
        }
        let contents = stage.federate("contents", selecting(&["a"], json!([{"contentsOf": stage.namespace}]))).await;
        assert_eq!(names(&stage.until_ready(&contents).await["status"]["inventory"]), ["selected"]);
        stage.remove(&contents).await;
        assert!(may(&stage, "patch configmaps --subresource=status -n default").await);
        for action in
            ["get secrets -n default", "create pods -A", "delete federatedobjects -A", "patch leases -n kube-system"]
        {
            assert!(!may(&stage, action).await, "{action}");
        }

        let object = stage.federate("stays", spec(&["a"], [config_map("stays", "1")])).await;
        stage.until_ready(&object).await;
        // The id is in the chart's settings, and the command finds it without them.
        stage.fleetsync(&["diff", "-f", &stage.file(&[&object])]).await.ok();
        let copy = stage.on("a").get(&config_map("stays", "")).await;
        assert_contains(stage.fleetsync(&["uninstall"]).await.refused(), "the operator is running");
        stage.helm(&["uninstall", "fleetsync", "-n", HOME, "--wait"]).await.ok();
        operator.end(Signal::TERM).await;
        assert_contains(
            stage.fleetsync(&["uninstall", "--dry-run", "--delete-crds"]).await.ok(),
            "stays released (dry run)",
        );
        assert_eq!(stage.hub().get(&object).await["metadata"]["finalizers"], json!(["fleetsync.dev/cleanup"]));
        stage.fleetsync(&["uninstall"]).await.ok();
        assert_eq!(stage.hub().get(&object).await["metadata"]["finalizers"], Value::Null);

        // A new install takes the object back, in only the namespaces that it is given.
        let tenancy =
            format!("settings.tenancy.enforce=true,settings.tenancy.trusted_namespaces={{{}}}", stage.namespace);
        install(&stage, &format!("{id},{tenancy},hub.watchNamespaces={{{},kube-public}}", stage.namespace)).await;
        stage.hub().grant("tenant", "fleetsync-tenant", Some("default")).await;
        for (action, allowed) in
            [("create fo", true), ("patch members", false), ("patch fo --subresource=status", false)]
        {
            let question =
                [&["auth", "can-i", "--as=tenant", "-n=default"], &action.split(' ').collect::<Vec<_>>()[..]].concat();
            assert_eq!(stage.kubectl(&question).await.success, allowed, "{action}");
        }
        let elsewhere = with(object.clone(), json!({"metadata": {"namespace": "default"}}));
        stage.hub().apply(&elsewhere).await;
        let operator = as_its_pod(&stage).await;
        whole_life(&stage, stage.object("web", json!({}))).await;
        stage.hub().until(&object, |live| live["metadata"]["finalizers"].is_array()).await;
        assert_eq!(stage.hub().get(&elsewhere).await["status"]["observedGeneration"], -1);
        assert!(!operator.log().contains("HTTP 403"), "{}", operator.log());
        assert!(
            !may(&stage, "list federatedobjects -n default").await
                && !may(&stage, "list clusterfederatedobjects").await
        );

        operator.end(Signal::TERM).await;
        stage.kubectl(&["delete", "role", "fleetsync-objects", "-n", "kube-public"]).await.ok();
        let operator = as_its_pod(&stage).await;
        stage.until_ready(&stage.federate("alone", spec(&["a"], [config_map("alone", "1")])).await).await;
        assert_contains(operator.log(), "FederatedObjects in kube-public on the hub: HTTP 403");

        operator.end(Signal::TERM).await;
        stage.hub().delete(&object).await;
        assert_contains(stage.fleetsync(&["uninstall", "--delete-crds"]).await.refused(), "add --yes");
        assert_eq!(stage.fleetsync(&["uninstall", "-n", "default"]).await.code, Some(2));
        assert_contains(
            stage.fleetsync(&["uninstall", "--delete-crds", "--yes"]).await.ok(),
            "its copies are now strays",
        );
        until(
            "the CRDs to go",
            async || stage.kubectl(&["get", "crd", "-o=name"]).await.ok(),
            |crds| !crds.contains("fleetsync"),
        )
        .await;
        stage.fleetsync(&["uninstall", "--delete-crds", "--yes"]).await.ok();
        assert_eq!(stage.on("a").get(&copy).await, copy);
    });
}

#[test]
fn the_chart_exposes_the_tunnel_and_the_gateway_with_the_rights_that_they_need() {
    run(async {
        let stage = bare_hub().await;
        let (hub, listener, gateway) =
            (stage.hub(), TunnelListener::new(stage.fleet()), fleetsync::sandbox::free_port().unwrap());
        hub.apply(&resource("v1", "Namespace", HOME, json!({}))).await;
        let folder = stage.fleet().directory().display();
        let tunnel = format!(
            "settings.tunnel.certificate_file={folder}/server.crt,settings.tunnel.key_file={folder}/server.key"
        );
        let addresses =
            format!("settings.tunnel.address=127.0.0.1:{},settings.gateway.address=127.0.0.1:{gateway}", listener.port);
        let exposed =
            "tunnel.ingress.host=hub.example.com,tunnel.tlsSecret=tls,networkPolicy.enabled=true,shards={east}";
        install(&stage, &format!("hub.id={},{tunnel},{addresses},{exposed}", stage.namespace)).await;
        let pods = async |service: &str| {
            let selector = hub.cluster.get(&format!("/api/v1/namespaces/{HOME}/services/{service}")).await.unwrap();
            let selector = selector["spec"]["selector"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(key, value)| format!("{key}={}", value.as_str().unwrap()));
            stage
                .kubectl(&["get", "pods", "-o=name", "-n", HOME, "-l", &Vec::from_iter(selector).join(",")])
                .await
                .ok()
                .lines()
                .count()
        };
        assert_eq!([pods("fleetsync-tunnel").await, pods("fleetsync-gateway").await], [4, 2]);
        // No pod has an address here.
        stage
            .kubectl(&["delete", "service/fleetsync-gateway", "apiservice/v1.gateway.fleetsync.dev", "-n", HOME])
            .await
            .ok();
        hub.cluster.route_gateway_to(gateway).await.unwrap();

        let operator = as_its_pod(&stage).await;
        let arguments = listener.arguments(listener.port, "a", &stage.register_tunnel("a", "secret").await);
        let _relay = RelayProcess::start(stage.fleet(), &arguments, &stage.on("a").cluster.kubeconfig(), None);
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("web", "1")])).await).await;
        until("the gateway", async || hub.cluster.serves_gateway().await, |&is_served| is_served).await;
        let why = stage.fleetsync(&["why", "web", "-n", &stage.namespace, "--cluster=a"]).await;
        assert_contains(why.ok(), "own account: nothing");
        assert!(may(&stage, "create subjectaccessreviews").await && !may(&stage, "patch apiservices/v1.apps").await);
        assert!(!operator.log().contains("HTTP 403"), "{}", operator.log());

        let values =
            json!({"hub": {"id": "h1"}, "tunnel": {"enabled": true, "tlsSecret": "tls"}, "gateway": {"enabled": true}});
        let settings = rendered(values.clone(), "ConfigMap").await;
        let settings = Config::parse(settings["data"]["fleetsync.toml"].as_str().unwrap()).unwrap();
        let container = &rendered(values, "Deployment").await["spec"]["template"]["spec"]["containers"][0];
        let ports = [settings.gateway.address, settings.tunnel.address].map(|address| address.0.unwrap().port());
        assert_eq!(
            json!(ports),
            json!([container["ports"][1]["containerPort"], container["ports"][2]["containerPort"]])
        );
        assert!(settings.tunnel.key_file.starts_with(container["volumeMounts"][2]["mountPath"].as_str().unwrap()));
    });
}

#[test]
fn the_plain_manifests_install_a_working_operator() {
    run(async {
        let stage = bare_hub().await;
        stage.kubectl(&["apply", "-k", &repository_file("deploy")]).await.ok();
        stage.kubectl(&["rollout", "status", "deployment/fleetsync", "-n", HOME, "--timeout=90s"]).await.ok();
        let _operator = as_its_pod(&stage).await;
        stage.join("a").await;
        whole_life(&stage, stage.object("web", json!({}))).await;
    });
}

#[test]
fn the_generated_files_are_in_step_with_their_source() {
    run(async {
        let fresh = tempfile::tempdir().unwrap();
        output(Command::new(repository_file("deploy/generate")).arg(fresh.path()).env("FLEETSYNC", FLEETSYNC))
            .await
            .ok();
        for file in ["crds.yaml", "chart/files/crds.yaml", "plain/operator.yaml"] {
            let [stored, fresh] =
                [repository_file(&format!("deploy/{file}")).into(), fresh.path().join(file)].map(|path| {
                    let documents = serde_saphyr::from_multiple::<Value>(&fs::read_to_string(path).unwrap()).unwrap();
                    documents.iter().map(Value::to_string).collect::<BTreeSet<_>>()
                });
            assert!(stored == fresh, "deploy/{file} is out of date; run deploy/generate");
        }
    });
}

#[test]
fn the_values_carry_every_setting_roll_the_pods_and_refuse_mistakes() {
    run(async {
        let mut settings = json!(Config::default());
        settings["hub"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["id", "namespace", "shard", "watch_namespaces"].contains(&key.as_str()));
        let (base, mut expected) = (
            json!({"hub": {"id": "h1"}}),
            Config::parse(
                "hub.id = 'h1'\n[credential_providers.'my.eks']\ncommand = 'aws'\nargs = ['\"<a>']\nenv.A = '1'\n[notifications.ops]\nurl_file = '/url'\nreasons = ['Stalled']",
            )
            .unwrap(),
        );
        settings["credential_providers"] = json!(expected.credential_providers);
        settings["notifications"] = json!({"ops": {"url_file": "/url", "reasons": ["Stalled"]}});
        (settings["members"]["qps"], expected.members.qps) = (json!(2_000_000), 2_000_000.try_into().unwrap());
        let tuned = with(base.clone(), json!({"settings": settings}));
        let stored = rendered(tuned.clone(), "ConfigMap").await;
        assert_eq!(Config::parse(stored["data"]["fleetsync.toml"].as_str().unwrap()), Ok(expected));
        let pod = async |values| rendered(values, "Deployment").await["spec"]["template"].take();
        assert_ne!(pod(tuned).await, pod(base.clone()).await);
        let usual = rendered(base.clone(), "ConfigMap").await;
        assert!(Config::parse(usual["data"]["fleetsync.toml"].as_str().unwrap()).unwrap().http.address.is_ipv6());
        let moved = pod(with(base.clone(), json!({"settings": {"http": {"address": "[::]:9090"}}}))).await;
        assert_eq!(moved["spec"]["containers"][0]["ports"][0]["containerPort"], 9090);

        let monitored =
            with(base.clone(), json!({"prometheusRule": {"enabled": true}, "serviceMonitor": {"enabled": true}}));
        let alerts = fs::read_to_string(repository_file("deploy/chart/files/alerts.yaml")).unwrap();
        assert_eq!(
            rendered(monitored.clone(), "PrometheusRule").await["spec"],
            serde_saphyr::from_str::<Value>(&alerts).unwrap()
        );
        let sharded = with(monitored, json!({"shards": ["east"]}));
        let all = serde_saphyr::from_multiple::<Value>(&template(sharded.clone()).await.ok()).unwrap();
        let of_kind = |kind: &str| Vec::from_iter(all.iter().filter(|document| document["kind"] == kind));
        let selects = |selector: &Value, labelled: &Value| {
            let selector =
                Selector::try_from(serde_json::from_value::<LabelSelector>(selector.clone()).unwrap()).unwrap();
            selector.matches(&serde_json::from_value(labelled["metadata"]["labels"].clone()).unwrap())
        };
        let monitor = &of_kind("ServiceMonitor")[0]["spec"];
        let is_scraped = |service: &&Value| {
            selects(&monitor["selector"], service)
                && monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
        };
        assert_eq!(Vec::from_iter(of_kind("Service").iter().map(is_scraped)), [true, true]);
        let [main, east] = [0, 1].map(|index| &of_kind("Deployment")[index]["spec"]);
        assert!(!selects(&main["selector"], &east["template"]) && !selects(&east["selector"], &main["template"]));

        for (mistake, complaint) in [
            (json!({"hub": {"id": ""}}), "hub.id is required"),
            (json!({"hub": {"id": "my hub"}}), "my hub"),
            (json!({"shards": ["East"]}), "East"),
            (json!({"replicaCount": 3}), "replicaCount"),
            (json!({"settings": {"members": {"qsp": 1}}}), "qsp"),
            (json!({"settings": {"notifications": {"ops": {"url": "https://example.com"}}}}), "url_file"),
            (json!({"settings": {"health": {"interval": "0s"}}}), "interval"),
            (json!({"settings": {"leader_election": {"enabled": false}}}), "set replicas to 1"),
        ] {
            assert_contains(template(with(base.clone(), mistake)).await.refused(), complaint);
        }
    });
}
