//! The operator's client, for a command that a user runs with their own credential.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use derive_more::{Deref, From};
use fleetsync_model::config;
use serde_json::Value;

use super::{
    ApiError, Connection, Fence, Limits,
    request::{Path, Request},
};
use crate::clock;

#[derive(Deref, From)]
pub struct CommandClient(Connection);

impl CommandClient {
    pub fn new(access: kube::Config, timeout: Duration) -> kube::Result<Self> {
        let limits = Limits { timeout, ..Limits::of_hub(&config::Hub::default()) };
        Connection::new(access, limits, Default::default(), Fence::default()).map(Self)
    }

    /// Waits for a busy server, as kubectl does, but no longer than for any other answer.
    pub async fn patiently<T, F>(&self, attempt: impl FnMut() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let deadline = clock::instant() + self.limits().timeout;
        let pause = |error: &ApiError, usual| {
            let pause = error.retry_after().or(usual).filter(|_| error.code() == Some(429));
            pause.filter(|&pause| clock::instant() + pause < deadline)
        };
        attempt.retry(ConstantBuilder::new().without_max_times()).adjust(pause).await
    }

    /// The operator has no such client, so that it cannot get around a `RemovalPermit`.
    pub fn delete(&self, path: Path, options: &Value) -> Request {
        Request::delete(path, options)
    }
}
