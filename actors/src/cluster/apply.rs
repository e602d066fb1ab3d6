//! Brings one wanted resource into place, or reports how it differs.

use std::{rc::Rc, sync::Arc, time::Instant};

use fleetsync_model::{
    api::Mode,
    copy::{
        Accepted, ApplyStep, Difference, Drift, Observed, Remedy, apply_step, differences, drift, ignore,
        may_be_remedied, overlay, patches, would_repair,
    },
    failure::{Failure, Reason},
    identity::ResourceId,
    order::Disposal,
    refusal,
    render::Resource,
};
use kube::core::Status;
use serde_json::Value;

use super::{
    cache::Lookup,
    dry_run,
    memory::Attempt,
    pass::{ATTEMPTS, Pass, ReconcileError},
};
use crate::{
    client::{ApiError, discovery::Kind, request::Request},
    messages::ClusterMessage,
};

/// A resource on the member. The cache does not have it whole; a live read does.
#[derive(Clone)]
pub struct Live {
    pub seen: Rc<Observed>,
    whole: Option<Rc<Value>>,
}

impl From<Value> for Live {
    fn from(whole: Value) -> Self {
        Self { seen: Observed::new(&whole).into(), whole: Some(whole.into()) }
    }
}

/// One wanted resource, ready to be worked on.
pub struct Subject<'a> {
    pub wanted: &'a Resource,
    pub kind: Arc<Kind>,
    ignored: Vec<String>,
    /// Something in a lower wave that is not available.
    pub behind: Option<&'a ResourceId>,
}

pub enum Next {
    Done,
    Read,
    DecideOn(Option<Live>),
}

impl Subject<'_> {
    pub fn refused(&self, error: &ApiError) -> ReconcileError {
        ReconcileError::from_error(&self.wanted.id, error, Reason::ApplyRejected)
    }

    pub fn fails(&self, reason: Reason, message: impl AsRef<str>) -> ReconcileError {
        Failure::of(&self.wanted.id, reason, message).into()
    }
}

impl Pass {
    /// Succeeds when the copy is as rendered and available.
    pub(super) async fn apply(&mut self, wanted: &Resource, behind: Option<&ResourceId>) -> Result<(), ReconcileError> {
        let order = self.order.clone();
        let ignored =
            ignore::ignored_paths(wanted, &order.policy.apply.ignore, order.apply.iter().map(|other| &**other));
        let subject = Subject { kind: self.kind_for(wanted).await?, wanted, ignored, behind };
        if let Some(live) = self.outcome.memory.take_awaiting_permit(&wanted.id, Attempt::Apply(wanted.digest)) {
            self.delete_for_replacement(&subject, live).await?;
        }
        let mut next = match self.cached(&subject.kind, &wanted.id) {
            // The cache holds only what has our label, and a comparison is for the rest too.
            Lookup::Known(None) if order.policy.apply.mode == Mode::ReportDiff => Next::Read,
            Lookup::Known(seen) => Next::DecideOn(seen.map(|seen| Live { seen, whole: None })),
            Lookup::Unsynced(_) => Next::Read,
        };
        for _ in 0..ATTEMPTS * 2 {
            let live = match next {
                Next::Done => return Ok(()),
                Next::DecideOn(live) => live,
                Next::Read => {
                    self.read(&subject.kind, &wanted.id).await.map_err(|error| subject.refused(&error))?.map(Live::from)
                }
            };
            next = match self.job_has_run(wanted, live.as_ref().map(|live| &*live.seen)) {
                Some(outcome) => return outcome.map_err(Into::into),
                None => self.advance(&subject, live).await?,
            };
        }
        Err(ReconcileError::contended(&wanted.id))
    }

    /// Asks for the watch of a kind that has none, and reports one that fails.
    pub(super) fn cached(&mut self, kind: &Arc<Kind>, id: &ResourceId) -> Lookup {
        let cached = self.session.cache.borrow().look_up(kind, id);
        if let Lookup::Unsynced(trouble) = &cached {
            self.cluster.send(ClusterMessage::Watch(kind.clone()));
            let failures = &mut self.outcome.report.failures;
            failures.extend(trouble.clone().filter(|trouble| !failures.contains(trouble)));
        }
        cached
    }

