//! If `kubectl apply` can make a change, so can the operator.

use std::collections::BTreeSet;

use futures::future::join_all;

use crate::support::*;

fn container(manifest: &mut Value) -> &mut Value {
    &mut manifest["spec"]["template"]["spec"]["containers"][0]
}

#[test]
fn a_default_or_a_leftover_that_blocks_a_change_is_removed_from_the_same_copy() {
    run(async {
        let stage = Stage::shared().await;
        let a = stage.on("a");
        let idle = |kind, name| with(workload(kind, name, "app"), json!({"spec": {"replicas": 0}}));
        let with_env = |env: Value| {
            let mut adopted = idle("Deployment", "adopted");
            container(&mut adopted)["env"] = json!([with(json!({"name": "A"}), env)]);
            adopted
        };
        a.create_namespace().await;
        let installed = a.create_as("HashiCorp", &with_env(json!({"value": "1"}))).await;
        let first = [idle("Deployment", "web"), idle("StatefulSet", "db")];
        let object =
            stage.federate("web", with(spec(&["a"], first.clone()), json!({"apply": {"adopt": "Always"}}))).await;
        stage.until_ready(&object).await;
        let before = [a.get(&first[0]).await, a.get(&first[1]).await, installed];

        let next = [
            with(first[0].clone(), json!({"spec": {"strategy": {"type": "Recreate"}}})),
            with(first[1].clone(), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})),
            with_env(json!({"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})),
        ];
        let proposed = with(object.clone(), json!({"spec": {"manifests": next}}));
        let file = stage.file(&[&proposed]);
        let shown = stage.fleetsync(&["diff", "-f", &file]).await;
        assert_contains(&shown.stdout, r#"/spec/strategy/type: "RollingUpdate" -> "Recreate""#);
        assert_eq!(shown.code, Some(1), "{shown:?}");
        stage.hub().apply(&proposed).await;
        stage.until_ready(&object).await;
        for before in &before {
            assert_eq!(uid(&a.get(before).await), uid(before));
        }
        assert_eq!(a.get(&first[0]).await["spec"]["strategy"], json!({"type": "Recreate"}));
        assert!(!a.get(&before[2]).await["metadata"]["managedFields"].to_string().contains("HashiCorp"));
        stage.fleetsync(&["diff", "-f", &file]).await.ok();
    });
}

#[test]
fn a_custom_resource_moves_to_a_version_that_has_a_new_default() {
    run(async {
        let stage = Stage::shared().await;
        let (a, group) = (stage.on("a"), stage.group());
        let mut crd = widget_crd(&group, "v1", &["size"]);
        a.install(&crd).await;
        let object = stage.federate("web", spec(&["a"], [widget(&group, "v1", json!({"size": "1"}))])).await;
        stage.until_ready(&object).await;
        let before = a.patch(&widget(&group, "v1", json!({})), json!({"metadata": {"labels": {"by": "hand"}}})).await;

        let mut v2 = widget_crd(&group, "v2", &["size", "colour"])["spec"]["versions"][0].take();
        v2["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["colour"]["default"] = "red".into();
        crd["spec"]["versions"] = json!([v2, with(crd["spec"]["versions"][0].clone(), json!({"storage": false}))]);
        a.install(&crd).await;
        for size in ["2", "3", "4"] {
            let next = widget(&group, "v2", json!({"size": size}));
            let proposed = stage.object("web", spec(&["a"], [next.clone()]));
            assert_contains(stage.fleetsync(&["diff", "-f", &stage.file(&[&proposed])]).await.stdout, "/spec/size");
            stage.hub().apply(&proposed).await;
            stage.until_ready(&object).await;
            let live = a.get(&next).await;
            assert_eq!(
                (uid(&live), &live["spec"]["size"], &live["metadata"]["labels"]["by"]),
                (uid(&before), &json!(size), &json!("hand"))
            );
        }
    });
}

#[test]
fn repeated_entries_dropped_nulls_and_misspelt_variables_do_what_was_meant_or_warn() {
    run(async {
        let stage = Stage::shared().await;
        let mut web = deployment("web", "app");
        container(&mut web)["env"] = json!([{"name": "A", "value": "first"}, {"name": "A", "value": "last"}]);
        container(&mut web)["ports"] = json!([{"containerPort": 80}, {"containerPort": 80, "name": "http"}, {"containerPort": 80, "name": "metrics"}]);
        let service = resource(
            "v1",
            "Service",
            "web",
            json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "metrics"}]}}),
        );
        let settings = with(config_map("settings", "1"), json!({"data": {"debug": "on", "trace": "on"}}));
        let merge = json!({"data": {"debug": null, "trace": {"$patch": "delete"}, "pw": "${cluster.value.pw}"}});
        let overrides = json!({"overrides": [{"target": {"kind": "ConfigMap"}, "merge": merge}]});
        let object =
            stage.object("web", with(spec(&["a"], [web.clone(), settings.clone(), service.clone()]), overrides));
        stage.kubectl_apply(&object, &[]).await.ok();
        stage.until_ready(&object).await;

        assert_eq!(stage.on("a").get(&settings).await["data"], json!({"key": "1", "pw": "${cluster.value.pw}"}));
        let mut copy = stage.on("a").get(&web).await;
        assert_eq!(container(&mut copy)["env"], json!([{"name": "A", "value": "last"}]));
        assert_eq!(names(&container(&mut copy)["ports"]), ["http"]);
        assert_eq!(stage.on("a").get(&service).await["spec"]["ports"][0]["targetPort"], 80);
        assert_contains(stage.event(&object, "DuplicateEntry").await, "repeats the env \"A\"");
        assert_contains(stage.event(&object, "UnknownVariable").await, "${cluster.value.pw} in spec.overrides[0]");
        let file = stage.file(&[&object, &stage.hub().get(&stage.member("a")).await]);
        for command in ["render", "diff"] {
            let printed = stage.fleetsync(&[command, "-f", &file]).await;
            assert!(printed.success && printed.stderr.contains("${cluster.value.pw}"), "{printed:?}");
        }
    });
}

