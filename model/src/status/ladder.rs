//! The condition ladder. `Ready` repeats its first false rung, or else its first unknown one.

use super::{
    Inputs,
    cluster::ClusterAssessment,
    differences::describe,
    headline::{Finding, halted, headline, stamp},
};
use crate::{
    api::{Condition, Conditions, EvictionState, FederatedStatus, Mode},
    conditions::{Truth, find},
    failure::{Class, Failure, Reason, name_some},
    plan::{Life, Pin, Plan, Staging},
};

pub const RUNGS: [&str; 5] = ["Scheduled", "RolloutStarted", "Overridden", "Applied", "Available"];

pub fn conditions(inputs: &Inputs<'_>, standings: &[ClusterAssessment], next: &FederatedStatus) -> Conditions {
    let Inputs { plan, stored, generation, now, .. } = *inputs;
    if let Some(failure) = plan.defect() {
        return halted(&stored.conditions, generation, now, failure);
    }
    let unscheduled = unscheduled(plan);
    let total = plan.selected.len();
    let of_all = |what: &str| format!("{what} {total} of {total} clusters");
    let rung = |failure: Option<Failure>, met: Finding| {
        failure.map_or(met, |failure| Finding::unmet(truth(failure.reason), &failure))
    };
    let warnings = plan.warnings.iter().map(|warning| warning.message.as_str()).collect::<Vec<_>>().join("; ");

    let staged = next.rollout.as_ref().filter(|_| matches!(plan.staging, Staging::On(_)));
    let rollout = staged.and_then(|rollout| plan.pin.as_ref().and_then(Pin::blocker).or_else(|| rollout.blocker()));
    // With nothing selected, "applied everywhere" would be true and say nothing.
    let lacking = || unscheduled.clone().filter(|_| total == 0).or_else(|| passed_over(&staged?.target, standings));
    let surplus = || {
        let (cluster, surplus) = plan.surplus.first_key_value()?;
        Some(Failure::new(surplus.reason, format!("{cluster}: {surplus}")))
    };
    let paused = if plan.failover_paused { "; failover waits, since too many members are down" } else { "" };
    let mut rungs = [
        rung(
            plan.unread.clone().or(unscheduled.clone()),
            Finding::met("Selected", format!("selected clusters: {total}{paused}")),
        ),
        rung(plan.halt.clone(), Finding::met("Started", "")),
        rung(
            worst(standings, |reason| {
                matches!(reason, Reason::OverrideFailed | Reason::ChartFetchFailed | Reason::ChartRenderFailed)
            }),
            Finding::met("Rendered", warnings),
        ),
        rung(
            rollout.clone().or_else(|| worst(standings, |reason| !reason.is_about_health())).or_else(lacking),
            Finding::met("Applied", of_all("applied to")),
        ),
        rung(
            rollout.clone().or_else(|| worst(standings, |_| true)).or_else(lacking).or_else(surplus),
            Finding::met("Available", of_all("available on")),
        ),
    ];
    let [.., top] = &rungs;
    let mut ready =
        rungs.iter().filter(|rung| rung.truth != Truth::True).min_by_key(|rung| rung.truth).unwrap_or(top).clone();
    if let Some(pin) = plan.pin.as_ref().filter(|pin| pin.blocker().is_none()) {
        ready.message += &format!("; pinned to revision {}", pin.revision);
    }
    if let Some(first) = next.drifted.first().filter(|_| ready.truth == Truth::True) {
        ready.message += &format!("; but {}", describe(first));
    }
    if plan.life == Life::Deleting {
        let message = worst(standings, |_| true).map_or("every copy is gone".into(), |failure| failure.to_string());
        let reason = plan.halt.as_ref().map_or("Deleting".into(), |failure| failure.reason.to_string());
        ready = Finding { truth: Truth::False, reason, message };
        rungs.fill(ready.clone());
    }
    let blocker = worst(standings, |reason| reason == Reason::RemovalHeld)
        .or(rollout.filter(|blocker| blocker.reason.class() == Class::User))
        .or(unscheduled.filter(|_| plan.unread.is_none()))
        .or_else(|| worst(standings, |reason| reason.class() == Class::User));
    stamp(
        headline(ready, blocker.as_ref())
            .into_iter()
            .chain(RUNGS.into_iter().zip(rungs))
            .chain(occasional(plan, standings, next)),
        &stored.conditions,
        generation,
        now,
    )
}

