//! A pass under KubeFed's rules: whole-object writes, with its label as the only mark.

use std::{rc::Rc, time::Instant};

use fleetsync_model::{
    api::Selector,
    copy::Observed,
    failure::{Failure, Reason},
    identity::{Digest, ResourceId},
    kubefed::{
        copy::{self, Claim, Deed, Finding, Handling, Trouble},
        replicas::Count,
    },
    order::Disposal,
    refusal,
    removal::RemovalStep,
    render::Resource,
    status::{Event, EventType},
};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Kind,
    cache::Lookup,
    memory::Ask,
    pass::{ATTEMPTS, Pass, Setback},
};
use crate::client::{
    ApiError,
    request::{Path, Request},
};

#[derive(Default)]
pub struct Memory {
    pub finding: Finding,
    /// The content, and the UID and version of the copy that was last known to hold it.
    recorded: Option<(Digest, String, String)>,
    /// The content and the resource version for which `finding` stands without a read.
    pub settled: Option<(Digest, String)>,
}

impl Pass {
    fn tell(&self, type_: EventType, reason: &str, message: &str) {
        let object = self.shared.store.lock().get(&self.object).cloned();
        if let Some((realm, object)) = self.shared.kubefed.as_ref().zip(object)
            && (type_ == EventType::Warning || !object.is_deleting())
        {
            realm.record(&object, Event::new(type_, reason, &format!("{}: {message}", self.facts.name)));
        }
    }

    fn trouble(&mut self, trouble: Trouble) {
        self.outcome.memory.kubefed.finding.trouble = Some(trouble);
    }

    fn stopped(&mut self, id: &ResourceId, trouble: Trouble, reason: Reason, message: &str) -> Setback {
        self.trouble(trouble);
        let failure = Failure::of(id, reason, message);
        let word = if reason == Reason::Conflict { "CreateInClusterFailed".into() } else { trouble.to_string() };
        self.tell(EventType::Warning, &word, &failure.to_string());
        failure.into()
    }

    async fn retrieve(&mut self, kind: &Kind, id: &ResourceId, rejected: Reason) -> Result<Option<Value>, Setback> {
        self.trouble(Trouble::RetrievalFailed);
        self.read(kind, id).await.map_err(|error| Setback::from_error(id, &error, rejected))
    }

    /// `None` when the copy has changed since it was read.
    async fn attempt(&mut self, deed: Deed, id: &ResourceId, request: Request) -> Result<Option<Value>, Setback> {
        self.outcome.memory.touched = true;
        let error = match self.call(request).await {
            Ok(written) => return Ok(Some(written)),
            Err(ApiError::PermitLapsed) => return Ok(None),
            Err(ApiError::Refused(status))
                if refusal::is_stale(&status) || (status.code == 404 && deed != Deed::Creation) =>
            {
                self.trouble(Trouble::Failed(deed));
                return Ok(None);
            }
            Err(error) => error,
        };
        self.outcome.unanswered_create |= deed == Deed::Creation && error.is_ambiguous();
        let rejected =
            if matches!(deed, Deed::Creation | Deed::Update) { Reason::ApplyRejected } else { Reason::RemovalRejected };
        let setback = Setback::from_error(id, &error, rejected);
        let (Setback::Resource(failure) | Setback::Unauthorised(failure) | Setback::Pass(failure)) = &setback;
        let (trouble, reason) = match error {
            ApiError::Timeout(_) => (Trouble::TimedOut(deed), "OperationTimeoutError".into()),
            _ => (Trouble::Failed(deed), format!("{}Failed", deed.event_reason())),
        };
        self.trouble(trouble);
        if !self.superseded.get() {
            self.tell(EventType::Warning, &reason, &failure.to_string());
        }
        Err(setback)
    }

    fn done(&self, deed: Deed, id: &ResourceId) {
        tracing::info!(resource = %id, ?deed, "written");
        self.tell(EventType::Normal, deed.event_reason(), &id.to_string());
    }

    /// Whether this is the hub's own namespace, seen through the hub as a member.
    async fn is_host_namespace(&self, live: &Observed) -> Result<bool, Setback> {
        if !live.id.is_namespace() {
            return Ok(false);
        }
        let found = self.shared.hub.find(Path::collection("", "v1", None, "namespaces"), &live.id.name).await;
        let unknown = |error| {
            Failure::of(&live.id, Reason::MemberError, format!("cannot tell whether it is the hub's own: {error}"))
        };
        Ok(found.map_err(unknown)?.is_some_and(|own| own["metadata"]["uid"] == live.uid))
    }

