//! A summary of the fleet, and a window on the grid of objects × clusters, from the stored statuses.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Page, search::Search};
use crate::{
    api::{ClusterState, ClusterStatus, DifferenceGroup, MemberCapacity, Phase, StageStatus, Summary},
    collections::HashMap,
    conditions::{Readiness, find},
    copy::diagnosis::split_command,
    failure::Reason,
    fleet::MemberState,
    hub::{HubObject, MemberRecord},
    identity::ClusterName,
};

const ROWS: usize = 50;
const COLUMNS: usize = 40;

/// They do not stall an object, but seldom end unless somebody acts.
const NEED_SOMEONE: &[Reason] = &[
    Reason::AwaitingApproval,
    Reason::Suspended,
    Reason::Unreachable,
    Reason::DiffFound,
    Reason::WatchFailed,
    Reason::MemberError,
    Reason::HubReadFailed,
    Reason::Contested,
    Reason::KindNotServed,
    Reason::WaitingForSource,
];

/// Under these, the entries for the clusters are left from before.
const NOT_FOLLOWED: &[Reason] = &[Reason::InvalidSpec, Reason::TooLarge, Reason::ActorParked];

fn is_one_of(name: &str, reasons: &[Reason]) -> bool {
    Reason::parse(name).is_some_and(|reason| reasons.contains(&reason))
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GridQuery {
    /// Words of the name, the reason or a state, as is `cluster`.
    pub object: String,
    pub cluster: String,
    pub problems: bool,
    pub row: usize,
    pub column: usize,
}

/// How much attention an object or a member needs, the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Concern {
    Bad,
    Doubtful,
    /// It may get there by itself.
    Busy,
    Good,
}

/// The one word for how an object or a member stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Verdict {
    pub concern: Concern,
    pub word: String,
}

impl Verdict {
    pub fn of_object(object: &HubObject) -> Self {
        let (ready, holds) =
            (object.readiness(), |name| find(&object.status.conditions, name).is_some_and(|it| it.status == "True"));
        // Such as a pod that crashes or cannot be scheduled.
        let is_diagnosed = |entry: &ClusterStatus| entry.message.as_deref().and_then(split_command).is_some();
        let (concern, word) = match () {
            _ if ready.is_true() && differences(object).next().is_some() => (Concern::Doubtful, "Differs".into()),
            _ if ready.is_true() => (Concern::Good, ready.reason),
            _ if holds("Stalled") && ready.status == "False" => (Concern::Bad, ready.reason),
            _ if is_one_of(&ready.reason, NEED_SOMEONE) || object.status.clusters.iter().any(is_diagnosed) => {
                (Concern::Doubtful, ready.reason)
            }
            _ => (Concern::Busy, ready.reason),
        };
        Self { concern, word }
    }

    pub fn of_member(member: &MemberRecord) -> Self {
        let ready = member.readiness();
        let (concern, word) = match member.state() {
            _ if ready.status == "False" => (Concern::Bad, ready.reason),
            Some(state) => (Concern::Doubtful, state.to_string()),
            None => (if ready.is_true() { Concern::Good } else { Concern::Busy }, ready.reason),
        };
        Self { concern, word }
    }
}

#[derive(Debug, Serialize)]
pub struct Count {
    #[serde(flatten)]
    pub verdict: Verdict,
    pub count: usize,
}

