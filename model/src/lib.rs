//! The API types and pure decisions of fleetsync. Nothing here does I/O or reads a clock.
//!
//! [`crds`] is the only supported item. The hidden modules serve the `fleetsync` program of the
//! same version.

#[doc(hidden)]
pub mod advice;
#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod brake;
#[doc(hidden)]
pub mod bundle;
#[doc(hidden)]
pub mod capacity;
#[doc(hidden)]
pub mod charts;
#[doc(hidden)]
pub mod collections;
#[doc(hidden)]
pub mod conditions;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod copy;
#[doc(hidden)]
pub mod dependencies;
#[doc(hidden)]
pub mod dialect;
#[doc(hidden)]
pub mod extension;
#[doc(hidden)]
pub mod failure;
#[doc(hidden)]
pub mod fleet;
#[doc(hidden)]
pub mod gateway;
#[doc(hidden)]
pub mod hook;
#[doc(hidden)]
pub mod hub;
#[doc(hidden)]
pub mod identity;
#[doc(hidden)]
pub mod intent;
#[doc(hidden)]
pub mod interned;
#[doc(hidden)]
pub mod kinds;
#[doc(hidden)]
pub mod kubefed;
#[doc(hidden)]
pub mod lease;
#[doc(hidden)]
pub mod mapping;
#[doc(hidden)]
pub mod marks;
#[doc(hidden)]
pub mod member;
#[doc(hidden)]
pub mod milestone;
#[doc(hidden)]
pub mod notice;
#[doc(hidden)]
pub mod object;
#[doc(hidden)]
pub mod observation;
#[doc(hidden)]
pub mod order;
#[doc(hidden)]
pub mod pacing;
#[doc(hidden)]
pub mod packed;
#[doc(hidden)]
pub mod placement;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod profile;
#[doc(hidden)]
pub mod redial;
#[doc(hidden)]
pub mod refusal;
#[doc(hidden)]
pub mod removal;
#[doc(hidden)]
pub mod render;
#[doc(hidden)]
pub mod restore;
#[doc(hidden)]
pub mod rollout;
#[doc(hidden)]
pub mod roster;
#[doc(hidden)]
pub mod schema;
#[doc(hidden)]
pub mod select;
#[doc(hidden)]
pub mod serial;
#[doc(hidden)]
pub mod shard;
#[doc(hidden)]
pub mod staggering;
#[doc(hidden)]
pub mod status;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod tenancy;
#[doc(hidden)]
pub mod tombstone;
#[doc(hidden)]
pub mod trouble;
#[doc(hidden)]
pub mod tunnel;
#[doc(hidden)]
pub mod validation;
#[doc(hidden)]
pub mod value_source;
#[doc(hidden)]
pub mod view;

mod first_intent;
mod last_applied;
mod managed_fields;
mod pointer;
#[cfg(test)]
mod testing;

pub use api::crds;
