//! Asks a member what an apply would do. The operator and the commands ask in the same way.

use fleetsync_model::copy::Remedy;
use serde_json::Value;

use crate::client::{
    ApiError,
    request::{Path, Request},
};

/// The resource as it would be after an apply of `body`, and after any [`Remedy`] that this needs.
pub async fn apply(
    call: impl AsyncFn(Request) -> Result<Value, ApiError>,
    path: Path,
    body: &Value,
    live: Option<&Value>,
) -> Result<Value, ApiError> {
    match (call(Request::apply(path.clone(), body).dry_run()).await, live) {
        (Err(ApiError::Refused(status)), Some(live)) if let Some(remedy) = Remedy::find(&status, live, body) => {
            call(after(&remedy, path, live, body)).await
        }
        (answer, _) => answer,
    }
}

/// A remedy and an apply are two writes, and a dry run cannot build on another. So their outcome is tried as one patch.
pub fn after(remedy: &Remedy, path: Path, live: &Value, body: &Value) -> Request {
    Request::merge_patch(path, &remedy.as_one_patch(live, body)).dry_run()
}
