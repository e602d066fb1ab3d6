//! Finds the URL of a kind, asking only about the groups in use.
//!
//! A hit is remembered. A miss is asked again on the next pass, since a CRD may have arrived.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use fleetsync_model::{
    collections::{HashMap, HashSet},
    copy::Observed,
    failure::{Failure, Reason, name_some},
    identity::{ObjectId, ObjectKind, ResourceId, join_api_version},
    interned::Text,
    mapping,
    order::Order,
    render::Resource,
    tenancy::Account,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};
use parking_lot::Mutex;
use serde_json::Value;

use super::optional;
use crate::client::{
    ApiError, Connection,
    request::{Path, Request},
};

/// Passes that start together ask the same questions. One that hangs holds up the others no longer than this.
const WAIT_FOR_ANOTHER: Duration = Duration::from_secs(1);

/// A kind as a member serves it at one version.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub group: String,
    pub version: String,
    pub name: String,
    plural: String,
    short_names: Vec<String>,
    pub namespaced: bool,
    pub has_status: bool,
}

impl Kind {
    pub fn within(&self, namespace: Option<&str>) -> Path {
        Path::collection(&self.group, &self.version, namespace, &self.plural)
    }

    pub fn api_version(&self) -> String {
        join_api_version(&self.group, &self.version)
    }

    /// Whether a user's word means this kind, as `deploy`, `deployments` or `Deployment.apps` would.
    pub fn is_called(&self, word: &str) -> bool {
        let (name, group) = word.split_once('.').map_or((word, None), |(name, group)| (name, Some(group)));
        let mut names = [&self.name, &self.plural].into_iter().chain(&self.short_names);
        let is_own = |group: &str| group == self.group || group.split_once('.') == Some((&self.version, &self.group));
        group.is_none_or(is_own) && names.any(|known| known.eq_ignore_ascii_case(name))
    }

    pub fn collection(&self, id: &ResourceId) -> Path {
        self.within(id.namespace.as_deref())
    }

    pub fn path(&self, id: &ResourceId) -> Path {
        self.collection(id).join(&id.name)
    }

    /// Reads an item of a list or a watch. One that cannot be parsed counts as absent, which at
    /// worst leads to a create that is refused.
    pub fn observe(&self, json: &str) -> Option<Observed> {
        let mut live = json.parse::<Value>().ok().filter(Value::is_object)?;
        (live["apiVersion"], live["kind"]) = (self.api_version().into(), self.name.as_str().into());
        Some(Observed::new(&live))
    }

    pub fn is_kind_of(&self, id: &ResourceId) -> bool {
        // The name first: most kinds that are compared are of the same group.
        *id.kind == self.name && *id.group == self.group
    }
}

#[derive(Clone)]
pub enum Served {
    Yes(Arc<Kind>),
    OnlyAt(Vec<String>),
    No,
}

impl Served {
    /// The kind through which `wanted`, a part of `order`, can be applied.
    pub fn for_applying(self, wanted: &Resource, order: &Order) -> Result<Arc<Kind>, Failure> {
        let fails = |reason, message: &str| Err(Failure::of(&wanted.id, reason, message));
        match self {
            Self::Yes(kind) if kind.namespaced == wanted.id.namespace.is_some() => Ok(kind),
            Self::Yes(kind) if kind.namespaced => {
                fails(Reason::WrongScope, "this kind is namespaced: set metadata.namespace")
            }
            Self::Yes(_) => fails(
                Reason::WrongScope,
                "this kind is cluster-scoped: list it, with no namespace, in a ClusterFederatedObject",
            ),
            Self::OnlyAt(versions) if !order.apply.iter().any(|other| other.defines(wanted)) => {
                let served =
                    format!("the member serves this kind at {}, not at {}", name_some(versions, 9), wanted.version);
                fails(Reason::VersionNotServed, &format!("{served}: set apiVersion with an override"))
            }
            _ => fails(Reason::KindNotServed, "the member does not serve this kind; waiting for its CRD"),
        }
    }
}

type GroupKindVersion = (Text, Text, Option<String>);

/// The misses of one pass, so that a hundred resources of a missing kind ask once.
#[derive(Default)]
pub struct Lookups(HashMap<GroupKindVersion, Served>);

#[derive(Default)]
pub struct Discovery {
    by_group: Mutex<HashMap<String, Vec<Arc<Kind>>>>,
    asking: tokio::sync::Mutex<()>,
}

impl Discovery {
    /// Finds the kind of `id`, at `version` or at any.
    pub async fn find(
        &self,
        connection: &Connection,
        lookups: &mut Lookups,
        id: &ResourceId,
        version: Option<&str>,
    ) -> Result<Served, ApiError> {
        if let Some(kind) = self.known(id, version) {
            return Ok(Served::Yes(kind));
        }
        let key = (id.group.clone(), id.kind.clone(), version.map(Into::into));
        if let Some(miss) = lookups.0.get(&key) {
            return Ok(miss.clone());
        }
        let _turn = tokio::time::timeout(WAIT_FOR_ANOTHER, self.asking.lock()).await;
        if let Some(kind) = self.known(id, version) {
            return Ok(Served::Yes(kind));
        }
        if let Some(version) = version {
            optional(self.fetch(connection, &id.group, version).await)?;
        }
        let mut elsewhere = Vec::new();
        if self.known(id, version).is_none() {
            for other in
                versions_of(connection, &id.group).await?.into_iter().filter(|other| Some(other.as_str()) != version)
            {
                self.fetch(connection, &id.group, &other).await?;
                elsewhere.extend(self.known(id, Some(&other)).map(|_| other));
            }
        }
        if let Some(kind) = self.known(id, version) {
            return Ok(Served::Yes(kind));
        }
        let miss = if elsewhere.is_empty() { Served::No } else { Served::OnlyAt(elsewhere) };
        Ok(lookups.0.entry(key).or_insert(miss).clone())
    }

