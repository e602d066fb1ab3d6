//! What runs on a member that has a tunnel: the relay, and its token.

use std::collections::BTreeMap;

use fleetsync_actors::client::request::{Path, Request};
use fleetsync_model::{
    identity::{Digest, HubId},
    marks::HUB_LABEL,
    tunnel::TOKEN,
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};

use super::{
    account::{self, NAMESPACE},
    entry,
};
use crate::commands::{
    hub::Hub,
    relay::{hub_url, read_ca},
};

const MOUNT: &str = "/etc/fleetsync-relay";
const CA: &str = "ca.crt";
/// It is kept in Secrets, since its address may have a password in it.
const PROXY: &str = "https-proxy";
const IMAGE: &str = "relay-image";

pub type Settings = BTreeMap<&'static str, ByteString>;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// For a member that the hub cannot dial: install a relay there, which dials the hub at this address
    #[arg(long, value_name = "wss://HOST", value_parser = hub_url, conflicts_with = "server")]
    pub tunnel: Option<String>,
    /// The CA of the hub's certificate at that address [default: the public ones]
    #[arg(long, value_name = "FILE", requires = "tunnel")]
    hub_ca: Option<String>,
    /// The relay's image [default: the operator's]
    #[arg(long, value_name = "IMAGE", requires = "tunnel")]
    relay_image: Option<String>,
    /// The proxy through which the member reaches the hub
    #[arg(long, value_name = "URL", requires = "tunnel")]
    https_proxy: Option<String>,
}

async fn operators_image(hub: &Hub) -> Option<String> {
    let leader = hub.leader().await.ok()??;
    let pod = Request::get(Path::core(Some(&leader.namespace), "pods").join(&leader.pod));
    let pod: Value = hub.client.json(pod).await.ok()?;
    let container = pod["spec"]["containers"].as_array()?.iter().find(|container| container["name"] == "fleetsync")?;
    container["image"].as_str().map(Into::into)
}

impl Options {
    /// What the hub's Secret holds. A flag that is left out keeps its `earlier` value, and an empty one drops it.
    pub fn settings(&self, token: &str, earlier: Option<&Secret>) -> anyhow::Result<Settings> {
        let ca = self
            .hub_ca
            .as_ref()
            .map(|file| if file.is_empty() { Ok(String::new()) } else { read_ca(file.as_ref()).map(|(pem, _)| pem) });
        let given = [
            (TOKEN, Some(token.into())),
            (CA, ca.transpose()?),
            (PROXY, self.https_proxy.clone()),
            (IMAGE, self.relay_image.clone()),
        ];
        let kept = given
            .into_iter()
            .filter_map(|(key, text)| Some((key, text.or_else(|| entry(earlier?, key).map(Into::into))?)));
        Ok(kept.filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key, ByteString(text.into()))).collect())
    }

    /// The relay's Secret and its Deployment.
    pub async fn manifests(&self, hub: &Hub, id: &HubId, member: &str, mut data: Settings) -> [Value; 2] {
        let image = match data.remove(IMAGE) {
            Some(ByteString(image)) => String::from_utf8_lossy(&image).into(),
            None => operators_image(hub).await.unwrap_or_else(|| {
                let usual = concat!("fleetsync:", env!("CARGO_PKG_VERSION"));
                eprintln!("warning: the operator's image is not known, so the relay's is {usual}; to change that, give --relay-image");
                usual.into()
            }),
        };
        let (name, url) = (account::relay_name(id), self.tunnel.as_deref().unwrap_or_default());
        let mut args = vec![
            "relay".into(),
            format!("--hub={url}"),
            format!("--member={member}"),
            format!("--token-file={MOUNT}/{TOKEN}"),
        ];
        args.extend(data.get(CA).map(|_| format!("--hub-ca={MOUNT}/{CA}")));
        let proxy = json!({"name": "HTTPS_PROXY", "valueFrom": {"secretKeyRef": {"name": name, "key": PROXY}}});
        let labels = json!({"app.kubernetes.io/name": "fleetsync-relay", "app.kubernetes.io/instance": id.as_str()});
        let container = json!({
            "name": "relay",
            "image": image,
            "command": ["fleetsync-relay"],
            "args": args,
            "env": Vec::from_iter(data.get(PROXY).map(|_| proxy)),
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "256Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "tunnel", "mountPath": MOUNT, "readOnly": true}],
        });
        let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": labels}});
        let pod = json!({
            "serviceAccountName": account::name(id),
            "automountServiceAccountToken": true,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": [{"name": "tunnel", "secret": {"secretName": name}}],
            "topologySpreadConstraints": [spread],
        });
        let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": {HUB_LABEL: id.as_str()}});
        // A relay reads its CA and its proxy only when it starts.
        let settings = Digest::of(&json!([data.get(CA), data.get(PROXY)])).short();
        let template =
            json!({"metadata": {"labels": labels, "annotations": {"checksum/settings": settings}}, "spec": pod});
        let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template});
        [
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}),
        ]
    }
}
