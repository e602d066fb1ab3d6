//! Makes the plans of one generation of an object.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Life, Plan,
    checks::{check_policy, check_size},
    schedule,
    staging::{Revisions, Staging},
    warnings::{self, Warning},
};
use crate::{
    api::{FederatedSpec, FederatedStatus, Mode, StatusBack},
    failure::{Failure, Reason},
    fleet::{Facts, Fleet, Member},
    identity::{ClusterName, ObjectId, ResourceId},
    kinds,
    observation::{self, Observation},
    order::Policy,
    placement::{self, Exclusion, divide},
    render::{Rendered, Resource, Template},
    rollout::Revision,
    select::Selected,
    tenancy::{Account, Standing},
};

/// All that a plan depends on, besides the spec and what it selects.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub fleet: &'a Fleet,
    pub life: Life,
    pub stored: &'a FederatedStatus,
    pub now: Timestamp,
}

/// What a cluster was rendered from: its facts and a revision.
type Basis = (Arc<Facts>, Result<String, Failure>);

type Templates = BTreeMap<ClusterName, Result<Arc<Template>, Failure>>;

/// The replicas of each divided workload on one cluster.
type Shares = BTreeMap<ResourceId, i64>;

/// It renders a cluster again only when that cluster's facts or its share of the replicas change.
#[derive(Debug)]
pub struct Planner {
    id: ObjectId,
    spec: Arc<FederatedSpec>,
    template: Result<Arc<Template>, Failure>,
    /// `None` if the plan is to show where things end up, with no regard to a rollout.
    revisions: Option<Revisions>,
    observation: Result<Arc<Observation>, Failure>,
    retained: Vec<crate::api::Target>,
    to_orphan: BTreeSet<ResourceId>,
    unknown_variables: Option<Warning>,
    /// `None` if the selected resources come from files.
    hub_cluster_id: Option<String>,
    rendered: BTreeMap<ClusterName, (Basis, Result<Rendered, Failure>)>,
    divided: BTreeMap<ClusterName, (Rendered, Shares, Rendered)>,
}

