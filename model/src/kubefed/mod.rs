//! KubeFed's kinds as a dialect of the engine: their names, rules and status shapes.

pub mod api;
pub mod cluster;
pub mod convert;
pub mod copy;
mod crds;
mod dialect;
mod differences;
mod hash;
pub mod lock;
pub mod mirror;
mod object;
pub mod overrides;
mod plan;
pub mod replicas;
mod settings;
#[cfg(test)]
mod tests;
mod types;

pub use crds::{crds, default_type_configs, federated_crd, short_name};
pub use differences::differences;
pub use object::{Object, STATE, decode, decode_any, state};
pub use plan::{Limit, PlanInputs, plan};
pub use settings::Settings;
pub use types::{Collection, FederatedType, TypeConfig};

pub use crate::marks::kubefed::MANAGED;

const TYPES_GROUP: &str = "types.kubefed.io";
pub const CORE_GROUP: &str = "core.kubefed.io";
pub const FINALIZER: &str = "kubefed.io/sync-controller";
pub const TYPE_FINALIZER: &str = "core.kubefed.io/federated-type-config";
pub const ORPHAN: &str = "kubefed.io/orphan";
pub const DELETE_OPTION: &str = "kubefed.io/deleteoption";
/// Stands in for `spec.approvals`, which KubeFed's kinds lack. Its ids are separated by commas.
pub const APPROVALS: &str = "fleetsync.dev/approvals";
