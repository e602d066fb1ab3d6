//! Which of an object's revisions the hub has to hold.

use std::collections::BTreeSet;

use crate::hub::HubObject;

/// Those that a plan needs, given the spec's own.
pub fn needed(object: &HubObject, newest: &str) -> BTreeSet<String> {
    let assigned = object.status.rollout.iter().flat_map(|rollout| rollout.assigned.keys().chain(&rollout.last_good));
    assigned.chain(object.pin()).cloned().chain([newest.into()]).collect()
}

/// `None` if the hub is to be left alone. `newest` is known once the spec has rendered.
pub fn to_keep(object: &HubObject, newest: Option<&str>, has_stored: bool) -> Option<BTreeSet<String>> {
    let (spec, progress) = (object.spec.as_ref().ok()?, object.status.rollout.as_ref());
    if object.is_deleting() || spec.rollout.is_none() {
        return (spec.rollout.is_some() || progress.is_some() || has_stored).then(BTreeSet::new);
    }
    let newest = newest.filter(|_| object.has_finalizer())?;
    let history = progress
        .iter()
        .flat_map(|progress| progress.history.iter().map(|entry| &entry.revision).chain(progress.in_use()));
    Some(history.cloned().chain(needed(object, newest)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::FINALIZER, identity::ObjectKind};

    #[test]
    fn revisions_are_trimmed_only_when_it_is_known_which_are_in_use() {
        let living = json!({
            "metadata": {"finalizers": [FINALIZER]},
            "spec": {"manifests": [], "placement": {"all": true}, "rollout": {"pin": "p"}},
            "status": {"rollout": {"phase": "Complete", "target": "t", "message": "", "lastGood": "g", "assigned": {"a": ["eu"]}}},
        });
        for (change, newest, expected) in [
            (json!({}), Some("n"), Some("agnpt")),
            (json!({}), None, None),
            (json!({"metadata": {"finalizers": null}}), Some("n"), None),
            (json!({"spec": {"placement": 1}}), Some("n"), None),
            (json!({"metadata": {"deletionTimestamp": "now"}}), None, Some("")),
            (json!({"spec": {"rollout": null}}), None, Some("")),
            (json!({"spec": {"rollout": null}, "status": null}), None, None),
        ] {
            let mut object = living.clone();
            json_patch::merge(&mut object, &change);
            let object = HubObject::decode(ObjectKind::Cluster, &object.to_string()).unwrap();
            assert_eq!(to_keep(&object, newest, false).map(String::from_iter).as_deref(), expected, "{change}");
        }
    }
}
