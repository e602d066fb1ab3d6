//! The points short of `Ready` at which a pipeline may choose to go on.

use std::collections::BTreeSet;

use crate::{
    api::{ClusterState, ClusterStatus, Phase},
    conditions::find,
    failure::Reason,
    hub::HubObject,
    identity::ClusterName,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Approval,
    Window,
}

impl Gate {
    pub fn reason(self) -> Reason {
        match self {
            Self::Approval => Reason::AwaitingApproval,
            Self::Window => Reason::AwaitingWindow,
        }
    }
}

/// The reason why the present generation is not ready, unless it is stalled.
fn waiting_for(object: &HubObject) -> Option<Reason> {
    let is_stalled = find(&object.status.conditions, "Stalled").is_some_and(|stalled| stalled.status == "True");
    Reason::parse(&object.readiness().reason).filter(|_| !is_stalled && !object.is_deleting())
}

/// Where the rollout of the present generation stands, if nothing else is wrong.
pub fn gate(object: &HubObject) -> Option<Gate> {
    let rollout = object.status.rollout.as_ref()?;
    match (waiting_for(object)?, rollout.phase) {
        (Reason::Suspended, _) => None,
        (_, Phase::AwaitingApproval) => Some(Gate::Approval),
        (_, Phase::AwaitingWindow) if rollout.opens_at.is_some() => Some(Gate::Window),
        _ => None,
    }
}

/// The unreachable members, if it is at a gate, or else is available on all the others and on at least one.
pub fn lacks_only(object: &HubObject) -> BTreeSet<ClusterName> {
    let is_unreachable =
        |entry: &&ClusterStatus| entry.reason.as_deref().and_then(Reason::parse) == Some(Reason::Unreachable);
    let (unreachable, others): (Vec<_>, Vec<_>) = object.status.clusters.iter().partition(is_unreachable);
    let is_done = waiting_for(object) == Some(Reason::Unreachable)
        && object.status.rollout.as_ref().is_none_or(|rollout| rollout.phase == Phase::Complete)
        && !others.is_empty()
        && others.iter().all(|entry| entry.state == ClusterState::Available);
    unreachable.into_iter().filter(|_| is_done || gate(object).is_some()).map(|entry| entry.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::identity::ObjectKind;

    /// Each cluster is `Available`, or else waits for that reason.
    fn object(generation: u8, reason: &str, phase: Option<&str>, clusters: &[&str]) -> HubObject {
        let ready = json!({"type": "Ready", "status": "False", "reason": reason, "message": "", "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let entry = |(n, word): (usize, &&str)| json!({"name": format!("m{n}"), "state": if *word == "Available" { word } else { "Pending" }, "reason": word});
        let rollout = phase.map(|phase| json!({"phase": phase, "target": "a", "message": ""}));
        let status = json!({"conditions": [ready], "rollout": rollout, "clusters": Value::from_iter(clusters.iter().enumerate().map(entry))});
        let json = json!({"metadata": {"name": "web", "generation": generation}, "status": status});
        HubObject::decode(ObjectKind::Cluster, &json.to_string()).unwrap()
    }

    #[test]
    fn a_milestone_needs_the_present_generation_and_nothing_else_amiss() {
        for (object, expected) in [
            (object(1, "Unreachable", None, &["Available", "Unreachable"]), (None, 1)),
            (object(1, "Unreachable", Some("Complete"), &["Available", "Unreachable"]), (None, 1)),
            (object(1, "Unreachable", Some("Soaking"), &["Available", "Unreachable"]), (None, 0)),
            (object(1, "Unreachable", None, &["NotAvailable", "Unreachable"]), (None, 0)),
            (object(1, "Unreachable", None, &["Unreachable"]), (None, 0)),
            (object(2, "Unreachable", None, &["Available", "Unreachable"]), (None, 0)),
            (object(1, "AwaitingApproval", Some("AwaitingApproval"), &["Unreachable"]), (Some(Gate::Approval), 1)),
            (object(2, "AwaitingApproval", Some("AwaitingApproval"), &[]), (None, 0)),
            (object(1, "AwaitingWindow", Some("AwaitingWindow"), &[]), (None, 0)),
        ] {
            assert_eq!((gate(&object), lacks_only(&object).len()), expected, "{:?}", object.status);
        }
    }
}
