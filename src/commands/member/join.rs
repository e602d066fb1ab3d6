//! `fleetsync join`. Every step can be repeated, so an interrupted join is finished by running it again.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use fleetsync_actors::client::request::Request;
use fleetsync_model::{api::API_VERSION, hub::MemberRecord};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    JOINED,
    account::{self, Api, Member},
    member_name, pair, secret_name, until_done,
};
use crate::{
    commands::{
        hub::{FIELD_MANAGER, Hub, MEMBERS, collection_in, refusal_code},
        operator::Identity,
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
    #[arg(long, value_name = "NAME")]
    member_context: String,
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

fn pinned(record: &MemberRecord) -> Option<&String> {
    record.spec.as_ref().ok().and_then(|spec| spec.cluster_id.as_ref()).or(record.status.cluster_id.as_ref())
}

fn check_records(options: &Options, members: &[MemberRecord], cluster_id: &String) -> anyhow::Result<()> {
    let name = &options.name;
    if let Some(other) = members.iter().find(|other| other.metadata.name != *name && pinned(other) == Some(cluster_id))
    {
        bail!("this cluster is the member {} already; let that one leave first", other.metadata.name);
    }
    let Some(earlier) = members.iter().find(|member| member.metadata.name == *name) else { return Ok(()) };
    ensure!(earlier.departure().is_none(), "{name} is still leaving; finish that with `fleetsync leave {name}`");
    let secret = earlier.spec.as_ref().ok().and_then(|spec| spec.kubeconfig_secret_ref.as_ref());
    ensure!(
        secret.is_some_and(|secret| secret.name == secret_name(name)),
        "MemberCluster {name} exists, and was not made by join; choose another name, or let it leave first"
    );
    ensure!(
        options.accept_new_cluster || pinned(earlier).is_none_or(|pinned| pinned == cluster_id),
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

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (hub, name) = (Hub::connect(&options.hub).await?, &options.name);
    let (members, inspector) = (hub.members().await?, hub.inspector(&options.identity).await?);
    let (hub_id, home) = (&inspector.hub_id, &inspector.config.hub.namespace.0);
    let file = options.member_kubeconfig.as_deref().or(options.hub.file());
    let mut member = Member::connect(file, &options.member_context).await?;
    check_records(options, &members, &member.cluster_id)?;

    let (secrets, secret) = (Api::<Secret>::new(&hub.client, Some(home)), secret_name(name));
    let earlier = secrets.get(&secret).await.context("cannot read the hub's Secrets")?;
    ensure!(
        earlier.as_ref().is_none_or(|earlier| earlier.labels().contains_key(JOINED)),
        "Secret {home}/{secret} exists on the hub, and was not made by join; choose another name"
    );
    let given =
        options.server.as_ref().or(earlier.as_ref().and_then(given_server).filter(|_| !options.accept_new_cluster));
    given.inspect(|server| member.endpoint["server"] = json!(server));
    let role = &member.role(hub_id, options.cluster_role.as_deref()).await?;
    let map = |pairs: &[(String, String)]| pairs.iter().cloned().collect::<BTreeMap<_, _>>();
    let mut record = json!({
        "apiVersion": API_VERSION,
        "kind": "MemberCluster",
        "metadata": {"name": name, "labels": map(&options.labels)},
        // With the id, the operator proves that it reaches the same cluster as this command did.
        "spec": {"kubeconfigSecretRef": {"name": secret}, "clusterID": member.cluster_id, "values": map(&options.values)},
    });
    options.namespace_template.iter().for_each(|template| record["spec"]["namespaceTemplate"] = json!(template));

    store(&hub, &record, true).await?;

    let (account, note) = (account::name(hub_id), if options.dry_run { " (dry run)" } else { "" });
    let server = member.endpoint["server"].as_str().unwrap_or_default();
    print(&format!(
        "On the member: ServiceAccount {}/{account}, its token, and a binding to {role}{note}\n",
        account::NAMESPACE
    ))?;
    print(&format!("On the hub: Secret {home}/{secret}, and MemberCluster {name} at {server}{note}\n"))?;
    if options.dry_run {
        return Ok(());
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": member.endpoint}],
        "users": [{"name": account, "user": {"token": member.grant(hub_id, role).await?}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": account}}],
    });
    let data = json!({"kubeconfig": k8s_openapi::ByteString(kubeconfig.to_string().into())});
    let store_secret = async |data: Value, server: Option<&String>| {
        let annotations = Value::from_iter(server.map(|server| (GIVEN_SERVER, server.as_str())));
        secrets
            .apply(&secret, json!({"metadata": {"labels": {JOINED: "true"}, "annotations": annotations}, "data": data}))
            .await
    };
    let stored = store_secret(data, given).await?;
    store(&hub, &record, false).await?;

    let obstacle = async || {
        let record = hub.member(name).await?;
        let (ready, is_current) =
            (record.readiness(), record.status.secret_version == stored.metadata.resource_version);
        Ok(match (is_current, ready.is_true()) {
            (true, true) => None,
            (false, true) => Some("the operator has not tried the new credential".into()),
            (_, false) => Some(format!(
                "the operator has not connected: {}: {}; if it needs another address, run this again with --server",
                ready.reason, ready.message
            )),
        })
    };
    let outcome = until_done(&hub, options.timeout, obstacle).await;
    let was_working = members.iter().any(|member| member.metadata.name == *name && member.readiness().is_true());
    if let Some(earlier) = earlier.as_ref().filter(|_| outcome.is_err() && was_working && !options.accept_new_cluster) {
        store_secret(json!(earlier.data), given_server(earlier)).await?;
        eprintln!("The earlier credential and address are back in place.");
    }
    outcome?;
    print(&format!("{name} has joined: the operator is connected to it.\n"))
}
