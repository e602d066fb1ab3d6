//! Tells when the hub has been set back: a copy is then marked with a later *serial* than its object has.
//!
//! An object's serial is its generation plus `status.serialOffset`, which counts the changes that leave the generation alone.

use std::fmt;

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::FederatedStatus,
    failure::{Failure, Reason},
    hub::HubObject,
    identity::{Digest, ObjectId, ResourceId},
};

/// The default stands for none. Its text is stored data: never change its form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Serial {
    /// From the object's UID. One that is made again under the same name counts from the start.
    object: u32,
    number: u32,
}

impl fmt::Display for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}.{}", self.object, self.number)
    }
}

impl Serial {
    pub fn of(object: &HubObject, offset: u32) -> Self {
        if !object.id.kind.is_native() {
            return Self::default();
        }
        let number = u32::try_from(object.metadata.generation).unwrap_or(u32::MAX).saturating_add(offset);
        Self { object: Digest::of(&object.metadata.uid.as_str().into()).bits() as u32, number }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (object, number) = text.split_once('.')?;
        Some(Self { object: u32::from_str_radix(object, 16).ok()?, number: number.parse().ok()? })
    }

    pub fn is_set(self) -> bool {
        self.number > 0
    }

    /// Approving it is an edit like any other, which is what lets the object go on.
    pub fn approval(self) -> String {
        format!("ahead@{}", self.number)
    }

    /// Why `owner`, which is at this serial, may not change a copy that has `mark`.
    pub fn held_by(self, mark: Self, (owner, copy): (&ObjectId, &ResourceId)) -> Option<Failure> {
        (self.is_set() && mark.object == self.object && mark.number > self.number).then(|| {
            let message = format!(
                "it is newer than its object, so the hub has been set back: edit the object, or to set the copy back too, run `fleetsync approve {} {owner}`",
                self.approval()
            );
            Failure::of(copy, Reason::MemberAhead, message)
        })
    }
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
    use crate::identity::ObjectKind;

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
            let mark = Serial { object: Digest::of(&json!("1")).bits() as u32, number: mark };
            let own = Serial::of(&object, next_offset(&object, has_new_content, now));
            assert_eq!(own.held_by(mark, (&object.id, &copy)).is_some(), is_held, "{own} and {mark}");
            assert_eq!(Serial::parse(&own.to_string()), Some(own));
        }
    }
}
