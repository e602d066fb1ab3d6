//! Fields that are set at creation and are the member's from then on.

use serde_json::{Map, Value};

use super::fields;
use crate::{api::Ignore, managed_fields, pointer, render::Resource};

const REPLICAS: &str = "/spec/replicas";

/// The JSON Pointers into `wanted` that are left to the member. `siblings` are all the resources of its object.
pub fn ignored_paths<'a>(
    wanted: &Resource,
    rules: &'a [Ignore],
    mut siblings: impl Iterator<Item = &'a Resource>,
) -> Vec<String> {
    let as_stored = |path: &String| match path.strip_prefix("/stringData") {
        Some(key) if wanted.id.is_secret() => format!("/data{key}"),
        _ => path.clone(),
    };
    let rules = rules.iter().filter(|rule| rule.target.as_ref().is_none_or(|target| target.matches(&wanted.id)));
    let mut paths: Vec<_> = rules.flat_map(|rule| &rule.paths).map(as_stored).collect();
    // Dropping a count that nobody else owns would reset it to 1.
    let count_is_left_open =
        matches!(wanted.id.group_kind(), ("apps", "Deployment" | "StatefulSet" | "ReplicaSet")) && !wanted.has_replicas;
    let is_it = |target: &Value| {
        target["name"] == *wanted.id.name && target["kind"].as_str().unwrap_or("Deployment") == &*wanted.id.kind
    };
    let scales_it = |other: &Resource| {
        matches!(other.id.group_kind(), ("autoscaling", "HorizontalPodAutoscaler") | ("keda.sh", "ScaledObject"))
            && other.id.namespace == wanted.id.namespace
            && is_it(&other.body()["spec"]["scaleTargetRef"])
    };
    if count_is_left_open || (wanted.has_replicas && siblings.any(scales_it)) {
        paths.push(REPLICAS.into());
    }
    paths.extend(wanted.empty_ca_bundles());
    paths
}

/// What to apply for `wanted`: at the `ignored` paths, whatever `live` has, if it exists.
pub fn body(wanted: &Resource, ignored: &[String], live: Option<&Value>) -> Value {
    // A copy that was once sent one of the hub's additions may depend on it, as a bound claim does on its class.
    let was_sent = |whole: &Value, path: &str| {
        live.and_then(fields::our_fields).is_some_and(|set| managed_fields::lists(set, whole, &pointer::tokens(path)))
    };
    let mut body = wanted.stored_form_with(was_sent);
    let share = body.pointer(REPLICAS).and_then(Value::as_i64).filter(|_| wanted.is_moving);
    live.into_iter()
        .for_each(|live| ignored.iter().for_each(|path| retain_at(&mut body, live, &pointer::tokens(path))));
    // An autoscaler neither starts from zero nor knows of the load that is about to come.
    if let Some((share, count)) = share.zip(body.pointer_mut(REPLICAS)) {
        *count = count.as_i64().filter(|_| share > 0).map_or(share, |own| own.max(share)).into();
    }
    body
}

fn retain_at(body: &mut Value, live: &Value, tokens: &[String]) {
    match (body, tokens) {
        (Value::Object(fields), [key]) => set(fields, key, &live[key]),
        (Value::Object(fields), [key, rest @ ..]) => {
            fields.get_mut(key).into_iter().for_each(|inner| retain_at(inner, &live[key], rest))
        }
        (Value::Array(items), [index, rest @ ..]) => {
            let Some((index, item)) = index.parse().ok().and_then(|index: usize| Some((index, items.get_mut(index)?)))
            else {
                return;
            };
            // The member may have more items, or another order.
            let theirs = match &item["name"] {
                Value::Null => live.get(index),
                name => live.as_array().and_then(|theirs| theirs.iter().find(|their| their["name"] == *name)),
            };
            match (theirs, rest) {
                (Some(theirs), []) => *item = theirs.clone(),
                (Some(theirs), _) => retain_at(item, theirs, rest),
                (None, _) => {}
            }
        }
        _ => {}
    }
}

fn set(fields: &mut Map<String, Value>, key: &str, value: &Value) {
    if value.is_null() {
        fields.remove(key);
    } else {
        fields.insert(key.to_owned(), value.clone());
    }
}
