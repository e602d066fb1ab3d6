//! Checks the Deployments that are divided under `addFirst`.

use serde_json::Value;

use super::{
    Checker, Milestone, Sender, Servers, copies,
    truth::{self, Place, name, owners},
};
use crate::{
    history::{HUB, SPREADING},
    server::{Change, Target, kinds::*},
};

/// A Deployment's controller takes unavailable pods away first.
fn running(copy: &Value) -> u64 {
    [&copy["spec"]["replicas"], &copy["status"]["availableReplicas"]]
        .map(|it| it.as_u64().unwrap_or(0))
        .into_iter()
        .min()
        .unwrap_or(0)
}

impl Checker {
    pub(super) fn deployment_written(&mut self, place: &Place, change: &Change, by: &Sender, servers: &Servers) {
        let [before, after] = [&change.before, &change.after].map(|copy| copy.as_deref().map_or(0, running));
        let owner = change.before.as_ref().and_then(|copy| owners(DEPLOYMENT, copy)?.pop()).unwrap_or_default();
        // What the user has asked for at any time may still be on its way to a member.
        let promised = self.truths.iter().skip_while(|(_, truth)| !truth.kept_running.contains_key(&owner));
        let promised = promised.map(|(_, truth)| truth.kept_running.get(&owner).copied().unwrap_or(0)).min();
        let Some(total) = promised.filter(|total| after < before && *total > 0 && !self.was_restored()) else { return };
        // A member that has been left and joined again holds a copy that the hub knows nothing of.
        if self
            .truths
            .iter()
            .map(|(_, it)| it.members.contains(&place.member))
            .skip_while(|is_in| !is_in)
            .any(|is_in| !is_in)
        {
            return;
        }
        let left: u64 =
            copies(servers).filter(|(.., copy)| name(copy) == place.name).map(|(.., copy)| running(copy)).sum();
        if left < total {
            self.violation(format_args!(
                "no dip: operator {} leaves {left} of {total} replicas running, by {place:?}",
                by.process
            ));
        }
        self.count(Milestone::ReplicasMoved);
    }
}

/// A member's status tells of its pods for as long as an object of the main shard asks about it.
pub(super) fn has_true_capacities(servers: &Servers) -> Result<(), String> {
    let asking =
        servers[HUB].get(&Target::new(OBJECT, "shop", SPREADING)).filter(|it| it["metadata"]["labels"].is_null());
    servers[HUB].all(MEMBER).try_for_each(|member| {
        let is_asked = asking.is_some_and(|object| truth::is_matched(&object["spec"]["placement"], member));
        let (said, pods) = (&member["status"]["capacity"], servers[name(member)].all(POD).count());
        let said_pods = said.is_object().then(|| said["requested"]["pods"].as_str().unwrap_or("0"));
        let cpus = servers[name(member)].all(NODE).next().map(|node| &node["status"]["allocatable"]["cpu"]);
        let is_true = said_pods == is_asked.then(|| pods.to_string()).as_deref()
            && (!is_asked || Some(&said["allocatable"]["cpu"]) == cpus);
        is_true
            .then_some(())
            .ok_or_else(|| format!("converge: {} has {pods} pods, and the capacity {said}", name(member)))
    })
}
