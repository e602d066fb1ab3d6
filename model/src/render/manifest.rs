//! Checks one manifest and reduces it to what its author meant to send.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{assigned, limits};
use crate::{
    copy::marks,
    identity::{Digest, ResourceId, split_api_version},
    kinds,
    kubefed::api::Operation,
    packed::Packed,
};

pub const WAVE: &str = "fleetsync.dev/wave";

/// A resource as it should be on a member, without our marks.
#[derive(Debug)]
pub struct Resource {
    pub id: ResourceId,
    pub version: String,
    pub body: Packed,
    /// Whether it gives `spec.replicas`, which every pass asks.
    pub has_replicas: bool,
    pub digest: Digest,
    pub wave: i32,
    pub bytes: usize,
    /// KubeFed's, which apply after the live fields have been retained.
    pub overrides: Vec<Operation>,
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Resource {
    /// `confined_to` is the only namespace that the resource may be in, if there is such a limit.
    pub fn new(mut body: Value, confined_to: Option<&str>) -> Result<Self, String> {
        let bytes = limits::measure(&body)?;
        let (id, version) = identify(&body, confined_to)?;
        assigned::strip(&id, &mut body)?;
        if let Some(Value::Object(metadata)) = body.get_mut("metadata") {
            metadata.remove("namespace");
            metadata.extend(id.namespace.as_deref().map(|namespace| ("namespace".into(), json!(namespace))));
            for field in ["labels", "annotations"] {
                if metadata.get(field).is_some_and(|entries| !entries.is_object() && !entries.is_null()) {
                    return Err(format!("metadata.{field} must be a map"));
                }
            }
            marks::strip(metadata);
        }
        let wave = wave_of(&body).ok_or_else(|| format!("the annotation {WAVE} must be a whole number in quotes"))?;
        let digest = Digest::of(&as_stored(&id, body.clone()));
        let has_replicas = !body["spec"]["replicas"].is_null();
        Ok(Self { id, version, body: (&body).into(), has_replicas, digest, wave, bytes, overrides: Vec::new() })
    }

    /// The same resource with another identity or body.
    pub fn moved(&self, id: ResourceId, body: Value) -> Self {
        Self {
            digest: Digest::of(&as_stored(&id, body.clone())),
            id,
            has_replicas: !body["spec"]["replicas"].is_null(),
            body: (&body).into(),
            version: self.version.clone(),
            overrides: self.overrides.clone(),
            ..*self
        }
    }

    /// Whether this is the CRD that serves `other`'s kind at its version.
    pub fn defines(&self, other: &Self) -> bool {
        if self.id.group_kind() != ("apiextensions.k8s.io", "CustomResourceDefinition") {
            return false;
        }
        let spec = self.body.unpack()["spec"].take();
        let mut versions = spec["versions"].as_array().into_iter().flatten();
        spec["group"] == *other.id.group
            && spec["names"]["kind"] == *other.id.kind
            && versions.any(|version| version["name"] == other.version && version["served"] == true)
    }

    /// The body to apply. A Secret's `stringData` is folded into `data`: the server would do the
    /// same, but then neither drift nor a dropped key could be seen.
    pub fn stored_form(&self) -> Value {
        as_stored(&self.id, self.body.unpack())
    }
}

/// `None` if the annotation is there and is not a number.
pub fn wave_of(resource: &Value) -> Option<i32> {
    match &resource["metadata"]["annotations"][WAVE] {
        Value::Null => Some(0),
        wave => wave.as_str()?.parse().ok(),
    }
}

fn as_stored(id: &ResourceId, mut body: Value) -> Value {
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
    body
}

/// `None` if a value is not text, which is left for the member to refuse.
fn encode_all(string_data: &Value) -> Option<Map<String, Value>> {
    let entries = string_data.as_object()?.iter();
    entries.map(|(key, text)| Some((key.clone(), BASE64_STANDARD.encode(text.as_str()?).into()))).collect()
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

pub fn is_dns_label(text: &str) -> bool {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63 && text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || c == '-')
}
