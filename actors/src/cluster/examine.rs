//! Reads a copy whole for `health`, `feedback` and `statusBack`, once for each of its versions.

use fleetsync_model::{
    api::Mode,
    failure::{Failure, Reason},
    kinds,
    member::{Lookup, ReconcileError, Reconciled},
    observation::CopyStatus,
    render::Resource,
};

use super::pass::Pass;

impl Pass {
    /// `applied` is how the copy stands by the built-in rules.
    pub(super) async fn examine(&mut self, wanted: &Resource, applied: Reconciled) -> Reconciled {
        let (id, on_hub, observation) =
            (&wanted.id, self.order.sources.id(&wanted.id), self.order.policy.observation.clone());
        let is_in_place = match &applied {
            Ok(()) => true,
            Err(ReconcileError::Resource(failure)) => failure.reason.is_about_health(),
            Err(_) => false,
        };
        if !is_in_place || !observation.concerns(&on_hub) {
            return applied;
        }
        let kind = self.kind_for(wanted).await?;
        let cached = self.session.cache.borrow().look_up(&kind, id);
        let known =
            self.outcome.memory.readings.get(id).filter(
                |(version, _)| matches!(&cached, Lookup::Known(Some(seen)) if *seen.resource_version == **version),
            );
        let reading = match known {
            Some((_, reading)) => reading.clone(),
            None => {
                let live = self.read(&kind, id).await.map_err(|error| error.about(id, Reason::ApplyRejected))?;
                let Some(live) = live else {
                    // A Job that has run and gone.
                    let run = self.outcome.memory.jobs.get(id).filter(|_| observation.returns_status_of(&on_hub));
                    let status = run.and_then(|run| CopyStatus::of_finished_job(run.outcome));
                    self.outcome.report.statuses.extend(status.map(|status| (on_hub, status)));
                    return applied;
                };
                let version = live["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
                let (may_take_long, on_hub) = (observation.has_rule_for(&on_hub), on_hub.clone());
                let read = move || observation.read(&on_hub, &live);
                let reading =
                    if may_take_long { self.services.limits.workers.run(&self.object, read).await } else { read() };
                self.outcome.memory.readings.insert(id.clone(), (version.into(), reading.clone()));
                reading
            }
        };
        let report = &mut self.outcome.report;
        // The status of a custom resource may repeat its spec.
        let may_show = !wanted.may_hold_secrets() || kinds::is_built_in(&id.group);
        reading
            .feedback
            .into_iter()
            .filter(|_| may_show)
            .for_each(|(name, value)| _ = report.feedback.entry(name).or_insert(value));
        // Under CreateOnly a copy is in place whatever it holds.
        let is_as_wanted = self.order.policy.apply.mode != Mode::CreateOnly
            || matches!(&cached, Lookup::Known(Some(seen)) if seen.marks.content == Some(wanted.digest));
        let status =
            reading.status.map(|status| CopyStatus { is_current: status.is_current && is_as_wanted, ..status });
        report.statuses.extend(status.map(|status| (on_hub, status)));
        reading.health.map_or(applied, |health| {
            health.map_err(|failure| Failure { resource: Some(id.clone()), ..failure }.into())
        })
    }
}
