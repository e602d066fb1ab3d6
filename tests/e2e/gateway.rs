//! The gateway, behind a real API server's aggregation.

use std::process::Stdio;

use axum::{http::Request, serve::Listener};
use fleetsync::sandbox::free_port;
use futures::{SinkExt, StreamExt};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    task::JoinSet,
};
use tokio_tungstenite::tungstenite::{Message, handshake::server};

use crate::support::*;

const API: &str = "/apis/gateway.fleetsync.dev/v1";
const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

fn gateway_at(port: u16) -> String {
    format!("gateway.address = '127.0.0.1:{port}'\n")
}

async fn until_served(stage: &Stage) {
    until("the gateway", async || stage.hub().cluster.serves_gateway().await, |&is_served| is_served).await;
}

/// An operator whose gateway the hub passes requests on to, and its port.
async fn with_gateway(stage: &Stage, settings: &str) -> (Operator, u16) {
    let port = free_port().unwrap();
    stage.hub().cluster.route_gateway_to(port).await.unwrap();
    let operator = stage.operator(&(gateway_at(port) + settings));
    until_served(stage).await;
    (operator, port)
}

/// A kubeconfig for the hub, of an account that has these rights, in the test's namespace or everywhere.
async fn user(stage: &Stage, name: &str, rules: Value, namespace: Option<&str>) -> String {
    stage.hub().apply(&resource("v1", "ServiceAccount", name, json!({}))).await;
    stage.hub().apply(&resource("rbac.authorization.k8s.io/v1", "ClusterRole", name, json!({"rules": rules}))).await;
    stage.hub().grant(&format!("system:serviceaccount:{}:{name}", stage.namespace), name, namespace).await;
    format!("--kubeconfig={}", stage.save(name, stage.kubeconfig_as("hub", &stage.namespace, name).await).display())
}

fn may_proxy(member: &str, verbs: &[&str]) -> Value {
    json!([{"apiGroups": ["gateway.fleetsync.dev"], "resources": ["memberclusters/proxy"], "resourceNames": [member], "verbs": verbs}])
}

async fn through_gateway(stage: &Stage, member: &str, hub: &[&str]) -> String {
    let printed = stage.fleetsync(&[&["kubeconfig", member], hub].concat()).await.ok();
    format!("--kubeconfig={}", stage.save(&format!("{member}-{}", free_port().unwrap()), printed).display())
}

async fn client(kubeconfig: Value) -> kube::Client {
    let config =
        kube::Config::from_custom_kubeconfig(serde_json::from_value(kubeconfig).unwrap(), &Default::default()).await;
    let mut config = config.unwrap();
    (config.proxy_url, config.default_retry) = (None, false);
    config.try_into().unwrap()
}

