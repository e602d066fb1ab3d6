//! The supervised actors of fleetsync: one supervisor, one actor per member cluster and one per
//! federated object.
//!
//! This crate has no supported items. The hidden ones serve the `fleetsync` program of the same version.

mod access;
mod census;
mod client;
mod cluster;
mod election;
mod hub;
mod kubefed;
mod library;
mod messages;
mod metrics;
mod object;
mod observer;
mod operator;
mod profiles;
mod revisions;
mod supervision;
mod supervisor;
mod task;

#[doc(hidden)]
pub use {
    client::command_client,
    cluster::{Change, Inspector, MemberView},
    metrics::Metrics,
    observer::{Absent, Observer},
    operator::{Error, run},
};
