//! JSON Pointers (RFC 6901), as the steps that they are made of.

use serde_json::Value;

pub fn tokens(pointer: &str) -> Vec<String> {
    pointer.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~")).collect()
}

pub fn join(tokens: &[String]) -> String {
    tokens.iter().map(|token| format!("/{}", token.replace('~', "~0").replace('/', "~1"))).collect()
}

/// Takes the field or the list item out of `value`, if it is there.
pub fn remove(value: &mut Value, pointer: &str) {
    let tokens = tokens(pointer);
    let Some((last, parent)) = tokens.split_last() else { return };
    match (value.pointer_mut(&join(parent)), last.parse::<usize>()) {
        (Some(Value::Object(fields)), _) => _ = fields.remove(last),
        (Some(Value::Array(items)), Ok(index)) if index < items.len() => _ = items.remove(index),
        _ => {}
    }
}
