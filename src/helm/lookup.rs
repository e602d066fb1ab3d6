//! Stands between Helm and a member for the time of one run. Helm gets no credential, and only reads pass.

use std::{
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::{Path as Captured, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use fleetsync_actors::{
    charts::MemberReader,
    client::{ApiError, request::Path},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot};

/// What Helm has been told.
#[derive(Default)]
pub struct Lookups {
    /// The `data` of each Secret.
    pub secrets: Vec<Value>,
    pub has_asked_for_secrets: bool,
    /// The member did not answer. Helm passes over some such errors, and would render as if nothing were there.
    pub outage: Option<String>,
}

#[derive(Clone)]
struct Shared {
    member: MemberReader,
    lookups: Arc<Mutex<Lookups>>,
}

/// It serves until it is dropped.
pub struct LookupProxy {
    pub kubeconfig: Value,
    lookups: Arc<Mutex<Lookups>>,
    _stop: oneshot::Sender<()>,
}

impl LookupProxy {
    pub async fn start(member: MemberReader) -> io::Result<Self> {
        // Other processes can reach loopback too.
        let mut password = [0; 16];
        getrandom::fill(&mut password).map_err(|error| io::Error::other(error.to_string()))?;
        let (listener, password) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, hex::encode(password));
        let kubeconfig = json!({
            "current-context": "member",
            "contexts": [{"name": "member", "context": {"cluster": "member"}}],
            "clusters": [{"name": "member", "cluster": {"server": format!("http://{}/{password}", listener.local_addr()?)}}],
        });
        let (lookups, (_stop, stopped)) = (Arc::<Mutex<Lookups>>::default(), oneshot::channel());
        let routes = Router::new().route(&format!("/{password}/{{*path}}"), get(forward));
        let server = axum::serve(listener, routes.with_state(Shared { member, lookups: lookups.clone() }));
        tokio::spawn(server.with_graceful_shutdown(async { _ = stopped.await }).into_future());
        Ok(Self { kubeconfig, lookups, _stop })
    }

    pub fn finish(self) -> Lookups {
        self.lookups.lock().map(|mut lookups| std::mem::take(&mut *lookups)).unwrap_or_default()
    }
}

async fn forward(
    State(Shared { member, lookups }): State<Shared>,
    Captured(path): Captured<String>,
) -> impl IntoResponse {
    let segments: Vec<_> = path.split('/').collect();
    let answer = member.get(segments.iter().skip(1).fold(Path::root(segments[0]), |path, next| path.join(next))).await;
    let is_about_secrets =
        matches!(segments[..], ["api", "v1", "secrets"] | ["api", "v1", "namespaces", _, "secrets", ..]);
    let mut lookups = lookups.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    lookups.has_asked_for_secrets |= is_about_secrets;
    let (code, body) = match answer {
        Ok(body) => {
            let found: Value =
                if is_about_secrets { serde_json::from_str(&body).unwrap_or_default() } else { Value::Null };
            let secrets = found["items"].as_array().into_iter().flatten().chain([&found]);
            lookups.secrets.extend(secrets.map(|secret| secret["data"].clone()).filter(Value::is_object));
            (200, body)
        }
        // A broken API extension answers 503, and Helm goes on without it.
        Err(ApiError::Refused(status)) if matches!(status.code, 400 | 403..=405 | 503) => {
            let mut body = json!(status);
            (body["apiVersion"], body["kind"]) = ("v1".into(), "Status".into());
            (status.code, body.to_string())
        }
        Err(error) => (502, lookups.outage.insert(error.to_string()).clone()),
    };
    (StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY), [(CONTENT_TYPE, "application/json")], body)
}
