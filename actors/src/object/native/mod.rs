//! Plans for a `FederatedObject` or a `ClusterFederatedObject`, from its spec, its selection, its charts and its revisions.

mod charts;
mod hub_reads;
mod revisions;
mod scheduling;
mod selection;
mod status_back;
mod values;

use std::{collections::BTreeSet, sync::Arc};

use fleetsync_model::{
    api::{FederatedSpec, StatusBack},
    capacity::Capacities,
    object::{Content, Leftovers, Planned},
    plan::{ExternalInputs, Life, Plan, Planner, Situation, await_dependencies, placed_dependencies},
    render::staged_sources,
    rollout::Revision,
    tenancy,
};

pub use charts::ChartServices;
use charts::Charts;
use revisions::Revisions;
use scheduling::{CapacityUse, CopyFinder};
use selection::SelectionFollower;
use status_back::StatusBackWriter;
use values::{Frozen, Values};

use super::{Host, Job, Planning, State};
use crate::{clock, messages::ObjectMessage, sources::HubResources, workers::Workers};

pub struct NativePlanning {
    hub_resources: Arc<HubResources>,
    workers: Arc<Workers>,
    chart_services: Arc<ChartServices>,
    spec: Option<Arc<FederatedSpec>>,
    /// For that spec and the present selection. It is away while `rendering` runs.
    planner: Option<Box<Planner>>,
    rendering: Job<Box<Planner>>,
    content: Content,
    selection: SelectionFollower,
    values: Values,
    /// The part of them that the planner was made with.
    frozen: Option<Frozen>,
    charts: Charts,
    revisions: Revisions,
    status_back: StatusBackWriter,
    /// Only under `byCapacity`.
    capacity: Option<CapacityUse>,
    copies: CopyFinder,
}

impl NativePlanning {
    pub fn new(hub_resources: Arc<HubResources>, workers: Arc<Workers>, chart_services: Arc<ChartServices>) -> Self {
        let (spec, planner, rendering, selection, values, charts, revisions, status_back) = Default::default();
        Self {
            hub_resources,
            workers,
            chart_services,
            spec,
            planner,
            rendering,
            content: Content::Same,
            selection,
            values,
            frozen: None,
            charts,
            revisions,
            status_back,
            capacity: None,
            copies: CopyFinder::default(),
        }
    }

    /// The spec's own revision, under a rollout.
    fn newest(&self, state: &State) -> Option<(String, Arc<Revision>)> {
        let (id, revision) = self.planner.as_ref().filter(|_| !state.object.is_deleting())?.newest()?;
        Some((id.clone(), revision.clone()))
    }

    /// `None` if it takes long. Then a worker thread renders, and the planner keeps the results for the next try.
    fn plan_here(&mut self, mut planner: Box<Planner>, life: Life, state: &State, host: &mut Host<'_>) -> Option<Plan> {
        let (object, fleet, found) = (state.object.clone(), state.fleet.clone(), self.copies.found.clone());
        let asks = life == Life::Living && self.spec.as_ref().is_some_and(|spec| spec.placement.by_capacity.is_some());
        self.capacity = asks.then(|| self.capacity.take().unwrap_or_else(|| CapacityUse::new(state, host)));
        let dependencies = placed_dependencies(&object, |id| host.services.store.lock().get(id).cloned());
        let plan_within = move |planner: &mut Planner, capacities: Option<&Capacities>, budget| {
            let situation = Situation::new(&fleet.members, &object.status, clock::wall());
            let (labels, dependencies, found) = (Some(&fleet.labels), &dependencies[..], found.as_deref());
            planner.plan_within(Situation { labels, life, capacities, dependencies, found, ..situation }, budget)
        };

        let mut locked = self.capacity.as_ref().map(|capacity| capacity.all.lock());
        if let Some(mut plan) = plan_within(&mut planner, locked.as_deref(), Planner::SHORT_BUDGET) {
            if let Some((capacity, locked)) = self.capacity.as_ref().zip(locked.as_mut()) {
                capacity.record(locked, &mut plan, state, host);
            }
            self.planner = Some(planner);
            return Some(plan);
        }
        let (capacities, workers, id) = (locked.map(|it| it.clone()), self.workers.clone(), state.object.id.clone());
        let render = move || {
            plan_within(&mut planner, capacities.as_ref(), Planner::LONG_BUDGET);
            planner
        };
        self.rendering = host.start(async move { workers.run(&id, render).await });
        None
    }

    /// Adds what the plan needs to know of other objects, and tells them what this one lists.
    fn relate(plan: &mut Plan, spec: &FederatedSpec, state: &State, host: &Host<'_>) {
        let (object, store) = (&state.object, &host.services.store);
        plan.unread = state.fleet.unread.concerning(&object.id).cloned();
        if plan.life == Life::Living
            && (plan.selects || spec.rollout.is_some() || plan.has_names_by_cluster)
            && plan.defect().is_none()
        {
            // What a cluster that does not render has, it still wants.
            let is_incomplete = plan.has_names_by_cluster && plan.selected.values().any(Result::is_err);
            let retained = object.status.inventory.iter().filter(|id| is_incomplete || plan.retains(id));
            let listed = plan.listed.iter().chain(retained).cloned().collect();
            store.lock().set_listed(&object.id, object.metadata.generation, &listed);
        }
        await_dependencies(plan, object, |id| store.lock().get(id).cloned());
    }
}

