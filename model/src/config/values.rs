//! Setting values that check themselves as they are read.

use std::{net::SocketAddr, time::Duration};

use derive_more::Display;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_with::SerializeDisplay;

use crate::identity::{HubId, is_dns_label};

/// A duration written like `"30s"`, from 1 ms to 24 h.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, SerializeDisplay)]
#[display("{}", humantime::format_duration(*_0))]
pub struct Span(pub Duration);

impl Span {
    pub(super) const fn seconds(n: u64) -> Self {
        Self(Duration::from_secs(n))
    }

    pub(super) const fn millis(n: u64) -> Self {
        Self(Duration::from_millis(n))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)
            .ok()
            .and_then(|text| humantime::parse_duration(&text).ok())
            .map(Self)
            .filter(|span| (Self::millis(1)..=Self::seconds(24 * 3600)).contains(span))
            .ok_or_else(|| de::Error::custom(r#"expected a quoted duration from "1ms" to "24h", such as "30s""#))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Namespace(pub String);

impl TryFrom<String> for Namespace {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        is_dns_label(&name).then_some(Self(name)).ok_or("a namespace is 1 to 63 lowercase letters, digits or inner '-'")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AccountName(pub String);

impl TryFrom<String> for AccountName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let rule = "a service account's name is lowercase letters, digits, or inner '-' and '.'";
        name.split('.').all(is_dns_label).then_some(Self(name)).ok_or(rule)
    }
}

/// The hub's id, where `""` stands for "not set".
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ConfiguredId(pub Option<HubId>);

impl TryFrom<String> for ConfiguredId {
    type Error = &'static str;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        (!id.is_empty()).then(|| HubId::parse(&id)).transpose().map(Self)
    }
}

impl From<ConfiguredId> for String {
    fn from(id: ConfiguredId) -> Self {
        id.0.map(|id| id.as_str().to_owned()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// The start of the addresses that a tenant's charts may come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RepositoryPrefix(pub String);

impl TryFrom<String> for RepositoryPrefix {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address = ["https://", "http://", "oci://"].iter().find_map(|scheme| text.strip_prefix(scheme));
        let is_valid = address.is_some_and(|address| !address.is_empty() && !address.contains(['*', '@', '?', ' ']));
        is_valid
            .then_some(Self(text))
            .ok_or("expected an address such as \"https://charts.example.com\", with no wildcard")
    }
}

/// Where a server listens, with `""` for "off".
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ListenAddress(pub Option<SocketAddr>);

impl TryFrom<String> for ListenAddress {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address = (!text.is_empty()).then(|| text.parse()).transpose();
        address.map(Self).map_err(|_| r#"expected an address and a port such as "[::]:8443", or "" for off"#)
    }
}

impl From<ListenAddress> for String {
    fn from(address: ListenAddress) -> Self {
        address.0.map(|address| address.to_string()).unwrap_or_default()
    }
}

/// Goes before a hub's user or group on a member. No name with it can be one of Kubernetes' own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct UserPrefix(pub String);

impl TryFrom<String> for UserPrefix {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic());
        (is_plain && text.ends_with(':') && !text.starts_with("system:"))
            .then_some(Self(text))
            .ok_or(r#"expected a word and a colon such as "fleetsync:", and not "system:""#)
    }
}
