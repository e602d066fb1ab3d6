//! Runs a release's hooks before and after its resources, as `model::member::Release` says.

use std::rc::Rc;

use fleetsync_model::{
    api::{Occasion, ReleaseRun},
    copy::{Difference, Observed},
    failure::{Failure, Reason},
    hook::{DeletePolicy, Hook},
    identity::ResourceId,
    kinds,
    member::{
        Action, AfterApply, Attempt, BeforeApply, Live, Lookup, ReconcileError, Reconciled, Release, ReleaseProgress,
        Wanted,
    },
    order::{Author, Disposal},
    render::Resource,
};

use super::pass::{ATTEMPTS, Pass};
use crate::{client::ApiError, clock};

impl Pass {
    /// Whether `resource` may be applied. The hooks before a release run when the turn of its first resource comes.
    pub(super) async fn hooks_let_through(
        &mut self,
        resource: &Resource,
        releases: &mut [(Release<'_>, ReleaseProgress)],
        behind: Option<&ResourceId>,
    ) -> Result<bool, Failure> {
        for (release, progress) in releases.iter_mut().filter(|(release, _)| release.has(resource)) {
            if matches!(progress, ReleaseProgress::Unopened) {
                // A lower wave holds back a change, and not a repair.
                let step = release.before_apply(&self.order, self.session.cluster_id.as_deref());
                let is_past = matches!(step, BeforeApply::Proceed(_));
                *progress = match behind.filter(|_| !is_past) {
                    None => self.open(release).await?,
                    Some(lower) => {
                        let message = format!("its wave waits until {lower} is available");
                        self.outcome.report.failures.push(Failure::of(&resource.id, Reason::WaitingForWave, message));
                        ReleaseProgress::Held
                    }
                };
            }
            if !matches!(progress, ReleaseProgress::Open(run) if !release.must_wait(resource, run, &self.outcome.report.failures))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The rest of a pass with hooks, once the resources have had their turn.
    pub(super) async fn finish_with_hooks(
        &mut self,
        releases: Vec<(Release<'_>, ReleaseProgress)>,
    ) -> Result<(), Failure> {
        for (release, progress) in releases {
            let progress =
                if matches!(progress, ReleaseProgress::Unopened) { self.open(&release).await? } else { progress };
            if let ReleaseProgress::Open(run) = progress {
                self.close(&release, &run).await?;
            }
        }
        let (order, unapplied) = (self.order.clone(), self.outcome.report.failures.clone());
        let mut leaving = Release::all(order.departing());
        leaving.retain(|release| release.is_removed_by(&order));
        let removable = self.before_removal(&leaving, &unapplied).await?;
        self.remove_unwanted(&removable).await?;
        self.after_removal(&leaving).await
    }

    /// Asks the hub to have `run` on record. Nothing that follows it is done until it has.
    pub(super) fn propose(&mut self, release: &Release<'_>, run: ReleaseRun) {
        let report = &mut self.outcome.report;
        report.failures.push(release.holdup(&run));
        report.releases.retain(|other| other.name != run.name);
        report.releases.push(run);
    }

    /// Does what comes before the release's resources.
    async fn open(&mut self, release: &Release<'_>) -> Result<ReleaseProgress, Failure> {
        let (order, session) = (self.order.clone(), self.session.clone());
        let cluster_id = session.cluster_id.as_deref();
        match release.before_apply(&order, cluster_id) {
            BeforeApply::Begin(occasion) => {
                let occasion = match occasion {
                    Some(occasion) => Ok(occasion),
                    None => self.first_occasion(release).await,
                };
                if let Some(occasion) = self.reported(occasion)? {
                    self.propose(release, release.begin(&order, occasion, cluster_id));
                }
            }
            BeforeApply::RunHooks(run) => {
                self.delete_spent(release, run).await?;
                self.run_phase(release, run).await?;
            }
            BeforeApply::Proceed(run) => {
                // Another resource's create may go unanswered on every pass, and this release may be what mends that.
                if self.delete_spent(release, run).await? || self.outcome.awaits_late_create {
                    return Ok(ReleaseProgress::Open(run.clone()));
                }
            }
        }
        Ok(ReleaseProgress::Held)
    }

    /// Does what comes after them.
    async fn close(&mut self, release: &Release<'_>, run: &ReleaseRun) -> Result<(), Failure> {
        match release.after_apply(run, &self.outcome.report.failures) {
            AfterApply::Wait => {}
            // The hook's pre run has to be deleted before its post run, and cannot be yet.
            AfterApply::RunHooks if self.outcome.awaits_late_create && release.is_spent_hook_due(run) => {}
            AfterApply::RunHooks => self.run_phase(release, run).await?,
            AfterApply::CheckLasting => {
                for hook in release.lasting(run) {
                    if hook.hook().is_some_and(Hook::is_also_ordinary) {
                        self.apply_one(&hook, None).await?;
                    } else {
                        let outcome = self.report_if_missing(&hook.id).await;
                        self.reported(outcome)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// It is not made again, since a later hook may have filled it in or deleted it on purpose.
    async fn report_if_missing(&mut self, id: &ResourceId) -> Reconciled {
        let refused = |error: ApiError| error.about(id, Reason::ApplyRejected);
        let is_there = match self.stored_kind(id).await.map_err(refused)? {
            Some(kind) if matches!(self.cached(&kind, id), Lookup::Known(Some(_))) => true,
            Some(kind) => self.observe(&kind, id).await.map_err(refused)?.is_some(),
            None => false,
        };
        self.outcome.report.drifted.extend((!is_there).then(|| Difference::missing(id)));
        Ok(())
    }

    /// Puts a resource's failure in the report. That of the whole pass is returned.
    pub(super) fn reported<T>(&mut self, result: Reconciled<T>) -> Result<Option<T>, Failure> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(ReconcileError::Pass(failure)) => Err(failure),
            Err(ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure)) => {
                // No watch shows when what is in the way goes.
                self.outcome.retries.push(clock::instant() + self.services.config.retry.rejected.0 / 8);
                self.outcome.report.failures.push(failure);
                Ok(None)
            }
        }
    }

    /// With no record, it is an upgrade if the member has some of the release. No hook runs for a release that is another's.
    async fn first_occasion(&mut self, release: &Release<'_>) -> Reconciled<Occasion> {
        for &resource in release.resources.iter().filter(|one| !kinds::is_kept_by_default(&one.id)) {
            let refused = |error: ApiError| error.about(&resource.id, Reason::ApplyRejected);
            let Some(kind) = self.stored_kind(&resource.id).await.map_err(refused)? else { continue };
            let live = self.observe(&kind, &resource.id).await.map_err(refused)?;
            let Some(live) = live.filter(|live| Release::shows_install(live)) else { continue };
            return match Wanted::new(self.owner(), &self.order, resource).decide(Some(&Live::from(live)), None) {
                Action::Fail(failure, _) => Err(failure.into()),
                _ => Ok(Occasion::Upgrade),
            };
        }
        Ok(Occasion::Install)
    }

    /// Runs the hooks that are due, one after another.
    pub(super) async fn run_phase(&mut self, release: &Release<'_>, run: &ReleaseRun) -> Result<(), Failure> {
        if run.failed.is_some() {
            self.outcome.report.failures.push(release.holdup(run));
            return Ok(());
        }
        for hook in release.due(run) {
            let attempt = Attempt::Apply(hook.digest);
            if self.outcome.refusal_stands(&hook.id, attempt, clock::instant()) {
                return Ok(());
            }
            let trouble = match self.run_hook(&hook).await {
                Ok(()) => None,
                // Its account is gone with its namespace, and nobody could mend that.
                Err(ReconcileError::Unauthorised(_)) if self.order.policy.author == Author::DepartingTenant => None,
                Err(ReconcileError::Pass(failure)) => return Err(failure),
                Err(ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure)) => {
                    Release::judge(run, &hook, failure)
                }
            };
            match trouble {
                None => {}
                Some(failure) if failure.reason == Reason::HookFailed => {
                    self.propose(release, Release::fail(run, &hook));
                    return Ok(());
                }
                Some(failure) => return self.note((&hook.id, attempt), Err(failure.into())),
            }
        }
        self.propose(release, release.advance(run));
        Ok(())
    }

    async fn run_hook(&mut self, hook: &Resource) -> Reconciled {
        let applied = self.apply(hook, None).await;
        let applied = self.diagnose(hook, applied).await;
        if applied.is_err() || hook.id.group_kind() != ("", "Pod") {
            return applied;
        }
        // A Pod counts as available while it runs.
        let kind = self.kind_for(hook).await?;
        let live = self.read(&kind, &hook.id).await.map_err(|error| error.about(&hook.id, Reason::ApplyRejected))?;
        let has_ended = live.is_some_and(|live| live["status"]["phase"] == "Succeeded");
        has_ended.then_some(()).ok_or_else(|| Failure::of(&hook.id, Reason::NotAvailable, "it is running").into())
    }

    /// Carries out the delete policies. Returns whether that is done.
    pub(super) async fn delete_spent(&mut self, release: &Release<'_>, run: &ReleaseRun) -> Result<bool, Failure> {
        for (hook, when) in release.spent(run) {
            let outcome = self.delete_hook(&hook, when).await;
            if self.reported(outcome)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn delete_hook(&mut self, hook: &Resource, when: DeletePolicy) -> Reconciled {
        let refused = |error: ApiError| error.about(&hook.id, Reason::RemovalRejected);
        let Some(kind) = self.stored_kind(&hook.id).await.map_err(refused)? else { return Ok(()) };
        let mut live = match self.cached(&kind, &hook.id) {
            Lookup::Known(live) => live,
            Lookup::Unsynced(_) => self.observe(&kind, &hook.id).await.map_err(refused)?,
        };
        for _ in 0..ATTEMPTS {
            let is_spent = |live: &Rc<Observed>| {
                (live.marks.content == Some(hook.digest) && live.terminating.is_none())
                    && Disposal::may_delete_hook(self.owner(), &self.order.policy, (hook, live), when)
            };
            let Some(spent) = live.filter(is_spent) else { return Ok(()) };
            self.outcome.memory.take_awaiting_permit(&hook.id, Attempt::Apply(hook.digest));
            self.delete_wanted(hook, &kind, spent).await?;
            live = self.observe(&kind, &hook.id).await.map_err(refused)?;
        }
        Err(ReconcileError::contended(&hook.id))
    }
}
