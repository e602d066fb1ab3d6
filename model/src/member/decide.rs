//! What one wanted resource calls for. The operator and `diff` both ask [`Wanted::decide`].

use std::rc::Rc;

use kube::core::Status;
use serde_json::Value;

use crate::{
    api::Mode,
    copy::{
        Accepted, ApplyStep, Difference, Drift, Observed, apply_step, differences, drift, ignore, may_be_remedied,
        overlay, patches, would_repair,
    },
    failure::{Failure, Reason},
    hook::DeletePolicy,
    marks::{self, Owner},
    order::{Disposal, Order},
    refusal,
    render::{Origin, Resource},
};

/// What is known of a resource on the member. The cache gives only `seen`; the rest is fetched when a decision needs it.
#[derive(Clone)]
pub struct Live {
    pub seen: Rc<Observed>,
    pub whole: Option<Rc<Value>>,
    /// What a dry run of the apply gave.
    pub dry_run: Option<Result<Rc<Value>, Box<Status>>>,
}

impl From<Value> for Live {
    fn from(whole: Value) -> Self {
        Self { seen: Observed::new(&whole).into(), whole: Some(whole.into()), dry_run: None }
    }
}

impl From<Rc<Observed>> for Live {
    fn from(seen: Rc<Observed>) -> Self {
        Self { seen, whole: None, dry_run: None }
    }
}

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Read it from the member, and decide again.
    Read,
    /// Try the apply as a dry run, and decide again.
    DryRun,
    InSync,
    /// Leave a CRD that came with a later version of the chart, and say so.
    KeepNewer(Difference),
    /// Write content that the member has not had.
    Apply,
    /// Write content again that the member has lost.
    Repair,
    /// Delete what an earlier run of this hook has left, and decide again.
    Replace,
    /// Add our marks, and decide again.
    Join,
    /// The same, for a copy of another tool's that is to count as made by us.
    Inherit,
    /// Under `ReportDiff`: how it differs, if at all.
    ReportDiff(Vec<Difference>),
    ReportDrift(Vec<Difference>),
    /// With the differences that are the cause, if any.
    Fail(Failure, Vec<Difference>),
    /// The member has refused the dry run.
    Refused(Box<Status>),
}

/// What can be done about a refused apply.
#[derive(Debug, PartialEq)]
pub enum Recourse {
    CreateNamespace,
    /// It has changed since it was read.
    DecideAgain,
    /// Old API servers validate a Service before they compare its version, so the refusal may be about somebody else's.
    DecideAgainIfPresent,
    Recreate,
    /// Look for a `Remedy`.
    Remedy,
    None,
}

/// One resource of an order.
pub struct Wanted<'a> {
    pub resource: &'a Resource,
    owner: Owner<'a>,
    order: &'a Order,
    ignored: Vec<String>,
}

impl<'a> Wanted<'a> {
    pub fn new(owner: Owner<'a>, order: &'a Order, resource: &'a Resource) -> Self {
        let others = order.apply.iter().map(|other| &**other);
        Self { resource, owner, order, ignored: ignore::ignored_paths(resource, &order.policy.apply.ignore, others) }
    }

    /// `live` is `None` if it does not exist. `accepted` is what the member made of the last apply.
    pub fn decide(&self, live: Option<&Live>, accepted: Option<Accepted>) -> Action {
        match live {
            Some(live) => self.about_existing(live, accepted).unwrap_or_else(|first| first),
            None if self.order.policy.apply.mode == Mode::ReportDiff => {
                Action::ReportDiff(vec![Difference::missing(&self.resource.id)])
            }
            None if accepted.is_some_and(|accepted| accepted.content == self.resource.digest) => Action::Repair,
            None => Action::Apply,
        }
    }

