//! What must hold once edits and faults have stopped.

use std::collections::BTreeSet;

use super::{
    Checker, Servers, copies,
    hub::is_ready,
    replicas::has_true_capacities,
    truth::{self, Place, Truth, content, name, owner_name, owners},
    uid,
};
use crate::{
    history::HUB,
    server::{Target, kinds::*},
};

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}

impl Checker {
    /// What the operator is right to leave on the members, and what could be in a wanted copy's way.
    pub fn leftovers(&self, servers: &Servers) -> Vec<(&'static str, Target)> {
        let truth = Truth::of(&servers[HUB], self.installation);
        let leftovers = copies(servers).filter(|(member, kind, copy)| {
            let is_wanted = |owner: &String| truth.wants(owner, &Place::new(member, kind, name(copy)));
            let owners = owners(kind, copy).unwrap_or_default();
            owners.is_empty() || self.strays.contains(&uid(copy)) && !owners.iter().all(is_wanted)
        });
        leftovers.map(|(member, kind, copy)| (member, Target::of(kind, copy))).collect()
    }

    /// The members hold exactly what the hub asks for, and each status says so.
    pub fn has_converged(&self, servers: &Servers) -> Result<(), String> {
        let (hub, mut held) = (&servers[HUB], BTreeSet::new());
        let truth = Truth::of(hub, self.installation);
        for (member, kind, copy) in copies(servers) {
            for owner in owners(kind, copy).unwrap_or_default() {
                let owned = (owner, Place::new(member, kind, name(copy)));
                let wanted =
                    truth.wanted.get(&owned).ok_or_else(|| format!("nothing leaks: {owned:?} is not wanted"))?;
                require(wanted == content(copy), || format!("converge: {owned:?} has other content than the hub"))?;
                held.insert(owned);
            }
        }
        if let Some(missing) = truth.wanted.keys().find(|owned| !held.contains(owned)) {
            return Err(format!("converge: {missing:?} is missing"));
        }
        if let Some(odd) = held.symmetric_difference(&truth.recorded).find(|(_, place)| place.kind != JOB.name) {
            return Err(format!("nothing leaks: the record and the member disagree on {odd:?}"));
        }
        has_true_capacities(servers)?;
        truth::objects(hub).try_for_each(|(kind, object)| {
            let (owner, placement) = (owner_name(kind, object), &object["spec"]["placement"]);
            require(!truth::is_deleting(object), || format!("converge: {owner} is still being deleted"))?;
            let candidates = hub.all(MEMBER).filter(|member| truth::is_matched(placement, member)).count();
            let needed = placement["pick"]["count"].as_u64().unwrap_or(1) as usize;
            require(kind == FEDERATED_CONFIG_MAP || is_ready(object) == (candidates >= needed), || {
                format!(
                    "green is true: {owner} has {candidates} candidates, and the conditions {}",
                    object["status"]["conditions"][0]
                )
            })?;
            let shares = copies(servers)
                .filter(|(.., copy)| name(copy) == name(object))
                .filter_map(|(.., copy)| copy["spec"]["replicas"].as_u64());
            let (shares, total) = (Vec::from_iter(shares), &object["spec"]["manifests"][0]["spec"]["replicas"]);
            let clusters = if placement["pick"].is_null() { candidates } else { needed.min(candidates) };
            let is_divided = shares.len() == clusters && (candidates == 0 || *total == shares.iter().sum::<u64>());
            require(placement["divideReplicas"].is_null() || is_divided, || {
                format!("converge: {owner} has the shares {shares:?}")
            })
        })
    }
}