#[test]
fn the_hub_decides_who_passes_and_the_member_what_they_may_do() {
    run(async {
        let stage = Stage::own_hub().await;
        let (hub, a, namespace) = (stage.hub(), stage.on("a"), stage.namespace.as_str());
        assert_contains(stage.fleetsync(&["kubeconfig", "a"]).await.refused(), "gateway is off");
        let (_operator, port) = with_gateway(&stage, "").await;
        for name in ["a", "b"] {
            stage.join(name).await;
            stage.until_verdict(&stage.member(name), "True/Connected").await;
        }
        a.create_namespace().await;
        let (reader, writer) = (
            user(&stage, "reader", may_proxy("a", &["get"]), None).await,
            user(&stage, "writer", may_proxy("a", &["get", "create"]), None).await,
        );
        let on_member = |name| format!("fleetsync:system:serviceaccount:{namespace}:{name}");
        let kubectl = async |who: &str, member, command: &str| {
            let kubeconfig = through_gateway(&stage, member, &[who]).await;
            stage.kubectl(&[&[&kubeconfig, "-n", namespace], &Vec::from_iter(command.split(' '))[..]].concat()).await
        };
        assert_contains(kubectl(&writer, "a", "get configmaps").await.refused(), &on_member("writer"));
        a.grant(&on_member("writer"), "edit", Some(namespace)).await;
        a.grant(&format!("fleetsync:system:serviceaccount:{namespace}:reader"), "admin", Some(namespace)).await;
        until("the grant", async || kubectl(&writer, "a", "create configmap made").await, |made| made.success).await;
        assert_contains(kubectl(&reader, "a", "get configmaps").await.ok(), "made");
        assert_contains(kubectl(&reader, "a", "create configmap more").await.refused(), "memberclusters/proxy");
        assert_contains(
            stage.fleetsync(&["get", "cm", "--cluster=b", &writer]).await.refused(),
            "memberclusters/proxy",
        );
        let named = stage.fleetsync(&["get", "cm/made", "--cluster=a", "-n", namespace, "-o=name", &reader]).await;
        assert_eq!(named.ok(), "a         configmap/made\n");

        let writer = client(stage.kubeconfig_as("hub", namespace, "writer").await).await;
        let who_am_i = async |client: &kube::Client, path: &str, headers: &[(&str, &str)]| {
            let request = Request::post(format!("{API}{path}{WHO_AM_I}")).header("content-type", "application/json");
            let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            let answer = client.request::<Value>(request.body(b"{}".into()).unwrap()).await;
            answer.map(|review| review["status"]["userInfo"].clone()).ok()
        };
        let forged = [("x-remote-user", "admin"), ("x-remote-group", "system:masters"), ("x-remote-extra-a", "b")];
        let found = who_am_i(&writer, "/memberclusters/a/proxy", &forged).await.unwrap();
        assert_eq!(Some(&found), who_am_i(&writer, "/memberclusters/a/proxy", &[]).await.as_ref());
        assert!(found["username"] == on_member("writer") && !found.to_string().contains("masters"), "{found}");
        assert_eq!(who_am_i(&writer, "/memberclusters/a/proxy", &[("impersonate-user", "admin")]).await, None);
        for path in [
            "/memberclusters/a/proxy/../../b/proxy",
            "/memberclusters/a/proxy/%2e%2e/%2e%2e/b/proxy",
            "/memberclusters/a%2F..%2Fb/proxy",
        ] {
            assert_eq!(who_am_i(&writer, path, &[]).await, None, "{path}");
        }
        let audited = format!(r#""impersonatedUser":{{"username":"{}""#, on_member("writer"));
        let is_audited = async || std::fs::read_to_string(a.folder.join("a.audit")).unwrap().contains(&audited);
        until("the member's audit log", is_audited, |&is_there| is_there).await;
        // Not even the hub's administrator is the member's.
        let admin = who_am_i(
            &hub.cluster.client,
            "/memberclusters/a/proxy",
            &[("impersonate-user", "root"), ("impersonate-group", "system:masters")],
        )
        .await;
        assert_eq!(
            admin.unwrap()["groups"],
            json!(["fleetsync:system:masters", "fleetsync:system:authenticated", "system:authenticated"])
        );

        // Straight to the gateway, past the hub.
        for (name, is_believed) in [(None, false), (Some("admin"), false), (Some("front-proxy-client"), true)] {
            let mut kubeconfig = hub.cluster.kubeconfig();
            kubeconfig["clusters"][0]["cluster"] =
                json!({"server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true});
            if let Some([certificate, key]) = name.map(|name| hub.cluster.admin.client_certificate(name).unwrap()) {
                let [certificate, key] = [certificate, key].map(|pem| k8s_openapi::ByteString(pem.into()));
                kubeconfig["users"][0]["user"] =
                    json!({"client-certificate-data": certificate, "client-key-data": key});
            }
            let answer = who_am_i(&client(kubeconfig).await, "/memberclusters/a/proxy", &forged).await;
            assert_eq!(answer.is_some(), is_believed, "{name:?}");
        }
    });
}

/// A node whose kubelet answers `exec` by sending its standard input back, and the pod `shell` on it.
async fn echoing_pod(member: &Server<'_>) -> JoinSet<()> {
    let (mut listener, _) = Tls::bind("127.0.0.1").await;
    let endpoint = json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});
    let status = json!({"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": endpoint});
    member.cluster.apply(&resource("v1", "Node", member.namespace, json!({"status": status}))).await.unwrap();
    member.until(&resource("v1", "ServiceAccount", "default", json!({})), |live| !live.is_null()).await;
    let spec = json!({"nodeName": member.namespace, "containers": [{"name": "app", "image": "app"}]});
    member.apply(&resource("v1", "Pod", "shell", json!({"spec": spec}))).await;
    JoinSet::from_iter([async move {
        let agree = |_: &server::Request, mut response: server::Response| {
            response.headers_mut().insert("sec-websocket-protocol", "v5.channel.k8s.io".parse().unwrap());
            Ok(response)
        };
        loop {
            let mut socket = tokio_tungstenite::accept_hdr_async(listener.accept().await.0, agree).await.unwrap();
            // The first byte is the channel: 0 is standard input, 1 the output, 3 the outcome, and 255 ends one.
            while let [0, input @ ..] = &socket.next().await.unwrap().unwrap().into_data()[..] {
                socket.send(Message::binary([&[1], input].concat())).await.unwrap();
            }
            socket.send(Message::binary(&b"\x03{\"status\": \"Success\"}"[..])).await.unwrap();
            let normal = tokio_tungstenite::tungstenite::protocol::CloseFrame { code: 1000.into(), reason: "".into() };
            socket.close(Some(normal)).await.unwrap();
        }
    }])
}

#[test]
fn kubectl_follows_logs_and_runs_exec_by_a_standby_and_by_a_tunnel() {
    run(async {
        let stage = Stage::own_with(&["hub", "a", "b"], fleetsync::sandbox::Controllers::Running).await;
        let (namespace, listener) = (stage.namespace.as_str(), TunnelListener::new(stage.fleet()));
        let elected = "leader_election = {enabled = true, lease_duration = '5m'}\n";
        let leader = stage.operator(&format!("{}{elected}{}", gateway_at(free_port().unwrap()), listener.settings));
        leader.until_leading().await;
        let _standby = with_gateway(&stage, elected).await;
        stage.join("a").await;
        let arguments = listener.arguments(listener.port, "b", &stage.register_tunnel("b", "secret").await);
        let _relay = RelayProcess::start(stage.fleet(), &arguments, &stage.on("b").cluster.kubeconfig(), None);
        let web = stage.federate("web", spec(&["a", "b"], [deployment("web", "app")])).await;
        stage.until_ready(&web).await;

        for name in ["a", "b"] {
            let (member, kubeconfig) = (stage.on(name), through_gateway(&stage, name, &[]).await);
            member.cluster.admit_hub_administrators().await.unwrap();
            let _kubelet = echoing_pod(&member).await;
            let kubectl = |arguments: &[&str]| {
                let mut kubectl = Command::new(&PROGRAMS.kubectl);
                kubectl
                    .env_clear()
                    .env("KUBECACHEDIR", member.folder.join("cache"))
                    .args([&kubeconfig, "-n", namespace])
                    .args(arguments);
                kubectl
            };
            let mut following =
                kubectl(&["logs", "-f", "deploy/web"]).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
            let mut lines = BufReader::new(following.stdout.take().unwrap()).lines();
            while !lines.next_line().await.unwrap().unwrap().contains("still running") {}
            let input = "0123456789".repeat(50_000);
            let file = std::fs::File::open(stage.save("input", &input)).unwrap();
            assert!(output(kubectl(&["exec", "-i", "shell", "--", "cat"]).stdin(file)).await.ok() == input);
        }
        // HTTP/2 drops the headers that `Connection` names, which must not be those of the impersonation.
        user(&stage, "writer", may_proxy("b", &["create"]), None).await;
        let create = Request::post(format!("{API}/memberclusters/b/proxy/api/v1/namespaces/{namespace}/configmaps"));
        let create = create
            .header("connection", "upgrade, impersonate-user, impersonate-group")
            .header("content-type", "application/json");
        let writer = client(stage.kubeconfig_as("hub", namespace, "writer").await).await;
        let answer = writer.request_text(create.body(config_map("made", "1").to_string().into()).unwrap()).await;
        assert_contains(answer.unwrap_err(), &format!("fleetsync:system:serviceaccount:{namespace}:writer"));
        assert_eq!(stage.on("b").get(&config_map("made", "")).await, Value::Null);

        let reader = user(&stage, "reader", may_proxy("a", &["get"]), None).await;
        stage
            .on("a")
            .grant(&format!("fleetsync:system:serviceaccount:{namespace}:reader"), "admin", Some(namespace))
            .await;
        let reader = through_gateway(&stage, "a", &[&reader]).await;
        assert_contains(
            stage.kubectl(&[&reader, "-n", namespace, "exec", "shell", "--", "cat"]).await.refused(),
            "create",
        );

        let edited = with(web.clone(), json!({"spec": spec(&["a", "b"], [deployment("web", "next")])}));
        assert_contains(stage.fleetsync(&["diff", "-f", &stage.file(&[&edited])]).await.stdout, "on a, b:");
        assert_contains(stage.fleetsync(&["strays", "--cluster=b"]).await.ok(), "No strays");
        leader.end(Signal::TERM).await;
        let get = async || stage.fleetsync(&["get", "deploy", "-n", namespace, "--cluster=a"]).await;
        until_served(&stage).await;
        until("the new leader's gateway", get, |found| found.success).await;
    });
}

#[test]
fn a_tenant_previews_its_own_namespace_with_no_other_right() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, namespace) = (stage.on("a"), stage.namespace.as_str());
        let _operator = with_gateway(&stage, "tenancy = {enforce = true, trusted_namespaces = ['kube-public']}").await;
        stage.register_with("a", &a.cluster.kubeconfig(), json!({"allowedNamespaces": {"names": [namespace]}})).await;
        a.create_namespace().await;
        a.grant(&format!("system:serviceaccount:{namespace}:fleetsync"), "edit", Some(namespace)).await;
        let web = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        let theirs = with(config_map("theirs", "1"), json!({"metadata": {"namespace": namespace}}));
        let base = stage.federate_cluster_wide(spec(&["a"], [theirs])).await;
        let elsewhere = with(web.clone(), json!({"metadata": {"namespace": "default"}}));
        stage.hub().apply(&elsewhere).await;
        stage.until_ready(&web).await;
        let rules = json!([{"apiGroups": ["gateway.fleetsync.dev"], "resources": ["previews"], "verbs": ["create"]}]);
        let job = user(&stage, "job", rules, Some(namespace)).await;
        let diff = async |objects: &[&Value]| stage.fleetsync(&["diff", "-f", &stage.file(objects), &job]).await;

        assert_eq!(diff(&[&web]).await.ok(), "");
        let edited = diff(&[&stage.object("web", spec(&["a"], [config_map("web", "2")]))]).await;
        assert!(edited.code == Some(1) && edited.stdout.contains(r#"/data/key: "1" -> "2""#), "{edited:?}");
        let quota = resource("v1", "ResourceQuota", "mine", json!({}));
        assert_contains(
            diff(&[&stage.object("new", spec(&["a"], [quota]))]).await.stdout,
            &format!("{namespace}:fleetsync"),
        );
        let why = async |object: &str| stage.fleetsync(&["why", object, "-n", namespace, "--cluster=a", &job]).await;
        assert_contains(why("web").await.ok(), "by the member's own account: nothing");

        for foreign in [&elsewhere, &base] {
            assert_contains(diff(&[&web, foreign]).await.refused(), "is outside the namespaces of this preview");
        }
        assert_contains(why(&format!("cfo/{namespace}")).await.refused(), "no federated object is named");
        let question = json!({"spec": {"why": {"object": "fo/default/web", "cluster": "a", "namespace": "default"}}});
        let (path, file) = (format!("{API}/namespaces/{namespace}/previews"), stage.save("question", question));
        let answer = stage.kubectl(&["create", "--raw", &path, "-f", file.to_str().unwrap(), &job]).await;
        assert_contains(answer.ok(), "no federated object is named");
        assert_eq!(a.get(&config_map("web", "")).await["data"]["key"], "1");

        let chart = json!({"name": "web", "repository": "http://127.0.0.1:1", "chart": "app", "version": "1.0.0"});
        let charted = stage.object("charted", json!({"placement": {"clusters": ["a"]}, "charts": [chart]}));
        assert_contains(diff(&[&charted]).await.stdout, "charts.tenant_repositories");
        stage.hub().grant(&format!("system:serviceaccount:{namespace}:job"), "job", Some("kube-public")).await;
        let trusted = with(charted, json!({"metadata": {"namespace": "kube-public"}}));
        until("the grant", async || diff(&[&trusted]).await, |it| it.stderr.contains("needs the right to create"))
            .await;
        let huge = stage.object("huge", spec(&["a"], [config_map("huge", &",".repeat(200_000))]));
        assert_contains(diff(&[&huge]).await.refused(), "200000 values");
    });
}
