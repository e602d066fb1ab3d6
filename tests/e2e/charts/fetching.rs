//! Repositories and registries, with a login and a private CA.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use fleetsync::sandbox::free_port;
use sha2::{Digest, Sha256};

use super::*;

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Serves over TLS. `answer` gets the path with its query, and the `Authorization`. Returns the host and the certificate.
async fn serve(answer: impl Fn(&str, &str, &str) -> Response + Clone + Send + Sync + 'static) -> (String, String) {
    let (listener, certificate) = Tls::bind("localhost").await;
    let host = format!("localhost:{}", axum::serve::Listener::local_addr(&listener).unwrap().port());
    let own = host.clone();
    let routes = Router::new().fallback(async move |uri: Uri, headers: HeaderMap| {
        answer(&own, &uri.to_string(), headers.get("authorization").map_or("", |value| value.to_str().unwrap()))
    });
    tokio::spawn(axum::serve(listener, routes).into_future());
    (host, String::from_utf8(BASE64_STANDARD.decode(certificate).unwrap()).unwrap())
}

async fn registry(stage: &Stage, port: u16, more: Value) -> Group {
    let settings = json!({"version": 0.1, "storage": {"inmemory": {}}, "http": {"addr": format!("127.0.0.1:{port}")}});
    let file = stage.save("registry.yaml", with(settings, more));
    let registry = Group::spawn(std::process::Command::new(tool("docker-registry")).arg("serve").arg(file));
    until("the registry", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok(), |&is_up| is_up).await;
    registry
}

