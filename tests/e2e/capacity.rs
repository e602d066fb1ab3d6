//! `byCapacity`, `addFirst`, failover of shares, and the commands that move replicas. Quotas set each member's room.

use futures::future::join_all;

use crate::support::*;

const MEMBERS: [&str; 3] = ["a", "b", "c"];

/// Its pods ask for nothing, so the other tests' pods take no room from them.
fn web(replicas: i64) -> Value {
    let containers = json!([{"name": "app", "image": "app"}]);
    with(
        deployment("web", ""),
        json!({"spec": {"replicas": replicas, "template": {"spec": {"containers": containers}}}}),
    )
}

fn divided(replicas: i64, placement: Value) -> Value {
    json!({"placement": with(json!({"all": true, "divideReplicas": [{}]}), placement), "manifests": [web(replicas)]})
}

impl Stage {
    async fn allow(&self, cluster: &str, pods: i64) {
        let quota = resource("v1", "ResourceQuota", "room", json!({"spec": {"hard": {"pods": pods}}}));
        self.on(cluster).create_namespace().await;
        self.on(cluster).apply(&quota).await;
        self.on(cluster).until(&quota, |live| live["status"]["hard"]["pods"] == pods.to_string().as_str()).await;
    }

    /// -1 where there is no copy.
    async fn replicas(&self) -> Vec<i64> {
        let on = async |name| self.on(name).get(&web(0)).await["spec"]["replicas"].as_i64().unwrap_or(-1);
        join_all(MEMBERS.map(on)).await
    }

    async fn until_running(&self, object: &Value, replicas: [i64; 3]) -> Value {
        until("the replicas", async || self.replicas().await, |found| *found == replicas).await;
        self.until_ready(object).await
    }

    async fn about_web(&self, command: &str, more: &[&str]) -> String {
        self.fleetsync(&[&[command, "web", "-n", &self.namespace], more].concat()).await.ok()
    }

    /// Has a ReplicaSet that a quota has refused try again now, and not after its backoff.
    async fn nudge(&self, cluster: &str) {
        let (member, path) = (self.on(cluster), format!("/apis/apps/v1/namespaces/{}/replicasets", self.namespace));
        for set in member.cluster.get(&path).await.unwrap()["items"].as_array().unwrap() {
            let set = resource("apps/v1", "ReplicaSet", set["metadata"]["name"].as_str().unwrap(), json!({}));
            member.patch(&set, json!({"metadata": {"annotations": {"nudged": "yes"}}})).await;
        }
    }
}

#[test]
fn a_drain_names_what_would_dip_and_under_add_first_waits_for_the_replacements() {
    run(async {
        let stage = Stage::own_hub().await;
        join_all(MEMBERS.map(|name| stage.join(name))).await;
        stage.allow("b", 2).await;
        let operator = stage.operator("");
        let object = stage.federate("web", divided(6, json!({}))).await;
        stage.until_running(&object, [2, 2, 2]).await;
        let preview = stage.fleetsync(&["drain", "a", "--dry-run"]).await.ok();
        assert_contains(&preview, "web would dip");
        assert_contains(&preview, "web goes from 2 to 3 replicas (on b)");

        // The edit that turns it on is a move already.
        let weights = json!([{"selector": {"matchLabels": {"env": "none"}}}, {"max": 3}]);
        stage.edit(&object, json!({"placement": {"addFirst": true, "divideReplicas": weights}})).await;
        stage.until_ready(&object).await;
        assert!(!stage.fleetsync(&["drain", "a", "--yes"]).await.ok().contains("dip"));
        let blocked =
            |live: &Value| entry(live, "c")["replicas"] == 3 && entry(live, "b").to_string().contains("exceeded quota");
        let live = stage.hub().until(&object, |live| blocked(live) && entry(live, "c")["state"] == "Available").await;
        assert_contains(entry(&live, "a"), "its copies stay until the object is Available on b");
        operator.end(Signal::KILL).await;
        let operator = stage.operator("");
        operator.until_metric("member_ready", |ready| ready == 3.0).await;
        operator.idle_a_while("a").await;
        assert_eq!(stage.replicas().await, [2, 3, 3]);

        // An undo does not wait for the growth that it takes back.
        stage.fleetsync(&["drain", "a", "--undo"]).await.ok();
        stage.until_running(&object, [2, 2, 2]).await;
        stage.hub().patch(&stage.member("a"), json!({"metadata": {"labels": {"env": "none"}}})).await;
        stage
            .edit(
                &object,
                json!({"placement": {"divideReplicas": [with(weights[0].clone(), json!({"weight": 0})), {}]}}),
            )
            .await;
        let live = stage.hub().until(&object, |live| blocked(live) && entry(live, "a")["replicas"] == 2).await;
        assert_contains(entry(&live, "a"), "its share is 0, and its 2 replicas stay until");
        assert_eq!(stage.on("a").deleted(), [""; 0]);
        stage.allow("b", 3).await;
        stage.nudge("b").await;
        stage.until_running(&object, [0, 3, 3]).await;
    });
}

