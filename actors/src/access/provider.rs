//! Runs one of the commands that the operator's settings name, and reads its `ExecCredential`.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_model::{config::CredentialProvider, failure::one_line, fleet::Facts, render::expand_text};
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, Cluster};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    sync::Semaphore,
};

use crate::clock;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// A cloud's command line can take more memory than the operator.
static RUNNING: Semaphore = Semaphore::const_new(4);

pub struct Credential {
    pub user: AuthInfo,
    pub lifetime: Option<Lifetime>,
}

#[derive(Clone, Copy)]
pub struct Lifetime {
    /// Half way, which leaves time for a provider that fails at first.
    pub renew_at: Instant,
    pub ends: Instant,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let mut pipe = pipe.ok_or("its output cannot be read")?.take(MAX_OUTPUT_BYTES + 1);
    pipe.read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
    if pipe.limit() == 0 { Err("it printed more than 1 MiB, the limit".into()) } else { Ok(bytes) }
}

/// No error quotes what the command printed.
pub async fn run(provider: &CredentialProvider, member: &Facts, cluster: &Cluster) -> Result<Credential, String> {
    let mut about = json!(cluster);
    let extension = cluster.extensions.iter().flatten().find(|named| named.name == "client.authentication.k8s.io/exec");
    about.as_object_mut().map(|fields| fields.remove("extensions"));
    extension.inspect(|named| about["config"] = named.extension.clone());
    let info = json!({"apiVersion": provider.api_version, "kind": "ExecCredential", "spec": {"interactive": false, "cluster": about}});

    let mut command = Command::new(&provider.command);
    for argument in &provider.args {
        command.arg(expand_text(argument, member)?);
    }
    for (name, value) in &provider.env {
        command.env(name, expand_text(value, member)?);
    }
    command.env("KUBERNETES_EXEC_INFO", info.to_string()).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());

    let _turn = RUNNING.acquire().await;
    let mut child = command.spawn().map_err(|error| format!("cannot run {}: {error}", provider.command))?;
    let finished = async {
        let (output, complaint) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
        Ok::<_, String>((child.wait().await.map_err(|error| error.to_string())?, output, complaint))
    };
    let (status, output, complaint) = tokio::time::timeout(provider.timeout.0, finished)
        .await
        .map_err(|_| format!("it did not finish within {:?}: raise its timeout", provider.timeout.0))??;
    if !status.success() {
        tracing::debug!(stderr = one_line(&String::from_utf8_lossy(&complaint), 1024), "a credential provider failed");
        return Err(format!("it ended with {status}; the log has its standard error at the debug level"));
    }
    credential(&output, clock::wall())
}

fn credential(output: &[u8], now: Timestamp) -> Result<Credential, String> {
    let ExecCredential { status } = serde_json::from_slice(output).map_err(|_| "it did not print an ExecCredential")?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let encoded = |pem| given(pem).map(|pem| BASE64_STANDARD.encode(pem));
    let user = AuthInfo {
        token: given(status.token).map(Into::into),
        client_certificate_data: encoded(status.client_certificate_data),
        client_key_data: encoded(status.client_key_data).map(Into::into),
        ..AuthInfo::default()
    };
    if user.token.is_none() && (user.client_certificate_data.is_none() || user.client_key_data.is_none()) {
        return Err("it gave neither a token nor a client certificate with its key".into());
    }
    let left = status.expiration_timestamp.map(|end| Duration::try_from(end.duration_since(now))).transpose();
    let left = left.map_err(|_| "its credential has expired already: check the clocks")?;
    let lifetime = left.map(|left| Lifetime { renew_at: clock::instant() + left / 2, ends: clock::instant() + left });
    Ok(Credential { user, lifetime })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_that_is_no_credential_is_refused_and_not_quoted() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        for (output, complaint) in [
            ("hunter2", "did not print"),
            (r#"{"status": {"token": ["hunter2"]}}"#, "did not print"),
            (r#"{"status": {"token": "", "clientKeyData": "hunter2"}}"#, "neither"),
            (r#"{"status": {"token": "hunter2", "expirationTimestamp": "2025-01-01T00:00:00Z"}}"#, "expired"),
        ] {
            let error = credential(output.as_bytes(), now).err().unwrap();
            assert!(error.contains(complaint) && !error.contains("hunter2"), "{error}");
        }
        let distant = br#"{"status": {"token": "t", "expirationTimestamp": "9999-01-01T00:00:00Z"}}"#;
        assert!(credential(distant, now).is_ok());
    }
}
