//! One resource on one member: whose it is, whether it has drifted, and what to do about it.

mod availability;
pub mod diagnosis;
mod diff;
mod fields;
pub mod ignore;
pub mod patches;
mod remedy;
#[cfg(test)]
mod tests;

use derive_more::Deref;
use serde_json::Value;
use smallstr::SmallString;

pub use availability::{first_status_wait, is_settled};
pub use diff::{CHART_PATH, Difference, differences, overlay};
pub use fields::{Drift, drift, would_repair};
pub use remedy::{Remedy, may_be_remedied};

use crate::{
    api::{Adopt, Apply, JobOutcome, Mode},
    failure::{Failure, Reason, name_some},
    hook::HOOK_OF,
    identity::{Digest, HubId, ResourceId, split_api_version},
    interned::{Interned, Text},
    marks::{
        KEEP, Marks, Owner, Ownership,
        kubefed::{LabelOwner, MANAGED, label_owner},
    },
    render::{Resource, wave_of},
};

/// What decisions need of a live resource. The informer cache holds these, not whole objects.
#[derive(Clone, Debug, PartialEq, Deref)]
pub struct Observed {
    pub uid: SmallString<[u8; 40]>,
    pub resource_version: SmallString<[u8; 16]>,
    #[deref(forward)]
    state: Interned<CopyState>,
}

/// What the copies of a resource mostly have in common, and so hold once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CopyState {
    pub id: ResourceId,
    pub marks: Marks,
    /// If it has KubeFed's label: the field manager that set that.
    pub labelled_by: Option<Text>,
    /// The finalizers that it waits for, once it is being deleted.
    pub terminating: Option<Interned<Vec<String>>>,
    /// Of the fields that our field manager owns, with their values.
    pub applied: Digest,
    pub wave: i32,
    /// Someone on the member has asked that it never be deleted.
    pub pinned: bool,
    pub is_hook: bool,
    /// Why it is not available, if it is not.
    pub unavailable: Option<Box<Failure>>,
    /// It is a workload that has no pod to run.
    pub is_idle: bool,
    /// For a custom resource whose status nobody has written: when it was created, in Unix seconds.
    pub without_status_since: Option<u32>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Observed {
    /// `live` must have its `apiVersion` and `kind`, which the items of a list may lack.
    pub fn new(live: &Value) -> Self {
        let metadata = &live["metadata"];
        let id = ResourceId::new(
            split_api_version(text(&live["apiVersion"])).0,
            text(&live["kind"]),
            metadata["namespace"].as_str(),
            text(&metadata["name"]),
        );
        let finalizers = || {
            metadata["finalizers"]
                .as_array()
                .into_iter()
                .flatten()
                .map(text)
                .map(String::from)
                .collect::<Vec<_>>()
                .into()
        };
        let state = CopyState {
            marks: Marks::read(&id, metadata),
            labelled_by: (metadata["labels"][MANAGED] == "true").then(|| {
                fields::rival(live, &["metadata", "labels", MANAGED].map(Into::into)).unwrap_or_default().into()
            }),
            terminating: metadata["deletionTimestamp"].is_string().then(finalizers),
            applied: Digest::of_serialized(&fields::owned(live)),
            pinned: metadata["annotations"][KEEP] == "true",
            is_hook: !metadata["annotations"][HOOK_OF].is_null(),
            wave: wave_of(live).unwrap_or(0),
            unavailable: availability::judge(&id, live).err().map(Box::new),
            is_idle: availability::is_idle(&id, live),
            without_status_since: availability::without_status_since(&id, live),
            id,
        };
        let (uid, resource_version) = (text(&metadata["uid"]), text(&metadata["resourceVersion"]));
        Self { uid: uid.into(), resource_version: resource_version.into(), state: state.into() }
    }

    /// Whether the two lead to the same decisions. Most watch events change nothing that matters.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        (&self.uid, &self.state) == (&other.uid, &other.state)
    }

    pub fn label_owner(&self, hub: &HubId) -> LabelOwner<'_> {
        label_owner(hub, &self.marks, self.labelled_by.as_deref())
    }

    /// For a Job.
    pub fn outcome(&self) -> JobOutcome {
        match &self.unavailable {
            None => JobOutcome::Complete,
            Some(failure) if failure.reason == Reason::Unhealthy => JobOutcome::Failed,
            Some(_) => JobOutcome::Started,
        }
    }

    pub fn waiting_for_deletion(&self, reason: Reason) -> Option<Failure> {
        let message = match self.terminating.as_ref()?.as_slice() {
            [] => "it is still being deleted".to_owned(),
            finalizers => format!("its deletion waits for the finalizer {}", name_some(finalizers, 5)),
        };
        Some(Failure::of(&self.id, reason, message))
    }
}

