//! One resource on one member: whose it is, whether it has drifted, and what to do about it.

mod availability;
mod fields;
pub mod marks;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use fields::still_holds;
use marks::{Claim, Marks};

use crate::{
    failure::{Failure, Reason, name_some},
    identity::{Digest, HubId, ObjectId, ResourceId, split_api_version},
    order::Disposal,
    render::Resource,
};

/// What decisions need of a live resource. The informer cache holds these, not whole objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub id: ResourceId,
    pub uid: String,
    pub resource_version: String,
    pub marks: Marks,
    /// The finalizers that it waits for, once it is being deleted.
    pub terminating: Option<Vec<String>>,
    /// Of the fields that our field manager owns, with their values.
    pub applied: Digest,
    /// Why it is not available, if it is not.
    pub unavailable: Option<Failure>,
}

impl Observed {
    /// `live` must have its `apiVersion` and `kind`, which the items of a list may lack.
    pub fn new(live: &Value) -> Self {
        let metadata = &live["metadata"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let api_version = text(&live["apiVersion"]);
        let id = ResourceId::new(
            split_api_version(&api_version).0,
            &text(&live["kind"]),
            metadata["namespace"].as_str(),
            &text(&metadata["name"]),
        );
        let finalizers = || metadata["finalizers"].as_array().into_iter().flatten().map(text).collect();
        Self {
            uid: text(&metadata["uid"]),
            resource_version: text(&metadata["resourceVersion"]),
            marks: Marks::read(&id, metadata),
            terminating: metadata["deletionTimestamp"].is_string().then(finalizers),
            applied: Digest::of(&fields::extract(live)),
            unavailable: availability::judge(&id, live).err(),
            id,
        }
    }

    /// Whether the two lead to the same decisions. Most watch events change nothing that matters.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        (&self.uid, &self.marks, &self.terminating, self.applied, &self.unavailable)
            == (&other.uid, &other.marks, &other.terminating, other.applied, &other.unavailable)
    }

    fn waiting_for_deletion(&self, reason: Reason) -> Option<Failure> {
        let message = match self.terminating.as_deref()? {
            [] => "it is still being deleted".to_owned(),
            finalizers => format!("its deletion waits for the finalizer {}", name_some(finalizers, 5)),
        };
        Some(Failure::of(&self.id, reason, message))
    }
}

/// Who acts: one federated object of one hub.
#[derive(Clone, Copy, Debug)]
pub struct Owner<'a> {
    pub hub: &'a HubId,
    pub object: &'a ObjectId,
}

/// What the member made of some content. It normalises values, so the two may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    pub content: Digest,
    pub applied: Digest,
}

#[derive(Debug, PartialEq)]
pub enum ApplyStep {
    Update,
    /// The digests cannot tell drift from normalisation: read the copy and ask [`still_holds`].
    Compare,
    InSync,
    Blocked(Failure),
}

/// What to do about a wanted resource that exists.
pub fn apply_step(owner: Owner<'_>, wanted: &Resource, live: &Observed, accepted: Option<Accepted>) -> ApplyStep {
    let claim = live.marks.claim(owner);
    if let Some(waiting) = live.waiting_for_deletion(Reason::Terminating) {
        return ApplyStep::Blocked(waiting);
    }
    match claim {
        Claim::Foreign(whose) => ApplyStep::Blocked(Failure::of(&live.id, Reason::Conflict, whose)),
        Claim::Unowned => ApplyStep::Update,
        Claim::Ours if live.marks.content != Some(wanted.digest) => ApplyStep::Update,
        Claim::Ours if live.applied == wanted.digest => ApplyStep::InSync,
        Claim::Ours => match accepted.filter(|accepted| accepted.content == wanted.digest) {
            Some(accepted) if accepted.applied == live.applied => ApplyStep::InSync,
            Some(_) => ApplyStep::Update,
            None => ApplyStep::Compare,
        },
    }
}

#[derive(Debug, PartialEq)]
pub enum RemovalStep {
    /// It is not ours, so there is nothing of ours to remove.
    Forget,
    Delete,
    /// Changes the marks with this merge patch, and leaves the copy.
    Unmark(Value),
    Wait(Failure),
}

/// What to do about an unwanted resource that exists.
pub fn removal_step(owner: Owner<'_>, disposal: Disposal, live: &Observed) -> RemovalStep {
    if live.marks.claim(owner) != Claim::Ours {
        return RemovalStep::Forget;
    }
    match disposal {
        Disposal::Delete => {
            live.waiting_for_deletion(Reason::RemovalPending).map_or(RemovalStep::Delete, RemovalStep::Wait)
        }
        Disposal::Keep => RemovalStep::Unmark(marks::disown_patch(live)),
        Disposal::Orphan => RemovalStep::Unmark(marks::orphan_patch(live)),
    }
}
