//! What one live copy calls for, once it is unwanted.

use serde_json::{Value, json};

use crate::{
    api::Deletion,
    copy::{Observed, patches},
    failure::{Failure, Reason},
    identity::ObjectId,
    marks::{Owner, Ownership, Serial},
    order::Disposal,
};

/// The body of a write. Outside this crate, only a [`super::RemovalPermit`] gives it out.
#[derive(Clone, Debug, PartialEq)]
pub struct Body(pub(crate) Value);

#[derive(Clone, Debug, PartialEq)]
pub enum RemovalStep {
    /// It is not ours, so there is nothing of ours to remove.
    Forget,
    /// Deletes it with these options.
    Delete(Body),
    /// Patches the marks, and leaves the copy to this heir or else to its other owners.
    HandOver(Option<ObjectId>, Body),
    /// Patches the marks, and leaves the copy to nobody.
    Leave(Body),
    Wait(Failure),
}

impl RemovalStep {
    pub fn heir(&self) -> Option<&ObjectId> {
        if let Self::HandOver(heir, _) = self { heir.as_ref() } else { None }
    }

    /// A hub that has been set back may not know that the copy is wanted.
    pub fn unless_ahead(self, serial: Serial, owner: &ObjectId, live: &Observed) -> Self {
        serial.held_by(live.marks.serial, (owner, &live.id)).filter(|_| self != Self::Forget).map_or(self, Self::Wait)
    }
}

/// `heir` is another object that wants the copy on this cluster.
pub fn removal_step(
    owner: Owner<'_>,
    deletion: &Deletion,
    live: &Observed,
    disposal: Disposal,
    heir: Option<ObjectId>,
) -> RemovalStep {
    if !matches!(live.marks.ownership(owner), Ownership::First | Ownership::Behind(_)) {
        return RemovalStep::Forget;
    }
    let (disown, orphan) = (|| Body(patches::disown_patch(owner, live)), || Body(patches::orphan_patch(live)));
    if live.marks.owners.len() > 1 {
        return RemovalStep::HandOver(None, disown());
    }
    if let Some(heir) = heir {
        let patch = patches::handover_patch(&heir, live);
        return RemovalStep::HandOver(Some(heir), Body(patch));
    }
    match disposal {
        Disposal::Orphan => RemovalStep::Leave(orphan()),
        Disposal::Delete | Disposal::Keep if live.marks.adopted => RemovalStep::Leave(orphan()),
        Disposal::Keep => RemovalStep::Leave(disown()),
        _ if live.pinned => RemovalStep::Leave(disown()),
        Disposal::Delete | Disposal::DeleteAsNamed => match live.waiting_for_deletion(Reason::RemovalPending) {
            Some(waiting) => RemovalStep::Wait(waiting),
            None => delete_step(deletion, live),
        },
    }
}

/// Deletes the very version of the copy on which its marks were checked.
pub fn delete_step(deletion: &Deletion, live: &Observed) -> RemovalStep {
    RemovalStep::Delete(Body(json!({
        "preconditions": {"uid": live.uid, "resourceVersion": live.resource_version},
        "propagationPolicy": deletion.propagation_policy,
        "gracePeriodSeconds": deletion.grace_period_seconds,
    })))
}
