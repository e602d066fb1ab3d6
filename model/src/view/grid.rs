//! A window on the objects × clusters grid, from the stored statuses.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Page;
use crate::{
    api::{ClusterState, ClusterStatus, DifferenceGroup, FailureGroup, MemberCapacity, Phase, StageStatus, Summary},
    collections::HashMap,
    conditions::Readiness,
    copy::diagnosis::split_command,
    failure::Reason,
    hub::{HubObject, MemberRecord},
    identity::ClusterName,
};

const ROWS: usize = 50;
const COLUMNS: usize = 40;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GridQuery {
    /// Part of the name, as is `cluster`.
    pub object: String,
    pub cluster: String,
    pub problems: bool,
    pub row: usize,
    pub column: usize,
}

#[derive(Debug, Serialize)]
pub struct Grid {
    pub rows: Page<Row>,
    pub columns: Page<Column>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub ready: Readiness,
    pub summary: Summary,
    pub pin: Option<String>,
    /// Its stages, while a rollout is under way or has failed.
    pub stages: Vec<StageStatus>,
    /// One for each column; `None` where the object is not placed.
    pub cells: Vec<Option<ClusterState>>,
    /// One for each column, if the object divides replicas.
    pub replicas: Vec<Option<i64>>,
    /// The columns where a difference is reported.
    pub differs: Vec<usize>,
}

#[derive(Debug, Serialize)]
pub struct Column {
    pub name: String,
    pub ready: Readiness,
    pub version: Option<String>,
    pub capacity: Option<Box<MemberCapacity>>,
}

fn differences(object: &HubObject) -> impl Iterator<Item = &DifferenceGroup> {
    object.status.drifted.iter().chain(&object.status.diffed)
}

fn clusters_with_problems(object: &HubObject) -> impl Iterator<Item = &str> {
    let unwell = object.status.clusters.iter().filter(|entry| entry.state != ClusterState::Available);
    let differing = differences(object).flat_map(|group| &group.clusters);
    unwell.map(|entry| &entry.name).chain(differing).map(ClusterName::as_str)
}

pub fn grid<'a>(
    objects: impl Iterator<Item = &'a HubObject>,
    members: impl Iterator<Item = &'a MemberRecord>,
    query: &GridQuery,
) -> Grid {
    let has_problem = |object: &HubObject| !object.readiness().is_true() || differences(object).next().is_some();
    let objects = objects
        .filter(|object| object.id.to_string().contains(&query.object) && (!query.problems || has_problem(object)));
    let objects = Page::of(objects.collect(), query.row, ROWS);
    let troubled: BTreeSet<_> = objects.items.iter().flat_map(|object| clusters_with_problems(object)).collect();
    let members = members.filter(|member| {
        let name = member.metadata.name.as_str();
        name.contains(&query.cluster) && (!query.problems || troubled.contains(name) || !member.readiness().is_true())
    });
    let columns = Page::of(members.collect(), query.column, COLUMNS).map(|member| Column {
        name: member.metadata.name.clone(),
        ready: member.readiness(),
        version: member.status.kubernetes_version.clone(),
        capacity: member.status.capacity.clone(),
    });
    let places: HashMap<_, _> = columns.items.iter().map(|column| column.name.as_str()).zip(0..).collect();
    let rows = objects.map(|object| {
        let mut cells = vec![None; places.len()];
        let mut replicas = Vec::new();
        for entry in &object.status.clusters {
            let Some(&place) = places.get(entry.name.as_str()) else { continue };
            cells[place] = Some(entry.state);
            if entry.replicas.is_some() {
                replicas.resize(places.len(), None);
                replicas[place] = entry.replicas;
            }
        }
        let differing = differences(object).flat_map(|group| &group.clusters);
        Row {
            name: object.id.to_string(),
            ready: object.readiness(),
            pin: object.pin().cloned(),
            summary: object.status.summary.clone().unwrap_or_default(),
            stages: object
                .status
                .rollout
                .iter()
                .filter(|rollout| rollout.phase != Phase::Complete)
                .flat_map(|rollout| rollout.stages.clone())
                .collect(),
            cells,
            replicas,
            differs: differing.filter_map(|name| places.get(name.as_str()).copied()).collect(),
        }
    });
    Grid { rows, columns }
}

