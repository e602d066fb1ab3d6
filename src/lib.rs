//! The `fleetsync` program. It is a library only so that the tests and benchmarks can start the
//! same clusters as `fleetsync sandbox`; it has no supported items.

mod cli;
mod commands;
mod confirm;
mod files;
mod gateway;
mod helm;
mod http;
mod hub_access;
mod logging;
mod notifier;
mod open_files;
mod output;
#[doc(hidden)]
pub mod sandbox;
mod settings;
mod signals;
mod tls;
#[doc(hidden)]
pub mod ui;

#[doc(hidden)]
pub use {
    cli::{main, relay_main},
    helm::HelmProgram,
    open_files::raise_file_limit,
};
