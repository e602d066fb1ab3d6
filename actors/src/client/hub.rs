//! Everything that the operator reads from and writes to the hub.
//!
//! Each write names the version that it was decided on, so a stale decision changes nothing.

use std::sync::Arc;

use backon::Retryable;
use fleetsync_model::{
    api::{Condition, FIELD_MANAGER, FederatedStatus},
    config::Config,
    dialect::{Dialect, HubWrite, MemberKind, Native},
    failure::Failure,
    hub::{HubObject, MemberRecord, Metadata},
    identity::{Digest, HubId, ObjectId, ObjectKind, split_api_version},
    status::Event,
};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::optional;
use crate::{
    client::{
        ApiError, Connection, Fence, Limits,
        profiles::ServedVersion,
        request::{Path, Request},
    },
    clock,
    metrics::RequestMeters,
    platform,
};

/// Stores the id when the settings give none.
const ID_CONFIG_MAP: &str = "fleetsync-hub";

/// Events beyond these are dropped, since no write to a member may wait for the hub.
const EVENTS_WAITING: usize = 1000;

#[derive(Clone)]
pub struct Hub {
    pub connection: Connection,
    pub dialect: Arc<dyn Dialect>,
    pub profile_version: Arc<ServedVersion>,
    /// Lets the Events of [`Self::record_soon`] go one at a time.
    event_queue: Arc<tokio::sync::Mutex<()>>,
}

pub fn objects(kind: &ObjectKind, namespace: Option<&str>) -> Path {
    let (group, version) = kind.group_version();
    Path::collection(group, version, namespace, kind.plural())
}

pub fn reference(object: &HubObject) -> Value {
    let (id, (group, version)) = (&object.id, object.id.kind.group_version());
    json!({"apiVersion": format!("{group}/{version}"), "kind": id.kind.name(), "name": id.name, "uid": object.metadata.uid})
}

/// Replaces the status of that version.
pub fn status_request(path: Path, of: &Metadata, status: impl Serialize) -> Request {
    let patch = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": of.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    Request::json_patch(path.join("status"), &patch)
}

pub fn finalizers_request(path: Path, of: &Metadata, finalizers: &[String]) -> Request {
    Request::merge_patch(path, &json!({"metadata": {"resourceVersion": of.resource_version, "finalizers": finalizers}}))
}

pub fn object_path(id: &ObjectId) -> Path {
    objects(&id.kind, id.namespace.as_deref()).join(&id.name)
}

fn parse_id(namespace: &str, config_map: &Value) -> Result<HubId, String> {
    HubId::parse(config_map["data"]["id"].as_str().unwrap_or_default()).map_err(|problem| {
        format!("ConfigMap {namespace}/{ID_CONFIG_MAP}, data.id: {problem}. Restore it, or set hub.id")
    })
}

impl Hub {
    pub fn connect(access: kube::Config, config: &Config, meters: RequestMeters) -> kube::Result<Self> {
        let connection = Connection::new(access, Limits::of_hub(&config.hub), meters, Fence::default())?;
        Ok(Self { dialect: Arc::new(Native::new(&config.tenancy)), ..Self::over(connection) })
    }

    pub fn over(connection: Connection) -> Self {
        Self {
            connection,
            dialect: Arc::new(Native::default()),
            profile_version: Arc::default(),
            event_queue: Arc::default(),
        }
    }

    /// The same hub, for another dialect's kinds.
    pub fn speaking(&self, dialect: Arc<dyn Dialect>, connection: Connection) -> Self {
        Self { connection, dialect, ..self.clone() }
    }

    pub fn members(&self) -> Path {
        let MemberKind { api_version, plural, namespace, .. } = self.dialect.member_kind();
        let (group, version) = split_api_version(api_version);
        Path::collection(group, version, namespace, plural)
    }

