//! The mistakes that can be found in files alone, for `fleetsync validate`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    api::{Adopt, FederatedSpec},
    failure::{Class, Failure, Reason, name_some},
    fleet::{Facts, Fleet},
    hub::MemberRecord,
    identity::{ClusterName, ObjectId},
    plan::{Plan, WarningReason},
    render::{Resource, covers},
    rollout::{Calendar, Rules},
    schema::{self, Flaw, Mismatch},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    /// It takes a hub, a member or a chart's repository to tell.
    Unchecked,
}

/// The causes are public API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub severity: Severity,
    pub cause: String,
    /// It starts with the field's path, if there is one.
    pub message: String,
}

impl Finding {
    fn error(cause: impl std::fmt::Debug, message: String) -> Self {
        Self { severity: Severity::Error, cause: format!("{cause:?}"), message }
    }

    fn matches_nothing(message: String) -> Self {
        Self { severity: Severity::Error, cause: "MatchesNothing".into(), message }
    }

    fn within(prefix: &str, Mismatch { flaw, path, problem }: Mismatch) -> Self {
        Self::error(flaw, format!("{prefix}{path}: {problem}"))
    }
}

impl From<&Failure> for Finding {
    fn from(failure: &Failure) -> Self {
        let severity = if failure.reason.class() == Class::User { Severity::Error } else { Severity::Unchecked };
        Self { severity, ..Self::error(failure.reason, failure.to_string()) }
    }
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

/// Checks the fields of a resource of any kind, and of the manifests that it holds.
pub fn of_fields(resource: &Value) -> Vec<Finding> {
    let mut found = Vec::from_iter(schema::check(resource, resource).into_iter().map(|it| Finding::within("", it)));
    let spec = if resource["apiVersion"] == crate::api::API_VERSION { &resource["spec"] } else { &Value::Null };
    // An override may complete a manifest, and so may the resource that it adopts.
    let may_be_partial =
        !spec["overrides"].is_null() || spec["apply"]["adopt"].as_str().is_some_and(|it| it != "Never");
    for (index, manifest) in items(&spec["manifests"]) {
        let mismatches =
            schema::check(manifest, manifest).into_iter().filter(|it| it.flaw != Flaw::MissingField || !may_be_partial);
        found.extend(mismatches.map(|it| Finding::within(&format!("spec.manifests[{index}]."), it)));
    }
    found
}

pub fn of_member(member: &MemberRecord) -> Option<Finding> {
    Calendar::new("spec.windows", &member.facts().windows).err().as_ref().map(Finding::from)
}

/// The same object, with every member that it could ever pick.
pub fn with_all_candidates(spec: &FederatedSpec) -> FederatedSpec {
    let mut placement = (*spec.placement).clone();
    (placement.pick, placement.failover) = (None, None);
    FederatedSpec { placement: placement.into(), ..spec.clone() }
}

/// `selected` are the resources that it selects from the files. The `plan` is for all its candidates, and `shortfall` is of its own placement.
pub fn of_object(
    (id, spec): (&ObjectId, &FederatedSpec),
    selected: &[Value],
    (plan, shortfall): (&Plan, Option<&Failure>),
    fleet: &Fleet,
) -> Vec<Finding> {
    let manifests = spec.manifests.iter().flatten().map(|packed| packed.unpack()).chain(selected.iter().cloned());
    let manifests = Vec::from_iter(manifests.filter_map(|it| Resource::new(it, id.namespace.as_deref()).ok()));
    let placed = Vec::from_iter(plan.selected.keys().filter_map(|name| Some(&*fleet.get(name)?.facts)));
    let mut found = Vec::from_iter(plan.defect().map(Finding::from));
    for warning in &plan.warnings {
        let severity = match warning.reason {
            WarningReason::ClusterNotFound if fleet.is_empty() => continue,
            WarningReason::ClusterNotFound | WarningReason::UnknownVariable => Severity::Error,
            WarningReason::DuplicateEntry => Severity::Warning,
        };
        found.push(Finding { severity, ..Finding::error(warning.reason, warning.message.clone()) });
    }
    found.extend(of_rollout((id, spec), &placed));

    // A rendering repeats the mistakes of what it is made from.
    let mut known = BTreeSet::new();
    let mut is_new = |one: &Resource, it: &Mismatch| {
        known.insert((one.id.kind.clone(), it.flaw, it.path.rsplit('.').next().map(String::from)))
    };
    for one in &manifests {
        let mismatches = schema::check(&one.body(), &one.body());
        mismatches
            .iter()
            .filter(|it| it.flaw != Flaw::MissingField || spec.overrides.is_empty())
            .for_each(|it| _ = is_new(one, it));
    }
    for (index, rule) in spec.overrides.iter().enumerate() {
        let Some(merge) = &rule.merge else { continue };
        for one in manifests.iter().filter(|one| rule.target.as_ref().is_none_or(|target| target.matches(&one.id))) {
            let mismatches = schema::check(&one.body(), &merge.clone().into()).into_iter();
            // A value may be a variable yet, and so may a key.
            let unknown =
                mismatches.filter(|it| it.flaw == Flaw::UnknownField && !it.path.contains('$') && is_new(one, it));
            found.extend(unknown.map(|it| Finding::within(&format!("spec.overrides[{index}].merge."), it)));
        }
    }
    if fleet.is_empty() || plan.defect().is_some() {
        return found;
    }
    found.extend(of_placement(spec, (plan, shortfall), &placed));
    let mut failed = std::collections::BTreeMap::<_, Vec<&ClusterName>>::new();
    for (cluster, rendered) in &plan.selected {
        for one in rendered.iter().flat_map(|all| all.iter()) {
            let is_mistake = |it: &Mismatch| it.flaw != Flaw::MissingField || spec.apply.adopt == Adopt::Never;
            let mismatches =
                schema::check(&one.body(), &one.body()).into_iter().filter(|it| is_mistake(it) && is_new(one, it));
            found.extend(
                mismatches.map(|it| Finding::within(&format!("spec.overrides: on {cluster}, {}: ", one.id), it)),
            );
        }
        if let Err(failure) = rendered {
            failed.entry(failure).or_default().push(cluster);
        }
    }
    found.extend(failed.into_iter().map(|(failure, clusters)| {
        let what = if failure.reason == Reason::RenderingChart {
            "spec.charts: they are not fetched; `fleetsync render` does that".into()
        } else {
            failure.to_string()
        };
        Finding { message: format!("{what} (on {})", name_some(clusters, 5)), ..failure.into() }
    }));
    found
}

fn of_rollout((id, spec): (&ObjectId, &FederatedSpec), placed: &[&Facts]) -> Vec<Finding> {
    let Some(rollout) = &spec.rollout else { return Vec::new() };
    let rules = match Rules::new((id, rollout), "", &[], placed) {
        Ok(rules) => rules,
        Err(failure) => return vec![Finding::from(&failure)],
    };
    // One with no selector takes whatever is left.
    let stages = rollout.stages.iter().enumerate().filter(|(_, stage)| stage.selector.is_some() && !placed.is_empty());
    let empty = stages.filter(|(index, _)| rules.stage_of.values().all(|stage| stage != index));
    let problem = "it gets none of the members that the object is placed on; check the labels";
    empty
        .map(|(index, _)| Finding::matches_nothing(format!("spec.rollout.stages[{index}].selector: {problem}")))
        .collect()
}

fn of_placement(spec: &FederatedSpec, (plan, shortfall): (&Plan, Option<&Failure>), placed: &[&Facts]) -> Vec<Finding> {
    let mut found = Vec::new();
    if !plan.unknown.is_empty() {
        let message = format!("spec.placement.clusters: no MemberCluster is named {}", name_some(&plan.unknown, 5));
        found.push(Finding::error(Reason::ClusterNotFound, message));
    } else if placed.is_empty() && spec.placement.clusters.is_none() {
        found.push(Finding::matches_nothing(
            "spec.placement: it matches none of these members; check the labels and taints".into(),
        ));
    } else if let Some(failure) = shortfall.filter(|_| !placed.is_empty()) {
        found.push(Finding { message: format!("spec.placement: {failure}"), ..failure.into() });
    }
    let rules = spec.overrides.iter().enumerate().filter(|_| !placed.is_empty());
    let unused = rules.filter(|(_, rule)| placed.iter().all(|cluster| !covers(rule, cluster)));
    let problem = "it matches none of the members that the object is placed on";
    found.extend(unused.map(|(index, _)| Finding::matches_nothing(format!("spec.overrides[{index}]: {problem}"))));
    found
}
