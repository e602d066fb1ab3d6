//! How a request can fail.

use std::{error::Error as _, time::Duration};

use fleetsync_model::{
    failure::{Failure, Reason, one_line},
    identity::ResourceId,
    member::ReconcileError,
    object::WriteError,
    refusal,
    render::Resource,
};
use http_body_util::BodyExt;
use kube::core::Status;
use serde_json::json;
use tower::BoxError;

use super::transport::Answer;

/// A wrong header must not silence a member for good.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("HTTP {}: {}", .0.code, one_line(&.0.message, 500))]
    Refused(Box<Status>),
    /// The request was not sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The request was not sent either.
    #[error("the TLS handshake failed: {0}")]
    Tls(String),
    /// Nor was this one.
    #[error("the hub may have changed since its removal was decided")]
    PermitLapsed,
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("the connection failed: {0}")]
    Broken(String),
    /// Quotes nothing, since the answer may be a Secret.
    #[error("the answer is not what an API server sends")]
    Malformed,
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    /// How long a busy server has asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Refused(status) = self else { return None };
        let seconds = status.details.as_ref().filter(|_| status.code == 429)?.retry_after_seconds;
        (seconds > 0).then(|| Duration::from_secs(seconds.into()).min(MAX_RETRY_AFTER))
    }

    /// A proxy's refusal has no `Status` in its body, and says when to come back only in a header.
    pub(crate) async fn of(response: http::Response<Answer>) -> Self {
        let (head, body) = response.into_parts();
        let body = match body.collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) => return error.into(),
        };
        let mut status: Status = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&body).trim(), ""));
        let retry_after =
            head.headers.get(http::header::RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse::<u32>().ok());
        if let Some(seconds) = retry_after.filter(|_| head.status == 429) {
            status.details = serde_json::from_value(json!({"retryAfterSeconds": seconds})).ok();
        }
        Self::Refused(status.with_code(head.status.as_u16()).boxed())
    }

    /// What it means for a pass. `rejected` is the reason to give when the member means its "no".
    pub fn about(&self, id: &ResourceId, rejected: Reason) -> ReconcileError {
        match self {
            Self::Refused(status) => ReconcileError::refused(id, status, rejected),
            Self::Malformed => ReconcileError::Resource(Failure::of(id, Reason::MemberError, self.to_string())),
            _ => ReconcileError::Pass(Failure::of(id, Reason::MemberError, self.to_string())),
        }
    }

    /// The same for the apply of `wanted`.
    pub fn about_wanted(&self, wanted: &Resource) -> ReconcileError {
        let mut error = self.about(&wanted.id, Reason::ApplyRejected);
        if let (Self::Refused(status), true) = (self, wanted.may_hold_secrets()) {
            *error.failure_mut() = refusal::explain_without_values(&wanted.id, status, Reason::ApplyRejected);
        }
        error
    }

    /// The same as a failure, if the server has refused.
    pub fn refusal(&self, id: &ResourceId) -> Option<Failure> {
        if let Self::Refused(status) = self { Some(refusal::explain(id, status, Reason::ApplyRejected)) } else { None }
    }

    /// Ours, or the server's at the deadline that it was told.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout(_)) || matches!(self, Self::Refused(status) if refusal::is_timeout(status))
    }

    /// Whether the resource has changed or gone since the version that the request named.
    pub fn is_outdated(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404 || refusal::is_stale(status))
    }

    /// A 404 that does not name the resource may be for its kind, or from a proxy.
    pub fn is_absence_of(&self, name: &str) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404 && status.details.as_ref().is_some_and(|details| details.name == name))
    }

    /// Whether the server may have carried out the request, or may yet do so.
    pub fn is_ambiguous(&self) -> bool {
        match self {
            Self::Connect(_) | Self::Tls(_) | Self::PermitLapsed => false,
            Self::Refused(status) => status.code >= 500 && !refusal::is_malformed(status),
            Self::Timeout(_) | Self::Broken(_) | Self::Malformed => true,
        }
    }
}

/// For a request to which 404 is an answer. To prove that a resource is gone, use [`super::Connection::find`].
pub fn optional<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    outcome.map(Some).or_else(|error| if error.code() == Some(404) { Ok(None) } else { Err(error) })
}

impl From<ApiError> for WriteError {
    fn from(error: ApiError) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}

impl From<serde_json::Error> for ApiError {
    fn from(_: serde_json::Error) -> Self {
        Self::Malformed
    }
}

impl From<BoxError> for ApiError {
    fn from(error: BoxError) -> Self {
        error.downcast().map_or_else(|other| kube::Error::Service(other).into(), |own: Box<Self>| *own)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        if let kube::Error::Api(status) = error {
            return Self::Refused(status);
        }
        let causes = || std::iter::successors(error.source(), |&cause| cause.source());
        let root = causes().last().map_or_else(|| error.to_string(), ToString::to_string);
        let unsent =
            causes().filter_map(|cause| cause.downcast_ref()).any(hyper_util::client::legacy::Error::is_connect);
        match (unsent, causes().any(is_tls)) {
            (true, true) => Self::Tls(root),
            (true, false) => Self::Connect(root),
            (false, _) => Self::Broken(root),
        }
    }
}

/// An I/O error does not list what it wraps among its sources.
fn is_tls(error: &(dyn std::error::Error + 'static)) -> bool {
    let wrapped = error.downcast_ref().and_then(std::io::Error::get_ref);
    error.is::<rustls::Error>() || wrapped.is_some_and(|inner| is_tls(inner))
}
