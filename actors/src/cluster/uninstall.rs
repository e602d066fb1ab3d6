//! Runs the delete hooks of the releases that are leaving a member, around the removal of their resources.

use std::collections::BTreeSet;

use fleetsync_model::{
    api::{HookPhase, Occasion},
    failure::{Failure, Reason},
    identity::ResourceId,
    marks::Owner,
    member::{Attempt, ReconcileError, Reconciled, Release, Removable},
    order::{Author, Disposal, deletion_waits},
    removal::{RemovalStep, removal_step},
};

use super::pass::Pass;
use crate::client::ApiError;

impl Pass {
    /// `unapplied` is what stands in the way of the wanted resources.
    pub(super) async fn before_removal(
        &mut self,
        leaving: &[Release<'_>],
        unapplied: &[Failure],
    ) -> Result<Removable, Failure> {
        let (order, session) = (self.order.clone(), self.session.clone());
        let (cluster_id, mut between_hooks, mut must_wait) = (session.cluster_id.as_deref(), None, false);
        for release in leaving {
            let run = release.record(&order, cluster_id).filter(|run| run.occasion == Occasion::Delete);
            if let Some(run) = run
                && !self.delete_spent(release, run).await?
            {
                must_wait = true;
                continue;
            }
            match run {
                None => {
                    let is_deleted = self.is_really_deleted(release, unapplied).await;
                    let is_deleted = self.reported(is_deleted)?;
                    if is_deleted == Some(true) {
                        self.propose(release, release.begin(&order, Occasion::Delete, cluster_id));
                    }
                    must_wait |= is_deleted != Some(false);
                }
                Some(run) if run.phase == HookPhase::Pre => {
                    self.run_phase(release, run).await?;
                    must_wait = true;
                }
                Some(run) if run.phase == HookPhase::Post => {
                    let ids = release.resources.iter().map(|resource| resource.id.clone());
                    between_hooks.get_or_insert_with(BTreeSet::new).extend(ids);
                }
                Some(_) => {}
            }
        }
        Ok(if must_wait {
            Removable::Only(BTreeSet::new())
        } else {
            between_hooks.map_or(Removable::All, Removable::Only)
        })
    }

    pub(super) async fn after_removal(&mut self, leaving: &[Release<'_>]) -> Result<(), Failure> {
        let (order, session) = (self.order.clone(), self.session.clone());
        for release in leaving {
            let gone = &self.outcome.memory.unwanted.gone;
            let is_gone = |id: &ResourceId| gone.contains(id) || order.remove.iter().all(|(other, _)| other != id);
            let run = release.record(&order, session.cluster_id.as_deref());
            match run.filter(|run| (run.occasion, run.phase) == (Occasion::Delete, HookPhase::Post)) {
                Some(run) if release.resources.iter().all(|one| is_gone(&one.id)) => {
                    self.run_phase(release, run).await?
                }
                Some(run) => self.outcome.report.failures.push(release.holdup(run)),
                None => {}
            }
        }
        Ok(())
    }

    /// A delete hook may destroy data. So it starts only when the gate would permit a delete, and not for a release that is handed over.
    async fn is_really_deleted(&mut self, release: &Release<'_>, unapplied: &[Failure]) -> Reconciled<bool> {
        let (order, services, object) = (self.order.clone(), self.services.clone(), self.object.clone());
        let (owner, mut is_deleted) = (Owner { hub: &services.hub_id, object: &object }, false);
        let is_its = |id: &ResourceId| release.resources.iter().any(|resource| resource.id == *id);
        for (id, disposal) in order.remove.iter().filter(|(id, _)| is_its(id)) {
            let refused = |error: ApiError| error.about(id, Reason::RemovalRejected);
            let Some(kind) = self.stored_kind(id).await.map_err(refused)? else { continue };
            let live = match self.observe(&kind, id).await.map_err(refused) {
                Err(ReconcileError::Unauthorised(_)) if order.policy.author == Author::DepartingTenant => None,
                live => live?,
            };
            let Some(live) = live.filter(|live| live.terminating.is_none()) else { continue };
            let decide = |disposal, heir| removal_step(owner, &order.policy.deletion, &live, disposal, heir);
            let wait = deletion_waits(id, unapplied, None);
            self.outcome.memory.take_awaiting_permit(id, Attempt::Remove(*disposal));
            match self
                .permit(&live, Attempt::Remove(*disposal), wait.as_ref(), decide)
                .await?
                .as_ref()
                .map(|it| it.step())
            {
                // Some of it lives on: under another object, or as it was before it was adopted.
                Some(RemovalStep::HandOver(..)) => return Ok(false),
                Some(RemovalStep::Leave(_)) if live.marks.adopted && *disposal == Disposal::Delete => return Ok(false),
                Some(RemovalStep::Delete(_)) => is_deleted = true,
                _ => {}
            }
        }
        Ok(is_deleted)
    }
}
