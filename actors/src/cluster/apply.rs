//! Brings one wanted resource into place, by carrying out what `Wanted::decide` says.

use std::{rc::Rc, sync::Arc, time::Duration};

use fleetsync_model::{
    api::Mode,
    copy::{Accepted, Difference, Observed, Remedy, diagnosis::Trouble, patches},
    failure::{Failure, Reason},
    identity::ResourceId,
    marks::Owner,
    member::{Action, Attempt, Live, Lookup, ReconcileError, Reconciled, Recourse, Wanted},
    refusal,
    render::Resource,
};
use kube::core::Status;
use serde_json::Value;

use super::pass::{ATTEMPTS, Pass};
use crate::{
    client::{
        ApiError,
        discovery::Kind,
        dry_run,
        request::{Path, Request},
    },
    clock,
    messages::ClusterMessage,
};

/// One wanted resource, ready to be worked on.
pub struct Subject<'a> {
    pub wanted: Wanted<'a>,
    pub kind: Arc<Kind>,
    /// Something in a lower wave that is not available.
    behind: Option<&'a ResourceId>,
}

enum Next {
    Done,
    Read,
    DecideOn(Option<Live>),
}

impl Subject<'_> {
    pub fn id(&self) -> &ResourceId {
        &self.wanted.resource.id
    }

    fn path(&self) -> Path {
        self.kind.path(self.id())
    }

    pub fn refused(&self, error: &ApiError) -> ReconcileError {
        error.about_wanted(self.wanted.resource)
    }

    pub fn fails(&self, reason: Reason, message: impl AsRef<str>) -> ReconcileError {
        Failure::of(self.id(), reason, message).into()
    }

    fn wait_for_lower_waves(&self) -> Reconciled {
        let waits = |lower| self.fails(Reason::WaitingForWave, format!("its wave waits until {lower} is available"));
        self.behind.map(waits).map_or(Ok(()), Err)
    }
}

impl Pass {
    /// Succeeds when the copy is as rendered and available.
    pub(super) async fn apply(&mut self, resource: &Resource, behind: Option<&ResourceId>) -> Reconciled {
        let (order, hub, object, id) =
            (self.order.clone(), self.services.hub_id.clone(), self.object.clone(), &resource.id);
        let wanted = Wanted::new(Owner { hub: &hub, object: &object }, &order, resource);
        let subject = Subject { kind: self.kind_for(resource).await?, wanted, behind };
        if let Some(live) = self.outcome.memory.take_awaiting_permit(id, Attempt::Apply(resource.digest)) {
            self.delete_wanted(resource, &subject.kind, live).await?;
        }
        let mut next = match self.cached(&subject.kind, id) {
            // The cache holds only what has our label, and a comparison is for the rest too.
            Lookup::Known(None) if order.policy.apply.mode == Mode::ReportDiff => Next::Read,
            Lookup::Known(seen) => Next::DecideOn(seen.map(Live::from)),
            Lookup::Unsynced(_) => Next::Read,
        };
        let mut is_read = false;
        // A try may take a read, a dry run and a write.
        for _ in 0..ATTEMPTS * 3 {
            let live = match next {
                Next::Done => return Ok(()),
                Next::DecideOn(live) => live,
                Next::Read => {
                    is_read = true;
                    let live = self.read(&subject.kind, id).await.map_err(|error| subject.refused(&error))?;
                    live.map(Live::from).inspect(|live| self.record_read(&subject.kind, &live.seen))
                }
            };
            let (seen, cluster_id) = (live.as_ref().map(|live| &*live.seen), self.session.cluster_id.as_deref());
            let action = match self.outcome.memory.past_run(resource, seen, cluster_id) {
                // The cache may hold a list from before the Job was made, and no write follows that would show it.
                Some(Err(failure)) if failure.reason == Reason::OutcomeUnknown && !is_read => Action::Read,
                Some(outcome) => return outcome.map_err(Into::into),
                None => subject.wanted.decide(live.as_ref(), self.outcome.memory.accepted.get(id).copied()),
            };
            next = self.act(&subject, action, live).await?;
        }
        Err(ReconcileError::contended(id))
    }

