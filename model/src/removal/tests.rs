use serde_json::json;

use super::*;
use crate::{
    copy::{Observed, patches},
    fleet::Contact,
    identity::{Digest, HubId, ObjectKind},
    marks::Owner,
    order::Policy,
    plan::Plan,
    store::{Basis, SelectedBy},
    testing::{config_map, from_json, member, web},
};

const SETTLE: Duration = Duration::from_secs(2);
const ORDER: OrderId = OrderId { incarnation: crate::identity::Incarnation(1), serial: 1 };

/// The object `web` has dropped the ConfigMap `x` from cluster `a` at second 0, and the hub was read at second 3.
struct World {
    store: Store,
    start: Instant,
    now: u64,
    cluster: Arc<Facts>,
    order: Order,
}

fn x() -> ResourceId {
    ResourceId::new("", "ConfigMap", Some("shop"), "x")
}

fn object(name: &str, changes: Value) -> Arc<HubObject> {
    let mut object = json!({
        "metadata": {"name": name, "namespace": "shop", "resourceVersion": "5", "generation": 1, "finalizers": ["fleetsync.dev/cleanup"]},
        "spec": {"placement": {"all": true}, "manifests": []},
        "status": {"inventory": [x()], "clusters": [{"name": "a", "state": "Pending", "reached": true}]},
    });
    json_patch::merge(&mut object, &changes);
    HubObject::decode(ObjectKind::Namespaced, &object.to_string()).unwrap().into()
}

impl World {
    fn new() -> Self {
        let order = Order { remove: vec![(x(), Disposal::Delete)], ..Order::default() };
        let cluster = member("a", None, Contact::Ready).1.facts;
        let mut world = Self { store: Store::default(), start: crate::testing::at(0).instant, now: 3, cluster, order };
        world.store.members.insert("a".into(), world.cluster.clone());
        world.store.update(&object("web", json!({})));
        world.plan(&web(), ORDER, 0);
        world.confirm(3, SelectedBy::new());
        world
    }

    fn at(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    fn plan(&mut self, owner: &ObjectId, id: OrderId, second: u64) {
        let (basis, now) = (Basis { resource_version: "5".into(), ..Basis::default() }, self.at(second));
        self.store.freshness.planned(owner, (&Default::default(), basis), [(&self.cluster.name, id, &self.order)], now);
    }

    fn confirm(&mut self, second: u64, selected_by: SelectedBy) {
        let (read_at, expires) = (self.at(second), self.at(second + 5));
        let (selected_by, contents) = (selected_by.into(), [(x(), Digest::of(&json!("on the hub")))].into());
        self.store.freshness.confirm(&web(), Ok(Confirmation { read_at, expires, selected_by, contents }));
    }

    /// Adds the object `heir`, which lists `x`.
    fn add_heir(&mut self, mut changes: Value) -> Arc<HubObject> {
        changes["spec"]["manifests"] = json!([config_map("x")]);
        let heir = object("heir", changes);
        self.store.update(&heir);
        heir
    }

    fn ask(&self) -> Result<RemovalPermit, Denial> {
        let (hub, id) = (HubId::parse("hub").unwrap(), web());
        let owner = Owner { hub: &hub, object: &id };
        let mut live = patches::marked(owner, &x(), config_map("x"), None, None);
        live["metadata"]["namespace"] = "shop".into();
        let removal = Removal {
            owner: &id,
            cluster: &self.cluster,
            order: &self.order,
            order_id: ORDER,
            copy: &x(),
            disposal: Disposal::Delete,
            spared: &BTreeSet::new(),
            waits_for: None,
        };
        let decide =
            |disposal, heir| removal_step(owner, &self.order.policy.deletion, &Observed::new(&live), disposal, heir);
        permit(&self.store, &removal, decide, SETTLE, self.at(self.now))
    }

    fn outcome(&self) -> String {
        let text = self.ask().map_or_else(|denial| format!("{denial:?}"), |permit| format!("{:?}", permit.step));
        text.split('(').next().unwrap().into()
    }
}

type Change = fn(&mut World);

#[test]
fn a_delete_needs_a_current_plan_a_settled_removal_and_a_fresh_read_of_the_hub() {
    let cases: [(&str, Change, &str); 11] = [
        ("all is well", |_| {}, "Delete"),
        ("it has just been dropped", |world| world.now = 1, "Settling"),
        ("the hub was read before it had settled", |world| world.confirm(1, SelectedBy::new()), "Unconfirmed"),
        ("the hub was read long ago", |world| world.now = 8, "Unconfirmed"),
        ("the hub cannot be read", |world| world.store.freshness.confirm(&web(), Err("403".into())), "Unconfirmed"),
        ("a member has changed", |world| world.store.freshness.fleet_changed(), "Blocked"),
        ("what the plan reads has changed", |world| world.store.freshness.inputs_changed(&web()), "Blocked"),
        (
            "the member has been relabelled since the pass began",
            |world| world.cluster = member("a", Some("old"), Contact::Ready).1.facts,
            "Blocked",
        ),
        ("there is a newer order", |world| world.plan(&web(), OrderId { serial: 2, ..ORDER }, 3), "Blocked"),
        ("planning again does not restart the wait", |world| world.plan(&web(), ORDER, 3), "Delete"),
        ("it is selected again", |world| world.confirm(3, [(x(), vec![web()])].into()), "Blocked"),
    ];
    for (case, change, expected) in cases {
        let mut world = World::new();
        change(&mut world);
        assert_eq!(world.outcome(), expected, "{case}");
    }
}

#[test]
fn a_delete_waits_for_the_grace_and_the_brake() {
    for (state, expected) in [("Waiting", "Blocked"), ("Held", "Blocked"), ("Released", "Delete")] {
        let eviction =
            json!({"cluster": "a", "cause": "Displaced", "state": state, "since": "2026-01-01T00:00:00Z", "outOf": 1});
        let mut world = World::new();
        world.store.evictions.record(&web(), &object("web", json!({"status": {"evictions": [eviction]}})).status);
        assert_eq!(world.outcome(), expected, "{state}");
    }
}

#[test]
fn a_copy_goes_to_an_object_that_wants_it_there_once_that_has_it_on_record() {
    for (heir, expected) in [
        (json!({}), "HandOver"),
        (json!({"spec": {"suspend": true}}), "HandOver"),
        (json!({"spec": {"overrides": [{"jsonPatch": [{"op": "remove", "path": "/missing"}]}]}}), "HandOver"),
        (json!({"status": null}), "HeirUnrecorded"),
        (json!({"status": {"inventory": []}}), "HeirUnrecorded"),
        (json!({"metadata": {"finalizers": []}}), "HeirUnrecorded"),
        (json!({"spec": {"placement": {"all": null, "clusters": ["b"]}}}), "Delete"),
        (json!({"spec": {"overrides": [{"clusters": ["a"], "omit": true}]}}), "Delete"),
        (json!({"spec": {"apply": {"mode": "ReportDiff"}}}), "Delete"),
        (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), "Delete"),
    ] {
        let mut world = World::new();
        world.add_heir(heir.clone());
        assert_eq!(world.outcome(), expected, "{heir}");
    }

