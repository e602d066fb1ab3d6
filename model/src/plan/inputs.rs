//! What a plan needs from outside for each cluster: values from the hub, and charts as Helm renders them.
//!
//! A plan lists its [`Needs`]. Its maker gets them, and plans again with the [`ExternalInputs`].

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::json;

use crate::{
    failure::{Failure, Reason},
    fleet::Facts,
    hook,
    identity::{ClusterName, Digest, ObjectId},
    render::{ReleaseRequest, Rendered, Rendering, SourceLookup, Template, Variables},
    value_source::{SourceId, ValueSources},
};

/// A cluster, and the id of a [`NeededRendering`].
pub type RenderingKey = (ClusterName, Digest);

pub type Renderings = BTreeMap<RenderingKey, Result<Arc<Rendering>, Failure>>;

#[derive(Clone, Debug)]
pub enum NeededRendering {
    Requested(Arc<ReleaseRequest>),
    /// What this release was last rendered to, for its delete hooks. It has no resources if that is not kept.
    Last(String),
}

impl NeededRendering {
    pub fn release(&self) -> &str {
        match self {
            Self::Requested(request) => &request.name,
            Self::Last(release) => release,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub sources: BTreeSet<SourceId>,
    pub renderings: BTreeMap<RenderingKey, NeededRendering>,
}

#[derive(Clone, Debug, Default)]
pub struct ExternalInputs {
    pub sources: Arc<ValueSources>,
    pub renderings: Arc<Renderings>,
}

impl ExternalInputs {
    pub fn cover(&self, needs: &Needs) -> bool {
        needs.sources.iter().all(|id| self.sources.contains_key(id))
            && needs.renderings.keys().all(|key| self.renderings.contains_key(key))
    }
}

/// What one template asks for on one cluster.
#[derive(Debug)]
struct Asked {
    facts: Facts,
    sources: BTreeSet<SourceId>,
    variables: Variables,
    /// Each with the id of its need.
    requests: Result<Vec<(Digest, Arc<ReleaseRequest>)>, Failure>,
}

/// Completes templates with the inputs. It works again only on inputs that it has not seen.
#[derive(Debug, Default)]
pub struct TemplateResolver {
    pub inputs: ExternalInputs,
    /// By cluster and revision.
    asked: BTreeMap<(ClusterName, String), Asked>,
    completed: BTreeMap<Digest, Result<Arc<Template>, Failure>>,
    used: BTreeSet<Digest>,
}

impl TemplateResolver {
    pub fn set_inputs(&mut self, inputs: ExternalInputs) {
        if !Arc::ptr_eq(&inputs.sources, &self.inputs.sources) {
            self.asked.clear();
        }
        self.inputs = inputs;
    }

    /// Forgets what the finished plan did not use.
    pub fn finish(&mut self) {
        let used = std::mem::take(&mut self.used);
        self.completed.retain(|id, _| used.contains(id));
    }

    fn ask(&mut self, owner: &ObjectId, template: &Template, cluster: &Facts, needs: &mut Needs) -> &Asked {
        let key = (cluster.name.clone(), template.revision.clone());
        if self.asked.get(&key).is_some_and(|asked| asked.facts != *cluster) {
            self.asked.remove(&key);
        }
        let asked = self.asked.entry(key).or_insert_with(|| {
            let mut lookup = SourceLookup::new(owner, cluster, &template.frozen, &self.inputs.sources);
            let (variables, requests) = template.requests(owner, cluster, &mut lookup);
            // A cluster that has been rebuilt or upgraded may need another rendering.
            let id = |request: &ReleaseRequest| {
                Digest::of(&json!([
                    request.id.to_string(),
                    request.saved_overrides,
                    cluster.cluster_id,
                    cluster.minor_version
                ]))
            };
            let requests = requests.map(|all| all.into_iter().map(|request| (id(&request), request)).collect());
            Asked { facts: cluster.clone(), sources: lookup.asked, variables, requests }
        });
        needs.sources.extend(asked.sources.iter().cloned());
        asked
    }

    fn rendering(
        &self,
        key: RenderingKey,
        need: NeededRendering,
        needs: &mut Needs,
    ) -> Result<Arc<Rendering>, Failure> {
        let found = self.inputs.renderings.get(&key).cloned();
        needs.renderings.insert(key, need);
        found.unwrap_or_else(|| Err(Failure::new(Reason::RenderingChart, "its charts are being rendered")))
    }

    /// `template` with this cluster's variables, and the resources of its charts.
    pub fn complete(
        &mut self,
        owner: &ObjectId,
        template: &Arc<Template>,
        cluster: &Facts,
        needs: &mut Needs,
    ) -> Result<Arc<Template>, Failure> {
        if !template.has_external_inputs() {
            return Ok(template.clone());
        }
        let asked = self.ask(owner, template, cluster, needs);
        let (variables, requests) = (asked.variables.clone(), asked.requests.clone()?);
        let need =
            |(id, request)| self.rendering((cluster.name.clone(), id), NeededRendering::Requested(request), needs);
        // All are asked for before the first failure counts.
        let renderings: Vec<_> =
            Vec::from_iter(requests.into_iter().map(need)).into_iter().collect::<Result<_, _>>()?;
        let sources = variables.values().flatten().map(|source| source.digest);
        let parts = sources.chain(renderings.iter().map(|rendering| rendering.id)).map(|part| part.to_string());
        let id = Digest::of(&json!([template.revision, Vec::from_iter(parts)]));
        self.used.insert(id);
        let complete = || template.completed(id, variables, &renderings).map(Arc::new);
        self.completed.entry(id).or_insert_with(complete).clone()
    }

    /// The resources of a release that is leaving the cluster, if it has delete hooks.
    pub fn departing(
        &mut self,
        owner: &ObjectId,
        template: &Template,
        (cluster, release): (&Facts, &str),
        needs: &mut Needs,
    ) -> Result<Rendered, Failure> {
        let (resources, template) = match release {
            hook::WHOLE_OBJECT => (template.unrendered().to_vec(), template),
            _ => {
                let key = (cluster.name.clone(), Digest::of(&json!(release)));
                let last = self.rendering(key, NeededRendering::Last(release.into()), needs)?;
                (last.resources.clone(), &template.with_overrides(&last.saved_overrides))
            }
        };
        let variables = self.ask(owner, template, cluster, needs).variables.clone();
        template.render_departing(resources, cluster, &variables)
    }
}
