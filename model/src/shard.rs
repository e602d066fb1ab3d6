//! Which operator works on a federated object, when several share a hub.
//!
//! The label says which should, and `status.shard` which does. One that is deaf to the hub may go on
//! repairing copies, so the next starts only once the status names it.

use std::sync::Arc;

use serde_json::json;

use crate::{config::Shard, hub::HubObject, identity::ResourceId, store::Store};

pub const LABEL: &str = "fleetsync.dev/shard";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Duty {
    Run,
    /// Stop, and then name this shard in the status.
    YieldTo(Shard),
    /// Wait until this shard has yielded, or has no leader.
    Await(Shard),
    Ignore,
}

impl Shard {
    /// The one that the label asks for. No operator need run it.
    pub fn of(object: &HubObject) -> Self {
        Self(object.metadata.labels.get(LABEL).filter(|_| object.id.kind.is_native()).cloned().unwrap_or_default())
    }

    /// Of another shard's manifests, only what they name is kept. That is all that a handover asks.
    pub fn abridged(&self, mut object: HubObject) -> HubObject {
        let is_anothers = Self::of(&object) != *self;
        let specs = object.spec.iter_mut().filter(|_| is_anothers);
        for manifest in specs.flat_map(|spec| Arc::make_mut(spec).manifests.iter_mut().flatten()) {
            let whole = manifest.unpack();
            let metadata = json!({"name": whole["metadata"]["name"], "namespace": whole["metadata"]["namespace"]});
            *manifest = json!({"apiVersion": whole["apiVersion"], "kind": whole["kind"], "metadata": metadata}).into();
        }
        object
    }

    /// Whether objects list `resource`, and all of them are other shards'. This one need not cache its copies.
    pub fn leaves_to_others(&self, resource: &ResourceId, store: &Store) -> bool {
        let listers = store.listers(resource);
        !listers.is_empty() && listers.iter().filter_map(|id| store.get(id)).all(|object| Self::of(object) != *self)
    }

    pub fn duty(&self, object: &HubObject) -> Duty {
        let wanted = Self::of(object);
        // With no cluster in the intent nobody may write to a member, and the write of an intent names its version.
        let has_copies = object.status.clusters.iter().any(|entry| entry.reached);
        let acting = if has_copies { Self(object.status.shard.clone().unwrap_or_default()) } else { wanted.clone() };
        match (wanted == *self, acting == *self) {
            (true, true) => Duty::Run,
            (true, false) => Duty::Await(acting),
            (false, true) => Duty::YieldTo(wanted),
            (false, false) => Duty::Ignore,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{identity::ObjectKind, testing::config_map};

    #[test]
    fn only_another_shards_manifests_are_abridged_and_they_name_the_same() {
        let mut elsewhere = config_map("y");
        elsewhere["metadata"]["namespace"] = "other".into();
        let spec = json!({"placement": {"all": true}, "manifests": [config_map("x"), elsewhere]});
        let json = json!({"metadata": {"name": "web", "labels": {LABEL: "a"}}, "spec": spec}).to_string();
        let whole = HubObject::decode(ObjectKind::Cluster, &json).unwrap();
        assert_eq!(Shard("a".into()).abridged(whole.clone()).spec, whole.spec);
        let abridged = Shard("b".into()).abridged(whole.clone());
        assert!(abridged.listed().count() == 2 && abridged.listed().eq(whole.listed()));
        assert!(abridged.spec.unwrap().manifests().all(|manifest| manifest["data"].is_null()));
    }

    #[test]
    fn a_resource_is_left_to_others_only_if_they_alone_list_it() {
        let resource = ResourceId::new("", "ConfigMap", Some("shop"), "x");
        let cases: [(&[&str], bool); 4] = [(&[], false), (&["a"], false), (&["b", ""], true), (&["b", "a"], false)];
        for (listers, expected) in cases {
            let mut store = Store::default();
            for shard in listers {
                let metadata = json!({"name": format!("of-{shard}"), "namespace": "shop", "labels": {LABEL: shard}});
                let spec = json!({"placement": {"all": true}, "manifests": [config_map("x")]});
                let json = json!({"metadata": metadata, "spec": spec}).to_string();
                store.update(&HubObject::decode(ObjectKind::Namespaced, &json).unwrap().into());
            }
            assert_eq!(Shard("a".into()).leaves_to_others(&resource, &store), expected, "{listers:?}");
        }
    }

    #[test]
    fn no_two_shards_run_one_object() {
        let shard = |name: &str| Shard(name.into());
        let (run, ignore) = (|| Duty::Run, || Duty::Ignore);
        for (label, acting, reached, expected) in [
            (None, None, true, [run(), ignore(), ignore()]),
            (Some(""), None, true, [run(), ignore(), ignore()]),
            (Some("a"), None, false, [ignore(), run(), ignore()]),
            (Some("a"), Some("b"), false, [ignore(), run(), ignore()]),
            (Some("a"), Some("a"), true, [ignore(), run(), ignore()]),
            (Some("a"), None, true, [Duty::YieldTo(shard("a")), Duty::Await(shard("")), ignore()]),
            (Some("b"), Some("a"), true, [ignore(), Duty::YieldTo(shard("b")), Duty::Await(shard("a"))]),
            (None, Some("a"), true, [Duty::Await(shard("a")), Duty::YieldTo(shard("")), ignore()]),
            (Some("Odd"), None, true, [Duty::YieldTo(shard("Odd")), ignore(), ignore()]),
        ] {
            let labels = label.map_or(json!({}), |label| json!({LABEL: label}));
            let status =
                json!({"shard": acting, "clusters": [{"name": "eu", "state": "Available", "reached": reached}]});
            let json = json!({"metadata": {"name": "web", "labels": labels}, "status": status}).to_string();
            let object = HubObject::decode(ObjectKind::Cluster, &json).unwrap();
            assert_eq!(["", "a", "b"].map(|name| shard(name).duty(&object)), expected, "{json}");
        }
    }
}
