//! `join`, `label`, `drain` and `leave`.

use fleetsync::sandbox::Controllers;
use futures::{StreamExt, stream};

use crate::support::*;

fn everywhere(name: &str) -> Value {
    json!({"placement": {"all": true}, "manifests": [config_map(name, "1")]})
}

/// Runs `join` or `leave`, with the administrator's access to `cluster`.
async fn with_access(stage: &Stage, cluster: &str, arguments: &[&str]) -> Output {
    let file = stage.save("member.kubeconfig", stage.on(cluster).cluster.kubeconfig());
    stage
        .fleetsync(&[arguments, &["--member-context", cluster, "--member-kubeconfig", file.to_str().unwrap()]].concat())
        .await
}

#[test]
fn join_can_be_repeated_and_succeeds_only_once_the_operator_has_connected() {
    run(async {
        let stage = Stage::own_with(&["hub"], Controllers::Running).await;
        let (hub, operator) = (stage.hub(), stage.operator(""));
        operator.until_ready().await;
        operator.end(Signal::KILL).await;
        let join = async |more: &[&str]| with_access(&stage, "hub", &[&["join", "self"], more].concat()).await;
        assert_contains(join(&["--dry-run"]).await.ok(), "binding to cluster-admin (dry run)");
        assert_contains(join(&["--namespace-template=fixed"]).await.refused(), "namespaceTemplate");
        assert_contains(join(&["--cluster-role=typo", "--dry-run"]).await.refused(), "no ClusterRole");
        let access = resource("v1", "Namespace", "fleetsync-access", json!({}));
        assert_eq!((hub.get(&access).await, hub.get(&stage.member("self")).await), (Value::Null, Value::Null));

        assert_contains(join(&["--timeout=1s", "--label=env=prod"]).await.refused(), "NotObserved");
        // As if it had been killed just before it made the record.
        hub.delete(&stage.member("self")).await;
        let _operator = stage.operator("");
        assert_contains(join(&["--label=env=prod", "--value=size=1"]).await.ok(), "self has joined");
        stage.until_ready(&stage.federate("web", everywhere("web")).await).await;

        let unheard = format!("--server=https://127.0.0.1:{}", fleetsync::sandbox::free_port().unwrap());
        assert_contains(join(&[&unheard, "--timeout=10s"]).await.refused(), "has not connected: Unreachable");
        stage.until_verdict(&stage.member("self"), "True/Connected").await;
        let by_name = format!("https://localhost:{}", hub.cluster.port);
        join(&["--server", &by_name]).await.ok();
        assert_contains(join(&["--label=tier=gold"]).await.ok(), &by_name);
        assert_contains(join(&["--cluster-role=view", "--dry-run"]).await.refused(), "has another role");
        assert_eq!(hub.get(&stage.member("self")).await["metadata"]["labels"], json!({"env": "prod", "tier": "gold"}));
        assert_contains(with_access(&stage, "hub", &["join", "twin"]).await.refused(), "is the member self already");
        assert_contains(with_access(&stage, "a", &["join", "self"]).await.refused(), "--accept-new-cluster");
        assert_contains(with_access(&stage, "a", &["leave", "self"]).await.refused(), "leads to another cluster");
    });
}

#[test]
fn two_hubs_share_a_member_and_one_leaves_without_touching_the_other() {
    run(async {
        // `strays` lists every kind, and on a shared member other tests' kinds come and go.
        let (one, two) = (Stage::own_with(&["hub", "a"], Controllers::Running).await, Stage::own_hub().await);
        let (a, mut operators) = (one.on("a"), Vec::new());
        let object = one.object("web", everywhere("web"));
        let file = one.save("member.kubeconfig", a.cluster.kubeconfig());
        let join = ["join", "a", "--member-context=a", "--member-kubeconfig", file.to_str().unwrap(), "--timeout=90s"];
        for (stage, template) in [(&one, "one-${namespace}"), (&two, "two-${namespace}")] {
            operators.push(stage.operator(""));
            operators.last().unwrap().until_ready().await;
            stage.fleetsync(&[&join[..], &["--namespace-template", template]].concat()).await.ok();
            stage.hub().apply(&a.namespace()).await;
            stage.hub().apply(&object).await;
            stage.until_ready(&object).await;
        }
        let copy = |hub: &str| {
            with(config_map("web", "1"), json!({"metadata": {"namespace": format!("{hub}-{}", one.namespace)}}))
        };
        let theirs = a.until_holds(&copy("two")).await;
        assert_contains(one.fleetsync(&["strays"]).await.ok(), "No strays");

        let leave = ["leave", "a", "--delete-copies"];
        assert_contains(with_access(&one, "a", &leave).await.refused(), "add --yes");
        assert_contains(
            with_access(&one, "a", &[&leave[..], &["--yes"]].concat()).await.ok(),
            &format!("ConfigMap one-{}/web", one.namespace),
        );
        assert_eq!((a.get(&copy("one")).await, a.get(&theirs).await), (Value::Null, theirs));
        let bindings = a
            .cluster
            .get_text("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings?labelSelector=fleetsync.dev/hub")
            .await
            .unwrap();
        let id = async |stage: &Stage| {
            stage.kubectl(&["get", "cm/fleetsync-hub", "-n=fleetsync-system", "-o=jsonpath={.data.id}"]).await.ok()
        };
        assert!(!bindings.contains(&id(&one).await) && bindings.contains(&id(&two).await));
        assert_eq!(one.kubectl(&["get", "secrets", "-n=fleetsync-system", "-o=name"]).await.ok(), "");
        two.remove(&object).await;
        assert_eq!(a.get(&copy("two")).await, Value::Null);
    });
}

