//! The Supervisor: follows the hub, keeps one child per record, and rebuilds a child that fails.

mod credentials;
mod handover;
mod members;
mod objects;
mod views;
pub mod watches;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, fut::wrap_future};
use fleetsync_model::{
    identity::{ClusterName, Incarnation, ObjectId},
    pacing::Verdict,
    tenancy::Namespaces,
};

pub use credentials::CredentialWatch;
pub use views::Snapshot;
pub use watches::Source;

use crate::{
    kubefed,
    messages::{ChildId, ClusterMessage, FleetView, ObjectMessage, SupervisorMessage, Unread},
    metrics::{ActorKind, MailboxMeters},
    operator::Shared,
    supervision::{Address, Arbiters, Cause, Finding, Tree},
    task::{Task, Timer},
};

const PARKED: &str = "its actor kept failing and is parked. It is tried again after supervisor.parked_retry, or when the spec changes; the operator's log has the cause";

/// A child that has failed and is waiting to be rebuilt.
#[derive(Default)]
struct PendingRestart {
    rebuild: Timer,
    /// The write that says that it is parked.
    notice: Option<Task<()>>,
}

pub struct Supervisor {
    shared: Arc<Shared>,
    address: Address<SupervisorMessage>,
    tree: Tree<ChildId>,
    restarting: HashMap<ChildId, PendingRestart>,
    members: BTreeMap<ClusterName, members::Entry>,
    objects: BTreeMap<ObjectId, objects::Entry>,
    deferred: VecDeque<ObjectId>,
    next_batch: Timer,
    object_meters: MailboxMeters,
    /// `None` until the members have been listed. No object starts before every list is in: it would decide on half a view.
    fleet: Option<Arc<FleetView>>,
    unlisted: Vec<Source>,
    /// `None` until they have been listed, if tenancy needs them.
    namespaces: Option<Namespaces>,
    credentials: HashMap<CredentialWatch, Task<()>>,
    unread: Unread,
    /// The writes that tell of those lists on objects that cannot start.
    unread_notice: Option<Task<()>>,
    handovers: handover::Handovers,
    inspection: Timer,
    publication: Timer,
    next_health_news: Instant,
    draining: bool,
}

impl Supervisor {
    pub fn new(shared: Arc<Shared>, arbiters: Arbiters, address: Address<SupervisorMessage>) -> Self {
        let exits = address.clone();
        let on_exit = move |id, incarnation, cause| exits.send(SupervisorMessage::ChildExited(id, incarnation, cause));
        Self {
            tree: Tree::new(arbiters, shared.config.supervisor.clone(), on_exit),
            object_meters: shared.metrics.mailbox(ActorKind::Object, None),
            // No decision about one of KubeFed's objects rests on another.
            unlisted: if shared.kubefed.is_some() { Vec::new() } else { Source::all(&shared.config.hub) },
            namespaces: (!shared.config.tenancy.enforce).then(Namespaces::new),
            credentials: HashMap::new(),
            handovers: handover::Handovers::start(shared.clone()),
            shared,
            address,
            restarting: HashMap::new(),
            members: BTreeMap::new(),
            objects: BTreeMap::new(),
            deferred: VecDeque::new(),
            next_batch: Timer::default(),
            fleet: None,
            unread: Unread::default(),
            unread_notice: None,
            inspection: Timer::default(),
            publication: Timer::default(),
            next_health_news: Instant::now(),
            draining: false,
        }
    }

    fn rebuild(&mut self, id: &ChildId) {
        self.restarting.remove(id);
        match id {
            ChildId::Object(id) => self.start_object(id, crate::object::Start::Rebuilt),
            ChildId::Cluster(name) => self.start_member(name),
        }
    }

    fn remove(&mut self, id: &ChildId) {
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
        restart.rebuild.fire_by(Instant::now() + delay, &self.address, SupervisorMessage::Rebuild(id.clone()));
        if let ChildId::Cluster(name) = &id {
            self.member_actor_failed(name);
        }
        self.announce_if_parked(&id);
    }

