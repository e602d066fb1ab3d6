//! What the tests share: the fleets, the operator's process, relays and manifests.

mod browser;
mod fronts;
mod manifests;
mod operator;
mod relay;
mod server;
mod stage;
mod tunnel;
mod webhook;

use std::{
    fmt::Debug,
    ops::RangeInclusive,
    os::unix::process::CommandExt,
    process::Stdio,
    sync::LazyLock,
    time::{Duration, Instant},
};

use fleetsync::sandbox::Programs;
use tokio::runtime::Runtime;

pub use browser::Browser;
pub use fronts::{Front, Proxy, Tls};
pub use manifests::*;
pub use operator::{Operator, signal, sum};
pub use relay::{Action, Forward, Relay, Seen, expired_watch};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use server::Server;
pub use stage::Stage;
pub use tunnel::{Balancer, RelayProcess, TunnelListener};
pub use webhook::Webhook;

pub const FLEETSYNC: &str = env!("CARGO_BIN_EXE_fleetsync");
pub static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| Programs::find_or_install().unwrap());

pub static HELM: LazyLock<String> = LazyLock::new(|| Programs::find_or_install_helm().unwrap().display().to_string());

/// How long a condition may take before its test fails. No test asserts on speed.
const PATIENCE: Duration = Duration::from_secs(90);

/// Runs a test on the runtime that also drives the shared fleet's clients.
pub fn run(test: impl Future<Output = ()>) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(test);
}

/// The seeds of a generated test: `usual`, unless `FLEETSYNC_SEEDS` gives one, or a range such as 1-200.
pub fn seeds(usual: RangeInclusive<u64>) -> RangeInclusive<u64> {
    let Ok(given) = std::env::var("FLEETSYNC_SEEDS") else { return usual };
    let (first, last) = given.split_once('-').unwrap_or((&given, &given));
    first.parse().unwrap()..=last.parse().unwrap()
}

/// Waits until what `read` gives passes `test`, and returns it.
pub async fn until<T: Debug>(what: &str, read: impl AsyncFn() -> T, test: impl Fn(&T) -> bool) -> T {
    let start = Instant::now();
    loop {
        let value = read().await;
        if test(&value) {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}; last saw {value:?}");
        // A long wait should not keep the servers busy.
        tokio::time::sleep((start.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_millis(250))).await;
    }
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub async fn output(command: &mut tokio::process::Command) -> Output {
    let output = command.kill_on_drop(true).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output {
        success: output.status.success(),
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// Sends a request to a port on loopback. Gives the status code, or 0 if nothing answers, and the body.
pub async fn fetch(port: u16, request: axum::http::request::Builder, body: &str) -> (u16, String) {
    let mut config = kube::Config::new(format!("http://127.0.0.1:{port}").parse().unwrap());
    // With no list of its own, each client would read every CA of the machine.
    (config.default_retry, config.root_cert) = (false, Some(Vec::new()));
    let request = request.body(body.as_bytes().to_vec().into()).unwrap();
    let Ok(response) = kube::Client::try_from(config).unwrap().send(request).await else { return (0, String::new()) };
    (response.status().as_u16(), String::from_utf8(response.into_body().collect_bytes().await.unwrap().into()).unwrap())
}

/// `Null` unless the answer is JSON.
pub async fn fetch_json(port: u16, path: &str) -> Value {
    serde_json::from_str(&fetch(port, axum::http::Request::get(path), "").await.1).unwrap_or_default()
}

/// A program that runs in a process group of its own, which is killed on drop.
pub struct Group(std::process::Child);

impl Group {
    pub fn spawn(command: &mut std::process::Command) -> Self {
        Self(command.process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        rustix::process::kill_process_group(rustix::process::Pid::from_child(&self.0), Signal::KILL).unwrap();
        self.0.wait().unwrap();
    }
}

impl Output {
    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "{self:?}");
        self.stdout
    }

    /// The standard error of a command that must fail.
    #[track_caller]
    pub fn refused(self) -> String {
        assert!(!self.success, "{self:?}");
        self.stderr
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// A program that `tests/tools` installs.
pub fn tool(name: &str) -> String {
    let mut script = std::process::Command::new(repository_file("tests/tools"));
    let found = script.arg(name).stderr(Stdio::inherit()).output().unwrap();
    assert!(found.status.success(), "tests/tools could not provide {name}");
    String::from_utf8(found.stdout).unwrap().trim().into()
}

pub fn repository_file(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}