    async fn act(&mut self, subject: &Subject<'_>, action: Action, live: Option<Live>) -> Reconciled<Next> {
        match (action, live) {
            (Action::Apply, live) => self.deliver(subject, live.as_ref()).await,
            (Action::Repair, live) => self.repair(subject, live).await,
            (Action::Replace, Some(live)) => {
                self.delete_wanted(subject.wanted.resource, &subject.kind, live.seen).await.map(|()| Next::Read)
            }
            (Action::InSync, Some(live)) => self.in_place(subject, &live.seen),
            (Action::KeepNewer(found), Some(live)) => {
                self.outcome.report.drifted.push(found);
                self.in_place(subject, &live.seen)
            }
            (Action::DryRun, Some(live)) => Ok(Next::DecideOn(Some(self.with_dry_run(subject, live).await?))),
            (Action::Join, Some(Live { seen, whole: Some(whole), .. })) => self.join(subject, &seen, &whole).await,
            (Action::Inherit, Some(Live { seen, whole: Some(whole), .. })) => {
                self.inherit(subject, &seen, &whole).await
            }
            (Action::ReportDrift(found), Some(live)) => {
                self.outcome.report.drifted.extend(found);
                self.available(subject, &live.seen)
            }
            (Action::ReportDiff(found), live) => {
                // No watch shows changes to a resource that lacks our label.
                self.outcome.retries.push(clock::instant() + self.services.config.retry.rejected.0);
                if let Some(live) = live.filter(|_| found.is_empty()) {
                    return self.available(subject, &live.seen);
                }
                self.outcome.report.diffed.extend(found);
                let (reason, why) = self.facts.why_read_only();
                Err(subject.fails(reason, format!("it differs, and {why}: see status.diffed")))
            }
            (Action::Fail(failure, found), _) => {
                self.outcome.report.diffed.extend(found);
                Err(failure.into())
            }
            (Action::Refused(status), _) => Err(subject.refused(&ApiError::Refused(status))),
            // The rest need more of the copy than the cache holds.
            _ => Ok(Next::Read),
        }
    }

    /// Asks for the watch of a kind that has none, and reports one that fails.
    pub fn cached(&mut self, kind: &Arc<Kind>, id: &ResourceId) -> Lookup {
        let cached = self.session.cache.borrow().look_up(kind, id);
        if let Lookup::Unsynced(trouble) = &cached {
            self.cluster.send(ClusterMessage::Watch(kind.clone()));
            let failures = &mut self.outcome.report.failures;
            failures.extend(trouble.clone().filter(|trouble| !failures.contains(trouble)));
        }
        cached
    }

    fn in_place(&mut self, subject: &Subject<'_>, copy: &Observed) -> Reconciled<Next> {
        let (memory, wanted) = (&mut self.outcome.memory, subject.wanted.resource);
        memory.touched = true;
        memory.accepted.insert(wanted.id.clone(), Accepted { content: wanted.digest, applied: copy.applied });
        memory.note_run(wanted, copy, self.session.cluster_id.as_deref());
        self.available(subject, copy)
    }

    fn available(&mut self, subject: &Subject<'_>, copy: &Observed) -> Reconciled<Next> {
        let limit =
            if subject.kind.has_status { self.services.config.members.first_status_wait.0 } else { Duration::ZERO };
        self.outcome.judge(copy, limit, clock::now())?;
        Ok(Next::Done)
    }

    async fn with_dry_run(&self, subject: &Subject<'_>, live: Live) -> Reconciled<Live> {
        let call = async |request| self.call(request).await;
        let dry_run = dry_run::apply(call, subject.path(), &subject.wanted, Some(&live)).await;
        Ok(Live { dry_run: Some(dry_run.map_err(|error| subject.refused(&error))?), ..live })
    }

    async fn join(&mut self, subject: &Subject<'_>, seen: &Observed, whole: &Value) -> Reconciled<Next> {
        self.prepare_to_own(subject).await?;
        let patch = patches::join_patch(self.owner(), seen, whole);
        let answer = self.call(Request::merge_patch(subject.path(), &patch)).await;
        self.owned(subject, answer)
    }

