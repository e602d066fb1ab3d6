//! `fleetsync join`. Every step can be repeated, so an interrupted join is finished by running it again.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use fleetsync_actors::client::request::Request;
use fleetsync_model::{
    api::{API_VERSION, MemberSpec},
    hub::MemberRecord,
    identity::HubId,
    tunnel::TOKEN,
};
use futures::future::OptionFuture;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    JOINED,
    account::{self, Api, Member},
    entry, member_name, pair, random, relay, secret_name, until_connected,
};
use crate::{
    commands::{
        hub::{FIELD_MANAGER, Hub, MEMBERS, collection_in, refusal_code},
        operator::Identity,
        print_documents,
    },
    hub_access::HubAccess,
    output::print,
};

const GIVEN_SERVER: &str = "fleetsync.dev/server";

#[derive(clap::Args)]
pub struct Options {
    /// The name of the MemberCluster
    #[arg(value_parser = member_name)]
    name: String,
    /// The kubeconfig context through which you administer the member
    #[arg(long, value_name = "NAME", required_unless_present = "print")]
    member_context: Option<String>,
    #[command(flatten)]
    relay: relay::Options,
    /// With --tunnel: leave the member alone, and print a manifest to apply there
    #[arg(long, requires = "tunnel", conflicts_with_all = ["member_context", "member_kubeconfig", "accept_new_cluster"])]
    print: bool,
    /// The kubeconfig that has that context [default: the hub's]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
    /// The member's address as the operator reaches it [default: the one stored, or else the context's]
    #[arg(long, value_name = "URL", value_parser = url)]
    server: Option<String>,
    /// The ClusterRole on the member that the hub gets [default: the one it has, or else cluster-admin]
    #[arg(long, value_name = "NAME")]
    cluster_role: Option<String>,
    /// A label for placements; repeat it for more
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
    /// A value for overrides; repeat it for more
    #[arg(long = "value", value_name = "KEY=VALUE", value_parser = pair)]
    values: Vec<(String, String)>,
    /// What a hub namespace is called on the member, such as 'hub1-${namespace}'
    #[arg(long, value_name = "TEMPLATE")]
    namespace_template: Option<String>,
    /// Accept that this name now stands for a rebuilt or another cluster
    #[arg(long)]
    accept_new_cluster: bool,
    /// Only check, and say what would be done
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the operator to connect
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    hub: HubAccess,
}

fn url(text: &str) -> Result<String, &'static str> {
    let uri =
        text.parse::<axum::http::Uri>().ok().filter(|uri| uri.scheme_str() == Some("https") && uri.host().is_some());
    uri.map(|_| text.into()).ok_or("write it as https://HOST:PORT")
}

/// The address that an earlier join was told to use in place of the context's.
fn given_server(secret: &Secret) -> Option<&String> {
    secret.metadata.annotations.as_ref()?.get(GIVEN_SERVER)
}

/// `cluster_id` is not known with `--print`.
fn check_records(options: &Options, members: &[MemberRecord], cluster_id: Option<&String>) -> anyhow::Result<()> {
    let name = &options.name;
    let is_the_same = |other: &&MemberRecord| cluster_id.is_some() && other.pinned_id() == cluster_id;
    if let Some(other) = members.iter().filter(is_the_same).find(|other| other.metadata.name != *name) {
        bail!("this cluster is the member {} already; let that one leave first", other.metadata.name);
    }
    let Some(earlier) = members.iter().find(|member| member.metadata.name == *name) else { return Ok(()) };
    ensure!(earlier.departure().is_none(), "{name} is still leaving; finish that with `fleetsync leave {name}`");
    ensure!(
        earlier.spec.as_ref().ok().and_then(MemberSpec::secret).is_some_and(|(secret, _)| secret == secret_name(name)),
        "MemberCluster {name} exists, and was not made by join; choose another name, or let it leave first"
    );
    ensure!(
        earlier.has_tunnel() == options.relay.tunnel.is_some(),
        "{name} has joined {} --tunnel; do the same now, or first run `fleetsync leave {name}`, which keeps its copies",
        if earlier.has_tunnel() { "with" } else { "without" }
    );
    ensure!(
        options.accept_new_cluster || earlier.pinned_id().zip(cluster_id).is_none_or(|(pinned, found)| pinned == found),
        "{name} stands for another cluster; check --member-context, or if it was rebuilt, add --accept-new-cluster"
    );
    Ok(())
}

