//! `get`, `logs` and `events`: kubectl's reads, on many members at once.

pub mod events;
mod format;
pub mod get;
mod go_template;
mod json_path;
mod listing;
pub mod logs;
mod members;
mod printer;
