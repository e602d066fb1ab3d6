//! Why something is not as wanted. The names of [`Reason`] are public API.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, de::IntoDeserializer};

use crate::identity::ResourceId;

const MAX_MESSAGE_BYTES: usize = 1024;

/// Declares [`Reason`]: each with its class, and the next step for a user who meets it.
macro_rules! reasons {
    ($($name:ident($class:ident) $next_step:literal,)*) => {
        /// Within a class, an earlier one needs attention first.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Display)]
        pub enum Reason { $($name,)* }

        impl Reason {
            pub fn class(self) -> Class {
                match self { $(Self::$name => Class::$class,)* }
            }

            pub fn next_step(self) -> &'static str {
                match self { $(Self::$name => $next_step,)* }
            }
        }
    };
}

reasons! {
    InvalidSpec(User) "correct what the cause names",
    TooLarge(User) "correct what the cause names",
    ActorParked(User) "read the operator's log, and report the failure",
    Suspended(Waiting) "run `fleetsync resume` on the object or the member",
    NoClusterSelected(User) "correct spec.placement, or register the member",
    NamespaceNotFederated(User) "create a FederatedNamespace with the name of the namespace",
    ClusterNotFound(User) "correct spec.placement, or register the member",
    NotEnoughClusters(User) "correct spec.placement, or register the member",
    ReplicasDoNotFit(User) "correct what the cause names",
    InsufficientCapacity(User) "add nodes or quota, or ask for less; `fleetsync why` shows what fits on a member",
    SelectFailed(User) "correct what the cause names",
    DependencyCycle(User) "correct what the cause names",
    HealthRuleFailed(User) "correct what the cause names",
    RolloutFailed(User) "correct the spec, undo the edit, or approve the id that the cause gives",
    RolledBack(User) "correct the spec, undo the edit, or approve the id that the cause gives",
    Pinned(User) "run `fleetsync rollback --undo` to let the edit go out",
    StageUntested(User) "give the stage a cluster that runs the workload, or approve the id that the cause gives",
    RevisionUnavailable(User) "restore what the cause names, let the operator create, list and delete Secrets in its namespace, or roll out anew",
    NotAllowed(User) "leave the member out of spec.placement, or have an administrator admit the namespace",
    ChartFetchFailed(User) "correct the chart's repository, version or login; fleetsync tries again by itself",
    ChartRenderFailed(User) "correct the chart's values",
    HookFailed(User) "read the hook's log with `fleetsync logs`; any change of the release runs its hooks again",
    OverrideFailed(User) "correct what the cause names",
    MemberAhead(User) "edit the object to what should run, or approve the id that the cause gives",
    Conflict(User) "adopt the resource, make its owners agree, or omit it for this cluster",
    ApplyRejected(User) "correct the manifest, or the member's policy or roles",
    WrongScope(User) "correct what the cause names",
    VersionNotServed(User) "set apiVersion with an override for this cluster",
    RemovalRejected(User) "lift what refuses the removal, or list the resource in spec.deletion.keep",
    RemovalHeld(User) "undo the change, or approve the id that the cause gives",
    WatchFailed(Transient) "let the member's credential list and watch the kind",
    MemberError(Transient) "check the member; fleetsync carries on by itself when it answers",
    KindNotServed(Waiting) "install the kind's CRD on the member, or add it to the manifests",
    NamespaceNotReady(Waiting) "create the namespace, or wait until its deletion ends",
    Terminating(Waiting) "wait, or clear what the cause names",
    Contested(Waiting) "stop what changes the field, or list it in spec.apply.ignore",
    WaitingForSource(Waiting) "create the resource on the hub, or take it out of spec.select",
    WaitingForDependency(Waiting) "run `fleetsync why` on the object that the cause names",
    WaitingForReplacement(Waiting) "look at the clusters that it waits for",
    WaitingForRollout(Waiting) "wait for the rollout; `fleetsync status` shows its stages",
    RollingOut(Waiting) "wait for the rollout; `fleetsync status` shows its stages",
    Soaking(Waiting) "wait for the rollout; `fleetsync status` shows its stages",
    AwaitingApproval(Waiting) "approve the id that the cause gives",
    AwaitingWindow(Waiting) "wait for the window, or in an emergency approve the id that the cause gives",
    RenderingChart(Waiting) "wait for Helm, and for the member to answer",
    WaitingForHook(Waiting) "look at the hook with `fleetsync get`, `events` or `logs`",
    WaitingForWave(Waiting) "look at the resource with `fleetsync get`, `events` or `logs`",
    DiffFound(Waiting) "read status.diffed, and set spec.apply.mode to Enforce to apply it",
    RemovalPending(Waiting) "wait, or clear what the cause names",
    HubReadFailed(Waiting) "check the hub, its CRDs and the operator's roles there",
    Unreachable(Waiting) "check the member; fleetsync carries on by itself when it answers",
    Pending(Waiting) "wait, or clear what the cause names",
    Unhealthy(User) "look at the resource with `fleetsync get`, `events` or `logs`",
    OutcomeUnknown(User) "check what the Job did; changing its manifest runs it again",
    NotAvailable(Waiting) "look at the resource with `fleetsync get`, `events` or `logs`",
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
    /// True when the copy is as rendered, and only its health is in question.
    pub fn is_about_health(self) -> bool {
        matches!(self, Self::Unhealthy | Self::HealthRuleFailed | Self::OutcomeUnknown | Self::NotAvailable)
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(name)).ok()
    }
}

/// The reasons of a `MemberCluster`'s `Ready` condition. Their names are public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum MemberReason {
    Connected,
    Unreachable,
    TlsFailed,
    Unauthorized,
    Forbidden,
    Unhealthy,
    CredentialsInvalid,
    DuplicateCluster,
    IdentityChanged,
    InvalidSpec,
    ActorParked,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    let is_cut = text.len() > max_bytes;
    let kept = if is_cut { &text[..text.floor_char_boundary(max_bytes.saturating_sub(3))] } else { text };
    kept.replace(char::is_control, " ") + if is_cut { "..." } else { "" }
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
