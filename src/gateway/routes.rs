//! Answers one request that the hub's API server has authenticated, authorised and passed on.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, to_bytes};
use fleetsync_actors::{
    MemberConnections,
    client::{
        CommandClient,
        forward::{Answer, json_answer, refusal},
        request::{self, Path},
    },
};
use fleetsync_model::{
    config::Config,
    failure::one_line,
    gateway::{self, PreviewSpec, PreviewStatus, Route},
};
use futures::future::LocalBoxFuture;
use hyper::{HeaderMap, Method, Request, Response, StatusCode, body::Incoming, header};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};

use super::front_proxy::Caller;

const MAX_PREVIEW_MEBIBYTES: usize = 16;
const PREVIEWS_AT_ONCE: usize = 2;
const PREVIEWS_WAITING: usize = 16;
/// The hub gives up after a minute.
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(55);

pub struct PreviewRequest {
    pub spec: PreviewSpec,
    /// The namespace that the caller has been authorised for. `None` is all of them, and the cluster scope.
    pub within: Option<String>,
    pub members: Arc<MemberConnections>,
}

pub trait Previewer: Send + Sync + 'static {
    fn preview(&self, request: PreviewRequest) -> LocalBoxFuture<'_, PreviewStatus>;
}

pub struct Routes {
    user_prefix: String,
    hub: Arc<CommandClient>,
    members: Arc<MemberConnections>,
    previewer: Arc<dyn Previewer>,
    running: Arc<Semaphore>,
    admitted: Semaphore,
}

struct Refused(StatusCode, String);

fn with_code<E: ToString>(code: StatusCode) -> impl Fn(E) -> Refused {
    move |error| Refused(code, error.to_string())
}

impl Routes {
    pub fn new(
        config: &Config,
        hub: Arc<CommandClient>,
        members: Arc<MemberConnections>,
        previewer: Arc<dyn Previewer>,
    ) -> Self {
        Self {
            user_prefix: config.gateway.user_prefix.0.clone(),
            hub,
            members,
            previewer,
            running: Semaphore::new(PREVIEWS_AT_ONCE).into(),
            admitted: Semaphore::new(PREVIEWS_AT_ONCE + PREVIEWS_WAITING),
        }
    }

    pub async fn answer(&self, caller: Option<Caller>, request: Request<Incoming>) -> Response<Answer> {
        let uri = request.uri().clone();
        let answer = match (caller, Route::parse(uri.path())) {
            (None, _) => Err(Refused(StatusCode::UNAUTHORIZED, "log in to the hub first".into())),
            (_, Some(Route::Discovery)) => Ok(json_answer(StatusCode::OK, &gateway::discovery())),
            (Some(caller), Some(Route::Proxy { member, path })) => self.proxy(&caller, member, path, request).await,
            (_, Some(Route::Previews { namespace })) if request.method() == Method::POST => {
                self.preview(namespace, request).await
            }
            (_, Some(Route::Previews { .. })) => {
                Err(Refused(StatusCode::METHOD_NOT_ALLOWED, "a preview is created, and is not stored".into()))
            }
            (_, None) => Err(Refused(StatusCode::NOT_FOUND, "the gateway has no such path".into())),
        };
        answer.unwrap_or_else(|Refused(code, message)| refusal(code, &one_line(&message, 1024)))
    }

    async fn proxy(
        &self,
        caller: &Caller,
        member: &str,
        path: &str,
        mut request: Request<Incoming>,
    ) -> Result<Response<Answer>, Refused> {
        if request.headers().contains_key(header::UPGRADE) {
            self.check_may_create(caller, member).await?;
        }
        let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
        *request.uri_mut() = format!("{path}{query}").parse().map_err(with_code(StatusCode::BAD_REQUEST))?;
        *request.headers_mut() = self.headers_for_member(caller, request.headers())?;
        let unavailable = |why: String| Refused(StatusCode::SERVICE_UNAVAILABLE, format!("member {member}: {why}"));
        let not_ready = || unavailable("it is not ready, or is no member; `fleetsync status` says which".into());
        let forwarder = self.members.get(&member.into()).ok_or_else(not_ready)?.forwarder();
        async { forwarder?.forward(request).await }.await.map_err(|error| unavailable(error.to_string()))
    }

