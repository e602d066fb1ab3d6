//! Only what the user wrote leaves the hub.

use crate::support::*;

fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    resource("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

fn ingress(name: &str) -> Value {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    resource("networking.k8s.io/v1", "Ingress", name, json!({"spec": {"defaultBackend": backend}}))
}

async fn set_default_classes(server: Server<'_>, name: &str) {
    let default = |kind: &str| json!({"annotations": {format!("{kind}.kubernetes.io/is-default-class"): "true"}});
    let storage = json!({"metadata": default("storageclass"), "provisioner": "example.com/disk"});
    let ingresses = json!({"metadata": default("ingressclass"), "spec": {"controller": "example.com/proxy"}});
    server.cluster.apply(&resource("storage.k8s.io/v1", "StorageClass", name, storage)).await.unwrap();
    server.cluster.apply(&resource("networking.k8s.io/v1", "IngressClass", name, ingresses)).await.unwrap();
    server.create_namespace().await;
    for probe in [claim("probe"), ingress("probe")] {
        until(
            "admission to know the class",
            async || server.dry_run(&probe).await.unwrap(),
            |live| live["spec"].to_string().contains(name),
        )
        .await;
    }
}

async fn classes(member: Server<'_>, name: &str) -> [Value; 2] {
    [
        member.get(&claim(name)).await["spec"]["storageClassName"].take(),
        member.get(&ingress(name)).await["spec"]["ingressClassName"].take(),
    ]
}

#[test]
fn what_the_hub_added_stays_there_and_a_copy_that_has_it_already_keeps_it() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        let (hub, a, _operator) = (stage.hub(), stage.on("a"), stage.operator(""));
        stage.join("a").await;
        set_default_classes(hub, "of-the-hub").await;
        set_default_classes(a, "of-the-member").await;
        let _injector = Webhook::install(
            hub,
            "ingresses",
            |_| json!([{"op": "add", "path": "/metadata/labels", "value": {"injected": "yes"}}]),
        )
        .await;
        until(
            "the webhook",
            async || hub.dry_run(&ingress("probe")).await.unwrap(),
            |live| live["metadata"]["labels"].is_object(),
        )
        .await;
        for make in [claim, ingress] {
            hub.apply(&make("applied")).await;
            hub.create(&make("created")).await;
            hub.create(&make("early")).await;
        }
        let note = json!({"metadata": {"annotations": {"example.com/address": "the hub's"}}});
        hub.patch_as("kube-controller-manager", &claim("applied"), note).await;

        // These go out with all that the hub added, as they did from an earlier release.
        let (mut early, entries) =
            (Vec::new(), [claim, ingress].map(|make| ["applied", "created", "early"].map(|name| by_name(&make(name)))));
        for make in [claim, ingress] {
            early.push(hub.get(&make("early")).await);
        }
        let object = stage.federate("web", spec(&["a"], early)).await;
        let applied = async |count| {
            hub.until(&object, |live| {
                verdict(live, "Applied") == "True/Applied" && names(&live["status"]["inventory"]).len() == count
            })
            .await
        };
        applied(2).await;
        stage.edit(&object, json!({"manifests": null, "select": entries.concat()})).await;
        applied(6).await;
        for name in ["applied", "created"] {
            assert_eq!(classes(a, name).await, ["of-the-member"; 2], "{name}");
            assert_eq!(a.get(&ingress(name)).await["metadata"]["labels"]["injected"], Value::Null);
        }
        assert!(!a.get(&claim("applied")).await.to_string().contains("the hub's"));
        assert_eq!(a.audited().iter().filter(|write| write.ends_with("/early")).count(), 2, "{:?}", a.audited());

        for manifest in [claim("early"), ingress("early"), claim("created"), ingress("created")] {
            hub.patch(&manifest, json!({"metadata": {"annotations": {"edited": "yes"}}})).await;
            a.until(&manifest, |live| live["metadata"]["annotations"]["edited"] == "yes").await;
        }
        assert_eq!(classes(a, "early").await, ["of-the-hub"; 2]);
        assert_eq!(classes(a, "created").await, ["of-the-member"; 2]);
        let inline =
            stage.fleetsync(&["federate", "x", "pvc/applied", "--inline", "--all", "-n", &stage.namespace]).await.ok();
        assert!(!inline.contains("of-the-hub"), "{inline}");
    });
}

#[test]
fn what_belongs_to_another_resource_is_left_out_and_its_copy_is_let_go() {
    run(async {
        let stage = Stage::shared().await;
        let (hub, a) = (stage.hub(), stage.on("a"));
        let owner = hub.apply(&config_map("owner", "1")).await;
        let owned = json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid(&owner)}]}});
        for manifest in [
            with(config_map("owned", "1"), owned.clone()),
            config_map("istio-ca-root-cert", "1"),
            config_map("sent", "1"),
        ] {
            hub.apply(&manifest).await;
        }
        let object = stage.federate("web", selecting(&["a"], json!([{"contentsOf": stage.namespace}]))).await;
        assert_eq!(names(&stage.until_ready(&object).await["status"]["inventory"]), ["owner", "sent"]);
        let sent = a.get(&config_map("sent", "")).await;
        hub.patch(&config_map("sent", ""), owned).await;
        hub.until(&object, |live| names(&live["status"]["inventory"]) == ["owner"]).await;
        let left = a.get(&sent).await;
        assert_eq!((uid(&left), &left["metadata"]["labels"]), (uid(&sent), &Value::Null));
    });
}
