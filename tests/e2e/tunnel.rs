//! Members that the hub cannot dial.

use std::{net::Ipv4Addr, path::Path};

use axum::http::Request;
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync::sandbox::{Controllers, Fleet, free_port};
use futures::future::join_all;
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    runtime::{Builder, Handle},
    sync::oneshot,
};

use crate::support::*;

const ELECTED: &str = "leader_election = {enabled = true, lease_duration = '10s'}\n";

fn relay(stage: &Stage, arguments: &[String], cluster: &str) -> RelayProcess {
    RelayProcess::start(stage.fleet(), arguments, &stage.on(cluster).cluster.kubeconfig(), None)
}

fn ready_message(live: &Value) -> &str {
    condition(live, "Ready")["message"].as_str().unwrap_or_default()
}

/// Runs a member and its relay on this thread's new network, whose one way out leads to `hub`. Gives its copy of `path`.
async fn behind_nat(
    hub: (Handle, u16),
    arguments: Vec<String>,
    started: oneshot::Sender<Value>,
    path: oneshot::Receiver<String>,
) -> Value {
    let (fleet, (outside, port)) = (Fleet::start(&PROGRAMS, &["edge"], Controllers::Absent).await.unwrap(), hub);
    let (edge, way_out) =
        (fleet.cluster("edge").unwrap(), TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.unwrap());
    tokio::spawn(async move {
        while let Ok((mut inside, _)) = way_out.accept().await {
            outside.spawn(async move {
                tokio::io::copy_bidirectional(&mut inside, &mut TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?)
                    .await
            });
        }
    });
    let _relay = RelayProcess::start(&fleet, &arguments, &edge.kubeconfig(), None);
    started.send(edge.kubeconfig()).unwrap();
    edge.get(&path.await.unwrap()).await.unwrap()
}

#[test]
fn a_member_on_a_network_that_takes_no_connection_gets_its_copies() {
    const INSIDE: &str = "FLEETSYNC_IN_USER_NAMESPACE";
    let ip = tool("ip");
    run(async {
        // Making a network takes a right that anyone has in a user namespace.
        if std::env::var_os(INSIDE).is_none() {
            let mut again = Command::new("unshare");
            again.args(["--user", "--map-root-user"]).arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
            return assert_contains(output(again.arg("a_member_on_a_network_that_takes")).await.ok(), " 1 passed");
        }
        let stage = Stage::alone(&["hub"]).await;
        let listener = TunnelListener::new(stage.fleet());
        let _operator = stage.operator(&listener.settings);
        let arguments = listener.arguments(listener.port, "edge", &stage.register_tunnel("edge", "secret").await);
        let (hub, (started, kubeconfig), (read, path)) =
            ((Handle::current(), listener.port), oneshot::channel(), oneshot::channel());
        let member = std::thread::spawn(move || {
            #[expect(deprecated, reason = "it is unsafe only for the table of open files, which stays shared")]
            rustix::thread::unshare(rustix::thread::UnshareFlags::NEWNET).unwrap();
            assert!(std::process::Command::new(ip).args(["link", "set", "lo", "up"]).status().unwrap().success());
            Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
                .block_on(behind_nat(hub, arguments, started, path))
        });
        stage.register("dialled", &kubeconfig.await.unwrap()).await;
        stage.hub().until(&stage.member("dialled"), |live| verdict(live, "Ready").starts_with("False")).await;
        stage.until_ready(&stage.federate("web", spec(&["edge"], [config_map("web", "1")])).await).await;
        read.send(format!("/api/v1/namespaces/{}/configmaps/web", stage.namespace)).unwrap();
        assert_eq!(member.join().unwrap()["data"]["key"], "1");
    });
}

