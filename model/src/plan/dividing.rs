//! Gives each of the object's clusters its replicas of each divided workload.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Plan, schedule::Scheduler};
use crate::{
    api::{ClusterShare, Division, GivenReplicas},
    capacity::{Unknown, Workload},
    failure::{Failure, Reason, name_some},
    fleet::{Contact, Member},
    identity::{ClusterName, ResourceId},
    placement::{
        self,
        add_first::Total,
        by_room::{self, Holding, Keeps},
        divide::{self, Bid, Tier},
    },
    render::{Resource, Template},
};

pub type Templates = BTreeMap<ClusterName, Result<Arc<Template>, Failure>>;

/// For each divided workload, the share of each cluster, and whether those add up.
pub type Shares = BTreeMap<ResourceId, (BTreeMap<ClusterName, i64>, Total)>;

/// One workload with one total. During a rollout, or with values by cluster, a workload may have several totals.
struct ToDivide<'t> {
    resource: &'t Resource,
    total: i64,
    /// The clusters that take their share of this total.
    takers: BTreeSet<&'t ClusterName>,
}

fn to_divide(templates: &Templates) -> Result<Vec<ToDivide<'_>>, Failure> {
    let mut alike = BTreeMap::<_, (_, Vec<_>)>::new();
    for (cluster, template) in templates.iter().filter_map(|(cluster, it)| Some((cluster, it.as_ref().ok()?))) {
        alike.entry((&template.revision, template.completion)).or_insert((template, Vec::new())).1.push(cluster);
    }
    let mut found = BTreeMap::new();
    for (template, clusters) in alike.into_values() {
        for (resource, total) in template.resources().filter_map(|one| Some((one, divide::total(one)?))) {
            if !(0..=divide::MAX_REPLICAS).contains(&total) {
                let problem = format!("only 0 to {} replicas can be divided", divide::MAX_REPLICAS);
                return Err(Failure::invalid(&resource.id, problem));
            }
            let new = || ToDivide { resource, total, takers: BTreeSet::new() };
            found.entry((&resource.id, total)).or_insert_with(new).takers.extend(&clusters);
        }
    }
    Ok(found.into_values().collect())
}

/// `id` as it is rendered for `cluster`. The outer `None` means that the cluster has no rendering.
fn rendered<'p>(plan: &'p Plan, cluster: &ClusterName, id: &ResourceId) -> Option<Option<&'p Arc<Resource>>> {
    Some(plan.selected.get(cluster)?.as_ref().ok()?.iter().find(|one| one.id == *id))
}

