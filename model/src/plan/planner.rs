//! Makes the plans of one generation of an object.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use serde_json::json;

use super::{
    Life, Plan, Situation,
    checks::{check_policy, check_size},
    departing,
    dividing::Templates,
    inputs::{ExternalInputs, TemplateResolver},
    moving::{Horizon, Replicas},
    renderings::{self, Renderings, Stop},
    room::Rooms,
    schedule::Scheduler,
    staging::{Revisions, Staging},
    warnings::{self, Warning},
};
use crate::{
    api::{Apply, Deletion, DeletionPolicy, FederatedSpec, FederatedStatus, Mode, StatusBack},
    failure::{Failure, Reason},
    fleet::{Facts, Member},
    identity::{Digest, ObjectId, ResourceId},
    interned::unless_default,
    kinds,
    observation::{self, Observation},
    order::Policy,
    placement::Exclusion,
    render::{Meter, Rendered, Resource, Template, staged_sources},
    rollout::Revision,
    select::Selected,
    tenancy::{Account, Role},
    value_source::FrozenSource,
};

static USUAL_POLICY: LazyLock<Arc<Policy>> = LazyLock::new(Arc::default);
static USUAL_OBSERVATION: LazyLock<Arc<Observation>> = LazyLock::new(Arc::default);

/// It renders again only for inputs that it has not seen.
#[derive(Debug)]
pub struct Planner {
    id: ObjectId,
    spec: Arc<FederatedSpec>,
    template: Result<Arc<Template>, Failure>,
    /// `None` if the plan is to show where things end up, with no regard to a rollout.
    revisions: Option<Box<Revisions>>,
    observation: Result<Arc<Observation>, Failure>,
    retained: Vec<crate::api::Target>,
    to_orphan: BTreeSet<ResourceId>,
    unknown_variables: Option<Warning>,
    /// `None` if the selected resources come from files.
    hub_cluster_id: Option<String>,
    renderings: Renderings,
    resolver: TemplateResolver,
    /// The first rendering, if there is none without Helm or the hub.
    sample: Option<Rendered>,
    horizon: Horizon,
    has_planned: bool,
}

impl Planner {
    /// What an actor's own thread can spare.
    pub const SHORT_BUDGET: u64 = 256 << 10;
    /// Enough for any one rendering, so that each try gets further.
    pub const LONG_BUDGET: u64 = renderings::MAX_COST;

    pub fn new(id: &ObjectId, spec: Arc<FederatedSpec>, selected: Result<&Selected, &Failure>) -> Self {
        let template = selected
            .map_err(Clone::clone)
            .and_then(|selected| {
                Ok(Template::new(id, spec.clone(), &selected.manifests)?.with_hub_additions(&selected.hub_additions))
            })
            .map(Arc::new);
        let returned =
            template.iter().filter(|_| spec.status_back != StatusBack::None).flat_map(|template| &template.selected);
        Self {
            id: id.clone(),
            observation: Observation::new(&spec, returned.cloned().collect())
                .map(|it| unless_default(it, &USUAL_OBSERVATION)),
            retained: selected.map(|selected| selected.retained.clone()).unwrap_or_default(),
            to_orphan: selected.map(|selected| selected.to_orphan.clone()).unwrap_or_default(),
            unknown_variables: warnings::unknown_variables(&spec),
            hub_cluster_id: selected.ok().and_then(|selected| selected.hub_cluster_id.clone()),
            template,
            revisions: None,
            spec,
            renderings: Renderings::default(),
            resolver: TemplateResolver::default(),
            sample: None,
            horizon: Horizon::Eventually,
            has_planned: false,
        }
    }

    /// The same, but it follows `spec.rollout` and `addFirst`. It must then be taught the revisions that are in use.
    pub fn staged(
        id: &ObjectId,
        spec: Arc<FederatedSpec>,
        selected: Result<&Selected, &Failure>,
        sources: Vec<FrozenSource>,
    ) -> Self {
        let mut planner = Self::new(id, spec.clone(), selected);
        planner.horizon = Horizon::NextStep;
        let is_staged = spec.rollout.is_some() && spec.apply.mode != Mode::ReportDiff && planner.template.is_ok();
        planner.revisions =
            selected.ok().filter(|_| is_staged).map(|selected| Revisions::new(&spec, selected, sources).into());
        planner
    }