#[derive(Debug, Serialize)]
pub struct Grid {
    /// Of all the objects and members, whatever the filter.
    pub objects: Vec<Count>,
    pub members: Vec<Count>,
    pub restoring: bool,
    /// The hub's lists are not in, so some objects or members may be missing.
    pub listing: bool,
    pub rows: Page<Row>,
    pub columns: Page<Column>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub verdict: Verdict,
    pub summary: Summary,
    pub pin: Option<String>,
    /// Its stages, while a rollout is under way or has failed.
    pub stages: Vec<StageStatus>,
    /// One for each column; `None` where the object is not placed.
    pub cells: Vec<Option<CellState>>,
    /// One for each column, if the object divides replicas.
    pub replicas: Vec<Option<i64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
pub enum CellState {
    Differs,
    /// The rollout has not reached it, or has been taken back.
    Waiting,
    #[serde(untagged)]
    #[display("{_0:?}")]
    Stored(ClusterState),
}

#[derive(Debug, Serialize)]
pub struct Column {
    pub name: String,
    pub verdict: Verdict,
    pub ready: Readiness,
    pub state: Option<MemberState>,
    pub version: Option<String>,
    pub capacity: Option<Box<MemberCapacity>>,
}

impl Column {
    pub(super) fn of(member: &MemberRecord) -> Self {
        Self {
            name: member.metadata.name.clone(),
            verdict: Verdict::of_member(member),
            ready: member.readiness(),
            state: member.state(),
            version: member.status.kubernetes_version.clone(),
            capacity: member.status.capacity.clone(),
        }
    }
}

pub(super) fn differences(object: &HubObject) -> impl Iterator<Item = &DifferenceGroup> {
    object.status.drifted.iter().chain(&object.status.diffed)
}

/// A cell is green only where what the user last asked for runs.
pub(super) fn cells(object: &HubObject) -> impl Iterator<Item = (&ClusterName, CellState)> {
    let (status, rollout) = (&object.status, object.status.rollout.as_deref());
    let differing = BTreeSet::from_iter(differences(object).flat_map(|group| &group.clusters));
    let earlier = rollout.iter().flat_map(|it| it.assigned.iter().filter(|(revision, _)| **revision != it.target));
    let waiting = BTreeSet::from_iter(earlier.flat_map(|(_, clusters)| clusters));
    let failed = rollout.and_then(|it| Some(&it.failure.as_ref()?.cluster));
    let reason = find(&status.conditions, "Ready").map_or("", |ready| &ready.reason);
    let is_observed = status.observed_generation == object.metadata.generation && !is_one_of(reason, NOT_FOLLOWED);
    let is_pinned = is_one_of(reason, &[Reason::Pinned]);
    status.clusters.iter().map(move |entry| {
        let awaits_rollout = is_pinned
            || waiting.contains(&entry.name)
            || entry.reason.as_deref().and_then(Reason::parse) == Some(Reason::WaitingForRollout);
        let state = match entry.state {
            _ if failed == Some(&entry.name) => CellState::Stored(ClusterState::Failed),
            ClusterState::Available | ClusterState::Pending if awaits_rollout => CellState::Waiting,
            ClusterState::Available if !is_observed => CellState::Stored(ClusterState::Pending),
            ClusterState::Available if differing.contains(&entry.name) => CellState::Differs,
            stored => CellState::Stored(stored),
        };
        (&entry.name, state)
    })
}

/// The object's verdict, and each state of its cells but `Available`, which nearly every row would match.
fn shown_words(object: &HubObject, verdict: &Verdict) -> Vec<String> {
    let mut states = Vec::new();
    for (_, state) in cells(object) {
        if state != CellState::Stored(ClusterState::Available) && !states.contains(&state) {
            states.push(state);
        }
    }
    states.iter().map(CellState::to_string).chain([verdict.word.clone()]).collect()
}

fn counts<'a>(verdicts: impl Iterator<Item = &'a Verdict>) -> Vec<Count> {
    let mut counts = BTreeMap::new();
    verdicts.for_each(|verdict| *counts.entry(verdict).or_default() += 1);
    counts.into_iter().map(|(verdict, count)| Count { verdict: verdict.clone(), count }).collect()
}

/// Problems come first, and otherwise the order stays.
pub fn grid<'a>(
    objects: impl Iterator<Item = &'a HubObject>,
    members: impl Iterator<Item = &'a MemberRecord>,
    query: &GridQuery,
) -> Grid {
    let mut objects = Vec::from_iter(objects.map(|object| (Verdict::of_object(object), object)));
    let mut members = Vec::from_iter(members.map(|member| (Verdict::of_member(member), member)));
    let (all_objects, all_members) = (counts(objects.iter().map(|it| &it.0)), counts(members.iter().map(|it| &it.0)));

    let search = Search::new(&query.object);
    objects.retain(|(verdict, object)| {
        (!query.problems || verdict.concern != Concern::Good)
            && (search.is_empty() || search.matches(("", &object.id.to_string()), &shown_words(object, verdict)))
    });
    objects.sort_by_key(|(verdict, _)| verdict.concern);
    let objects = Page::of(objects, query.row, ROWS);

    // A column is as bad as its worst cell in these rows.
    let mut in_rows = HashMap::<&str, Concern>::default();
    for (name, state) in objects.items.iter().flat_map(|(_, object)| cells(object)) {
        let concern = match state {
            CellState::Stored(ClusterState::Available) => Concern::Good,
            CellState::Stored(ClusterState::Failed) => Concern::Bad,
            CellState::Differs | CellState::Stored(ClusterState::Unreachable | ClusterState::Suspended) => {
                Concern::Doubtful
            }
            _ => Concern::Busy,
        };
        in_rows.entry(name.as_str()).and_modify(|worst| *worst = concern.min(*worst)).or_insert(concern);
    }
    let rank = |(verdict, member): &(Verdict, &MemberRecord)| {
        let of_cells = in_rows.get(member.metadata.name.as_str()).copied();
        let of_rows = of_cells.unwrap_or(Concern::Good);
        (of_rows.min(verdict.concern), of_rows, of_cells.is_none())
    };
    let search = Search::new(&query.cluster);
    members.retain(|it @ (verdict, member)| {
        let state = member.state().map(|state| state.to_string()).unwrap_or_default();
        let shown = [&*verdict.word, &state, member.status.kubernetes_version.as_deref().unwrap_or_default()];
        (!query.problems || rank(it).0 != Concern::Good)
            && search.matches(("MemberCluster/", &member.metadata.name), &shown)
    });
    // While all fit, each keeps its place.
    if members.len() > COLUMNS {
        members.sort_by_key(rank);
    }
    let columns = Page::of(members, query.column, COLUMNS).map(|(_, member)| Column::of(member));
    let places: HashMap<_, _> = columns.items.iter().map(|column| column.name.as_str()).zip(0..).collect();
    let rows = objects.map(|(verdict, object)| row(object, verdict, &places));
    Grid { objects: all_objects, members: all_members, restoring: false, listing: false, rows, columns }
}

