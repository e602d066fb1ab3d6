//! The name of a shard.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::lease;

const MAX_NAME_BYTES: usize = 30;

/// The default is the main shard: it has the objects without the label, and keeps the members' status.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(try_from = "String")]
#[display("{}", if _0.is_empty() { "the main shard".into() } else { format!("the shard {_0:?}") })]
pub struct Shard(pub(crate) String);

impl TryFrom<String> for Shard {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_valid = name.is_empty() || (name.len() <= MAX_NAME_BYTES && crate::identity::is_dns_label(&name));
        is_valid.then_some(Self(name)).ok_or("a shard's name is at most 30 lowercase letters, digits or inner '-'")
    }
}

impl Shard {
    pub fn is_main(&self) -> bool {
        self.0.is_empty()
    }

    /// As `status.shard` holds it.
    pub fn name(&self) -> Option<String> {
        (!self.is_main()).then(|| self.0.clone())
    }

    pub fn lease(&self) -> String {
        if self.is_main() { lease::NAME.into() } else { format!("{}-shard-{}", lease::NAME, self.0) }
    }
}
