//! Living with what the member's own controllers do.

use crate::support::*;

fn replicas(count: i32, image: &str) -> Value {
    with(deployment("web", image), json!({"spec": {"replicas": count}}))
}

#[test]
fn a_count_that_the_member_has_set_survives_edits() {
    run(async {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let autoscaler = resource(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "web",
            json!({"spec": {"scaleTargetRef": target, "maxReplicas": 20}}),
        );
        let ignore = json!({"apply": {"ignore": [{"target": {"kind": "Deployment"}, "paths": ["/spec/replicas"]}]}});
        for (first, scaled, second) in [
            (spec(&["a"], [replicas(3, "v1"), autoscaler.clone()]), true, json!([replicas(3, "v2"), autoscaler])),
            (with(spec(&["a"], [replicas(3, "v1")]), ignore), true, json!([replicas(4, "v2")])),
            (spec(&["a"], [replicas(10, "v1")]), false, json!([deployment("web", "v2")])),
        ] {
            let stage = Stage::shared().await;
            let object = stage.federate("web", first).await;
            stage.until_ready(&object).await;
            if scaled {
                assert_eq!(stage.on("a").get(&replicas(0, "")).await["spec"]["replicas"], 3);
                assert!(
                    stage
                        .kubectl(&["--context=a", "-n", &stage.namespace, "scale", "deploy/web", "--replicas=10"])
                        .await
                        .success
                );
            }
            stage.edit(&object, json!({"manifests": second})).await;
            stage.until_ready(&object).await;
            let live = stage.on("a").get(&replicas(0, "")).await;
            assert_eq!(
                (&live["spec"]["replicas"], &live["spec"]["template"]["spec"]["containers"][0]["image"]),
                (&json!(10), &json!("v2"))
            );
        }
    });
}

#[test]
fn an_ignored_key_of_a_secret_keeps_the_members_value() {
    run(async {
        let stage = Stage::shared().await;
        let secret =
            |user| resource("v1", "Secret", "login", json!({"stringData": {"password": "initial", "user": user}}));
        let ignore = json!({"apply": {"ignore": [{"paths": ["/stringData/password"]}]}});
        let object = stage.federate("web", with(spec(&["a"], [secret("a")]), ignore)).await;
        stage.until_ready(&object).await;
        let rotated = stage.on("a").patch(&secret(""), json!({"stringData": {"password": "rotated"}})).await;
        stage.edit(&object, json!({"manifests": [secret("b")]})).await;
        stage.until_ready(&object).await;
        assert_eq!(
            stage.on("a").get(&rotated).await["data"],
            json!({"password": rotated["data"]["password"], "user": "Yg=="})
        );
    });
}

#[test]
fn what_the_member_fills_in_causes_no_further_write() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (a, here) = (stage.on("a"), json!({"metadata": {"namespace": stage.namespace}}));
        let aggregation =
            json!({"clusterRoleSelectors": [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]});
        let role = resource(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            &stage.namespace,
            json!({"aggregationRule": aggregation, "rules": []}),
        );
        let account = resource("v1", "ServiceAccount", "robot", here.clone());
        let token = json!({"type": "kubernetes.io/service-account-token", "data": {}, "metadata": {"annotations": {"kubernetes.io/service-account.name": "robot"}}});
        let token = with(resource("v1", "Secret", "robot", token), here.clone());
        // Admission adds a token volume and tolerations to a pod, as a mutating webhook would.
        let pod = with(
            resource(
                "v1",
                "Pod",
                "mutated",
                with(pod_template("app"), json!({"spec": {"serviceAccountName": "robot"}})),
            ),
            here,
        );
        let operator = stage.operator("");
        let object = stage
            .federate_cluster_wide(spec(&["a"], [token.clone(), pod, account.clone(), role.clone(), a.namespace()]))
            .await;
        stage.until_ready(&object).await;
        let filled = a.until(&token, |live| live["data"]["token"].is_string()).await;
        a.until(&role, |live| !live["rules"][0].is_null()).await;
        let writes = a.audited();
        a.patch(&account, json!({"secrets": [{"name": "robot"}]})).await;
        operator.idle_a_while("a").await;
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("dispatches_total", |passes| passes >= 1.0).await;
        operator.idle_a_while("a").await;
        assert_eq!(
            (a.audited(), a.get(&token).await, names(&a.get(&account).await["secrets"])),
            (writes, filled.clone(), vec!["robot"])
        );

        stage.edit(&object, json!({"manifests": [filled]})).await;
        assert_contains(
            condition(&stage.until_verdict(&object, "False/InvalidSpec").await, "Ready"),
            "works on one cluster only",
        );
    });
}

