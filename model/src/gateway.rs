//! The gateway's API: what a path means, which of a caller's headers reach a member, and the form of a preview.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::identity::is_dns_label;

pub const GROUP: &str = "gateway.fleetsync.dev";
pub const API_SERVICE: &str = "v1.gateway.fleetsync.dev";
pub const API_VERSION: &str = "gateway.fleetsync.dev/v1";

#[derive(Debug, PartialEq)]
pub enum Route<'a> {
    Discovery,
    /// With the path on the member.
    Proxy {
        member: &'a str,
        path: &'a str,
    },
    /// With no namespace, it may concern any object.
    Previews {
        namespace: Option<&'a str>,
    },
}

impl<'a> Route<'a> {
    /// The hub has authorised the caller by its own reading of the path, so one that can be read in two ways is refused.
    pub fn parse(path: &'a str) -> Option<Self> {
        let rest = path.strip_prefix("/apis/")?.strip_prefix(API_VERSION)?;
        let decoded = rest.to_lowercase().replace("%2e", ".").replace("%2f", "/");
        if decoded.split('/').any(|segment| matches!(segment, "." | "..")) {
            return None;
        }
        match Vec::from_iter(rest.splitn(5, '/'))[..] {
            [""] | ["", ""] => Some(Self::Discovery),
            ["", "previews"] => Some(Self::Previews { namespace: None }),
            ["", "namespaces", namespace, "previews"] if is_dns_label(namespace) => {
                Some(Self::Previews { namespace: Some(namespace) })
            }
            ["", "memberclusters", member, "proxy", ref tail @ ..] if member.split('.').all(is_dns_label) => {
                let path = tail.first().map_or("/", |tail| &rest[rest.len() - tail.len() - 1..]);
                Some(Self::Proxy { member, path })
            }
            _ => None,
        }
    }
}

pub fn discovery() -> Value {
    let resource = |name, kind, namespaced, verbs: &[&str]| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": verbs});
    let resources = [
        resource(
            "memberclusters/proxy",
            "MemberClusterProxyOptions",
            false,
            &["create", "delete", "get", "patch", "update"],
        ),
        resource("previews", "Preview", true, &["create"]),
    ];
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": resources})
}

/// Whether a header goes on to the member. None of these says who the caller is, or can remove a header that does.
pub fn is_passed_on(header: &str) -> bool {
    let plain = ["accept", "accept-encoding", "audit-id", "content-type", "if-none-match", "user-agent"];
    let of_upgrades = ["upgrade", "x-stream-protocol-version"];
    plain.contains(&header) || of_upgrades.contains(&header) || header.starts_with("sec-websocket-")
}

/// A question for the operator. It is sent in `spec`, and the same object comes back with a `status`. Nothing is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum PreviewSpec {
    /// `namespace` is for the manifests that name none.
    Diff {
        manifests: Vec<Value>,
        namespace: Option<String>,
    },
    Why {
        object: String,
        cluster: String,
        namespace: Option<String>,
    },
}

/// What the command prints and exits with.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PreviewStatus {
    pub output: String,
    pub warnings: Vec<String>,
    pub exit_code: u8,
    /// What `-o json` prints.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub data: Value,
    /// Why it has stopped after `output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_means_what_the_hub_has_authorised_or_nothing() {
        let proxy = |member, path| Some(Route::Proxy { member, path });
        for (path, expected) in [
            ("", Some(Route::Discovery)),
            ("/memberclusters/a.b/proxy", proxy("a.b", "/")),
            ("/memberclusters/a/proxy/", proxy("a", "/")),
            ("/memberclusters/a/proxy/api/v1/pods/a..b%20", proxy("a", "/api/v1/pods/a..b%20")),
            ("/namespaces/shop/previews", Some(Route::Previews { namespace: Some("shop") })),
            ("/previews", Some(Route::Previews { namespace: None })),
            ("beta1/previews", None),
            ("/previews/name", None),
            ("//previews", None),
            ("/memberclusters/a", None),
            ("/memberclusters/a/proxy2/api", None),
            ("/memberclusters/a%2Fb/proxy/api", None),
            ("/memberclusters/a/proxy/../../b/proxy/api", None),
            ("/memberclusters/a/proxy/%2E%2e%2Fb", None),
            ("/namespaces/shop/memberclusters/a/proxy/api", None),
            ("/watch/memberclusters/a/proxy/api", None),
        ] {
            assert_eq!(Route::parse(&format!("/apis/{API_VERSION}{path}")), expected, "{path}");
        }
    }
}
