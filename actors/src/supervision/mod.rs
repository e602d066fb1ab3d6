//! What actix lacks: bounded mailboxes that can be measured, and supervision that survives a
//! panic or a stuck handler and starts over with fresh state.

mod arbiters;
mod mailbox;
#[cfg(test)]
mod tests;
mod tree;

use actix::{Actor, AsyncContext, Context, Handler};

pub use arbiters::{Arbiters, ThreadState};
pub use mailbox::{Address, Inbox, KeyedMessage, Reading, mailbox};
pub use tree::{Cause, Finding, INSPECTIONS_UNTIL_STUCK, Tree};

/// Runs `actor` on the present arbiter, fed from `inbox`, until it stops.
pub fn drive<A, M>(actor: A, inbox: Inbox<M>) -> impl Future<Output = ()> + Unpin
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: KeyedMessage,
{
    let mut context = Context::new();
    context.add_message_stream(inbox);
    // Boxed, or each future that wraps it would keep room for a copy.
    Box::pin(context.into_future(actor))
}
