//! Checks one manifest and reduces it to what its author meant to send.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{assigned, duplicates::merge_repeated, limits};
use crate::{
    extension::Extension,
    hook::{self, Hook},
    identity::{Digest, ResourceId, is_dns_label, split_api_version},
    interned::Text,
    kinds, marks,
    packed::Packed,
    pointer,
};

pub const WAVE: &str = "fleetsync.dev/wave";

/// A resource as it should be on a member, without our marks.
#[derive(Clone, Debug)]
pub struct Resource {
    pub id: ResourceId,
    pub version: String,
    /// It may lack the namespace, so that most are just the text in the spec, and share its memory.
    pub(crate) body: Packed,
    /// Whether it gives `spec.replicas`, which every pass asks.
    pub has_replicas: bool,
    /// Whether that count is a share which has to arrive, even where the member is otherwise left to set it.
    pub is_moving: bool,
    pub digest: Digest,
    pub wave: i32,
    pub bytes: usize,
    pub origin: Origin,
    /// CHART@VERSION, if it is from that chart's `crds/`.
    pub definition_of: Option<Text>,
    pub dialect: Extension,
    /// The parts of `body` that the hub has added to a selected resource. They count for the digest, as they did in
    /// every release, and are sent only to a copy that has them already.
    pub hub_additions: Box<[HubAddition]>,
    pub notes: Option<Box<ManifestNotes>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    /// It is in the spec, or selected.
    #[default]
    Manifest,
    Chart,
    /// The chart has had a Secret's values, and may have put them anywhere.
    ChartWithSecrets,
}

/// A field that no user has set, by its JSON Pointer.
#[derive(Clone, Debug, PartialEq)]
pub struct HubAddition {
    pub path: String,
    pub value: Value,
}

/// What few resources have, noted once so that no pass has to unpack the body for it.
#[derive(Clone, Debug)]
pub struct ManifestNotes {
    empty_ca_bundles: Vec<String>,
    repeats: Vec<String>,
    hook: Option<Hook>,
    release: Option<String>,
}

impl ManifestNotes {
    fn of(id: &ResourceId, body: &Value, repeats: Vec<String>) -> Option<Box<Self>> {
        let holders = match id.group_kind() {
            ("admissionregistration.k8s.io", _) => (0..body["webhooks"].as_array().map_or(0, Vec::len))
                .map(|index| format!("/webhooks/{index}/clientConfig"))
                .collect(),
            ("apiregistration.k8s.io", "APIService") => vec!["/spec".into()],
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                vec!["/spec/conversion/webhook/clientConfig".into()]
            }
            _ => Vec::new(),
        };
        // "Cg==" is a newline, which Kubebuilder's scaffolding puts there.
        let is_empty = |path: &String| {
            body.pointer(path).is_some_and(|bundle| bundle.is_null() || bundle == "" || bundle == "Cg==")
        };
        let empty_ca_bundles: Vec<_> =
            holders.iter().map(|holder| format!("{holder}/caBundle")).filter(is_empty).collect();
        let (hook, release) = (Hook::read(body), body["metadata"]["annotations"][hook::RELEASE_NAME].as_str());
        (empty_ca_bundles.len() + repeats.len() > 0 || hook.is_some() || release.is_some())
            .then(|| Self { empty_ca_bundles, repeats, hook, release: release.map(Into::into) }.into())
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        (self.digest, self.origin, &self.definition_of) == (other.digest, other.origin, &other.definition_of)
            && self.hub_additions == other.hub_additions
    }
}