    /// Waits for the hub if it has to. Fails only if the stored id is unusable.
    pub async fn id(&self, config: &Config) -> Result<HubId, String> {
        if let Some(id) = &config.hub.id.0 {
            return Ok(id.clone());
        }
        let namespace = &config.hub.namespace.0;
        let warn = |error: &_, _| tracing::warn!(%error, namespace, "cannot read or store the hub's id; trying again");
        let stored = (|| self.stored_id(namespace)).retry(config.retry.backoff()).notify(warn).await;
        parse_id(namespace, &stored.map_err(|error| error.to_string())?)
    }

    /// The id that the operator uses. Unlike [`Self::id`], this never makes one.
    pub async fn known_id(&self, config: &Config) -> Result<HubId, String> {
        if let Some(id) = &config.hub.id.0 {
            return Ok(id.clone());
        }
        let namespace = &config.hub.namespace.0;
        let stored =
            self.connection.json(Request::get(Path::core(Some(namespace), "configmaps").join(ID_CONFIG_MAP))).await;
        parse_id(namespace, &stored.map_err(|error| format!("cannot read the hub's id ({error}); if the operator's settings give hub.id, name them with --config"))?)
    }

    async fn stored_id(&self, namespace: &str) -> Result<Value, ApiError> {
        let config_maps = Path::core(Some(namespace), "configmaps");
        if let Some(stored) = self.connection.find(config_maps.clone(), ID_CONFIG_MAP).await? {
            return Ok(stored);
        }
        let body = json!({"metadata": {"name": ID_CONFIG_MAP}, "immutable": true, "data": {"id": format!("{:016x}", fastrand::u64(..))}});
        Ok(serde_json::from_str(&self.create_in(namespace, Request::create(config_maps, &body)).await?)?)
    }

    /// Makes the namespace if it is missing.
    pub async fn create_in(&self, namespace: &str, create: Request) -> Result<String, ApiError> {
        if let Some(created) = optional(self.connection.call(create.clone()).await)? {
            return Ok(created);
        }
        self.connection
            .call(Request::create(Path::core(None, "namespaces"), &json!({"metadata": {"name": namespace}})))
            .await?;
        self.connection.call(create).await
    }

    /// Deletes one of the operator's own records, such as a revision.
    pub async fn delete_record(&self, path: Path, uid: &str) -> Result<(), ApiError> {
        self.connection.call(Request::delete(path, &json!({"preconditions": {"uid": uid}}))).await.map(drop)
    }

    pub async fn read(&self, id: &ObjectId) -> Result<HubObject, ApiError> {
        Ok(self.dialect.decode_object(&id.kind, &self.connection.call(Request::get(object_path(id))).await?)?)
    }

    pub async fn is_being_uninstalled(&self, group: &str, plural: &str) -> Result<bool, ApiError> {
        let name = format!("{plural}.{group}");
        let crd = Metadata::decode(&self.connection.call(Request::get(Path::crds().join(&name))).await?)?;
        if crd.name == name { Ok(crd.deletion_timestamp.is_some()) } else { Err(ApiError::Malformed) }
    }

    pub async fn add_finalizer(&self, object: &HubObject, annotations: Option<Value>) -> Result<HubObject, ApiError> {
        let finalizers = [&object.metadata.finalizers[..], &[object.id.kind.finalizer().into()]].concat();
        let mut patch = json!({"metadata": {"finalizers": finalizers}});
        if let Some(annotations) = annotations {
            patch["metadata"]["annotations"] = annotations;
        }
        self.write(object, HubWrite::Patch(patch)).await
    }

    pub async fn remove_finalizer(&self, object: &HubObject) -> Result<HubObject, ApiError> {
        let others: Vec<_> =
            object.metadata.finalizers.iter().filter(|one| *one != object.id.kind.finalizer()).collect();
        self.write(object, HubWrite::Patch(json!({"metadata": {"finalizers": others}}))).await
    }

