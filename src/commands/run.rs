use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use fleetsync_actors::{Observer, platform};
use tokio::net::TcpListener;

use super::previews::Previews;
use crate::{
    gateway, helm::HelmProgram, http, hub_access::HubAccess, logging, notifier::Notifier, settings, signals, ui,
};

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
    crate::raise_file_limit();
    actix::System::new().block_on(async {
        let stop = signals::stop_requested()?;
        let hub = options.hub.load().await?;
        let address = config.http.address;
        let listener = platform::listen(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another http.address"))?;
        tracing::info!(address = %listener.local_addr()?, "serving /metrics, /healthz and /readyz");
        let mut observer = Observer::default();
        let notifier = Notifier::start(&config, &observer.metrics)?;
        observer.notify = notifier.inlet();
        let observer = Arc::new(observer);
        tokio::spawn(axum::serve(listener, http::routes(observer.clone())).into_future());
        let address = config.http.ui_address;
        // The fleet matters more than the page.
        match TcpListener::bind(address).await {
            Ok(listener) => {
                tracing::info!(address = %listener.local_addr()?, "serving the web page and /actors");
                tokio::spawn(axum::serve(listener, ui::routes(observer.clone(), address)).into_future());
            }
            Err(error) => tracing::warn!(%address, %error, "cannot serve the web page; choose another http.ui_address"),
        }
        let mut _gateway = None;
        // Behind its Service are the pods of the main shard alone.
        if let Some(address) = config.gateway.address.0.filter(|_| config.hub.shard.is_main()) {
            let previews = Previews::new(config.clone(), hub.clone());
            _gateway = Some(gateway::start(address, (config.clone(), hub.clone()), &observer, previews).await?);
        }
        let helm = HelmProgram::pool(&config.charts);
        let outcome = fleetsync_actors::run(config, hub, helm, observer, stop).await;
        notifier.finish().await;
        Ok(outcome?)
    })
}