    async fn advance(&mut self, subject: &Subject<'_>, live: Option<Live>) -> Result<Next, ReconcileError> {
        let (wanted, policy) = (subject.wanted, self.order.policy.clone());
        let mode = policy.apply.mode;
        let accepted = self.outcome.memory.accepted.get(&wanted.id).copied();
        let Some(live) = live else {
            return match mode {
                Mode::ReportDiff => self.found_diff(subject, vec![Difference::missing(&wanted.id)]),
                _ if accepted.is_some_and(|accepted| accepted.content == wanted.digest) => {
                    self.repair(subject, None).await
                }
                _ => self.deliver(subject, None).await,
            };
        };
        let step = apply_step(self.owner(), &policy.apply, wanted, &live.seen, accepted);
        match (step, &live.whole) {
            (ApplyStep::InSync, _) => self.in_place(subject, &live.seen),
            (ApplyStep::Blocked(failure), _) if mode != Mode::ReportDiff || failure.reason != Reason::Conflict => {
                Err(failure.into())
            }
            (ApplyStep::Update, _)
                if mode != Mode::ReportDiff && subject.ignored.is_empty() && wanted.hub_additions.is_empty() =>
            {
                self.deliver(subject, Some(&live)).await
            }
            (_, None) => Ok(Next::Read),
            (ApplyStep::Compare, Some(whole)) if self.still_holds(subject, &live, whole).await? => {
                self.in_place(subject, &live.seen)
            }
            (_, Some(_)) if mode == Mode::ReportDiff => {
                let Some(found) = self.compare(subject, &live).await? else { return Ok(Next::Read) };
                if found.is_empty() {
                    self.look_again_later();
                    return self.available(subject, &live.seen);
                }
                self.found_diff(subject, found)
            }
            (ApplyStep::Compare, Some(_)) if mode == Mode::ReportDrift => {
                let Some(found) = self.compare(subject, &live).await? else { return Ok(Next::Read) };
                self.outcome.report.drifted.extend(found);
                self.available(subject, &live.seen)
            }
            (ApplyStep::Compare, Some(_)) => self.repair(subject, Some(&live)).await,
            (ApplyStep::Update, Some(_)) => self.deliver(subject, Some(&live)).await,
            (ApplyStep::UpdateIfDifferent, Some(_)) => match self.compare(subject, &live).await? {
                Some(found) if found.is_empty() => self.in_place(subject, &live.seen),
                Some(_) => self.deliver(subject, Some(&live)).await,
                None => Ok(Next::Read),
            },
            (ApplyStep::JoinIfSame, Some(whole)) => {
                let Some(found) = self.compare(subject, &live).await? else { return Ok(Next::Read) };
                let Some(path) = found.first().map(|first| first.path.clone()) else {
                    return self.join(subject, &live.seen, whole).await;
                };
                self.outcome.report.diffed.extend(found);
                Err(Failure::not_adopted(&wanted.id, &path).into())
            }
            (ApplyStep::Join, Some(whole)) => self.join(subject, &live.seen, whole).await,
            (ApplyStep::Inherit, Some(whole)) => self.inherit(subject, &live.seen, whole).await,
            (ApplyStep::Blocked(failure), Some(_)) => Err(failure.into()),
        }
    }

    async fn still_holds(&self, subject: &Subject<'_>, live: &Live, whole: &Value) -> Result<bool, ReconcileError> {
        match drift(subject.wanted, &subject.ignored, whole) {
            Drift::Possible => match self.try_apply(subject, live).await {
                Ok(applied) => Ok(!would_repair(&subject.ignored, whole, &applied)),
                // The step that follows meets the same refusal, and knows what to make of it.
                Err(ApiError::Refused(_)) => Ok(false),
                Err(error) => Err(subject.refused(&error)),
            },
            found => Ok(found == Drift::None),
        }
    }

    fn in_place(&mut self, subject: &Subject<'_>, copy: &Observed) -> Result<Next, ReconcileError> {
        let (memory, wanted) = (&mut self.outcome.memory, subject.wanted);
        memory.touched = true;
        memory.accepted.insert(wanted.id.clone(), Accepted { content: wanted.digest, applied: copy.applied });
        self.note_run(wanted, copy);
        self.available(subject, copy)
    }

    fn available(&mut self, subject: &Subject<'_>, copy: &Observed) -> Result<Next, ReconcileError> {
        self.outcome.report.idle.extend(copy.is_idle.then(|| copy.id.clone()));
        copy.unavailable.clone().map_or(Ok(()), |failure| Err(*failure))?;
        self.await_first_status(&subject.kind, copy)?;
        Ok(Next::Done)
    }

    fn found_diff(&mut self, subject: &Subject<'_>, found: Vec<Difference>) -> Result<Next, ReconcileError> {
        self.look_again_later();
        self.outcome.report.diffed.extend(found);
        let (reason, why) = self.facts.why_read_only();
        Err(subject.fails(reason, format!("it differs, and {why}: see status.diffed")))
    }

