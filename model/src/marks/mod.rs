//! The label and annotations that make a copy ours. They are stored data: never change their form.

pub mod kubefed;
mod serial;

use std::sync::Arc;

use serde_json::{Map, Value, json};

pub use serial::Serial;

use crate::{
    identity::{Digest, HubId, ObjectId, ResourceId},
    interned::Text,
};

pub const HUB_LABEL: &str = "fleetsync.dev/hub";
/// The federated objects that own the copy, separated by commas. The first decides its content.
pub(crate) const OWNERS: &str = "fleetsync.dev/owners";
/// The copy itself. Controllers copy labels and annotations onto other resources.
pub(crate) const COPY: &str = "fleetsync.dev/copy";
/// The digest of the content that was last applied.
pub(crate) const CONTENT: &str = "fleetsync.dev/content";

/// The [`Serial`] of the object that wrote this content.
pub(crate) const SERIAL: &str = "fleetsync.dev/serial";

/// Present on a resource that existed before fleetsync took it over.
pub(crate) const ADOPTED: &str = "fleetsync.dev/adopted";

/// On what is from a chart's `crds/`: the chart and the version that this content came with, as CHART@VERSION.
pub(crate) const CHART: &str = "fleetsync.dev/chart";

/// On a copy whose content may hold a Secret's value, so that it stays hidden when the chart no longer takes one.
pub(crate) const SENSITIVE: &str = "fleetsync.dev/sensitive";

/// A user's own annotation: the copy is never deleted.
pub const KEEP: &str = "fleetsync.dev/keep";

fn is_mark(key: &str) -> bool {
    [HUB_LABEL, OWNERS, COPY, CONTENT, SERIAL, ADOPTED, CHART, SENSITIVE].contains(&key)
}

/// Who acts: one federated object of one hub.
#[derive(Clone, Copy, Debug)]
pub struct Owner<'a> {
    pub hub: &'a HubId,
    pub object: &'a ObjectId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    pub(crate) hub: Option<Text>,
    pub owners: Box<[Arc<str>]>,
    pub content: Option<Digest>,
    pub serial: Serial,
    /// It has a digest, in a form that another release has written.
    pub has_unknown_digest: bool,
    pub adopted: bool,
    pub chart: Option<Text>,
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
            serial: annotations[SERIAL].as_str().and_then(Serial::parse).unwrap_or_default(),
            has_unknown_digest: content == Some(None),
            adopted: !annotations[ADOPTED].is_null(),
            chart: annotations[CHART].as_str().map(Into::into),
        }
    }

    /// Whether its content came with a later version of the same chart.
    pub fn is_newer_than(&self, chart: &str) -> bool {
        let parse = |mark: &str| {
            let (name, version) = mark.split_once('@')?;
            let numbers = version.trim_start_matches('v').split(['-', '+']).next()?.split('.');
            Some((name.to_owned(), numbers.map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?))
        };
        self.chart
            .as_deref()
            .and_then(parse)
            .zip(parse(chart))
            .is_some_and(|(live, wanted)| live.0 == wanted.0 && live.1 > wanted.1)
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

pub(crate) fn copy_mark(id: &ResourceId) -> String {
    [&*id.group, &id.kind, id.namespace.as_deref().unwrap_or_default(), &id.name].join("/")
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
