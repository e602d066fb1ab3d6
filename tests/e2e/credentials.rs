//! How the operator reaches a member, and as whom.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::support::*;

fn kubeconfig_with(server: Server<'_>, cluster: Value, user: Value) -> Value {
    let mut kubeconfig = server.cluster.kubeconfig();
    kubeconfig["clusters"][0]["cluster"] = with(kubeconfig["clusters"][0]["cluster"].take(), cluster);
    if !user.is_null() {
        kubeconfig["users"][0]["user"] = user;
    }
    kubeconfig
}

/// The credential of a new administrator of a, and the binding that makes it one.
async fn token(stage: &Stage, name: &str) -> (Value, Value) {
    let a = stage.on("a");
    a.create_namespace().await;
    a.apply(&resource("v1", "ServiceAccount", name, json!({}))).await;
    let binding = a.grant(&format!("system:serviceaccount:{}:{name}", stage.namespace), "cluster-admin", None).await;
    (stage.kubeconfig_as("a", &stage.namespace, name).await["users"][0]["user"].take(), binding)
}

async fn certificate(stage: &Stage, name: &str) -> (Value, Value) {
    let user = format!("{}-{name}", stage.namespace);
    let [certificate, key] =
        stage.on("a").cluster.admin.client_certificate(&user).unwrap().map(|pem| BASE64_STANDARD.encode(pem));
    (
        json!({"client-certificate-data": certificate, "client-key-data": key}),
        stage.on("a").grant(&user, "cluster-admin", None).await,
    )
}

async fn drift_is_repaired(stage: &Stage) {
    stage.on("a").patch(&config_map("web", ""), json!({"data": {"key": "drifted"}})).await;
    stage.on("a").until_holds(&config_map("web", "1")).await;
}

#[test]
fn a_changed_secret_is_used_at_once_and_each_failure_has_its_own_reason() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, member) = (stage.on("a"), stage.member("a"));
        // No timer can bring the news.
        let operator = stage.operator("health.interval = '1h'");
        let object = stage.federate("web", spec(&["a"], [config_map("web", "1")])).await;
        let rotate = async |cluster, user, expected: &str| {
            stage.register("a", &kubeconfig_with(a, cluster, user)).await;
            let version = stage.hub().cluster.get("/api/v1/namespaces/fleetsync-system/secrets/a").await.unwrap()["metadata"]["resourceVersion"].take();
            stage
                .hub()
                .until(&member, |live| live["status"]["secretVersion"] == version && verdict(live, "Ready") == expected)
                .await;
        };

        let mut earlier = None;
        for (user, binding) in [
            token(&stage, "one").await,
            token(&stage, "two").await,
            certificate(&stage, "one").await,
            certificate(&stage, "two").await,
        ] {
            rotate(json!({}), user, "True/Connected").await;
            if let Some(binding) = earlier.replace(binding) {
                a.delete(&binding).await;
            }
            stage.until_ready(&object).await;
            drift_is_repaired(&stage).await;
        }
        let front = Front::to(&a.cluster.client).await;
        rotate(
            with(front.endpoint.clone(), json!({"tls-server-name": "other.example.com"})),
            Value::Null,
            "False/TlsFailed",
        )
        .await;
        rotate(json!({}), json!({"token": "wrong"}), "False/Unauthorized").await;
        rotate(
            json!({"certificate-authority-data": front.endpoint["certificate-authority-data"]}),
            Value::Null,
            "False/TlsFailed",
        )
        .await;
        let (powerless, binding) = token(&stage, "three").await;
        a.delete(&binding).await;
        rotate(json!({}), powerless, "False/Forbidden").await;
        rotate(front.endpoint.clone(), Value::Null, "True/Connected").await;
        drift_is_repaired(&stage).await;
        assert_eq!(operator.metric("actor_restarts").await, 0.0);
    });
}

