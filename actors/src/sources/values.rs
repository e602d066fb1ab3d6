//! Reads the Secrets and ConfigMaps that one object takes values from, and reads again those that change.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use fleetsync_model::{
    api::SourceKind,
    collections::HashSet,
    failure::{Failure, Reason},
    hub::Metadata,
    identity::ResourceId,
    tenancy::Account,
    value_source::{SourceId, ValueSource, ValueSources},
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    HubResources,
    shared_watch::{Filter, Health, Listener, Query, SharedWatch},
};
use crate::client::{
    ApiError,
    discovery::{Lookups, Served},
    request::{Path, Request},
    watch::list_patiently,
};

const AT_ONCE: usize = 8;

type Read = Result<Arc<ValueSource>, Failure>;

impl HubResources {
    fn namespace_of<'a>(&'a self, id: &'a SourceId) -> &'a str {
        id.namespace.as_deref().unwrap_or(&self.config.hub.namespace.0)
    }

    fn collection_of(&self, id: &SourceId) -> Path {
        Path::core(Some(self.namespace_of(id)), if id.kind == SourceKind::Secret { "secrets" } else { "configmaps" })
    }

    /// The outer error means that the hub did not answer.
    pub async fn read_values(&self, id: &SourceId, account: Option<&Account>) -> Result<Read, ApiError> {
        let request = Request::get(self.collection_of(id).join(&id.name)).acting_as(account);
        match self.hub.connection.json(request).await {
            Ok(found) => Ok(Ok(ValueSource::new(id.clone(), Some(&found)).into())),
            Err(error) if error.is_absence_of(&id.name) => Ok(Ok(ValueSource::new(id.clone(), None).into())),
            Err(error) if error.code() == Some(403) => Ok(Err(unreadable(id, &error.to_string()))),
            Err(error) => Err(error),
        }
    }

    /// One of `known` that the hub now has in another version. It takes one list for each kind and namespace.
    pub async fn first_outdated(
        &self,
        known: impl Iterator<Item = (SourceId, Option<String>)>,
    ) -> Result<Option<SourceId>, ApiError> {
        let mut lists = BTreeMap::new();
        for (id, resource_version) in known {
            let versions = match lists.entry((id.kind, id.namespace.clone())) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let request = Request::get(self.collection_of(&id)).metadata_only();
                    let (items, _) = list_patiently(&self.hub.connection, request, Metadata::decode).await?;
                    entry.insert(BTreeMap::from_iter(items.into_iter().map(|item| (item.name, item.resource_version))))
                }
            };
            if versions.get(&*id.name) != resource_version.as_ref() {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }
}

fn unreadable(id: &SourceId, cause: &str) -> Failure {
    Failure::new(Reason::SelectFailed, format!("{id} may not be read: grant get, list and watch on it: {cause}"))
}

/// Its work may be cut short at any point, and loses nothing.
pub struct ValueFollower {
    hub_resources: Arc<HubResources>,
    account: Option<Account>,
    listener: Arc<Listener>,
    watched: RefCell<BTreeMap<SourceId, (Query, Arc<SharedWatch>)>>,
    known: RefCell<ValueSources>,
    /// What has to be read, or is being read.
    due: RefCell<BTreeSet<SourceId>>,
}

impl ValueFollower {
    pub fn new(hub_resources: Arc<HubResources>, account: Option<Account>) -> Self {
        let (listener, watched, known, due) = Default::default();
        Self { hub_resources, account, listener, watched, known, due }
    }

    pub fn known(&self) -> ValueSources {
        self.known.borrow().clone()
    }

    /// From now on it follows these, and no others.
    pub fn follow(&self, ids: &BTreeSet<SourceId>) {
        let (mut known, mut watched, mut due) =
            (self.known.borrow_mut(), self.watched.borrow_mut(), self.due.borrow_mut());
        known.retain(|id, _| ids.contains(id));
        watched.retain(|id, _| ids.contains(id));
        due.retain(|id| ids.contains(id));
        due.extend(ids.iter().filter(|id| !known.contains_key(id)).cloned());
        let queries: HashSet<_> = watched.values().map(|(query, _)| query).collect();
        self.listener.retain(|query| queries.contains(query));
    }

    /// Returns when a read may give something else. No watch shows a new right, so refusals are polled.
    pub async fn until_outdated(&self) {
        let poll = self.hub_resources.config.retry.rejected.0;
        loop {
            let watched = self.watched.borrow().clone();
            let changed = watched.into_iter().filter(|(_, (query, _))| self.listener.is_outdated(query));
            self.due.borrow_mut().extend(changed.map(|(id, _)| id));
            if !self.due.borrow().is_empty() {
                return;
            }
            if tokio::time::timeout(poll, self.listener.changed.notified()).await.is_err() {
                let known = self.known.borrow();
                self.due.borrow_mut().extend(known.iter().filter(|(_, read)| read.is_err()).map(|(id, _)| id.clone()));
            }
        }
    }

    pub async fn read_due(&self) -> Result<(), ApiError> {
        let read = async |id: SourceId| {
            let read = self.read(&id).await?;
            self.due.borrow_mut().remove(&id);
            self.known.borrow_mut().insert(id, read);
            Ok(())
        };
        let due = self.due.borrow().clone();
        stream::iter(due).map(read).buffered(AT_ONCE).try_collect().await
    }

    async fn read(&self, id: &SourceId) -> Result<Read, ApiError> {
        let HubResources { discovery, hub, config, .. } = &*self.hub_resources;
        let (kind, namespace) =
            (ResourceId::new("", &format!("{:?}", id.kind), None, ""), self.hub_resources.namespace_of(id));
        let Served::Yes(kind) = discovery.find(&hub.connection, &mut Lookups::default(), &kind, Some("v1")).await?
        else {
            return Err(ApiError::Malformed);
        };
        let feed = self.hub_resources.feed(&kind, Some(namespace), &self.listener);
        let query = Query { kind, namespace: Some(namespace.into()), filter: Filter::Name(id.name.clone()) };
        self.listener.begin(&query);
        self.watched.borrow_mut().insert(id.clone(), (query, feed.clone()));
        let patience = config.hub.timeout.0;
        match tokio::time::timeout(patience, feed.health()).await.map_err(|_| ApiError::Timeout(patience))? {
            Health::Refused(_, cause) => Ok(Err(unreadable(id, &cause))),
            Health::Starting | Health::Watching => self.hub_resources.read_values(id, self.account.as_ref()).await,
        }
    }
}
