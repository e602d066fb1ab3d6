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

/// The names that follow each opening in `text`. Some may be no variable.
pub fn named_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(OPENING).skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
}

/// `None` if the variable is not set, or is none.
pub fn value_of<'a>(variable: &str, cluster: &'a Facts) -> Option<&'a str> {
    Expansion { cluster, bytes: 0 }.look_up(variable).ok().flatten()
}

/// What looks like one of our variables and is none, so that it stays text.
pub fn misspelt_variables(text: &str) -> impl Iterator<Item = String> {
    text.split("${").skip(1).filter_map(|rest| {
        // Only a name is quoted, since the text around it may be a Secret's.
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !" .-_/".contains(c)).unwrap_or(rest.len());
        let (inside, is_closed) = (&rest[..end], rest[end..].starts_with('}'));
        let (root, variable) = inside.trim_start_matches([' ', '.']).split_once('.')?;
        let is_known = variable == "name" || variable.starts_with("labels.") || variable.starts_with("values.");
        let is_ours = is_known
            && inside.starts_with("cluster.")
            && rest.find(['}', '$']).is_some_and(|end| rest[end..].starts_with('}'));
        let looks_like_ours = ["cluster", "clusters"].contains(&root.to_lowercase().as_str());
        (looks_like_ours && !is_ours).then(|| if is_closed { format!("${{{inside}}}") } else { format!("${{{root}.…") })
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_misses_of_a_variable_are_reported() {
        for text in [
            "${cluster.value.pw}",
            "${cluster.Name}",
            "${ cluster.name }",
            "${Cluster.name}",
            "${clusters.name}",
            "${cluster.labels}",
        ] {
            assert_eq!(Vec::from_iter(misspelt_variables(&format!("a{text}b"))), [text]);
        }
        assert_eq!(Vec::from_iter(misspelt_variables("${cluster.name hunter2")), ["${cluster.…"]);
        for text in [
            "${cluster.name}",
            "${cluster.labels.a.io/b}",
            "${cluster.values.a:b}",
            "${CLUSTER_NAME}",
            "${cluster}",
            "${env.cluster.x}",
        ] {
            assert_eq!(misspelt_variables(text).next(), None, "{text}");
        }
    }
}