impl Scheduler<'_> {
    /// Each total is divided over all the clusters, and a cluster takes its share of its own.
    pub fn divide(&mut self, members: &[&Member], templates: &Templates, plan: &mut Plan) -> Result<Shares, Failure> {
        let rules = &self.placement.divide_replicas;
        placement::check_shares(rules)?;
        let workloads = if rules.is_empty() { Vec::new() } else { to_divide(templates)? };
        self.read_back(&workloads);
        self.claim_undivided(members, &workloads, plan);
        let (mut shares, mut divisions) = (Shares::new(), Vec::new());
        for workload in &workloads {
            let ToDivide { resource: Resource { id, .. }, total, takers } = workload;
            // One that does not render keeps its share, since it keeps its copies.
            let omits = |name| takers.contains(name) && rendered(plan, name, id) == Some(None);
            let members = Vec::from_iter(members.iter().copied().filter(|member| !omits(&member.facts.name)));
            let mut bids = Vec::from_iter(members.iter().map(|member| Bid::new(self.object, rules, &member.facts)));
            let misfit = divide::misfit(&bids, *total).map(|it| format!("spec.placement.divideReplicas: {id}: {it}"));
            plan.shortfall = plan.shortfall.take().or(misfit.map(|it| Failure::new(Reason::ReplicasDoNotFit, it)));
            match self.rooms {
                Some(_) => divisions.push(self.by_room(workload, &members, &mut bids, plan)),
                None => self.by_weight(&members, &mut bids, *total),
            }

            let (by_cluster, sum) = shares.entry(id.clone()).or_insert((BTreeMap::new(), Total::Placed));
            if bids.iter().map(|bid| bid.has).sum::<i64>() < *total {
                *sum = Total::Short;
            }
            // One whose total is not known yet is to grow all the same.
            let counts =
                |bid: &&Bid<'_>| takers.contains(bid.cluster) || templates.get(bid.cluster).is_none_or(Result::is_err);
            by_cluster.extend(bids.iter().filter(counts).map(|bid| (bid.cluster.clone(), bid.has)));
        }
        if !shares.is_empty() {
            self.is_short = shares.values().any(|(_, sum)| *sum == Total::Short);
        }
        // A workload that no cluster renders just now may be back in a moment.
        let is_complete = !plan.selected.is_empty() && plan.selected.values().all(Result::is_ok);
        let is_pending = |id: &ResourceId| !is_complete && !rules.is_empty() && !shares.contains_key(id);
        self.record.divisions.retain(|division| self.rooms.is_some() && is_pending(&division.resource));
        self.record.divisions.extend(divisions);
        self.record.divisions.sort_by(|a, b| a.resource.cmp(&b.resource));
        self.record.given.retain(|given| shares.contains_key(&given.resource) || is_pending(&given.resource));
        Ok(shares)
    }

    /// Takes what the copies run for what they were given, where the status does not say.
    fn read_back(&mut self, workloads: &[ToDivide<'_>]) {
        let Some(found) = self.situation.found.filter(|_| self.record.given.is_empty()) else { return };
        for id in BTreeSet::from_iter(workloads.iter().map(|workload| &workload.resource.id)) {
            let counts = found.iter().filter_map(|(cluster, copies)| Some((cluster.clone(), (*copies.get(id)?)?)));
            let replicas = BTreeMap::from_iter(counts.filter(|(_, count)| *count > 0));
            let given = GivenReplicas { resource: id.clone(), replicas, growing_from: BTreeMap::new() };
            self.record.given.extend(Some(given).filter(|given| !given.replicas.is_empty()));
        }
        // Failover leaves a member's workloads at zero.
        if self.placement.failover.is_some() && self.is_restored() && !self.record.given.is_empty() {
            let emptied = found.iter().filter(|(_, copies)| copies.values().all(|count| *count == Some(0)));
            self.record.failed_over.extend(emptied.map(|(cluster, _)| cluster.clone()));
        }
    }

    fn is_restored(&self) -> bool {
        self.situation.stored.clusters.iter().all(|entry| !entry.reached)
    }

    fn by_weight(&mut self, members: &[&Member], bids: &mut [Bid<'_>], total: i64) {
        let failed = members.iter().filter(|member| self.has_failed(member));
        let failed = BTreeSet::from_iter(failed.map(|member| &member.facts.name));
        let (fleet, failed_over) = (self.situation.fleet, &mut self.record.failed_over);
        failed_over.extend(failed.into_iter().cloned());
        let tier_of = |name: &ClusterName| match fleet.get(name) {
            _ if !failed_over.contains(name) => Tier::Living,
            Some(member) if member.contact == Contact::Ready => Tier::Recovered,
            _ => Tier::Failed,
        };
        divide::by_weight(bids, total, tier_of);
        let is_back = Vec::from_iter(bids.iter().filter(|bid| bid.has > 0 && tier_of(bid.cluster) == Tier::Recovered));
        failed_over.retain(|name| is_back.iter().all(|bid| bid.cluster != name));
    }

    /// The room for these is taken before any is divided.
    fn claim_undivided(&mut self, members: &[&Member], divided: &[ToDivide<'_>], plan: &mut Plan) {
        let Some(rooms) = &mut self.rooms else { return };
        for member in members {
            let resources = plan.selected.get(&member.facts.name).into_iter().flatten().flat_map(|all| all.iter());
            let whole = resources.filter(|one| divided.iter().all(|other| other.resource.id != one.id));
            plan.demand.insert(member.facts.name.clone(), whole.filter_map(|it| rooms.workload(it, member)).collect());
        }
    }

    /// The shares that the workload has had, and whether they were made for the present placement.
    fn earlier_shares(&self, workload: &ToDivide<'_>) -> (BTreeMap<ClusterName, ClusterShare>, bool) {
        let divisions = self.record.divisions.iter().filter(|division| division.resource == workload.resource.id);
        if let Some(Division { shares, basis, .. }) = divisions.min_by_key(|it| it.total.abs_diff(workload.total)) {
            return (shares.iter().map(|it| (it.cluster.clone(), it.clone())).collect(), *basis == self.record.basis);
        }
        let given = self.record.given.iter().filter(|given| given.resource == workload.resource.id);
        let share = |(cluster, &replicas): (&ClusterName, _)| {
            (cluster.clone(), ClusterShare { cluster: cluster.clone(), replicas, room: None, pod_shape: None })
        };
        (given.flat_map(|given| &given.replicas).map(share).collect(), self.is_restored())
    }

    fn by_room(
        &mut self,
        divided: &ToDivide<'_>,
        members: &[&Member],
        bids: &mut [Bid<'_>],
        plan: &mut Plan,
    ) -> Division {
        let ((earlier, is_current), id) = (self.earlier_shares(divided), &divided.resource.id);
        let share_of = |name: &ClusterName| earlier.get(name).map_or(0, |share| share.replicas);
        // Only a cluster that runs this total shows what its pods are like.
        let own = |name| rendered(plan, name, id).flatten().filter(|_| divided.takers.contains(name));
        let mut pods = BTreeMap::new();
        for member in members {
            let (name, rooms) = (&member.facts.name, self.rooms.as_mut());
            let workload = rooms.and_then(|it| it.workload(own(name).map_or(divided.resource, |it| it), member));
            pods.extend(workload.map(|workload| (name, (*member, workload.with_replicas(share_of(name))))));
        }
        let shape_of = |name| own(name).and(pods.get(name)).map(|(_, workload)| workload.shape().to_owned());
        let shapes = BTreeMap::from_iter(pods.keys().filter_map(|name| Some((*name, shape_of(*name)?))));

        let holding = |member: &&Member| {
            let name = &member.facts.name;
            let was = earlier.get(name).and_then(|share| share.pod_shape.as_ref());
            let is_reshaped = was.zip(shapes.get(name)).is_some_and(|(was, is)| was != is);
            let stuck_at =
                self.rooms.as_ref().zip(pods.get(name)).and_then(|(rooms, (_, it))| rooms.stuck_at(member, it));
            let is_cordoned = placement::repels(&member.facts, self.placement, false).is_some();
            let (keeps, may_grow) = match stuck_at {
                _ if self.has_failed(member) => (Keeps::AtMost(0), false),
                _ if !is_current && !is_cordoned => (Keeps::Nothing, true),
                _ if !is_current || is_reshaped => (Keeps::WhatFits, !is_cordoned),
                Some(placed) => (Keeps::AtMost(placed), false),
                None => (Keeps::All, !is_cordoned),
            };
            Holding { share: share_of(name), keeps, may_grow }
        };
        let mut holdings = Vec::from_iter(members.iter().map(holding));
        let stuck = members.iter().zip(&holdings).filter(|(_, holding)| matches!(holding.keeps, Keeps::AtMost(_)));
        let stuck = stuck.filter(|(member, _)| member.contact == Contact::Ready);
        self.stuck.extend(stuck.map(|(member, _)| (id.clone(), member.facts.name.clone())));
        self.pass_over(members, &mut holdings, &pods, divided.total);

        let mut rooms = BTreeMap::<ClusterName, Result<i64, Unknown>>::new();
        let room = |name: &ClusterName| {
            let ((member, workload), estimator) = pods.get(name).zip(self.rooms.as_mut())?;
            let beside = plan.demand.get(name).map_or(&[][..], Vec::as_slice);
            let estimate = || estimator.estimate(member, workload, beside).map(|estimate| estimate.fits());
            rooms.entry(name.clone()).or_insert_with(estimate).clone().ok()
        };
        let unplaced = by_room::divide(bids, &holdings, divided.total, room);
        if unplaced > 0 && plan.shortfall.is_none() {
            plan.shortfall = Some(no_room(divided, unplaced, &rooms));
        }

        let mut shares = Vec::new();
        for Bid { cluster, has: replicas, .. } in bids.iter().filter(|bid| bid.has > 0) {
            let before = earlier.get(*cluster);
            let measured = rooms.get(*cluster).and_then(|room| room.clone().ok());
            let is_decided = !is_current || share_of(cluster) != *replicas;
            shares.push(ClusterShare {
                cluster: (*cluster).clone(),
                replicas: *replicas,
                room: measured.filter(|_| is_decided).or(before.and_then(|share| share.room)),
                pod_shape: shapes.get(cluster).or(before.and_then(|share| share.pod_shape.as_ref())).cloned(),
            });
            let claim = pods.get(cluster).map(|(_, workload)| workload.clone().with_replicas(*replicas));
            let claims = plan.demand.entry((*cluster).clone()).or_default();
            claims.extend(claim.filter(|claim| claims.iter().all(|other| other.id != claim.id)));
        }
        Division { resource: id.clone(), total: divided.total, basis: self.record.basis.clone(), shares }
    }

    /// Pods that are unschedulable for a reason that the estimate lacks would else be passed back and forth.
    fn pass_over(
        &mut self,
        members: &[&Member],
        holdings: &mut [Holding],
        pods: &BTreeMap<&ClusterName, (&Member, Workload)>,
        total: i64,
    ) {
        let living = members.iter().zip(&*holdings).filter(|(member, _)| !self.has_failed(member));
        let only_stuck_ones_move = living.map(|(_, holding)| holding.share).sum::<i64>() >= total;
        for (member, holding) in members.iter().zip(holdings) {
            let name = &member.facts.name;
            if let (Keeps::AtMost(_), Some((_, workload)), Some(rooms)) =
                (holding.keeps, pods.get(name), &mut self.rooms)
                && member.contact == Contact::Ready
                && rooms.estimate(member, workload, &[]).is_ok_and(|estimate| estimate.fits() >= holding.share)
            {
                self.record.passed_over.push(name.clone());
            }
            holding.may_grow &= !(only_stuck_ones_move && self.record.passed_over.contains(name));
        }
    }
}

fn no_room(divided: &ToDivide<'_>, unplaced: i64, rooms: &BTreeMap<ClusterName, Result<i64, Unknown>>) -> Failure {
    let (id, total) = (&divided.resource.id, divided.total);
    let unknown = rooms.iter().filter_map(|(name, room)| Some(format!("{name} ({})", room.as_ref().err()?)));
    let unknown = Some(name_some(unknown, 3)).filter(|names| !names.is_empty());
    let unknown = unknown.map(|names| format!("; the capacity of {names} is not known")).unwrap_or_default();
    let message = format!("{id}: the clusters have room for {} of its {total} replicas{unknown}", total - unplaced);
    Failure::new(Reason::InsufficientCapacity, message)
}
