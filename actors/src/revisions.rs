//! Keeps an object's revisions on the hub, as JSON.

use std::collections::BTreeSet;

use fleetsync_model::{config::Config, identity::ObjectId, rollout::Revision};
use serde_json::json;

use crate::{
    client::{ApiError, hub::Hub},
    secret_store::{Contents, Gzipped, SecretStore},
};

pub struct Archive(SecretStore);

impl Archive {
    pub fn of(hub: &Hub, config: &Config, owner: &ObjectId) -> Self {
        Self(SecretStore::of(hub, config, owner, Contents::Revisions))
    }

    /// Stores `newest` if it is missing, and deletes every revision that is not to be kept.
    pub async fn sync(&self, newest: Option<(&str, &Revision)>, keep: &BTreeSet<String>) -> Result<(), ApiError> {
        let stored = self.0.list().await?;
        if let Some((id, revision)) = newest.filter(|(id, _)| stored.iter().all(|part| part.name != self.0.name(id, 0)))
        {
            self.0.store(id, &Gzipped::of(json!(revision).to_string().as_bytes())).await?;
        }
        self.0.trim(&stored, keep).await
    }

    /// `None` if it is missing or damaged.
    pub async fn load(&self, id: &str) -> Result<Option<Revision>, ApiError> {
        let text = self.0.load(id).await?.and_then(|packed| packed.unpack());
        let revision = text.and_then(|text| serde_json::from_slice::<Revision>(&text).ok());
        Ok(revision.filter(|revision| revision.id() == id))
    }
}
