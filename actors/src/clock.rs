//! The one place where the time is read, so that a simulation can set it.

#![allow(clippy::disallowed_methods, reason = "this is what the others have to call")]

use std::time::{Duration, Instant};

use fleetsync_model::pacing::Now;
use k8s_openapi::jiff::Timestamp;

use crate::platform;

pub fn instant() -> Instant {
    tokio::time::Instant::now().into_std()
}

pub fn since(then: Instant) -> Duration {
    instant().saturating_duration_since(then)
}

pub fn wall() -> Timestamp {
    platform::simulated().map_or_else(Timestamp::now, |machine| (machine.wall_clock)())
}

pub fn now() -> Now {
    Now { instant: instant(), wall: wall(), jitter: fastrand::f64() }
}
