//! Logs to standard error, as text or as one JSON object per line.

use std::io::{IsTerminal, stderr};

use fleetsync_model::config::{Log, LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub fn start(settings: &Log) {
    let level = match settings.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let lines = fmt::layer().with_writer(stderr).with_target(false);
    let lines = match settings.format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    // Libraries stay silent: their messages may quote a Secret, and we report their errors ourselves.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("fleetsync", level)).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a bug in fleetsync; please report it")));
}
