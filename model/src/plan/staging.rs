//! The revisions that a rollout has in use, ready to render.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::Plan;
use crate::{
    api::{FederatedSpec, FederatedStatus, Rollout, Target},
    failure::{Failure, Reason},
    fleet::Facts,
    identity::{ClusterName, ObjectId},
    render::Template,
    rollout::{Revision, Rules},
};

#[derive(Debug, Default)]
pub enum Staging {
    #[default]
    Off,
    /// The stored progress stands.
    Paused,
    On(Rules),
}

#[derive(Debug)]
pub struct Revisions {
    /// That of the spec.
    pub newest: Arc<Revision>,
    pub newest_id: String,
    selected_now: Vec<Value>,
    templates: BTreeMap<String, Result<Arc<Template>, Failure>>,
    /// Selected Secrets that a revision names. One that is no longer selected must outlast it.
    secrets: BTreeMap<String, Vec<Target>>,
}

impl Revisions {
    pub fn new(spec: &FederatedSpec, selected_now: &[Value]) -> Self {
        let newest = Arc::new(Revision::of(spec, selected_now));
        Self {
            newest_id: newest.id(),
            newest,
            selected_now: selected_now.into(),
            templates: BTreeMap::new(),
            secrets: BTreeMap::new(),
        }
    }

    pub fn knows(&self, id: &str) -> bool {
        self.templates.get(id).is_some_and(Result::is_ok)
    }

    pub fn learn(&mut self, owner: &ObjectId, spec: &FederatedSpec, id: &str, revision: Result<&Revision, &Failure>) {
        let template = revision.map_err(Clone::clone).and_then(|revision| {
            self.secrets.insert(id.into(), revision.secrets.iter().map(Target::of).collect());
            let (manifests, overrides) =
                (Some(revision.manifests.iter().map(Into::into).collect()), revision.overrides.clone());
            let then = FederatedSpec { manifests, overrides, ..spec.clone() };
            let mut template = Template::new(owner, then.into(), &revision.selected_with(&self.selected_now))?;
            template.revision = id.into();
            Ok(template.into())
        });
        self.templates.insert(id.into(), template);
    }

    fn template(&self, id: &str) -> Result<Arc<Template>, Failure> {
        let unknown = || Err(Failure::new(Reason::RevisionUnavailable, format!("revision {id} has not been read")));
        self.templates.get(id).cloned().unwrap_or_else(unknown)
    }

    /// Fills in the rollout's part of `plan`, and gives what each cluster renders from.
    pub fn stage(
        &self,
        rollout: &Rollout,
        clusters: &[&Facts],
        stored: &FederatedStatus,
        plan: &mut Plan,
    ) -> Result<BTreeMap<ClusterName, Result<Arc<Template>, Failure>>, Failure> {
        let target = rollout.pin.as_ref().unwrap_or(&self.newest_id);
        plan.revision = Some(target.clone());
        let rules = Rules::new(rollout, target, &plan.approvals, clusters)?;
        plan.listed = self.template(target)?.resources().map(|resource| resource.id.clone()).collect();
        plan.in_target = plan.listed.clone();
        plan.staging = Staging::On(rules);

        let applied = stored.clusters.iter().filter(|entry| entry.revision.as_ref() == Some(target));
        let mut given: BTreeMap<_, _> = applied.map(|entry| (&entry.name, target)).collect();
        given.extend(stored.rollout.iter().flat_map(|progress| progress.assignments()));
        plan.assigned =
            clusters.iter().filter_map(|one| Some((one.name.clone(), (*given.get(&one.name)?).clone()))).collect();
        for id in plan.assigned.values().collect::<std::collections::BTreeSet<_>>() {
            plan.listed
                .extend(self.template(id).iter().flat_map(|template| template.resources()).map(|one| one.id.clone()));
        }
        // A rollback could not bring a Secret back, so it stays until the target has passed.
        let last_good = stored.rollout.iter().filter_map(|progress| progress.last_good.as_ref());
        for id in plan.assigned.values().chain(last_good).collect::<std::collections::BTreeSet<_>>() {
            plan.retained.extend(
                self.secrets
                    .get(id)
                    .into_iter()
                    .flatten()
                    .filter(|secret| {
                        !self.secrets.get(&self.newest_id).is_some_and(|selected| selected.contains(secret))
                    })
                    .cloned(),
            );
        }
        let waiting = || Err(Failure::new(Reason::WaitingForRollout, "the rollout has not reached it yet"));
        let template = |name| plan.assigned.get(name).map_or_else(waiting, |id| self.template(id));
        Ok(clusters.iter().map(|cluster| (cluster.name.clone(), template(&cluster.name))).collect())
    }
}
