//! Renders `spec.charts` with Helm, once for each set of inputs, and keeps the results on the hub.

mod helm;
mod keeper;
mod member;
mod memo;
mod part;
mod storage;

pub use helm::{Fetched, Helm, HelmPool, HelmRun, Output};
pub use keeper::ChartKeeper;
pub use member::{Destination, MemberReader};
pub use storage::{ChartStorage, Rights};
