//! Compares an object's plan with what the members hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::anyhow;
use fleetsync_model::{
    api::{ClusterStatus, FederatedSpec, FederatedStatus},
    failure::{Class, Failure, Reason},
    fleet::Fleet,
    hub::{HubObject, MemberRecord},
    identity::ClusterName,
    intent::Intent,
    plan::{Life, Plan, Situation},
    rollout::Revision,
};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use super::report::{Group, ObjectReport, Problem};
use crate::commands::{
    consequences,
    forecast::{Forecast, Listing, Proposal, listings, planner},
    inputs::InputLoader,
    inspect::Inspector,
    survey::{MEMBERS_AT_ONCE, Survey},
};

pub struct Comparison<'a> {
    inspector: &'a Inspector,
    members: &'a [MemberRecord],
    fleet: &'a Fleet,
    present: &'a [HubObject],
    listings: Vec<Listing<'a>>,
    survey: Survey<'a>,
}

impl<'a> Comparison<'a> {
    pub fn new(
        inspector: &'a Inspector,
        (members, fleet): (&'a [MemberRecord], &'a Fleet),
        present: &'a [HubObject],
        proposed: &'a [HubObject],
    ) -> Self {
        let (listings, survey) = (listings(present, proposed), Survey::new(inspector, members, present));
        Self { inspector, members, fleet, present, listings, survey }
    }

    async fn plan(&self, object: &HubObject, fleet: &Fleet, stored: &FederatedStatus) -> anyhow::Result<Plan> {
        let life = if object.is_deleting() { Life::Deleting } else { Life::Living };
        let situation = Situation { life, ..Situation::new(fleet, stored, Timestamp::now()) };
        let loader = InputLoader::of_hub(self.inspector, &self.survey, self.members);
        let mut plan = loader.plan(object, &mut planner(self.inspector, object, stored).await?, situation).await?;
        // A diff shows where things end up.
        plan.gates.clear();
        Ok(plan)
    }

    /// `None` if nothing would change.
    pub async fn of(&self, object: &HubObject, warnings: &mut Vec<String>) -> anyhow::Result<Option<ObjectReport>> {
        let spec = object.spec.as_ref().map_err(|failure| anyhow!("{}: {failure}", object.id))?;
        let stored =
            self.present.iter().find(|old| old.id == object.id).map(|old| old.status.clone()).unwrap_or_default();
        let plan = self.plan(object, self.fleet, &stored).await?;
        if let Some(failure) = plan.defect() {
            return Ok(Some(ObjectReport {
                object: object.id.to_string(),
                problem: Some(failure.into()),
                ..ObjectReport::default()
            }));
        }
        warnings.extend(plan.warnings.iter().map(|warning| format!("{}: {}", object.id, warning.message)));
        let proposal =
            Proposal { id: &object.id, plan: &plan, fleet: self.fleet, stored: &stored, listings: &self.listings };
        let (before, after) = (Intent::of(&stored).clusters, BTreeSet::from_iter(plan.selected.keys().cloned()));
        let (groups, unchanged) = self.groups(&proposal, &(&before | &after)).await;
        let report = ObjectReport {
            object: object.id.to_string(),
            mode: spec.apply.mode,
            held_by_pin: self.held_by_pin(object, spec, &stored).await?,
            clusters_lost: &before - &after,
            clusters_gained: after.iter().filter(|name| stored.cluster(name).is_none()).cloned().collect(),
            not_members: plan.unknown.clone(),
            problem: plan.shortfall.as_ref().map(Problem::from),
            groups,
            unchanged,
        };
        Ok(Some(report).filter(|report| !report.lines().is_empty()))
    }

    /// The same, but an object that cannot be planned is a finding like any other.
    pub async fn whatever_comes(&self, object: &HubObject, warnings: &mut Vec<String>) -> Option<ObjectReport> {
        self.of(object, warnings).await.unwrap_or_else(|error| {
            let problem = Some(Problem { cause: "Error".into(), message: format!("{error:#}") });
            Some(ObjectReport { object: object.id.to_string(), problem, ..ObjectReport::default() })
        })
    }

