//! Lets the hub writes that copies wait for go ahead of those that only report.
//!
//! An object decides what to report once its turn has come, so under load its news is merged.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Semaphore, mpsc, watch};

use crate::{
    clock,
    messages::ObjectMessage,
    supervision::Address,
    task::{self, Task},
};

/// However busy the hub is, one report goes this often.
const LONGEST_YIELD: Duration = Duration::from_millis(100);
/// If no urgent write has started for this long, those in flight are stuck and are not yielded to.
const STUCK_AFTER: Duration = Duration::from_millis(500);

/// How many are in flight, and when the last one started.
type UrgentWrites = watch::Sender<(usize, Instant)>;

pub struct StatusWritePriority {
    urgent: UrgentWrites,
    queue: mpsc::UnboundedSender<Address<ObjectMessage>>,
    _task: Task<()>,
}

/// Held for the length of a write that work waits for.
pub struct Urgent(UrgentWrites);

impl Drop for Urgent {
    fn drop(&mut self) {
        self.0.send_if_modified(|(count, _)| {
            *count -= 1;
            *count == 0
        });
    }
}

impl StatusWritePriority {
    pub fn new(concurrency: NonZeroU32) -> Self {
        let turns = Semaphore::new(concurrency.get().div_ceil(2) as usize);
        let ((urgent, writes), (queue, waiting)) = (watch::channel((0, clock::instant())), mpsc::unbounded_channel());
        Self { urgent, queue, _task: task::spawn(give_turns(waiting, writes, turns.into())) }
    }

    pub fn urgent(&self) -> Urgent {
        self.urgent.send_modify(|writes| *writes = (writes.0 + 1, clock::instant()));
        Urgent(self.urgent.clone())
    }

    /// An object asks once, so the queue is no longer than the number of objects.
    pub fn ask_for_turn(&self, object: Address<ObjectMessage>) {
        _ = self.queue.send(object);
    }
}

async fn give_turns(
    mut waiting: mpsc::UnboundedReceiver<Address<ObjectMessage>>,
    mut urgent: watch::Receiver<(usize, Instant)>,
    turns: Arc<Semaphore>,
) {
    let is_clear = |&(count, last): &(usize, Instant)| count == 0 || clock::since(last) > STUCK_AFTER;
    while let Some(object) = waiting.recv().await {
        if object.is_closed() {
            continue;
        }
        _ = tokio::time::timeout(LONGEST_YIELD, urgent.wait_for(is_clear)).await;
        let Ok(turn) = turns.clone().acquire_owned().await else { return };
        object.send(ObjectMessage::Turn(turn));
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;
    use crate::supervision::mailbox;

    #[tokio::test(start_paused = true)]
    async fn a_report_yields_to_urgent_writes_and_is_never_starved() {
        let (priority, (object, inbox)) = (StatusWritePriority::new(NonZeroU32::MIN), mailbox(Arc::default()));
        let wait = async || {
            let (start, (ended, _)) = (clock::instant(), mailbox(Arc::default()));
            [ended, object.clone()].into_iter().for_each(|address| priority.ask_for_turn(address));
            assert!(matches!(inbox.messages().next().await, Some(ObjectMessage::Turn(_))));
            clock::since(start)
        };
        assert_eq!(wait().await, Duration::ZERO);
        let urgent = priority.urgent();
        assert_eq!(wait().await, LONGEST_YIELD);
        tokio::time::advance(STUCK_AFTER).await;
        assert_eq!(wait().await, Duration::ZERO);
        drop((urgent, priority.urgent()));
        assert_eq!(wait().await, Duration::ZERO);
    }
}
