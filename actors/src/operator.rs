//! Runs the supervisor while this process leads, and drains it on request.

use std::{future::pending, ops::ControlFlow, panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use fleetsync_model::{config::Config, identity::HubId};
use futures::{
    FutureExt,
    future::{OptionFuture, join},
};
use tracing::Instrument;

use crate::{
    charts::HelmPool,
    client::hub::Hub,
    cluster::{FleetLimits, NativePropagation},
    election::{Election, Term},
    kubefed,
    object::{ChartServices, NativePlanning},
    observer::Observer,
    restore::RestoreWatch,
    sources::HubResources,
    supervision,
    supervisor::{FederationAddress, ObjectList, Setup, Supervisor, SupervisorMessage},
    tunnel::{Listener, Tunnels},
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
    #[error("cannot listen for relays: {0}")]
    Listener(tower::BoxError),
    #[error("the supervisor failed")]
    Supervisor,
}

/// How long the writes in flight may keep a standby waiting. The new leader allows for those that take longer.
const HANDOVER: Duration = Duration::from_secs(1);

/// Runs the operator until `shutdown` completes. Call it on an actix system.
///
/// A hub that is away, or that lacks the CRDs, is waited for. A leader that loses the Lease drops
/// all its actors, and stands for election again.
pub async fn run(
    config: Config,
    access: kube::Config,
    helm: Arc<HelmPool>,
    observer: Arc<Observer>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let mut shutdown = pin!(shutdown);
    let listener = OptionFuture::from(config.tunnel.address.0.map(|address| Listener::start(address, &config)));
    let listener = listener.await.transpose().map_err(Error::Listener)?;
    let connect = {
        let (config, meters) = (config.clone(), observer.metrics.hub.clone());
        move || Hub::connect(access.clone(), &config, meters.clone())
    };
    let hub = connect().map_err(|error| Error::HubClient(error.into()))?;
    let hub_id = tokio::select! {
        biased;
        id = hub.id(&config) => id.map_err(Error::HubId)?,
        () = &mut shutdown => return Ok(()),
    };
    tracing::info!(hub_id = hub_id.as_str(), shard = config.hub.shard.name(), "starting");
    let election = match config.leader_election.enabled {
        true => {
            let members = [hub.members()].into_iter().chain(kubefed::members(&config)).collect();
            Some(Election::new(connect.clone(), hub_id.clone(), &config, members).await.map_err(Error::Threads)?)
        }
        false => None,
    };
    drop(hub);

    let mut restoring = None;
    loop {
        // Each term has its own fence, so an actor that outlives its term stays shut out.
        let hub = connect().map_err(|error| Error::HubClient(error.into()))?;
        let mut lease = None;
        if let Some(election) = &election {
            let (fence, observer) = (hub.connection.fence().clone(), observer.clone());
            tokio::select! {
                biased;
                term = election.win(fence, move |holder| observer.stand_by(Some(holder))) => lease = Some((&**election, term)),
                never = RestoreWatch::follow(&config, &hub.connection, &mut restoring) => match never {},
                () = &mut shutdown => return Ok(()),
            }
        }
        let mut restore = tokio::select! {
            biased;
            watch = RestoreWatch::start(&config, &hub.connection, &mut restoring) => watch,
            () = until_deposed(&mut lease) => continue,
            () = &mut shutdown => return Ok(()),
        };
        observer.metrics.restoring.set(restore.is_restoring().into());
        let mut is_shut_down = false;
        let end = async {
            tokio::select! {
                biased;
                () = &mut shutdown => is_shut_down = true,
                () = restore.until_changed() => tracing::warn!("a restore has begun or finished, so all work starts over"),
            }
        };
        let ending = lead(&config, (&hub, &hub_id), &helm, listener.as_ref(), lease, &observer, end).await?;
        hub.connection.fence().close();
        observer.metrics.restoring.set(0);
        if is_shut_down {
            tracing::info!("stopped");
            return Ok(());
        } else if ending.is_continue() {
            tracing::warn!("the Lease is lost, so all work has stopped; standing for election again");
        }
        observer.stand_by(None);
    }
}

async fn until_deposed(lease: &mut Option<(&Election, Term)>) {
    match lease {
        Some((_, term)) => _ = (&mut term.renewals).await,
        None => pending().await,
    }
}

fn native(
    config: &Config,
    hub: &Hub,
    hub_resources: Arc<HubResources>,
    workers: Arc<Workers>,
    charts: ChartServices,
    tunnels: Option<Arc<Tunnels>>,
    since: Option<String>,
) -> Setup {
    let (members, charts) = (charts.members.clone(), Arc::new(charts));
    Setup {
        config: config.clone(),
        hub: hub.clone(),
        new_planning: Box::new(move || {
            Box::new(NativePlanning::new(hub_resources.clone(), workers.clone(), charts.clone()))
        }),
        propagation: Box::new(NativePropagation(members)),
        tunnels,
        awaited_lists: ObjectList::all(&config.hub),
        watch: Box::new(|watcher| watcher.follow_native_kinds(since).boxed_local()),
    }
}

/// One term as the leader. It breaks once it has handed over on `shutdown`, and continues when the Lease is lost.
async fn lead(
    config: &Config,
    (hub, hub_id): (&Hub, &HubId),
    helm: &Arc<HelmPool>,
    listener: Option<&Listener>,
    mut lease: Option<(&Election, Term)>,
    observer: &Observer,
    shutdown: impl Future<Output = ()>,
) -> Result<ControlFlow<()>, Error> {
    let (settings, fence) = (&config.supervisor, hub.connection.fence());
    let (address, inbox) = supervision::mailbox(observer.metrics.supervisor.clone());
    let (hub_resources, limits) =
        (HubResources::new(hub.clone(), hub_id.clone(), config.clone()), FleetLimits::new(config));
    let since = lease.as_ref().and_then(|(_, term)| term.unled_since.clone());
    let (tunnels, relays_are_let_in) = listener.map(|listener| listener.lead(&hub.connection)).unzip();
    let charts = ChartServices { pool: helm.clone(), members: Arc::default() };
    let members = charts.members.clone();
    let mut setup = native(config, hub, hub_resources.clone(), limits.workers.clone(), charts, tunnels, since);
    let is_restoring = observer.metrics.is_restoring();
    if is_restoring {
        tracing::warn!("the hub is being restored: no object is worked on until `fleetsync restore finish`");
        setup.watch = Box::new(|watcher| async move { watcher.follow_members().await }.boxed_local());
    }
    FederationAddress::start(&address, setup);
    let supervisor = Supervisor::new(
        address.clone(),
        settings.clone(),
        hub_id.clone(),
        hub_resources,
        (observer.metrics.clone(), observer.notify.clone()),
        limits,
    );
    let supervisor = supervision::drive(supervisor.map_err(Error::Threads)?, inbox);
    observer.lead(address.clone(), members);
    let supervisor = AssertUnwindSafe(supervisor.instrument(tracing::error_span!("supervisor"))).catch_unwind();
    let mut supervisor = pin!(supervisor);
    tokio::select! {
        biased;
        _ = &mut supervisor => return Err(Error::Supervisor),
        Err(error) = kubefed::serve(config, hub, &address), if !is_restoring => return Err(Error::HubClient(error.into())),
        () = until_deposed(&mut lease) => return Ok(ControlFlow::Continue(())),
        () = shutdown => {}
    }

    tracing::info!("draining");
    address.send(SupervisorMessage::Drain);
    // It gives back the tunnels if there is no next leader to send them to.
    let hand_over = async move {
        let Some((election, mut term)) = lease else { return relays_are_let_in };
        // A renewal that ended later would open the fence again.
        term.renewals.abort();
        _ = (&mut term.renewals).await;
        fence.close();
        _ = tokio::time::timeout(HANDOVER, fence.until_no_write_in_flight()).await;
        observer.step_down();
        election.release().await;
        None
    };
    match join(tokio::time::timeout(settings.drain_timeout.0, supervisor), hand_over).await.0 {
        Ok(outcome) => outcome.map_err(|_| Error::Supervisor)?,
        Err(_) => tracing::warn!("some requests were still in flight; the next start will check their outcome"),
    }
    Ok(ControlFlow::Break(()))
}
