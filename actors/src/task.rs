//! Background work that ends with its owner.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Instant,
};

use fleetsync_model::pacing::Now;
use k8s_openapi::jiff::Timestamp;
use tokio::task::{JoinError, JoinHandle};

use crate::supervision::{Address, KeyedMessage};

/// A task that is aborted when this is dropped.
pub struct Task<T>(pub JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}

/// Delivers one message at a time to come.
#[derive(Default)]
pub struct Timer(Option<(Instant, Task<()>)>);

impl Timer {
    /// Replaces the message that is waiting, unless that one comes sooner.
    pub fn fire_by<M: KeyedMessage>(&mut self, when: Instant, to: &Address<M>, message: M) {
        if self.0.as_ref().is_some_and(|(set, _)| (Instant::now()..=when).contains(set)) {
            return;
        }
        let to = to.clone();
        let task = tokio::spawn(async move {
            tokio::time::sleep_until(when.into()).await;
            to.send(message);
        });
        self.0 = Some((when, Task(task)));
    }
}

pub fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now(), jitter: fastrand::f64() }
}
