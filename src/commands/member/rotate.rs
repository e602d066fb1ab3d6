//! `fleetsync rotate`. The old credential is revoked only once the operator is connected with the new one.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use fleetsync_actors::client::request::{Path, Request};
use fleetsync_model::{
    api::MemberSpec,
    failure::name_some,
    hub::MemberRecord,
    tunnel::{DELIVER_TO, PREVIOUS_TOKEN, TOKEN},
};
use futures::{StreamExt, stream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    JOINED,
    account::{self, Api, Member},
    entry, member_name, random, secret_name, until_connected,
};
use crate::{
    commands::{
        hub::{FIELD_MANAGER, Hub},
        inspect::Inspector,
        operator::Identity,
    },
    hub_access::HubAccess,
    output::print,
};

const AT_ONCE: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// The name of the MemberCluster
    #[arg(value_parser = member_name, required_unless_present = "all", conflicts_with = "all")]
    name: Option<String>,
    /// Every member that has joined with `fleetsync join`
    #[arg(long)]
    all: bool,
    /// Act on the member through this kubeconfig context [default: with the hub's own access]
    #[arg(long, value_name = "NAME", conflicts_with = "all")]
    member_context: Option<String>,
    /// The kubeconfig that has that context [default: the hub's]
    #[arg(long, value_name = "FILE", requires = "member_context")]
    member_kubeconfig: Option<PathBuf>,
    /// Only say which members it would be
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for each member. A kubelet takes a minute or two to give a relay its new token
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    hub: HubAccess,
}

struct Rotation<'a> {
    options: &'a Options,
    hub: &'a Hub,
    inspector: &'a Inspector,
    record: &'a MemberRecord,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let hub = &Hub::connect(&options.hub).await?;
    let inspector = &hub.inspector(&options.identity).await?;
    if let Some(name) = &options.name {
        let rotation = Rotation { options, hub, inspector, record: &hub.member(name).await? };
        let not_joined =
            || format!("{name} was not made by join: put a new credential into its Secret, which is used at once");
        return rotation.run(rotation.joined_secret().await?.with_context(not_joined)?).await;
    }
    let members = hub.members().await?;
    let rotate = async |record: &MemberRecord| {
        let (rotation, name) = (Rotation { options, hub, inspector, record }, &record.metadata.name);
        let outcome = async {
            match rotation.joined_secret().await? {
                Some(secret) => rotation.run(secret).await,
                None => print(&format!("{name} is passed over, since it was not made by join.\n")),
            }
        };
        outcome.await.err().inspect(|error| eprintln!("{name}: {error:#}")).map(|_| name.clone())
    };
    let failed: Vec<_> = stream::iter(&members).map(rotate).buffer_unordered(AT_ONCE).collect().await;
    let failed = Vec::from_iter(failed.into_iter().flatten());
    ensure!(
        failed.is_empty(),
        "the old credential is still valid for {}; run this again for each",
        name_some(failed, 10)
    );
    Ok(())
}

