//! Field-by-field differences between two forms of a resource, fit to be shown.

use serde_json::Value;

use super::fields;
use crate::{failure::one_line, identity::ResourceId, marks, pointer};

const MAX_VALUE_BYTES: usize = 128;
const MAX_PATH_BYTES: usize = 256;
pub const CHART_PATH: &str = "/metadata/annotations/fleetsync.dev~1chart";
const MASK: &str = "(hidden)";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub resource: ResourceId,
    /// A JSON Pointer into the member's copy. `/` is the whole resource.
    pub path: String,
    /// As JSON; `None` where the field is absent.
    pub hub: Option<String>,
    pub member: Option<String>,
    /// The field manager that owns the member's value.
    pub manager: Option<String>,
}

impl Difference {
    pub fn hide_values(&mut self) {
        let values = [&mut self.hub, &mut self.member].into_iter().flatten();
        values.filter(|_| self.path != "/").for_each(|value| *value = MASK.into());
    }

    /// For a CRD that came with another version of its chart.
    pub fn of_chart(resource: &ResourceId, (hub, member): (Option<&str>, Option<&str>)) -> Self {
        let show = |version: Option<&str>| version.map(|version| one_line(version, MAX_VALUE_BYTES));
        Self {
            resource: resource.clone(),
            path: CHART_PATH.into(),
            hub: show(hub),
            member: show(member),
            manager: None,
        }
    }

    pub fn missing(resource: &ResourceId) -> Self {
        Self {
            resource: resource.clone(),
            path: "/".into(),
            hub: Some("(present)".into()),
            member: None,
            manager: None,
        }
    }
}

/// `applied` is what a dry run of our apply made of `live`. Both have been through the server's
/// defaults and webhooks, so only real changes show.
pub fn differences(id: &ResourceId, live: &Value, applied: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    walk(&mut Vec::new(), Some(&content(applied)), Some(&content(live)), &mut |tokens, hub, member| {
        let show = |value: Option<&Value>| {
            value.map(
                |value| if id.is_secret() { MASK.to_owned() } else { one_line(&value.to_string(), MAX_VALUE_BYTES) },
            )
        };
        let path = pointer::join(tokens);
        let manager = fields::rival(live, tokens).map(|manager| one_line(manager, MAX_VALUE_BYTES));
        found.push(Difference {
            resource: id.clone(),
            path: one_line(&path, MAX_PATH_BYTES),
            hub: show(hub),
            member: show(member),
            manager,
        });
    });
    found
}

/// Stands in for a dry run that the server refuses because a field cannot be changed.
pub fn overlay(live: &Value, body: &Value) -> Value {
    let mut applied = live.clone();
    json_patch::merge(&mut applied, body);
    applied
}

fn content(resource: &Value) -> Value {
    let mut content = resource.clone();
    if let Value::Object(fields) = &mut content {
        fields.remove("status");
    }
    if let Some(Value::Object(metadata)) = content.get_mut("metadata") {
        metadata.retain(|key, _| matches!(key.as_str(), "labels" | "annotations" | "finalizers"));
        marks::strip(metadata);
    }
    content
}

/// A null differs from an absent field, since a custom resource can hold one.
fn walk(
    tokens: &mut Vec<String>,
    hub: Option<&Value>,
    member: Option<&Value>,
    found: &mut impl FnMut(&[String], Option<&Value>, Option<&Value>),
) {
    let keys: std::collections::BTreeSet<_> =
        [hub, member].into_iter().flatten().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    let mut descend = |token: String, hub, member| {
        tokens.push(token);
        walk(tokens, hub, member, found);
        tokens.pop();
    };
    match (hub, member) {
        _ if hub == member => {}
        (Some(Value::Object(_)) | None, Some(Value::Object(_)) | None) if !keys.is_empty() => {
            for key in keys {
                descend(key.clone(), hub.and_then(|hub| hub.get(key)), member.and_then(|member| member.get(key)));
            }
        }
        (Some(Value::Array(ours)), Some(Value::Array(theirs))) if ours.len() == theirs.len() => {
            for (index, (hub, member)) in ours.iter().zip(theirs).enumerate() {
                descend(index.to_string(), Some(hub), Some(member));
            }
        }
        _ => found(tokens, hub, member),
    }
}
