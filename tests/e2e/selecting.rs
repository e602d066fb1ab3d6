//! `select` and `withDependencies`.

use futures::{StreamExt, stream};

use crate::support::*;

fn labelled(manifest: Value, app: &str) -> Value {
    with(manifest, json!({"metadata": {"labels": {"app": app}}}))
}

fn by_label(kind: &str, app: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "selector": {"matchLabels": {"app": app}}})
}

#[test]
fn selected_resources_are_followed_and_a_missing_one_deletes_nothing() {
    run(async {
        let stage = Stage::shared().await;
        let (hub, a) = (stage.hub(), stage.on("a"));
        let ports = json!([{"name": "auto", "port": 80}, {"name": "chosen", "port": 81, "nodePort": 30007}]);
        let service = resource("v1", "Service", "web", json!({"spec": {"type": "NodePort", "ports": ports}}));
        let headless = labelled(resource("v1", "Service", "peers", json!({"spec": {"clusterIP": "None"}})), "web");
        let tracked = json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "x", "note": "mine"}}});
        let entries = json!([by_name(&service), by_label("Service", "web"), by_label("ConfigMap", "web")]);
        let object = stage.federate("web", selecting(&["a"], entries)).await;
        stage.until_verdict(&object, "False/WaitingForSource").await;
        for manifest in
            [&headless, &with(labelled(config_map("one", "1"), "web"), tracked), &config_map("other", "1"), &service]
        {
            hub.apply(manifest).await;
        }
        assert_eq!(names(&stage.until_ready(&object).await["status"]["inventory"]), ["one", "peers", "web"]);
        let copy = a.get(&service).await;
        let sent = copy["metadata"]["managedFields"].to_string();
        assert_eq!((sent.matches("f:nodePort").count(), sent.contains("f:clusterIP")), (1, false), "{sent}");
        assert_eq!(
            (&copy["spec"]["ports"][1]["nodePort"], &a.get(&headless).await["spec"]["clusterIP"]),
            (&json!(30007), &json!("None"))
        );
        let annotations = a.get(&config_map("one", "")).await["metadata"]["annotations"].to_string();
        assert!(annotations.contains("mine") && !annotations.contains("argocd"));

        hub.apply(&labelled(config_map("one", "2"), "web")).await;
        a.until_holds(&config_map("one", "2")).await;
        hub.apply(&labelled(config_map("other", "1"), "web")).await;
        a.until_holds(&config_map("other", "1")).await;
        hub.apply(&config_map("one", "2")).await;
        a.until_gone(&config_map("one", "")).await;
        stage.until_ready(&object).await;
        stage.fleetsync(&["diff", "-f", &stage.file(&[&object])]).await.ok();

        hub.delete(&service).await;
        stage.until_verdict(&object, "False/WaitingForSource").await;
        stage.shared_operator().idle_a_while("a").await;
        assert_eq!(a.get(&service).await, copy);
        stage.remove(&object).await;
        assert_eq!(a.get(&service).await, Value::Null);
    });
}

#[test]
fn dependencies_arrive_first_are_shared_and_stay_when_they_go_missing() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, relay, _operator) =
            (stage.hub(), stage.on("a"), stage.join_behind_relay("a").await, stage.operator(""));
        let secret = |name| resource("v1", "Secret", name, json!({"stringData": {"key": "1"}}));
        let volumes = json!([{"name": "a", "configMap": {"name": "settings"}}, {"name": "b", "secret": {"secretName": "absent", "optional": true}}]);
        let needy = |name| {
            with(
                deployment(name, "app"),
                json!({"spec": {"template": {"spec": {"serviceAccountName": "runner", "volumes": volumes}}}}),
            )
        };
        let account = resource("v1", "ServiceAccount", "runner", json!({"imagePullSecrets": [{"name": "pull"}]}));
        let rules = json!({"tls": [{"secretName": "tls"}], "rules": [{"host": "a.example.com"}]});
        let ingress = resource("networking.k8s.io/v1", "Ingress", "front", json!({"spec": rules}));
        for manifest in [
            config_map("settings", "1"),
            secret("pull"),
            secret("tls"),
            secret("unrelated"),
            account,
            needy("one"),
            needy("two"),
            ingress.clone(),
        ] {
            hub.apply(&manifest).await;
        }
        let deep = |manifest: &Value| with(by_name(manifest), json!({"withDependencies": true}));
        let one = stage.federate("one", selecting(&["a"], json!([deep(&needy("one")), deep(&ingress)]))).await;
        assert_eq!(
            names(&stage.until_ready(&one).await["status"]["inventory"]),
            ["settings", "pull", "tls", "runner", "one", "front"]
        );
        let writes = relay.writes();
        let last = |name: &str| writes.iter().rposition(|write| write.uri.contains(name)).unwrap();
        assert!(["/settings", "/pull", "/runner"].iter().all(|name| last(name) < last("/deployments/")));

        let two = stage.federate("two", selecting(&["a"], json!([deep(&needy("two"))]))).await;
        stage.until_ready(&two).await;
        let shared = a.get(&config_map("settings", "")).await;
        stage.remove(&one).await;
        hub.apply(&config_map("settings", "2")).await;
        assert_eq!(uid(&a.until_holds(&config_map("settings", "2")).await), uid(&shared));

        let revision = stage.until_ready(&two).await["status"]["revision"].take();
        hub.delete(&shared).await;
        hub.apply(&secret("absent")).await;
        a.until(&secret("absent"), |live| !live.is_null()).await;
        hub.until(&two, |live| live["status"]["revision"] != revision && verdict(live, "Ready") == "True/Available")
            .await;
        assert_eq!(uid(&a.get(&shared).await), uid(&shared));
    });
}

