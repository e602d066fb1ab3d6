//! What the tests share: the fleets, the operator's process, relays and manifests.

mod manifests;
mod operator;
mod relay;
mod server;
mod stage;
mod webhook;

use std::{
    fmt::Debug,
    sync::LazyLock,
    time::{Duration, Instant},
};

use fleetsync::sandbox::Programs;
use tokio::runtime::Runtime;

pub use manifests::*;
pub use operator::{Operator, signal, sum};
pub use relay::{Action, Relay};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use stage::Stage;
pub use webhook::Webhook;

pub const FLEETSYNC: &str = env!("CARGO_BIN_EXE_fleetsync");
pub static PROGRAMS: LazyLock<Programs> = LazyLock::new(|| Programs::find_or_install().unwrap());

/// How long a condition may take before its test fails. No test asserts on speed.
const PATIENCE: Duration = Duration::from_secs(90);

/// Runs a test on the runtime that also drives the shared fleet's clients.
pub fn run(test: impl Future<Output = ()>) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(test);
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
        tokio::time::sleep(Duration::from_millis(50)).await;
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

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// A program that `tests/tools` installs.
pub fn tool(name: &str) -> String {
    let mut script = std::process::Command::new(repository_file("tests/tools"));
    let found = script.arg(name).stderr(std::process::Stdio::inherit()).output().unwrap();
    assert!(found.status.success(), "tests/tools could not provide {name}");
    String::from_utf8(found.stdout).unwrap().trim().into()
}

pub fn repository_file(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}
