//! Lets previews take turns, within limits that keep one caller from harming the operator or another caller.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use axum::body::{Body, to_bytes};
use fleetsync_actors::MemberConnections;
use fleetsync_model::gateway::{PreviewSpec, PreviewStatus};
use futures::future::LocalBoxFuture;
use hyper::{StatusCode, body::Incoming};
use serde::Deserialize;
use tokio::sync::{Mutex, Semaphore, oneshot};

const MAX_MEBIBYTES: usize = 4;
/// Parsed, a small value takes a hundred times the room of its text.
const MAX_VALUES: usize = 200_000;
const AT_ONCE: usize = 2;
/// Of which one runs.
const MAX_FOR_ONE_NAMESPACE: usize = 16;
/// The hub gives up after a minute.
const TIMEOUT: Duration = Duration::from_secs(55);

/// What the hub has authorised the caller for.
pub struct Scope {
    /// `None` is all of them, and the cluster scope.
    pub namespace: Option<String>,
    /// Whether it could create the objects itself.
    pub may_write: bool,
}

pub struct PreviewRequest {
    pub spec: PreviewSpec,
    pub scope: Scope,
    pub members: Arc<MemberConnections>,
}

pub trait Previewer: Send + Sync + 'static {
    fn preview(&self, request: PreviewRequest) -> LocalBoxFuture<'_, PreviewStatus>;
}

pub struct PreviewQueue {
    previewer: Arc<dyn Previewer>,
    by_namespace: Mutex<BTreeMap<Option<String>, Weak<Mutex<()>>>>,
    running: Arc<Semaphore>,
}

type Refused = (StatusCode, String);

async fn read(body: Incoming) -> Result<PreviewSpec, Refused> {
    #[derive(Deserialize)]
    struct Preview {
        spec: PreviewSpec,
    }
    let text = to_bytes(Body::new(body), MAX_MEBIBYTES << 20).await.ok();
    let text = text.filter(|text| text.iter().filter(|byte| b"{[,".contains(byte)).count() <= MAX_VALUES);
    let limits = format!("a preview may have {MAX_MEBIBYTES} MiB and {MAX_VALUES} values: give fewer files at a time");
    let preview = serde_json::from_slice::<Preview>(&text.ok_or((StatusCode::PAYLOAD_TOO_LARGE, limits))?);
    Ok(preview.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?.spec)
}

impl PreviewQueue {
    pub fn new(previewer: Arc<dyn Previewer>) -> Self {
        Self { previewer, by_namespace: Mutex::default(), running: Semaphore::new(AT_ONCE).into() }
    }

    async fn line_of(&self, namespace: &Option<String>) -> Option<Arc<Mutex<()>>> {
        let mut lines = self.by_namespace.lock().await;
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(namespace).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(namespace.clone(), Arc::downgrade(&line));
        (Arc::strong_count(&line) <= MAX_FOR_ONE_NAMESPACE).then_some(line)
    }

    pub async fn run(
        &self,
        scope: Scope,
        members: Arc<MemberConnections>,
        body: Incoming,
    ) -> Result<PreviewStatus, Refused> {
        let busy =
            (StatusCode::SERVICE_UNAVAILABLE, "too many previews of this namespace are waiting; try again".into());
        let line = self.line_of(&scope.namespace).await.ok_or(busy)?;
        let answer = async {
            let (own_turn, spec) = (line.lock_owned().await, read(body).await?);
            let turns = (own_turn, self.running.clone().acquire_owned().await);
            let (previewer, (mut reply, status)) = (self.previewer.clone(), oneshot::channel());
            // Planning can take long, and must hold up no stream of logs. It ends when its caller has gone.
            tokio::task::spawn_blocking(move || {
                let (_turns, runtime) = (turns, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
                let status = runtime.block_on(async {
                    tokio::select! {
                        status = previewer.preview(PreviewRequest { spec, scope, members }) => Some(status),
                        () = reply.closed() => None,
                    }
                });
                std::io::Result::Ok(status.is_some_and(|status| reply.send(status).is_ok()))
            });
            status.await.map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "the preview has failed".into()))
        };
        let too_slow =
            (StatusCode::GATEWAY_TIMEOUT, format!("the preview took over {TIMEOUT:?}: give fewer objects at a time"));
        tokio::time::timeout(TIMEOUT, answer).await.map_err(|_| too_slow)?
    }
}
