//! Checks windows, freezes and the hold for a restore.

use std::time::Duration;

use fleetsync_model::restore;
use serde_json::Value;
use tokio::time::Instant;

use super::{Checker, Milestone, Sender, truth::items};
use crate::{
    history::{Fault, HUB},
    server::{Change, kinds::*},
};

/// From a decision until the write that stores it is sent.
const DECIDING: Duration = Duration::from_secs(15);

/// The clusters that are assigned a revision that passes `test`.
fn assigned(object: &Value, test: impl Fn(&str) -> bool) -> Vec<&str> {
    let revisions = object["status"]["rollout"]["assigned"].as_object().into_iter().flatten();
    revisions
        .filter(|(revision, _)| test(revision))
        .flat_map(|(_, clusters)| items(clusters))
        .filter_map(Value::as_str)
        .collect()
}

impl Checker {
    pub(super) fn control_changed(&mut self, Change { target, before, after, .. }: &Change, by: Option<&Sender>) {
        let [before, after] = [before, after].map(|resource| resource.as_deref().unwrap_or_default());
        match by {
            _ if target.kind == MEMBER && after["spec"]["windows"].is_null() => _ = self.frozen.remove(&target.name),
            None if target.kind == MEMBER => _ = self.frozen.entry(target.name.clone()).or_insert_with(Instant::now),
            _ if target.name == restore::CONFIG_MAP => self.record_changed(before, after, by),
            Some(by) => {
                self.check_batch(before, after, by);
                if items(&after["status"]["clusters"]).any(|entry| entry["reason"] == "MemberAhead") {
                    self.count(Milestone::MemberAhead);
                    if !self.was_restored() {
                        self.violation(format_args!(
                            "converge: {} is held, and the hub was never set back",
                            target.name
                        ));
                    }
                }
            }
            None => {}
        }
    }

    fn record_changed(&mut self, before: &Value, after: &Value, by: Option<&Sender>) {
        let (before, after) = (&before["data"], &after["data"]);
        let is_confirmed = |(key, value): (&String, &Value)| {
            key.starts_with("held-by.") && *value == after["began"] && before[key] != *value
        };
        match by {
            _ if after["finished"] == "true" => self.holding.clear(),
            Some(by) if after.as_object().into_iter().flatten().any(is_confirmed) => {
                self.count(Milestone::HeldForRestore);
                self.holding.insert(by.shard);
            }
            _ => {}
        }
    }

    fn check_batch(&mut self, before: &Value, after: &Value, by: &Sender) {
        let rollout = &after["status"]["rollout"];
        if rollout["phase"] == "AwaitingWindow" {
            self.count(Milestone::AwaitedWindow);
        }
        let had_another = assigned(before, |revision| rollout["target"] != revision);
        let mut batch = assigned(after, |revision| rollout["target"] == revision);
        batch.retain(|cluster| had_another.contains(cluster));
        let is_out_of_time = self.has_suffered(|fault| matches!(fault, Fault::ClockJump(_) | Fault::PauseLeader(_)));
        let may_be_unaware = self.has_suffered(|fault| match fault {
            Fault::DeafWatch(HUB, plural) | Fault::LateWatch(HUB, plural, _) | Fault::Unreadable(HUB, plural, _) => {
                plural == MEMBER.plural
            }
            other => matches!(other, Fault::Partition(HUB, _) | Fault::RestoreHub),
        });
        // The run starts at an even minute.
        let is_closed = (by.sent - self.truths[0].0).as_secs() % 120 >= 60 + DECIDING.as_secs()
            && !after["spec"]["rollout"]["stages"][0]["windows"].is_null();
        for cluster in batch.into_iter().filter(|_| !is_out_of_time) {
            let is_frozen = self.frozen.get(cluster).is_some_and(|since| *since + DECIDING < by.sent);
            if is_closed || (is_frozen && !may_be_unaware) {
                self.violation(format_args!("windows: a batch has started on {cluster} while it was closed"));
            }
        }
    }
}