#[test]
fn leave_forgets_a_dead_member_and_frees_what_waited_for_it() {
    run(async {
        let stage = Stage::own_hub().await;
        let _operator = stage.operator("log.level = 'warn'");
        for (count, death) in [(100, Action::Hang), (2, Action::Answer(401)), (2, Action::Pass)] {
            let relay = stage.join_behind_relay("b").await;
            stage.hub().patch(&stage.member("b"), json!({"spec": {"onLeave": "Delete"}})).await;
            let place = async |n| {
                stage.until_ready(&stage.federate(&format!("n{n}"), everywhere(&format!("n{n}"))).await).await
            };
            let objects: Vec<_> = stream::iter(0..count).map(place).buffered(8).collect().await;
            relay.set(move |_| death);
            if matches!(death, Action::Pass) {
                stage.kubectl(&["delete", "secret/b", "-n=fleetsync-system"]).await.ok();
            }
            stage.hub().until(&stage.member("b"), |live| verdict(live, "Ready").starts_with("False")).await;
            stage.kubectl(&["delete", "fo", "--all", "--wait=false", "-n", &stage.namespace]).await.ok();

            let left = stage.fleetsync(&["leave", "b"]).await.ok();
            assert_eq!(left.matches("ConfigMap ").count(), count, "{left}");
            for object in &objects {
                stage.hub().until_gone(object).await;
            }
            assert_eq!((relay.deletes().len(), stage.hub().get(&stage.member("b")).await), (0, Value::Null));
        }
    });
}

#[test]
fn deleting_the_member_crd_deletes_no_copy_whatever_on_leave_says() {
    run(async {
        let stage = Stage::own_hub().await;
        let (relay, _operator) = (stage.join_behind_relay("a").await, stage.operator(""));
        stage.hub().patch(&stage.member("a"), json!({"spec": {"onLeave": "Delete"}})).await;
        stage.until_ready(&stage.federate("web", everywhere("web")).await).await;
        stage.hub().until(&stage.member("a"), |live| live["metadata"]["finalizers"].is_array()).await;
        stage.kubectl(&["delete", "--timeout=90s", "crd", "memberclusters.fleetsync.dev"]).await.ok();
        assert_eq!(relay.deletes().len(), 0);
    });
}

#[test]
fn label_and_drain_show_their_effect_first_and_taints_repel() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, _operator) = (stage.on("a"), stage.operator(""));
        stage.join("a").await;
        let gold = json!({"placement": {"all": null, "selector": {"matchLabels": {"tier": "gold"}}}});
        let gold = stage.federate("gold", with(everywhere("gold"), gold)).await;
        let agent =
            with(everywhere("agent"), json!({"placement": {"tolerations": [{"key": "fleetsync.dev/drained"}]}}));
        let agent = stage.until_ready(&stage.federate("agent", agent).await).await;
        let name = format!("FederatedObject/{}/gold", stage.namespace);

        assert_eq!(
            stage.fleetsync(&["label", "a", "tier=gold", "--dry-run"]).await.ok(),
            format!("+ gains {name}\na labelled (dry run)\n")
        );
        assert_eq!(stage.hub().get(&stage.member("a")).await["metadata"]["labels"], Value::Null);
        stage.fleetsync(&["label", "a", "tier=gold"]).await.ok();
        stage.until_ready(&gold).await;
        let unconfirmed = stage.fleetsync(&["label", "a", "tier-"]).await;
        assert_eq!(unconfirmed.stdout, format!("- loses {name}\n"));
        assert_contains(unconfirmed.refused(), "add --yes");

        stage
            .hub()
            .patch(&stage.member("a"), json!({"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}}))
            .await;
        stage.until_verdict(&stage.member("a"), "True/Connected").await;
        let late = stage.federate("late", everywhere("late")).await;
        assert_contains(
            condition(&stage.until_verdict(&late, "False/NoClusterSelected").await, "Ready"),
            "its taint full",
        );
        stage.edit(&gold, json!({"manifests": [config_map("gold", "2")]})).await;
        a.until_holds(&config_map("gold", "2")).await;
        stage.hub().patch(&stage.member("a"), json!({"spec": {"taints": null}})).await;
        stage.until_ready(&late).await;
        stage.until_verdict(&stage.member("a"), "True/Connected").await;

        assert_eq!(stage.fleetsync(&["drain", "a", "--yes"]).await.ok().matches("- loses").count(), 2);
        a.until_gone(&config_map("gold", "")).await;
        stage.until_ready(&agent).await;
        assert_contains(stage.fleetsync(&["why", &name, "--cluster=a"]).await.ok(), "its taint fleetsync.dev/drained");
        stage.fleetsync(&["drain", "a", "--undo"]).await.ok();
        a.until_holds(&config_map("gold", "2")).await;
    });
}
