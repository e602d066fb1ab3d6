//! What deserves an Event: a new failure, and anything that is left behind on a member.

use std::collections::BTreeSet;

use super::{Inputs, Progress};
use crate::{
    api::FederatedStatus,
    conditions::find,
    failure::{Class, Reason, name_some, one_line},
    identity::{ClusterName, ResourceId},
    intent::Intent,
    order::Report,
    plan::Warning,
};

const MAX_FAILURE_EVENTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    Normal,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub type_: EventType,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn new(type_: EventType, reason: impl ToString, message: impl AsRef<str>) -> Self {
        Self { type_, reason: reason.to_string(), message: one_line(message.as_ref(), 1024) }
    }

    pub fn normal(reason: impl ToString, message: impl AsRef<str>) -> Self {
        Self::new(EventType::Normal, reason, message)
    }

    pub fn warning(reason: impl ToString, message: impl AsRef<str>) -> Self {
        Self::new(EventType::Warning, reason, message)
    }
}

pub fn between(inputs: &Inputs<'_>, intent: &Intent, next: &FederatedStatus, abandoned: &[&ClusterName]) -> Vec<Event> {
    let mut events = new_failures(inputs.stored, next);
    // The condition is the record of those that have been told.
    let tells = |status: &FederatedStatus, warning: &Warning| {
        find(&status.conditions, "Overridden").is_some_and(|overridden| overridden.message.contains(&warning.message))
    };
    let warnings = inputs.plan.warnings.iter().filter(|warning| tells(next, warning) && !tells(inputs.stored, warning));
    events.extend(warnings.map(|warning| Event::warning(format!("{:?}", warning.reason), &warning.message)));
    if !abandoned.is_empty() && !intent.resources.is_empty() {
        let (clusters, resources) = (name_some(abandoned, 10), name_some(&intent.resources, 15));
        let message = format!("{clusters} left the fleet or could not be reached, and may still hold {resources}");
        events.push(Event::warning("Abandoned", &message));
    }
    // Told once, by the write that takes the resource or the cluster out of the intent.
    let next = Intent::of(next);
    let leaving = |pick: fn(&Report) -> &BTreeSet<ResourceId>| {
        let (mut clusters, mut resources) = (BTreeSet::new(), BTreeSet::new());
        for (name, progress) in inputs.progress {
            let Progress::Reported(report) = progress else { continue };
            let leaves = |id: &&ResourceId| !next.clusters.contains(name) || !next.resources.contains(id);
            for id in pick(report).intersection(&intent.resources).filter(leaves) {
                clusters.insert(name);
                resources.insert(id);
            }
        }
        (!clusters.is_empty()).then(|| format!("{} on {}", name_some(resources, 15), name_some(clusters, 10)))
    };
    if let Some(kept) = leaving(|report| &report.kept) {
        events.push(Event::normal("Kept", format!("left in place: {kept}")));
    }
    if let Some(marked) = leaving(|report| &report.abandoned) {
        events.push(Event::warning("Abandoned", format!("could not remove or unmark {marked}")));
    }
    events
}

fn new_failures(stored: &FederatedStatus, next: &FederatedStatus) -> Vec<Event> {
    let fresh = next.failed.iter().filter(|group| {
        let known = stored.observed_generation == next.observed_generation
            && stored.failed.iter().any(|old| (&old.reason, &old.resource) == (&group.reason, &group.resource));
        !known && Reason::parse(&group.reason).is_some_and(|reason| reason.class() != Class::Waiting)
    });
    let mut events: Vec<_> = fresh
        .take(MAX_FAILURE_EVENTS)
        .map(|group| {
            let resource = group.resource.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
            Event::warning(&group.reason, format!("{}: {resource}{}", name_some(&group.clusters, 3), group.message))
        })
        .collect();
    // Some failures, such as those of placement, belong to no cluster.
    let stalled = |conditions| find(conditions, "Stalled").filter(|stalled| stalled.status == "True");
    if let Some(now) = stalled(&next.conditions)
        && stalled(&stored.conditions).is_none_or(|before| before.reason != now.reason)
        && !next.failed.iter().any(|group| group.reason == *now.reason)
    {
        events.push(Event::warning(&now.reason, &now.message));
    }
    events
}
