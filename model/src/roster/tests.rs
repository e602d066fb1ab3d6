use serde_json::{Value, json};

use super::*;
use crate::{api::FINALIZER, identity::ObjectKind, shard::LABEL, testing::at};

/// A Ready object on one cluster, after `change`.
fn object(name: &str, change: Value) -> HubObject {
    let ready = json!({"type": "Ready", "status": "True", "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let mut whole = json!({
        "metadata": {"name": name, "uid": "1", "generation": 1, "resourceVersion": "1", "finalizers": [FINALIZER]},
        "spec": {"manifests": [], "placement": {"all": true}},
        "status": {"observedGeneration": 1, "conditions": [ready], "clusters": [{"name": "a", "state": "Available", "reached": true}]},
    });
    json_patch::merge(&mut whole, &change);
    HubObject::decode(ObjectKind::Cluster, &whole.to_string()).unwrap()
}

fn edited(name: &str, spec: Value) -> HubObject {
    object(name, json!({"metadata": {"generation": 2, "resourceVersion": "2"}, "spec": spec}))
}

#[derive(Default)]
struct Scene {
    roster: Roster,
    store: Mutex<Store>,
}

impl Scene {
    /// Gives the effects of `event`, in words.
    fn on(&mut self, listed: Listed, event: impl FnOnce(&mut Roster, &Context<'_>)) -> String {
        let (config, now) = (&Config::default(), at(0).instant);
        event(&mut self.roster, &Context { config, store: &self.store, listed, connecting_until: None, now });
        let words = self.roster.effects.drain(..).map(|effect| match effect {
            Effect::Start(id, start) => format!("{start:?} {}", id.name),
            Effect::Stop(id) => format!("stop {}", id.name),
            Effect::Deliver { object, is_edit, .. } => {
                format!("{} {}", if is_edit { "edit" } else { "tell" }, object.id.name)
            }
            Effect::Changed { after, .. } => format!("changed {}", after.id.name),
            Effect::Replan(id) => format!("replan {}", id.name),
            Effect::Transfer(object) => format!("transfer {}", object.id.name),
            Effect::EndTransfer(id) => format!("transferred {}", id.name),
            Effect::NextBatchAt(_) => "later".into(),
        });
        words.collect::<Vec<_>>().join(", ")
    }

    fn list(&mut self, objects: Vec<HubObject>) -> String {
        let before = self.on(Listed::Members, |roster, context| roster.listed(|_| true, objects, context));
        format!("{before}; {}", self.on(Listed::Everything, Roster::start_waiting))
    }

    fn watch(&mut self, object: HubObject) -> String {
        self.on(Listed::Everything, |roster, context| roster.watched(object.into(), context))
    }
}

#[test]
fn each_change_of_an_object_starts_stops_or_tells_its_actor() {
    let moved = json!({"metadata": {"labels": {LABEL: "b"}}});
    let given_up = json!({"metadata": {"labels": {LABEL: "b"}}, "status": {"shard": "b"}});
    let mut scene = Scene::default();
    let dependant = object("d", json!({"spec": {"dependsOn": [{"name": "x"}]}}));
    assert_eq!(scene.list(vec![dependant]), "; Fresh d");
    for (next, effects) in [
        (object("x", json!({})), "replan d, Fresh x"),
        (object("x", json!({"metadata": {"resourceVersion": "2"}})), "replan d, tell x"),
        (edited("x", json!({})), "replan d, edit x"),
        (object("x", moved), "stop x, replan d, transfer x"),
        (object("x", given_up), "transferred x, replan d"),
        (object("x", json!({"status": {"shard": "b"}})), "replan d, transfer x"),
        (object("x", json!({})), "transferred x, replan d, TakenOver x"),
        (object("x", json!({"metadata": {"uid": "2"}})), "stop x, replan d, replan d, Fresh x"),
    ] {
        assert_eq!(scene.watch(next), effects);
    }
}

#[test]
fn only_an_edit_that_needs_no_other_object_starts_before_the_list() {
    let mut scene = Scene::default();
    let objects = vec![
        edited("alone", json!({})),
        edited("needy", json!({"dependsOn": [{"name": "y"}]})),
        object("calm", json!({})),
    ];
    for object in objects.clone() {
        assert_eq!(scene.on(Listed::Nothing, |roster, context| roster.watched_before_list(object.into(), context)), "");
    }
    assert_eq!(scene.on(Listed::Members, Roster::start_waiting), "Rebuilt alone");
    assert!(scene.store.lock().evictions.is_partial);
    assert_eq!(scene.list(objects), "tell alone; Fresh needy, Fresh calm, replan alone");
    assert!(!scene.store.lock().evictions.is_partial);
}

#[test]
fn ready_objects_start_in_batches_and_an_edit_skips_the_wait() {
    let mut scene = Scene::default();
    let effects = scene.list((100..600).map(|number| object(&number.to_string(), json!({}))).collect());
    assert!(effects.ends_with("later") && !effects.contains("599"), "{effects}");
    assert!(scene.store.lock().evictions.uncounted_until(at(1).instant).is_some());
    assert_eq!(scene.watch(object("599", json!({}))), "");
    assert_eq!(scene.watch(edited("599", json!({}))), "Fresh 599");
    assert!(scene.on(Listed::Everything, Roster::start_next_batch).ends_with("Fresh 598"));
    assert_eq!(scene.roster.waiting().count(), 0);
}

#[test]
fn a_delete_past_a_new_finalizer_leaves_a_tombstone_that_outlasts_a_list() {
    let mut scene = Scene::default();
    scene.list(vec![object("old", json!({}))]);
    scene.watch(object("new", json!({})));
    for (name, effects) in [("old", "stop old"), ("new", "edit new")] {
        let last = object(name, json!({}));
        assert_eq!(scene.on(Listed::Everything, |roster, context| roster.deleted(&last, context)), effects);
    }
    assert_eq!(scene.list(Vec::new()), "; ");
    assert_eq!(scene.roster.objects().len(), 1);
}
