//! One hub's service account on a member, managed with the user's own access to that member.

use std::{
    marker::PhantomData,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_actors::client::{
    ApiError, CommandClient, optional,
    request::{Path, Request},
};
use fleetsync_model::{
    identity::{Digest, HubId},
    marks::HUB_LABEL,
};
use k8s_openapi::{
    ByteString, Resource,
    api::{
        core::v1::{Namespace, Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::POLL_INTERVAL;
use crate::commands::hub::FIELD_MANAGER;

/// Not the operator's, since a hub may be its own member and be uninstalled.
pub const NAMESPACE: &str = "fleetsync-access";
const TIMEOUT: Duration = Duration::from_secs(30);

/// The name of the account, of its token's Secret and of its binding. The digest keeps `A_b` and `a-b` apart.
pub fn name(hub: &HubId) -> String {
    let plain = hub.as_str().to_lowercase().replace(['_', '.'], "-");
    format!("fleetsync-{plain}-{}", Digest::of(&json!(hub.as_str())).short())
}

/// The resources of one built-in kind, on the hub or on a member.
pub struct Api<'a, K> {
    client: &'a CommandClient,
    collection: Path,
    kind: PhantomData<K>,
}

impl<'a, K: Resource + DeserializeOwned> Api<'a, K> {
    pub fn new(client: &'a CommandClient, namespace: Option<&str>) -> Self {
        let collection = Path::collection(K::GROUP, K::VERSION, namespace, K::URL_PATH_SEGMENT);
        Self { client, collection, kind: PhantomData }
    }

    fn path(&self, name: &str) -> Path {
        self.collection.clone().join(name)
    }

    pub async fn get(&self, name: &str) -> Result<Option<K>, ApiError> {
        optional(self.client.patiently(|| self.client.json(Request::get(self.path(name)))).await)
    }

    pub async fn apply(&self, name: &str, mut body: Value) -> anyhow::Result<K> {
        (body["apiVersion"], body["kind"]) = (K::API_VERSION.into(), K::KIND.into());
        body["metadata"]["name"] = name.into();
        let apply = || self.client.json(Request::apply_as(FIELD_MANAGER, self.path(name), &body));
        self.client.patiently(apply).await.with_context(|| format!("cannot write {} {name}", K::KIND))
    }

    pub async fn delete(&self, name: &str) -> anyhow::Result<()> {
        let delete = || self.client.call(self.client.delete(self.path(name), &json!({})));
        optional(self.client.patiently(delete).await).map(drop).with_context(|| format!("cannot delete {name}"))
    }
}

pub struct Member {
    client: CommandClient,
    pub cluster_id: String,
    /// The `cluster` of its kubeconfig, with the CA inline.
    pub endpoint: Value,
}

impl Member {
    pub async fn connect(file: Option<&std::path::Path>, context: &str) -> anyhow::Result<Self> {
        // The causes of a parse error quote the file, which holds credentials.
        let unusable = |error: kube::config::KubeconfigError| {
            anyhow!("cannot load the context {context:?}: {}", error.to_string().lines().next().unwrap_or_default())
        };
        let kubeconfig = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)?;
        let named =
            kubeconfig.contexts.iter().find(|named| named.name == context).and_then(|named| named.context.as_ref());
        let cluster =
            kubeconfig.clusters.iter().find(|cluster| named.is_some_and(|named| named.cluster == cluster.name));
        let mut cluster = cluster.and_then(|named| named.cluster.clone()).with_context(|| {
            format!("the kubeconfig has no context {context:?}; `kubectl config get-contexts` lists them")
        })?;
        if let Some(path) =
            cluster.certificate_authority.take().filter(|_| cluster.certificate_authority_data.is_none())
        {
            let pem = std::fs::read(&path).with_context(|| format!("cannot read the member's CA, {path}"))?;
            cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(pem));
        }
        cluster.extensions = None;

        let options = KubeConfigOptions { context: Some(context.into()), ..KubeConfigOptions::default() };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(unusable)?;
        let client = CommandClient::new(config, TIMEOUT)?;
        let system = client.json::<Namespace>(Request::get(Path::core(None, "namespaces").join("kube-system"))).await;
        let system = system.with_context(|| format!("cannot reach the member through the context {context:?}"))?;
        Ok(Self { client, cluster_id: system.metadata.uid.unwrap_or_default(), endpoint: json!(cluster) })
    }

    /// The role to grant: the one that the hub has already, or else `asked`, or else `cluster-admin`.
    pub async fn role(&self, hub: &HubId, asked: Option<&str>) -> anyhow::Result<String> {
        let binding = Api::<ClusterRoleBinding>::new(&self.client, None).get(&name(hub)).await?;
        let held = binding.map(|binding| binding.role_ref.name);
        let role = asked.or(held.as_deref()).unwrap_or("cluster-admin");
        ensure!(
            held.as_ref().is_none_or(|held| held == role),
            "the hub has another role there; to change it, delete the ClusterRoleBinding {} on the member, and run this again",
            name(hub)
        );
        let found = Api::<ClusterRole>::new(&self.client, None).get(role).await?;
        found
            .map(|_| role.into())
            .with_context(|| format!("the member has no ClusterRole {role:?}; check --cluster-role"))
    }

    /// Returns the account's token.
    pub async fn grant(&self, hub: &HubId, role: &str) -> anyhow::Result<String> {
        let (name, metadata) = (name(hub), json!({"labels": {HUB_LABEL: hub.as_str()}}));
        Api::<Namespace>::new(&self.client, None).apply(NAMESPACE, json!({})).await?;
        let account = json!({"metadata": metadata, "automountServiceAccountToken": false});
        Api::<ServiceAccount>::new(&self.client, Some(NAMESPACE)).apply(&name, account).await?;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        });
        Api::<ClusterRoleBinding>::new(&self.client, None).apply(&name, binding).await?;
        let mut request = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
        request["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": name});
        let start = Instant::now();
        loop {
            let secret = Api::<Secret>::new(&self.client, Some(NAMESPACE)).apply(&name, request.clone()).await?;
            if let Some(ByteString(token)) = secret.data.unwrap_or_default().remove("token") {
                return String::from_utf8(token).context("the member's token is not text");
            }
            ensure!(start.elapsed() < TIMEOUT, "the member has issued no token; check its kube-controller-manager");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// The namespace stays, since other hubs have their accounts there.
    pub async fn revoke(&self, hub: &HubId) -> anyhow::Result<()> {
        Api::<ClusterRoleBinding>::new(&self.client, None).delete(&name(hub)).await?;
        Api::<Secret>::new(&self.client, Some(NAMESPACE)).delete(&name(hub)).await?;
        Api::<ServiceAccount>::new(&self.client, Some(NAMESPACE)).delete(&name(hub)).await
    }
}
