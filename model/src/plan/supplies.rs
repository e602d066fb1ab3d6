//! What a plan needs from outside for each cluster: values from the hub, and charts as Helm renders them.
//!
//! A plan lists its [`Needs`]. Its maker gets them, and plans again with the [`Supplies`].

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

/// A cluster, and the id of a [`Wish`].
pub type WishKey = (ClusterName, Digest);

pub type Renderings = BTreeMap<WishKey, Result<Arc<Rendering>, Failure>>;

#[derive(Clone, Debug)]
pub enum Wish {
    Release(Arc<ReleaseRequest>),
    /// What this release was last rendered to, for its delete hooks. It has no resources if that is not kept.
    LastRendering(String),
}

impl Wish {
    pub fn release(&self) -> &str {
        match self {
            Self::Release(request) => &request.name,
            Self::LastRendering(release) => release,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub sources: BTreeSet<SourceId>,
    pub renderings: BTreeMap<WishKey, Wish>,
}

#[derive(Clone, Debug, Default)]
pub struct Supplies {
    pub sources: Arc<ValueSources>,
    pub renderings: Arc<Renderings>,
}

impl Supplies {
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
    /// Each with the id of its wish.
    requests: Result<Vec<(Digest, Arc<ReleaseRequest>)>, Failure>,
}

/// Completes templates with the supplies. It works again only on inputs that it has not seen.
#[derive(Debug, Default)]
pub struct Completer {
    pub supplies: Supplies,
    /// By cluster and revision.
    asked: BTreeMap<(ClusterName, String), Asked>,
    completed: BTreeMap<Digest, Result<Arc<Template>, Failure>>,
    used: BTreeSet<Digest>,
}

impl Completer {
    pub fn supply(&mut self, supplies: Supplies) {
        if !Arc::ptr_eq(&supplies.sources, &self.supplies.sources) {
            self.asked.clear();
        }
        self.supplies = supplies;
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
            let mut lookup = SourceLookup::new(owner, cluster, &template.frozen, &self.supplies.sources);
            let (variables, requests) = template.requests(owner, cluster, &mut lookup);
            // A cluster that has been rebuilt or upgraded may need another rendering.
            let id = |request: &ReleaseRequest| {
                Digest::of(&json!([request.id.to_string(), request.patches, cluster.cluster_id, cluster.minor_version]))
            };
            let requests = requests.map(|all| all.into_iter().map(|request| (id(&request), request)).collect());
            Asked { facts: cluster.clone(), sources: lookup.asked, variables, requests }
        });
        needs.sources.extend(asked.sources.iter().cloned());
        asked
    }

    fn rendering(&self, key: WishKey, wish: Wish, needs: &mut Needs) -> Result<Arc<Rendering>, Failure> {
        let found = self.supplies.renderings.get(&key).cloned();
        needs.renderings.insert(key, wish);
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
        if !template.needs_supplies() {
            return Ok(template.clone());
        }
        let asked = self.ask(owner, template, cluster, needs);
        let (variables, requests) = (asked.variables.clone(), asked.requests.clone()?);
        let wish = |(id, request)| self.rendering((cluster.name.clone(), id), Wish::Release(request), needs);
        // All are asked for before the first failure counts.
        let renderings: Vec<_> =
            Vec::from_iter(requests.into_iter().map(wish)).into_iter().collect::<Result<_, _>>()?;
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
                let last = self.rendering(key, Wish::LastRendering(release.into()), needs)?;
                (last.resources.clone(), &template.with_patches(&last.patches))
            }
        };
        let variables = self.ask(owner, template, cluster, needs).variables.clone();
        template.render_departing(resources, cluster, &variables)
    }
}
