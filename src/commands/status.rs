//! `fleetsync status`: what the operator last wrote on the hub. It contacts no member.

use std::{
    io::{Write, stdout},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use comfy_table::{Table, presets};
use fleetsync_model::{
    api::{API_VERSION, Condition},
    failure::{name_some, one_line},
    identity::ObjectKind,
    object::{HubObject, MemberRecord},
    status::find,
};
use kube::{Client, api::ListParams, core::Request};
use serde_json::value::RawValue;

use crate::cli::HubAccess;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Options {
    /// One object: NAME, fo/NAME or cfo/NAME
    object: Option<String>,
    /// The namespace of FederatedObjects [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    hub: HubAccess,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let text = super::block_on(async {
        let config = options.hub.load().await?;
        let namespace =
            (!options.all_namespaces).then(|| options.namespace.clone().unwrap_or(config.default_namespace.clone()));
        let client = Client::try_from(config)?;
        match &options.object {
            Some(object) => detail(&client, namespace.as_deref(), object).await,
            None => overview(&client, namespace.as_deref()).await,
        }
    })?;
    Ok(write!(stdout(), "{text}")?)
}

async fn list<T>(
    client: &Client,
    path: &str,
    decode: impl Fn(&str) -> serde_json::Result<T>,
    mut params: ListParams,
) -> anyhow::Result<Vec<T>> {
    #[derive(serde::Deserialize)]
    struct Page {
        metadata: kube::core::ListMeta,
        items: Vec<Box<RawValue>>,
    }

    let mut items = Vec::new();
    params.limit = Some(500);
    loop {
        let request = Request::new(format!("/apis/{API_VERSION}/{path}")).list(&params)?;
        let page: Page = match tokio::time::timeout(TIMEOUT, client.request(request)).await {
            Ok(Ok(page)) => page,
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => {
                bail!(
                    "this cluster has no fleetsync CRDs: choose the hub with --context, or run `fleetsync crds | kubectl apply --server-side -f -`"
                )
            }
            Ok(Err(kube::Error::Api(status))) => bail!("the hub refused: {}", one_line(&status.message, 1024)),
            Ok(Err(error)) => {
                bail!("cannot reach the hub; check --kubeconfig and --context: {}", anyhow!(error).root_cause())
            }
            Err(_) => bail!("the hub did not answer within {TIMEOUT:?}; check --kubeconfig and --context"),
        };
        for item in page.items {
            items.push(decode(item.get()).context("the hub's answer cannot be read")?);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(items);
        }
    }
}

async fn objects(
    client: &Client,
    kinds: &[ObjectKind],
    namespace: Option<&str>,
    name: Option<&str>,
) -> anyhow::Result<Vec<HubObject>> {
    let mut objects = Vec::new();
    for &kind in kinds {
        let path = match namespace.filter(|_| kind == ObjectKind::Namespaced) {
            Some(namespace) if fleetsync_model::render::is_dns_label(namespace) => {
                format!("namespaces/{namespace}/{}", kind.plural())
            }
            Some(namespace) => bail!("{namespace:?} is not a namespace name; check -n"),
            None => kind.plural().to_owned(),
        };
        let params =
            ListParams { field_selector: name.map(|name| format!("metadata.name={name}")), ..ListParams::default() };
        objects.extend(list(client, &path, |json| HubObject::decode(kind, json), params).await?);
    }
    Ok(objects)
}

/// Status, reason and message of `Ready`, unless it speaks of an earlier generation.
fn readiness(conditions: &[Condition], generation: i64) -> [String; 3] {
    match find(conditions, "Ready").filter(|ready| ready.observed_generation == Some(generation)) {
        Some(ready) => [&ready.status, &ready.reason, &ready.message].map(Clone::clone),
        None => {
            ["Unknown", "NotObserved", "the operator has not seen this generation yet; is it running?"].map(Into::into)
        }
    }
}

fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(&cell, 1024))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
}

