//! Talks to one API server. Every call has a deadline, and nothing is retried out of sight.

mod fence;
mod limiter;
mod pool;
pub mod request;
mod transport;
mod turns;
pub mod watch;

use std::{error::Error as _, num::NonZeroU32, sync::Arc, time::Duration};

use fleetsync_model::kubefed::cluster::Waivers;
use futures::AsyncBufRead;
use kube::{Client, client::Body, core::Status};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Semaphore};

pub use fence::{Fence, Moment};
pub use limiter::Limiter;
use pool::{Pool, Purpose};
use request::Request;
pub use transport::Protocol;
pub use turns::Turns;

use crate::{metrics::RequestMeters, task::Task};

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("HTTP {}: {}", .0.code, fleetsync_model::failure::one_line(&.0.message, 500))]
    Refused(Box<Status>),
    /// The request was not sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The request was not sent either.
    #[error("the TLS handshake failed: {0}")]
    Tls(String),
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("the connection failed: {0}")]
    Broken(String),
    /// Quotes nothing, since the answer may be a Secret.
    #[error("the answer is not what an API server sends")]
    Malformed,
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    /// A 404 that does not name the resource may be for its kind, or from a proxy.
    pub fn is_absence_of(&self, name: &str) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404 && status.details.as_ref().is_some_and(|details| details.name == name))
    }

    /// Whether the server may have carried out the request, or may yet do so.
    pub fn is_ambiguous(&self) -> bool {
        match self {
            Self::Connect(_) | Self::Tls(_) => false,
            Self::Refused(status) => status.code >= 500 && !fleetsync_model::refusal::is_malformed(status),
            Self::Timeout(_) | Self::Broken(_) | Self::Malformed => true,
        }
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(_: serde_json::Error) -> Self {
        Self::Malformed
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused(status);
        }
        let causes = || std::iter::successors(error.source(), |&cause| cause.source());
        let root = causes().last().map_or_else(|| error.to_string(), ToString::to_string);
        let unsent =
            causes().filter_map(|cause| cause.downcast_ref()).any(hyper_util::client::legacy::Error::is_connect);
        match (unsent, causes().any(is_tls)) {
            (true, true) => Self::Tls(root),
            (true, false) => Self::Connect(root),
            (false, _) => Self::Broken(root),
        }
    }
}

/// An I/O error does not list what it wraps among its sources.
fn is_tls(error: &(dyn std::error::Error + 'static)) -> bool {
    let wrapped = error.downcast_ref().and_then(std::io::Error::get_ref);
    error.is::<rustls::Error>() || wrapped.is_some_and(|inner| is_tls(inner))
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub qps: NonZeroU32,
    pub burst: NonZeroU32,
    pub concurrency: NonZeroU32,
    pub timeout: Duration,
    pub watch_timeout: Duration,
    pub waivers: Waivers,
    pub protocol: Protocol,
}

#[derive(Clone)]
pub struct Connection(Arc<Inner>);

struct Inner {
    pool: Mutex<Pool>,
    /// Sockets are driven here, so that a caller whose thread is stuck holds up no other caller.
    home: Handle,
    limits: Limits,
    limiter: Limiter,
    in_flight: Semaphore,
    meters: RequestMeters,
    fence: Fence,
}

impl Connection {
    pub fn new(config: kube::Config, limits: Limits, meters: RequestMeters, fence: Fence) -> kube::Result<Self> {
        Ok(Self(Arc::new(Inner {
            pool: Pool::new(config, limits)?.into(),
            home: Handle::current(),
            limits,
            limiter: Limiter::new(limits.qps, limits.burst),
            in_flight: Semaphore::new(limits.concurrency.get() as usize),
            meters,
            fence,
        })))
    }

    /// Another connection to the same server, with limits of its own, behind a fence within this one's.
    pub fn fork(&self) -> kube::Result<Self> {
        Self::new(self.0.pool.lock().config.clone(), self.0.limits, self.0.meters.clone(), self.0.fence.inner())
    }

    /// Uses another credential from now on. Open watches keep the old one until they are renewed.
    pub fn renew(&self, credential: kube::config::AuthInfo) -> kube::Result<()> {
        let mut config = self.0.pool.lock().config.clone();
        config.auth_info = credential;
        *self.0.pool.lock() = Pool::new(config, self.0.limits)?;
        Ok(())
    }

    /// Such a credential would lend its own user and groups to an account that we act as.
    fn impersonates(&self) -> bool {
        let user = &self.0.pool.lock().config.auth_info;
        user.impersonate.is_some() || user.impersonate_groups.is_some() || user.impersonate_user_extra.is_some()
    }

    /// Runs `work` where this connection's sockets are driven.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task<()> {
        Task(self.0.home.spawn(work))
    }

    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }

    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    /// Sends `request` in its turn. The deadline starts when that turn comes.
    pub async fn call(&self, request: Request) -> Result<String, ApiError> {
        let this = self.clone();
        let call = self.0.home.spawn(async move {
            let _permit = this.0.in_flight.acquire().await;
            this.0.meters.throttled.inc_by(this.0.limiter.wait().await.as_secs_f64());
            // Boxed only now, so that a request takes little room while it waits.
            Box::pin(this.call_now(request, this.0.limits.timeout)).await
        });
        Task(call).await.map_err(|_| ApiError::Broken("the request was cut short".into()))?
    }

    /// Skips the queue: probes and watches have their own pace, and must not wait behind a backlog.
    pub async fn call_now(&self, request: Request, timeout: Duration) -> Result<String, ApiError> {
        // Told the deadline, the server drops a write that we have stopped waiting for.
        let request = request.with("timeout", format!("{}ms", timeout.as_millis()));
        self.exchange(request, Purpose::Call, timeout, async |client, request| {
            // kube's own helpers log the bodies of failures, which may quote a Secret.
            let response = client.send(request.map(Body::from)).await?;
            let code = response.status();
            let body = response.into_body().collect_bytes().await?;
            if code.is_success() {
                return String::from_utf8(body.into()).map_err(|_| ApiError::Malformed);
            }
            let status = serde_json::from_slice(&body)
                .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
            Err(ApiError::Refused(status.with_code(code.as_u16()).boxed()))
        })
        .await
    }

    async fn open(&self, request: Request) -> Result<(impl AsyncBufRead + Send + use<>, Arc<Client>), ApiError> {
        let open = |client: Arc<Client>, request| async move { Ok((client.request_stream(request).await?, client)) };
        self.exchange(request, Purpose::Watch, self.0.limits.timeout, open).await
    }

    async fn exchange<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        request: Request,
        purpose: Purpose,
        timeout: Duration,
        exchange: impl FnOnce(Arc<Client>, http::Request<Vec<u8>>) -> F,
    ) -> Result<T, ApiError> {
        if request.is_write() && self.0.fence.remaining().is_zero() {
            return Err(ApiError::Connect("this operator no longer leads".into()));
        }
        if request.user.is_some() && self.impersonates() {
            return Err(ApiError::Connect("its kubeconfig impersonates already: remove `as` from it".into()));
        }
        let meters = &self.0.meters;
        if request.is_write() { &meters.writes } else { &meters.reads }.inc();
        let request = request.build().map_err(|error| ApiError::Connect(error.to_string()))?;
        let client = self.0.pool.lock().take(purpose).map_err(|error| ApiError::Connect(error.to_string()))?;
        let Ok(outcome) = tokio::time::timeout(timeout, exchange(client.clone(), request)).await else {
            self.0.pool.lock().distrust(&client);
            return Err(ApiError::Timeout(timeout));
        };
        outcome
    }
}
