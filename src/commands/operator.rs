//! What the commands can learn of the operator from its Lease.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use fleetsync_model::{
    config::{Config, ConfiguredId, Namespace, Shard},
    lease, shard,
};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde::Serialize;

use super::{
    hub::{Hub, collection_in, refusal_code},
    inspect::Inspector,
};
use crate::settings;

pub const NO_LEADER: &str =
    "no operator holds the Lease, so the status may be stale; unless leader election is off, check the operator's pods";

// For the commands that read members too.
#[derive(Default, clap::Args)]
pub struct Identity {
    /// The operator's settings [default: its id, namespace and tenancy are read from its Lease]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Identity {
    /// With settings of its own, a command does the work itself, and does not ask the operator.
    pub fn is_given(&self) -> bool {
        self.config.is_some()
    }
}

#[derive(Serialize)]
pub struct Leader {
    pub namespace: String,
    pub pod: String,
    pub renewed: Option<MicroTime>,
}

impl Hub {
    async fn leases(&self, shard: &Shard) -> anyhow::Result<Vec<Lease>> {
        let (name, decode) = (shard.lease(), |json: &str| serde_json::from_str::<Lease>(json));
        let list = async |namespace| {
            self.list(collection_in("coordination.k8s.io/v1", namespace, "leases")?, Some(&name), decode).await
        };
        let home = Config::default().hub.namespace.0;
        let leases = match list(None).await {
            Err(error) if refusal_code(&error) == Some(403) => {
                let usual = list(Some(&home)).await?;
                Some(usual).filter(|usual| !usual.is_empty()).ok_or(error)?
            }
            leases => leases?,
        };
        Ok(leases.into_iter().filter(|lease| lease::hub_id(lease).is_some()).collect())
    }

    /// An error means that it cannot be told.
    pub async fn leader(&self) -> anyhow::Result<Option<Leader>> {
        self.leader_of(&Shard::default()).await
    }

    /// A warning, if that is known to be so.
    pub async fn lacks_leader(&self, shard: &Shard) -> Option<String> {
        let way_out = format!("start it, or change their label {}", shard::LABEL);
        matches!(self.leader_of(shard).await, Ok(None)).then(|| match shard.is_main() {
            true => NO_LEADER.into(),
            false => format!("no operator holds the Lease of {shard}, so its objects are left as they are; {way_out}"),
        })
    }

    pub async fn leader_of(&self, shard: &Shard) -> anyhow::Result<Option<Leader>> {
        Ok(self.leases(shard).await?.iter().find_map(|found| {
            let pod = lease::host(lease::live_holder(found, Timestamp::now())?).into();
            Some(Leader {
                namespace: found.metadata.namespace.clone()?,
                pod,
                renewed: found.spec.as_ref()?.renew_time.clone(),
            })
        }))
    }

    pub async fn settings(&self, identity: &Identity) -> anyhow::Result<Config> {
        if let Some(file) = &identity.config {
            return settings::load(file);
        }
        let leases = match self.leases(&Shard::default()).await {
            Err(error) if refusal_code(&error) == Some(403) => Vec::new(),
            leases => leases?,
        };
        ensure!(leases.len() < 2, "several operators have a Lease on this hub; give the settings of one with --config");
        let mut config = Config::default();
        if let Some(lease) = leases.first() {
            let unusable = "the operator's Lease does not give its id; give its settings with --config";
            config.hub.id =
                lease::hub_id(lease).and_then(|id| ConfiguredId::try_from(id.to_owned()).ok()).context(unusable)?;
            if let Some(tenancy) = lease::annotation(lease, lease::TENANCY_ANNOTATION) {
                config.tenancy = serde_json::from_str(tenancy)
                    .context("the operator's [tenancy] cannot be read; use its release")?;
            }
            config.hub.namespace = lease.metadata.namespace.clone().map(Namespace).context(unusable)?;
        }
        Ok(config)
    }

    pub async fn inspector(&self, identity: &Identity) -> anyhow::Result<Inspector> {
        self.inspector_with(self.settings(identity).await?).await
    }

    /// The same, but it reads what a tenant selects as the user, who may not be allowed to act as the tenant's account.
    pub async fn own_inspector(&self, identity: &Identity) -> anyhow::Result<Inspector> {
        self.inspector_with(Config { tenancy: Default::default(), ..self.settings(identity).await? }).await
    }

    async fn inspector_with(&self, settings: Config) -> anyhow::Result<Inspector> {
        Inspector::new(settings, self.client.clone()).await.map_err(anyhow::Error::msg)
    }
}
