//! One version of a stored resource.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock},
};

use serde_json::Value;

/// It is parsed only when something looks inside, so that the benchmarks can hold 300,000.
#[derive(Clone, Debug)]
pub struct Resource(Arc<Stored>);

#[derive(Debug)]
struct Stored {
    json: Box<str>,
    selectable: Box<[(String, String)]>,
    parsed: OnceLock<Value>,
}

impl Resource {
    pub fn new(value: &Value) -> Self {
        let metadata = &value["metadata"];
        let fields = ["name", "namespace"].map(|field| (format!("metadata.{field}"), &metadata[field]));
        let labels = metadata["labels"].as_object().into_iter().flatten().map(|(key, label)| (key.clone(), label));
        let selectable = labels.chain(fields).filter_map(|(key, text)| Some((key, text.as_str()?.into()))).collect();
        Self(Arc::new(Stored { json: value.to_string().into(), selectable, parsed: OnceLock::new() }))
    }

    pub fn json(&self) -> &str {
        &self.0.json
    }

    /// A label, `metadata.name` or `metadata.namespace`.
    pub fn selectable(&self, key: &str) -> Option<&String> {
        self.0.selectable.iter().find(|(its, _)| its == key).map(|(_, value)| value)
    }
}

impl Deref for Resource {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.0.parsed.get_or_init(|| serde_json::from_str(self.json()).unwrap_or_default())
    }
}
