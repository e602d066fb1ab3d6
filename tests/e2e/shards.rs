//! Several operators on one hub, each with the objects of its label.

use crate::support::*;

fn shard(name: &str) -> String {
    format!("hub.shard = '{name}'\nleader_election = {{enabled = true, lease_duration = '10s'}}")
}

async fn relabel(stage: &Stage, object: &Value, shard: Option<&str>) {
    stage.hub().patch(object, json!({"metadata": {"labels": {"fleetsync.dev/shard": shard}}})).await;
}

async fn until_with(stage: &Stage, object: &Value, shard: Option<&str>) {
    stage.hub().until(object, |live| live["status"]["shard"] == json!(shard)).await;
}

async fn member_writes(operator: &Operator) -> f64 {
    operator.metric(r#"member_requests_total{cluster="a",verb="write""#).await
}

#[test]
fn an_object_moves_between_two_processes_and_no_copy_is_touched() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, (relay, behind_relay)) = (stage.hub(), stage.on("a"), stage.operator_behind_relay().await);
        a.create_namespace().await;
        stage.register_with("a", &a.cluster.kubeconfig(), json!({"onLeave": "Delete"})).await;
        let east = behind_relay(&shard("east"));
        east.until_leading().await;
        let label = json!({"metadata": {"labels": {"fleetsync.dev/shard": "east"}}});
        let first = with(stage.object("first", spec(&["a"], [config_map("first", "1")])), label);
        hub.create(&first).await;
        // The main shard alone decides which cluster a member is.
        east.idle_a_while("a").await;
        assert_eq!(
            (verdict(&hub.get(&stage.member("a")).await, "Ready"), member_writes(&east).await),
            (String::new(), 0.0)
        );

        let main = stage.operator(&shard(""));
        let web = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        for object in [&first, &web] {
            stage.until_ready(object).await;
        }
        assert_eq!((member_writes(&main).await, member_writes(&east).await), (1.0, 1.0));
        let before = a.audited();
        relabel(&stage, &web, Some("east")).await;
        until_with(&stage, &web, Some("east")).await;
        east.until_metric(r#"actors{actor="object""#, |actors| actors == 2.0).await;
        main.until_metric(r#"actors{actor="object""#, |actors| actors == 0.0).await;
        east.idle_a_while("a").await;
        assert_eq!(a.audited(), before);
        // It knew the copy only by name, and has to see its drift now.
        a.patch(&config_map("web", ""), config_map("web", "drifted")).await;
        a.until_holds(&config_map("web", "1")).await;
        stage.edit(&web, spec(&["a"], [config_map("web", "2")])).await;
        stage.until_ready(&web).await;
        assert_eq!((member_writes(&main).await, member_writes(&east).await), (1.0, 3.0));

        // A shard that leads and has not let go may still repair the copies, so nobody else may remove them.
        relay.on(|seen| seen.is_write() && seen.uri.contains("federatedobjects"), Action::Answer(500));
        relabel(&stage, &web, None).await;
        hub.delete(&web).await;
        main.idle_a_while("a").await;
        assert_eq!((member_writes(&main).await, a.deleted().len()), (1.0, 0));
        relay.heal();
        hub.until_gone(&web).await;
        assert_eq!(a.deleted(), ["configmaps/web"]);
        assert_eq!(relay.seen(|seen| seen.is_write() && seen.uri.contains("memberclusters")).len(), 0);

        // A member that the main shard refuses is not waited for in silence.
        stage.register("twin", &a.cluster.kubeconfig()).await;
        stage.edit(&first, spec(&["a", "twin"], [config_map("first", "1")])).await;
        hub.until(&first, |live| entry(live, "twin")["message"].to_string().contains("DuplicateCluster")).await;

        // A resource is handed to an object of another shard, and not deleted.
        let heir = stage.federate("heir", spec(&["a"], [config_map("first", "1")])).await;
        stage.until_ready(&heir).await;
        stage.edit(&first, spec(&["a"], [config_map("second", "1")])).await;
        stage.until_ready(&first).await;
        assert_eq!(a.deleted(), ["configmaps/web"]);

        // A leaving member waits for the copies of a shard that is down, until its objects are taken from it.
        east.end(Signal::KILL).await;
        hub.delete(&stage.member("a")).await;
        let warning = async || stage.fleetsync(&["status", "-A"]).await.stderr;
        until("a warning", warning, |text| text.contains(r#"the Lease of the shard "east""#)).await;
        hub.until(&heir, |live| live["status"]["clusters"].is_null()).await;
        main.idle_a_while("a").await;
        assert!(!hub.get(&stage.member("a")).await.is_null() && !a.get(&config_map("second", "")).await.is_null());
        relabel(&stage, &first, None).await;
        hub.until_gone(&stage.member("a")).await;
        assert_eq!(a.get(&config_map("second", "")).await, Value::Null);
    });
}
