//! ClusterProfiles on the hub, at whichever version it serves.

use std::time::{Duration, Instant};

use fleetsync_model::{
    identity::HubId,
    profile::{self, GROUP, PLURAL, Subject},
    status::ProfileReason,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use serde_json::{Value, json};

use super::optional;
use crate::{
    client::{
        ApiError,
        hub::Hub,
        request::{Path, Request},
    },
    clock,
};

/// Long enough for a whole fleet to share one lookup.
const REMEMBERED_FOR: Duration = Duration::from_secs(2);

/// The last answer to "which version?", and when it was given.
pub type ServedVersion = tokio::sync::Mutex<Option<(Option<String>, Instant)>>;

/// The profiles of one namespace.
pub struct Profiles {
    hub: Hub,
    api_version: String,
    pub path: Path,
}

impl Hub {
    /// `None` if the hub lacks the CRD.
    pub async fn profiles(&self, namespace: &str) -> Result<Option<Profiles>, ApiError> {
        let mut known = self.profile_version.lock().await;
        let version = match &*known {
            Some((version, asked)) if clock::since(*asked) < REMEMBERED_FOR => version.clone(),
            _ => known.insert((self.find_version().await?, clock::instant())).0.clone(),
        };
        Ok(version.map(|version| Profiles {
            hub: self.clone(),
            api_version: format!("{GROUP}/{version}"),
            path: Path::collection(GROUP, &version, Some(namespace), PLURAL),
        }))
    }

    /// Other kinds share the group, at versions of their own. The preferred version comes first.
    async fn find_version(&self) -> Result<Option<String>, ApiError> {
        let group: Option<APIGroup> =
            optional(self.connection.json(Request::get(Path::root("apis").join(GROUP))).await)?;
        for served in group.into_iter().flat_map(|group| group.versions) {
            let list: APIResourceList =
                self.connection.json(Request::get(Path::group_version(GROUP, &served.version))).await?;
            if list.resources.iter().any(|kind| kind.name == PLURAL) {
                return Ok(Some(served.version));
            }
        }
        Ok(None)
    }
}

impl Profiles {
    pub async fn read(&self, name: &str) -> Result<Value, ApiError> {
        self.hub.connection.json(Request::get(self.path.clone().join(name))).await
    }

    /// Changes only the version that was read, and with none it only creates.
    async fn apply(&self, path: Path, mut body: Value, live: Option<&Value>) -> Result<Value, ApiError> {
        (body["apiVersion"], body["kind"]) = (self.api_version.as_str().into(), "ClusterProfile".into());
        body["metadata"]["resourceVersion"] =
            live.map_or(json!("1"), |live| live["metadata"]["resourceVersion"].clone());
        self.hub.connection.json(Request::apply(path, &body)).await
    }

    pub async fn publish(&self, subject: &Subject<'_>) -> Result<ProfileReason, ApiError> {
        let name = &subject.record.metadata.name;
        let (path, wanted) = (self.path.clone().join(name), subject.profile());
        let live = match optional(self.read(name).await)? {
            Some(live) if !profile::is_ours(&live, subject.hub) => return Ok(ProfileReason::Conflict),
            Some(live) if profile::holds(&live, &wanted) => live,
            live => self.apply(path.clone(), wanted, live.as_ref()).await?,
        };
        if let Some(status) =
            subject.status(&live, clock::wall()).filter(|ours| !profile::holds_status(&live["status"], ours))
        {
            self.apply(path.join("status"), json!({"metadata": {"name": name}, "status": status}), Some(&live)).await?;
        }
        Ok(ProfileReason::Published)
    }

    pub async fn withdraw(&self, name: &str, hub: &HubId) -> Result<(), ApiError> {
        let Some(live) = optional(self.read(name).await)?.filter(|live| profile::is_ours(live, hub)) else {
            return Ok(());
        };
        let uid = live["metadata"]["uid"].as_str().unwrap_or_default();
        self.hub.delete_record(self.path.clone().join(name), uid).await
    }
}