    /// The same, but a cluster that the rollout has not reached is compared with the revision that it is assigned.
    pub async fn as_assigned(&self, object: &HubObject) -> Vec<ObjectReport> {
        let (mut reports, mut elsewhere) = (Vec::new(), BTreeSet::new());
        let rollout = object.status.rollout.iter().filter(|_| !object.is_deleting());
        let earlier = rollout.flat_map(|it| it.assigned.iter().filter(|(revision, _)| **revision != it.target));
        for (revision, clusters) in earlier {
            let mut pinned = object.clone();
            let specs = pinned.spec.iter_mut().filter_map(|spec| Arc::make_mut(spec).rollout.as_mut());
            specs.for_each(|rollout| rollout.pin = Some(revision.clone()));
            let report = self.whatever_comes(&pinned, &mut Vec::new()).await;
            reports.extend(report.map(|report| report.only_on(|cluster| clusters.contains(cluster))));
            elsewhere.extend(clusters);
        }
        let awaits_turn =
            |entry: &&ClusterStatus| entry.reason.as_deref().and_then(Reason::parse) == Some(Reason::WaitingForRollout);
        elsewhere.extend(object.status.clusters.iter().filter(awaits_turn).map(|entry| &entry.name));
        let report = self.whatever_comes(object, &mut Vec::new()).await;
        reports.extend(report.map(|report| report.only_on(|cluster| !elsewhere.contains(cluster))));
        reports.retain(|report| !report.lines().is_empty());
        reports
    }

    /// The same, if the members' change from `before` gives it another plan.
    pub async fn if_concerned(
        &self,
        object: &HubObject,
        before: &Fleet,
        warnings: &mut Vec<String>,
    ) -> Option<ObjectReport> {
        let is_concerned = match [
            self.plan(object, before, &object.status).await,
            self.plan(object, self.fleet, &object.status).await,
        ] {
            [Ok(before), Ok(after)] => !consequences::lines(object, None, [before, after]).is_empty(),
            [Ok(_), Err(_)] | [Err(_), Ok(_)] => true,
            [Err(error), Err(_)] => {
                warnings.push(format!("{} is not checked: {error:#}", object.id));
                false
            }
        };
        if is_concerned { self.whatever_comes(object, warnings).await } else { None }
    }

    /// The pinned revision, if it keeps the content of the files from the members.
    async fn held_by_pin(
        &self,
        object: &HubObject,
        spec: &Arc<FederatedSpec>,
        stored: &FederatedStatus,
    ) -> anyhow::Result<Option<String>> {
        let Some(pin) = object.pin() else { return Ok(None) };
        let selected = self
            .inspector
            .select(&object.id, spec, &stored.inventory, BTreeSet::new())
            .await
            .map_err(anyhow::Error::msg)?;
        let pinned = self.inspector.revision(&object.id, pin).await.map_err(anyhow::Error::msg)?;
        let pinned = Revision { sources: Vec::new(), ..pinned };
        let is_pinned_content = selected.is_ok_and(|selected| Revision::of(spec, &selected.manifests) == pinned);
        Ok((!is_pinned_content).then(|| pin.clone()))
    }

    /// Also counts the clusters where nothing changes.
    async fn groups(&self, proposal: &Proposal<'_>, clusters: &BTreeSet<ClusterName>) -> (Vec<Group>, usize) {
        let concerned = self.members.iter().filter(|member| clusters.contains(member.metadata.name.as_str()));
        let mut forecasts = stream::iter(concerned)
            .map(async |member| (proposal.forecast(self.inspector, member).await, member))
            .buffered(MEMBERS_AT_ONCE);
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        while let Some((forecast, member)) = forecasts.next().await {
            let is_unanswered = match &forecast {
                Forecast::Changes(_) => false,
                Forecast::Held(Failure { reason, .. }) => {
                    reason.class() == Class::Transient || *reason == Reason::Unreachable
                }
                Forecast::Unchecked(_) => true,
            };
            let is_unreachable = is_unanswered && !member.readiness().is_true();
            groups.entry((forecast, is_unreachable)).or_default().push(member.metadata.name.as_str().into());
        }
        let unchanged = groups.remove(&(Forecast::Changes(Vec::new()), false)).unwrap_or_default().len();
        let group = |((forecast, unreachable), clusters): ((Forecast, _), _)| Group {
            clusters,
            fails: forecast.is_error(),
            unreachable,
            steps: forecast.steps(),
        };
        (groups.into_iter().map(group).collect(), unchanged)
    }
}
