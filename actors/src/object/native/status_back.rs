//! `statusBack`: makes the writes that `model::select::status_writes` asks for, one batch at a time.

use std::{cell::LazyCell, sync::Arc};

use fleetsync_model::{
    api::StatusBack,
    identity::ResourceId,
    select::{
        status_back::{ANNOTATION, Change, Original, field_manager},
        status_writes::{StatusWrite, StatusWrites, WriteOutcome},
    },
    tenancy,
};
use serde_json::json;

use super::selection::SelectionResult;
use crate::{
    client::{Connection, discovery::Kind, request::Request},
    clock,
    object::{Host, Job, State},
    sources::{Selection, Source},
};

#[derive(Default)]
pub struct StatusBackWriter {
    pub writes: StatusWrites<Arc<Kind>>,
    job: Job<Vec<(StatusWrite<Arc<Kind>>, WriteOutcome)>>,
}

impl StatusBackWriter {
    /// Starts the writes that are due, and notes in the plan what hinders the others. Returns whether more may follow.
    pub fn write(&mut self, state: &mut State, selection: Option<&SelectionResult>, host: &mut Host<'_>) -> bool {
        if let Some(outcomes) = self.job.finished() {
            let is_dropped = |id: &_| selection.is_some_and(|read| !read.iter().any(|it| it.sources.contains_key(id)));
            self.writes.ended(outcomes, is_dropped, &host.services.config, clock::instant());
        }
        let (nothing, mode, object) = (Selection::default(), state.status_back(), state.object.clone());
        let (plan, selection) = match (&state.plan, selection) {
            (Some(plan), Some(Ok(selection))) => (plan, &**selection),
            // What was written is taken back, even if a source has gone since.
            (Some(plan), Some(Err(_))) if mode == StatusBack::None => (plan, &nothing),
            _ => return selection.is_none(),
        };
        let (wanted, problem) = {
            let progress = LazyCell::new(|| state.progress());
            self.writes.wanted((&object.id, mode), &selection.sources, |id| state.answers(plan, id, &progress))
        };
        if let Some(plan) = &mut state.plan {
            plan.status_back = (mode != StatusBack::None).then(|| problem.map_or(Ok(()), Err));
        }
        let Some(due) = self.writes.schedule(wanted, object.is_deleting(), clock::instant()) else { return false };
        let Some(writes) = host.when(due) else { return true };
        let spec = object.spec.as_ref().map_err(Clone::clone);
        let account = spec.and_then(|spec| tenancy::hub_account(&host.services.config.tenancy, &object.id, spec));
        let (manager, hub) = (field_manager(&object.id), host.services.hub.connection.clone());
        self.job = host.start(async move {
            let mut outcomes = Vec::new();
            for write in writes {
                let outcome = match &account {
                    Ok(account) => send(&hub, request(&manager, &write).acting_as(account.as_ref()), &write.id).await,
                    Err(failure) => WriteOutcome::Refused(failure.to_string()),
                };
                outcomes.push((write, outcome));
            }
            outcomes
        });
        true
    }
}

async fn send(hub: &Connection, request: Request, id: &ResourceId) -> WriteOutcome {
    match hub.json(request).await {
        Ok(live) => WriteOutcome::Stored(Original::new(&live)),
        Err(error) if error.code() == Some(409) => WriteOutcome::Outdated,
        Err(error) => {
            WriteOutcome::Refused(error.refusal(id).map_or_else(|| format!("{id}: {error}"), |it| it.to_string()))
        }
    }
}

/// A status names the version that it is true of. Taking something back is right for any version.
fn request(manager: &str, write: &StatusWrite<Arc<Kind>>) -> Request {
    let StatusWrite { id, source: Source { kind, original, .. }, change } = write;
    match change {
        Change::Annotate(text) => {
            let mut metadata = json!({"annotations": {ANNOTATION: text}});
            text.iter().for_each(|_| metadata["resourceVersion"] = original.resource_version.as_str().into());
            Request::merge_patch(kind.path(id), &json!({"metadata": metadata}))
        }
        Change::Status(status) => {
            let mut body = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"name": id.name}});
            if *status != json!({}) {
                (body["metadata"]["resourceVersion"], body["status"]) =
                    (original.resource_version.as_str().into(), status.clone());
            }
            Request::apply_as(manager, kind.path(id).join("status"), &body)
        }
    }
}
