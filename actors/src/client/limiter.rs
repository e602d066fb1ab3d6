use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    state::{InMemoryState, NotKeyed},
};
use tokio::sync::Mutex;

use crate::clock;

struct SteadyClock;

impl Clock for SteadyClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        clock::instant()
    }
}

/// A token bucket that serves its waiters in order.
pub struct Limiter {
    bucket: RateLimiter<NotKeyed, InMemoryState, SteadyClock, NoOpMiddleware<Instant>>,
    line: Mutex<()>,
}

impl Limiter {
    pub fn new(per_second: NonZeroU32, burst: NonZeroU32) -> Self {
        let quota = Quota::per_second(per_second).allow_burst(burst);
        Self { bucket: RateLimiter::direct_with_clock(quota, SteadyClock), line: Mutex::new(()) }
    }

    /// Takes a token, or says how long until there is one.
    pub fn try_take(&self) -> Result<(), Duration> {
        self.bucket.check().map_err(|denied| denied.wait_time_from(clock::instant()))
    }

    /// Takes a token, and returns how long it had to wait.
    pub async fn wait(&self) -> Duration {
        let start = clock::instant();
        let _first_in_line = self.line.lock().await;
        while let Err(delay) = self.try_take() {
            tokio::time::sleep(delay).await;
        }
        clock::since(start)
    }
}
