//! Drives the built program against real API servers.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

mod admission;
mod adoption;
mod brake;
mod commands;
mod controllers;
mod deletion;
mod faults;
mod files;
mod kinds;
mod lifecycle;
mod members;
mod modes;
mod overrides;
mod ownership;
mod preview;
mod recovery;
mod sandbox;
mod status;
mod supervision;
mod support;
