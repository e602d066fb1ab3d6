//! What an ObjectActor does differently for a `Federated<Kind>`: its plan, and the status that KubeFed's readers expect.

use std::collections::BTreeSet;

use fleetsync_model::{
    identity::ClusterName,
    intent::Intent,
    kubefed::{self, PlanInputs, mirror::Outcome, replicas},
    plan::{Aim, Plan},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{Definition, ObjectActor, versions::PropagatedVersions, writes::Write};
use crate::client::{hub, request::Request};

#[derive(Default)]
pub struct Mirroring {
    pub versions: PropagatedVersions,
    /// Clusters that hold a copy, and may be missing from the intent.
    sighted: BTreeSet<ClusterName>,
}

impl ObjectActor {
    fn inputs(&self) -> Option<PlanInputs<'_>> {
        let (state, id) = (self.shared.kubefed.as_ref()?, &self.object.id);
        let namespace = id.namespace.clone().unwrap_or_default();
        Some(PlanInputs {
            settings: &state.settings,
            fleet: &self.fleet.members,
            limit: state.limits.lock().get(&namespace).cloned().unwrap_or_default(),
            preference: state.preferences.lock().get(&(namespace, id.name.clone())).cloned(),
        })
    }

    /// `None` until the recorded versions have been read: without them every copy would be written again.
    pub(super) fn plan_for_kubefed(&self) -> Option<Plan> {
        let (theirs, versions) = (self.object.kubefed.as_ref()?, &self.mirroring.as_ref()?.versions);
        let recorded = versions.recorded(theirs).or(self.object.is_deleting().then(Default::default))?;
        let unread = self.fleet.unread.concerning(&self.object.id).cloned();
        Some(Plan { recorded, unread, ..kubefed::plan(&self.object, theirs, &self.inputs()?) })
    }

    pub(super) fn sighted(&mut self, cluster: ClusterName) {
        self.mirroring.as_mut().map(|mirroring| mirroring.sighted.insert(cluster));
    }

    /// A copy on a cluster that is not selected is removed like any other, once the intent has it.
    pub(super) fn admit_sightings(&mut self) -> Option<Write> {
        let (plan, sighted) = (self.plan.as_ref()?, &mut self.mirroring.as_mut()?.sighted);
        let reached = Intent::of(&self.object.status).clusters;
        sighted.retain(|name| {
            self.fleet.members.contains_key(name) && !reached.contains(name) && plan.aim(name) == Aim::Evacuate
        });
        (!sighted.is_empty()).then(|| {
            Write::Status(kubefed::reaching(&self.object, &self.object.status, sighted.iter()).into(), Vec::new())
        })
    }

    pub(super) fn outcome(&self) -> Option<Outcome<'_>> {
        let is_settled = self.object.has_finalizer()
            && !self.object.is_deleting()
            && !self.must_reread
            && self.definition == Definition::Unchecked;
        Outcome::new(self.plan.as_ref().filter(|_| is_settled)?, &self.fleet.members, &self.links.progress())
    }

    /// The next write, once the engine has none.
    pub(super) fn mirror(&self) -> Option<Write> {
        let (object, state) = (&*self.object, self.shared.kubefed.as_ref()?);
        let (theirs, outcome, metadata) = (object.kubefed.as_ref()?, self.outcome()?, &object.metadata);
        let path = hub::object_path(&object.id);
        if let Some(spec) =
            replicas::schedule(&object.id, theirs, &self.inputs()?, self.plan.as_ref()?, &self.links.progress())
        {
            let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": spec});
            return Some(Write::Mirror(Request::merge_patch(path, &patch)));
        }
        let status = outcome.status(theirs, metadata.generation, Timestamp::now())?;
        outcome.warnings(theirs, metadata.generation).into_iter().for_each(|warning| state.record(object, warning));
        Some(Write::Mirror(hub::status_request(path, metadata, status)))
    }
}