/// A rollout completes without a suspended member, which holds what it was given and so reports no failure.
fn passed_over(target: &str, standings: &[ClusterAssessment]) -> Option<Failure> {
    let behind = standings.iter().filter(|it| it.selected && it.entry.revision.as_deref() != Some(target));
    let names = Some(name_some(behind.map(|it| &it.entry.name), 3)).filter(|names| !names.is_empty())?;
    Some(Failure::new(
        Reason::WaitingForRollout,
        format!("{names}: passed over while suspended, so revision {target} has yet to arrive"),
    ))
}

/// The conditions that are present only when they have something to say.
fn occasional(plan: &Plan, standings: &[ClusterAssessment], next: &FederatedStatus) -> Vec<(&'static str, Finding)> {
    let mut found = Vec::new();
    if plan.policy.apply.mode == Mode::ReportDiff {
        let unchecked = worst(standings, |reason| reason != Reason::DiffFound && !reason.is_about_health());
        let checked = || Finding::met(if next.diffed.is_empty() { "NoDiffFound" } else { "DiffFound" }, "");
        found.push((
            "DiffReported",
            unchecked.map_or_else(checked, |failure| Finding::unmet(truth(failure.reason), &failure)),
        ));
    }
    if let Some(first) = next.drifted.first() {
        found.push(("Drifted", Finding::met("DriftFound", describe(first))));
    } else if plan.policy.apply.mode == Mode::ReportDrift {
        found.push(("Drifted", Finding { truth: Truth::False, reason: "NoDriftFound".into(), message: String::new() }));
    }
    match &plan.status_back {
        Some(Ok(())) => found.push(("StatusReturned", Finding::met("Returned", ""))),
        Some(Err((problem, message))) => {
            found.push((
                "StatusReturned",
                Finding { truth: Truth::False, reason: format!("{problem:?}"), message: message.clone() },
            ));
        }
        None => {}
    }
    let held = || next.evictions.iter().filter(|eviction| eviction.state == EvictionState::Held);
    if held().next().is_some() {
        let ids: std::collections::BTreeSet<_> = held().filter_map(|eviction| eviction.id.as_ref()).collect();
        let message = format!(
            "removal from {} is held; to go ahead, approve {}",
            name_some(held().map(|eviction| &eviction.cluster), 10),
            name_some(ids, 10)
        );
        found.push(("RemovalHeld", Finding::met("RemovalHeld", message)));
    }
    found
}

/// Whether the two agree in all but their messages.
pub fn same_verdicts(a: &[Condition], b: &[Condition]) -> bool {
    let verdict = |c: &Condition| (c.type_.clone(), c.status.clone(), c.observed_generation);
    let scheduled = |conditions| find(conditions, RUNGS[0]);
    a.iter().map(verdict).eq(b.iter().map(verdict)) && scheduled(a) == scheduled(b)
}

fn unscheduled(plan: &Plan) -> Option<Failure> {
    if !plan.unknown.is_empty() {
        let names = name_some(&plan.unknown, 5);
        Some(Failure::new(
            Reason::ClusterNotFound,
            format!("spec.placement.clusters: no MemberCluster is named {names}"),
        ))
    } else {
        plan.shortfall.clone()
    }
}

pub fn truth(reason: Reason) -> Truth {
    match reason {
        Reason::HubReadFailed | Reason::Unreachable | Reason::Pending => Truth::Unknown,
        _ => Truth::False,
    }
}

/// The failure that most needs attention among those that `counts`, with the clusters that have its reason.
fn worst(standings: &[ClusterAssessment], counts: impl Fn(Reason) -> bool) -> Option<Failure> {
    let all = standings
        .iter()
        .flat_map(|standing| standing.failures.iter().map(move |failure| (&standing.entry.name, failure)));
    let (cluster, failure) = all
        .filter(|(_, failure)| counts(failure.reason))
        .min_by_key(|(_, failure)| (truth(failure.reason), failure.reason.class(), failure.reason))?;
    let alike = |standing: &&ClusterAssessment| {
        standing.entry.name != *cluster && standing.failures.iter().any(|other| other.reason == failure.reason)
    };
    let others = name_some(standings.iter().filter(alike).map(|standing| &standing.entry.name), 3);
    let also = if others.is_empty() { others } else { format!(" (also {others})") };
    Some(Failure::new(failure.reason, format!("{cluster}{also}: {failure}")))
}
