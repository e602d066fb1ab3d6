//! One frozen version of an object's content. It is stored data: never change its form.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{FederatedSpec, Override},
    identity::{Digest, ResourceId},
    render::identify,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revision {
    pub manifests: Vec<Value>,
    pub overrides: Vec<Override>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selected: Vec<Value>,
    /// Selected Secrets are only named, so that every revision gets their present content.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<ResourceId>,
}

fn as_secret(manifest: &Value) -> Option<ResourceId> {
    identify(manifest, None).ok().map(|(id, _)| id).filter(ResourceId::is_secret)
}

impl Revision {
    pub fn of(spec: &FederatedSpec, selected: &[Value]) -> Self {
        Self {
            manifests: spec.manifests().collect(),
            overrides: spec.overrides.clone(),
            selected: selected.iter().filter(|manifest| as_secret(manifest).is_none()).cloned().collect(),
            secrets: selected.iter().filter_map(as_secret).collect(),
        }
    }

    /// Unless it selects Secrets, this is also the revision of the same content without a rollout.
    pub fn id(&self) -> String {
        Digest::of(&json!(self)).short()
    }

    /// What it selects, with its Secrets as they are among the resources that are selected `now`.
    pub fn selected_with(&self, now: &[Value]) -> Vec<Value> {
        let secrets = now.iter().filter(|manifest| as_secret(manifest).is_some_and(|id| self.secrets.contains(&id)));
        self.selected.iter().chain(secrets).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        render::Template,
        testing::{from_json, web},
    };

    /// With another id, an upgrade would start a rollout of every object. These were worked out apart from the code.
    #[test]
    fn ids_are_the_same_in_every_release() {
        let manifests =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}, "data": {"a": "é"}}]);
        let overrides = json!([
            {"clusters": ["a"], "target": {"kind": "ConfigMap", "name": "x"}, "jsonPatch": [{"op": "add", "path": "/data/b", "value": "2"}]},
            {"selector": {"matchLabels": {"env": "test"}}, "merge": {"data": {"a": null}}},
            {"clusters": ["c"], "omit": true},
        ]);
        let selected = ["Service", "Secret"]
            .map(|kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "x", "namespace": "shop"}}));
        for (overrides, selected, id) in [
            (&json!([]), &selected[..0], "be325c65"),
            (&overrides, &selected[..0], "1d7057b2"),
            (&overrides, &selected[..1], "06487692"),
            (&overrides, &selected[..], "ab00d2f2"),
        ] {
            let spec: FederatedSpec =
                from_json(json!({"manifests": manifests, "overrides": overrides, "placement": {"all": true}}));
            let revision = Revision::of(&spec, selected);
            assert_eq!(revision.id(), id);
            if revision.secrets.is_empty() {
                assert_eq!(Template::new(&web(), spec.into(), selected).unwrap().revision, id);
            }
        }
    }
}
