//! A pass under KubeFed's rules: whole-object writes, with its label as the only mark.

use std::{rc::Rc, sync::Arc};

use async_trait::async_trait;
use fleetsync_model::{
    api::Selector,
    copy::Observed,
    extension::Extension,
    failure::{Failure, Reason},
    identity::ResourceId,
    kubefed::{
        copy::{self, Finding, Handling, PropagationError, Verb},
        replicas::Count,
    },
    marks::kubefed::{LabelOwner, field_manager},
    member::{Attempt, Lookup, ReconcileError, Reconciled},
    order::Disposal,
    removal::RemovalStep,
    render::Resource,
    status::{Event, EventType},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::KubeFedState;
use crate::{
    client::{
        ApiError,
        discovery::Kind,
        hub,
        request::{Path, Request},
    },
    clock,
    cluster::{ATTEMPTS, Pass, Propagation, Sweep},
};

#[async_trait(?Send)]
impl Propagation for Arc<KubeFedState> {
    async fn apply(&self, pass: &mut Pass, wanted: &Resource, _: Option<&ResourceId>) -> Reconciled {
        KubeFedPass::new(pass).propagate(wanted).await
    }

    async fn remove(&self, pass: &mut Pass, id: &ResourceId, disposal: Disposal, wait: Option<Failure>) -> Reconciled {
        KubeFedPass::new(pass).retract(id, disposal, wait).await
    }

    fn swept_kinds(&self) -> Option<Vec<(String, String)>> {
        Some(self.types.lock().iter().map(|kind| (kind.target.group.clone(), kind.target.kind.clone())).collect())
    }

    async fn sweep(&self, sweep: &Sweep) {
        super::sweep::run(sweep, self).await;
    }
}

struct KubeFedPass<'a> {
    pass: &'a mut Pass,
    handling: Handling,
    /// What earlier passes have found. It goes back into their memory when this is dropped.
    finding: Finding,
}

impl Drop for KubeFedPass<'_> {
    fn drop(&mut self) {
        self.pass.outcome.memory.dialect = Extension::new(std::mem::take(&mut self.finding));
    }
}

impl<'a> KubeFedPass<'a> {
    fn new(pass: &'a mut Pass) -> Self {
        let handling = pass.order.policy.dialect.get().cloned().unwrap_or_default();
        Self { handling, finding: pass.outcome.memory.dialect.get().cloned().unwrap_or_default(), pass }
    }

    fn tell(&self, type_: EventType, reason: &str, message: &str) {
        let object = self.pass.services.store.lock().get(&self.pass.object).cloned();
        if let Some(object) = object.filter(|object| type_ == EventType::Warning || !object.is_deleting()) {
            let event = Event::new(type_, reason, format!("{}: {message}", self.pass.facts.name));
            self.pass.services.hub.record_soon(hub::reference(&object), &object.metadata, event);
        }
    }

    fn trouble(&mut self, trouble: PropagationError) {
        self.finding.trouble = Some(trouble);
    }

    fn stopped(&mut self, id: &ResourceId, trouble: PropagationError, reason: Reason, message: &str) -> ReconcileError {
        self.trouble(trouble);
        let failure = Failure::of(id, reason, message);
        let word = if reason == Reason::Conflict { "CreateInClusterFailed".into() } else { trouble.to_string() };
        self.tell(EventType::Warning, &word, &failure.to_string());
        failure.into()
    }

    async fn retrieve(&mut self, kind: &Kind, id: &ResourceId, rejected: Reason) -> Reconciled<Option<Value>> {
        self.trouble(PropagationError::RetrievalFailed);
        self.pass.read(kind, id).await.map_err(|error| error.about(id, rejected))
    }

    /// `None` when the copy has changed since it was read.
    async fn attempt(&mut self, verb: Verb, id: &ResourceId, request: Request) -> Reconciled<Option<Value>> {
        self.pass.outcome.memory.touched = true;
        let error = match self.pass.call(request).await {
            Ok(written) => return Ok(Some(written)),
            Err(ApiError::PermitLapsed) => return Ok(None),
            Err(error) if error.is_outdated() && (error.code(), verb) != (Some(404), Verb::Creation) => {
                self.trouble(PropagationError::Failed(verb));
                return Ok(None);
            }
            Err(error) => error,
        };
        self.pass
            .outcome
            .unanswered_creates
            .extend((verb == Verb::Creation && error.is_ambiguous()).then(|| id.clone()));
        let rejected =
            if matches!(verb, Verb::Creation | Verb::Update) { Reason::ApplyRejected } else { Reason::RemovalRejected };
        let mut failed = error.about(id, rejected);
        let (trouble, reason) = match error {
            ApiError::Timeout(_) => (PropagationError::TimedOut(verb), "OperationTimeoutError".into()),
            _ => (PropagationError::Failed(verb), format!("{}Failed", verb.event_reason())),
        };
        self.trouble(trouble);
        if !self.pass.superseded.get() {
            self.tell(EventType::Warning, &reason, &failed.failure_mut().to_string());
        }
        Err(failed)
    }

