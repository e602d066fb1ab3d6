//! Turns manifests and overrides into what one cluster should hold.

mod assigned;
mod duplicates;
#[cfg(test)]
mod fuzz;
mod limits;
mod manifest;
mod merge;
mod overrides;
mod redaction;
mod release;
mod stored_inputs;
#[cfg(test)]
mod tests;
mod traits;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

pub use manifest::{HubAddition, Origin, Resource, identify, wave_of};
pub(crate) use overrides::covers;
pub use {
    limits::{Meter, measure},
    overrides::{is_omitted, variables},
    redaction::Redaction,
    release::{
        ChartRef, MAX_RELEASE_MEBIBYTES, ReleaseRequest, Rendering, SavedOverrides, Values, add_rendered,
        release_resources,
    },
    stored_inputs::{SourceLookup, could_take_values, staged_sources},
    traits::ChartTraits,
    variables::{Variables, expand_text, misspelt_variables},
};

use crate::{
    api::{FederatedSpec, Override},
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{Digest, ObjectId, ResourceId},
    kinds,
    value_source::ValueSources,
};

/// One cluster's resources, in the order in which they are applied.
pub type Rendered = Arc<[Arc<Resource>]>;

/// One revision's checked content, ready to render for any cluster.
#[derive(Clone, Debug)]
pub struct Template {
    pub revision: String,
    /// What the manifests and overrides, and their inventory, take up on the hub.
    pub bytes: usize,
    pub inventory_bytes: usize,
    /// The resources that come from the hub, and not from the manifests.
    pub selected: BTreeSet<ResourceId>,
    /// Tells the templates of one revision apart, once they have been completed for a cluster.
    pub completion: Option<Digest>,
    spec: Arc<FederatedSpec>,
    /// Before any override.
    base: Rendered,
    /// Shared by all the clusters that no override applies to.
    unchanged: Rendered,
    /// The cluster's variables that each override names.
    variables: Vec<BTreeSet<String>>,
    stored_variables: Variables,
    /// The sources that its revision holds. They stand in for the hub's.
    pub frozen: ValueSources,
}

impl Template {
    pub fn new(owner: &ObjectId, spec: Arc<FederatedSpec>, from_hub: &[Value]) -> Result<Self, Failure> {
        if spec.manifests.is_none() && spec.select.is_empty() && spec.charts.is_empty() {
            return Err(Failure::invalid("spec", "give manifests or select, or charts"));
        }
        check(owner, &spec)?;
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
        let mut content = json!({"manifests": Value::from_iter(spec.manifests()), "overrides": spec.overrides});
        // Left out when they are empty, so that a revision's id is the same in every release.
        if !spec.charts.is_empty() {
            content["charts"] = json!(spec.charts);
        }
        if !spec.variables_from.is_empty() {
            content["variablesFrom"] = json!(spec.variables_from);
        }
        let bytes = content.to_string().len();
        if !from_hub.is_empty() {
            content["selected"] = from_hub.into();
        }
        let inventory_bytes = json!(seen.keys().chain(&selected).collect::<Vec<_>>()).to_string().len();
        let variables = spec.overrides.iter().map(overrides::variables).collect();
        let revision = Digest::of(&content).short();
        let (completion, stored_variables, (base, unchanged)) = (None, Variables::new(), in_order(base));
        Ok(Self {
            revision,
            bytes,
            selected,
            inventory_bytes,
            completion,
            spec,
            base,
            unchanged,
            variables,
            stored_variables,
            frozen: ValueSources::new(),
        })
    }

    /// Whether it has to be completed for each cluster.
    pub fn has_external_inputs(&self) -> bool {
        !self.spec.charts.is_empty() || !self.spec.variables_from.is_empty()
    }

    /// Whether a cluster may get resources that [`Self::resources`] does not name.
    pub fn has_names_by_cluster(&self) -> bool {
        self.spec.has_names_by_cluster()
    }

