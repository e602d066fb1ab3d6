use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    conditions::find,
    config,
    fleet::Contact,
    identity::ResourceId,
    plan::{Life, Planner, Situation},
    testing::{LOST, any_fleet, config_map, fleet, from_json, member, seeded, web},
};

/// The seconds between two writes.
const PAST_THE_GRACE: i64 = 11;

/// One object on a hub, and the last report from each cluster.
struct Scene {
    spec: Value,
    generation: i64,
    life: Life,
    fleet: Fleet,
    stored: FederatedStatus,
    reports: BTreeMap<ClusterName, Report>,
    clock: i64,
}

impl Scene {
    fn new(placement: Value) -> Self {
        let spec = json!({"manifests": [config_map("x")], "placement": placement});
        Self {
            spec,
            generation: 1,
            life: Life::Living,
            fleet: fleet(),
            stored: FederatedStatus::default(),
            reports: BTreeMap::new(),
            clock: 0,
        }
    }

    fn converged() -> Self {
        let mut scene = Self::new(json!({"all": true}));
        scene.write();
        scene.report_all(&Report::default());
        scene.write();
        scene
    }

    fn plan(&self) -> Plan {
        let situation =
            Situation { life: self.life, ..Situation::new(&self.fleet, &self.stored, Timestamp::UNIX_EPOCH) };
        Planner::new(&web(), from_json(self.spec.clone()), Ok(&Default::default())).plan(situation)
    }

    fn edit(&mut self, patch: Value) {
        json_patch::merge(&mut self.spec, &patch);
        self.generation += 1;
        self.reports.clear();
    }

    fn report_all(&mut self, report: &Report) {
        self.reports = self.fleet.keys().map(|name| (name.clone(), report.clone())).collect();
    }

    fn lose(&mut self, name: &str) {
        self.fleet.get_mut(name).unwrap().contact = LOST;
    }

    fn write(&mut self) -> Vec<Event> {
        self.clock += PAST_THE_GRACE;
        let progress = self.reports.iter().map(|(name, report)| (name.clone(), Progress::Reported(report))).collect();
        let now = Timestamp::from_second(self.clock).unwrap();
        let inputs = Inputs {
            generation: self.generation,
            plan: &self.plan(),
            fleet: &self.fleet,
            stored: &self.stored,
            progress: &progress,
            brake: Brake {
                settings: &config::Brake::default(),
                object: &web(),
                losses: &|_| brake::Losses::default(),
                is_counted: true,
            },
            now,
        };
        let assessment = assess(&inputs);
        self.stored = from_json(json!(assessment.status));
        assessment.events
    }

    fn verdict(&self, name: &str) -> String {
        let condition = find(&self.stored.conditions, name).unwrap();
        format!("{}/{}", condition.status, condition.reason)
    }

    fn is(&self, name: &str) -> bool {
        self.verdict(name).starts_with("True")
    }

    fn reached(&self) -> String {
        crate::failure::name_some(Intent::of(&self.stored).clusters, 9)
    }
}

fn id(name: &str) -> ResourceId {
    ResourceId::new("", "ConfigMap", Some("shop"), name)
}

fn failing(reason: Reason) -> Report {
    Report { failures: vec![Failure::of(&id("x"), reason, "because")], ..Report::default() }
}

fn gone(name: &str) -> Report {
    Report { gone: [id(name)].into(), ..Report::default() }
}

#[test]
fn each_cause_has_its_own_reason() {
    type Change = fn(&mut Scene);
    fn report(scene: &mut Scene, reason: Reason) {
        scene.reports.insert("b".into(), failing(reason));
    }
    let cases: [(Change, &str, &str); 13] = [
        (|_| {}, "True/Available", ""),
        (|s| s.edit(json!({"manifests": [config_map("y")]})), "Unknown/Pending", "Reconciling"),
        (|s| s.lose("b"), "Unknown/Unreachable", "Reconciling"),
        (|s| report(s, Reason::NotAvailable), "False/NotAvailable", "Reconciling"),
        (|s| report(s, Reason::KindNotServed), "False/KindNotServed", "Reconciling"),
        (|s| report(s, Reason::MemberError), "False/MemberError", "Reconciling"),
        (|s| report(s, Reason::RemovalPending), "False/RemovalPending", "Reconciling"),
        (|s| report(s, Reason::ApplyRejected), "False/ApplyRejected", "Stalled"),
        (|s| s.edit(json!({"placement": {"all": null, "clusters": []}})), "False/NoClusterSelected", "Stalled"),
        (|s| s.edit(json!({"placement": {"all": null, "clusters": ["a", "z"]}})), "False/ClusterNotFound", "Stalled"),
        (
            |s| s.edit(json!({"overrides": [{"merge": {"a": "${cluster.labels.env}"}}]})),
            "False/OverrideFailed",
            "Stalled",
        ),
        (|s| s.edit(json!({"placement": {"all": null}})), "False/InvalidSpec", "Stalled"),
        (|s| s.edit(json!({"suspend": true})), "False/Suspended", ""),
    ];
    for (change, ready, also_true) in cases {
        let mut scene = Scene::converged();
        change(&mut scene);
        let events = scene.write();
        assert_eq!(scene.verdict("Ready"), ready);
        assert_eq!(
            (scene.is("Reconciling"), scene.is("Stalled")),
            (also_true == "Reconciling", also_true == "Stalled"),
            "{ready}"
        );
        assert_eq!(events.len(), usize::from(also_true == "Stalled" || ready == "False/MemberError"), "{ready}");
        scene.clock -= PAST_THE_GRACE;
        assert_eq!(scene.write(), [], "{ready} was told twice");
    }
}

