//! Plans for a `Federated<Kind>`, and keeps the status that KubeFed's readers expect.

use std::sync::Arc;

use fleetsync_model::{
    dialect::HubWrite,
    kubefed::{self, PlanInputs, mirror::Outcome, replicas},
    object::{Leftovers, Planned},
    plan::Plan,
};
use serde_json::json;

use super::{KubeFedState, versions::PropagatedVersions};
use crate::{
    client::hub,
    clock,
    object::{Host, Planning, State},
};

pub struct KubeFedPlanning {
    kubefed: Arc<KubeFedState>,
    versions: PropagatedVersions,
}

impl KubeFedPlanning {
    pub fn new(kubefed: Arc<KubeFedState>) -> Self {
        Self { kubefed, versions: PropagatedVersions::default() }
    }

    fn inputs<'a>(&'a self, state: &'a State) -> PlanInputs<'a> {
        let namespace = state.object.id.namespace.clone().unwrap_or_default();
        PlanInputs {
            settings: &self.kubefed.settings,
            fleet: &state.fleet.members,
            limit: self.kubefed.limits.lock().get(&namespace).cloned().unwrap_or_default(),
            preference: self.kubefed.preferences.lock().get(&(namespace, state.object.id.name.clone())).cloned(),
        }
    }
}

/// `None` until every cluster has answered.
pub fn outcome(state: &State) -> Option<Outcome<'_>> {
    Outcome::new(state.plan.as_ref().filter(|_| state.is_established())?, &state.fleet.members, &state.progress())
}

impl Planning for KubeFedPlanning {
    fn prepare(&mut self, state: &mut State, host: &mut Host<'_>) {
        if self.versions.take_outcome(host) {
            state.plan = None;
        }
    }

    fn plan(&mut self, state: &State, _: &mut Host<'_>) -> Planned {
        let Some(theirs) = state.object.kubefed() else { return Planned::Unknown };
        // Without the recorded versions, every copy would be written again.
        let recorded = self.versions.recorded(theirs).or(state.object.is_deleting().then(Default::default));
        let Some(recorded) = recorded else { return Planned::Unknown };
        let unread = state.fleet.unread.concerning(&state.object.id).cloned();
        Planned::Ready(Plan { recorded, unread, ..kubefed::plan(&state.object, theirs, &self.inputs(state)) }.into())
    }

    fn follow_up(&mut self, state: &mut State, host: &mut Host<'_>) -> Leftovers {
        self.versions.sync(state, host);
        Leftovers::default()
    }

    /// What a ReplicaSchedulingPreference puts into the spec, or else KubeFed's status.
    fn own_write(&self, state: &State, host: &Host<'_>) -> Option<HubWrite> {
        let (object, outcome) = (&state.object, outcome(state)?);
        let (theirs, plan, generation) = (object.kubefed()?, state.plan.as_ref()?, object.metadata.generation);
        if let Some(spec) = replicas::schedule(&object.id, theirs, &self.inputs(state), plan, &state.progress()) {
            return Some(HubWrite::Patch(json!({"spec": spec})));
        }
        let status = outcome.status(theirs, generation, clock::wall())?;
        for warning in outcome.warnings(theirs, generation) {
            host.services.hub.record_soon(hub::reference(object), &object.metadata, warning);
        }
        Some(HubWrite::ReplaceStatus(json!(status)))
    }
}