    /// No watch shows changes to a resource that lacks our label.
    fn look_again_later(&mut self) {
        self.outcome.retries.push(Instant::now() + self.shared.config.retry.rejected.0);
    }

    pub(super) fn body(&self, subject: &Subject<'_>, live: Option<&Live>) -> Value {
        let body = ignore::body(subject.wanted, &subject.ignored, live.and_then(|live| live.whole.as_deref()));
        patches::marked(
            self.owner(),
            &subject.wanted.id,
            body,
            Some(subject.wanted.digest),
            live.map(|live| &*live.seen),
        )
    }

    async fn try_apply(&self, subject: &Subject<'_>, live: &Live) -> Result<Value, ApiError> {
        let (path, body) = (subject.kind.path(&subject.wanted.id), self.body(subject, Some(live)));
        dry_run::apply(async |request| self.call(request).await, path, &body, live.whole.as_deref()).await
    }

    /// What an apply would change, by a dry run. `None` if the resource has moved on since it was read.
    async fn compare(&self, subject: &Subject<'_>, live: &Live) -> Result<Option<Vec<Difference>>, ReconcileError> {
        let id = &subject.wanted.id;
        match (self.try_apply(subject, live).await, &live.whole) {
            (Ok(applied), Some(whole)) => Ok(Some(differences(id, whole, &applied))),
            (Ok(_), None) => Ok(None),
            (Err(ApiError::Refused(status)), Some(whole)) if refusal::is_about_immutable_fields(&status) => {
                Ok(Some(differences(id, whole, &overlay(whole, &self.body(subject, Some(live))))))
            }
            (Err(ApiError::Refused(status)), _) if refusal::is_stale(&status) => Ok(None),
            (Err(error), _) => Err(subject.refused(&error)),
        }
    }

    async fn join(&mut self, subject: &Subject<'_>, seen: &Observed, whole: &Value) -> Result<Next, ReconcileError> {
        self.prepare_to_own(subject).await?;
        let patch = patches::join_patch(self.owner(), seen, whole);
        let answer = self.call(Request::merge_patch(subject.kind.path(&seen.id), &patch)).await;
        self.owned(subject, answer)
    }

    async fn inherit(&mut self, subject: &Subject<'_>, seen: &Observed, whole: &Value) -> Result<Next, ReconcileError> {
        self.prepare_to_own(subject).await?;
        let ([annotations, mut rest], path) =
            (patches::inheritance(self.owner(), seen, whole, subject.wanted.digest), subject.kind.path(&seen.id));
        let patches = async {
            if seen.id.group_kind() == ("apps", "Deployment") {
                let mut annotated = self.call(Request::merge_patch(path.clone().join("status"), &annotations)).await?;
                rest["metadata"]["resourceVersion"] = annotated["metadata"]["resourceVersion"].take();
            }
            self.call(Request::merge_patch(path, &rest)).await
        };
        let answer = patches.await;
        self.owned(subject, answer)
    }

    async fn prepare_to_own(&mut self, subject: &Subject<'_>) -> Result<(), ReconcileError> {
        subject.wait_for_lower_waves()?;
        self.check_namespace(subject).await?;
        self.outcome.memory.touched = true;
        Ok(())
    }

    fn owned(&self, subject: &Subject<'_>, answer: Result<Value, ApiError>) -> Result<Next, ReconcileError> {
        match answer {
            Ok(joined) => {
                tracing::info!(resource = %subject.wanted.id, "took ownership");
                let live = Live::from(joined);
                self.session.cache.borrow_mut().record_write(&subject.kind, live.seen.clone());
                Ok(Next::DecideOn(Some(live)))
            }
            Err(ApiError::Refused(status)) if status.code == 404 || refusal::is_stale(&status) => Ok(Next::Read),
            Err(error) => Err(subject.refused(&error)),
        }
    }

    /// Writes content that the member has not had.
    async fn deliver(&mut self, subject: &Subject<'_>, live: Option<&Live>) -> Result<Next, ReconcileError> {
        subject.wait_for_lower_waves()?;
        let Some(written) = self.write(subject, live).await? else { return Ok(Next::Read) };
        tracing::info!(resource = %written.id, "applied");
        self.in_place(subject, &written)
    }

