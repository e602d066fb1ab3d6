//! A hub that cannot be read, restarts, or is lost.

use fleetsync::sandbox::{Controllers, Fleet};
use futures::{StreamExt, stream};

use crate::support::*;

#[test]
fn a_failed_or_partial_list_is_not_an_empty_one() {
    run(async {
        let (stage, members) = (Stage::own(&["hub", "a", "b", "c"]).await, ["a", "b", "c"]);
        for name in members {
            stage.join(name).await;
        }
        let (hub, start) = stage.operator_behind_relay().await;
        let operator = start("hub.watch_timeout = '1s'");
        let object = stage
            .federate("web", json!({"placement": {"all": true}, "manifests": [config_map("settings", "1")]}))
            .await;
        stage.hub().until(&object, |live| live["status"]["summary"]["available"] == 3).await;
        let before = stage.on("c").get(&config_map("settings", "")).await;

        let is_list = |uri: &str| uri.contains("/memberclusters?") && !uri.contains("watch=true");
        for (first_page, second_page) in [
            (Action::Answer(500), Action::Pass),
            (Action::Answer(403), Action::Pass),
            (Action::ShortPages, Action::Answer(500)),
        ] {
            let lists = hub.seen(|seen| is_list(&seen.uri)).len();
            hub.set(move |seen| match () {
                () if !seen.uri.contains("/memberclusters?") => Action::Pass,
                () if !is_list(&seen.uri) => Action::Answer(410),
                () if seen.uri.contains("continue=&") => first_page,
                () => second_page,
            });
            hub.until_seen(lists + 3, |seen| is_list(&seen.uri)).await;
        }
        hub.until_seen(1, |seen| is_list(&seen.uri) && !seen.uri.contains("continue=&")).await;
        let live = stage.until_verdict(&object, "Unknown/HubReadFailed").await;
        assert_contains(&condition(&live, "Ready")["message"], "cannot list and watch MemberClusters on the hub");

        // The operator cannot see this label, so by what it last read the new selector leaves c out.
        for name in members {
            stage.hub().patch(&stage.member(name), json!({"metadata": {"labels": {"env": "prod"}}})).await;
        }
        let placement = json!({"all": null, "selector": {"matchLabels": {"env": "prod"}}});
        stage.edit(&object, json!({"placement": placement})).await;
        assert_eq!(stage.until_verdict(&object, "Unknown/HubReadFailed").await["status"]["evictions"], Value::Null);
        operator.idle_a_while("a").await;

        operator.end(Signal::KILL).await;
        let _operator = start("");
        let late = stage.federate("late", spec(&["a"], [config_map("late", "1")])).await;
        stage.until_verdict(&late, "Unknown/HubReadFailed").await;
        hub.heal();
        stage.until_ready(&late).await;
        stage.until_ready(&object).await;
        assert_eq!((stage.on("c").get(&before).await, stage.deletes(&members).await), (before, vec![0; 3]));
    });
}