    pub(super) async fn propagate(&mut self, wanted: &Resource, handling: &Handling) -> Result<(), Setback> {
        let id = &wanted.id;
        self.trouble(Trouble::Failed(Deed::Creation));
        let kind = self.kind_for(wanted).await?;
        let mut is_absent = match self.cached(&kind, id) {
            Lookup::Known(Some(seen))
                if self.outcome.memory.kubefed.settled == Some((wanted.digest, seen.resource_version.clone())) =>
            {
                return self.settled(&seen);
            }
            Lookup::Known(seen) => seen.is_none() && self.outcome.memory.kubefed.recorded.is_none(),
            Lookup::Unsynced(_) => false,
        };
        let memory = &mut self.outcome.memory.kubefed;
        // The last count stands until there is a better one: 0 would move replicas.
        (memory.finding, memory.settled) = (Finding { replicas: memory.finding.replicas, ..Finding::default() }, None);
        for _ in 0..ATTEMPTS {
            let live = if std::mem::take(&mut is_absent) {
                None
            } else {
                self.retrieve(&kind, id, Reason::ApplyRejected).await?
            };
            if let Some(copy) = self.bring_about(&kind, wanted, handling, live).await? {
                let seen = Rc::new(Observed::new(&copy));
                self.session.cache.borrow_mut().record_write(&kind, seen.clone());
                self.take_note(wanted, handling, &copy, &seen).await?;
                return self.settled(&seen);
            }
        }
        Err(Setback::contended(id))
    }

    fn settled(&mut self, seen: &Observed) -> Result<(), Setback> {
        self.outcome.memory.kubefed.finding.trouble = None;
        seen.unavailable.clone().map_or(Ok(()), |failure| Err((*failure).into()))
    }

    /// Gives the copy as it should be, or `None` if it has changed since it was read.
    async fn bring_about(
        &mut self,
        kind: &Kind,
        wanted: &Resource,
        handling: &Handling,
        live: Option<Value>,
    ) -> Result<Option<Value>, Setback> {
        let (id, manager) = (&wanted.id, copy::field_manager(&self.shared.hub_id));
        let (mut recorded, mut is_repair) = (
            None,
            self.outcome.memory.kubefed.recorded.as_ref().is_some_and(|(content, ..)| *content == wanted.digest),
        );
        if let Some((whole, seen)) = live.as_ref().map(|whole| (whole, Observed::new(whole))) {
            let refusal = match copy::claim(&self.shared.hub_id, &seen) {
                Claim::Ours => {
                    self.outcome.memory.touched = true;
                    recorded = match &self.outcome.memory.kubefed.recorded {
                        Some((_, uid, version)) => (is_repair && *uid == seen.uid).then(|| version.clone()),
                        None => self.order.recorded.clone(),
                    };
                    None
                }
                Claim::Unlabelled => copy::refuses_adoption(handling, whole, self.is_host_namespace(&seen).await?)
                    .map(|(trouble, why)| (trouble, why.into())),
                Claim::OtherHub(hub) => Some((Trouble::AlreadyExists, format!("it belongs to the hub with id {hub}"))),
                Claim::Native => {
                    Some((Trouble::AlreadyExists, format!("it belongs to {}", seen.marks.owners.join(", "))))
                }
            };
            if let Some((trouble, why)) = refusal {
                return Err(self.stopped(id, trouble, Reason::Conflict, &why));
            }
        }
        let desired = copy::build(wanted, handling, live.as_ref())
            .map_err(|(trouble, why)| self.stopped(id, trouble, Reason::OverrideFailed, &why))?;
        let (deed, request) = match &live {
            Some(live) if copy::is_in_sync(&desired, live, recorded.as_deref()) => return Ok(Some(live.clone())),
            Some(_) => (Deed::Update, Request::replace_as(&manager, kind.path(id), &desired)),
            None => (Deed::Creation, Request::create_as(&manager, kind.collection(id), &desired)),
        };
        if let Some(until) = self
            .outcome
            .memory
            .repairs
            .get(id)
            .filter(|_| is_repair)
            .and_then(|budget| budget.blocked_until(Instant::now()))
        {
            self.outcome.retries.push(until);
            self.trouble(Trouble::Failed(deed));
            return Err(Failure::of(
                id,
                Reason::Contested,
                "something on the member keeps changing it, so its repair is slowed",
            )
            .into());
        }
        let Some(written) = self.attempt(deed, id, request).await? else { return Ok(None) };
        // The server stores nothing for an update that changes nothing.
        let has_changed =
            live.is_none_or(|live| live["metadata"]["resourceVersion"] != written["metadata"]["resourceVersion"]);
        is_repair &= has_changed;
        if has_changed {
            self.done(deed, id);
        }
        if is_repair {
            self.outcome.repairs += 1;
            self.outcome.memory.repairs.entry(id.clone()).or_default().spend(
                &self.shared.config.retry,
                Instant::now(),
                fastrand::f64(),
            );
        }
        Ok(Some(written))
    }