#[test]
fn each_member_takes_its_own_way_whatever_the_environment_says() {
    run(async {
        let stage = Stage::own_hub().await;
        let [trap, http, socks] = [Proxy::start().await, Proxy::start().await, Proxy::start().await];
        let [hub, a, b, c] = ["hub", "a", "b", "c"].map(|name| stage.on(name));
        let front = Front::to(&c.cluster.client).await;
        let by_name = json!({"server": format!("https://localhost:{}", a.cluster.port)});
        stage
            .register("b", &kubeconfig_with(b, json!({"proxy-url": format!("http://{}", http.address)}), Value::Null))
            .await;
        stage.register("c", &kubeconfig_with(c, front.endpoint.clone(), Value::Null)).await;
        stage
            .register(
                "hub",
                &kubeconfig_with(hub, json!({"proxy-url": format!("socks5://{}", socks.address)}), Value::Null),
            )
            .await;

        // As Cluster API stores it: YAML, beside its Cluster, under the key `value`.
        let stored =
            serde_saphyr::to_string(&kubeconfig_with(a, by_name, certificate(&stage, "capi").await.0)).unwrap();
        let secret = json!({"type": "cluster.x-k8s.io/secret", "stringData": {"value": stored}});
        hub.apply(&resource("v1", "Secret", "a-kubeconfig", secret)).await;
        let reference = json!({"kubeconfigSecretRef": {"namespace": stage.namespace, "name": "a-kubeconfig"}});
        hub.apply(&with(stage.member("a"), json!({"spec": reference}))).await;

        let environment = [("HTTPS_PROXY", &*format!("http://{}", trap.address)), ("NO_PROXY", "127.0.0.1")];
        let operator =
            Operator::start_with(stage.fleet(), &stage.fleet().kubeconfig(), Operator::settings(""), &environment);
        stage.until_ready(&stage.federate("web", spec(&["a", "b", "c", "hub"], [config_map("web", "1")])).await).await;
        assert!(http.tunnels() > 0 && socks.tunnels() > 0 && trap.tunnels() == 0);

        let before = hub.get(&stage.member("b")).await;
        operator.idle_a_while("b").await;
        assert_eq!(hub.get(&stage.member("b")).await, before);
    });
}

#[test]
fn a_kubeconfig_that_names_a_command_or_a_file_is_never_used() {
    run(async {
        let stage = Stage::own_hub().await;
        let (relay, _operator) = (Relay::to(&stage.on("a").cluster.client).await, stage.operator(""));
        let (marker, dummy) = (stage.fleet().directory().join("marker"), stage.save("dummy", "dummy"));
        let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]});
        for (field, value) in [("exec", exec), ("tokenFile", json!(dummy)), ("client-key", json!(dummy))] {
            let mut kubeconfig = relay.kubeconfig();
            kubeconfig["users"][0]["user"][field] = value;
            stage.register("a", &kubeconfig).await;
            let refusal = format!("it uses {field}, which names a command or a file");
            let live = stage.hub().until(&stage.member("a"), |live| live.to_string().contains(&refusal)).await;
            assert_eq!(verdict(&live, "Ready"), "False/CredentialsInvalid");
        }
        assert_eq!((marker.exists(), relay.seen(|_| true).len()), (false, 0));
    });
}

/// Settings for a provider that gives the token in `file` for `seconds`, and adds its arguments and input to `file`.calls.
pub fn provider(name: &str, file: &Path, seconds: u32) -> String {
    let script = format!(
        r#"echo "$1 $KUBERNETES_EXEC_INFO" >>"$0.calls"; token=$(cat "$0") || exit 3
        printf '{{"status": {{"token": "%s", "expirationTimestamp": "%s"}}}}' "$token" "$(date -u -d '+{seconds} seconds' +%FT%TZ)""#
    );
    format!(
        "credential_providers.{name} = {{command = 'sh', args = {}}}",
        json!(["-c", script, file, "${cluster.name}"])
    )
}

