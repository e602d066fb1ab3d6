//! An API server in memory. It validates nothing, and runs no controller.

mod fields;
pub mod kinds;
mod reads;
mod resource;
mod selector;
mod writes;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use http::{Method, header};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

pub use kinds::Kind;
use reads::{OpenList, Watcher};
pub use resource::Resource;
use selector::Selector;
pub use writes::{Verb, Write};

/// A watch from before these has expired.
const CHANGES_KEPT: usize = 1000;

/// One resource, or with no name a collection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub kind: &'static Kind,
    pub namespace: String,
    pub name: String,
    pub is_status: bool,
}

impl Target {
    pub fn new(kind: &'static Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            namespace: if kind.is_namespaced { namespace } else { "" }.into(),
            name: name.into(),
            is_status: false,
        }
    }

    pub fn of(kind: &'static Kind, resource: &Value) -> Self {
        let [namespace, name] =
            ["namespace", "name"].map(|field| resource["metadata"][field].as_str().unwrap_or_default());
        Self::new(kind, namespace, name)
    }

    fn parse(path: &str) -> Option<Self> {
        let (api_version, rest) = split_path(path)?;
        let (namespace, rest) = match &rest[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let kind = kinds::KINDS
            .into_iter()
            .find(|kind| kind.api_version == api_version && Some(&kind.plural) == rest.first())?;
        Some(Self {
            is_status: rest.get(2) == Some(&"status"),
            ..Self::new(kind, namespace, rest.get(1).unwrap_or(&""))
        })
    }
}

fn split_path(path: &str) -> Option<(String, Vec<&str>)> {
    match &Vec::from_iter(path.split('/').skip(1))[..] {
        ["api", version, rest @ ..] => Some(((*version).into(), rest.into())),
        ["apis", group, version, rest @ ..] => Some((format!("{group}/{version}"), rest.into())),
        _ => None,
    }
}

/// One request.
pub struct Call {
    pub path: String,
    pub target: Option<Target>,
    /// `None` for a read.
    pub verb: Option<Verb>,
    pub body: Value,
    query: BTreeMap<String, String>,
    wants_metadata: bool,
}

impl Call {
    pub fn new(head: &http::request::Parts, body: &[u8]) -> Self {
        let header = |name| head.headers.get(name).and_then(|text| text.to_str().ok()).unwrap_or_default();
        let verb = match (&head.method, header(header::CONTENT_TYPE)) {
            (&Method::GET, _) => None,
            (&Method::POST, _) => Some(Verb::Create),
            (&Method::PUT, _) => Some(Verb::Replace),
            (&Method::DELETE, _) => Some(Verb::Delete),
            (_, "application/merge-patch+json") => Some(Verb::Merge),
            (_, "application/json-patch+json") => Some(Verb::JsonPatch),
            _ => Some(Verb::Apply),
        };
        let (mut target, body) =
            (Target::parse(head.uri.path()), serde_json::from_slice::<Value>(body).unwrap_or_default());
        if let (Some(target), Some(Verb::Create), Some(name)) = (&mut target, verb, body["metadata"]["name"].as_str()) {
            target.name = name.into();
        }
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let wants_metadata = header(header::ACCEPT).contains("as=PartialObjectMetadata");
        Self { path: head.uri.path().into(), target, verb, body, query, wants_metadata }
    }

    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// A watch counts too.
    pub fn is_list(&self) -> bool {
        self.verb.is_none() && self.target.as_ref().is_some_and(|target| target.name.is_empty())
    }

    pub fn watch_timeout(&self) -> Duration {
        Duration::from_secs(self.parameter("timeoutSeconds").parse().unwrap_or(0))
    }

    pub fn is_write(&self) -> bool {
        self.verb.is_some() && self.parameter("dryRun").is_empty()
    }
}

/// A `Status`.
#[derive(Debug)]
pub struct Refusal(pub Value);

impl Refusal {
    pub fn plain(code: u16, reason: &str) -> Self {
        Self(json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason}))
    }

    fn new(code: u16, reason: &str, target: &Target) -> Self {
        let Self(mut status) = Self::plain(code, reason);
        status["details"] = json!({"name": target.name, "kind": target.kind.plural});
        Self(status)
    }

    fn not_found(target: &Target) -> Self {
        Self::new(404, "NotFound", target)
    }

    fn conflict(target: &Target) -> Self {
        Self::new(409, "Conflict", target)
    }

    fn invalid(target: &Target, field: &str) -> Self {
        let Self(mut status) = Self::new(422, "Invalid", target);
        status["details"]["causes"] = Value::from_iter((!field.is_empty()).then(|| json!({"field": field})));
        Self(status)
    }

    fn expired() -> Self {
        Self::plain(410, "Expired")
    }

    pub fn code(&self) -> u16 {
        self.0["code"].as_u64().map_or(500, |code| code as u16)
    }
}

