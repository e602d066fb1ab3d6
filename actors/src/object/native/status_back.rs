//! `statusBack`: writes the copies' status onto the selected resources, one batch at a time.

use std::{cell::LazyCell, collections::BTreeMap, time::Instant};

use fleetsync_model::{
    api::StatusBack,
    config::Config,
    hub::HubObject,
    identity::ResourceId,
    select::{
        StatusBackProblem,
        status_back::{ANNOTATION, Change, Original, field_manager},
    },
    tenancy,
};
use serde_json::json;

use super::selection::SelectionResult;
use crate::{
    client::{ApiError, request::Request},
    clock,
    object::{Host, Job, State},
    sources::{Selection, Source},
};

#[derive(Default)]
pub struct StatusBackWriter {
    job: Job<Vec<Outcome>>,
    not_before: Option<Instant>,
    /// What we have written to, and still have to clear if it is no longer selected.
    written: BTreeMap<ResourceId, Written>,
    refusal: Option<String>,
}

struct Written {
    /// As the hub answered, which is ahead of the selection for a moment.
    source: Source,
    /// The server may store something else than it was sent, so the same change is not made twice in a row.
    last: Option<Change>,
}

type Outcome = (ResourceId, Source, Change, Result<Original, ApiError>);

impl StatusBackWriter {
    /// Starts the writes that are due, and notes in the plan what hinders the others. Returns whether more may follow.
    pub fn write(&mut self, state: &mut State, selection: Option<&SelectionResult>, host: &mut Host<'_>) -> bool {
        self.take_outcomes(selection, &host.services.config);
        let (nothing, mode) = (Selection::default(), state.status_back());
        let (plan, selection) = match (&state.plan, selection) {
            (Some(plan), Some(Ok(selection))) => (plan, &**selection),
            // What was written is taken back, even if a source has gone since.
            (Some(plan), Some(Err(_))) if mode == StatusBack::None => (plan, &nothing),
            _ => return selection.is_none(),
        };
        let (owner, progress) = (&state.object.id, LazyCell::new(|| state.progress()));
        let (mut changes, mut problem) = (Vec::new(), None);
        let dropped = self.written.iter().filter(|(id, _)| !selection.sources.contains_key(id));
        let dropped = dropped.map(|(id, written)| (id, &written.source, StatusBack::None));
        for (id, source, mode) in selection.sources.iter().map(|(id, source)| (id, source, mode)).chain(dropped) {
            let written =
                self.written.get(id).filter(|written| !written.source.original.is_older_than(&source.original));
            let source = written.map_or(source, |written| &written.source);
            let answers = if mode == StatusBack::None { BTreeMap::new() } else { state.answers(plan, id, &progress) };
            problem = problem.or(source.original.problem(owner, id, mode, answers.len()));
            let change = source.original.change(owner, id, mode, &answers);
            let change = change.filter(|change| written.is_none_or(|written| written.last.as_ref() != Some(change)));
            changes.extend(change.map(|change| (id.clone(), source.clone(), change)));
        }
        drop(progress);
        if changes.is_empty() && !self.job.is_running() {
            self.written.retain(|id, _| selection.sources.contains_key(id));
            self.refusal = None;
        }
        let refusal = self.refusal.clone().map(|message| (StatusBackProblem::Rejected, message));
        if let Some(plan) = &mut state.plan {
            plan.status_back = (mode != StatusBack::None).then(|| problem.or(refusal).map_or(Ok(()), Err));
        }
        if self.job.is_running() {
            return true;
        }
        // A resource that refuses to be cleared must not hold up a deletion.
        if changes.is_empty() || (state.object.is_deleting() && self.refusal.is_some()) {
            return false;
        }
        if !host.waits_until(self.not_before) {
            self.start(changes, &state.object, host);
        }
        true
    }

    pub fn is_idle(&self) -> bool {
        self.written.is_empty() && !self.job.is_running()
    }

    fn start(&mut self, changes: Vec<(ResourceId, Source, Change)>, object: &HubObject, host: &mut Host<'_>) {
        let account =
            object.spec.as_ref().map(|spec| tenancy::hub_account(&host.services.config.tenancy, &object.id, spec));
        let Ok(Ok(account)) = account else { return };
        let (manager, hub) = (field_manager(&object.id), host.services.hub.connection.clone());
        self.job = host.start(async move {
            let mut outcomes = Vec::new();
            for (id, source, change) in changes {
                let answer = hub.json(request(&manager, &id, &source, &change).acting_as(account.as_ref())).await;

                outcomes.push((id, source, change, answer.map(|live| Original::new(&live))));
            }
            outcomes
        });
    }

    fn take_outcomes(&mut self, selection: Option<&SelectionResult>, config: &Config) {
        let Some(outcomes) = self.job.finished() else { return };
        self.refusal = None;
        for (id, source, change, outcome) in outcomes {
            let is_dropped = selection.is_some_and(|read| !read.iter().any(|read| read.sources.contains_key(&id)));
            match outcome {
                Ok(original) => {
                    _ = self.written.insert(id, Written { source: Source { original, ..source }, last: Some(change) })
                }
                Err(_) if is_dropped => _ = self.written.remove(&id),
                // The resource has moved on, which its watch is about to show.
                Err(error) if error.code() == Some(409) => {}
                Err(error) => self.refusal = Some(explain(&id, &error)),
            }
        }
        let pause = if self.refusal.is_some() { config.retry.rejected.0 / 8 } else { config.hub.status_delay.0 };
        self.not_before = Some(clock::instant() + pause);
    }
}

fn explain(id: &ResourceId, error: &ApiError) -> String {
    error.refusal(id).map_or_else(|| format!("{id}: {error}"), |failure| failure.to_string())
}

/// A status names the version that it is true of. Taking something back is right for any version.
fn request(manager: &str, id: &ResourceId, Source { kind, original, .. }: &Source, change: &Change) -> Request {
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
