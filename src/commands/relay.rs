//! `fleetsync relay`: runs on a member that the hub cannot dial.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use axum::http::Uri;
use fleetsync_actors::Relay;
use fleetsync_model::config::Log;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::member::member_name;
use crate::{files::read_text, hub_access::HubAccess, logging, signals};

#[derive(clap::Args)]
pub struct Options {
    /// Where the hub listens for relays
    #[arg(long, value_name = "wss://HOST", value_parser = hub_url)]
    hub: String,
    /// The name of this cluster's MemberCluster
    #[arg(long, value_name = "NAME", value_parser = member_name)]
    member: String,
    /// The file that holds the member's tunnel token. A change is followed
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// The CA of the hub's certificate, in PEM form [default: those of this machine]
    #[arg(long, value_name = "FILE")]
    hub_ca: Option<PathBuf>,
    /// The member's kubeconfig [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

fn as_https(url: &str) -> Option<Uri> {
    let uri = format!("https://{}", url.strip_prefix("wss://")?).parse::<Uri>().ok()?;
    let is_plain = uri.host().is_some_and(|host| !host.is_empty()) && !url.contains(['@', '?', '#']);
    is_plain.then_some(uri)
}

pub fn hub_url(text: &str) -> Result<String, &'static str> {
    as_https(text).map(|_| text.into()).ok_or("write it as wss://HOST or wss://HOST:PORT, with a path if it has one")
}

/// The file's text, and the certificates in it.
pub fn read_ca(file: &Path) -> anyhow::Result<(String, Vec<Vec<u8>>)> {
    let text = read_text(file, 1)?;
    let found = Vec::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()).flatten().map(|one| one.to_vec()));
    ensure!(!found.is_empty(), "{} holds no certificate in PEM form; check --hub-ca", file.display());
    Ok((text, found))
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    logging::start(&Log::default());
    crate::raise_file_limit();
    let stop = signals::stop_requested()?;
    let mut hub = kube::Config::new(as_https(&options.hub).context("--hub is not a URL")?);
    hub.root_cert = options.hub_ca.as_deref().map(read_ca).transpose()?.map(|(_, certificates)| certificates);
    let api_server = HubAccess::of(options.kubeconfig.clone()).load_any().await;
    let api_server = api_server.context("cannot load the member's kubeconfig; name one with --kubeconfig")?;
    let relay = Relay::new(&options.member, options.token_file.clone(), hub, api_server).map_err(|it| anyhow!(it))?;
    tracing::info!(hub = options.hub, member = options.member, "starting");
    tokio::select! {
        never = relay.run() => match never {},
        () = stop => Ok(()),
    }
}
