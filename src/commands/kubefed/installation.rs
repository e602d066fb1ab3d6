//! What the commands read of KubeFed's kinds.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, anyhow};
use fleetsync_actors::client::request::Path;
use fleetsync_model::{
    config::{self, Namespace},
    fleet::Fleet,
    hub::{HubObject, MemberRecord},
    identity::ObjectKind,
    kubefed::{
        self, CORE_GROUP, FederatedType, Limit, PlanInputs, Settings, TypeConfig,
        api::{Preference, Scope},
        lock::{self, LockHolder},
    },
    plan::Plan,
};
use serde::Deserialize;
use serde_json::Value;

use crate::commands::hub::{Hub, NotInstalled, collection_in, fleet, refusal_code};

pub fn core(namespace: Option<&str>, plural: &str) -> anyhow::Result<Path> {
    collection_in(&format!("{CORE_GROUP}/v1beta1"), namespace, plural)
}

/// A hub may lack any of these kinds.
fn or_none<T>(listed: anyhow::Result<Vec<T>>) -> anyhow::Result<Vec<T>> {
    listed.or_else(|error| if error.is::<NotInstalled>() { Ok(Vec::new()) } else { Err(error) })
}

/// For the commands that show them beside the native ones, to users who may have no rights on them.
fn if_visible<T>(listed: anyhow::Result<Vec<T>>) -> anyhow::Result<Vec<T>> {
    or_none(listed).or_else(|error| if refusal_code(&error) == Some(403) { Ok(Vec::new()) } else { Err(error) })
}

fn kinds(configs: &[TypeConfig]) -> Vec<ObjectKind> {
    let declared: BTreeSet<_> = configs.iter().filter_map(TypeConfig::declared).collect();
    declared.into_iter().map(|kind| kind.object_kind()).collect()
}

impl Hub {
    pub(super) async fn values(&self, collection: Path, name: Option<&str>) -> anyhow::Result<Vec<Value>> {
        or_none(self.list(collection, name, |json| serde_json::from_str(json)).await)
    }

    async fn type_configs(&self) -> anyhow::Result<Vec<TypeConfig>> {
        if_visible(self.list(core(None, "federatedtypeconfigs")?, None, TypeConfig::decode).await)
    }

    pub async fn kubefed_clusters(&self, namespace: Option<&str>) -> anyhow::Result<Vec<MemberRecord>> {
        let listed = self.list(core(namespace, "kubefedclusters")?, None, kubefed::cluster::decode).await;
        if namespace.is_some() { or_none(listed) } else { if_visible(listed) }
    }

    /// The native kinds, and KubeFed's if the hub has any.
    pub async fn all_kinds(&self) -> anyhow::Result<Vec<ObjectKind>> {
        Ok(ObjectKind::ALL.into_iter().chain(kinds(&self.type_configs().await?)).collect())
    }

    /// The one that a word such as `fdeploy` or `FederatedDeployment` means.
    pub async fn kubefed_kind(&self, word: &str) -> anyhow::Result<Option<ObjectKind>> {
        let is_called = |kind: &ObjectKind| {
            let Some(kind) = FederatedType::of(kind) else { return false };
            let names = [&kind.federated.kind, &kind.federated.plural_name, &kind.federated.qualified_name()];
            names.iter().any(|name| name.eq_ignore_ascii_case(word))
                || kubefed::short_name(&kind.federated) == Some(word)
        };
        Ok(kinds(&self.type_configs().await?).into_iter().find(is_called))
    }