#[test]
fn a_real_registry_gives_its_chart_to_the_right_login_ca_and_digest() {
    run(async {
        let (stage, port) = (Stage::shared().await, free_port().unwrap());
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let (ca, key) =
            (stage.save("ca.crt", identity.cert.pem()), stage.save("tls.key", identity.signing_key.serialize_pem()));
        // Helm has bcrypt, which the registry wants.
        let archive = stage.save("app.tgz", "");
        std::fs::write(&archive, pack("1.0.0", &[r#"login: {{ htpasswd "team" "pass word" }}"#])).unwrap();
        let printed = stage.helm(&["template", archive.to_str().unwrap()]).await.ok();
        let logins = stage.save("htpasswd", printed.split_once("login: ").unwrap().1.trim());
        let secured = json!({"http": {"tls": {"certificate": ca, "key": key}}, "auth": {"htpasswd": {"realm": "test", "path": logins}}});
        let _registry = registry(&stage, port, secured).await;
        std::fs::write(&archive, pack("1.0.0+build", &[SETTINGS])).unwrap();
        let (url, ca) = (format!("oci://localhost:{port}/charts"), format!("--ca-file={}", ca.display()));
        let pushed = stage
            .helm(&["push", archive.to_str().unwrap(), &url, &ca, "--username=team", "--password=pass word"])
            .await;
        let pushed = pushed.stdout + &pushed.stderr;
        let digest = pushed.split_once("Digest: ").expect(&pushed).1.split_whitespace().next().unwrap();

        let chart = |digest: &str| json!({"version": "1.0.0+build", "secretRef": {"name": "login"}, "digest": digest});
        let web = stage.federate("web", installing(&["a"], &url, chart(&sha256(b"other")))).await;
        assert_contains(message(&stage.until_verdict(&web, "False/WaitingForSource").await), "login");
        let pem = identity.cert.pem();
        for (login, cause) in [
            (json!({"username": "team", "password": "pass word"}), "ca.crt"),
            (json!({"username": "team", "password": "wrong", "ca.crt": pem}), "correct the login"),
            (json!({"username": "team", "password": "pass word\n", "ca.crt": pem}), digest),
        ] {
            stage.hub().apply(&secret("login", login)).await;
            stage
                .hub()
                .until(&web, |live| verdict(live, "Ready") == "False/ChartFetchFailed" && message(live).contains(cause))
                .await;
        }
        stage.edit(&web, release(&url, chart(digest))).await;
        assert_eq!(stage.until_ready(&web).await["status"]["charts"][0]["digest"], digest);
        assert_eq!(stage.on("a").get(&config_map("web", "")).await["data"]["chart"], "1.0.0+build");
    });
}

#[test]
fn a_login_goes_to_its_own_server_alone_and_a_tenant_follows_no_redirect_off_its_list() {
    run(async {
        let (archive, asked) = (pack("1.0.0", &[SETTINGS]), Arc::<Mutex<Vec<String>>>::default());
        let (log, digest) = (asked.clone(), sha256(&archive));
        let (store, store_ca) = serve(move |_, _, authorization| {
            log.lock().unwrap().push(authorization.into());
            archive.clone().into_response()
        })
        .await;
        let (basic, elsewhere) =
            (format!("Basic {}", BASE64_STANDARD.encode("team:secret")), format!("https://{store}/blob"));
        let (host, ca) = serve(move |host, path, authorization| match (path, authorization) {
            ("/classic/index.yaml", login) if login == basic => {
                "entries:\n  app:\n  - {version: 1.0, urls: [no]}\n  - {version: v1.0.0, urls: [files/app.tgz]}"
                    .into_response()
            }
            ("/classic/files/app.tgz", login) if login == basic => Redirect::temporary(&elsewhere).into_response(),
            ("/token?service=test&scope=pull", login) if login == basic => r#"{"token": "granted"}"#.into_response(),
            ("/v2/charts/app/manifests/1.0.0", "Bearer granted") => {
                let layer =
                    json!({"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": digest});
                json!({"layers": [layer]}).to_string().into_response()
            }
            (_, "Bearer granted") => Redirect::temporary(&elsewhere).into_response(),
            _ => {
                let challenge = format!(r#"Bearer realm="https://{host}/token",service="test",scope="pull""#);
                (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response()
            }
        })
        .await;

        let (stage, urls) =
            (Stage::own_hub().await, [format!("https://{host}/classic"), format!("oci://{host}/charts")]);
        let (a, account) = (stage.on("a"), format!("system:serviceaccount:{}:fleetsync", stage.namespace));
        stage
            .register_with("a", &a.cluster.kubeconfig(), json!({"allowedNamespaces": {"names": [stage.namespace]}}))
            .await;
        stage.hub().grant(&account, "cluster-admin", Some(&stage.namespace)).await;
        stage
            .hub()
            .apply(&secret("login", json!({"username": "team", "password": "secret", "ca.crt": ca + &store_ca})))
            .await;
        let operator = stage.operator(&format!("tenancy.enforce = true\ncharts.tenant_repositories = {}", json!(urls)));
        let mut objects = Vec::new();
        for (name, url) in ["classic", "registry"].into_iter().zip(&urls) {
            let object = stage
                .federate(name, installing(&["a"], url, json!({"name": name, "secretRef": {"name": "login"}})))
                .await;
            assert_contains(
                message(&stage.until_verdict(&object, "False/ChartFetchFailed").await),
                &format!("may not use https://{store}/blob"),
            );
            objects.push(object);
        }
        assert_eq!(*asked.lock().unwrap(), [""; 0]);

        operator.end(Signal::TERM).await;
        let _operator = stage.operator("");
        for object in &objects {
            stage.until_ready(object).await;
        }
        assert_eq!(*asked.lock().unwrap(), ["", ""]);
    });
}

#[test]
fn a_registry_without_tls_is_used_only_when_that_is_said() {
    run(async {
        let (stage, port) = (Stage::shared().await, free_port().unwrap());
        let _registry = registry(&stage, port, json!({})).await;
        let (archive, url) = (stage.save("app.tgz", ""), format!("oci://127.0.0.1:{port}/charts"));
        std::fs::write(&archive, pack("1.0.0", &[SETTINGS])).unwrap();
        stage.helm(&["push", archive.to_str().unwrap(), &url, "--plain-http"]).await.ok();
        let web = stage.federate("web", installing(&["a"], &url, json!({}))).await;
        stage.until_verdict(&web, "False/ChartFetchFailed").await;
        stage.edit(&web, release(&url, json!({"plainHTTP": true}))).await;
        stage.until_ready(&web).await;
    });
}
