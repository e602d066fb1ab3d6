//! The way from the operators to the servers, and what goes wrong on it.

use std::{collections::BTreeMap, future::pending, io, sync::Arc, time::Duration};

use bytes::Bytes;
use fleetsync_actors::platform::Dialer;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::client::Body;
use parking_lot::Mutex;

use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use crate::{
    checker::Sender,
    history::{HUB, MEMBERS, WriteFault},
    process::Process,
    server::{
        Call, Refusal, Reply,
        kinds::{CONFIG_MAP, LEASE},
    },
    user::SHOP,
    world::SharedWorld,
};

const SLOW: Duration = Duration::from_secs(2);
/// A real server is down for much longer. This is enough for a client that was between two watches to notice.
const RESTART: Duration = Duration::from_millis(600);

type Response = http::Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

/// The faults on the way to one server. Each lasts until its time.
#[derive(Default)]
pub struct Link {
    pub partitioned: Option<Instant>,
    pub slow: Option<Instant>,
    /// By plural, as the next two.
    pub unreadable: BTreeMap<&'static str, Instant>,
    pub late: BTreeMap<&'static str, Instant>,
    /// Watches that were open then are deaf.
    pub deafened: BTreeMap<&'static str, Instant>,
    /// Watches and requests that were open then are broken, as by a restart of the server. It then refuses for a moment.
    pub reset: Option<Instant>,
    /// Each with the number of writes that pass first.
    pub write_faults: Vec<(u8, WriteFault)>,
}

impl Link {
    fn next_write_fault(&mut self, call: &Call) -> Option<WriteFault> {
        let is_copy =
            call.target.as_ref().is_some_and(|it| it.kind == CONFIG_MAP && it.namespace == SHOP && !it.name.is_empty());
        let index = self.write_faults.iter().position(|(_, fault)| is_copy || *fault != WriteFault::Usurped)?;
        let (skip, _) = &mut self.write_faults[index];
        let Some(left) = skip.checked_sub(1) else { return Some(self.write_faults.remove(index).1) };
        *skip = left;
        None
    }
}

fn is_on(until: Option<Instant>) -> bool {
    until.is_some_and(|end| end > Instant::now())
}

#[derive(Clone)]
pub struct Network {
    pub world: SharedWorld,
    links: Arc<Mutex<BTreeMap<&'static str, Link>>>,
}

fn response(code: u16, chunks: BoxStream<'static, io::Result<String>>) -> Response {
    let mut response = Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk?.into()))).boxed()));
    *response.status_mut() = code.try_into().unwrap_or_default();
    response
}

fn refused(refusal: &Refusal) -> Response {
    let mut response = response(refusal.code(), stream::iter([Ok(refusal.0.to_string())]).boxed());
    response.headers_mut().extend((refusal.code() == 429).then(|| (http::header::RETRY_AFTER, 1.into())));
    response
}

impl Network {
    pub fn new(world: SharedWorld) -> Self {
        Self { world, links: Arc::default() }
    }

    pub fn link<T>(&self, server: &'static str, work: impl FnOnce(&mut Link) -> T) -> T {
        work(self.links.lock().entry(server).or_default())
    }

    /// Deaf watches stay so: it is for the operator to notice.
    pub fn heal(&self) {
        for link in self.links.lock().values_mut() {
            *link = Link { deafened: std::mem::take(&mut link.deafened), reset: link.reset, ..Link::default() };
        }
    }

    pub fn dialer(&self, process: Arc<Process>) -> Dialer {
        let network = self.clone();
        Arc::new(move |config| {
            let server = MEMBERS.into_iter().find(|name| config.cluster_url.host() == Some(name)).unwrap_or(HUB);
            let (network, process) = (network.clone(), process.clone());
            let send = move |request| network.clone().exchange(process.clone(), server, request);
            kube::Client::new(tower::service_fn(send), "default")
        })
    }

