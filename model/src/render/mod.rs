//! Turns manifests and overrides into what one cluster should hold.

mod assigned;
mod duplicates;
#[cfg(test)]
mod fuzz;
mod limits;
mod manifest;
mod merge;
mod overrides;
#[cfg(test)]
mod tests;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

pub use manifest::{HubAddition, Resource, identify, wave_of};
pub use {
    limits::{Meter, measure},
    overrides::{is_omitted, variables},
    variables::{expand_text, misspelt_variables},
};

use crate::{
    api::{FederatedSpec, Override},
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
    /// The resources that come from the hub, and not from the manifests.
    pub selected: BTreeSet<ResourceId>,
    spec: Arc<FederatedSpec>,
    /// Shared by all the clusters that no override applies to.
    base: Rendered,
    /// The variables that each override names.
    variables: Vec<BTreeSet<String>>,
}

impl Template {
    pub fn new(owner: &ObjectId, spec: Arc<FederatedSpec>, from_hub: &[Value]) -> Result<Self, Failure> {
        if spec.manifests.is_none() && spec.select.is_empty() {
            return Err(Failure::invalid("spec", "give manifests or select"));
        }
        let mut seen = BTreeMap::new();
        let mut base = Vec::with_capacity(spec.manifests().len());
        for (index, manifest) in spec.manifests.iter().flatten().enumerate() {
            let field = format!("spec.manifests[{index}]");
            let resource = Resource::new(manifest.unpack(), owner.namespace.as_deref())
                .map_err(|problem| Failure::invalid(&field, problem))?;
            if let Some(first) = seen.insert(resource.id.clone(), index) {
                let problem = format!("{} is already spec.manifests[{first}]: keep one of them", resource.id);
                return Err(Failure::invalid(field, problem));
            }
            base.push(Arc::new(resource.sharing_text_with(manifest)));
        }
        let mut selected = BTreeSet::new();
        for manifest in from_hub {
            let resource = Resource::new(manifest.clone(), owner.namespace.as_deref()).map_err(|problem| {
                Failure::new(
                    Reason::SelectFailed,
                    format!("{} {}: {problem}", manifest["kind"], manifest["metadata"]["name"]),
                )
            })?;
            // A manifest of the same name stands in for it.
            if !seen.contains_key(&resource.id) {
                selected.insert(resource.id.clone());
                base.push(Arc::new(resource));
            }
        }
        duplicates::retarget_services(&mut base);
        base.sort_by_key(|resource| (resource.wave, kinds::rank(&resource.id)));
        for (index, rule) in spec.overrides.iter().enumerate() {
            overrides::check(rule).map_err(|problem| Failure::invalid(format!("spec.overrides[{index}]"), problem))?;
        }
        let mut content = json!({"manifests": Value::from_iter(spec.manifests()), "overrides": spec.overrides});
        let bytes = content.to_string().len();
        if !from_hub.is_empty() {
            content["selected"] = from_hub.into();
        }
        let inventory_bytes = json!(seen.keys().chain(&selected).collect::<Vec<_>>()).to_string().len();
        let variables = spec.overrides.iter().map(overrides::variables).collect();
        let revision = Digest::of(&content).short();
        Ok(Self { revision, bytes, selected, inventory_bytes, spec, base: base.into(), variables })
    }

    /// Notes which parts of the selected resources are to stay on the hub.
    pub fn with_hub_additions(mut self, additions: &BTreeMap<ResourceId, Vec<HubAddition>>) -> Self {
        let noted = |one: &Arc<Resource>| match additions.get(&one.id).filter(|_| self.selected.contains(&one.id)) {
            Some(added) => Resource::clone(one).with_hub_additions(added).into(),
            None => one.clone(),
        };
        self.base = self.base.iter().map(noted).collect();
        self
    }

    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.base.iter().map(|resource| &**resource)
    }

    pub fn base(&self) -> Rendered {
        self.base.clone()
    }

    fn rules_for(&self, cluster: &Facts) -> Vec<(usize, &Override)> {
        self.spec.overrides.iter().enumerate().filter(|(_, rule)| overrides::covers(rule, cluster)).collect()
    }

    /// Equal for the clusters that render alike. `None` if no override applies, so that the cluster gets the base.
    pub fn inputs(&self, cluster: &Facts) -> Option<Digest> {
        let rules: Vec<_> = self.rules_for(cluster).into_iter().map(|(index, _)| index).collect();
        let named: BTreeSet<_> = rules.iter().flat_map(|&index| &self.variables[index]).collect();
        let values: Vec<_> = named.into_iter().map(|variable| variables::value_of(variable, cluster)).collect();
        (!rules.is_empty()).then(|| Digest::of(&json!([self.revision, rules, values])))
    }

    /// All or nothing: after an error, the cluster is to be left as it is.
    pub fn render(&self, cluster: &Facts, meter: &mut Meter) -> Result<Rendered, Failure> {
        let rules = self.rules_for(cluster);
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
            // Finding the rules that target it is work too.
            meter.spend(rules.len()).map_err(|problem| Failure::new(Reason::OverrideFailed, problem))?;
            let Some(resource) = overrides::apply(base, &rules, cluster, meter)? else { continue };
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
