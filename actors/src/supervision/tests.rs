use std::{
    num::NonZeroU32,
    sync::{Arc, mpsc as blocking},
};

use actix::{ActorContext, WrapFuture};
use fleetsync_model::{config::Config, identity::Incarnation, pacing::Verdict};
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::*;
use crate::metrics::MailboxMeters;

enum Command {
    Note(char, u32),
    Count(oneshot::Sender<u32>),
    Panic,
    GiveUp,
    WaitForever(oneshot::Sender<()>),
    Block(oneshot::Sender<()>, blocking::Receiver<()>),
}

impl actix::Message for Command {
    type Result = ();
}

impl KeyedMessage for Command {
    type Key = char;

    fn key(&self) -> char {
        if let Self::Note(key, _) = self { *key } else { '-' }
    }
}

struct Counter(u32);

impl Actor for Counter {
    type Context = Context<Self>;
}

impl Handler<Command> for Counter {
    type Result = ();

    fn handle(&mut self, command: Command, context: &mut Context<Self>) {
        match command {
            Command::Note(_, n) => self.0 += n,
            Command::Count(reply) => reply.send(self.0).unwrap(),
            Command::Panic => panic!("on purpose"),
            Command::GiveUp => context.stop(),
            Command::WaitForever(entered) => {
                context.wait(std::future::pending().into_actor(self));
                entered.send(()).unwrap();
            }
            Command::Block(entered, release) => {
                entered.send(()).unwrap();
                release.recv().unwrap_err();
            }
        }
    }
}

fn meters() -> Arc<MailboxMeters> {
    Arc::default()
}

struct Family {
    tree: Tree<&'static str>,
    exits: mpsc::UnboundedReceiver<(&'static str, Incarnation, Cause)>,
    meters: Arc<MailboxMeters>,
}

impl Family {
    /// All on one thread, where a failure has the best chance of spreading.
    fn new() -> Self {
        let settings = Config::parse("[supervisor]\nrestart_budget = 1").unwrap().supervisor;
        let (sender, exits) = mpsc::unbounded_channel();
        let on_exit = move |id, incarnation, cause| drop(sender.send((id, incarnation, cause)));
        Self { tree: Tree::new(Arbiters::new(NonZeroU32::MIN).unwrap(), settings, on_exit), exits, meters: meters() }
    }

    fn start(&mut self, id: &'static str) -> Address<Command> {
        self.tree.start(id, self.meters.clone(), |_| tracing::Span::none(), |inbox, _| drive(Counter(0), inbox)).0
    }

