//! Reads and builds the conditions of a status.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Serialize;

use crate::{api::Condition, interned::Text};

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    False,
    Unknown,
    True,
}

pub fn find<'a>(conditions: &'a [Condition], name: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == name)
}

pub fn is_ready(conditions: &[Condition], generation: i64) -> bool {
    find(conditions, "Ready")
        .is_some_and(|ready| ready.status == "True" && ready.observed_generation == Some(generation))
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
                let [status, reason, message] = [&ready.status, &ready.reason, &ready.message].map(ToString::to_string);
                Self { status, reason, message }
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

/// The same, but rounded up, so that no wait which counts from it comes out short.
pub fn next_second(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).unwrap_or(time))
}

/// A condition that keeps the transition time in `before` unless its truth has changed.
pub fn condition(
    before: &[Condition],
    generation: i64,
    now: Timestamp,
    name: &str,
    (truth, reason, message): (Truth, &str, &str),
) -> Condition {
    let status = Text::from(format!("{truth:?}"));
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
