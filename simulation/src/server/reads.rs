//! Lists and watches.

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{ApiServer, Call, Change, Refusal, Resource, selector::Selector};

/// The pages of a list are all of one version.
pub struct OpenList {
    version: u64,
    items: Vec<Resource>,
}

pub struct Watcher {
    selector: Selector,
    /// It may be ahead of a server that has been restored.
    after: u64,
    wants_metadata: bool,
    lines: UnboundedSender<String>,
}

fn shown(resource: &Resource, wants_metadata: bool) -> String {
    if wants_metadata { format!(r#"{{"metadata":{}}}"#, resource["metadata"]) } else { resource.json().into() }
}

fn line(kind: &str, object: &str) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}

impl Watcher {
    /// Returns whether anyone still listens.
    pub fn tell(&self, change: &Change) -> bool {
        if change.target.kind != self.selector.kind || change.version <= self.after {
            return !self.lines.is_closed();
        }
        let [before, after] =
            [&change.before, &change.after].map(|it| it.as_ref().filter(|it| self.selector.matches(it)));
        let event = match (before, after) {
            (None, None) => return !self.lines.is_closed(),
            (None, Some(added)) => line("ADDED", &shown(added, self.wants_metadata)),
            (Some(_), Some(modified)) => line("MODIFIED", &shown(modified, self.wants_metadata)),
            (Some(last), None) => {
                let mut last = Value::clone(last);
                last["metadata"]["resourceVersion"] = change.version.to_string().into();
                line("DELETED", &shown(&Resource::new(&last), self.wants_metadata))
            }
        };
        self.lines.send(event).is_ok()
    }
}

impl ApiServer {
    pub(super) fn list(&mut self, selector: &Selector, call: &Call) -> Result<String, Refusal> {
        let mut list = match call.parameter("continue") {
            "" => OpenList {
                version: self.version,
                items: self.all(selector.kind).filter(|it| selector.matches(it)).cloned().collect(),
            },
            token => self.open_lists.remove(token).ok_or_else(Refusal::expired)?,
        };
        let limit = call.parameter("limit").parse().unwrap_or(usize::MAX).min(list.items.len());
        let page: Vec<_> = list.items.drain(..limit).map(|item| shown(&item, call.wants_metadata)).collect();
        let mut metadata = json!({"resourceVersion": list.version.to_string()});
        if !list.items.is_empty() {
            self.uids += 1;
            metadata["continue"] = self.uids.to_string().into();
            self.open_lists.insert(self.uids.to_string(), list);
        }
        Ok(format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, page.join(",")))
    }

    pub(super) fn watch(&mut self, selector: Selector, call: &Call) -> UnboundedReceiver<String> {
        let ((lines, received), after) =
            (unbounded_channel(), call.parameter("resourceVersion").parse().unwrap_or(self.version));
        if after < self.compacted {
            _ = lines.send(line("ERROR", &Refusal::expired().0.to_string()));
            return received;
        }
        let watcher = Watcher { selector, after, wants_metadata: call.wants_metadata, lines };
        let missed = self.log.partition_point(|change| change.version <= after);
        self.log.range(missed..).for_each(|change| _ = watcher.tell(change));
        self.watchers.push(watcher);
        received
    }

    /// Forgets every version but the present one.
    pub fn compact(&mut self) {
        self.compacted = self.version;
        self.log.clear();
        self.open_lists.clear();
    }

    pub fn end_watches(&mut self) {
        self.watchers.clear();
    }
}
