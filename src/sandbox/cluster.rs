//! One cluster of the local fleet, as its administrator sees it.

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_model::{api::API_VERSION, gateway};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
    config::KubeConfigOptions,
    core::{ApiResource, GroupVersion},
};
use serde_json::{Value, json};

use super::pki::Admin;

const OPERATOR_NAMESPACE: &str = "fleetsync-system";

pub struct Cluster {
    pub name: String,
    pub port: u16,
    /// The process id of its API server.
    pub pid: u32,
    pub client: Client,
    pub(crate) config: kube::Config,
    pub admin: Admin,
}

/// A kubeconfig with one context for each name and port. The first is the current one.
pub(super) fn kubeconfig<'a>(admin: &Admin, clusters: impl IntoIterator<Item = (&'a str, u16)>) -> Value {
    let ca = BASE64_STANDARD.encode(&admin.ca);
    let entries = |(name, port)| {
        let cluster = json!({"name": name, "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": ca}});
        (cluster, json!({"name": name, "context": {"cluster": name, "user": "admin"}}))
    };
    let (clusters, contexts): (Vec<_>, Vec<_>) = clusters.into_iter().map(entries).unzip();
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": contexts.first().map(|context| &context["name"]),
        "clusters": clusters,
        "contexts": contexts,
        "users": [{"name": "admin", "user": {"token": admin.token}}],
    })
}

impl Cluster {
    pub(super) async fn new(name: &str, port: u16, pid: u32, admin: Admin) -> anyhow::Result<Self> {
        let kubeconfig = serde_json::from_value(kubeconfig(&admin, [(name, port)]))?;
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.proxy_url = None;
        Ok(Self { name: name.into(), port, pid, client: config.clone().try_into()?, config, admin })
    }

    pub fn kubeconfig(&self) -> Value {
        kubeconfig(&self.admin, [(self.name.as_str(), self.port)])
    }

    pub async fn get_text(&self, path: &str) -> anyhow::Result<String> {
        Ok(self.client.request_text(axum::http::Request::get(path).body(Vec::new())?).await?)
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.get_text(path).await?)?)
    }

    /// For kinds whose plural follows from their name.
    pub fn api_for(&self, manifest: &Value) -> anyhow::Result<Api<DynamicObject>> {
        let text = |field: &str| manifest[field].as_str().with_context(|| format!("a manifest has no {field}"));
        let kind = ApiResource::from_gvk(&text("apiVersion")?.parse::<GroupVersion>()?.with_kind(text("kind")?));
        Ok(match manifest["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind),
            None => Api::all_with(self.client.clone(), &kind),
        })
    }

    pub async fn apply(&self, manifest: &Value) -> anyhow::Result<Value> {
        let name = manifest["metadata"]["name"].as_str().context("a manifest has no name")?;
        Ok(json!(
            self.api_for(manifest)?
                .patch(name, &PatchParams::apply("sandbox").force(), &Patch::Apply(manifest))
                .await?
        ))
    }

    /// On a hub: has its API server pass the gateway's API on to a port on loopback.
    pub async fn route_gateway_to(&self, port: u16) -> anyhow::Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OPERATOR_NAMESPACE}})).await?;
        let mut service = json!({"name": "fleetsync-gateway", "namespace": OPERATOR_NAMESPACE});
        let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
        self.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": spec})).await?;
        service["port"] = port.into();
        let spec = json!({"group": gateway::GROUP, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10, "service": service});
        let metadata = json!({"name": gateway::API_SERVICE});
        self.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec})).await?;
        Ok(())
    }

    pub async fn serves_gateway(&self) -> bool {
        self.get(&format!("/apis/{}", gateway::API_VERSION)).await.is_ok()
    }

    /// On a member: lets the hub's administrators do anything through the gateway.
    pub async fn admit_hub_administrators(&self) -> anyhow::Result<()> {
        let group = "rbac.authorization.k8s.io";
        self.apply(&json!({
            "apiVersion": format!("{group}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "fleetsync-hub-administrators"},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"apiGroup": group, "kind": "Group", "name": "fleetsync:system:masters"}],
        }))
        .await
        .map(drop)
    }

    /// On a hub: stores `kubeconfig`, and makes a `MemberCluster` of it with `member`'s metadata and spec.
    pub async fn register(&self, mut member: Value, kubeconfig: &Value) -> anyhow::Result<Value> {
        member["spec"]["kubeconfigSecretRef"] = json!({"name": member["metadata"]["name"]});
        self.add_member(member, json!({"kubeconfig": kubeconfig.to_string()})).await
    }

    /// The same for a member whose relay has `token`.
    pub async fn register_tunnel(&self, mut member: Value, token: &str) -> anyhow::Result<Value> {
        member["spec"]["tunnel"] = json!({"tokenSecretRef": {"name": member["metadata"]["name"]}});
        self.add_member(member, json!({"token": token})).await
    }

    async fn add_member(&self, mut member: Value, secret: Value) -> anyhow::Result<Value> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": OPERATOR_NAMESPACE}})).await?;
        let metadata = json!({"name": member["metadata"]["name"], "namespace": OPERATOR_NAMESPACE});
        self.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": secret})).await?;
        (member["apiVersion"], member["kind"]) = (API_VERSION.into(), "MemberCluster".into());
        self.apply(&member).await
    }
}
