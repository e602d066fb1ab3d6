//! What each cluster says of a selected resource, for `statusBack`.

use std::collections::BTreeMap;

use super::State;
use crate::{
    api::StatusBack,
    fleet::Contact,
    identity::{ClusterName, ResourceId},
    plan::{Aim, Plan},
    select::status_back::MemberAnswer,
    status::Progress,
};

impl<A: Clone> State<A> {
    /// A deleted object takes back what it has written.
    pub fn status_back(&self) -> StatusBack {
        let spec = self.object.spec.as_ref().ok().filter(|_| !self.object.is_deleting());
        spec.map(|spec| spec.status_back).unwrap_or_default()
    }

    pub fn answers<'a>(
        &'a self,
        plan: &'a Plan,
        id: &ResourceId,
        progress: &BTreeMap<ClusterName, Progress<'a>>,
    ) -> BTreeMap<&'a ClusterName, MemberAnswer<'a>> {
        let clusters = self.object.status.clusters.iter().filter(|entry| entry.reached).map(|entry| &entry.name);
        let answer = |name: &'a ClusterName| {
            let (aim, contact) = (plan.aim(name), &self.fleet.members.get(name)?.contact);
            let is_outdated = plan.is_outdated(name, id);
            let has = if is_outdated { MemberAnswer::Outdated } else { MemberAnswer::Has };
            let answer = match (&aim, progress.get(name)) {
                (Aim::Deliver(rendered), _) if rendered.iter().all(|one| one.id != *id) && !is_outdated => return None,
                // It counts for no sum, but its entry stays for as long as its copy does.
                (Aim::Evacuate, _) if self.status_back() == StatusBack::Status => return None,
                (Aim::Evacuate | Aim::Hold(_), _) => MemberAnswer::Silent,
                _ if matches!(contact, Contact::Lost { .. }) => MemberAnswer::Silent,
                (_, Some(Progress::Reported(report))) => report.statuses.get(id).map_or(MemberAnswer::Lacks, has),
                _ => MemberAnswer::Awaited,
            };
            Some((name, answer))
        };
        plan.selected.keys().chain(clusters).filter_map(answer).collect()
    }
}
