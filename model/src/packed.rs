//! JSON that is kept for long and seldom read. As text it takes a fraction of the memory of a tree.

use std::{borrow::Borrow, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub struct Packed(Arc<str>);

impl Packed {
    /// `Null` if it is nested more deeply than any resource may be.
    pub fn unpack(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl<V: Borrow<Value>> From<V> for Packed {
    fn from(value: V) -> Self {
        Self(value.borrow().to_string().as_str().into())
    }
}

impl From<Packed> for Value {
    fn from(packed: Packed) -> Self {
        packed.unpack()
    }
}