#[test]
fn exports_from_one_member_apply_on_another_and_can_be_edited() {
    run(async {
        let stage = Stage::shared().await;
        let (a, b) = (stage.on("a"), stage.on("b"));
        a.create_namespace().await;
        let service =
            |name, ip| resource("v1", "Service", name, json!({"spec": {"clusterIP": ip, "ports": [{"port": 80}]}}));
        let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        let written = [
            service("web", ""),
            service("headless", "None"),
            job("once", "app"),
            resource("v1", "PersistentVolumeClaim", "data", claim),
        ];
        let mut exports = Vec::new();
        for manifest in &written {
            exports.push(a.apply(manifest).await);
        }
        // On b, the exported address is somebody else's.
        b.create_namespace().await;
        b.apply(&service("squatter", exports[0]["spec"]["clusterIP"].as_str().unwrap())).await;

        for label in ["1", "2"] {
            let labelled =
                exports.iter().map(|export| with(export.clone(), json!({"metadata": {"labels": {"round": label}}})));
            let object = stage.federate("web", spec(&["b"], labelled)).await;
            stage.hub().until(&object, |live| verdict(live, "Applied") == "True/Applied").await;
            b.patch(&written[3], json!({"spec": {"volumeName": "bound-here"}})).await;
        }
        assert_eq!(b.get(&written[1]).await["spec"]["clusterIP"], "None");
        let claim = b.get(&written[3]).await;
        assert_eq!(
            (&claim["spec"]["volumeName"], &claim["metadata"]["labels"]["round"]),
            (&json!("bound-here"), &json!("2"))
        );
    });
}

#[test]
fn only_an_immutable_change_with_a_valid_replacement_recreates() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (a, _operator) = (stage.on("a"), stage.operator(""));
        let service = |ports| resource("v1", "Service", "web", json!({"spec": {"ports": ports}}));
        let claim = |class| {
            let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
            resource("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}))
        };
        let labels = json!({"app": "other"});
        let reselected = with(
            deployment("web", "app"),
            json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}}),
        );
        let base = json!([deployment("web", "app"), service(json!([{"port": 80}])), claim("slow")]);
        let recreate =
            json!({"apply": {"recreate": [{"namespace": stage.namespace}]}, "placement": {"clusters": ["a"]}});
        let object = stage.federate("web", with(recreate, json!({"manifests": base}))).await;
        let applied = async || stage.hub().until(&object, |live| verdict(live, "Applied") == "True/Applied").await;
        applied().await;
        let before = a.get(&base[0]).await;
        let replace = async |index: usize, manifest| {
            let mut manifests = base.clone();
            manifests[index] = manifest;
            stage.edit(&object, json!({"manifests": manifests})).await;
        };

        for (index, manifest, field) in [
            (1, service(json!([])), "spec.ports"),
            (2, claim("fast"), "immutable"),
            (0, with(reselected.clone(), json!({"spec": {"replicas": -1}})), "spec.replicas"),
            (0, with(reselected.clone(), json!({"spec": {"replicsa": 1}})), "replicsa"),
        ] {
            replace(index, manifest).await;
            assert_contains(&stage.until_verdict(&object, "False/ApplyRejected").await["status"]["failed"], field);
        }
        let binding = a.deny("CREATE", "deployments", "'no new deployments'").await;
        replace(0, reselected.clone()).await;
        assert_contains(
            &stage.until_verdict(&object, "False/ApplyRejected").await["status"]["failed"],
            "no new deployments",
        );
        assert_eq!((a.deleted().len(), uid(&a.get(&before).await)), (0, uid(&before)));

        a.delete(&binding).await;
        applied().await;
        assert_eq!(
            (a.deleted().len(), &a.get(&before).await["spec"]["selector"]),
            (1, &reselected["spec"]["selector"])
        );
    });
}

#[test]
fn a_job_runs_once_for_each_content() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, relay) = (stage.on("a"), stage.join_behind_relay("a").await);
        a.create_namespace().await;
        let operator = stage.operator("");
        let creates = |name: &str| a.audited().iter().filter(|write| **write == format!("patch jobs/{name}")).count();
        let fleeting = |image| with(job("fleeting", image), json!({"spec": {"ttlSecondsAfterFinished": 1}}));
        let done = stage.federate("done", spec(&["a"], [fleeting("v1")])).await;
        stage.until_ready(&done).await;
        a.until_gone(&fleeting("")).await;
        // Its pod cannot be made, so it does not finish.
        let unseen =
            with(job("unseen", "app"), json!({"spec": {"template": {"spec": {"serviceAccountName": "absent"}}}}));
        let vanishes = stage.federate("vanishes", spec(&["a"], [unseen.clone()])).await;
        stage.hub().until(&vanishes, |live| entry(live, "a")["jobs"][0]["outcome"] == "Started").await;

        operator.end(Signal::KILL).await;
        a.delete(&unseen).await;
        a.until_gone(&unseen).await;
        let operator = stage.operator("");
        stage.until_verdict(&vanishes, "False/OutcomeUnknown").await;
        operator.idle_a_while("a").await;
        assert_eq!(
            (creates("fleeting"), creates("unseen"), verdict(&stage.hub().get(&done).await, "Ready")),
            (1, 1, "True/Available".into())
        );

        stage.edit(&done, json!({"manifests": [fleeting("v2"), job("pruned", "app")]})).await;
        stage.until_ready(&done).await;
        stage.edit(&done, json!({"manifests": [fleeting("v2")]})).await;
        a.until_gone(&job("pruned", "")).await;
        assert_eq!((creates("fleeting"), &relay.deletes()[0].body["propagationPolicy"]), (2, &json!("Background")));
    });
}