    /// An error is what has to come first.
    fn about_existing(&self, live: &Live, accepted: Option<Accepted>) -> Result<Action, Action> {
        let policy = &self.order.policy.apply;
        let only_reports = policy.mode == Mode::ReportDiff;
        let body_needs_live = !self.ignored.is_empty() || !self.resource.hub_additions.is_empty();
        let has_other_content =
            live.seen.marks.content != Some(self.resource.digest) && live.seen.terminating.is_none();
        let ahead = self.order.serial.held_by(live.seen.marks.serial, (self.owner.object, &self.resource.id));
        if let Some(ahead) = ahead.filter(|_| has_other_content && !only_reports && policy.mode != Mode::CreateOnly) {
            return Ok(Action::Fail(ahead, Vec::new()));
        }
        if has_other_content && self.may_delete_hook(&live.seen, DeletePolicy::BeforeCreation) {
            return Ok(Action::Replace);
        }
        Ok(match apply_step(self.owner, policy, self.resource, &live.seen, accepted) {
            ApplyStep::InSync => Action::InSync,
            // An older schema would prune what has been stored under the newer.
            ApplyStep::Update
                if self.resource.definition_of.as_ref().is_some_and(|chart| live.seen.marks.is_newer_than(chart)) =>
            {
                let versions = (self.resource.definition_of.as_deref(), live.seen.marks.chart.as_deref());
                Action::KeepNewer(Difference::of_chart(&self.resource.id, versions))
            }
            ApplyStep::Blocked(failure) if !only_reports || failure.reason != Reason::Conflict => {
                Action::Fail(failure, Vec::new())
            }
            ApplyStep::Update if !only_reports && !body_needs_live => Action::Apply,
            _ if live.whole.is_none() => Action::Read,
            ApplyStep::Compare if self.still_holds(live)? => Action::InSync,
            ApplyStep::Blocked(_) => Action::ReportDiff(self.differences(live)?),
            _ if only_reports => Action::ReportDiff(self.differences(live)?),
            ApplyStep::Compare if policy.mode == Mode::ReportDrift => Action::ReportDrift(self.differences(live)?),
            ApplyStep::Compare => Action::Repair,
            ApplyStep::UpdateIfDifferent if self.differences(live)?.is_empty() => Action::InSync,
            ApplyStep::Update | ApplyStep::UpdateIfDifferent => Action::Apply,
            ApplyStep::JoinIfSame => match self.differences(live)? {
                found if found.is_empty() => Action::Join,
                found => {
                    let message =
                        format!("it is not adopted, because {} differs: make it match, or adopt Always", found[0].path);
                    Action::Fail(Failure::of(&self.resource.id, Reason::Conflict, message), found)
                }
            },
            ApplyStep::Join => Action::Join,
            ApplyStep::Inherit => Action::Inherit,
        })
    }

    pub fn may_delete_hook(&self, live: &Observed, when: DeletePolicy) -> bool {
        Disposal::may_delete_hook(self.owner, &self.order.policy, (self.resource, live), when)
    }

    fn still_holds(&self, live: &Live) -> Result<bool, Action> {
        let whole = live.whole.as_ref().ok_or(Action::Read)?;
        Ok(match drift(self.resource, &self.ignored, whole) {
            // After a refusal, the step that follows meets it again and knows what to make of it.
            Drift::Possible => (live.dry_run.as_ref().ok_or(Action::DryRun)?.as_ref())
                .is_ok_and(|applied| !would_repair(&self.ignored, whole, applied)),
            found => found == Drift::None,
        })
    }

    /// What an apply would change. An error is what has to come first.
    pub fn differences(&self, live: &Live) -> Result<Vec<Difference>, Action> {
        let (id, whole) = (&self.resource.id, live.whole.as_ref().ok_or(Action::Read)?);
        let mut found = match live.dry_run.as_ref().ok_or(Action::DryRun)? {
            Ok(applied) => differences(id, whole, applied),
            Err(status) if refusal::is_about_immutable_fields(status) => {
                differences(id, whole, &overlay(whole, &self.body(Some(live))))
            }
            Err(status) if refusal::is_stale(status) => return Err(Action::Read),
            Err(status) => return Err(Action::Refused(status.clone())),
        };
        let is_sensitive =
            self.resource.may_hold_secrets() || whole["metadata"]["annotations"][marks::SENSITIVE] == "true";
        found.iter_mut().filter(|_| is_sensitive).for_each(Difference::hide_values);
        Ok(found)
    }

    /// What to send, with our marks. It can change only the version in `live`.
    pub fn body(&self, live: Option<&Live>) -> Value {
        let Resource { id, digest, definition_of, .. } = self.resource;
        let mut body = ignore::body(self.resource, &self.ignored, live.and_then(|live| live.whole.as_deref()));
        definition_of.iter().for_each(|chart| body["metadata"]["annotations"][marks::CHART] = chart.as_str().into());
        if self.order.serial.is_set() {
            body["metadata"]["annotations"][marks::SERIAL] = self.order.serial.to_string().into();
        }
        if self.resource.may_hold_secrets() {
            body["metadata"]["annotations"][marks::SENSITIVE] = "true".into();
        }
        patches::marked(self.owner, id, body, Some(*digest), live.map(|live| &*live.seen))
    }

    pub fn recourse(&self, status: &Status, live: Option<&Live>) -> Recourse {
        let may_recreate = |live: &Live| Disposal::may_recreate(&self.order.policy, self.resource, &live.seen);
        let brings_namespace = self.owner.object.namespace.is_some() || self.resource.origin != Origin::Manifest;
        let is_service = self.resource.id.group.is_empty() && &*self.resource.id.kind == "Service";
        match live {
            _ if refusal::is_missing_namespace(status) && brings_namespace => Recourse::CreateNamespace,
            _ if refusal::is_stale(status) => Recourse::DecideAgain,
            Some(live) if refusal::is_about_immutable_fields(status) && may_recreate(live) => Recourse::Recreate,
            Some(_) if may_be_remedied(status) => Recourse::Remedy,
            None if status.code == 422 && is_service => Recourse::DecideAgainIfPresent,
            _ => Recourse::None,
        }
    }
}
