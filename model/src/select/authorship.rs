//! Tells from `managedFields` which parts of a resource on the hub its users wrote.

use serde_json::Value;

use crate::{
    identity::ResourceId,
    kinds,
    managed_fields::{self, FieldSet, field, is_within, item_keys},
    pointer,
    render::HubAddition,
};

/// Field managers that are part of a cluster, and write resources without writing their status.
const CONTROL_PLANE: [&str; 9] = [
    "kube-controller-manager",
    "kube-scheduler",
    "kube-apiserver",
    "cloud-controller-manager",
    "k3s",
    "openshift-controller-manager",
    "cluster-policy-controller",
    "cainjector",
    "cert-manager-cainjector",
];

/// GitOps tools write these in the same request as the user's fields, and would take a copy that has one for their own.
const TRACKING: [&str; 4] = [
    "argocd.argoproj.io/installation-id",
    "objectset.rio.cattle.io/",
    "configsync.gke.io/",
    "configmanagement.gke.io/",
];

fn is_control_plane(entry: &Value) -> bool {
    // An autoscaler on the hub sets the count on the user's behalf.
    CONTROL_PLANE.iter().any(|manager| entry["manager"] == *manager) && entry["subresource"] != "scale"
}

fn writes_content(entry: &Value) -> bool {
    managed_fields::fields_of(entry)
        .is_some_and(|set| set.keys().any(|name| name != "f:metadata" && name != "f:status"))
}

/// Whether the hub's control plane has made it, as it does a StatefulSet's claims.
fn is_made_by_control_plane(live: &Value) -> bool {
    let mut writers = managed_fields::entries(live).filter(|entry| writes_content(entry)).peekable();
    writers.peek().is_some() && writers.all(is_control_plane)
}

/// Whether only the hub's controllers have set this label or annotation: its control plane, or whoever writes the status.
fn is_set_by_controllers(live: &Value, path: &[String]) -> bool {
    let entries = managed_fields::entries(live);
    let is_controller = |entry: &Value| {
        is_control_plane(entry)
            || entries.clone().any(|other| other["manager"] == entry["manager"] && other["subresource"] == "status")
    };
    // A resource that a controller has made has no other author.
    let has_author = entries.clone().any(|entry| !is_controller(entry) && writes_content(entry))
        || !entries.clone().any(writes_content);
    let mut owners = managed_fields::owners(live, path).peekable();
    has_author && owners.peek().is_some() && owners.all(|entry| is_controller(entry) && !is_client(entry))
}

/// A person may write a status by hand, and many programs give no name of their own.
fn is_client(entry: &Value) -> bool {
    entry["manager"].as_str().is_some_and(|manager| {
        ["kubectl", "unknown", "curl", "Go-http-client", "OpenAPI-Generator"]
            .iter()
            .any(|name| manager.starts_with(name))
    })
}

/// The parts of `manifest`, the export of `live`, that no user has set, in the order in which they stand.
///
/// These are what admission and webhooks added, what the control plane set, and the defaults of a server-side apply.
pub fn hub_additions(id: &ResourceId, live: &Value, manifest: &Value) -> Vec<HubAddition> {
    let entries = managed_fields::entries(live).filter(|entry| entry["subresource"] != "status");
    // Another version has other names for its fields, and adoption leaves fields without a manager.
    let is_legible =
        |entry: &Value| entry["apiVersion"] == live["apiVersion"] && entry["manager"] != "fleetsync-adoption";
    let has_author = entries.clone().any(|entry| !is_control_plane(entry)) && !is_made_by_control_plane(live);
    let mut found = Vec::new();
    if has_author && entries.clone().all(is_legible) {
        let sets: Vec<_> =
            entries.filter(|entry| !is_control_plane(entry)).filter_map(managed_fields::fields_of).collect();
        // A Secret's `data` has no owner if it was applied as `stringData`.
        let parts = manifest.as_object().into_iter().flatten().filter(|(key, _)| !(id.is_secret() && *key == "data"));
        for (key, value) in parts {
            let sets: Vec<_> = sets.iter().filter_map(|set| field(set, key)).collect();
            if key == "metadata" || !sets.is_empty() {
                unowned_within(id, value, &sets, &mut vec![key.clone()], &mut found);
            }
        }
        // An update that sets a field to the value that it has already gains no ownership of it.
        let last_applied = live["metadata"]["annotations"][crate::last_applied::ANNOTATION].as_str();
        let written: Value = last_applied.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let is_identity = |path: &str| ["/metadata/name", "/metadata/namespace"].contains(&path);
        found.retain(|added| {
            !is_identity(&added.path)
                && written.pointer(&added.path).is_none_or(|given| !is_within(given, &added.value))
        });
    }
    found.extend(tools_metadata(live, manifest));
    found
}

