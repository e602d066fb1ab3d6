//! Moves a rollout on from how its clusters stand, and tells of its stages.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::{Event, Inputs, Progress, cluster::ClusterAssessment};
use crate::{
    api::{Phase, RolloutStatus},
    failure::Reason,
    fleet::Contact,
    identity::{ClusterName, ResourceId},
    kinds,
    plan::Staging,
    rollout::{self, Cluster, Health, Pods},
};

fn health(inputs: &Inputs<'_>, standing: &ClusterAssessment) -> Health {
    let name = &standing.entry.name;
    let member = inputs.fleet.get(name);
    if member.is_none_or(|member| matches!(member.contact, Contact::Lost { .. }) || member.facts.suspended)
        || inputs.plan.suspended_on.contains(name)
    {
        return Health::Away;
    }
    let failed =
        standing.failures.iter().find(|failure| matches!(failure.reason, Reason::Unhealthy | Reason::HookFailed));
    let Some(failure) = failed.or(standing.failures.first()) else { return Health::Available };
    match failure.reason {
        Reason::Unhealthy | Reason::HookFailed => Health::Failed(failure.to_string()),
        Reason::NotAllowed => Health::Away,
        Reason::Pending
        | Reason::RenderingChart
        | Reason::WaitingForRollout
        | Reason::WaitingForDependency
        | Reason::RevisionUnavailable
        | Reason::MemberAhead
        | Reason::RemovalHeld => Health::Undecided(failure.to_string()),
        _ => Health::Progressing(failure.to_string()),
    }
}

fn workloads(Inputs { plan, progress, .. }: &Inputs<'_>, name: &ClusterName) -> BTreeMap<ResourceId, Pods> {
    let pods = |id| match progress.get(name) {
        Some(Progress::Reported(report)) if report.idle.contains(id) => Pods::None,
        _ => Pods::Some,
    };
    let rendered = plan.selected.get(name).into_iter().flatten().flat_map(|all| all.iter());
    rendered
        .filter(|one| kinds::is_workload(&one.id) && one.hook().is_none())
        .map(|one| (one.id.clone(), pods(&one.id)))
        .collect()
}

pub fn advance(inputs: &Inputs<'_>, standings: &[ClusterAssessment]) -> (Option<RolloutStatus>, Option<Timestamp>) {
    let stored = inputs.stored.rollout.as_deref();
    let selected = || standings.iter().filter(|standing| standing.selected);
    match &inputs.plan.staging {
        Staging::Off => (None, None),
        Staging::Paused => (stored.map(RolloutStatus::paused), None),
        // After a restart, no soak ends and no timeout strikes on the strength of old news.
        Staging::On(_) if stored.is_some() && selected().any(|standing| standing.carried) => (stored.cloned(), None),
        Staging::On(rules) => {
            let cluster = |standing: &ClusterAssessment| Cluster {
                name: standing.entry.name.clone(),
                health: health(inputs, standing),
                is_reached: standing.entry.reached,
                applied: standing.entry.revision.as_deref().map(Into::into),
                workloads: workloads(inputs, &standing.entry.name),
            };
            let (next, wake_at) =
                rollout::advance(rules, stored, &selected().map(cluster).collect::<Vec<_>>(), inputs.now);
            (Some(next), wake_at)
        }
    }
}

/// Whether something waits for this to be stored. Counts and words can go with the next write.
pub fn is_decision(before: Option<&RolloutStatus>, now: Option<&RolloutStatus>) -> bool {
    let decided = |state: &RolloutStatus| {
        (state.target.clone(), state.phase, state.assigned.clone(), state.soaking_since.clone())
    };
    before.map(decided) != now.map(decided)
}

pub fn events(before: Option<&RolloutStatus>, now: &RolloutStatus) -> Vec<Event> {
    let before = before.filter(|before| before.target == now.target);
    let (target, mut events) = (&now.target, Vec::new());
    for stage in &now.stages {
        let earlier = before.and_then(|before| before.stages.iter().find(|earlier| earlier.name == stage.name));
        if stage.updated > 0 && earlier.is_none_or(|earlier| earlier.updated == 0 && !earlier.passed) {
            events.push(Event::normal("StageStarted", format!("stage {} takes revision {target}", stage.name)));
        }
        if stage.passed && earlier.is_some_and(|earlier| !earlier.passed) {
            events.push(Event::normal("StagePassed", format!("revision {target} has passed stage {}", stage.name)));
        }
    }
    // A failure is told as any other stall is.
    match now.phase {
        _ if before.is_some_and(|before| before.phase == now.phase) => {}
        Phase::AwaitingApproval => events.push(Event::normal(Reason::AwaitingApproval, &now.message)),
        Phase::AwaitingWindow => events.push(Event::normal(Reason::AwaitingWindow, &now.message)),
        Phase::Complete => events.push(Event::normal("RolloutComplete", &now.message)),
        _ => {}
    }
    events
}
