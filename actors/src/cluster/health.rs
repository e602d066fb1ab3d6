//! Probes a member, and carries out what `model::member::Health` makes of it.

use std::{rc::Rc, sync::Arc, time::Instant};

use actix::{ActorFutureExt, AsyncContext, Context, SpawnHandle, WrapFuture};
use fleetsync_model::{
    dialect::MemberKind,
    failure::MemberReason,
    fleet::Facts,
    hub::MemberRecord,
    member::{Health, HealthEffect, Probe},
    staggering::Place,
    status::MemberVerdict,
};
use serde_json::json;

use super::{ClusterActor, Session, probe::reach};
use crate::{
    access::{Access, connect},
    clock,
    messages::{ClusterMessage, MemberNews},
    task::Timer,
};

#[derive(Default)]
pub struct Prober {
    phase: Phase,
    access: Option<Access>,
    /// The last one that led to this member.
    pub proven_endpoint: Option<Rc<serde_json::Value>>,
    timer: Timer,
    is_publishing: bool,
}

#[derive(Default)]
enum Phase {
    /// Before its first probe.
    Queued(Place),
    #[default]
    Idle,
    /// With the version of the Secret or the ClusterProfile that the hub's watch has shown meanwhile.
    Probing(SpawnHandle, Option<Option<String>>),
}

impl ClusterActor {
    pub(super) fn record_changed(&mut self, record: Arc<MemberRecord>, facts: Arc<Facts>, context: &mut Context<Self>) {
        let is_newly_accepted =
            !self.services.keeps_members() && record.status.cluster_id != self.record.status.cluster_id;
        let moved = !record.is_reached_like(&self.record) || is_newly_accepted;
        (self.facts, self.record) = (facts, record);
        self.address.send(ClusterMessage::SyncRecord);
        if moved { self.probe_anew(context) } else { self.publish_status(context) }
    }

    /// For when the way to the member has changed, so that a probe in flight says nothing.
    pub(super) fn probe_anew(&mut self, context: &mut Context<Self>) {
        if let Phase::Probing(probe, _) = std::mem::take(&mut self.prober.phase) {
            context.cancel_future(probe);
        }
        self.health.moved();
        self.probe(context);
    }

    pub(super) fn source_changed(&mut self, version: Option<String>, context: &mut Context<Self>) {
        match &mut self.prober.phase {
            Phase::Probing(_, announced) => *announced = Some(version),
            Phase::Idle if version.as_ref() != self.prober.access.as_ref().map(|access| &access.route.version) => {
                self.health.route_is_proven = false;
                self.probe(context);
            }
            Phase::Idle | Phase::Queued(_) => {}
        }
    }

    /// A fleet is connected one member after another, so that those that an edit needs can go first.
    pub(super) fn plan_first_probe(&mut self) {
        self.prober.phase = Phase::Queued(self.services.limits.pacer.connect_queue().join(clock::instant()));
        self.address.send(ClusterMessage::Probe);
    }

    pub(super) fn hurry_first_probe(&mut self) {
        if matches!(self.prober.phase, Phase::Queued(_)) {
            self.services.limits.pacer.connect_queue().go_first();
            (self.prober.phase, self.prober.timer) = Default::default();
            self.address.send(ClusterMessage::Probe);
        }
    }

    pub(super) fn probe_in_turn(&mut self, context: &mut Context<Self>) {
        if let Phase::Queued(place) = self.prober.phase
            && let Err(due) = self.services.limits.pacer.connect_queue().take_turn(place, clock::instant())
        {
            return self.prober.timer.fire_by(due, &self.address, ClusterMessage::Probe);
        }
        self.probe(context);
    }

    fn probe(&mut self, context: &mut Context<Self>) {
        if matches!(self.prober.phase, Phase::Probing(..)) || self.draining {
            return;
        }
        let (services, record, meters) = (self.services.clone(), self.record.clone(), self.meters.requests.clone());
        let (current, started) = (self.prober.access.clone(), clock::instant());
        let Health { route_is_proven, is_refused, .. } = self.health;
        let attempt = async move {
            let access = async {
                match current {
                    Some(access) if route_is_proven && access.route.renew_at.is_none_or(|due| due > started) => {
                        Ok(access)
                    }
                    _ => {
                        connect(
                            (&services.hub, &services.config, services.tunnels.as_ref()),
                            &record,
                            current,
                            is_refused,
                            meters,
                        )
                        .await
                    }
                }
            };
            reach(&services.config, &record, access).await
        };
        let probing = attempt.into_actor(self).map(move |(probe, access), actor, context| {
            if let (Phase::Probing(_, announced), false) = (std::mem::take(&mut actor.prober.phase), actor.draining) {
                actor.probed(probe, access, started, context);
                announced.into_iter().for_each(|version| actor.source_changed(version, context));
            }
        });
        self.prober.phase = Phase::Probing(context.spawn(probing), None);
    }

