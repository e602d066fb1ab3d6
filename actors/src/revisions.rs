//! Keeps an object's revisions as Secrets in the operator's namespace: gzipped JSON, in parts that fit.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use fleetsync_model::{
    config::Config,
    hub::Metadata,
    identity::{Digest, ObjectId},
    rollout::Revision,
};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{
    ApiError,
    hub::Hub,
    optional,
    request::{Path, Request},
};

const OF: &str = "fleetsync.dev/revision-of";
const REVISION: &str = "fleetsync.dev/revision";
const PARTS: &str = "fleetsync.dev/parts";
const KEY: &str = "content.json.gz";
const PART_BYTES: usize = 900 << 10;
/// Well above what manifests and a selection can come to.
const MAX_BYTES: u64 = 16 << 20;

pub struct Archive<'a> {
    hub: &'a Hub,
    namespace: &'a str,
    owner: &'a ObjectId,
    /// An object's name would not fit in a label.
    key: String,
}

impl<'a> Archive<'a> {
    pub fn of(hub: &'a Hub, config: &'a Config, owner: &'a ObjectId) -> Self {
        Self { hub, namespace: &config.hub.namespace.0, owner, key: Digest::of(&json!(owner.to_string())).to_string() }
    }

    fn secrets(&self) -> Path {
        Path::core(Some(self.namespace), "secrets")
    }

    fn name(&self, id: &str, part: usize) -> String {
        format!("revision-{}-{id}-{part}", self.key)
    }

    async fn list(&self) -> Result<Vec<Metadata>, ApiError> {
        let request = Request::get(self.secrets()).metadata_only().with("labelSelector", format!("{OF}={}", self.key));
        let list: Value = self.hub.connection.json(request).await?;
        list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| Ok(Metadata::deserialize(&item["metadata"])?))
            .collect()
    }

    /// Stores `newest` if it is missing, and deletes every revision that is not to be kept.
    pub async fn sync(&self, newest: Option<(&str, &Revision)>, keep: &BTreeSet<String>) -> Result<(), ApiError> {
        let stored = self.list().await?;
        if let Some((id, revision)) = newest.filter(|(id, _)| stored.iter().all(|part| part.name != self.name(id, 0))) {
            self.store(id, revision).await?;
        }
        for part in stored.iter().filter(|part| part.labels.get(REVISION).is_some_and(|id| !keep.contains(id))) {
            match self.hub.delete_record(self.secrets().join(&part.name), &part.uid).await {
                Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn store(&self, id: &str, revision: &Revision) -> Result<(), ApiError> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        let packed = packer.write_all(json!(revision).to_string().as_bytes()).and_then(|()| packer.finish());
        let packed = packed.map_err(|error| ApiError::Connect(error.to_string()))?;
        let count = packed.chunks(PART_BYTES).len().to_string();
        // The first part goes last, so that it vouches for the others.
        for (index, part) in packed.chunks(PART_BYTES).enumerate().rev() {
            let secret = json!({
                "metadata": {
                    "name": self.name(id, index),
                    "labels": {OF: self.key, REVISION: id, PARTS: count},
                    "annotations": {OF: self.owner.to_string()},
                },
                "type": "fleetsync.dev/revision",
                "immutable": true,
                "data": {KEY: ByteString(part.into())},
            });
            match self.hub.create_in(self.namespace, Request::create(self.secrets(), &secret)).await {
                Err(error) if error.code() != Some(409) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// `None` if it is missing or damaged.
    pub async fn load(&self, id: &str) -> Result<Option<Revision>, ApiError> {
        let (mut packed, mut index, mut count) = (Vec::new(), 0, 1);
        while index < count {
            let Some(secret) = optional(self.hub.secret(self.namespace, &self.name(id, index)).await)? else {
                return Ok(None);
            };
            count = secret.metadata.labels.and_then(|labels| labels.get(PARTS)?.parse().ok()).unwrap_or(0);
            packed.extend(secret.data.and_then(|mut data| data.remove(KEY)).unwrap_or_default().0);
            index += 1;
        }
        let mut text = Vec::new();
        let unpacked = GzDecoder::new(&packed[..]).take(MAX_BYTES).read_to_end(&mut text);
        let revision = unpacked.ok().and_then(|_| serde_json::from_slice::<Revision>(&text).ok());
        Ok(revision.filter(|revision| revision.id() == id))
    }
}
