//! The `fleetsync.dev/v1` API. Doc comments on these types become the CRDs' descriptions.

/// Leaves a struct's empty fields out when it is written, and takes an absent one as empty.
#[rustfmt::skip]
macro_rules! omit_empty {
    ($item:item) => {
        #[serde_with::apply(
            Option => #[serde(default, skip_serializing_if = "Option::is_none")],
            Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")],
            BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")],
            Interned<Vec<_>> => #[serde(default, skip_serializing_if = "Vec::is_empty")],
            Interned<BTreeMap<_, _>> => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")],
            bool => #[serde(default, skip_serializing_if = "std::ops::Not::not")],
        )]
        $item
    };
}

mod apply;
mod chart;
mod condition;
mod federated;
mod member;
mod placement;
mod rollout;
mod scheduling;
mod select;
mod selector;
mod status;

use kube::CustomResourceExt;
use serde_json::{Value, json};

pub use apply::*;
pub use chart::*;
pub use condition::{Condition, Conditions};
pub use federated::*;
pub use member::*;
pub use placement::*;
pub use rollout::*;
pub use scheduling::*;
pub use select::*;
pub use selector::*;
pub use status::*;

pub use crate::identity::{API_VERSION, FINALIZER};

pub const FIELD_MANAGER: &str = "fleetsync";

/// The CustomResourceDefinitions that a hub needs.
pub fn crds() -> Vec<Value> {
    [MemberCluster::crd(), FederatedObject::crd(), ClusterFederatedObject::crd()]
        .into_iter()
        .map(|crd| {
            let mut crd = json!(crd);
            allow_pruning(&mut crd);
            // Without this, kstatus reads an object that nobody has looked at as healthy.
            if let Some(status) = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status") {
                status["default"] = json!({"observedGeneration": -1});
                // It has one writer. Tracking each field's would slow every write, the user's too.
                status["x-kubernetes-map-type"] = "atomic".into();
            }
            crd
        })
        .collect()
}

/// The types deny unknown fields, which a structural schema may not say: it prunes them instead.
fn allow_pruning(schema: &mut Value) {
    match schema {
        Value::Object(map) => {
            map.retain(|key, value| !(key == "additionalProperties" && value.is_boolean()));
            map.values_mut().for_each(allow_pruning);
        }
        Value::Array(items) => items.iter_mut().for_each(allow_pruning),
        _ => {}
    }
}
