//! What an object wants to know of its copies beyond the built-in rules: `health`, `feedback` and `statusBack`.

mod expression;
mod patterns;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

use expression::{Expression, Fault};

pub(crate) use expression::rule_holds;

use crate::{
    api::{FederatedSpec, Feedback, HealthRule, JobOutcome},
    copy,
    failure::{Failure, Reason, one_line},
    identity::ResourceId,
};

pub const MAX_FEEDBACK_BYTES: usize = 256;

#[derive(Debug, Default, PartialEq)]
pub struct Observation {
    health: Vec<Rule>,
    feedback: Vec<Feedback>,
    /// The resources whose whole status goes back to the hub.
    returned: BTreeSet<ResourceId>,
}

#[derive(Debug, PartialEq)]
struct Rule {
    written: HealthRule,
    healthy: Expression,
    failed: Option<Expression>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CopyStatus {
    pub status: Arc<Value>,
    /// Whether the member's controller has seen the copy as it is.
    pub is_current: bool,
    /// For a workload, whether its update has succeeded or failed.
    pub is_settled: bool,
}

impl CopyStatus {
    /// For a Job that the member has deleted since.
    pub fn of_finished_job(outcome: JobOutcome) -> Option<Self> {
        let status = json!({"conditions": [{"type": outcome, "status": "True"}]}).into();
        (outcome != JobOutcome::Started).then_some(Self { status, is_current: true, is_settled: true })
    }
}

/// What one version of one copy shows.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// `None` leaves the built-in verdict.
    pub health: Option<Result<(), Failure>>,
    pub feedback: BTreeMap<String, String>,
    pub status: Option<CopyStatus>,
}

impl Observation {
    pub fn new(spec: &FederatedSpec, returned: BTreeSet<ResourceId>) -> Result<Self, Failure> {
        let compile = |(index, written): (usize, &HealthRule)| {
            let field = |name, source| {
                Expression::new(source)
                    .map_err(|problem| Failure::invalid(format!("spec.health[{index}].{name}"), problem))
            };
            let failed = written.failed.as_deref().map(|source| field("failed", source)).transpose()?;
            Ok(Rule { healthy: field("healthy", &written.healthy)?, failed, written: written.clone() })
        };
        if let Some(index) = spec.feedback.iter().position(|asked| asked.path.split('/').take(2).ne(["", "status"])) {
            return Err(Failure::invalid(format!("spec.feedback[{index}].path"), "it must start with /status"));
        }
        let health = spec.health.iter().enumerate().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { health, feedback: spec.feedback.to_vec(), returned })
    }

    pub fn has_feedback(&self) -> bool {
        !self.feedback.is_empty()
    }

    pub fn returns_status_of(&self, id: &ResourceId) -> bool {
        self.returned.contains(id)
    }

    /// `id` is the hub's name for the copy, here and in [`Self::read`].
    pub fn concerns(&self, id: &ResourceId) -> bool {
        let mut targets =
            self.health.iter().map(|rule| &rule.written.target).chain(self.feedback.iter().map(|asked| &asked.target));
        self.returned.contains(id) || targets.any(|target| target.matches(id))
    }

    /// Whether [`Self::read`] runs a user's expression, which may take long.
    pub fn has_rule_for(&self, id: &ResourceId) -> bool {
        self.health.iter().any(|rule| rule.written.target.matches(id))
    }

    pub fn read(&self, id: &ResourceId, live: &Value) -> Reading {
        let observed = live["status"]["observedGeneration"].as_i64();
        let is_behind = observed.is_some_and(|observed| Some(observed) < live["metadata"]["generation"].as_i64());
        let value = |asked: &Feedback| {
            let value = live.pointer(&asked.path).filter(|value| asked.target.matches(id) && !value.is_null())?;
            Some((
                asked.name.clone(),
                one_line(&value.as_str().map_or_else(|| value.to_string(), Into::into), MAX_FEEDBACK_BYTES),
            ))
        };
        // A built-in workload that has no observedGeneration has not been seen at all.
        let is_current = !is_behind && (observed.is_some() || &*id.group != "apps");
        Reading {
            health: self.health.iter().find(|rule| rule.written.target.matches(id)).map(|rule| match is_behind {
                true => Err(Failure::of(id, Reason::NotAvailable, "its controller has not seen the latest change yet")),
                false => rule.judge(id, live),
            }),
            feedback: self.feedback.iter().rev().filter_map(value).collect(),
            status: self.returned.contains(id).then(|| CopyStatus {
                status: live["status"].clone().into(),
                is_current,
                is_settled: copy::is_settled(id, live),
            }),
        }
    }
}

impl Rule {
    fn judge(&self, id: &ResourceId, live: &Value) -> Result<(), Failure> {
        let test = |expression: &Expression| match expression.test(live) {
            Ok(verdict) => Ok(verdict),
            // A status that lacks the field has not got that far.
            Err(Fault::Absent) => Ok(false),
            Err(Fault::Broken(problem)) => {
                let problem = if id.is_secret() { "it cannot be evaluated" } else { &problem };
                Err(Failure::of(id, Reason::HealthRuleFailed, format!("spec.health: {expression}: {problem}")))
            }
        };
        match &self.failed {
            Some(failed) if test(failed)? => {
                Err(Failure::of(id, Reason::Unhealthy, format!("it has failed: {failed}")))
            }
            _ if test(&self.healthy)? => Ok(()),
            _ => Err(Failure::of(id, Reason::NotAvailable, format!("it does not meet {} yet", self.healthy))),
        }
    }
}
