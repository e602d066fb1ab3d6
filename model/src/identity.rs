//! Names of things: hubs, clusters, federated objects and resources.

use std::{borrow::Borrow, fmt, sync::Arc};

use derive_more::{Display, From};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::interned::{Interned, Text};

pub const API_VERSION: &str = "fleetsync.dev/v1";
pub const FINALIZER: &str = "fleetsync.dev/cleanup";

/// The name of a `MemberCluster`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, From)]
#[from(&str)]
pub struct ClusterName(Text);

impl ClusterName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for ClusterName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// What tells this hub's copies from those of another hub. Always a valid label value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubId(Arc<str>);

impl HubId {
    pub fn parse(id: &str) -> Result<Self, &'static str> {
        let edge = |c: char| c.is_ascii_alphanumeric();
        let is_valid = id.len() <= 63
            && id.starts_with(edge)
            && id.ends_with(edge)
            && id.chars().all(|c| edge(c) || "-_.".contains(c));
        let rule = "a hub id is 1 to 63 letters, digits, '-', '_' or '.', and starts and ends with a letter or digit";
        is_valid.then(|| Self(id.into())).ok_or(rule)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The kinds of hub object that say what goes where.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ObjectKind {
    Namespaced,
    Cluster,
    Foreign(Arc<ForeignKind>),
}

/// A kind of another dialect.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ForeignKind {
    pub group: String,
    pub version: String,
    pub name: String,
    pub plural: String,
    pub is_namespaced: bool,
    pub finalizer: &'static str,
    /// The dialect's settings for it. When they change it is another kind, so its objects start over.
    pub settings: String,
}

impl ObjectKind {
    /// The native ones.
    pub const ALL: [Self; 2] = [Self::Namespaced, Self::Cluster];

    pub fn name(&self) -> &str {
        match self {
            Self::Namespaced => "FederatedObject",
            Self::Cluster => "ClusterFederatedObject",
            Self::Foreign(kind) => &kind.name,
        }
    }

    pub fn plural(&self) -> &str {
        match self {
            Self::Namespaced => "federatedobjects",
            Self::Cluster => "clusterfederatedobjects",
            Self::Foreign(kind) => &kind.plural,
        }
    }

    pub fn group_version(&self) -> (&str, &str) {
        match self {
            Self::Namespaced | Self::Cluster => split_api_version(API_VERSION),
            Self::Foreign(kind) => (&kind.group, &kind.version),
        }
    }

    pub fn is_namespaced(&self) -> bool {
        match self {
            Self::Foreign(kind) => kind.is_namespaced,
            native => *native == Self::Namespaced,
        }
    }

    pub fn finalizer(&self) -> &'static str {
        if let Self::Foreign(kind) = self { kind.finalizer } else { FINALIZER }
    }

    pub fn is_native(&self) -> bool {
        !matches!(self, Self::Foreign(_))
    }
}

/// A federated object, by name. Its text form is what copies record as their owner.
pub type ObjectId = Interned<ObjectName>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}/{}", kind.name(), qualified(namespace, name))]
pub struct ObjectName {
    pub kind: ObjectKind,
    pub namespace: Option<Arc<str>>,
    pub name: Arc<str>,
}

impl ObjectId {
    pub fn new(kind: ObjectKind, namespace: Option<&str>, name: &str) -> Self {
        ObjectName { kind, namespace: namespace.map(Into::into), name: name.into() }.into()
    }
}

pub type ResourceId = Interned<ResourceName>;

/// A resource on a member. The API version is left out, so changing it prunes nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema, Display)]
#[display("{kind} {}", qualified(namespace, name))]
pub struct ResourceName {
    /// The API group; absent for the core group.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub group: Text,
    /// The kind, such as `Deployment`.
    pub kind: Text,
    /// The namespace; absent for a cluster-scoped resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Arc<str>>,
    /// The name.
    pub name: Arc<str>,
}

impl ResourceId {
    pub fn new(group: &str, kind: &str, namespace: Option<&str>, name: &str) -> Self {
        let namespace = namespace.map(Into::into);
        ResourceName { group: group.into(), kind: kind.into(), namespace, name: name.into() }.into()
    }

    pub fn in_namespace(&self, namespace: Option<&str>) -> Self {
        Self::new(&self.group, &self.kind, namespace, &self.name)
    }

    pub fn group_kind(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }

    pub fn is_namespace(&self) -> bool {
        self.group_kind() == ("", "Namespace")
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }
}

fn qualified(namespace: &Option<Arc<str>>, name: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| namespace.iter().try_for_each(|namespace| write!(f, "{namespace}/")).and(f.write_str(name)))
}

/// Splits an `apiVersion` into group and version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

pub fn join_api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.into() } else { format!("{group}/{version}") }
}

/// Whether the API server stored version `a` before `b`. Versions that are not numbers have no order.
pub fn is_older(a: &str, b: &str) -> bool {
    matches!((a.parse::<u128>(), b.parse::<u128>()), (Ok(a), Ok(b)) if a < b)
}

/// The first 128 bits of the SHA-256 of compact JSON with sorted keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", hex::encode(_0))]
pub struct Digest([u8; 16]);

impl Digest {
    pub fn of(value: &serde_json::Value) -> Self {
        Self::of_serialized(value)
    }

    /// Equals [`Self::of`] for the same JSON, if the keys are serialized in sorted order.
    pub(crate) fn of_serialized(value: &impl Serialize) -> Self {
        let (mut json, mut digest) = (Vec::with_capacity(1024), [0; 16]);
        // Only a key that is not text could fail, and JSON has none.
        _ = serde_json::to_writer(&mut json, value);
        digest.copy_from_slice(&Sha256::digest(json)[..16]);
        Self(digest)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut digest = [0; 16];
        hex::decode_to_slice(text, &mut digest).ok().map(|()| Self(digest))
    }

    pub fn bits(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    pub fn short(self) -> String {
        hex::encode(&self.0[..4])
    }
}

pub fn is_dns_label(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || c == '-')
}

/// One life of one actor. A later one is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hub_id_is_a_label_value() {
        for id in ["a", "prod-hub_1.eu", &"x".repeat(63)] {
            assert!(HubId::parse(id).is_ok(), "{id}");
        }
        for id in ["", "-a", "a-", "a b", "a,b=c", "é", &"x".repeat(64)] {
            assert!(HubId::parse(id).is_err(), "{id}");
        }
    }

    #[test]
    fn versions_compare_as_numbers_or_not_at_all() {
        assert!(is_older("9", "10"));
        for (a, b) in [("10", "9"), ("9", "9"), ("a", "b"), ("", "1")] {
            assert!(!is_older(a, b), "{a} {b}");
        }
    }
}