    let mut world = World::new();
    let heir = world.add_heir(json!({"status": null}));
    let status = record_handover(&world.store, &web(), &heir, &x());
    world.store.update(&HubObject { status, ..HubObject::clone(&heir) }.into());
    assert_eq!(world.ask().unwrap().step.heir(), Some(&heir.id));
    world.plan(&heir.id, ORDER, 3);
    assert_eq!(world.outcome(), "Delete", "the heir's own plan removes it");
}

#[test]
fn an_object_that_only_the_hub_knows_to_select_the_copy_is_an_heir() {
    let mut world = World::new();
    let heir = object("heir", json!({"status": null}));
    world.store.update(&heir);
    assert_eq!(world.outcome(), "Delete");
    world.confirm(3, [(x(), vec![heir.id.clone()])].into());
    assert_eq!(world.outcome(), "HeirUnrecorded");
}

#[test]
fn a_permit_lapses_with_anything_that_it_rests_on() {
    let changes: [Change; 5] = [
        |world| world.now = 8,
        |world| world.store.freshness.fleet_changed(),
        |world| world.store.update(&object("web", json!({"metadata": {"resourceVersion": "6"}}))),
        |world| world.store.remove(&web()),
        |world| drop(world.add_heir(json!({}))),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut world = World::new();
        let permit = world.ask().unwrap();
        assert!(permit.holds(&world.store, world.at(world.now)));
        change(&mut world);
        assert!(!permit.holds(&world.store, world.at(world.now)), "change {index}");
    }
}

#[test]
fn a_selected_copy_is_replaced_only_for_the_content_that_the_hub_holds() {
    for (planned, expected) in [("on the hub", "Delete"), ("undone since", "Blocked")] {
        let mut world = World::new();
        let apply = from_json(json!({"recreate": [{"kind": "ConfigMap"}]}));
        let policy = Arc::new(Policy { apply, ..Policy::default() });
        let plan =
            Plan { policy: policy.clone(), found: [(x(), Digest::of(&json!(planned)))].into(), ..Plan::default() };
        world.order = Order { policy, ..Order::default() };
        let (basis, now) = (Basis { resource_version: "5".into(), ..Basis::default() }, world.at(0));
        world.store.freshness.planned(&web(), (&plan, basis), [(&world.cluster.name, ORDER, &world.order)], now);
        assert_eq!(world.outcome(), expected, "{planned}");
    }
}