#[test]
fn on_a_hub_that_is_a_member_a_selected_resource_is_never_its_own_copy() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, operator) = (stage.hub(), stage.operator(""));
        stage.join("hub").await;
        stage.join("a").await;
        let original = hub.apply(&config_map("original", "1")).await;
        stage.until_ready(&stage.federate("inline", spec(&["hub"], [config_map("a-copy", "1")])).await).await;
        let greedy = json!({"apply": {"adopt": "Always"}, "deletion": {"alsoDelete": [{"kind": "ConfigMap"}]}});
        let object = stage
            .federate("all", with(selecting(&["hub", "a"], json!([{"contentsOf": stage.namespace}])), greedy))
            .await;
        let before = stage.until_ready(&object).await;
        assert_eq!(names(&before["status"]["inventory"]), ["original"]);

        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("dispatches_total", |passes| passes >= 2.0).await;
        operator.idle_a_while("a").await;
        assert_eq!(hub.get(&object).await, before);
        stage.remove(&object).await;
        assert_eq!((hub.get(&original).await, stage.on("a").get(&original).await), (original, Value::Null));
    });
}

#[test]
fn a_tenant_selects_only_what_its_account_may_read_in_its_namespace() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, account) =
            (stage.hub(), stage.on("a"), format!("system:serviceaccount:{}:fleetsync", stage.namespace));
        stage
            .register_with("a", &a.cluster.kubeconfig(), json!({"allowedNamespaces": {"names": [stage.namespace]}}))
            .await;
        a.create_namespace().await;
        a.grant(&account, "edit", Some(&stage.namespace)).await;
        let (_operator, own) = (stage.operator("tenancy.enforce = true"), hub.apply(&config_map("own", "1")).await);
        let theirs = json!({"apiVersion": "v1", "kind": "Secret", "namespace": "fleetsync-system", "name": "a"});
        for (name, entry) in [("named", theirs), ("whole", json!({"contentsOf": "fleetsync-system"}))] {
            stage
                .until_verdict(&stage.federate(name, selecting(&["a"], json!([entry]))).await, "False/InvalidSpec")
                .await;
        }
        let object = stage.federate("own", selecting(&["a"], json!([by_name(&own)]))).await;
        assert_contains(condition(&stage.until_verdict(&object, "False/SelectFailed").await, "Ready"), &account);
        hub.grant(&account, "cluster-admin", Some(&stage.namespace)).await;
        stage.until_ready(&object).await;
    });
}

#[test]
fn twenty_thousand_unrelated_secrets_are_not_held_in_memory() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, operator) = (stage.hub(), stage.operator("log.level = 'warn'"));
        stage.join("a").await;
        let secret = |name: &str, value: &str| resource("v1", "Secret", name, json!({"stringData": {"key": value}}));
        hub.apply(&labelled(secret("wanted", "1"), "web")).await;
        let object = stage.federate("web", selecting(&["a"], json!([by_label("Secret", "web")]))).await;
        stage.until_ready(&object).await;
        let before = operator.peak_kibibytes();

        // 40 MiB, half of it in the metadata, first as events and then as what a new operator finds.
        let filler = "x".repeat(1024);
        let unrelated = |n| {
            with(
                secret(&format!("n{n}"), &filler),
                json!({"metadata": {"labels": {"filler": &filler[..63]}, "annotations": {"note": filler}}}),
            )
        };
        stream::iter(0..20_000).for_each_concurrent(16, async |n| hub.create(&unrelated(n)).await).await;
        let mut operator = operator;
        for (value, stored) in [("2", "Mg=="), ("3", "Mw==")] {
            hub.apply(&labelled(secret("wanted", value), "web")).await;
            stage.on("a").until(&secret("wanted", ""), |live| live["data"]["key"] == stored).await;
            assert!(
                operator.peak_kibibytes() < before + (8 << 10),
                "{before} KiB grew to {}",
                operator.peak_kibibytes()
            );
            operator.end(Signal::KILL).await;
            operator = stage.operator("log.level = 'warn'");
        }
        stage.edit(&object, json!({"select": [{"contentsOf": stage.namespace}]})).await;
        stage.until_verdict(&object, "False/TooLarge").await;
    });
}

