//! What is probably a mistake, and stops nothing.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    api::FederatedSpec,
    failure::{name_some, one_line},
    fleet::Fleet,
    render::{Resource, misspelt_variables},
};

/// Their names are the reasons of Events, and so public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WarningReason {
    ClusterNotFound,
    UnknownVariable,
    DuplicateEntry,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub reason: WarningReason,
    pub message: String,
}

fn warning<T: std::fmt::Display>(
    reason: WarningReason,
    found: BTreeSet<T>,
    words: impl Fn(String) -> String,
) -> Option<Warning> {
    (!found.is_empty()).then(|| Warning { reason, message: one_line(&words(name_some(found, 5)), 1024) })
}

/// They may have yet to join.
pub fn unknown_clusters(spec: &FederatedSpec, fleet: &Fleet) -> Option<Warning> {
    let named = spec.overrides.iter().flat_map(|rule| rule.clusters.iter().flatten());
    let unknown = named.filter(|name| !fleet.contains_key(name.as_str())).collect();
    warning(WarningReason::ClusterNotFound, unknown, |names| {
        format!("spec.overrides: no MemberCluster is named {names}")
    })
}

pub fn unknown_variables(spec: &FederatedSpec) -> Option<Warning> {
    let is_unknown = |alias: &&str| {
        let is_word = alias.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        is_word && !spec.variables_from.is_empty() && spec.variables_from.iter().all(|from| from.alias != *alias)
    };
    let find = |written: serde_json::Value, field: String| {
        let text = written.to_string();
        let aliases = text.split("${vars.").skip(1).filter_map(|rest| rest.split(['.', '}']).next());
        let found =
            misspelt_variables(&text).chain(aliases.filter(is_unknown).map(|alias| format!("${{vars.{alias}.…}}")));
        Vec::from_iter(found.map(|variable| format!("{variable} in {field}")))
    };
    let found = spec.overrides.iter().enumerate().flat_map(|(index, rule)| {
        find(json!([rule.merge, rule.json_patch, rule.rename, rule.values]), format!("spec.overrides[{index}]"))
    });
    let in_charts = spec.charts.iter().enumerate();
    let found =
        found.chain(in_charts.flat_map(|(index, chart)| find(json!(chart.values), format!("spec.charts[{index}]"))));
    warning(WarningReason::UnknownVariable, found.collect(), |variables| {
        format!(
            "{variables} is sent as text: the variables are ${{cluster.name}}, ${{cluster.labels.KEY}} and ${{cluster.values.KEY}}, and those of spec.variablesFrom"
        )
    })
}

pub fn repeated_entries<'a>(resources: impl Iterator<Item = &'a Resource>) -> Option<Warning> {
    let found = resources.flat_map(|one| {
        let shown = move |what: &String| if one.may_hold_secrets() { "an entry".into() } else { what.clone() };
        one.repeats().iter().map(move |what| format!("{} repeats {}", one.id, shown(what)))
    });
    warning(WarningReason::DuplicateEntry, found.collect(), |repeats| {
        format!("{repeats}: duplicate entries are merged")
    })
}
