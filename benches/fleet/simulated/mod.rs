//! Simulated members: a small API server in memory, for the benchmarks alone.
//!
//! It has real TLS, HTTP/1.1 and HTTP/2, pages, watches, preconditions and managed fields. It validates
//! nothing, every namespace exists, and a Deployment is available at once.

mod store;
mod stored;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, sync::Mutex};
use tokio_rustls::TlsAcceptor;

use crate::arrivals::Arrivals;
use store::Store;

/// Group and version, plural and kind.
const KINDS: [(&str, &str, &str); 3] =
    [("v1", "configmaps", "ConfigMap"), ("v1", "services", "Service"), ("apps/v1", "deployments", "Deployment")];

#[derive(Default)]
pub struct Member {
    /// It takes requests and never answers.
    pub is_dead: AtomicBool,
    stores: Mutex<HashMap<String, Store>>,
}

impl Member {
    pub async fn copies(&self) -> usize {
        self.stores.lock().await.values().map(Store::count).sum()
    }
}

pub struct Simulation {
    pub members: Vec<Member>,
    pub arrivals: Arrivals,
    pub writes: AtomicUsize,
    pub lists: AtomicUsize,
    port: u16,
    authority: String,
}

type Parameters = HashMap<String, String>;

impl Simulation {
    pub fn start(members: usize) -> anyhow::Result<Arc<Self>> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "kube links ring already; a second provider would double the build")]
        let tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let mut tls = tls
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)?;
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        let simulation = Arc::new(Self {
            members: (0..members).map(|_| Member::default()).collect(),
            arrivals: Arrivals::default(),
            writes: 0.into(),
            lists: 0.into(),
            port: listener.local_addr()?.port(),
            authority: BASE64_STANDARD.encode(identity.cert.pem()),
        });
        let (acceptor, routes) =
            (TlsAcceptor::from(Arc::new(tls)), Router::new().fallback(answer).with_state(simulation.clone()));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, service) = (acceptor.clone(), TowerToHyperService::new(routes.clone()));
                tokio::spawn(async move {
                    socket.set_nodelay(true)?;
                    let socket = TokioIo::new(acceptor.accept(socket).await?);
                    auto::Builder::new(TokioExecutor::new()).serve_connection(socket, service).await
                });
            }
        });
        Ok(simulation)
    }

    /// The members share a port, and differ in the start of the path.
    pub fn kubeconfig(&self, member: usize) -> Value {
        let server = format!("https://127.0.0.1:{}/{member}", self.port);
        json!({
            "current-context": "member",
            "clusters": [{"name": "member", "cluster": {"server": server, "certificate-authority-data": self.authority}}],
            "users": [{"name": "hub", "user": {"token": "simulated"}}],
            "contexts": [{"name": "member", "context": {"cluster": "member", "user": "hub"}}],
        })
    }
}

fn refusal(code: StatusCode, name: &str) -> Response {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({"kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason, "details": {"name": name}});
    (code, Json(status)).into_response()
}

fn discovery(group_version: &str) -> Response {
    let served = KINDS.iter().filter(|(its, ..)| *its == group_version);
    let resource = |(_, plural, kind): &(_, &str, &str)| json!({"name": plural, "singularName": "", "kind": kind, "namespaced": true, "verbs": ["patch"]});
    Json(json!({"groupVersion": group_version, "resources": Value::from_iter(served.map(resource))})).into_response()
}

async fn answer(
    State(simulation): State<Arc<Simulation>>,
    method: Method,
    uri: Uri,
    Query(parameters): Query<Parameters>,
    body: Bytes,
) -> Response {
    let mut segments = uri.path().split('/').skip(1);
    let index = segments.next().and_then(|index| index.parse().ok()).unwrap_or(usize::MAX);
    let Some(member) = simulation.members.get(index) else { return refusal(StatusCode::NOT_FOUND, "") };
    if member.is_dead.load(Relaxed) {
        return std::future::pending().await;
    }
    match segments.collect::<Vec<_>>()[..] {
        ["readyz"] => "ok".into_response(),
        ["version"] => Json(json!({"gitVersion": "v1.34.0-simulated"})).into_response(),
        ["apis"] => {
            let apps = json!({"name": "apps", "versions": [{"groupVersion": "apps/v1", "version": "v1"}]});
            Json(json!({"groups": [apps]})).into_response()
        }
        ["api", "v1"] => discovery("v1"),
        ["apis", "apps", "v1"] => discovery("apps/v1"),
        ["api", "v1", "namespaces", name] => {
            Json(json!({"metadata": {"name": name, "uid": format!("member-{index}")}})).into_response()
        }
        [.., "namespaces", namespace, plural, name] => {
            simulation.writes.fetch_add((method != Method::GET).into(), Relaxed);
            let (mut stores, key) = (member.stores.lock().await, format!("{namespace}/{name}"));
            let (store, body) =
                (stores.entry(plural.into()).or_default(), serde_json::from_slice(&body).unwrap_or_default());
            let outcome = match method {
                Method::GET => store.get(&key),
                Method::DELETE => store.delete(&key, &body),
                Method::PATCH if parameters.contains_key("force") && !parameters.contains_key("dryRun") => {
                    store.apply(key, body, |copy| simulation.arrivals.record(index, copy))
                }
                _ => Err(StatusCode::METHOD_NOT_ALLOWED),
            };
            outcome.map_or_else(|code| refusal(code, name), IntoResponse::into_response)
        }
        [.., plural] => {
            let mut stores = member.stores.lock().await;
            let store = stores.entry(plural.into()).or_default();
            let number =
                |name: &str| parameters.get(name).and_then(|text| text.parse::<u64>().ok()).unwrap_or(u64::MAX);
            if !parameters.contains_key("watch") {
                simulation.lists.fetch_add(1, Relaxed);
                return store
                    .page(parameters.get("continue").map_or("", String::as_str), number("limit") as usize)
                    .into_response();
            }
            let (mut events, end) =
                (store.watch(number("resourceVersion")), Duration::from_secs(number("timeoutSeconds")));
            let events = stream::poll_fn(move |context| events.poll_recv(context)).take_until(tokio::time::sleep(end));
            Body::from_stream(events.map(Ok::<_, std::io::Error>)).into_response()
        }
        [] => refusal(StatusCode::NOT_FOUND, ""),
    }
}
