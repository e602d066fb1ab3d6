//! The records that a `Federated<Kind>` owns on the hub: its PropagatedVersion, and perhaps a FederatedServiceStatus.
//!
//! They are written apart from the object itself, so that a refusal of one holds up nothing else.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    hub::HubObject,
    identity::ClusterName,
    kubefed::{
        self, CORE_GROUP, Collection,
        api::{ApiResource, Scope, Versions},
        mirror,
    },
    pacing::Backoff,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ObjectActor;
use crate::{
    client::{
        ApiError,
        hub::{self, Hub},
        request::{Path, Request},
    },
    messages::ObjectMessage,
    task::Timer,
};

/// One record, as it was last read or written.
#[derive(Clone)]
struct Record {
    kind: ApiResource,
    name: String,
    /// Its one field of content.
    field: &'static str,
    content: Value,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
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
    is_busy: bool,
    not_before: Option<Instant>,
    backoff: Backoff,
    timer: Timer,
    must_reread: bool,
}

impl PropagatedVersions {
    pub fn recorded(&self, object: &kubefed::Object) -> Option<BTreeMap<ClusterName, String>> {
        let valid = |record: &Record| Versions::deserialize(&record.content).unwrap_or_default().still_valid(object);
        self.records.first().map(valid).or(self.is_unreadable.then(BTreeMap::new))
    }
}

impl Record {
    /// Takes the first of `names` that an object of another kind does not own.
    async fn read(
        hub: &Hub,
        object: &HubObject,
        kind: ApiResource,
        field: &'static str,
        names: Vec<String>,
    ) -> Result<Self, ApiError> {
        let mut record = Self { kind, name: String::new(), field, content: Value::Null, state: State::Missing };
        let group = |owner: &Value| {
            owner["apiVersion"].as_str().and_then(|written| Some(written.split_once('/')?.0.to_owned()))
        };
        for name in names {
            let found = hub.find(Path::of(&record.kind, object.id.namespace.as_deref()), &name).await?;
            record.name = name;
            let Some(mut found) = found else { break };
            let (owner, own) = (&found["metadata"]["ownerReferences"][0], hub::reference(object));
            if owner["uid"] == own["uid"] {
                return Ok(Self { content: found[field].take(), state: State::Owned, ..record });
            }
            if owner.is_null() || (&owner["kind"], group(owner)) == (&own["kind"], group(&own)) {
                return Ok(Self { state: State::Left, ..record });
            }
        }
        Ok(record)
    }

    async fn write(&mut self, hub: &Hub, object: &HubObject, content: Value) -> Result<(), ApiError> {
        let collection = Path::of(&self.kind, object.id.namespace.as_deref());
        let (path, is_status) = (collection.clone().join(&self.name), self.field == "status");
        let metadata = json!({"name": self.name, "ownerReferences": [hub::reference(object)]});
        let whole = json!({"apiVersion": self.kind.api_version(), "kind": self.kind.kind, "metadata": metadata, self.field: content});
        let first = match self.state {
            State::Missing => Some(Request::create(collection, &whole)),
            State::Owned if is_status => None,
            State::Left | State::Owned => Some(Request::merge_patch(path.clone(), &whole)),
        };
        for request in first
            .into_iter()
            .chain(is_status.then(|| Request::merge_patch(path.join("status"), &json!({"status": content}))))
        {
            hub.connection.call(request).await?;
        }
        (self.content, self.state) = (content, State::Owned);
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

impl ObjectActor {
    /// What each record should hold, where that is known and is not what it holds.
    fn version_changes(&self, versions: &PropagatedVersions) -> Option<Vec<(usize, Value)>> {
        let (theirs, outcome) = (self.object.kubefed.as_ref()?, self.outcome()?);
        let wanted = [
            json!(outcome.versions(theirs, &self.plan.as_ref()?.recorded)?),
            json!(outcome.service_entries(&self.fleet.members)),
        ];
        let changes = wanted
            .into_iter()
            .zip(&versions.records)
            .enumerate()
            .filter(|(_, (wanted, record))| *wanted != record.content);
        Some(changes.map(|(index, (wanted, _))| (index, wanted)).collect())
    }

    pub(super) fn sync_versions(&mut self, context: &mut Context<Self>) {
        let Some((mirroring, theirs)) = self.mirroring.as_ref().zip(self.object.kubefed.clone()) else { return };
        let must_read = mirroring.versions.records.is_empty() || mirroring.versions.must_reread;
        let changes = self.version_changes(&mirroring.versions).unwrap_or_default();
        let Some(versions) = self.mirroring.as_mut().map(|mirroring| &mut mirroring.versions) else { return };
        if versions.is_busy || self.object.is_deleting() || (!must_read && changes.is_empty()) {
            return;
        }
        if let Some(due) = versions.not_before.filter(|&due| due > Instant::now()) {
            return versions.timer.fire_by(due, &self.address, ObjectMessage::Step);
        }
        versions.is_busy = true;
        let (hub, object, mut records) = (self.shared.hub.clone(), Arc::clone(&self.object), versions.records.clone());
        let work = async move {
            if must_read {
                return read(&hub, &object, &theirs).await;
            }
            for (index, content) in changes {
                records[index].write(&hub, &object, content).await?;
            }
            Ok(records)
        };
        context.spawn(work.into_actor(self).map(move |outcome, actor, _| {
            let Some(versions) = actor.mirroring.as_mut().map(|mirroring| &mut mirroring.versions) else { return };
            (versions.is_busy, versions.must_reread, actor.plan) = (false, outcome.is_err(), None);
            match outcome {
                Ok(records) if must_read => versions.records = records,
                Ok(records) => (versions.records, versions.backoff) = (records, Backoff::default()),
                Err(error) => {
                    let retry = &actor.shared.config.retry;
                    let due = Instant::now()
                        + versions.backoff.next(retry.min_backoff.0, retry.max_backoff.0, fastrand::f64());
                    versions.not_before = Some(due);
                    versions.is_unreadable |= matches!(error.code(), Some(403 | 404));
                    tracing::warn!(%error, "cannot read or write its PropagatedVersion or status object; trying again");
                    actor.address.note_error(&format!("the hub: {error}"), Some(due));
                }
            }
            actor.address.send(ObjectMessage::Step);
        }));
    }
}