    /// The findings of the first inspection that has any, in order of name.
    fn findings(&mut self) -> Vec<(&'static str, Finding)> {
        let mut findings = (0..10)
            .map(|_| self.tree.inspect(&self.tree.arbiters.inspect()))
            .find(|findings| !findings.is_empty())
            .unwrap_or_default();
        findings.sort_by_key(|(id, ..)| *id);
        findings.into_iter().map(|(id, _, finding)| (id, finding)).collect()
    }
}

async fn count(address: &Address<Command>) -> u32 {
    let (reply, answer) = oneshot::channel();
    address.send(Command::Count(reply));
    answer.await.unwrap()
}

#[test]
fn a_mailbox_keeps_the_newest_message_per_key_in_sending_order() {
    let meters = meters();
    let (address, inbox) = mailbox(meters.clone());
    address.send(Command::Note('a', 0));
    address.send(Command::Note('b', 0));
    (1..=10_000).for_each(|n| address.send(Command::Note('a', n)));
    assert_eq!((meters.depth.get(), meters.merged.get()), (2, 10_000));
    assert!(matches!(address.read(), Reading { depth: 2, oldest: Some(_), handled: 0, .. }));
    assert!(matches!(inbox.messages().next().now_or_never(), Some(Some(Command::Note('b', 0)))));
    assert!(matches!(inbox.messages().next().now_or_never(), Some(Some(Command::Note('a', 10_000)))));

    address.send(Command::Panic);
    drop(inbox);
    address.send(Command::Panic);
    assert_eq!((meters.depth.get(), meters.actors.get(), meters.messages.get()), (0, 0, 2));
}

#[test]
fn a_failed_child_returns_with_fresh_state_until_its_budget_is_spent() {
    actix::System::new().block_on(async {
        let mut family = Family::new();
        let (child, sibling) = (family.start("child"), family.start("sibling"));
        child.send(Command::Note('a', 5));
        sibling.send(Command::Note('a', 7));
        child.send(Command::Panic);
        let (id, first, cause) = family.exits.recv().await.unwrap();
        assert_eq!((id, &cause), ("child", &Cause::Panic("on purpose".into())));
        assert!(matches!(family.tree.fail(&id, first, &cause), Some(Verdict::Restart(_))));

        let child = family.start("child");
        assert_eq!((count(&child).await, count(&sibling).await, family.meters.restarts.get()), (0, 7, 1));
        assert_eq!(family.tree.fail(&id, first, &cause), None, "old news ended a new life");

        child.send(Command::GiveUp);
        let (_, second, cause) = family.exits.recv().await.unwrap();
        assert_eq!(cause, Cause::Stopped);
        assert!(matches!(family.tree.fail(&id, second, &cause), Some(Verdict::Park(_))));
        assert_eq!((family.meters.parked.get(), family.meters.actors.get()), (1, 1));
        let Reading { state, restarts, error, .. } = family.tree.read(&id).unwrap();
        assert_eq!((state, restarts), (fleetsync_model::view::ActorState::Parked, 1));
        assert!(error.is_some_and(|error| &*error.message == "it stopped" && error.retry_at.is_some()));
        family.tree.remove(&id);
        assert_eq!(family.meters.parked.get(), 0);
    });
}

#[test]
fn a_handler_that_waits_forever_is_found_and_an_idle_sibling_is_not() {
    actix::System::new().block_on(async {
        let mut family = Family::new();
        let (child, _sibling) = (family.start("child"), family.start("sibling"));
        let (entered, inside) = oneshot::channel();
        child.send(Command::WaitForever(entered));
        inside.await.unwrap();
        // Inspections in quick succession would take a poll that has yet to return for a blocked thread.
        family.tree.between_polls().await;
        assert_eq!(family.findings(), [("child", Finding::Stuck)]);
    });
}

#[test]
fn a_handler_that_blocks_its_thread_is_blamed_alone_and_its_neighbours_move() {
    actix::System::new().block_on(async {
        let mut family = Family::new();
        let (child, sibling) = (family.start("child"), family.start("sibling"));
        let ((entered, inside), (_release, released)) = (oneshot::channel(), blocking::channel());
        child.send(Command::Block(entered, released));
        inside.await.unwrap();
        sibling.send(Command::Note('a', 1));
        assert_eq!(family.findings(), [("child", Finding::Stuck), ("sibling", Finding::Displaced)]);
        assert_eq!((count(&family.start("sibling")).await, family.meters.restarts.get()), (0, 0));
    });
}

/// Pauses after each message, and gives the number of its wakings.
struct Sleeper(u32, Address<Command>);

impl Actor for Sleeper {
    type Context = Context<Self>;
}

impl Handler<Command> for Sleeper {
    type Result = ();

    fn handle(&mut self, command: Command, context: &mut Context<Self>) {
        if let Command::Count(reply) = command {
            reply.send(self.0).unwrap();
            self.1.pause();
        }
        context.stop();
    }
}

#[test]
fn a_paused_actor_is_not_stuck_and_wakes_for_each_message_until_it_gives_up() {
    actix::System::new().block_on(async {
        let (mut family, wakings) = (Family::new(), std::cell::Cell::new(0));
        let wake = move |address| Sleeper(wakings.replace(wakings.get() + 1), address);
        let (sleeper, _) =
            family.tree.start("sleeper", meters(), |_| tracing::Span::none(), |inbox, _| drive_on_demand(wake, inbox));
        assert_eq!((count(&sleeper).await, count(&sleeper).await), (0, 1));
        family.tree.between_polls().await;
        assert_eq!(family.findings(), []);
        sleeper.send(Command::GiveUp);
        assert_eq!(family.exits.recv().await.unwrap().2, Cause::Stopped);
    });
}
