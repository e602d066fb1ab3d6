//! When to try again, and when to give up.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::jiff::Timestamp;

use crate::config;

/// All that a decision may know of the moment at which it is made.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub wall: Timestamp,
    /// A random number in `0..1`.
    pub jitter: f64,
}

impl Now {
    /// When the wall clock will show `time`.
    pub fn instant_of(self, time: Timestamp) -> Instant {
        self.instant + Duration::try_from(time.duration_since(self.wall)).unwrap_or_default()
    }
}

/// When some work is next to be done.
#[derive(Debug, PartialEq)]
pub enum Due<T> {
    Now(T),
    At(Instant),
    /// Not before something changes.
    Never,
}

impl<T> Due<T> {
    pub fn not_before(time: Option<Instant>, now: Instant, work: T) -> Self {
        time.filter(|&time| time > now).map_or(Self::Now(work), Self::At)
    }
}

/// Exponential backoff. A delay is between half and all of `min * 2^failures`, capped at `max`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u8,
}

fn delays(min: Duration, max: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(min).with_max_delay(max).without_max_times()
}

impl config::Retry {
    /// The same delays, for a task that does nothing but try again. The crate's jitter doubles one at most.
    pub fn backoff(&self) -> ExponentialBuilder {
        delays(self.min_backoff.0 / 2, self.max_backoff.0 / 2).with_jitter()
    }
}

impl Backoff {
    pub fn has_failed(self) -> bool {
        self.failures > 0
    }

    /// When to try again, by the `[retry]` settings.
    pub fn retry_at(&mut self, settings: &config::Retry, now: Now) -> Instant {
        now.instant + self.next(settings.min_backoff.0, settings.max_backoff.0, now.jitter)
    }

    /// `jitter` is a random number in `0..1`.
    pub fn next(&mut self, min: Duration, max: Duration, jitter: f64) -> Duration {
        let full = delays(min, max).build().nth(self.failures.into()).unwrap_or(max);
        self.failures = self.failures.saturating_add(1);
        full.mul_f64(0.5 + jitter / 2.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Restart(Duration),
    Park(Duration),
}

/// Decides what happens to one actor when it fails.
#[derive(Debug, Default)]
pub struct RestartBudget {
    recent: VecDeque<Instant>,
    backoff: Backoff,
    parked: bool,
}

impl RestartBudget {
    /// Records the failure, at `now`, of an actor that was built at `born`.
    pub fn spend(&mut self, settings: &config::Supervisor, born: Instant, now: Instant, jitter: f64) -> Verdict {
        let within_window = |then: Instant| now.saturating_duration_since(then) < settings.restart_window.0;
        if !within_window(born) {
            *self = Self::default();
        }
        self.recent.retain(|&failure| within_window(failure));
        self.recent.push_back(now);
        self.parked |= self.recent.len() > settings.restart_budget as usize;
        if self.parked {
            Verdict::Park(settings.parked_retry.0)
        } else {
            Verdict::Restart(self.backoff.next(settings.min_backoff.0, settings.max_backoff.0, jitter))
        }
    }
}

/// Slows the repair of a copy that something on the member keeps changing back.
#[derive(Debug, Default)]
pub struct RepairBudget {
    last: Option<Instant>,
    in_a_row: u32,
    backoff: Backoff,
    not_before: Option<Instant>,
}

impl RepairBudget {
    const FREE: u32 = 5;

    /// When the next repair may be made, if that is not yet.
    pub fn blocked_until(&self, now: Instant) -> Option<Instant> {
        self.not_before.filter(|&not_before| not_before > now)
    }

    /// Records a repair at `now`.
    pub fn spend(&mut self, settings: &config::Retry, now: Instant, jitter: f64) {
        if self.last.is_some_and(|last| now.saturating_duration_since(last) > settings.max_backoff.0 * 2) {
            *self = Self::default();
        }
        self.last = Some(now);
        self.in_a_row = self.in_a_row.saturating_add(1);
        self.not_before = (self.in_a_row >= Self::FREE)
            .then(|| now + self.backoff.next(settings.min_backoff.0, settings.max_backoff.0, jitter));
    }
}

/// Turns probe results into a verdict that changes only after several results against it.
#[derive(Debug, Default)]
pub struct Thresholds {
    healthy: Option<bool>,
    against: u32,
}

impl Thresholds {
    /// Records a result, and returns whether the verdict now agrees with it. The first counts at once.
    pub fn accepts(&mut self, settings: &config::Health, healthy: bool) -> bool {
        let needed = if healthy { settings.success_threshold } else { settings.failure_threshold };
        self.against += 1;
        if self.healthy != Some(!healthy) || self.against >= needed.get() {
            *self = Self { healthy: Some(healthy), against: 0 };
        }
        self.healthy == Some(healthy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const fn seconds(n: u64) -> Duration {
        Duration::from_secs(n)
    }

    #[test]
    fn backoff_doubles_to_its_cap_and_never_overflows() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next(seconds(1), seconds(5), 1.0).as_secs()).collect();
        assert_eq!(delays[..5], [1, 2, 4, 5, 5]);
        assert_eq!(backoff.next(seconds(1), seconds(6), 0.0), seconds(3));
    }

    #[test]
    fn an_actor_is_parked_past_its_budget_until_it_survives_a_window() {
        let config =
            Config::parse("[supervisor]\nrestart_budget = 2\nmin_backoff = '1s'\nrestart_window = '1m'").unwrap();
        let start = crate::testing::at(0).instant;
        let mut budget = RestartBudget::default();
        let mut fail = |born, now| budget.spend(&config.supervisor, start + seconds(born), start + seconds(now), 1.0);
        let parked = Verdict::Park(config.supervisor.parked_retry.0);
        assert_eq!(fail(0, 1), Verdict::Restart(seconds(1)));
        assert_eq!(fail(2, 3), Verdict::Restart(seconds(2)));
        assert_eq!(fail(5, 6), parked);
        assert_eq!(fail(306, 307), parked);
        assert_eq!(fail(607, 700), Verdict::Restart(seconds(1)));
    }

    #[test]
    fn repairs_slow_down_in_a_fight_and_recover_after_it() {
        let config = Config::parse("[retry]\nmin_backoff = '1s'\nmax_backoff = '4s'").unwrap();
        let (start, mut budget) = (crate::testing::at(0).instant, RepairBudget::default());
        let delays = [0, 0, 0, 0, 0, 1, 3, 7, 20].map(|at| {
            let now = start + seconds(at);
            budget.spend(&config.retry, now, 1.0);
            budget.blocked_until(now).map_or(0, |until| (until - now).as_secs())
        });
        assert_eq!(delays, [0, 0, 0, 0, 1, 2, 4, 4, 0]);
    }

    #[test]
    fn health_changes_only_after_enough_results_in_a_row() {
        let config = Config::parse("[health]\nfailure_threshold = 3\nsuccess_threshold = 2").unwrap();
        let mut thresholds = Thresholds::default();
        let believed: String = "+--+---+-++"
            .chars()
            .map(|result| if thresholds.accepts(&config.health, result == '+') { result } else { '.' })
            .collect();
        assert_eq!(believed, "+..+..-.-.+");
    }
}
