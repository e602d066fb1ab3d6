//! Staggers the connections and the lists of all members, so that a restart does not hold every answer in memory at once.

use std::{
    pin::pin,
    sync::Arc,
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use fleetsync_model::{collections::HashMap, config::Config, staggering::ConnectQueue};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Semaphore;

use crate::clock;

const AT_A_TIME: usize = 32;
const TURN: Duration = Duration::from_millis(250);

/// A page of a member's nodes or pods takes megabytes.
const LARGE_AT_A_TIME: usize = 8;
const LARGE_TURN: Duration = Duration::from_secs(1);

const TICKS_PER_INTERVAL: u32 = 40;

#[derive(Clone)]
pub struct Pacer {
    lists: TurnsByThread,
    large_lists: TurnsByThread,
    queue: Arc<Mutex<ConnectQueue>>,
    start: Instant,
}

impl Pacer {
    pub fn new(config: &Config) -> Self {
        let (start, threads) = (clock::instant(), config.supervisor.arbiters.get() as usize);
        Self {
            lists: TurnsByThread::new(AT_A_TIME.div_ceil(threads), TURN),
            large_lists: TurnsByThread::new(LARGE_AT_A_TIME.div_ceil(threads), LARGE_TURN),
            queue: Mutex::new(ConnectQueue::new(config.hub.qps, start)).into(),
            start,
        }
    }

    /// These have a queue of their own, so they keep no list of copies waiting.
    pub fn for_large_lists(&self) -> Self {
        Self { lists: self.large_lists.clone(), ..self.clone() }
    }

    pub fn connect_queue(&self) -> MutexGuard<'_, ConnectQueue> {
        self.queue.lock()
    }

    /// The next of some ticks in each `interval`. Probes that go together share the cost of waking the process.
    pub fn on_tick(&self, due: Instant, interval: Duration) -> Instant {
        let (tick, since_start) = (interval / TICKS_PER_INTERVAL, due.saturating_duration_since(self.start));
        due + tick - Duration::from_nanos_u128(since_start.as_nanos() % tick.as_nanos())
    }

    /// When all members will have been connected, if they are not yet.
    pub fn connecting_until(&self) -> Option<Instant> {
        Some(self.connect_queue().end()).filter(|&end| end > clock::instant())
    }

    /// Lists wait until all members are connected, since they would slow the first edits.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        while let Some(end) = self.connecting_until() {
            tokio::time::sleep_until(end.into()).await;
        }
        self.lists.of_this_thread().run(work).await
    }
}

/// In one queue for all, the thread that asks first would get every turn, and the others would stand idle.
#[derive(Clone)]
struct TurnsByThread {
    threads: Arc<Mutex<HashMap<ThreadId, Turns>>>,
    at_a_time: usize,
    length: Duration,
}

impl TurnsByThread {
    fn new(at_a_time: usize, length: Duration) -> Self {
        Self { threads: Arc::default(), at_a_time, length }
    }

    fn of_this_thread(&self) -> Turns {
        let new = || Turns::new(self.at_a_time, self.length);
        self.threads.lock().entry(thread::current().id()).or_insert_with(new).clone()
    }
}

/// Lets only so much work run at once. Work that outlasts its turn goes on, and keeps no other waiting.
#[derive(Clone)]
pub struct Turns {
    free: Arc<Semaphore>,
    length: Duration,
}

impl Turns {
    pub fn new(at_a_time: usize, length: Duration) -> Self {
        Self { free: Semaphore::new(at_a_time).into(), length }
    }

    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let (turn, mut work) = (self.free.acquire().await, pin!(work));
        if let Ok(done) = tokio::time::timeout(self.length, &mut work).await {
            return done;
        }
        drop(turn);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::pending};

    use futures::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn lists_wait_for_a_turn_but_not_for_those_that_hang() {
        let (pacer, started) = (Pacer::new(&Config::default()), Cell::new(0));
        let hang = async || {
            started.set(started.get() + 1);
            pending::<()>().await
        };
        let mut hanging: Vec<_> = (0..AT_A_TIME * 2).map(|_| Box::pin(pacer.run(hang()))).collect();
        hanging.iter_mut().for_each(|list| assert!(list.now_or_never().is_none()));
        assert_eq!(started.get(), AT_A_TIME / 2, "one of two threads has half the turns");
        tokio::select! {
            biased;
            _ = join_all(hanging) => panic!("they hang"),
            () = pacer.run(async {}) => {}
        }
    }

    #[tokio::test]
    async fn a_thread_that_has_used_its_turns_leaves_another_its_own() {
        let (pacer, runtime) = (Pacer::new(&Config::default()), tokio::runtime::Handle::current());
        let mut hanging: Vec<_> = (0..AT_A_TIME).map(|_| Box::pin(pacer.run(pending::<()>()))).collect();
        hanging.iter_mut().for_each(|list| assert!(list.now_or_never().is_none()));
        let starts_at_once = || {
            let _runtime = runtime.enter();
            pacer.run(async {}).now_or_never().is_some()
        };
        assert!(!starts_at_once());
        assert!(thread::scope(|scope| scope.spawn(starts_at_once).join()).unwrap());
    }
}