#[derive(Debug, Deserialize)]
pub struct CellQuery {
    pub object: String,
    pub cluster: String,
}

/// All that the status says of one object on one cluster.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cell {
    pub entry: Option<ClusterStatus>,
    pub rollout: Option<String>,
    pub next_step: Option<String>,
    pub failed: Vec<FailureGroup>,
    pub differences: Vec<DifferenceGroup>,
    /// Whether the status had to leave something out, which may concern this cluster.
    pub capped: bool,
}

/// The command that its message ends with, or else the advice for its reason.
pub fn next_step(entry: &ClusterStatus) -> Option<&str> {
    let command = entry.message.as_deref().and_then(split_command).map(|(_, command)| command);
    command.or_else(|| Reason::parse(entry.reason.as_deref()?).map(Reason::next_step))
}

pub fn cell(object: &HubObject, cluster: &ClusterName) -> Cell {
    let status = &object.status;
    let entry = status.clusters.iter().find(|entry| entry.name == *cluster);
    let more_clusters = status
        .failed
        .iter()
        .map(|group| group.more_clusters)
        .chain(differences(object).map(|group| group.more_clusters));
    Cell {
        entry: entry.cloned(),
        rollout: status.rollout.as_ref().map(|rollout| rollout.message.clone()),
        next_step: entry.and_then(next_step).map(Into::into),
        failed: status.failed.iter().filter(|group| group.clusters.contains(cluster)).cloned().collect(),
        differences: differences(object).filter(|group| group.clusters.contains(cluster)).cloned().collect(),
        capped: more_clusters.chain([status.more_failed, status.more_drifted, status.more_diffed]).any(|more| more > 0),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{identity::ObjectKind, testing::from_json};

    #[test]
    fn one_bad_cell_in_a_million_is_found_and_a_window_stays_small() {
        let record = |name: &str| {
            let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "", "observedGeneration": 0, "lastTransitionTime": "2026-01-01T00:00:00Z"});
            json!({"metadata": {"name": name}, "status": {"conditions": [ready]}}).to_string()
        };
        let members: Vec<_> = (0..1000).map(|n| MemberRecord::decode(&record(&format!("c{n}"))).unwrap()).collect();
        let entries: Vec<ClusterStatus> =
            (0..1000).map(|n| from_json(json!({"name": format!("c{n}"), "state": "Available"}))).collect();
        let mut objects: Vec<_> =
            (0..1000).map(|n| HubObject::decode(ObjectKind::Cluster, &record(&format!("o{n}"))).unwrap()).collect();
        objects.iter_mut().for_each(|object| object.status.clusters.clone_from(&entries));
        objects[765].status.clusters[432].state = ClusterState::Failed;
        let unready = crate::api::Condition { status: "False".into(), ..objects[765].status.conditions[0].clone() };
        objects[765].status.conditions = vec![unready].into();

        let window = |query| grid(objects.iter(), members.iter(), &from_json(query));
        let found = window(json!({"problems": true}));
        assert_eq!((found.rows.matched, &*found.columns.items[0].name), (1, "c432"));
        assert_eq!(found.rows.items[0].cells, [Some(ClusterState::Failed)]);
        let paged = window(json!({"row": 750, "column": 400}));
        assert_eq!(paged.rows.items[15].cells[32], Some(ClusterState::Failed));
        assert!(json!(paged).to_string().len() < 64 << 10);
        assert_eq!(window(json!({"object": "/o76", "cluster": "c43"})).columns.matched, 11);
    }
}