impl Resource {
    /// `confined_to` is the only namespace that the resource may be in, if there is such a limit.
    pub fn new(mut body: Value, confined_to: Option<&str>) -> Result<Self, String> {
        let bytes = limits::measure(&body)?;
        let (id, version) = identify(&body, confined_to)?;
        assigned::strip(&id, &mut body)?;
        if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
            if metadata.get("namespace").is_some_and(|written| *written != json!(id.namespace) || written.is_null()) {
                metadata.remove("namespace");
            }
            for field in ["labels", "annotations"] {
                if metadata.get(field).is_some_and(|entries| !entries.is_object() && !entries.is_null()) {
                    return Err(format!("metadata.{field} must be a map"));
                }
            }
            marks::strip(metadata);
        }
        let wave = wave_of(&body).ok_or_else(|| format!("the annotation {WAVE} must be a whole number in quotes"))?;
        Ok(Self { wave, bytes, ..Self::unchecked(id, version, body) })
    }

    fn unchecked(id: ResourceId, version: String, body: Value) -> Self {
        let (packed, has_replicas) = ((&body).into(), !body["spec"]["replicas"].is_null());
        let (stored, repeats) = as_stored(&id, in_namespace(&id, body));
        Self {
            notes: ManifestNotes::of(&id, &stored, repeats),
            digest: Digest::of(&stored),
            id,
            version,
            body: packed,
            has_replicas,
            is_moving: false,
            wave: 0,
            bytes: 0,
            origin: Origin::default(),
            definition_of: None,
            dialect: Extension::default(),
            hub_additions: Box::default(),
        }
    }

    pub fn body(&self) -> Value {
        in_namespace(&self.id, self.body.unpack())
    }

    pub(super) fn sharing_text_with(self, manifest: &Packed) -> Self {
        if self.body == *manifest { Self { body: manifest.clone(), ..self } } else { self }
    }

    /// The same resource with another identity or body.
    pub fn moved(&self, id: ResourceId, body: Value) -> Self {
        let moved = Self {
            is_moving: self.is_moving,
            wave: self.wave,
            bytes: self.bytes,
            origin: self.origin,
            definition_of: self.definition_of.clone(),
            dialect: self.dialect.clone(),
            ..Self::unchecked(id, self.version.clone(), body)
        };
        moved.with_hub_additions(&self.hub_additions)
    }

    pub fn annotated(&self, key: &str, value: &str) -> Self {
        let mut body = self.body();
        body["metadata"]["annotations"][key] = value.into();
        self.moved(self.id.clone(), body)
    }

    pub fn hook(&self) -> Option<&Hook> {
        self.notes.as_ref()?.hook.as_ref()
    }

    /// Whether it belongs to that release, as a hook or otherwise.
    pub fn is_part_of(&self, release: &str) -> bool {
        match self.hook() {
            Some(hook) => hook.release == release,
            None if release == hook::WHOLE_OBJECT => true,
            None => self.notes.as_ref().is_some_and(|notes| notes.release.as_deref() == Some(release)),
        }
    }

    /// Whether any of its fields, or what a member says of them, may be a Secret's value.
    pub fn may_hold_secrets(&self) -> bool {
        self.origin == Origin::ChartWithSecrets
    }

    /// Takes those of `additions` that the body has unchanged. One that has been overridden is the user's.
    pub fn with_hub_additions<'a>(self, additions: impl IntoIterator<Item = &'a HubAddition>) -> Self {
        let body = std::cell::LazyCell::new(|| self.body());
        let unchanged = additions.into_iter().filter(|added| body.pointer(&added.path) == Some(&added.value));
        let hub_additions = unchanged.cloned().collect();
        drop(body);
        Self { hub_additions, ..self }
    }

    /// An empty `caBundle` is a place for a CA injector to fill.
    pub fn empty_ca_bundles(&self) -> impl Iterator<Item = String> {
        self.notes.iter().flat_map(|notes| notes.empty_ca_bundles.iter().cloned())
    }

    /// The list entries that the manifest gives twice, in words.
    pub fn repeats(&self) -> &[String] {
        self.notes.as_ref().map_or(&[], |notes| &notes.repeats)
    }

    /// Whether this is the CRD that serves `other`'s kind at its version.
    pub fn defines(&self, other: &Self) -> bool {
        if self.id.group_kind() != ("apiextensions.k8s.io", "CustomResourceDefinition") {
            return false;
        }
        let spec = self.body()["spec"].take();
        let mut versions = spec["versions"].as_array().into_iter().flatten();
        spec["group"] == *other.id.group
            && spec["names"]["kind"] == *other.id.kind
            && versions.any(|version| version["name"] == other.version && version["served"] == true)
    }

    /// What the user wrote: the body without the hub's additions.
    pub fn manifest(&self) -> Value {
        self.manifest_with(|_, _| false)
    }

    fn manifest_with(&self, keeps: impl Fn(&Value, &str) -> bool) -> Value {
        let mut body = self.body();
        let unwanted: Vec<_> = self.hub_additions.iter().filter(|added| !keeps(&body, &added.path)).collect();
        // Backwards, so that removing a list item moves none that is still to go.
        unwanted.iter().rev().for_each(|added| pointer::remove(&mut body, &added.path));
        body
    }

    /// The same without repeated entries, as a member gets it.
    pub fn printable(&self) -> Value {
        let mut body = self.manifest();
        merge_repeated(&self.id, &mut body);
        body
    }

    /// The body to apply to a member that has no copy.
    pub fn stored_form(&self) -> Value {
        self.stored_form_with(|_, _| false)
    }

    /// The same, with those of the hub's additions that it `keeps`, given the whole body and their path.
    pub fn stored_form_with(&self, keeps: impl Fn(&Value, &str) -> bool) -> Value {
        as_stored(&self.id, self.manifest_with(keeps)).0
    }
}

