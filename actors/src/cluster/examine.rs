//! Reads a copy whole for `health`, `feedback` and `statusBack`, once for each of its versions.

use fleetsync_model::{
    failure::{Failure, Reason},
    render::Resource,
};

use super::{
    cache::Lookup,
    pass::{Pass, Setback},
};

impl Pass {
    /// `applied` is how the copy stands by the built-in rules.
    pub(super) async fn examine(&mut self, wanted: &Resource, applied: Result<(), Setback>) -> Result<(), Setback> {
        let (id, on_hub, observation) =
            (&wanted.id, self.order.sources.id(&wanted.id), self.order.policy.observation.clone());
        let is_in_place = match &applied {
            Ok(()) => true,
            Err(Setback::Resource(failure)) => failure.reason.is_about_health(),
            Err(_) => false,
        };
        if !is_in_place || !observation.concerns(&on_hub) {
            return applied;
        }
        let kind = self.kind_for(wanted).await?;
        let cached = self.session.cache.borrow().look_up(&kind, id);
        let known =
            self.outcome.memory.readings.get(id).filter(
                |(version, _)| matches!(&cached, Lookup::Known(Some(seen)) if seen.resource_version == *version),
            );
        let reading = match known {
            Some((_, reading)) => reading.clone(),
            None => {
                let live = self
                    .read(&kind, id)
                    .await
                    .map_err(|error| Setback::from_error(id, &error, Reason::ApplyRejected))?;
                // A Job that has run and gone.
                let Some(live) = live else { return applied };
                let (version, reading) = (
                    live["metadata"]["resourceVersion"].as_str().unwrap_or_default(),
                    observation.read(&on_hub, &live),
                );
                self.outcome.memory.readings.insert(id.clone(), (version.into(), reading.clone()));
                reading
            }
        };
        let report = &mut self.outcome.report;
        reading.feedback.into_iter().for_each(|(name, value)| _ = report.feedback.entry(name).or_insert(value));
        report.statuses.extend(reading.status.map(|status| (on_hub, status)));
        reading.health.map_or(applied, |health| {
            health.map_err(|failure| Failure { resource: Some(id.clone()), ..failure }.into())
        })
    }
}
