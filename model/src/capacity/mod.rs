//! How many pods fit on a member, judged node by node as kube-scheduler does.

mod estimate;
mod fleet;
mod lenient;
mod namespace;
mod node;
mod pod;
mod resources;
mod snapshot;
#[cfg(test)]
mod tests;

pub use estimate::{Estimate, Workload};
pub use fleet::{Capacities, Demand, Known, Unknown};
pub use resources::{Resources, parse_quantity};
pub use snapshot::{Item, Snapshot, Source};
