//! A `MemberCluster`'s status, which changes with the verdict and not with every probe.

use k8s_openapi::jiff::Timestamp;

use super::conditions::{Truth, condition};
use crate::{
    api::{Condition, MemberStatus},
    failure::one_line,
    fleet::{Contact, MemberReason},
    object::MemberRecord,
};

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
        if let Some(earlier) = super::find(before, "Ready")
            && earlier.reason == ready.reason
            && matches!(reason, MemberReason::Unreachable | MemberReason::Unhealthy)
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
    pub fn status_for(&self, record: &MemberRecord, version: Option<&str>) -> Option<MemberStatus> {
        let generation = record.metadata.generation;
        let status = MemberStatus {
            observed_generation: generation,
            kubernetes_version: version
                .map(|version| one_line(version, 64))
                .or(record.status.kubernetes_version.clone()),
            conditions: vec![Condition { observed_generation: Some(generation), ..self.ready.clone() }],
        };
        (status != record.status).then_some(status)
    }
}
