//! The writes that put our marks on a copy, and take them off.

use serde_json::{Value, json};

use super::Observed;
use crate::{
    identity::{Digest, ObjectId, ResourceId},
    marks::{ADOPTED, CHART, CONTENT, COPY, HUB_LABEL, OWNERS, Owner, SERIAL, Serial, copy_mark, kubefed},
};

/// Adds `owner`'s marks to `body`. It can then only create if `live` is absent, and otherwise
/// only change that very version, so nothing that we have not seen is ever overwritten.
pub fn marked(
    owner: Owner<'_>,
    id: &ResourceId,
    mut body: Value,
    content: Option<Digest>,
    live: Option<&Observed>,
) -> Value {
    let mut owners = live.map(|live| live.marks.owners.to_vec()).unwrap_or_default();
    owners.extend(Some(owner.object.to_string().into()).filter(|name| !owners.contains(name)));
    let metadata = &mut body["metadata"];
    metadata["labels"][HUB_LABEL] = owner.hub.as_str().into();
    metadata["annotations"][OWNERS] = owners.join(",").into();
    metadata["annotations"][COPY] = copy_mark(id).into();
    if let Some(content) = content {
        metadata["annotations"][CONTENT] = content.to_string().into();
    }
    // No stored resource has version 1, and a create ignores the field.
    metadata["resourceVersion"] = live.map_or("1", |live| &live.resource_version).into();
    if let Some(live) = live {
        metadata["uid"] = (*live.uid).into();
        if live.marks.adopted || live.marks.hub.is_none() {
            metadata["annotations"][ADOPTED] = "true".into();
        }
    }
    body
}

/// A merge patch that makes `owner` an owner of `live`, and changes none of its content.
///
/// The tools that installed an adopted resource lose their fields, which stay as they are. If
/// they kept them, a field dropped from the manifest later would never go.
pub fn join_patch(owner: Owner<'_>, live: &Observed, whole: &Value) -> Value {
    let mut patch = marked(owner, &live.id, json!({}), None, Some(live));
    if live.marks.hub.is_none() {
        patch["metadata"]["managedFields"] = without_installers(whole);
    }
    patch
}

/// Two merge patches that make a copy of KubeFed's ours: its annotations, and then the rest.
///
/// They are apart because a Deployment's generation follows its annotations, unless they are written to its status.
pub fn inheritance(owner: Owner<'_>, live: &Observed, whole: &Value, content: Digest, serial: Serial) -> [Value; 2] {
    let mut marks = marked(owner, &live.id, json!({}), Some(content), Some(live))["metadata"].take();
    marks["annotations"][ADOPTED] = Value::Null;
    marks["annotations"][SERIAL] = serial.is_set().then(|| serial.to_string()).into();
    marks["labels"][kubefed::MANAGED] = Value::Null;
    let annotations =
        json!({"uid": live.uid, "resourceVersion": live.resource_version, "annotations": marks["annotations"]});
    marks["managedFields"] = without_installers(whole);
    [annotations, marks].map(|metadata| json!({"metadata": metadata}))
}

fn without_installers(whole: &Value) -> Value {
    /// Terraform's provider calls itself HashiCorp.
    const INSTALLERS: [&str; 11] = [
        "kubectl",
        "helm",
        "before-first-apply",
        "argocd",
        "kustomize-controller",
        "Terraform",
        "terraform",
        "HashiCorp",
        "pulumi",
        "kapp",
        "Go-http-client",
    ];
    let is_installer = |entry: &&Value| {
        let manager = entry["manager"].as_str().unwrap_or_default();
        entry["subresource"].is_null()
            && (INSTALLERS.iter().any(|tool| manager.starts_with(tool)) || kubefed::is_control_plane(manager))
    };
    let others =
        whole["metadata"]["managedFields"].as_array().into_iter().flatten().filter(|entry| !is_installer(entry));
    // With no entry at all, the next apply would hand every field to "before-first-apply".
    let fields = json!({"f:metadata": {"f:name": {}}});
    let placeholder = json!({"manager": "fleetsync-adoption", "operation": "Update", "apiVersion": whole["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": fields});
    others.cloned().chain([placeholder]).collect()
}

/// Takes `owner` off the copy, and leaves the other marks.
pub(crate) fn disown_patch(owner: Owner<'_>, live: &Observed) -> Value {
    let name = owner.object.to_string();
    let others: Vec<_> = live.marks.owners.iter().map(|other| &**other).filter(|other| *other != name).collect();
    let owners = (!others.is_empty()).then(|| others.join(","));
    json!({"metadata": {"uid": live.uid, "resourceVersion": live.resource_version, "annotations": {OWNERS: owners}}})
}

pub(crate) fn handover_patch(heir: &ObjectId, live: &Observed) -> Value {
    json!({"metadata": {"uid": live.uid, "resourceVersion": live.resource_version, "annotations": {OWNERS: heir.to_string()}}})
}

pub(crate) fn orphan_patch(live: &Observed) -> Value {
    let annotations = json!({OWNERS: null, COPY: null, CONTENT: null, SERIAL: null, ADOPTED: null, CHART: null});
    json!({"metadata": {"uid": live.uid, "resourceVersion": live.resource_version, "labels": {HUB_LABEL: null}, "annotations": annotations}})
}
