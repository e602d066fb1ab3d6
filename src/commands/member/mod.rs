//! A member's life: `join`, `label`, `drain`, `rotate` and `leave`.

mod account;
pub mod join;
pub mod leave;
pub mod placing;
mod relay;
pub mod rotate;

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use fleetsync_model::identity::is_dns_label;
use k8s_openapi::api::core::v1::Secret;

use super::{hub::Hub, operator::NO_LEADER};

/// On the Secret that `join` stores, so that `leave` deletes no other.
const JOINED: &str = "fleetsync.dev/joined";
const POLL_INTERVAL: Duration = Duration::from_millis(250);

fn secret_name(member: &str) -> String {
    format!("member-{member}")
}

/// In hexadecimal.
fn random<const BYTES: usize>() -> anyhow::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

/// One entry of a Secret, if it is text.
fn entry<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

pub fn member_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 240 && text.split('.').all(is_dns_label);
    is_valid.then(|| text.into()).ok_or("a member's name is up to 240 lowercase letters, digits, or inner '-' and '.'")
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

/// Polls until `pending` gives nothing more to wait for.
async fn until_done(
    hub: &Hub,
    timeout: Duration,
    pending: impl AsyncFn() -> anyhow::Result<Option<String>>,
) -> anyhow::Result<()> {
    let start = Instant::now();
    while let Some(obstacle) = pending().await.context("cannot follow the outcome; run this again")? {
        if start.elapsed() >= timeout {
            let hint = if matches!(hub.leader().await, Ok(None)) { format!("; {NO_LEADER}") } else { String::new() };
            bail!("after {}, {obstacle}{hint}", humantime::format_duration(timeout));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Waits until the operator is connected with what `stored` holds. `advice` is for when it cannot connect.
async fn until_connected(
    hub: &Hub,
    name: &str,
    stored: &Secret,
    timeout: Duration,
    advice: &str,
) -> anyhow::Result<()> {
    let obstacle = async || {
        let record = hub.member(name).await?;
        let (ready, is_current) =
            (record.readiness(), record.status.secret_version == stored.metadata.resource_version);
        Ok(match (is_current, ready.is_true()) {
            (true, true) => None,
            (false, true) if record.has_tunnel() => Some("no relay has shown the new token".into()),
            (false, true) => Some("the operator has not tried the new credential".into()),
            (_, false) => Some(format!("the operator has not connected: {}: {}{advice}", ready.reason, ready.message)),
        })
    };
    until_done(hub, timeout, obstacle).await
}
