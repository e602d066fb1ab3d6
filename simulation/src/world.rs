//! The servers, and the record of what happens to them.

use std::{
    collections::BTreeMap,
    fmt::{self, Write as _},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    checker::{Checker, HUB_ID, Sender},
    history::{HUB, Installation, MEMBERS, SPREADING},
    server::{
        ApiServer, Call, Refusal, Reply, Target, Verb, Write,
        kinds::{DEPLOYMENT, JOB, NODE},
    },
};

const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What the operator logs goes here too, which is why it has a lock of its own.
#[derive(Clone)]
pub struct Trace {
    start: Instant,
    text: Arc<Mutex<String>>,
}

impl Trace {
    pub fn new() -> Self {
        Self { start: Instant::now(), text: Arc::default() }
    }

    pub fn note(&self, what: impl fmt::Display) {
        _ = writeln!(self.text.lock(), "{:9.3} {what}", self.start.elapsed().as_secs_f64());
    }

    /// The true time, which the servers have.
    pub fn wall(&self) -> Timestamp {
        EPOCH + self.start.elapsed()
    }

    pub fn take(&self) -> String {
        std::mem::take(&mut self.text.lock())
    }
}

pub struct World {
    pub installation: Installation,
    pub servers: BTreeMap<&'static str, ApiServer>,
    pub checker: Checker,
    pub trace: Trace,
    /// Deployments that their controller has yet to look at.
    pub unobserved: Vec<(&'static str, Target)>,
}

pub type SharedWorld = Arc<Mutex<World>>;

impl World {
    pub fn new(installation: Installation, trace: Trace) -> Self {
        let servers = MEMBERS.into_iter().chain([HUB]).map(|name| (name, ApiServer::new(name))).collect();
        let checker = Checker::new(installation);
        Self { installation, servers, checker, trace, unobserved: Vec::new() }
    }

    pub fn on(&self, server: &str) -> &ApiServer {
        &self.servers[server]
    }

    /// Runs `work` on a server, and shows the checker what it has changed.
    fn access<T>(
        &mut self,
        name: &'static str,
        by: Option<&Sender>,
        work: impl FnOnce(&mut ApiServer, Timestamp) -> T,
    ) -> Option<T> {
        let server = self.servers.get_mut(name)?;
        let (before, outcome) = (server.version(), work(server, self.trace.wall()));
        let server = &self.servers[name];
        if let Some(change) = server.last_change().filter(|_| server.version() != before) {
            self.unobserved
                .extend([DEPLOYMENT, JOB].contains(&change.target.kind).then(|| (name, change.target.clone())));
            self.unobserved
                .extend((change.target.kind == NODE).then(|| (name, Target::new(DEPLOYMENT, "shop", SPREADING))));
            self.checker.changed(name, change, by, &self.servers);
        }
        Some(outcome)
    }

    /// A request of an operator arrives.
    pub fn call(&mut self, server: &'static str, call: &Call, by: &Sender) -> Result<Reply, Refusal> {
        let reply = self.access(server, Some(by), |server, now| server.handle(call, now));
        let reply = reply.unwrap_or_else(|| Err(Refusal::plain(404, "NotFound")));
        let (code, verb) =
            (reply.as_ref().map_or_else(Refusal::code, |_| 200), call.verb.map(|verb| format!("{verb:?}")));
        let verb = verb.as_deref().unwrap_or(if call.parameter("watch").is_empty() { "Get" } else { "Watch" });
        self.trace.note(format_args!(
            "operator {} > {server} {verb} {} {code} @{}",
            by.process,
            call.path,
            self.on(server).version()
        ));
        reply
    }

    /// A write by a user or a controller. One that is refused changes nothing, as it would for them.
    pub fn write(&mut self, server: &'static str, verb: Verb, target: &Target, body: &Value) {
        let manager = if target.is_status { "kube-controller-manager" } else { "kubectl" };
        self.access(server, None, |server, now| {
            server.write(target, &Write { verb, body, manager, is_dry_run: false, now })
        });
    }

    pub fn create(&mut self, server: &'static str, target: &Target, mut body: Value) {
        body["metadata"]["name"] = target.name.as_str().into();
        self.write(server, Verb::Create, target, &body);
    }

    pub fn delete(&mut self, server: &'static str, target: &Target) {
        self.write(server, Verb::Delete, target, &Value::Null);
    }

    /// Puts somebody else's ConfigMap there: one with no marks, another hub's copy, or a clone of one of ours.
    pub fn usurp(&mut self, member: &'static str, target: &Target) {
        let marks = |hub: &str, name: &str| {
            json!({
            "labels": {"fleetsync.dev/hub": hub},
            "annotations": {"fleetsync.dev/owners": "FederatedObject/shop/first", "fleetsync.dev/copy": format!("/ConfigMap/shop/{name}")},
            })
        };
        let metadata = fastrand::choice([json!({}), marks("another", &target.name), marks(HUB_ID, "original")]);
        self.delete(member, target);
        self.create(member, target, json!({"metadata": metadata, "data": {"value": "foreign"}}));
    }
}
