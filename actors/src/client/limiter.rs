use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter, clock::Clock};
use tokio::sync::Mutex;

/// A token bucket that serves its waiters in order.
pub struct Limiter {
    bucket: DefaultDirectRateLimiter,
    line: Mutex<()>,
}

impl Limiter {
    pub fn new(per_second: NonZeroU32, burst: NonZeroU32) -> Self {
        Self { bucket: RateLimiter::direct(Quota::per_second(per_second).allow_burst(burst)), line: Mutex::new(()) }
    }

    /// Takes a token, or says how long until there is one.
    pub fn try_take(&self) -> Result<(), Duration> {
        self.bucket.check().map_err(|denied| denied.wait_time_from(self.bucket.clock().now()))
    }

    /// Takes a token, and returns how long it had to wait.
    pub async fn wait(&self) -> Duration {
        let start = Instant::now();
        let _first_in_line = self.line.lock().await;
        while let Err(delay) = self.try_take() {
            tokio::time::sleep(delay).await;
        }
        start.elapsed()
    }
}
