//! Bounds on what an override may grow a resource to: a few `copy` operations would fill memory.

use serde_json::Value;

/// The size of the largest request that an API server takes.
pub const MAX_RENDERED_BYTES: usize = 3 << 20;
pub const TOO_LARGE: &str = "one cluster's resources would exceed 3 MiB: split them over several objects";
const MAX_DEPTH: usize = 100;
const TOO_DEEP: &str = "it is nested more than 100 levels deep";

/// Returns about the size of `value` as JSON, if it is within the limits.
pub fn measure(value: &Value) -> Result<usize, &'static str> {
    Some(size(value, 0)?).filter(|&bytes| bytes <= MAX_RENDERED_BYTES).ok_or(TOO_LARGE)
}

fn size(value: &Value, depth: usize) -> Result<usize, &'static str> {
    match value {
        _ if depth > MAX_DEPTH => Err(TOO_DEEP),
        Value::String(text) => Ok(text.len() + 2),
        Value::Array(items) => items.iter().try_fold(2, |sum, item| Ok(sum + 1 + size(item, depth + 1)?)),
        Value::Object(map) => {
            map.iter().try_fold(2, |sum, (key, item)| Ok(sum + key.len() + 4 + size(item, depth + 1)?))
        }
        _ => Ok(1),
    }
}
