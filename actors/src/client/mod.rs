//! Talks to one API server. Every call has a deadline, and none is retried unless its caller asks.

mod command;
mod credential;
pub mod discovery;
pub mod dry_run;
mod error;
mod fence;
pub mod forward;
pub mod hub;
mod limiter;
mod pacer;
mod pool;
pub mod profiles;
pub mod request;
pub(crate) mod transport;
pub mod watch;

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use fleetsync_model::refusal;
use futures::{AsyncBufRead, TryStreamExt};
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{runtime::Handle, sync::Semaphore};
use tower::ServiceExt;

pub use command::CommandClient;
pub use credential::Unusable;
pub use error::{ApiError, optional};
pub use fence::{Fence, Moment};
pub use limiter::Limiter;
pub use pacer::{Pacer, Turns};
use pool::{Pool, Purpose};
use request::{Path, Request};
use transport::{Answer, Client};
pub use transport::{Limits, Protocol};

use crate::{clock, metrics::RequestMeters, platform, task::Task};

/// An API server lets a webhook take 30 s.
const LONGEST_ADMISSION: Duration = Duration::from_secs(34);

#[derive(Clone)]
pub struct Connection(Arc<Inner>);

pub struct WeakConnection(Weak<Inner>);

impl WeakConnection {
    pub fn upgrade(&self) -> Option<Connection> {
        self.0.upgrade().map(Connection)
    }
}

struct Inner {
    pool: Mutex<Pool>,
    /// Sockets are driven here, so that a caller whose thread is stuck holds up no other caller.
    home: Handle,
    limits: Limits,
    limiter: Limiter,
    in_flight: Semaphore,
    /// The server's last 429, and the end of its `Retry-After`.
    busy: Mutex<Option<(Box<Status>, Instant)>>,
    meters: RequestMeters,
    fence: Fence,
}

impl Connection {
    pub fn new(config: kube::Config, limits: Limits, meters: RequestMeters, fence: Fence) -> kube::Result<Self> {
        Ok(Self::over(Pool::new(config, None, limits)?, limits, meters, fence))
    }

    /// The relay at the other end adds the address and the credential.
    pub(crate) fn through(tunnel: Client, limits: Limits, meters: RequestMeters, fence: Fence) -> kube::Result<Self> {
        Ok(Self::over(Pool::new(kube::Config::new(Default::default()), Some(tunnel), limits)?, limits, meters, fence))
    }

    fn over(pool: Pool, limits: Limits, meters: RequestMeters, fence: Fence) -> Self {
        Self(Arc::new(Inner {
            pool: pool.into(),
            home: Handle::current(),
            limits,
            limiter: Limiter::new(limits.qps, limits.burst),
            in_flight: Semaphore::new(limits.concurrency.get() as usize),
            busy: Mutex::default(),
            meters,
            fence,
        }))
    }

    pub fn downgrade(&self) -> WeakConnection {
        WeakConnection(Arc::downgrade(&self.0))
    }

    /// Another connection to the same server, with limits of its own, behind a fence within this one's.
    pub fn fork(&self) -> kube::Result<Self> {
        self.fork_with(|_| {})
    }

    /// The same for another API server, which this one passes requests on to at `path`.
    pub fn fork_at(&self, path: &Path) -> kube::Result<Self> {
        let server = self.0.pool.lock().config.cluster_url.to_string();
        let url = format!("{}{path}", server.trim_end_matches('/')).parse();
        let url = url.map_err(|error: http::uri::InvalidUri| kube::Error::Service(error.into()))?;
        self.fork_with(|config| config.cluster_url = url)
    }

    fn fork_with(&self, change: impl FnOnce(&mut kube::Config)) -> kube::Result<Self> {
        let Inner { pool, limits, meters, fence, .. } = &*self.0;
        let pool = pool.lock();
        let mut config = pool.config.clone();
        change(&mut config);
        Ok(Self::over(Pool::new(config, pool.tunnel.clone(), *limits)?, *limits, meters.clone(), fence.inner()))
    }

    /// For requests that another program has made, and that will impersonate it. They skip the queue, and have no deadline.
    pub fn forwarder(&self) -> Result<forward::Forwarder, ApiError> {
        self.check_may_impersonate()?;
        let client = self.0.pool.lock().forwarder();
        client.map(forward::Forwarder).map_err(|error| ApiError::Connect(error.to_string()))
    }

    /// The lines of an answer that may go on for ever, such as a log.
    pub async fn stream(&self, request: Request) -> Result<impl AsyncBufRead + Send + use<>, ApiError> {
        Ok(self.open(request).await?.0)
    }

    /// Uses another credential from now on. Open watches keep the old one until they are renewed.
    pub fn renew(&self, credential: kube::config::AuthInfo) -> kube::Result<()> {
        let mut config = self.0.pool.lock().config.clone();
        config.auth_info = credential;
        *self.0.pool.lock() = Pool::new(config, None, self.0.limits)?;
        Ok(())
    }

