//! Why something is not as wanted. The names of [`Reason`] are public API.

use std::fmt;

use serde::{Deserialize, de::IntoDeserializer};

use crate::identity::ResourceId;

const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Reason {
    InvalidSpec,
    TooLarge,
    ActorParked,
    Suspended,
    NoClusterSelected,
    NamespaceNotFederated,
    ClusterNotFound,
    NotEnoughClusters,
    ReplicasDoNotFit,
    SelectFailed,
    DependencyCycle,
    HealthRuleFailed,
    RolloutFailed,
    RolledBack,
    Pinned,
    StageUntested,
    RevisionUnavailable,
    NotAllowed,
    OverrideFailed,
    Conflict,
    ApplyRejected,
    WrongScope,
    VersionNotServed,
    RemovalRejected,
    RemovalHeld,
    WatchFailed,
    MemberError,
    KindNotServed,
    NamespaceNotReady,
    Terminating,
    Contested,
    WaitingForSource,
    WaitingForDependency,
    WaitingForReplacement,
    WaitingForRollout,
    RollingOut,
    Soaking,
    AwaitingApproval,
    WaitingForWave,
    DiffFound,
    RemovalPending,
    HubReadFailed,
    Unreachable,
    Pending,
    Unhealthy,
    OutcomeUnknown,
    NotAvailable,
}

/// What it takes to get past a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// Somebody has to change something.
    User,
    /// Trying again may work.
    Transient,
    /// An event will end it.
    Waiting,
}

impl Reason {
    pub fn class(self) -> Class {
        match self {
            Self::WatchFailed | Self::MemberError => Class::Transient,
            Self::Suspended
            | Self::KindNotServed
            | Self::NamespaceNotReady
            | Self::Terminating
            | Self::Contested
            | Self::WaitingForSource
            | Self::WaitingForDependency
            | Self::WaitingForReplacement
            | Self::WaitingForRollout
            | Self::RollingOut
            | Self::Soaking
            | Self::AwaitingApproval
            | Self::WaitingForWave
            | Self::DiffFound
            | Self::RemovalPending
            | Self::HubReadFailed
            | Self::Unreachable
            | Self::Pending
            | Self::NotAvailable => Class::Waiting,
            Self::InvalidSpec
            | Self::TooLarge
            | Self::ActorParked
            | Self::NoClusterSelected
            | Self::NamespaceNotFederated
            | Self::ClusterNotFound
            | Self::NotEnoughClusters
            | Self::ReplicasDoNotFit
            | Self::SelectFailed
            | Self::DependencyCycle
            | Self::HealthRuleFailed
            | Self::RolloutFailed
            | Self::RolledBack
            | Self::Pinned
            | Self::StageUntested
            | Self::RevisionUnavailable
            | Self::NotAllowed
            | Self::OverrideFailed
            | Self::Conflict
            | Self::ApplyRejected
            | Self::WrongScope
            | Self::VersionNotServed
            | Self::RemovalRejected
            | Self::RemovalHeld
            | Self::OutcomeUnknown
            | Self::Unhealthy => Class::User,
        }
    }

    /// True when the copy is as rendered, and only its health is in question.
    pub fn is_about_health(self) -> bool {
        matches!(self, Self::Unhealthy | Self::HealthRuleFailed | Self::OutcomeUnknown | Self::NotAvailable)
    }

