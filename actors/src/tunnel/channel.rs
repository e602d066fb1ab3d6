//! The operator's end of one tunnel.

use std::time::Duration;

use fleetsync_model::{failure::one_line, hub::Metadata, identity::is_dns_label};
use futures::FutureExt;
use http::{Method, Request, Response, Uri, header};
use http_body_util::{BodyExt, Limited};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
    upgrade::Upgraded,
};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::Body;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_util::sync::CancellationToken;
use tower::BoxError;

use super::wire;
use crate::client::ApiError;

/// HTTP/2 needs some authority. The relay ignores it.
const RELAY: &str = "relay:80";
const IDENTITY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDENTITY_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Channel {
    sender: http2::SendRequest<Body>,
    /// Cancelled when the tunnel has ended, and in order to end it.
    pub end: CancellationToken,
}

/// hyper runs a connection in tasks of its own, which would outlast the tunnel for as long as any answer is open.
#[derive(Clone)]
struct UntilEnd(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for UntilEnd {
    fn execute(&self, task: F) {
        TokioExecutor::new().execute(self.0.clone().run_until_cancelled_owned(task));
    }
}

impl Channel {
    pub async fn open(socket: Upgraded) -> Result<Self, BoxError> {
        let end = CancellationToken::new();
        let (sender, connection) = http2::Builder::new(UntilEnd(end.clone()))
            .timer(TokioTimer::new())
            .keep_alive_interval(wire::PING_INTERVAL)
            .keep_alive_timeout(wire::PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(wire::STREAM_WINDOW)
            .initial_connection_window_size(wire::CONNECTION_WINDOW)
            .handshake(wire::byte_stream(socket, Role::Server).await)
            .await?;
        let ends_with_it = end.clone().drop_guard();
        tokio::spawn(end.clone().run_until_cancelled_owned(async move { (connection.await, ends_with_it) }.map(drop)));
        Ok(Self { sender, end })
    }

    pub async fn send(mut self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let response = if request.headers().contains_key(header::UPGRADE) {
            Box::pin(self.upgrade(request)).await?
        } else {
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            *request.uri_mut() = Uri::builder().scheme("http").authority(RELAY).path_and_query(path).build()?;
            self.sender.send_request(request).await?
        };
        let Some(failure) = response.headers().get(wire::FAILURE) else { return Ok(response) };
        let failure = one_line(&String::from_utf8_lossy(failure.as_bytes()), 300);
        Err(ApiError::Broken(format!("the relay cannot reach its API server: {failure}")).into())
    }

    /// HTTP/2 has no upgrades, so the request goes as HTTP/1.1 within a `CONNECT` stream.
    async fn upgrade(&mut self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let connect = Request::builder().method(Method::CONNECT).uri(RELAY).body(Body::empty())?;
        let stream = hyper::upgrade::on(self.sender.send_request(connect).await?).await?;
        let (mut sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection.with_upgrades());
        request.headers_mut().insert(header::HOST, RELAY.try_into()?);
        Ok(sender.send_request(request).await?)
    }

    /// The UID of kube-system on the cluster that this tunnel leads to.
    pub async fn cluster_id(&self) -> Result<String, ApiError> {
        let read = async {
            let request = Request::get("/api/v1/namespaces/kube-system").body(Body::empty()).map_err(BoxError::from)?;
            let response = self.clone().send(request).await?;
            let response = response.map(|body| Limited::new(body, MAX_IDENTITY_BYTES).boxed_unsync());
            if !response.status().is_success() {
                return Err(ApiError::of(response).await);
            }
            let body = response.into_body().collect().await?.to_bytes();
            let uid = Metadata::decode(&String::from_utf8_lossy(&body))?.uid;
            Some(uid).filter(|uid| is_dns_label(uid)).ok_or(ApiError::Malformed)
        };
        tokio::time::timeout(IDENTITY_TIMEOUT, read).await.map_err(|_| ApiError::Timeout(IDENTITY_TIMEOUT))?
    }

    /// Tells the relay which shards it should have a tunnel to.
    pub async fn announce(&self, shards: &str) -> Result<(), BoxError> {
        let request = Request::put(wire::SHARDS_PATH).header(wire::SHARDS, shards).body(Body::empty())?;
        self.clone().send(request).await.map(drop)
    }
}
