//! Renders once for all the clusters whose inputs are equal, and within a budget.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::From;

use crate::{
    failure::{Failure, Reason},
    identity::Digest,
    render::{Meter, Rendered},
};

/// The most that one rendering may cost, in a [`Meter`]'s bytes. It takes about a second.
pub const MAX_COST: u64 = 64 << 20;
/// The most that all of an object's renderings may cost. Each has an equal share.
const MAX_TOTAL_COST: u64 = 4 << 30;

/// Why a plan got no further.
#[derive(From)]
pub enum Stop {
    #[from]
    Failed(Failure),
    /// What has been rendered is kept, so the next try goes on from there.
    OutOfBudget,
}

#[derive(Debug)]
struct Rendering {
    cost: u64,
    /// `None` if it was given up at that cost.
    result: Option<Result<Rendered, Failure>>,
}

/// By the digest of their inputs.
#[derive(Debug, Default)]
pub struct Renderings {
    known: BTreeMap<Digest, Rendering>,
    used: BTreeSet<Digest>,
    /// What the present try may still spend.
    budget: u64,
}

impl Renderings {
    pub fn begin(&mut self, budget: u64) {
        (self.budget, self.used) = (budget, BTreeSet::new());
    }

    /// Forgets what the finished plan did not use.
    pub fn finish(&mut self) {
        let used = std::mem::take(&mut self.used);
        self.known.retain(|inputs, _| used.contains(inputs));
    }

    /// `distinct` is the number of different renderings that the plan needs.
    pub fn get(
        &mut self,
        inputs: Digest,
        distinct: usize,
        render: impl FnOnce(&mut Meter) -> Result<Rendered, Failure>,
    ) -> Result<Result<Rendered, Failure>, Stop> {
        let limit = MAX_COST.min(MAX_TOTAL_COST / distinct.max(1) as u64);
        self.used.insert(inputs);
        if self.known.get(&inputs).is_none_or(|known| known.result.is_none() && known.cost <= limit) {
            let mut meter = Meter::new(limit.min(self.budget));
            let result = Some(render(&mut meter)).filter(|_| !meter.is_exhausted());
            if result.is_none() && self.budget < limit {
                return Err(Stop::OutOfBudget);
            }
            self.budget = self.budget.saturating_sub(meter.spent());
            self.known.insert(inputs, Rendering { cost: meter.spent(), result });
        }
        let affordable = self.known.get(&inputs).filter(|known| known.cost <= limit);
        affordable.and_then(|known| known.result.clone()).ok_or_else(|| {
            let message = format!(
                "spec.overrides would go over more than {} KiB for one cluster, which is the limit for {distinct} different results: give each override a target, or split the object",
                limit >> 10
            );
            Failure::new(Reason::TooLarge, message).into()
        })
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, sync::Arc};

    use serde_json::json;

    use super::*;
    use crate::{
        fleet::{Contact, Facts, Member},
        plan::{Planner, Situation},
        testing::{from_json, web},
    };

    #[test]
    fn a_rendering_is_made_once_and_stops_at_the_budget_or_the_limit() {
        let (mut renderings, runs) = (Renderings::default(), Cell::new(0));
        let mut outcome = |name: &str, cost: u64, distinct, budget| {
            renderings.begin(budget);
            let render = |meter: &mut Meter| {
                runs.set(runs.get() + 1);
                _ = meter.spend(cost as usize);
                Ok(Rendered::default())
            };
            let word = match renderings.get(Digest::of(&json!(name)), distinct, render) {
                Ok(_) => "done",
                Err(Stop::OutOfBudget) => "later",
                Err(Stop::Failed(_)) => "too large",
            };
            (word, runs.take())
        };
        assert_eq!(outcome("a", 8 << 20, 1, 1 << 20), ("later", 1));
        assert_eq!(outcome("a", 8 << 20, 1, MAX_COST), ("done", 1));
        assert_eq!(outcome("a", 8 << 20, 1, 0), ("done", 0));
        assert_eq!(outcome("a", 8 << 20, 1000, 0), ("too large", 0), "a restart would say the same");
        assert_eq!(outcome("b", MAX_COST, 1, MAX_COST), ("too large", 1));
        assert_eq!(outcome("b", MAX_COST, 1, 0), ("too large", 0));
    }

    #[test]
    fn clusters_share_a_rendering_unless_their_overrides_or_variables_differ() {
        let member = |(name, zone): (&str, &str)| {
            let facts = Facts { name: name.into(), labels: [("zone".into(), zone.into())].into(), ..Facts::default() };
            (name.into(), Member { facts: facts.into(), contact: Contact::Ready })
        };
        let fleet = [("a", "eu"), ("b", "eu"), ("c", "us"), ("d", "eu")].map(member).into();
        let spec = json!({
            "placement": {"clusters": ["a", "b", "c", "d"]},
            "manifests": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}}],
            "overrides": [
                {"merge": {"data": {"zone": "${cluster.labels.zone}"}}},
                {"clusters": ["d"], "merge": {"data": {"more": "1"}}},
            ],
        });
        let stored = Default::default();
        let situation = Situation::new(&fleet, &stored, Default::default());
        let mut planner = Planner::new(&web(), from_json(spec), Ok(&Default::default()));
        assert!(planner.plan_within(situation, 0).is_none());
        let plan = planner.plan(situation);
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| plan.selected[name].clone().unwrap());
        assert!(Arc::ptr_eq(&a, &b) && a != c && a != d);
        assert!(planner.plan_within(situation, 0).is_some());
    }
}
