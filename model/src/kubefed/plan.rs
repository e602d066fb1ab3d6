//! From a `Federated<Kind>` to the engine's plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, de::IntoDeserializer};

use super::{
    Collection, Object, Settings,
    api::{DeleteOptions, Placement, Preference, Scope, Selector, Spec},
    copy::{self, Handling},
    overrides, replicas,
};
use crate::{
    api::{self, Deletion, DeletionPolicy, Propagation, Target},
    extension::Extension,
    failure::{Failure, Reason},
    fleet::Fleet,
    hub::HubObject,
    identity::{ClusterName, Digest},
    intent::Intent,
    order::Policy,
    plan::{Life, Plan},
    render::Rendered,
};

/// What the FederatedNamespace of an object's namespace allows.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Limit {
    Within(Arc<Result<Placement, Failure>>),
    /// It was seen to be deleted, and neither orphaned nor taken by its CRD.
    Withdrawn,
    /// There is none, for no known reason.
    #[default]
    Missing,
}

impl Limit {
    pub fn of(namespace: &Object) -> Self {
        Self::Within(namespace.spec.as_ref().map(|spec| spec.placement.clone()).map_err(Clone::clone).into())
    }
}

/// All that a plan depends on, besides the object.
pub struct PlanInputs<'a> {
    pub settings: &'a Settings,
    pub fleet: &'a Fleet,
    pub limit: Limit,
    pub preference: Option<Arc<Preference>>,
}

impl Selector {
    pub fn checked(&self) -> Result<api::Selector, Failure> {
        let invalid = |problem| Failure::invalid("spec.placement.clusterSelector", problem);
        let mut native = api::Selector { match_labels: self.match_labels.clone(), match_expressions: Vec::new() };
        for written in &self.match_expressions {
            let operator = api::Operator::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(
                &*written.operator,
            ));
            let operator = operator.map_err(|_| invalid("an operator must be In, NotIn, Exists or DoesNotExist"))?;
            native.match_expressions.push(api::Requirement {
                key: written.key.clone(),
                operator,
                values: written.values.clone(),
            });
        }
        if native != api::Selector::default() {
            native.check().map_err(invalid)?;
        }
        Ok(native)
    }
}

impl Placement {
    pub(super) fn by_selector(&self, fleet: &Fleet) -> Result<BTreeSet<ClusterName>, Failure> {
        let Some(selector) = self.cluster_selector.as_ref().map(Selector::checked).transpose()? else {
            return Ok(BTreeSet::new());
        };
        Ok(fleet
            .iter()
            .filter(|(_, member)| selector.matches(&member.facts.labels))
            .map(|(name, _)| name.clone())
            .collect())
    }

    fn select(&self, fleet: &Fleet) -> Result<BTreeSet<ClusterName>, Failure> {
        let Some(named) = &self.clusters else { return self.by_selector(fleet) };
        Ok(named.iter().filter_map(|one| Some(fleet.get_key_value(one.name.as_str())?.0.clone())).collect())
    }
}

impl PlanInputs<'_> {
    /// What `choose` makes of the object's placement and of its namespace's. `None` if the namespace is not federated.
    pub(super) fn narrowed(
        &self,
        object: &Object,
        choose: impl Fn(&Placement, &Fleet) -> Result<BTreeSet<ClusterName>, Failure>,
    ) -> Result<Option<BTreeSet<ClusterName>>, Failure> {
        let own = choose(&object.spec.as_ref().map_err(Clone::clone)?.placement, self.fleet)?;
        match &self.limit {
            _ if object.kind.target.scope == Scope::Cluster => Ok(Some(own)),
            Limit::Within(outer) => {
                let outer = Result::clone(outer).and_then(|outer| choose(&outer, self.fleet));
                Ok(Some(&own & &outer.map_err(|failure| Failure::invalid("its FederatedNamespace", failure))?))
            }
            Limit::Withdrawn | Limit::Missing => Ok((self.settings.scope == Scope::Namespaced).then_some(own)),
        }
    }

    pub(super) fn preference_for(&self, object: &Object) -> Option<&Preference> {
        let is_workload = ["FederatedDeployment", "FederatedReplicaSet"].contains(&object.kind.federated.kind.as_str());
        self.preference
            .as_deref()
            .filter(|preference| is_workload && preference.target_kind == object.kind.federated.kind)
    }
}