/// What the member made of some content. It normalises values, so the two may differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Accepted {
    pub content: Digest,
    pub applied: Digest,
}

#[derive(Debug, PartialEq)]
pub enum ApplyStep {
    InSync,
    /// It holds other content than the hub asks for.
    Update,
    /// The same, unless an apply would change nothing but the marks.
    UpdateIfDifferent,
    /// It may have drifted, but digests cannot tell that from normalisation: ask [`drift`].
    Compare,
    /// Add our marks, then decide again.
    Join,
    /// The same, if an apply would change nothing.
    JoinIfSame,
    /// The same, for a copy that KubeFed has made and that is to count as made by us.
    Inherit,
    Blocked(Failure),
}

/// What to do about a wanted resource that exists.
pub fn apply_step(
    owner: Owner<'_>,
    policy: &Apply,
    wanted: &Resource,
    live: &Observed,
    accepted: Option<Accepted>,
) -> ApplyStep {
    if let Some(waiting) = live.waiting_for_deletion(Reason::Terminating) {
        return ApplyStep::Blocked(waiting);
    }
    let conflict = |message: String| ApplyStep::Blocked(Failure::of(&live.id, Reason::Conflict, message));
    let is_as_wanted =
        live.applied == wanted.digest || accepted == Some(Accepted { content: wanted.digest, applied: live.applied });
    let same_content = live.marks.content == Some(wanted.digest) || (live.marks.has_unknown_digest && is_as_wanted);
    match live.marks.ownership(owner) {
        Ownership::Unmarked if policy.adopt == Adopt::KubeFed && live.label_owner(owner.hub) == LabelOwner::Ours => {
            ApplyStep::Inherit
        }
        Ownership::OtherHub(hub) => conflict(format!("it belongs to the hub with id {hub}: release it from that hub first")),
        Ownership::Unmarked => match policy.adopt {
            Adopt::Never | Adopt::KubeFed => conflict("it already exists and does not carry fleetsync's marks: set spec.apply.adopt, or omit it for this cluster".into()),
            // What an earlier run of a hook has left always differs.
            Adopt::IfNoDiff if wanted.hook().is_none() => ApplyStep::JoinIfSame,
            Adopt::IfNoDiff | Adopt::Always => ApplyStep::Join,
        },
        Ownership::Sibling(first) | Ownership::Behind(first) if !same_content && policy.mode != Mode::CreateOnly => {
            conflict(format!("it belongs to {first}, which renders it differently: make the two agree, or drop it from one"))
        }
        Ownership::Sibling(_) | Ownership::Unowned => ApplyStep::Join,
        Ownership::First | Ownership::Behind(_) if policy.mode == Mode::CreateOnly => ApplyStep::InSync,
        Ownership::First if !same_content && live.marks.has_unknown_digest => ApplyStep::UpdateIfDifferent,
        Ownership::First | Ownership::Behind(_) if !same_content => ApplyStep::Update,
        _ if is_as_wanted => ApplyStep::InSync,
        _ => ApplyStep::Compare,
    }
}
