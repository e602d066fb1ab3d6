//! Gets a plan what it needs to know of the members themselves: their capacity, and the copies that they hold.

use std::{sync::Arc, time::Duration};

use fleetsync_model::{
    capacity::Capacities,
    fleet::Contact,
    identity::{HubId, Incarnation, ObjectId},
    marks::Owner,
    pacing::Due,
    plan::{FoundCopies, Plan},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::{
    clock,
    cluster::MemberConnections,
    messages::ClusterMessage,
    object::{Host, Job, State},
    survey::find_copies,
};

/// How often an object looks whether the lists that it waits for are in.
const LOADING_POLL: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_secs(1);
const MEMBERS_AT_ONCE: usize = 128;

/// The object's entry among those that ask about capacity. Dropping it takes the entry out.
pub struct CapacityUse {
    pub all: Arc<Mutex<Capacities>>,
    object: ObjectId,
    incarnation: Incarnation,
}

impl Drop for CapacityUse {
    fn drop(&mut self) {
        self.all.lock().forget(&self.object, self.incarnation);
    }
}

impl CapacityUse {
    pub fn new(state: &State, host: &Host<'_>) -> Self {
        let all = host.services.store.lock().capacities.clone();
        Self { all, object: state.object.id.clone(), incarnation: state.incarnation() }
    }

    /// `locked` is what the plan was made from. A plan that is not final claims no room.
    pub fn record(&self, locked: &mut Capacities, plan: &mut Plan, state: &State, host: &mut Host<'_>) {
        if plan.awaits_capacity {
            plan.demand.values_mut().for_each(Vec::clear);
            host.when(Due::<()>::At(clock::instant() + LOADING_POLL));
        }
        let new = locked.record(&self.object, self.incarnation, &std::mem::take(&mut plan.demand), clock::wall());
        for handle in new.iter().filter_map(|name| state.fleet.handles.get(name)) {
            handle.address.send(ClusterMessage::WatchCapacity);
        }
    }
}

#[derive(Default)]
pub struct CopyFinder {
    pub found: Option<Arc<FoundCopies>>,
    /// It gives nothing if it has to be made again.
    search: Job<Option<FoundCopies>>,
}

impl CopyFinder {
    pub fn take_outcome(&mut self) {
        self.found = self.search.finished().flatten().map(Arc::new).or(self.found.take());
    }

    /// Returns whether the plan has to be made again, once the copies that it seeks have been looked for.
    pub fn is_awaited(
        &mut self,
        plan: &mut Plan,
        (members, hub): (&MemberConnections, &HubId),
        state: &State,
        host: &mut Host<'_>,
    ) -> bool {
        let (sought, fleet) = (std::mem::take(&mut plan.sought), &state.fleet.members);
        if sought.is_empty() {
            *self = Self::default();
        }
        if sought.is_empty() || self.found.is_some() {
            return false;
        }
        let is_unprobed = |name| fleet.get(name).is_some_and(|member| member.contact == Contact::NotProbed);
        if self.search.is_running() || sought.keys().any(is_unprobed) {
            return true;
        }
        let reachable = |(name, sought)| Some((members.get(&name)?, fleet.get(&name)?.facts.clone(), sought));
        let places = Vec::from_iter(sought.into_iter().filter_map(reachable));
        let (hub, object) = (hub.clone(), state.object.id.clone());
        self.search = host.start(async move {
            let owner = Owner { hub: &hub, object: &object };
            let searches = stream::iter(&places).map(|(connection, facts, sought)| async move {
                (facts.name.clone(), find_copies(connection, (facts, owner), sought).await)
            });
            let answers: Vec<_> = searches.buffer_unordered(MEMBERS_AT_ONCE).collect().await;
            let is_complete = answers.iter().all(|(_, copies)| copies.is_some());
            let found =
                answers.into_iter().filter_map(|(name, copies)| Some((name, copies.filter(|it| !it.is_empty())?)));
            // One copy shows that the object is not new. Then a member is asked until it answers, or counts as down.
            let found = Some(FoundCopies::from_iter(found)).filter(|found| is_complete || found.is_empty());
            if found.is_none() {
                tokio::time::sleep(PAUSE).await;
            }
            found
        });
        true
    }
}
