//! Gets a command's plan what the operator would know of the members: their capacity, and the copies that they hold.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use fleetsync_actors::{
    client::watch::list_patiently,
    survey::{capacity_refusal, capacity_request, find_copies},
};
use fleetsync_model::{
    capacity::{Capacities, Item, Source},
    fleet::Contact,
    hub::{HubObject, MemberRecord},
    identity::{ClusterName, Incarnation, ObjectId},
    marks::Owner,
    plan::{FoundCopies, Plan, Planner, Situation, placed_dependencies},
    render::Resource,
};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use super::inspect::Inspector;

pub const MEMBERS_AT_ONCE: usize = 16;

/// It lists each member once at most. The room that one plan takes is gone for the next.
pub struct Survey<'a> {
    inspector: &'a Inspector,
    members: &'a [MemberRecord],
    objects: &'a [HubObject],
    capacities: RefCell<Capacities>,
}

impl<'a> Survey<'a> {
    /// `objects` are those that may be dependencies.
    pub fn new(inspector: &'a Inspector, members: &'a [MemberRecord], objects: &'a [HubObject]) -> Self {
        Self { inspector, members, objects, capacities: RefCell::default() }
    }

    pub async fn plan(&self, object: &HubObject, planner: &mut Planner, situation: Situation<'_>) -> Plan {
        let find = |id: &ObjectId| self.objects.iter().find(|other| other.id == *id).cloned().map(Arc::new);
        let (dependencies, mut found) = (&placed_dependencies(object, find)[..], None);
        loop {
            let mut plan = {
                let capacities = Some(&*self.capacities.borrow());
                planner.plan(Situation { capacities, dependencies, found: found.as_ref(), ..situation })
            };
            let (demand, sought) = (std::mem::take(&mut plan.demand), std::mem::take(&mut plan.sought));
            // Its lists start only when they are needed, so they are never overdue.
            self.capacities.borrow_mut().record(&object.id, Incarnation::default(), &demand, Timestamp::MAX);
            // Without a wait, only a member with pods that may be stuck has a say.
            let is_in_doubt =
                |name: &&ClusterName| plan.awaits_capacity || !object.is_ready() && plan.selected.contains_key(*name);
            let has_listed = self.list(demand.keys().filter(is_in_doubt), situation).await;
            if found.is_none() && !sought.is_empty() {
                found = Some(self.find(&object.id, &sought, situation).await);
            } else if !has_listed {
                return plan;
            }
        }
    }

    /// What fits on one of the plan's candidates, a line for each workload.
    pub async fn explain_room(
        &self,
        cluster: &ClusterName,
        (planner, plan): (&mut Planner, &Plan),
        situation: Situation<'_>,
    ) -> Vec<String> {
        let is_candidate = self.capacities.borrow().is_asked_about(cluster);
        let Some(member) = situation.fleet.get(cluster).filter(|_| is_candidate) else { return Vec::new() };
        self.list([cluster].into_iter(), situation).await;
        planner.explain_room(member, Situation { capacities: Some(&self.capacities.borrow()), ..situation }, plan)
    }

    fn record(&self, cluster: &ClusterName) -> Option<&MemberRecord> {
        self.members.iter().find(|record| record.metadata.name == cluster.as_str())
    }

    /// Returns whether any of them had yet to be listed.
    async fn list(&self, clusters: impl Iterator<Item = &ClusterName>, situation: Situation<'_>) -> bool {
        let is_unlisted = |name: &&ClusterName| {
            situation.fleet.get(*name).is_some_and(|member| self.capacities.borrow().is_unlisted(member))
        };
        let unlisted = Vec::from_iter(clusters.filter(is_unlisted));
        let list = |cluster| async move {
            let lists = self.lists_of(cluster).await;
            let mut capacities = self.capacities.borrow_mut();
            match lists {
                Ok(lists) => lists.into_iter().for_each(|(source, items)| capacities.listed(cluster, source, items)),
                Err(why) => capacities.lost(cluster, Source::Nodes, Some(why), situation.now),
            }
        };
        stream::iter(unlisted.iter().copied()).for_each_concurrent(MEMBERS_AT_ONCE, list).await;
        !unlisted.is_empty()
    }

    async fn lists_of(&self, cluster: &ClusterName) -> Result<Vec<(Source, Vec<Item>)>, String> {
        let connection = self.inspector.connect(self.record(cluster).ok_or("it is not a member")?).await?;
        let mut lists = Vec::new();
        for source in Source::ALL {
            match list_patiently(&connection, capacity_request(source), |json| source.decode(json)).await {
                Ok((items, _)) => lists.push((source, items)),
                Err(error) if error.code() == Some(403) => return Err(capacity_refusal(source)),
                Err(error) => return Err(error.to_string()),
            }
        }
        Ok(lists)
    }

    async fn find(
        &self,
        object: &ObjectId,
        sought: &BTreeMap<ClusterName, Vec<Arc<Resource>>>,
        situation: Situation<'_>,
    ) -> FoundCopies {
        let owner = Owner { hub: &self.inspector.hub_id, object };
        let searches = stream::iter(sought).map(|(name, sought)| async move {
            let member = situation.fleet.get(name).filter(|member| member.contact == Contact::Ready)?;
            let connection = self.inspector.connect(self.record(name)?).await.ok()?;
            let copies = find_copies(&connection, (&member.facts, owner), sought).await?;
            (!copies.is_empty()).then(|| (name.clone(), copies))
        });
        searches.buffer_unordered(MEMBERS_AT_ONCE).filter_map(async |found| found).collect().await
    }
}
