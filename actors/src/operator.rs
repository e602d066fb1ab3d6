//! Starts the supervisor, and drains it on request.

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc};

use fleetsync_model::{config::Config, identity::HubId};
use futures::FutureExt;
use tracing::Instrument;

use crate::{
    census::Census,
    hub::Hub,
    messages::SupervisorMessage,
    metrics::{ActorKind, Metrics},
    supervision::{self, Arbiters},
    supervisor::Supervisor,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot build a client for the hub")]
    HubClient(#[source] Box<kube::Error>),
    #[error("{0}")]
    HubId(String),
    #[error("cannot start the threads that run the actors")]
    Threads(#[source] std::io::Error),
    #[error("the supervisor failed")]
    Supervisor,
}

/// What every actor can reach.
pub struct Shared {
    pub census: Census,
    pub config: Config,
    pub hub: Hub,
    pub hub_id: HubId,
    pub metrics: Arc<Metrics>,
}

/// Runs the operator until `shutdown` completes. Call it on an actix system.
///
/// A hub that is away, or that lacks the CRDs, is waited for.
pub async fn run(
    config: Config,
    hub: kube::Config,
    metrics: Arc<Metrics>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut shutdown = pin!(shutdown);
    let hub = Hub::connect(hub, &config, &metrics).map_err(|error| Error::HubClient(error.into()))?;
    let hub_id = tokio::select! {
        id = hub.id(&config) => id.map_err(Error::HubId)?,
        () = &mut shutdown => return Ok(()),
    };
    tracing::info!(hub_id = hub_id.as_str(), "starting");

    let arbiters = Arbiters::new(config.supervisor.arbiters).map_err(Error::Threads)?;
    let drain_timeout = config.supervisor.drain_timeout.0;
    let (address, inbox) = supervision::mailbox(metrics.mailbox(ActorKind::Supervisor, None));
    let shared = Arc::new(Shared { census: Census::default(), config, hub, hub_id, metrics });
    let supervisor = supervision::drive(Supervisor::new(shared, arbiters, address.clone()), inbox);
    let mut supervisor =
        pin!(AssertUnwindSafe(supervisor.instrument(tracing::error_span!("supervisor"))).catch_unwind());
    tokio::select! {
        _ = &mut supervisor => return Err(Error::Supervisor),
        () = shutdown => {}
    }

    tracing::info!("draining");
    address.send(SupervisorMessage::Drain);
    match tokio::time::timeout(drain_timeout, supervisor).await {
        Ok(outcome) => outcome.map_err(|_| Error::Supervisor)?,
        Err(_) => tracing::warn!("some requests were still in flight; the next start will check their outcome"),
    }
    tracing::info!("stopped");
    Ok(())
}
