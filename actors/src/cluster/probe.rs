//! Builds a member's client from its Secret, and asks the member how it is.

use std::rc::Rc;

use fleetsync_model::{config::Config, fleet::MemberReason, object::MemberRecord};
use k8s_openapi::apimachinery::pkg::version::Info;

use super::credentials;
use crate::{
    client::{
        ApiError, Connection, Limits,
        request::{Path, Request},
    },
    hub::Hub,
    metrics::RequestMeters,
};

/// A client, and the kubeconfig that it was built from.
#[derive(Clone)]
pub struct Access {
    pub kubeconfig: Rc<[u8]>,
    pub connection: Connection,
}

pub enum Probe {
    Passed {
        version: String,
    },
    Failed(MemberReason, String),
    /// The hub would not give us the Secret, which says nothing about the member.
    Inconclusive(ApiError),
}

/// Keeps `current` if the Secret has not changed.
pub async fn connect(
    hub: &Hub,
    settings: &Config,
    record: &MemberRecord,
    current: Option<Access>,
    meters: RequestMeters,
) -> Result<Access, Probe> {
    let spec =
        record.spec.as_ref().map_err(|failure| Probe::Failed(MemberReason::InvalidSpec, failure.message.clone()))?;
    let secret = &spec.kubeconfig_secret_ref;
    let namespace = secret.namespace.as_ref().unwrap_or(&settings.hub.namespace.0);
    let key = secret.key.as_deref().unwrap_or("kubeconfig");
    let invalid = |problem: &str| {
        Probe::Failed(
            MemberReason::CredentialsInvalid,
            format!("Secret {namespace}/{}, key {key}: {problem}", secret.name),
        )
    };
    let kubeconfig = match hub.secret_value(namespace, &secret.name, key).await {
        Ok(value) => {
            value.ok_or_else(|| invalid("the Secret has no such key: add it, or set spec.kubeconfigSecretRef.key"))?
        }
        Err(error) if error.code() == Some(404) => return Err(invalid("the Secret does not exist: create it")),
        Err(error) if error.code() == Some(403) => {
            return Err(invalid("the operator may not read the Secret: grant it `get`"));
        }
        Err(error) => return current.ok_or(Probe::Inconclusive(error)),
    };
    if let Some(current) = current.filter(|current| *current.kubeconfig == kubeconfig) {
        return Ok(current);
    }
    let config = credentials::client_config(&kubeconfig).await.map_err(|problem| invalid(&problem))?;
    let members = &settings.members;
    let limits = Limits {
        qps: members.qps,
        burst: members.burst,
        concurrency: members.concurrency,
        timeout: members.timeout.0,
        watch_timeout: members.watch_timeout.0,
    };
    let connection = Connection::new(config, limits, meters, hub.connection.fence().clone())
        .map_err(|_| invalid("its CA, client certificate, token or proxy-url is not usable"))?;
    Ok(Access { kubeconfig: kubeconfig.into(), connection })
}

pub async fn probe(settings: &Config, connection: &Connection) -> Probe {
    let get = |path| connection.call_now(Request::get(Path::root(path)), settings.health.timeout.0);
    let version = async {
        get("readyz").await?;
        Ok::<_, ApiError>(serde_json::from_str::<Info>(&get("version").await?)?.git_version)
    };
    match version.await {
        Ok(version) => Probe::Passed { version },
        Err(ApiError::Refused(status)) if status.code >= 500 => {
            let failing: Vec<_> = status.message.lines().filter(|check| !check.starts_with("[+]")).collect();
            Probe::Failed(MemberReason::Unhealthy, format!("HTTP {}: {}", status.code, failing.join("; ")))
        }
        Err(error) => {
            let reason = match error.code() {
                Some(401) => MemberReason::Unauthorized,
                Some(403) => MemberReason::Forbidden,
                Some(_) => MemberReason::Unhealthy,
                None => MemberReason::Unreachable,
            };
            Probe::Failed(reason, error.to_string())
        }
    }
}
