//! `Ready`, `Reconciling` and `Stalled`, in the kstatus convention.

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{Condition, Conditions},
    conditions::{Truth, condition},
    failure::{Class, Failure, Reason},
};

#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub truth: Truth,
    pub reason: String,
    pub message: String,
}

impl Finding {
    pub fn met(reason: &str, message: impl Into<String>) -> Self {
        Self { truth: Truth::True, reason: reason.into(), message: message.into() }
    }

    pub fn unmet(truth: Truth, failure: &Failure) -> Self {
        Self { truth, reason: failure.reason.to_string(), message: failure.to_string() }
    }
}

/// `Ready`, `Reconciling` and `Stalled`. `blocker` is a failure that only the user can clear.
pub(super) fn headline(ready: Finding, blocker: Option<&Failure>) -> [(&'static str, Finding); 3] {
    let not = || Finding { truth: Truth::False, reason: ready.reason.clone(), message: String::new() };
    let at_work = ready.truth != Truth::True
        && blocker.is_none()
        && !matches!(Reason::parse(&ready.reason), Some(Reason::Suspended | Reason::DiffFound));
    let reconciling = if at_work { Finding { truth: Truth::True, ..ready.clone() } } else { not() };
    let stalled = blocker.map_or_else(not, |failure| Finding::unmet(Truth::True, failure));
    [("Ready", ready), ("Reconciling", reconciling), ("Stalled", stalled)]
}

pub(super) fn stamp(
    findings: impl IntoIterator<Item = (&'static str, Finding)>,
    before: &[Condition],
    generation: i64,
    now: Timestamp,
) -> Conditions {
    let stamped = |(name, found): (&str, Finding)| {
        condition(before, generation, now, name, (found.truth, &found.reason, &found.message))
    };
    findings.into_iter().map(stamped).collect::<Vec<_>>().into()
}

/// The conditions of an object that nothing looks after: it cannot be read, or it has no actor.
pub fn halted(before: &[Condition], generation: i64, now: Timestamp, failure: &Failure) -> Conditions {
    let blocker = Some(failure).filter(|failure| failure.reason.class() == Class::User);
    let rungs = super::ladder::RUNGS.map(|name| (name, Finding::unmet(Truth::Unknown, failure)));
    stamp(
        headline(Finding::unmet(super::ladder::truth(failure.reason), failure), blocker).into_iter().chain(rungs),
        before,
        generation,
        now,
    )
}
