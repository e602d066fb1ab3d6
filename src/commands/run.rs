use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use fleetsync_actors::Metrics;
use tokio::net::TcpListener;

use crate::{cli::HubAccess, http, logging, settings, signals};

#[derive(clap::Args)]
pub struct Options {
    /// The settings, in TOML [default: every key has its default]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    hub: HubAccess,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let config = options.config.as_deref().map(settings::load).transpose()?.unwrap_or_default();
    logging::start(&config.log);
    actix::System::new().block_on(async {
        let stop = signals::stop_requested()?;
        let hub = options.hub.load().await?;
        let address = config.http.address;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another http.address"))?;
        tracing::info!(address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
        let metrics = Arc::new(Metrics::default());
        tokio::spawn(axum::serve(listener, http::routes(metrics.clone())).into_future());
        Ok(fleetsync_actors::run(config, hub, metrics, stop).await?)
    })
}
