//! Drives the built program against real API servers.
#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

mod admission;
mod adoption;
mod brake;
mod chart;
mod commands;
mod controllers;
mod credentials;
mod deletion;
mod election;
mod faults;
mod files;
mod gitops;
mod habits;
mod identity;
mod image;
mod joining;
mod kinds;
mod lifecycle;
mod mapping;
mod members;
mod modes;
mod monitoring;
mod overrides;
mod ownership;
mod page;
mod preview;
mod profiles;
mod recovery;
mod sandbox;
mod status;
mod supervision;
mod support;
mod tenants;
