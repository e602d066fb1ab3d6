//! Narrows the candidates down to the picked ones, by what is known of their room, dependencies and copies.

use std::{collections::BTreeMap, sync::Arc};

use super::{Plan, renderings::Stop, schedule::Scheduler};
use crate::{
    api::{ClusterStatus, Pick},
    capacity::{Unknown, Workload},
    conditions::find,
    failure::Reason,
    fleet::{Contact, Member},
    identity::ClusterName,
    kinds,
    placement::{
        Exclusion, divide,
        pick::{self, Fit},
    },
    render::{Rendered, Resource},
};

/// What a cluster would get, as far as that is known before it is picked.
pub type Preview<'p> = dyn FnMut(&Member) -> Result<Rendered, Stop> + 'p;

impl<'a> Scheduler<'a> {
    /// Returns the members that get the object.
    pub fn pick(&mut self, preview: &mut Preview<'_>, plan: &mut Plan) -> Result<Vec<&'a Member>, Stop> {
        self.seek_copies(preview, plan)?;
        let mut members = self.candidates.clone();
        let Some(rule) = &self.placement.pick else {
            self.note_shortfall((members.len(), 0), plan);
            return Ok(members);
        };
        let (stored, wanted) = (self.situation.stored, usize::try_from(rule.count).unwrap_or(0));
        let entries = BTreeMap::from_iter(stored.clusters.iter().map(|entry| (&entry.name, entry)));
        let entry_of = |member: &Member| entries.get(&member.facts.name).copied();
        let is_incumbent = |member: &&Member| entry_of(member).is_some_and(|entry| entry.picked && entry.reached);

        let mut fits = BTreeMap::new();
        let (mut staying, mut stuck) = (0, 0);
        for member in members.iter().copied().filter(is_incumbent) {
            let is_stuck = self.is_stuck(member, preview)?;
            stuck += usize::from(is_stuck);
            if is_stuck || self.lacks_dependency(member).is_some() {
                fits.insert(member.facts.name.clone(), Fit::Unfit);
            } else {
                staying += usize::from(!self.has_failed(member));
            }
        }
        // Room is looked at only when there is a pick to make, so that it moves nothing by itself.
        let needs_room = self.is_rebalancing || staying < wanted;
        let only_stuck_ones_move = staying + stuck >= wanted;
        for member in &members {
            let name = &member.facts.name;
            if self.situation.found.is_some_and(|found| found.contains_key(name))
                && entries.values().all(|it| !it.reached)
            {
                fits.insert(name.clone(), Fit::HasCopies);
            } else if !is_incumbent(member) || (self.is_rebalancing && !fits.contains_key(name)) {
                let fit = match self.lacks_dependency(member) {
                    None if needs_room && only_stuck_ones_move && self.record.passed_over.contains(name) => {
                        Err(Exclusion::PassedOver)
                    }
                    None if needs_room => self.fit(member, rule, preview)?,
                    None => Ok(None),
                    Some(exclusion) => Err(exclusion),
                };
                match fit {
                    Ok(fit) => fits.extend(fit.map(|fit| (name.clone(), fit))),
                    Err(Exclusion::CapacityUnknown(_)) if entry_of(member).is_some_and(|entry| entry.picked) => {}
                    Err(_) if is_incumbent(member) => _ = fits.insert(name.clone(), Fit::Unfit),
                    Err(exclusion) => _ = plan.excluded.insert(name.clone(), exclusion),
                }
            }
        }
        members.retain(|member| !plan.excluded.contains_key(&member.facts.name));
        self.note_shortfall((members.len(), wanted), plan);

        // A rebalance forgets every pick but those whose capacity is not known.
        let is_unknown = |name: &ClusterName| self.rooms.is_some() && !fits.contains_key(name);
        let counts = |entry: &&ClusterStatus| !self.is_rebalancing || (entry.picked && is_unknown(&entry.name));
        let remembered = stored.clusters.iter().filter(counts);
        plan.rankings = pick::pick(self.object, rule, &members, remembered, self.outages.as_ref(), &fits);
        members.retain(|member| plan.is_picked(&member.facts.name));
        Ok(members)
    }

    fn lacks_dependency(&self, member: &Member) -> Option<Exclusion> {
        let lacking = self.situation.dependencies.iter().find(|(_, placed)| !placed.contains(&member.facts.name));
        lacking.map(|(dependency, _)| Exclusion::LacksDependency(dependency.clone()))
    }

    fn is_divided(&self, resource: &Resource) -> bool {
        !self.placement.divide_replicas.is_empty() && divide::total(resource).is_some()
    }

    /// Whether pods have found no place there for `pendingFor`. Divided ones first try the other picks.
    fn is_stuck(&mut self, member: &Member, preview: &mut Preview<'_>) -> Result<bool, Stop> {
        let scheduled = find(&self.situation.stored.conditions, "Scheduled");
        let is_short = scheduled.is_some_and(|it| Reason::parse(&it.reason) == Some(Reason::InsufficientCapacity));
        if self.rooms.is_none() {
            return Ok(false);
        }
        for resource in preview(member)?.iter() {
            let given = self.record.given.iter().find(|given| given.resource == resource.id);
            let given = given.map(|given| given.on(&member.facts.name));
            let Some(rooms) = self.rooms.as_mut().filter(|_| given.is_none() || is_short) else { continue };
            let Some(mut workload) = rooms.workload(resource, member) else { continue };
            workload.replicas = given.unwrap_or(workload.replicas);
            if !kinds::is_run(&workload.id) && rooms.stuck_at(member, &workload).is_some() {
                if rooms.estimate(member, &workload, &[]).is_ok_and(|it| it.fits() >= workload.replicas) {
                    self.record.passed_over.push(member.facts.name.clone());
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A workload that is not divided has to fit whole, and a divided one with one replica at least.
    fn fit(
        &mut self,
        member: &Member,
        rule: &Pick,
        preview: &mut Preview<'_>,
    ) -> Result<Result<Option<Fit>, Exclusion>, Stop> {
        let resources = if self.rooms.is_some() { preview(member)? } else { Rendered::default() };
        let mut resources = Vec::from_iter(resources.iter().map(|one| (self.is_divided(one), one)));
        resources.sort_by_key(|(is_divided, _)| *is_divided);
        let Some(rooms) = &mut self.rooms else { return Ok(Ok(None)) };
        if matches!(member.contact, Contact::Lost { .. }) {
            return Ok(Err(Exclusion::CapacityUnknown(Unknown::NotReady)));
        }
        let (mut placed, mut percent) = (Vec::<Workload>::new(), i64::MAX);
        for (is_divided, resource) in resources {
            let Some(workload) = rooms.workload(resource, member).filter(|it| it.replicas > 0) else { continue };
            let fits = match rooms.estimate(member, &workload, &placed) {
                Ok(estimate) => estimate.fits(),
                Err(unknown) => return Ok(Err(Exclusion::CapacityUnknown(unknown))),
            };
            let clusters = if is_divided { i64::from(rule.count.max(1)) } else { 1 };
            let needed = (workload.replicas - 1) / clusters + 1;
            if fits < if is_divided { 1 } else { needed } {
                return Ok(Err(Exclusion::NoRoom(resource.id.clone())));
            }
            percent = percent.min(fits.saturating_mul(100) / needed);
            placed.push(workload.with_replicas(needed.min(fits)));
        }
        Ok(Ok(Some(match percent {
            _ if placed.is_empty() => Fit::Roomy(100),
            ..100 => Fit::Tight(percent),
            _ => Fit::Roomy(percent),
        })))
    }

    /// Where the status has no picks or shares, it may have been lost. Then the copies tell what they were.
    fn seek_copies(&self, preview: &mut Preview<'_>, plan: &mut Plan) -> Result<(), Stop> {
        let stored = self.situation.stored;
        let lacks_picks = self.placement.pick.is_some() && stored.clusters.iter().all(|entry| !entry.reached);
        let lacks_shares = self.placement.remembers_shares() && self.record.given.is_empty();
        if !lacks_picks && !lacks_shares {
            return Ok(());
        }
        for member in self.candidates.iter().filter(|member| !matches!(member.contact, Contact::Lost { .. })) {
            let resources = preview(member)?;
            let lasting = || resources.iter().filter(|one| one.hook().is_none());
            let mut sought = Vec::from_iter(lasting().filter(|one| lacks_shares && self.is_divided(one)).cloned());
            // A namespace stays behind when a pick moves on, and a Job may be cleaned up.
            let telling = |one: &&Arc<Resource>| (kinds::is_kept_by_default(&one.id), kinds::is_run(&one.id));
            sought.extend(lasting().min_by_key(telling).filter(|_| lacks_picks && sought.is_empty()).cloned());
            plan.sought.extend((!sought.is_empty()).then(|| (member.facts.name.clone(), sought)));
        }
        Ok(())
    }
}