pub fn plan(hub_object: &HubObject, object: &Object, inputs: &PlanInputs<'_>) -> Plan {
    let life = if hub_object.is_deleting() { Life::Deleting } else { Life::Living };
    // Whatever a malformed annotation was meant to say, this deletes no more than that.
    let cautious = || DeleteOptions { propagation_policy: Some(Propagation::Orphan), ..DeleteOptions::default() };
    let handling = Handling {
        retains_replicas: object.spec.as_ref().is_ok_and(|spec| spec.retain_replicas),
        adopts: inputs.settings.adopts,
        collects_status: object.kind.collection != Collection::Off,
        counts_replicas: inputs.preference_for(object).is_some(),
        delete_options: match life {
            Life::Deleting => object.delete_options.clone().unwrap_or_else(cautious),
            Life::Living => DeleteOptions::default(),
        },
    };
    let policy = if life == Life::Deleting && object.orphans { DeletionPolicy::Orphan } else { DeletionPolicy::Delete };
    // KubeFed keeps no kind by default.
    let deletion = Deletion { policy, also_delete: vec![Target::default()], ..Deletion::default() };
    let mut plan = Plan {
        policy: Policy { deletion, dialect: Extension::new(handling), ..Policy::default() }.into(),
        approvals: hub_object.spec.iter().flat_map(|spec| spec.approvals.to_vec()).collect(),
        listed: [object.kind.resource(&hub_object.id)].into(),
        how_to_abandon: "delete the KubeFedCluster, or delete the object with kubefed.io/orphan",
        unbraked: !inputs.settings.own.brake,
        life,
        ..Plan::default()
    };
    if life == Life::Living {
        plan.halt = place(hub_object, object, inputs, &mut plan).err();
    }
    plan
}

fn place(hub_object: &HubObject, object: &Object, inputs: &PlanInputs<'_>, plan: &mut Plan) -> Result<(), Failure> {
    let reached = Intent::of(&hub_object.status).clusters;
    let Some(selected) = inputs.narrowed(object, Placement::select)? else {
        let failure =
            Failure::new(Reason::NamespaceNotFederated, "its namespace has no FederatedNamespace of the same name");
        if inputs.limit == Limit::Missing {
            plan.gates = inputs.fleet.keys().map(|name| (name.clone(), failure.clone())).collect();
        }
        plan.shortfall = Some(failure);
        return Ok(());
    };
    if selected.is_empty() {
        plan.shortfall = Some(Failure::new(
            Reason::NoClusterSelected,
            "spec.placement, within its namespace's, selects no KubeFedCluster",
        ));
    }
    // The preference dropped these for not being ready, and takes them back when they are.
    let awaited =
        Failure::new(Reason::WaitingForReplacement, "its ReplicaSchedulingPreference takes it back once it is ready");
    let eligible = replicas::eligible(object, inputs);
    plan.gates = (&(&eligible & &reached) - &selected).into_iter().map(|name| (name, awaited.clone())).collect();

    let spec = object.spec.as_ref().map_err(Clone::clone)?;
    plan.revision = Some(Digest::of(&serde_json::json!([spec.template, spec.overrides])).short());
    plan.selected = render(hub_object, object, spec, selected);
    Ok(())
}

fn render(
    hub_object: &HubObject,
    object: &Object,
    spec: &Spec,
    selected: BTreeSet<ClusterName>,
) -> BTreeMap<ClusterName, Result<Rendered, Failure>> {
    let (id, all) = (object.kind.resource(&hub_object.id), spec.overrides.as_deref().unwrap_or_default());
    let base = copy::base(&object.kind, &id, spec.template.as_ref())
        .map_err(|problem| Failure::invalid("spec.template", problem));
    let base = base.and_then(|base| {
        overrides::check(all).map(|()| base).map_err(|problem| Failure::new(Reason::OverrideFailed, problem))
    });
    let with = |operations: &[_]| {
        base.as_ref().map(|base| Rendered::from([copy::resource(&id, base, operations).into()])).map_err(Clone::clone)
    };
    let own: BTreeMap<_, _> = all.iter().map(|entry| (entry.cluster_name.as_str(), &entry.cluster_overrides)).collect();
    let plain = with(&[]);
    let rendered =
        |name: &ClusterName| own.get(name.as_str()).map_or_else(|| plain.clone(), |operations| with(operations));
    selected.into_iter().map(|name| (name.clone(), rendered(&name))).collect()
}
