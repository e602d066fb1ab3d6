//! The one place where a decision gets its time and its randomness from.

use std::time::Instant;

use fleetsync_model::pacing::Now;
use k8s_openapi::jiff::Timestamp;

pub fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now(), jitter: fastrand::f64() }
}
