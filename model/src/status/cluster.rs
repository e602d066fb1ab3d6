//! How one cluster stands, and what it may still hold.

use std::collections::BTreeSet;

use super::{Inputs, Progress};
use crate::{
    api::{ClusterState, ClusterStatus, DeletionPolicy, Eviction, EvictionState, ReleaseRun},
    failure::{Class, Failure, Reason, one_line},
    fleet::Contact,
    identity::{ClusterName, ResourceId},
    intent::Intent,
    interned::Interned,
    plan::Aim,
};

const MAX_MESSAGE_BYTES: usize = 768;

pub enum Entry {
    Listed {
        standing: ClusterAssessment,
        may_hold: BTreeSet<ResourceId>,
    },
    /// It holds nothing of ours, and is not to.
    Cleared,
    /// It may hold copies, and the user has given them up.
    Abandoned,
}

pub struct ClusterAssessment {
    pub entry: ClusterStatus,
    pub selected: bool,
    /// The one that most needs attention comes first.
    pub failures: Vec<Failure>,
    /// Read back from the stored status, for want of a report.
    pub carried: bool,
}

impl ClusterAssessment {
    pub fn is_applied(&self) -> bool {
        self.selected && self.failures.iter().all(|failure| !stops_apply(failure.reason))
    }
}

fn stops_apply(reason: Reason) -> bool {
    !reason.is_about_health()
        && !matches!(reason, Reason::RemovalPending | Reason::RemovalRejected | Reason::RemovalHeld)
}

pub fn is_failure(failure: &Failure) -> bool {
    failure.reason.class() != Class::Waiting && failure.reason != Reason::RemovalHeld
}

pub fn assess(
    inputs: &Inputs<'_>,
    intent: &Intent,
    name: &ClusterName,
    before: Option<&ClusterStatus>,
    eviction: Option<&Eviction>,
) -> Entry {
    let Some(member) = inputs.fleet.get(name) else { return Entry::Abandoned };
    let aim = inputs.plan.aim(name);
    let progress = inputs.progress.get(name).copied().unwrap_or(Progress::Resumed);

    let was_reached = intent.clusters.contains(name);
    let mut may_hold = match (was_reached, progress) {
        (false, _) => BTreeSet::new(),
        (true, Progress::Reported(report)) => &*intent.resources_on(name) - &report.gone,
        (true, _) => intent.resources_on(name).into_owned(),
    };
    // A cluster that is down stays out of the intent, so that it cannot hold up a deletion.
    let reached = match &aim {
        Aim::Deliver(rendered) if rendered.is_empty() => !may_hold.is_empty(),
        Aim::Deliver(_) => was_reached || member.contact == Contact::Ready,
        Aim::Evacuate | Aim::Hold(_) => was_reached,
    };
    let braked = eviction.and_then(braked);
    let only_removes = matches!(&aim, Aim::Evacuate) || matches!(&aim, Aim::Deliver(rendered) if rendered.is_empty());
    match &aim {
        Aim::Deliver(rendered) if reached => may_hold.extend(rendered.iter().map(|resource| resource.id.clone())),
        Aim::Evacuate if may_hold.is_empty() => return Entry::Cleared,
        Aim::Evacuate
            if inputs.plan.policy.deletion.policy == DeletionPolicy::Orphan
                && matches!(member.contact, Contact::Lost { .. }) =>
        {
            return Entry::Abandoned;
        }
        _ => {}
    }

    let selected = inputs.plan.selected.contains_key(name);
    let mut failures = match (&aim, &member.contact, progress) {
        // Helm has to ask the member, so its outage is the cause.
        (Aim::Hold(failure), contact, _)
            if failure.reason != Reason::RenderingChart || !matches!(contact, Contact::Lost { .. }) =>
        {
            vec![failure.clone()]
        }
        _ if only_removes && braked.is_some() => Vec::new(),
        (_, Contact::Lost { reason, since }, _) => {
            let way_out =
                if selected { String::new() } else { format!("; to stop waiting, {}", inputs.plan.how_to_abandon) };
            vec![Failure::new(
                Reason::Unreachable,
                format!("the member has not been ready since {since} ({reason:?}){way_out}"),
            )]
        }
        (Aim::Deliver(rendered), Contact::Ready, _) if rendered.is_empty() && !reached => Vec::new(),
        (.., Progress::Reported(report)) => report.failures.clone(),
        (.., Progress::Resumed)
            if let Some(standing) =
                before.and_then(|entry| carry(inputs, entry, selected, reached, braked.as_ref())) =>
        {
            return Entry::Listed { standing, may_hold };
        }
        _ => vec![pending()],
    };
    failures.extend(braked);
    if aim == Aim::Evacuate && failures.is_empty() {
        failures.push(Failure::new(Reason::RemovalPending, "waiting until no earlier write can still arrive"));
    }
    failures.sort_by_key(|failure| (failure.reason.class(), failure.reason));

    let (picked, stand_in) = inputs.plan.pick_of(name, before);
    let entry = ClusterStatus {
        name: name.clone(),
        state: if aim == Aim::Evacuate { ClusterState::Removing } else { state(failures.first()) },
        reached,
        inherited: before.is_some_and(|entry| entry.inherited) && !matches!(aim, Aim::Deliver(_)),
        revision: before.and_then(|entry| entry.revision.clone()),
        jobs: match progress {
            Progress::Reported(report) => report.jobs.clone().into(),
            Progress::Awaited | Progress::Resumed => before.map(|entry| entry.jobs.clone()).unwrap_or_default(),
        },
        releases: releases(before, progress, &failures),
        only: Default::default(),
        picked,
        stand_in,
        replicas: inputs.plan.replicas.get(name).copied(),
        feedback: match progress {
            _ if !inputs.plan.policy.observation.has_feedback() => Default::default(),
            Progress::Reported(report) if matches!(aim, Aim::Deliver(_)) => report.feedback.clone().into(),
            _ => before.map(|entry| entry.feedback.clone()).unwrap_or_default(),
        },
        reason: failures.first().map(|failure| failure.reason.to_string().into()),
        message: failures.first().map(|failure| one_line(&failure.to_string(), MAX_MESSAGE_BYTES).into()),
    };
    let mut standing = ClusterAssessment { entry, selected, failures, carried: false };
    if standing.is_applied() {
        standing.entry.revision = inputs.plan.revision_of(name).map(Into::into);
    }
    Entry::Listed { standing, may_hold }
}

