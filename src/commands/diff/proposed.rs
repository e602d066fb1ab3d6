//! What the hub would hold once the files have been applied.

use std::sync::Arc;

use fleetsync_model::{
    api::API_VERSION,
    hub::{HubObject, MemberRecord},
    render::could_take_values,
    select::{StandIns, could_select_after_edit},
};
use serde_json::{Value, json};

use crate::{
    commands::hub::{Hub, MEMBERS, collection_in, objects_of},
    files::{Documents, as_applied},
};

/// Adds the objects on the hub that an edit of the files' other resources may reach.
pub fn with_selecting(mut proposed: Vec<HubObject>, present: &[HubObject], others: &StandIns) -> Vec<HubObject> {
    for object in present.iter().filter(|object| !object.is_deleting()) {
        if proposed.iter().all(|next| next.id != object.id)
            && others.ids().any(|id| {
                could_select_after_edit(object, id)
                    || object.spec.as_ref().is_ok_and(|spec| could_take_values(&object.id, spec, id))
            })
        {
            proposed.push(object.clone());
        }
    }
    proposed
}

/// An apply leaves alone the pin and the suspensions that a command has set and that the file does not give.
pub async fn keep_what_commands_set(hub: &Hub, object: &mut HubObject) -> anyhow::Result<()> {
    let collection = objects_of(&object.id.kind, object.id.namespace.as_deref())?;
    let live = hub.list(collection, Some(&object.id.name), |json| serde_json::from_str::<Value>(json)).await?.pop();
    let (Some(live), Ok(spec)) = (live, &mut object.spec) else { return Ok(()) };
    let set = |field: &str| {
        let owned = format!("/f:spec{}", field.replace('/', "/f:"));
        live["spec"].pointer(field).filter(|_| set_by_commands(&live).any(|fields| fields.pointer(&owned).is_some()))
    };
    let spec = Arc::make_mut(spec);
    spec.suspend |= set("/suspend").is_some_and(|suspend| suspend == true);
    if let Some(clusters) = set("/suspendOn").filter(|_| spec.suspend_on.is_empty()) {
        spec.suspend_on = serde_json::from_value(clusters.clone())?;
    }
    if let Some((rollout, pin)) = spec.rollout.as_mut().zip(set("/rollout/pin").and_then(Value::as_str)) {
        rollout.pin.get_or_insert(pin.into());
    }
    Ok(())
}

/// The fields of `live` that a command has set, as `managedFields` lists them.
fn set_by_commands(live: &Value) -> impl Iterator<Item = &Value> {
    let is_command = |entry: &&Value| {
        ["fleetsync-cli", "kubectl-patch", "kubectl-edit", "kubectl-label"].iter().any(|name| entry["manager"] == *name)
    };
    live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(is_command)
        .map(|entry| &entry["fieldsV1"])
}

/// Adds the `owned` fields of `live` that `proposed` does not give.
fn keep(proposed: &mut Value, live: &Value, owned: &Value) {
    for (key, within) in owned.as_object().into_iter().flatten() {
        let Some((name, value)) = key.strip_prefix("f:").and_then(|name| Some((name, live.get(name)?))) else {
            continue;
        };
        let has_fields = value.is_object() && within.as_object().is_some_and(|fields| !fields.is_empty());
        match &mut proposed[name] {
            field @ (Value::Null | Value::Object(_)) if has_fields => keep(field, value, within),
            field @ Value::Null => *field = value.clone(),
            _ => {}
        }
    }
}

/// An apply leaves alone the labels and taints that a command has set.
pub async fn members(hub: &Hub, present: &[MemberRecord], files: &Documents) -> anyhow::Result<Vec<MemberRecord>> {
    let mut members = present.to_vec();
    for name in files.members.iter().map(|member| &member.metadata.name) {
        let is_it = |manifest: &&Value| manifest["kind"] == "MemberCluster" && manifest["metadata"]["name"] == *name;
        let mut proposed = as_applied(files.manifests.iter().rfind(is_it).cloned().unwrap_or(json!({})));
        let collection = collection_in(API_VERSION, None, MEMBERS)?;
        if let Some(live) = hub.list(collection, Some(name), |json| serde_json::from_str::<Value>(json)).await?.pop() {
            set_by_commands(&live).for_each(|owned| keep(&mut proposed, &live, owned));
            proposed["status"] = live["status"].clone();
            for field in ["uid", "generation", "creationTimestamp", "deletionTimestamp"] {
                live["metadata"].get(field).inspect(|value| proposed["metadata"][field] = Value::clone(value));
            }
        }
        members.retain(|member| member.metadata.name != *name);
        members.push(MemberRecord::decode(&proposed.to_string())?);
    }
    members.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    Ok(members)
}
