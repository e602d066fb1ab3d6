//! Runs the real operator on one thread, in simulated time, against API servers in memory. See `docs/testing.md`.

mod campaign;
mod checker;
mod controllers;
mod faults;
mod helm;
mod history;
mod network;
mod pod;
mod process;
mod run;
pub mod server;
#[cfg(test)]
mod tests;
mod user;
mod world;

pub use campaign::{Campaign, Counterexample};
pub use history::History;
pub use run::run;
