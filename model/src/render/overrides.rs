//! Applies overrides to one resource. No error here quotes a value, since it may be a Secret's.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{
    Meter, Resource, limits,
    merge::merge,
    variables::{Expansion, SecretValues, Variables, named_in},
};
use crate::{
    api::{Chart, Override, PatchOp, PatchOperation, Target},
    failure::{Failure, Reason},
    fleet::Facts,
    identity::ResourceId,
    kinds, marks,
};

/// Finds the mistakes that do not depend on the cluster.
pub fn check(rule: &Override, charts: &[Chart]) -> Result<(), String> {
    if rule.clusters.is_some() && rule.selector.is_some() {
        return Err("give clusters or selector, not both".into());
    }
    if let Some(selector) = &rule.selector {
        selector.check()?;
    }
    if rule.target == Some(Target::default()) {
        return Err("target is empty: leave it out to change every resource".into());
    }
    let forms = [
        rule.json_patch.is_some(),
        rule.merge.is_some(),
        rule.omit.is_some(),
        rule.rename.is_some(),
        rule.values.is_some(),
    ];
    if forms.iter().filter(|&&given| given).count() != 1 {
        return Err("give exactly one of jsonPatch, merge and omit, or else rename or values".into());
    }
    if rule.rename.is_some() && rule.target.is_none() {
        return Err("rename needs a target".into());
    }
    match (&rule.values, &rule.chart) {
        (None, Some(_)) => return Err("chart goes with values: to change a chart's resources, give a target".into()),
        (Some(_), _) if rule.target.is_some() => return Err("values take no target: name the release in chart".into()),
        (Some(_), None) if charts.len() != 1 => return Err("values need chart, the name of one of spec.charts".into()),
        (Some(_), Some(name)) if charts.iter().all(|chart| chart.name != *name) => {
            return Err(format!("chart: none of spec.charts has the name {name}"));
        }
        _ => {}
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
    collect(&json!([rule.merge, rule.json_patch, rule.rename]), &mut found);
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
    (cluster, variables): (&Facts, &Variables),
    meter: &mut Meter,
) -> Result<Option<Arc<Resource>>, Failure> {
    let secret_values = if base.id.is_secret() { SecretValues::Allowed } else { SecretValues::Refused };
    let rules = rules.iter().filter(|(_, rule)| rule.values.is_none() && targets(rule, &base.id));
    if rules.clone().any(|(_, rule)| rule.omit == Some(true)) {
        return Ok(None);
    }
    let mut resource = base.clone();
    for (index, rule) in rules {
        resource = changed(&resource, rule, &mut Expansion::new(cluster, variables, secret_values), meter)
            .map_err(|problem| {
                Failure::of(&base.id, Reason::OverrideFailed, format!("spec.overrides[{index}]{problem}"))
            })?
            .into();
    }
    Ok(Some(resource))
}

/// An error starts with the rest of the field's path.
fn changed(
    resource: &Resource,
    rule: &Override,
    expansion: &mut Expansion<'_>,
    meter: &mut Meter,
) -> Result<Resource, String> {
    meter.spend(resource.bytes)?;
    let mut body = resource.body();
    if let Some(name) = &rule.rename {
        if kinds::is_container(&resource.id) {
            return Err(
                ".rename: a Namespace or a CRD cannot be renamed; a member's namespaceTemplate maps namespaces".into(),
            );
        }
        body["metadata"]["name"] = expansion.name(name).map_err(|problem| format!(".rename: {problem}"))?.into();
    }
    if let Some(patch) = &rule.merge {
        let patch = expansion.value(&Value::Object(patch.clone())).map_err(|problem| format!(".merge: {problem}"))?;
        meter.spend(limits::measure(&patch).unwrap_or(limits::MAX_RENDERED_BYTES))?;
        merge(&mut body, &patch).map_err(|problem| format!(".merge: {problem}"))?;
    }
    for (index, operation) in rule.json_patch.iter().flatten().enumerate() {
        let bytes =
            patch(&mut body, operation, expansion).map_err(|problem| format!(".jsonPatch[{index}]: {problem}"))?;
        meter.spend(bytes)?;
    }
    if marks::any_in(&body["metadata"]) {
        return Err(": an override cannot set fleetsync's marks".into());
    }
    let changed = Resource::new(body, None).map_err(|problem| format!(": {problem}"))?;
    if changed.id != resource.id && rule.rename.is_none() {
        return Err(
            ": an override cannot change a resource's group, kind, namespace or name; only rename does that".into()
        );
    }
    let changed = Resource { origin: resource.origin, definition_of: resource.definition_of.clone(), ..changed };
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
fn patch(body: &mut Value, operation: &PatchOperation, expansion: &mut Expansion<'_>) -> Result<usize, String> {
    let expanded = PatchOperation {
        op: operation.op,
        path: expansion.name(&operation.path)?,
        from: operation.from.as_deref().map(|from| expansion.name(from)).transpose()?,
        value: operation.value.as_ref().map(|value| expansion.value(value)).transpose()?,
    };
    let expanded: json_patch::PatchOperation = serde_json::from_value(json!(expanded))
        .map_err(|_| "path and from must be JSON Pointers, with ~0 for '~' and ~1 for '/' in a key")?;
    json_patch::patch(body, std::slice::from_ref(&expanded)).map_err(|error| match error.kind {
        json_patch::PatchErrorKind::InvalidPointer => {
            format!("{} does not exist in the manifest, or its parent does not", error.path)
        }
        kind => format!("{}: {kind}", error.path),
    })?;
    Ok(limits::measure(body)?)
}
