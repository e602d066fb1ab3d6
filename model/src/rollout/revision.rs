//! One frozen version of an object's content. It is stored data: never change its form.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{Chart, FederatedSpec, Override, VariablesFrom},
    failure::{Failure, Reason},
    identity::{Digest, ResourceId},
    interned::Interned,
    render::identify,
    select::Selected,
    value_source::FrozenSource,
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Chart>,
    #[serde(default, rename = "variablesFrom", skip_serializing_if = "Vec::is_empty")]
    pub variables_from: Interned<Vec<VariablesFrom>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<FrozenSource>,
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
            charts: spec.charts.clone(),
            variables_from: spec.variables_from.clone(),
            sources: Vec::new(),
        }
    }

    /// `spec`, with this content.
    pub fn restore(&self, spec: &FederatedSpec) -> FederatedSpec {
        let Self { overrides, charts, variables_from, .. } = self.clone();
        let manifests = Some(self.manifests.iter().map(Into::into).collect());
        FederatedSpec { manifests, overrides, charts, variables_from, ..spec.clone() }
    }

    /// Unless it selects Secrets, this is also the revision of the same content without a rollout.
    pub fn id(&self) -> String {
        Digest::of(&json!(self)).short()
    }

    /// What it selects, with its Secrets as they are on the hub `now`.
    pub fn selected_with(&self, now: &Selected) -> Vec<Value> {
        let on_hub = now.manifests.iter().chain(now.earlier_secrets.values().flatten());
        let secrets = on_hub.filter(|manifest| as_secret(manifest).is_some_and(|id| self.secrets.contains(&id)));
        self.selected.iter().chain(secrets).cloned().collect()
    }

    /// The Secrets that it names and that are no longer selected, so that they have to be read by name.
    pub fn unselected_secrets(&self, now: &Selected) -> BTreeSet<ResourceId> {
        let selected: BTreeSet<_> =
            now.manifests.iter().filter(|manifest| manifest["kind"] == "Secret").filter_map(as_secret).collect();
        self.secrets.iter().filter(|id| !selected.contains(id)).cloned().collect()
    }

    /// It cannot be rolled out if one of its Secrets is neither on the hub nor in the `inventory` of what the members hold.
    pub fn check_secrets(&self, now: &Selected, inventory: &[ResourceId]) -> Result<(), Failure> {
        let is_lost = |id: &&ResourceId| now.earlier_secrets.get(id) == Some(&None) && !inventory.contains(id);
        self.secrets.iter().find(is_lost).map_or(Ok(()), |secret| {
            let message = format!("revision {} needs {secret}, which is no longer on the hub or may not be read: create it again, or choose another revision", self.id());
            Err(Failure::new(Reason::RevisionUnavailable, message))
        })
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
