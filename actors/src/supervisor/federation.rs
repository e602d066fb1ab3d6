//! The members and the objects of one dialect, and what happens when the actor of one fails.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Instant,
};

use fleetsync_model::{
    collections::HashMap,
    identity::{ClusterName, Incarnation, ObjectId},
    object::{Start, Unread},
    pacing::Verdict,
    roster::Roster,
    tenancy::Namespaces,
};

use super::{ChildId, CredentialWatch, FederationAddress, FederationEvent, ObjectList, Supervisor, members, shards};
use crate::{
    clock,
    cluster::ClusterServices,
    messages::{ClusterMessage, FleetView, MemberNews, ObjectEvent, ObjectMessage},
    metrics::{Metrics, Notify},
    object::ObjectServices,
    supervision::{Address, Cause, Finding, ThreadState, Tree},
    task::{Task, Timer},
};

pub const PARKED: &str = "its actor kept failing and is parked. It is tried again after supervisor.parked_retry, or when the spec changes; the operator's log has the cause";

/// A child that has failed and is waiting to be rebuilt.
#[derive(Default)]
struct PendingRestart {
    rebuild: Timer,
    /// The write that says that it is parked.
    notice: Option<Task<()>>,
}

pub struct Federation {
    pub address: FederationAddress,
    pub services: Arc<ClusterServices>,
    pub object_services: Arc<ObjectServices>,
    pub metrics: Arc<Metrics>,
    pub notify: Option<Notify>,

    pub tree: Tree<ChildId>,
    restarting: HashMap<ChildId, PendingRestart>,
    pub members: BTreeMap<ClusterName, members::Entry>,
    pub roster: Roster,
    pub objects: HashMap<ObjectId, Address<ObjectMessage>>,
    pub next_batch: Timer,
    pub unlisted: Vec<ObjectList>,
    /// `None` until they have been listed, if tenancy needs them.
    pub namespaces: Option<Namespaces>,
    pub credentials: HashMap<CredentialWatch, Task<()>>,
    pub unread: Unread,
    /// The writes that tell of those lists on objects that cannot start.
    pub unread_notice: Option<Task<()>>,
    pub shard_transfers: shards::ShardTransfers,
    pub publication: Timer,
    /// The views of the fleet that have been published. An object that sleeps holds on to the last that it saw.
    pub views: Vec<Weak<FleetView>>,
    pub next_view: Instant,
    pub next_health_news: Instant,
}

impl Federation {
    pub fn new(
        address: FederationAddress,
        services: Arc<ClusterServices>,
        object_services: Arc<ObjectServices>,
        unlisted: Vec<ObjectList>,
        supervisor: &Supervisor,
    ) -> Self {
        let exits = address.clone();
        let on_exit = move |id, incarnation, cause| exits.send(FederationEvent::ChildExited(id, incarnation, cause));
        Self {
            tree: Tree::new(supervisor.arbiters.clone(), supervisor.settings.clone(), on_exit),
            metrics: supervisor.metrics.clone(),
            notify: supervisor.notify.clone(),
            namespaces: (!services.config.tenancy.enforce).then(Namespaces::new),
            shard_transfers: shards::ShardTransfers::start(services.hub.clone(), services.config.clone()),
            address,
            services,
            object_services,
            unlisted,
            credentials: HashMap::default(),
            restarting: HashMap::default(),
            members: BTreeMap::new(),
            roster: Roster::default(),
            objects: HashMap::default(),
            next_batch: Timer::default(),
            unread: Unread::default(),
            unread_notice: None,
            publication: Timer::default(),
            views: Vec::new(),
            next_view: clock::instant(),
            next_health_news: clock::instant(),
        }
    }

    /// `None` until the members have been listed.
    pub fn fleet(&self) -> Option<Arc<FleetView>> {
        self.object_services.fleet.lock().clone()
    }