    fn done(&self, verb: Verb, id: &ResourceId) {
        tracing::info!(resource = %id, ?verb, "written");
        self.tell(EventType::Normal, verb.event_reason(), &id.to_string());
    }

    /// Whether this is the hub's own namespace, seen through the hub as a member.
    async fn is_host_namespace(&self, live: &Observed) -> Reconciled<bool> {
        if !live.id.is_namespace() {
            return Ok(false);
        }
        let found = self.pass.services.hub.connection.find(Path::core(None, "namespaces"), &live.id.name).await;
        let unknown = |error| {
            Failure::of(&live.id, Reason::MemberError, format!("cannot tell whether it is the hub's own: {error}"))
        };
        Ok(found.map_err(unknown)?.is_some_and(|own| own["metadata"]["uid"] == *live.uid))
    }

    async fn propagate(&mut self, wanted: &Resource) -> Reconciled {
        let id = &wanted.id;
        self.trouble(PropagationError::Failed(Verb::Creation));
        let kind = self.pass.kind_for(wanted).await?;
        let mut is_absent = match self.pass.cached(&kind, id) {
            Lookup::Known(Some(seen))
                if self.finding.settled
                    == Some((wanted.digest, seen.resource_version.to_string(), self.handling.clone())) =>
            {
                return self.settled(&seen);
            }
            Lookup::Known(seen) => seen.is_none() && self.finding.recorded.is_none(),
            Lookup::Unsynced(_) => false,
        };
        let memory = &mut self.finding;
        // The last count stands until there is a better one: 0 would move replicas.
        *memory = Finding { replicas: memory.replicas, recorded: memory.recorded.take(), ..Finding::default() };
        for _ in 0..ATTEMPTS {
            let live = if std::mem::take(&mut is_absent) {
                None
            } else {
                self.retrieve(&kind, id, Reason::ApplyRejected).await?
            };
            if let Some(copy) = self.bring_about(&kind, wanted, live).await? {
                let seen = Rc::new(Observed::new(&copy));
                self.pass.session.cache.borrow_mut().record_write(&kind, seen.clone());
                self.take_note(wanted, &copy, &seen).await?;
                return self.settled(&seen);
            }
        }
        Err(ReconcileError::contended(id))
    }

    fn settled(&mut self, seen: &Observed) -> Reconciled {
        self.finding.trouble = None;
        seen.unavailable.clone().map_or(Ok(()), |failure| Err((*failure).into()))
    }

    /// Gives the copy as it should be, or `None` if it has changed since it was read.
    async fn bring_about(&mut self, kind: &Kind, wanted: &Resource, live: Option<Value>) -> Reconciled<Option<Value>> {
        let (id, manager) = (&wanted.id, field_manager(&self.pass.services.hub_id));
        let (mut recorded, mut is_repair) =
            (None, self.finding.recorded.as_ref().is_some_and(|(content, ..)| *content == wanted.digest));
        if let Some((whole, seen)) = live.as_ref().map(|whole| (whole, Observed::new(whole))) {
            let belongs_to = |owner| Some((PropagationError::AlreadyExists, format!("it belongs to {owner}")));
            let refusal = match seen.label_owner(&self.pass.services.hub_id) {
                LabelOwner::Ours => {
                    self.pass.outcome.memory.touched = true;
                    recorded = match &self.finding.recorded {
                        Some((_, uid, version)) => (is_repair && *uid == *seen.uid).then(|| version.clone()),
                        None => self.pass.order.recorded.as_deref().map(Into::into),
                    };
                    None
                }
                LabelOwner::Unlabelled => {
                    copy::refuses_adoption(&self.handling, whole, self.is_host_namespace(&seen).await?)
                        .map(|(trouble, why)| (trouble, why.into()))
                }
                LabelOwner::OtherHub(hub) => belongs_to(format!("the hub with id {hub}")),
                LabelOwner::Native => belongs_to(seen.marks.owners.join(", ")),
            };
            if let Some((trouble, why)) = refusal {
                return Err(self.stopped(id, trouble, Reason::Conflict, &why));
            }
        }
        let desired = copy::build(wanted, &self.handling, live.as_ref())
            .map_err(|(trouble, why)| self.stopped(id, trouble, Reason::OverrideFailed, &why))?;
        let (verb, request) = match &live {
            Some(live) if copy::is_in_sync(&desired, live, recorded.as_deref()) => return Ok(Some(live.clone())),
            Some(_) => (Verb::Update, Request::replace_as(&manager, kind.path(id), &desired)),
            None => (Verb::Creation, Request::create_as(&manager, kind.collection(id), &desired)),
        };
        if is_repair && self.pass.outcome.is_contested(id, clock::instant()) {
            self.trouble(PropagationError::Failed(verb));
            let message = "something on the member keeps changing it, so its repair is slowed";
            return Err(Failure::of(id, Reason::Contested, message).into());
        }
        let Some(written) = self.attempt(verb, id, request).await? else { return Ok(None) };
        // The server stores nothing for an update that changes nothing.
        let has_changed =
            live.is_none_or(|live| live["metadata"]["resourceVersion"] != written["metadata"]["resourceVersion"]);
        is_repair &= has_changed;
        if has_changed {
            self.done(verb, id);
        }
        if is_repair {
            self.pass.outcome.repaired(id, &self.pass.services.config.retry, clock::now());
        }
        Ok(Some(written))
    }

