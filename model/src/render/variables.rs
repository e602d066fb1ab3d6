//! Expands `${cluster.…}` in an override. What a variable yields is never expanded again.

use serde_json::Value;

use super::limits::{MAX_RENDERED_BYTES, TOO_LARGE};
use crate::fleet::Facts;

const OPENING: &str = "${cluster.";

pub fn expand(value: &Value, cluster: &Facts) -> Result<Value, String> {
    Expansion { cluster, bytes: 0 }.value(value)
}

pub fn expand_text(text: &str, cluster: &Facts) -> Result<String, String> {
    Expansion { cluster, bytes: 0 }.text(text)
}

struct Expansion<'a> {
    cluster: &'a Facts,
    bytes: usize,
}

impl<'a> Expansion<'a> {
    fn value(&mut self, value: &Value) -> Result<Value, String> {
        match value {
            Value::String(text) => self.text(text).map(Value::String),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(map) => map.iter().map(|(key, item)| Ok((self.text(key)?, self.value(item)?))).collect(),
            other => Ok(other.clone()),
        }
    }

    fn text(&mut self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once(OPENING) {
            expanded.push_str(before);
            // Stopping at the next '$' keeps text full of unclosed openings linear.
            let (variable, tail) = after.split_at(after.find(['}', '$']).unwrap_or(after.len()));
            if let Some(tail) = tail.strip_prefix('}')
                && let Some(text) = self.look_up(variable)?
            {
                self.bytes += text.len();
                if self.bytes > MAX_RENDERED_BYTES {
                    return Err(TOO_LARGE.into());
                }
                expanded.push_str(text);
                rest = tail;
            } else {
                expanded.push_str(OPENING);
                rest = after;
            }
        }
        Ok(expanded + rest)
    }

    /// `None` when this is not one of our variables.
    fn look_up(&self, variable: &str) -> Result<Option<&'a str>, String> {
        let cluster = self.cluster;
        let (found, field, key) = match variable.split_once('.') {
            None if variable == "name" => return Ok(Some(cluster.name.as_str())),
            Some(("labels", key)) => (cluster.labels.get(key), "metadata.labels", key),
            Some(("values", key)) => (cluster.values.as_ref().and_then(|values| values.get(key)), "spec.values", key),
            _ => return Ok(None),
        };
        match found {
            Some(text) => Ok(Some(text)),
            None => Err(format!("${{cluster.{variable}}} is not set: add {key} to the MemberCluster's {field}")),
        }
    }
}