    /// The cluster's `variablesFrom`, and what Helm is to render for it.
    pub fn requests(
        &self,
        owner: &ObjectId,
        cluster: &Facts,
        lookup: &mut SourceLookup<'_>,
    ) -> (Variables, Result<Vec<Arc<ReleaseRequest>>, Failure>) {
        let variables = lookup.variables(&self.spec.variables_from);
        let stored: Vec<_> = self.spec.charts.iter().map(|chart| lookup.chart_inputs(chart)).collect();
        let rules = self.rules_for(cluster);
        let everywhere = |rule: &Override| Override { clusters: None, selector: None, ..rule.clone() };
        let overrides = rules.iter().filter(|(_, rule)| rule.values.is_none()).map(|(_, rule)| everywhere(rule));
        let saved_overrides = Arc::new(SavedOverrides {
            overrides: overrides.collect(),
            variables_from: self.spec.variables_from.to_vec(),
        });
        let request = |(chart, stored): (_, Result<_, Failure>)| {
            ReleaseRequest::new(owner, chart, (&rules, saved_overrides.clone()), (cluster, &variables), stored?)
                .map(Arc::new)
        };
        let requests = match variables.values().find_map(|source| source.as_ref().err()) {
            Some(failure) => Err(failure.clone()),
            None => self.spec.charts.iter().enumerate().zip(stored).map(request).collect(),
        };
        (variables, requests)
    }

    /// With one cluster's variables, and the resources of its charts.
    pub fn completed(&self, id: Digest, variables: Variables, renderings: &[Arc<Rendering>]) -> Result<Self, Failure> {
        let (own, mut of_charts) = (BTreeSet::from_iter(self.resources().map(|one| &one.id)), BTreeMap::new());
        for resource in renderings.iter().flat_map(|one| &one.resources).filter(|one| !own.contains(&one.id)) {
            if of_charts.insert(&resource.id, resource).is_some_and(|other| other.digest != resource.digest) {
                let message = "two charts render it: turn it off in the values of one, or give it in spec.manifests";
                return Err(Failure::of(&resource.id, Reason::ChartRenderFailed, message));
            }
        }
        let (base, unchanged) = in_order(self.base.iter().chain(of_charts.into_values()).cloned().collect());
        Ok(Self { completion: Some(id), base, unchanged, stored_variables: variables, ..self.clone() })
    }

