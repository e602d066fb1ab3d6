//! A fleet of real API servers on loopback. Only the kubelet is simulated.

mod charts;
mod cluster;
mod download;
mod fleet;
mod kubelet;
mod logs;
pub(crate) mod pki;
mod processes;
mod programs;

pub use charts::ChartRepository;
pub use cluster::Cluster;
pub use fleet::{Controllers, Fleet};
pub use processes::free_port;
pub use programs::Programs;