    /// For a `ClusterFederatedObject`, the member's scope decides. `None` if `order` fits it already.
    /// An error means that a kind could not be looked up, so that it may not fit.
    pub async fn fit_scope(
        &self,
        connection: &Connection,
        lookups: &mut Lookups,
        object: &ObjectId,
        order: &Order,
    ) -> Result<Option<Order>, ApiError> {
        let (mut cluster_scoped, mut outcome) = (BTreeSet::new(), Ok(None));
        let ids = order
            .apply
            .iter()
            .map(|one| (&one.id, Some(one.version.as_str())))
            .chain(order.remove.iter().map(|(id, _)| (id, None)));
        let is_open =
            |id: &ResourceId| object.kind == ObjectKind::Cluster && id.namespace.is_some() && !id.group.is_empty();
        for (id, version) in ids.filter(|(id, _)| is_open(id)) {
            match self.find(connection, lookups, id, version).await {
                Ok(Served::Yes(kind)) if !kind.namespaced => _ = cluster_scoped.insert(id),
                Ok(_) => {}
                Err(error @ ApiError::Refused(_)) => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        let rescoped =
            (!cluster_scoped.is_empty()).then(|| mapping::without_namespaces(order, |id| cluster_scoped.contains(id)));
        rescoped.flatten().map_or(outcome, |rescoped| Ok(Some(rescoped)))
    }

    /// A live read. `None` only when the API server itself says that this resource does not exist.
    pub async fn read(
        &self,
        connection: &Connection,
        kind: &Kind,
        id: &ResourceId,
        account: Option<&Account>,
    ) -> Result<Option<Value>, ApiError> {
        match connection.json(Request::get(kind.path(id)).acting_as(account)).await {
            Err(error) if error.is_absence_of(&id.name) => Ok(None),
            Err(error) if error.code() == Some(404) => {
                self.forget(&kind.group);
                Err(error)
            }
            answer => answer.map(Some),
        }
    }

    /// Each kind that has been found, at one of its versions.
    pub fn kinds(&self) -> Vec<Arc<Kind>> {
        let (by_group, mut seen) = (self.by_group.lock(), HashSet::default());
        by_group.values().flatten().filter(|kind| seen.insert((&kind.group, &kind.name))).cloned().collect()
    }

    pub fn forget(&self, group: &str) {
        self.by_group.lock().remove(group);
    }

    fn known(&self, id: &ResourceId, version: Option<&str>) -> Option<Arc<Kind>> {
        let by_group = self.by_group.lock();
        by_group
            .get(&*id.group)?
            .iter()
            .find(|kind| kind.is_kind_of(id) && version.is_none_or(|version| kind.version == version))
            .cloned()
    }

    pub async fn fetch(&self, connection: &Connection, group: &str, version: &str) -> Result<(), ApiError> {
        let list: APIResourceList = connection.json(Request::get(Path::group_version(group, version))).await?;
        if list.group_version.is_empty() {
            return Err(ApiError::Malformed);
        }
        let mut by_group = self.by_group.lock();
        let kinds = by_group.entry(group.into()).or_default();
        kinds.retain(|kind| kind.version != version);
        // Subresources, and kinds such as Binding, store nothing that could be read back or removed.
        let is_stored =
            |resource: &APIResource| !resource.name.contains('/') && resource.verbs.iter().any(|verb| verb == "patch");
        let with_status: Vec<_> =
            list.resources.iter().filter_map(|one| Some(one.name.strip_suffix("/status")?.to_owned())).collect();
        kinds.extend(list.resources.into_iter().filter(is_stored).map(|resource| {
            Arc::new(Kind {
                group: group.into(),
                version: version.into(),
                name: resource.kind,
                has_status: with_status.contains(&resource.name),
                plural: resource.name,
                short_names: resource.short_names.unwrap_or_default(),
                namespaced: resource.namespaced,
            })
        }));
        Ok(())
    }
}

/// Reads the list of groups, because a 404 for one group could come from any proxy on the way.
async fn versions_of(connection: &Connection, group: &str) -> Result<Vec<String>, ApiError> {
    if group.is_empty() {
        return Ok(vec!["v1".into()]);
    }
    let all = all_versions(connection).await?;
    Ok(all.into_iter().filter_map(|(found, version)| (found == group).then_some(version)).collect())
}

/// Every group and version that the member serves.
pub async fn all_versions(connection: &Connection) -> Result<Vec<(String, String)>, ApiError> {
    let list: APIGroupList = connection.json(Request::get(Path::root("apis"))).await?;
    if list.groups.is_empty() {
        return Err(ApiError::Malformed);
    }
    let named =
        list.groups.iter().flat_map(|group| group.versions.iter().map(|one| (group.name.clone(), one.version.clone())));
    Ok([(String::new(), "v1".into())].into_iter().chain(named).collect())
}
