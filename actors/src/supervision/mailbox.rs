//! A mailbox that keeps only the newest message per key.
//!
//! Sending never waits and never loses the latest word on a subject, and the depth is bounded by
//! the number of subjects: objects, clusters or kinds.

use std::{
    fmt::Debug,
    hash::Hash,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use derive_where::derive_where;
use fleetsync_model::{collections::HashKey, failure::one_line, view::ActorState};
use futures::Stream;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;

use crate::{clock, metrics::MailboxMeters};

/// Messages handled before the other actors on the arbiter get a turn.
const BATCH: u64 = 32;

pub trait KeyedMessage: actix::Message<Result = ()> + Send + 'static {
    type Key: Clone + Debug + Eq + Hash + Send;

    fn key(&self) -> Self::Key;
}

#[derive(Clone)]
pub struct LastError {
    pub message: Arc<str>,
    pub at: Instant,
    pub retry_at: Option<Instant>,
}

impl LastError {
    pub(super) fn new(message: &str, retry_at: Option<Instant>) -> Self {
        Self { message: one_line(message, 512).into(), at: clock::instant(), retry_at }
    }
}

/// How an actor is doing, read without its help.
#[derive(Default)]
pub struct Reading {
    pub state: ActorState,
    pub restarts: u64,
    pub depth: usize,
    /// Since when the next message has waited.
    pub oldest: Option<Instant>,
    pub handled: u64,
    pub error: Option<Box<LastError>>,
}

struct Mailbox<M: KeyedMessage> {
    state: Mutex<State<M>>,
    meters: Arc<MailboxMeters>,
}

#[derive_where(Default)]
struct State<M: KeyedMessage> {
    queue: LinkedHashMap<M::Key, (M, Instant), HashKey>,
    taken: u64,
    /// A message was taken, and its handler has not come back for the next.
    handling: bool,
    /// Its actor has stopped only until the next message.
    paused: bool,
    closed: bool,
    waker: Option<Waker>,
    error: Option<Box<LastError>>,
}

pub fn mailbox<M: KeyedMessage>(meters: Arc<MailboxMeters>) -> (Address<M>, Inbox<M>) {
    meters.actors.inc();
    let mailbox = Arc::new(Mailbox { state: Mutex::default(), meters });
    (Address(mailbox.clone()), Inbox(Address(mailbox)))
}

#[derive_where(Clone)]
pub struct Address<M: KeyedMessage>(Arc<Mailbox<M>>);

impl<M: KeyedMessage> Address<M> {
    /// A message for an actor that is gone is dropped: its successor is told everything afresh.
    pub fn send(&self, message: M) {
        let mut state = self.0.state.lock();
        if state.closed {
            return;
        }
        // The newer message goes to the back, so that it still follows all that was sent before it.
        let key = message.key();
        let replaced = state.queue.remove(&key);
        state.queue.insert(key, (message, replaced.as_ref().map_or_else(clock::instant, |(_, since)| *since)));
        if replaced.is_some() {
            self.0.meters.merged.inc();
        } else {
            self.0.meters.depth.inc();
        }
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Returns once every message that is waiting now, or one that has replaced it, has been taken.
    pub async fn flush(&self) {
        let start = clock::instant();
        while self.0.state.lock().queue.values().any(|(_, since)| *since <= start) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Leaves word, for whoever looks, of an error in this actor's work.
    pub fn note_error(&self, message: &str, retry_at: Option<Instant>) {
        self.0.state.lock().error = Some(LastError::new(message, retry_at).into());
    }

    /// For an actor that is about to stop: see [`super::drive_on_demand`].
    pub fn pause(&self) {
        self.0.state.lock().paused = true;
    }

    pub fn is_closed(&self) -> bool {
        self.0.state.lock().closed
    }

    pub fn read(&self) -> Reading {
        self.0.read()
    }

    pub(super) fn vitals(&self) -> Arc<dyn Vitals> {
        self.0.clone()
    }
}

/// What a supervisor needs of a mailbox, whatever its messages.
pub(super) trait Vitals: Send + Sync {
    /// The number of messages taken so far, if there is work in hand.
    fn busy_at(&self) -> Option<u64>;

    fn read(&self) -> Reading;

    fn close(&self);
}

impl<M: KeyedMessage> Vitals for Mailbox<M> {
    fn busy_at(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.handling || !state.queue.is_empty()).then_some(state.taken)
    }

    fn read(&self) -> Reading {
        let state = self.state.lock();
        Reading {
            depth: state.queue.len(),
            oldest: state.queue.front().map(|(_, (_, since))| *since),
            handled: state.taken,
            error: state.error.clone(),
            ..Reading::default()
        }
    }

    fn close(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.closed, true) {
            self.meters.actors.dec();
            self.meters.depth.dec_by(state.queue.len() as i64);
            state.queue = LinkedHashMap::default();
        }
    }
}

/// The receiving end. Dropping it closes the mailbox.
pub struct Inbox<M: KeyedMessage>(Address<M>);

impl<M: KeyedMessage> Inbox<M> {
    pub fn address(&self) -> Address<M> {
        self.0.clone()
    }

    pub fn messages(&self) -> Messages<M> {
        Messages(self.0.0.clone())
    }

    pub(super) fn take_paused(&self) -> bool {
        std::mem::take(&mut self.0.0.state.lock().paused)
    }

    pub(super) fn poll_has_message(&self, cx: &Context<'_>) -> Poll<()> {
        let mut state = self.0.0.state.lock();
        if state.queue.is_empty() { state.wait(cx) } else { Poll::Ready(()) }
    }
}

impl<M: KeyedMessage> State<M> {
    fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        // Most mailboxes are empty most of the time, and would keep the room of their busiest moment.
        (self.queue, self.handling, self.waker) = (LinkedHashMap::default(), false, Some(cx.waker().clone()));
        Poll::Pending
    }
}

pub struct Messages<M: KeyedMessage>(Arc<Mailbox<M>>);

impl<M: KeyedMessage> Stream for Messages<M> {
    type Item = M;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<M>> {
        let mut state = self.0.state.lock();
        if std::mem::take(&mut state.handling) && state.taken.is_multiple_of(BATCH) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Some((key, (message, since))) = state.queue.pop_front() else { return state.wait(cx) };
        state.taken += 1;
        state.handling = true;
        drop(state);

        let meters = &self.0.meters;
        meters.depth.dec();
        meters.messages.inc();
        meters.wait.observe(clock::since(since).as_secs_f64());
        tracing::trace!(?key, "handling a message");
        Poll::Ready(Some(message))
    }
}

impl<M: KeyedMessage> Drop for Inbox<M> {
    fn drop(&mut self) {
        self.0.0.close();
    }
}
