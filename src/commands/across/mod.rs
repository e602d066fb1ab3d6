//! `get`, `logs` and `events`: kubectl's reads, on many members at once.

pub mod events;
pub mod get;
mod json_path;
mod listing;
pub mod logs;
mod members;
mod printer;
