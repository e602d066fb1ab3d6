//! Drives the built program against real API servers.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

mod admission;
mod adoption;
mod brake;
mod chart;
mod commands;
mod controllers;
mod deletion;
mod election;
mod faults;
mod files;
mod gitops;
mod habits;
mod image;
mod kinds;
mod lifecycle;
mod members;
mod modes;
mod monitoring;
mod overrides;
mod ownership;
mod page;
mod preview;
mod recovery;
mod sandbox;
mod status;
mod supervision;
mod support;
