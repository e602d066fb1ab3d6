//! One hub's service account on a member, managed with the user's own access to that member.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_model::{
    identity::{Digest, HubId},
    marks::HUB_LABEL,
};
use k8s_openapi::{
    ByteString,
    api::{
        core::v1::{Namespace, Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::POLL_INTERVAL;

/// Not the operator's, since a hub may be its own member and be uninstalled.
pub const NAMESPACE: &str = "fleetsync-access";
const TIMEOUT: Duration = Duration::from_secs(30);

/// The name of the account, of its token's Secret and of its binding. The digest keeps `A_b` and `a-b` apart.
pub fn name(hub: &HubId) -> String {
    let plain = hub.as_str().to_lowercase().replace(['_', '.'], "-");
    format!("fleetsync-{plain}-{}", Digest::of(&json!(hub.as_str())).short())
}

pub async fn apply<K>(api: &Api<K>, name: &str, mut body: Value) -> anyhow::Result<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    (body["apiVersion"], body["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
    body["metadata"]["name"] = name.into();
    let applied = api.patch(name, &PatchParams::apply("fleetsync-cli").force(), &Patch::Apply(body)).await;
    applied.map_err(plain).with_context(|| format!("cannot write {} {name}", K::kind(&())))
}

pub async fn delete<K: Clone + DeserializeOwned + std::fmt::Debug>(api: &Api<K>, name: &str) -> anyhow::Result<()> {
    match api.delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted.map(drop).map_err(plain).with_context(|| format!("cannot delete {name}")),
    }
}

pub fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", fleetsync_model::failure::one_line(&status.message, 1024)),
        other => anyhow!("{}", anyhow!(other).root_cause()),
    }
}

pub struct Member {
    client: Client,
    pub cluster_id: String,
    /// The `cluster` of its kubeconfig, with the CA inline.
    pub endpoint: Value,
}

impl Member {
    pub async fn connect(file: Option<&Path>, context: &str) -> anyhow::Result<Self> {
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
        let client = fleetsync_actors::command_client(&config, TIMEOUT)?;
        let system = Api::<Namespace>::all(client.clone()).get("kube-system").await.map_err(plain);
        let system = system.with_context(|| format!("cannot reach the member through the context {context:?}"))?;
        Ok(Self { client, cluster_id: system.metadata.uid.unwrap_or_default(), endpoint: json!(cluster) })
    }

    fn in_namespace<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), NAMESPACE)
    }

    /// The role to grant: the one that the hub has already, or else `asked`, or else `cluster-admin`.
    pub async fn role(&self, hub: &HubId, asked: Option<&str>) -> anyhow::Result<String> {
        let binding = Api::<ClusterRoleBinding>::all(self.client.clone()).get_opt(&name(hub)).await.map_err(plain)?;
        let held = binding.map(|binding| binding.role_ref.name);
        let role = asked.or(held.as_deref()).unwrap_or("cluster-admin");
        ensure!(
            held.as_ref().is_none_or(|held| held == role),
            "the hub has another role there; to change it, delete the ClusterRoleBinding {} on the member, and run this again",
            name(hub)
        );
        let found = Api::<ClusterRole>::all(self.client.clone()).get_metadata_opt(role).await.map_err(plain)?;
        found
            .map(|_| role.into())
            .with_context(|| format!("the member has no ClusterRole {role:?}; check --cluster-role"))
    }

    /// Returns the account's token.
    pub async fn grant(&self, hub: &HubId, role: &str) -> anyhow::Result<String> {
        let (name, metadata) = (name(hub), json!({"labels": {HUB_LABEL: hub.as_str()}}));
        apply(&Api::<Namespace>::all(self.client.clone()), NAMESPACE, json!({})).await?;
        let account = json!({"metadata": metadata, "automountServiceAccountToken": false});
        apply(&self.in_namespace::<ServiceAccount>(), &name, account).await?;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        });
        apply(&Api::<ClusterRoleBinding>::all(self.client.clone()), &name, binding).await?;
        let mut request = json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"});
        request["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": name});
        let start = Instant::now();
        loop {
            let secret = apply(&self.in_namespace::<Secret>(), &name, request.clone()).await?;
            if let Some(ByteString(token)) = secret.data.unwrap_or_default().remove("token") {
                return String::from_utf8(token).context("the member's token is not text");
            }
            ensure!(start.elapsed() < TIMEOUT, "the member has issued no token; check its kube-controller-manager");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// The namespace stays, since other hubs have their accounts there.
    pub async fn revoke(&self, hub: &HubId) -> anyhow::Result<()> {
        delete(&Api::<ClusterRoleBinding>::all(self.client.clone()), &name(hub)).await?;
        delete(&self.in_namespace::<Secret>(), &name(hub)).await?;
        delete(&self.in_namespace::<ServiceAccount>(), &name(hub)).await
    }
}