/// Does what a kubelet does with the Secret's volume.
async fn mount(member: &Stage, secret: &Value, folder: &Path) {
    for (key, data) in member.on("a").get(secret).await["data"].as_object().unwrap() {
        std::fs::write(folder.join("new"), BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
        std::fs::rename(folder.join("new"), folder.join(key)).unwrap();
    }
}

#[test]
fn a_printed_manifest_joins_a_member_through_a_proxy_and_its_token_rotates_with_no_gap() {
    run(async {
        let (stage, proxy, volume) = (Stage::own_hub().await, Proxy::start().await, tempfile::tempdir().unwrap());
        let (a, listener) = (stage.on("a"), TunnelListener::new(stage.fleet()));
        let operator = stage.operator(&listener.settings);
        operator.until_ready().await;
        let (url, ca) =
            (format!("--tunnel=wss://127.0.0.1:{}/under/a/path", listener.port), listener.ca.to_str().unwrap());
        let join = ["join", "a", &url, "--hub-ca", ca, "--relay-image=relay"];
        assert_contains(
            stage.fleetsync(&["join", "a", "--tunnel=https://hub", "--print"]).await.refused(),
            "wss://HOST",
        );
        let printed = stage.fleetsync(&[&join[..], &["--print"]].concat()).await.ok();
        let admin = stage.save("a.kubeconfig", a.cluster.kubeconfig()).display().to_string();
        let file = stage.save("edge.yaml", &printed).display().to_string();
        stage.kubectl(&["apply", "--kubeconfig", &admin, "-f", &file]).await.ok();
        let [.., secret, deployment] = &serde_saphyr::from_multiple::<Value>(&printed).unwrap()[..] else { panic!() };

        let pod = &deployment["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["command"], json!(["fleetsync-relay"]));
        let arguments =
            pod["containers"][0]["args"].to_string().replace("/etc/fleetsync-relay", volume.path().to_str().unwrap());
        let account = stage.kubeconfig_as("a", "fleetsync-access", pod["serviceAccountName"].as_str().unwrap()).await;
        mount(&stage, secret, volume.path()).await;
        let arguments: Vec<String> = serde_json::from_str(&arguments).unwrap();
        let start =
            |arguments| RelayProcess::start(stage.fleet(), arguments, &account, Some(proxy.address.to_string()));
        let replicas = [start(&arguments), start(&arguments)];
        let with_access = ["--member-context=a", "--member-kubeconfig", &admin];
        let installed = a.get(deployment).await;
        assert_contains(stage.fleetsync(&[&join[..3], &with_access].concat()).await.ok(), "a has joined");
        assert_eq!(a.get(deployment).await["spec"], installed["spec"]);
        let joined = stage.hub().get(&stage.member("a")).await;

        let web = stage.federate("plain", spec(&["a"], [config_map("plain", "1")])).await;
        stage.until_ready(&web).await;
        a.delete(&config_map("plain", "")).await;
        a.until_holds(&config_map("plain", "1")).await;
        crate::charts::whole_life(&stage).await;
        let as_nobody =
            with(spec(&["a"], [config_map("denied", "1")]), json!({"apply": {"serviceAccountName": "nobody"}}));
        let denied = stage.until_verdict(&stage.federate("denied", as_nobody).await, "False/ApplyRejected").await;
        assert_contains(ready_message(&denied), &format!("{}:nobody", stage.namespace));
        assert!(proxy.tunnels() >= 2 && replicas.iter().all(|replica| replica.log().matches("connected").count() == 1));

        let old_token = stage.save("old.token", std::fs::read_to_string(volume.path().join("token")).unwrap());
        assert_contains(stage.fleetsync(&["rotate", "a", "--timeout=1s"]).await.refused(), "both tokens stay valid");
        a.until(secret, |live| live["data"]["token"] != secret["data"]["token"]).await;
        mount(&stage, secret, volume.path()).await;
        assert_contains(stage.fleetsync(&["rotate", "--all"]).await.ok(), "the old one is revoked");
        let outdated = listener.arguments(listener.port, "a", &old_token);
        start(&outdated).until_logged("HTTP 401", 1).await;
        stage.edit(&web, spec(&["a"], [config_map("plain", "2")])).await;
        stage.until_ready(&web).await;
        assert_eq!(
            condition(&stage.hub().get(&stage.member("a")).await, "Ready")["lastTransitionTime"],
            condition(&joined, "Ready")["lastTransitionTime"]
        );

        stage.fleetsync(&[&["leave", "a"], &with_access[..]].concat()).await.ok();
        assert_eq!([a.get(deployment).await, a.get(secret).await], [Value::Null, Value::Null]);
        replicas[0].until_logged("HTTP 401", 1).await;
    });
}

#[test]
fn a_relay_finds_each_shards_leader_behind_one_service_and_follows_a_change_of_leader() {
    run(async {
        let stage = Stage::own_hub().await;
        let listeners = [(); 3].map(|()| TunnelListener::new(stage.fleet()));
        let start = |index: usize, shard| {
            stage.operator(&format!("{}{ELECTED}hub.shard = '{shard}'", listeners[index].settings))
        };
        let service = Balancer::to(&listeners.each_ref().map(|listener| listener.port)).await;
        let leader = start(0, "");
        leader.until_leading().await;
        let standby = start(1, "");
        let relay =
            relay(&stage, &listeners[0].arguments(service.port, "a", &stage.register_tunnel("a", "secret").await), "a");
        let web = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        stage.until_ready(&web).await;
        let member = stage.until_verdict(&stage.member("a"), "True/Connected").await;

        let _east = start(2, "east");
        let label = json!({"metadata": {"labels": {"fleetsync.dev/shard": "east"}}});
        let eastern = with(stage.object("east", spec(&["a"], [config_map("east", "1")])), label);
        stage.hub().create(&eastern).await;
        stage.until_ready(&eastern).await;
        leader.end(Signal::TERM).await;
        stage.edit(&web, spec(&["a"], [config_map("web", "2")])).await;
        stage.until_ready(&web).await;
        assert_eq!((standby.metric("leader").await, relay.log().matches("connected").count()), (1.0, 3));
        assert_eq!(stage.hub().get(&member).await["status"], member["status"]);
    });
}

#[test]
fn a_half_open_tunnel_makes_its_member_unreachable_until_the_relay_has_dialled_again() {
    run(async {
        let stage = Stage::own_hub().await;
        let listener = TunnelListener::new(stage.fleet());
        // So that no probe's timeout can notice it in the tunnel's place.
        let _operator = stage.operator(&format!("{}health.interval = '1h'", listener.settings));
        let nat = Balancer::to(&[listener.port]).await;
        let _relay =
            relay(&stage, &listener.arguments(nat.port, "a", &stage.register_tunnel("a", "secret").await), "a");
        let web = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        stage.until_ready(&web).await;
        nat.freeze(true);
        assert_contains(
            ready_message(&stage.until_verdict(&stage.member("a"), "False/Unreachable").await),
            "no tunnel since 20",
        );
        stage.on("a").delete(&config_map("web", "")).await;
        nat.freeze(false);
        stage.on("a").until_holds(&config_map("web", "1")).await;
        stage.until_ready(&web).await;
    });
}

/// The status with which a listener without TLS answers a relay's first request.
async fn dial(port: u16, member: &str, token: &str) -> u16 {
    let upgrade = [("connection", "Upgrade"), ("upgrade", "websocket"), ("sec-websocket-version", "13")];
    let request = upgrade.iter().fold(Request::get("/"), |request, (name, value)| request.header(*name, *value));
    let request = request.header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==").header("fleetsync-member", member);
    fetch(port, request.header("authorization", format!("Bearer {token}")), "").await.0
}

#[test]
fn a_wrong_revoked_or_flooding_relay_gains_nothing_and_keeps_no_other_out() {
    run(async {
        let (stage, port) = (Stage::own_hub().await, free_port().unwrap());
        let operator = stage.operator(&format!("tunnel.address = '127.0.0.1:{port}'"));
        let (mut ingress, ca) = Tls::bind("127.0.0.1").await;
        let front = axum::serve::Listener::local_addr(&ingress).unwrap().port();
        let _ingress = tokio::task::JoinSet::from_iter([async move {
            loop {
                let (mut outer, _) = axum::serve::Listener::accept(&mut ingress).await;
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(
                        &mut outer,
                        &mut TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?,
                    )
                    .await
                });
            }
        }]);
        let ca = stage.save("ingress.crt", String::from_utf8(BASE64_STANDARD.decode(ca).unwrap()).unwrap());
        let listener = TunnelListener { port: front, ca, settings: String::new() };
        let [of_a, of_b] = [stage.register_tunnel("a", "of-a").await, stage.register_tunnel("b", "of-b").await];
        relay(&stage, &listener.arguments(front, "a", &of_b), "b").until_logged("HTTP 401", 1).await;

        let _silent = join_all((0..200).map(|_| TcpStream::connect((Ipv4Addr::LOCALHOST, port)))).await;
        until("b to be let in", async || dial(port, "b", "of-b").await, |&code| code != 401).await;
        until(
            "b to be slowed",
            async || join_all((0..20).map(|_| dial(port, "b", "of-b"))).await,
            |codes| codes.contains(&429),
        )
        .await;
        assert_eq!(join_all((0..100).map(|_| dial(port, "a", "guess"))).await, [401; 100]);
        assert_eq!(fetch(port, Request::get("/healthz"), "").await.0, 200);
        let right = relay(&stage, &listener.arguments(front, "a", &of_a), "a");
        let web = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        stage.until_ready(&web).await;
        assert!(!right.log().contains("HTTP 429"), "{}", right.log());

        // The same manifest, applied to a second cluster.
        let twin = relay(&stage, &listener.arguments(front, "a", &of_a), "c");
        twin.until_logged("connected", 1).await;
        operator.idle_a_while("a").await;
        stage.edit(&web, spec(&["a"], [config_map("web", "2")])).await;
        stage.on("a").until_holds(&config_map("web", "2")).await;
        drop(right);
        stage.until_verdict(&stage.member("a"), "False/IdentityChanged").await;
        assert_eq!(stage.on("c").get(&config_map("web", "")).await, Value::Null);

        stage.kubectl(&["delete", "secret/a", "-n=fleetsync-system"]).await.ok();
        twin.until_logged("HTTP 401", 1).await;
        stage.until_verdict(&stage.member("a"), "False/CredentialsInvalid").await;
    });
}
