//! Plans one object again and again, with a status that follows each plan.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::{
    capacity::{Capacities, Source},
    fleet::{Contact, Fleet},
    identity::{Incarnation, ObjectId, ObjectKind},
    testing::{LOST, fleet, from_json, node, pod, web},
};

struct Rig {
    id: ObjectId,
    placement: Value,
    replicas: i64,
    fleet: Fleet,
    stored: FederatedStatus,
    capacities: Capacities,
    dependencies: PlacedDependencies,
    found: FoundCopies,
    /// The letters of the clusters that do not become Available.
    unwell: &'static str,
    second: i64,
    shortfall: Option<Reason>,
}

impl Rig {
    /// Clusters a, b and c have one node each, with so many CPUs.
    fn new(mut placement: Value, replicas: i64, cpus: [i64; 3]) -> Self {
        placement["all"] = true.into();
        let (stored, capacities, dependencies, found, unwell, second, shortfall) = Default::default();
        let (id, fleet) = (web(), fleet());
        let mut rig =
            Self { id, placement, replicas, fleet, stored, capacities, dependencies, found, unwell, second, shortfall };
        let all = rig.fleet.keys().map(|name| (name.clone(), Vec::new())).collect();
        rig.capacities.record(&web(), Incarnation(0), &all, Timestamp::UNIX_EPOCH);
        for (name, cpus) in ["a", "b", "c"].into_iter().zip(cpus) {
            Source::ALL.into_iter().for_each(|source| rig.list(name, source, []));
            rig.list(name, Source::Nodes, [node("n", cpus)]);
        }
        rig
    }

    fn list(&mut self, cluster: &str, source: Source, items: impl IntoIterator<Item = Value>) {
        let items = items.into_iter().map(|item| source.decode(&item.to_string()).unwrap());
        self.capacities.listed(&cluster.into(), source, items.collect());
    }

    fn set_contact(&mut self, cluster: &str, contact: Contact) {
        self.fleet.get_mut(cluster).unwrap().contact = contact;
    }

    fn drain(&mut self, cluster: &str) {
        let facts = Arc::make_mut(&mut self.fleet.get_mut(cluster).unwrap().facts);
        facts.taints = from_json(json!([{"key": "drained", "effect": "NoExecute"}]));
    }

    fn plan(&mut self) {
        let pods = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": "1"}}}]}});
        let manifest = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": self.id.name}, "spec": {"replicas": self.replicas, "template": pods}});
        let spec = from_json(json!({"placement": self.placement, "manifests": [manifest]}));
        let situation = Situation {
            capacities: Some(&self.capacities),
            dependencies: &self.dependencies,
            found: Some(&self.found),
            ..Situation::new(&self.fleet, &self.stored, Timestamp::from_second(self.second).unwrap())
        };
        let plan = Planner::staged(&self.id, spec, Ok(&Default::default()), Vec::new()).plan(situation);
        assert_eq!(plan.halt, None);
        self.capacities.record(&self.id, Incarnation(0), &plan.demand, situation.now);
        let entry = |name: &ClusterName| {
            let is_well = matches!(plan.aim(name), Aim::Deliver(_)) && !self.unwell.contains(name.as_str());
            ClusterStatus {
                state: if is_well { ClusterState::Available } else { ClusterState::Pending },
                revision: plan.revision.clone().map(Into::into),
                picked: plan.is_picked(name),
                replicas: plan.replicas.get(name).copied(),
                ..ClusterStatus::reached(name.clone())
            }
        };
        self.stored.clusters = self.fleet.keys().filter(|name| plan.aim(name) != Aim::Evacuate).map(entry).collect();
        (self.stored.scheduling, self.shortfall) = (plan.scheduling, plan.shortfall.map(|it| it.reason));
    }

