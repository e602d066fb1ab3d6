//! Chooses the members, reaches them, and gathers what they give as it comes.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use fleetsync_actors::client::{
    ApiError, Connection,
    discovery::{Discovery, Kind, all_versions},
    request::Request,
};
use fleetsync_model::{
    api::API_VERSION,
    failure::{name_some, one_line},
    hub::MemberRecord,
    identity::is_dns_label,
};
use futures::future::{join_all, try_join};
use tokio::sync::mpsc;

use crate::{
    commands::{
        gateway,
        hub::{Hub, MEMBERS, collection_in, refusal_code},
        inspect::Inspector,
        member::member_name,
        operator::Identity,
    },
    hub_access::HubAccess,
};

/// What the members may send ahead of the terminal.
const BACKLOG: usize = 256;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Only this member; repeat it for more [default: all]
    #[arg(long = "cluster", value_name = "NAME", value_delimiter = ',', value_parser = member_name)]
    clusters: Vec<String>,
    /// Only the members with these labels, such as env=prod,region!=us
    #[arg(long = "cluster-label", value_name = "SELECTOR", conflicts_with = "clusters")]
    cluster_labels: Vec<String>,
    /// The namespace, as the hub calls it [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// How long to wait for each answer; 0 is a day
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    request_timeout: Duration,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    hub: HubAccess,
}

pub struct Members {
    hub: Hub,
    /// Without one, the gateway is used.
    by_secrets: Option<Inspector>,
    /// A user of the gateway who names the members need not be allowed to read their records.
    chosen: Vec<(String, Option<MemberRecord>)>,
    pub namespace: String,
    /// Whether `--cluster` has named just one.
    pub is_one_by_name: bool,
}

pub struct Member {
    pub name: String,
    pub connection: Connection,
    /// The chosen namespace, as this member calls it.
    pub namespace: Arc<str>,
}

async fn record_if_readable(hub: &Hub, name: &str) -> Option<MemberRecord> {
    let path = collection_in(API_VERSION, None, MEMBERS).ok()?.join(name);
    let record = hub.send(Request::get(path)).await.ok().and_then(|text| MemberRecord::decode(&text).ok());
    if record.is_none() {
        eprintln!(
            "warning: you may not read MemberCluster {name}, so -n is taken as that member's own name for the namespace"
        );
    }
    record
}

impl Options {
    pub async fn choose(&self) -> anyhow::Result<Members> {
        crate::raise_file_limit();
        let access = self.hub.load().await?;
        let namespace = self.namespace.clone().unwrap_or(access.default_namespace.clone());
        ensure!(is_dns_label(&namespace), "{namespace:?} is not a namespace name; check -n");
        let timeout = if self.request_timeout.is_zero() { Duration::from_hours(24) } else { self.request_timeout };
        let hub = Hub::with_timeout(access, timeout)?;
        let by_secrets = match !self.identity.is_given() && gateway::is_served(&hub.client).await {
            true => None,
            false => Some(hub.inspector(&self.identity).await?),
        };
        let (records, selector) = (collection_in(API_VERSION, None, MEMBERS)?, Some(self.cluster_labels.join(",")));
        let mut chosen = match hub.list_labelled(records, None, selector, MemberRecord::decode).await {
            Err(error) if refusal_code(&error) == Some(403) && by_secrets.is_none() => {
                ensure!(!self.clusters.is_empty(), "name the members with --cluster, since {error}");
                join_all(self.clusters.iter().map(async |name| (name.clone(), record_if_readable(&hub, name).await)))
                    .await
            }
            records => records?.into_iter().map(|record| (record.metadata.name.clone(), Some(record))).collect(),
        };
        if let Some(unknown) = self.clusters.iter().find(|name| chosen.iter().all(|(known, _)| known != *name)) {
            bail!("no MemberCluster is named {unknown:?}; `fleetsync status` lists them");
        }
        chosen.retain(|(name, _)| self.clusters.is_empty() || self.clusters.contains(name));
        ensure!(!chosen.is_empty(), "no member matches; `kubectl get members --show-labels` lists them");
        Ok(Members { hub, by_secrets, chosen, namespace, is_one_by_name: self.clusters.len() == 1 })
    }
}

impl Members {
    pub fn longest_name(&self) -> usize {
        self.chosen.iter().map(|(name, _)| name.len()).max().unwrap_or_default()
    }

    async fn connect(&self, name: &str, record: Option<&MemberRecord>) -> anyhow::Result<Member> {
        let connection = match self.by_secrets.as_ref().zip(record) {
            Some((inspector, record)) => inspector.connect(record).await,
            None => gateway::proxy(&self.hub.client, name),
        };
        let template = record.and_then(|record| record.facts().namespace_template);
        let namespace = template.map_or_else(|| self.namespace.as_str().into(), |it| it.name(&self.namespace));
        Ok(Member { name: name.into(), connection: connection.map_err(anyhow::Error::msg)?, namespace })
    }

    /// Runs `read` on every member at once, and `show` on what they send. A member that fails is named at once.
    pub async fn gather<T, R>(
        &self,
        read: impl AsyncFn(&Member, &mpsc::Sender<T>) -> anyhow::Result<()>,
        show: impl AsyncFnOnce(mpsc::Receiver<T>) -> anyhow::Result<R>,
    ) -> anyhow::Result<R> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let read = &read;
        let reads =
            Vec::from_iter(self.chosen.iter().zip(std::iter::repeat(sender)).map(async |((name, record), sender)| {
                let outcome = async { read(&self.connect(name, record.as_ref()).await?, &sender).await }.await;
                outcome
                    .err()
                    .inspect(|error| eprintln!("{name}: {}", one_line(&format!("{error:#}"), 1024)))
                    .map(|_| name)
            }));
        let (failed, shown) = try_join(async { Ok(join_all(reads).await) }, show(receiver)).await?;
        let failed = Vec::from_iter(failed.into_iter().flatten());
        ensure!(failed.is_empty(), "the answer lacks some or all of {}", name_some(failed, 10));
        Ok(shown)
    }
}

impl Member {
    async fn kind_in(&self, (group, version): (String, String), word: &str) -> Result<Option<Arc<Kind>>, ApiError> {
        let discovery = Discovery::default();
        discovery.fetch(&self.connection, &group, &version).await?;
        Ok(discovery.kinds().into_iter().find(|kind| kind.is_called(word)))
    }

    /// What a word such as `deploy` means here. As for kubectl, the core group wins, and then the member's own order.
    pub async fn kind(&self, word: &str) -> anyhow::Result<Option<Arc<Kind>>> {
        for group in ["", "apps"] {
            if let Some(kind) = self.kind_in((group.into(), "v1".into()), word).await? {
                return Ok(Some(kind));
            }
        }
        let versions = all_versions(&self.connection).await?;
        let mut found = join_all(versions.into_iter().map(|version| self.kind_in(version, word))).await;
        // One broken API extension must not hide the kinds of the others.
        found.retain(|kind| !matches!(kind, Err(error) if matches!(error.code(), Some(404 | 503))));
        found.into_iter().find_map(Result::transpose).transpose().context("cannot read its kinds")
    }
}

/// `KIND/NAME` as its two parts.
pub fn reference(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
    parts.map(|(kind, name)| (kind.into(), name.into())).ok_or("write it as KIND/NAME")
}
