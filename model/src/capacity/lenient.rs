//! Reads the few fields of a Kubernetes resource that matter here.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Deserializer};

/// Takes a field that is absent or null as empty, as the API server does.
#[rustfmt::skip]
macro_rules! lenient {
    ($item:item) => {
        #[serde_with::apply(_ => #[serde(default, deserialize_with = "super::lenient::or_default")])]
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        $item
    };
}
pub(super) use lenient;

pub fn or_default<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Stands for a name in 8 bytes, since there is one for each pod of the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(u64);

impl Key {
    pub fn of(parts: &[&str]) -> Self {
        let mut hasher = DefaultHasher::new();
        parts.hash(&mut hasher);
        Self(hasher.finish())
    }
}