    /// For a plan of an earlier revision, with the `sources` that it holds.
    pub fn with_frozen(mut self, sources: &[FrozenSource]) -> Self {
        self.template.iter_mut().for_each(|template| Arc::make_mut(template).frozen = FrozenSource::thaw(sources));
        self
    }

    /// The spec's own revision, which has to be stored before it is used.
    pub fn newest(&self) -> Option<(&String, &Arc<Revision>)> {
        self.revisions.as_ref().map(|revisions| (&revisions.newest_id, &revisions.newest))
    }

    /// Whether the work that is left is for other content than `stored` speaks of. After a restart it is not.
    pub fn has_news_for(&self, stored: &FederatedStatus) -> bool {
        let recorded = stored.spec_revision.as_ref().or(stored.revision.as_ref());
        let is_recorded = |id: &String| stored.revision.as_ref() == Some(id);
        let frozen = self.newest().filter(|(_, newest)| !newest.sources.is_empty());
        self.has_planned
            || self.template.as_ref().ok().map(|template| &template.revision) != recorded
            || frozen.is_some_and(|(id, _)| {
                !is_recorded(id) && self.spec.rollout.as_ref().is_some_and(|it| it.pin.is_none())
            })
    }

    /// Whether it holds only a small spec's own manifests.
    pub fn is_cheap(&self) -> bool {
        let FederatedSpec { select, overrides, rollout, health, placement, .. } = &*self.spec;
        (select.is_empty() && overrides.is_empty() && rollout.is_none() && health.is_empty())
            && (placement.divide_replicas.is_empty() && placement.by_capacity.is_none())
            && self.template.as_ref().is_ok_and(|template| template.bytes <= 2 << 10 && !template.has_external_inputs())
    }

    /// Gives it what earlier plans have listed in their `needs`.
    pub fn set_inputs(&mut self, inputs: ExternalInputs) {
        self.resolver.set_inputs(inputs);
    }

    pub fn learn(&mut self, id: &str, revision: Result<&Arc<Revision>, &Failure>) {
        if let Some(revisions) = self.revisions.as_mut().filter(|revisions| !revisions.knows(id)) {
            revisions.learn(&self.id, &self.spec, id, revision);
        }
    }

    /// This may take a minute. An actor calls [`Self::plan_within`].
    pub fn plan(&mut self, situation: Situation<'_>) -> Plan {
        loop {
            if let Some(plan) = self.plan_within(situation, Self::LONG_BUDGET) {
                return plan;
            }
        }
    }