#[test]
fn applied_is_not_available() {
    let mut scene = Scene::converged();
    scene.reports.insert("b".into(), failing(Reason::NotAvailable));
    scene.write();
    assert_eq!(
        (scene.verdict("Applied"), scene.verdict("Available")),
        ("True/Applied".into(), "False/NotAvailable".into())
    );
    assert_eq!(
        scene.stored.summary,
        Some(Summary { selected: 3, applied: 3, available: 2, failed: 0, unreachable: 0 })
    );
}

#[test]
fn a_member_that_was_never_reached_does_not_hold_up_deletion() {
    let mut scene = Scene::new(json!({"all": true}));
    scene.lose("b");
    scene.write();
    assert_eq!(scene.reached(), "a, c");
    scene.life = Life::Deleting;
    scene.reports = [("a".into(), gone("x")), ("c".into(), gone("x"))].into();
    scene.write();
    assert_eq!(Intent::of(&scene.stored), Intent::default());
}

#[test]
fn an_unreachable_member_keeps_its_inventory_until_it_is_abandoned() {
    let orphan: fn(&mut Scene) = |scene| scene.edit(json!({"deletion": {"policy": "Orphan"}}));
    for abandon in [orphan, |scene| drop(scene.fleet.remove("b"))] {
        let mut scene = Scene::converged();
        scene.lose("b");
        scene.life = Life::Deleting;
        scene.reports = [("a".into(), gone("x")), ("c".into(), gone("x"))].into();
        scene.write();
        assert_eq!((scene.reached(), &scene.stored.inventory), ("b".into(), &vec![id("x")]));
        abandon(&mut scene);
        let events = scene.write();
        assert_eq!(Intent::of(&scene.stored), Intent::default());
        assert!(events[0].reason == "Abandoned" && events[0].message.contains("ConfigMap shop/x"), "{events:?}");
    }
}

#[test]
fn a_render_error_leaves_its_cluster_alone_and_its_inventory_whole() {
    let mut scene = Scene::converged();
    scene.edit(json!({"manifests": [config_map("y")], "overrides": [{"merge": {"a": "${cluster.labels.env}"}}]}));
    scene.write();
    assert_eq!(
        scene.plan().order(
            &scene.fleet["c"].facts,
            &Intent::of(&scene.stored),
            &scene.stored,
            &config::Brake::default()
        ),
        None
    );
    scene.reports = [("a".into(), gone("x")), ("b".into(), gone("x"))].into();
    scene.write();
    assert_eq!(scene.stored.inventory, [id("x"), id("y")]);
}

#[test]
fn failures_are_grouped_and_capped() {
    let mut scene = Scene::new(json!({"all": true}));
    scene.fleet = (0..1000).map(|n| member(&format!("cluster-{n}"), None, Contact::Ready)).collect();
    scene.write();
    let failures =
        (0..300).map(|n| Failure::of(&id(&n.to_string()), Reason::ApplyRejected, "e".repeat(4096))).collect();
    scene.report_all(&Report { failures, ..Report::default() });
    assert_eq!(scene.write().len(), 5);
    let group = &scene.stored.failed[0];
    assert_eq!(
        (scene.stored.failed.len(), scene.stored.more_failed, group.clusters.len(), group.more_clusters),
        (20, 280, 20, 980)
    );
    assert!(json!(scene.stored).to_string().len() < 200_000);

    let before = scene.stored.clone();
    scene.reports.clear();
    scene.write();
    assert_eq!(scene.stored, before, "a restart changed a capped status");
}

