use serde_json::json;

use super::*;
use crate::{
    api::FINALIZER,
    dialect::Native,
    identity::ObjectKind,
    plan::{Life, Planner, Situation},
    testing::{at, config_map, fleet, from_json},
};

/// An object for the cluster `a`, with a hub that does as it is told when the test says so.
struct Scene {
    state: State<()>,
    store: Mutex<Store>,
    second: u64,
    leftovers: Leftovers,
    /// What a plan that takes long is for.
    rendering: Option<Content>,
    write: Option<Write>,
    order: Option<Dispatch>,
}

/// A new object that lists one ConfigMap.
fn listing(name: &str) -> HubObject {
    let spec = json!({"placement": {"clusters": ["a"]}, "manifests": [config_map(name)]});
    let metadata = json!({"name": "web", "namespace": "shop", "generation": 1, "resourceVersion": "1"});
    let object = json!({"metadata": metadata, "spec": spec, "status": {"observedGeneration": -1}});
    HubObject::decode(ObjectKind::Namespaced, &object.to_string()).unwrap()
}

impl Scene {
    fn new(start: Start) -> Self {
        let handles = [("a".into(), ClusterHandle { address: (), incarnation: Incarnation(1), outages: 0 })].into();
        let fleet = FleetView::new(fleet(), handles, Unread::default(), 0);
        let state = State::new(listing("x").into(), fleet.into(), Incarnation(2), start);
        let (store, second, leftovers, rendering, write, order) = Default::default();
        Mutex::<Store>::lock(&store).update(&state.object);
        Self { state, store, second, leftovers, rendering, write, order }
    }

    /// Handles the event a minute after the last, and steps. Says what was sent.
    fn after(&mut self, event: Event<()>) -> String {
        self.second += 60;
        let mut config = Config::default();
        config.retry.rejected.0 *= 60;
        config.hub.timeout.0 *= 9;
        let (store, now) = (&self.store, at(self.second));
        let context = Context { config: &config, dialect: &Native::default(), store, is_connecting: false, now };
        let plan = |state: &State<()>| {
            let (object, life) =
                (&state.object, if state.object.is_deleting() { Life::Deleting } else { Life::Living });
            let situation = Situation { life, ..Situation::new(&state.fleet.members, &object.status, now.wall) };
            let mut planner = Planner::new(&object.id, object.spec.clone().unwrap(), Ok(&Default::default()));
            self.rendering.map_or_else(|| Planned::Ready(planner.plan(situation).into()), Planned::Soon)
        };
        let mut effects = self.state.handle(event, &context);
        effects.extend(self.state.give_orders(plan, &context));
        effects.extend(self.state.write_hub(self.leftovers, |_| None, &context));
        let mut describe = |effect| match effect {
            Effect::Dispatch((), dispatch) => {
                let order = &self.order.insert(dispatch).order;
                Some(format!("+{}-{}", order.apply.len(), order.remove.len()))
            }
            Effect::Write(write) => {
                Some(format!("{:?}", self.write.insert(write)).split('(').next().unwrap().to_owned())
            }
            Effect::Withdraw(()) => Some("Withdraw".into()),
            Effect::ReadDefinition => Some("ReadDefinition".into()),
            Effect::AskForTurn => Some("AskForTurn".into()),
            Effect::End => Some("End".into()),
            Effect::Step | Effect::StepAt(_) | Effect::Retrying(..) => None,
        };
        Vec::from_iter(effects.into_iter().filter_map(&mut describe)).join(" ")
    }

    fn next_version(&self, change: impl FnOnce(&mut HubObject)) -> Arc<HubObject> {
        let mut object = HubObject::clone(&self.state.object);
        object.metadata.resource_version = self.second.to_string();
        change(&mut object);
        object.into()
    }

    fn hub_accepts(&mut self) -> String {
        let write = self.write.take().unwrap();
        let object = self.next_version(|object| match write {
            Write::AddFinalizer(annotations) => {
                object.metadata.finalizers = vec![FINALIZER.into()].into();
                crate::first_intent::restore(object, &json!({"metadata": {"annotations": annotations}}).to_string());
            }
            Write::Status(status, _) | Write::Report(status, _) => {
                (object.status, object.record) = (*status, Record::Whole)
            }
            Write::Halt(conditions, _) => object.status.conditions = conditions,
            Write::Reread | Write::RemoveFinalizer(_) | Write::Dialect(_) => {}
        });
        self.after(Event::Written(Ok(object)))
    }

    fn member_obeys(&mut self) -> String {
        let Dispatch { id, order, .. } = self.order.clone().unwrap();
        let report = Report { gone: order.remove.iter().map(|(id, _)| id.clone()).collect(), ..Report::default() };
        self.after(Event::Reported("a".into(), id.serial, report.into()))
    }

    fn ready() -> Self {
        let mut scene = Self::new(Start::Fresh);
        assert_eq!(scene.after(Event::InputsChanged), "AddFinalizer");
        assert!(scene.store.lock().evictions.is_reached(&"a".into()), "the member could leave without its copy");
        assert_eq!(scene.hub_accepts(), "+1-0");
        assert_eq!(scene.member_obeys(), "AskForTurn");
        assert_eq!(scene.after(Event::TurnGranted), "Report");
        assert_eq!(scene.hub_accepts(), "");
        assert!(scene.state.object.is_ready() && scene.state.plan.is_none());
        scene
    }

