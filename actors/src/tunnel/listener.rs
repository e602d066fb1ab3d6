//! Takes the relays' connections, and lets in those that this operator needs.

use std::{
    collections::VecDeque,
    convert::Infallible,
    future::ready,
    net::SocketAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use fleetsync_model::{config::Config, tunnel::TokenDigest};
use http::{Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Handle,
};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_util::{either::Either, sync::DropGuard};
use tower::BoxError;

use super::{Tunnels, certificate::Certificate, shards, wire};
use crate::{
    client::Connection,
    platform::{self, Thread},
    task::Task,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this the oldest is dropped, so connections that say nothing keep no relay out.
const MAX_HANDSHAKES: usize = 1024;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// After an error such as too many open files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listener {
    shared: Arc<Shared>,
    _threads: [Thread; 2],
}

struct Shared {
    config: Arc<Config>,
    /// Those of the present term.
    tunnels: Mutex<Weak<Tunnels>>,
    traffic: Handle,
    /// Another thread, so that a flood of them slows no tunnel.
    handshakes: Handle,
}

impl Listener {
    pub async fn start(address: SocketAddr, config: &Config) -> Result<Self, BoxError> {
        let has_tls = !config.tunnel.certificate_file.is_empty();
        let certificate = has_tls.then(|| Certificate::load(&config.tunnel)).transpose()?;
        let _threads = [Thread::new()?, Thread::new()?];
        let (traffic, handshakes) = (_threads[0].handle().await?, _threads[1].handle().await?);
        let listener = traffic.spawn(platform::listen(address)).await?;
        let listener = listener.map_err(|error| format!("{address}: {error}; choose another tunnel.address"))?;
        tracing::info!(address = %listener.local_addr()?, has_tls, "listening for relays");
        let shared = Arc::new(Shared { config: config.clone().into(), tunnels: Mutex::default(), traffic, handshakes });
        shared.traffic.spawn(shared.clone().accept(listener, certificate));
        Ok(Self { shared, _threads })
    }

    /// Relays are let in until the guard is dropped. Their tunnels then close, and they look for the next leader.
    pub fn lead(&self, hub: &Connection) -> (Arc<Tunnels>, DropGuard) {
        let tunnels = Arc::new(Tunnels::default());
        *self.shared.tunnels.lock() = Arc::downgrade(&tunnels);
        if self.shared.config.leader_election.enabled {
            let follow = shards::follow(hub.clone(), self.shared.config.clone(), tunnels.clone());
            tokio::spawn(tunnels.term.clone().run_until_cancelled_owned(follow));
        }
        (tunnels.clone(), tunnels.term.clone().drop_guard())
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, mut certificate: Option<Certificate>) {
        let mut pending = VecDeque::<Task<_>>::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                pending.pop_front();
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            pending.retain(|handshake| !handshake.is_finished());
            if pending.len() >= MAX_HANDSHAKES {
                pending.pop_front();
            }
            let handshake = self.clone().handshake(socket, certificate.as_mut().map(Certificate::acceptor));
            let handshake = async move { _ = tokio::time::timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)).await };
            pending.push_back(Task::new(self.handshakes.spawn(handshake)));
        }
    }

    async fn handshake(self: Arc<Self>, socket: TcpStream, tls: Option<TlsAcceptor>) -> Result<(), BoxError> {
        socket.set_nodelay(true)?;
        let socket = match tls {
            Some(tls) => Either::Left(Box::new(tls.accept(socket).await?)),
            None => Either::Right(socket),
        };
        let answer = service_fn(|request| {
            let response = self.upgrade(request).unwrap_or_else(|(code, why)| {
                let mut refusal = Response::new(format!("{why}\n"));
                *refusal.status_mut() = code;
                // On a new connection, the relay may reach another pod.
                refusal.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
                refusal
            });
            ready(Ok::<_, Infallible>(response))
        });
        let serving =
            http1::Builder::new().max_buf_size(MAX_REQUEST_BYTES).serve_connection(TokioIo::new(socket), answer);
        Ok(serving.with_upgrades().await?)
    }

    /// It takes any path, since an ingress may put the listener under one.
    fn upgrade(&self, request: Request<Incoming>) -> Result<Response<String>, (StatusCode, &'static str)> {
        let text = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
        // A load balancer's health check needs a success.
        let member = text(wire::MEMBER).ok_or((StatusCode::OK, "this is where fleetsync's relays connect"))?;
        let no_socket = (StatusCode::BAD_REQUEST, "this is no WebSocket: let every proxy on the way pass upgrades on");
        let mut response = create_response_with_body(&request, String::new).map_err(|_| no_socket)?;
        let own = self.config.hub.shard.lease();
        let is_needed = wire::shards_in(request.headers()).all(|connected| connected != own);
        let tunnels = self.tunnels.lock().upgrade().filter(|tunnels| is_needed && !tunnels.term.is_cancelled());
        let tunnels =
            tunnels.ok_or((StatusCode::MISDIRECTED_REQUEST, "this pod leads no shard that the relay lacks"))?;
        let token = text("authorization").and_then(|value| value.strip_prefix("Bearer "));
        let token = TokenDigest::of(token.unwrap_or_default());
        tunnels.check(member, token)?;

        response.headers_mut().insert(header::SEC_WEBSOCKET_PROTOCOL, header::HeaderValue::from_static(wire::PROTOCOL));
        response.headers_mut().insert(wire::SHARDS, own.try_into().map_err(|_| no_socket)?);
        let (member, socket) = (member.into(), hyper::upgrade::on(request));
        self.traffic.spawn(async move {
            if let Ok(socket) = socket.await {
                tunnels.serve(member, token, socket).await;
            }
        });
        Ok(response)
    }
}
