//! Turns manifests and overrides into what one cluster should hold.

mod assigned;
mod limits;
mod manifest;
mod merge;
mod overrides;
#[cfg(test)]
mod tests;
mod variables;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

pub use manifest::{Resource, identify, is_dns_label, wave_of};
pub use variables::expand_text;

use crate::{
    api::FederatedSpec,
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{Digest, ObjectId, ResourceId},
    kinds,
};

/// One cluster's resources, in the order in which they are applied.
pub type Rendered = Arc<[Arc<Resource>]>;

/// One revision's checked content, ready to render for any cluster.
#[derive(Debug)]
pub struct Template {
    pub revision: String,
    /// What the manifests and overrides, and their inventory, take up on the hub.
    pub bytes: usize,
    pub inventory_bytes: usize,
    spec: Arc<FederatedSpec>,
    /// Shared by all the clusters that no override applies to.
    base: Rendered,
}

impl Template {
    pub fn new(owner: &ObjectId, spec: Arc<FederatedSpec>) -> Result<Self, Failure> {
        let mut seen = BTreeMap::new();
        let mut base = Vec::with_capacity(spec.manifests.len());
        for (index, manifest) in spec.manifests.iter().enumerate() {
            let field = format!("spec.manifests[{index}]");
            let resource = Resource::new(manifest.clone(), owner.namespace.as_deref())
                .map_err(|problem| Failure::invalid(&field, problem))?;
            if let Some(first) = seen.insert(resource.id.clone(), index) {
                let problem = format!("{} is already spec.manifests[{first}]: keep one of them", resource.id);
                return Err(Failure::invalid(field, problem));
            }
            base.push(Arc::new(resource));
        }
        base.sort_by_key(|resource| (resource.wave, kinds::rank(&resource.id)));
        for (index, rule) in spec.overrides.iter().enumerate() {
            overrides::check(rule).map_err(|problem| Failure::invalid(format!("spec.overrides[{index}]"), problem))?;
        }
        let content = json!({"manifests": spec.manifests, "overrides": spec.overrides});
        let inventory_bytes = json!(seen.keys().collect::<Vec<_>>()).to_string().len();
        Ok(Self {
            revision: Digest::of(&content).short(),
            bytes: content.to_string().len(),
            inventory_bytes,
            spec,
            base: base.into(),
        })
    }

    pub fn resources(&self) -> impl Iterator<Item = &ResourceId> {
        self.base.iter().map(|resource| &resource.id)
    }

    /// All or nothing: after an error, the cluster is to be left as it is.
    pub fn render(&self, cluster: &Facts) -> Result<Rendered, Failure> {
        let rules = self.spec.overrides.iter().enumerate();
        let rules: Vec<_> = rules.filter(|(_, rule)| overrides::covers(rule, cluster)).collect();
        if rules.is_empty() {
            return Ok(self.base.clone());
        }
        for (index, rule) in &rules {
            if rule.target.as_ref().is_some_and(|target| !self.base.iter().any(|base| target.matches(&base.id))) {
                let message =
                    format!("spec.overrides[{index}].target: no manifest matches it; correct or remove the override");
                return Err(Failure::new(Reason::OverrideFailed, message));
            }
        }
        let mut rendered = Vec::with_capacity(self.base.len());
        let mut bytes = 0;
        for base in self.base.iter() {
            let Some(resource) = overrides::apply(base, &rules, cluster)? else { continue };
            bytes += resource.bytes;
            if bytes > limits::MAX_RENDERED_BYTES {
                return Err(Failure::new(Reason::OverrideFailed, format!("spec.overrides: {}", limits::TOO_LARGE)));
            }
            rendered.push(resource);
        }
        rendered.sort_by_key(|resource| (resource.wave, kinds::rank(&resource.id)));
        Ok(rendered.into())
    }
}
