//! Publishing ClusterProfiles, and reaching a member through one.

use crate::{credentials::provider, support::*};

const ENABLED: &str = "cluster_profiles.enabled = true\nhub.id = 'ours'";

fn profile(version: &str, name: &str) -> Value {
    let metadata = json!({"metadata": {"namespace": "fleetsync-system"}});
    resource(&format!("multicluster.x-k8s.io/{version}"), "ClusterProfile", name, metadata)
}

fn health(profile: &Value) -> String {
    verdict(profile, "ControlPlaneHealthy")
}

async fn until_published(stage: &Stage, member: &str, expected: &str) {
    stage.hub().until(&stage.member(member), |live| verdict(live, "ProfilePublished") == expected).await;
}

#[test]
fn a_members_profile_follows_its_health_and_leaves_with_it() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, ours) = (stage.hub(), profile("v1alpha1", "a"));
        let relay = stage.join_behind_relay("a").await;
        relay.set(|_| Action::Hold);
        stage.join("b").await;
        hub.patch(&stage.member("a"), json!({"metadata": {"labels": {"env": "prod"}}})).await;
        let operator = stage.operator(&format!("{ENABLED}\nhealth.timeout = '1h'"));
        until_published(&stage, "b", "False/KindNotServed").await;
        stage.install_profile_crd("v1alpha1").await;
        hub.until(&ours, |live| health(live) == "Unknown/NotProbed").await;
        relay.heal();
        relay.release();

        let live = hub.until(&ours, |live| health(live) == "True/Healthy").await;
        let id = stage.until_verdict(&stage.member("a"), "True/Connected").await["status"]["clusterID"].take();
        let labels = json!({"env": "prod", "fleetsync.dev/hub": "ours", "x-k8s.io/cluster-manager": "fleetsync", "multicluster.x-k8s.io/inventory-member-id": id});
        assert_eq!((&live["metadata"]["labels"], &live["spec"]["displayName"]), (&labels, &json!("a")));
        assert_eq!(
            live["status"]["accessProviders"],
            json!([{"name": "fleetsync", "cluster": relay.kubeconfig()["clusters"][0]["cluster"]}])
        );
        assert_contains(&live["status"]["version"]["kubernetes"], "1.");
        assert_contains(&live["status"]["properties"], id.as_str().unwrap());
        for (action, expected) in [
            (Action::Answer(500), "False/Unhealthy"),
            (Action::Answer(401), "False/ContactLost"),
            (Action::Pass, "True/Healthy"),
        ] {
            relay.set(move |_| action);
            hub.until(&ours, |live| health(live) == expected).await;
        }
        hub.patch(&stage.member("a"), json!({"metadata": {"labels": {"env": null}}})).await;
        hub.until(&ours, |live| live["metadata"]["labels"]["env"].is_null()).await;
        let named = json!({"tls-server-name": "localhost"});
        let mut kubeconfig = relay.kubeconfig();
        kubeconfig["clusters"][0]["cluster"] = with(kubeconfig["clusters"][0]["cluster"].take(), named);
        for (kubeconfig, is_named) in [(kubeconfig, true), (relay.kubeconfig(), false)] {
            stage.register("a", &kubeconfig).await;
            hub.until(&ours, |live| live["status"].to_string().contains("tls-server-name") == is_named).await;
        }
        stage.register("a", &stage.on("c").cluster.kubeconfig()).await;
        let misled = hub.until(&ours, |live| health(live) == "False/ContactLost").await;
        assert_eq!(misled["status"]["accessProviders"], live["status"]["accessProviders"]);
        stage.register("a", &relay.kubeconfig()).await;
        hub.delete(&ours).await;
        let before = hub.until(&ours, |live| health(live) == "True/Healthy").await;

        until_published(&stage, "b", "True/Published").await;
        operator.end(Signal::KILL).await;
        hub.delete(&stage.member("b")).await;
        let operator = stage.operator(ENABLED);
        hub.until_gone(&stage.member("b")).await;
        operator.idle_a_while("a").await;
        assert_eq!((hub.get(&profile("v1alpha1", "b")).await, hub.get(&ours).await), (Value::Null, before));
    });
}

#[test]
fn another_managers_profile_leads_to_its_cluster_and_is_never_changed() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, member, kubeconfig) = (stage.hub(), stage.member("a"), stage.on("a").cluster.kubeconfig());
        stage.join("b").await;
        stage.install_profile_crd("v1alpha2").await;
        let theirs = with(profile("v1alpha2", "a"), json!({"spec": {"clusterManager": {"name": "other"}}}));
        hub.apply(&theirs).await;
        hub.apply(&with(member.clone(), json!({"spec": {"clusterProfileRef": {"name": "a"}}}))).await;
        let token = stage.save("token", kubeconfig["users"][0]["user"]["token"].as_str().unwrap());
        let _operator = stage.operator(&format!("{ENABLED}\n{}", provider("cloud", &token, 3600)));

        let offer = async |name, more, complaint: &str| {
            let cluster = with(kubeconfig["clusters"][0]["cluster"].clone(), more);
            hub.set_status(&theirs, json!({"accessProviders": [{"name": name, "cluster": cluster}]})).await;
            hub.until(&member, |live| condition(live, "Ready").to_string().contains(complaint)).await;
        };
        offer("unknown", json!({}), "it offers unknown").await;
        offer("cloud", json!({"certificate-authority": token}), "names a command or a file").await;
        let extension = json!({"name": "client.authentication.k8s.io/exec", "extension": {"clusterName": "a"}});
        offer("cloud", json!({"extensions": [extension]}), "Connected").await;
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("web", "1")])).await).await;
        assert_contains(
            std::fs::read_to_string(token.with_extension("calls")).unwrap(),
            r#""config":{"clusterName":"a"}"#,
        );

        let before = hub.get(&theirs).await;
        until_published(&stage, "a", "False/Conflict").await;
        hub.until(&profile("v1alpha2", "b"), |live| health(live) == "True/Healthy").await;
        stage.remove(&member).await;
        assert_eq!((hub.get(&theirs).await, &before["status"]["conditions"]), (before.clone(), &Value::Null));
    });
}
