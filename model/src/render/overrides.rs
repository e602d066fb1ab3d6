//! Applies overrides to one resource. No error here quotes a value, since it may be a Secret's.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{
    Meter, Resource, limits,
    merge::merge,
    variables::{expand, named_in},
};
use crate::{
    api::{Override, PatchOp, PatchOperation, Target},
    failure::{Failure, Reason},
    fleet::Facts,
    identity::ResourceId,
    marks,
};

/// Finds the mistakes that do not depend on the cluster.
pub fn check(rule: &Override) -> Result<(), String> {
    if rule.clusters.is_some() && rule.selector.is_some() {
        return Err("give clusters or selector, not both".into());
    }
    if let Some(selector) = &rule.selector {
        selector.check()?;
    }
    if rule.target == Some(Target::default()) {
        return Err("target is empty: leave it out to change every resource".into());
    }
    if [rule.json_patch.is_some(), rule.merge.is_some(), rule.omit.is_some()].iter().filter(|&&given| given).count()
        != 1
    {
        return Err("give exactly one of jsonPatch, merge and omit".into());
    }
    let needs_value = |op: &PatchOperation| matches!(op.op, PatchOp::Add | PatchOp::Replace | PatchOp::Test);
    match rule.json_patch.iter().flatten().position(|op| needs_value(op) && op.value.is_none()) {
        Some(index) => Err(format!("jsonPatch[{index}].value is missing")),
        None => Ok(()),
    }
}

pub fn covers(rule: &Override, cluster: &Facts) -> bool {
    rule.clusters.as_ref().is_none_or(|names| names.iter().any(|name| name == cluster.name.as_str()))
        && rule.selector.as_ref().is_none_or(|selector| selector.matches(&cluster.labels))
}

pub fn variables(rule: &Override) -> BTreeSet<String> {
    fn collect(value: &Value, found: &mut BTreeSet<String>) {
        match value {
            Value::String(text) => found.extend(named_in(text).map(Into::into)),
            Value::Array(items) => items.iter().for_each(|item| collect(item, found)),
            Value::Object(fields) => fields.iter().for_each(|(key, field)| {
                found.extend(named_in(key).map(Into::into));
                collect(field, found);
            }),
            _ => {}
        }
    }
    let mut found = BTreeSet::new();
    collect(&json!([rule.merge, rule.json_patch]), &mut found);
    found
}

fn targets(rule: &Override, id: &ResourceId) -> bool {
    rule.target.as_ref().is_none_or(|target| target.matches(id))
}

pub fn is_omitted(rules: &[Override], cluster: &Facts, id: &ResourceId) -> bool {
    rules.iter().any(|rule| rule.omit == Some(true) && targets(rule, id) && covers(rule, cluster))
}

/// Returns `None` when the resource is omitted.
pub fn apply(
    base: &Arc<Resource>,
    rules: &[(usize, &Override)],
    cluster: &Facts,
    meter: &mut Meter,
) -> Result<Option<Arc<Resource>>, Failure> {
    let rules = rules.iter().filter(|(_, rule)| targets(rule, &base.id));
    if rules.clone().any(|(_, rule)| rule.omit == Some(true)) {
        return Ok(None);
    }
    let mut resource = base.clone();
    for (index, rule) in rules {
        resource = changed(&resource, rule, cluster, meter)
            .map_err(|problem| {
                Failure::of(&base.id, Reason::OverrideFailed, format!("spec.overrides[{index}]{problem}"))
            })?
            .into();
    }
    Ok(Some(resource))
}

/// An error starts with the rest of the field's path.
fn changed(resource: &Resource, rule: &Override, cluster: &Facts, meter: &mut Meter) -> Result<Resource, String> {
    meter.spend(resource.bytes)?;
    let mut body = resource.body();
    if let Some(patch) = &rule.merge {
        let patch = expand(&Value::Object(patch.clone()), cluster).map_err(|problem| format!(".merge: {problem}"))?;
        meter.spend(limits::measure(&patch).unwrap_or(limits::MAX_RENDERED_BYTES))?;
        merge(&mut body, &patch).map_err(|problem| format!(".merge: {problem}"))?;
    }
    for (index, operation) in rule.json_patch.iter().flatten().enumerate() {
        let bytes =
            patch(&mut body, operation, cluster).map_err(|problem| format!(".jsonPatch[{index}]: {problem}"))?;
        meter.spend(bytes)?;
    }
    if marks::any_in(&body["metadata"]) {
        return Err(": an override cannot set fleetsync's marks".into());
    }
    let changed = Resource::new(body, None).map_err(|problem| format!(": {problem}"))?;
    if changed.id != resource.id {
        return Err(": an override cannot change a resource's group, kind, namespace or name".into());
    }
    Ok(changed.with_hub_additions(resource.hub_additions.iter().filter(|added| !sets(rule, &added.path))))
}

/// Whether `rule` gives a value at `path`, even the one that is there already.
fn sets(rule: &Override, path: &str) -> bool {
    let covers = |operation: &PatchOperation| {
        path.strip_prefix(&operation.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    json!(rule.merge).pointer(path).is_some() || rule.json_patch.iter().flatten().any(covers)
}

/// Returns the size of the result.
fn patch(body: &mut Value, operation: &PatchOperation, cluster: &Facts) -> Result<usize, String> {
    let expanded: json_patch::PatchOperation = serde_json::from_value(expand(&json!(operation), cluster)?)
        .map_err(|_| "path and from must be JSON Pointers, with ~0 for '~' and ~1 for '/' in a key")?;
    json_patch::patch(body, std::slice::from_ref(&expanded)).map_err(|error| match error.kind {
        json_patch::PatchErrorKind::InvalidPointer => {
            format!("{} does not exist in the manifest, or its parent does not", error.path)
        }
        kind => format!("{}: {kind}", error.path),
    })?;
    Ok(limits::measure(body)?)
}
