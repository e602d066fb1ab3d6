use std::hash::{Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{self, Time};
use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::interned::{Interned, Text};

/// Objects that reach the same state in the same second share theirs.
pub type Conditions = Interned<Vec<Condition>>;

// Kubernetes' own, but that its texts are shared. Every object has eight, and most say the same.
#[apply(omit_empty)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(with = "v1::Condition")]
pub struct Condition {
    #[serde(rename = "type", default)]
    pub type_: Text,
    #[serde(default)]
    pub status: Text,
    #[serde(default)]
    pub reason: Text,
    #[serde(default)]
    pub message: Text,
    pub observed_generation: Option<i64>,
    pub last_transition_time: Time,
}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.message, self.observed_generation, self.last_transition_time.0).hash(state);
    }
}
