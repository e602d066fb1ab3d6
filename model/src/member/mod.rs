//! The decisions of one member's actor: its health, which object it works on next, and what each copy calls for.

mod cache;
mod copies;
mod decide;
mod error;
mod health;
mod hook_steps;
#[cfg(test)]
mod hook_tests;
mod hooks;
mod jobs;
mod memory;
mod outcome;
mod pending_creates;
mod queue;
mod registration;
mod slots;
#[cfg(test)]
mod tests;
mod waves;
mod work;

pub use cache::{Cache, Lookup};
pub use copies::Copies;
pub use decide::{Action, Live, Recourse, Wanted};
pub use error::{ReconcileError, Reconciled, abandons};
pub use health::{Health, HealthEffect, Probe, Route};
pub use hook_steps::{AfterApply, BeforeApply, BeforeRemoval, Fate, Removable};
pub use hooks::{Release, ReleaseProgress};
pub use memory::{Attempt, Memory};
pub use outcome::Outcome;
pub use pending_creates::LateCreates;
pub use queue::Lane;
pub use registration::{Registration, registration};
pub use slots::Slot;
pub use waves::removal_waves;
pub use work::{Answer, Assignment, Capacity, Next, Work, awaits_definition};
