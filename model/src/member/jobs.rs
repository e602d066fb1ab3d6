//! A Job runs once for each content and cluster, even after the member has deleted it.

use super::Memory;
use crate::{
    api::{JobOutcome, JobRun},
    copy::Observed,
    failure::{Failure, Reason},
    kinds,
    render::Resource,
};

pub(super) fn short(cluster_id: Option<&str>) -> Option<String> {
    cluster_id.map(|id| id.chars().take(8).collect())
}

impl Memory {
    /// How the run of this content ended, if it was started and is gone or going.
    pub fn past_run(
        &mut self,
        wanted: &Resource,
        live: Option<&Observed>,
        cluster_id: Option<&str>,
    ) -> Option<Result<(), Failure>> {
        if live.is_some_and(|live| live.terminating.is_none()) {
            return None;
        }
        live.inspect(|live| self.note_run(wanted, live, cluster_id));
        let run = self.jobs.get(&wanted.id).filter(|run| run.content == wanted.digest.to_string())?;
        let (reason, what) = match run.outcome {
            _ if run.cluster_id.is_some() && run.cluster_id != short(cluster_id) => return None,
            JobOutcome::Complete => return Some(Ok(())),
            JobOutcome::Failed => (Reason::Unhealthy, "it failed, and has been deleted"),
            JobOutcome::Started => (Reason::OutcomeUnknown, "it was deleted before its outcome was seen"),
        };
        Some(Err(Failure::of(&wanted.id, reason, format!("{what}; to run it again, change its manifest"))))
    }

    pub fn note_run(&mut self, wanted: &Resource, live: &Observed, cluster_id: Option<&str>) {
        let is_this_run = live.marks.content == Some(wanted.digest) || live.terminating.is_none();
        if kinds::is_job(&wanted.id) && is_this_run && wanted.body()["spec"]["suspend"] != true {
            let (resource, content, cluster_id) = (wanted.id.clone(), wanted.digest.to_string(), short(cluster_id));
            self.jobs.insert(resource.clone(), JobRun { resource, content, cluster_id, outcome: live.outcome() });
        }
    }
}
