//! Lets the hub writes that copies wait for go ahead of those that only report.
//!
//! An object decides what to report once its turn has come, so under load its news is merged.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};

use crate::clock;

/// However busy the hub is, one report goes this often.
const LONGEST_YIELD: Duration = Duration::from_millis(100);
/// If no urgent write has started for this long, those in flight are stuck and are not yielded to.
const STUCK_AFTER: Duration = Duration::from_millis(500);

/// How many are in flight, and when the last one started.
type UrgentWrites = watch::Sender<(usize, Instant)>;

pub struct StatusWritePriority {
    urgent: UrgentWrites,
    line: Mutex<()>,
    turns: Arc<Semaphore>,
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
        Self { urgent: watch::Sender::new((0, clock::instant())), line: Mutex::new(()), turns: turns.into() }
    }

    pub fn urgent(&self) -> Urgent {
        self.urgent.send_modify(|writes| *writes = (writes.0 + 1, clock::instant()));
        Urgent(self.urgent.clone())
    }

    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        let (_first_in_line, mut urgent) = (self.line.lock().await, self.urgent.subscribe());
        let is_clear = |&(count, last): &(usize, Instant)| count == 0 || clock::since(last) > STUCK_AFTER;
        _ = tokio::time::timeout(LONGEST_YIELD, urgent.wait_for(is_clear)).await;
        self.turns.clone().acquire_owned().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_report_yields_to_urgent_writes_and_is_never_starved() {
        let priority = StatusWritePriority::new(NonZeroU32::MIN);
        assert!(priority.turn().now_or_never().is_some());
        let urgent = priority.urgent();
        assert!(priority.turn().now_or_never().is_none());
        assert!(priority.turn().await.is_some());
        priority.urgent.send_modify(|(_, last)| *last -= STUCK_AFTER * 2);
        assert!(priority.turn().now_or_never().is_some());
        drop((urgent, priority.urgent()));
        assert!(priority.turn().now_or_never().is_some());
    }
}
