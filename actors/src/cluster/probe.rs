//! Asks a member how it is, and who it is.

use fleetsync_model::{
    config::Config,
    failure::MemberReason,
    hub::{MemberRecord, Metadata},
    member::Probe,
    status::check_identity,
};
use k8s_openapi::apimachinery::pkg::version::Info;

use crate::{
    access::{Access, Denied, connect},
    client::{
        ApiError, Connection,
        hub::Hub,
        request::{Path, Request},
    },
};

/// Probes the member, if there is a way to it.
pub async fn reach(
    settings: &Config,
    record: &MemberRecord,
    access: impl Future<Output = Result<Access, Denied>>,
) -> (Probe, Option<Access>) {
    match access.await {
        Ok(access) => (probe(settings, record, &access.connection).await, Some(access)),
        Err(Denied::Invalid(message)) if record.spec.is_err() => {
            (Probe::Failed(MemberReason::InvalidSpec, message), None)
        }
        Err(Denied::Invalid(message)) => (Probe::Failed(MemberReason::CredentialsInvalid, message), None),
        Err(Denied::NoTunnel(message)) => (Probe::Failed(MemberReason::Unreachable, message), None),
        Err(Denied::Unknown(error)) => (Probe::Inconclusive(error.to_string()), None),
    }
}

/// For a command: the member's client, with its stored credential, once a probe has shown it to be that member.
pub async fn connect_once(hub: &Hub, settings: &Config, record: &MemberRecord) -> Result<Connection, String> {
    match reach(settings, record, connect((hub, settings, None), record, None, false, Default::default())).await {
        (Probe::Failed(_, message), _) => Err(message),
        (Probe::Inconclusive(error), _) => Err(format!("cannot read its credential: {error}")),
        (Probe::Busy(error, _), _) => Err(format!("it is busy; try again: {error}")),
        (Probe::Passed { cluster_id, .. }, access) => {
            cluster_id.map_or(Ok(()), |found| check_identity(record, None, &found))?;
            Ok(access.ok_or("it has no client")?.connection)
        }
    }
}

fn busy(error: &ApiError) -> Probe {
    Probe::Busy(error.to_string(), error.retry_after().unwrap_or_default())
}

/// A member that has been connected with no identity joined before identities were checked, and need not show one.
fn may_stay_unpinned(record: &MemberRecord) -> bool {
    let is_written = record.spec.as_ref().is_ok_and(|spec| spec.cluster_id.is_some());
    record.status.kubernetes_version.is_some() && record.status.cluster_id.is_none() && !is_written
}

/// A namespaced control plane's credential could not show the cluster's identity, and there is no place to pin it.
async fn without_identity(
    health: Result<String, ApiError>,
    version: impl Future<Output = Result<String, ApiError>>,
) -> Probe {
    let passed = async {
        if !health?.eq_ignore_ascii_case("ok") {
            return Ok(Probe::Failed(MemberReason::Unhealthy, "/healthz responded without ok".into()));
        }
        Ok(Probe::Passed { version: serde_json::from_str::<Info>(&version.await?)?.git_version, cluster_id: None })
    };
    passed.await.unwrap_or_else(|error: ApiError| match error.code() {
        Some(429) => busy(&error),
        _ => Probe::Failed(MemberReason::Unreachable, error.to_string()),
    })
}

async fn probe(settings: &Config, record: &MemberRecord, connection: &Connection) -> Probe {
    let get = |path| connection.call_now(Request::get(path), settings.health.timeout.0);
    if record.endpoint.is_some() {
        return without_identity(get(Path::root("healthz")).await, get(Path::root("version"))).await;
    }
    let passed = async {
        get(Path::root("readyz")).await?;
        let system = Path::core(None, "namespaces").join("kube-system");
        let (version, system) = futures::future::join(get(Path::root("version")), get(system)).await;
        let version = serde_json::from_str::<Info>(&version?)?.git_version;
        // Anyone may read the other two, so this is also what proves the credential.
        let cluster_id = match system {
            Err(error) if error.code() == Some(403) && may_stay_unpinned(record) => None,
            text => {
                let is_uid = |uid: &String| fleetsync_model::identity::is_dns_label(uid);
                Some(Some(Metadata::decode(&text?)?.uid).filter(is_uid).ok_or(ApiError::Malformed)?)
            }
        };
        Ok(Probe::Passed { version, cluster_id })
    };
    passed.await.unwrap_or_else(|error| match &error {
        _ if error.code() == Some(429) => busy(&error),
        ApiError::Refused(status) if status.code >= 500 => {
            let failing: Vec<_> = status.message.lines().filter(|check| !check.starts_with("[+]")).collect();
            Probe::Failed(MemberReason::Unhealthy, format!("HTTP {}: {}", status.code, failing.join("; ")))
        }
        ApiError::Tls(_) => Probe::Failed(MemberReason::TlsFailed, error.to_string()),
        _ => {
            let reason = match error.code() {
                Some(401) => MemberReason::Unauthorized,
                Some(403) => MemberReason::Forbidden,
                Some(_) => MemberReason::Unhealthy,
                None => MemberReason::Unreachable,
            };
            Probe::Failed(reason, error.to_string())
        }
    })
}
