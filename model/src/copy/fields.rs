//! Sees drift in `managedFields`.
//!
//! Whoever changes or removes a field takes it out of our field manager's set. Defaulting,
//! normalising and mutating webhooks do not, so they never look like drift, as they would to a
//! comparison of values.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::ignore;
use crate::{
    api::FIELD_MANAGER,
    managed_fields::{self, FieldSet, field, is_within, item_keys},
    marks, pointer,
    render::Resource,
};

pub(super) fn is_our_entry(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply"
}

pub(super) fn our_fields(live: &Value) -> Option<&FieldSet> {
    managed_fields::fields_of(managed_fields::entries(live).find(|entry| is_our_entry(entry))?)
}

/// The part of `live` that we own, without marks. It equals the manifest unless the server changed something.
pub(super) fn extract(live: &Value) -> Value {
    json!(owned(live))
}

/// The same, borrowed from `live`. Every copy is digested after a restart, and that needs no tree of its own.
pub(super) fn owned(live: &Value) -> impl Serialize {
    let mut fields = BTreeMap::from_iter(our_fields(live).into_iter().flat_map(|set| owned_fields(live, set)));
    let mut metadata = match json!(fields.get("metadata")) {
        Value::Object(metadata) => metadata,
        _ => Map::new(),
    };
    marks::strip(&mut metadata);
    for field in ["name", "namespace"] {
        metadata.extend(live["metadata"].get(field).map(|value| (field.to_owned(), value.clone())));
    }
    fields.insert("metadata", Part::Whole(metadata.into()));
    fields.extend(["apiVersion", "kind"].map(|field| (field, Part::Whole(live[field].clone()))));
    fields
}

enum Part<'a> {
    /// As much of the value as the set has.
    Within(&'a Value, &'a FieldSet),
    Whole(Value),
}

fn owned_fields<'a>(live: &'a Value, set: &'a FieldSet) -> impl Iterator<Item = (&'a str, Part<'a>)> {
    let fields = set.iter().filter_map(|(name, set)| name.strip_prefix("f:").zip(set.as_object()));
    // The server leaves out `false`, 0 and "". Such a field gives a null here, so that losing it shows.
    fields.map(|(key, set)| (key, Part::Within(&live[key], set)))
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Within(live, set) if set.is_empty() => live.serialize(serializer),
            Self::Within(live @ (Value::Object(_) | Value::Null), set) => {
                serializer.collect_map(owned_fields(live, set))
            }
            Self::Within(Value::Array(items), set) => {
                let keys = item_keys(set);
                let owned =
                    |item| keys.iter().find(|(key, _)| is_within(key, item)).map(|(_, set)| Part::Within(item, set));
                serializer.collect_seq(items.iter().filter_map(owned))
            }
            Self::Within(scalar, _) => scalar.serialize(serializer),
            Self::Whole(ref value) => value.serialize(serializer),
        }
    }
}

/// Whether a copy has lost a field that we applied. Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Drift {
    None,
    /// We do not own an empty list or a null. Some of those have no owner at all, so only a dry run can tell.
    Possible,
    Certain,
}

/// How `live` stands, given that `wanted` is what we last applied.
pub fn drift(wanted: &Resource, ignored: &[String], live: &Value) -> Drift {
    let mut body = ignore::body(wanted, ignored, Some(live));
    forget(&mut body, ignored);
    drift_at(&body, live, our_fields(live))
}

/// Settles a [`Drift::Possible`]: whether the dry run that gave `applied` changed or regained any field of ours.
pub fn would_repair(ignored: &[String], live: &Value, applied: &Value) -> bool {
    let [mut before, mut after] = [live, applied].map(extract);
    forget(&mut before, ignored);
    forget(&mut after, ignored);
    before != after
}

/// Takes out the `ignored` fields, and the identity, which is in nobody's field set.
fn forget(body: &mut Value, ignored: &[String]) {
    let identity = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];
    for path in ignored.iter().map(String::as_str).chain(identity) {
        match path.rsplit_once('/').and_then(|(parent, _)| body.pointer(parent)) {
            // The other items keep their places.
            Some(Value::Array(_)) => _ = body.pointer_mut(path).map(Value::take),
            _ => pointer::remove(body, path),
        }
    }
    if body["metadata"] == json!({}) {
        pointer::remove(body, "/metadata");
    }
}

fn drift_at(wanted: &Value, live: &Value, set: Option<&FieldSet>) -> Drift {
    let worst = |parts: &mut dyn Iterator<Item = Drift>| parts.max().unwrap_or(Drift::None);
    match (wanted, set) {
        (Value::Null, None) => Drift::Possible,
        (Value::Array(items), None) if items.iter().all(Value::is_null) => Drift::Possible,
        (Value::Object(fields), None) => {
            worst(&mut fields.iter().map(|(key, value)| drift_at(value, &live[key], None))).max(Drift::Possible)
        }
        (_, None) => Drift::Certain,
        // Either we own the map as a whole, or we have lost every field in it.
        (Value::Object(_), Some(set)) if set.is_empty() && is_within(wanted, live) && !has_nulls(wanted) => Drift::None,
        (Value::Object(_), Some(set)) if set.is_empty() && is_within(wanted, live) => Drift::Possible,
        (Value::Object(fields), Some(set)) => {
            worst(&mut fields.iter().map(|(key, value)| drift_at(value, &live[key], field(set, key))))
        }
        (Value::Array(items), Some(set)) if !set.is_empty() => {
            let keys = item_keys(set);
            let live_item = |key| live.as_array()?.iter().find(|item| is_within(key, item));
            worst(&mut items.iter().filter(|item| !item.is_null()).map(|item| {
                let named = keys.iter().filter(|(key, _)| could_name(key, item));
                named
                    .filter_map(|(key, set)| Some(drift_at(item, live_item(key)?, Some(set))))
                    .min()
                    .unwrap_or(Drift::Certain)
            }))
        }
        (_, Some(_)) => Drift::None,
    }
}

fn has_nulls(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|fields| fields.values().any(has_nulls))
}

/// The other field manager that owns the field of `live` at `tokens`.
pub(super) fn rival<'a>(live: &'a Value, tokens: &[String]) -> Option<&'a str> {
    managed_fields::owners(live, tokens).find(|entry| entry["manager"] != FIELD_MANAGER)?["manager"].as_str()
}

/// A manifest may leave a key field, such as a port's protocol, to its default.
fn could_name(key: &Value, item: &Value) -> bool {
    match key {
        Value::Object(fields) => fields.iter().all(|(name, value)| item.get(name).is_none_or(|given| given == value)),
        _ => key == item,
    }
}
