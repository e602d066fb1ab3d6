//! Keeps large contents for one object as Secrets in the operator's namespace: gzipped, and in parts that fit.
//!
//! The names and labels are stored data: never change their form.

use std::{
    collections::BTreeSet,
    io::{Read, Write},
};

use derive_more::Display;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use fleetsync_model::{
    config::Config,
    hub::Metadata,
    identity::{Digest, ObjectId},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{
    ApiError,
    hub::Hub,
    optional,
    request::{Path, Request},
};

const PARTS: &str = "fleetsync.dev/parts";
const KEY: &str = "content.json.gz";
const PART_BYTES: usize = 900 << 10;
/// Well above what a revision, a chart or a rendering can come to.
const MAX_BYTES: u64 = 64 << 20;

/// The word in the Secrets' names, labels and type.
#[derive(Clone, Copy, Display)]
pub enum Contents {
    #[display("revision")]
    Revisions,
    #[display("chart")]
    Charts,
}

/// Gzipped bytes. Packing and unpacking may take long.
pub struct Gzipped(Vec<u8>);

impl Gzipped {
    pub fn of(bytes: &[u8]) -> Self {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        // Writing to memory cannot fail.
        Self(packer.write_all(bytes).and_then(|()| packer.finish()).unwrap_or_default())
    }

    /// `None` if it is damaged.
    pub fn unpack(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        GzDecoder::new(&self.0[..]).take(MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
    }
}

pub struct SecretStore {
    hub: Hub,
    namespace: String,
    owner: ObjectId,
    contents: Contents,
    /// An object's name would not fit in a label.
    key: String,
}

impl SecretStore {
    pub fn of(hub: &Hub, config: &Config, owner: &ObjectId, contents: Contents) -> Self {
        let key = Digest::of(&json!(owner.to_string())).to_string();
        Self { hub: hub.clone(), namespace: config.hub.namespace.0.clone(), owner: owner.clone(), contents, key }
    }

    fn secrets(&self) -> Path {
        Path::core(Some(&self.namespace), "secrets")
    }

    pub fn name(&self, id: &str, part: usize) -> String {
        format!("{}-{}-{id}-{part}", self.contents, self.key)
    }

    fn id_label(&self) -> String {
        format!("fleetsync.dev/{}", self.contents)
    }

    fn owner_label(&self) -> String {
        format!("{}-of", self.id_label())
    }

    pub async fn list(&self) -> Result<Vec<Metadata>, ApiError> {
        let selector = format!("{}={}", self.owner_label(), self.key);
        let request = Request::get(self.secrets()).metadata_only().with("labelSelector", selector);
        let list: Value = self.hub.connection.json(request).await?;
        list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| Ok(Metadata::deserialize(&item["metadata"])?))
            .collect()
    }

    /// Deletes the parts in `stored` whose id is not to be kept.
    pub async fn trim(&self, stored: &[Metadata], keep: &BTreeSet<String>) -> Result<(), ApiError> {
        self.delete(stored, |id| !keep.contains(id)).await
    }

    pub async fn delete(&self, stored: &[Metadata], is_meant: impl Fn(&str) -> bool) -> Result<(), ApiError> {
        for part in stored.iter().filter(|part| part.labels.get(&self.id_label()).is_some_and(|id| is_meant(id))) {
            match self.hub.delete_record(self.secrets().join(&part.name), &part.uid).await {
                Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    fn secret(&self, id: &str, (index, count): (usize, usize), part: &[u8]) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.name(id, index),
                "labels": {self.owner_label(): self.key, self.id_label(): id, PARTS: count.to_string()},
                "annotations": {self.owner_label(): self.owner.to_string()},
            },
            "type": self.id_label(),
            "data": {KEY: ByteString(part.into())},
        })
    }

    /// Returns whether all of it was new. A part that exists is left as it is.
    pub async fn store(&self, id: &str, Gzipped(packed): &Gzipped) -> Result<bool, ApiError> {
        let (parts, mut is_new) = (packed.chunks(PART_BYTES), true);
        // The first part goes last, so that it vouches for the others.
        for (index, part) in parts.clone().enumerate().rev() {
            let mut secret = self.secret(id, (index, parts.len()), part);
            secret["immutable"] = true.into();
            match self.hub.create_in(&self.namespace, Request::create(self.secrets(), &secret)).await {
                Err(error) if error.code() != Some(409) => return Err(error),
                outcome => is_new &= outcome.is_ok(),
            }
        }
        Ok(is_new)
    }

    /// For a content that changes, and fits in one part.
    pub async fn overwrite(&self, id: &str, Gzipped(packed): &Gzipped) -> Result<(), ApiError> {
        let request = Request::apply(self.secrets().join(&self.name(id, 0)), &self.secret(id, (0, 1), packed));
        self.hub.create_in(&self.namespace, request).await.map(drop)
    }

    /// `None` if a part is missing.
    pub async fn load(&self, id: &str) -> Result<Option<Gzipped>, ApiError> {
        let (mut packed, mut index, mut count) = (Vec::new(), 0, 1);
        while index < count {
            let found = optional(self.hub.secret(&self.namespace, &self.name(id, index)).await)?;
            let Some(Secret { metadata, data, .. }) = found else { return Ok(None) };
            count = metadata.labels.and_then(|labels| labels.get(PARTS)?.parse().ok()).unwrap_or(0);
            packed.extend(data.and_then(|mut data| data.remove(KEY)).unwrap_or_default().0);
            index += 1;
        }
        Ok(Some(Gzipped(packed)))
    }
}
