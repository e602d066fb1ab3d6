//! Staggers the connections and the lists of all members, so that a restart does not hold every answer in memory at once.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

const AT_A_TIME: usize = 32;
/// A list that takes longer goes on, and keeps no other member waiting.
const TURN: Duration = Duration::from_millis(250);

/// About what it takes to connect to one member.
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(8);

#[derive(Clone)]
pub struct Turns(Arc<(Semaphore, Mutex<Instant>)>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new((Semaphore::new(AT_A_TIME), Instant::now().into())))
    }
}

impl Turns {
    /// When one more member may be connected. The lists wait until all are, since they would slow the first edits.
    pub fn time_to_connect(&self) -> Instant {
        let mut paused_until = self.0.1.lock();
        let turn = Instant::now().max(*paused_until);
        *paused_until = turn + PAUSE_PER_MEMBER;
        turn
    }

    pub fn paused_until(&self) -> Instant {
        *self.0.1.lock()
    }

    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        while let Some(end) = Some(self.paused_until()).filter(|&end| end > Instant::now()) {
            tokio::time::sleep_until(end.into()).await;
        }
        let (turn, mut work) = (self.0.0.acquire().await, pin!(work));
        if let Ok(done) = tokio::time::timeout(TURN, &mut work).await {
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
        let (turns, started) = (Turns::default(), Cell::new(0));
        let hang = async || {
            started.set(started.get() + 1);
            pending::<()>().await
        };
        let mut hanging: Vec<_> = (0..AT_A_TIME * 2).map(|_| Box::pin(turns.run(hang()))).collect();
        hanging.iter_mut().for_each(|list| assert!(list.now_or_never().is_none()));
        assert_eq!(started.get(), AT_A_TIME);
        tokio::select! {
            _ = join_all(hanging) => panic!("they hang"),
            () = turns.run(async {}) => {}
        }
    }
}
