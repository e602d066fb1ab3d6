//! Hash maps whose order follows from the thread's random numbers, so that a seeded run repeats itself.

#![allow(clippy::disallowed_types, reason = "this is what the others have to use")]

use std::hash::{BuildHasher, DefaultHasher, Hasher};

pub type HashMap<K, V> = std::collections::HashMap<K, V, HashKey>;
pub type HashSet<T> = std::collections::HashSet<T, HashKey>;

/// Unknown to users, so that they cannot choose names that collide.
#[derive(Clone, Debug)]
pub struct HashKey(u64);

impl Default for HashKey {
    fn default() -> Self {
        Self(fastrand::u64(..))
    }
}

impl BuildHasher for HashKey {
    type Hasher = DefaultHasher;

    fn build_hasher(&self) -> DefaultHasher {
        let mut hasher = DefaultHasher::new();
        hasher.write_u64(self.0);
        hasher
    }
}