    async fn exchange(
        self,
        process: Arc<Process>,
        server: &'static str,
        request: http::Request<Body>,
    ) -> io::Result<Response> {
        let (head, body) = request.into_parts();
        let call = Call::new(&head, &body.collect_bytes().await.map_err(io::Error::other)?);
        process.until_running().await;
        let account = head.headers.get("impersonate-user").and_then(|user| user.to_str().ok()).map(Into::into);
        let sender = Sender { process: process.number, shard: process.shard, account, sent: Instant::now() };
        let plural = call.target.as_ref().map_or("", |target| target.kind.plural);

        self.world.lock().checker.sending(server, &call, &sender);
        let (is_partitioned, is_slow, is_unreadable, fault) = self.link(server, |link| {
            // Renewals would use up most of the faults.
            let is_exposed = call.is_write() && (plural != LEASE.plural || fastrand::u8(..8) == 0);
            let is_unreadable = call.is_list() && is_on(link.unreadable.get(plural).copied());
            (
                is_on(link.partitioned),
                is_on(link.slow),
                is_unreadable,
                is_exposed.then(|| link.next_write_fault(&call)).flatten(),
            )
        });
        if is_partitioned {
            return pending().await;
        }
        if self.link(server, |link| is_on(link.reset.map(|start| start + RESTART))) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let latency = || if is_slow { SLOW / 2 } else { Duration::from_millis(fastrand::u64(1..8)) };
        if let Some(fault) = fault {
            self.world.lock().checker.count(fault);
            self.world.lock().trace.note(format_args!("{fault:?} strikes {} on {server}", call.path));
        }
        let refusal = match fault {
            _ if is_unreadable => Some(Refusal::plain(500, "InternalError")),
            Some(WriteFault::CrashBefore) => return process.crash().await,
            Some(WriteFault::Conflict) => Some(Refusal::plain(409, "Conflict")),
            Some(WriteFault::TooManyRequests) => Some(Refusal::plain(429, "TooManyRequests")),
            Some(WriteFault::ErrorBefore) => Some(Refusal::plain(500, "InternalError")),
            _ => None,
        };
        if let Some(refusal) = refusal {
            sleep(latency()).await;
            return Ok(refused(&refusal));
        }
        let (opened, end) = (Instant::now(), Instant::now() + call.watch_timeout());
        let reply = self.deliver(server, (call, sender), fault, latency()).await?;
        sleep(latency()).await;
        if self.link(server, |link| link.reset) > Some(opened) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(match (fault, reply) {
            (Some(WriteFault::CrashAfter), _) => return process.crash().await,
            (Some(WriteFault::LostReply), _) => return pending().await,
            (Some(WriteFault::ErrorAfter), _) => refused(&Refusal::plain(500, "InternalError")),
            (_, Err(refusal)) => refused(&refusal),
            (_, Ok(Reply::Text(text))) => response(200, stream::iter([Ok(text)]).boxed()),
            (_, Ok(Reply::Watch(lines))) => {
                let watch = OpenWatch { network: self, server, plural, lines, opened, end };
                response(200, stream::unfold(watch, OpenWatch::next).boxed())
            }
        })
    }

    /// Once sent, a request arrives whether or not anyone still waits for the answer.
    async fn deliver(
        &self,
        server: &'static str,
        (call, sender): (Call, Sender),
        fault: Option<WriteFault>,
        latency: Duration,
    ) -> io::Result<Result<Reply, Refusal>> {
        // A server drops a request at the deadline that it was told.
        let deadline =
            Duration::from_millis(call.parameter("timeout").trim_end_matches("ms").parse().unwrap_or(u64::MAX));
        let delay = if let Some(WriteFault::LandsLate(seconds)) = fault {
            Duration::from_secs(seconds).min(deadline)
        } else {
            latency
        };
        let world = self.world.clone();
        let arrival = tokio::spawn(async move {
            sleep(delay).await;
            let mut world = world.lock();
            if let (Some(copy), Some(WriteFault::Usurped)) = (&call.target, fault) {
                world.usurp(server, copy);
            }
            world.call(server, &call, &sender)
        });
        Ok(arrival.await.inspect_err(|panic| {
            self.world.lock().checker.violation(format_args!("the simulation has panicked: {panic}"))
        })?)
    }
}

struct OpenWatch {
    network: Network,
    server: &'static str,
    plural: &'static str,
    lines: UnboundedReceiver<String>,
    opened: Instant,
    end: Instant,
}

impl OpenWatch {
    async fn next(mut self) -> Option<(io::Result<String>, Self)> {
        let line = timeout_at(self.end, self.lines.recv()).await.ok().flatten();
        sleep(Duration::from_millis(fastrand::u64(0..4))).await;
        loop {
            let (deafened, reset, held) = self.network.link(self.server, |link| {
                (
                    link.deafened.get(self.plural).copied(),
                    link.reset,
                    link.late.get(self.plural).copied().max(link.partitioned),
                )
            });
            match held {
                _ if deafened > Some(self.opened) => return pending().await,
                Some(end) if is_on(held) => sleep_until(end.min(Instant::now() + SLOW)).await,
                _ if reset > Some(self.opened) => return Some((Err(io::ErrorKind::ConnectionReset.into()), self)),
                _ => return Some((Ok(line?), self)),
            }
        }
    }
}
