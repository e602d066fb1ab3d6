//! Writes YAML that kubectl reads back as the same values.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use super::{dialect::needs_escape, scalar};

pub fn to_yaml(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string(&ForKubectl(&serde_json::to_value(value)?))?)
}

struct ForKubectl<'a, T: ?Sized>(&'a T);

impl Serialize for ForKubectl<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(key, field)| (ForKubectl(key.as_str()), ForKubectl(field))))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(ForKubectl)),
            Value::String(text) => ForKubectl(text.as_str()).serialize(serializer),
            other => other.serialize(serializer),
        }
    }
}

impl Serialize for ForKubectl<'_, str> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.0;
        let reads_as_text = scalar::resolve(text).is_ok_and(|read| read == text) && !text.contains(needs_escape);
        // kubectl takes a tab at the start of block text for indentation.
        if reads_as_text && !text.trim_start_matches(['\n', ' ']).starts_with('\t') {
            text.serialize(serializer)
        } else {
            DoubleQuoted(text).serialize(serializer)
        }
    }
}
