//! Sees drift in `managedFields`.
//!
//! Whoever changes or removes a field takes it out of our field manager's set. Defaulting,
//! normalising and mutating webhooks do not, so they never look like drift, as they would to a
//! comparison of values.

use serde_json::{Map, Value, json};

use super::marks;
use crate::{api::FIELD_MANAGER, render::Resource};

type FieldSet = Map<String, Value>;

fn our_fields(live: &Value) -> Option<&FieldSet> {
    let mut entries = live["metadata"]["managedFields"].as_array()?.iter();
    entries.find(|entry| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply")?["fieldsV1"].as_object()
}

/// The part of `live` that we own, without marks. It equals the manifest unless the server changed something.
pub(super) fn extract(live: &Value) -> Value {
    let mut owned =
        our_fields(live).filter(|set| !set.is_empty()).map_or_else(|| json!({}), |set| owned_part(live, set));
    if !owned["metadata"].is_object() {
        owned["metadata"] = json!({});
    }
    owned["apiVersion"] = live["apiVersion"].clone();
    owned["kind"] = live["kind"].clone();
    if let Value::Object(metadata) = &mut owned["metadata"] {
        marks::strip(metadata);
        for field in ["name", "namespace"] {
            metadata.extend(live["metadata"].get(field).map(|value| (field.to_owned(), value.clone())));
        }
    }
    owned
}

fn owned_part(live: &Value, set: &FieldSet) -> Value {
    match live {
        _ if set.is_empty() => live.clone(),
        Value::Object(fields) => {
            fields.iter().filter_map(|(key, value)| Some((key.clone(), owned_part(value, field(set, key)?)))).collect()
        }
        Value::Array(items) => {
            let keys = item_keys(set);
            let owned = |item| keys.iter().find(|(key, _)| names(key, item)).map(|(_, set)| owned_part(item, set));
            items.iter().filter_map(owned).collect()
        }
        scalar => scalar.clone(),
    }
}

/// Whether every field of `wanted` is still ours in `live`, given that `wanted` is what we last
/// applied. In doubt it says no, which costs one apply that changes nothing.
pub fn still_holds(wanted: &Resource, ignored: &[String], live: &Value) -> bool {
    let mut body = wanted.stored_form();
    for path in ignored {
        body.pointer_mut(path).map(Value::take);
    }
    // Identity is in nobody's field set.
    if let Value::Object(fields) = &mut body {
        fields.retain(|key, _| key != "apiVersion" && key != "kind");
    }
    if let Value::Object(metadata) = &mut body["metadata"] {
        metadata.retain(|key, _| key != "name" && key != "namespace");
    }
    holds(&body, live, our_fields(live).filter(|set| !set.is_empty()))
}

fn holds(wanted: &Value, live: &Value, set: Option<&FieldSet>) -> bool {
    match (wanted, set) {
        (Value::Null, _) => true,
        (Value::Array(items), None) => items.is_empty() && live.as_array().is_none_or(Vec::is_empty),
        (_, None) => false,
        // Either we own the map as a whole, or we have lost every field in it.
        (Value::Object(_), Some(set)) if set.is_empty() => is_within(wanted, live),
        (Value::Object(fields), Some(set)) => {
            fields.iter().all(|(key, value)| holds(value, &live[key], field(set, key)))
        }
        (Value::Array(items), Some(set)) if !set.is_empty() => {
            let keys = item_keys(set);
            let live_item = |key| live.as_array().and_then(|items| items.iter().find(|item| names(key, item)));
            items.iter().all(|item| {
                item.is_null()
                    || keys.iter().any(|(key, set)| {
                        could_name(key, item) && live_item(key).is_some_and(|live| holds(item, live, Some(set)))
                    })
            })
        }
        (_, Some(_)) => true,
    }
}

/// The other field manager that owns the field of `live` at `tokens`.
pub(super) fn rival<'a>(live: &'a Value, tokens: &[String]) -> Option<&'a str> {
    fn owns(set: &FieldSet, live: &Value, tokens: &[String]) -> bool {
        let [token, rest @ ..] = tokens else { return true };
        match token.parse::<usize>().ok().and_then(|index| live.get(index)) {
            _ if set.is_empty() => true,
            Some(item) => item_keys(set).iter().any(|(key, set)| names(key, item) && owns(set, item, rest)),
            None => field(set, token).is_some_and(|set| owns(set, &live[token], rest)),
        }
    }
    let mut others =
        live["metadata"]["managedFields"].as_array()?.iter().filter(|entry| entry["manager"] != FIELD_MANAGER);
    others.find(|entry| entry["fieldsV1"].as_object().is_some_and(|set| !set.is_empty() && owns(set, live, tokens)))?["manager"].as_str()
}

fn is_within(wanted: &Value, live: &Value) -> bool {
    match wanted {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, value)| is_within(value, &live[key])),
        _ => wanted == live,
    }
}

fn field<'a>(set: &'a FieldSet, key: &str) -> Option<&'a FieldSet> {
    set.get(&format!("f:{key}"))?.as_object()
}

/// A list's items are named by their key fields (`k:`) or by their value (`v:`).
fn item_keys(set: &FieldSet) -> Vec<(Value, &FieldSet)> {
    let key = |name: &str| serde_json::from_str(name.strip_prefix("k:").or(name.strip_prefix("v:"))?).ok();
    set.iter().filter_map(|(name, set)| Some((key(name)?, set.as_object()?))).collect()
}

fn names(key: &Value, item: &Value) -> bool {
    is_within(key, item)
}

/// A manifest may leave a key field, such as a port's protocol, to its default.
fn could_name(key: &Value, item: &Value) -> bool {
    match key {
        Value::Object(fields) => fields.iter().all(|(name, value)| item.get(name).is_none_or(|given| given == value)),
        _ => key == item,
    }
}
