//! Clears the way for a change that `kubectl apply` can make, and that server-side apply refuses.
//!
//! Both cures edit only the copy's `managedFields`. The apply that follows is an ordinary one.

use kube::core::{Status, response::StatusCause};
use serde_json::{Value, json};

use super::fields;
use crate::{api::FIELD_MANAGER, managed_fields, pointer, refusal};

#[derive(Debug, PartialEq)]
pub enum Remedy {
    /// Fields that the manifest does not give, and that rule it out, as a defaulted `rollingUpdate` rules out
    /// `Recreate`. Once they are ours alone, an apply removes them.
    TakeOver(Vec<Vec<String>>),
    /// `managedFields` name an earlier version of a custom kind, whose schema does not fit the resource any more.
    MigrateVersion,
}

/// Whether it is worth reading the copy for [`Remedy::find`].
pub fn may_be_remedied(refusal: &Status) -> bool {
    is_version_mismatch(refusal) || (refusal.code == 422 && !refusal::is_about_immutable_fields(refusal))
}

fn is_version_mismatch(refusal: &Status) -> bool {
    let wordings =
        ["not declared in schema", "invalid group/version", "failed to prune fields", "failed to convert merged"];
    refusal.code == 500 && !refusal::is_malformed(refusal) && wordings.iter().any(|text| refusal.message.contains(text))
}

impl Remedy {
    /// `refusal` is the server's answer to an apply of `body` over `live`.
    pub fn find(refusal: &Status, live: &Value, body: &Value) -> Option<Self> {
        if is_version_mismatch(refusal) {
            let is_stale = |entry: &Value| entry["apiVersion"] != body["apiVersion"];
            return managed_fields::entries(live).any(is_stale).then_some(Self::MigrateVersion);
        }
        let causes = refusal::causes(refusal).filter(|_| may_be_remedied(refusal));
        let blocking: Vec<_> = causes.flat_map(|cause| blocking_fields(cause, live, body)).collect();
        (!blocking.is_empty()).then_some(Self::TakeOver(blocking))
    }

    /// A merge patch that changes only this very version of `live`.
    pub fn patch(&self, live: &Value) -> Value {
        let mut entries: Vec<_> = managed_fields::entries(live).cloned().collect();
        match self {
            Self::MigrateVersion => {
                entries.iter_mut().for_each(|entry| entry["apiVersion"] = live["apiVersion"].clone())
            }
            Self::TakeOver(paths) => {
                let ours = entries.extract_if(.., |entry| fields::is_our_entry(entry)).next();
                let mut ours = ours.unwrap_or_else(|| {
                    json!({"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": {}})
                });
                for path in paths {
                    entries.iter_mut().for_each(|entry| disown(&mut entry["fieldsV1"], live, path));
                    own(&mut ours["fieldsV1"], live, path);
                }
                entries.push(ours);
            }
        }
        let metadata = &live["metadata"];
        json!({"metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"], "managedFields": entries}})
    }

    /// A merge patch that does what this remedy and an apply of `body` would, for a dry run.
    pub fn as_one_patch(&self, live: &Value, body: &Value) -> Value {
        let mut outcome = live.clone();
        if let Self::TakeOver(paths) = self {
            paths.iter().for_each(|path| pointer::remove(&mut outcome, &pointer::join(path)));
        }
        prune(&mut outcome, &fields::extract(live), body);
        json_patch::merge(&mut outcome, body);
        null_removed(&mut outcome, live);
        pointer::remove(&mut outcome, "/metadata/managedFields");
        outcome
    }
}

/// The server names either the field that is in the way, or the one of ours that cannot stand beside it.
fn blocking_fields(cause: &StatusCause, live: &Value, body: &Value) -> Vec<Vec<String>> {
    let named: Vec<_> =
        cause.field.split(['.', '[', ']']).filter(|token| !token.is_empty()).map(String::from).collect();
    let Some((_, parent)) = named.split_last().filter(|_| named[0] != "metadata") else { return Vec::new() };
    let (Some(Value::Object(theirs)), Some(ours)) =
        (live.pointer(&pointer::join(parent)), body.pointer(&pointer::join(parent)))
    else {
        return Vec::new();
    };
    // An index leads to the same item of both only while the member's list is in our order.
    if theirs.get("name").unwrap_or(&Value::Null) != &ours["name"] {
        return Vec::new();
    }
    let blocks = |(path, key, value): &(Vec<String>, &String, &Value)| {
        if *path == named {
            // Another's value that is merely out of range with ours is a conflict, which kubectl reports too.
            cause.reason == "FieldValueForbidden"
                || fields::rival(live, path).is_none()
                || cause.message.contains("only allowed")
        } else {
            cause.message.contains(&format!("when `{key}` is not empty"))
                || (cause.message.contains("more than 1") && value.is_object())
        }
    };
    let left_out = theirs.iter().filter(|(key, _)| ours[key].is_null());
    left_out
        .map(|(key, value)| ([parent, std::slice::from_ref(key)].concat(), key, value))
        .filter(blocks)
        .map(|(path, ..)| path)
        .collect()
}

fn own(set: &mut Value, value: &Value, path: &[String]) {
    let Value::Object(names) = set else { return };
    match (path, value) {
        ([token, rest @ ..], _) => {
            let by_name = || {
                let item = value.get(token.parse::<usize>().ok()?)?;
                Some((format!("k:{}", json!({"name": item["name"].as_str()?})), item))
            };
            if let Some((name, inner)) = managed_fields::step(names, value, token).or_else(by_name) {
                own(names.entry(name).or_insert(json!({})), inner, rest);
            }
        }
        ([], Value::Object(fields)) => {
            names.insert(".".into(), json!({}));
            fields
                .iter()
                .for_each(|(key, field)| own(names.entry(format!("f:{key}")).or_insert(json!({})), field, &[]));
        }
        ([], _) => {}
    }
}

fn disown(set: &mut Value, value: &Value, path: &[String]) {
    let (Value::Object(names), [token, rest @ ..]) = (set, path) else { return };
    let Some((name, inner)) = managed_fields::step(names, value, token) else { return };
    names.get_mut(&name).into_iter().for_each(|set| disown(set, inner, rest));
    // An empty set would claim the whole of its value.
    if rest.is_empty() || names.get(&name).is_some_and(|set| *set == json!({})) {
        names.remove(&name);
    }
}

/// Removes the fields that were `applied` before and that `body` no longer gives.
fn prune(resource: &mut Value, applied: &Value, body: &Value) {
    let (Value::Object(fields), Value::Object(applied)) = (resource, applied) else { return };
    for (key, before) in applied {
        match (fields.get_mut(key), body.get(key)) {
            (Some(inner), Some(now)) => prune(inner, before, now),
            (_, None) => _ = fields.remove(key),
            (None, Some(_)) => {}
        }
    }
}

fn null_removed(after: &mut Value, before: &Value) {
    if let (Value::Object(after), Value::Object(before)) = (after, before) {
        before.iter().for_each(|(key, field)| null_removed(after.entry(key).or_insert(Value::Null), field));
    }
}
