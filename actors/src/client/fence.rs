//! Keeps a leader from starting a write once its Lease may be about to expire.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::clock;

/// A time on both clocks: the steady one stands still while a machine sleeps, and the other can be set back.
#[derive(Clone, Copy)]
pub struct Moment(Instant, Timestamp);

impl Moment {
    pub fn after(wait: Duration) -> Self {
        Self(clock::instant() + wait, clock::wall().saturating_add(wait).unwrap_or(Timestamp::MAX))
    }

    pub fn remaining(self) -> Duration {
        let by_the_wall = Duration::try_from(self.1.duration_since(clock::wall())).unwrap_or_default();
        self.0.saturating_duration_since(clock::instant()).min(by_the_wall)
    }
}

/// The default one never closes.
#[derive(Clone, Default)]
pub struct Fence {
    end: Arc<Mutex<Option<Moment>>>,
    outer: Option<Box<Self>>,
    /// Each write in flight holds a receiver.
    in_flight: watch::Sender<()>,
}

impl Fence {
    /// One that is closed whenever this one is, and can be closed by itself.
    pub fn inner(&self) -> Self {
        Self { end: Arc::default(), outer: Some(self.clone().into()), in_flight: self.in_flight.clone() }
    }

    pub fn open_until(&self, end: Moment) {
        *self.end.lock() = Some(end);
    }

    pub fn close(&self) {
        self.open_until(Moment::after(Duration::ZERO));
    }

    /// Lets one write through, unless it is closed. The write holds the result until it ends.
    pub(super) fn pass(&self) -> Option<impl Send + use<>> {
        Some(self.in_flight.subscribe()).filter(|_| !self.remaining().is_zero())
    }

    pub async fn until_no_write_in_flight(&self) {
        self.in_flight.closed().await;
    }

    pub fn remaining(&self) -> Duration {
        let own = self.end.lock().map_or(Duration::MAX, Moment::remaining);
        self.outer.as_ref().map_or(own, |outer| own.min(outer.remaining()))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use fleetsync_model::config::Config;

    use super::*;
    use crate::client::{
        hub::Hub,
        request::{Path, Request},
    };

    #[test]
    fn a_closed_fence_stops_writes_and_nothing_else() {
        actix::System::new().block_on(async {
            let silent = TcpListener::bind("127.0.0.1:0").unwrap();
            let access = kube::Config::new(format!("http://{}", silent.local_addr().unwrap()).parse().unwrap());
            let connection = Hub::connect(access, &Config::default(), Default::default()).unwrap().connection;
            let is_stopped = async |request| {
                let error = connection.call_now(request, Duration::from_millis(20)).await.unwrap_err();
                error.to_string().contains("no longer leads")
            };
            let write = || Request::merge_patch(Path::root("a"), &serde_json::Value::Null);
            connection.fence().open_until(Moment::after(Duration::from_secs(3600)));
            assert!(!is_stopped(write()).await);
            // The machine has slept: only the wall clock has moved on.
            connection.fence().open_until(Moment(clock::instant() + Duration::from_secs(3600), clock::wall()));
            assert!(is_stopped(write()).await);
            connection.fence().close();
            assert!(is_stopped(write()).await && !is_stopped(Request::get(Path::root("a"))).await);
        });
    }
}
