//! The Secrets and ConfigMaps on the hub that `variablesFrom`, `valuesFrom` and a chart's `secretRef` name.

use std::{collections::BTreeMap, fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{SourceKind, SourceStatus},
    failure::{Failure, Reason},
    identity::Digest,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId {
    pub kind: SourceKind,
    /// `None` is the operator's.
    pub namespace: Option<Arc<str>>,
    pub name: Arc<str>,
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{:?} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{:?} {} in the operator's namespace", self.kind, self.name),
        }
    }
}

impl From<&SourceStatus> for SourceId {
    fn from(SourceStatus { kind, namespace, name, .. }: &SourceStatus) -> Self {
        Self { kind: *kind, namespace: namespace.as_deref().map(Into::into), name: name.as_str().into() }
    }
}

impl SourceId {
    pub fn missing(&self, what: &str) -> Failure {
        Failure::new(Reason::WaitingForSource, format!("{self} {what}; until then the cluster is left as it is"))
    }
}

/// What one holds. It has no `Debug` that could print a value.
#[derive(Clone, PartialEq)]
pub struct ValueSource {
    pub id: SourceId,
    /// `None` if it does not exist.
    pub resource_version: Option<String>,
    pub digest: Digest,
    data: BTreeMap<String, Vec<u8>>,
}

impl fmt::Debug for ValueSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id)
    }
}

/// Each as it was last read, or why it may not be read.
pub type ValueSources = BTreeMap<SourceId, Result<Arc<ValueSource>, Failure>>;

/// A ConfigMap as a revision holds it. It is stored data: never change its form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrozenSource {
    pub namespace: Option<Arc<str>>,
    pub name: Arc<str>,
    /// In base64. `None` if it did not exist.
    data: Option<BTreeMap<String, String>>,
}

impl FrozenSource {
    pub fn of(source: &ValueSource) -> Self {
        let data = source.data.iter().map(|(key, bytes)| (key.clone(), BASE64_STANDARD.encode(bytes)));
        let SourceId { namespace, name, .. } = source.id.clone();
        Self { namespace, name, data: source.exists().then(|| data.collect()) }
    }

    pub fn thaw(all: &[Self]) -> ValueSources {
        let thaw = |Self { namespace, name, data }: Self| {
            let id = SourceId { kind: SourceKind::ConfigMap, namespace, name };
            let source = ValueSource::new(id.clone(), data.map(|data| json!({"binaryData": data})).as_ref());
            (id, Ok(source.into()))
        };
        all.iter().cloned().map(thaw).collect()
    }
}

impl ValueSource {
    /// `found` is the resource as the hub or a file has it.
    pub fn new(id: SourceId, found: Option<&Value>) -> Self {
        let (plain, encoded) = match id.kind {
            SourceKind::ConfigMap => ("data", "binaryData"),
            SourceKind::Secret => ("stringData", "data"),
        };
        let entries = |field| {
            let entries = found.and_then(|found| found[field].as_object()).into_iter().flatten();
            entries.map(|(key, text)| (key.clone(), text.as_str().unwrap_or_default()))
        };
        let decoded = entries(encoded).filter_map(|(key, text)| Some((key, BASE64_STANDARD.decode(text).ok()?)));
        Self {
            data: decoded.chain(entries(plain).map(|(key, text)| (key, text.into()))).collect(),
            digest: Digest::of(&json!(found.map(|found| [&found[plain], &found[encoded]]))),
            resource_version: found.map(|found| found["metadata"]["resourceVersion"].as_str().unwrap_or("").into()),
            id,
        }
    }

    pub fn status(&self) -> SourceStatus {
        let SourceId { kind, namespace, name } = &self.id;
        let (namespace, resource_version) = (namespace.as_deref().map(Into::into), self.resource_version.clone());
        SourceStatus { kind: *kind, namespace, name: name.to_string(), resource_version }
    }

    pub fn exists(&self) -> bool {
        self.resource_version.is_some()
    }

    pub fn is_secret(&self) -> bool {
        self.id.kind == SourceKind::Secret
    }

    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.data.get(key).map(Vec::as_slice)
    }

    /// `None` if it lacks the key.
    pub fn text(&self, key: &str) -> Result<Option<&str>, String> {
        let text = self.bytes(key).map(str::from_utf8).transpose();
        text.map_err(|_| format!("the key {key} of {} is not UTF-8 text: store it as such", self.id))
    }
}
