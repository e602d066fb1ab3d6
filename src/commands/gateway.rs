//! How the commands use the gateway, and `fleetsync kubeconfig`.

use std::time::Duration;

use anyhow::{Context, bail};
use fleetsync_actors::client::{
    ApiError, Connection,
    request::{Path, Request},
};
use fleetsync_model::gateway::{self, PreviewSpec, PreviewStatus};
use serde_json::{Value, json};

use super::{hub::Hub, member::member_name};
use crate::{
    files::to_yaml,
    hub_access::{HubAccess, read_kubeconfig},
    output::print,
};

/// A gateway whose pod is gone must not keep a command from the members' Secrets for long.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(3);
const PREVIEW_TIMEOUT: Duration = Duration::from_secs(60);
pub const ABSENT: &str =
    "the hub's gateway is off or does not answer: set gateway.enabled in the chart, or check the operator";

pub async fn is_served(hub: &Connection) -> bool {
    hub.call_now(Request::get(Path::group_version(gateway::GROUP, "v1")), DISCOVERY_TIMEOUT).await.is_ok()
}

fn proxy_path(member: &str) -> Path {
    Path::collection(gateway::GROUP, "v1", None, "memberclusters").join(member).join("proxy")
}

/// A client that acts on `member` as the hub's user.
pub fn proxy(hub: &Connection, member: &str) -> Result<Connection, String> {
    hub.fork_at(&proxy_path(member)).map_err(|error| error.to_string())
}

/// Has the operator answer, for the whole hub or else for `namespace`. `None` if it does not, or there is no right to either.
pub async fn preview(hub: &Hub, spec: &PreviewSpec, namespace: Option<&str>) -> anyhow::Result<Option<PreviewStatus>> {
    if !is_served(&hub.client).await {
        return Ok(None);
    }
    let body = json!({"apiVersion": gateway::API_VERSION, "kind": "Preview", "spec": spec});
    for within in [None].into_iter().chain(namespace.map(Some)) {
        let request = Request::create(Path::collection(gateway::GROUP, "v1", within, "previews"), &body);
        match hub.client.patiently(|| hub.client.call_now(request.clone(), PREVIEW_TIMEOUT)).await {
            Err(ApiError::Refused(status)) if status.code == 403 => {}
            Err(error) => {
                eprintln!("warning: the gateway gave no preview, so this command reads the members itself: {error}");
                break;
            }
            Ok(answer) => {
                let mut answer: Value = serde_json::from_str(&answer)?;
                return Ok(Some(serde_json::from_value(answer["status"].take())?));
            }
        }
    }
    Ok(None)
}

#[derive(clap::Args)]
pub struct KubeconfigOptions {
    /// The name of the MemberCluster
    #[arg(value_parser = member_name)]
    name: String,
    #[command(flatten)]
    hub: HubAccess,
}

/// It has the user's own login for the hub, and nothing of the member's.
pub async fn kubeconfig(KubeconfigOptions { name, hub: access }: &KubeconfigOptions) -> anyhow::Result<()> {
    let hub = Hub::connect(access).await?;
    hub.send(Request::get(Path::root("version"))).await?;
    if !is_served(&hub.client).await {
        bail!(ABSENT);
    }
    if let Err(error) = hub.client.call(Request::get(proxy_path(name).join("version"))).await {
        eprintln!("warning: it does not work at present: {error}");
    }
    let file = json!(read_kubeconfig(access.file()).context("cannot load the hub's kubeconfig")?);
    let entry = |list: &str, name: &Value, field: &str| {
        let found = file[list].as_array().into_iter().flatten().find(|entry| entry["name"] == *name);
        found.map(|entry| entry[field].clone()).unwrap_or_default()
    };
    let mut context =
        entry("contexts", &access.context().map_or(file["current-context"].clone(), Value::from), "context");
    let (mut cluster, user) =
        (entry("clusters", &context["cluster"], "cluster"), entry("users", &context["user"], "user"));
    let server =
        cluster["server"].as_str().context("the hub's kubeconfig names no server; name one with --kubeconfig")?;
    cluster["server"] = format!("{}{}", server.trim_end_matches('/'), proxy_path(name)).into();
    (context["cluster"], context["user"]) = (json!(name), json!(name));
    print(&to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": if user.is_null() { json!({}) } else { user }}],
    }))?)
}