    /// The operator's plan for one of KubeFed's objects, and the record of one cluster.
    pub async fn kubefed_plan(&self, object: &HubObject, cluster: &str) -> anyhow::Result<(Plan, MemberRecord)> {
        let theirs = object.kubefed().context("it is not one of KubeFed's")?;
        let configs = self.type_configs().await?;
        let homes = configs
            .iter()
            .filter(|config| config.declared().as_ref() == Some(&*theirs.kind))
            .filter_map(|config| config.metadata.namespace.as_deref());
        // A namespaced control plane looks after its own namespace.
        let home = homes
            .max_by_key(|home| object.id.namespace.as_deref() == Some(home))
            .context("its kind has no FederatedTypeConfig")?;
        let installation = Installation::read(self, home, object.id.namespace.as_deref()).await?;
        let member = installation.clusters.iter().find(|record| record.metadata.name == cluster);
        let member =
            member.with_context(|| format!("no KubeFedCluster is named {cluster:?}; `fleetsync status` lists them"))?;
        Ok((kubefed::plan(object, theirs, &installation.inputs(object)), member.clone()))
    }

    /// One for each kind of lock.
    pub(super) async fn kubefed_claims(&self, namespace: &str) -> anyhow::Result<Vec<Option<LockHolder>>> {
        let mut claims = Vec::new();
        for plural in lock::PLURALS {
            claims.push(
                self.values(collection_in("v1", Some(namespace), plural)?, Some(lock::NAME))
                    .await?
                    .first()
                    .and_then(LockHolder::of),
            );
        }
        Ok(claims)
    }
}

/// One control plane.
pub struct Installation {
    pub settings: Settings,
    pub has_config: bool,
    pub clusters: Vec<MemberRecord>,
    pub fleet: Fleet,
    pub types: Vec<TypeConfig>,
    pub objects: Vec<HubObject>,
    pub preferences: Vec<Value>,
}

impl Installation {
    /// Of the namespaced objects, it reads those `within` that namespace, or all.
    pub async fn read(hub: &Hub, namespace: &str, within: Option<&str>) -> anyhow::Result<Self> {
        let own = config::KubeFed { namespace: Namespace(namespace.into()), ..Default::default() };
        let config = hub.values(core(Some(namespace), "kubefedconfigs")?, Some(Settings::NAME)).await?.pop();
        let spec = config.as_ref().map_or(Settings::default_spec(Scope::Cluster), |config| config["spec"].clone());
        let settings = Settings::read(&own, &spec).map_err(|problem| anyhow!(problem))?;
        let types = or_none(hub.list(core(Some(namespace), "federatedtypeconfigs")?, None, TypeConfig::decode).await)?;
        let (clusters, within) = (hub.kubefed_clusters(Some(namespace)).await?, settings.confined_to().or(within));
        let mut kinds = kinds(&types);
        kinds.retain(|kind| kind.is_namespaced() || settings.scope == Scope::Cluster);
        let preferences = collection_in("scheduling.kubefed.io/v1alpha1", within, "replicaschedulingpreferences")?;
        Ok(Self {
            has_config: config.is_some(),
            fleet: fleet(&clusters, MemberRecord::facts),
            objects: hub.objects(&kinds, within, None).await?,
            preferences: hub.values(preferences, None).await?,
            settings,
            clusters,
            types,
        })
    }

    pub fn inputs(&self, object: &HubObject) -> PlanInputs<'_> {
        let id = &object.id;
        let named_so = self
            .objects
            .iter()
            .filter(|other| other.id.namespace == id.namespace && id.namespace.as_ref() == Some(&other.id.name));
        let namespace = named_so.filter_map(|other| other.kubefed()).find(|other| other.kind.is_namespace());
        let is_its = |preference: &&Value| {
            (preference["metadata"]["namespace"].as_str(), preference["metadata"]["name"].as_str())
                == (id.namespace.as_deref(), Some(&id.name))
        };
        let preference = self.preferences.iter().filter(|_| self.settings.schedules).find(is_its);
        PlanInputs {
            settings: &self.settings,
            fleet: &self.fleet,
            limit: namespace.map(Limit::of).unwrap_or_default(),
            preference: preference
                .and_then(|preference| Preference::deserialize(&preference["spec"]).ok())
                .map(Arc::new),
        }
    }
}
