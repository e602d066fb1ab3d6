//! A member's life: `join`, `label`, `drain` and `leave`.

mod account;
pub mod join;
pub mod leave;
pub mod placing;

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use fleetsync_model::identity::is_dns_label;

use super::{hub::Hub, operator::NO_LEADER};

/// On the Secret that `join` stores, so that `leave` deletes no other.
const JOINED: &str = "fleetsync.dev/joined";
const POLL_INTERVAL: Duration = Duration::from_millis(250);

fn secret_name(member: &str) -> String {
    format!("member-{member}")
}

fn member_name(text: &str) -> Result<String, &'static str> {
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
