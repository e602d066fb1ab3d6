//! Builds conditions in the kstatus convention.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Serialize;

use crate::{
    api::Condition,
    failure::{Class, Failure, Reason},
};

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    False,
    Unknown,
    True,
}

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

pub fn find<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == name)
}

/// The `Ready` condition, unless it speaks of an earlier generation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Readiness {
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Readiness {
    pub fn of(conditions: &[Condition], generation: i64) -> Self {
        match find(conditions, "Ready").filter(|ready| ready.observed_generation == Some(generation)) {
            Some(ready) => {
                Self { status: ready.status.clone(), reason: ready.reason.clone(), message: ready.message.clone() }
            }
            None => Self::not_observed("this generation"),
        }
    }

    pub fn not_observed(what: &str) -> Self {
        Self {
            status: "Unknown".into(),
            reason: "NotObserved".into(),
            message: format!("the operator has not seen {what} yet"),
        }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// The API keeps no more.
pub fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// A condition that keeps the transition time in `before` unless its truth has changed.
pub fn condition(
    before: &[Condition],
    generation: i64,
    now: Timestamp,
    name: &str,
    (truth, reason, message): (Truth, &str, &str),
) -> Condition {
    let status = format!("{truth:?}");
    let unchanged = find(before, name).filter(|earlier| earlier.status == status);
    Condition {
        type_: name.into(),
        last_transition_time: unchanged
            .map_or(Time(whole_seconds(now)), |earlier| earlier.last_transition_time.clone()),
        status,
        reason: reason.into(),
        message: message.into(),
        observed_generation: Some(generation),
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
) -> Vec<Condition> {
    let stamped = |(name, found): (&str, Finding)| {
        condition(before, generation, now, name, (found.truth, &found.reason, &found.message))
    };
    findings.into_iter().map(stamped).collect()
}

/// The conditions of an object that nothing looks after: it cannot be read, or it has no actor.
pub fn halted(before: &[Condition], generation: i64, now: Timestamp, failure: &Failure) -> Vec<Condition> {
    let blocker = Some(failure).filter(|failure| failure.reason.class() == Class::User);
    let rungs = super::ladder::RUNGS.map(|name| (name, Finding::unmet(Truth::Unknown, failure)));
    stamp(
        headline(Finding::unmet(super::ladder::truth(failure.reason), failure), blocker).into_iter().chain(rungs),
        before,
        generation,
        now,
    )
}
