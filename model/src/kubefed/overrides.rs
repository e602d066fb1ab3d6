//! KubeFed's dialect of JSON Patch. No error here quotes a value, since it may be a Secret's.

use std::collections::BTreeSet;

use serde_json::Value;

use super::api::{ClusterOverrides, Operation};
use crate::{
    api::{PatchOp, PatchOperation},
    render::measure,
};

pub(super) const FORBIDDEN: [&str; 4] = ["/kind", "/metadata/name", "/metadata/namespace", "/metadata/generateName"];

/// Finds the mistakes that fail every cluster.
pub fn check(overrides: &[ClusterOverrides]) -> Result<(), String> {
    let mut clusters = BTreeSet::new();
    for (index, entry) in overrides.iter().enumerate() {
        if !clusters.insert(&entry.cluster_name) {
            return Err(format!("spec.overrides[{index}]: the cluster {} has an entry already", entry.cluster_name));
        }
        let mut paths = BTreeSet::new();
        for Operation { path, .. } in &entry.cluster_overrides {
            if FORBIDDEN.contains(&path.as_str()) {
                return Err(format!("spec.overrides[{index}]: {path} cannot be overridden"));
            }
            if !paths.insert(path) {
                return Err(format!("spec.overrides[{index}]: {path} is overridden twice"));
            }
        }
    }
    Ok(())
}

/// A negative index counts from the end.
fn position(token: &str, length: usize) -> Option<usize> {
    let index: isize = token.parse().ok()?;
    if index < 0 {
        length.checked_add_signed(index)
    } else {
        Some(index.unsigned_abs()).filter(|&index| index < length)
    }
}

/// Returns the operation of RFC 6902 that does the same.
pub fn apply(body: &mut Value, Operation { op, path, value }: &Operation) -> Result<PatchOperation, String> {
    let op = match op.as_str() {
        "" | "replace" => PatchOp::Replace,
        "add" => PatchOp::Add,
        "remove" => PatchOp::Remove,
        _ => return Err(format!("{path}: op must be add, remove or replace")),
    };
    let missing = || format!("{path} does not exist in the resource, or its parent does not");
    let (mut strict, mut parent, mut tokens) = (String::new(), &mut *body, path.split('/'));
    // KubeFed ignores whatever comes before the first slash.
    tokens.next();
    let last = tokens.next_back().ok_or_else(missing)?;
    let key = |token: &str| token.replace("~1", "/").replace("~0", "~");
    let escaped = |key: &str| key.replace('~', "~0").replace('/', "~1");
    for token in tokens {
        let (step, child) = match parent {
            Value::Array(items) => position(token, items.len()).map(|index| (index.to_string(), &mut items[index])),
            other => other.get_mut(key(token)).map(|child| (escaped(&key(token)), child)),
        }
        .ok_or_else(missing)?;
        (strict, parent) = (format!("{strict}/{step}"), child);
    }
    let (op, step) = match (parent, op) {
        (Value::Object(fields), PatchOp::Remove) => fields.remove(&key(last)).map(|_| (op, escaped(&key(last)))),
        (Value::Object(fields), _) => {
            fields.insert(key(last), value.clone());
            Some((PatchOp::Add, escaped(&key(last))))
        }
        (Value::Array(items), PatchOp::Add) => {
            let index = position(if last == "-" { "-1" } else { last }, items.len() + 1);
            index.inspect(|&index| items.insert(index, value.clone())).map(|index| (op, index.to_string()))
        }
        (Value::Array(items), _) => position(last, items.len()).map(|index| {
            items.splice(index..=index, (op == PatchOp::Replace).then(|| value.clone()));
            (op, index.to_string())
        }),
        _ => None,
    }
    .ok_or_else(missing)?;
    measure(body)?;
    Ok(PatchOperation {
        op,
        path: format!("{strict}/{step}"),
        from: None,
        value: (op != PatchOp::Remove).then(|| value.clone()),
    })
}
