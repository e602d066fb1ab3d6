//! Reads an API server's refusal: whose fault it is, and what of it may be shown.

use kube::core::{Status, response::StatusCause};

use crate::{
    failure::{Failure, Reason, name_some},
    identity::ResourceId,
};

/// Server-side apply answers a manifest that does not fit the schema with 500 and this text.
const SCHEMA_MISMATCH: &str = "failed to create typed patch object";

/// The same for a value that does not parse, such as a quantity or base64.
const BAD_VALUE: &str = "failed to convert new object";

/// Whether this 500 is the manifest's fault, and not the server's.
pub fn is_malformed(status: &Status) -> bool {
    status.code == 500 && [SCHEMA_MISMATCH, BAD_VALUE].iter().any(|text| status.message.starts_with(text))
}

/// `rejected` is the reason to give when the member means its "no".
pub fn explain(resource: &ResourceId, status: &Status, rejected: Reason) -> Failure {
    explain_if(resource.is_secret(), resource, status, rejected)
}

/// The same for a resource of any kind that may hold a Secret's values.
pub fn explain_without_values(resource: &ResourceId, status: &Status, rejected: Reason) -> Failure {
    explain_if(true, resource, status, rejected)
}

fn explain_if(holds_secrets: bool, resource: &ResourceId, status: &Status, rejected: Reason) -> Failure {
    let reason = match status.code {
        _ if is_missing_namespace(status) || has_cause(status, "NamespaceTerminating") => Reason::NamespaceNotReady,
        _ if is_malformed(status) => rejected,
        401 | 404 | 408 | 409 | 410 | 429 | 500.. => Reason::MemberError,
        _ => rejected,
    };
    let message = match reason {
        Reason::NamespaceNotReady if status.code == 404 => {
            "its namespace does not exist: add the Namespace to the manifests, or create it on the member".into()
        }
        Reason::NamespaceNotReady => "its namespace is being deleted".into(),
        _ if holds_secrets => without_values(status),
        _ if is_timeout(status) => format!("{}; if its admission is that slow, raise members.timeout", status.message),
        _ if status.message.is_empty() => format!("HTTP {}", status.code),
        _ => status.message.clone(),
    };
    Failure::of(resource, reason, message)
}

/// Whether the server gave up on a request at the deadline that it was told.
pub fn is_timeout(status: &Status) -> bool {
    status.code == 504 && status.reason == "Timeout"
}

pub fn is_webhook_failure(status: &Status) -> bool {
    status.code == 500 && status.message.contains("failed calling webhook")
}

/// Whether the next request would probably wait as long, or be turned away too.
pub fn concerns_every_request(status: &Status) -> bool {
    matches!(status.code, 401 | 429) || is_timeout(status)
}

/// Whether RBAC said no, rather than admission.
pub fn is_unauthorised(status: &Status) -> bool {
    status.code == 403 && status.message.contains(" is forbidden: User \"")
}

pub fn is_missing_namespace(status: &Status) -> bool {
    status.code == 404 && status.details.as_ref().is_some_and(|details| details.kind == "namespaces")
}

/// Whether a write was refused because the resource is no longer the version that it named.
pub fn is_stale(status: &Status) -> bool {
    let is_there = status.code == 500 && status.message.contains(&format!("parsing {NO_VERSION:?}"));
    status.code == 409 || is_there || causes(status).any(|cause| cause.field == "metadata.uid")
}

/// Old API servers refuse to create a Service that has a number for a version. They let this pass, and fail to parse it if the Service exists.
pub const NO_VERSION: &str = "none-since-it-is-new";

pub fn needs_no_version(status: &Status) -> bool {
    status.code == 500 && status.message == "resourceVersion should not be set on objects to be created"
}

/// Whether the only thing wrong with an update is that it changes what cannot be changed.
pub fn is_about_immutable_fields(status: &Status) -> bool {
    // Each kind has its own wording, and a CRD's rules have their author's.
    const WORDINGS: [&str; 13] = [
        "immutable",
        "updates to ",
        "updates may not",
        "not change",
        "not be changed",
        "not be modified",
        "not be updated",
        "not be removed",
        "not be decreased",
        "not be less than previous",
        "not be less than status",
        "once set",
        "oldself",
    ];
    let is_about_a_change = |cause: &StatusCause| {
        let message = cause.message.to_lowercase().replace("n't ", "nnot ");
        // An admission policy that forbids an update names no field, and must not be got around by a delete.
        !cause.field.is_empty() && WORDINGS.iter().any(|wording| message.contains(wording))
    };
    status.code == 422 && causes(status).next().is_some() && causes(status).all(is_about_a_change)
}

