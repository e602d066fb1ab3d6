//! Tells when the hub has been set back: a copy is then marked with a later *serial* than its object has.
//!
//! An object's serial is its generation plus `status.serialOffset`, which counts the changes that leave the generation alone.

use k8s_openapi::jiff::Timestamp;

use crate::{api::FederatedStatus, failure::Reason, hub::HubObject, marks::Serial};

pub fn of(object: &HubObject, offset: u32) -> Serial {
    if !object.id.kind.is_native() {
        return Serial::default();
    }
    let generation = u32::try_from(object.metadata.generation).unwrap_or(u32::MAX);
    Serial::new(&object.metadata.uid, generation.saturating_add(offset))
}

pub fn is_held(status: &FederatedStatus) -> bool {
    status.clusters.iter().any(|entry| entry.reason.as_deref().and_then(Reason::parse) == Some(Reason::MemberAhead))
}

/// An offset that puts an object ahead of every copy: its serial has grown by less than one a second since the last such leap.
pub fn leap(stored: u32, now: Timestamp) -> u32 {
    now.as_second().try_into().unwrap_or(0).max(stored.saturating_add(1))
}

/// The offset for a plan, which `has_new_content` if the status speaks of other resources or values.
pub fn next_offset(object: &HubObject, has_new_content: bool, now: Timestamp) -> u32 {
    let (status, is_edited) = (&object.status, object.status.observed_generation != object.metadata.generation);
    match status.serial_offset {
        _ if !object.id.kind.is_native() => 0,
        stored if (is_edited || has_new_content) && is_held(status) => leap(stored, now),
        stored => stored.saturating_add((has_new_content && !is_edited).into()),
    }
}

/// Whether `next` gives some cluster another revision or other replicas.
pub fn has_moved_on(stored: &FederatedStatus, next: &FederatedStatus) -> bool {
    fn given(status: &FederatedStatus) -> impl PartialEq {
        let replicas = status.scheduling.iter().flat_map(|it| &it.given).map(|given| &given.replicas);
        (status.rollout.as_ref().map(|rollout| &rollout.assigned), Vec::from_iter(replicas))
    }
    // While a copy is held, only the user lets it go.
    stored.is_assessed() && !is_held(next) && given(stored) != given(next)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::identity::{ObjectKind, ResourceId};

    #[test]
    fn only_an_edit_gets_an_object_past_a_copy_that_is_ahead() {
        let object = |uid, generation: i64, reason: &str| {
            let status = json!({"observedGeneration": 3, "serialOffset": 2, "clusters": [{"name": "a", "state": "Failed", "reason": reason}]});
            let json = json!({"metadata": {"name": "web", "uid": uid, "generation": generation}, "status": status});
            HubObject::decode(ObjectKind::Cluster, &json.to_string()).unwrap()
        };
        let (copy, now) = (ResourceId::new("", "ConfigMap", None, "a"), Timestamp::from_second(1000).unwrap());
        for (object, has_new_content, mark, is_held) in [
            (object("1", 3, ""), false, 5, false),
            (object("1", 3, ""), false, 6, true),
            (object("1", 3, ""), true, 6, false),
            (object("1", 4, ""), true, 7, true),
            (object("2", 3, ""), false, 99, false),
            (object("1", 3, "MemberAhead"), false, 99, true),
            (object("1", 3, "MemberAhead"), true, 99, false),
            (object("1", 4, "MemberAhead"), false, 99, false),
        ] {
            let mark = Serial::new("1", mark);
            let own = of(&object, next_offset(&object, has_new_content, now));
            assert_eq!(own.held_by(mark, (&object.id, &copy)).is_some(), is_held, "{own} and {mark}");
            assert_eq!(Serial::parse(&own.to_string()), Some(own));
        }
    }
}