/// Adds to a record that exists, so that labels and values given earlier stay.
async fn store(hub: &Hub, record: &Value, is_dry_run: bool) -> anyhow::Result<()> {
    let (members, name) = (collection_in(API_VERSION, None, MEMBERS)?, record["metadata"]["name"].as_str());
    let send = |request: Request| hub.send(if is_dry_run { request.dry_run() } else { request });
    let patch = Request::merge_patch_as(FIELD_MANAGER, members.clone().join(name.unwrap_or_default()), record);
    let stored = match send(patch).await {
        Err(error) if refusal_code(&error) == Some(404) => {
            send(Request::create_as(FIELD_MANAGER, members, record)).await
        }
        patched => patched,
    };
    stored.map(drop).context("cannot store the MemberCluster")
}

/// A join that has been checked against what the hub has.
struct Join<'a> {
    options: &'a Options,
    hub: &'a Hub,
    hub_id: &'a HubId,
    /// The operator's namespace.
    home: &'a str,
    role: String,
    record: Value,
    /// The Secret that an earlier join has stored.
    earlier: Option<Secret>,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (hub, name) = (Hub::connect(&options.hub).await?, &options.name);
    let (members, inspector) = (hub.members().await?, hub.inspector(&options.identity).await?);
    let (hub_id, home) = (&inspector.hub_id, &inspector.config.hub.namespace.0);
    let file = options.member_kubeconfig.as_deref().or(options.hub.file());
    let member = options.member_context.as_ref().map(|context| Member::connect(file, context));
    let member = OptionFuture::from(member).await.transpose()?;
    let cluster_id = member.as_ref().map(|member| &member.cluster_id);
    check_records(options, &members, cluster_id)?;

    let secret = secret_name(name);
    let earlier =
        Api::<Secret>::new(&hub.client, Some(home)).get(&secret).await.context("cannot read the hub's Secrets")?;
    ensure!(
        earlier.as_ref().is_none_or(|earlier| earlier.labels().contains_key(JOINED)),
        "Secret {home}/{secret} exists on the hub, and was not made by join; choose another name"
    );
    let role = match &member {
        Some(member) => member.role(hub_id, options.cluster_role.as_deref()).await?,
        None => options.cluster_role.clone().unwrap_or(account::DEFAULT_ROLE.into()),
    };
    let map = |pairs: &[(String, String)]| pairs.iter().cloned().collect::<BTreeMap<_, _>>();
    let mut spec = match options.relay.tunnel {
        Some(_) => json!({"tunnel": {"tokenSecretRef": {"name": secret}}, "values": map(&options.values)}),
        None => json!({"kubeconfigSecretRef": {"name": secret}, "values": map(&options.values)}),
    };
    // With the id, the operator proves that it reaches the same cluster as this command did.
    cluster_id.into_iter().for_each(|id| spec["clusterID"] = json!(id));
    options.namespace_template.iter().for_each(|template| spec["namespaceTemplate"] = json!(template));
    let metadata = json!({"name": name, "labels": map(&options.labels)});
    let record = json!({"apiVersion": API_VERSION, "kind": "MemberCluster", "metadata": metadata, "spec": spec});
    store(&hub, &record, true).await?;

    let join = Join { options, hub: &hub, hub_id, home, role, record, earlier };
    let was_working = members.iter().any(|member| member.metadata.name == *name && member.readiness().is_true());
    match member {
        Some(member) if options.relay.tunnel.is_none() => join.directly(member, was_working).await,
        member => join.by_tunnel(member).await,
    }
}

