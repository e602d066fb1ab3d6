//! The part of the simulated kubelet that an API server asks for a container's log.

use std::{convert::Infallible, path::Path, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Path as Captured, Query, State},
    http::StatusCode,
    routing::get,
};
use futures::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{Api, Client};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{kubelet::Fate, pki};

pub struct LogServer {
    listener: TcpListener,
    tls: TlsAcceptor,
    routes: Router,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LogOptions {
    follow: bool,
    timestamps: bool,
    tail_lines: Option<usize>,
}

impl LogServer {
    pub async fn bind(client: Client, keys: &Path) -> anyhow::Result<Self> {
        let certificate = CertificateDer::from_pem_file(keys.join(pki::SERVER_CERTIFICATE))?;
        #[expect(deprecated, reason = "the provider is ring, as it is for kube")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth();
        let tls = tls.with_single_cert(vec![certificate], PrivateKeyDer::from_pem_file(keys.join(pki::SERVER_KEY))?)?;
        let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(log));
        let routes = routes.fallback((StatusCode::BAD_REQUEST, "the sandbox runs no container")).with_state(client);
        Ok(Self { listener: TcpListener::bind("127.0.0.1:0").await?, tls: Arc::new(tls).into(), routes })
    }

    pub fn port(&self) -> std::io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    pub async fn run(self) {
        while let Ok((socket, _)) = self.listener.accept().await {
            let (handshake, routes) = (self.tls.accept(socket), TowerToHyperService::new(self.routes.clone()));
            tokio::spawn(async move {
                anyhow::Ok(http1::Builder::new().serve_connection(TokioIo::new(handshake.await?), routes).await?)
            });
        }
    }
}

async fn log(
    State(client): State<Client>,
    Captured((namespace, name, container)): Captured<(String, String, String)>,
    Query(options): Query<LogOptions>,
) -> Result<Body, (StatusCode, String)> {
    let pod = Api::<Pod>::namespaced(client, &namespace).get(&name).await;
    let fate = Fate::of(&pod.map_err(|error| (StatusCode::NOT_FOUND, error.to_string()))?);
    let last = match fate {
        Fate::CannotPull | Fate::Unschedulable => {
            let message =
                format!("container {container:?} in pod {name:?} is waiting to start: its image cannot be pulled");
            return Err((StatusCode::BAD_REQUEST, message));
        }
        Fate::Crashes | Fate::Fails => "error: this image always fails",
        Fate::Runs => "ready",
        Fate::Succeeds => "done",
    };
    let lines = [format!("the sandbox pretends to start {container}"), last.into()];
    let skipped = options.tail_lines.map_or(0, |tail| lines.len().saturating_sub(tail));
    let later =
        stream::iter((1..u32::MAX).take_while(move |_| options.follow && fate == Fate::Runs)).then(async |second| {
            tokio::time::sleep(Duration::from_secs(1)).await;
            format!("still running after {second} s")
        });
    let time = move || if options.timestamps { format!("{} ", Timestamp::now()) } else { String::new() };
    let lines = stream::iter(lines).skip(skipped).chain(later);
    Ok(Body::from_stream(lines.map(move |line| Ok::<_, Infallible>(format!("{}{line}\n", time())))))
}