    fn headers_for_member(&self, caller: &Caller, given: &HeaderMap) -> Result<HeaderMap, Refused> {
        let passed = given.iter().filter(|(name, _)| gateway::is_passed_on(name.as_str()));
        let mut headers = HeaderMap::from_iter(passed.map(|(name, value)| (name.clone(), value.clone())));
        let groups = caller.groups.iter().map(|group| ("impersonate-group", group));
        for (header, name) in groups.chain([("impersonate-user", &caller.user)]) {
            let name = format!("{}{name}", self.user_prefix).try_into().map_err(with_code(StatusCode::BAD_REQUEST))?;
            headers.append(header, name);
        }
        Ok(headers)
    }

    /// `exec` over a WebSocket starts with a GET, which the hub has let through as a mere read.
    async fn check_may_create(&self, Caller { user, groups, extra }: &Caller, member: &str) -> Result<(), Refused> {
        let attributes = json!({"verb": "create", "group": gateway::GROUP, "version": "v1", "resource": "memberclusters", "subresource": "proxy", "name": member});
        let review =
            json!({"spec": {"user": user, "groups": groups, "extra": extra, "resourceAttributes": attributes}});
        let reviews = Path::collection("authorization.k8s.io", "v1", None, "subjectaccessreviews");
        let verdict = self.hub.json::<Value>(request::Request::create(reviews, &review)).await;
        let is_allowed = verdict.map_err(with_code(StatusCode::SERVICE_UNAVAILABLE))?["status"]["allowed"] == true;
        let needs = || {
            format!(
                "for exec, attach or port-forward, {user:?} needs `create` on memberclusters/proxy {member:?} on the hub"
            )
        };
        is_allowed.then_some(()).ok_or_else(|| Refused(StatusCode::FORBIDDEN, needs()))
    }

    async fn preview(&self, within: Option<&str>, request: Request<Incoming>) -> Result<Response<Answer>, Refused> {
        #[derive(Deserialize)]
        struct Preview {
            spec: PreviewSpec,
        }
        let busy = |_| Refused(StatusCode::TOO_MANY_REQUESTS, "too many previews are waiting; try again".into());
        let _place = self.admitted.try_acquire().map_err(busy)?;
        let answer = async {
            let body = to_bytes(Body::new(request.into_body()), MAX_PREVIEW_MEBIBYTES << 20).await;
            let too_large =
                format!("a preview may have {MAX_PREVIEW_MEBIBYTES} MiB at most: give fewer files at a time");
            let body = body.map_err(|_| Refused(StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
            let turn = self.running.clone().acquire_owned().await;
            let Preview { spec } = serde_json::from_slice(&body).map_err(with_code(StatusCode::BAD_REQUEST))?;
            let request = PreviewRequest { spec, within: within.map(Into::into), members: self.members.clone() };
            let (previewer, (mut reply, status)) = (self.previewer.clone(), oneshot::channel());
            // Planning can take long, and must hold up no stream of logs. It ends when its caller has gone.
            tokio::task::spawn_blocking(move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                let status = runtime.block_on(async {
                    tokio::select! {
                        status = previewer.preview(request) => Some(status),
                        () = reply.closed() => None,
                    }
                });
                status.map(|status| reply.send(status));
                drop(turn);
                std::io::Result::Ok(())
            });
            status.await.map_err(|_| Refused(StatusCode::INTERNAL_SERVER_ERROR, "the preview has failed".into()))
        };
        let too_slow = |_| {
            Refused(
                StatusCode::GATEWAY_TIMEOUT,
                format!("the preview took over {PREVIEW_TIMEOUT:?}: give fewer objects at a time"),
            )
        };
        let status = tokio::time::timeout(PREVIEW_TIMEOUT, answer).await.map_err(too_slow)??;
        let metadata = json!({"namespace": within});
        Ok(json_answer(
            StatusCode::CREATED,
            &json!({"apiVersion": gateway::API_VERSION, "kind": "Preview", "metadata": metadata, "status": status}),
        ))
    }
}