    async fn take_note(
        &mut self,
        wanted: &Resource,
        handling: &Handling,
        copy: &Value,
        seen: &Observed,
    ) -> Result<(), Setback> {
        let (memory, version) = (&mut self.outcome.memory.kubefed, copy::version(copy));
        memory.recorded = Some((wanted.digest, seen.uid.clone(), version.clone()));
        memory.finding = Finding {
            trouble: Some(Trouble::RetrievalFailed),
            version: Some(version),
            status: copy
                .get("status")
                .filter(|status| handling.collects_status && status.is_object())
                .map(|status| status.clone().into()),
            replicas: Count::of_workload(copy).filter(|_| handling.counts_replicas),
        };
        if !handling.counts_replicas || memory.finding.replicas.is_some() {
            memory.settled = Some((wanted.digest, seen.resource_version.clone()));
            return Ok(());
        }
        // No watch shows that a pod has been unschedulable for long enough.
        self.outcome.retries.push(Instant::now() + self.shared.config.health.interval.0);
        let selector =
            Selector::deserialize(json!({"matchLabels": copy["spec"]["selector"]["matchLabels"]})).unwrap_or_default();
        let request = Request::get(Path::collection("", "v1", seen.id.namespace.as_deref(), "pods"))
            .with("labelSelector", selector.to_query());
        let unread = |error| Failure::of(&seen.id, Reason::MemberError, format!("cannot count its pods: {error}"));
        let pods = self.call(request).await.map_err(unread)?;
        let pods = pods["items"].as_array().map_or(&[][..], Vec::as_slice);
        self.outcome.memory.kubefed.finding.replicas = Some(Count::of_pods(copy, pods, Timestamp::now()));
        Ok(())
    }

    /// Succeeds once a read shows no copy of ours.
    pub(super) async fn retract(
        &mut self,
        id: &ResourceId,
        disposal: Disposal,
        handling: &Handling,
        wait: Option<Failure>,
    ) -> Result<(), Setback> {
        self.outcome.memory.kubefed = Memory::default();
        let kind =
            self.stored_kind(id).await.map_err(|error| Setback::from_error(id, &error, Reason::RemovalRejected))?;
        let (Some(kind), ask) = (kind, Ask::Remove(disposal)) else { return Ok(()) };
        for _ in 0..=ATTEMPTS {
            let live = match self.outcome.memory.take_awaiting_permit(id, ask) {
                None => {
                    self.retrieve(&kind, id, Reason::RemovalRejected).await?.map(|live| Observed::new(&live).into())
                }
                known => known,
            };
            let Some(live) = live.filter(|live| copy::claim(&self.shared.hub_id, live) == Claim::Ours) else {
                return Ok(());
            };
            let is_host_namespace = disposal.deletes() && self.is_host_namespace(&live).await?;
            let decide = |disposal, _| copy::removal_step(handling, &live, disposal, is_host_namespace);
            let Some(permit) = self.permit(&live, ask, wait.as_ref(), decide).await? else { return Ok(()) };
            let deed =
                if matches!(permit.step(), RemovalStep::Delete(_)) { Deed::Deletion } else { Deed::LabelRemoval };
            if self.attempt(deed, id, self.removal_request(&kind, id, permit)).await?.is_some() {
                self.done(deed, id);
            }
        }
        Err(Setback::contended(id))
    }
}
