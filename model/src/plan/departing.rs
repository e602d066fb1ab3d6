//! The releases that are leaving a cluster, with their delete hooks.

use std::{collections::BTreeSet, sync::Arc};

use super::{Plan, inputs::TemplateResolver};
use crate::{
    api::{FederatedSpec, FederatedStatus, ReleaseRun},
    failure::{Failure, Reason},
    fleet::Fleet,
    hook::{self, Hook},
    identity::ObjectId,
    intent::Intent,
    kinds,
    render::{Resource, Template},
};

/// Fills in `plan.departing`, from the releases that the clusters have on record and are not to keep.
pub fn find(
    owner: &ObjectId,
    (spec, own): (&FederatedSpec, &Result<Arc<Template>, Failure>),
    resolver: &mut TemplateResolver,
    (fleet, stored): (&Fleet, &FederatedStatus),
    plan: &mut Plan,
) {
    // A chart's delete hooks need nothing of the spec, so a mistake there does not stop them.
    let Ok(template) = own.clone().or_else(|_| Template::new(owner, blank(spec).into(), &[]).map(Arc::new)) else {
        return;
    };
    let has_own_hooks =
        || spec.manifests().any(|manifest| Hook::read(&manifest).is_some_and(|hook| hook.runs_on_delete()));
    let unusable = own.as_ref().err().filter(|_| has_own_hooks()).map(|failure| {
        Failure::new(
            Reason::HookFailed,
            format!("its delete hooks cannot run: set spec.deletion.skipHooks, or correct {failure}"),
        )
    });
    let intent = Intent::of(stored);
    for entry in stored.clusters.iter().filter(|entry| !entry.releases.is_empty()) {
        let Some(member) = fleet.get(&entry.name) else { continue };
        let stays = |release: &str| match plan.selected.get(&entry.name) {
            None => false,
            Some(Err(_)) => true,
            Some(Ok(_)) if release == hook::WHOLE_OBJECT => true,
            Some(Ok(all)) => all.iter().any(|resource| resource.is_part_of(release)),
        };
        let leaving: Vec<_> = entry.releases.iter().filter(|run| !stays(&run.name)).collect();
        let render = |run: &&ReleaseRun| match &unusable {
            Some(failure) if run.name == hook::WHOLE_OBJECT => Err(failure.clone()),
            _ => resolver.departing(owner, &template, (&member.facts, &run.name), &mut plan.needs),
        };
        let all: Result<Vec<_>, _> = Vec::from_iter(leaving.iter().map(render)).into_iter().collect();
        let wanted = plan.selected.get(&entry.name).into_iter().flatten().flat_map(|all| all.iter());
        let (wanted, held) = (BTreeSet::from_iter(wanted.map(|one| &one.id)), intent.resources_on(&entry.name));
        // What lives on under another name is not being uninstalled.
        let lives_on =
            |one: &Arc<Resource>| one.hook().is_none() && !kinds::is_container(&one.id) && wanted.contains(&one.id);
        // Nothing is written that the intent lacks.
        let is_on_record = |one: &&Arc<Resource>| one.hook().is_none() || held.contains(&one.id);
        let all = all.map(|releases| {
            let ending = releases.iter().filter(|release| !release.iter().any(lives_on));
            ending.flat_map(|release| release.iter()).filter(is_on_record).cloned().collect()
        });
        plan.departing.extend((!leaving.is_empty()).then(|| (entry.name.clone(), all)));
    }
}

fn blank(spec: &FederatedSpec) -> FederatedSpec {
    let (overrides, charts, variables_from) = Default::default();
    FederatedSpec { manifests: Some(Vec::new()), overrides, charts, variables_from, ..spec.clone() }
}
