//! A loopback proxy in front of one of our API servers, which delays, drops or fails requests.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, BodyDataStream, to_bytes},
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, pending},
    stream,
};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{broadcast, watch},
    task::JoinSet,
};

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    pub uri: String,
    pub body: Value,
}

impl Seen {
    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.uri.contains("dryRun=")
    }

    pub fn is_watch(&self) -> bool {
        self.uri.contains("watch=true")
    }

    pub fn is_probe(&self) -> bool {
        ["/readyz", "/version", "/api/v1/namespaces/kube-system?"].iter().any(|path| self.uri.starts_with(path))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Pass,
    Hang,
    /// Sends headers, then a body that never ends.
    Trickle,
    Answer(u16),
    /// Ends a watch as a server does that no longer has its version.
    Expire,
    /// Passes a list on, asking for one item to a page.
    ShortPages,
    /// Passes the request on, and never answers.
    DropReply,
    /// Passes the request on after [`Relay::release`], even if its sender has given up.
    Hold,
}

type Rule = Box<dyn Fn(&Seen) -> Action + Send>;

/// A request on its way to the server. It is sent only if this is awaited.
pub type Forward = BoxFuture<'static, Response>;
type Interceptor = Arc<dyn Fn(Seen, Forward) -> Forward + Send + Sync>;

struct Shared {
    upstream: Mutex<kube::Client>,
    rule: Mutex<Rule>,
    interceptor: Mutex<Interceptor>,
    seen: Mutex<Vec<Seen>>,
    release: watch::Sender<()>,
    /// Part of the path of the watches that are to go silent.
    deafen: broadcast::Sender<&'static str>,
}

pub struct Relay {
    shared: Arc<Shared>,
    port: u16,
    silence: watch::Sender<()>,
    _servers: JoinSet<()>,
}

impl Relay {
    pub async fn to(upstream: &kube::Client) -> Self {
        let rule: Rule = Box::new(|_| Action::Pass);
        let shared = Arc::new(Shared {
            upstream: upstream.clone().into(),
            rule: rule.into(),
            interceptor: Mutex::new(Arc::new(|_, forward| forward)),
            seen: Mutex::default(),
            release: watch::Sender::new(()),
            deafen: broadcast::Sender::new(8),
        });
        let (front, back) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (port, back_address) = (front.local_addr().unwrap().port(), back.local_addr().unwrap());
        let silence = watch::Sender::new(());
        let (mut servers, routes, silenced) =
            (JoinSet::new(), Router::new().fallback(relay).with_state(shared.clone()), silence.clone());
        servers.spawn(async move { axum::serve(back, routes).await.unwrap() });
        servers.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = front.accept().await {
                let mut silenced = silenced.subscribe();
                connections.spawn(async move {
                    let mut server = TcpStream::connect(back_address).await.unwrap();
                    tokio::select! {
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                        _ = silenced.changed() => pending().await,
                    }
                });
            }
        });
        Self { shared, port, silence, _servers: servers }
    }

    pub fn kubeconfig(&self) -> Value {
        json!({
            "current-context": "relay",
            "clusters": [{"name": "relay", "cluster": {"server": format!("http://127.0.0.1:{}", self.port)}}],
            "users": [{"name": "nobody", "user": {}}],
            "contexts": [{"name": "relay", "context": {"cluster": "relay", "user": "nobody"}}],
        })
    }

    pub fn set(&self, rule: impl Fn(&Seen) -> Action + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Does `action` to the requests that `matches`, and passes the others.
    pub fn on(&self, matches: impl Fn(&Seen) -> bool + Send + 'static, action: Action) {
        self.set(move |seen| if matches(seen) { action } else { Action::Pass });
    }

    /// Stands between the relay and the server, for what no [`Action`] can do.
    pub fn intercept(&self, interceptor: impl Fn(Seen, Forward) -> Forward + Send + Sync + 'static) {
        *self.shared.interceptor.lock().unwrap() = Arc::new(interceptor);
    }

    pub fn heal(&self) {
        self.set(|_| Action::Pass);
    }

    /// Puts another server behind the same address.
    pub fn switch_to(&self, upstream: &kube::Client) {
        *self.shared.upstream.lock().unwrap() = upstream.clone();
        self.silence_open_connections();
    }

    pub fn release(&self) {
        self.shared.release.send_replace(());
    }

    /// Stops forwarding on the connections that are open, and keeps them open. New ones work.
    pub fn silence_open_connections(&self) {
        self.silence.send_replace(());
    }

    /// The open watches of that collection stay open, and deliver nothing more. New ones work.
    pub fn deafen_open_watches(&self, collection: &'static str) {
        self.shared.deafen.send(collection).unwrap();
    }

    pub fn seen(&self, matches: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().iter().filter(|seen| matches(seen)).cloned().collect()
    }

    pub fn writes(&self) -> Vec<Seen> {
        self.seen(Seen::is_write)
    }

    pub fn deletes(&self) -> Vec<Seen> {
        self.seen(|seen| seen.method == "DELETE")
    }

    pub async fn until_seen(&self, count: usize, matches: impl Fn(&Seen) -> bool) {
        super::until("a request at the relay", async || self.seen(&matches).len(), |&seen| seen >= count).await;
    }
}

