//! Gets a command's plan the values and the renderings that it needs, as the operator does. It stores nothing.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::anyhow;
use fleetsync_actors::charts::{ChartKeeper, ChartStorage, Destination, MemberReader};
use fleetsync_model::{
    api::{FederatedSpec, Placement},
    charts::Installation,
    config::Config,
    failure::{Failure, Reason},
    fleet::Fleet,
    hub::{HubObject, MemberRecord},
    plan::{ExternalInputs, NeededRendering, Plan, Planner, RenderingKey, Situation},
    select::StandIns,
    tenancy,
    value_source::{SourceId, ValueSource},
};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;

use super::{
    inspect::Inspector,
    survey::{MEMBERS_AT_ONCE, Survey},
};
use crate::helm::HelmProgram;

pub struct InputLoader<'a> {
    /// `None` if there are only files.
    pub inspector: Option<&'a Inspector>,
    pub survey: Option<&'a Survey<'a>>,
    pub files: &'a StandIns,
    pub members: &'a [MemberRecord],
}

impl<'a> InputLoader<'a> {
    pub fn of_hub(inspector: &'a Inspector, survey: &'a Survey<'a>, members: &'a [MemberRecord]) -> Self {
        Self { inspector: Some(inspector), survey: Some(survey), files: &inspector.stand_ins, members }
    }

    /// A plan that shows where the object goes. Charts are rendered only if that depends on their workloads.
    pub async fn for_moves(&self, object: &HubObject, planner: &mut Planner, fleet: &Fleet) -> anyhow::Result<Plan> {
        let situation = Situation::new(fleet, &object.status, Timestamp::now());
        let counts_pods = |it: &Placement| it.by_capacity.is_some() || !it.divide_replicas.is_empty();
        match self.survey {
            Some(survey) if !object.spec.as_ref().is_ok_and(|spec| counts_pods(&spec.placement)) => {
                Ok(survey.plan(object, planner, situation).await)
            }
            _ => self.plan(object, planner, situation).await,
        }
    }

    pub async fn plan(
        &self,
        object: &HubObject,
        planner: &mut Planner,
        situation: Situation<'_>,
    ) -> anyhow::Result<Plan> {
        let spec = object.spec.as_ref().map_err(|failure| anyhow!("{}: {failure}", object.id))?;
        let (config, mut inputs) =
            (self.inspector.map(|it| it.config.clone()).unwrap_or_default(), ExternalInputs::default());
        loop {
            let plan = match self.survey {
                Some(survey) => survey.plan(object, planner, situation).await,
                None => planner.plan(situation),
            };
            if inputs.cover(&plan.needs) {
                return Ok(plan);
            }
            for id in &plan.needs.sources {
                if !inputs.sources.contains_key(id) {
                    let source = self.source(id, (object, spec), &config).await?;
                    Arc::make_mut(&mut inputs.sources).insert(id.clone(), source);
                }
            }
            let lacking = plan.needs.renderings.iter().filter(|(key, _)| !inputs.renderings.contains_key(key));
            let lacking: BTreeMap<_, _> = lacking.collect();
            if !lacking.is_empty() {
                let storage = self.inspector.map_or_else(ChartStorage::default, |it| it.charts_of(&object.id));
                let helm =
                    self.inspector.map_or_else(|| HelmProgram::pool_for_command(&config.charts), |it| it.helm.clone());
                let keeper = ChartKeeper::open(helm, storage, object.id.clone()).await;
                let provide = async |(key, need): (&RenderingKey, &NeededRendering)| {
                    let keeper = keeper.as_ref().map_err(Clone::clone)?;
                    keeper.provide(&self.destination(key, (keeper, need), &plan, situation).await?, need).await
                };
                let provided = stream::iter(lacking).map(async |(key, need)| (key.clone(), provide((key, need)).await));
                let provided: Vec<_> = provided.buffered(MEMBERS_AT_ONCE).collect().await;
                Arc::make_mut(&mut inputs.renderings).extend(provided);
            }
            planner.set_inputs(inputs.clone());
        }
    }

    async fn source(
        &self,
        id: &SourceId,
        (object, spec): (&HubObject, &FederatedSpec),
        config: &Config,
    ) -> anyhow::Result<Result<Arc<ValueSource>, Failure>> {
        let namespace = id.namespace.as_deref().unwrap_or(&config.hub.namespace.0);
        let mut in_files = self.files.of_kind(("", &format!("{:?}", id.kind)), true).into_iter();
        let in_files =
            in_files.find(|(found, _)| (found.namespace.as_deref(), &found.name) == (Some(namespace), &id.name));
        Ok(match (in_files, self.inspector) {
            (Some((_, found)), _) => Ok(ValueSource::new(id.clone(), Some(&found)).into()),
            (None, None) => Ok(ValueSource::new(id.clone(), None).into()),
            (None, Some(inspector)) => {
                let account = tenancy::hub_account(&config.tenancy, &object.id, spec).map_err(|it| anyhow!("{it}"))?;
                let read = inspector.hub_resources.read_values(id, account.as_ref()).await;
                read.map_err(|error| anyhow!("cannot read {id}: {error}"))?
            }
        })
    }

    async fn destination(
        &self,
        (cluster, _): &RenderingKey,
        (keeper, need): (&ChartKeeper, &NeededRendering),
        plan: &Plan,
        Situation { fleet, stored, .. }: Situation<'_>,
    ) -> Result<Destination, Failure> {
        let record = self.members.iter().find(|record| record.metadata.name == cluster.as_str());
        let (record, member) = record
            .zip(fleet.get(cluster))
            .ok_or_else(|| Failure::new(Reason::ClusterNotFound, "it is not a member"))?;
        let is_kept = keeper.index().is_enough_for(&member.facts, need);
        let connection = match self.inspector.filter(|_| !is_kept) {
            Some(inspector) => {
                Some(inspector.connect(record).await.map_err(|why| Failure::new(Reason::MemberError, why))?)
            }
            None => None,
        };
        // Without a hub, there are no renderings that a status could speak of.
        let entry = stored.clusters.iter().find(|entry| entry.name == *cluster && self.inspector.is_some());
        Ok(Destination {
            facts: member.facts.clone(),
            installation: entry.map_or(Installation::None, |entry| Installation::of(entry, plan, need.release())),
            member: connection.map(|connection| MemberReader::new(connection, plan.account_on(&member.facts))),
            version: record.status.kubernetes_version.clone(),
        })
    }
}
