//! Brings one wanted resource into place.

use std::{rc::Rc, sync::Arc, time::Instant};

use fleetsync_model::{
    copy::{Accepted, ApplyStep, Observed, apply_step, marks, still_holds},
    failure::{Failure, Reason, name_some},
    refusal,
    render::Resource,
};

use super::{
    Kind,
    cache::Lookup,
    discovery::Served,
    pass::{ATTEMPTS, Pass, Setback},
};
use crate::{
    client::{
        ApiError,
        request::{Path, Request},
    },
    messages::ClusterMessage,
};

impl Pass {
    /// Succeeds when the copy is as rendered and available.
    pub(super) async fn apply(&mut self, wanted: &Resource) -> Result<(), Setback> {
        let id = &wanted.id;
        let refused = |error: ApiError| Setback::from_error(id, &error, Reason::ApplyRejected);
        let kind = self.kind_for(wanted).await?;
        let cached = self.session.cache.borrow().look_up(&kind, id);
        let mut live = match cached {
            Lookup::Known(live) => live,
            Lookup::Unsynced(trouble) => {
                self.cluster.send(ClusterMessage::Watch(kind.clone()));
                let failures = &mut self.outcome.report.failures;
                failures.extend(trouble.filter(|trouble| !failures.contains(trouble)));
                self.observe(&kind, id).await.map_err(refused)?
            }
        };

        for _ in 0..ATTEMPTS {
            let accepted = self.outcome.memory.accepted.get(id).copied();
            if let Some(copy) = live.clone() {
                match apply_step(self.owner(), wanted, &copy, accepted) {
                    ApplyStep::InSync => return self.in_place(wanted, &copy),
                    ApplyStep::Blocked(failure) => return Err(failure.into()),
                    ApplyStep::Update => {}
                    ApplyStep::Compare => {
                        let whole = self.read(&kind, id).await.map_err(refused)?;
                        live = whole.as_ref().map(|whole| Observed::new(whole).into());
                        match (whole, &live) {
                            (Some(whole), Some(now))
                                if apply_step(self.owner(), wanted, now, None) == ApplyStep::Compare =>
                            {
                                if still_holds(wanted, &whole) {
                                    return self.in_place(wanted, now);
                                }
                            }
                            _ => continue,
                        }
                    }
                }
            }

            let is_repair = accepted.is_some_and(|accepted| accepted.content == wanted.digest);
            if is_repair
                && let Some(until) =
                    self.outcome.memory.repairs.get(id).and_then(|budget| budget.blocked_until(Instant::now()))
            {
                self.outcome.retries.push(until);
                return Err(Failure::of(
                    id,
                    Reason::Contested,
                    "it keeps being changed on the member, so its repair is slowed",
                )
                .into());
            }
            match self.write(&kind, wanted, live.as_deref()).await {
                Ok(written) => {
                    if is_repair {
                        self.outcome.repairs += 1;
                        self.outcome.memory.repairs.entry(id.clone()).or_default().spend(
                            &self.shared.config.retry,
                            Instant::now(),
                            fastrand::f64(),
                        );
                    }
                    tracing::info!(resource = %id, "{}", if is_repair { "repaired" } else { "applied" });
                    self.session.cache.borrow_mut().record_write(&kind, written.clone());
                    return self.in_place(wanted, &written);
                }
                Err(ApiError::Refused(status))
                    if refusal::is_missing_namespace(&status) && self.object.namespace.is_some() =>
                {
                    self.create_namespace().await.map_err(refused)?;
                }
                Err(ApiError::Refused(status)) if refusal::is_stale(&status) => {
                    live = self.observe(&kind, id).await.map_err(refused)?
                }
                Err(error) => {
                    if error.code() == Some(404) {
                        self.session.discovery.forget(&kind.group);
                    }
                    return Err(refused(error));
                }
            }
        }
        Err(Setback::contended(id))
    }

    fn in_place(&mut self, wanted: &Resource, copy: &Observed) -> Result<(), Setback> {
        self.outcome.memory.touched = true;
        self.outcome
            .memory
            .accepted
            .insert(wanted.id.clone(), Accepted { content: wanted.digest, applied: copy.applied });
        copy.unavailable.clone().map_or(Ok(()), |failure| Err(failure.into()))
    }

    async fn write(
        &mut self,
        kind: &Kind,
        wanted: &Resource,
        live: Option<&Observed>,
    ) -> Result<Rc<Observed>, ApiError> {
        let body = marks::apply_body(self.owner(), wanted, live);
        let answer = self.call(Request::apply(kind.path(&wanted.id), &body)).await;
        if let Err(error) = &answer
            && error.is_ambiguous()
        {
            self.outcome.memory.touched = true;
            self.outcome.unanswered_create |= live.is_none();
        }
        Ok(Observed::new(&answer?).into())
    }

    async fn create_namespace(&self) -> Result<(), ApiError> {
        let name = self.object.namespace.as_deref().unwrap_or_default();
        let request = Request::create(
            Path::collection("", "v1", None, "namespaces"),
            &marks::implicit_namespace(&self.shared.hub_id, name),
        );
        match self.call(request).await {
            Err(error) if error.code() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }

    async fn kind_for(&mut self, wanted: &Resource) -> Result<Arc<Kind>, Setback> {
        let Resource { id, version, .. } = wanted;
        let served = self.session.discovery.find(&self.session.connection, &mut self.lookups, id, Some(version)).await;
        let (reason, message) = match served.map_err(|error| Setback::from_error(id, &error, Reason::ApplyRejected))? {
            Served::Yes(kind) if kind.namespaced == id.namespace.is_some() => return Ok(kind),
            Served::Yes(kind) if kind.namespaced => {
                (Reason::WrongScope, "this kind is namespaced: set metadata.namespace".into())
            }
            Served::Yes(_) => (
                Reason::WrongScope,
                "this kind is cluster-scoped: list it, with no namespace, in a ClusterFederatedObject".into(),
            ),
            Served::OnlyAt(versions) if !self.order.apply.iter().any(|other| other.defines(wanted)) => {
                let message = format!(
                    "the member serves this kind at {}, not at {version}: set apiVersion with an override",
                    name_some(versions, 9)
                );
                (Reason::VersionNotServed, message)
            }
            Served::OnlyAt(_) | Served::No => {
                (Reason::KindNotServed, "the member does not serve this kind; waiting for its CRD".into())
            }
        };
        Err(Failure::of(id, reason, message).into())
    }
}
