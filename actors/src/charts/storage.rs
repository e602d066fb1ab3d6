//! One object's charts, renderings and index on the hub.

use std::collections::BTreeSet;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use fleetsync_model::{
    charts::ChartIndex,
    config::Config,
    failure::{Failure, Reason},
    identity::ObjectId,
};
use serde_json::json;

use crate::{
    client::{ApiError, hub::Hub},
    platform,
    secret_store::{Contents, Gzipped, SecretStore},
};

const INDEX: &str = "index";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    /// For a command. What it renders is not kept.
    Read,
    Write,
}

/// The default has no hub: it holds nothing, and keeps nothing.
#[derive(Default)]
pub struct ChartStorage(Option<(SecretStore, Rights)>);

fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code(), Some(400 | 403 | 413 | 422))
}

/// A hub that stumbles is asked again, so that no status has to tell of it.
async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(attempt: impl FnMut() -> F) -> Result<T, Failure> {
    let pauses = ExponentialBuilder::new().with_min_delay(std::time::Duration::from_millis(250)).with_max_times(4);
    attempt.retry(pauses.build()).when(|error| !is_refusal(error)).await.map_err(|error| {
        // Only the code is given, since the hub may quote the Secret.
        let cause = error.code().map_or_else(|| error.to_string(), |code| format!("HTTP {code}"));
        let reason = if is_refusal(&error) { Reason::RevisionUnavailable } else { Reason::HubReadFailed };
        let remedy = "check the rights and the quota for Secrets in the operator's namespace";
        Failure::new(reason, format!("its charts cannot be stored or read on the hub ({cause}): {remedy}"))
    })
}

impl ChartStorage {
    pub fn on(hub: &Hub, config: &Config, owner: &ObjectId, rights: Rights) -> Self {
        Self(Some((SecretStore::of(hub, config, owner, Contents::Charts), rights)))
    }

    fn writable(&self) -> Option<&SecretStore> {
        self.0.as_ref().filter(|(_, rights)| *rights == Rights::Write).map(|(store, _)| store)
    }

    pub(super) fn keeps(&self) -> bool {
        self.writable().is_some()
    }

    /// `None` if it is missing or damaged.
    pub(super) async fn load(&self, id: &str) -> Result<Option<Vec<u8>>, Failure> {
        let Some((store, _)) = &self.0 else { return Ok(None) };
        let packed = patiently(|| store.load(id)).await?;
        Ok(platform::blocking(move || packed?.unpack()).await)
    }

    /// Replaces what an interrupted try has left under this id.
    pub(super) async fn store(&self, id: &str, bytes: Vec<u8>) -> Result<(), Failure> {
        let Some(store) = self.writable() else { return Ok(()) };
        let packed = platform::blocking(move || Gzipped::of(&bytes)).await;
        patiently(async || {
            while !store.store(id, &packed).await? {
                store.delete(&store.list().await?, |stored| stored == id).await?;
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn load_index(&self) -> Result<ChartIndex, Failure> {
        let Some(text) = self.load(INDEX).await? else { return Ok(ChartIndex::default()) };
        serde_json::from_slice(&text).map_err(|_| {
            Failure::new(Reason::RevisionUnavailable, "its charts' index cannot be read: run the release that wrote it")
        })
    }

    pub(super) async fn store_index(&self, index: &ChartIndex) -> Result<(), Failure> {
        let Some(store) = self.writable() else { return Ok(()) };
        let packed = Gzipped::of(json!(index).to_string().as_bytes());
        patiently(|| store.overwrite(INDEX, &packed)).await
    }

    /// Deletes all that `index` does not refer to, and the index too if it is empty.
    pub async fn trim(&self, index: &ChartIndex) -> Result<(), Failure> {
        let Some(store) = self.writable() else { return Ok(()) };
        let keep = BTreeSet::from_iter(index.stored_ids().into_iter().chain((!index.is_empty()).then(|| INDEX.into())));
        patiently(async || store.trim(&store.list().await?, &keep).await).await
    }
}