    /// `None` if it would take more rendering than `budget`. What has been rendered is kept for the next try.
    pub fn plan_within(&mut self, situation: Situation<'_>, budget: u64) -> Option<Plan> {
        self.renderings.begin(budget);
        let (apply, deletion, life) =
            (Apply::clone(&self.spec.apply), Deletion::clone(&self.spec.deletion), situation.life);
        let account = apply.service_account_name.as_ref().map(|name| Account::named(name, &self.id)).transpose();
        let observation = self.observation.clone().unwrap_or_default();
        let policy =
            Policy { apply, deletion, observation, account: account.clone().ok().flatten(), ..Policy::default() };
        let mut plan = Plan {
            revision: self.template.as_ref().ok().map(|template| template.revision.clone()),
            policy: unless_default(policy, &USUAL_POLICY),
            namespace: self.id.namespace.clone(),
            suspended_on: self.spec.suspend_on.iter().map(|name| name.as_str().into()).collect(),
            inherited_only: (situation.stored.clusters.iter())
                .filter(|entry| entry.inherited && life == Life::Deleting)
                .map(|entry| entry.name.clone())
                .collect(),
            approvals: self.spec.approvals.to_vec(),
            approved_by: self.spec.approved_by.clone(),
            listed: self
                .template
                .iter()
                .flat_map(|template| template.resources())
                .map(|resource| resource.id.clone())
                .collect(),
            retained: self.retained.clone(),
            to_orphan: self.to_orphan.clone(),
            selects: !self.spec.select.is_empty(),
            staging: if self.spec.rollout.is_some() { Staging::Paused } else { Staging::Off },
            life,
            how_to_abandon: "set spec.deletion.policy to Orphan",
            ..Plan::default()
        };
        let lacked_sample = self.lacks_sample();
        // Deleting needs only the inventory, so a broken manifest does not stand in its way.
        let placed = match (life == Life::Living).then(|| self.place(situation, &mut plan)) {
            None | Some(Ok(())) => Ok(()),
            Some(Err(Stop::Failed(failure))) => Err(failure),
            Some(Err(Stop::OutOfBudget)) => return None,
        };
        if lacked_sample && !self.lacks_sample() {
            return self.plan_within(situation, budget);
        }
        let runs_delete_hooks = !self.spec.deletion.skip_hooks && self.spec.deletion.policy == DeletionPolicy::Delete;
        if runs_delete_hooks && situation.stored.clusters.iter().any(|entry| !entry.releases.is_empty()) {
            let (content, fleet) = ((&*self.spec, &self.template), (situation.fleet, situation.stored));
            departing::find(&self.id, content, &mut self.resolver, fleet, &mut plan);
        }
        self.renderings.finish();
        self.resolver.finish();
        let ExternalInputs { sources, .. } = &self.resolver.inputs;
        let staged = self.newest().map(|_| staged_sources(&self.id, &self.spec)).unwrap_or_default();
        let read = plan.needs.sources.union(&staged).filter_map(|id| sources.get(id)?.as_ref().ok());
        plan.sources = Vec::from_iter(read.map(|source| source.status())).into();
        plan.value_sources = (!sources.is_empty()).then(|| sources.clone());
        self.has_planned |= self.resolver.inputs.cover(&plan.needs);
        let own_revision = self.template.as_ref().ok().map(|template| &template.revision);
        plan.spec_revision = own_revision.filter(|own| Some(*own) != plan.revision.as_ref()).cloned();
        let suspended =
            || Failure::new(Reason::Suspended, "spec.suspend is set: unset it to let changes reach the members");
        plan.halt =
            check_policy(&plan.policy, life).and(account).and(placed).err().or(self.spec.suspend.then(suspended));
        if plan.halt.is_some() && self.spec.rollout.is_some() {
            plan.staging = Staging::Paused;
        }
        if plan.halt.is_some() {
            plan.scheduling.clone_from(&situation.stored.scheduling);
        }
        if plan.halt.is_some() && self.horizon == Horizon::NextStep && self.spec.placement.remembers_shares() {
            plan.replicas =
                situation.stored.clusters.iter().filter_map(|it| Some((it.name.clone(), it.replicas?))).collect();
        }
        if plan.halt.is_some() || self.spec.apply.mode == Mode::ReportDiff {
            plan.demand.values_mut().for_each(Vec::clear);
        }
        Some(plan)
    }

