//! Runs the delete hooks of the releases that are leaving a member, around the removal of their resources.

use fleetsync_model::{
    api::{HookPhase, Occasion},
    failure::{Failure, Reason},
    identity::ResourceId,
    marks::Owner,
    member::{Attempt, BeforeRemoval, Fate, ReconcileError, Reconciled, Release, Removable},
    order::{Author, deletion_waits},
    removal::removal_step,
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
        let mut removable = Removable::All;
        for release in leaving {
            removable = removable.and(self.before_removal_of(release, unapplied).await?);
        }
        Ok(removable)
    }

    async fn before_removal_of(&mut self, release: &Release<'_>, unapplied: &[Failure]) -> Result<Removable, Failure> {
        let (order, session) = (self.order.clone(), self.session.clone());
        let cluster_id = session.cluster_id.as_deref();
        match release.before_removal(&order, cluster_id) {
            BeforeRemoval::Begin => {
                let fate = self.fate_of(release, unapplied).await;
                match self.reported(fate)? {
                    Some(Fate::Deleted) => self.propose(release, release.begin(&order, Occasion::Delete, cluster_id)),
                    Some(Fate::Untouched | Fate::LivesOn) => return Ok(Removable::All),
                    None => {}
                }
            }
            BeforeRemoval::RunHooks(run) => {
                if self.delete_spent(release, run).await? {
                    self.run_phase(release, run).await?;
                }
            }
            BeforeRemoval::Proceed(run) => {
                if self.delete_spent(release, run).await? {
                    return Ok(release.removable(run));
                }
            }
        }
        Ok(Removable::Nothing)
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

    /// A delete hook may destroy data. So it starts only when the gate would permit a delete.
    async fn fate_of(&mut self, release: &Release<'_>, unapplied: &[Failure]) -> Reconciled<Fate> {
        let (order, services, object) = (self.order.clone(), self.services.clone(), self.object.clone());
        let (owner, mut fate) = (Owner { hub: &services.hub_id, object: &object }, Fate::Untouched);
        let is_its = |id: &ResourceId| release.resources.iter().any(|resource| resource.id == *id);
        for (id, disposal) in order.remove.iter().filter(|(id, _)| is_its(id)) {
            let refused = |error: ApiError| error.about(id, Reason::RemovalRejected);
            let Some(kind) = self.stored_kind(id).await.map_err(refused)? else { continue };
            let live = match self.observe(&kind, id).await.map_err(refused) {
                Err(ReconcileError::Unauthorised(_)) if order.policy.author == Author::DepartingTenant => None,
                live => live?,
            };
            let Some(live) = live.filter(|live| live.terminating.is_none()) else { continue };
            let decide = |disposal, heir| {
                removal_step(owner, &order.policy.deletion, &live, disposal, heir).unless_ahead(
                    order.serial,
                    &object,
                    &live,
                )
            };
            let wait = deletion_waits(id, unapplied, None);
            self.outcome.memory.take_awaiting_permit(id, Attempt::Remove(*disposal));
            if let Some(permit) = self.permit(&live, Attempt::Remove(*disposal), wait.as_ref(), decide).await? {
                fate = fate.max(Fate::of(permit.step(), &live, *disposal));
            }
            if fate == Fate::LivesOn {
                break;
            }
        }
        Ok(fate)
    }
}
