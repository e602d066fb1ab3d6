//! One copy under KubeFed's rules: how it is built, and whose it is.

use std::sync::Arc;

use derive_more::Display;
use serde_json::{Map, Value, json};

use super::{
    FederatedType, MANAGED,
    api::{DeleteOptions, Operation},
    overrides,
    replicas::Count,
};
use crate::{
    copy::Observed,
    extension::Extension,
    failure::Reason,
    identity::{Digest, HubId, ResourceId, split_api_version},
    marks::kubefed::{field_manager, is_control_plane},
    order::Disposal,
    removal::{Body, RemovalStep},
    render::{Resource, identify, measure},
};

/// How an object's copies are treated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Handling {
    pub retains_replicas: bool,
    pub adopts: bool,
    pub collects_status: bool,
    pub counts_replicas: bool,
    pub delete_options: DeleteOptions,
}

/// What a pass has found out, besides its failures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finding {
    /// What to call a failure of the last thing that was tried.
    pub trouble: Option<PropagationError>,
    /// Of a copy that matches its order.
    pub version: Option<String>,
    pub status: Option<Arc<Value>>,
    pub replicas: Option<Count>,
    /// The content, and the UID and version of the copy that was last known to hold it.
    pub recorded: Option<(Digest, String, String)>,
    /// The content, resource version and handling for which all this stands without a read.
    pub settled: Option<(Digest, String, Handling)>,
}

/// The values of `status.clusters[].status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum PropagationError {
    #[display("{_0:?}Failed")]
    Failed(Verb),
    #[display("{_0:?}TimedOut")]
    TimedOut(Verb),
    RetrievalFailed,
    CachedRetrievalFailed,
    ClientRetrievalFailed,
    ClusterNotReady,
    WaitingForRemoval,
    AlreadyExists,
    ManagedLabelFalse,
    ComputeResourceFailed,
    ApplyOverridesFailed,
    FieldRetentionFailed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Creation,
    Update,
    Deletion,
    LabelRemoval,
}

impl Verb {
    pub fn event_reason(self) -> &'static str {
        match self {
            Self::Creation => "CreateInCluster",
            Self::Update => "UpdateInCluster",
            Self::Deletion => "DeleteInCluster",
            Self::LabelRemoval => "RemoveManagedLabelFromInCluster",
        }
    }
}

/// Whether a copy with no federated object may lose its label. KubeFed has left no strays of its own.
pub fn may_unlabel(hub: &HubId, stray: &Observed) -> bool {
    stray.labelled_by.as_deref().is_some_and(|manager| !is_control_plane(manager) || manager == field_manager(hub))
}

pub fn unlabel_patch(live: &Observed) -> Value {
    json!({"metadata": {"uid": live.uid, "resourceVersion": live.resource_version, "labels": {MANAGED: null}}})
}

/// The hub's own namespace is never deleted, even if the hub is a member.
pub fn removal_step(handling: &Handling, live: &Observed, disposal: Disposal, is_host_namespace: bool) -> RemovalStep {
    if !disposal.deletes() || is_host_namespace {
        return RemovalStep::Leave(Body(unlabel_patch(live)));
    }
    let delete = || RemovalStep::Delete(Body(delete_options(handling, live)));
    live.waiting_for_deletion(Reason::RemovalPending).map_or_else(delete, RemovalStep::Wait)
}

pub(super) fn delete_options(handling: &Handling, live: &Observed) -> Value {
    let mut options = json!(handling.delete_options);
    for (field, seen) in [("uid", &*live.uid), ("resourceVersion", &*live.resource_version)] {
        if options["preconditions"][field].is_null() {
            options["preconditions"][field] = seen.into();
        }
    }
    options
}

/// Why a resource that exists without the label is not taken over. The hub's own namespace always is.
pub fn refuses_adoption(
    handling: &Handling,
    live: &Value,
    is_host_namespace: bool,
) -> Option<(PropagationError, &'static str)> {
    if !handling.adopts && !is_host_namespace {
        Some((PropagationError::AlreadyExists, "it exists already, and the KubeFedConfig disables adoptResources"))
    } else if live["metadata"]["labels"][MANAGED] == "false" {
        Some((PropagationError::ManagedLabelFalse, "it has the label kubefed.io/managed=false"))
    } else {
        None
    }
}

