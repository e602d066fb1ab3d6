//! Fixtures for this crate's tests.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    failure::MemberReason,
    fleet::{Contact, Facts, Fleet, Member},
    identity::{ClusterName, ObjectId, ObjectKind},
    pacing::Now,
};

pub const LOST: Contact = Contact::Lost { reason: MemberReason::Unreachable, since: Timestamp::UNIX_EPOCH };

/// Every run tries the same cases, unless `PROPTEST_RNG_SEED` names others.
pub fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

pub fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn member(name: &str, env: Option<&str>, contact: Contact) -> (ClusterName, Member) {
    let labels = env.map(|env| ("env".to_owned(), env.to_owned())).into_iter().collect();
    let values = Some([("domain".to_owned(), format!("{name}.example.com"))].into());
    (name.into(), Member { facts: Arc::new(Facts { name: name.into(), labels, values, ..Facts::default() }), contact })
}

pub fn fleet() -> Fleet {
    [("a", Some("prod")), ("b", Some("test")), ("c", None)].map(|(name, env)| member(name, env, Contact::Ready)).into()
}

pub fn any_fleet() -> impl Strategy<Value = Fleet> {
    let contact = prop_oneof![4 => Just(Contact::Ready), 1 => Just(LOST), 1 => Just(Contact::NotProbed)];
    prop::collection::vec(("[a-e]", prop::option::of("prod|test"), contact), 0..8).prop_map(|members| {
        members.into_iter().map(|(name, env, contact)| member(&name, env.as_deref(), contact)).collect()
    })
}

pub fn web() -> ObjectId {
    ObjectId::new(ObjectKind::Namespaced, Some("shop"), "web")
}

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "1"}})
}

pub fn node(name: &str, cpus: i64) -> Value {
    json!({"metadata": {"name": name}, "status": {"allocatable": {"cpu": cpus.to_string(), "pods": "110"}}})
}

/// One of a Deployment in `shop`, which asks for one CPU. Without a node it has been unschedulable since the epoch.
pub fn pod(deployment: &str, number: usize, node: Option<&str>) -> Value {
    let owner = json!({"kind": "ReplicaSet", "name": format!("{deployment}-abc"), "controller": true});
    let refusal =
        json!({"type": "PodScheduled", "reason": "Unschedulable", "lastTransitionTime": Timestamp::UNIX_EPOCH});
    json!({
        "metadata": {"namespace": "shop", "name": format!("{deployment}-abc-{number}"), "labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "1"}}}]},
        "status": {"conditions": Vec::from_iter(node.is_none().then_some(refusal))},
    })
}

/// Its keys are few, and mean something to the patchers, so that they meet.
pub fn any_json() -> impl Strategy<Value = Value> {
    let text = r"(\$\{cluster\.(name|labels\.env|values\.x)\}|\$\{|\}|a|b|é){0,3}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-2..3).prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let key = "a|b|0|~|/|name|metadata|labels|annotations|spec|ports|rules|secrets|replicas";
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::btree_map(key, inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// A moment, this many seconds into the test.
pub fn at(seconds: u64) -> Now {
    #[expect(clippy::disallowed_methods, reason = "only the distances matter")]
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let since = Duration::from_secs(seconds);
    Now { instant: *START + since, wall: Timestamp::UNIX_EPOCH + since, jitter: 0.5 }
}