    /// A parked child cannot speak for itself. This writes nothing once the hub has the news.
    fn announce_if_parked(&mut self, id: &ChildId) {
        let busy = |restart: &PendingRestart| restart.notice.as_ref().is_some_and(|notice| !notice.0.is_finished());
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

    fn inspect(&mut self) {
        for (id, incarnation, finding) in self.tree.inspect() {
            match finding {
                Finding::Stuck => self.child_failed(id, incarnation, &Cause::Stuck),
                Finding::Displaced => self.rebuild(&id),
            }
        }
        for id in self.restarting.keys().cloned().collect::<Vec<_>>() {
            self.announce_if_parked(&id);
        }
        self.inspection.fire_by(
            Instant::now() + self.tree.inspection_interval(),
            &self.address,
            SupervisorMessage::Inspect,
        );
    }

    fn drain(&mut self) {
        self.draining = true;
        self.restarting.clear();
        self.members
            .values()
            .filter_map(|entry| entry.handle.as_ref())
            .for_each(|handle| handle.address.send(ClusterMessage::Drain));
        self.objects
            .values()
            .filter_map(|entry| entry.address.as_ref())
            .for_each(|address| address.send(ObjectMessage::Drain));
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.members.keys().for_each(|name| self.shared.metrics.forget_member(name));
        self.shared.metrics.removals_held.dec_by(self.objects.values().map(|entry| entry.held()).sum());
    }
}

impl ChildId {
    /// At the error level, so that it is there whatever level is logged.
    fn span(&self) -> tracing::Span {
        match self {
            Self::Object(id) => tracing::error_span!(parent: None, "object", object = %id),
            Self::Cluster(name) => tracing::error_span!(parent: None, "cluster", cluster = %name),
        }
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let (shared, address) = (self.shared.clone(), self.address.clone());
        match shared.kubefed.clone() {
            Some(state) => context.spawn(wrap_future(kubefed::follow_hub(shared, state, address))),
            None => context.spawn(wrap_future(watches::follow_hub(shared, address))),
        };
        let (shared, address) = (self.shared.clone(), self.address.clone());
        context.spawn(wrap_future(async move {
            let Shared { config, hub, hub_resources, store, confirmer, .. } = &*shared;
            confirmer.run(config, &hub.connection, hub_resources, store, async || address.flush().await).await;
        }));
        self.address.send(SupervisorMessage::Inspect);
    }
}

impl Handler<SupervisorMessage> for Supervisor {
    type Result = ();

    fn handle(&mut self, message: SupervisorMessage, context: &mut Context<Self>) {
        use SupervisorMessage::*;
        match message {
            ChildExited(id, ..) if self.draining => self.tree.remove(&id),
            Question(_, answer) => answer(self),
            _ if self.draining => {}
            MembersListed(records) => self.members_listed(records),
            MemberChanged(record) => self.member_changed(record),
            MemberDeleted(name) => self.member_deleted(&name),
            ObjectsListed(source, objects) => self.objects_listed(&source, objects),
            ObjectChanged(object) => self.object_changed(object),
            ObjectDeleted(id) => self.object_deleted(&id),
            Readability(list, failure) => self.readability_changed(list, failure),
            HealthChanged { cluster, from, contact, outages } => self.health_changed(&cluster, from, contact, outages),
            Leaving(name, from) => self.member_leaving(&name, from),
            NamespacesChanged(namespaces) => self.namespaces_changed(namespaces),
            Replan(namespace) => self.replan_namespace(&namespace),
            CopySeen(id, cluster) => self.tell(&id, ObjectMessage::CopySeen(cluster)),
            CredentialsListed(watched, versions) => {
                self.credential_changed(&watched, |name| Some(versions.get(name).cloned()))
            }
            CredentialChanged(watched, changed, version) => {
                self.credential_changed(&watched, |name| (name == changed).then(|| version.clone()))
            }
            ChildExited(id, incarnation, cause) => self.child_failed(id, incarnation, &cause),
            Rebuild(id) if self.restarting.contains_key(&id) => self.rebuild(&id),
            Rebuild(_) => {}
            PublishFleet if self.fleet.is_some() => self.publish_fleet(),
            PublishFleet => {}
            StartNextBatch => self.start_next_batch(),
            Inspect => self.inspect(),
            Drain => self.drain(),
        }
        if self.shared.kubefed.is_none() {
            self.shared.metrics.set_ready(self.is_synced() && !self.draining);
            self.shared.pacer.connect_queue().is_hub_unlisted = !self.is_synced();
        }
        if self.draining && !self.tree.any_running() {
            context.stop();
        }
    }
}
