//! What GitOps tools make of the status.

use std::fs;

use tokio::process::Command;

use crate::support::*;

fn as_lua(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("{{{}}}", items.iter().map(as_lua).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            format!(
                "{{{}}}",
                fields.iter().map(|(key, field)| format!("[{key:?}]={},", as_lua(field))).collect::<String>()
            )
        }
        Value::Null => "nil".into(),
        scalar => scalar.to_string(),
    }
}

/// Argo CD runs the script on Lua 5.1, with the resource in `obj` and no libraries.
async fn argo_health(stage: &Stage, live: &Value) -> String {
    let check = fs::read_to_string(repository_file("deploy/argocd-health.lua")).unwrap();
    let environment = format!("{{ipairs = ipairs, obj = {}}}", as_lua(live));
    let script =
        format!("local h = setfenv(function()\n{check}\nend, {environment})()\nio.write(h.status, ' ', h.message)");
    output(Command::new(tool("lua5.1")).arg(stage.save("health.lua", script))).await.ok()
}

#[test]
fn the_argo_cd_check_follows_an_object_through_its_states() {
    run(async {
        let stage = Stage::shared().await;
        let object = stage.object("web", spec(&["a"], [deployment("web", "app")]));
        assert_contains(argo_health(&stage, &stage.hub().apply(&object).await).await, "Progressing fleetsync has not");
        for (edit, ready, health) in [
            (json!({}), "True/Available", "Healthy Available: available on 1"),
            (json!({"manifests": [deployment("web", "broken")]}), "False/NotAvailable", "Progressing NotAvailable: a:"),
            (json!({"suspend": true}), "False/Suspended", "Suspended"),
            (json!({"suspend": null, "placement": {"clusters": ["a", "typo"]}}), "False/ClusterNotFound", "Degraded"),
        ] {
            stage.edit(&object, edit).await;
            let live = stage.until_verdict(&object, ready).await;
            assert_contains(argo_health(&stage, &live).await, health);
            assert_contains(
                argo_health(&stage, &with(live, json!({"metadata": {"generation": 99}}))).await,
                "Progressing",
            );
        }
        assert_contains(argo_health(&stage, &stage.hub().get(&stage.member("a")).await).await, "Healthy");
    });
}

/// Helm 4 waits by kstatus, as Flux does.
#[test]
fn kstatus_waits_for_the_members() {
    run(async {
        let (stage, chart) = (Stage::shared().await, tempfile::tempdir().unwrap());
        fs::create_dir(chart.path().join("templates")).unwrap();
        fs::write(chart.path().join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}").unwrap();
        let deploy = async |image, timeout| {
            let object = stage.object("web", spec(&["a"], [deployment("web", image)]));
            fs::write(chart.path().join("templates/web.yaml"), serde_saphyr::to_string(&object).unwrap()).unwrap();
            let chart = chart.path().to_str().unwrap();
            stage.helm(&["upgrade", "--install", "web", chart, "-n", &stage.namespace, "--wait=watcher", timeout]).await
        };
        deploy("app", "--timeout=90s").await.ok();
        assert_eq!(stage.on("a").get(&deployment("web", "")).await["status"]["availableReplicas"], 1);
        assert_contains(deploy("broken", "--timeout=8s").await.refused(), "InProgress");
    });
}
