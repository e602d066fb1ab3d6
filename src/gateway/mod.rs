//! The gateway: an aggregated API through which the hub's users reach the members, and ask for previews.
//!
//! Only the leader has the members' clients. A standby passes each connection on to it, unopened.

mod front_proxy;
mod previews;
mod registration;
mod routes;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use fleetsync_actors::{
    MemberConnections, Observer,
    client::CommandClient,
    platform::{self, Thread},
};
use fleetsync_model::config::Config;
use futures::future::join;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use front_proxy::FrontProxy;
pub use previews::{PreviewRequest, Previewer};
use registration::{ApiService, ServingCertificate};
use routes::Routes;

/// How often the hub's CA for front proxies and the APIService are read again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// After an error such as too many open files.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Gateway {
    hub: Arc<CommandClient>,
    config: Config,
    previewer: Arc<dyn Previewer>,
    listener: TcpListener,
    /// Where the other pods reach this one.
    address: SocketAddr,
}

/// It serves on a thread of its own, until that is dropped.
pub async fn start(
    address: SocketAddr,
    (config, hub): (Config, kube::Config),
    observer: &Observer,
    previewer: impl Previewer,
) -> anyhow::Result<Thread> {
    let (thread, terms) = (Thread::new()?, observer.members());
    let start = async move {
        let listener = platform::listen(address).await;
        let listener =
            listener.with_context(|| format!("cannot listen on {address}; choose another gateway.address"))?;
        let mut address = listener.local_addr()?;
        if let Some(pod) = std::env::var("POD_IP").ok().filter(|_| address.ip().is_unspecified()) {
            address.set_ip(pod.parse().context("POD_IP is not an IP address")?);
        }
        tracing::info!(%address, "serving the gateway");
        let hub = CommandClient::new(hub, config.hub.timeout.0)?.into();
        tokio::spawn(Gateway { hub, config, previewer: Arc::new(previewer), listener, address }.run(terms));
        anyhow::Ok(())
    };
    thread.handle().await?.spawn(start).await??;
    Ok(thread)
}

impl Gateway {
    /// Each change of role closes every connection, so that the hub's API server dials again.
    async fn run(self, mut terms: watch::Receiver<Option<Arc<MemberConnections>>>) {
        loop {
            let members = terms.borrow_and_update().clone();
            let serve = async {
                match members {
                    Some(members) => self.lead(members).await,
                    None => self.accept(|socket| pass_to_leader(self.hub.clone(), self.address, socket)).await,
                }
            };
            tokio::select! {
                never = serve => match never {},
                changed = terms.changed() => if changed.is_err() { return },
            }
        }
    }

    async fn accept<F>(&self, serve: impl Fn(TcpStream) -> F) -> Infallible
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let mut connections = JoinSet::new();
        loop {
            match self.listener.accept().await.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) {
                Ok(socket) => _ = connections.spawn(serve(socket)),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
            while let Some(ended) = connections.try_join_next() {
                if let Ok(Err(error)) = ended {
                    tracing::debug!(error = format!("{error:#}"), "a connection to the gateway has failed");
                }
            }
        }
    }

    async fn lead(&self, members: Arc<MemberConnections>) -> Infallible {
        let routes = Arc::new(Routes::new(&self.config, self.hub.clone(), members, self.previewer.clone()));
        let tls = watch::Sender::new(None);
        let refresh = async {
            let (mut certificate, mut last_problem) = (None, None);
            loop {
                let problem = self.refresh(&mut certificate, &tls).await.err().map(|error| format!("{error:#}"));
                if std::mem::replace(&mut last_problem, problem.clone()) != problem {
                    problem.inspect(|problem| tracing::warn!(problem, "the gateway is not ready; trying again"));
                }
                sleep(REFRESH_INTERVAL).await;
            }
        };
        join(self.accept(|socket| serve(socket, tls.subscribe(), routes.clone())), refresh).await.0
    }

    async fn refresh(&self, kept: &mut Option<ServingCertificate>, tls: &watch::Sender<Tls>) -> anyhow::Result<()> {
        let (front_proxy, service) = (FrontProxy::read(&self.hub).await?, ApiService::read(&self.hub).await?);
        let certificate = match kept.take().filter(|kept| kept.host == service.host()) {
            Some(certificate) => kept.insert(certificate),
            None => kept.insert(ServingCertificate::new(service.host())?),
        };
        tls.send_replace(Some((certificate.acceptor(front_proxy.verifier()?)?, front_proxy.into())));
        service.publish(&self.hub, certificate, self.address).await
    }
}

/// `None` until the hub has said whom to trust.
type Tls = Option<(TlsAcceptor, Arc<FrontProxy>)>;

async fn serve(socket: TcpStream, mut tls: watch::Receiver<Tls>, routes: Arc<Routes>) -> anyhow::Result<()> {
    let handshake = async {
        let (acceptor, front_proxy) =
            tls.wait_for(Option::is_some).await?.clone().context("there is no certificate")?;
        anyhow::Ok((acceptor.accept(socket).await?, front_proxy))
    };
    let (socket, front_proxy) = timeout(CONNECT_TIMEOUT, handshake).await??;
    front_proxy.check_name(socket.get_ref().1.peer_certificates().unwrap_or_default())?;
    let answer = service_fn(|request: hyper::Request<_>| {
        let (routes, caller) = (routes.clone(), front_proxy.caller(request.headers()));
        async move { Ok::<_, Infallible>(routes.answer(caller, request).await) }
    });
    Ok(http1::Builder::new().serve_connection(TokioIo::new(socket), answer).with_upgrades().await?)
}

async fn pass_to_leader(hub: Arc<CommandClient>, own: SocketAddr, mut socket: TcpStream) -> anyhow::Result<()> {
    let leader = ApiService::read(&hub).await?.leader().context("no operator leads")?;
    ensure!(leader != own, "no operator leads");
    let mut leader = timeout(CONNECT_TIMEOUT, TcpStream::connect(leader)).await??;
    leader.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut socket, &mut leader).await?;
    Ok(())
}
