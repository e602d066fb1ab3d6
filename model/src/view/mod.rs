//! What the operator's own listener serves, a page at a time. The JSON of `/actors` is public API.

mod actors;
mod detail;
mod grid;
mod search;

use serde::{Deserialize, Serialize};

pub use actors::*;
pub use detail::*;
pub use grid::*;

pub const MAX_PAGE: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct Page<T> {
    /// How many pass the filter.
    pub matched: usize,
    pub offset: usize,
    pub items: Vec<T>,
}

impl<T> Page<T> {
    fn of(mut all: Vec<T>, offset: usize, limit: usize) -> Self {
        let matched = all.len();
        all.truncate(offset.saturating_add(limit.min(MAX_PAGE)));
        Self { matched, offset, items: all.split_off(offset.min(all.len())) }
    }

    fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { matched: self.matched, offset: self.offset, items: self.items.into_iter().map(convert).collect() }
    }
}
