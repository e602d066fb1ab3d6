//! The supervised actors of fleetsync: one supervisor, one actor per member cluster and one per
//! federated object.
//!
//! This crate has no supported items. The hidden ones serve the `fleetsync` program of the same version.

mod access;
#[doc(hidden)]
pub mod charts;
#[doc(hidden)]
pub mod client;
mod clock;
mod cluster;
mod confirmer;
mod election;
mod kubefed;
mod messages;
mod metrics;
mod object;
mod observer;
mod operator;
#[doc(hidden)]
pub mod platform;
mod restore;
mod revisions;
mod secret_store;
mod sources;
mod supervision;
mod supervisor;
#[doc(hidden)]
pub mod survey;
mod task;
mod tunnel;
mod workers;

#[doc(hidden)]
pub use {
    cluster::{MemberConnections, connect_once},
    metrics::{Metrics, Notify, ReceiverMeters},
    observer::{Absent, Observer},
    operator::{Error, run},
    revisions::Archive,
    sources::{HubResources, Reader, SelectError},
    tunnel::Relay,
};
