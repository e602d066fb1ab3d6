//! JSON merge patch (RFC 7386), except that lists of named items merge by name.

use serde_json::{Map, Value};

use crate::collections::HashSet;

/// As in a strategic merge patch, `$patch: delete` removes a named item or a key. Unlike a null, it survives every client.
const DIRECTIVE: &str = "$patch";

/// The keys that lead to a list which the patch addresses by name, but whose items names do not
/// identify. Replacing it would silently drop the other items.
#[derive(Debug, Default, thiserror::Error)]
#[error("{}: the manifest's items lack names or repeat one, so they cannot be merged by name; use jsonPatch", .0.join("."))]
pub struct Ambiguous(Vec<String>);

pub fn merge(target: &mut Value, patch: &Value) -> Result<(), Ambiguous> {
    match patch {
        Value::Object(changes) => {
            let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
            for (key, change) in changes {
                if change.is_null() || change[DIRECTIVE] == "delete" {
                    fields.remove(key);
                } else if let Err(Ambiguous(mut path)) = merge(fields.entry(key).or_insert(Value::Null), change) {
                    path.insert(0, key.clone());
                    return Err(Ambiguous(path));
                }
            }
            *target = Value::Object(fields);
        }
        Value::Array(changes) if !changes.is_empty() && has_unique_names(changes) => {
            let mut items = if let Value::Array(items) = target.take() { items } else { Vec::new() };
            if !has_unique_names(&items) {
                return Err(Ambiguous::default());
            }
            for change in changes {
                merge_item(&mut items, change)?;
            }
            *target = Value::Array(items);
        }
        _ => *target = patch.clone(),
    }
    Ok(())
}

fn merge_item(items: &mut Vec<Value>, change: &Value) -> Result<(), Ambiguous> {
    if change[DIRECTIVE] == "delete" {
        items.retain(|item| item["name"] != change["name"]);
    } else if let Some(item) = items.iter_mut().find(|item| item["name"] == change["name"]) {
        merge(item, change)?;
    } else {
        let mut item = Value::Null;
        merge(&mut item, change)?;
        items.push(item);
    }
    Ok(())
}

fn has_unique_names(items: &[Value]) -> bool {
    let mut names = HashSet::default();
    items.iter().all(|item| item["name"].as_str().is_some_and(|name| names.insert(name)))
}