    pub fn handle(&mut self, event: FederationEvent) {
        use FederationEvent::*;
        match event {
            MembersListed(records) => self.members_listed(records),
            MemberChanged(record) => self.member_changed(record),
            MemberDeleted(name) => self.member_deleted(&name),
            ObjectsListed(source, objects) => self.objects_listed(&source, objects),
            ObjectChanged(object) => self.update_roster(|roster, context| roster.watched(object, context)),
            ChangedBeforeList(object) => {
                self.update_roster(|roster, context| roster.watched_before_list(object, context))
            }
            ObjectDeleted(last) => self.update_roster(|roster, context| roster.deleted(&last, context)),
            Readability(list, failure) => self.readability_changed(list, failure),
            NamespacesChanged(namespaces) => self.namespaces_changed(namespaces),
            Replan(namespace) => self.update_roster(|roster, context| roster.replan_namespace(&namespace, context)),
            CredentialsListed(watched, versions) => {
                self.credential_changed(&watched, |name| Some(versions.get(name).cloned()))
            }
            CredentialChanged(watched, changed, version) => {
                self.credential_changed(&watched, |name| (name == changed).then(|| version.clone()))
            }
            TunnelChanged(name) => {
                let handle = self.members.get(&name).and_then(|entry| entry.handle.as_ref());
                handle.inspect(|handle| handle.address.send(ClusterMessage::TunnelChanged));
            }
            FromMember(name, from, MemberNews::Health { contact, outages }) => {
                self.health_changed(&name, from, contact, outages)
            }
            FromMember(name, from, MemberNews::Leaving) => self.member_leaving(&name, from),
            FromMember(name, _, MemberNews::CopySeen(id)) => {
                self.tell(&id, ObjectMessage::Event(ObjectEvent::CopySeen(name)))
            }
            ChildExited(ChildId::Object(id), _, Cause::Stopped) if self.roster.is_tombstone(&id) => {
                self.update_roster(|roster, context| roster.forget(&id, context))
            }
            ChildExited(id, incarnation, cause) => self.child_failed(id, incarnation, &cause),
            Rebuild(id) if self.restarting.contains_key(&id) => self.rebuild(&id),
            PublishFleet if self.fleet().is_some() => self.publish_fleet(),
            Rebuild(_) | PublishFleet => {}
            StartNextBatch => self.update_roster(Roster::start_next_batch),
        }
    }

    pub fn rebuild(&mut self, id: &ChildId) {
        self.restarting.remove(id);
        match id {
            ChildId::Object(id) => self.start_object(id, Start::Rebuilt),
            ChildId::Cluster(name) => self.start_member(name),
        }
    }

    pub fn remove(&mut self, id: &ChildId) {
        self.tree.remove(id);
        self.restarting.remove(id);
    }

    fn child_failed(&mut self, id: ChildId, incarnation: Incarnation, cause: &Cause) {
        let Some(verdict) = self.tree.fail(&id, incarnation, cause) else { return };
        let (Verdict::Restart(delay) | Verdict::Park(delay)) = verdict;
        let _span = id.span().entered();
        if self.tree.is_parked(&id) {
            tracing::error!(%cause, ?delay, "the actor keeps failing, and is parked");
        } else {
            tracing::warn!(%cause, ?delay, "the actor failed, and will be rebuilt");
        }
        let restart = self.restarting.entry(id.clone()).or_default();
        self.address.send_by(clock::instant() + delay, &mut restart.rebuild, FederationEvent::Rebuild(id.clone()));
        if let ChildId::Cluster(name) = &id {
            self.member_actor_failed(name);
        }
        self.announce_if_parked(&id);
    }

    /// A parked child cannot speak for itself. This writes nothing once the hub has the news.
    pub fn announce_if_parked(&mut self, id: &ChildId) {
        let busy = |restart: &PendingRestart| restart.notice.as_ref().is_some_and(|notice| !notice.is_finished());
        if !self.tree.is_parked(id) || self.restarting.get(id).is_none_or(busy) {
            return;
        }
        let _span = id.span().entered();
        let notice = match id {
            ChildId::Object(id) => self.announce_parked_object(id),
            ChildId::Cluster(name) => self.announce_parked_member(name),
        };
        self.restarting.entry(id.clone()).or_default().notice = notice;
    }

    pub fn inspect(&mut self, threads: &[ThreadState]) {
        for (id, incarnation, finding) in self.tree.inspect(threads) {
            match finding {
                Finding::Stuck => self.child_failed(id, incarnation, &Cause::Stuck),
                Finding::Displaced => self.rebuild(&id),
            }
        }
        for id in self.restarting.keys().cloned().collect::<Vec<_>>() {
            self.announce_if_parked(&id);
        }
    }

    pub fn drain(&mut self) {
        self.restarting.clear();
        self.tree.remove_failed();
        self.members
            .values()
            .filter_map(|entry| entry.handle.as_ref())
            .for_each(|handle| handle.address.send(ClusterMessage::Drain));
        self.objects.values().for_each(|address| address.send(ObjectMessage::Drain));
    }
}

impl Drop for Federation {
    fn drop(&mut self) {
        self.metrics.removals_held.dec_by(self.roster.removals_held);
    }
}

impl ChildId {
    /// At the error level, so that it is there whatever level is logged.
    pub fn span(&self) -> tracing::Span {
        match self {
            Self::Object(id) => tracing::error_span!(parent: None, "object", object = %id),
            Self::Cluster(name) => tracing::error_span!(parent: None, "cluster", cluster = %name),
        }
    }
}