#[test]
fn the_member_decides_the_scope_of_a_kind_that_only_it_knows() {
    run(async {
        let stage = Stage::shared().await;
        let (a, group) = (stage.on("a"), stage.group());
        a.install(&with(widget_crd(&group, "v1", &["size"]), json!({"spec": {"scope": "Cluster"}}))).await;
        let (manifest, path) = (widget(&group, "v1", json!({"size": "1"})), format!("/apis/{group}/v1/widgets/widget"));
        let printed =
            stage.fleetsync(&["federate", &stage.namespace, "--cluster=a", "-f", &stage.file(&[&manifest])]).await.ok();
        let object: Value = serde_saphyr::from_str(&printed).unwrap();
        stage.hub().apply(&object).await;
        stage.until_ready(&object).await;
        let first = a.cluster.get(&path).await.unwrap();
        stage.fleetsync(&["diff", "-f", &stage.file(&[&object])]).await.ok();

        a.cluster.apply(&with(manifest.clone(), json!({"spec": {"size": "drifted"}}))).await.unwrap();
        until("the repair", async || a.cluster.get(&path).await.unwrap(), |live| live["spec"]["size"] == "1").await;
        // The hub's name for it changes each time, and the copy is the same.
        for namespace in [Value::Null, json!("one"), json!("two")] {
            stage
                .edit(
                    &object,
                    json!({"manifests": [with(manifest.clone(), json!({"metadata": {"namespace": namespace}}))]}),
                )
                .await;
            stage
                .hub()
                .until(&object, |live| {
                    verdict(live, "Ready") == "True/Available" && names(&live["status"]["inventory"]).len() == 1
                })
                .await;
            assert_eq!(uid(&a.cluster.get(&path).await.unwrap()), uid(&first));
        }
        stage.remove(&object).await;
        assert!(a.cluster.get(&path).await.is_err());
    });
}

#[test]
fn recreate_replaces_a_copy_however_the_server_words_its_refusal() {
    run(async {
        let stage = Stage::shared().await;
        let name = stage.namespace.as_str();
        let manifests = |n: u8| {
            let pod = with(
                pod_template("app"),
                json!({"metadata": {"namespace": name}, "spec": {"hostname": format!("h{n}")}}),
            );
            [
                resource(
                    "storage.k8s.io/v1",
                    "StorageClass",
                    name,
                    json!({"provisioner": format!("example.com/p{n}"), "parameters": {"n": n.to_string()}}),
                ),
                resource("scheduling.k8s.io/v1", "PriorityClass", name, json!({"value": n})),
                resource("v1", "Pod", name, pod),
            ]
        };
        stage.on("a").create_namespace().await;
        stage.on("a").until(&resource("v1", "ServiceAccount", "default", json!({})), Value::is_object).await;
        let object = stage
            .federate_cluster_wide(with(spec(&["a"], manifests(1)), json!({"apply": {"recreate": [{"name": name}]}})))
            .await;
        stage.until_ready(&object).await;
        let uids = async || {
            join_all(manifests(1).iter().map(async |copy| uid(&stage.on("a").get(copy).await).to_owned())).await
        };
        let before = uids().await;
        stage.edit(&object, json!({"manifests": manifests(2)})).await;
        stage.until_ready(&object).await;
        // Within a wave, a replacement that has to wait holds up no other, so they come in any order.
        assert!(uids().await.iter().zip(&before).all(|(new, old)| new != old));
        assert_eq!(
            BTreeSet::from_iter(stage.on("a").deleted()),
            ["storageclasses", "priorityclasses", "pods"].map(|kind| format!("{kind}/{name}")).into()
        );
        stage.remove(&object).await;
    });
}
