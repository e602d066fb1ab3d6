//! Faults that wait at a relay for a request.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Json, http::StatusCode, response::IntoResponse};
use fastrand::Rng;
use futures::{FutureExt, future::pending};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use tokio::sync::RwLock;

use super::{
    intent::Intents,
    model::{MEMBERS, Place, pick, shows_planted},
};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    /// The server has carried it out, and the operator never hears.
    Kill,
    DropReply,
    Refuse(u16),
    /// The server has carried it out all the same.
    FailAfterwards,
    /// It lands even if its sender has died meanwhile.
    Delay(Duration),
    /// Just before it, somebody puts a ConfigMap of their own in the copy's place.
    Usurp,
}

#[derive(Clone, Debug)]
pub struct Trap {
    /// `None` is any.
    server: Option<&'static str>,
    effect: Effect,
    lets_pass: u8,
    catches: u8,
    catches_reads: bool,
}

impl Trap {
    pub fn any(rng: &mut Rng) -> Self {
        let server = rng.bool().then(|| if rng.bool() { "hub" } else { pick(rng, &MEMBERS) });
        let (effect, catches, catches_reads) = match rng.u8(..12) {
            0..=2 => (Effect::Kill, 1, false),
            3 => (Effect::DropReply, 1, false),
            4 => (Effect::Refuse(409), rng.u8(1..6), false),
            5 | 6 => (Effect::Refuse(pick(rng, &[410, 429, 500])), rng.u8(1..30), true),
            7 => (Effect::FailAfterwards, rng.u8(1..4), false),
            8 | 9 => (Effect::Delay(Duration::from_millis(rng.u64(50..800))), rng.u8(1..12), rng.bool()),
            _ => return Self { server: None, effect: Effect::Usurp, lets_pass: 0, catches: 1, catches_reads: false },
        };
        Self { server, effect, lets_pass: rng.u8(..3), catches, catches_reads }
    }

    fn suits(&self, server: &str, request: &Seen) -> bool {
        // A conflict would rightly halt a rollout, and KubeFed's kinds adopt what they find.
        let may_usurp = request.uri.contains("/configmaps/plain-");
        self.server.is_none_or(|only| only == server)
            && (self.catches_reads || is_work(request))
            && (self.effect != Effect::Usurp || may_usurp)
    }
}

/// A write that is no heartbeat.
fn is_work(request: &Seen) -> bool {
    request.is_write() && !request.uri.contains("/leases") && !request.uri.contains("/kubefedclusters")
}

/// A write may hand back the spec that it read, and revisions are kept in Secrets.
fn outside_of_specs(request: &Seen) -> Value {
    let mut body = if request.uri.contains("/secrets") { Value::Null } else { request.body.clone() };
    body.as_object_mut().and_then(|object| object.remove("spec"));
    body
}

/// What the relays and the campaign share, for one seed.
#[derive(Default)]
pub struct Scene {
    pub history: Vec<String>,
    pub traps: Vec<Trap>,
    pub operators: Vec<Operator>,
    /// Of the operators that have ended.
    pub logs: String,
    pub writes: usize,
    pub probes: usize,
    /// The hub writes that showed the planted value, however briefly.
    pub leaks: Vec<Seen>,
    pub intents: Intents,
    /// The resource version of each ConfigMap that is not the operator's.
    pub foreign: BTreeMap<Place, String>,
    /// Copies that the campaign has deleted itself.
    pub disturbed: BTreeSet<Place>,
    started: Option<Instant>,
}

impl Scene {
    pub fn tell(&mut self, what: impl std::fmt::Display) {
        let time = self.started.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
        self.history.push(format!("{time:7.3} {what}"));
    }

    /// The one that was the last to take the Lease.
    pub fn leader(&self) -> Option<usize> {
        let since =
            |operator: &Operator| operator.log().lines().rfind(|line| line.contains(" leading")).map(str::to_owned);
        (0..self.operators.len()).max_by_key(|&index| since(&self.operators[index]))
    }

    pub fn kill_leader(&mut self) {
        if let Some(leader) = self.leader().map(|index| self.operators.remove(index)) {
            leader.signal(Signal::KILL);
            self.logs += &leader.log();
        }
    }