/// The refusal is an event in a stream that began well.
pub fn expired_watch() -> Response {
    let status = json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410, "message": "too old"});
    format!("{}\n", json!({"type": "ERROR", "object": status})).into_response()
}

fn silent_after(silence: impl Future<Output = ()> + Send + 'static, body: Body) -> Body {
    let next = async |(mut silence, mut chunks): (BoxFuture<'static, ()>, BodyDataStream)| {
        tokio::select! {
            biased;
            () = &mut silence => pending().await,
            chunk = chunks.next() => Some((chunk?, (silence, chunks))),
        }
    };
    Body::from_stream(stream::unfold((silence.boxed(), body.into_data_stream()), next))
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let seen = Seen {
        method: parts.method.to_string(),
        uri: parts.uri.to_string(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let action = shared.rule.lock().unwrap()(&seen);
    let mut released = shared.release.subscribe();
    shared.seen.lock().unwrap().push(seen.clone());
    parts.headers.remove("host");
    if matches!(action, Action::ShortPages) {
        parts.uri = parts.uri.to_string().replace("limit=500", "limit=1").parse().unwrap();
    }
    let upstream = shared.upstream.lock().unwrap().clone();
    let forward = async move {
        let answer = upstream.send(Request::from_parts(parts, body.into())).await;
        answer.map_or_else(|_| StatusCode::BAD_GATEWAY.into_response(), |response| response.map(Body::new))
    };
    let forward = shared.interceptor.lock().unwrap()(seen.clone(), forward.boxed());
    match action {
        Action::Pass if seen.is_watch() => {
            let mut deafened = shared.deafen.subscribe();
            let silence = async move { while deafened.recv().await.is_ok_and(|part| !seen.uri.contains(part)) {} };
            forward.await.map(|body| silent_after(silence, body))
        }
        Action::Pass | Action::ShortPages => forward.await,
        Action::Hang => pending().await,
        Action::Answer(code) => (StatusCode::from_u16(code).unwrap(), "the relay says no").into_response(),
        Action::Expire => expired_watch(),
        Action::Trickle => {
            let drip = async |()| {
                tokio::time::sleep(Duration::from_millis(100)).await;
                Some((Ok::<_, std::io::Error>(" "), ()))
            };
            Body::from_stream(stream::unfold((), drip)).into_response()
        }
        Action::DropReply => {
            tokio::spawn(forward);
            pending().await
        }
        Action::Hold => tokio::spawn(async move {
            released.changed().await.unwrap();
            forward.await
        })
        .await
        .unwrap(),
    }
}