pub fn version(live: &Value) -> String {
    match live["metadata"]["generation"].as_i64().filter(|&generation| generation != 0) {
        Some(generation) => format!("gen:{generation}"),
        None => format!("rv:{}", live["metadata"]["resourceVersion"].as_str().unwrap_or_default()),
    }
}

/// `recorded` is the version at which `live` was last known to match. A generation does not follow the metadata.
pub fn is_in_sync(desired: &Value, live: &Value, recorded: Option<&str>) -> bool {
    let entries = |of: &Value, field| of["metadata"][field].as_object().cloned().unwrap_or_default();
    let is_same = |field| entries(desired, field) == entries(live, field);
    recorded.is_some_and(|recorded| {
        recorded == version(live) && (recorded.starts_with("rv:") || (is_same("labels") && is_same("annotations")))
    })
}

/// The template under its own name, before any override.
pub fn base(kind: &FederatedType, id: &ResourceId, template: Option<&Value>) -> Result<Value, String> {
    let mut fields =
        template.map_or(Some(Map::new()), |template| template.as_object().cloned()).ok_or("it must be a map")?;
    let mut metadata = match fields.remove("metadata") {
        Some(Value::Object(metadata)) => metadata,
        None | Some(Value::Null) => Map::new(),
        Some(_) => return Err("metadata must be a map".into()),
    };
    metadata.retain(|key, _| !["annotations", "finalizers", "namespace"].contains(&key.as_str()));
    metadata.insert("name".into(), json!(id.name));
    metadata.extend(id.namespace.iter().map(|namespace| ("namespace".into(), json!(namespace))));
    let mut body = Value::Object(fields);
    (body["metadata"], body["kind"]) = (metadata.into(), json!(id.kind));
    if body["apiVersion"].as_str().is_none_or(str::is_empty) {
        body["apiVersion"] = kind.target.api_version().into();
    }
    if body["apiVersion"] == "networking.k8s.io/v1" && body["kind"] == "Ingress" {
        modernise_ingress(&mut body);
    }
    measure(&body)?;
    if identify(&body, None)?.0.group != id.group {
        return Err(format!("its apiVersion must be of the group {:?}", id.group));
    }
    Ok(body)
}

/// A template that names no version may predate v1, which refuses the older form.
fn modernise_ingress(body: &mut Value) {
    let rules = body.pointer_mut("/spec/rules").and_then(Value::as_array_mut).into_iter().flatten();
    for path in rules.filter_map(|rule| rule.pointer_mut("/http/paths")?.as_array_mut()).flatten() {
        let (name, port) = (&path["backend"]["serviceName"], &path["backend"]["servicePort"]);
        if name.is_string() {
            let field = if port.is_string() { "name" } else { "number" };
            path["backend"] = json!({"service": {"name": name, "port": {field: port}}});
            path.as_object_mut().map(|path| path.entry("pathType").or_insert("ImplementationSpecific".into()));
        }
    }
}

/// What one cluster is ordered to hold.
pub fn resource(id: &ResourceId, base: &Value, overrides: &[Operation]) -> Resource {
    let written = overrides
        .iter()
        .find(|operation| operation.path == "/apiVersion")
        .map_or(&base["apiVersion"], |operation| &operation.value);
    Resource {
        origin: Default::default(),
        definition_of: None,
        is_moving: false,
        id: id.clone(),
        version: split_api_version(written.as_str().unwrap_or_default()).1.into(),
        body: base.into(),
        has_replicas: !base["spec"]["replicas"].is_null(),
        digest: Digest::of(&json!([base, overrides])),
        wave: 0,
        bytes: 0,
        dialect: if overrides.is_empty() { Extension::default() } else { Extension::new(overrides.to_vec()) },
        hub_additions: Box::default(),
        notes: None,
    }
}