    fn spring(&mut self, server: &'static str, request: &Seen) -> Option<Effect> {
        self.writes += usize::from(is_work(request));
        self.probes += usize::from(request.uri.starts_with("/readyz"));
        if server == "hub" && shows_planted(&outside_of_specs(request).to_string()) {
            self.leaks.push(request.clone());
        }
        let trap = self.traps.iter_mut().find(|trap| trap.catches > 0 && trap.suits(server, request));
        let effect = trap.and_then(|trap| {
            let is_due = trap.lets_pass == 0;
            *if is_due { &mut trap.catches } else { &mut trap.lets_pass } -= 1;
            is_due.then_some(trap.effect)
        });
        match server {
            _ if !is_work(request) => {}
            "hub" if matches!(effect, Some(Effect::Refuse(_))) => {}
            "hub" => self.intents.see_on_hub(request),
            member => self.intents.see_on_member(member, request),
        }
        if effect.is_some() || is_work(request) {
            let (path, effect) =
                (request.uri.split('?').next().unwrap(), effect.map(|effect| format!(" meets {effect:?}")));
            self.tell(format_args!("    {server}: {} {path}{}", request.method, effect.unwrap_or_default()));
        }
        effect
    }
}

#[derive(Clone, Default)]
pub struct Traps {
    pub scene: Arc<Mutex<Scene>>,
    /// Held for reading by each trap that is still at work.
    at_work: Arc<RwLock<()>>,
}

impl Traps {
    pub fn lay(&self, relay: &Relay, server: &'static str, client: &kube::Client) {
        let (traps, client) = (self.clone(), client.clone());
        relay.intercept(move |request, forward| {
            let Some(effect) = traps.scene.lock().unwrap().spring(server, &request) else { return forward };
            let work = tokio::spawn(traps.clone().strike(effect, (server, client.clone()), request, forward));
            async move {
                match work.await.unwrap() {
                    Some(answer) => answer,
                    None => pending().await,
                }
            }
            .boxed()
        });
    }

    pub async fn disarm(&self) {
        self.scene.lock().unwrap().traps.clear();
        drop(self.at_work.write().await);
    }

    /// `None` if there is to be no answer.
    async fn strike(
        self,
        effect: Effect,
        (server, client): (&'static str, kube::Client),
        request: Seen,
        forward: Forward,
    ) -> Option<axum::response::Response> {
        let _at_work = self.at_work.read().await;
        // As a webhook's refusal may.
        let quoted = if server == "hub" { "injected".into() } else { format!("injected for {}", request.body["data"]) };
        let refusal = |code: u16| {
            let code = StatusCode::from_u16(code).unwrap();
            let reason = code.canonical_reason().unwrap().replace(' ', "");
            (code, Json(json!({"kind": "Status", "status": "Failure", "reason": reason, "message": quoted})))
                .into_response()
        };
        match effect {
            Effect::Refuse(410) if request.is_watch() => return Some(expired_watch()),
            Effect::Refuse(code) => return Some(refusal(code)),
            Effect::Delay(time) => tokio::time::sleep(time).await,
            Effect::Usurp => {
                let path: Vec<_> = request.uri.split('?').next().unwrap().rsplit('/').collect();
                self.usurp(Api::namespaced(client, path[2]), (server, path[0].into())).await;
            }
            Effect::Kill | Effect::DropReply | Effect::FailAfterwards => {}
        }
        let answer = forward.await;
        if effect == Effect::Kill {
            self.scene.lock().unwrap().kill_leader();
        }
        match effect {
            Effect::DropReply => None,
            Effect::Kill | Effect::FailAfterwards => Some(refusal(500)),
            _ => Some(answer),
        }
    }

    /// Its server may be restarting, so any request here may fail.
    pub async fn usurp(&self, config_maps: Api<ConfigMap>, place: Place) {
        if !self.scene.lock().unwrap().disturbed.insert(place.clone()) {
            return;
        }
        _ = config_maps.delete(&place.1, &Default::default()).await;
        let theirs = serde_json::from_value(json!({"metadata": {"name": place.1}, "data": foreign_data()})).unwrap();
        if let Ok(made) = config_maps.create(&Default::default(), &theirs).await {
            self.scene.lock().unwrap().foreign.insert(place, made.resource_version().unwrap());
        }
    }
}

pub fn foreign_data() -> Value {
    json!({"owner": "somebody else"})
}
