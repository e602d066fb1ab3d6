//! A `MemberCluster`'s status, which changes with the verdict and not with every probe.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{Condition, MemberCapacity, MemberStatus},
    conditions::{Truth, condition, find},
    failure::{MemberReason, one_line},
    fleet::Contact,
    hub::MemberRecord,
};

const PUBLISHED: &str = "ProfilePublished";

/// What a member's actor has found out besides its health. Where it has not, the stored status stands.
#[derive(Clone, Debug, Default)]
pub struct Learned {
    pub version: Option<String>,
    pub cluster_id: Option<String>,
    pub secret_version: Option<String>,
    /// The inner `None` means that no object asks for it.
    pub capacity: Option<Option<Box<MemberCapacity>>>,
    pub publication: Publication,
    /// When the publication was tried.
    pub at: Timestamp,
    /// When the last probe that was believed ended.
    pub probed: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub enum Publication {
    #[default]
    Unknown,
    Off,
    Tried {
        reason: ProfileReason,
        message: String,
    },
}

/// The reasons of `ProfilePublished`. Their names are public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileReason {
    Published,
    KindNotServed,
    Conflict,
    Rejected,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberVerdict {
    pub reason: MemberReason,
    pub ready: Condition,
}

impl MemberVerdict {
    pub fn new(before: &[Condition], reason: MemberReason, message: &str, now: Timestamp) -> Self {
        let truth = if reason == MemberReason::Connected { Truth::True } else { Truth::False };
        let mut ready = condition(before, 0, now, "Ready", (truth, &format!("{reason:?}"), &one_line(message, 1024)));
        // One outage fails in many wordings. The first is kept.
        if let Some(earlier) = find(before, "Ready")
            && earlier.reason == ready.reason
            && matches!(reason, MemberReason::Unreachable | MemberReason::TlsFailed | MemberReason::Unhealthy)
        {
            ready.message.clone_from(&earlier.message);
        }
        Self { reason, ready }
    }

    pub fn contact(&self) -> Contact {
        match self.reason {
            MemberReason::Connected => Contact::Ready,
            reason => Contact::Lost { reason, since: self.ready.last_transition_time.0 },
        }
    }

    /// `None` if the record says this already.
    pub fn status_for(&self, record: &MemberRecord, learned: &Learned) -> Option<MemberStatus> {
        let (generation, stored) = (record.metadata.generation, &record.status);
        let published = match &learned.publication {
            Publication::Unknown => find(&stored.conditions, PUBLISHED).cloned(),
            Publication::Off => None,
            Publication::Tried { reason, message } => {
                let truth = if *reason == ProfileReason::Published { Truth::True } else { Truth::False };
                let finding = (truth, &*format!("{reason:?}"), &*one_line(message, 1024));
                Some(condition(&stored.conditions, generation, learned.at, PUBLISHED, finding))
            }
        };
        let ready = Condition { observed_generation: Some(generation), ..self.ready.clone() };
        let status = MemberStatus {
            observed_generation: generation,
            kubernetes_version: learned
                .version
                .as_ref()
                .or(stored.kubernetes_version.as_ref())
                .map(|text| one_line(text, 64)),
            cluster_id: learned.cluster_id.clone().or(stored.cluster_id.clone()),
            secret_version: learned.secret_version.clone().or(stored.secret_version.clone()),
            capacity: learned.capacity.as_ref().unwrap_or(&stored.capacity).clone(),
            conditions: [ready].into_iter().chain(published).collect(),
        };
        (status != *stored).then_some(status)
    }
}

/// Whether `found` is the cluster that the record stands for. `pinned` is what was last accepted.
pub fn check_identity(record: &MemberRecord, pinned: Option<&str>, found: &str) -> Result<(), String> {
    let written = record.spec.as_ref().ok().and_then(|spec| spec.cluster_id.as_deref());
    match written.or(pinned).or(record.status.cluster_id.as_deref()).filter(|expected| *expected != found) {
        None => Ok(()),
        Some(expected) => Err(format!(
            "this is the cluster {found}, not {expected}, so nothing is written: correct the kubeconfig, or if it was rebuilt, set spec.clusterID to {found}"
        )),
    }
}

/// Keeps the changes of a member's `status.capacity` a minute apart. Pods come and go far more often.
pub struct CapacityPace {
    last_change: Instant,
    has_changed: bool,
}

impl CapacityPace {
    const PAUSE: Duration = Duration::from_secs(60);

    /// After a restart, the objects that ask for it may take a while to start.
    pub fn new(now: Instant) -> Self {
        Self { last_change: now, has_changed: false }
    }

    /// Whether the status is to say `found` now, in place of `stored`.
    pub fn allows(&mut self, stored: Option<&MemberCapacity>, found: Option<&MemberCapacity>, now: Instant) -> bool {
        let is_first = stored.is_none() && !self.has_changed;
        let is_due = stored != found && (is_first || now >= self.last_change + Self::PAUSE);
        if is_due {
            *self = Self { last_change: now, has_changed: true };
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn capacity_appears_at_once_and_then_changes_once_a_minute() {
        for (mut stored, steps) in [
            (
                None,
                vec![
                    (1, Some(1), true),
                    (60, Some(2), false),
                    (61, Some(2), true),
                    (200, Some(2), false),
                    (201, None, true),
                    (202, Some(1), false),
                ],
            ),
            (Some(1), vec![(5, None, false), (59, Some(2), false), (60, Some(2), true)]),
        ] {
            let mut pace = CapacityPace::new(at(0).instant);
            for (second, found, expected) in steps {
                let [old, new] =
                    [stored, found].map(|it| it.map(|nodes| MemberCapacity { nodes, ..Default::default() }));
                assert_eq!(pace.allows(old.as_ref(), new.as_ref(), at(second).instant), expected, "at {second}");
                stored = if expected { found } else { stored };
            }
        }
    }
}
