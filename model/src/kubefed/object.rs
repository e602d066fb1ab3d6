//! A `Federated<Kind>` as a hub object.
//!
//! KubeFed's CRDs prune any other status than its own, so the engine's is kept in an annotation.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    APPROVALS, DELETE_OPTION, FederatedType, ORPHAN,
    api::{DeleteOptions, Spec, Status, Versions},
    copy::PropagationError,
    hash,
};
use crate::{
    api::{ClusterStatus, FederatedSpec, FederatedStatus},
    dialect::{Dialect, Native},
    extension::Extension,
    failure::Failure,
    hub::{self, HubObject, Metadata, Record},
    identity::ObjectKind,
};

/// Stored data: never change its form.
pub const STATE: &str = "fleetsync.dev/state";

#[derive(Serialize, Deserialize)]
struct State<S> {
    /// The annotation may have been copied from another object.
    uid: String,
    status: S,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub kind: Arc<FederatedType>,
    /// One that cannot be read does not stand in the way of a deletion.
    pub spec: Result<Spec, Failure>,
    pub status: Status,
    pub orphans: bool,
    /// Of all its annotations but ours.
    pub annotation_bytes: usize,
    /// `None` if the annotation is malformed.
    pub delete_options: Option<DeleteOptions>,
}

impl HubObject {
    pub fn kubefed(&self) -> Option<&Object> {
        self.dialect.get()
    }
}

impl Object {
    /// A record of this spec with no cluster in it.
    pub fn hashes(&self) -> Option<Versions> {
        let spec = self.spec.as_ref().ok()?;
        Some(Versions {
            template_version: hash::of_template(spec),
            overrides_version: hash::of_overrides(spec),
            cluster_versions: Vec::new(),
        })
    }
}

pub(super) fn approvals(annotations: &Value) -> Vec<String> {
    annotations[APPROVALS].as_str().into_iter().flat_map(|ids| ids.split(',')).map(|id| id.trim().into()).collect()
}

/// The value of the annotation that stores `status`.
pub fn state(object: &HubObject, status: &FederatedStatus) -> String {
    json!(State { uid: object.metadata.uid.clone(), status }).to_string()
}

pub fn decode(kind: &Arc<FederatedType>, json: &str) -> serde_json::Result<HubObject> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        metadata: Value,
        #[serde(borrow)]
        spec: Option<&'a RawValue>,
        #[serde(borrow)]
        status: Option<&'a RawValue>,
    }

    let whole: Envelope<'_> = serde_json::from_str(json)?;
    let (metadata, annotations) = (Metadata::deserialize(&whole.metadata)?, &whole.metadata["annotations"]);
    let id = metadata.object_id(kind.object_kind());
    let theirs: Status = hub::decode("status", whole.status).unwrap_or_default();
    let state =
        annotations[STATE].as_str().and_then(|state| serde_json::from_str::<State<FederatedStatus>>(state).ok());
    let status =
        state.filter(|state| state.uid == metadata.uid).map_or_else(|| inherited(&theirs), |state| state.status);
    // Whoever may edit the object may edit the annotation, so it is not trusted to name resources.
    let inventory = Vec::from_iter(status.clusters.iter().any(|entry| entry.reached).then(|| kind.resource(&id)));
    let others = annotations.as_object().into_iter().flatten().filter(|(key, _)| *key != STATE);
    let object = Object {
        kind: kind.clone(),
        spec: hub::decode("spec", whole.spec),
        status: theirs,
        annotation_bytes: others.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum(),
        orphans: annotations[ORPHAN] == "true",
        delete_options: serde_json::from_str(annotations[DELETE_OPTION].as_str().unwrap_or("{}")).ok(),
    };
    let spec = FederatedSpec::deserialize(json!({"placement": {}, "approvals": approvals(annotations)}))?;
    Ok(HubObject {
        id,
        metadata,
        spec: Ok(spec.into()),
        status: FederatedStatus { inventory, ..status },
        record: Record::Whole,
        dialect: Extension::new(object),
    })
}

/// Reads an object of a native kind too.
pub fn decode_any(kind: &ObjectKind, json: &str) -> serde_json::Result<HubObject> {
    FederatedType::of(kind)
        .map_or_else(|| Native::default().decode_object(kind, json), |kind| decode(&kind.into(), json))
}

/// The intent of an object that only KubeFed has looked after.
fn inherited(theirs: &Status) -> FederatedStatus {
    let not_taken =
        [PropagationError::AlreadyExists, PropagationError::ManagedLabelFalse].map(|trouble| trouble.to_string());
    let names: BTreeSet<_> =
        theirs.clusters.iter().filter(|entry| !not_taken.contains(&entry.status)).map(|entry| &entry.name).collect();
    FederatedStatus {
        observed_generation: -1,
        clusters: names.into_iter().map(|name| ClusterStatus::reached(name.as_str().into())).collect(),
        ..FederatedStatus::default()
    }
}