    fn place(&mut self, situation: Situation<'_>, plan: &mut Plan) -> Result<(), Stop> {
        let (id, spec) = (self.id.clone(), self.spec.clone());
        let is_guess = self.lacks_sample() && spec.placement.by_capacity.is_some();
        let is_ready_to_move = self.template.is_ok() && !spec.suspend && !is_guess;
        let mut scheduler = Scheduler::new(&id, &spec.placement, situation, is_ready_to_move, plan)?;
        let members = scheduler.pick(&mut |member| self.preview(member, situation.fleet.len()), plan)?;
        // A pick that was made only to get a rendering is not recorded.
        plan.rankings.retain(|name, _| !is_guess || situation.stored.cluster(name).is_some_and(|entry| entry.picked));
        let clusters: Vec<_> = members.iter().map(|member| &*member.facts).collect();
        let mut templates: Templates = match self.revisions.as_ref().zip(self.spec.rollout.as_ref()) {
            Some((revisions, rollout)) => revisions.stage((&id, rollout), &clusters, situation.stored, plan)?,
            None => clusters.iter().map(|cluster| (cluster.name.clone(), self.template.clone())).collect(),
        };
        plan.has_names_by_cluster = templates.values().flatten().any(|template| template.has_names_by_cluster());
        for cluster in clusters.iter().filter(|one| one.role(self.id.namespace.as_deref()) != Role::Refused) {
            if let Some(entry) = templates.get_mut(&cluster.name)
                && let Ok(template) = entry
            {
                *entry = self.resolver.complete(&self.id, template, cluster, &mut plan.needs);
            }
        }
        let overridden = self.render(&clusters, &templates, plan)?;
        if self.lacks_sample() {
            self.sample = plan.selected.values().flatten().next().cloned();
        }
        let listed_by_cluster = plan.list_rendered();
        let overridden = overridden.iter().flat_map(|all| all.iter()).map(|one| &**one);
        let resources = self.template.iter().flat_map(|template| template.resources()).chain(overridden);
        let warnings = [
            warnings::unknown_clusters(&self.spec, situation.fleet),
            self.unknown_variables.clone(),
            warnings::repeated_entries(resources),
        ];
        plan.warnings = warnings.into_iter().flatten().collect();
        let shares = scheduler.divide(&members, &templates, plan)?;
        let replicas = scheduler.give(&shares, self.horizon, plan);
        self.set_replicas(replicas, plan)?;
        scheduler.await_replacements(plan);
        scheduler.drop_met_claims(plan);
        scheduler.finish(&members, plan);

        let template = self.template.as_ref().map_err(Clone::clone)?;
        self.observation.as_ref().map_err(Clone::clone)?;
        self.spec
            .depends_on
            .iter()
            .enumerate()
            .try_for_each(|(index, named)| crate::dependencies::resolve(&self.id, index, named).map(drop))?;
        let rendered = plan.selected.values().flatten().filter(|_| plan.has_names_by_cluster);
        let runs = |all: &Rendered| all.iter().filter(|one| kinds::is_job(&one.id)).count() + self.spec.charts.len();
        let jobs =
            rendered.map(runs).max().unwrap_or_else(|| plan.listed.iter().filter(|id| kinds::is_job(id)).count());
        let feedback: usize =
            self.spec.feedback.iter().map(|asked| asked.name.len() + observation::MAX_FEEDBACK_BYTES + 8).sum();
        let scheduling = if self.spec.placement.pick.is_some() || !plan.replicas.is_empty() { 32 } else { 0 };
        let assignment =
            plan.selected.keys().filter(|_| self.revisions.is_some()).map(|name| name.as_str().len() + 3).max();
        let per_cluster = 120 + 230 * jobs + feedback + scheduling + assignment.unwrap_or(0);
        // A name that one cluster alone has is in the status twice.
        let once = template.bytes + template.inventory_bytes + 2 * json!(listed_by_cluster).to_string().len();
        let once = once + plan.scheduling.as_ref().map_or(0, |record| json!(record).to_string().len());
        let once = once + plan.needs.sources.iter().map(|id| id.name.len() + 150).sum::<usize>();
        Ok(check_size(once, per_cluster, plan.selected.keys())?)
    }

    /// Fills in `plan.selected`. Returns each different result of the overrides.
    fn render(&mut self, clusters: &[&Facts], templates: &Templates, plan: &mut Plan) -> Result<Vec<Rendered>, Stop> {
        let mut alike = BTreeMap::<_, (_, Vec<_>)>::new();
        for (&cluster, template) in clusters.iter().filter_map(|one| Some((one, templates.get(&one.name)?))) {
            let rendered = match template {
                _ if cluster.role(self.id.namespace.as_deref()) == Role::Refused => {
                    Err(Failure::new(Reason::NotAllowed, Exclusion::NotAdmitted.to_string()))
                }
                Ok(template) if let Some(inputs) = template.inputs(cluster) => {
                    alike.entry(inputs).or_insert((template, Vec::new())).1.push(cluster);
                    continue;
                }
                Ok(template) => self.without_originals(cluster, template, template.base()),
                Err(failure) => Err(failure.clone()),
            };
            plan.selected.insert(cluster.name.clone(), rendered);
        }
        let mut results = Vec::new();
        for (&inputs, (template, clusters)) in &alike {
            let rendered = self.renderings.get(inputs, alike.len(), |meter| template.render(clusters[0], meter))?;
            for cluster in clusters {
                let own = rendered.clone().and_then(|all| self.without_originals(cluster, template, all));
                plan.selected.insert(cluster.name.clone(), own);
            }
            results.extend(rendered);
        }
        Ok(results)
    }

