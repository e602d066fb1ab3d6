//! Runs Helm within limits of time, memory and output.

use std::{fs, io, process::Stdio, time::Duration};

use anyhow::{Context, bail};
use fleetsync_model::{config, render::MAX_RELEASE_MEBIBYTES};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::sleep,
};

const MAX_MESSAGE_BYTES: u64 = 64 << 10;
/// A process can take some tens of MiB in this time.
const MEMORY_CHECKS: Duration = Duration::from_millis(10);

/// An error in words that a chart can influence.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ChartMessage(pub String);

/// An error is a [`ChartMessage`], or names the limit.
pub async fn within_limits(helm: &mut Command, settings: &config::Charts) -> anyhow::Result<()> {
    // Helm renders nothing until it has read these last values, which gives time to set its limits.
    helm.arg("--values=-").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true);
    let spawned = helm.spawn();
    let mut child =
        spawned.with_context(|| format!("cannot run {}: install Helm, or set charts.helm", settings.helm))?;
    let (pid, memory) = (child.id().unwrap_or_default(), settings.memory_mebibytes);
    let finished = async {
        limit_files(pid)?;
        if let Some(mut input) = child.stdin.take() {
            // One that has failed already says why below.
            _ = input.write_all(b"{}").await;
        }
        let (mut errors, mut message) = (child.stderr.take().context("Helm's errors cannot be read")?, Vec::new());
        (&mut errors).take(MAX_MESSAGE_BYTES).read_to_end(&mut message).await?;
        tokio::io::copy(&mut errors, &mut tokio::io::sink()).await?;
        anyhow::Ok((child.wait().await?, String::from_utf8_lossy(&message).into_owned()))
    };
    let timeout = settings.timeout.0;
    let (status, message) = tokio::select! {
        ended = finished => ended?,
        () = sleep(timeout) => bail!("Helm took longer than {timeout:?}, which is charts.timeout"),
        () = until_larger(pid, memory.get().into()) => bail!("Helm needs more than {memory} MiB, which is charts.memory_mebibytes"),
    };
    // Warnings come before the error, and a hint at a flag after it.
    let error = message.split_once("Error: ").map_or(&*message, |(_, error)| error);
    let error = error.split("Use --debug flag").next().unwrap_or_default().trim();
    match () {
        () if status.success() => Ok(()),
        () if error.ends_with("file too large") => bail!(too_large()),
        () if error.is_empty() => bail!("Helm ended with {status}"),
        () => bail!(ChartMessage(error.into())),
    }
}

pub fn too_large() -> String {
    format!("it renders to more than {MAX_RELEASE_MEBIBYTES} MiB, the limit")
}

/// The kernel's own limits do not suit Go: it reserves far more addresses than it uses, and fills them past `RLIMIT_DATA`.
async fn until_larger(pid: u32, mebibytes: u64) {
    let resident = || {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim_end_matches("kB").trim().parse::<u64>().ok()
    };
    while resident().is_none_or(|kibibytes| kibibytes >> 10 <= mebibytes) {
        sleep(MEMORY_CHECKS).await;
    }
}

#[cfg(target_os = "linux")]
fn limit_files(pid: u32) -> io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let (pid, bytes) = (pid.try_into().ok().and_then(Pid::from_raw), Some((MAX_RELEASE_MEBIBYTES as u64) << 20));
    prlimit(Some(pid.ok_or(io::ErrorKind::NotFound)?), Resource::Fsize, Rlimit { current: bytes, maximum: bytes })?;
    Ok(())
}

/// The operator runs on Linux. Elsewhere there are only a user's own commands.
#[cfg(not(target_os = "linux"))]
fn limit_files(_: u32) -> io::Result<()> {
    Ok(())
}
