//! Bounds on what overrides may cost: a few `copy` operations would fill memory, and a thousand rules a thread.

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

/// Counts the work of one rendering, as the bytes that its steps go over.
pub struct Meter {
    spent: u64,
    limit: u64,
}

impl Meter {
    /// What a step costs besides its bytes.
    const STEP: u64 = 256;

    pub fn new(limit: u64) -> Self {
        Self { spent: 0, limit }
    }

    pub fn spend(&mut self, bytes: usize) -> Result<(), &'static str> {
        self.spent += Self::STEP + bytes as u64;
        if self.is_exhausted() { Err("it takes too much work") } else { Ok(()) }
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent > self.limit
    }
}
