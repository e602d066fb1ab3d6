//! Taking over, sharing, handing over and letting go.

use crate::support::*;

fn env(names: &[&str]) -> Value {
    let mut web = deployment("web", "app");
    web["spec"]["template"]["spec"]["containers"][0]["env"] =
        names.iter().map(|name| json!({"name": name, "value": "1"})).collect();
    web
}

#[test]
fn adoption_is_explicit_keeps_the_pods_and_can_be_undone() {
    run(async {
        let stage = Stage::shared().await;
        let a = stage.on("a");
        a.create_namespace().await;
        assert!(stage.kubectl_apply(&env(&["A", "B"]), &["--context=a", "-n", &stage.namespace]).await.success);
        let before = a.until(&env(&[]), |live| live["status"]["availableReplicas"] == 1).await;
        let object = stage.federate("web", spec(&["a"], [env(&["A", "B"])])).await;
        stage.until_verdict(&object, "False/Conflict").await;
        stage.edit(&object, json!({"apply": {"adopt": "IfNoDiff"}, "manifests": [with(env(&["A", "B"]), json!({"spec": {"replicas": 2}}))]})).await;
        assert_eq!(
            stage.until_verdict(&object, "False/Conflict").await["status"]["diffed"][0]["path"],
            "/spec/replicas"
        );
        assert_eq!(a.get(&before).await["metadata"]["labels"], Value::Null);

        stage.edit(&object, json!({"manifests": [env(&["A", "B"])]})).await;
        stage.until_ready(&object).await;
        let adopted = a.get(&before).await;
        assert_eq!((uid(&adopted), &adopted["spec"]), (uid(&before), &before["spec"]));
        stage.edit(&object, json!({"manifests": [env(&["A"])]})).await;
        stage.until_ready(&object).await;
        let trimmed = a.get(&before).await;
        assert_eq!(names(&trimmed["spec"]["template"]["spec"]["containers"][0]["env"]), ["A"]);

        stage.remove(&object).await;
        let released = a.get(&before).await;
        assert_eq!(
            (uid(&released), &released["spec"], &released["metadata"]["labels"]),
            (uid(&before), &trimmed["spec"], &Value::Null)
        );

        let always = json!({"apply": {"adopt": "Always"}, "deletion": {"alsoDelete": [{"kind": "Deployment"}]}});
        stage.until_ready(&stage.federate("web", with(spec(&["a"], [env(&["C"])]), always)).await).await;
        assert_eq!(uid(&a.get(&before).await), uid(&before));
        stage.remove(&object).await;
        assert_eq!(a.get(&before).await, Value::Null);
    });
}

#[test]
fn a_field_that_helm_wrote_goes_when_it_is_dropped() {
    run(async {
        let stage = Stage::shared().await;
        let both = with(config_map("chart", "1"), json!({"data": {"old": "1"}}));
        stage.on("a").create_namespace().await;
        let chart = tempfile::tempdir().unwrap();
        std::fs::create_dir(chart.path().join("templates")).unwrap();
        std::fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
        std::fs::write(chart.path().join("templates/all.yaml"), serde_saphyr::to_string(&both).unwrap()).unwrap();
        let install = ["install", "web", chart.path().to_str().unwrap(), "--kube-context=a", "-n", &stage.namespace];
        let installed = stage.helm(&install).await;
        assert!(installed.success, "{installed:?}");
        let object = stage.federate("web", with(spec(&["a"], [both]), json!({"apply": {"adopt": "Always"}}))).await;
        stage.until_ready(&object).await;
        stage.edit(&object, json!({"manifests": [config_map("chart", "1")]})).await;
        stage.on("a").until_holds(&config_map("chart", "1")).await;
    });
}

#[test]
fn release_lets_go_without_restarting_a_pod() {
    run(async {
        let stage = Stage::shared().await;
        let object = stage.federate("web", spec(&["a"], [deployment("web", "app")])).await;
        stage.until_ready(&object).await;
        let pods = async || {
            stage.on("a").cluster.get(&format!("/api/v1/namespaces/{}/pods", stage.namespace)).await.unwrap()["items"]
                .take()
        };
        let before = pods().await;
        assert!(stage.fleetsync(&["release", "web", "-n", &stage.namespace]).await.success);
        stage.hub().until_gone(&object).await;
        let released = stage.on("a").get(&deployment("web", "")).await;
        assert_eq!(
            (&released["metadata"]["labels"], &released["spec"]["replicas"], pods().await),
            (&Value::Null, &json!(1), before)
        );
    });
}

#[test]
fn objects_share_what_they_agree_on_and_the_first_keeps_the_rest() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (a, operator) = (stage.on("a"), stage.operator(""));
        let claims = |value| spec(&["a"], [config_map("shared", "1"), config_map("disputed", value)]);
        let objects = [stage.federate("one", claims("one")).await, stage.federate("two", claims("two")).await];
        let shared = a
            .until(&config_map("shared", ""), |live| {
                live["metadata"]["annotations"]["fleetsync.dev/owners"].to_string().contains(',')
            })
            .await;
        let disputed = a.until(&config_map("disputed", ""), |live| !live.is_null()).await;
        let [first, second] =
            if disputed["data"]["key"] == "one" { [&objects[0], &objects[1]] } else { [&objects[1], &objects[0]] };
        stage.until_ready(first).await;
        assert_contains(
            condition(&stage.until_verdict(second, "False/Conflict").await, "Ready"),
            &format!("/{}, which", first["metadata"]["name"].as_str().unwrap()),
        );
        let writes = a.audited();
        operator.idle_a_while("a").await;
        assert_eq!(a.audited(), writes, "the two are fighting");

        // The first leaves, and the second takes over both without a gap.
        stage.remove(first).await;
        stage.until_ready(second).await;
        assert_eq!(a.get(&disputed).await["data"]["key"], second["metadata"]["name"]);
        assert_eq!(
            (uid(&a.get(&shared).await), uid(&a.get(&disputed).await), a.deleted().len()),
            (uid(&shared), uid(&disputed), 0)
        );
        stage.remove(second).await;
        assert_eq!((a.get(&shared).await, a.get(&disputed).await), (Value::Null, Value::Null));
    });
}

