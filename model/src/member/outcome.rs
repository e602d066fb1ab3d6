//! What one pass has found, and what it asks for next.

use std::time::Instant;

use super::{Attempt, Memory, ReconcileError, memory::Refusal};
use crate::{
    config,
    failure::{Class, Failure, Reason},
    identity::ResourceId,
    order::{Order, Report},
    pacing::Now,
};

/// How a pass has ended, or stands so far.
#[derive(Default)]
pub struct Outcome {
    pub report: Report,
    pub memory: Memory,
    pub unanswered_create: bool,
    /// A resource was absent, but it is too early to be sure.
    pub absence_unproven: bool,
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
        result: Result<(), ReconcileError>,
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
        if reason.class() == Class::User && !reason.is_about_health() && reason != Reason::VersionNotServed {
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

    pub fn repaired(&mut self, id: &ResourceId, settings: &config::Retry, now: Now) {
        self.repairs += 1;
        self.memory.repairs.entry(id.clone()).or_default().spend(settings, now.instant, now.jitter);
    }

    /// Completes the report with what this pass and earlier ones have learned.
    pub fn conclude(mut self, order: &Order) -> Self {
        let Self { report, memory, .. } = &mut self;
        report.jobs = memory.jobs.values().cloned().collect();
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
