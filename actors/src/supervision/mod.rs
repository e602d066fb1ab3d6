//! What actix lacks: bounded mailboxes that can be measured, and supervision that survives a
//! panic or a stuck handler and starts over with fresh state.

mod arbiters;
mod mailbox;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Poll, ready},
};

use actix::{Actor, AsyncContext, Context, Handler, dev::ContextFut};
use futures::FutureExt;

pub use arbiters::{Arbiters, ThreadState};
pub use mailbox::{Address, Inbox, KeyedMessage, Reading, mailbox};
pub use tree::{Cause, Finding, INSPECTIONS_UNTIL_STUCK, Tree};

/// Runs `actor` on the present arbiter, fed from `inbox`, until it stops.
pub fn drive<A, M>(actor: A, inbox: Inbox<M>) -> impl Future<Output = ()> + Unpin
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: KeyedMessage,
{
    in_context(actor, &inbox).map(|()| drop(inbox))
}

/// The same, for an actor that may stop after an [`Address::pause`]. The next message has it made again.
///
/// Most objects are idle, and an actix context takes more room than their state.
pub fn drive_on_demand<A, M>(
    make: impl Fn(Address<M>) -> A + Unpin,
    inbox: Inbox<M>,
) -> impl Future<Output = ()> + Unpin
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: KeyedMessage,
{
    let mut awake = None;
    poll_fn(move |cx| {
        loop {
            if awake.is_none() {
                ready!(inbox.poll_has_message(cx));
            }
            ready!(awake.get_or_insert_with(|| in_context(make(inbox.address()), &inbox)).poll_unpin(cx));
            awake = None;
            if !inbox.take_paused() {
                return Poll::Ready(());
            }
        }
    })
}

/// Boxed, or each future that wraps it would keep room for a copy.
fn in_context<A, M>(actor: A, inbox: &Inbox<M>) -> Pin<Box<ContextFut<A, Context<A>>>>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: KeyedMessage,
{
    let mut context = Context::new();
    context.add_message_stream(inbox.messages());
    Box::pin(context.into_future(actor))
}