fn unowned_within(
    id: &ResourceId,
    value: &Value,
    sets: &[&FieldSet],
    path: &mut Vec<String>,
    found: &mut Vec<HubAddition>,
) {
    // An empty set stands for the whole value. But a create records these two in a pod even when they are empty.
    let is_never_atomic = kinds::pod_spec(id).is_some()
        && path.last().is_some_and(|name| name == "resources" || name == "securityContext");
    let parts: Vec<(String, &Value, Vec<&FieldSet>)> = match value {
        _ if sets.iter().any(|set| set.is_empty()) && !is_never_atomic => return,
        Value::Object(fields) => fields
            .iter()
            .map(|(key, part)| (key.clone(), part, sets.iter().filter_map(|set| field(set, key)).collect()))
            .collect(),
        Value::Array(items) => {
            let keys: Vec<_> = sets.iter().flat_map(|set| item_keys(set)).collect();
            let sets_of = |item| keys.iter().filter(|(key, _)| is_within(key, item)).map(|(_, set)| *set).collect();
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item, sets_of(item))).collect()
        }
        _ => return,
    };
    for (token, part, sets) in parts {
        path.push(token);
        // Key by key, so that an override can add a label beside them.
        let is_label_map = path.last().is_some_and(|name| name == "labels" || name == "annotations");
        if sets.is_empty() && !is_label_map {
            found.push(HubAddition { path: pointer::join(path), value: part.clone() });
        } else {
            unowned_within(id, part, &sets, path, found);
        }
        path.pop();
    }
}

/// The labels and annotations that the hub's controllers and GitOps tools keep for themselves.
fn tools_metadata(live: &Value, manifest: &Value) -> Vec<HubAddition> {
    let mut found = Vec::new();
    for list in ["annotations", "labels"] {
        for (key, value) in manifest["metadata"][list].as_object().into_iter().flatten() {
            let path = ["metadata", list, key].map(String::from);
            // Unless Argo CD tracks by annotation, it overwrites this label with its application's name.
            let is_argos = key == "app.kubernetes.io/instance"
                && live["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"].is_null()
                && managed_fields::owners(live, &path)
                    .any(|entry| entry["manager"].as_str().is_some_and(|name| name.starts_with("argocd")));
            if is_argos || is_set_by_controllers(live, &path) || TRACKING.iter().any(|mark| key.starts_with(mark)) {
                found.push(HubAddition { path: pointer::join(&path), value: value.clone() });
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(manager: &str, fields: Value) -> Value {
        json!({"manager": manager, "apiVersion": "v1", "fieldsV1": fields})
    }

    #[test]
    fn what_no_user_owns_is_the_hubs_unless_the_record_cannot_be_trusted() {
        let manifest = json!({
            "metadata": {"name": "a", "labels": {"app.kubernetes.io/instance": "x", "injected": "1"}},
            "spec": {"class": "fast", "size": 1, "volume": "v", "containers": [{"name": "sidecar"}, {"name": "app", "pull": "Always"}]},
        });
        let written = json!({
            "f:metadata": {"f:labels": {"f:app.kubernetes.io/instance": {}}},
            "f:spec": {"f:size": {}, "f:containers": {r#"k:{"name":"app"}"#: {".": {}, "f:name": {}}}},
        });
        let bound = entry("kube-controller-manager", json!({"f:spec": {"f:volume": {}}}));
        let added = "/metadata/labels/injected /spec/class /spec/containers/0 /spec/containers/1/pull /spec/volume";
        for (entries, expected) in [
            (json!([entry("helm", written.clone()), bound]), added.to_owned()),
            (
                json!([entry("argocd-controller", written.clone())]),
                format!("{added} /metadata/labels/app.kubernetes.io~1instance"),
            ),
            (json!([]), String::new()),
            (json!([bound]), String::new()),
            (json!([{"manager": "helm", "apiVersion": "v2", "fieldsV1": written}]), String::new()),
            (json!([entry("helm", written.clone()), entry("fleetsync-adoption", json!({}))]), String::new()),
        ] {
            let live = json!({"apiVersion": "v1", "metadata": {"managedFields": entries}});
            let found = hub_additions(&ResourceId::new("", "Pod", None, "a"), &live, &manifest);
            assert_eq!(Vec::from_iter(found.into_iter().map(|added| added.path)).join(" "), expected, "{entries}");
        }
    }
}
