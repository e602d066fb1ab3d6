//! What has to hold once the faults have stopped.

use std::collections::BTreeMap;

use super::{
    Campaign,
    model::{MEMBERS, Model, OBJECTS, Place, hub_stub, is_kubefed, shows_planted, stub, was_always_wanted},
    traps::foreign_data,
};
use crate::{kubefed, support::*};

type Copies = BTreeMap<Place, Value>;

/// Five rounds of them take as long as a watch lasts, and longer than any delay before a retry.
const QUIET_PROBES: usize = 5 * MEMBERS.len();
/// Of this many spells, two in a row must have no write at all.
const SPELLS: usize = 5;

impl Campaign {
    pub(super) async fn held_by(&self, member: &'static str) -> Copies {
        let mut copies = Copies::new();
        for plural in ["configmaps", "secrets"] {
            let path = format!("/api/v1/namespaces/{}/{plural}", self.stage.namespace);
            for copy in self.stage.on(member).cluster.get(&path).await.unwrap()["items"].as_array().unwrap() {
                copies.insert((member, copy["metadata"]["name"].as_str().unwrap().into()), copy.clone());
            }
        }
        copies
    }

    async fn held(&self) -> Copies {
        futures::future::join_all(MEMBERS.map(|member| self.held_by(member))).await.into_iter().flatten().collect()
    }

    /// Also approves what the brake holds, as the user who meant those edits would.
    async fn object(&self, name: &str) -> Value {
        let live = self.stage.hub().get(&hub_stub(name)).await;
        let evictions = live["status"]["evictions"].as_array().into_iter().flatten();
        if let Some(id) =
            evictions.filter(|eviction| eviction["state"] == "Held").find_map(|eviction| eviction.get("id"))
        {
            let approval = kube::api::Patch::Merge(json!({"spec": {"approvals": [id]}}));
            // It may be gone by now.
            _ = self.stage.hub().cluster.api_for(&live).unwrap().patch(name, &Default::default(), &approval).await;
        }
        live
    }

    async fn status_mismatch(&self, model: &Model, name: &str) -> Option<String> {
        let live = self.object(name).await;
        let Some(object) = model.objects.get(name) else {
            return (!live.is_null()).then(|| format!("the finalizer of {name} is stuck: {}", live["status"]));
        };
        let (members, status) = (model.members_of(object), &live["status"]);
        let is_true = if is_kubefed(name) {
            kubefed::propagation(&live) == [&["True"], &members[..]].concat().join(" ")
        } else {
            let mut inventory = names(&status["inventory"]);
            inventory.sort();
            status["observedGeneration"] == live["metadata"]["generation"]
                && names(&status["clusters"]) == members
                && members.iter().all(|member| entry(&live, member)["state"] == "Available")
                && (verdict(&live, "Ready") == "True/Available") != members.is_empty()
                && inventory == if members.is_empty() { Vec::new() } else { object.resources() }
        };
        (!is_true).then(|| format!("{name} should be on {members:?}, and says {status}"))
    }

    async fn mismatches(&self, model: &Model) -> Vec<String> {
        let mut found = Vec::new();
        for name in OBJECTS {
            found.extend(self.status_mismatch(model, name).await);
        }
        let (mut wanted, held) = (model.copies(), self.held().await);
        for (place, copy) in held {
            match wanted.remove(&place) {
                None if copy["data"] == foreign_data() => {}
                None => found.push(format!("{place:?} has leaked")),
                Some(data) if data != copy["data"] => {
                    found.push(format!("{place:?} holds {}, not {data}", copy["data"]))
                }
                Some(_) => {}
            }
        }
        found.extend(wanted.keys().map(|place| format!("{place:?} is missing")));
        found
    }

    pub(super) async fn until_converged(&self, model: &Model) -> Copies {
        until("the members and the statuses to equal the model", async || self.mismatches(model).await, Vec::is_empty)
            .await;
        self.held().await
    }

    pub(super) async fn assert_foreign_untouched(&self) {
        let (held, foreign) = (self.held().await, self.scene().foreign.clone());
        for (place, version) in foreign {
            let now = held.get(&place).map(|found| &found["metadata"]["resourceVersion"]);
            assert_eq!(now, Some(&json!(version)), "the foreign {place:?} was touched");
        }
    }

