//! A member of the oldest Kubernetes that is supported.

use fleetsync::sandbox::{Controllers, Fleet, Programs};
use fleetsync_model::refusal::NO_VERSION;

use crate::support::*;

#[test]
fn a_member_of_the_oldest_release_is_served_repaired_and_cleared() {
    run(async {
        let programs = Programs { api_server: tool("oldest-kube-apiserver").into(), ..PROGRAMS.clone() };
        // Otherwise it would listen on port 8080 too, with no authentication.
        let prepare = |folder: &std::path::Path| Ok(std::fs::write(folder.join(Fleet::FLAGS), "--insecure-port=0")?);
        let fleet = Fleet::start_prepared(&programs, &["old"], Controllers::Absent, prepare).await.unwrap();
        let stage = Stage::own_hub().await;
        let old =
            Server { cluster: fleet.cluster("old").unwrap(), folder: fleet.directory(), namespace: &stage.namespace };
        let relay = Relay::to(&old.cluster.client).await;
        stage.register("old", &relay.kubeconfig()).await;
        let operator = stage.operator("");
        let member = stage.until_verdict(&stage.member("old"), "True/Connected").await;
        assert_contains(&member["status"]["kubernetesVersion"], "v1.17.");

        let (group, settings) = (stage.group(), |value| config_map("settings", value));
        let service = resource("v1", "Service", "web", json!({"spec": {"ports": [{"port": 80, "protocol": "TCP"}]}}));
        let custom = widget(&group, "v1", json!({"size": "1"}));
        old.apply(&widget_crd(&group, "v1", &["size"])).await;
        let workload = |image| {
            let mut manifest = deployment("web", image);
            manifest["spec"]["template"]["spec"]["containers"][0]["ports"][0]["protocol"] = "TCP".into();
            manifest
        };
        let object =
            stage.federate("web", spec(&["old"], [settings("1"), service.clone(), custom, workload("web:1")])).await;
        stage.until_verdict(&object, "False/NotAvailable").await;
        let running = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        old.set_status(&workload(""), running).await;
        stage.until_ready(&object).await;

        old.patch(&settings(""), json!({"data": {"key": "drifted"}})).await;
        old.until_holds(&settings("1")).await;
        let before = old.get(&workload("")).await;
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("member_ready", |ready| ready == 1.0).await;
        operator.idle_a_while("old").await;
        assert_eq!(operator.metric(r#"member_requests_total{cluster="old",verb="write""#).await, 0.0);

        let edited = stage.object("web", spec(&["old"], [settings("2"), workload("web:1")]));
        assert_contains(
            stage.fleetsync(&["diff", "-f", &stage.file(&[&edited])]).await.stdout,
            r#"/data/key: "1" -> "2""#,
        );
        stage.hub().apply(&edited).await;
        stage.until_ready(&edited).await;
        assert_eq!((old.get(&service).await, old.get(&before).await), (Value::Null, before.clone()));
        stage.remove(&object).await;
        assert_eq!((old.get(&settings("")).await, old.get(&before).await), (Value::Null, Value::Null));

        // A Service is created in a way of its own here, which must not take over one that has just appeared.
        let is_create = |seen: &Seen| seen.body["metadata"]["resourceVersion"] == NO_VERSION;
        relay.on(is_create, Action::Hold);
        // Merged with ours, the first would be valid, and the second would not.
        for port in [80, 81] {
            let (earlier, name) = (relay.seen(is_create).len(), format!("late-{port}"));
            let ours = with(service.clone(), json!({"metadata": {"name": name}}));
            let late = stage.federate(&name, spec(&["old"], [ours.clone()])).await;
            relay.until_seen(earlier + 1, is_create).await;
            old.apply(&with(ours.clone(), json!({"spec": {"ports": [{"port": port, "protocol": "TCP"}]}}))).await;
            let foreign = old.get(&ours).await;
            relay.release();
            stage.until_verdict(&late, "False/Conflict").await;
            assert_eq!(old.get(&ours).await, foreign);
        }
    });
}