    /// Notes which parts of the selected resources are to stay on the hub.
    pub fn with_hub_additions(mut self, additions: &BTreeMap<ResourceId, Vec<HubAddition>>) -> Self {
        let noted = |one: &Arc<Resource>| match additions.get(&one.id).filter(|_| self.selected.contains(&one.id)) {
            Some(added) => Resource::clone(one).with_hub_additions(added).into(),
            None => one.clone(),
        };
        (self.base, self.unchanged) = in_order(self.base.iter().map(noted).collect());
        self
    }

    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.base.iter().map(|resource| &**resource)
    }

    pub fn base(&self) -> Rendered {
        self.unchanged.clone()
    }

    pub fn unrendered(&self) -> &[Arc<Resource>] {
        &self.base
    }

    fn rules_for(&self, cluster: &Facts) -> Vec<(usize, &Override)> {
        self.spec.overrides.iter().enumerate().filter(|(_, rule)| overrides::covers(rule, cluster)).collect()
    }

    /// Equal for the clusters that render alike. `None` if no override applies, so that the cluster gets the base.
    pub fn inputs(&self, cluster: &Facts) -> Option<Digest> {
        let rules: Vec<_> =
            self.rules_for(cluster).iter().filter(|(_, rule)| rule.values.is_none()).map(|(index, _)| *index).collect();
        let named: BTreeSet<_> = rules.iter().flat_map(|&index| &self.variables[index]).collect();
        let values: Vec<_> = named.into_iter().map(|variable| variables::value_of(variable, cluster)).collect();
        let (completion, has_values) = (self.completion.map(|id| id.to_string()), cluster.values.is_some());
        (!rules.is_empty()).then(|| Digest::of(&json!([self.revision, completion, rules, values, has_values])))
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
        let (mut bytes, mut ids) = (0, BTreeSet::new());
        let max_bytes = limits::MAX_RENDERED_BYTES + self.spec.charts.len() * (MAX_RELEASE_MEBIBYTES << 20);
        for base in self.base.iter() {
            // Finding the rules that target it is work too.
            meter.spend(rules.len()).map_err(|problem| Failure::new(Reason::OverrideFailed, problem))?;
            let Some(resource) = overrides::apply(base, &rules, (cluster, &self.stored_variables), meter)? else {
                continue;
            };
            bytes += resource.bytes;
            if bytes > max_bytes {
                return Err(Failure::new(Reason::OverrideFailed, format!("spec.overrides: {}", limits::TOO_LARGE)));
            }
            if !ids.insert(resource.id.clone()) {
                let message = "spec.overrides: a rename gives two resources this name; make its target narrower";
                return Err(Failure::of(&resource.id, Reason::OverrideFailed, message));
            }
            rendered.push(resource);
        }
        Ok(in_order(rendered).1)
    }

    /// With these in place of the spec's overrides, and with no chart.
    pub fn with_overrides(&self, saved_overrides: &SavedOverrides) -> Self {
        let SavedOverrides { overrides, variables_from } = saved_overrides.clone();
        let spec = FederatedSpec {
            overrides,
            variables_from: variables_from.into(),
            charts: Vec::new(),
            ..FederatedSpec::clone(&self.spec)
        };
        Self { revision: Digest::of(&json!(saved_overrides)).to_string(), spec: spec.into(), ..self.clone() }
    }

    /// A release that is leaving the cluster, or nothing if it has no delete hook. Only those have to render.
    pub fn render_departing(
        &self,
        resources: Vec<Arc<Resource>>,
        cluster: &Facts,
        variables: &Variables,
    ) -> Result<Rendered, Failure> {
        let is_delete_hook = |resource: &Arc<Resource>| resource.hook().is_some_and(|hook| hook.runs_on_delete());
        if !resources.iter().any(is_delete_hook) {
            return Ok(Rendered::default());
        }
        let (rules, mut rendered) = (self.rules_for(cluster), Vec::new());
        let naming: Vec<_> = rules.iter().copied().filter(|(_, rule)| rule.rename.is_some()).collect();
        for resource in &resources {
            let rules = if is_delete_hook(resource) { &rules } else { &naming };
            let changed = overrides::apply(resource, rules, (cluster, variables), &mut Meter::new(64 << 20));
            rendered.extend(changed.map_err(|failure| {
                let message =
                    format!("{}; to go on without its delete hooks, set spec.deletion.skipHooks", failure.message);
                Failure::of(&resource.id, Reason::HookFailed, message)
            })?);
        }
        Ok(rendered.into())
    }
}

/// Finds the mistakes in the charts, the sources and the overrides that do not depend on the cluster.
fn check(owner: &ObjectId, spec: &FederatedSpec) -> Result<(), Failure> {
    let mut names = BTreeSet::new();
    for (index, chart) in spec.charts.iter().enumerate() {
        let is_new = names.insert(&chart.name).then_some(()).ok_or("name is that of another release: choose another");
        let checked = release::check(owner, chart).and(is_new);
        checked.map_err(|problem| Failure::invalid(format!("spec.charts[{index}]"), problem))?;
    }
    for (index, rule) in spec.overrides.iter().enumerate() {
        let checked = overrides::check(rule, &spec.charts);
        checked.map_err(|problem| Failure::invalid(format!("spec.overrides[{index}]"), problem))?;
    }
    stored_inputs::check(owner, spec)
}

/// In the order of applying: as they are, and as a cluster gets them.
fn in_order(mut resources: Vec<Arc<Resource>>) -> (Rendered, Rendered) {
    resources.sort_by_key(|resource| (resource.wave, kinds::rank(&resource.id)));
    let sorted = Rendered::from(resources);
    let has_hooks = sorted.iter().any(|resource| resource.hook().is_some());
    (sorted.clone(), if has_hooks { release::with_release_contents(sorted.to_vec()).into() } else { sorted })
}
