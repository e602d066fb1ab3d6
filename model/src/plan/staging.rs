//! The revisions that a rollout has in use, ready to render.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Plan;
use crate::{
    api::{FederatedSpec, FederatedStatus, Rollout, Target},
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{ClusterName, ObjectId, ResourceId},
    kinds,
    render::{Resource, Template},
    rollout::{Revision, Rules, WorkloadsToTest},
    select::Selected,
    value_source::FrozenSource,
};

#[derive(Debug, Default)]
pub enum Staging {
    #[default]
    Off,
    /// The stored progress stands.
    Paused,
    On(Rules),
}

/// `rollout.pin`, and whether the spec has been edited under it.
#[derive(Debug)]
pub struct Pin {
    pub revision: String,
    held_back: Option<String>,
}

impl Pin {
    /// A pin leaves the history as it is, so its last entry is the spec's revision from before the pin.
    fn new(revision: &str, newest: &str, stored: &FederatedStatus) -> Self {
        let before = stored.rollout.iter().flat_map(|progress| progress.history.last());
        let is_edited = newest != revision && before.into_iter().all(|entry| entry.revision != newest);
        Self { revision: revision.into(), held_back: is_edited.then(|| newest.into()) }
    }

    pub fn blocker(&self) -> Option<Failure> {
        let (pin, edit) = (&self.revision, self.held_back.as_ref()?);
        let message = format!(
            "spec.rollout.pin holds the fleet at revision {pin}, so the edit made since ({edit}) runs nowhere: run `fleetsync rollback --undo`"
        );
        Some(Failure::new(Reason::Pinned, message))
    }
}

#[derive(Debug)]
pub struct Revisions {
    /// That of the spec.
    pub newest: Arc<Revision>,
    pub newest_id: String,
    selected_now: Selected,
    templates: BTreeMap<String, Result<Arc<Template>, Failure>>,
    /// Those that name selected Secrets. One that is no longer selected must outlast its revision.
    with_secrets: BTreeMap<String, Arc<Revision>>,
}

impl Revisions {
    pub fn new(spec: &FederatedSpec, selected_now: &Selected, sources: Vec<FrozenSource>) -> Self {
        let newest = Arc::new(Revision { sources, ..Revision::of(spec, &selected_now.manifests) });
        Self {
            newest_id: newest.id(),
            newest,
            selected_now: selected_now.clone(),
            templates: BTreeMap::new(),
            with_secrets: BTreeMap::new(),
        }
    }

    pub fn knows(&self, id: &str) -> bool {
        self.templates.get(id).is_some_and(Result::is_ok)
    }

    pub fn learn(
        &mut self,
        owner: &ObjectId,
        spec: &FederatedSpec,
        id: &str,
        revision: Result<&Arc<Revision>, &Failure>,
    ) {
        let template = revision.map_err(Clone::clone).and_then(|revision| {
            self.with_secrets.extend((!revision.secrets.is_empty()).then(|| (id.into(), revision.clone())));
            let then = revision.restore(spec);
            let mut template = Template::new(owner, then.into(), &revision.selected_with(&self.selected_now))?;
            (template.revision, template.frozen) = (id.into(), FrozenSource::thaw(&revision.sources));
            Ok(template.with_hub_additions(&self.selected_now.hub_additions).into())
        });
        self.templates.insert(id.into(), template);
    }

    fn template(&self, id: &str) -> Result<Arc<Template>, Failure> {
        let unknown = || Err(Failure::new(Reason::RevisionUnavailable, format!("revision {id} has not been read")));
        self.templates.get(id).cloned().unwrap_or_else(unknown)
    }

    /// The resources of revision `to` that `from` lacks, or has in another form.
    fn changed(&self, from: Option<&String>, to: &str) -> BTreeSet<ResourceId> {
        let (from, to) = (from.and_then(|id| self.template(id).ok()), self.template(to).ok());
        let before: BTreeSet<_> = from.iter().flat_map(|from| from.resources()).map(|one| one.digest).collect();
        let resources = to.iter().flat_map(|to| to.resources());
        resources.filter(|one| !before.contains(&one.digest)).map(|one| one.id.clone()).collect()
    }

    fn workloads_to_test(&self, target: &Template, last_good: Option<&String>) -> WorkloadsToTest {
        let has_pods = |one: &&Resource| {
            kinds::is_workload(&one.id) && one.hook().is_none() && {
                let spec = one.body()["spec"].take();
                spec["replicas"] != 0 && spec["suspend"] != true
            }
        };
        let all: BTreeSet<_> = target.resources().filter(has_pods).map(|one| one.id.clone()).collect();
        let changed = &all & &self.changed(last_good, &target.revision);
        if changed.is_empty() { WorkloadsToTest::AnyOf(all) } else { WorkloadsToTest::EachOf(changed) }
    }

    /// Fills in the rollout's part of `plan`, and gives what each cluster renders from.
    pub fn stage(
        &self,
        (object, rollout): (&ObjectId, &Rollout),
        clusters: &[&Facts],
        stored: &FederatedStatus,
        plan: &mut Plan,
    ) -> Result<BTreeMap<ClusterName, Result<Arc<Template>, Failure>>, Failure> {
        let target = rollout.pin.as_ref().unwrap_or(&self.newest_id);
        plan.revision = Some(target.clone());
        let mut rules = Rules::new((object, rollout), target, &plan.approvals, clusters)?;
        let (template, last_good) =
            (self.template(target)?, stored.rollout.as_ref().and_then(|progress| progress.last_good.as_ref()));
        self.with_secrets
            .get(target)
            .map_or(Ok(()), |revision| revision.check_secrets(&self.selected_now, &stored.inventory))?;
        plan.pin = rollout.pin.as_ref().map(|pin| Pin::new(pin, &self.newest_id, stored));
        rules.workloads = (last_good != Some(target)).then(|| self.workloads_to_test(&template, last_good));
        plan.listed = template.resources().map(|resource| resource.id.clone()).collect();
        plan.in_target = plan.listed.clone();
        plan.staging = Staging::On(rules);

        let applied = stored.clusters.iter().filter(|entry| entry.revision.as_deref() == Some(target));
        let mut given: BTreeMap<_, _> = applied.map(|entry| (&entry.name, target)).collect();
        given.extend(stored.rollout.iter().flat_map(|progress| progress.assignments()));
        plan.assigned =
            clusters.iter().filter_map(|one| Some((one.name.clone(), (*given.get(&one.name)?).clone()))).collect();
        for id in plan.assigned.values().collect::<BTreeSet<_>>() {
            plan.listed
                .extend(self.template(id).iter().flat_map(|template| template.resources()).map(|one| one.id.clone()));
            if *id != self.newest_id {
                plan.outdated.insert(id.clone(), self.changed(Some(id), &self.newest_id));
            }
        }
        // It may be gone from the hub when a rollback needs it, so it stays until the target has passed.
        let in_use = plan.assigned.values().chain(last_good).collect::<BTreeSet<_>>();
        let named =
            in_use.into_iter().filter_map(|id| self.with_secrets.get(id)).flat_map(|revision| &revision.secrets);
        plan.retained.extend(named.filter(|secret| !self.newest.secrets.contains(secret)).map(Target::of));
        let waiting = || Err(Failure::new(Reason::WaitingForRollout, "the rollout has not reached it yet"));
        let template = |name| plan.assigned.get(name).map_or_else(waiting, |id| self.template(id));
        Ok(clusters.iter().map(|cluster| (cluster.name.clone(), template(&cluster.name))).collect())
    }
}