#[test]
fn shares_go_by_room_and_stay_through_a_wobble_a_restart_and_a_restore() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.install_profile_crd("v1alpha1").await;
        let (a, _) = (stage.join_behind_relay("a").await, join_all(["b", "c"].map(|name| stage.join(name))).await);
        join_all([("a", 4), ("b", 8), ("c", 0)].map(|(name, pods)| stage.allow(name, pods))).await;
        let settings = "cluster_profiles.enabled = true";
        let operator = stage.operator(settings);
        stage.until_ready(&stage.federate("plain", spec(&["a"], [config_map("plain", "1")])).await).await;
        assert!(a.seen(|seen| seen.uri.contains("/nodes")).is_empty());

        let object = stage.federate("web", divided(6, json!({"byCapacity": {"pendingFor": "2m"}}))).await;
        let placed = stage.until_running(&object, [2, 4, 0]).await;
        let why = stage.about_web("why", &["--cluster=a"]).await;
        assert_contains(&why, "has 2 of 6, by weight times room: 4 fitted here, and 8 on b");
        assert_contains(&why, "4 pods fit, each with pods=1; 1 of 1 nodes take them");
        assert_contains(&why, "the quota room allows 4; its own 2 pods count as room");
        stage.hub().until(&stage.member("a"), |live| live["status"]["capacity"]["allocatable"]["cpu"] == "64").await;
        let profile = json!({"metadata": {"namespace": "fleetsync-system"}});
        let profile = resource("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "a", profile);
        stage.hub().until(&profile, |live| live.to_string().contains("capacity.fleetsync.dev/allocatable.cpu")).await;
        assert_contains(stage.fleetsync(&["status"]).await.ok(), "/256Gi");
        assert_contains(stage.about_web("status", &[]).await, "REPLICAS");

        stage.allow("c", 24).await;
        operator.idle_a_while("a").await;
        operator.end(Signal::KILL).await;
        let operator = stage.operator(settings);
        operator.until_metric("member_ready", |ready| ready == 3.0).await;
        operator.idle_a_while("a").await;
        assert_eq!(stage.hub().get(&object).await, placed);

        operator.end(Signal::KILL).await;
        stage.hub().patch(&object, json!({"metadata": {"finalizers": null}})).await;
        stage.remove(&object).await;
        stage.hub().apply(&object).await;
        let (writes, _operator) = (MEMBERS.map(|name| stage.on(name).audited()), stage.operator(settings));
        stage.until_ready(&object).await;
        assert_eq!(MEMBERS.map(|name| stage.on(name).audited()), writes);

        assert_contains(stage.about_web("rebalance", &["--dry-run"]).await, "goes from 0 to 4 replicas (on c)");
        assert!(stage.hub().get(&object).await["spec"]["placement"]["rebalance"].is_null());
        stage.about_web("rebalance", &[]).await;
        stage.until_running(&object, [1, 1, 4]).await;
        join_all([("b", 1), ("c", 4)].map(|(name, pods)| stage.allow(name, pods))).await;
        stage.edit(&object, json!({"manifests": [web(12)]})).await;
        let short = stage.until_verdict(&object, "False/InsufficientCapacity").await;
        assert_contains(condition(&short, "Scheduled"), "room for 9 of its 12 replicas");
    });
}

#[test]
fn replicas_that_stay_unschedulable_move_and_a_member_that_hides_its_nodes_gets_none() {
    run(async {
        let stage = Stage::own_hub().await;
        let (c, _) = (stage.join_behind_relay("c").await, join_all(["a", "b"].map(|name| stage.join(name))).await);
        c.on(|seen| seen.uri.contains("/nodes"), Action::Answer(403));
        join_all(["a", "b"].map(|name| stage.allow(name, 8))).await;
        let _operator = stage.operator("");
        let image =
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "unschedulable"}]);
        let overrides = json!({"overrides": [{"clusters": ["a"], "jsonPatch": image}]});
        let object =
            stage.federate("web", with(divided(4, json!({"byCapacity": {"pendingFor": "1h"}})), overrides)).await;
        stage.hub().until(&object, |live| entry(live, "a").to_string().contains("Insufficient cpu")).await;
        assert_eq!(entry(&stage.hub().get(&object).await, "a")["replicas"], 2);
        stage.edit(&object, json!({"placement": {"byCapacity": {"pendingFor": "1s"}}})).await;
        let live = stage.until_running(&object, [0, 4, 0]).await;
        assert_eq!(live["status"]["scheduling"]["passedOver"], json!(["a"]));
        assert_contains(stage.about_web("why", &["--cluster=c"]).await, "its credential may not list and watch nodes");
    });
}

