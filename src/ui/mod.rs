//! The web page and `/actors`. They only read, but they show names, so they have a listener of their own.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Json, Router,
    extract::{Query, Request, State},
    http::{HeaderValue, StatusCode, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use fleetsync_actors::{Absent, Observer};
use fleetsync_model::view::{ActorQuery, DetailQuery, GridQuery, MAX_PAGE};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 10] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page.css", "text/css", include_str!("page.css")),
    ("/main.js", "text/javascript", include_str!("main.js")),
    ("/dom.js", "text/javascript", include_str!("dom.js")),
    ("/grid.js", "text/javascript", include_str!("grid.js")),
    ("/address.js", "text/javascript", include_str!("address.js")),
    ("/keyboard.js", "text/javascript", include_str!("keyboard.js")),
    ("/summary.js", "text/javascript", include_str!("summary.js")),
    ("/detail.js", "text/javascript", include_str!("detail.js")),
    ("/actors.js", "text/javascript", include_str!("actors.js")),
];

type Answer = Result<Response, (StatusCode, String)>;

pub fn routes(observer: Arc<Observer>, address: SocketAddr) -> Router {
    let assets = ASSETS.into_iter().fold(Router::new(), |router, (path, content_type, content)| {
        router.route(path, get(([(header::CONTENT_TYPE, content_type)], content)))
    });
    assets
        .route("/actors", get(actors))
        .route("/page/grid", get(grid))
        .route("/page/cell", get(detail))
        .route("/page/detail", get(detail))
        .with_state(observer)
        .layer(middleware::from_fn_with_state(address, guard))
}

/// Any site can point a name of its own at 127.0.0.1, and would then read a forwarded port as its own origin.
fn is_local_name(request: &Request) -> bool {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    host.is_some_and(|host| {
        host.host() == "localhost" || host.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

async fn guard(State(address): State<SocketAddr>, request: Request, next: Next) -> Response {
    if address.ip().is_loopback() && !is_local_name(&request) {
        return (StatusCode::FORBIDDEN, "use localhost or an IP address to reach this page\n").into_response();
    }
    let mut response = next.run(request).await;
    response.headers_mut().extend([
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ]);
    response
}

fn unavailable(absent: Absent) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, absent.to_string())
}

async fn actors(State(observer): State<Arc<Observer>>, Query(query): Query<ActorQuery>) -> Answer {
    if query.limit > MAX_PAGE {
        return Err((StatusCode::BAD_REQUEST, format!("limit is at most {MAX_PAGE}; use offset for the rest")));
    }
    Ok(Json(observer.actors(query).await.map_err(unavailable)?).into_response())
}

async fn grid(State(observer): State<Arc<Observer>>, Query(query): Query<GridQuery>) -> Answer {
    Ok(Json(observer.grid(query).await.map_err(unavailable)?).into_response())
}

async fn detail(State(observer): State<Arc<Observer>>, Query(query): Query<DetailQuery>) -> Answer {
    Ok(Json(observer.detail(query).await.map_err(unavailable)?).into_response())
}
