//! One run of the operator, which can be paused, terminated or killed.

use std::{future::pending, sync::Arc};

use k8s_openapi::jiff::SignedDuration;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Running,
    PausedUntil(Instant),
    Dead,
}

#[derive(Default)]
pub struct Process {
    pub number: usize,
    /// Empty for the main one.
    pub shard: &'static str,
    pub clock_error: Mutex<SignedDuration>,
    state: Mutex<State>,
    pub killed: Notify,
    pub terminated: Notify,
}

impl Process {
    pub fn new(number: usize, shard: &'static str) -> Self {
        Self { number, shard, ..Self::default() }
    }

    pub fn kill(&self) {
        *self.state.lock() = State::Dead;
        self.killed.notify_one();
    }

    pub async fn crash<T>(&self) -> T {
        self.kill();
        pending().await
    }

    pub fn terminate(&self) {
        self.terminated.notify_one();
    }

    pub fn pause(&self, until: Instant) {
        if self.is_alive() {
            *self.state.lock() = State::PausedUntil(until);
        }
    }

    pub fn is_alive(&self) -> bool {
        *self.state.lock() != State::Dead
    }

    pub async fn until_running(&self) {
        loop {
            let state = *self.state.lock();
            match state {
                State::PausedUntil(end) if end > Instant::now() => sleep_until(end).await,
                State::Dead => pending().await,
                _ => return,
            }
        }
    }
}

/// Every process so far. Its number is its place here.
pub type Processes = Arc<Mutex<Vec<Arc<Process>>>>;