impl Planner {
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
            observation: Observation::new(&spec, returned.cloned().collect()).map(Arc::new),
            retained: selected.map(|selected| selected.retained.clone()).unwrap_or_default(),
            to_orphan: selected.map(|selected| selected.to_orphan.clone()).unwrap_or_default(),
            unknown_variables: warnings::unknown_variables(&spec),
            hub_cluster_id: selected.ok().and_then(|selected| selected.hub_cluster_id.clone()),
            template,
            revisions: None,
            spec,
            rendered: BTreeMap::new(),
            divided: BTreeMap::new(),
        }
    }

    /// The same, but it follows `spec.rollout`. It must then be taught the revisions that are in use.
    pub fn staged(id: &ObjectId, spec: Arc<FederatedSpec>, selected: Result<&Selected, &Failure>) -> Self {
        let mut planner = Self::new(id, spec.clone(), selected);
        let is_staged = spec.rollout.is_some() && spec.apply.mode != Mode::ReportDiff && planner.template.is_ok();
        planner.revisions = selected.ok().filter(|_| is_staged).map(|selected| Revisions::new(&spec, selected));
        planner
    }

    /// The spec's own revision, which has to be stored before it is used.
    pub fn newest(&self) -> Option<(&String, &Arc<Revision>)> {
        self.revisions.as_ref().map(|revisions| (&revisions.newest_id, &revisions.newest))
    }

    pub fn learn(&mut self, id: &str, revision: Result<&Arc<Revision>, &Failure>) {
        if let Some(revisions) = self.revisions.as_mut().filter(|revisions| !revisions.knows(id)) {
            revisions.learn(&self.id, &self.spec, id, revision);
        }
    }

    pub fn plan(&mut self, situation: Situation<'_>) -> Plan {
        let (apply, deletion, life) = (self.spec.apply.clone(), self.spec.deletion.clone(), situation.life);
        let account = apply.service_account_name.as_ref().map(|name| Account::named(name, &self.id)).transpose();
        let observation = self.observation.clone().unwrap_or_default();
        let mut plan = Plan {
            revision: self.template.as_ref().ok().map(|template| template.revision.clone()),
            policy: Policy {
                apply,
                deletion,
                observation,
                account: account.clone().ok().flatten(),
                ..Policy::default()
            }
            .into(),
            namespace: self.id.namespace.clone(),
            suspended_on: self.spec.suspend_on.iter().map(|name| name.as_str().into()).collect(),
            inherited_only: (situation.stored.clusters.iter())
                .filter(|entry| entry.inherited && life == Life::Deleting)
                .map(|entry| entry.name.clone())
                .collect(),
            approvals: self.spec.approvals.clone(),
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
            ..Plan::default()
        };
        // Deleting needs only the inventory, so a broken manifest does not stand in its way.
        let placed = if life == Life::Living { self.place(situation, &mut plan) } else { Ok(()) };
        let own_revision = self.template.as_ref().ok().map(|template| &template.revision);
        plan.spec_revision = own_revision.filter(|own| Some(*own) != plan.revision.as_ref()).cloned();
        let suspended =
            || Failure::new(Reason::Suspended, "spec.suspend is set: unset it to let changes reach the members");
        plan.halt =
            check_policy(&plan.policy, life).and(account).and(placed).err().or(self.spec.suspend.then(suspended));
        if plan.halt.is_some() && self.spec.rollout.is_some() {
            plan.staging = Staging::Paused;
        }
        plan
    }

    fn place(&mut self, situation: Situation<'_>, plan: &mut Plan) -> Result<(), Failure> {
        let members = schedule::choose(&self.id, &self.spec.placement, situation, plan)?;
        let clusters: Vec<_> = members.iter().map(|member| &*member.facts).collect();
        let templates: Templates = match self.revisions.as_ref().zip(self.spec.rollout.as_ref()) {
            Some((revisions, rollout)) => revisions.stage(rollout, &clusters, situation.stored, plan)?,
            None => clusters.iter().map(|cluster| (cluster.name.clone(), self.template.clone())).collect(),
        };
        let mut earlier = std::mem::take(&mut self.rendered);
        for (Member { facts, .. }, template) in
            members.iter().filter_map(|member| Some((member, templates.get(&member.facts.name)?)))
        {
            let basis = (facts.clone(), template.clone().map(|template| template.revision.clone()));
            let rendered = match earlier.remove(&facts.name) {
                Some((known, rendered)) if known == basis => rendered,
                _ => self.render(facts, template),
            };
            plan.selected.insert(facts.name.clone(), rendered.clone());
            // Where no override applies, rendering again costs less than remembering.
            if !matches!((template, &rendered), (Ok(template), Ok(all)) if template.is_unchanged_in(all)) {
                self.rendered.insert(facts.name.clone(), (basis, rendered));
            }
        }
        let overridden = self.rendered.values().flat_map(|(_, rendered)| rendered.iter().flat_map(|all| all.iter()));
        let resources =
            self.template.iter().flat_map(|template| template.resources()).chain(overridden.map(|one| &**one));
        let warnings = [
            warnings::unknown_clusters(&self.spec, situation.fleet),
            self.unknown_variables.clone(),
            warnings::repeated_entries(resources),
        ];
        plan.warnings = warnings.into_iter().flatten().collect();
        self.divide(&clusters, &templates, plan)?;
        if self.spec.placement.failover.is_some() {
            schedule::await_replacements(situation.stored, plan);
        }

        let template = self.template.as_ref().map_err(Clone::clone)?;
        self.observation.as_ref().map_err(Clone::clone)?;
        self.spec
            .depends_on
            .iter()
            .enumerate()
            .try_for_each(|(index, named)| crate::dependencies::resolve(&self.id, index, named).map(drop))?;
        let jobs = plan.listed.iter().filter(|id| kinds::is_job(id)).count();
        let feedback: usize =
            self.spec.feedback.iter().map(|asked| asked.name.len() + observation::MAX_FEEDBACK_BYTES + 8).sum();
        let scheduling = if self.spec.placement.pick.is_some() || !plan.replicas.is_empty() { 32 } else { 0 };
        let assignment =
            plan.selected.keys().filter(|_| self.revisions.is_some()).map(|name| name.as_str().len() + 3).max();
        check_size(
            template.bytes + template.inventory_bytes,
            120 + 230 * jobs + feedback + scheduling + assignment.unwrap_or(0),
            plan.selected.keys(),
        )
    }

    fn render(&self, member: &Facts, template: &Result<Arc<Template>, Failure>) -> Result<Rendered, Failure> {
        if member.standing(self.id.namespace.as_deref()) == Standing::Refused {
            return Err(Failure::new(Reason::NotAllowed, Exclusion::NotAdmitted.to_string()));
        }
        let template = template.as_ref().map_err(Clone::clone)?;
        let rendered = template.render(member)?;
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

    fn divide(&mut self, members: &[&Facts], templates: &Templates, plan: &mut Plan) -> Result<(), Failure> {
        let rules = &self.spec.placement.divide_replicas;
        if rules.is_empty() {
            return Ok(());
        }
        // Each revision's total is divided over all the clusters, and a cluster takes its share of its own.
        let revisions: BTreeMap<_, _> =
            templates.values().flatten().map(|template| (&template.revision, template)).collect();
        let workloads = revisions.values().flat_map(|template| {
            template
                .resources()
                .filter_map(|resource| Some((&template.revision, &resource.id, divide::total(resource)?)))
        });
        placement::check_shares(rules)?;
        let mut shares = BTreeMap::<_, Shares>::new();
        for (revision, id, total) in workloads {
            let has_it = |name: &ClusterName| {
                templates.get(name).is_some_and(|its| its.as_ref().is_ok_and(|its| its.revision == *revision))
            };
            if !(0..=divide::MAX_REPLICAS).contains(&total) {
                return Err(Failure::invalid(
                    id,
                    format!("only 0 to {} replicas can be divided", divide::MAX_REPLICAS),
                ));
            }
            // One that does not render keeps its share, since it keeps its copies.
            let omits = |member: &Facts| {
                has_it(&member.name)
                    && plan
                        .selected
                        .get(&member.name)
                        .is_some_and(|all| all.as_ref().is_ok_and(|all| all.iter().all(|one| one.id != *id)))
            };
            let clusters: Vec<_> = members.iter().copied().filter(|member| !omits(member)).collect();
            let division = divide::divide(&self.id, rules, &clusters, total);
            for (cluster, share) in division.shares.into_iter().filter(|(cluster, _)| has_it(cluster)) {
                *plan.replicas.entry(cluster.clone()).or_default() += share;
                shares.entry(cluster).or_default().insert(id.clone(), share);
            }
            let misfit = division.misfit.map(|misfit| format!("spec.placement.divideReplicas: {id}: {misfit}"));
            plan.shortfall =
                plan.shortfall.take().or(misfit.map(|misfit| Failure::new(Reason::ReplicasDoNotFit, misfit)));
        }
        let mut earlier = std::mem::take(&mut self.divided);
        for (cluster, shares) in shares {
            let Some(Ok(rendered)) = plan.selected.get_mut(&cluster) else { continue };
            let divided = match earlier.remove(&cluster) {
                Some((whole, known, divided)) if Arc::ptr_eq(&whole, rendered) && known == shares => divided,
                _ => rendered
                    .iter()
                    .map(|one| shares.get(&one.id).map_or(one.clone(), |&share| scaled(one, share)))
                    .collect(),
            };
            self.divided.insert(cluster, (std::mem::replace(rendered, divided.clone()), shares, divided));
        }
        Ok(())
    }
}

fn scaled(workload: &Resource, replicas: i64) -> Arc<Resource> {
    let mut body = workload.body.unpack();
    body.get_mut("spec")
        .and_then(|spec| spec.as_object_mut())
        .map(|spec| spec.insert("replicas".into(), replicas.into()));
    workload.moved(workload.id.clone(), body).into()
}
