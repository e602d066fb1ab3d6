//! The records that a `Federated<Kind>` owns on the hub: its PropagatedVersion, and perhaps a FederatedServiceStatus.
//!
//! They are written apart from the object itself, so that a refusal of one holds up nothing else.

use std::{collections::BTreeMap, time::Instant};

use fleetsync_model::{
    hub::HubObject,
    identity::ClusterName,
    kubefed::{
        self, CORE_GROUP, Collection,
        api::{ApiResource, Scope, Versions},
        mirror,
    },
    pacing::{Backoff, Due},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    client::{
        ApiError,
        hub::{self, Hub},
        request::{Path, Request},
    },
    clock,
    object::{Host, Job, State},
};

/// One record, as it was last read or written.
#[derive(Clone)]
struct Record {
    kind: ApiResource,
    name: String,
    /// Its one field of content.
    field: &'static str,
    content: Value,
    state: Presence,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Missing,
    /// It belongs to an earlier object of this name.
    Left,
    Owned,
}

#[derive(Default)]
pub struct PropagatedVersions {
    /// The PropagatedVersion comes first. Empty until they have been read.
    records: Vec<Record>,
    /// The hub refuses to show them, so the copies go ahead without.
    is_unreadable: bool,
    job: Job<Result<Vec<Record>, ApiError>>,
    not_before: Option<Instant>,
    backoff: Backoff,
    must_reread: bool,
    times_listed: u32,
}

impl PropagatedVersions {
    pub fn recorded(&self, object: &kubefed::Object) -> Option<BTreeMap<ClusterName, String>> {
        let valid = |record: &Record| Versions::deserialize(&record.content).unwrap_or_default().still_valid(object);
        self.records.first().map(valid).or(self.is_unreadable.then(BTreeMap::new))
    }
}

impl Record {
    fn collection(&self, of: &HubObject) -> Path {
        Path::collection(&self.kind.group, &self.kind.version, of.id.namespace.as_deref(), &self.kind.plural_name)
    }

    /// Takes the first of `names` that an object of another kind does not own.
    async fn read(
        hub: &Hub,
        object: &HubObject,
        kind: ApiResource,
        field: &'static str,
        names: Vec<String>,
    ) -> Result<Self, ApiError> {
        let mut record = Self { kind, name: String::new(), field, content: Value::Null, state: Presence::Missing };
        let group = |owner: &Value| {
            owner["apiVersion"].as_str().and_then(|written| Some(written.split_once('/')?.0.to_owned()))
        };
        for name in names {
            let found = hub.connection.find(record.collection(object), &name).await?;
            record.name = name;
            let Some(mut found) = found else { break };
            let (owner, own) = (&found["metadata"]["ownerReferences"][0], hub::reference(object));
            if owner["uid"] == own["uid"] {
                return Ok(Self { content: found[field].take(), state: Presence::Owned, ..record });
            }
            if owner.is_null() || (&owner["kind"], group(owner)) == (&own["kind"], group(&own)) {
                return Ok(Self { state: Presence::Left, ..record });
            }
        }
        Ok(record)
    }

    async fn write(&mut self, hub: &Hub, object: &HubObject, content: Value) -> Result<(), ApiError> {
        let collection = self.collection(object);
        let (path, is_status) = (collection.clone().join(&self.name), self.field == "status");
        let metadata = json!({"name": self.name, "ownerReferences": [hub::reference(object)]});
        let whole = json!({"apiVersion": self.kind.api_version(), "kind": self.kind.kind, "metadata": metadata, self.field: content});
        let first = match self.state {
            Presence::Missing => Some(Request::create(collection, &whole)),
            Presence::Owned if is_status => None,
            Presence::Left | Presence::Owned => Some(Request::merge_patch(path.clone(), &whole)),
        };
        for request in first
            .into_iter()
            .chain(is_status.then(|| Request::merge_patch(path.join("status"), &json!({"status": content}))))
        {
            hub.connection.call(request).await?;
        }
        (self.content, self.state) = (content, Presence::Owned);
        Ok(())
    }
}

async fn read(hub: &Hub, object: &HubObject, theirs: &kubefed::Object) -> Result<Vec<Record>, ApiError> {
    let scope = theirs.kind.federated.scope;
    let name = if scope == Scope::Cluster { "ClusterPropagatedVersion" } else { "PropagatedVersion" };
    let kind = ApiResource {
        group: CORE_GROUP.into(),
        version: "v1alpha1".into(),
        kind: name.into(),
        plural_name: name.to_lowercase() + "s",
        scope,
    };
    let mut versions = Record::read(hub, object, kind, "status", mirror::version_names(&object.id, theirs)).await?;
    // KubeFed leaves out an empty list.
    versions.content = Versions::deserialize(&versions.content).map_or(Value::Null, |stored| json!(stored));
    let mut records = vec![versions];
    if let Collection::Separate(kind) = &theirs.kind.collection {
        records.push(Record::read(hub, object, kind.clone(), "clusterStatus", vec![object.id.name.to_string()]).await?);
    }
    Ok(records)
}

impl PropagatedVersions {
    /// What each record should hold, where that is known and is not what it holds.
    fn changes(&self, state: &State) -> Option<Vec<(usize, Value)>> {
        let outcome = super::planning::outcome(state)?;
        let versions = outcome.versions(state.object.kubefed()?, &state.plan.as_ref()?.recorded)?;
        let wanted = [json!(versions), json!(outcome.service_entries(&state.fleet.members))].into_iter().enumerate();
        Some(
            wanted
                .filter(|(index, wanted)| self.records.get(*index).is_some_and(|record| record.content != *wanted))
                .collect(),
        )
    }

    pub fn sync(&mut self, state: &State, host: &mut Host<'_>) {
        if self.job.is_running() {
            return;
        }
        self.must_reread |= std::mem::replace(&mut self.times_listed, state.times_listed) != state.times_listed;
        let (must_read, changes) =
            (self.records.is_empty() || self.must_reread, self.changes(state).unwrap_or_default());
        let is_due = !state.object.is_deleting() && (must_read || !changes.is_empty());
        if !is_due || host.when(Due::not_before(self.not_before, clock::instant(), ())).is_none() {
            return;
        }
        let (hub, object, mut records) = (host.services.hub.clone(), state.object.clone(), self.records.clone());
        self.job = host.start(async move {
            if let Some(theirs) = object.kubefed().filter(|_| must_read) {
                return read(&hub, &object, theirs).await;
            }
            for (index, content) in changes {
                records[index].write(&hub, &object, content).await?;
            }
            Ok(records)
        });
    }

    /// Returns whether a read or a write has ended.
    pub fn take_outcome(&mut self, host: &Host<'_>) -> bool {
        let Some(outcome) = self.job.finished() else { return false };
        let was_reread = std::mem::replace(&mut self.must_reread, outcome.is_err());
        match outcome {
            Ok(records) if was_reread => self.records = records,
            Ok(records) => (self.records, self.backoff) = (records, Backoff::default()),
            Err(error) => {
                self.not_before = Some(self.backoff.retry_at(&host.services.config.retry, clock::now()));
                self.is_unreadable |= matches!(error.code(), Some(403 | 404));
                tracing::warn!(%error, "cannot read or write its PropagatedVersion or status object; trying again");
                host.address.note_error(&format!("the hub: {error}"), self.not_before);
            }
        }
        true
    }
}
