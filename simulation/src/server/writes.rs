//! Creates, updates, patches and deletes.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    ApiServer, Refusal, Resource, Target,
    fields::{self, Writer},
    kinds::NAMESPACE,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Replace,
    Merge,
    JsonPatch,
    Apply,
    Delete,
}

pub struct Write<'a> {
    pub verb: Verb,
    pub body: &'a Value,
    pub manager: &'a str,
    pub is_dry_run: bool,
    pub now: Timestamp,
}

/// Whether `given` is absent, or agrees with `stored`.
fn agrees(given: &Value, stored: &Value, field: &str) -> bool {
    given[field].as_str().is_none_or(|text| text.is_empty() || stored["metadata"][field] == text)
}

fn finalizers(resource: &Value) -> &[Value] {
    resource["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

/// A null takes the field away.
fn copy_field(to: &mut Value, from: &Value, field: &str) {
    match (to.as_object_mut(), &from[field]) {
        (Some(fields), Value::Null) => _ = fields.remove(field),
        (Some(fields), value) => _ = fields.insert(field.into(), value.clone()),
        (None, _) => {}
    }
}

fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

fn tidy(resource: &mut Value) {
    let is_empty = |value: &Value| value.is_null() || *value == json!({}) || *value == json!([]);
    resource["metadata"].as_object_mut().into_iter().for_each(|metadata| metadata.retain(|_, value| !is_empty(value)));
}

impl ApiServer {
    pub fn write(&mut self, target: &Target, write: &Write<'_>) -> Result<Resource, Refusal> {
        let writer =
            Writer { manager: write.manager, is_apply: write.verb == Verb::Apply, is_status: target.is_status };
        let mut new = match (self.get(target).cloned(), write.verb) {
            (Some(_), Verb::Create) => return Err(Refusal::new(409, "AlreadyExists", target)),
            (None, Verb::Apply) if write.body["metadata"]["uid"].is_string() => return Err(Refusal::conflict(target)),
            (None, Verb::Create | Verb::Apply) if !target.is_status => self.created(target, write, writer)?,
            (None, _) => return Err(Refusal::not_found(target)),
            (Some(old), Verb::Delete) => deleted(target, &old, write)?,
            (Some(old), _) => updated(target, &old, write, writer)?,
        };
        if let Some(complete) = self.complete.filter(|_| write.verb == Verb::Apply) {
            complete(&mut new, write.body);
        }
        let is_gone = !new["metadata"]["deletionTimestamp"].is_null() && finalizers(&new).is_empty();
        if write.is_dry_run || self.get(target).is_some_and(|old| **old == new) {
            return Ok(Resource::new(&new));
        }
        Ok(self.commit(target, new, is_gone))
    }

    fn created(&mut self, target: &Target, write: &Write<'_>, writer: Writer<'_>) -> Result<Value, Refusal> {
        let (kind, namespace) = (target.kind, Target::new(NAMESPACE, "", &target.namespace));
        if kind.is_namespaced && self.get(&namespace).is_none() {
            return Err(Refusal::not_found(&namespace));
        }
        let mut new = merged(json!({"apiVersion": kind.api_version, "kind": kind.name}), write.body);
        if kind.has_status {
            copy_field(&mut new, &Value::Null, "status");
        }
        if kind.tracks_fields() {
            fields::record(&Value::Null, &mut new, write.body, writer);
        }
        self.uids += 1;
        let metadata = json!({
            "namespace": kind.is_namespaced.then_some(&target.namespace),
            "uid": format!("{}-{}", self.name, self.uids),
            "creationTimestamp": format!("{:.0}", write.now),
            "generation": kind.has_status.then_some(1),
        });
        json_patch::merge(&mut new["metadata"], &metadata);
        tidy(&mut new);
        Ok(merged(kind.defaults(), &new))
    }
}

fn deleted(target: &Target, old: &Value, write: &Write<'_>) -> Result<Value, Refusal> {
    if !["uid", "resourceVersion"].iter().all(|field| agrees(&write.body["preconditions"], old, field)) {
        return Err(Refusal::conflict(target));
    }
    let generation = old["metadata"]["generation"].as_i64().map(|generation| generation + 1);
    let mark = json!({"metadata": {"deletionTimestamp": format!("{:.0}", write.now), "generation": generation}});
    Ok(if old["metadata"]["deletionTimestamp"].is_null() { merged(old.clone(), &mark) } else { old.clone() })
}

fn updated(target: &Target, old: &Value, write: &Write<'_>, writer: Writer<'_>) -> Result<Value, Refusal> {
    let mut new = match write.verb {
        Verb::Apply => fields::apply(old, write.body, writer),
        Verb::Merge => merged(old.clone(), write.body),
        Verb::JsonPatch => {
            let patch: json_patch::Patch =
                serde_json::from_value(write.body.clone()).map_err(|_| Refusal::invalid(target, ""))?;
            let mut new = old.clone();
            json_patch::patch(&mut new, &patch).map_err(|_| Refusal::invalid(target, ""))?;
            new
        }
        Verb::Replace | Verb::Create | Verb::Delete => merged(target.kind.defaults(), write.body),
    };
    let is_same = |field| agrees(&new["metadata"], old, field);
    if !is_same("resourceVersion") || (write.verb == Verb::Replace && !is_same("uid")) {
        return Err(Refusal::conflict(target));
    }
    if !is_same("uid") {
        return Err(Refusal::invalid(target, "metadata.uid"));
    }
    if target.is_status {
        let sent = std::mem::replace(&mut new, old.clone());
        copy_field(&mut new, &sent, "status");
    } else if target.kind.has_status {
        copy_field(&mut new, old, "status");
    }
    if !old["metadata"]["deletionTimestamp"].is_null()
        && finalizers(&new).iter().any(|it| !finalizers(old).contains(it))
    {
        return Err(Refusal::invalid(target, "metadata.finalizers"));
    }
    for field in ["namespace", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "generation"] {
        copy_field(&mut new["metadata"], &old["metadata"], field);
    }
    if let Some(generation) = old["metadata"]["generation"].as_i64().filter(|_| new["spec"] != old["spec"]) {
        new["metadata"]["generation"] = (generation + 1).into();
    }
    if target.kind.tracks_fields() {
        fields::record(old, &mut new, write.body, writer);
    }
    tidy(&mut new);
    Ok(new)
}