    fn deleted() -> Self {
        let mut scene = Self::ready();
        let deleted = scene.next_version(|object| {
            (object.metadata.deletion_timestamp, object.metadata.generation) = (Some("now".into()), 2);
            object.metadata.resource_version += "0";
        });
        scene.second *= 10;
        assert_eq!(scene.after(Event::Changed(deleted)), "+0-0 ReadDefinition");
        scene
    }
}

fn refusal(code: u16) -> WriteError {
    WriteError { code: Some(code), message: String::new() }
}

#[test]
fn the_finalizer_goes_only_after_the_copies_and_the_leftovers() {
    let mut scene = Scene::deleted();
    assert_eq!(scene.after(Event::DefinitionRead(Ok(false))), "+0-1");
    scene.leftovers.returned_statuses = true;
    assert_eq!(scene.member_obeys(), "");
    scene.leftovers = Leftovers::default();
    assert_eq!(scene.after(Event::InputsChanged), "RemoveFinalizer");
    assert_eq!(scene.hub_accepts(), "");
}

#[test]
fn a_list_that_is_only_behind_leaves_the_object_ready() {
    let mut scene = Scene::ready();
    let (current, behind) =
        (scene.state.object.clone(), scene.next_version(|it| it.metadata.resource_version = "2".into()));
    assert_eq!(scene.after(Event::Listed(behind)), "+0-0 Reread");
    assert_eq!(scene.after(Event::Written(Ok(current))), "+1-0");
    assert_eq!(scene.member_obeys(), "");
}

#[test]
fn a_tombstone_removes_its_copies_and_ends_without_a_write() {
    let mut scene = Scene::ready();
    let last = scene.next_version(|_| {});
    let tombstone = crate::tombstone::of(&last, &last, Some(Default::default())).unwrap();
    assert_eq!(scene.after(Event::Changed(tombstone.into())), "+0-0 ReadDefinition");
    assert_eq!(scene.after(Event::DefinitionRead(Ok(false))), "+0-1");
    assert_eq!(scene.after(Event::InputsChanged), "");
    assert_eq!(scene.member_obeys(), "End");
}

#[test]
fn an_object_that_a_restore_brings_back_needs_its_renderings_again() {
    for backup in [Scene::ready().state.object, Scene::deleted().state.object] {
        let mut scene = Scene::deleted();
        scene.leftovers.charts = true;
        scene.second *= 10;
        scene.after(Event::Changed(scene.next_version(|_| {})));
        scene.after(Event::DefinitionRead(Ok(false)));
        scene.member_obeys();
        assert!(scene.state.has_no_copies);
        scene.after(Event::Listed(backup));
        assert!(!scene.state.has_no_copies);
    }
}

#[test]
fn a_tombstone_waits_for_a_crd_that_it_may_not_read() {
    let mut scene = Scene::ready();
    let last = scene.next_version(|_| {});
    scene.after(Event::Changed(crate::tombstone::of(&last, &last, Some(Default::default())).unwrap().into()));
    assert_eq!(scene.after(Event::DefinitionRead(Err(refusal(403)))), "");
    assert_eq!(scene.after(Event::InputsChanged) + &scene.after(Event::InputsChanged), "ReadDefinition");
    assert_eq!(scene.after(Event::DefinitionRead(Ok(false))), "+0-1");
}

#[test]
fn an_object_that_a_read_shows_to_be_another_shards_is_left_alone() {
    for start in [Start::Rebuilt, Start::TakenOver] {
        let mut scene = Scene::new(start);
        assert_eq!(scene.after(Event::InputsChanged), "Reread");
        let mut moved = HubObject::clone(&Scene::ready().state.object);
        moved.metadata.labels = BTreeMap::from([(crate::shard::LABEL.into(), "other".into())]).into();
        assert_eq!(scene.after(Event::Written(Ok(moved.into()))), "");
    }
}

#[test]
fn an_edit_that_adds_a_dependency_waits_until_the_hub_is_listed() {
    let mut scene = Scene::ready();
    scene.store.lock().evictions.is_partial = true;
    let edited = scene.next_version(|object| {
        Arc::make_mut(object.spec.as_mut().unwrap()).depends_on = from_json(json!([{"name": "base"}]));
    });
    assert_eq!(scene.after(Event::Changed(edited)), "+0-0");
    scene.store.lock().evictions.is_partial = false;
    assert_eq!(scene.after(Event::InputsChanged), "+1-0");
}

#[test]
fn nothing_is_removed_unless_the_crd_is_known_to_stay() {
    for (answer, expected) in
        [(Ok(true), "RemoveFinalizer"), (Err(refusal(403)), "Halt"), (Err(refusal(500)), "ReadDefinition")]
    {
        let mut scene = Scene::deleted();
        let sent = scene.after(Event::DefinitionRead(answer)) + &scene.after(Event::InputsChanged);
        assert_eq!(sent, expected);
    }
}