    fn without_originals(&self, member: &Facts, template: &Template, rendered: Rendered) -> Result<Rendered, Failure> {
        match &member.cluster_id {
            _ if template.selected.is_empty() || self.hub_cluster_id.is_none() => Ok(rendered),
            None => Err(Failure::new(Reason::Pending, "it has shown no clusterID yet, so it may be the hub itself")),
            // On the hub a selected resource would be its own copy, unless its namespace has another name there.
            found if *found == self.hub_cluster_id => {
                let is_moved = |id| member.namespace_template.is_some() && crate::mapping::namespace_of(id).is_some();
                Ok(rendered
                    .iter()
                    .filter(|one| !template.selected.contains(&one.id) || is_moved(&one.id))
                    .cloned()
                    .collect())
            }
            Some(_) => Ok(rendered),
        }
    }

    /// What `member` would get, without waiting for a rollout or for Helm. Another cluster's charts stand in for its own.
    fn preview(&mut self, member: &Member, clusters: usize) -> Result<Rendered, Stop> {
        let Ok(template) = &self.template else { return Ok(Rendered::default()) };
        if template.has_external_inputs() {
            return Ok(self.sample.clone().unwrap_or_default());
        }
        let Some(inputs) = template.inputs(&member.facts) else { return Ok(template.base()) };
        match self.renderings.get(inputs, clusters, |meter| template.render(&member.facts, meter)) {
            Ok(Ok(rendered)) => Ok(rendered),
            Ok(Err(_)) | Err(Stop::Failed(_)) => Ok(template.base()),
            Err(Stop::OutOfBudget) => Err(Stop::OutOfBudget),
        }
    }

    /// Whether scheduling needs to see the resources, and they are known only once some cluster has been rendered.
    fn lacks_sample(&self) -> bool {
        let placement = &self.spec.placement;
        (placement.pick.is_some() || placement.remembers_shares())
            && self.sample.is_none()
            && self.template.as_ref().is_ok_and(|template| template.has_external_inputs())
    }

    /// The arithmetic of what fits on `member`, for each of the workloads that `plan` has or would have there.
    pub fn explain_room(&mut self, member: &Member, situation: Situation<'_>, plan: &Plan) -> Vec<String> {
        self.renderings.begin(Self::LONG_BUDGET);
        let own = plan.selected.get(&member.facts.name).and_then(|rendered| rendered.clone().ok());
        let resources = own.or_else(|| self.preview(member, 1).ok()).unwrap_or_default();
        let rooms = Rooms::new(&self.id, self.spec.placement.by_capacity.as_ref(), situation);
        let Ok(Some(mut rooms)) = rooms else { return Vec::new() };
        let explain = |resource: &Arc<Resource>| {
            let workload = rooms.workload(resource, member)?;
            let estimate = rooms.estimate(member, &workload, &[]).map(|estimate| estimate.to_string());
            Some(format!("{}: {}", resource.id, estimate.unwrap_or_else(|why| format!("not known, since {why}"))))
        };
        resources.iter().filter_map(explain).collect()
    }

    fn set_replicas(&mut self, shares: Replicas, plan: &mut Plan) -> Result<(), Stop> {
        for (cluster, shares) in shares {
            let Some(Ok(whole)) = plan.selected.get(&cluster) else { continue };
            let parts = whole.iter().map(|one| (one.digest.to_string(), shares.get(&one.id)));
            let divide = |meter: &mut Meter| {
                let scale = |one: &Arc<Resource>| match shares.get(&one.id) {
                    Some(&share) if meter.spend(one.bytes).is_ok() => scaled(one, share),
                    _ => one.clone(),
                };
                Ok(whole.iter().map(scale).collect())
            };
            let divided = self.renderings.get(Digest::of(&json!(Vec::from_iter(parts))), 1, divide)?;
            plan.selected.insert(cluster, divided);
        }
        Ok(())
    }
}

fn scaled(workload: &Resource, (replicas, is_moving): (i64, bool)) -> Arc<Resource> {
    let mut body = workload.body();
    body.get_mut("spec")
        .and_then(|spec| spec.as_object_mut())
        .map(|spec| spec.insert("replicas".into(), replicas.into()));
    Resource { is_moving, ..workload.moved(workload.id.clone(), body) }.into()
}
