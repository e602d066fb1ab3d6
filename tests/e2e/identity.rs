//! A member's name is not its identity.

use crate::support::*;

async fn cluster_id(server: Server<'_>) -> Value {
    server.cluster.get("/api/v1/namespaces/kube-system").await.unwrap()["metadata"]["uid"].take()
}

#[test]
fn a_cluster_under_a_second_name_is_refused_even_after_a_restart() {
    run(async {
        let stage = Stage::own_hub().await;
        let (first, operator) = (stage.join_behind_relay("b").await, stage.operator(""));
        let pinned = stage.until_verdict(&stage.member("b"), "True/Connected").await;
        assert_eq!(pinned["status"]["clusterID"], cluster_id(stage.on("b")).await);
        let object =
            stage.federate("web", json!({"placement": {"all": true}, "manifests": [config_map("web", "1")]})).await;
        stage.until_ready(&object).await;
        operator.end(Signal::KILL).await;

        // The newcomer answers first.
        let twin = Relay::to(&stage.on("b").cluster.client).await;
        stage.register("a", &twin.kubeconfig()).await;
        first.set(|_| Action::Hang);
        let _operator = stage.operator("");
        assert_contains(
            condition(&stage.until_verdict(&stage.member("a"), "False/DuplicateCluster").await, "Ready"),
            "member b",
        );
        assert_eq!(twin.seen(|seen| !seen.is_probe()).len(), 0);
        stage.remove(&stage.member("b")).await;
        stage.until_ready(&object).await;
    });
}

#[test]
fn a_changed_identity_stops_writes_until_it_is_accepted_and_then_gets_everything() {
    run(async {
        let stage = Stage::own_hub().await;
        let (b, c, member) = (stage.on("b"), stage.on("c"), stage.member("b"));
        let (relay, operator) = (stage.join_behind_relay("b").await, stage.operator(""));
        let object = stage.federate("web", spec(&["b"], [config_map("web", "1"), job("setup", "app")])).await;
        stage.until_ready(&object).await;

        stage.register("b", &c.cluster.kubeconfig()).await;
        stage.until_verdict(&member, "False/IdentityChanged").await;
        assert_contains(stage.fleetsync(&["strays"]).await.refused(), "spec.clusterID");
        stage.register("b", &relay.kubeconfig()).await;
        stage.until_verdict(&member, "True/Connected").await;
        stage.until_ready(&object).await;

        // Rebuilt at the same address, while the operator was away.
        operator.end(Signal::KILL).await;
        relay.switch_to(&c.cluster.client);
        let operator = stage.operator("");
        let refused = stage.until_verdict(&member, "False/IdentityChanged").await;
        assert_eq!(refused["status"]["clusterID"], cluster_id(b).await);
        operator.idle_a_while("b").await;
        assert_eq!(c.get(&c.namespace()).await, Value::Null);

        stage.hub().patch(&member, json!({"spec": {"clusterID": cluster_id(c).await}})).await;
        c.until_holds(&config_map("web", "1")).await;
        c.until(&job("setup", ""), |live| !live.is_null()).await;
        assert_eq!(stage.until_verdict(&member, "True/Connected").await["status"]["clusterID"], cluster_id(c).await);
    });
}

#[test]
fn a_member_that_joined_without_an_identity_need_not_show_one() {
    run(async {
        let stage = Stage::own_hub().await;
        let relays = [stage.join_behind_relay("a").await, stage.join_behind_relay("b").await];
        relays.iter().for_each(|relay| relay.on(|seen| seen.uri.contains("kube-system"), Action::Answer(403)));
        stage.hub().set_status(&stage.member("a"), json!({"kubernetesVersion": "v1.33.0"})).await;
        let _operator = stage.operator("");
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("web", "1")])).await).await;
        stage.until_verdict(&stage.member("b"), "False/Forbidden").await;
        relays[0].heal();
        stage.hub().until(&stage.member("a"), |live| live["status"]["clusterID"].is_string()).await;
    });
}