    pub async fn write(&self, object: &HubObject, write: HubWrite) -> Result<HubObject, ApiError> {
        let (path, version) = (object_path(&object.id), json!(object.metadata.resource_version));
        let of_version =
            |status| json!({"metadata": {"name": object.id.name, "resourceVersion": version}, "status": status});
        let request = match write {
            HubWrite::Patch(mut patch) => {
                patch["metadata"]["resourceVersion"] = version.clone();
                Request::merge_patch(path, &patch)
            }
            HubWrite::PatchStatus(status) => Request::merge_patch(path.join("status"), &of_version(status)),
            HubWrite::ReplaceStatus(status) if !object.id.kind.is_native() => {
                status_request(path, &object.metadata, status)
            }
            // The API server does less for this than for a patch, and takes nothing from it but the status.
            HubWrite::ReplaceStatus(status) => {
                let (mut body, subject) = (of_version(status), reference(object));
                (body["apiVersion"], body["kind"]) = (subject["apiVersion"].clone(), subject["kind"].clone());
                Request::replace_as(FIELD_MANAGER, path.join("status"), &body)
            }
        };
        Ok(self.dialect.decode_object(&object.id.kind, &self.connection.call(request).await?)?)
    }

    pub async fn set_status(&self, object: &HubObject, status: &FederatedStatus) -> Result<HubObject, ApiError> {
        self.write(object, self.dialect.status_write(object, status)).await
    }

    /// Says why nothing is done for the object. The rest of the status, and with it the intent, stays as it is.
    pub async fn halt(
        &self,
        object: &HubObject,
        conditions: &[Condition],
        why: &Failure,
    ) -> Result<HubObject, ApiError> {
        self.record(object, &Event::warning(why.reason, &why.message)).await;
        self.write(object, self.dialect.conditions_write(object, conditions)).await
    }

    pub async fn set_member_status(&self, record: &MemberRecord, status: &Value) -> Result<MemberRecord, ApiError> {
        let request = status_request(self.members().join(&record.metadata.name), &record.metadata, status);
        Ok(self.dialect.decode_member(&self.connection.call(request).await?)?)
    }

    pub async fn set_member_finalizers(&self, record: &MemberRecord, finalizers: &[String]) -> Result<(), ApiError> {
        let request = finalizers_request(self.members().join(&record.metadata.name), &record.metadata, finalizers);
        self.connection.call(request).await.map(drop)
    }

    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Secret, ApiError> {
        self.connection.json(Request::get(Path::core(Some(namespace), "secrets").join(name))).await
    }

    pub async fn record(&self, object: &HubObject, event: &Event) {
        self.record_on(reference(object), &object.metadata, event).await;
    }

    /// Returns at once.
    pub fn record_soon(&self, subject: Value, metadata: &Metadata, event: Event) {
        static WAITING: Semaphore = Semaphore::const_new(EVENTS_WAITING);
        let Ok(place) = WAITING.try_acquire() else { return };
        let (hub, metadata) = (self.clone(), metadata.clone());
        let record = async move {
            let _turn = (place, hub.event_queue.lock().await);
            hub.record_on(subject, &metadata, &event).await;
        };
        platform::spawn_on(&self.connection.0.home, record.in_current_span());
    }

    /// Logs the event too, since a hub may refuse it, as it does in a namespace that is being deleted.
    async fn record_on(&self, mut subject: Value, metadata: &Metadata, event: &Event) {
        let Event { type_, reason, message } = event;
        tracing::info!(reason, "{message}");
        subject["namespace"] = json!(metadata.namespace);
        let component = self.dialect.event_source(subject["kind"].as_str().unwrap_or_default());
        // The same news gets the same name, so repeating a write does not repeat its events.
        let suffix = Digest::of(&json!([metadata.uid, metadata.generation, reason, message]));
        let prefix = metadata.name[..metadata.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let now = Time(clock::wall());
        let body = json!({
            "metadata": {"name": format!("{prefix}.{suffix}")},
            "involvedObject": subject,
            "type": format!("{type_:?}"),
            "reason": reason,
            "message": message,
            "source": {"component": component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let events = Path::core(Some(metadata.namespace.as_deref().unwrap_or("default")), "events");
        if let Err(error) = self.connection.call(Request::create(events, &body)).await
            && error.code() != Some(409)
        {
            tracing::warn!(%error, "cannot record an Event");
        }
    }
}