#[test]
fn resources_swapped_between_objects_while_the_operator_is_down_are_handed_over() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (a, operator) = (stage.on("a"), stage.operator(""));
        let place = async |object, name, value| stage.federate(object, spec(&["a"], [config_map(name, value)])).await;
        let objects = [place("one", "x", "1").await, place("two", "y", "1").await];
        for object in &objects {
            stage.until_ready(object).await;
        }
        let before = a.get(&config_map("x", "")).await;
        operator.end(Signal::KILL).await;
        place("one", "y", "2").await;
        place("two", "x", "2").await;
        let _operator = stage.operator("");
        for object in &objects {
            stage.until_ready(object).await;
        }
        let after = a.get(&before).await;
        assert_eq!((&after["data"]["key"], uid(&after), a.deleted().len()), (&json!("2"), uid(&before), 0));
    });
}

#[test]
fn a_namespace_that_may_be_deleted_stays_for_a_pinned_copy_or_another_objects() {
    run(async {
        for pinned in [true, false] {
            let stage = Stage::shared().await;
            let a = stage.on("a");
            let inner = with(
                config_map("inner", "1"),
                json!({"metadata": {"namespace": stage.namespace, "annotations": {"fleetsync.dev/keep": pinned.to_string()}}}),
            );
            let wanted = with(
                spec(&["a"], [a.namespace(), inner]),
                json!({"deletion": {"alsoDelete": [{"kind": "Namespace"}]}}),
            );
            let object = stage.federate_cluster_wide(wanted).await;
            stage.until_ready(&object).await;
            if !pinned {
                stage.until_ready(&stage.federate("tenant", spec(&["a"], [config_map("tenant", "1")])).await).await;
            }
            let emptied = with(object.clone(), json!({"spec": {"manifests": []}}));
            assert_contains(
                stage.fleetsync(&["diff", "-f", &stage.file(&[&emptied])]).await.stdout,
                "leave in place Namespace",
            );
            stage.remove(&object).await;
            assert_eq!(a.get(&a.namespace()).await["status"]["phase"], "Active");
        }
    });
}

#[test]
fn dropping_a_namespace_a_crd_and_a_claim_spares_what_others_keep_in_them() {
    run(async {
        let stage = Stage::shared().await;
        let (a, group, here) = (stage.on("a"), stage.group(), json!({"metadata": {"namespace": stage.namespace}}));
        let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        let containers = [
            a.namespace(),
            widget_crd(&group, "v1", &[]),
            with(resource("v1", "PersistentVolumeClaim", "data", claim), here.clone()),
        ];
        let (pinned, stays) = (with(config_map("pinned", "1"), here.clone()), with(config_map("stays", "1"), here));
        let object = stage
            .federate_cluster_wide(spec(&["a"], containers.iter().cloned().chain([pinned.clone(), stays.clone()])))
            .await;
        stage.hub().until(&object, |live| condition(live, "Ready")["message"].to_string().contains("not bound")).await;
        a.until(&containers[1], |crd| condition(crd, "Established")["status"] == "True").await;
        a.patch(&pinned, json!({"metadata": {"annotations": {"fleetsync.dev/keep": "true"}}})).await;
        let foreign = [a.apply(&config_map("theirs", "1")).await, a.apply(&widget(&group, "v1", json!({}))).await];

        stage.edit(&object, json!({"manifests": [stays]})).await;
        assert_contains(stage.event(&object, "Kept").await, "PersistentVolumeClaim");
        stage.remove(&object).await;
        for resource in containers.iter().chain(&foreign).chain([&pinned]) {
            let live = a.get(resource).await;
            assert!(!uid(&live).is_empty() && live["metadata"]["deletionTimestamp"].is_null(), "{resource}");
        }
    });
}

#[test]
fn a_resource_dropped_just_before_its_new_owner_arrives_is_handed_over() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        stage.join("a").await;
        let operator = stage.operator("brake.settle = '15s'");
        let old = stage.federate("old", spec(&["a"], [config_map("stays", "1"), config_map("moves", "1")])).await;
        stage.until_ready(&old).await;
        let before = stage.on("a").get(&config_map("moves", "")).await;
        stage.edit(&old, json!({"manifests": [config_map("stays", "1")]})).await;
        operator.idle_a_while("a").await;
        let new = stage.federate("new", spec(&["a"], [config_map("moves", "2")])).await;
        stage.until_ready(&old).await;
        stage.until_ready(&new).await;
        let after = stage.on("a").until_holds(&config_map("moves", "2")).await;
        assert_eq!((uid(&after), stage.deletes(&["a"]).await), (uid(&before), vec![0]));
    });
}