/// A record outlasts its release's hooks until all is done there. So an undo finds it, and runs no hook again.
fn releases(before: Option<&ClusterStatus>, progress: Progress<'_>, failures: &[Failure]) -> Interned<Vec<ReleaseRun>> {
    let stored = before.map(|entry| entry.releases.clone()).unwrap_or_default();
    let Progress::Reported(report) = progress else { return stored };
    let unreported = stored.iter().filter(|run| report.releases.iter().all(|other| other.name != run.name));
    let mut runs = Vec::from_iter(report.releases.iter().chain(unreported.filter(|_| !failures.is_empty())).cloned());
    runs.sort_by(|a, b| a.name.cmp(&b.name));
    runs.into()
}

fn braked(eviction: &Eviction) -> Option<Failure> {
    match (eviction.state, &eviction.id) {
        (EvictionState::Waiting, _) => {
            Some(Failure::new(Reason::RemovalPending, "its removal starts after brake.grace; an undo cancels it"))
        }
        (EvictionState::Held, id) => {
            let id = id.as_deref().unwrap_or_default();
            Some(Failure::new(
                Reason::RemovalHeld,
                format!("too much would be removed at once: undo the change, or run `fleetsync approve {id}`"),
            ))
        }
        (EvictionState::Released | EvictionState::Done, _) => None,
    }
}

fn pending() -> Failure {
    Failure::new(Reason::Pending, "waiting for the first result")
}

fn state(worst: Option<&Failure>) -> ClusterState {
    let Some(failure) = worst else { return ClusterState::Available };
    match failure.reason {
        Reason::Suspended => ClusterState::Suspended,
        Reason::Unreachable => ClusterState::Unreachable,
        Reason::NotAvailable | Reason::RemovalPending | Reason::RemovalHeld => ClusterState::Applied,
        _ if is_failure(failure) => ClusterState::Failed,
        _ => ClusterState::Pending,
    }
}

/// The stored entry, if it speaks of the same work. This is what keeps a restart silent.
fn carry(
    inputs: &Inputs<'_>,
    entry: &ClusterStatus,
    selected: bool,
    reached: bool,
    braked: Option<&Failure>,
) -> Option<ClusterAssessment> {
    let stored = inputs.stored;
    let same_work = stored.observed_generation == inputs.generation
        && inputs.plan.has_content_of(stored)
        && entry.reached == reached
        && (entry.picked, entry.stand_in) == inputs.plan.pick_of(&entry.name, Some(entry))
        && entry.replicas.as_ref() == inputs.plan.replicas.get(&entry.name)
        && braked.is_some_and(|failure| failure.reason == Reason::RemovalHeld)
            == (entry.reason.as_deref().and_then(Reason::parse) == Some(Reason::RemovalHeld))
        && (entry.state == ClusterState::Removing) != selected;
    if !same_work {
        return None;
    }
    let failures = match (&entry.reason, entry.state) {
        (_, ClusterState::Available) => Vec::new(),
        (None, _) => return None,
        (Some(reason), _) => {
            let group =
                stored.failed.iter().find(|group| group.reason == **reason && group.clusters.contains(&entry.name));
            let message = group.map(|group| &*group.message).or(entry.message.as_deref()).unwrap_or(reason);
            let resource = group.and_then(|group| group.resource.clone());
            vec![Failure { resource, ..Failure::new(Reason::parse(reason)?, message) }]
        }
    };
    Some(ClusterAssessment { entry: entry.clone(), selected, failures, carried: true })
}
