//! Resources from files, which `diff` and `render` take in place of the hub's.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Request, Selected, export, is_generated, is_never_content, references, request};
use crate::{
    api::{FederatedSpec, Selector},
    failure::{Failure, Reason},
    identity::{ObjectId, ResourceId},
    kinds,
    render::Resource,
};

#[derive(Debug, Default)]
pub struct StandIns {
    resources: BTreeMap<ResourceId, Resource>,
}

impl StandIns {
    /// One that names no namespace gets `namespace`, unless its kind is known to have none. A later one replaces an earlier.
    pub fn add(&mut self, resource: &Resource, namespace: &str) {
        let id = &resource.id;
        let usual = (!kinds::is_known_cluster_scoped(&id.group, &id.kind)).then_some(namespace);
        self.resources.insert(id.in_namespace(id.namespace.as_deref().or(usual)), resource.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.resources.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = &ResourceId> {
        self.resources.keys()
    }

    /// Those of one kind, as the hub would hold them.
    pub fn of_kind(&self, group_kind: (&str, &str), is_namespaced: bool) -> Vec<(ResourceId, Value)> {
        let of_kind = self.resources.iter().filter(|(id, _)| id.group_kind() == group_kind);
        of_kind.map(|(id, resource)| as_stored(id, resource, is_namespaced)).collect()
    }

    /// What `spec.select` comes to with no hub at all.
    pub fn select(&self, owner: &ObjectId, spec: &FederatedSpec) -> Result<Selected, Failure> {
        let mut selected = BTreeMap::new();
        for (index, entry) in spec.select.iter().enumerate() {
            let mut found = match request(owner, index, entry)? {
                Request::Named(kind, name) => {
                    let id = ResourceId::new(kind.group, kind.name, kind.namespace, name);
                    let mut of_kind = self.of_kind(id.group_kind(), kind.namespace.is_some());
                    of_kind.retain(|(found, _)| *found == id);
                    if of_kind.is_empty() {
                        let message =
                            format!("spec.select: {id} is not in the files: add it with -f, or use `fleetsync diff`");
                        return Err(Failure::new(Reason::WaitingForSource, message));
                    }
                    of_kind
                }
                Request::Labelled(kind, selector) => self.matching(|id, live| {
                    id.group_kind() == (kind.group, kind.name)
                        && kind.namespace.is_none_or(|namespace| id.namespace.as_deref() == Some(namespace))
                        && Self::has_labels(live, selector)
                }),
                Request::ContentsOf(namespace) => self.matching(|id, _| match id.namespace.as_deref() {
                    Some(its) => its == namespace && !is_never_content(&id.group, &id.kind),
                    None => owner.namespace.is_none() && id.is_namespace() && *id.name == *namespace,
                }),
            };
            while let Some((id, live)) = found.pop() {
                let needs = entry.with_dependencies.then(|| references(&id, &live)).into_iter().flatten();
                let needed = needs.filter_map(|id| Some(as_stored(&id, self.resources.get(&id)?, true)));
                found.extend(needed.filter(|(id, live)| !is_generated(id, live)));
                let manifest = export(&id, &live);
                selected.insert(id, manifest);
            }
        }
        Ok(Selected { manifests: selected.into_values().collect(), ..Selected::default() })
    }

    fn matching(&self, matches: impl Fn(&ResourceId, &Value) -> bool) -> Vec<(ResourceId, Value)> {
        let all = self.resources.iter().map(|(id, resource)| as_stored(id, resource, id.namespace.is_some()));
        all.filter(|(id, live)| matches(id, live) && !is_generated(id, live)).collect()
    }

    pub fn has_labels(live: &Value, selector: &Selector) -> bool {
        selector.matches(&serde_json::from_value(live["metadata"]["labels"].clone()).unwrap_or_default())
    }
}

fn as_stored(id: &ResourceId, resource: &Resource, is_namespaced: bool) -> (ResourceId, Value) {
    let id = id.in_namespace(id.namespace.as_deref().filter(|_| is_namespaced));
    let mut live = resource.body();
    live["metadata"]["namespace"] = json!(id.namespace);
    // With this it is treated as an export, and loses what the hub's own would.
    live["metadata"]["uid"] = "from-a-file".into();
    (id, live)
}
