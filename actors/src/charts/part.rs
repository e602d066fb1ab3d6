//! A rendering as the hub holds it, and as it is used.

use std::sync::Arc;

use fleetsync_model::{
    identity::ObjectId,
    render::{Origin, Resource, release_resources},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A rendering's CRDs, or the rest of it. It is stored data: never change its form.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredPart {
    pub manifests: Vec<Value>,
    pub has_secrets: bool,
    /// The id of the part with the CRDs.
    pub definitions: Option<String>,
}

#[derive(Clone)]
pub struct Part {
    pub resources: Arc<[Arc<Resource>]>,
    pub definitions: Option<String>,
}

impl StoredPart {
    pub fn checked(self, owner: &ObjectId) -> Result<Part, String> {
        let origin = if self.has_secrets { Origin::ChartWithSecrets } else { Origin::Chart };
        let resources = release_resources(owner, self.manifests, origin)?;
        Ok(Part { resources: resources.into_iter().map(Arc::new).collect(), definitions: self.definitions })
    }
}
