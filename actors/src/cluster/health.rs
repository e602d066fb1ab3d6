//! Judges a member's health from its probes, and publishes the verdict.

use std::{
    rc::Rc,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use actix::{ActorFutureExt, AsyncContext, Context, SpawnHandle, WrapFuture};
use fleetsync_model::{
    fleet::{Contact, Facts, MemberReason},
    hub::MemberRecord,
    kubefed,
    pacing::{Backoff, Thresholds},
    staggering::Place,
    status::{Learned, MemberVerdict, check_identity},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    ClusterActor, Session,
    cache::Cache,
    probe::{Probe, probe},
    queue::Lane,
    slots::PendingCreate,
};
use crate::{
    access::{Access, CredentialState, connect},
    messages::{ClusterMessage, SupervisorMessage},
    task::Timer,
};

const UNACCEPTED: &str = "the main shard has not accepted this cluster: see that it runs, and the status that it gives";
const TICKS_PER_INTERVAL: u32 = 40;
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
pub struct Health {
    pub first_contact: Option<Instant>,
    /// Until its first probe.
    place: Option<Place>,
    access: Option<Access>,
    /// The last one that led to this member.
    pub proven_endpoint: Option<Rc<serde_json::Value>>,
    credential_state: CredentialState,
    /// What the hub's watch has shown of the Secret or the ClusterProfile, until a probe has read it.
    announced: Option<Option<String>>,
    /// False after a failed probe or a refusal: the Secret is read again before the next.
    pub access_is_proven: bool,
    probing: Option<SpawnHandle>,
    timer: Timer,
    backoff: Backoff,
    thresholds: Thresholds,
    pub verdict: Option<MemberVerdict>,
    pub learned: Learned,
    outages: u64,
    /// What the Supervisor last heard.
    told: Option<(Contact, u64)>,
    publishing: bool,
}

impl ClusterActor {
    pub(super) fn record_changed(&mut self, record: Arc<MemberRecord>, facts: Arc<Facts>, context: &mut Context<Self>) {
        let source = |record: &MemberRecord| {
            let spec = record.spec.clone();
            spec.map(|spec| {
                (
                    spec.kubeconfig_secret_ref,
                    spec.cluster_profile_ref,
                    spec.credential_provider,
                    spec.cluster_id,
                    record.kubefed.as_ref().map(|cluster| cluster.spec.clone()),
                )
            })
        };
        let is_newly_accepted =
            !self.shared.keeps_members() && record.status.cluster_id != self.record.status.cluster_id;
        let moved = source(&record) != source(&self.record) || is_newly_accepted;
        (self.facts, self.record) = (facts, record);
        self.address.send(ClusterMessage::SyncRecord);
        if moved {
            self.health.probing.take().map(|handle| context.cancel_future(handle));
            (self.health.access_is_proven, self.health.thresholds) = (false, Thresholds::default());
            self.probe(context);
        } else {
            self.publish_status(context);
        }
    }

    pub(super) fn source_changed(&mut self, version: Option<String>, context: &mut Context<Self>) {
        if self.health.place.is_some() {
            // That will read it.
        } else if self.health.probing.is_some() {
            self.health.announced = Some(version);
        } else if version.as_ref() != self.health.access.as_ref().map(|access| &access.version) {
            self.health.access_is_proven = false;
            self.probe(context);
        }
    }

    /// A fleet is connected one member after another, so that those that an edit needs can go first.
    pub(super) fn plan_first_probe(&mut self) {
        self.health.place = Some(self.shared.pacer.connect_queue().join(Instant::now()));
        self.address.send(ClusterMessage::Probe);
    }

    pub(super) fn hurry_first_probe(&mut self) {
        if self.health.place.take().is_some() {
            self.shared.pacer.connect_queue().go_first();
            self.health.timer = Timer::default();
            self.address.send(ClusterMessage::Probe);
        }
    }

    pub(super) fn probe_in_turn(&mut self, context: &mut Context<Self>) {
        let turn = self.health.place.map(|place| self.shared.pacer.connect_queue().take_turn(place, Instant::now()));
        match turn {
            Some(Err(due)) => self.health.timer.fire_by(due, &self.address, ClusterMessage::Probe),
            Some(Ok(())) | None => self.probe(context),
        }
    }

    fn probe(&mut self, context: &mut Context<Self>) {
        self.health.place = None;
        if self.health.probing.is_some() || self.draining {
            return;
        }
        let (shared, record, meters) = (self.shared.clone(), self.record.clone(), self.meters.requests.clone());
        let (current, proven, started) = (self.health.access.clone(), self.health.access_is_proven, Instant::now());
        let credential_state = self.health.credential_state;
        let attempt = async move {
            let access = match current {
                Some(access) if proven && access.renew_at().is_none_or(|due| due > started) => access,
                _ => connect(
                    &shared.hub,
                    &shared.config,
                    &record,
                    current.map(|access| (access, credential_state)),
                    meters,
                )
                .await
                .map_err(|denied| Probe::denied(&record, denied))?,
            };
            Ok((probe(&shared.config, &record, &access.connection).await, access))
        };
        self.health.probing = Some(context.spawn(attempt.into_actor(self).map(move |attempt, actor, context| {
            actor.health.probing = None;
            let (result, access) =
                attempt.map_or_else(|result| (result, None), |(result, access)| (result, Some(access)));
            if !actor.draining {
                actor.probed(result, access, started, context);
                actor.health.announced.take().into_iter().for_each(|version| actor.source_changed(version, context));
            }
        })));
    }

    fn probed(&mut self, result: Probe, access: Option<Access>, started: Instant, context: &mut Context<Self>) {
        let config = self.shared.clone();
        let (config, now) = (&config.config, Instant::now());
        let mut delay = config.health.interval.0.mul_f64(0.9 + fastrand::f64() / 5.0);
        if access.is_none() {
            // A Secret that is applied together with its MemberCluster may be a moment late.
            delay = delay.min(self.health.backoff.next(config.retry.min_backoff.0, delay, fastrand::f64()));
        }
        let renewal = access.as_ref().and_then(Access::renew_at).map(|due| due.saturating_duration_since(now));
        delay = renewal.map_or(delay, |renewal| delay.min(renewal.max(delay / 10)));
        if let Probe::Busy(error) = &result {
            delay = delay.max(error.retry_after().unwrap_or_default());
        }
        // Probes that go together share the cost of waking the process.
        let (tick, since_start) =
            (config.health.interval.0 / TICKS_PER_INTERVAL, (now + delay).saturating_duration_since(*START));
        let due = now + delay + tick - Duration::from_nanos_u128(since_start.as_nanos() % tick.as_nanos());
        self.health.timer.fire_by(due, &self.address, ClusterMessage::Probe);

        if let Some(access) = access {
            if self.health.access.as_ref().is_some_and(|old| old.identity != access.identity) {
                self.lose_contact(context);
                self.health.thresholds = Thresholds::default();
            }
            // The first answer to a new credential is believed at once.
            if self.health.access.as_ref().is_some_and(|old| old.credential != access.credential) {
                self.health.thresholds = Thresholds::default();
            }
            let by_secret = self.record.spec.as_ref().is_ok_and(|spec| spec.kubeconfig_secret_ref.is_some());
            self.health.learned.secret_version = by_secret.then(|| access.version.clone());
            self.health.access = Some(access);
        }
        let result = match result {
            // Two shards could each prefer another of two members that are the same cluster.
            Probe::Passed { cluster_id: Some(found), .. } if self.awaits_acceptance_of(&found) => {
                let reason = match self.record.contact() {
                    Contact::NotProbed => return self.address.note_error(UNACCEPTED, Some(now + delay)),
                    Contact::Lost { reason, .. } => reason,
                    Contact::Ready => MemberReason::IdentityChanged,
                };
                self.health.thresholds = Thresholds::default();
                Probe::Failed(reason, UNACCEPTED.into())
            }
            Probe::Passed { cluster_id: Some(found), .. } if let Err(refusal) = self.identify(&found) => {
                // The wrong cluster gets no benefit of the doubt.
                self.health.thresholds = Thresholds::default();
                refusal
            }
            result => result,
        };
        let (reason, message) = match result {
            Probe::Inconclusive(error) => {
                self.address.note_error(&format!("the hub: {error}"), Some(now + delay));
                return tracing::warn!(%error, "cannot read the member's credential; trying again");
            }
            Probe::Busy(error) => {
                self.address.note_error(&format!("the member is busy: {error}"), Some(now + delay));
                return tracing::warn!(%error, "the member is too busy for a probe; trying again");
            }
            Probe::Passed { version, cluster_id } => {
                if self.session.as_ref().is_some_and(|session| session.cluster_id != cluster_id) {
                    self.lose_contact(context);
                }
                let unpinned = "; to pin its identity, let the credential `get` the namespace kube-system";
                let message = format!(
                    "the API server is ready{}",
                    if cluster_id.is_some() || self.record.kubefed.is_some() { "" } else { unpinned }
                );
                (self.health.learned.version, self.health.learned.cluster_id) = (Some(version), cluster_id);
                let endpoint = self.health.access.as_ref().map(|access| access.endpoint.clone());
                if std::mem::replace(&mut self.health.proven_endpoint, endpoint) != self.health.proven_endpoint {
                    self.address.send(ClusterMessage::SyncRecord);
                }
                self.member_answered(started, now, context);
                (MemberReason::Connected, message)
            }
            Probe::Failed(reason, message) => {
                self.meters.probe_failures.inc();
                self.address.note_error(&format!("{reason:?}: {message}"), Some(now + delay));
                (reason, message)
            }
        };
        let passed = reason == MemberReason::Connected;
        self.health.access_is_proven = passed;
        self.health.credential_state =
            if reason == MemberReason::Unauthorized { CredentialState::Refused } else { CredentialState::Accepted };
        if self.health.thresholds.accepts(&config.health, passed) {
            if passed {
                self.make_contact()
            } else {
                self.lose_contact(context)
            }
            self.health.learned.probed = Timestamp::now();
            self.judge(reason, &message);
            self.sweep(context);
        }
        self.publish_status(context);
    }

    fn awaits_acceptance_of(&self, found: &str) -> bool {
        !self.shared.keeps_members()
            && self.record.status.cluster_id.as_deref() != Some(found)
            && check_identity(&self.record, None, found).is_ok()
    }

    fn identify(&self, found: &str) -> Result<(), Probe> {
        check_identity(&self.record, self.health.learned.cluster_id.as_deref(), found)
            .map_err(|message| Probe::Failed(MemberReason::IdentityChanged, message))?;
        self.shared.store.lock().pin_identity(found, &self.name).map_err(|other| {
            let message =
                format!("this cluster is the member {other} already, so nothing is written: remove one of them");
            Probe::Failed(MemberReason::DuplicateCluster, message)
        })
    }

    /// A member that answers is also working through the requests that it had not answered.
    fn member_answered(&mut self, asked: Instant, now: Instant, context: &mut Context<Self>) {
        let is_first = self.health.first_contact.is_none();
        self.health.first_contact.get_or_insert(now);
        let end = now + self.shared.config.members.timeout.0;
        for (id, slot) in self.slots.iter_mut() {
            if matches!(slot.doubt, PendingCreate::Unanswered(since) if is_first || since <= asked) {
                slot.doubt = PendingCreate::Until(end);
                if slot.dispatch.as_ref().is_some_and(|dispatch| !dispatch.order.remove.is_empty()) {
                    self.queue.defer(id, end);
                }
            }
        }
        for id in self.slots.find(|slot| slot.dispatch.is_none()) {
            self.slots.drop_if_spent(&id);
        }
        self.stop_unused_informers(context);
        self.address.send(ClusterMessage::Work);
    }

    fn make_contact(&mut self) {
        let (None, Some(access)) = (&self.session, &self.health.access) else { return };
        self.session = Some(Rc::new(Session {
            connection: access.connection.clone(),
            cluster_id: self.health.learned.cluster_id.clone(),
            discovery: Default::default(),
            cache: Cache::new(self.shared.interner.clone()).into(),
        }));
        for (id, slot) in self.slots.iter_mut() {
            self.queue.push(id, slot.dispatch.as_ref().map_or(Lane::Resync, |dispatch| dispatch.urgency.into()));
        }
    }

    fn lose_contact(&mut self, context: &mut Context<Self>) {
        if self.session.is_some() {
            self.health.outages += 1;
            self.end_session(context);
        }
    }

    fn judge(&mut self, reason: MemberReason, message: &str) {
        let before = self
            .health
            .verdict
            .as_ref()
            .map_or(&self.record.status.conditions[..], |verdict| std::slice::from_ref(&verdict.ready));
        let verdict = MemberVerdict::new(before, reason, message, Timestamp::now());
        if self.health.verdict.as_ref() != Some(&verdict) {
            match reason {
                MemberReason::Connected => tracing::info!("the member is ready"),
                _ => tracing::warn!(?reason, cause = verdict.ready.message, "the member is not ready"),
            }
            if let Some((state, warning)) = self.shared.kubefed.as_ref().zip(kubefed::cluster::warning(&verdict)) {
                let subject = json!({"apiVersion": format!("{}/v1beta1", kubefed::CORE_GROUP), "kind": "KubeFedCluster", "name": self.name, "uid": self.record.metadata.uid});
                state.record_on(subject, &self.record.metadata, warning);
            }
        }
        let news = (verdict.contact(), self.health.outages);
        if self.health.told.replace(news.clone()).as_ref() != Some(&news) {
            let (contact, outages) = news;
            self.supervisor.send(SupervisorMessage::HealthChanged {
                cluster: self.name.clone(),
                from: self.incarnation,
                contact,
                outages,
            });
        }
        self.health.verdict = Some(verdict);
    }

    /// A write that fails is tried again at the next probe or change of the record.
    pub(super) fn publish_status(&mut self, context: &mut Context<Self>) {
        let may_write = !self.health.publishing && !self.draining && self.shared.keeps_members();
        let verdict = self.health.verdict.as_ref().filter(|_| may_write);
        let Some(status) = verdict.and_then(|verdict| verdict.status_for(&self.record, &self.health.learned)) else {
            return;
        };
        self.health.publishing = true;
        let (hub, record) = (self.shared.hub.clone(), self.record.clone());
        let write = async move { (hub.set_member_status(&record, &status).await, record) };
        context.spawn(write.into_actor(self).map(|(outcome, based_on), actor, context| {
            actor.health.publishing = false;
            match outcome {
                _ if !Arc::ptr_eq(&based_on, &actor.record) => actor.publish_status(context),
                Ok(record) => actor.record = record.into(),
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => tracing::warn!(%error, "cannot write the status"),
            }
        }));
    }
}
