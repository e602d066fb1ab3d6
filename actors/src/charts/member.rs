//! What a chart may learn of a member: its version, its APIs, and what `lookup` reads.

use std::{collections::BTreeSet, sync::Arc};

use fleetsync_model::{
    charts::{Capabilities, Installation},
    fleet::Facts,
    identity::join_api_version,
    render::ChartTraits,
    tenancy::Account,
};
use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::{apis::meta::v1::APIResourceList, version::Info};
use serde_json::Value;

use crate::client::{
    ApiError, Connection,
    discovery::all_versions,
    request::{Path, Request},
};

/// It can send nothing but a GET, and sends that as the object's account.
#[derive(Clone)]
pub struct MemberReader {
    connection: Connection,
    account: Option<Account>,
}

impl MemberReader {
    pub fn new(connection: Connection, account: Option<Account>) -> Self {
        Self { connection, account }
    }

    pub fn account(&self) -> Option<&Account> {
        self.account.as_ref()
    }

    pub async fn get(&self, path: Path) -> Result<String, ApiError> {
        self.connection.call(Request::get(path).acting_as(self.account.as_ref())).await
    }

    /// Whether Helm itself has installed this release. An account that may not list Secrets cannot tell.
    pub(super) async fn has_helm_release(&self, namespace: &str, name: &str) -> Result<bool, ApiError> {
        let request =
            Request::get(Path::core(Some(namespace), "secrets")).metadata_only().acting_as(self.account.as_ref());
        match self
            .connection
            .json::<Value>(request.with("labelSelector", format!("owner=helm,name={name},status=deployed")))
            .await
        {
            Err(error) if error.code() == Some(403) => Ok(false),
            list => Ok(!list?["items"][0].is_null()),
        }
    }

    pub(super) async fn version(&self) -> Result<String, ApiError> {
        Ok(self.connection.json::<Info>(Request::get(Path::root("version"))).await?.git_version)
    }

    pub(super) async fn api_versions(&self) -> Result<BTreeSet<String>, ApiError> {
        let of_group = async |(group, version): (String, String)| {
            let list = match self.connection.json(Request::get(Path::group_version(&group, &version))).await {
                // As with Helm, a broken API extension is served and has no kinds.
                Err(error) if matches!(error.code(), Some(404 | 503)) => APIResourceList::default(),
                list => list?,
            };
            let name = join_api_version(&group, &version);
            let kinds = list.resources.iter().map(|resource| format!("{name}/{}", resource.kind));
            Ok::<_, ApiError>(Vec::from_iter(kinds.chain([name.clone()])))
        };
        let groups = join_all(all_versions(&self.connection).await?.into_iter().map(of_group)).await;
        Ok(groups.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }
}

/// The cluster that a chart is rendered for.
pub struct Destination {
    pub facts: Arc<Facts>,
    pub installation: Installation,
    /// Without one, `lookup` finds nothing, and `version` stands for the cluster's.
    pub member: Option<MemberReader>,
    pub version: Option<String>,
}

impl Destination {
    /// The APIs are left out for a chart that does not read them, so that more clusters share its rendering.
    pub(super) async fn capabilities(&self, traits: ChartTraits) -> Result<Capabilities, ApiError> {
        let Some(member) = &self.member else {
            return Ok(Capabilities { version: self.version.clone(), ..Capabilities::default() });
        };
        let api_versions = if traits.reads_api_versions { member.api_versions().await? } else { Default::default() };
        Ok(Capabilities { version: Some(member.version().await?), api_versions })
    }
}