    async fn take_note(&mut self, wanted: &Resource, copy: &Value, seen: &Observed) -> Reconciled {
        let (memory, version) = (&mut self.finding, copy::version(copy));
        let status = copy.get("status").filter(|status| self.handling.collects_status && status.is_object());
        *memory = Finding {
            recorded: Some((wanted.digest, seen.uid.to_string(), version.clone())),
            settled: None,
            trouble: Some(PropagationError::RetrievalFailed),
            version: Some(version),
            status: status.map(|status| status.clone().into()),
            replicas: Count::of_workload(copy).filter(|_| self.handling.counts_replicas),
        };
        if !self.handling.counts_replicas || memory.replicas.is_some() {
            memory.settled = Some((wanted.digest, seen.resource_version.to_string(), self.handling.clone()));
            return Ok(());
        }
        // No watch shows that a pod has been unschedulable for long enough.
        self.pass.outcome.retries.push(clock::instant() + self.pass.services.config.health.interval.0);
        let selector =
            Selector::deserialize(json!({"matchLabels": copy["spec"]["selector"]["matchLabels"]})).unwrap_or_default();
        let request =
            Request::get(Path::core(seen.id.namespace.as_deref(), "pods")).with("labelSelector", selector.to_query());
        let unread = |error| Failure::of(&seen.id, Reason::MemberError, format!("cannot count its pods: {error}"));
        let pods = self.pass.call(request).await.map_err(unread)?;
        let pods = pods["items"].as_array().map_or(&[][..], Vec::as_slice);
        self.finding.replicas = Some(Count::of_pods(copy, pods, clock::wall()));
        Ok(())
    }

    /// Succeeds once a read shows no copy of ours.
    async fn retract(&mut self, id: &ResourceId, disposal: Disposal, wait: Option<Failure>) -> Reconciled {
        self.finding = Finding::default();
        let kind = self.pass.stored_kind(id).await.map_err(|error| error.about(id, Reason::RemovalRejected))?;
        let (Some(kind), attempt) = (kind, Attempt::Remove(disposal)) else { return Ok(()) };
        for _ in 0..=ATTEMPTS {
            let live = match self.pass.outcome.memory.take_awaiting_permit(id, attempt) {
                None => {
                    self.retrieve(&kind, id, Reason::RemovalRejected).await?.map(|live| Observed::new(&live).into())
                }
                known => known,
            };
            let Some(live) = live.filter(|live| live.label_owner(&self.pass.services.hub_id) == LabelOwner::Ours)
            else {
                return Ok(());
            };
            let is_host_namespace = disposal.deletes() && self.is_host_namespace(&live).await?;
            let handling = self.handling.clone();
            let decide = |disposal, _| copy::removal_step(&handling, &live, disposal, is_host_namespace);
            let Some(permit) = self.pass.permit(&live, attempt, wait.as_ref(), decide).await? else { return Ok(()) };
            let verb =
                if matches!(permit.step(), RemovalStep::Delete(_)) { Verb::Deletion } else { Verb::LabelRemoval };
            if self.attempt(verb, id, self.pass.removal_request(&kind, id, permit)).await?.is_some() {
                self.done(verb, id);
            }
        }
        Err(ReconcileError::contended(id))
    }
}
