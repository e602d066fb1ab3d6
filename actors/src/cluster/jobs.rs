//! A Job runs once for each content and cluster, even after the member has deleted it.

use fleetsync_model::{
    api::{JobOutcome, JobRun},
    copy::Observed,
    failure::{Failure, Reason},
    kinds,
    render::Resource,
};

use super::pass::Pass;

impl Pass {
    fn short_cluster_id(&self) -> Option<String> {
        self.session.cluster_id.as_ref().map(|id| id.chars().take(8).collect())
    }

    /// How the run of this content ended, if it was started and is gone or going.
    pub(super) fn job_has_run(&mut self, wanted: &Resource, live: Option<&Observed>) -> Option<Result<(), Failure>> {
        if live.is_some_and(|live| live.terminating.is_none()) {
            return None;
        }
        live.inspect(|live| self.note_run(wanted, live));
        let is_this_run = |run: &&JobRun| {
            run.content == wanted.digest.to_string()
                && (run.cluster_id.is_none() || run.cluster_id == self.short_cluster_id())
        };
        let run = self.outcome.memory.jobs.get(&wanted.id).filter(is_this_run)?;
        let failed = |reason, what| {
            Err(Failure::of(&wanted.id, reason, format!("{what}; to run it again, change its manifest")))
        };
        Some(match run.outcome {
            JobOutcome::Complete => Ok(()),
            JobOutcome::Failed => failed(Reason::Unhealthy, "it failed, and has been deleted"),
            JobOutcome::Started => failed(Reason::OutcomeUnknown, "it was deleted before its outcome was seen"),
        })
    }

    pub(super) fn note_run(&mut self, wanted: &Resource, live: &Observed) {
        let is_this_run = live.marks.content == Some(wanted.digest) || live.terminating.is_none();
        if kinds::is_job(&wanted.id) && is_this_run && wanted.body.unpack()["spec"]["suspend"] != true {
            let run = JobRun {
                resource: wanted.id.clone(),
                content: wanted.digest.to_string(),
                cluster_id: self.short_cluster_id(),
                outcome: live.outcome(),
            };
            self.outcome.memory.jobs.insert(wanted.id.clone(), run);
        }
    }
}