#[test]
fn a_providers_credential_is_renewed_before_it_expires_with_no_outage() {
    run(async {
        let stage = Stage::own_hub().await;
        let (a, member) = (stage.on("a"), stage.member("a"));
        let [(first, binding), (second, _)] = [token(&stage, "one").await, token(&stage, "two").await];
        let file = stage.fleet().directory().join("token");
        let calls = || fs::read_to_string(file.with_extension("calls")).unwrap_or_default();
        let operator = stage.operator(&format!("{}\nhealth.timeout = '1m'", provider("cloud", &file, 10)));
        let anonymous = kubeconfig_with(a, json!({}), json!({}));
        for (name, complaint) in [("typo", "no [credential_providers.typo]"), ("cloud", "it ended with exit status: 3")]
        {
            stage.register_with("a", &anonymous, json!({"credentialProvider": name})).await;
            stage.hub().until(&member, |live| live.to_string().contains(complaint)).await;
        }
        let offer = |user: &Value| fs::rename(stage.save("next", user["token"].as_str().unwrap()), &file).unwrap();
        offer(&first);
        stage.until_ready(&stage.federate("web", spec(&["a"], [config_map("web", "1")])).await).await;
        assert_contains(calls(), r#"a {"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential""#);
        assert_contains(calls(), &format!("https://127.0.0.1:{}", a.cluster.port));

        let before =
            (stage.until_verdict(&member, "True/Connected").await, operator.metric("member_probe_failures").await);
        offer(&second);
        let so_far = calls().lines().count();
        until("two renewals", async || calls().lines().count(), |&count| count >= so_far + 2).await;
        a.delete(&binding).await;
        drift_is_repaired(&stage).await;
        operator.idle_a_while("a").await;
        assert_eq!((stage.hub().get(&member).await, operator.metric("member_probe_failures").await), before);
        assert!(!operator.log().contains(second["token"].as_str().unwrap()));
    });
}

/// A self-signed certificate of X.509 version 1, and its key. The member is to trust it as a CA, so its signature is not checked.
fn version_1_certificate() -> [String; 2] {
    let (mut params, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    params.distinguished_name.push(rcgen::DnType::OrganizationName, "system:masters");
    let mut der = params.self_signed(&key).unwrap().der().to_vec();
    let version = der.windows(5).position(|field| field == [0xa0, 3, 2, 1, 2]).unwrap();
    der[version + 4] = 0;
    [
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der)),
        key.serialize_pem(),
    ]
}

#[test]
fn credentials_that_kubectl_takes_connect_and_a_new_one_lists_nothing_again() {
    run(async {
        let stage = Stage::alone(&["hub"]).await;
        let (hub, member, proxy) = (stage.hub(), stage.member("self"), Proxy::start().await);
        let [certificate, key] = version_1_certificate();
        let trusted = stage.fleet().directory().join("ca.crt");
        fs::write(&trusted, fs::read_to_string(&trusted).unwrap() + &certificate).unwrap();
        let old = json!({"client-certificate-data": BASE64_STANDARD.encode(certificate), "client-key-data": BASE64_STANDARD.encode(key)});
        let as_old = stage.save("old.kubeconfig", kubeconfig_with(hub, json!({}), old.clone())).display().to_string();
        until("the new CA", async || stage.kubectl(&["get", "ns", "--kubeconfig", &as_old]).await, |got| got.success)
            .await;
        stage.fleetsync(&["status", "--kubeconfig", &as_old]).await.ok();

        let operator = stage.operator("");
        let object = stage
            .federate(
                "web",
                spec(&["self"], [resource("v1", "PodTemplate", "web", json!({"template": pod_template("app")}))]),
            )
            .await;
        let rotate = async |user: Value, expected: &str| {
            let socks = json!({"proxy-url": format!("socks5://user:pass%40word@{}", proxy.address)});
            stage.register("self", &kubeconfig_with(hub, socks, user)).await;
            let version = hub.cluster.get("/api/v1/namespaces/fleetsync-system/secrets/self").await.unwrap()["metadata"]["resourceVersion"].take();
            hub.until(&member, |live| {
                verdict(live, "Ready") == expected
                    && (live["status"]["secretVersion"] == version || expected.starts_with("False"))
            })
            .await
        };
        let lists = async || {
            let of_copies = |series: &str| {
                ["apiserver_request_total", "\"podtemplates\"", "\"LIST\""].iter().all(|part| series.contains(part))
            };
            sum(&hub.cluster.get_text("/metrics").await.unwrap(), of_copies)
        };
        let (token, before) = (&hub.cluster.admin.token, lists().await);
        rotate(json!({"token": format!("{token}\n")}), "True/Connected").await;
        stage.until_ready(&object).await;
        let listed = until("the first list", lists, |&count| count > before).await;
        stage.fleetsync(&["strays"]).await.ok();
        for user in [old, json!({"token": token})] {
            rotate(user, "True/Connected").await;
        }
        operator.idle_a_while("self").await;
        // One more is that of `strays`.
        assert_eq!(lists().await, listed + 1.0);
        assert_eq!(proxy.logins(), ["user:pass@word"]);

        let broken = rotate(json!({"token": "two\nlines"}), "False/CredentialsInvalid").await;
        assert_contains(condition(&broken, "Ready"), "put the token on one line");
        assert_eq!(operator.metric("actor_restarts").await, 0.0);
    });
}
