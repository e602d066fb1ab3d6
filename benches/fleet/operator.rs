//! The operator as a process, and what the system counts of it.

use std::{
    fmt::Display,
    fs,
    num::NonZeroUsize,
    path::PathBuf,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, ensure};
use axum::http::Request;
use fleetsync::sandbox::{Fleet, free_port};
use rustix::process::{Pid, Signal, kill_process};

use crate::{hub::until, plain::total};

#[derive(clap::Args)]
pub struct Options {
    /// Another build to measure
    #[arg(long, global = true, default_value = env!("CARGO_BIN_EXE_fleetsync"))]
    pub program: PathBuf,
    /// One more line of settings, such as 'members.http2 = false'
    #[arg(long, global = true)]
    set: Vec<String>,
    /// For a quick profile: divides the number of objects on simulated members
    #[arg(long, global = true, default_value = "1")]
    pub divide: NonZeroUsize,
}

/// The rest are the defaults.
const RAISED_LIMITS: &str = "hub.qps = 100000\nhub.burst = 100000\nmembers.qps = 100000\nmembers.burst = 100000";

pub struct Operator {
    child: Child,
    client: kube::Client,
}

/// In seconds. `process` is a process id, or `thread-self`.
pub fn cpu_time(process: impl Display) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks: f64 = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// A figure of the kernel's for a process, such as `VmHWM:`.
pub fn mebibytes(pid: u32, field: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

pub fn signal(pid: u32, signal: Signal) -> anyhow::Result<()> {
    Ok(kill_process(Pid::from_raw(pid.try_into()?).context("no such process")?, signal)?)
}

impl Operator {
    pub fn start(fleet: &Fleet, options: &Options) -> anyhow::Result<Self> {
        Self::start_with(fleet, options, "")
    }

    pub fn start_with(fleet: &Fleet, options: &Options, setting: &str) -> anyhow::Result<Self> {
        let port = free_port()?;
        let (name, file) = (format!("operator-{port}"), fleet.directory().join(format!("operator-{port}.toml")));
        let http = format!("http = {{address = '127.0.0.1:{port}', ui_address = '127.0.0.1:{}'}}", free_port()?);
        fs::write(&file, [RAISED_LIMITS, setting, &http, &options.set.join("\n")].join("\n"))?;
        let mut command = Command::new(options.program.canonicalize()?);
        command.arg("run").arg("--config").arg(file).arg("--kubeconfig").arg(fleet.kubeconfig());
        let mut access = kube::Config::new(format!("http://127.0.0.1:{port}").parse()?);
        // A 503 from /readyz is an answer.
        access.default_retry = false;
        let client = access.try_into()?;
        Ok(Self { child: fleet.spawn_unwatched(&name, command)?, client })
    }

    pub fn cpu_time(&self) -> anyhow::Result<f64> {
        cpu_time(self.child.id())
    }

    pub fn peak_memory(&self) -> anyhow::Result<f64> {
        mebibytes(self.child.id(), "VmHWM:")
    }

    pub fn memory(&self) -> anyhow::Result<f64> {
        mebibytes(self.child.id(), "VmRSS:")
    }

    pub fn open_files(&self) -> anyhow::Result<f64> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count() as f64)
    }

    /// Empty until the operator listens.
    pub async fn metrics(&self) -> anyhow::Result<String> {
        Ok(self.client.request_text(Request::get("/metrics").body(Vec::new())?).await.unwrap_or_default())
    }

    pub async fn is_ready(&self) -> bool {
        let Ok(request) = Request::get("/readyz").body(Vec::new().into()) else { return false };
        self.client.send(request).await.is_ok_and(|answer| answer.status().is_success())
    }

    pub async fn until_ready(&self) -> anyhow::Result<()> {
        until("/readyz", Duration::from_millis(100), async || Ok(self.is_ready().await)).await
    }

    pub async fn until_members_ready(&self, count: usize) -> anyhow::Result<()> {
        let is_so = async || Ok(metric(&self.metrics().await?, "member_ready") == count as f64);
        until("the members", Duration::from_secs(1), is_so).await
    }

    /// Waits until at least this many passes have found nothing amiss, and no more work is waiting.
    pub async fn until_passes(&self, count: usize) -> anyhow::Result<()> {
        let is_so = async || {
            let page = self.metrics().await?;
            let done = total(&page, |line| line.starts_with("fleetsync_dispatches_total") && line.contains("\"done\""));
            Ok(done >= count as f64 && metric(&page, "dispatch_queue_depth") + metric(&page, "mailbox_depth") == 0.0)
        };
        until("the operator's work to end", Duration::from_millis(200), is_so).await
    }

    /// As a rolling update does, so that the Lease is given up.
    pub fn terminate(&self) -> anyhow::Result<()> {
        signal(self.child.id(), Signal::TERM)
    }

    pub fn stop(mut self) -> anyhow::Result<()> {
        self.terminate()?;
        ensure!(self.child.wait()?.success(), "the operator did not stop cleanly");
        Ok(())
    }
}

pub fn metric(page: &str, name: &str) -> f64 {
    let prefix = format!("fleetsync_{name}{{");
    total(page, |line| line.starts_with(&prefix))
}

impl Drop for Operator {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
