//! What the followers of an object's inputs on the hub have in common.

use std::{fmt::Display, sync::Arc, time::Duration};

use fleetsync_model::{config::Config, pacing::Backoff};

use crate::{clock, messages::ObjectMessage, object::Host, supervision::Address};

/// A tool that changes many resources is given this long, so that they are read together.
pub const GATHERING: Duration = Duration::from_millis(100);

pub struct Retries {
    config: Arc<Config>,
    address: Address<ObjectMessage>,
    backoff: Backoff,
}

impl Retries {
    pub fn new(host: &Host<'_>) -> Self {
        Self { config: host.services.config.clone(), address: host.address.clone(), backoff: Backoff::default() }
    }

    /// Reports that `what` cannot be read, and waits until the next try is due.
    pub async fn wait(&mut self, what: &str, error: impl Display) {
        let due = self.backoff.retry_at(&self.config.retry, clock::now());
        tracing::warn!(%error, "cannot read {what}; trying again");
        self.address.note_error(&format!("the hub: {error}"), Some(due));
        tokio::time::sleep_until(due.into()).await;
    }
}