    /// Such as "a4 b2 c": each cluster that has the object, with its replicas unless it is only waiting to be evicted.
    fn settle(&mut self) -> String {
        (0..8).for_each(|_| self.plan());
        let before = self.stored.clone();
        self.plan();
        assert_eq!(self.stored, before, "it does not come to rest");
        let show =
            |it: &ClusterStatus| format!("{}{}", it.name, it.replicas.map(|n| n.to_string()).unwrap_or_default());
        Vec::from_iter(self.stored.clusters.iter().map(show)).join(" ")
    }
}

fn by_capacity() -> Value {
    json!({"byCapacity": {}, "divideReplicas": [{}]})
}

#[test]
fn shares_follow_the_room_and_then_stay_until_a_rebalance() {
    let mut rig = Rig::new(by_capacity(), 12, [30, 20, 10]);
    assert_eq!(rig.settle(), "a6 b4 c2");
    rig.list("a", Source::Nodes, [node("n", 6)]);
    rig.list("c", Source::Nodes, [node("n", 46)]);
    rig.set_contact("b", LOST);
    assert_eq!(rig.settle(), "a6 b4 c2");
    rig.placement["rebalance"] = "once".into();
    assert_eq!(rig.settle(), "a1 b4 c7");
    rig.set_contact("b", Contact::Ready);
    rig.placement["rebalance"] = Value::Null;
    assert_eq!(rig.settle(), "a1 b4 c7");
    rig.replicas = 100;
    assert_eq!((&*rig.settle(), rig.shortfall), ("a6 b20 c46", Some(Reason::InsufficientCapacity)));
}

#[test]
fn objects_that_are_placed_together_do_not_count_on_the_same_room() {
    let mut rig = Rig::new(json!({"byCapacity": {}, "pick": {"count": 1}}), 8, [10, 9, 7]);
    let mut place = |name| {
        (rig.id, rig.stored) = (ObjectId::new(ObjectKind::Namespaced, Some("shop"), name), Default::default());
        rig.unwell = "abc";
        (rig.settle(), rig.shortfall)
    };
    let expected = [("a".into(), None), ("b".into(), None), (String::new(), Some(Reason::InsufficientCapacity))];
    assert_eq!(["web", "second", "third"].map(&mut place), expected);
}

#[test]
fn a_drained_cluster_keeps_its_copies_until_there_is_room_and_the_growth_runs() {
    let mut rig = Rig::new(by_capacity(), 30, [10; 3]);
    rig.settle();
    rig.drain("a");
    assert_eq!((&*rig.settle(), rig.shortfall), ("a b10 c10", Some(Reason::InsufficientCapacity)));
    rig.list("b", Source::Nodes, [node("n", 20)]);
    rig.unwell = "b";
    assert_eq!(rig.settle(), "a b20 c10");
    rig.unwell = "";
    assert_eq!(rig.settle(), "b20 c10");
}

#[test]
fn unschedulable_replicas_move_after_their_wait_and_are_not_passed_back() {
    let mut rig = Rig::new(by_capacity(), 8, [20, 20, 0]);
    assert_eq!(rig.settle(), "a4 b4 c0");
    rig.list("a", Source::Pods, (0..4).map(|n| pod("web", n, (n < 1).then_some("n"))));
    (rig.unwell, rig.second) = ("a", 120);
    assert_eq!(rig.settle(), "a4 b4 c0");
    rig.second = 121;
    assert_eq!(rig.settle(), "a1 b7 c0");
    rig.list("a", Source::Pods, [pod("web", 0, Some("n"))]);
    rig.list("b", Source::Pods, (0..7).map(|n| pod("web", n, (n < 5).then_some("n"))));
    rig.unwell = "b";
    assert_eq!((&*rig.settle(), rig.shortfall), ("a1 b7 c0", Some(Reason::InsufficientCapacity)));
}