    async fn inherit(&mut self, subject: &Subject<'_>, seen: &Observed, whole: &Value) -> Reconciled<Next> {
        self.prepare_to_own(subject).await?;
        let (wanted, path) = (&subject.wanted, subject.path());
        let [annotations, mut rest] =
            patches::inheritance(self.owner(), seen, whole, wanted.resource.digest, self.order.serial);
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

    async fn prepare_to_own(&mut self, subject: &Subject<'_>) -> Reconciled {
        subject.wait_for_lower_waves()?;
        self.check_namespace(subject).await?;
        self.outcome.memory.touched = true;
        Ok(())
    }

    fn owned(&self, subject: &Subject<'_>, answer: Result<Value, ApiError>) -> Reconciled<Next> {
        match answer {
            Ok(joined) => {
                tracing::info!(resource = %subject.id(), "took ownership");
                let live = Live::from(joined);
                self.session.cache.borrow_mut().record_write(&subject.kind, live.seen.clone());
                Ok(Next::DecideOn(Some(live)))
            }
            Err(error) if error.is_outdated() => Ok(Next::Read),
            Err(error) => Err(subject.refused(&error)),
        }
    }

    /// Writes content that the member has not had.
    async fn deliver(&mut self, subject: &Subject<'_>, live: Option<&Live>) -> Reconciled<Next> {
        subject.wait_for_lower_waves()?;
        let Some(written) = self.write(subject, live).await? else { return Ok(Next::Read) };
        tracing::info!(resource = %written.id, "applied");
        self.in_place(subject, &written)
    }

    /// Writes content again that the member has lost, unless that keeps happening.
    async fn repair(&mut self, subject: &Subject<'_>, live: Option<Live>) -> Reconciled<Next> {
        let id = subject.id();
        if self.outcome.is_contested(id, clock::instant()) {
            let found = match live.as_ref().map(|live| subject.wanted.differences(live)) {
                None => vec![Difference::missing(id)],
                Some(Ok(found)) => found,
                Some(Err(first)) => return Box::pin(self.act(subject, first, live)).await,
            };
            let what = found.first().map_or("it", |first| &first.path);
            let rival =
                found.iter().find_map(|difference| difference.manager.as_deref()).unwrap_or("something on the member");
            let message = format!(
                "{rival} keeps changing {what}, so its repair is slowed; to leave a field to it, use spec.apply.ignore"
            );
            self.outcome.report.drifted.extend(found);

            return Err(subject.fails(Reason::Contested, message));
        }
        let Some(written) = self.write(subject, live.as_ref()).await? else { return Ok(Next::Read) };
        tracing::info!(resource = %id, "repaired");
        self.outcome.repaired(id, &self.services.config.retry, clock::now());
        self.in_place(subject, &written)
    }

    async fn create_on_old_server(&self, subject: &Subject<'_>) -> Result<serde_json::Value, ApiError> {
        let mut body = subject.wanted.body(None);
        body["metadata"]["resourceVersion"] = refusal::NO_VERSION.into();
        self.call(Request::apply(subject.path(), &body)).await
    }

    /// `None` when the member has changed, or been changed, so that the decision must be made again.
    async fn write(&mut self, subject: &Subject<'_>, live: Option<&Live>) -> Reconciled<Option<Rc<Observed>>> {
        self.check_namespace(subject).await?;
        // Built first, so that the body is not held as a tree while the member works.
        let (kind, request) = (&subject.kind, Request::apply(subject.path(), &subject.wanted.body(live)));
        let answer = match self.call(request).await {
            Err(ApiError::Refused(status)) if live.is_none() && refusal::needs_no_version(&status) => {
                Box::pin(self.create_on_old_server(subject)).await
            }
            answer => answer,
        };
        let error = match answer {
            Ok(written) => {
                let written = Rc::new(Observed::new(&written));
                self.session.cache.borrow_mut().record_write(kind, written.clone());
                if written.unavailable.is_some() {
                    self.outcome.memory.troubles.insert(subject.id().clone(), Trouble::just_written(clock::instant()));
                }
                return Ok(Some(written));
            }
            Err(error) => error,
        };
        if let ApiError::Refused(status) = &error {
            match (subject.wanted.recourse(status, live), live) {
                (Recourse::DecideAgain, _) => return Ok(None),
                (Recourse::DecideAgainIfPresent, _) => {
                    let present = Box::pin(self.read(kind, subject.id())).await;
                    if present.map_err(|error| subject.refused(&error))?.is_some() {
                        return Ok(None);
                    }
                }
                (Recourse::CreateNamespace, _) => return self.create_namespace(subject).await.map(|()| None),
                (Recourse::Recreate, Some(live)) => return self.recreate(subject, &live.seen).await.map(|()| None),
                (Recourse::Remedy, Some(live)) if Box::pin(self.remedy(subject, live, status)).await? => {
                    return Ok(None);
                }
                _ => {}
            }
        }
        if error.code() == Some(404) {
            self.session.discovery.forget(&kind.group);
        } else if error.is_ambiguous() {
            self.outcome.memory.touched = true;
            self.outcome.unanswered_creates.extend(live.is_none().then(|| subject.id().clone()));
        }
        Err(subject.refused(&error))
    }

    /// Returns whether the apply is worth another try.
    async fn remedy(&mut self, subject: &Subject<'_>, live: &Live, refusal: &Status) -> Reconciled<bool> {
        let (body, refused) = (subject.wanted.body(Some(live)), |error| subject.refused(&error));
        let whole = self.read(&subject.kind, subject.id()).await.map_err(refused)?;
        // The marks were checked on the version that was refused.
        let Some(whole) = whole.filter(|whole| whole["metadata"]["resourceVersion"] == *live.seen.resource_version)
        else {
            return Ok(true);
        };
        let Some(remedy) = Remedy::find(refusal, &whole, &body) else { return Ok(false) };
        // A field that has been taken over would go at the next apply, so that happens only for a change that will work.
        self.call(dry_run::after(&remedy, subject.path(), &whole, &body)).await.map_err(refused)?;
        match self.call(Request::merge_patch(subject.path(), &remedy.patch(&whole))).await {
            Ok(patched) => Ok(patched["metadata"]["resourceVersion"] != whole["metadata"]["resourceVersion"]),
            Err(ApiError::Refused(status)) if refusal::is_stale(&status) => Ok(true),
            Err(error) => Err(refused(error)),
        }
    }

    pub async fn kind_for(&mut self, wanted: &Resource) -> Reconciled<Arc<Kind>> {
        let Resource { id, version, .. } = wanted;
        let served = self.session.discovery.find(&self.session.connection, &mut self.lookups, id, Some(version)).await;
        Ok(served.map_err(|error| error.about(id, Reason::ApplyRejected))?.for_applying(wanted, &self.order)?)
    }
}
