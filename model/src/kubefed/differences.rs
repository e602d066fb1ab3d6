//! What fleetsync would do otherwise than KubeFed with one object.

use serde_json::Value;

use super::{Limit, Object, PlanInputs, api::Scope, copy, plan};
use crate::hub::HubObject;

/// The API server's limit for all annotations together.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

pub fn differences(hub_object: &HubObject, object: &Object, inputs: &PlanInputs<'_>) -> Vec<String> {
    let planned = plan(hub_object, object, inputs);
    let spec = object.spec.clone().unwrap_or_default();
    let overrides = |path: &str| {
        spec.overrides
            .iter()
            .flatten()
            .flat_map(|entry| &entry.cluster_overrides)
            .any(|operation| operation.path == path)
    };
    let is_unfederated = inputs.limit == Limit::Missing
        && (object.kind.target.scope, inputs.settings.scope) == (Scope::Namespaced, Scope::Cluster);
    let base =
        copy::base(&object.kind, &object.kind.resource(&hub_object.id), spec.template.as_ref()).unwrap_or_default();
    let rules = |of: &Value| of["spec"]["rules"].clone();
    let state_bytes = 4096 + planned.selected.keys().map(|name| name.as_str().len() + 80).sum::<usize>();
    let certain = [
        (
            object.annotation_bytes + state_bytes > MAX_ANNOTATION_BYTES,
            "its annotations may leave no room for fleetsync.dev/state, which would stop it: apply it with --server-side, and remove kubectl's last-applied-configuration",
        ),
        (
            object.delete_options.is_none(),
            "its kubefed.io/deleteoption is malformed: a deletion would go ahead, and leave the dependents",
        ),
        (overrides("/metadata"), "it overrides /metadata: a change of name or namespace there is refused"),
        (
            overrides("/metadata") || overrides("/metadata/annotations"),
            "it overrides all annotations: those of the member's controllers would stay",
        ),
        (
            is_unfederated && !object.status.clusters.is_empty(),
            "its namespace has no FederatedNamespace: its copies would stay",
        ),
        (
            base["kind"] == "Ingress" && spec.template.as_ref().is_some_and(|written| rules(written) != rules(&base)),
            "its backends are in the old form: they would be written in that of v1",
        ),
    ];
    let failure = planned.halt.as_ref().or(planned.selected.values().find_map(|rendered| rendered.as_ref().err()));
    let certain = certain.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into());
    certain.chain(failure.map(|failure| format!("its copies would be left as they are: {failure}"))).collect()
}
