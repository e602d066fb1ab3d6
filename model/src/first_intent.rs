//! A new object's intent, which goes to the hub in the finalizer's patch and so saves a write.
//!
//! It stands in for the status until one is written. From then on it means nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use crate::{
    api::{ClusterStatus, FederatedStatus},
    hub::HubObject,
    identity::{ClusterName, ResourceId},
    render,
};

/// It holds the UID. So a file that was exported from another object neither lends its intent nor fights over the key.
pub fn annotation(object: &HubObject) -> String {
    format!("fleetsync.dev/intent-{}", object.metadata.uid)
}

/// The annotation stays for good, and takes room from the user's own. A larger intent goes into the status.
const MAX_BYTES: usize = 2048;

#[derive(Serialize, Deserialize)]
struct FirstIntent {
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<String>,
    clusters: Vec<ClusterName>,
    /// Whether `placement.pick` chose them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    picked: bool,
    inventory: Vec<ResourceId>,
}

/// Whoever may edit an object may write the annotation, so it can name only what a manifest could.
fn is_within_reach(object: &HubObject, id: &ResourceId) -> bool {
    let api_version = if id.group.is_empty() { "v1".into() } else { format!("{}/v1", id.group) };
    let metadata = json!({"name": id.name, "namespace": id.namespace});
    let manifest = json!({"apiVersion": api_version, "kind": id.kind, "metadata": metadata});
    render::identify(&manifest, object.id.namespace.as_deref()).is_ok_and(|(found, _)| found == *id)
}

/// The annotation's value for the intent of `status`. `None` if it names no cluster, or does not fit.
pub fn encode(status: &FederatedStatus) -> Option<String> {
    let reached = || status.clusters.iter().filter(|entry| entry.reached);
    let intent = FirstIntent {
        shard: status.shard.clone(),
        clusters: reached().map(|entry| entry.name.clone()).collect(),
        picked: reached().next()?.picked,
        inventory: status.inventory.clone(),
    };
    serde_json::to_string(&intent).ok().filter(|text| text.len() <= MAX_BYTES)
}

/// Fills in a status that has no intent of its own. `json` is the whole hub object.
pub fn restore(object: &mut HubObject, json: &str) {
    #[derive(Deserialize)]
    struct Resource {
        #[serde(default)]
        status: BTreeMap<String, IgnoredAny>,
    }

    let stored = || {
        let text = crate::hub::annotation(json, &annotation(object)).filter(|text| text.len() <= MAX_BYTES)?;
        let intent: FirstIntent = serde_json::from_str(&text).ok()?;
        let is_sound = intent.clusters.is_sorted_by(|a, b| a < b)
            && intent.inventory.is_sorted_by(|a, b| a < b)
            && intent.inventory.iter().all(|id| is_within_reach(object, id));
        // A status that cannot be read only looks blank.
        let Resource { status } = serde_json::from_str(json).ok()?;
        (is_sound && !status.contains_key("summary") && !status.contains_key("clusters")).then_some(intent)
    };
    if let Some(FirstIntent { shard, clusters, picked, inventory }) = object.status.is_blank().then(stored).flatten() {
        let clusters = clusters.into_iter().map(|name| ClusterStatus { picked, ..ClusterStatus::reached(name) });
        (object.status.shard, object.status.clusters, object.status.inventory) = (shard, clusters.collect(), inventory);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{identity::ObjectKind, testing::from_json};

    fn read(uid: &str, annotation: &str, status: Value) -> HubObject {
        let metadata = json!({"name": "web", "namespace": "shop", "uid": uid, "annotations": {"fleetsync.dev/intent-1": annotation}});
        let json = json!({"metadata": metadata, "spec": {"placement": {"all": true}}, "status": status}).to_string();
        let mut object = HubObject::decode(ObjectKind::Namespaced, &json).unwrap();
        restore(&mut object, &json);
        object
    }

    fn intent(namespace: &str, name: &str) -> FederatedStatus {
        from_json(json!({
            "shard": "east",
            "clusters": [{"name": "a", "state": "Pending", "reached": true, "picked": true}],
            "inventory": [{"group": "apps", "kind": "Deployment", "namespace": namespace, "name": name}],
        }))
    }

    #[test]
    fn it_counts_only_for_its_own_object_and_until_there_is_a_status() {
        let stored = intent("shop", "web");
        let text = encode(&stored).unwrap();
        assert_eq!(read("1", &text, json!({})).status, stored);
        let summary = json!({"selected": 0, "applied": 0, "available": 0, "failed": 0, "unreachable": 0});
        for (case, uid, status, counts) in [
            ("a status with only conditions", "1", json!({"observedGeneration": 1, "conditions": []}), true),
            ("an object made from its YAML", "2", json!({}), false),
            ("a status whose copies are gone", "1", json!({"summary": summary}), false),
            ("a status that a handover wrote", "1", json!({"clusters": [{"name": "b", "state": "Pending"}]}), false),
            ("a status that cannot be read", "1", json!({"clusters": 1}), false),
        ] {
            assert_eq!(read(uid, &text, status).status.inventory == stored.inventory, counts, "{case}");
        }
    }

    #[test]
    fn a_written_one_reaches_no_further_than_a_manifest() {
        let written = [intent("other", "web"), intent("shop", "../web")].map(|it| encode(&it).unwrap());
        for text in
            written.iter().map(String::as_str).chain(["", "{", "[]", r#"{"clusters": ["a", "a"], "inventory": []}"#])
        {
            assert_eq!(read("1", text, json!({})).status, FederatedStatus::default(), "{text}");
        }
        assert_eq!(encode(&intent("shop", &"x".repeat(MAX_BYTES))), None);
    }
}
