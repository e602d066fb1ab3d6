//! Tells what a user put on the hub from what the hub made of it.

use serde_json::{Value, json};

use super::status_back;
use crate::{identity::ResourceId, managed_fields};

/// Other tools track their resources by these, and would take a copy for their own.
const TRACKING: [&str; 9] = [
    "meta.helm.sh/",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
    "applyset.kubernetes.io/",
    "config.k8s.io/owning-inventory",
    "kapp.k14s.io/",
    "kubernetes.io/metadata.name",
];

/// Kinds that `contentsOf` does not even read. An empty `kind` asks about the whole group.
pub fn is_never_content(group: &str, kind: &str) -> bool {
    group.ends_with("metrics.k8s.io")
        || matches!(
            (group, kind),
            ("", "Pod" | "Event" | "Endpoints")
                | ("apps", "ControllerRevision")
                | ("events.k8s.io" | "coordination.k8s.io" | "discovery.k8s.io" | "fleetsync.dev", _)
        )
}

/// Whether each cluster makes its own. Such a resource is taken only if it is named.
pub fn is_generated(id: &ResourceId, live: &Value) -> bool {
    /// A controller puts these into every namespace, with no owner reference.
    const CA_BUNDLES: [&str; 4] =
        ["kube-root-ca.crt", "istio-ca-root-cert", "istio-ca-crl", "openshift-service-ca.crt"];
    live["metadata"]["ownerReferences"][0].is_object()
        || match id.group_kind() {
            ("", "ConfigMap") => {
                CA_BUNDLES.contains(&&*id.name) || live["metadata"]["labels"]["istio.io/config"] == "true"
            }
            ("", "ServiceAccount") => &*id.name == "default",
            // A StatefulSet's claims have no owner by default.
            ("", "PersistentVolumeClaim") => managed_fields::entries(live).any(|entry| {
                entry["manager"] == "kube-controller-manager"
                    && entry["fieldsV1"]["f:spec"]["f:accessModes"].is_object()
            }),
            ("", "Secret") => {
                live["type"] == "kubernetes.io/service-account-token" || live["type"] == "helm.sh/release.v1"
            }
            _ => false,
        }
}

/// Whether some client has set this field of `spec`. What the server allocates belongs to no field manager.
fn is_chosen(live: &Value, path: &[&str]) -> bool {
    // A resource from a file has never been stored, and holds only what was written.
    live["metadata"]["resourceVersion"].is_null()
        || managed_fields::entries(live)
            .any(|entry| path.iter().fold(&entry["fieldsV1"]["f:spec"], |set, key| &set[key]).is_object())
}

/// The manifest that digests and revisions are made from, so its form must not change. See [`super::hub_additions`] for the rest.
pub fn export(id: &ResourceId, live: &Value) -> Value {
    let mut manifest = live.clone();
    let mut drop = |pointer: &str, key: &str| manifest.pointer_mut(pointer).and_then(Value::as_object_mut)?.remove(key);
    match id.group_kind() {
        ("", "Service") => {
            for (index, port) in live["spec"]["ports"].as_array().into_iter().flatten().enumerate() {
                let key = format!("k:{}", json!({"port": port["port"], "protocol": port["protocol"]}));
                if !is_chosen(live, &["f:ports", &key, "f:nodePort"]) {
                    drop(&format!("/spec/ports/{index}"), "nodePort");
                }
            }
            for field in
                ["ipFamilies", "ipFamilyPolicy"].into_iter().filter(|field| !is_chosen(live, &[&format!("f:{field}")]))
            {
                drop("/spec", field);
            }
        }
        ("", "Secret") if live["type"] == "kubernetes.io/service-account-token" => _ = drop("", "data"),
        ("", "Namespace") => _ = drop("", "spec"),
        ("", "Pod") => _ = drop("/spec", "nodeName"),
        _ => {}
    }
    if live["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm" {
        drop("/metadata/labels", "app.kubernetes.io/managed-by");
    }
    for field in ["/metadata/labels", "/metadata/annotations"] {
        if let Some(Value::Object(entries)) = manifest.pointer_mut(field) {
            entries
                .retain(|key, _| key != status_back::ANNOTATION && !TRACKING.iter().any(|mark| key.starts_with(mark)));
        }
    }
    // The rest is what any exported manifest loses. A failure is reported when the result is rendered.
    crate::render::Resource::new(manifest.clone(), None).map_or(manifest, |resource| resource.body())
}
