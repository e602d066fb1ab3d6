//! `federate --spec`: further fields for the spec of each object that is printed.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use fleetsync_model::{api::Target, render::identify};
use serde_json::{Map, Value};

use crate::files;

#[derive(Default)]
pub struct SpecFile(Map<String, Value>);

impl SpecFile {
    /// The fields may stand alone, or under `spec`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = path.display().to_string();
        let mut fields = files::fields(&name, &files::read_text(path, 1)?)?;
        if let (1, Some(Value::Object(inner))) = (fields.len(), fields.get("spec")) {
            fields = inner.clone();
        }
        if let Some(field) = ["manifests", "select"].iter().find(|field| fields.contains_key(**field)) {
            bail!("{name}: {field} comes from the other arguments; take it out");
        }
        fields.retain(|_, field| !field.is_null());
        Ok(Self(fields))
    }

    pub fn has_placement(&self) -> bool {
        self.0.contains_key("placement")
    }

    /// Of a bundle that is split, each object gets only the overrides that can match its manifests.
    pub fn add_to(&self, objects: &mut [Value]) -> anyhow::Result<()> {
        let concerns = |rule: &Value, object: &Value| {
            let (target, namespace) =
                (serde_json::from_value::<Target>(rule["target"].clone()), object["metadata"]["namespace"].as_str());
            let Some((target, manifests)) = target.ok().zip(object["spec"]["manifests"].as_array()) else {
                return true;
            };
            manifests
                .iter()
                .filter_map(|manifest| identify(manifest, namespace).ok())
                .any(|(id, _)| target.matches(&id))
        };
        let overrides = self.0.get("overrides").and_then(Value::as_array).filter(|_| !self.0.contains_key("charts"));
        for (index, rule) in overrides.into_iter().flatten().enumerate() {
            let is_used = objects.iter().any(|object| concerns(rule, object));
            ensure!(
                is_used,
                "--spec: overrides[{index}].target: no manifest matches it; correct or remove the override"
            );
        }
        ensure!(
            objects.len() == 1 || !self.0.contains_key("charts"),
            "--spec: each object would get the charts; leave --split out"
        );
        for object in objects {
            let mut fields = self.0.clone();
            if let Some(rules) = overrides {
                fields["overrides"] = rules.iter().filter(|rule| concerns(rule, object)).cloned().collect();
            }
            let spec = object["spec"].as_object_mut().context("the object has no spec")?;
            for (key, field) in fields {
                match (spec.entry(key).or_insert(Value::Null), field) {
                    (Value::Array(own), Value::Array(more)) => own.extend(more),
                    (Value::Object(own), Value::Object(more)) => own.extend(more),
                    (own, field) => *own = field,
                }
            }
        }
        Ok(())
    }
}