#[test]
fn a_pick_whose_pods_find_no_place_moves_if_another_cluster_has_room() {
    let mut rig = Rig::new(json!({"byCapacity": {}, "pick": {"count": 1}}), 2, [9, 1, 1]);
    assert_eq!(rig.settle(), "a");
    rig.list("a", Source::Pods, [pod("web", 0, None), pod("web", 1, None)]);
    (rig.unwell, rig.second) = ("a", 200);
    assert_eq!(rig.settle(), "a");
    rig.list("c", Source::Nodes, [node("n", 2)]);
    assert_eq!(rig.settle(), "c");
    rig.list("a", Source::Pods, []);
    rig.unwell = "";
    rig.drain("c");
    assert_eq!(rig.settle(), "a", "a cluster that was passed over still takes what has to leave another");
}

#[test]
fn a_member_without_a_share_holds_up_no_eviction() {
    let mut rig = Rig::new(by_capacity(), 4, [9, 9, 0]);
    rig.settle();
    rig.set_contact("c", LOST);
    rig.drain("a");
    assert_eq!(rig.settle(), "b4 c0");
}

#[test]
fn a_dead_members_share_goes_to_the_living_and_comes_back_on_request() {
    for mut placement in [json!({"divideReplicas": [{}]}), by_capacity()] {
        placement["failover"] = json!({"after": "1m"});
        let mut rig = Rig::new(placement, 6, [9; 3]);
        rig.settle();
        ["a", "b"].into_iter().for_each(|name| rig.set_contact(name, LOST));
        rig.second = 60;
        assert_eq!(rig.settle(), "a2 b2 c2", "the hub may be cut off");
        rig.set_contact("b", Contact::Ready);
        assert_eq!(rig.settle(), "a0 b3 c3");
        for contact in [Contact::NotProbed, Contact::Ready] {
            rig.set_contact("a", contact);
            assert_eq!(rig.settle(), "a0 b3 c3");
        }
        (rig.placement["rebalance"], rig.unwell) = ("once".into(), "a");
        assert_eq!(rig.settle(), "a2 b3 c3");
        rig.unwell = "";
        assert_eq!(rig.settle(), "a2 b2 c2");
    }
}

#[test]
fn a_pick_goes_where_its_dependencies_are_and_a_rebalance_makes_it_afresh() {
    let prefer = json!([{"weight": 1, "selector": {"matchLabels": {"env": "prod"}}}]);
    let mut rig = Rig::new(json!({"pick": {"count": 1, "prefer": prefer}}), 1, [0; 3]);
    let placed_on = |names: &[&str]| vec![(web(), names.iter().map(|name| (*name).into()).collect())];
    rig.dependencies = placed_on(&["c"]);
    assert_eq!(rig.settle(), "c");
    rig.dependencies = placed_on(&["b"]);
    assert_eq!(rig.settle(), "b");
    rig.dependencies = placed_on(&["a", "b"]);
    assert_eq!(rig.settle(), "b");
    rig.placement["rebalance"] = "once".into();
    assert_eq!(rig.settle(), "a");
}

#[test]
fn what_the_copies_run_stands_in_for_a_status_that_is_lost() {
    let id = ResourceId::new("apps", "Deployment", Some("shop"), "web");
    let failover = json!({"failover": {"after": "1m"}, "divideReplicas": [{}]});
    let mut picking = by_capacity();
    (picking["pick"], picking["rebalance"]) = (json!({"count": 2}), "long ago".into());
    for (placement, found, expected) in [
        (by_capacity(), vec![("a", 0), ("b", 1), ("c", 5)], "a0 b1 c5"),
        (failover, vec![("a", 0), ("b", 3), ("c", 3)], "a0 b3 c3"),
        (picking, vec![("b", 1), ("c", 5)], "b1 c5"),
    ] {
        let mut rig = Rig::new(placement, 6, [90, 9, 9]);
        rig.found = found.into_iter().map(|(name, count)| (name.into(), [(id.clone(), Some(count))].into())).collect();
        assert_eq!(rig.settle(), expected);
    }
}
