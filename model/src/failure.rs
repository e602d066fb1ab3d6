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
    ClusterNotFound,
    OverrideFailed,
    Conflict,
    ApplyRejected,
    WrongScope,
    VersionNotServed,
    RemovalRejected,
    WatchFailed,
    MemberError,
    KindNotServed,
    NamespaceNotReady,
    Terminating,
    Contested,
    RemovalPending,
    Unreachable,
    Pending,
    Unhealthy,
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
            | Self::RemovalPending
            | Self::Unreachable
            | Self::Pending
            | Self::NotAvailable => Class::Waiting,
            Self::InvalidSpec
            | Self::TooLarge
            | Self::ActorParked
            | Self::NoClusterSelected
            | Self::ClusterNotFound
            | Self::OverrideFailed
            | Self::Conflict
            | Self::ApplyRejected
            | Self::WrongScope
            | Self::VersionNotServed
            | Self::RemovalRejected
            | Self::Unhealthy => Class::User,
        }
    }

    /// True when the copy is as rendered, and only its health is in question.
    pub fn is_about_health(self) -> bool {
        matches!(self, Self::Unhealthy | Self::NotAvailable)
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
