//! Keeps a leader from starting a write once its Lease may be about to expire.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

/// A time on both clocks: the steady one stands still while a machine sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub struct Moment(Instant, SystemTime);

impl Moment {
    pub fn after(wait: Duration) -> Self {
        Self(Instant::now() + wait, SystemTime::now() + wait)
    }

    pub fn remaining(self) -> Duration {
        let by_the_wall = self.1.duration_since(SystemTime::now()).unwrap_or_default();
        self.0.saturating_duration_since(Instant::now()).min(by_the_wall)
    }
}

/// The default one never closes.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Moment>>>);

impl Fence {
    pub fn open_until(&self, end: Moment) {
        *self.0.lock() = Some(end);
    }

    pub fn close(&self) {
        self.open_until(Moment::after(Duration::ZERO));
    }

    pub fn remaining(&self) -> Duration {
        self.0.lock().map_or(Duration::MAX, Moment::remaining)
    }
}