pub fn causes(status: &Status) -> impl Iterator<Item = &StatusCause> {
    status.details.iter().flat_map(|details| &details.causes)
}

fn has_cause(status: &Status, cause: &str) -> bool {
    causes(status).any(|c| c.reason == cause)
}

/// Validation and admission may quote a Secret's values, so only the reason and the paths pass.
fn without_values(status: &Status) -> String {
    let mut fields: Vec<&str> = causes(status).map(|cause| cause.field.as_str()).collect();
    if let Some(rest) = status.message.strip_prefix(SCHEMA_MISMATCH) {
        // Only the first path is certain to come before any value.
        let errors = rest.split_once("): ").map_or("", |(_, errors)| errors.trim_start_matches("errors:").trim_start());
        fields.extend(errors.split_once(": ").map(|(path, _)| path));
    }
    fields.retain(|field| !field.is_empty());
    let reason = match status.reason.as_str() {
        _ if let Some(webhook) = status.message.split('"').nth(1).filter(|_| is_webhook_failure(status)) => {
            format!("The webhook {webhook} could not be called")
        }
        _ if status.message.starts_with(BAD_VALUE) => "A value is malformed; data must be base64".to_owned(),
        known if !known.is_empty() && kube::core::response::reason::is_known(known) => known.to_owned(),
        _ => format!("HTTP {}", status.code),
    };
    let at = if fields.is_empty() { String::new() } else { format!(" at {}", name_some(fields, 10)) };
    format!("{reason}{at} (the member's message is withheld for a Secret)")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn only_what_the_user_must_fix_is_a_rejection() {
        let id = ResourceId::new("", "ConfigMap", Some("shop"), "a");
        for (status, reason) in [
            (json!({"code": 422}), Reason::ApplyRejected),
            (json!({"code": 403}), Reason::ApplyRejected),
            (
                json!({"code": 500, "message": "failed to create typed patch object (a): .x: field not declared in schema"}),
                Reason::ApplyRejected,
            ),
            (json!({"code": 500, "message": "failed calling webhook"}), Reason::MemberError),
            (json!({"code": 429}), Reason::MemberError),
            (json!({"code": 401}), Reason::MemberError),
            (json!({"code": 404, "details": {"kind": "namespaces"}}), Reason::NamespaceNotReady),
            (
                json!({"code": 403, "details": {"causes": [{"reason": "NamespaceTerminating"}]}}),
                Reason::NamespaceNotReady,
            ),
        ] {
            assert_eq!(explain(&id, &from_json(status.clone()), Reason::ApplyRejected).reason, reason, "{status}");
        }
    }

    #[test]
    fn a_secret_gives_only_reason_and_paths() {
        let id = ResourceId::new("", "Secret", Some("shop"), "a");
        for (status, start) in [
            (
                json!({"code": 422, "reason": "Invalid", "message": "hunter2", "details": {"causes": [{"field": "data[a]", "message": "hunter2"}]}}),
                "Invalid at data[a] (",
            ),
            (
                json!({"code": 500, "message": "failed to create typed patch object (shop/a; /v1, Kind=Secret): .data.a: expected string, got hunter2: x"}),
                "HTTP 500 at .data.a (",
            ),
            (
                json!({"code": 500, "message": "failed to create typed patch object (shop/a; /v1, Kind=Secret): errors:\n  .data.a: got hunter2\n  .data.b: no"}),
                "HTTP 500 at .data.a (",
            ),
            (json!({"code": 400, "reason": "hunter2", "message": "hunter2"}), "HTTP 400 ("),
        ] {
            let message = explain(&id, &from_json(status), Reason::ApplyRejected).message;
            assert!(message.starts_with(start) && !message.contains("hunter2"), "{message}");
        }
    }
}
