//! Everything that the operator reads from and writes to the hub.
//!
//! Each write names the version that it was decided on, so a stale decision changes nothing.

use std::sync::Arc;

use fleetsync_model::{
    api::{API_VERSION, FederatedStatus},
    config::Config,
    identity::{Digest, HubId, ObjectId, ObjectKind, split_api_version},
    object::{HubObject, MemberRecord},
    pacing::Backoff,
    status::Event,
};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};

use crate::{
    client::{
        ApiError, Connection, Fence, Limits,
        request::{Path, Request},
    },
    metrics::Metrics,
    profiles::ServedVersion,
};

pub const MEMBERS: &str = "memberclusters";
/// Stores the id when the settings give none.
const ID_CONFIG_MAP: &str = "fleetsync-hub";

#[derive(Clone)]
pub struct Hub {
    pub connection: Connection,
    pub profile_version: Arc<ServedVersion>,
}

fn ours(namespace: Option<&str>, plural: &str) -> Path {
    let (group, version) = split_api_version(API_VERSION);
    Path::collection(group, version, namespace, plural)
}

pub fn members() -> Path {
    ours(None, MEMBERS)
}

pub fn objects(kind: ObjectKind, namespace: Option<&str>) -> Path {
    ours(namespace, kind.plural())
}

fn object_path(id: &ObjectId) -> Path {
    ours(id.namespace.as_deref(), id.kind.plural()).join(&id.name)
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

    async fn object_call(&self, kind: ObjectKind, request: Request) -> Result<HubObject, ApiError> {
        Ok(HubObject::decode(kind, &self.connection.call(request).await?)?)
    }

    pub async fn read(&self, id: &ObjectId) -> Result<HubObject, ApiError> {
        self.object_call(id.kind, Request::get(object_path(id))).await
    }

    pub async fn is_being_uninstalled(&self, plural: &str) -> Result<bool, ApiError> {
        let name = format!("{plural}.{}", split_api_version(API_VERSION).0);
        let path = Path::collection("apiextensions.k8s.io", "v1", None, "customresourcedefinitions").join(&name);
        let crd: Value = serde_json::from_str(&self.connection.call(Request::get(path)).await?)?;
        if crd["metadata"]["name"] == name {
            Ok(crd["metadata"]["deletionTimestamp"].is_string())
        } else {
            Err(ApiError::Malformed)
        }
    }

    pub async fn set_finalizers(&self, object: &HubObject, finalizers: &[String]) -> Result<HubObject, ApiError> {
        let patch =
            json!({"metadata": {"resourceVersion": object.metadata.resource_version, "finalizers": finalizers}});
        self.object_call(object.id.kind, Request::merge_patch(object_path(&object.id), &patch)).await
    }

    pub async fn set_status(&self, object: &HubObject, status: &FederatedStatus) -> Result<HubObject, ApiError> {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.object_call(object.id.kind, Request::json_patch(object_path(&object.id).join("status"), &patch)).await
    }

    /// Leaves the rest of the status, and with it the intent, as it is.
    pub async fn set_conditions(
        &self,
        object: &HubObject,
        conditions: &[fleetsync_model::api::Condition],
    ) -> Result<HubObject, ApiError> {
        let patch = json!({
            "metadata": {"resourceVersion": object.metadata.resource_version},
            "status": {"observedGeneration": object.metadata.generation, "conditions": conditions},
        });
        self.object_call(object.id.kind, Request::merge_patch(object_path(&object.id).join("status"), &patch)).await
    }

    pub async fn set_member_status(
        &self,
        record: &MemberRecord,
        status: &fleetsync_model::api::MemberStatus,
    ) -> Result<MemberRecord, ApiError> {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": record.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let request = Request::json_patch(members().join(&record.metadata.name).join("status"), &patch);
        Ok(MemberRecord::decode(&self.connection.call(request).await?)?)
    }

    pub async fn set_member_finalizers(&self, record: &MemberRecord, finalizers: &[String]) -> Result<(), ApiError> {
        let patch =
            json!({"metadata": {"resourceVersion": record.metadata.resource_version, "finalizers": finalizers}});
        self.connection.call(Request::merge_patch(members().join(&record.metadata.name), &patch)).await.map(drop)
    }

    pub async fn secret(&self, namespace: &str, name: &str) -> Result<Secret, ApiError> {
        let path = Path::collection("", "v1", Some(namespace), "secrets").join(name);
        Ok(serde_json::from_str(&self.connection.call(Request::get(path)).await?)?)
    }

    /// Logs the event too, since a hub may refuse it, as it does in a namespace that is being deleted.
    pub async fn record(&self, object: &HubObject, event: &Event) {
        let Event { type_, reason, message } = event;
        tracing::info!(reason, "{message}");
        let (id, metadata) = (&object.id, &object.metadata);
        // The same news gets the same name, so repeating a write does not repeat its events.
        let suffix = Digest::of(&json!([metadata.uid, metadata.generation, reason, message]));
        let prefix = id.name[..id.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let now = Time(Timestamp::now());
        let body = json!({
            "metadata": {"name": format!("{prefix}.{suffix}")},
            "involvedObject": {"apiVersion": API_VERSION, "kind": id.kind.name(), "namespace": id.namespace, "name": id.name, "uid": metadata.uid},
            "type": format!("{type_:?}"),
            "reason": reason,
            "message": message,
            "source": {"component": "fleetsync"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let events = Path::collection("", "v1", Some(id.namespace.as_deref().unwrap_or("default")), "events");
        if let Err(error) = self.connection.call(Request::create(events, &body)).await
            && error.code() != Some(409)
        {
            tracing::warn!(%error, "cannot record an Event");
        }
    }
}
