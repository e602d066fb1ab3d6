//! The operator as a process of its own.

use std::{
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    sync::Mutex,
};

use axum::http::Request;
use fleetsync::sandbox::{Fleet, free_port};
use rustix::process::{Pid, Signal, kill_process};

use super::{FLEETSYNC, HELM, fetch, until};

/// Short enough for faults to be noticed within seconds, and long enough for a busy machine.
/// With no election, a test that kills the operator need not wait for its Lease.
const BRISK: &str = r#"
hub = {qps = 1000, burst = 1000, status_delay = "200ms"}
members = {qps = 1000, burst = 1000, timeout = "5s", first_status_wait = "1ms"}
health = {interval = "500ms", timeout = "3s", failure_threshold = 2}
retry = {min_backoff = "100ms", max_backoff = "2s", rejected = "2s"}
brake = {grace = "200ms", settle = "1ms"}
leader_election = {enabled = false}
log = {level = "debug"}
"#;

pub struct Operator {
    child: Mutex<Child>,
    pub port: u16,
    pub ui_port: u16,
    log: PathBuf,
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

/// Adds up the series of a Prometheus page whose name and labels pass `counts`.
pub fn sum(page: &str, counts: impl Fn(&str) -> bool) -> f64 {
    let series = page.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    series.filter(|(name, _)| counts(name)).map(|(_, value)| value.parse::<f64>().unwrap()).sum()
}

impl Operator {
    /// The test settings, with the keys of `changes` on top.
    pub fn settings(changes: &str) -> toml::Table {
        let mut settings: toml::Table = BRISK.parse().unwrap();
        settings.insert("charts".into(), toml::Table::from_iter([("helm".into(), HELM.clone().into())]).into());
        for (section, keys) in changes.parse::<toml::Table>().unwrap() {
            let section = settings.entry(section).or_insert(toml::Table::new().into());
            section.as_table_mut().unwrap().extend(keys.as_table().unwrap().clone());
        }
        settings
    }

    pub fn start(fleet: &Fleet, kubeconfig: &Path, changes: &str) -> Self {
        Self::start_with(fleet, kubeconfig, Self::settings(changes), &[])
    }

    /// Changes nothing in `settings` but the addresses.
    pub fn start_with(fleet: &Fleet, kubeconfig: &Path, settings: toml::Table, environment: &[(&str, &str)]) -> Self {
        Self::start_on((free_port().unwrap(), free_port().unwrap()), fleet, kubeconfig, settings, environment)
    }

    pub fn start_on(
        (port, ui_port): (u16, u16),
        fleet: &Fleet,
        kubeconfig: &Path,
        mut settings: toml::Table,
        environment: &[(&str, &str)],
    ) -> Self {
        let addresses = format!("http = {{address = '127.0.0.1:{port}', ui_address = '127.0.0.1:{ui_port}'}}");
        settings.extend(addresses.parse::<toml::Table>().unwrap());
        let name = format!("operator-{port}");
        let file = fleet.directory().join(format!("{name}.toml"));
        std::fs::write(&file, settings.to_string()).unwrap();
        let mut command = Command::new(FLEETSYNC);
        command
            .arg("run")
            .arg("--config")
            .arg(file)
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .env("HOSTNAME", &name)
            // A relay's kubeconfig names no CA, so each of its clients would read every CA of the machine.
            .env("SSL_CERT_FILE", fleet.directory().join("ca.crt"))
            .env_remove("SSL_CERT_DIR")
            .envs(environment.iter().copied());
        Self { child: fleet.spawn_unwatched(&name, command).unwrap().into(), port, ui_port, log: fleet.log(&name) }
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        fetch(self.port, Request::get(path), "").await
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ui_port)
    }

    pub async fn until_leading(&self) {
        self.until_metric("leader", |leader| leader == 1.0).await;
    }

    pub async fn until_ready(&self) {
        until("/readyz", async || self.get("/readyz").await, |(code, _)| *code == 200).await;
    }

    /// The sum of the series that start with `fleetsync_` and then `prefix`.
    pub async fn metric(&self, prefix: &str) -> f64 {
        sum(&self.get("/metrics").await.1, |series| series.starts_with(&format!("fleetsync_{prefix}")))
    }

    pub async fn until_metric(&self, prefix: &str, test: impl Fn(f64) -> bool) -> f64 {
        until(prefix, async || self.metric(prefix).await, |&value| test(value)).await
    }

    /// Waits for three probes of a ready member: longer than any delay before a write that is due.
    pub async fn idle_a_while(&self, cluster: &str) {
        let reads = format!(r#"member_requests_total{{cluster="{cluster}",verb="read""#);
        for _ in 0..9 {
            let before = self.metric(&reads).await;
            self.until_metric(&reads, |now| now > before).await;
        }
    }

    pub fn peak_kibibytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.lock().unwrap().id())).unwrap();
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub async fn until_logged(&self, text: &str) {
        until(text, async || self.log().contains(text), |&is_logged| is_logged).await;
    }

    pub fn signal(&self, what: Signal) {
        signal(self.child.lock().unwrap().id(), what);
    }

    pub async fn end(self, how: Signal) -> ExitStatus {
        self.signal(how);
        self.until_exit().await
    }

    pub async fn until_exit(&self) -> ExitStatus {
        until("the operator to exit", async || self.child.lock().unwrap().try_wait().unwrap(), Option::is_some)
            .await
            .unwrap()
    }

    pub fn print_log(&self, about: &str) {
        let log = self.log();
        let lines: Vec<_> = log.lines().filter(|line| line.contains(about) || !line.contains("object")).collect();
        eprintln!("The operator's last lines:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_log("");
        }
        let child = self.child.get_mut().unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}