#[test]
fn no_order_goes_out_while_its_intent_may_not_be_stored() {
    let mut scene = Scene::new(Start::Fresh);
    scene.after(Event::InputsChanged);
    assert_eq!(scene.after(Event::Written(Err(refusal(422)))), "");
    assert_eq!(scene.after(Event::InputsChanged), "AddFinalizer");
    assert_eq!(scene.hub_accepts(), "Status", "the second try leaves the annotation out");
    assert_eq!(scene.after(Event::Written(Err(refusal(504)))), "");
    assert_eq!(scene.after(Event::InputsChanged), "Reread");
    assert_eq!(scene.after(Event::Written(Ok(scene.state.object.clone()))), "Status");
    assert_eq!(scene.hub_accepts(), "+1-0");
}

#[test]
fn a_first_intent_that_is_taken_off_the_object_goes_into_the_status() {
    let mut scene = Scene::new(Start::Fresh);
    scene.after(Event::InputsChanged);
    assert_eq!(scene.hub_accepts(), "+1-0");
    let replaced = scene.next_version(|object| {
        let spec = json!({"placement": {"clusters": ["a"]}, "manifests": [config_map("y")]});
        (object.spec, object.status) = (Ok(Arc::new(from_json(spec))), Default::default());
    });
    assert_eq!(scene.after(Event::Changed(replaced)), "+0-0 Status");
    assert_eq!(scene.hub_accepts(), "+1-1");
}

#[test]
fn an_edit_to_a_restored_hub_is_not_taken_for_an_echo() {
    let mut scene = Scene::ready();
    let version = |scene: &Scene, version: &str| scene.next_version(|it| it.metadata.resource_version = version.into());
    let (restored, edited) = (version(&scene, "2"), version(&scene, "3"));
    assert_eq!(scene.after(Event::Listed(restored.clone())), "+0-0 Reread");
    scene.after(Event::Changed(edited));
    scene.after(Event::Written(Ok(restored)));
    assert_eq!(scene.state.object.metadata.resource_version, "3");
}

#[test]
fn a_rebuilt_actor_reads_its_object_before_anything_else() {
    let mut scene = Scene::new(Start::Rebuilt);
    assert_eq!(scene.after(Event::InputsChanged), "Reread");
    assert_eq!(scene.hub_accepts(), "AddFinalizer");
}

#[test]
fn ready_ends_while_changed_content_takes_long_to_plan() {
    for (content, expected) in [(Content::Same, ""), (Content::Changed, "AskForTurn")] {
        let mut scene = Scene::ready();
        scene.rendering = Some(content);
        assert_eq!(scene.after(Event::InputsChanged), "", "a quick plan costs no write");
        assert_eq!(scene.after(Event::InputsChanged), expected);
        if content == Content::Changed {
            assert_eq!(scene.after(Event::TurnGranted) + &scene.hub_accepts(), "Report");
        }
        assert_eq!(scene.state.object.is_ready(), content == Content::Same);
        scene.rendering = None;
        scene.after(Event::TurnGranted);
        scene.write.is_some().then(|| scene.hub_accepts());
        assert!(scene.state.object.is_ready());
    }
}

#[test]
fn a_report_outlasts_a_short_hold_of_its_order_and_not_a_long_one() {
    for (minutes_held, is_reported) in [(1, true), (2, false)] {
        let mut scene = Scene::ready();
        for _ in 0..2 {
            scene.rendering = Some(Content::Same);
            let edited = scene.next_version(|object| object.metadata.generation += 1);
            assert_eq!(scene.after(Event::Changed(edited)), "+0-0");
            (1..minutes_held).for_each(|_| _ = scene.after(Event::InputsChanged));
            scene.rendering = None;
            assert!(scene.after(Event::InputsChanged).starts_with("+1-0"));
            assert_eq!(matches!(scene.state.progress()["a"], Progress::Reported(_)), is_reported);
        }
    }
}

#[test]
fn an_actor_that_outlasts_its_object_does_not_keep_a_member_from_leaving() {
    let mut scene = Scene::ready();
    scene.store.lock().remove(&scene.state.object.id);
    scene.after(Event::InputsChanged);
    assert!(!scene.store.lock().evictions.is_reached(&"a".into()));
}

#[test]
fn a_failed_status_write_is_made_again_only_from_a_fresh_read() {
    for (name, expected) in [("x", "AskForTurn"), ("y", "+0-0 Status")] {
        let mut scene = Scene::new(Start::Fresh);
        scene.after(Event::InputsChanged);
        scene.hub_accepts();
        scene.member_obeys();
        assert_eq!(scene.after(Event::TurnGranted), "Report");
        assert_eq!(scene.after(Event::Written(Err(WriteError { code: None, message: String::new() }))), "");
        assert_eq!(scene.after(Event::InputsChanged), "Reread");
        let same_version = HubObject { spec: listing(name).spec, ..HubObject::clone(&scene.state.object) };
        assert_eq!(scene.after(Event::Written(Ok(same_version.into()))), expected);
    }
}