/// The whole resource to create, or to put in the place of `live`.
pub fn build(
    wanted: &Resource,
    handling: &Handling,
    live: Option<&Value>,
) -> Result<Value, (PropagationError, String)> {
    let mut body = wanted.body();
    if let Some(live) = live {
        retain(&wanted.id, handling, &mut body, live)
            .map_err(|problem| (PropagationError::FieldRetentionFailed, format!("spec.template: {problem}")))?;
    }
    let failed = |problem: String| (PropagationError::ApplyOverridesFailed, format!("spec.overrides: {problem}"));
    for operation in wanted.dialect.get::<Vec<Operation>>().into_iter().flatten() {
        overrides::apply(&mut body, operation).map_err(failed)?;
        if let Some(live) = live.filter(|_| ["/metadata", "/metadata/annotations"].contains(&operation.path.as_str())) {
            keep_the_members_annotations(&mut body, live);
        }
    }
    let written = wanted.body();
    let is_same = |path: &&str| body.pointer(path) == written.pointer(path);
    if !overrides::FORBIDDEN.iter().all(is_same)
        || !identify(&body, None).is_ok_and(|(id, _)| id.group == wanted.id.group)
    {
        return Err(failed("an override cannot change a resource's group, kind, namespace or name".into()));
    }
    let metadata = &mut body["metadata"];
    if !metadata["labels"].is_object() && !metadata["labels"].is_null() {
        return Err((PropagationError::ComputeResourceFailed, "metadata.labels must be a map".into()));
    }
    metadata["labels"][MANAGED] = "true".into();
    for field in ["uid", "resourceVersion"] {
        metadata[field] = live.map_or(Value::Null, |live| live["metadata"][field].clone());
    }
    Ok(body)
}

/// Otherwise a controller would put its annotation back after each write, for ever.
fn keep_the_members_annotations(body: &mut Value, live: &Value) {
    let others = live["metadata"]["managedFields"].as_array().into_iter().flatten();
    let others = others.filter(|entry| !is_control_plane(entry["manager"].as_str().unwrap_or_default()));
    let owned =
        others.filter_map(|entry| entry["fieldsV1"]["f:metadata"]["f:annotations"].as_object()).flat_map(Map::keys);
    for key in owned.filter_map(|field| field.strip_prefix("f:")) {
        if let Some(value) = live["metadata"]["annotations"].get(key)
            && let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut)
            && let Ok(annotations) = map_at(metadata, "annotations")
        {
            annotations.entry(key).or_insert_with(|| value.clone());
        }
    }
}

fn map_at<'a>(fields: &'a mut Map<String, Value>, key: &str) -> Result<&'a mut Map<String, Value>, String> {
    let field = fields.entry(key).or_insert(Value::Null);
    if field.is_null() {
        *field = json!({});
    }
    field.as_object_mut().ok_or_else(|| format!("{key} must be a map"))
}

fn retain(id: &ResourceId, handling: &Handling, body: &mut Value, live: &Value) -> Result<(), String> {
    let take = |into: &mut Map<String, Value>, from: &Value, fields: &[&str]| {
        into.extend(fields.iter().filter_map(|&field| Some((field.into(), from.get(field)?.clone()))));
    };
    let body = body.as_object_mut().ok_or("it must be a map")?;
    take(map_at(body, "metadata")?, &live["metadata"], &["annotations", "finalizers"]);
    match id.group_kind() {
        ("", "Service") => {
            let spec = map_at(body, "spec")?;
            take(spec, &live["spec"], &["clusterIP", "clusterIPs", "healthCheckNodePort"]);
            for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
                let is_same =
                    |theirs: &&Value| ["name", "protocol", "port"].iter().all(|field| theirs[field] == port[field]);
                let theirs = live["spec"]["ports"].as_array().into_iter().flatten().find(is_same).unwrap_or_default();
                take(port.as_object_mut().ok_or("each of spec.ports must be a map")?, theirs, &["nodePort"]);
            }
        }
        ("", "ServiceAccount") if body.get("secrets").and_then(Value::as_array).is_none_or(Vec::is_empty) => {
            take(body, live, &["secrets"])
        }
        _ if handling.retains_replicas && !live["spec"]["replicas"].is_null() => {
            take(map_at(body, "spec")?, &live["spec"], &["replicas"])
        }
        _ => {}
    }
    Ok(())
}
