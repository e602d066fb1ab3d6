//! The children of a supervisor: starts them, notices how they end, and decides when they may return.

use std::{any::Any, hash::Hash, panic::AssertUnwindSafe, sync::Arc, time::Instant};

use fleetsync_model::{
    collections::HashMap,
    config,
    identity::Incarnation,
    pacing::{RestartBudget, Verdict},
    view::ActorState,
};
use futures::{
    FutureExt,
    future::{AbortHandle, Abortable, Aborted},
};
use tracing::Span;

use super::{
    Address, Arbiters, Inbox, KeyedMessage,
    arbiters::ThreadState,
    mailbox::{LastError, Reading, Vitals, mailbox},
};
use crate::{clock, metrics::MailboxMeters};

/// Inspections are counted, not timed, so that a paused process does not look like a stuck actor.
pub const INSPECTIONS_UNTIL_STUCK: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("it panicked: {0}")]
    Panic(String),
    /// An actor gives up on an error by logging it and stopping.
    #[error("it stopped")]
    Stopped,
    #[error("it stopped answering")]
    Stuck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Stuck,
    /// It shares a thread with a stuck actor, and has to move through no fault of its own.
    Displaced,
}

/// Counts the inspections that found the same work in hand.
#[derive(Default)]
pub(super) struct Stall {
    at: Option<u64>,
    inspections: u32,
}

impl Stall {
    pub fn is_stuck(&mut self, busy_at: Option<u64>) -> bool {
        self.inspections = if busy_at.is_some() && busy_at == self.at { self.inspections + 1 } else { 0 };
        self.at = busy_at;
        self.inspections >= INSPECTIONS_UNTIL_STUCK
    }

    pub fn is_slow(&self) -> bool {
        self.inspections > 0
    }
}

struct Life {
    incarnation: Incarnation,
    born: Instant,
    thread: usize,
    mailbox: Arc<dyn Vitals>,
    abort: AbortHandle,
    stall: Stall,
}

impl Drop for Life {
    fn drop(&mut self) {
        self.abort.abort();
        self.mailbox.close();
    }
}

enum State {
    Running(Life),
    Restarting,
    Parked,
}

struct Child {
    state: State,
    meters: Arc<MailboxMeters>,
    failures: Option<Box<Failures>>,
}

#[derive(Default)]
struct Failures {
    budget: RestartBudget,
    restarts: u64,
    /// What ended its last life.
    last: Option<Box<LastError>>,
}

impl Drop for Child {
    fn drop(&mut self) {
        self.enter(State::Restarting);
    }
}

impl Child {
    fn enter(&mut self, state: State) {
        let is_parked = |state: &State| i64::from(matches!(state, State::Parked));
        self.meters.parked.inc_by(is_parked(&state) - is_parked(&self.state));
        self.state = state;
    }
}

type OnExit<Id> = Arc<dyn Fn(Id, Incarnation, Cause) + Send + Sync>;

pub struct Tree<Id> {
    children: HashMap<Id, Child>,
    pub(super) arbiters: Arbiters,
    settings: config::Supervisor,
    on_exit: OnExit<Id>,
}

