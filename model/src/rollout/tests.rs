use k8s_openapi::jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::Rollout,
    fleet::Facts,
    testing::{from_json, seeded},
};

/// A fleet in which each cluster's health is that of the revision that it was given.
struct World {
    spec: Rollout,
    target: String,
    approvals: Vec<String>,
    members: BTreeMap<String, (&'static str, Health)>,
    windows: BTreeMap<&'static str, Value>,
    stored: Option<RolloutStatus>,
    second: i64,
}

impl World {
    /// With the revision "good" everywhere.
    fn new(spec: Value, stages: &[&'static str]) -> Self {
        let members =
            stages.iter().zip('a'..).map(|(stage, name)| (name.into(), (*stage, Health::Available))).collect();
        let mut world = Self {
            spec: from_json(spec),
            target: "good".into(),
            approvals: Vec::new(),
            members,
            windows: BTreeMap::new(),
            stored: None,
            second: 0,
        };
        world.settle();
        world
    }

    fn rules(&self) -> Rules {
        let facts = |(name, (stage, _)): (&String, &(&str, _))| Facts {
            name: name.as_str().into(),
            labels: from_json(json!({"stage": stage})),
            windows: self.windows.get(name.as_str()).cloned().map(from_json).unwrap_or_default(),
            ..Facts::default()
        };
        let facts: Vec<_> = self.members.iter().map(facts).collect();
        Rules::new((&crate::testing::web(), &self.spec), &self.target, &self.approvals, &Vec::from_iter(&facts))
            .unwrap()
    }

    fn given(&self, name: &str) -> Option<String> {
        Some(self.stored.as_ref()?.assignments().get(&ClusterName::from(name))?.to_string())
    }

    /// Returns the clusters that were given something new, with how they were before.
    fn step(&mut self) -> Vec<(String, Option<String>, Health)> {
        let cluster = |(name, (_, health)): (&String, &(_, Health))| Cluster {
            name: name.as_str().into(),
            health: health.clone(),
            is_reached: self.given(name).is_some(),
            applied: None,
            workloads: BTreeMap::new(),
        };
        let clusters: Vec<_> = self.members.iter().map(cluster).collect();
        let before: Vec<_> =
            self.members.iter().map(|(name, (_, health))| (name.clone(), self.given(name), health.clone())).collect();
        let (next, _) =
            advance(&self.rules(), self.stored.as_ref(), &clusters, Timestamp::from_second(self.second).unwrap());
        // Through the hub's form, so that every step is a restart.
        self.stored = Some(from_json(json!(next)));
        let moved: Vec<_> = before.into_iter().filter(|(name, given, _)| self.given(name) != *given).collect();
        for (name, ..) in moved.iter().filter(|(.., health)| *health != Health::Away) {
            self.set(name, Health::Progressing("starting".into()));
        }
        moved
    }

    fn set(&mut self, name: &str, health: Health) {
        self.members.get_mut(name).into_iter().for_each(|member| member.1 = health.clone());
    }

    fn state(&self) -> &RolloutStatus {
        self.stored.as_ref().unwrap()
    }

    /// Heals everything and approves everything, until nothing is left to do.
    fn settle(&mut self) {
        for _ in 0..60 {
            self.members.values_mut().for_each(|member| member.1 = Health::Available);
            self.second += 30;
            self.step();
            self.approvals.extend(self.state().awaits.clone());
        }
    }

    fn letters(&mut self) -> String {
        self.step().into_iter().map(|(name, ..)| name).collect()
    }
}

fn staged(on_failure: &str) -> Value {
    let stage = |name, more: Value| {
        let mut stage = json!({"name": name, "selector": {"matchLabels": {"stage": name}}});
        json_patch::merge(&mut stage, &more);
        stage
    };
    json!({"maxUnavailable": 2, "timeout": "100s", "onFailure": on_failure, "stages": [stage("canary", json!({"soak": "60s"})), stage("prod", json!({"approval": true}))]})
}

#[test]
fn a_batch_starts_only_in_the_windows_of_its_stage_and_its_member_and_a_rollback_at_any_time() {
    let hourly = |minute: u8, deny| json!([{"schedule": format!("{minute} * * * *"), "duration": "10m", "deny": deny}]);
    let stage = json!({"name": "all", "maxUnavailable": "50%", "windows": hourly(0, false)});
    let mut world = World::new(json!({"maxUnavailable": 1, "onFailure": "Rollback", "stages": [stage]}), &["all"; 4]);
    let at = |world: &mut World, minute: i64| {
        world.second = minute * 60;
        world.members.values_mut().for_each(|member| member.1 = Health::Available);
        (world.letters(), world.state().opens_at.as_ref().map(|time| time.0.as_second() / 60))
    };
    (world.target, world.windows) = ("new".into(), [("a", hourly(55, true))].into());
    assert_eq!(at(&mut world, 59), (String::new(), Some(60)));
    assert_eq!(world.state().blocker().unwrap().reason, Reason::AwaitingWindow);
    assert_eq!(at(&mut world, 60), ("bc".into(), None));
    assert_eq!(at(&mut world, 70), (String::new(), Some(120)));
    world.set("b", Health::Failed("broken".into()));
    assert_eq!(world.letters(), "bc");

    world.target = "fixed".into();
    assert_eq!(at(&mut world, 80).0, "");
    world.approvals.push("window.all@fixed".into());
    assert_eq!([81, 82, 83].map(|minute| at(&mut world, minute).0), ["ab", "cd", ""]);
    (world.target, world.spec.pin) = ("good".into(), Some("good".into()));
    assert_eq!(at(&mut world, 84).0, "ab");

    (world.target, world.spec.pin) = ("next".into(), None);
    world.windows = [("d", json!([{"schedule": "soon", "duration": "1h"}]))].into();
    assert_eq!([120, 121, 122].map(|minute| at(&mut world, minute).0), ["ab", "c", ""]);
    assert!(world.state().message.contains("MemberCluster d has a mistake: spec.windows[0].schedule"));
    assert_eq!(world.state().blocker().unwrap().reason, Reason::InvalidSpec);
}

#[test]
fn a_frozen_member_that_has_missed_a_revision_does_not_get_it_by_a_rollback() {
    let mut world = World::new(json!({"maxUnavailable": 1, "onFailure": "Rollback"}), &["all"; 2]);
    world.windows = [("b", json!([{"schedule": "0 0 * * *", "duration": "20h", "deny": true}]))].into();
    world.set("b", Health::Away);
    for (target, pin, health) in [
        ("missed", None, Health::Available),
        ("bad", None, Health::Failed("broken".into())),
        ("missed", None, Health::Available),
        ("missed", Some("missed".into()), Health::Available),
    ] {
        (world.target, world.spec.pin) = (target.into(), pin);
        world.letters();
        world.set("a", health);
        world.letters();
        world.letters();
        assert_eq!([world.given("a"), world.given("b")], [Some("missed".into()), Some("good".into())], "{target}");
        world.set("a", Health::Available);
        world.set("b", Health::Available);
    }
}

#[test]
fn a_soak_starts_over_when_health_dips_and_an_approval_is_for_one_revision() {
    let mut world = World::new(staged("Halt"), &["canary", "prod", "prod", "prod", "none"]);
    world.target = "new".into();
    assert_eq!(world.letters(), "a");
    for (seconds, health, phase) in [
        (1, Health::Available, Phase::Soaking),
        (59, Health::Progressing("dip".into()), Phase::Progressing),
        (1, Health::Available, Phase::Soaking),
        (59, Health::Available, Phase::Soaking),
        (1, Health::Available, Phase::AwaitingApproval),
    ] {
        world.second += seconds;
        world.set("a", health);
        assert_eq!((world.letters(), world.state().phase), (String::new(), phase));
    }
    world.approvals.push("prod@new".into());
    assert_eq!([world.letters(), world.letters()], ["bc", ""]);
    ["b", "c"].iter().for_each(|name| world.set(name, Health::Available));
    assert_eq!(world.letters(), "d");
    world.target = "good".into();
    assert_eq!(world.letters(), "abcd", "a return to the last good revision skips the gates");
}

#[test]
fn a_timeout_rolls_back_once_and_an_absent_canary_is_no_pass() {
    let mut world = World::new(staged("Rollback"), &["canary", "prod"]);
    world.target = "bad".into();
    world.set("a", Health::Away);
    world.second += 1000;
    assert_eq!((world.letters(), world.state().message.contains("a cannot be reached")), (String::new(), true));
    world.set("a", Health::Available);
    assert_eq!([world.letters(), world.letters()], ["a", ""]);
    world.second += 100;
    assert_eq!(
        (world.letters(), world.given("a"), world.state().phase),
        ("a".into(), Some("good".into()), Phase::RolledBack)
    );
    world.set("a", Health::Available);
    world.second += 1000;
    assert_eq!(world.letters(), "");
}

#[test]
fn history_keeps_the_last_ten_and_what_is_in_use() {
    let mut world = World::new(staged("Halt"), &["canary", "prod"]);
    for n in 0..15 {
        world.target = n.to_string();
        world.step();
    }
    assert_eq!(
        crate::failure::name_some(world.state().history.iter().map(|entry| &entry.revision), 2),
        "good, 5 and 9 more"
    );
}

#[derive(Clone, Debug)]
enum Happening {
    Edit(u8),
    Health(String, Health),
    Join(String, &'static str),
    Leave(String),
    Wait(i64),
    Approve,
    Heal,
}

fn any_happening() -> impl Strategy<Value = Happening> {
    let health = prop::sample::select(vec![
        Health::Available,
        Health::Away,
        Health::Failed("x".into()),
        Health::Progressing("x".into()),
    ]);
    prop_oneof![
        1 => (0..4_u8).prop_map(Happening::Edit),
        2 => ("[a-h]", health).prop_map(|(name, health)| Happening::Health(name, health)),
        1 => ("[c-h]", prop::sample::select(vec!["canary", "prod", "none"])).prop_map(|(name, stage)| Happening::Join(name, stage)),
        1 => "[c-h]".prop_map(Happening::Leave),
        3 => (1..90_i64).prop_map(Happening::Wait),
        2 => Just(Happening::Approve),
        5 => Just(Happening::Heal),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_budget_and_the_order_hold_and_every_rollout_ends(history in prop::collection::vec(any_happening(), 0..80), on_failure in "Halt|Rollback") {
        let mut world = World::new(staged(&on_failure), &["canary", "prod", "prod", "prod", "prod", "none"]);
        // The revisions that have been seen Available on a canary, by this test's own account.
        let mut proven = BTreeSet::from(["good".to_owned()]);
        for happening in history {
            match happening {
                Happening::Edit(n) => world.target = if n == 0 { "good".into() } else { n.to_string() },
                Happening::Health(name, health) => world.set(&name, health),
                Happening::Join(name, stage) => world.members.entry(name).or_insert((stage, Health::Available)).0 = stage,
                Happening::Leave(name) => _ = world.members.remove(&name),
                Happening::Wait(seconds) => world.second += seconds,
                Happening::Approve => world.approvals.extend(world.state().awaits.clone()),
                Happening::Heal => world.members.values_mut().filter(|member| member.1 != Health::Away).for_each(|member| member.1 = Health::Available),
            }
            let canaries = world.members.iter().filter(|(_, member)| **member == ("canary", Health::Available));
            proven.extend(canaries.filter_map(|(name, _)| world.given(name)));
            let is_down = |(name, (_, health)): (&String, &(_, Health))| {
                !matches!(health, Health::Available | Health::Away) && world.given(name) == Some(world.target.clone())
            };
            let (already_down, last_good) = (world.members.iter().filter(|&member| is_down(member)).count(), world.state().last_good.clone());

            let moved = world.step();
            let gated: Vec<_> = moved.iter().filter(|(name, ..)| world.given(name) != last_good).collect();
            let taken_down = gated.iter().filter(|(_, before, health)| before.is_some() && *health == Health::Available).count();
            prop_assert!(taken_down == 0 || taken_down + already_down <= 2, "{moved:?}");
            for (name, _, health) in gated {
                let (stage, given) = (world.members[name].0, world.given(name).unwrap());
                prop_assert!(*health != Health::Away);
                prop_assert!(stage == "canary" || (proven.contains(&given) && world.approvals.contains(&format!("prod@{given}"))), "{name} got {given}");
            }
        }
        world.settle();
        prop_assert_eq!((world.state().phase, Vec::from_iter(world.state().assigned.keys())), (Phase::Complete, vec![&world.target]));
    }
}

#[test]
fn a_stage_has_to_run_each_changed_workload_that_it_is_given() {
    let [web, agent] = ["web", "agent"].map(|name| ResourceId::new("apps", "Deployment", None, name));
    let both = BTreeSet::from([web.clone(), agent.clone()]);
    let (each, any) = (WorkloadsToTest::EachOf(both.clone()), WorkloadsToTest::AnyOf(both));
    for (of_web, of_agent, passes) in [
        (Some(Pods::Some), Some(Pods::Some), [true, true]),
        (Some(Pods::None), Some(Pods::Some), [false, true]),
        (None, Some(Pods::Some), [true, true]),
        (None, Some(Pods::None), [false, false]),
        (None, None, [false, false]),
    ] {
        let given =
            [(web.clone(), of_web), (agent.clone(), of_agent)].into_iter().filter_map(|(id, pods)| Some((id, pods?)));
        let cluster = Cluster {
            name: "a".into(),
            health: Health::Available,
            is_reached: true,
            applied: None,
            workloads: given.collect(),
        };
        assert_eq!([&each, &any].map(|rule| rule.untested(&[&cluster]).is_none()), passes, "{cluster:?}");
    }
}
