//! What one pass has found, and what it asks for next.

use std::time::{Duration, Instant};

use super::{Attempt, LateCreates, Memory, ReconcileError, Reconciled, memory::Refusal};
use crate::{
    config,
    copy::{Observed, first_status_wait},
    failure::{Class, Failure, Reason},
    identity::ResourceId,
    kinds,
    order::{Order, Report},
    pacing::Now,
};

/// How a pass has ended, or stands so far.
#[derive(Default)]
pub struct Outcome {
    pub report: Report,
    pub memory: Memory,
    pub unanswered_creates: Vec<ResourceId>,
    /// Something waits until an earlier create can no longer land.
    pub awaits_late_create: bool,
    /// Nothing was done, since the lists that are on their way will answer what would take a read for each copy.
    pub awaits_list: bool,
    /// It stopped at a removal, and goes on as soon as the hub has been read.
    pub awaits_hub: bool,
    /// Nothing was done, since this order fits the member's scopes and has to take the other's place.
    pub rescoped: Option<Order>,
    pub repairs: u64,
    /// When each refusal in the report is worth another try.
    pub retries: Vec<Instant>,
}

impl Outcome {
    /// Reports an earlier refusal of the same attempt again, unless its retry is due.
    pub fn refusal_stands(&mut self, id: &ResourceId, attempt: Attempt, now: Instant) -> bool {
        let standing =
            self.memory.refusals.get(id).filter(|refusal| refusal.attempt == attempt && refusal.retry_at > now);
        if let Some(refusal) = standing {
            self.report.failures.push(refusal.failure.clone());
            self.report.diffed.extend(refusal.diffed.iter().cloned());
            self.retries.push(refusal.retry_at);
        }
        standing.is_some()
    }

    /// Records how an attempt went. An error ends the pass.
    pub fn note(
        &mut self,
        (id, attempt): (&ResourceId, Attempt),
        result: Reconciled,
        settings: &config::Retry,
        now: Now,
    ) -> Result<(), Failure> {
        let earlier = self.memory.refusals.remove(id).filter(|refusal| refusal.attempt == attempt);
        let failure = match result {
            Ok(()) => return Ok(()),
            Err(ReconcileError::Pass(failure)) => return Err(failure),
            Err(ReconcileError::Resource(failure) | ReconcileError::Unauthorised(failure)) => failure,
        };
        let reason = failure.reason;
        let is_refusal = !reason.is_about_health() && !matches!(reason, Reason::VersionNotServed | Reason::MemberAhead);
        if reason.class() == Class::User && is_refusal {
            // The first retries come sooner: a new CRD schema or role takes a moment to be in force.
            let mut backoff = earlier.map(|refusal| refusal.backoff).unwrap_or_default();
            let retry_at = now.instant + backoff.next(settings.rejected.0 / 8, settings.rejected.0, now.jitter);
            self.retries.push(retry_at);
            let diffed = self.report.diffed.iter().filter(|found| found.resource == *id).cloned().collect();
            let refusal = Refusal { attempt, failure: failure.clone(), diffed, backoff, retry_at };
            self.memory.refusals.insert(id.clone(), refusal);
        }
        self.report.failures.push(failure);
        Ok(())
    }

    /// Whether a copy that is in place is available too.
    ///
    /// A new custom resource is not before its controller has looked at it. Many kinds never get a status, so that
    /// takes `first_status_limit` at most.
    pub fn judge(&mut self, copy: &Observed, first_status_limit: Duration, now: Now) -> Result<(), Failure> {
        self.report.idle.extend(copy.is_idle.then(|| copy.id.clone()));
        copy.unavailable.clone().map_or(Ok(()), |failure| Err(*failure))?;
        let (waits, limit) = (&mut self.memory.first_status_due, first_status_limit);
        let known = waits.remove(&copy.id).filter(|(uid, _)| **uid == *copy.uid);
        let left = copy.without_status_since.map(|created| first_status_wait(created, limit, now.wall));
        let Some(left) = left.filter(|left| !left.is_zero()) else { return Ok(()) };
        let due = known.map_or(now.instant + left, |(_, due)| due);
        waits.insert(copy.id.clone(), (copy.uid.as_str().into(), due));
        if due <= now.instant {
            return Ok(());
        }
        self.retries.push(due);
        let message =
            format!("its controller has not given it a status yet; without one it counts as available after {limit:?}");
        Err(Failure::of(&copy.id, Reason::NotAvailable, message))
    }

    /// Whether an absence may still be undone. If so, another pass follows once it cannot.
    pub fn may_anything_appear(&mut self, late: &LateCreates) -> bool {
        let may_appear = !late.is_empty() || !self.unanswered_creates.is_empty();
        self.awaits_late_create |= may_appear;
        may_appear
    }

    /// Why `id` cannot be deleted yet. A create that landed afterwards would bring it back, and a Job would run again.
    pub fn wait_before_delete(&mut self, id: &ResourceId, late: &LateCreates, reason: Reason) -> Option<Failure> {
        let may_come_back = late.includes(id) || self.unanswered_creates.contains(id);
        self.awaits_late_create |= may_come_back;
        may_come_back
            .then(|| Failure::of(id, reason, "it stays until an earlier request can no longer create it again"))
    }

    /// Whether the repairs of `id` are being slowed. If so, the next one is due with a retry.
    pub fn is_contested(&mut self, id: &ResourceId, now: Instant) -> bool {
        let until = self.memory.repairs.get(id).and_then(|budget| budget.blocked_until(now));
        until.inspect(|&until| self.retries.push(until)).is_some()
    }

    pub fn repaired(&mut self, id: &ResourceId, settings: &config::Retry, now: Now) {
        self.repairs += 1;
        self.memory.repairs.entry(id.clone()).or_default().spend(settings, now.instant, now.jitter);
    }

    /// Completes the report with what this pass and earlier ones have learned.
    pub fn conclude(mut self, order: &Order) -> Self {
        let Self { report, memory, .. } = &mut self;
        report.jobs = memory.jobs.values().cloned().collect();
        for resource in order.written().filter(|resource| resource.may_hold_secrets()) {
            let about_it = report.failures.iter_mut().filter(|failure| failure.resource.as_ref() == Some(&resource.id));
            // Of a built-in kind that is on its way, only counts are given.
            let quotes_status = |reason: Reason| match reason {
                Reason::NotAvailable => !kinds::is_built_in(&resource.id.group),
                _ => matches!(reason, Reason::Unhealthy | Reason::HealthRuleFailed),
            };
            for failure in about_it.filter(|failure| quotes_status(failure.reason)) {
                failure.message = "its status may quote a Secret's value, so read it on the member".into();
            }
        }
        report.dialect = memory.dialect.clone();
        report.gone = memory.unwanted.gone.clone();
        // A spared copy is what saves its namespace or CRD, so it stays on record until the rest is done.
        if memory.unwanted.gone.len() < order.remove.len() {
            report.gone.retain(|id| !memory.unwanted.spared.contains(id));
        }
        report.kept = &memory.unwanted.kept & &report.gone;
        report.abandoned = &memory.unwanted.abandoned & &report.gone;
        self
    }
}