impl Planning for NativePlanning {
    fn prepare(&mut self, state: &mut State, host: &mut Host<'_>) {
        let spec = state.object.spec.clone().ok();
        let before = std::mem::replace(&mut self.spec, spec);
        let is_edited = before.as_ref().map(Arc::as_ptr) != self.spec.as_ref().map(Arc::as_ptr) && before != self.spec;
        // Watches keep no order among themselves, so a change that came before the edit may still be on its way.
        if is_edited {
            self.selection.start_over();
            self.values = Values::default();
            self.charts.queue.retry_now();
        }
        if self.values.take_changes(host) {
            host.services.store.lock().freshness.inputs_changed(&state.object.id);
            self.charts.queue.retry_now();
            state.plan = None;
        }
        if self.charts.take_outcomes(state, host) {
            state.plan = None;
        }
        // A rendering is finished and used first, or a selection that keeps changing would never get a plan.
        let may_follow = is_edited || !self.rendering.is_running();
        if (may_follow && self.selection.follow(&self.hub_resources, &state.object, host)) || is_edited {
            (self.planner, self.rendering, state.plan) = Default::default();
        }
        if let Some(planner) = self.rendering.finished() {
            self.planner = Some(planner);
            host.address.send(ObjectMessage::Step);
        }
        self.copies.take_outcome();
        if self.revisions.take_outcome(host) {
            state.plan = None;
        }
    }

    fn plan(&mut self, state: &State, host: &mut Host<'_>) -> Planned {
        let (object, nothing) = (&state.object, Ok(Arc::default()));
        // Deleting needs only the inventory.
        let (life, selection) = match object.is_deleting() {
            true => (Life::Deleting, Some(nothing)),
            false if self.rendering.is_running() => return Planned::Soon(self.content),
            false => (Life::Living, self.selection.result.clone()),
        };
        let (Ok(spec), Some(selection)) = (&object.spec, selection) else { return Planned::Unknown };
        let selected = selection.as_ref().map(|selection| &selection.selected);
        // The plan tells of an account that is not valid.
        let may_read =
            life == Life::Living && tenancy::hub_account(&host.services.config.tenancy, &object.id, spec).is_ok();
        let staged = if may_read { staged_sources(&object.id, spec) } else { BTreeSet::new() };
        let Some(frozen) = self.values.freeze(&staged) else {
            self.values.follow(&staged, &self.hub_resources, object, host);
            return Planned::Soon(self.content);
        };
        // A change of them is a new revision.
        if self.frozen.replace(frozen.clone()).is_some_and(|before| before != frozen) {
            self.planner = None;
        }
        let selected = frozen.as_ref().and(selected);
        let new_planner =
            || Planner::staged(&object.id, spec.clone(), selected, frozen.clone().unwrap_or_default()).into();
        let planner = self.planner.get_or_insert_with(new_planner);
        self.content = if planner.has_news_for(&object.status) { Content::Changed } else { Content::Same };
        let lacks_revisions = self.newest(state).is_some_and(|(id, _)| self.revisions.retention.lacks_any(object, &id));
        if lacks_revisions || self.values.is_reading() || self.charts.is_reading() {
            return Planned::Soon(self.content);
        }
        if let (Life::Living, Ok(selected)) = (life, selected) {
            let revisions = self.revisions.retention.known.values().flatten();
            let needed: BTreeSet<_> = revisions.flat_map(|revision| revision.unselected_secrets(selected)).collect();
            if needed.iter().any(|id| !selected.earlier_secrets.contains_key(id)) {
                self.selection.read_too(needed, host);
                return Planned::Unknown;
            }
        }
        let Some(mut planner) = self.planner.take() else { return Planned::Unknown };
        self.revisions.retention.known.iter().for_each(|(id, revision)| planner.learn(id, revision.as_ref()));
        planner
            .set_inputs(ExternalInputs { sources: self.values.known.clone(), renderings: self.charts.queue.known() });
        let Some(mut plan) = self.plan_here(planner, life, state, host) else { return Planned::Soon(self.content) };
        self.values.follow(&(&plan.needs.sources | &staged), &self.hub_resources, object, host);
        let members = (&*self.chart_services.members, &self.hub_resources.hub_id);
        if self.copies.is_awaited(&mut plan, members, state, host) || plan.awaits_capacity || self.values.is_reading() {
            return Planned::Soon(self.content);
        }
        plan.found = self.selection.found().collect();
        Self::relate(&mut plan, spec, state, host);
        if self.charts.provide(&mut plan, &self.chart_services, state, host) {
            return self.plan(state, host);
        } else if self.charts.is_reading() {
            return Planned::Soon(self.content);
        }
        Planned::Ready(plan.into())
    }

    fn is_cheap(&self) -> bool {
        self.planner.as_ref().is_some_and(|planner| planner.is_cheap())
            && self.revisions.retention.is_idle()
            && self.charts.is_unused()
            && self.status_back.writes.is_idle()
    }

    fn follow_up(&mut self, state: &mut State, host: &mut Host<'_>) -> Leftovers {
        let revisions = self.revisions.sync(state, self.newest(state), host);
        let is_writing = self.status_back.write(state, self.selection.result.as_ref(), host);
        let uses_status_back = self.spec.as_ref().is_some_and(|spec| spec.status_back != StatusBack::None);
        Leftovers {
            revisions,
            charts: self.charts.clear_if_deleted(state, host),
            returned_statuses: is_writing && uses_status_back,
        }
    }
}
