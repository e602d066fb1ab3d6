//! `statusBack`: writes the copies' status onto the selected resources, one batch at a time.

use std::{collections::BTreeMap, time::Instant};

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use fleetsync_model::{
    api::StatusBack,
    failure::Reason,
    fleet::Contact,
    identity::{ClusterName, ResourceId},
    plan::{Aim, Plan},
    refusal,
    select::{
        StatusBackProblem,
        status_back::{ANNOTATION, Change, MemberAnswer, Original, field_manager},
    },
    status::Progress,
    tenancy,
};
use serde_json::{Value, json};

use super::ObjectActor;
use crate::{
    client::{ApiError, request::Request},
    messages::ObjectMessage,
    sources::{Selection, Source},
    task::Timer,
};

#[derive(Default)]
pub struct StatusBackWriter {
    is_writing: bool,
    not_before: Option<Instant>,
    timer: Timer,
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

/// Whether there is more to write.
#[derive(PartialEq, Eq)]
pub enum Backlog {
    Clear,
    Pending,
}

impl ObjectActor {
    fn answers<'a>(
        &'a self,
        plan: &'a Plan,
        id: &ResourceId,
        progress: &BTreeMap<ClusterName, Progress<'a>>,
    ) -> BTreeMap<&'a ClusterName, MemberAnswer<'a>> {
        let clusters = self.object.status.clusters.iter().filter(|entry| entry.reached).map(|entry| &entry.name);
        let answer = |name: &'a ClusterName| {
            let (aim, contact) = (plan.aim(name), &self.fleet.members.get(name)?.contact);
            let is_outdated = plan.is_outdated(name, id);
            let has = if is_outdated { MemberAnswer::Outdated } else { MemberAnswer::Has };
            let answer = match (&aim, progress.get(name)) {
                (Aim::Deliver(rendered), _) if rendered.iter().all(|one| one.id != *id) && !is_outdated => return None,
                // It counts for no sum, but its entry stays for as long as its copy does.
                (Aim::Evacuate, _) if self.mode() == StatusBack::Status => return None,
                (Aim::Evacuate | Aim::Hold(_), _) => MemberAnswer::Silent,
                _ if matches!(contact, Contact::Lost { .. }) => MemberAnswer::Silent,
                (_, Some(Progress::Reported(report))) => report.statuses.get(id).map_or(MemberAnswer::Lacks, has),
                _ => MemberAnswer::Awaited,
            };
            Some((name, answer))
        };
        plan.selected.keys().chain(clusters).filter_map(answer).collect()
    }

    fn mode(&self) -> StatusBack {
        self.object
            .spec
            .as_ref()
            .ok()
            .filter(|_| !self.object.is_deleting())
            .map(|spec| spec.status_back)
            .unwrap_or_default()
    }

    /// Starts the writes that are due, and notes in the plan what hinders the others.
    pub(super) fn return_status(&mut self, context: &mut Context<Self>) -> Backlog {
        let nothing = Selection::default();
        let (plan, selection) = match (&self.plan, &self.selecting.result) {
            (Some(plan), Some(Ok(selection))) => (plan, &**selection),
            // What was written is taken back, even if a source has gone since.
            (Some(plan), Some(Err(_))) if self.mode() == StatusBack::None => (plan, &nothing),
            (_, None) => return Backlog::Pending,
            _ => return Backlog::Clear,
        };
        let (owner, progress) = (&self.object.id, self.links.progress());
        let mode = self.mode();
        let (mut changes, mut problem) = (Vec::new(), None);
        let dropped = self.status_back.written.iter().filter(|(id, _)| !selection.sources.contains_key(id));
        let dropped = dropped.map(|(id, written)| (id, &written.source, StatusBack::None));
        for (id, source, mode) in selection.sources.iter().map(|(id, source)| (id, source, mode)).chain(dropped) {
            let written = self
                .status_back
                .written
                .get(id)
                .filter(|written| !written.source.original.is_older_than(&source.original));
            let source = written.map_or(source, |written| &written.source);
            let answers = if mode == StatusBack::None { BTreeMap::new() } else { self.answers(plan, id, &progress) };
            problem = problem.or(source.original.problem(owner, id, mode, answers.len()));
            let change = source.original.change(owner, id, mode, &answers);
            let change = change.filter(|change| written.is_none_or(|written| written.last.as_ref() != Some(change)));
            changes.extend(change.map(|change| (id.clone(), source.clone(), change)));
        }
        if changes.is_empty() && !self.status_back.is_writing {
            self.status_back.written.retain(|id, _| selection.sources.contains_key(id));
            self.status_back.refusal = None;
        }
        let refusal = self.status_back.refusal.clone().map(|message| (StatusBackProblem::Rejected, message));
        if let Some(plan) = &mut self.plan {
            plan.status_back = (mode != StatusBack::None).then(|| problem.or(refusal).map_or(Ok(()), Err));
        }
        match self.status_back.not_before.filter(|&due| due > Instant::now()) {
            _ if self.status_back.is_writing => {}
            // A resource that refuses to be cleared must not hold up a deletion.
            _ if changes.is_empty() || (self.object.is_deleting() && self.status_back.refusal.is_some()) => {
                return Backlog::Clear;
            }
            Some(due) => self.status_back.timer.fire_by(due, &self.address, ObjectMessage::Step),
            None => self.write_back(changes, context),
        }
        Backlog::Pending
    }

    fn write_back(&mut self, changes: Vec<(ResourceId, Source, Change)>, context: &mut Context<Self>) {
        let (shared, owner) = (self.shared.clone(), &self.object.id);
        let Ok(Ok(account)) =
            self.object.spec.as_ref().map(|spec| tenancy::hub_account(&shared.config.tenancy, owner, spec))
        else {
            return;
        };
        let manager = field_manager(owner);
        self.status_back.is_writing = true;
        let write_all = async move {
            let mut outcomes = Vec::new();
            for (id, source, change) in changes {
                let request = request(&manager, &id, &source, &change).acting_as(account.as_ref());
                let answer = shared.hub.connection.call(request).await;
                let answer = answer.and_then(|text| Ok(serde_json::from_str::<Value>(&text)?));
                outcomes.push((id, source, change, answer.map(|live| Original::new(&live))));
            }
            outcomes
        };
        context.spawn(write_all.into_actor(self).map(|outcomes, actor, _| {
            let (status_back, config) = (&mut actor.status_back, &actor.shared.config);
            (status_back.is_writing, status_back.refusal) = (false, None);
            let is_selected = |id: &ResourceId| {
                actor.selecting.result.iter().flatten().any(|selection| selection.sources.contains_key(id))
            };
            for (id, source, change, outcome) in outcomes {
                match outcome {
                    Ok(original) => {
                        _ = status_back
                            .written
                            .insert(id, Written { source: Source { original, ..source }, last: Some(change) })
                    }
                    Err(_) if !is_selected(&id) => _ = status_back.written.remove(&id),
                    // The resource has moved on, which its watch is about to show.
                    Err(error) if error.code() == Some(409) => {}
                    Err(error) => status_back.refusal = Some(explain(&id, &error)),
                }
            }
            let pause =
                if status_back.refusal.is_some() { config.retry.rejected.0 / 8 } else { config.hub.status_delay.0 };
            status_back.not_before = Some(Instant::now() + pause);
            actor.address.send(ObjectMessage::Step);
        }));
    }
}

fn explain(id: &ResourceId, error: &ApiError) -> String {
    match error {
        ApiError::Refused(status) => refusal::explain(id, status, Reason::ApplyRejected).to_string(),
        other => format!("{id}: {other}"),
    }
}

/// A status names the version that it is true of. Taking something back is right for any version.
fn request(manager: &str, id: &ResourceId, Source { kind, original }: &Source, change: &Change) -> Request {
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
