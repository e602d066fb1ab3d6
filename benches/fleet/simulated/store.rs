//! The resources of one kind on one simulated member.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
};

use axum::{body::Bytes, http::StatusCode};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::stored::as_stored;

/// A watch from before these has expired.
const EVENTS_KEPT: usize = 200;

struct Entry {
    uid: String,
    version: u64,
    json: Bytes,
}

#[derive(Default)]
pub struct Store {
    /// The number of changes so far.
    changes: u64,
    entries: BTreeMap<String, Entry>,
    recent: VecDeque<(&'static str, Bytes)>,
    watchers: Vec<UnboundedSender<Bytes>>,
}

fn line(kind: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}

impl Entry {
    fn meets(&self, preconditions: &Value) -> Result<(), StatusCode> {
        let is = |field: &str, actual: &str| preconditions[field].as_str().is_none_or(|given| given == actual);
        (is("uid", &self.uid) && is("resourceVersion", &self.version.to_string()))
            .then_some(())
            .ok_or(StatusCode::CONFLICT)
    }
}

impl Store {
    /// No resource has version 1, as on a real server.
    fn version(&self) -> u64 {
        self.changes + 1
    }

    fn publish(&mut self, kind: &'static str, object: &mut Value) -> Bytes {
        self.changes += 1;
        object["metadata"]["resourceVersion"] = self.version().to_string().into();
        let json = Bytes::from(object.to_string().into_bytes().into_boxed_slice());
        self.watchers.retain(|watcher| watcher.send(line(kind, &json)).is_ok());
        self.recent.push_back((kind, json.clone()));
        if self.recent.len() > EVENTS_KEPT {
            self.recent.pop_front();
        }
        json
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, key: &str) -> Result<Bytes, StatusCode> {
        self.entries.get(key).map(|entry| entry.json.clone()).ok_or(StatusCode::NOT_FOUND)
    }

    pub fn apply(&mut self, key: String, body: Value, on_stored: impl FnOnce(&Value)) -> Result<Bytes, StatusCode> {
        let uid = match self.entries.get(&key) {
            Some(entry) => entry.meets(&body["metadata"]).map(|()| entry.uid.clone())?,
            None if body["metadata"]["uid"].is_string() => return Err(StatusCode::CONFLICT),
            None => format!("{:036x}", fastrand::u128(..)),
        };
        let mut object = as_stored(body, &uid);
        let json = self.publish(if self.entries.contains_key(&key) { "MODIFIED" } else { "ADDED" }, &mut object);
        self.entries.insert(key, Entry { uid, version: self.version(), json: json.clone() });
        on_stored(&object);
        Ok(json)
    }

    pub fn delete(&mut self, key: &str, options: &Value) -> Result<Bytes, StatusCode> {
        self.entries.get(key).ok_or(StatusCode::NOT_FOUND)?.meets(&options["preconditions"])?;
        let mut last = serde_json::from_slice(&self.get(key)?).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        self.entries.remove(key);
        Ok(self.publish("DELETED", &mut last))
    }

    /// A page starts after the key in `token`, and the list keeps the version of its first page.
    pub fn page(&self, token: &str, limit: usize) -> Vec<u8> {
        let now = self.version().to_string();
        let (version, after) = token.split_once(':').unwrap_or((&now, ""));
        let rest = self.entries.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        let page: Vec<_> = rest.take(limit).collect();
        let next = page.last().filter(|_| page.len() == limit).map(|(key, _)| format!("{version}:{key}"));
        let metadata = json!({"resourceVersion": version, "continue": next.unwrap_or_default()}).to_string();
        let items = page.iter().map(|(_, entry)| &entry.json[..]).collect::<Vec<_>>().join(&b',');
        [br#"{"metadata":"#, metadata.as_bytes(), br#","items":["#, &items, b"]}"].concat()
    }

    pub fn watch(&mut self, since: u64) -> UnboundedReceiver<Bytes> {
        let (watcher, events) = unbounded_channel();
        let missed = self.version().saturating_sub(since) as usize;
        let Some(seen) = self.recent.len().checked_sub(missed) else {
            _ = watcher.send(line("ERROR", br#"{"status":"Failure","code":410,"reason":"Expired"}"#));
            return events;
        };
        self.recent.iter().skip(seen).for_each(|(kind, object)| _ = watcher.send(line(kind, object)));
        self.watchers.retain(|watcher| !watcher.is_closed());
        self.watchers.push(watcher);
        events
    }
}
