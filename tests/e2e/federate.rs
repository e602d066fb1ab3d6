//! `fleetsync federate`, with real Helm and with a large bundle.

use std::fs;

use crate::support::*;

/// Applies what `federate` prints, and returns those objects.
async fn federate(stage: &Stage, arguments: &[&str]) -> Vec<Value> {
    let printed = stage.fleetsync(&[&["federate"], arguments].concat()).await.ok();
    stage
        .kubectl(&["apply", "--server-side", "-f", stage.save("federated.yaml", &printed).to_str().unwrap()])
        .await
        .ok();
    let documents = printed.split("\n---\n").map(|document| serde_saphyr::from_str::<Value>(document).unwrap());
    documents.collect()
}

#[test]
fn members_follow_a_helm_release_on_the_hub_from_install_to_uninstall() {
    run(async {
        let (stage, chart) = (Stage::shared().await, tempfile::tempdir().unwrap());
        let (namespace, members) = (stage.namespace.as_str(), [stage.on("a"), stage.on("b")]);
        fs::create_dir(chart.path().join("templates")).unwrap();
        fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
        let service =
            resource("v1", "Service", "web", json!({"spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}));
        let release = async |manifests: &[Value]| {
            let text: String =
                manifests.iter().map(|one| format!("---\n{}", serde_saphyr::to_string(one).unwrap())).collect();
            fs::write(chart.path().join("templates/all.yaml"), text).unwrap();
            stage
                .helm(&["upgrade", "--install", "web", chart.path().to_str().unwrap(), "-n", namespace, "--wait"])
                .await
                .ok();
        };
        release(&[config_map("old", "1"), service.clone(), deployment("web", "web:1")]).await;
        let object =
            federate(&stage, &["web", "--contents", "-n", namespace, "--cluster-label=env=prod"]).await.remove(0);
        assert_eq!(names(&stage.until_ready(&object).await["status"]["inventory"]), ["old", "web", "web"]);
        assert!(!members[0].get(&service).await["metadata"].to_string().to_lowercase().contains("helm"));

        release(&[config_map("new", "1"), service.clone(), deployment("web", "web:2")]).await;
        for member in members {
            member
                .until(&deployment("web", ""), |live| {
                    live["spec"]["template"]["spec"]["containers"][0]["image"] == "web:2"
                })
                .await;
            member.until_holds(&config_map("new", "1")).await;
            member.until_gone(&config_map("old", "")).await;
        }
        let rendered = stage.helm(&["template", chart.path().to_str().unwrap()]).await.ok();
        let from_file = ["-f", &stage.save("rendered.yaml", rendered).display().to_string()].map(String::from);
        for source in [
            from_file.each_ref().map(String::as_str).to_vec(),
            vec!["cm/new", "svc/web", "deployments.apps/web", "--inline"],
        ] {
            let printed =
                stage.fleetsync(&[&["federate", "web", "-n", namespace, "--all"], &source[..]].concat()).await.ok();
            let object: Value = serde_saphyr::from_str(&printed).unwrap();
            assert_eq!(
                (&object["kind"], object["spec"]["manifests"].as_array().unwrap().len()),
                (&json!("FederatedObject"), 3)
            );
        }

        // An object that comes to nothing everywhere is what the brake is for.
        stage.helm(&["uninstall", "web", "-n", namespace, "--wait"]).await.ok();
        let is_held = |live: &Value| live["status"]["evictions"].to_string().matches("Held").count() == 2;
        let held = stage.hub().until(&object, is_held).await;
        stage
            .edit(
                &object,
                json!({"approvals": [held["status"]["evictions"][0]["id"], held["status"]["evictions"][1]["id"]]}),
            )
            .await;
        for member in members {
            for manifest in [&service, &deployment("web", ""), &config_map("new", "")] {
                member.until_gone(manifest).await;
            }
        }
    });
}

#[test]
fn a_five_megabyte_bundle_lands_and_splitting_it_again_deletes_nothing() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        stage.join("a").await;
        let _operator = stage.operator("members.timeout = '1m'\nhealth.failure_threshold = 100\nbrake.settle = '2s'");
        let bundle = |kinds: usize| {
            let pair = |n| {
                let (group, mut crd) =
                    (format!("g{n}.example.com"), widget_crd(&format!("g{n}.example.com"), "v1", &["size"]));
                crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "word ".repeat(40_000).into();
                [crd, widget(&group, "v1", json!({"size": "x".repeat(60_000)}))]
            };
            let text: String = (0..kinds).flat_map(pair).map(|manifest| manifest.to_string() + "\n").collect();
            assert!(text.len() > 5_000_000);
            stage.save("bundle.json", text).display().to_string()
        };
        assert_contains(stage.fleetsync(&["federate", "big", "--all", "-f", &bundle(20)]).await.refused(), "--split");

        let mut chunks = Vec::new();
        for kinds in [20, 27] {
            let objects = federate(
                &stage,
                &["big", "--all", "--split", "--create-namespace", "-n", &stage.namespace, "-f", &bundle(kinds)],
            )
            .await;
            for object in &objects {
                stage.until_ready(object).await;
            }
            for n in 0..kinds {
                assert!(stage.on("a").get(&widget(&format!("g{n}.example.com"), "v1", json!({}))).await.is_object());
            }
            chunks.push(objects.len());
        }
        let metrics = stage.on("a").cluster.get_text("/metrics").await.unwrap();
        assert_eq!(
            sum(&metrics, |series| series.starts_with("apiserver_request_total") && series.contains("\"DELETE\"")),
            0.0
        );
        assert!(chunks[0] > 7 && chunks[1] > chunks[0], "{chunks:?}");
    });
}

#[test]
fn what_helm_would_keep_is_kept_and_a_repeated_label_is_refused() {
    run(async {
        let stage = Stage::shared().await;
        let kept =
            with(config_map("kept", "1"), json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}));
        let file = stage.file(&[&kept, &config_map("plain", "1")]);
        let arguments = ["web", "-n", &stage.namespace, "-f", &file, "--cluster-label=env=test"];
        let repeated = [&["federate"], &arguments[..], &["--cluster-label=env=prod"]].concat();
        assert_contains(stage.fleetsync(&repeated).await.refused(), "repeats a key");
        let object = federate(&stage, &arguments).await.remove(0);
        stage.until_ready(&object).await;
        stage.remove(&object).await;
        assert_eq!(stage.on("c").deleted(), ["configmaps/plain"]);
    });
}
