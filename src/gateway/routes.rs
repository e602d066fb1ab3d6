//! Answers one request that the hub's API server has authenticated, authorised and passed on.

use std::sync::Arc;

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
    gateway::{self, Route},
};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, body::Incoming, header};
use serde_json::{Value, json};

use super::{
    front_proxy::Caller,
    previews::{PreviewQueue, Previewer, Scope},
};

pub struct Routes {
    user_prefix: String,
    hub: Arc<CommandClient>,
    members: Arc<MemberConnections>,
    previews: PreviewQueue,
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
        Self { user_prefix: config.gateway.user_prefix.0.clone(), hub, members, previews: PreviewQueue::new(previewer) }
    }

    pub async fn answer(&self, caller: Option<Caller>, request: Request<Incoming>) -> Response<Answer> {
        let uri = request.uri().clone();
        let answer = match (caller, Route::parse(uri.path())) {
            (None, _) => Err(Refused(StatusCode::UNAUTHORIZED, "log in to the hub first".into())),
            (_, Some(Route::Discovery)) => Ok(json_answer(StatusCode::OK, &gateway::discovery())),
            (Some(caller), Some(Route::Proxy { member, path })) => self.proxy(&caller, member, path, request).await,
            (Some(caller), Some(Route::Previews { namespace })) if request.method() == Method::POST => {
                self.preview(&caller, namespace, request).await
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
            self.check_may_upgrade(caller, member).await?;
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

    async fn may_create(&self, Caller { user, groups, extra }: &Caller, mut resource: Value) -> Result<bool, Refused> {
        resource["verb"] = "create".into();
        let review = json!({"spec": {"user": user, "groups": groups, "extra": extra, "resourceAttributes": resource}});
        let reviews = Path::collection("authorization.k8s.io", "v1", None, "subjectaccessreviews");
        let verdict = self.hub.json::<Value>(request::Request::create(reviews, &review)).await;
        Ok(verdict.map_err(with_code(StatusCode::SERVICE_UNAVAILABLE))?["status"]["allowed"] == true)
    }

    /// `exec` over a WebSocket starts with a GET, which the hub has let through as a mere read.
    async fn check_may_upgrade(&self, caller: &Caller, member: &str) -> Result<(), Refused> {
        let proxy =
            json!({"group": gateway::GROUP, "resource": "memberclusters", "subresource": "proxy", "name": member});
        let needs =
            format!("exec, attach and port-forward need `create` on memberclusters/proxy {member:?} on the hub");
        self.may_create(caller, proxy).await?.then_some(()).ok_or(Refused(StatusCode::FORBIDDEN, needs))
    }

    async fn preview(
        &self,
        caller: &Caller,
        namespace: Option<&str>,
        request: Request<Incoming>,
    ) -> Result<Response<Answer>, Refused> {
        let objects = json!({"group": "fleetsync.dev", "resource": "federatedobjects", "namespace": namespace});
        let scope = Scope { namespace: namespace.map(Into::into), may_write: self.may_create(caller, objects).await? };
        let status = self.previews.run(scope, self.members.clone(), request.into_body()).await;
        let status = status.map_err(|(code, message)| Refused(code, message))?;
        let preview = json!({"apiVersion": gateway::API_VERSION, "kind": "Preview", "metadata": {"namespace": namespace}, "status": status});
        Ok(json_answer(StatusCode::CREATED, &preview))
    }
}
