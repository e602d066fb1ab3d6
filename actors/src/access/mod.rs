//! From a `MemberCluster` to a client: by its Secret, its ClusterProfile or its tunnel, and by a credential provider.

mod kubeconfig;
mod provider;
mod tunnel;

use std::{rc::Rc, sync::Arc, time::Instant};

use fleetsync_model::{
    api::{MemberSpec, ProfileRef, SecretRef},
    config::{self, Config},
    hub::{Endpoint, MemberRecord, Waivers},
    identity::Digest,
    member::Route,
    profile,
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::config::{AuthInfo, Cluster};
use serde_json::{Value, json};

use crate::{
    client::{ApiError, Connection, Limits, Protocol, Unusable, hub::Hub},
    clock,
    metrics::RequestMeters,
    tunnel::Tunnels,
};

#[derive(Clone)]
pub struct Access {
    pub route: Route,
    /// The `cluster` of its kubeconfig, unless it has a tunnel.
    pub endpoint: Option<Rc<Value>>,
    pub connection: Connection,
    /// When a provider's credential runs out.
    expires: Option<Instant>,
}

pub enum Denied {
    Invalid(String),
    NoTunnel(String),
    /// The hub would not answer, which says nothing about the member.
    Unknown(ApiError),
}

/// What the hub says of the way to a member.
struct ConnectionInfo {
    /// Where they come from, to start an error with.
    origin: String,
    version: String,
    cluster: Cluster,
    user: AuthInfo,
    provider: Option<String>,
}

fn not_read(origin: &str, error: ApiError) -> Denied {
    match error.code() {
        Some(404) => Denied::Invalid(format!("{origin}: it does not exist: create it")),
        // The hub's words name the user, who is the operator or whoever runs a command.
        Some(403) => Denied::Invalid(format!("{origin}: this user may not read it: grant it `get`: {error}")),
        _ => Denied::Unknown(error),
    }
}

async fn from_secret(
    hub: &Hub,
    settings: &Config,
    record: &MemberRecord,
    spec: &MemberSpec,
    secret: &SecretRef,
) -> Result<ConnectionInfo, Denied> {
    let namespace = secret.namespace.as_ref().unwrap_or(&settings.hub.namespace.0);
    let origin = format!("Secret {namespace}/{}", secret.name);
    let found = hub.secret(namespace, &secret.name).await.map_err(|error| not_read(&origin, error))?;
    if let Some(endpoint) = &record.endpoint {
        return by_token(origin, found, endpoint);
    }
    let keys = secret.key.as_deref().map_or(vec!["kubeconfig", "value"], |key| vec![key]);
    let data = found.data.unwrap_or_default();
    let (key, ByteString(stored)) = keys.iter().find_map(|&key| data.get_key_value(key)).ok_or_else(|| {
        Denied::Invalid(format!("{origin}: it has no key {}: add it, or set spec.kubeconfigSecretRef.key", keys[0]))
    })?;
    let origin = format!("{origin}, key {key}");
    let (cluster, user) =
        kubeconfig::parse(stored).map_err(|problem| Denied::Invalid(format!("{origin}: {problem}")))?;
    let version = found.metadata.resource_version.unwrap_or_default();
    Ok(ConnectionInfo { origin, version, cluster, user, provider: spec.credential_provider.clone() })
}

fn by_token(origin: String, secret: Secret, endpoint: &Endpoint) -> Result<ConnectionInfo, Denied> {
    let token = secret.data.and_then(|mut data| String::from_utf8(data.remove("token")?.0).ok());
    let token = token.filter(|token| !token.trim().is_empty());
    let token = token.ok_or_else(|| Denied::Invalid(format!("{origin}: it has no key token: add it")))?;
    Ok(ConnectionInfo {
        cluster: serde_json::from_value(endpoint.cluster.clone())
            .map_err(|error| Denied::Invalid(error.to_string()))?,
        version: secret.metadata.resource_version.unwrap_or_default(),
        user: AuthInfo { token: Some(token.trim().into()), ..AuthInfo::default() },
        provider: None,
        origin,
    })
}

async fn from_profile(
    hub: &Hub,
    settings: &Config,
    spec: &MemberSpec,
    named: &ProfileRef,
) -> Result<ConnectionInfo, Denied> {
    let namespace = named.namespace.as_ref().unwrap_or(&settings.hub.namespace.0);
    let origin = format!("ClusterProfile {namespace}/{}", named.name);
    let invalid = |problem: &str| Denied::Invalid(format!("{origin}: {problem}"));
    let profiles =
        hub.profiles(namespace).await.map_err(Denied::Unknown)?.ok_or_else(|| invalid(profile::MISSING_CRD))?;
    let found = profiles.read(&named.name).await.map_err(|error| not_read(&origin, error))?;
    let (provider, cluster) =
        profile::access(&found, spec.credential_provider.as_deref(), settings).map_err(|problem| invalid(&problem))?;
    Ok(ConnectionInfo {
        cluster: serde_json::from_value(cluster.clone())
            .map_err(|_| invalid("its access provider has no valid cluster"))?,
        version: found["metadata"]["resourceVersion"].as_str().unwrap_or_default().into(),
        user: AuthInfo::default(),
        provider: Some(provider.into()),
        origin,
    })
}

/// Reads the way to the member again. It keeps the connection of `current` if that way has not changed.
///
/// `is_refused` says that the member has just refused the credential, so that a provider is asked for a new one.
pub async fn connect(
    (hub, settings, tunnels): (&Hub, &Config, Option<&Arc<Tunnels>>),
    record: &MemberRecord,
    current: Option<Access>,
    is_refused: bool,
    meters: RequestMeters,
) -> Result<Access, Denied> {
    let tunnel = record.spec.as_ref().ok().and_then(|spec| spec.tunnel.as_ref());
    let access = match (tunnel, tunnels) {
        (Some(tunnel), Some(tunnels)) => {
            Box::pin(tunnel::connect((hub, settings, tunnels), (record, &tunnel.token_secret_ref), current, meters))
                .await
        }
        (Some(_), None) => Err(Denied::NoTunnel("the operator does not listen for relays: set tunnel.address".into())),
        (None, _) => dial(hub, settings, record, current, is_refused, meters).await,
    };
    if tunnel.is_none() || matches!(access, Err(Denied::Invalid(_))) {
        tunnels.inspect(|tunnels| tunnels.revoke(&record.metadata.name.as_str().into()));
    }
    access
}

fn limits(settings: &Config, waivers: Waivers) -> Limits {
    let config::Members { qps, burst, concurrency, timeout, watch_timeout, http2, .. } = settings.members;
    let protocol = if http2 { Protocol::Http2 } else { Protocol::Http1 };
    Limits { qps, burst, concurrency, timeout: timeout.0, watch_timeout: watch_timeout.0, waivers, protocol }
}

async fn dial(
    hub: &Hub,
    settings: &Config,
    record: &MemberRecord,
    current: Option<Access>,
    is_refused: bool,
    meters: RequestMeters,
) -> Result<Access, Denied> {
    let spec = record.spec.as_ref().map_err(|failure| Denied::Invalid(failure.message.clone()))?;
    let info = match (&spec.kubeconfig_secret_ref, &spec.cluster_profile_ref) {
        (Some(secret), None) => from_secret(hub, settings, record, spec, secret).await,
        (None, Some(profile)) => from_profile(hub, settings, spec, profile).await,
        _ => Err(Denied::Invalid("give exactly one of spec.kubeconfigSecretRef and spec.clusterProfileRef".into())),
    };
    let ConnectionInfo { origin, version, cluster, mut user, provider } = match (info, &current) {
        (Err(Denied::Unknown(_)), Some(current)) => return Ok(current.clone()),
        (info, _) => info?,
    };
    let invalid = |problem: &str| Denied::Invalid(format!("{origin}: {problem}"));
    let unusable = |error| match error {
        kube::Error::Service(cause) if cause.is::<Unusable>() => invalid(&cause.to_string()),
        // Other errors may quote the kubeconfig.
        _ => invalid("its CA, client certificate, token or proxy-url is not usable"),
    };
    let waivers = record.endpoint.as_ref().map(|endpoint| endpoint.waivers).unwrap_or_default();
    let (endpoint, identity) =
        (json!(cluster), Digest::of(&json!([cluster, provider, waivers.subject_name, waivers.validity_period])));
    let credential = Digest::of(&json!(user));
    let mut route = Route { identity, credential, version, proves_secret: spec.secret().is_some(), renew_at: None };
    let provide = async |name| provide(settings, name, record, &cluster).await;
    let mut expires = None;
    match (current.filter(|current| current.route.identity == identity), &provider) {
        (Some(current), None) => {
            if current.route.credential != credential {
                current.connection.renew(user).map_err(unusable)?;
            }
            return Ok(Access { route, ..current });
        }
        (Some(mut current), Some(name)) => {
            current.route.version = route.version;
            if !is_refused && current.route.renew_at.is_none_or(|due| due > clock::instant()) {
                return Ok(current);
            }
            match provide(name).await {
                Ok(fresh) => {
                    current.connection.renew(fresh.user).map_err(unusable)?;
                    (current.route.renew_at, current.expires) = fresh.lifetime.map(|it| (it.renew_at, it.ends)).unzip();
                }
                Err(problem) if current.expires.is_some_and(|end| end > clock::instant()) => {
                    tracing::warn!(problem, "cannot renew the credential yet; trying again");
                }
                Err(problem) => return Err(Denied::Invalid(problem)),
            }
            return Ok(current);
        }
        (None, Some(name)) => {
            let fresh = provide(name).await.map_err(Denied::Invalid)?;
            (route.renew_at, expires) = fresh.lifetime.map(|it| (it.renew_at, it.ends)).unzip();
            user = fresh.user;
        }
        (None, None) => {}
    }
    let config = kubeconfig::client_config(cluster, user).await.map_err(|problem| invalid(&problem))?;
    let connection =
        Connection::new(config, limits(settings, waivers), meters, hub.connection.fence().clone()).map_err(unusable)?;
    Ok(Access { route, endpoint: Some(endpoint.into()), connection, expires })
}

async fn provide(
    settings: &Config,
    name: &str,
    record: &MemberRecord,
    cluster: &Cluster,
) -> Result<provider::Credential, String> {
    let provider = settings.credential_providers.get(name);
    let provider = provider.ok_or_else(|| format!("the settings have no [credential_providers.{name}]: add it"))?;
    provider::run(provider, &record.facts(), cluster)
        .await
        .map_err(|problem| format!("credential provider {name}: {problem}"))
}
