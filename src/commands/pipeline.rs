//! `-o json` and `--tolerate-unreachable`, for the commands that a pipeline runs.

use fleetsync_model::gateway::PreviewStatus;
use serde_json::{Value, json};

use super::hub::{NotInstalled, Outage, refusal_code};
use crate::output::print;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Json,
}

#[derive(clap::Args)]
pub struct JsonOutput {
    /// Print one JSON document, whose `cause` a script can switch on
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    format: Option<Format>,
}

impl JsonOutput {
    pub fn is_wanted(&self) -> bool {
        self.format.is_some()
    }

    /// A script gets a document from a command that has failed, too.
    pub fn or_report<T>(&self, outcome: anyhow::Result<T>) -> anyhow::Result<T> {
        outcome.inspect_err(|error| _ = self.is_wanted().then(|| print_json(&describe(error))))
    }
}

#[derive(clap::Args)]
pub struct Tolerance {
    /// Do not fail for up to so many members that are not ready
    #[arg(long = "tolerate-unreachable", value_name = "COUNT", default_value_t = 0)]
    pub unreachable: usize,
}

pub fn print_json(data: &Value) -> anyhow::Result<()> {
    print(&format!("{data:#}\n"))
}

/// The causes are public API.
pub fn describe(error: &anyhow::Error) -> Value {
    let cause = match refusal_code(error) {
        _ if error.is::<Outage>() => "HubUnreachable",
        _ if error.is::<NotInstalled>() => "NotInstalled",
        Some(401 | 403) => "Forbidden",
        _ => "Error",
    };
    json!({"cause": cause, "message": format!("{error:#}")})
}

/// Notes how the work that has filled in `status` has ended.
pub fn conclude(mut status: PreviewStatus, outcome: anyhow::Result<()>) -> PreviewStatus {
    if let Err(error) = outcome {
        (status.error, status.exit_code, status.data) = (Some(format!("{error:#}")), 2, describe(&error));
    }
    status
}
