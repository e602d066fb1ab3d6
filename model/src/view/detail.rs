//! All that the statuses say of one object, of one member, or of one on the other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CellState, Column, Page, Verdict, cells, differences};
use crate::{
    advice,
    api::{Approval, ClusterState, ClusterStatus, DifferenceGroup, FailureGroup, Phase, StageStatus, Taint},
    collections::HashMap,
    conditions::Readiness,
    copy::diagnosis::split_command,
    failure::Reason,
    fleet::MemberState,
    hub::{HubObject, MemberRecord},
    identity::ClusterName,
};

/// Of the clusters of an object or a stage, and of the objects of a member.
const LISTED: usize = 30;

/// One of them may be empty.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DetailQuery {
    pub object: String,
    pub cluster: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    pub object: Option<ObjectDetail>,
    pub member: Option<MemberDetail>,
    /// The object's entry for the member.
    pub entry: Option<ClusterStatus>,
    /// As the grid shows it.
    pub cell: Option<CellState>,
    /// What the rollout met on the member. The entry has moved on since.
    pub rollout_failure: Option<String>,
    pub next_step: Option<String>,
    /// Whole enough to be pasted.
    pub commands: Vec<String>,
    /// The cells of the object, or of the member, that are not well.
    pub unwell: Option<Page<Cell>>,
}

#[derive(Debug, Serialize)]
pub struct ObjectDetail {
    pub verdict: Verdict,
    pub ready: Readiness,
    pub rollout: Option<Rollout>,
    pub approvals: Vec<Approval>,
    pub failed: Vec<FailureGroup>,
    pub differences: Vec<DifferenceGroup>,
    /// Whether the status had to leave something out.
    pub capped: bool,
}

#[derive(Debug, Serialize)]
pub struct MemberDetail {
    #[serde(flatten)]
    pub column: Column,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Debug, Serialize)]
pub struct Cell {
    pub object: String,
    pub cluster: ClusterName,
    pub state: CellState,
}

#[derive(Debug, Serialize)]
pub struct Rollout {
    pub phase: Phase,
    pub message: String,
    pub stages: Vec<Stage>,
}

#[derive(Debug, Serialize)]
pub struct Stage {
    #[serde(flatten)]
    pub status: StageStatus,
    pub cells: Page<Cell>,
}

/// The command that its message ends with, or else the advice for its reason. One that waits for a rollout has the rollout's.
pub fn next_step<'a>(object: &HubObject, entry: &'a ClusterStatus) -> Option<&'a str> {
    let own = entry.reason.as_deref().and_then(Reason::parse);
    let of_rollout = object.status.rollout.as_ref().and_then(|rollout| rollout.blocker()).map(|failure| failure.reason);
    let reason = of_rollout.filter(|_| own.is_none_or(|own| own == Reason::WaitingForRollout)).or(own);
    let command = entry.message.as_deref().and_then(split_command).map(|(_, command)| command);
    command.or(reason.map(Reason::next_step))
}

/// A member can choose a message's words, so only a plain command that reads is offered for pasting.
fn diagnostic_command(message: &str) -> Option<&str> {
    let command = split_command(message)?.1.split('`').nth(1)?;
    let only_reads = ["logs", "events", "get"].iter().any(|verb| command.starts_with(&format!("fleetsync {verb} ")));
    (only_reads && command.chars().all(|c| c.is_ascii_alphanumeric() || " -./=".contains(c))).then_some(command)
}

fn is_well(cell: &Cell) -> bool {
    cell.state == CellState::Stored(ClusterState::Available)
}

fn cells_of(object: &HubObject) -> impl Iterator<Item = Cell> {
    cells(object).map(|(cluster, state)| Cell { object: object.id.to_string(), cluster: cluster.clone(), state })
}

fn worst_first(cells: impl Iterator<Item = Cell>) -> Page<Cell> {
    let mut cells = Vec::from_iter(cells);
    cells.sort_by_key(|cell| (cell.state != CellState::Stored(ClusterState::Failed), is_well(cell)));
    Page::of(cells, 0, LISTED)
}

fn rollout(object: &HubObject, members: &HashMap<&str, &MemberRecord>) -> Option<Rollout> {
    let (status, spec) = (object.status.rollout.as_ref()?, object.spec.as_ref().ok()?.rollout.as_ref()?);
    let mut by_stage = BTreeMap::<_, Vec<_>>::new();
    for cell in cells_of(object) {
        let Some(member) = members.get(cell.cluster.as_str()) else { continue };
        let stage = spec.stage_of(&member.metadata.labels).map_or("*", |index| &spec.stages[index].name);
        by_stage.entry(stage).or_default().push(cell);
    }
    let stage = |it: &StageStatus| Stage {
        status: it.clone(),
        cells: worst_first(by_stage.remove(&*it.name).into_iter().flatten()),
    };
    Some(Rollout {
        phase: status.phase,
        message: status.message.clone(),
        stages: status.stages.iter().map(stage).collect(),
    })
}

/// A command for each suspension that holds the object, on `cluster` if one is given.
fn resumptions(
    object: &HubObject,
    cluster: Option<&ClusterName>,
    members: &HashMap<&str, &MemberRecord>,
) -> Vec<String> {
    let (id, Ok(spec)) = (&object.id, &object.spec) else { return Vec::new() };
    let mut commands = Vec::from_iter(spec.suspend.then(|| format!("fleetsync resume {id}")));
    let names = object.status.clusters.iter().map(|entry| &entry.name);
    for name in names.filter(|name| cluster.is_none_or(|cluster| cluster == *name)) {
        let Some(member) = members.get(name.as_str()) else { continue };
        if spec.suspend_on.iter().any(|suspended| suspended == name.as_str()) {
            commands.push(format!("fleetsync resume {id} --cluster {name}"));
        }
        if member.state() == Some(MemberState::Suspended) {
            commands.push(format!("fleetsync resume member/{name}"));
        }
    }
    commands.truncate(3);
    commands
}

