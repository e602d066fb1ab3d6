//! `/metrics`, `/healthz` and `/readyz`. Neither probe depends on any member.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use fleetsync_actors::Observer;

/// Serve this on the Supervisor's thread: `/healthz` then answers only while that thread runs.
pub fn routes(observer: Arc<Observer>) -> Router {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .with_state(observer)
}

async fn scrape(State(observer): State<Arc<Observer>>) -> Result<impl IntoResponse, StatusCode> {
    let text = observer.scrape().await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

async fn ready(State(observer): State<Arc<Observer>>) -> impl IntoResponse {
    if observer.metrics.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the hub, or draining; the log says which\n")
    }
}
