//! Adds up the statuses that a built-in kind has on several clusters.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::identity::ResourceId;

/// Conditions that hold if they hold anywhere. The others must hold everywhere.
const BAD_NEWS: [&str; 4] = ["Failed", "FailureTarget", "ReplicaFailure", "Suspended"];

pub fn is_built_in(id: &ResourceId) -> bool {
    !id.group.contains('.') || &*id.group == "networking.k8s.io"
}

/// A field that cannot be added is kept if the clusters agree on it.
pub fn sum(statuses: &[&Value]) -> Value {
    let keys: BTreeSet<_> =
        statuses.iter().filter_map(|status| status.as_object()).flat_map(|fields| fields.keys()).collect();
    let field = |key: &String| {
        let all: Vec<_> = statuses.iter().map(|status| &status[key]).collect();
        let texts = || all.iter().filter_map(|value| value.as_str());
        Some(match key.as_str() {
            "observedGeneration" | "collisionCount" | "uncountedTerminatedPods" => return None,
            "conditions" => conditions(&all),
            "loadBalancer" => sum(&all),
            "ingress" => {
                let addresses = all.iter().filter_map(|list| list.as_array()).flatten();
                addresses
                    .map(|address| (address.to_string(), address))
                    .collect::<BTreeMap<_, _>>()
                    .into_values()
                    .cloned()
                    .collect()
            }
            "startTime" => texts().min()?.into(),
            time if time.ends_with("Time") => texts().max()?.into(),
            _ if all.iter().any(|value| value.is_i64()) => {
                all.iter().filter_map(|value| value.as_i64()).fold(0, i64::saturating_add).min(i32::MAX.into()).into()
            }
            _ if all.iter().all(|value| *value == all[0]) => all[0].clone(),
            "phase" => texts().find(|phase| ["Lost", "Failed"].contains(phase)).unwrap_or("Pending").into(),
            _ => return None,
        })
    };
    Value::Object(keys.into_iter().filter_map(|key| Some((key.clone(), field(key)?))).collect())
}

/// For each type, the condition of the cluster that decides it.
fn conditions(lists: &[&Value]) -> Value {
    let mut by_type = BTreeMap::<_, Vec<_>>::new();
    for condition in lists.iter().filter_map(|list| list.as_array()).flatten() {
        by_type.entry(condition["type"].as_str().unwrap_or_default()).or_default().push(condition);
    }
    let decisive = by_type.into_iter().filter_map(|(name, found)| {
        let is_bad_news = BAD_NEWS.contains(&name);
        let deciding = found.iter().find(|condition| (condition["status"] == "True") == is_bad_news);
        deciding
            .or(found.first().filter(|_| is_bad_news || found.len() == lists.len()))
            .map(|&condition| condition.clone())
    });
    decisive.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counts_add_up_and_good_news_needs_every_cluster() {
        let condition = |name, status| json!({"type": name, "status": status});
        let balancer = |ip| json!({"ingress": [{"ip": ip}, {"ip": "3"}]});
        let a = json!({"ready": 2, "same": "x", "own": "a", "startTime": "2", "completionTime": "5", "loadBalancer": balancer("2"),
            "conditions": [condition("Available", "True"), condition("Complete", "True"), condition("Progressing", "True")]});
        let b = json!({"ready": 3, "failed": 1, "same": "x", "own": "b", "startTime": "1", "loadBalancer": balancer("1"),
            "conditions": [condition("Available", "False"), condition("Failed", "True"), condition("Progressing", "True")]});
        let expected = json!({"ready": 5, "failed": 1, "same": "x", "startTime": "1", "completionTime": "5",
            "loadBalancer": {"ingress": [{"ip": "1"}, {"ip": "2"}, {"ip": "3"}]},
            "conditions": [condition("Available", "False"), condition("Failed", "True"), condition("Progressing", "True")]});
        assert_eq!(sum(&[&a, &b]), expected);
    }
}