#[test]
fn neither_a_controller_that_adopts_a_dependency_nor_a_deleted_namespace_removes_a_copy() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, relay, operator) =
            (stage.hub(), stage.on("a"), stage.join_behind_relay("a").await, stage.operator(""));
        let volumes = json!([{"name": "a", "configMap": {"name": "settings"}}]);
        let needy = with(deployment("web", "app"), json!({"spec": {"template": {"spec": {"volumes": volumes}}}}));
        let settings = config_map("settings", "1");
        a.create_namespace().await;
        hub.apply(&settings).await;
        let owner = hub.apply(&labelled(needy, "web")).await;
        let entry = json!({"apiVersion": "apps/v1", "namespace": stage.namespace, "withDependencies": true});
        let object =
            stage.federate_cluster_wide(selecting(&["a"], json!([with(by_label("Deployment", "web"), entry)]))).await;
        let revision = stage.until_ready(&object).await["status"]["revision"].take();

        let reference = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid(&owner), "controller": true});
        hub.patch(&settings, json!({"metadata": {"ownerReferences": [reference]}})).await;
        hub.until(&object, |object| object["status"]["revision"] != revision).await;
        assert_eq!(names(&stage.until_ready(&object).await["status"]["inventory"]).len(), 2);

        hub.delete(&hub.namespace()).await;
        hub.delete(&owner).await;
        stage.until_verdict(&object, "False/WaitingForSource").await;
        operator.idle_a_while("a").await;
        a.until_holds(&settings).await;
        assert_eq!(relay.deletes().len(), 0);
    });
}

#[test]
fn emptying_a_selected_namespace_goes_through_the_brake() {
    run(async {
        let stage = Stage::own_hub().await;
        let (relay, operator) = (stage.join_behind_relay("a").await, stage.operator("brake.grace = '1h'"));
        stage.hub().patch(&stage.member("a"), json!({"metadata": {"labels": {"env": "prod"}}})).await;
        let object = stage.example("namespace").await;
        assert_eq!(verdict(&object, "StatusReturned"), "True/Returned");
        let service = resource("v1", "Service", "wiki", json!({"metadata": {"namespace": "wiki"}}));
        stage.hub().delete(&service).await;
        stage.hub().until(&object, |object| object["status"]["evictions"][0]["cluster"] == "a").await;
        operator.idle_a_while("a").await;
        assert_eq!((stage.on("a").get(&service).await.is_null(), relay.deletes().len()), (false, 0));
    });
}

#[test]
fn a_selector_across_namespaces_keeps_the_copies_from_one_that_is_deleted() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, operator) = (stage.hub(), stage.on("a"), stage.operator(""));
        stage.join("a").await;
        let other = resource("v1", "Namespace", &format!("{}-other", stage.namespace), json!({}));
        for server in [hub, a] {
            server.create_namespace().await;
            server.apply(&other).await;
        }
        let [stays, goes] = ["stays", "goes"].map(|name| labelled(config_map(name, "1"), "web"));
        let doomed = with(stays.clone(), json!({"metadata": {"namespace": other["metadata"]["name"]}}));
        for manifest in [&stays, &goes, &doomed] {
            hub.apply(manifest).await;
        }
        let object = stage.federate_cluster_wide(selecting(&["a"], json!([by_label("ConfigMap", "web")]))).await;
        stage.until_ready(&object).await;
        let copy = a.get(&doomed).await;

        // This hub has no controller to empty the namespace.
        for manifest in [&other, &doomed, &goes] {
            hub.delete(manifest).await;
        }
        a.until_gone(&goes).await;
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("dispatches_total", |passes| passes >= 1.0).await;
        operator.idle_a_while("a").await;
        assert_eq!((a.get(&doomed).await, a.deleted()), (copy, vec!["configmaps/goes".into()]));
    });
}

#[test]
fn the_claims_of_a_stateful_set_are_left_to_each_member() {
    run(async {
        let stage = Stage::shared().await;
        let hub = stage.hub();
        let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = |name| resource("v1", "PersistentVolumeClaim", name, json!({"spec": storage}));
        let templates = json!({"spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}]}});
        hub.apply(&with(workload("StatefulSet", "db", "app"), templates)).await;
        hub.apply(&claim("mine")).await;
        hub.until(&claim("data-db-0"), Value::is_object).await;
        let object = stage.federate("db", selecting(&["a"], json!([{"contentsOf": stage.namespace}]))).await;
        let live = hub.until(&object, |live| verdict(live, "Applied") == "True/Applied").await;
        assert_eq!(names(&live["status"]["inventory"]), ["mine", "db"]);
    });
}