impl Join<'_> {
    fn plan(&self, with_account: &str, way: &str) -> String {
        let (Self { role, home, .. }, name) = (self, &self.options.name);
        let (account, note) = (account::name(self.hub_id), if self.options.dry_run { " (dry run)" } else { "" });
        let secret = secret_name(name);
        format!(
            "On the member: ServiceAccount {}/{account}, {with_account}, and a binding to {role}{note}\n",
            account::NAMESPACE
        ) + &format!("On the hub: Secret {home}/{secret}, and MemberCluster {name} {way}{note}\n")
    }

    async fn store_secret(&self, data: Value, server: Option<&String>) -> anyhow::Result<Secret> {
        let annotations = Value::from_iter(server.map(|server| (GIVEN_SERVER, server.as_str())));
        let secret = json!({"metadata": {"labels": {JOINED: "true"}, "annotations": annotations}, "data": data});
        Api::new(&self.hub.client, Some(self.home)).apply(&secret_name(&self.options.name), secret).await
    }

    async fn until_joined(&self, stored: &Secret, advice: &str) -> anyhow::Result<()> {
        until_connected(self.hub, &self.options.name, stored, self.options.timeout, advice).await
    }

    fn say_joined(&self) -> anyhow::Result<()> {
        print(&format!("{} has joined: the operator is connected to it.\n", self.options.name))
    }

    async fn directly(&self, mut member: Member, was_working: bool) -> anyhow::Result<()> {
        let (Options { name, server, dry_run, .. }, account) = (self.options, account::name(self.hub_id));
        let earlier = self.earlier.as_ref().filter(|_| !self.options.accept_new_cluster);
        let given = server.as_ref().or(earlier.and_then(given_server));
        given.inspect(|server| member.endpoint["server"] = json!(server));
        print(&self.plan("its token", &format!("at {}", member.endpoint["server"].as_str().unwrap_or_default())))?;
        if *dry_run {
            return Ok(());
        }
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": member.endpoint}],
            "users": [{"name": account, "user": {"token": member.grant(self.hub_id, &self.role).await?}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": account}}],
        });
        let stored = self.store_secret(json!({"kubeconfig": ByteString(kubeconfig.to_string().into())}), given).await?;
        store(self.hub, &self.record, false).await?;
        let outcome = self.until_joined(&stored, "; if it needs another address, run this again with --server").await;
        if let Some(earlier) = earlier.filter(|_| outcome.is_err() && was_working) {
            self.store_secret(json!(earlier.data), given_server(earlier)).await?;
            eprintln!("The earlier credential and address are back in place.");
        }
        outcome.and_then(|()| self.say_joined())
    }

    /// Without a `member`, it prints what the member needs.
    async fn by_tunnel(&self, member: Option<Member>) -> anyhow::Result<()> {
        let Options { name, relay, dry_run, .. } = self.options;
        // The same token, so that a relay which runs already stays connected.
        let earlier =
            self.earlier.as_ref().filter(|earlier| !self.options.accept_new_cluster && entry(earlier, TOKEN).is_some());
        let token =
            earlier.and_then(|earlier| entry(earlier, TOKEN)).map_or_else(random::<32>, |token| Ok(token.into()))?;
        let mut manifests = Vec::from(account::manifests(self.hub_id, &self.role));
        let settings = relay.settings(&token, self.earlier.as_ref())?;
        manifests.extend(relay.manifests(self.hub, self.hub_id, name, settings.clone()).await);
        let plan = self.plan("a relay", "with a tunnel");
        if member.is_some() {
            print(&plan)?
        } else {
            eprint!("{plan}")
        }
        if *dry_run {
            return Ok(());
        }
        let stored = self.store_secret(json!(settings), None).await?;
        store(self.hub, &self.record, false).await?;
        let Some(member) = member else {
            eprintln!(
                "Apply this manifest to that one cluster. It holds the member's token, so keep it as you would a password."
            );
            return print_documents(&manifests);
        };
        member.install(&manifests).await?;
        let log =
            format!(", with `kubectl -n {} logs deploy/{}`", account::NAMESPACE, account::relay_name(self.hub_id));
        self.until_joined(&stored, &log).await.and_then(|()| self.say_joined())
    }
}
