//! Follows the record of a restore. A term as the leader ends when one begins or finishes.

use std::convert::Infallible;

use backon::Retryable;
use fleetsync_model::{
    config::Config,
    restore::{self, CONFIG_MAP, Record},
};
use futures::{StreamExt, future::OptionFuture, stream::LocalBoxStream};
use k8s_openapi::jiff::Timestamp;

use crate::client::{
    Connection,
    request::{Path, Request},
    watch::{Event, Listing, watch},
};

pub struct RestoreWatch<'a> {
    config: &'a Config,
    hub: Connection,
    events: LocalBoxStream<'static, Event<Record>>,
    /// The restore that this process holds for. It outlasts the term, and the record too.
    holding: &'a mut Option<Timestamp>,
    record: Option<Record>,
}

impl<'a> RestoreWatch<'a> {
    /// Returns once the hub has said whether it is being restored.
    pub async fn start(config: &'a Config, hub: &Connection, holding: &'a mut Option<Timestamp>) -> Self {
        let request = Request::get(Path::core(Some(&config.hub.namespace.0), "configmaps"));
        let request = request.with("fieldSelector", format!("metadata.name={CONFIG_MAP}"));
        let events =
            watch(hub.clone(), request, config.retry.clone(), Listing::AtOnce, |json| serde_json::from_str(json));
        let mut this = Self { config, hub: hub.clone(), events: events.boxed_local(), holding, record: None };
        this.next().await;
        this
    }

    /// A standby has to know of a restore too, since a snapshot takes the record away along with the leader's Lease.
    pub async fn follow(config: &'a Config, hub: &Connection, holding: &'a mut Option<Timestamp>) -> Infallible {
        let mut this = Self::start(config, hub, holding).await;
        loop {
            this.next().await;
        }
    }

    pub fn is_restoring(&self) -> bool {
        self.holding.is_some()
    }

    async fn next(&mut self) {
        while let Some(event) = self.events.next().await {
            self.record = match event {
                Event::Listed { mut items, .. } => items.pop(),
                Event::Applied(record) => Some(record),
                Event::Deleted(_) => None,
                Event::Alive => continue,
                Event::Failed(error) => {
                    tracing::warn!(%error, "cannot read the ConfigMap {CONFIG_MAP}, which says whether the hub is being restored");
                    continue;
                }
            };
            return *self.holding = restore::to_hold_for(self.record.as_ref(), *self.holding);
        }
        std::future::pending().await
    }

    /// Meanwhile it acknowledges the restore, so no object may be at work.
    pub async fn until_changed(&mut self) {
        let was_restoring = self.is_restoring();
        while self.is_restoring() == was_restoring {
            // The watch goes on beside the write, or it would miss a snapshot that is put back meanwhile.
            let write = self.record_write();
            let keep_on_record = async {
                OptionFuture::from(write).await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = self.next() => {}
                () = keep_on_record => {}
            }
        }
    }

    /// `None` if the record says all that it should.
    fn record_write(&self) -> Option<impl Future<Output = ()> + use<>> {
        let (lease, began) = (self.config.hub.shard.lease(), (*self.holding)?);
        let (manager, body) = if restore::is_lost(self.record.as_ref(), Some(began)) {
            tracing::warn!("the record of the restore is gone, and is made again; `fleetsync restore finish` ends it");
            (CONFIG_MAP.to_owned(), restore::manifest(began, false))
        } else if self.record.as_ref().is_some_and(|record| !record.is_held_by(&lease)) {
            (lease.clone(), restore::acknowledgement(&lease, began))
        } else {
            return None;
        };
        let path = Path::core(Some(&self.config.hub.namespace.0), "configmaps").join(CONFIG_MAP);
        let (hub, backoff) = (self.hub.clone(), self.config.retry.backoff());
        Some(async move {
            let write = || hub.call(Request::apply_as(&manager, path.clone(), &body));
            let warn = |error: &_, _| tracing::warn!(%error, "cannot write the ConfigMap {CONFIG_MAP}; trying again");
            _ = write.retry(backoff).when(|error| error.code() != Some(403)).notify(warn).await;
        })
    }
}
