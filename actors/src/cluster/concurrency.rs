//! Bounds the passes in flight in the whole fleet. Each holds a request and its answer in memory.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use crate::client::Turns;

/// Beyond the one that each member may always run.
const SPARE_PASSES: usize = 512;

/// With more members at work than this, a pass waits for a turn. Otherwise probes would time out behind them all.
const MEMBERS_AT_WORK: usize = 1024;
const TURN: Duration = Duration::from_secs(3);

pub fn pass_turns() -> Turns {
    Turns::new(MEMBERS_AT_WORK + SPARE_PASSES, TURN)
}

/// Counts the members that are at work.
#[derive(Clone, Default)]
pub struct ConcurrencyBudget(Arc<AtomicUsize>);

pub struct BudgetShare(ConcurrencyBudget);

impl ConcurrencyBudget {
    pub fn join(&self) -> BudgetShare {
        self.0.fetch_add(1, Relaxed);
        BudgetShare(self.clone())
    }

    /// The shares are equal, so that no member falls behind and one that hangs takes no more than another.
    pub fn share(&self) -> usize {
        1 + SPARE_PASSES / self.0.load(Relaxed).max(1)
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_can_always_run_one_pass() {
        let concurrency = ConcurrencyBudget::default();
        let mut budget_share = Vec::from_iter((0..1000).map(|_| concurrency.join()));
        assert_eq!(concurrency.share(), 1);
        budget_share.truncate(64);
        assert_eq!(concurrency.share(), 9);
    }
}