fn row(object: &HubObject, verdict: Verdict, places: &HashMap<&str, usize>) -> Row {
    let (mut states, mut replicas) = (vec![None; places.len()], Vec::new());
    for (entry, (_, state)) in object.status.clusters.iter().zip(cells(object)) {
        let Some(&place) = places.get(entry.name.as_str()) else { continue };
        states[place] = Some(state);
        if entry.replicas.is_some() {
            replicas.resize(places.len(), None);
            replicas[place] = entry.replicas;
        }
    }
    let rollout = object.status.rollout.iter().filter(|rollout| rollout.phase != Phase::Complete);
    Row {
        name: object.id.to_string(),
        verdict,
        pin: object.pin().cloned(),
        summary: object.status.summary.clone().unwrap_or_default(),
        stages: rollout.flat_map(|rollout| rollout.stages.clone()).collect(),
        cells: states,
        replicas,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{identity::ObjectKind, testing::from_json};

    #[test]
    fn a_cell_is_green_only_where_the_last_edit_runs_and_what_will_not_pass_is_a_problem() {
        let crashes = "pod web-1 crashes; run `fleetsync logs web-1`";
        for (reason, message, cell, concern) in [
            ("NotAvailable", "0 of 1", "Available", Concern::Busy),
            ("NotAvailable", crashes, "Available", Concern::Doubtful),
            ("KindNotServed", "", "Available", Concern::Doubtful),
            ("ActorParked", "", "Pending", Concern::Bad),
            ("Pinned", "", "Waiting", Concern::Bad),
        ] {
            let condition = |name, status| json!({"type": name, "status": status, "reason": reason, "message": "", "observedGeneration": 0, "lastTransitionTime": "2026-01-01T00:00:00Z"});
            let status = json!({
                "observedGeneration": 0,
                "conditions": [condition("Ready", "False"), condition("Stalled", if concern == Concern::Bad { "True" } else { "False" })],
                "clusters": [{"name": "a", "state": "Available"}, {"name": "b", "state": "Applied", "message": message}],
            });
            let json = json!({"metadata": {"name": "web"}, "status": status}).to_string();
            let object = HubObject::decode(ObjectKind::Cluster, &json).unwrap();
            let seen = (json!(cells(&object).next().unwrap().1), Verdict::of_object(&object).concern);
            assert_eq!(seen, (json!(cell), concern), "{reason}");
        }
    }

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
        assert_eq!(json!(found.rows.items[0].cells), json!(["Failed"]));
        for (typed, rows) in [("failed", 1), ("o76 FAIL", 1), ("o75 failed", 0), ("available", 0)] {
            assert_eq!(window(json!({"object": typed})).rows.matched, rows, "{typed}");
        }
        let first = window(json!({}));
        assert_eq!((&*first.columns.items[0].name, json!(first.rows.items[0].cells[0])), ("c432", json!("Failed")));
        assert_eq!(Vec::from_iter(first.objects.iter().map(|it| it.count)), [1, 999]);
        let paged = window(json!({"row": 750, "column": 400}));
        assert_eq!(
            (&*paged.rows.items[1].name, &*paged.columns.items[0].name),
            ("ClusterFederatedObject/o750", "c400")
        );
        assert!(json!(paged).to_string().len() < 64 << 10);
        assert_eq!(window(json!({"object": "/o76", "cluster": "c43"})).columns.matched, 11);
    }
}
