//! Reads the pods of a workload that is not available, and adds what `model::copy::diagnosis` makes of them.

use fleetsync_model::{
    copy::diagnosis::{self, Cause, Finding, pod_selector},
    failure::Reason,
    kinds,
    member::{ReconcileError, Reconciled},
    render::Resource,
};
use serde_json::Value;

use super::pass::Pass;
use crate::{
    client::{
        ApiError,
        request::{Path, Request},
    },
    clock,
};

/// For each phase. A workload's pods mostly share their trouble.
const PODS_READ: &str = "100";

impl Pass {
    pub(super) async fn diagnose(&mut self, wanted: &Resource, outcome: Reconciled) -> Reconciled {
        let known = self.outcome.memory.troubles.remove(&wanted.id);
        let mut failure = match outcome {
            Err(ReconcileError::Resource(failure))
                if kinds::is_workload(&wanted.id)
                    && matches!(failure.reason, Reason::NotAvailable | Reason::Unhealthy) =>
            {
                failure
            }
            other => return other,
        };
        let mut trouble = known.unwrap_or_default();
        if trouble.next_look.is_none_or(|due| due <= clock::instant()) {
            // An account that may not read pods gets the workload's own words alone.
            match Box::pin(self.find_cause(wanted)).await {
                Ok(cause) => trouble.cause = cause,
                Err(error) => tracing::debug!(resource = %wanted.id, code = error.code(), "cannot read its pods"),
            }
            trouble.looked(clock::now());
        }
        if let Some(cause) = &trouble.cause {
            cause.explain(
                &mut failure,
                &self.order.sources.id(&wanted.id),
                &self.facts.name,
                wanted.may_hold_secrets(),
            );
        }
        self.outcome.retries.extend(trouble.next_look);
        self.outcome.memory.troubles.insert(wanted.id.clone(), trouble);
        Err(failure.into())
    }

    async fn find_cause(&mut self, wanted: &Resource) -> Result<Option<Cause>, ApiError> {
        let Ok(kind) = self.kind_for(wanted).await else { return Ok(None) };
        let Some(live) = self.read(&kind, &wanted.id).await? else { return Ok(None) };
        if let Some(cause) = Cause::of_workload(&live) {
            return Ok(Some(cause));
        }
        let list = async |plural, labels: &str, fields: String| {
            let request = Request::get(Path::core(wanted.id.namespace.as_deref(), plural)).with("limit", PODS_READ);
            let mut list = self.call(request.with("labelSelector", labels).with("fieldSelector", fields)).await?;
            Ok::<Vec<Value>, ApiError>(serde_json::from_value(list["items"].take()).unwrap_or_default())
        };
        // Another kind's failed pods have been replaced, and may lie there for weeks.
        let others = if kinds::is_job(&wanted.id) {
            "status.phase!=Pending,status.phase!=Succeeded"
        } else {
            "status.phase=Running"
        };
        let pods = match pod_selector(&live) {
            // The pending ones are asked for by themselves, or they could be lost among many that run.
            Some(selector) => {
                let pending = list("pods", &selector, "status.phase=Pending".into()).await?;
                [pending, list("pods", &selector, others.into()).await?].concat()
            }
            None => vec![live.clone()],
        };
        let warnings = |uid: &str| list("events", "", format!("type=Warning,involvedObject.uid={uid}"));
        Ok(match diagnosis::of_pods(&pods, clock::wall()) {
            Finding::Cause(cause) => Some(cause),
            Finding::Stuck { pod, uid } => Cause::of_events(&warnings(&uid).await?, Some(&pod)),
            Finding::Nothing if diagnosis::lacks_pods(&live) => {
                Cause::of_events(&warnings(live["metadata"]["uid"].as_str().unwrap_or_default()).await?, None)
            }
            Finding::Starting | Finding::Nothing => None,
        })
    }
}
