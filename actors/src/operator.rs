//! Runs the supervisor while this process leads, and drains it on request.

use std::{future::pending, ops::ControlFlow, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use fleetsync_model::{config::Config, identity::HubId, store::Store};
use futures::{FutureExt, future::maybe_done};
use parking_lot::Mutex;
use tracing::Instrument;

use crate::{
    client::{Pacer, hub::Hub},
    cluster::{ConcurrencyBudget, Interner},
    confirmer::Confirmer,
    election::{Election, Term},
    kubefed,
    messages::SupervisorMessage,
    metrics::{ActorKind, Metrics},
    object::StatusWritePriority,
    observer::Observer,
    sources::HubResources,
    supervision::{self, Arbiters},
    supervisor::Supervisor,
    workers::Workers,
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
    pub store: Arc<Mutex<Store>>,
    pub confirmer: Confirmer,
    pub config: Config,
    pub hub: Hub,
    pub hub_id: HubId,
    pub hub_resources: Arc<HubResources>,
    pub metrics: Arc<Metrics>,
    pub interner: Interner,
    pub pacer: Pacer,
    pub concurrency: ConcurrencyBudget,
    pub workers: Arc<Workers>,
    pub priority: StatusWritePriority,
    /// Present for the actors of KubeFed's kinds, which have a Supervisor of their own.
    pub kubefed: Option<Arc<kubefed::KubeFedState>>,
}

impl Shared {
    /// One shard writes the members' status, finalizers and ClusterProfiles, and serves KubeFed's kinds.
    pub fn keeps_members(&self) -> bool {
        self.config.hub.shard.is_main()
    }
}

/// How long a drain may keep a standby waiting. The new leader allows for writes that are still in flight.
const HANDOVER: Duration = Duration::from_secs(1);

/// Runs the operator until `shutdown` completes. Call it on an actix system.
///
/// A hub that is away, or that lacks the CRDs, is waited for. A leader that loses the Lease drops
/// all its actors, and stands for election again.
pub async fn run(
    config: Config,
    access: kube::Config,
    observer: Arc<Observer>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (mut shutdown, metrics) = (pin!(shutdown), &observer.metrics);
    let connect = {
        let (config, metrics) = (config.clone(), metrics.clone());
        move || Hub::connect(access.clone(), &config, &metrics)
    };
    let hub = connect().map_err(|error| Error::HubClient(error.into()))?;
    let hub_id = tokio::select! {
        id = hub.id(&config) => id.map_err(Error::HubId)?,
        () = &mut shutdown => return Ok(()),
    };
    tracing::info!(hub_id = hub_id.as_str(), shard = config.hub.shard.name(), "starting");
    let election = match config.leader_election.enabled {
        true => Some(Election::new(connect.clone(), hub_id.clone(), &config).await.map_err(Error::Threads)?),
        false => None,
    };
    drop(hub);

    loop {
        // Each term has its own fence, so an actor that outlives its term stays shut out.
        let hub = connect().map_err(|error| Error::HubClient(error.into()))?;
        let mut lease = None;
        if let Some(election) = &election {
            let (fence, observer) = (hub.connection.fence().clone(), observer.clone());
            tokio::select! {
                term = election.win(fence, move |holder| observer.stand_by(Some(holder))) => lease = Some((&**election, term)),
                () = &mut shutdown => return Ok(()),
            }
        }
        let (config, hub_id, metrics) = (config.clone(), hub_id.clone(), metrics.clone());
        let hub_resources = HubResources::new(hub.clone(), hub_id.clone(), config.clone());
        let (store, confirmer, interner, pacer, concurrency, workers) = Default::default();
        let priority = StatusWritePriority::new(config.hub.concurrency);
        let shared = Arc::new(Shared {
            store,
            confirmer,
            config,
            hub,
            hub_id,
            hub_resources,
            metrics,
            interner,
            pacer,
            concurrency,
            workers,
            priority,
            kubefed: None,
        });
        if lead(shared, lease, &observer, &mut shutdown).await?.is_break() {
            tracing::info!("stopped");
            return Ok(());
        }
        tracing::warn!("the Lease is lost, so all work has stopped; standing for election again");
        observer.stand_by(None);
    }
}

/// One term as the leader. It breaks on shutdown, and continues when the Lease is lost.
async fn lead(
    shared: Arc<Shared>,
    mut lease: Option<(&Election, Term)>,
    observer: &Observer,
    shutdown: impl Future<Output = ()>,
) -> Result<ControlFlow<()>, Error> {
    let (settings, fence) = (&shared.config.supervisor, shared.hub.connection.fence());
    let arbiters = Arbiters::new(settings.arbiters).map_err(Error::Threads)?;
    let (address, inbox) = supervision::mailbox(shared.metrics.mailbox(ActorKind::Supervisor, None));
    observer.lead(address.clone());
    let supervisor = supervision::drive(Supervisor::new(shared.clone(), arbiters, address.clone()), inbox);
    let supervisor = AssertUnwindSafe(supervisor.instrument(tracing::error_span!("supervisor"))).catch_unwind();
    let mut supervisor = pin!(supervisor);
    let deposed = async {
        match &mut lease {
            Some((_, term)) => _ = term.await,
            None => pending().await,
        }
    };
    tokio::select! {
        _ = &mut supervisor => return Err(Error::Supervisor),
        ended = AssertUnwindSafe(kubefed::serve(&shared, observer)).catch_unwind() => return Err(ended.unwrap_or(Error::Supervisor)),
        () = deposed => return Ok(ControlFlow::Continue(())),
        () = shutdown => {}
    }

    tracing::info!("draining");
    address.send(SupervisorMessage::Drain);
    let mut drained = pin!(maybe_done(tokio::time::timeout(settings.drain_timeout.0, supervisor)));
    if let Some((election, mut term)) = lease {
        _ = tokio::time::timeout(HANDOVER, &mut drained).await;
        // A renewal that ended later would open the fence again.
        term.0.abort();
        _ = (&mut term).await;
        fence.close();
        shared.metrics.leader.set(0);
        election.release().await;
    }
    (&mut drained).await;
    match drained.take_output() {
        Some(Ok(outcome)) => outcome.map_err(|_| Error::Supervisor)?,
        _ => tracing::warn!("some requests were still in flight; the next start will check their outcome"),
    }
    Ok(ControlFlow::Break(()))
}
