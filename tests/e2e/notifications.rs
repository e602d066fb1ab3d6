//! Notifications, and the metrics of objects that are not well.

use std::sync::{Arc, Mutex};

use axum::{Json, Router, extract::Path, http::StatusCode, routing::post};

use crate::support::*;

#[test]
fn each_change_of_state_is_told_once_whatever_another_receiver_does() {
    run(async {
        let stage = Stage::own_hub().await;
        let (received, listener) =
            (Arc::new(Mutex::new(Vec::new())), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (base, all) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
        let receive = move |Path(name): Path<String>, Json(body): Json<Value>| async move {
            let mut all = all.lock().unwrap();
            let is_first = all.iter().all(|(earlier, _)| *earlier != name);
            all.push((name.clone(), body));
            match &*name {
                "hunter2" => StatusCode::GONE,
                "down" => StatusCode::SERVICE_UNAVAILABLE,
                "slack" if is_first => StatusCode::TOO_MANY_REQUESTS,
                _ => StatusCode::OK,
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/{name}", post(receive))).into_future());
        let settings = format!(
            "[notifications]
            all = {{url_file = '{}'}}
            chat = {{url = '{base}/slack', format = 'slack', reasons = ['Conflict']}}
            down = {{url = '{base}/down'}}
            gone = {{url = '{base}/hunter2'}}
            other = {{url = '{base}/other', namespaces = ['other']}}",
            stage.save("url", format!("{base}/all\r\n")).display()
        );
        let of = |name: &str| {
            Vec::from_iter(received.lock().unwrap().iter().filter(|it| it.0 == name).map(|it| it.1.clone()))
        };
        let nth = async |name: &str, index: usize| {
            until(name, async || of(name), |all| all.len() > index).await.remove(index)
        };

        let a = stage.join_behind_relay("a").await;
        let operator = stage.operator(&settings);
        let rollout = json!({"rollout": {"stages": [{"name": "prod", "approval": true}]}});
        let object = stage.federate("web", with(spec(&["a"], [config_map("settings", "1")]), rollout)).await;
        let waiting = nth("all", 0).await;
        assert_eq!((&waiting["reason"], &waiting["namespace"]), (&json!("AwaitingApproval"), &json!(stage.namespace)));
        assert!(!operator.log().contains("hunter2"));
        operator.end(Signal::TERM).await;
        let operator = stage.operator(&settings);
        operator.until_ready().await;
        stage.fleetsync(&Vec::from_iter(waiting["command"].as_str().unwrap().split(' ').skip(1))).await.ok();
        stage.until_ready(&object).await;
        assert_eq!(nth("all", 1).await["reason"], "RolloutComplete");

        stage.on("a").apply(&config_map("taken", "theirs")).await;
        stage.federate("late", spec(&["a"], [config_map("taken", "ours")])).await;
        let stalled = nth("all", 2).await;
        assert_eq!((&stalled["reason"], &stalled["cause"]), (&json!("Stalled"), &json!("Conflict")));
        assert_contains(
            &nth("slack", 1).await["text"],
            &format!("`fleetsync why FederatedObject/{}/late --cluster a`", stage.namespace),
        );
        for metric in ["objects_stalled", "objects_not_ready"] {
            assert_eq!(
                operator.metric(&format!(r#"{metric}{{namespace="{}",reason="Conflict"}}"#, stage.namespace)).await,
                1.0
            );
        }

        let about_a = async |reason: &str| {
            let count = async || {
                of("all").iter().filter(|it| it["reason"] == reason && it["subject"] == "MemberCluster/a").count()
            };
            until(reason, count, |count| *count == 1).await
        };
        a.set(|_| Action::Answer(503));
        about_a("MemberLost").await;
        a.heal();
        about_a("MemberBack").await;
        operator.until_metric(r#"notifications_total{receiver="gone",outcome="dropped""#, |count| count > 0.0).await;
        assert!(!operator.log().contains("hunter2") && of("other").is_empty());
    });
}