impl Rotation<'_> {
    fn name(&self) -> &str {
        &self.record.metadata.name
    }

    async fn joined_secret(&self) -> anyhow::Result<Option<Secret>> {
        let (name, home) = (secret_name(self.name()), &self.inspector.config.hub.namespace.0);
        let used = self.record.spec.as_ref().ok().and_then(MemberSpec::secret);
        let secret = Api::<Secret>::new(&self.hub.client, Some(home)).get(&name).await?;
        Ok(secret.filter(|secret| secret.labels().contains_key(JOINED) && used == Some((&name, &None))))
    }

    /// It fails if another rotation has changed the Secret since `read`.
    async fn change(&self, read: &Secret, mut patch: Value) -> anyhow::Result<Secret> {
        patch["metadata"]["resourceVersion"] = json!(read.metadata.resource_version);
        let path = Path::core(read.metadata.namespace.as_deref(), "secrets").join(&read.name_any());
        let changed = self.hub.send(Request::merge_patch_as(FIELD_MANAGER, path, &patch)).await;
        Ok(serde_json::from_str(&changed.context("cannot write its Secret on the hub")?)?)
    }

    async fn until_connected(&self, stored: &Secret) -> anyhow::Result<()> {
        until_connected(self.hub, self.name(), stored, self.options.timeout, "").await
    }

    async fn run(&self, secret: Secret) -> anyhow::Result<()> {
        if self.options.dry_run {
            return print(&format!("{} would get a new credential (dry run)\n", self.name()));
        }
        let mut member = None;
        if let Some(context) = &self.options.member_context {
            let file = self.options.member_kubeconfig.as_deref().or(self.options.hub.file());
            let found = member.insert(Member::connect(file, context).await?);
            let is_it = self.record.pinned_id().is_none_or(|pinned| *pinned == found.cluster_id);
            ensure!(is_it, "the context {context:?} leads to another cluster than {}; correct it", self.name());
        }
        match self.record.has_tunnel() {
            true => self.rotate_tunnel_token(secret, member).await?,
            false => self.rotate_credential(secret, member).await?,
        }
        print(&format!("{} has a new credential, and the old one is revoked.\n", self.name()))
    }

    async fn rotate_credential(&self, secret: Secret, given: Option<Member>) -> anyhow::Result<()> {
        let (hub_id, advice) = (&self.inspector.hub_id, "to act with your own access there, give --member-context");
        let by_secret = async || {
            self.inspector.connect(self.record).await.map(Member::over).map_err(anyhow::Error::msg).context(advice)
        };
        let mut kubeconfig: Value = entry(&secret, "kubeconfig")
            .and_then(|text| serde_json::from_str(text).ok())
            .filter(|kubeconfig: &Value| kubeconfig["users"][0]["user"]["token"].is_string())
            .context("its Secret is no longer as join has stored it; join it again")?;
        let token = match &given {
            Some(member) => member.new_token(hub_id).await?,
            None => by_secret().await?.new_token(hub_id).await.context(advice)?,
        };
        kubeconfig["users"][0]["user"]["token"] = json!(token);
        let stored =
            self.change(&secret, json!({"data": {"kubeconfig": ByteString(kubeconfig.to_string().into())}})).await?;
        self.until_connected(&stored).await.context("the old credential stays valid")?;
        let member = match given {
            Some(member) => member,
            None => by_secret().await?,
        };
        member.revoke_tokens(hub_id, Some(&token)).await
    }

    /// An earlier run that was cut short is finished, since a third token would shut out a relay that has the first.
    async fn rotate_tunnel_token(&self, secret: Secret, member: Option<Member>) -> anyhow::Result<()> {
        let (hub_id, stored) =
            (&self.inspector.hub_id, entry(&secret, TOKEN).context("its Secret has no token; join it again")?);
        let (token, previous) = match entry(&secret, PREVIOUS_TOKEN) {
            Some(previous) => (stored.to_owned(), previous),
            None => (random::<32>()?, stored),
        };
        let relay_secret = member.is_none().then(|| format!("{}/{}", account::NAMESPACE, account::relay_name(hub_id)));
        if member.is_none() {
            eprintln!(
                "{}: the new token goes through the tunnel. If the old one has leaked, give --member-context.",
                self.name()
            );
        }
        let both = json!({"metadata": {"annotations": {DELIVER_TO: relay_secret}}, "stringData": {TOKEN: token, PREVIOUS_TOKEN: previous}});
        let stored = self.change(&secret, both).await?;
        if let Some(member) = member {
            member.give_relay(hub_id, &token).await?;
        }
        self.until_connected(&stored).await.context("both tokens stay valid; run this again to finish")?;
        let only_new = json!({"metadata": {"annotations": {DELIVER_TO: null}}, "data": {PREVIOUS_TOKEN: null}});
        self.until_connected(&self.change(&stored, only_new).await?).await
    }
}
