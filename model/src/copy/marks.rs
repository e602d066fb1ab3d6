//! The label and annotations that make a copy ours. They are stored data: never change their form.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Observed, Owner};
use crate::{
    identity::{Digest, HubId, ObjectId, ResourceId},
    kubefed,
};

pub const HUB_LABEL: &str = "fleetsync.dev/hub";
/// The federated objects that own the copy, separated by commas. The first decides its content.
const OWNERS: &str = "fleetsync.dev/owners";
/// The copy itself. Controllers copy labels and annotations onto other resources.
const COPY: &str = "fleetsync.dev/copy";
/// The digest of the content that was last applied.
const CONTENT: &str = "fleetsync.dev/content";

/// Present on a resource that existed before fleetsync took it over.
const ADOPTED: &str = "fleetsync.dev/adopted";

fn is_mark(key: &str) -> bool {
    [HUB_LABEL, OWNERS, COPY, CONTENT, ADOPTED].contains(&key)
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    hub: Option<Arc<str>>,
    pub owners: Box<[Arc<str>]>,
    pub content: Option<Digest>,
    /// It has a digest, in a form that another release has written.
    pub has_unknown_digest: bool,
    pub adopted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ownership<'a> {
    /// Ours, and we decide its content.
    First,
    /// Ours, but this other owner decides its content.
    Behind(&'a str),
    /// It belongs to this other object of our hub.
    Sibling(&'a str),
    /// Our hub made it, and no object owns it now: any may take it.
    Unowned,
    Unmarked,
    OtherHub(&'a str),
}

impl Marks {
    /// Marks that were written for another resource count as none.
    pub fn read(id: &ResourceId, metadata: &Value) -> Self {
        let annotations = &metadata["annotations"];
        let Some(hub) = metadata["labels"][HUB_LABEL].as_str().filter(|_| annotations[COPY] == copy_mark(id)) else {
            return Self::default();
        };
        let content = annotations[CONTENT].as_str().map(Digest::parse);
        Self {
            hub: Some(hub.into()),
            owners: annotations[OWNERS]
                .as_str()
                .into_iter()
                .flat_map(|owners| owners.split(','))
                .map(Into::into)
                .collect(),
            content: content.flatten(),
            has_unknown_digest: content == Some(None),
            adopted: !annotations[ADOPTED].is_null(),
        }
    }

    pub(super) fn texts(&mut self) -> impl Iterator<Item = &mut Arc<str>> {
        self.hub.iter_mut().chain(&mut self.owners)
    }

    pub fn is_of(&self, hub: &HubId) -> bool {
        self.hub.as_deref() == Some(hub.as_str())
    }

    pub fn ownership(&self, owner: Owner<'_>) -> Ownership<'_> {
        let name = owner.object.to_string().into();
        match (&self.hub, self.owners.first()) {
            (None, _) => Ownership::Unmarked,
            (Some(hub), _) if !self.is_of(owner.hub) => Ownership::OtherHub(hub),
            (_, None) => Ownership::Unowned,
            (_, Some(first)) if *first == name => Ownership::First,
            (_, Some(first)) if self.owners.contains(&name) => Ownership::Behind(first),
            (_, Some(first)) => Ownership::Sibling(first),
        }
    }
}

fn copy_mark(id: &ResourceId) -> String {
    format!("{}/{}/{}/{}", id.group, id.kind, id.namespace.as_deref().unwrap_or_default(), id.name)
}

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
        metadata["uid"] = live.uid.as_str().into();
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
pub fn inheritance(owner: Owner<'_>, live: &Observed, whole: &Value, content: Digest) -> [Value; 2] {
    let mut marks = marked(owner, &live.id, json!({}), Some(content), Some(live))["metadata"].take();
    marks["annotations"][ADOPTED] = Value::Null;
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
            && (INSTALLERS.iter().any(|tool| manager.starts_with(tool)) || kubefed::copy::is_control_plane(manager))
    };
    let others =
        whole["metadata"]["managedFields"].as_array().into_iter().flatten().filter(|entry| !is_installer(entry));
    // With no entry at all, the next apply would hand every field to "before-first-apply".
    let fields = json!({"f:metadata": {"f:name": {}}});
    let placeholder = json!({"manager": "fleetsync-adoption", "operation": "Update", "apiVersion": whole["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": fields});
    others.cloned().chain([placeholder]).collect()
}

/// A namespace made for a `FederatedObject`. It has no owner, so it is never deleted, and a
/// `ClusterFederatedObject` that lists it later can take it.
pub fn implicit_namespace(hub: &HubId, name: &str) -> Value {
    let id = ResourceId::new("", "Namespace", None, name);
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {HUB_LABEL: hub.as_str()}, "annotations": {COPY: copy_mark(&id)}},
    })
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
    let annotations = json!({OWNERS: null, COPY: null, CONTENT: null, ADOPTED: null});
    json!({"metadata": {"uid": live.uid, "resourceVersion": live.resource_version, "labels": {HUB_LABEL: null}, "annotations": annotations}})
}

pub(crate) fn any_in(metadata: &Value) -> bool {
    ["labels", "annotations"]
        .iter()
        .filter_map(|field| metadata[field].as_object())
        .flat_map(Map::keys)
        .any(|key| is_mark(key))
}

/// Removes our marks, and `labels` or `annotations` if nothing else is in it.
pub(crate) fn strip(metadata: &mut Map<String, Value>) {
    for field in ["labels", "annotations"] {
        if let Some(Value::Object(mut entries)) = metadata.remove(field) {
            entries.retain(|key, _| !is_mark(key));
            if !entries.is_empty() {
                metadata.insert(field.into(), entries.into());
            }
        }
    }
}