#[test]
fn restarts_with_a_slow_list_prune_nothing() {
    run(async {
        let stage = Stage::own(&["hub", "a"]).await;
        stage.join("a").await;
        let (a, (hub, start)) = (stage.on("a"), stage.operator_behind_relay().await);
        let operator = start("log.level = 'warn'");
        let place = async |n| {
            let spec = json!({"placement": {"all": true}, "manifests": [config_map(&format!("n{n}"), "1")]});
            stage.until_ready(&stage.federate(&format!("n{n}"), spec).await).await;
        };
        stream::iter(0..200).for_each_concurrent(8, place).await;
        operator.end(Signal::KILL).await;
        let copies = async || {
            a.cluster.get(&format!("/api/v1/namespaces/{}/configmaps", stage.namespace)).await.unwrap()["items"].take()
        };
        let before = (copies().await, a.writes().await);

        for slow in ["/memberclusters?", "/federatedobjects?", "/clusterfederatedobjects?", "/secrets/"]
            .into_iter()
            .cycle()
            .take(20)
        {
            let asked = hub.seen(|seen| seen.uri.contains(slow)).len();
            hub.on(move |seen| seen.uri.contains(slow), Action::Hold);
            let operator = start("log.level = 'warn'");
            hub.until_seen(asked + 1, |seen| seen.uri.contains(slow)).await;
            operator.until_metric(r#"messages_total{actor="supervisor""#, |handled| handled >= 3.0).await;
            hub.heal();
            hub.release();
            operator.until_metric("dispatches_total", |passes| passes >= 200.0).await;
        }
        assert_eq!((copies().await, a.writes().await), before);
    });
}

#[test]
fn members_cut_off_together_keep_their_copies_and_get_the_newest_revision() {
    run(async {
        let stage = Stage::own_hub().await;
        let relays = [stage.join_behind_relay("a").await, stage.join_behind_relay("b").await];
        let _operator = stage.operator("");
        let object = stage
            .federate("web", json!({"placement": {"all": true}, "manifests": [config_map("settings", "1")]}))
            .await;
        stage.hub().until(&object, |live| live["status"]["summary"]["available"] == 2).await;
        let before = stage.on("b").get(&config_map("settings", "")).await;
        relays.iter().for_each(|relay| relay.set(|_| Action::Hang));
        stage.hub().until(&object, |live| live["status"]["summary"]["unreachable"] == 2).await;
        for value in ["2", "3"] {
            stage.edit(&object, json!({"overrides": [{"clusters": ["b"], "merge": {"data": {"key": value}}}]})).await;
            assert_eq!(stage.until_verdict(&object, "Unknown/Unreachable").await["status"]["summary"]["selected"], 2);
        }
        let writes = stage.on("b").audited().len();
        relays.iter().for_each(Relay::heal);
        assert_eq!(uid(&stage.on("b").until_holds(&config_map("settings", "3")).await), uid(&before));
        stage.until_ready(&object).await;
        assert_eq!((stage.on("b").audited().len(), stage.on("a").deleted().len()), (writes + 1, 0));
    });
}

#[test]
fn a_hub_restored_from_git_takes_its_copies_back_without_a_write() {
    run(async {
        // `strays` lists every kind, and on a shared member other tests add and delete CRDs.
        let old = Stage::own_with(&["hub", "a"], Controllers::Running).await;
        let (a, id) = (old.on("a"), format!("hub.id = '{}'", old.namespace));
        old.join("a").await;
        let operator = old.operator(&id);
        let claim = resource(
            "v1",
            "PersistentVolumeClaim",
            "data",
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
        );
        let backup = old.federate("web", spec(&["a"], [deployment("web", "app")])).await;
        old.until_ready(&backup).await;
        old.edit(&backup, json!({"manifests": [deployment("web", "app"), claim.clone()]})).await;
        old.until_ready(&old.federate("newer", spec(&["a"], [config_map("newer", "1")])).await).await;
        a.until(&claim, |live| !live.is_null()).await;
        operator.end(Signal::TERM).await;
        let (before, writes) = (a.get(&deployment("web", "")).await, a.audited());

        // The object arrives before its member.
        let new = Stage::own_hub().await;
        let operator = new.operator(&id);
        new.hub().apply(&a.namespace()).await;
        new.hub().apply(&backup).await;
        new.until_verdict(&backup, "False/ClusterNotFound").await;
        new.register("a", &a.cluster.kubeconfig()).await;
        assert_eq!(names(&new.until_ready(&backup).await["status"]["inventory"]), ["web"]);
        operator.idle_a_while("a").await;
        assert_eq!((a.audited(), a.get(&before).await), (writes, before.clone()));

        assert_contains(new.fleetsync(&["strays"]).await.stderr, "--config");
        let settings = new.fleet().directory().join("restored.toml");
        std::fs::write(&settings, id).unwrap();
        let strays = new.fleetsync(&["strays", "--config", settings.to_str().unwrap()]).await;
        let rows: Vec<_> = strays.stdout.lines().skip(1).map(|row| row.split_whitespace().nth(1).unwrap()).collect();
        assert_eq!((rows, strays.success), (vec!["ConfigMap", "PersistentVolumeClaim"], true), "{strays:?}");

        new.remove(&backup).await;
        assert_eq!((a.get(&before).await, a.deleted()), (Value::Null, vec!["deployments/web".into()]));
    });
}

#[test]
fn a_hub_rolled_back_under_the_running_operator_deletes_nothing_and_reverts_only_when_approved() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("a").await;
        let (a, (hub, start)) = (stage.on("a"), stage.operator_behind_relay().await);
        let _operator = start("hub = {watch_timeout = '2s', timeout = '3s'}");
        let object = stage.federate("web", spec(&["a"], [config_map("settings", "1")])).await;
        stage.until_ready(&object).await;

        let snapshot = |folder: &std::path::Path| {
            signal(stage.fleet().etcd, Signal::STOP);
            let copied = std::process::Command::new("cp")
                .arg("-R")
                .arg(stage.fleet().directory().join("etcd"))
                .arg(folder)
                .status();
            signal(stage.fleet().etcd, Signal::CONT);
            assert!(copied?.success());
            Ok(())
        };
        let restored = Fleet::start_prepared(&PROGRAMS, &["hub"], Controllers::Absent, snapshot).await.unwrap();
        // Enough writes to put the operator's position well past the restored hub's.
        for n in 0..200 {
            stage.hub().apply(&config_map("filler", &n.to_string())).await;
        }
        stage.edit(&object, json!({"manifests": [config_map("settings", "2"), config_map("added", "1")]})).await;
        stage.until_ready(&object).await;
        stage.until_ready(&stage.federate("newer", spec(&["a"], [config_map("newer", "1")])).await).await;
        let before = a.get(&config_map("settings", "")).await;

        let restored = restored.cluster("hub").unwrap();
        hub.switch_to(&restored.client);
        let path = format!("/apis/fleetsync.dev/v1/namespaces/{}/federatedobjects/web", stage.namespace);
        let read = async || restored.get(&path).await.unwrap();
        let held = until("the hold", read, |live| verdict(live, "Stalled") == "True/MemberAhead").await;
        assert_eq!(a.get(&before).await, before);
        let command = entry(&held, "a")["message"].as_str().unwrap().split('`').nth(1).unwrap().to_owned();
        let kubeconfig = stage.save("restored.kubeconfig", restored.kubeconfig());
        let flags = ["--kubeconfig", kubeconfig.to_str().unwrap()];
        stage.fleetsync(&Vec::from_iter(command.split(' ').skip(1).chain(flags))).await.ok();
        assert_eq!(uid(&a.until_holds(&config_map("settings", "1")).await), uid(&before));
        restored.apply(&stage.object("web", spec(&["a"], [config_map("settings", "3")]))).await.unwrap();
        a.until_holds(&config_map("settings", "3")).await;
        assert_eq!(a.deleted().len(), 0);
        for stray in ["added", "newer"] {
            assert_eq!(a.get(&config_map(stray, "")).await["data"]["key"], "1");
        }
    });
}

#[test]
fn a_hub_that_is_its_own_member_can_be_removed_as_one() {
    run(async {
        let stage = Stage::own_hub().await;
        stage.join("hub").await;
        let _operator = stage.operator("");
        let object = stage.federate("web", spec(&["hub"], [config_map("settings", "1")])).await;
        stage.until_ready(&object).await;
        let copy = stage.hub().get(&config_map("settings", "")).await;
        stage.remove(&stage.member("hub")).await;
        stage.until_verdict(&object, "False/ClusterNotFound").await;
        stage.remove(&object).await;
        assert_eq!(stage.hub().get(&copy).await, copy);
    });
}
