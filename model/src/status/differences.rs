//! `status.drifted` and `status.diffed`: differences grouped by field and values, each with when it was first seen.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{Inputs, MAX_CLUSTERS_PER_GROUP, Progress, cluster::ClusterAssessment, count};
use crate::{
    api::DifferenceGroup,
    conditions::whole_seconds,
    copy::{CHART_PATH, Difference},
    failure::name_some,
    identity::ClusterName,
    order::Report,
};

const MAX_GROUPS: usize = 30;

pub fn describe(drift: &DifferenceGroup) -> String {
    let what = match (drift.path.as_str(), &drift.member_value, &drift.manager) {
        ("/", None, _) => "this hook is gone, until its event occurs again".into(),
        (CHART_PATH, Some(newer), None) => format!("it is kept as it came with {newer}"),
        (path, _, Some(manager)) => format!("{path} was changed by {manager}"),
        (path, _, None) => format!("{path} was changed"),
    };
    format!("{}: {}: {what}", name_some(&drift.clusters, 3), drift.resource)
}

/// Returns the groups, and how many were left out.
pub fn group(
    inputs: &Inputs<'_>,
    standings: &[ClusterAssessment],
    stored: &[DifferenceGroup],
    pick: fn(&Report) -> &[Difference],
) -> (Vec<DifferenceGroup>, i32) {
    let read_back = |group: &DifferenceGroup| Difference {
        resource: group.resource.clone(),
        path: group.path.clone(),
        hub: group.hub_value.clone(),
        member: group.member_value.clone(),
        manager: group.manager.clone(),
    };
    let earlier: Vec<_> = stored.iter().map(|group| (read_back(group), group)).collect();
    let mut groups: BTreeMap<&Difference, Vec<&ClusterName>> = BTreeMap::new();
    for ClusterAssessment { entry, carried, .. } in standings {
        let found: Vec<_> = match inputs.progress.get(&entry.name) {
            _ if *carried => earlier
                .iter()
                .filter(|(_, group)| group.clusters.contains(&entry.name))
                .map(|(found, _)| found)
                .collect(),
            Some(Progress::Reported(report)) => pick(report).iter().collect(),
            _ => continue,
        };
        found.into_iter().for_each(|difference| groups.entry(difference).or_default().push(&entry.name));
    }

    let more = count(groups.len().saturating_sub(MAX_GROUPS));
    let groups = groups.into_iter().take(MAX_GROUPS).map(|(difference, clusters)| {
        let same_field = stored.iter().filter(|old| {
            (&old.resource, &old.path) == (&difference.resource, &difference.path)
                && clusters.iter().any(|name| old.clusters.contains(name))
        });
        DifferenceGroup {
            first_seen: Time(same_field.map(|old| old.first_seen.0).min().unwrap_or(whole_seconds(inputs.now))),
            resource: difference.resource.clone(),
            path: difference.path.clone(),
            hub_value: difference.hub.clone(),
            member_value: difference.member.clone(),
            manager: difference.manager.clone(),
            more_clusters: count(clusters.len().saturating_sub(MAX_CLUSTERS_PER_GROUP)),
            clusters: clusters.into_iter().take(MAX_CLUSTERS_PER_GROUP).cloned().collect(),
        }
    });
    (groups.collect(), more)
}