    pub fn next_step(self) -> &'static str {
        match self {
            Self::InvalidSpec
            | Self::TooLarge
            | Self::OverrideFailed
            | Self::WrongScope
            | Self::ReplicasDoNotFit
            | Self::SelectFailed
            | Self::DependencyCycle
            | Self::HealthRuleFailed => "correct what the cause names",
            Self::NoClusterSelected | Self::ClusterNotFound | Self::NotEnoughClusters => {
                "correct spec.placement, or register the member"
            }
            Self::NamespaceNotFederated => "create a FederatedNamespace with the name of the namespace",
            Self::NotAllowed => "leave the member out of spec.placement, or have an administrator admit the namespace",
            Self::WaitingForSource => "create the resource on the hub, or take it out of spec.select",
            Self::WaitingForDependency => "run `fleetsync why` on the object that the cause names",
            Self::WaitingForReplacement => "look at the clusters that are picked",
            Self::RolloutFailed | Self::RolledBack => {
                "correct the spec, undo the edit, or approve the id that the cause gives"
            }
            Self::Pinned => "run `fleetsync rollback --undo` to let the edit go out",
            Self::StageUntested => {
                "give the stage a cluster that runs the workload, or approve the id that the cause gives"
            }
            Self::RevisionUnavailable => {
                "restore what the cause names, let the operator create, list and delete Secrets in its namespace, or roll out anew"
            }
            Self::AwaitingApproval => "approve the id that the cause gives",
            Self::WaitingForRollout | Self::RollingOut | Self::Soaking => {
                "wait for the rollout; `fleetsync status` shows its stages"
            }
            Self::ActorParked => "read the operator's log, and report the failure",
            Self::Suspended => "run `fleetsync resume` on the object or the member",
            Self::Conflict => "adopt the resource, make its owners agree, or omit it for this cluster",
            Self::ApplyRejected => "correct the manifest, or the member's policy or roles",
            Self::VersionNotServed => "set apiVersion with an override for this cluster",
            Self::RemovalRejected => "lift what refuses the removal, or list the resource in spec.deletion.keep",
            Self::RemovalHeld => "undo the change, or approve the id that the cause gives",
            Self::WatchFailed => "let the member's credential list and watch the kind",
            Self::MemberError | Self::Unreachable => "check the member; fleetsync carries on by itself when it answers",
            Self::HubReadFailed => "check the hub, its CRDs and the operator's roles there",
            Self::KindNotServed => "install the kind's CRD on the member, or add it to the manifests",
            Self::NamespaceNotReady => "create the namespace, or wait until its deletion ends",
            Self::Contested => "stop what changes the field, or list it in spec.apply.ignore",
            Self::DiffFound => "read status.diffed, and set spec.apply.mode to Enforce to apply it",
            Self::OutcomeUnknown => "check what the Job did; changing its manifest runs it again",
            Self::Unhealthy | Self::NotAvailable | Self::WaitingForWave => "look at the resource on the member",
            Self::Terminating | Self::RemovalPending | Self::Pending => "wait, or clear what the cause names",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(name)).ok()
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Failure {
    pub reason: Reason,
    pub resource: Option<ResourceId>,
    pub message: String,
}

impl Failure {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, resource: None, message: one_line(message.as_ref(), MAX_MESSAGE_BYTES) }
    }

    pub fn of(resource: &ResourceId, reason: Reason, message: impl AsRef<str>) -> Self {
        Self { resource: Some(resource.clone()), ..Self::new(reason, message) }
    }

    pub fn not_adopted(resource: &ResourceId, path: &str) -> Self {
        Self::of(
            resource,
            Reason::Conflict,
            format!("it is not adopted, because {path} differs: make it match, or adopt Always"),
        )
    }

    pub fn invalid(field: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self::new(Reason::InvalidSpec, format!("{field}: {problem}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.resource {
            Some(resource) => write!(f, "{resource}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// Makes text from elsewhere safe for a log line or a terminal, in at most `max_bytes`.
pub fn one_line(text: &str, max_bytes: usize) -> String {
    let (kept, ellipsis) = if text.len() > max_bytes {
        (&text[..text.floor_char_boundary(max_bytes.saturating_sub(3))], "...")
    } else {
        (text, "")
    };
    kept.replace(char::is_control, " ") + ellipsis
}

/// "a, b, c and 4 more".
pub fn name_some<T: fmt::Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_is_flattened_and_cut_between_characters() {
        assert_eq!(one_line("a\nb\x1b[31m", 100), "a b [31m");
        assert_eq!(one_line("ééééé", 8), "éé...");
    }

    #[test]
    fn long_lists_say_how_much_is_left_out() {
        assert_eq!(name_some(1..=2, 2), "1, 2");
        assert_eq!(name_some(1..=5, 2), "1, 2 and 3 more");
    }
}