pub async fn overview(client: &Client, namespace: Option<&str>) -> anyhow::Result<String> {
    let members = list(client, "memberclusters", MemberRecord::decode, ListParams::default()).await?;
    let objects = objects(client, &ObjectKind::ALL, namespace, None).await?;

    let member_rows = members.iter().map(|member| {
        let [ready, reason, message] = readiness(&member.status.conditions, member.metadata.generation);
        let message = if ready == "True" { String::new() } else { message };
        [
            member.metadata.name.clone(),
            ready,
            reason,
            member.status.kubernetes_version.clone().unwrap_or_default(),
            message,
        ]
    });
    let object_rows = objects.iter().map(|object| {
        let [ready, reason, message] = readiness(&object.status.conditions, object.metadata.generation);
        let summary = object.status.summary.clone().unwrap_or_default();
        [object.id.to_string(), ready, reason, format!("{}/{}", summary.available, summary.selected), message]
    });
    let members = if members.is_empty() {
        "No MemberClusters.\n".into()
    } else {
        table(["MEMBER", "READY", "REASON", "VERSION", "MESSAGE"], member_rows)
    };
    let objects = match namespace {
        _ if !objects.is_empty() => table(["OBJECT", "READY", "REASON", "AVAILABLE", "MESSAGE"], object_rows),
        Some(namespace) => format!("No federated objects in namespace {namespace}; -A looks in all.\n"),
        None => "No federated objects.\n".into(),
    };
    Ok(format!("{members}\n{objects}"))
}

async fn detail(client: &Client, namespace: Option<&str>, reference: &str) -> anyhow::Result<String> {
    let (kind, name) = reference.split_once('/').unwrap_or(("", reference));
    let kinds: &[ObjectKind] = match kind.to_lowercase().trim_end_matches(".fleetsync.dev").trim_end_matches('s') {
        "" => &ObjectKind::ALL,
        "fo" | "federatedobject" => &[ObjectKind::Namespaced],
        "cfo" | "clusterfederatedobject" => &[ObjectKind::Cluster],
        _ => bail!("{reference:?} does not name a federated object; write NAME, fo/NAME or cfo/NAME"),
    };
    // The overview prints FederatedObject/NAMESPACE/NAME, so that form is taken too.
    let (namespace, name) = name.split_once('/').map_or((namespace, name), |(namespace, name)| (Some(namespace), name));
    let found = objects(client, kinds, namespace, Some(name)).await?;
    if found.is_empty() {
        let place =
            namespace.map(|namespace| format!(" in namespace {namespace} or at cluster scope")).unwrap_or_default();
        bail!("no federated object is named {name:?}{place}; `fleetsync status -A` lists them all");
    }
    Ok(found.iter().map(describe).collect::<Vec<_>>().join("\n"))
}

fn describe(object: &HubObject) -> String {
    let status = &object.status;
    let [ready, reason, message] = readiness(&status.conditions, object.metadata.generation);
    let mut sections = vec![one_line(&format!("{}: Ready is {ready} ({reason}): {message}", object.id), 2048) + "\n"];
    if !status.clusters.is_empty() {
        let rows = status.clusters.iter().map(|entry| {
            let [revision, reason, message] =
                [&entry.revision, &entry.reason, &entry.message].map(|text| text.clone().unwrap_or_default());
            [entry.name.to_string(), format!("{:?}", entry.state), revision, reason, message]
        });
        sections.push(table(["CLUSTER", "STATE", "REVISION", "REASON", "MESSAGE"], rows));
    }
    if !status.failed.is_empty() {
        let more = |count: i32| if count > 0 { format!(" and {count} more") } else { String::new() };
        let rows = status.failed.iter().map(|group| {
            let resource = group.resource.as_ref().map(ToString::to_string).unwrap_or_default();
            [
                group.reason.clone(),
                resource,
                name_some(&group.clusters, usize::MAX) + &more(group.more_clusters),
                group.message.clone(),
            ]
        });
        let left_out = (status.more_failed > 0)
            .then(|| [format!("...{}", more(status.more_failed)), String::new(), String::new(), String::new()]);
        sections.push(table(["FAILURE", "RESOURCE", "CLUSTERS", "MESSAGE"], rows.chain(left_out)));
    }
    if !status.inventory.is_empty() {
        sections.push(table(["INVENTORY"], status.inventory.iter().map(|id| [id.to_string()])));
    }
    sections.join("\n")
}
