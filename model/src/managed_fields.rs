//! Reads `metadata.managedFields`, where the API server records which client has set each field.
//!
//! Whoever changes or removes a field takes it out of the others' sets. What a mutating webhook or
//! an admission plugin adds is in nobody's set.

use serde_json::{Map, Value};

/// A tree of fields. An empty one stands for the whole value at its place.
pub type FieldSet = Map<String, Value>;

pub fn entries(resource: &Value) -> impl Iterator<Item = &Value> + Clone {
    resource["metadata"]["managedFields"].as_array().into_iter().flatten()
}

/// `None` if the entry holds no field.
pub fn fields_of(entry: &Value) -> Option<&FieldSet> {
    entry["fieldsV1"].as_object().filter(|set| !set.is_empty())
}

pub fn field<'a>(set: &'a FieldSet, key: &str) -> Option<&'a FieldSet> {
    set.get(&format!("f:{key}"))?.as_object()
}

/// A list's items are named by their key fields (`k:`) or by their value (`v:`).
fn item_key(name: &str) -> Option<Value> {
    serde_json::from_str(name.strip_prefix("k:").or(name.strip_prefix("v:"))?).ok()
}

pub fn item_keys(set: &FieldSet) -> Vec<(Value, &FieldSet)> {
    set.iter().filter_map(|(name, set)| Some((item_key(name)?, set.as_object()?))).collect()
}

/// Whether `whole` has every field that `part` gives, as a list item has its key.
pub fn is_within(part: &Value, whole: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, value)| is_within(value, &whole[key])),
        _ => part == whole,
    }
}

/// The name in `set` of what `token`, a step of a JSON Pointer, leads to from `value`, and the value there.
pub fn step<'a>(set: &FieldSet, value: &'a Value, token: &str) -> Option<(String, &'a Value)> {
    let Value::Array(items) = value else { return Some((format!("f:{token}"), &value[token])) };
    let item = items.get(token.parse::<usize>().ok()?)?;
    Some((set.keys().find(|name| item_key(name).is_some_and(|key| is_within(&key, item)))?.clone(), item))
}

/// Whether `set` has the field of `value` at `tokens`, or something in it.
pub fn owns(set: &FieldSet, value: &Value, tokens: &[String]) -> bool {
    let ([token, rest @ ..], false) = (tokens, set.is_empty()) else { return true };
    step(set, value, token).is_some_and(|(name, inner)| {
        set.get(&name).and_then(Value::as_object).is_some_and(|set| owns(set, inner, rest))
    })
}

pub fn owners<'a>(resource: &'a Value, tokens: &[String]) -> impl Iterator<Item = &'a Value> {
    entries(resource).filter(|entry| fields_of(entry).is_some_and(|set| owns(set, resource, tokens)))
}

/// Whether `set` has that very field, and not just a map around it.
pub fn lists(set: &FieldSet, value: &Value, tokens: &[String]) -> bool {
    let [token, rest @ ..] = tokens else { return true };
    step(set, value, token).is_some_and(|(name, inner)| {
        set.get(&name).and_then(Value::as_object).is_some_and(|set| lists(set, inner, rest))
    })
}
