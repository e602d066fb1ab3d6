//! One hub's service account on a member, managed with the user's own access to that member.

use std::{
    marker::PhantomData,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_actors::client::{
    ApiError, CommandClient, Connection, optional,
    request::{Path, Request},
    watch::list,
};
use fleetsync_model::{
    identity::{Digest, HubId},
    marks::HUB_LABEL,
    tunnel,
};
use k8s_openapi::{
    Resource,
    api::{
        apps::v1::Deployment,
        core::v1::{Namespace, Secret, ServiceAccount},
        rbac::v1::{ClusterRole, ClusterRoleBinding},
    },
};
use kube::{ResourceExt, config::KubeConfigOptions};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{POLL_INTERVAL, entry, random};
use crate::{
    commands::hub::{FIELD_MANAGER, collection_in},
    hub_access::{read_kubeconfig, without_causes},
};

/// Not the operator's, since a hub may be its own member and be uninstalled.
pub const NAMESPACE: &str = "fleetsync-access";
pub const DEFAULT_ROLE: &str = "cluster-admin";
const TOKEN_TYPE: &str = "kubernetes.io/service-account-token";
const TOKEN_OWNER: &str = "kubernetes.io/service-account.name";
const TIMEOUT: Duration = Duration::from_secs(30);

/// The name of the account, of its first token's Secret and of its binding. The digest keeps `A_b` and `a-b` apart.
pub fn name(hub: &HubId) -> String {
    let plain = hub.as_str().to_lowercase().replace(['_', '.'], "-");
    format!("fleetsync-{plain}-{}", Digest::of(&json!(hub.as_str())).short())
}

/// Of the relay's Deployment, and of the Secret with its token.
pub fn relay_name(hub: &HubId) -> String {
    format!("{}-relay", name(hub))
}

/// The account, with its namespace and its binding.
pub fn manifests(hub: &HubId, role: &str) -> [Value; 3] {
    let (name, labels) = (name(hub), json!({HUB_LABEL: hub.as_str()}));
    let account = json!({"name": name, "namespace": NAMESPACE, "labels": labels});
    [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account, "automountServiceAccountToken": false}),
        json!({
            "apiVersion": ClusterRoleBinding::API_VERSION,
            "kind": ClusterRoleBinding::KIND,
            "metadata": {"name": name, "labels": labels},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        }),
    ]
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
        let unusable = || format!("cannot load the context {context:?}");
        let kubeconfig = read_kubeconfig(file).with_context(unusable)?;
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
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .map_err(without_causes)
            .with_context(unusable)?;
        let client = CommandClient::new(config, TIMEOUT)?;
        let system = client.json::<Namespace>(Request::get(Path::core(None, "namespaces").join("kube-system"))).await;
        let system = system.with_context(|| format!("cannot reach the member through the context {context:?}"))?;
        Ok(Self { client, cluster_id: system.metadata.uid.unwrap_or_default(), endpoint: json!(cluster) })
    }

    /// With the credential that the hub has stored, and whose cluster has been checked.
    pub fn over(connection: Connection) -> Self {
        Self { client: connection.into(), cluster_id: String::new(), endpoint: Value::Null }
    }

    /// The role to grant: the one that the hub has already, or else `asked`, or else `cluster-admin`.
    pub async fn role(&self, hub: &HubId, asked: Option<&str>) -> anyhow::Result<String> {
        let binding = Api::<ClusterRoleBinding>::new(&self.client, None).get(&name(hub)).await?;
        let held = binding.map(|binding| binding.role_ref.name);
        let role = asked.or(held.as_deref()).unwrap_or(DEFAULT_ROLE);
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

    /// For the kinds that `join` installs.
    pub async fn install(&self, manifests: &[Value]) -> anyhow::Result<()> {
        for manifest in manifests {
            let [api_version, kind, name] = ["/apiVersion", "/kind", "/metadata/name"]
                .map(|field| manifest.pointer(field).and_then(Value::as_str).unwrap_or_default());
            let (namespace, plural) = (manifest["metadata"]["namespace"].as_str(), kind.to_lowercase() + "s");
            let request =
                Request::apply_as(FIELD_MANAGER, collection_in(api_version, namespace, &plural)?.join(name), manifest);
            let applied = self.client.patiently(|| self.client.call(request.clone())).await;
            applied.with_context(|| format!("cannot write {kind} {name}"))?;
        }
        Ok(())
    }

    fn secrets(&self) -> Api<'_, Secret> {
        Api::new(&self.client, Some(NAMESPACE))
    }

    /// The Secrets that hold the account's tokens. The newest is last.
    async fn token_secrets(&self, hub: &HubId) -> anyhow::Result<Vec<Secret>> {
        let request = Request::get(self.secrets().collection).with("fieldSelector", format!("type={TOKEN_TYPE}"));
        let listed =
            self.client.patiently(|| list(&self.client, request.clone(), |json| serde_json::from_str::<Secret>(json)));
        let mut secrets = listed.await.context("cannot list the member's tokens")?.0;
        secrets.retain(|secret| secret.annotations().get(TOKEN_OWNER) == Some(&name(hub)));
        secrets.sort_by_key(ResourceExt::creation_timestamp);
        Ok(secrets)
    }

    /// Returns a token of the account's, and makes both if they are missing.
    pub async fn grant(&self, hub: &HubId, role: &str) -> anyhow::Result<String> {
        let is_new = Api::<ServiceAccount>::new(&self.client, Some(NAMESPACE)).get(&name(hub)).await?.is_none();
        self.install(&manifests(hub, role)).await?;
        match self.token_secrets(hub).await?.pop() {
            _ if is_new => self.token_in(hub, &name(hub)).await,
            Some(secret) => self.token_in(hub, &secret.name_any()).await,
            None => self.new_token(hub).await,
        }
    }

    /// A token follows from its account and its Secret's name, so a name that was used before would revive an old one.
    pub async fn new_token(&self, hub: &HubId) -> anyhow::Result<String> {
        self.token_in(hub, &format!("{}-{}", name(hub), random::<4>()?)).await
    }

    async fn token_in(&self, hub: &HubId, secret: &str) -> anyhow::Result<String> {
        let metadata = json!({"labels": {HUB_LABEL: hub.as_str()}, "annotations": {TOKEN_OWNER: name(hub)}});
        let (request, start) = (json!({"metadata": metadata, "type": TOKEN_TYPE}), Instant::now());
        loop {
            if let Some(token) = entry(&self.secrets().apply(secret, request.clone()).await?, "token") {
                return Ok(token.into());
            }
            ensure!(start.elapsed() < TIMEOUT, "the member has issued no token; check its kube-controller-manager");
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub async fn revoke_tokens(&self, hub: &HubId, but: Option<&str>) -> anyhow::Result<()> {
        for secret in self.token_secrets(hub).await?.iter().filter(|it| but.is_none() || entry(it, "token") != but) {
            self.secrets().delete(&secret.name_any()).await?;
        }
        Ok(())
    }

    pub async fn give_relay(&self, hub: &HubId, token: &str) -> anyhow::Result<()> {
        let patch = json!({"stringData": {tunnel::TOKEN: token}});
        let request = Request::merge_patch_as(FIELD_MANAGER, self.secrets().path(&relay_name(hub)), &patch);
        self.client.call(request).await.map(drop).context("cannot write the relay's Secret")
    }

    /// The namespace stays, since other hubs have their accounts there.
    pub async fn revoke(&self, hub: &HubId) -> anyhow::Result<()> {
        Api::<ClusterRoleBinding>::new(&self.client, None).delete(&name(hub)).await?;
        Api::<Deployment>::new(&self.client, Some(NAMESPACE)).delete(&relay_name(hub)).await?;
        self.secrets().delete(&relay_name(hub)).await?;
        self.revoke_tokens(hub, None).await?;
        Api::<ServiceAccount>::new(&self.client, Some(NAMESPACE)).delete(&name(hub)).await
    }
}
