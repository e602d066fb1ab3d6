//! What the operator takes from its machine, besides the clock: threads and sockets. A simulation stands in for both.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use actix::Arbiter;
use k8s_openapi::jiff::Timestamp;
use tokio::{net::TcpListener, runtime::Handle, sync::oneshot, task::JoinHandle};

/// Gives the client for a server, in place of a socket.
pub type Dialer = Arc<dyn Fn(&kube::Config) -> kube::Client + Send + Sync>;

/// One simulated machine. Its steady clock is tokio's, and all its threads are the present `LocalSet`.
pub struct Simulated {
    pub wall_clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    pub dialer: Dialer,
}

thread_local! {
    static SIMULATED: RefCell<Option<Arc<Simulated>>> = const { RefCell::new(None) };
}

/// From now on, what runs on this thread runs on `machine`.
pub fn simulate(machine: Arc<Simulated>) {
    SIMULATED.set(Some(machine));
}

pub(crate) fn simulated() -> Option<Arc<Simulated>> {
    SIMULATED.with_borrow(Clone::clone)
}

/// Simulated machines share one runtime, so each task has to remember its own.
pub(crate) fn spawn_on<T: Send + 'static>(
    runtime: &Handle,
    work: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let Some(machine) = simulated() else { return runtime.spawn(work) };
    let mut work = Box::pin(work);
    runtime.spawn(poll_fn(move |context| {
        simulate(machine.clone());
        work.as_mut().poll(context)
    }))
}

/// `[::]` means every address, also on a kernel that has no IPv6.
pub async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let ipv4 = (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    TcpListener::bind(&Vec::from_iter([address].into_iter().chain(ipv4))[..]).await
}

/// A thread with a runtime of its own, which ends when this is dropped.
pub struct Thread(Option<Arbiter>);

impl Thread {
    pub fn new() -> io::Result<Self> {
        simulated().is_none().then(Arbiter::try_new).transpose().map(Self)
    }

    pub async fn handle(&self) -> io::Result<Handle> {
        let (reply, handle) = oneshot::channel();
        self.run(move || _ = reply.send(Handle::current()));
        handle.await.map_err(io::Error::other)
    }

    pub fn run(&self, start: impl FnOnce() + Send + 'static) {
        match &self.0 {
            Some(arbiter) => _ = arbiter.spawn_fn(start),
            None => start(),
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.0.as_ref().map(Arbiter::stop);
    }
}

/// Runs `work` on a thread that may block. A panic in it becomes the caller's.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    if simulated().is_some() {
        tokio::task::yield_now().await;
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_shutting_down)) => std::future::pending().await,
    }
}
