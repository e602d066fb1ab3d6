//! Passes another program's request on to an API server, as the relay and the gateway do.

use http::{Request, Response, StatusCode, Uri, Version, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{body::Bytes, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tower::{BoxError, ServiceExt};

pub use super::transport::Answer;
use super::{ApiError, transport::Client};

/// An API server takes 3 MiB.
const MAX_BODY_MEBIBYTES: usize = 4;

#[derive(Clone)]
pub struct Forwarder(pub(crate) Client);

impl Forwarder {
    /// The answer is passed on as it comes. After an upgrade, as for `exec`, so are the bytes in both directions.
    pub async fn forward<B>(self, request: Request<B>) -> Result<Response<Answer>, ApiError>
    where
        B: hyper::body::Body<Error: Into<BoxError>>,
    {
        let (mut head, body) = request.into_parts();
        let body = match Limited::new(body, MAX_BODY_MEBIBYTES << 20).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                let message = format!("a request to a member may have {MAX_BODY_MEBIBYTES} MiB at most");
                return Ok(refusal(StatusCode::PAYLOAD_TOO_LARGE, &message));
            }
            Err(error) => return Ok(refusal(StatusCode::BAD_REQUEST, &error.to_string())),
        };
        // The server and the credential are the client's own, whatever the request names.
        head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        head.version = Version::HTTP_11;
        for name in [header::HOST, header::AUTHORIZATION, header::TRANSFER_ENCODING, header::CONNECTION] {
            head.headers.remove(name);
        }
        // The next hop would remove each header that the caller's own had named, such as `Impersonate-User`.
        if head.headers.contains_key(header::UPGRADE) {
            head.headers.insert(header::CONNECTION, header::HeaderValue::from_static("Upgrade"));
        }
        let caller = std::mem::take(&mut head.extensions).remove::<OnUpgrade>();
        let mut response = self.0.oneshot(Request::from_parts(head, body.into())).await?;
        if let Some(caller) = caller.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            tokio::spawn(splice(caller, hyper::upgrade::on(&mut response)));
        }
        Ok(response)
    }
}

async fn splice(caller: OnUpgrade, server: OnUpgrade) -> Result<(), BoxError> {
    let (caller, server) = futures::future::try_join(caller, server).await?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(server)).await?;
    Ok(())
}

/// An answer in the form in which an API server refuses, so that kubectl shows its message.
pub fn refusal(code: StatusCode, message: &str) -> Response<Answer> {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
    json_answer(code, &status)
}

pub fn json_answer(code: StatusCode, body: &Value) -> Response<Answer> {
    let mut response = Response::new(Full::new(Bytes::from(body.to_string())).map_err(Into::into).boxed_unsync());
    *response.status_mut() = code;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    response
}
