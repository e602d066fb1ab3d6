//! The fault campaign: random edits under random faults, and then a comparison with a model.
//!
//! A seed fixes the edits and the faults. Which request each fault meets still depends on timing.

mod checks;
mod intent;
mod model;
mod traps;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    path::PathBuf,
    sync::MutexGuard,
    time::Duration,
};

use fastrand::Rng;
use futures::FutureExt;
use kube::Api;

use crate::{kubefed, support::*};
use model::{Edit, MEMBERS, Model, OBJECTS, hub_stub, pick, stub};
use traps::{Scene, Trap, Traps};

const STEPS: usize = 24;
const SERVERS: [&str; 4] = ["hub", "a", "b", "c"];
const SETTINGS: &str = r#"
hub = {timeout = "3s", watch_timeout = "5s"}
members = {timeout = "3s", watch_timeout = "5s"}
health = {interval = "1s"}
retry = {max_backoff = "1s", rejected = "1s"}
kubefed = {enabled = true}
"#;

#[derive(Debug)]
enum Fault {
    Trap(Trap),
    HalfOpen(&'static str),
    /// The hub for one pause, and a member until the next of these or the end.
    Freeze(&'static str),
    Restart(&'static str),
    /// Until the next of these or the end, which may be past its Lease.
    FreezeLeader,
    Drift(&'static str, usize),
    DeleteCopy(&'static str, usize),
}

impl Fault {
    fn any(rng: &mut Rng) -> Self {
        let (server, member, copy) = (pick(rng, &SERVERS), pick(rng, &MEMBERS), rng.usize(..));
        match rng.u8(..100) {
            0 => Self::Restart(server),
            1..8 => Self::HalfOpen(server),
            8..16 => Self::Freeze(server),
            16..21 => Self::FreezeLeader,
            21..26 => Self::Drift(member, copy),
            26..31 => Self::DeleteCopy(member, copy),
            _ => Self::Trap(Trap::any(rng)),
        }
    }
}

struct Campaign {
    stage: Stage,
    traps: Traps,
    relays: Vec<(&'static str, Relay)>,
    kubeconfig: PathBuf,
    pids: BTreeMap<&'static str, u32>,
    frozen: BTreeSet<&'static str>,
    restarted: BTreeSet<&'static str>,
    is_leader_frozen: bool,
}

#[test]
fn the_guarantees_hold_under_faults() {
    run(async {
        let (mut campaign, mut met_in_all, mut copies_checked) = (Campaign::start().await, 0, 0);
        for seed in seeds(1..=3) {
            let outcome = AssertUnwindSafe(campaign.run(seed)).catch_unwind().await;
            let scene = std::mem::take(&mut *campaign.scene());
            let Ok(lasting) = outcome else {
                panic!(
                    "seed {seed} failed; FLEETSYNC_SEEDS={seed} runs it alone. Its history:\n{}",
                    scene.history.join("\n")
                );
            };
            let met = scene.history.iter().filter(|line| line.contains(" meets ")).count();
            println!("seed {seed} passed: {} writes, {met} requests met a fault, {lasting} UIDs kept", scene.writes);
            met_in_all += met;
            copies_checked += scene.intents.copies_checked;
        }
        assert!(met_in_all > 0, "these seeds prove nothing: no request met a fault");
        assert!(copies_checked > 0, "no write of a copy was compared with its intent");
    });
}

impl Campaign {
    async fn start() -> Self {
        let (stage, traps) = (Stage::alone(&SERVERS).await, Traps::default());
        kubefed::install(&stage, kubefed::Crds::Ours, json!({"clusterHealthCheck": {"period": "1s", "timeout": "3s"}}))
            .await;
        let mut relays = vec![("hub", Relay::to(&stage.hub().cluster.client).await)];
        for member in MEMBERS {
            relays.push((member, stage.join_behind_relay(member).await));
            relays.push((member, kubefed::join_behind_relay(&stage, member).await));
        }
        relays.iter().for_each(|(server, relay)| traps.lay(relay, server, &stage.on(server).cluster.client));
        let kubeconfig = stage.save("relayed.kubeconfig", relays[0].1.kubeconfig());
        let pids = SERVERS.map(|server| (server, stage.on(server).cluster.pid)).into();
        Self {
            stage,
            traps,
            relays,
            kubeconfig,
            pids,
            frozen: BTreeSet::new(),
            restarted: BTreeSet::new(),
            is_leader_frozen: false,
        }
    }

    fn scene(&self) -> MutexGuard<'_, Scene> {
        self.traps.scene.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Even seeds have two operators that compete for the Lease.
    fn staff(&self, seed: u64) {
        let count = if seed.is_multiple_of(2) { 2 } else { 1 };
        let settings = format!("{SETTINGS}leader_election = {{enabled = {}, lease_duration = '5s'}}", count > 1);
        let mut scene = self.scene();
        while scene.operators.len() < count {
            scene.tell("an operator starts");
            scene.operators.push(Operator::start(self.stage.fleet(), &self.kubeconfig, &settings));
        }
    }

    /// Returns how many copies had to keep their UID.
    async fn run(&mut self, seed: u64) -> usize {
        let mut rng = Rng::with_seed(seed);
        let mut states = vec![Model::any(&mut rng)];
        let namespace = self.set_up(seed, &states[0], &mut rng).await;
        self.staff(seed);
        let before = self.until_converged(&states[0]).await;

        let mut subject = OBJECTS[0];
        for _ in 0..STEPS {
            // A step that draws more or fewer numbers, as timing has it, must not shift the next.
            let mut rng = rng.fork();
            let (fault, pause) = (Fault::any(&mut rng), Duration::from_millis(pick(&mut rng, &[0, 20, 100, 400])));
            self.inject(fault, pause).await;
            // Edits of one object in a row are those that race.
            subject = if rng.bool() { subject } else { pick(&mut rng, &OBJECTS) };
            let mut next = states[states.len() - 1].clone();
            let edit = next.any_edit(subject, &mut rng);
            self.make(&edit, &mut next).await;
            states.push(next);
            // An operator that was killed has missed that edit.
            self.staff(seed);
            tokio::time::sleep(pause).await;
        }

        self.scene().tell("the faults stop");
        self.thaw().await;
        self.traps.disarm().await;
        self.staff(seed);
        let lasting = self.check(&states, &before).await;
        self.clear_away(&states[states.len() - 1], &namespace).await;
        lasting
    }

    /// Returns the FederatedNamespace.
    async fn set_up(&mut self, seed: u64, model: &Model, rng: &mut Rng) -> Value {
        self.stage.namespace = format!("seed-{seed}");
        for server in SERVERS {
            self.stage.on(server).create_namespace().await;
        }
        let mut empty = Model { objects: BTreeMap::new(), ..model.clone() };
        let labels = model.tiers.iter().map(|(member, tier)| Edit::Relabel(member, tier));
        for edit in labels.chain(model.objects.values().cloned().map(Edit::Apply)) {
            self.make(&edit, &mut empty).await;
        }
        // A resource of somebody else's, with a name that an object may come to want.
        let squatted = (pick(rng, &MEMBERS), format!("plain-{}-x", rng.u8(..2)));
        if !model.copies().contains_key(&squatted) {
            let client = self.stage.on(squatted.0).cluster.client.clone();
            self.traps.usurp(Api::namespaced(client, &self.stage.namespace), squatted).await;
        }
        kubefed::federate_namespace(&self.stage).await
    }

    async fn make(&self, edit: &Edit, model: &mut Model) {
        let hub = self.stage.hub();
        if let Some(name) = edit.object().filter(|name| !model.objects.contains_key(name))
            && !hub.get(&hub_stub(name)).await.is_null()
        {
            return self.scene().tell(format_args!("{name} is still being deleted"));
        }
        self.scene().tell(format_args!("{edit:?}"));
        match edit {
            Edit::Apply(object) if !model.objects.contains_key(object.name) => hub.create(&object.manifest()).await,
            Edit::Apply(object) => {
                let (mut manifest, live) = (object.manifest(), hub.get(&hub_stub(object.name)).await);
                let patch = json!([{"op": "replace", "path": "/spec", "value": manifest["spec"].take()}]);
                let path = format!("{}/{}", hub.cluster.api_for(&live).unwrap().resource_url(), object.name);
                let request = axum::http::Request::patch(path).header("content-type", "application/json-patch+json");
                hub.cluster.client.request_text(request.body(patch.to_string().into()).unwrap()).await.unwrap();
            }
            Edit::Delete(name) => hub.delete(&hub_stub(name)).await,
            Edit::Relabel(member, tier) => {
                for record in [self.stage.member(member), kubefed::core("KubeFedCluster", member, json!({}))] {
                    hub.patch(&record, json!({"metadata": {"labels": {"tier": tier, "name": member}}})).await;
                }
            }
        }
        model.take(edit.clone());
    }

    async fn inject(&mut self, fault: Fault, pause: Duration) {
        self.scene().tell(format_args!("{fault:?}"));
        match fault {
            Fault::Trap(trap) => self.scene().traps.push(trap),
            Fault::HalfOpen(server) => self
                .relays
                .iter()
                .filter(|(its, _)| *its == server)
                .for_each(|(_, relay)| relay.silence_open_connections()),
            Fault::Freeze("hub") => {
                signal(self.pids["hub"], Signal::STOP);
                tokio::time::sleep(pause * 16).await;
                signal(self.pids["hub"], Signal::CONT);
            }
            Fault::Freeze(member) if self.frozen.remove(member) => signal(self.pids[member], Signal::CONT),
            Fault::Freeze(member) => {
                signal(self.pids[member], Signal::STOP);
                self.frozen.insert(member);
            }
            Fault::Restart(server) => {
                self.pids.insert(server, self.stage.fleet().restart(&PROGRAMS, server).unwrap());
                if server == "hub" { self.until_serving(server).await } else { _ = self.restarted.insert(server) }
            }
            Fault::FreezeLeader if std::mem::take(&mut self.is_leader_frozen) => self.wake_operators(),
            Fault::FreezeLeader => {
                self.is_leader_frozen = true;
                let scene = self.scene();
                scene.leader().inspect(|&leader| scene.operators[leader].signal(Signal::STOP));
            }
            Fault::Drift(member, _) | Fault::DeleteCopy(member, _)
                if self.frozen.contains(member) || self.restarted.contains(member) => {}
            Fault::Drift(member, choice) | Fault::DeleteCopy(member, choice) => {
                let mut copies = self.held_by(member).await;
                copies.retain(|_, copy| copy["data"] != traps::foreign_data());
                let Some((place, copy)) = copies.iter().nth(choice % copies.len().max(1)) else { return };
                let mut target = stub(&place.1);
                target["metadata"]["namespace"] = self.stage.namespace.as_str().into();
                let api = self.stage.on(member).cluster.api_for(&target).unwrap();
                // Either fails if the copy has changed since it was listed.
                let version = copy["metadata"]["resourceVersion"].as_str().map(str::to_owned);
                if matches!(fault, Fault::Drift(..)) {
                    let patch = json!({"metadata": {"resourceVersion": version}, "data": {"key": "BBBB"}});
                    _ = api.patch(&place.1, &Default::default(), &kube::api::Patch::Merge(patch)).await;
                } else {
                    self.scene().disturbed.insert(place.clone());
                    let preconditions = kube::api::Preconditions { resource_version: version, uid: None };
                    _ = api.delete(&place.1, &kube::api::DeleteParams::default().preconditions(preconditions)).await;
                }
            }
        }
    }

    fn wake_operators(&self) {
        self.scene().operators.iter().for_each(|operator| operator.signal(Signal::CONT));
    }

    async fn until_serving(&self, server: &str) {
        let cluster = self.stage.on(server).cluster;
        let kinds = ["/apis/fleetsync.dev/v1/federatedobjects", "/apis/types.kubefed.io/v1beta1/federatedsecrets"];
        for path in ["/readyz"].iter().chain(kinds.iter().filter(|_| server == "hub")) {
            until(path, async || cluster.get_text(path).await.is_ok(), |&serves| serves).await;
        }
    }

    async fn thaw(&mut self) {
        self.wake_operators();
        self.is_leader_frozen = false;
        for member in &std::mem::take(&mut self.frozen) | &std::mem::take(&mut self.restarted) {
            signal(self.pids[member], Signal::CONT);
            self.until_serving(member).await;
        }
    }

    /// Deletes every object, which has to leave nothing behind.
    async fn clear_away(&self, model: &Model, namespace: &Value) {
        let (mut model, hub) = (model.clone(), self.stage.hub());
        for name in model.objects.clone().into_keys() {
            self.make(&Edit::Delete(name), &mut model).await;
        }
        self.until_converged(&model).await;
        self.assert_foreign_untouched().await;
        hub.patch(namespace, json!({"metadata": {"annotations": {"kubefed.io/orphan": "true"}}})).await;
        self.stage.remove(namespace).await;
    }
}