    fn probed(&mut self, probe: Probe, access: Option<Access>, started: Instant, context: &mut Context<Self>) {
        match &probe {
            Probe::Inconclusive(error) => tracing::warn!(error, "cannot read the member's credential; trying again"),
            Probe::Busy(error, _) => tracing::warn!(error, "the member is too busy for a probe; trying again"),
            Probe::Passed { .. } | Probe::Failed(..) => {}
        }
        let (config, now, route) =
            (&self.services.config, clock::now(), access.as_ref().map(|access| access.route.clone()));
        let members = self.services.store.lock().members.len();
        let due = self.health.next_probe(&probe, route.as_ref(), members, config, now);
        let tick = self.services.limits.pacer.on_tick(due, config.health.interval.0);
        self.prober.timer.fire_by(tick, &self.address, ClusterMessage::Probe);
        self.prober.access = access.or(self.prober.access.take());

        let pin = |found: &str| self.services.store.lock().pin_identity(found, &self.name);
        for effect in self.health.probed((probe, route), &self.record, config, pin, now) {
            match effect {
                HealthEffect::Answered => self.member_answered(started, context),
                HealthEffect::CountFailure => _ = self.meters.probe_failures.inc(),
                HealthEffect::ShowError(error) => self.address.note_error(&error, Some(due)),
                HealthEffect::Connect => self.start_session(context),
                HealthEffect::Disconnect => self.end_session(context),
                HealthEffect::Judged { is_news } => {
                    self.health.verdict.iter().filter(|_| is_news).for_each(|verdict| self.announce(verdict));
                    self.sweep(context);
                }
                HealthEffect::TellSupervisor(contact, outages) => {
                    (self.tell_supervisor)(MemberNews::Health { contact, outages })
                }
            }
        }
        self.review_capacity(context);
        self.publish_status(context);
    }

    fn member_answered(&mut self, asked: Instant, context: &mut Context<Self>) {
        let endpoint = self.prober.access.as_ref().and_then(|access| access.endpoint.clone());
        if std::mem::replace(&mut self.prober.proven_endpoint, endpoint) != self.prober.proven_endpoint {
            self.address.send(ClusterMessage::SyncRecord);
        }
        self.work.member_answered(asked, clock::instant());
        self.stop_unused_informers(context);
        self.address.send(ClusterMessage::Work);
    }

    fn start_session(&mut self, context: &mut Context<Self>) {
        let Some(access) = &self.prober.access else { return };
        self.services.propagation.connected(&self.name, &access.connection);
        self.session = Some(Rc::new(Session {
            connection: access.connection.clone(),
            cluster_id: self.health.learned.cluster_id.clone(),
            discovery: Default::default(),
            cache: Default::default(),
        }));
        self.work.connected();
        self.restart_capacity_watches(context);
    }

    fn announce(&self, verdict: &MemberVerdict) {
        match verdict.reason {
            MemberReason::Connected => tracing::info!("the member is ready"),
            reason => tracing::warn!(?reason, cause = verdict.ready.message.as_str(), "the member is not ready"),
        }
        let (hub, metadata) = (&self.services.hub, &self.record.metadata);
        if let Some(event) = hub.dialect.member_event(verdict) {
            let MemberKind { api_version, name: kind, .. } = hub.dialect.member_kind();
            let subject = json!({"apiVersion": api_version, "kind": kind, "name": self.name, "uid": metadata.uid});
            hub.record_soon(subject, metadata, event);
        }
    }

    /// A write that fails is tried again at the next probe or change of the record.
    pub(super) fn publish_status(&mut self, context: &mut Context<Self>) {
        let may_write = !self.prober.is_publishing && !self.draining && self.services.keeps_members();
        let verdict = self.health.verdict.as_ref().filter(|_| may_write);
        let status = |verdict| self.services.hub.dialect.member_status(&self.record, verdict, &self.health.learned);
        let Some(status) = verdict.and_then(status) else { return };
        self.prober.is_publishing = true;
        let (hub, record) = (self.services.hub.clone(), self.record.clone());
        let write = async move { (hub.set_member_status(&record, &status).await, record) };
        context.spawn(write.into_actor(self).map(|(outcome, based_on), actor, context| {
            actor.prober.is_publishing = false;
            match outcome {
                _ if !Arc::ptr_eq(&based_on, &actor.record) => actor.publish_status(context),
                Ok(record) => actor.record = record.into(),
                Err(error) if matches!(error.code(), Some(404 | 409)) => {}
                Err(error) => tracing::warn!(%error, "cannot write the status"),
            }
        }));
    }
}