    /// Each foreign resource that stands in a copy's place must be reported and whole. Then its owner takes it away.
    async fn resolve_conflicts(&self, model: &Model) {
        self.assert_foreign_untouched().await;
        let wanted = model.copies();
        for (place, found) in self.held().await {
            if found["data"] == foreign_data() && wanted.contains_key(&place) {
                let owner = OBJECTS.into_iter().find(|name| place.1.starts_with(name)).unwrap();
                let is_reported = async || {
                    self.assert_foreign_untouched().await;
                    entry(&self.object(owner).await, place.0)["reason"].clone()
                };
                until("a conflict to be reported", is_reported, |reason| reason == "Conflict").await;
                self.assert_foreign_untouched().await;
            }
        }
        for (place, found) in self.held().await {
            if found["data"] == foreign_data() && wanted.contains_key(&place) {
                self.scene().foreign.remove(&place);
                self.stage.on(place.0).delete(&stub(&place.1)).await;
            }
        }
    }

    /// Events and records on the hub may trail the status, and a half-open socket costs a timeout.
    async fn until_silent(&self) {
        let writes_in_a_spell = async || {
            let (writes, probes) = {
                let scene = self.scene();
                (scene.writes, scene.probes)
            };
            until("probes", async || self.scene().probes, |&now| now >= probes + QUIET_PROBES).await;
            self.scene().writes - writes
        };
        let mut quiet = 0;
        for _ in 0..SPELLS {
            quiet = if writes_in_a_spell().await == 0 { quiet + 1 } else { 0 };
            if quiet == 2 {
                return;
            }
        }
        panic!("the writes do not end");
    }

    async fn assert_no_panic_and_no_secret_shown(&self) {
        let (mut shown, ports) = {
            let scene = self.scene();
            let logs = scene.operators.iter().map(Operator::log).fold(scene.logs.clone(), |all, one| all + &one);
            (logs, Vec::from_iter(scene.operators.iter().map(|operator| (operator.port, operator.ui_port))))
        };
        assert_eq!(shown.lines().find(|line| line.contains("panicked")), None, "an operator has panicked");
        let mut answered = std::collections::BTreeSet::new();
        for (port, ui_port) in ports {
            for (port, path) in [(port, "/metrics"), (ui_port, "/actors"), (ui_port, "/page/grid")] {
                let (code, page) = fetch(port, axum::http::Request::get(path), "").await;
                assert!(code == 200 || path != "/metrics", "an operator's metrics answer {code}");
                answered.extend((code == 200).then_some(path));
                shown += &page;
            }
        }
        assert_eq!(answered.len(), 3, "only {answered:?} could be read");
        for name in OBJECTS {
            let live = self.object(name).await;
            shown += &json!([live["status"], live["metadata"]]).to_string();
        }
        let events = format!("/api/v1/namespaces/{}/events", self.stage.namespace);
        shown += &self.stage.hub().cluster.get_text(&events).await.unwrap();
        assert_eq!(shown.lines().find(|line| shows_planted(line)), None, "the secret value is shown");
        let leaks = self.scene().leaks.clone();
        assert!(leaks.is_empty(), "the secret value was written to the hub: {leaks:?}");
    }

    /// `before` is what the members held in the first of the `states`. Returns how many had to keep their UID.
    pub(super) async fn check(&self, states: &[Model], before: &Copies) -> usize {
        let model = &states[states.len() - 1];
        self.resolve_conflicts(model).await;
        let converged = self.until_converged(model).await;
        self.scene().tell("converged");
        self.until_silent().await;
        assert_eq!(self.held().await, converged, "a copy was written after the members had converged");
        assert_eq!(self.mismatches(model).await, [""; 0]);
        self.assert_foreign_untouched().await;
        let disturbed = self.scene().disturbed.clone();
        let lasting: Vec<_> =
            before.iter().filter(|(place, _)| !disturbed.contains(place) && was_always_wanted(place, states)).collect();
        for &(place, first) in &lasting {
            assert_eq!(uid(&converged[place]), uid(first), "{place:?} was replaced without a cause");
        }
        self.assert_no_panic_and_no_secret_shown().await;
        let premature = self.scene().intents.premature.clone();
        assert_eq!(premature, [], "copies were written before their intent");
        lasting.len()
    }
}
