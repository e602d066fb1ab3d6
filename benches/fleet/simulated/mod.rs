//! Simulated members: the simulation's API server, behind real TLS, HTTP/1.1 and HTTP/2.

mod stored;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Path, State},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
    routing::any,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_simulation::server::{
    ApiServer, Call, Kind, Reply, Target, Verb, Write,
    kinds::{KINDS, NAMESPACE},
};
use futures::{StreamExt, stream};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
    service::TowerToHyperService,
};
use k8s_openapi::jiff::Timestamp;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, sync::Mutex};
use tokio_rustls::TlsAcceptor;

use crate::{arrivals::Arrivals, plain};

pub struct Member {
    /// It takes requests and never answers.
    pub is_dead: AtomicBool,
    server: Mutex<ApiServer>,
}

impl Member {
    fn new(index: usize) -> Self {
        // Its UIDs are about as long as real ones.
        let mut server = ApiServer::new(&format!("{index:032x}"));
        for name in ["kube-system", plain::NAMESPACE] {
            let (body, now) = (&json!({"metadata": {"name": name}}), Timestamp::now());
            let create = Write { verb: Verb::Create, body, manager: "admin", is_dry_run: false, now };
            _ = server.write(&Target::new(NAMESPACE, "", name), &create);
        }
        server.complete = Some(stored::complete);
        Self { is_dead: false.into(), server: server.into() }
    }

    pub async fn create(&self, kind: &'static Kind, resources: impl Iterator<Item = Value>) {
        let mut server = self.server.lock().await;
        for body in resources {
            let create =
                Write { verb: Verb::Create, body: &body, manager: "admin", is_dry_run: false, now: Timestamp::now() };
            _ = server.write(&Target::of(kind, &body), &create);
        }
    }

    pub async fn copies(&self) -> usize {
        let server = self.server.lock().await;
        KINDS.into_iter().filter(|kind| kind.is_namespaced).map(|kind| server.all(kind).count()).sum()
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
            members: (0..members).map(Member::new).collect(),
            arrivals: Arrivals::default(),
            writes: 0.into(),
            lists: 0.into(),
            port: listener.local_addr()?.port(),
            authority: BASE64_STANDARD.encode(identity.cert.pem()),
        });
        let (acceptor, routes) = (
            TlsAcceptor::from(Arc::new(tls)),
            Router::new()
                .nest("/{member}", Router::new().route("/{*path}", any(answer)))
                .with_state(simulation.clone()),
        );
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

async fn answer(
    State(simulation): State<Arc<Simulation>>,
    Path((index, _)): Path<(usize, String)>,
    head: Parts,
    body: Bytes,
) -> Response {
    let Some(member) = simulation.members.get(index) else { return StatusCode::NOT_FOUND.into_response() };
    if member.is_dead.load(Relaxed) {
        return std::future::pending().await;
    }
    let call = Call::new(&head, &body);
    let reply = member.server.lock().await.handle(&call, Timestamp::now());
    simulation.writes.fetch_add(call.verb.is_some().into(), Relaxed);
    match reply {
        Ok(Reply::Text(text)) => {
            simulation.lists.fetch_add(call.is_list().into(), Relaxed);
            if call.is_write() {
                simulation.arrivals.record(index, &call.body);
            }
            text.into_response()
        }
        Ok(Reply::Watch(mut lines)) => {
            let lines = stream::poll_fn(move |context| lines.poll_recv(context));
            let lines = lines.take_until(tokio::time::sleep(call.watch_timeout()));
            Body::from_stream(lines.map(Ok::<_, std::io::Error>)).into_response()
        }
        Err(refusal) => (StatusCode::from_u16(refusal.code()).unwrap_or_default(), Json(refusal.0)).into_response(),
    }
}
