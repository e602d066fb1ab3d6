//! Everything that the operator reads from and writes to the hub.
//!
//! Each write names the version that it was decided on, so a stale decision changes nothing.

use std::sync::Arc;

use fleetsync_model::{
    api::{API_VERSION, FIELD_MANAGER, FederatedStatus},
    config::Config,
    hub::{HubObject, MemberRecord, Metadata},
    identity::{Digest, HubId, ObjectId, ObjectKind, split_api_version},
    kubefed,
    pacing::Backoff,
    status::Event,
};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    client::{
        ApiError, Connection, Fence, Limits, Protocol,
        profiles::ServedVersion,
        request::{Path, Request},
    },
    metrics::Metrics,
};

pub const MEMBERS: &str = "memberclusters";
pub const KUBEFED_CLUSTERS: &str = "kubefedclusters";
/// Stores the id when the settings give none.
const ID_CONFIG_MAP: &str = "fleetsync-hub";

#[derive(Clone)]
pub struct Hub {
    pub connection: Connection,
    pub profile_version: Arc<ServedVersion>,
}

pub fn members() -> Path {
    let (group, version) = split_api_version(API_VERSION);
    Path::collection(group, version, None, MEMBERS)
}

/// KubeFed's own settings, in its system namespace.
pub fn kubefed_core(namespace: &str, plural: &str) -> Path {
    Path::collection(kubefed::CORE_GROUP, "v1beta1", Some(namespace), plural)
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
    pub fn connect(access: kube::Config, config: &Config, metrics: &Metrics) -> kube::Result<Self> {
        let hub = &config.hub;
        let limits = Limits {
            qps: hub.qps,
            burst: hub.burst,
            concurrency: hub.concurrency,
            timeout: hub.timeout.0,
            watch_timeout: hub.watch_timeout.0,
            waivers: Default::default(),
            protocol: Protocol::Http1,
        };
        Ok(Self {
            connection: Connection::new(access, limits, metrics.hub(), Fence::default())?,
            profile_version: Arc::default(),
        })
    }

    /// Waits for the hub if it has to. Fails only if the stored id is unusable.
    pub async fn id(&self, config: &Config) -> Result<HubId, String> {
        if let Some(id) = &config.hub.id.0 {
            return Ok(id.clone());
        }
        let namespace = &config.hub.namespace.0;
        let mut backoff = Backoff::default();
        loop {
            match self.stored_id(namespace).await {
                Ok(stored) => return parse_id(namespace, &stored),
                Err(error) => tracing::warn!(%error, namespace, "cannot read or store the hub's id; trying again"),
            }
            tokio::time::sleep(backoff.next(config.retry.min_backoff.0, config.retry.max_backoff.0, fastrand::f64()))
                .await;
        }
    }

    /// The id that the operator uses. Unlike [`Self::id`], this never makes one.
    pub async fn known_id(&self, config: &Config) -> Result<HubId, String> {
        if let Some(id) = &config.hub.id.0 {
            return Ok(id.clone());
        }
        let namespace = &config.hub.namespace.0;
        let stored = self
            .connection
            .call(Request::get(Path::collection("", "v1", Some(namespace), "configmaps").join(ID_CONFIG_MAP)))
            .await;
        let stored = stored.and_then(|text| Ok(serde_json::from_str(&text)?));
        parse_id(namespace, &stored.map_err(|error| format!("cannot read the hub's id ({error}); if the operator's settings give hub.id, name them with --config"))?)
    }

    async fn stored_id(&self, namespace: &str) -> Result<Value, ApiError> {
        let config_maps = Path::collection("", "v1", Some(namespace), "configmaps");
        let mut stored = self.connection.call(Request::get(config_maps.clone().join(ID_CONFIG_MAP))).await;
        if stored.as_ref().is_err_and(|error| error.code() == Some(404)) {
            let body = json!({"metadata": {"name": ID_CONFIG_MAP}, "immutable": true, "data": {"id": format!("{:016x}", fastrand::u64(..))}});
            stored = self.create_in(namespace, Request::create(config_maps, &body)).await;
        }
        Ok(serde_json::from_str(&stored?)?)
    }

    /// Makes the namespace if it is missing.
    pub async fn create_in(&self, namespace: &str, create: Request) -> Result<String, ApiError> {
        match self.connection.call(create.clone()).await {
            Err(error) if error.code() == Some(404) => {
                let namespaces = Path::collection("", "v1", None, "namespaces");
                self.connection.call(Request::create(namespaces, &json!({"metadata": {"name": namespace}}))).await?;
                self.connection.call(create).await
            }
            outcome => outcome,
        }
    }

    /// `None` only when the hub says that this very resource does not exist.
    pub async fn find(&self, collection: Path, name: &str) -> Result<Option<Value>, ApiError> {
        match self.connection.call(Request::get(collection.join(name))).await {
            Err(error) if error.is_absence_of(name) => Ok(None),
            text => Ok(Some(serde_json::from_str(&text?)?)),
        }
    }

    /// Deletes one of the operator's own records, such as a revision.
    pub async fn delete_record(&self, path: Path, uid: &str) -> Result<(), ApiError> {
        self.connection.call(Request::delete_record(path, uid)).await.map(drop)
    }

    pub async fn object_call(&self, id: &ObjectId, request: Request) -> Result<HubObject, ApiError> {
        Ok(HubObject::decode(id.kind.clone(), &self.connection.call(request).await?)?)
    }

    pub async fn read(&self, id: &ObjectId) -> Result<HubObject, ApiError> {
        self.object_call(id, Request::get(object_path(id))).await
    }

    pub async fn is_being_uninstalled(&self, group: &str, plural: &str) -> Result<bool, ApiError> {
        let name = format!("{plural}.{group}");
        let path = Path::collection("apiextensions.k8s.io", "v1", None, "customresourcedefinitions").join(&name);
        let crd: Value = serde_json::from_str(&self.connection.call(Request::get(path)).await?)?;
        if crd["metadata"]["name"] == name {
            Ok(crd["metadata"]["deletionTimestamp"].is_string())
        } else {
            Err(ApiError::Malformed)
        }
    }

    pub async fn set_finalizers(&self, object: &HubObject, finalizers: &[String]) -> Result<HubObject, ApiError> {
        self.object_call(&object.id, finalizers_request(object_path(&object.id), &object.metadata, finalizers)).await
    }

    pub async fn set_status(&self, object: &HubObject, status: &FederatedStatus) -> Result<HubObject, ApiError> {
        let (path, metadata) = (object_path(&object.id), &object.metadata);
        let request = if object.kubefed.is_some() {
            let annotations = json!({kubefed::STATE: kubefed::state(object, status)});
            Request::merge_patch(
                path,
                &json!({"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}}),
            )
        } else {
            // The API server does less for this than for a patch, and takes nothing from it but the status.
            let metadata = json!({"name": metadata.name, "resourceVersion": metadata.resource_version});
            let body = json!({"apiVersion": API_VERSION, "kind": object.id.kind.name(), "metadata": metadata, "status": status});
            Request::replace_as(FIELD_MANAGER, path.join("status"), &body)
        };
        self.object_call(&object.id, request).await
    }

    /// Leaves the rest of the status, and with it the intent, as it is.
    pub async fn set_conditions(
        &self,
        object: &HubObject,
        conditions: &[fleetsync_model::api::Condition],
    ) -> Result<HubObject, ApiError> {
        if object.kubefed.is_some() {
            let (observed_generation, conditions) = (object.metadata.generation, conditions.into());
            return self
                .set_status(object, &FederatedStatus { observed_generation, conditions, ..object.status.clone() })
                .await;
        }
        let patch = json!({
            "metadata": {"resourceVersion": object.metadata.resource_version},
            "status": {"observedGeneration": object.metadata.generation, "conditions": conditions},
        });
        self.object_call(&object.id, Request::merge_patch(object_path(&object.id).join("status"), &patch)).await
    }

    pub async fn set_member_status(&self, record: &MemberRecord, status: &Value) -> Result<MemberRecord, ApiError> {
        let metadata = &record.metadata;
        let write =
            |collection: Path| self.connection.call(status_request(collection.join(&metadata.name), metadata, status));
        Ok(match metadata.namespace.as_ref().filter(|_| record.kubefed.is_some()) {
            Some(namespace) => kubefed::cluster::decode(&write(kubefed_core(namespace, KUBEFED_CLUSTERS)).await?),
            None => MemberRecord::decode(&write(members()).await?),
        }?)
    }

    pub async fn set_member_finalizers(&self, record: &MemberRecord, finalizers: &[String]) -> Result<(), ApiError> {
        self.connection
            .call(finalizers_request(members().join(&record.metadata.name), &record.metadata, finalizers))
            .await
            .map(drop)
    }

    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Secret, ApiError> {
        let path = Path::collection("", "v1", Some(namespace), "secrets").join(name);
        Ok(serde_json::from_str(&self.connection.call(Request::get(path)).await?)?)
    }

    pub async fn record(&self, object: &HubObject, event: &Event) {
        self.record_on(reference(object), &object.metadata, event).await;
    }

    /// Logs the event too, since a hub may refuse it, as it does in a namespace that is being deleted.
    pub async fn record_on(&self, mut subject: Value, metadata: &Metadata, event: &Event) {
        let Event { type_, reason, message } = event;
        tracing::info!(reason, "{message}");
        subject["namespace"] = json!(metadata.namespace);
        let component = match subject["kind"].as_str().filter(|_| subject["apiVersion"] != API_VERSION) {
            Some(kubefed_kind) => format!("{}-controller", kubefed_kind.to_lowercase()),
            None => "fleetsync".into(),
        };
        // The same news gets the same name, so repeating a write does not repeat its events.
        let suffix = Digest::of(&json!([metadata.uid, metadata.generation, reason, message]));
        let prefix = metadata.name[..metadata.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let now = Time(Timestamp::now());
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
        let events = Path::collection("", "v1", Some(metadata.namespace.as_deref().unwrap_or("default")), "events");
        if let Err(error) = self.connection.call(Request::create(events, &body)).await
            && error.code() != Some(409)
        {
            tracing::warn!(%error, "cannot record an Event");
        }
    }
}