impl<Id: Clone + Eq + Hash + Send + Unpin + 'static> Tree<Id> {
    /// `on_exit` is called, on the child's thread, when a child ends by itself.
    pub fn new(
        arbiters: Arbiters,
        settings: config::Supervisor,
        on_exit: impl Fn(Id, Incarnation, Cause) + Send + Sync + 'static,
    ) -> Self {
        Self { children: HashMap::default(), arbiters, settings, on_exit: Arc::new(on_exit) }
    }

    /// Builds the child with fresh state and an empty mailbox, ending any earlier life.
    pub fn start<M: KeyedMessage, F: Future<Output = ()> + Unpin + 'static>(
        &mut self,
        id: Id,
        meters: Arc<MailboxMeters>,
        span: fn(&Id) -> Span,
        run: impl FnOnce(Inbox<M>, Incarnation) -> F + Send + 'static,
    ) -> (Address<M>, Incarnation) {
        let incarnation = self.arbiters.next_incarnation();
        let (address, inbox) = mailbox(meters.clone());
        let (abort, registration) = AbortHandle::new_pair();
        let (own_id, on_exit) = (id.clone(), self.on_exit.clone());
        // There is one for each object, and an async block would take twice the room.
        let thread = self.arbiters.spawn(incarnation, move |pulse| {
            let mut life = futures::future::lazy(move |_| run(inbox, incarnation)).flatten();
            // A span for each poll, since one that is kept takes 340 bytes.
            let named = own_id.clone();
            let life = std::future::poll_fn(move |cx| span(&named).in_scope(|| life.poll_unpin(cx)));
            let life = pulse.track(incarnation, AssertUnwindSafe(life).catch_unwind());
            Abortable::new(life, registration).map(move |outcome| match outcome {
                Ok(Ok(())) => on_exit(own_id, incarnation, Cause::Stopped),
                Ok(Err(panic)) => on_exit(own_id, incarnation, Cause::Panic(describe(&*panic))),
                Err(Aborted) => {}
            })
        });
        let life = Life {
            incarnation,
            born: clock::instant(),
            thread,
            mailbox: address.vitals(),
            abort,
            stall: Stall::default(),
        };
        match self.children.get_mut(&id) {
            Some(child) => {
                if let Some(failures) = child.failures.as_mut().filter(|_| !matches!(child.state, State::Running(_))) {
                    child.meters.restarts.inc();
                    failures.restarts += 1;
                    failures.last.iter_mut().for_each(|failure| failure.retry_at = None);
                }
                child.enter(State::Running(life));
            }
            None => _ = self.children.insert(id, Child { state: State::Running(life), meters, failures: None }),
        }
        (address, incarnation)
    }

    /// Ends the child for good, and forgets its failures.
    pub fn remove(&mut self, id: &Id) {
        self.children.remove(id);
    }

    /// Ends a life that has failed. `None` if that life was over already.
    pub fn fail(&mut self, id: &Id, incarnation: Incarnation, cause: &Cause) -> Option<Verdict> {
        let child = self.children.get_mut(id)?;
        let born = match &child.state {
            State::Running(life) if life.incarnation == incarnation => life.born,
            _ => return None,
        };
        let failures = child.failures.get_or_insert_default();
        let verdict = failures.budget.spend(&self.settings, born, clock::instant(), fastrand::f64());
        let (Verdict::Restart(delay) | Verdict::Park(delay)) = verdict;
        failures.last = Some(LastError::new(&cause.to_string(), Some(clock::instant() + delay)).into());
        child.enter(if matches!(verdict, Verdict::Park(_)) { State::Parked } else { State::Restarting });
        Some(verdict)
    }

    pub fn read(&self, id: &Id) -> Option<Reading> {
        let child = self.children.get(id)?;
        let reading = match &child.state {
            State::Running(life) => life.mailbox.read(),
            State::Restarting => Reading { state: ActorState::Restarting, ..Reading::default() },
            State::Parked => Reading { state: ActorState::Parked, ..Reading::default() },
        };
        let Some(failures) = &child.failures else { return Some(reading) };
        Some(Reading { restarts: failures.restarts, error: reading.error.or(failures.last.clone()), ..reading })
    }

    pub fn is_running(&self, id: &Id) -> bool {
        self.children.get(id).is_some_and(|child| matches!(child.state, State::Running(_)))
    }

    pub fn is_parked(&self, id: &Id) -> bool {
        self.children.get(id).is_some_and(|child| matches!(child.state, State::Parked))
    }

    /// Forgets the children that are waiting to be rebuilt.
    pub fn remove_failed(&mut self) {
        self.children.retain(|_, child| matches!(child.state, State::Running(_)));
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty()
    }

    /// `threads` is what [`Arbiters::inspect`] has just found.
    pub fn inspect(&mut self, threads: &[ThreadState]) -> Vec<(Id, Incarnation, Finding)> {
        let findings = self.children.iter_mut().filter_map(|(id, child)| {
            let State::Running(life) = &mut child.state else { return None };
            let finding = match threads[life.thread] {
                ThreadState::Abandoned(culprit) if culprit == life.incarnation => Finding::Stuck,
                ThreadState::Abandoned(_) => Finding::Displaced,
                ThreadState::Moving if life.stall.is_stuck(life.mailbox.busy_at()) => Finding::Stuck,
                ThreadState::Moving | ThreadState::Slow => return None,
            };
            Some((id.clone(), life.incarnation, finding))
        });
        findings.collect()
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").to_owned()
}

#[cfg(test)]
impl<Id> Tree<Id> {
    /// Returns once the next thread has finished the polls that were due.
    pub(super) async fn between_polls(&mut self) {
        let (done, finished) = tokio::sync::oneshot::channel::<()>();
        self.arbiters.spawn(self.arbiters.next_incarnation(), |_| async move { drop(done) });
        finished.await.unwrap_err();
    }
}