    /// A credential that impersonates would lend its own user and groups to whoever we act as.
    fn check_may_impersonate(&self) -> Result<(), ApiError> {
        let user = &self.0.pool.lock().config.auth_info;
        if user.impersonate.is_some() || user.impersonate_groups.is_some() || user.impersonate_user_extra.is_some() {
            return Err(ApiError::Connect("its kubeconfig impersonates already: remove `as` from it".into()));
        }
        Ok(())
    }

    /// Runs `work` where this connection's sockets are driven.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task<()> {
        Task::new(platform::spawn_on(&self.0.home, work))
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
        let call = platform::spawn_on(&self.0.home, async move {
            let _permit = this.0.in_flight.acquire().await;
            this.0.meters.throttled.inc_by(this.0.limiter.wait().await.as_secs_f64());
            // Boxed only now, so that a request takes little room while it waits.
            Box::pin(this.call_unless_busy(request)).await
        });
        Task::new(call).await.map_err(|_| ApiError::Broken("the request was cut short".into()))?
    }

    pub async fn json<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        Ok(serde_json::from_str(&self.call(request).await?)?)
    }

    /// `None` only when the API server says that this very resource does not exist.
    pub async fn find(&self, collection: Path, name: &str) -> Result<Option<Value>, ApiError> {
        let found = self.json(Request::get(collection.join(name))).await.map(Some);
        found.or_else(|error| if error.is_absence_of(name) { Ok(None) } else { Err(error) })
    }

    /// A request is refused here, and not held, so that it cannot go out long after it was decided.
    async fn call_unless_busy(&self, request: Request) -> Result<String, ApiError> {
        if let Some((refusal, _)) = self.0.busy.lock().as_ref().filter(|(_, until)| *until > clock::instant()) {
            return Err(ApiError::Refused(refusal.clone()));
        }
        let dry_run = request.as_dry_run();
        let error = match self.call_now(request, self.0.limits.timeout).await {
            Ok(text) => return Ok(text),
            Err(error) => error,
        };
        match (&error, error.retry_after(), dry_run) {
            (ApiError::Refused(status), Some(wait), _) => {
                *self.0.busy.lock() = Some((status.clone(), clock::instant() + wait));
                Err(error)
            }
            (ApiError::Refused(status), _, Some(dry_run)) if refusal::is_timeout(status) => {
                Err(self.slow_webhook(dry_run).await.unwrap_or(error))
            }
            _ => Err(error),
        }
    }

    /// Our deadline cuts a hanging webhook short before the server can name it. A dry run can be given longer.
    async fn slow_webhook(&self, dry_run: Request) -> Option<ApiError> {
        let error = self.call_now(dry_run, LONGEST_ADMISSION).await.err();
        error.filter(|error| matches!(error, ApiError::Refused(status) if refusal::is_webhook_failure(status)))
    }

    /// Skips the queue: probes and watches have their own pace, and must not wait behind a backlog.
    pub async fn call_now(&self, request: Request, timeout: Duration) -> Result<String, ApiError> {
        // Told the deadline, the server drops a write that we have stopped waiting for. Its answer needs time to arrive.
        let request = request.with("timeout", format!("{}ms", timeout.mul_f64(0.95).as_millis()));
        self.exchange(request, Purpose::Call, timeout, async |client, request| {
            String::from_utf8(send(&client, request).await?.collect().await?.to_bytes().into())
                .map_err(|_| ApiError::Malformed)
        })
        .await
    }

    async fn open(&self, request: Request) -> Result<(impl AsyncBufRead + Send + use<>, Arc<Client>), ApiError> {
        let open = |client: Arc<Client>, request| async move {
            let chunks = BodyExt::into_data_stream(send(&client, request).await?);
            Ok((chunks.map_err(std::io::Error::other).into_async_read(), client))
        };
        self.exchange(request, Purpose::Watch, self.0.limits.timeout, open).await
    }

    async fn exchange<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        request: Request,
        purpose: Purpose,
        timeout: Duration,
        exchange: impl FnOnce(Arc<Client>, http::Request<Vec<u8>>) -> F,
    ) -> Result<T, ApiError> {
        let pass = || self.0.fence.pass().ok_or_else(|| ApiError::Connect("this operator no longer leads".into()));
        let _in_flight = request.is_write().then(pass).transpose()?;
        if request.is_permitted.as_ref().is_some_and(|is_permitted| !is_permitted()) {
            return Err(ApiError::PermitLapsed);
        }
        if request.user.is_some() {
            self.check_may_impersonate()?;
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

/// kube's own helpers log the bodies of failures, which may quote a Secret.
async fn send(client: &Client, request: http::Request<Vec<u8>>) -> Result<Answer, ApiError> {
    let response = client.clone().oneshot(request.map(Body::from)).await?;
    if response.status().is_success() { Ok(response.into_body()) } else { Err(ApiError::of(response).await) }
}
