//! The threads that run the actors, and which actor each is in.

use std::{
    cell::RefCell,
    io,
    num::NonZeroU32,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fleetsync_model::identity::Incarnation;
use futures::FutureExt;

use super::tree::Stall;
use crate::platform;

#[derive(Default)]
pub(super) struct Pulse {
    polls: AtomicU64,
    /// The incarnation that is being polled, or 0.
    inside: AtomicU64,
}

impl Pulse {
    /// Runs `future`, which must not unwind, and shows each of its polls.
    pub fn track<F>(self: Arc<Self>, incarnation: Incarnation, mut future: F) -> impl Future<Output = F::Output>
    where
        F: Future + Unpin,
    {
        std::future::poll_fn(move |cx| {
            self.polls.fetch_add(1, Relaxed);
            self.inside.store(incarnation.0, Relaxed);
            let poll = future.poll_unpin(cx);
            self.inside.store(0, Relaxed);
            poll
        })
    }
}

struct Thread {
    arbiter: platform::Thread,
    pulse: Arc<Pulse>,
    stall: Stall,
}

impl Thread {
    fn new() -> io::Result<Self> {
        Ok(Self { arbiter: platform::Thread::new()?, pulse: Arc::default(), stall: Stall::default() })
    }
}

#[derive(Clone, Copy)]
pub enum ThreadState {
    Moving,
    /// It is in the same poll as at the last inspection.
    Slow,
    /// It was blocked by this actor, and has been replaced.
    Abandoned(Incarnation),
}

/// Clones share the threads.
#[derive(Clone)]
pub struct Arbiters(Rc<RefCell<Threads>>);

struct Threads {
    threads: Vec<Thread>,
    lives: u64,
}

impl Arbiters {
    pub fn new(count: NonZeroU32) -> io::Result<Self> {
        let threads = (0..count.get()).map(|_| Thread::new()).collect::<io::Result<_>>()?;
        Ok(Self(Rc::new(Threads { threads, lives: 0 }.into())))
    }

    pub(super) fn next_incarnation(&self) -> Incarnation {
        self.0.borrow_mut().lives += 1;
        Incarnation(self.0.borrow().lives)
    }

    /// Runs what `start` makes on the thread whose turn that life is, and returns that thread's index.
    pub(super) fn spawn<F>(&self, life: Incarnation, start: impl FnOnce(Arc<Pulse>) -> F + Send + 'static) -> usize
    where
        F: Future<Output = ()> + 'static,
    {
        let threads = &self.0.borrow().threads;
        let index = life.0 as usize % threads.len();
        let pulse = threads[index].pulse.clone();
        threads[index].arbiter.run(move || drop(actix::spawn(start(pulse))));
        index
    }

    /// A blocked thread cannot be interrupted, so it is left to itself and replaced.
    pub fn inspect(&self) -> Vec<ThreadState> {
        let inspect = |thread: &mut Thread| {
            let inside = thread.pulse.inside.load(Relaxed);
            if !thread.stall.is_stuck((inside != 0).then(|| thread.pulse.polls.load(Relaxed))) {
                return if thread.stall.is_slow() { ThreadState::Slow } else { ThreadState::Moving };
            }
            match Thread::new() {
                Ok(fresh) => {
                    *thread = fresh;
                    ThreadState::Abandoned(Incarnation(inside))
                }
                Err(error) => {
                    tracing::error!(%error, "cannot replace a blocked thread");
                    ThreadState::Slow
                }
            }
        };
        self.0.borrow_mut().threads.iter_mut().map(inspect).collect()
    }
}