fn any_spec() -> impl Strategy<Value = Value> {
    let placement = prop_oneof![
        Just(json!({"all": true})),
        Just(json!({"selector": {"matchLabels": {"env": "prod"}}})),
        prop::collection::vec("[a-e]", 0..3).prop_map(|names| json!({"clusters": names})),
    ];
    let rule = prop_oneof![
        Just(json!({"clusters": ["a"], "omit": true})),
        Just(json!({"selector": {"matchLabels": {"env": "test"}}, "target": {"name": "x"}, "omit": true})),
        Just(json!({"merge": {"data": {"a": "${cluster.labels.env}"}}})),
    ];
    (
        prop::collection::btree_set("[x-z]", 0..3),
        placement,
        prop::collection::vec(rule, 0..2),
        prop::bool::weighted(0.1),
    )
        .prop_map(|(names, placement, overrides, suspend)| {
            let manifests: Vec<_> = names.iter().map(|name| config_map(name)).collect();
            json!({"manifests": manifests, "placement": placement, "overrides": overrides, "suspend": suspend})
        })
}

type Copies = BTreeSet<(ClusterName, ResourceId)>;

/// Carries out the orders on the members that are up, except that `refusing` rejects everything.
fn obey(scene: &mut Scene, copies: &mut Copies, refusing: &str) {
    let (plan, intent) = (scene.plan(), Intent::of(&scene.stored));
    scene.reports.clear();
    for (name, member) in scene.fleet.iter().filter(|(_, member)| member.contact == Contact::Ready) {
        let Some(order) = plan
            .order(&member.facts, &intent, &scene.stored, &config::Brake::default())
            .filter(|order| !order.is_empty())
        else {
            continue;
        };
        let mut report = failing(Reason::ApplyRejected);
        if name.as_str() != refusing {
            copies.extend(order.apply.iter().map(|resource| (name.clone(), resource.id.clone())));
            report = Report { gone: order.remove.into_iter().map(|(id, _)| id).collect(), ..Report::default() };
            copies.retain(|(cluster, id)| cluster != name || !report.gone.contains(id));
        }
        scene.reports.insert(name.clone(), report);
    }
}

fn assert_recorded(scene: &Scene, copies: &Copies) {
    let intent = Intent::of(&scene.stored);
    for (cluster, id) in copies {
        assert!(intent.clusters.contains(cluster) && intent.resources.contains(id), "{id} leaked on {cluster}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn over_any_history_nothing_leaks_and_ready_is_true(history in prop::collection::vec((any_spec(), any_fleet(), "[a-j]"), 1..6)) {
        let mut scene = Scene::new(json!({"all": true}));
        let mut copies = Copies::new();
        for (spec, fleet, refusing) in history {
            copies.retain(|(cluster, _)| fleet.contains_key(cluster));
            (scene.spec, scene.fleet) = (spec, fleet);
            scene.generation += 1;
            for _ in 0..4 {
                obey(&mut scene, &mut copies, &refusing);
                assert_recorded(&scene, &copies);
                scene.write();
                assert_recorded(&scene, &copies);
            }

            let plan = scene.plan();
            let wanted = plan.selected.iter().flat_map(|(name, rendered)| rendered.iter().flat_map(|all| all.iter()).map(|one| (name.clone(), one.id.clone())));
            if scene.is("Ready") {
                prop_assert_eq!(&copies, &wanted.collect());
                prop_assert!(!plan.selected.is_empty() && plan.selected.keys().all(|name| scene.fleet[name].contact == Contact::Ready));
            }
            prop_assert!(["Ready", "Reconciling", "Stalled"].iter().filter(|name| scene.is(name)).count() <= 1);
            prop_assert!(scene.stored.conditions.iter().all(|condition| condition.observed_generation == Some(scene.generation)));

            // Neither time nor a restart, which forgets reports and probes, changes the status.
            let settled = scene.stored.clone();
            prop_assert_eq!(scene.write(), []);
            prop_assert_eq!(&scene.stored, &settled);
            scene.reports.clear();
            scene.fleet.values_mut().for_each(|member| member.contact = Contact::NotProbed);
            scene.write();
            prop_assert_eq!(&scene.stored, &settled);
        }

        scene.fleet.values_mut().for_each(|member| member.contact = Contact::Ready);
        scene.edit(json!({"suspend": false}));
        scene.life = Life::Deleting;
        obey(&mut scene, &mut copies, "");
        scene.write();
        prop_assert_eq!((copies, Intent::of(&scene.stored)), Default::default());
    }
}