fn of_object(object: &HubObject, cluster: Option<&ClusterName>, members: &HashMap<&str, &MemberRecord>) -> Detail {
    let (id, status, ready) = (&object.id, &object.status, object.readiness());
    let concerns = |clusters: &[ClusterName]| cluster.is_none_or(|cluster| clusters.contains(cluster));
    let more = status
        .failed
        .iter()
        .map(|group| group.more_clusters)
        .chain(differences(object).map(|group| group.more_clusters));
    let entry = cluster.and_then(|cluster| status.cluster(cluster));
    let reason = Reason::parse(&ready.reason);
    let failure = status.rollout.as_ref().and_then(|rollout| rollout.failure.as_ref());
    let failed = failure.filter(|it| concerns(std::slice::from_ref(&it.cluster))).map(|it| &*it.message);
    let message = failed.or(entry.map_or(Some(&ready.message), |it| it.message.as_deref()));

    let mut commands = Vec::from_iter(message.and_then(diagnostic_command).map(String::from));
    let holds = status
        .evictions
        .iter()
        .filter(|it| concerns(std::slice::from_ref(&it.cluster)))
        .filter_map(|it| it.id.as_ref());
    commands.extend(holds.take(1).map(|hold| format!("fleetsync approve {hold}")));
    let can_go_back = status.rollout.as_ref().is_some_and(|it| it.phase == Phase::Halted && it.last_good.is_some());
    commands.extend(can_go_back.then(|| format!("fleetsync rollback {id}")));
    commands.extend(advice::awaited_approvals(object).map(|approval| format!("fleetsync approve {approval} {id}")));
    commands.extend(resumptions(object, cluster, members));
    commands.extend(object.pin().map(|_| format!("fleetsync rollback {id} --undo")));
    commands.push(
        cluster.map_or_else(|| advice::command(object), |cluster| format!("fleetsync why {id} --cluster {cluster}")),
    );
    let mut seen = std::collections::BTreeSet::new();
    commands.retain(|command| seen.insert(command.clone()));
    Detail {
        next_step: entry.map_or(reason.map(Reason::next_step), |entry| next_step(object, entry)).map(Into::into),
        entry: entry.cloned(),
        cell: cells(object).find(|(name, _)| cluster == Some(name)).map(|(_, state)| state),
        rollout_failure: cluster.and(failed).map(Into::into),
        commands,
        unwell: cluster.is_none().then(|| worst_first(cells_of(object).filter(|cell| !is_well(cell)))),
        member: None,
        object: Some(ObjectDetail {
            verdict: Verdict::of_object(object),
            rollout: rollout(object, members),
            approvals: status.approvals.iter().rev().take(5).cloned().collect(),
            failed: status.failed.iter().filter(|group| concerns(&group.clusters)).cloned().collect(),
            differences: differences(object).filter(|group| concerns(&group.clusters)).cloned().collect(),
            capped: more.chain([status.more_failed, status.more_drifted, status.more_diffed]).any(|more| more > 0),
            ready,
        }),
    }
}

fn of_member<'a>(member: &MemberRecord, objects: impl Iterator<Item = &'a HubObject>) -> Detail {
    let name = &member.metadata.name;
    let undo = member.state().and_then(|state| match state {
        MemberState::Leaving => None,
        MemberState::Suspended => Some(format!("fleetsync resume member/{name}")),
        MemberState::Drained => Some(format!("fleetsync drain {name} --undo")),
        MemberState::Cordoned => Some(format!("fleetsync uncordon {name}")),
    });
    let own = objects.filter(|object| Verdict::of_object(object).concern != super::Concern::Good).flat_map(|object| {
        let cell = cells(object).find(|(cluster, _)| cluster.as_str() == name);
        cell.map(|(cluster, state)| Cell { object: object.id.to_string(), cluster: cluster.clone(), state })
    });
    let (labels, taints) = ((*member.metadata.labels).clone(), member.facts().taints);
    Detail {
        member: Some(MemberDetail { column: Column::of(member), labels, taints }),
        commands: undo.into_iter().chain([format!("fleetsync status member/{name}")]).collect(),
        unwell: Some(worst_first(own.filter(|cell| !is_well(cell)))),
        ..Detail::default()
    }
}

/// `None` if there is no such object or member.
pub fn detail<'a>(
    mut objects: impl Iterator<Item = &'a HubObject>,
    members: impl Iterator<Item = &'a MemberRecord>,
    query: &DetailQuery,
) -> Option<Detail> {
    let members = HashMap::from_iter(members.map(|member| (member.metadata.name.as_str(), member)));
    if query.object.is_empty() {
        return Some(of_member(members.get(&*query.cluster)?, objects));
    }
    let object =
        objects.find(|object| query.object.ends_with(&*object.id.name) && object.id.to_string() == query.object)?;
    // Anybody can send a link, and its text must not get into a command.
    let cluster = match members.get(&*query.cluster) {
        _ if query.cluster.is_empty() => None,
        member => Some(ClusterName::from(member?.metadata.name.as_str())),
    };
    Some(of_object(object, cluster.as_ref(), &members))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_command_that_reads_is_offered() {
        for (command, is_offered) in [
            ("fleetsync logs web-1 -n shop", true),
            ("fleetsync logs $(reboot)", false),
            ("fleetsync leave eu-1", false),
        ] {
            assert_eq!(diagnostic_command(&format!("it fails; run `{command}`")).is_some(), is_offered, "{command}");
        }
    }
}