fn in_namespace(id: &ResourceId, mut body: Value) -> Value {
    if let Some((Value::Object(metadata), namespace)) = body.get_mut("metadata").zip(id.namespace.as_deref()) {
        metadata.entry("namespace").or_insert(namespace.into());
    }
    body
}

/// `None` if the annotation is there and is not a number.
pub fn wave_of(resource: &Value) -> Option<i32> {
    match &resource["metadata"]["annotations"][WAVE] {
        Value::Null => Some(0),
        wave => wave.as_str()?.parse().ok(),
    }
}

/// Also returns the repeated entries that it has merged. A Secret's `stringData` is folded into `data`:
/// the server would do the same, but then neither drift nor a dropped key could be seen.
fn as_stored(id: &ResourceId, mut body: Value) -> (Value, Vec<String>) {
    if id.is_secret()
        && let Value::Object(fields) = &mut body
        && fields.get("data").is_none_or(|data| data.is_object() || data.is_null())
        && let Some(encoded) = fields.get("stringData").and_then(encode_all)
    {
        fields.remove("stringData");
        for (key, value) in encoded {
            body["data"][key] = value;
        }
    }
    let repeats = merge_repeated(id, &mut body);
    (body, repeats)
}

/// `None` if a value is not text, which is left for the member to refuse.
fn encode_all(string_data: &Value) -> Option<Map<String, Value>> {
    let entries = string_data.as_object()?.iter();
    // The server reads a null as empty text.
    let encode = |text: &Value| Some(BASE64_STANDARD.encode(if text.is_null() { "" } else { text.as_str()? }));
    entries.map(|(key, text)| Some((key.clone(), encode(text)?.into()))).collect()
}

pub fn identify(body: &Value, confined_to: Option<&str>) -> Result<(ResourceId, String), String> {
    let text = |pointer: &str| body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
    let (group, version) = split_api_version(text("/apiVersion").ok_or("apiVersion is missing")?);
    if !is_dns_label(version) || !(group.is_empty() || group.split('.').all(is_dns_label)) {
        return Err("apiVersion must look like v1 or apps/v1".into());
    }
    let kind = text("/kind").ok_or("kind is missing")?;
    if !is_dns_label(&kind.to_ascii_lowercase()) {
        return Err("kind must be a word such as Deployment".into());
    }
    if (group, kind) == ("", "List") {
        return Err("a List is not a resource: put its items straight into manifests".into());
    }
    let name = text("/metadata/name").ok_or("metadata.name is missing")?;
    if name.len() > 253 || matches!(name, "." | "..") || name.contains(|c: char| c == '/' || c == '%' || c.is_control())
    {
        return Err("metadata.name must be at most 253 bytes, without '/' or '%'".into());
    }
    let written = text("/metadata/namespace");
    let written_as_text = matches!(body["metadata"]["namespace"], Value::Null | Value::String(_));
    if !written_as_text || !written.is_none_or(is_dns_label) {
        return Err("metadata.namespace is not a valid namespace name".into());
    }
    let namespace = match (kinds::is_known_cluster_scoped(group, kind), confined_to) {
        // Charts often give these a namespace, which kubectl ignores too.
        (true, None) => None,
        (true, Some(_)) => return Err(format!("kind {kind} is cluster-scoped: use a ClusterFederatedObject")),
        (false, Some(own)) if written.is_some_and(|written| written != own) => {
            return Err(format!(
                "metadata.namespace must be {own} or absent; a ClusterFederatedObject can reach other namespaces"
            ));
        }
        (false, _) => written.or(confined_to),
    };
    Ok((ResourceId::new(group, kind, namespace, name), version.to_owned()))
}
