//! A chart repository on loopback.

use std::{
    collections::BTreeMap,
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{
    Router,
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot};

/// The archives, by the chart's name and version.
type Charts = Arc<Mutex<BTreeMap<(String, String), Vec<u8>>>>;

/// It serves until it is dropped.
pub struct ChartRepository {
    pub url: String,
    charts: Charts,
    _stop: oneshot::Sender<()>,
}

fn lock(charts: &Charts) -> MutexGuard<'_, BTreeMap<(String, String), Vec<u8>>> {
    charts.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ChartRepository {
    pub async fn start() -> io::Result<Self> {
        let (listener, charts) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, Charts::default());
        let (url, (_stop, stopped)) = (format!("http://{}", listener.local_addr()?), oneshot::channel());
        let routes = Router::new().route("/index.yaml", get(index)).route("/{chart}/{version}/chart.tgz", get(archive));
        let server = axum::serve(listener, routes.with_state(charts.clone()));
        tokio::spawn(server.with_graceful_shutdown(async { _ = stopped.await }).into_future());
        Ok(Self { url, charts, _stop })
    }

    pub fn add(&self, chart: &str, version: &str, archive: Vec<u8>) {
        lock(&self.charts).insert((chart.into(), version.into()), archive);
    }

    /// `files` are paths within the chart, with their contents. They need not have a `Chart.yaml`.
    pub fn pack(chart: &str, version: &str, files: &[(&str, &str)]) -> io::Result<Vec<u8>> {
        let description = json!({"apiVersion": "v2", "name": chart, "version": version}).to_string();
        let files =
            BTreeMap::from_iter([("Chart.yaml", description.as_str())].into_iter().chain(files.iter().copied()));
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, format!("{chart}/{path}"), content.as_bytes())?;
        }
        archive.into_inner()?.finish()
    }
}

async fn index(State(charts): State<Charts>) -> String {
    let mut entries = BTreeMap::<_, Vec<Value>>::new();
    for (name, version) in lock(&charts).keys() {
        let entry = json!({"name": name, "version": version, "urls": [format!("{name}/{version}/chart.tgz")]});
        entries.entry(name.clone()).or_default().push(entry);
    }
    json!({"apiVersion": "v1", "entries": entries}).to_string()
}

async fn archive(State(charts): State<Charts>, Path(key): Path<(String, String)>) -> Result<Vec<u8>, StatusCode> {
    lock(&charts).get(&key).cloned().ok_or(StatusCode::NOT_FOUND)
}