    /// Writes content again that the member has lost, unless that keeps happening.
    async fn repair(&mut self, subject: &Subject<'_>, live: Option<&Live>) -> Result<Next, ReconcileError> {
        let id = &subject.wanted.id;
        if let Some(until) = self.outcome.memory.repairs.get(id).and_then(|budget| budget.blocked_until(Instant::now()))
        {
            let found = match live {
                Some(live) => self.compare(subject, live).await?.unwrap_or_default(),
                None => vec![Difference::missing(id)],
            };
            let what = found.first().map_or("it", |first| &first.path);
            let rival =
                found.iter().find_map(|difference| difference.manager.as_deref()).unwrap_or("something on the member");
            let message = format!(
                "{rival} keeps changing {what}, so its repair is slowed; to leave a field to it, use spec.apply.ignore"
            );
            self.outcome.report.drifted.extend(found);
            self.outcome.retries.push(until);
            return Err(subject.fails(Reason::Contested, message));
        }
        let Some(written) = self.write(subject, live).await? else { return Ok(Next::Read) };
        tracing::info!(resource = %id, "repaired");
        self.outcome.repairs += 1;
        self.outcome.memory.repairs.entry(id.clone()).or_default().spend(
            &self.shared.config.retry,
            Instant::now(),
            fastrand::f64(),
        );
        self.in_place(subject, &written)
    }

    /// `None` when the member has changed, or been changed, so that the decision must be made again.
    async fn write(
        &mut self,
        subject: &Subject<'_>,
        live: Option<&Live>,
    ) -> Result<Option<Rc<Observed>>, ReconcileError> {
        self.check_namespace(subject).await?;
        let kind = &subject.kind;
        let error = match self.call(Request::apply(kind.path(&subject.wanted.id), &self.body(subject, live))).await {
            Ok(written) => {
                let written = Rc::new(Observed::new(&written));
                self.session.cache.borrow_mut().record_write(kind, written.clone());
                return Ok(Some(written));
            }
            Err(error) => error,
        };
        match (&error, live) {
            (ApiError::Refused(status), _)
                if refusal::is_missing_namespace(status) && self.object.namespace.is_some() =>
            {
                return self.create_namespace(subject).await.map(|()| None);
            }
            (ApiError::Refused(status), _) if refusal::is_stale(status) => return Ok(None),
            (ApiError::Refused(status), Some(live))
                if refusal::is_about_immutable_fields(status)
                    && Disposal::may_recreate(&self.order.policy, subject.wanted, &live.seen) =>
            {
                return self.recreate(subject, &live.seen).await.map(|()| None);
            }
            (ApiError::Refused(status), Some(live))
                if may_be_remedied(status)
                    && Box::pin(self.remedy(subject, live, status))
                        .await
                        .map_err(|error| subject.refused(&error))? =>
            {
                return Ok(None);
            }
            _ if error.code() == Some(404) => self.session.discovery.forget(&kind.group),
            _ if error.is_ambiguous() => {
                self.outcome.memory.touched = true;
                self.outcome.unanswered_create |= live.is_none();
            }
            _ => {}
        }
        Err(subject.refused(&error))
    }

    /// Returns whether the apply is worth another try.
    async fn remedy(&mut self, subject: &Subject<'_>, live: &Live, refusal: &Status) -> Result<bool, ApiError> {
        let (id, body) = (&subject.wanted.id, self.body(subject, Some(live)));
        let whole = self.read(&subject.kind, id).await?;
        // The marks were checked on the version that was refused.
        let Some(whole) = whole.filter(|whole| whole["metadata"]["resourceVersion"] == live.seen.resource_version)
        else {
            return Ok(true);
        };
        let Some(remedy) = Remedy::find(refusal, &whole, &body) else { return Ok(false) };
        // A field that has been taken over would go at the next apply, so that happens only for a change that will work.
        self.call(dry_run::after(&remedy, subject.kind.path(id), &whole, &body)).await?;
        match self.call(Request::merge_patch(subject.kind.path(id), &remedy.patch(&whole))).await {
            Ok(patched) => Ok(patched["metadata"]["resourceVersion"] != whole["metadata"]["resourceVersion"]),
            Err(ApiError::Refused(status)) if refusal::is_stale(&status) => Ok(true),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn kind_for(&mut self, wanted: &Resource) -> Result<Arc<Kind>, ReconcileError> {
        let Resource { id, version, .. } = wanted;
        let served = self.session.discovery.find(&self.session.connection, &mut self.lookups, id, Some(version)).await;
        Ok(served
            .map_err(|error| ReconcileError::from_error(id, &error, Reason::ApplyRejected))?
            .for_applying(wanted, &self.order)?)
    }
}

impl Subject<'_> {
    fn wait_for_lower_waves(&self) -> Result<(), ReconcileError> {
        self.behind.map_or(Ok(()), |lower| {
            Err(self.fails(Reason::WaitingForWave, format!("its wave waits until {lower} is available")))
        })
    }
}
