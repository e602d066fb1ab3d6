//! A member's affairs on the hub: its finalizer, its ClusterProfile and its departure.

use std::{rc::Rc, sync::Arc};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    api::{API_VERSION, FINALIZER},
    fleet::Facts,
    hub::MemberRecord,
    identity::split_api_version,
    member::{Registration, registration},
    pacing::Backoff,
    profile::{self, Subject},
    status::{Learned, MemberVerdict, ProfileReason, Publication},
};
use serde_json::Value;

use super::{ClusterActor, ClusterServices};
use crate::{
    client::ApiError,
    clock,
    messages::{ClusterMessage, MemberNews},
    task::Timer,
};

#[derive(Default)]
pub struct Registrar {
    activity: Activity,
    backoff: Backoff,
    timer: Timer,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Activity {
    #[default]
    Idle,
    Busy,
    /// Something changed while it was busy.
    Outdated,
}

enum Outcome {
    Nothing,
    Published(ProfileReason),
    Evacuating,
}

/// What one round works from.
struct Round {
    services: Arc<ClusterServices>,
    record: Arc<MemberRecord>,
    facts: Arc<Facts>,
    learned: Learned,
    verdict: Option<MemberVerdict>,
    endpoint: Option<Rc<Value>>,
}

impl Round {
    async fn run(&self) -> Result<Outcome, ApiError> {
        let (ClusterServices { hub, hub_id, config, store, .. }, record) = (&*self.services, &*self.record);
        let (settings, mut finalizers) = (&config.cluster_profiles, record.metadata.foreign_finalizers());
        let is_emptied = self.facts.leaving && !store.lock().evictions.is_reached(&self.facts.name);
        let mut step = registration(record, config, !is_emptied);
        let (group, plural) = (split_api_version(API_VERSION).0, hub.dialect.member_kind().plural);
        if step == Registration::Evacuate && hub.is_being_uninstalled(group, plural).await? {
            step = registration(record, config, false);
        }
        match step {
            Registration::UpToDate => return Ok(Outcome::Nothing),
            Registration::Evacuate => return Ok(Outcome::Evacuating),
            Registration::Publish => return self.publish().await.map(Outcome::Published),
            Registration::AddFinalizer => finalizers.push(FINALIZER.into()),
            Registration::Release
                if settings.enabled
                    && let Some(profiles) = hub.profiles(&settings.namespace.0).await? =>
            {
                profiles.withdraw(&record.metadata.name, hub_id).await?
            }
            Registration::Release => {}
        }
        hub.set_member_finalizers(record, &finalizers).await.map(|()| Outcome::Nothing)
    }

    async fn publish(&self) -> Result<ProfileReason, ApiError> {
        let settings = &self.services.config.cluster_profiles;
        let Some(profiles) = self.services.hub.profiles(&settings.namespace.0).await? else {
            return Ok(ProfileReason::KindNotServed);
        };
        let subject = Subject {
            record: &self.record,
            hub: &self.services.hub_id,
            learned: &self.learned,
            verdict: self.verdict.as_ref(),
            endpoint: self.endpoint.as_deref(),
            access_provider: &settings.access_provider,
        };
        profiles.publish(&subject).await
    }
}

impl ClusterActor {
    pub(super) fn sync(&mut self, context: &mut Context<Self>) {
        if self.registrar.activity != Activity::Idle || self.draining {
            return self.registrar.activity = Activity::Outdated;
        }
        self.registrar.activity = Activity::Busy;
        let round = Round {
            services: self.services.clone(),
            record: self.record.clone(),
            facts: self.facts.clone(),
            learned: self.health.learned.clone(),
            verdict: self.health.verdict.clone(),
            endpoint: self.prober.proven_endpoint.clone(),
        };
        context.spawn(async move { round.run().await }.into_actor(self).map(|outcome, actor, context| {
            if std::mem::take(&mut actor.registrar.activity) == Activity::Outdated && !actor.draining {
                actor.address.send(ClusterMessage::SyncRecord);
            }
            actor.record_synced(outcome);
            actor.publish_status(context);
        }));
    }

    fn record_synced(&mut self, outcome: Result<Outcome, ApiError>) {
        let config = &self.services.config;
        let place = format!("ClusterProfile {}/{}", config.cluster_profiles.namespace.0, self.name);
        let tried = match &outcome {
            Ok(Outcome::Published(reason @ ProfileReason::Published)) => Some((*reason, place)),
            Ok(Outcome::Published(reason @ ProfileReason::Conflict)) => {
                Some((*reason, format!("{place} is another manager's: change cluster_profiles.namespace")))
            }
            Ok(Outcome::Published(reason)) => Some((*reason, profile::MISSING_CRD.into())),
            Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 422)) => {
                Some((ProfileReason::Rejected, error.to_string()))
            }
            _ => None,
        };
        if !config.cluster_profiles.enabled {
            self.health.learned.publication = Publication::Off;
        } else if let Some((reason, message)) = tried {
            (self.health.learned.publication, self.health.learned.at) =
                (Publication::Tried { reason, message }, clock::wall());
        }

        if matches!(
            outcome,
            Ok(Outcome::Nothing | Outcome::Published(ProfileReason::Published | ProfileReason::Conflict))
        ) {
            return self.registrar.backoff = Backoff::default();
        }
        let due = clock::instant()
            + self.registrar.backoff.next(config.retry.min_backoff.0, config.health.interval.0, fastrand::f64());
        self.registrar.timer.fire_by(due, &self.address, ClusterMessage::SyncRecord);
        match outcome {
            Ok(Outcome::Evacuating) => (self.tell_supervisor)(MemberNews::Leaving),
            Err(error) if error.code() != Some(409) => {
                tracing::warn!(%error, "cannot update the member's finalizer or ClusterProfile; trying again");
                self.address.note_error(&format!("the hub: {error}"), Some(due));
            }
            _ => {}
        }
    }
}
