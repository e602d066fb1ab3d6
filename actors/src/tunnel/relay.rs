//! The member's end: it keeps a tunnel to each shard's leader, and passes what comes through on to its own API server.

use std::{collections::BTreeSet, convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use fleetsync_model::{
    config,
    failure::one_line,
    redial::{Dial, Redial},
    tunnel::{shards_to_pass_over, token_in},
};
use futures::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::Service,
    upgrade::Upgraded,
};
use hyper_util::{
    client::proxy::matcher::Matcher,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_tungstenite::tungstenite::{handshake::client::generate_key, protocol::Role};
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceExt};

use super::wire;
use crate::{
    client::{
        ApiError, Limits,
        forward::{Forwarder, refusal},
        transport::{self, Answer, Client},
    },
    task::{self, Task},
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const FAREWELL: Duration = Duration::from_secs(1);
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Each watch is a stream.
const MAX_STREAMS: u32 = 4096;

pub struct Relay {
    member: HeaderValue,
    token_file: PathBuf,
    hub: Client,
    api_server: Forwarder,
    /// As an operator has last announced them.
    shards: watch::Sender<BTreeSet<String>>,
    tunnel_ended: Notify,
}

struct Open {
    shard: String,
    token: String,
    task: Task<()>,
}

/// `HTTPS_PROXY`, unless `NO_PROXY` covers the hub.
fn proxy_to(hub: &http::Uri) -> Result<Option<http::Uri>, BoxError> {
    let variable = ["HTTPS_PROXY", "https_proxy"].iter().find_map(|name| std::env::var(name).ok());
    let proxy = variable.filter(|proxy| !proxy.is_empty() && Matcher::from_env().intercept(hub).is_some());
    let proxy = proxy.map(|proxy| if proxy.contains("://") { proxy } else { format!("http://{proxy}") }.parse());
    proxy.transpose().map_err(|_| "HTTPS_PROXY is not a URL: write it as http://HOST:PORT".into())
}

impl Relay {
    /// `hub` has the listener's address and CA, and `api_server` the relay's own credential.
    pub fn new(
        member: &str,
        token_file: PathBuf,
        mut hub: kube::Config,
        mut api_server: kube::Config,
    ) -> Result<Arc<Self>, BoxError> {
        (hub.proxy_url, api_server.proxy_url) = (proxy_to(&hub.cluster_url)?, None);
        let limits = Limits { timeout: DIAL_TIMEOUT, ..Limits::of_hub(&config::Hub::default()) };
        let relay = Self {
            member: member.try_into()?,
            token_file,
            hub: transport::client(&hub, limits)?,
            api_server: Forwarder(transport::client(&api_server, limits)?),
            shards: Default::default(),
            tunnel_ended: Notify::new(),
        };
        relay.token()?;
        Ok(relay.into())
    }

    fn token(&self) -> Result<String, String> {
        let file = self.token_file.display();
        let saved =
            std::fs::read(&self.token_file).map_err(|error| format!("cannot read --token-file {file}: {error}"))?;
        token_in(&saved).map(Into::into).ok_or_else(|| format!("{file} holds no token: save it as one line of UTF-8"))
    }

    /// When the token changes it opens new tunnels, and leaves it to the hub to close the old ones.
    pub async fn run(self: Arc<Self>) -> Infallible {
        let (mut open, mut shards) = (Vec::<Open>::new(), self.shards.subscribe());
        let (mut redial, mut last_problem) = (Redial::default(), String::new());
        loop {
            open.retain(|tunnel| !tunnel.task.is_finished());
            let token = self.token();
            let shown =
                open.iter().map(|tunnel| (&*tunnel.shard, token.as_ref().ok().is_none_or(|it| *it == tunnel.token)));
            let Some(needless) = shards_to_pass_over(shown, &shards.borrow_and_update()) else {
                tokio::select! {
                    () = sleep(TOKEN_CHECK_INTERVAL) => (redial, last_problem) = Default::default(),
                    () = self.tunnel_ended.notified() => {}
                    _ = shards.changed() => {}
                }
                continue;
            };
            sleep(redial.pause(fastrand::f64())).await;
            let dial =
                async { timeout(DIAL_TIMEOUT, self.dial(token?, &needless)).await.map_err(|_| "it gives no answer")? };
            let outcome: Result<_, BoxError> = dial.await;
            redial.dialled(match &outcome {
                Ok(Some(_)) => Dial::Connected,
                Ok(None) => Dial::Misdirected,
                Err(error) => Dial::failed(error.downcast_ref().and_then(ApiError::code)),
            });
            match outcome.map_err(|error| error.to_string()) {
                Ok(tunnel) => open.extend(tunnel),
                Err(problem) if problem == last_problem => {}
                Err(problem) => {
                    tracing::warn!(problem, "cannot connect to the hub; trying again");
                    last_problem = problem;
                }
            }
        }
    }

    /// `None` if the pod that has answered leads none of the missing shards.
    async fn dial(self: &Arc<Self>, token: String, connected: &BTreeSet<String>) -> Result<Option<Open>, BoxError> {
        let request = Request::get("/")
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .header(header::SEC_WEBSOCKET_PROTOCOL, wire::PROTOCOL)
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(wire::MEMBER, &self.member)
            .header(wire::SHARDS, Vec::from_iter(connected.iter().cloned()).join(","));
        let response = self.hub.clone().oneshot(request.body(Body::empty())?).await.map_err(ApiError::from)?;
        let shard = wire::shards_in(response.headers()).next().map(String::from);
        let shard = match (response.status(), shard) {
            (StatusCode::SWITCHING_PROTOCOLS, Some(shard)) => shard,
            (StatusCode::MISDIRECTED_REQUEST, _) => return Ok(None),
            (code, _) if code.as_u16() < 400 => return Err("it is not fleetsync's listener: check --hub".into()),
            _ => return Err(ApiError::of(response).await.into()),
        };
        let (socket, relay, name) = (hyper::upgrade::on(response).await?, self.clone(), shard.clone());
        tracing::info!(shard, "connected");
        let task = task::spawn(async move {
            let cause = relay.clone().serve(socket).await.err().map(|error| error.to_string());
            tracing::info!(shard = name, cause, "the tunnel has ended");
            relay.tunnel_ended.notify_one();
        });
        Ok(Some(Open { shard, token, task }))
    }

    async fn serve(self: Arc<Self>, socket: Upgraded) -> hyper::Result<()> {
        let give_up = CancellationToken::new();
        let serving = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(wire::PING_INTERVAL)
            .keep_alive_timeout(wire::PING_TIMEOUT)
            .max_concurrent_streams(MAX_STREAMS)
            // An operator cancels many watches at once when it loses sight of a member.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .initial_stream_window_size(wire::STREAM_WINDOW)
            .initial_connection_window_size(wire::CONNECTION_WINDOW)
            .max_send_buf_size(wire::STREAM_WINDOW as usize / 4)
            .serve_connection(
                wire::byte_stream(socket, Role::Client).await,
                Requests { relay: self, give_up: give_up.clone() },
            );
        let mut serving = std::pin::pin!(serving);
        if let Some(outcome) = give_up.run_until_cancelled(&mut serving).await {
            return outcome;
        }
        // The operator has to hear why.
        serving.as_mut().graceful_shutdown();
        timeout(FAREWELL, serving).await.unwrap_or(Ok(()))
    }
}

/// Answers what comes through one tunnel.
#[derive(Clone)]
struct Requests {
    relay: Arc<Relay>,
    /// Cancelled when the API server cannot be reached, so that the operator turns to another replica.
    give_up: CancellationToken,
}

impl Service<Request<Incoming>> for Requests {
    type Response = Response<Answer>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let this = self.clone();
        Box::pin(async move { Ok(this.answer(request).await) })
    }
}

impl Requests {
    async fn answer(self, request: Request<Incoming>) -> Response<Answer> {
        if request.method() == Method::CONNECT {
            // Whatever host it names, the stream ends here, and carries one more request.
            tokio::spawn(async move {
                let stream = hyper::upgrade::on(request).await?;
                http1::Builder::new().serve_connection(stream, self).with_upgrades().await
            });
            return Response::default();
        }
        if request.uri().path() == wire::SHARDS_PATH {
            self.relay.shards.send_replace(wire::shards_in(request.headers()).map(Into::into).collect());
            return Response::default();
        }
        self.relay.api_server.clone().forward(request).await.unwrap_or_else(|error| {
            if !error.is_ambiguous() {
                self.give_up.cancel();
            }
            let (message, mut response) = (one_line(&error.to_string(), 300), refusal(StatusCode::BAD_GATEWAY, ""));
            response.headers_mut().insert(wire::FAILURE, message.try_into().unwrap_or(HeaderValue::from_static("")));
            response
        })
    }
}
