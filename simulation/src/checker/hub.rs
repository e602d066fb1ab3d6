//! Checks what an operator writes to the hub.

use serde_json::Value;

use super::{
    Checker, Milestone, Sender, reveals_secret,
    truth::{content, items, manifests, name, owner_name},
};
use crate::server::{Change, kinds::*};

pub fn is_ready(object: &Value) -> bool {
    let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
    items(&status["conditions"])
        .any(|it| it["type"] == "Ready" && it["status"] == "True" && it["observedGeneration"] == *generation)
}

fn picks(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["status"]["clusters"])
        .filter(|entry| entry["picked"] == true)
        .filter_map(|entry| entry["name"].as_str())
}

impl Checker {
    pub(super) fn hub_written(&mut self, Change { target, before, after, .. }: &Change, by: &Sender) {
        let (before, Some(after)) = (before.as_deref().unwrap_or_default(), after.as_deref()) else { return };
        let is_new = |pointer| before.pointer(pointer) != after.pointer(pointer);
        if target.kind == LEASE {
            if after["spec"]["holderIdentity"] != "" && (is_new("/spec/holderIdentity") || is_new("/spec/acquireTime"))
            {
                self.terms.push((by.shard, by.process));
            }
            return;
        }
        if reveals_secret(&if target.kind == EVENT { after } else { &after["status"] }.to_string()) {
            self.violation(format_args!("secret values: {} {} shows one", target.kind.name, target.name));
        }
        if after["status"]["rollout"]["phase"] == "RolledBack" && is_new("/status/rollout/phase") {
            self.count(Milestone::RolledBack);
        }
        if items(&after["status"]["evictions"]).any(|eviction| eviction["state"] == "Held") {
            self.count(Milestone::RemovalHeld);
        }
        if items(&after["status"]["conditions"]).any(|condition| condition["reason"] == "InsufficientCapacity") {
            self.count(Milestone::ShortOfCapacity);
        }
        let owner = owner_name(target.kind, after);
        // A stand-in yields to a member that matches again before its copies have gone.
        let is_stand_in =
            |member| items(&before["status"]["clusters"]).any(|it| it["name"] == member && it["standIn"] == true);
        for member in picks(before).filter(|member| !is_stand_in(*member) && picks(after).all(|still| still != *member))
        {
            self.check_lost_pick(&owner, member);
        }
        if is_ready(after) && [OBJECT, CLUSTER_OBJECT].contains(&target.kind) {
            self.check_ready(&owner, after);
            self.ready_at.insert(owner, by.sent);
        }
    }

    /// A watch may show any earlier state, so a reason to leave the member out counts whenever it arose.
    fn has_always_been_eligible(&self, owner: &str, member: &str) -> bool {
        let mut standings =
            self.truths.iter().map(|(_, truth)| truth.standing(owner, member)).skip_while(Option::is_none);
        standings.all(|standing| standing.is_some_and(|standing| standing.is_eligible))
    }

    /// The truth takes the picks from the status, so each one that goes has to have had a reason.
    fn check_lost_pick(&mut self, owner: &str, member: &str) {
        if !self.has_always_been_eligible(owner, member) {
            return;
        }
        if self.may_seem_down(member) {
            self.count(Milestone::FailedOver);
        } else {
            self.violation(format_args!("stale never deletes: {owner} has left {member}, where all was well"));
        }
    }

    /// A deaf watch may hide a change of a copy, of a member or of what is selected. What the spec itself holds must have arrived.
    fn check_ready(&mut self, owner: &str, object: &Value) {
        let placement = &object["spec"]["placement"];
        let is_due = |member: &str| placement["pick"].is_null() && self.has_always_been_eligible(owner, member);
        let named = Vec::from_iter(items(&placement["clusters"]).filter(|member| member.as_str().is_some_and(is_due)));
        for member in items(&object["status"]["clusters"]).map(|entry| &entry["name"]).chain(named) {
            for manifest in &manifests(&object["spec"]) {
                let mut delivered =
                    self.delivered.iter().filter(|(place, _)| *member == place.member && place.name == name(manifest));
                if !delivered.any(|(_, held)| content(manifest) == held) {
                    self.violation(format_args!(
                        "green is true: {owner} is Ready, and its {} never ran on {member}",
                        name(manifest)
                    ));
                }
            }
        }
    }
}
