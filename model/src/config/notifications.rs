//! The values of a `[notifications.NAME]` table.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::failure::{MemberReason, Reason};

/// Their names are public API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum NoticeReason {
    RolloutFailed,
    RolledBack,
    AwaitingApproval,
    RolloutComplete,
    Stalled,
    RemovalHeld,
    MemberLost,
    MemberBack,
}

/// The name of a [`NoticeReason`], or of a condition's reason that may be its cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct WantedReason(pub String);

impl TryFrom<String> for WantedReason {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        fn parse<T: DeserializeOwned>(name: &str) -> Result<(), String> {
            serde_json::from_value::<T>(name.into()).map(drop).map_err(|error| error.to_string())
        }
        parse::<Reason>(&name).or(parse::<MemberReason>(&name)).or(parse::<NoticeReason>(&name)).map(|()| Self(name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReceiverFormat {
    Slack,
    Json,
}

/// Whoever has it can post, so no message shows it. It may be empty.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SecretUrl(pub String);

impl fmt::Debug for SecretUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl TryFrom<String> for SecretUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = text.trim();
        let has_scheme = ["https://", "http://"].iter().any(|scheme| url.starts_with(scheme));
        let is_valid = url.is_empty() || (has_scheme && !url.contains(char::is_whitespace));
        is_valid.then(|| Self(url.into())).ok_or("expected one address that starts with https:// or http://")
    }
}