#[test]
fn a_dead_members_share_goes_to_the_living_until_a_rebalance() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, _) = (stage.join_behind_relay("a").await, join_all(["b", "c"].map(|name| stage.join(name))).await);
        let _operator = stage.operator("");
        let object = stage.federate("web", divided(6, json!({"failover": {"after": "1s"}}))).await;
        let picking = with(spec(&["b"], [config_map("other", "1")]), json!({"placement": {"pick": {"count": 1}}}));
        let other = stage.federate("other", picking).await;
        stage.until_running(&object, [2, 2, 2]).await;
        a.set(|_| Action::Answer(500));
        until("the failover", async || stage.replicas().await, |found| *found == [2, 3, 3]).await;
        a.heal();
        stage.until_running(&object, [0, 3, 3]).await;
        assert_contains(stage.about_web("why", &["--cluster=a"]).await, "it has failed over");

        // The second object gets its turn only when the first has moved.
        let before = stage.until_ready(&other).await;
        let all = stage.fleetsync(&["rebalance", "web", "other", "-n", &stage.namespace, "--at-once=1"]).await.ok();
        assert_contains(all, "web goes from 0 to 2 replicas (on a)");
        assert_eq!(stage.replicas().await, [2, 2, 2]);
        assert_ne!(stage.hub().get(&other).await["spec"], before["spec"]);
        assert_contains(stage.fleetsync(&["rebalance"]).await.refused(), "--all");
    });
}

#[test]
fn a_pick_needs_room_and_its_dependencies_and_is_found_again_after_a_restore() {
    run(async {
        let stage = Stage::own_hub().await;
        join_all(MEMBERS.map(|name| stage.join(name))).await;
        join_all([("a", 9), ("b", 3), ("c", 1)].map(|(name, pods)| stage.allow(name, pods))).await;
        let operator = stage.operator("");
        let base = stage.federate("base", spec(&["b", "c"], [config_map("base", "1")])).await;
        let placement = json!({"all": true, "pick": {"count": 1}, "byCapacity": {}});
        let object = json!({"placement": placement, "dependsOn": [{"name": "base"}], "manifests": [web(2)]});
        let object = stage.federate("web", object).await;
        stage.until_running(&object, [-1, 2, -1]).await;
        assert_contains(stage.about_web("why", &["--cluster=a"]).await, "base is not placed there");
        assert_contains(stage.about_web("why", &["--cluster=c"]).await, "1 pods fit");

        assert_contains(stage.fleetsync(&["cordon", "a"]).await.ok(), "No object is affected");
        stage.edit(&base, json!({"placement": {"clusters": MEMBERS}})).await;
        assert_eq!(names(&stage.until_ready(&base).await["status"]["clusters"]), ["b", "c"]);
        assert_contains(stage.fleetsync(&["uncordon", "a"]).await.ok(), "+ gains");
        stage.on("a").until_holds(&config_map("base", "1")).await;

        operator.end(Signal::KILL).await;
        stage.hub().patch(&object, json!({"metadata": {"finalizers": null}})).await;
        stage.remove(&object).await;
        stage.hub().apply(&object).await;
        let _operator = stage.operator("");
        assert_eq!(names(&stage.until_ready(&object).await["status"]["clusters"]), ["b"]);
        let refusal = stage.fleetsync(&["rebalance", "--all", "-n", &stage.namespace]).await.refused();
        assert_contains(refusal, "add --yes");
        stage.about_web("rebalance", &["--yes"]).await;
        stage.until_running(&object, [2, -1, -1]).await;
    });
}

#[test]
fn replicas_move_although_an_autoscaler_has_the_count() {
    run(async {
        let stage = Stage::shared().await;
        let ignore = json!({"apply": {"ignore": [{"paths": ["/spec/replicas"]}]}});
        let only_in = |env| json!({"addFirst": true, "divideReplicas": [{"selector": {"matchLabels": {"env": env}}}]});
        let object = stage.federate("web", with(divided(2, only_in("test")), ignore)).await;
        stage.until_running(&object, [0, 0, 2]).await;
        stage.on("b").patch(&web(0), json!({"spec": {"replicas": 3}})).await;
        stage.edit(&object, json!({"placement": only_in("prod")})).await;
        stage.until_running(&object, [1, 3, 0]).await;
    });
}
