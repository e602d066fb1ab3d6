//! Drives the built program against real API servers.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

mod admission;
mod commands;
mod deletion;
mod faults;
mod kinds;
mod lifecycle;
mod members;
mod overrides;
mod ownership;
mod sandbox;
mod status;
mod supervision;
mod support;
