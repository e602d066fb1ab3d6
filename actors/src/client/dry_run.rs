//! Asks a member what an apply would do. The operator and the commands ask in the same way.

use std::rc::Rc;

use fleetsync_model::{
    copy::Remedy,
    member::{Live, Wanted},
};
use kube::core::Status;
use serde_json::Value;

use super::{
    ApiError,
    request::{Path, Request},
};

/// The resource as it would be after an apply of `body`, and after any [`Remedy`] that this needs.
///
/// The inner error is the member's refusal.
pub async fn apply(
    call: impl AsyncFn(Request) -> Result<Value, ApiError>,
    path: Path,
    wanted: &Wanted<'_>,
    live: Option<&Live>,
) -> Result<Result<Rc<Value>, Box<Status>>, ApiError> {
    let (body, whole) = (wanted.body(live), live.and_then(|live| live.whole.as_deref()));
    let answer = match (call(Request::apply(path.clone(), &body).dry_run()).await, whole) {
        (Err(ApiError::Refused(status)), Some(whole)) if let Some(remedy) = Remedy::find(&status, whole, &body) => {
            call(after(&remedy, path, whole, &body)).await
        }
        (answer, _) => answer,
    };
    match answer {
        Err(ApiError::Refused(status)) => Ok(Err(status)),
        answer => Ok(Ok(answer?.into())),
    }
}

/// A remedy and an apply are two writes, and a dry run cannot build on another. So their outcome is tried as one patch.
pub fn after(remedy: &Remedy, path: Path, live: &Value, body: &Value) -> Request {
    Request::merge_patch(path, &remedy.as_one_patch(live, body)).dry_run()
}