pub enum Reply {
    Text(String),
    /// A line for each event.
    Watch(UnboundedReceiver<String>),
}

#[derive(Clone)]
pub struct Change {
    pub target: Target,
    pub version: u64,
    pub before: Option<Resource>,
    pub after: Option<Resource>,
}

/// All that a server stores, at one version.
#[derive(Clone)]
pub struct Backup(BTreeMap<Target, Resource>, u64);

#[derive(Default)]
pub struct ApiServer {
    name: String,
    version: u64,
    uids: u64,
    resources: BTreeMap<Target, Resource>,
    log: VecDeque<Change>,
    compacted: u64,
    open_lists: BTreeMap<String, OpenList>,
    watchers: Vec<Watcher>,
    /// Adds to an applied resource what admission and controllers would. It is given the request's body too.
    pub complete: Option<fn(&mut Value, &Value)>,
}

impl ApiServer {
    /// Its UIDs start with `name`.
    pub fn new(name: &str) -> Self {
        // No resource has version 1, as on a real server.
        Self { name: name.into(), version: 1, ..Self::default() }
    }

    pub fn handle(&mut self, call: &Call, now: Timestamp) -> Result<Reply, Refusal> {
        let Some(target) = &call.target else { return describe(&call.path).map(Reply::Text) };
        Ok(Reply::Text(match call.verb {
            Some(verb) => {
                let (manager, is_dry_run) = (call.parameter("fieldManager"), !call.is_write());
                self.write(target, &Write { verb, body: &call.body, manager, is_dry_run, now })?.json().into()
            }
            None if !target.name.is_empty() => {
                self.get(target).ok_or_else(|| Refusal::not_found(target))?.json().into()
            }
            None if call.parameter("watch").is_empty() => self.list(&Selector::new(target, call), call)?,
            None => return Ok(Reply::Watch(self.watch(Selector::new(target, call), call))),
        }))
    }

    pub fn get(&self, target: &Target) -> Option<&Resource> {
        self.resources.get(&Target { is_status: false, ..target.clone() })
    }

    pub fn all(&self, kind: &'static Kind) -> impl Iterator<Item = &Resource> {
        let from_first = self.resources.range(Target::new(kind, "", "")..);
        from_first.take_while(move |(target, _)| target.kind == kind).map(|(_, resource)| resource)
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    /// The change that has given the server its present version.
    pub fn last_change(&self) -> Option<&Change> {
        self.log.back()
    }

    fn commit(&mut self, target: &Target, mut resource: Value, is_gone: bool) -> Resource {
        self.version += 1;
        resource["metadata"]["resourceVersion"] = self.version.to_string().into();
        let (target, resource) = (Target { is_status: false, ..target.clone() }, Resource::new(&resource));
        let before = if is_gone {
            self.resources.remove(&target)
        } else {
            self.resources.insert(target.clone(), resource.clone())
        };
        let change = Change { target, version: self.version, before, after: (!is_gone).then(|| resource.clone()) };
        self.watchers.retain(|watcher| watcher.tell(&change));
        self.log.push_back(change);
        if self.log.len() > CHANGES_KEPT {
            self.compacted = self.log.pop_front().map_or(0, |oldest| oldest.version);
        }
        resource
    }

    pub fn backup(&self) -> Backup {
        Backup(self.resources.clone(), self.version)
    }

    /// Its versions go back, as they do when etcd is restored without a bump.
    pub fn restore(&mut self, backup: Backup) {
        Backup(self.resources, self.version) = backup;
        self.compact();
        self.end_watches();
    }
}

/// The paths that are about no resource.
fn describe(path: &str) -> Result<String, Refusal> {
    let found = match path {
        "/readyz" | "/healthz" => return Ok("ok".into()),
        "/version" => Some(json!({"gitVersion": "v1.34.0-simulated"})),
        "/apis" => Some(kinds::groups()),
        _ => split_path(path).filter(|(_, rest)| rest.is_empty()).and_then(|(version, _)| kinds::resources(&version)),
    };
    found.map(|found| found.to_string()).ok_or_else(|| Refusal::plain(404, "NotFound"))
}
