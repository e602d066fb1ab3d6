//! The decisions about an object's renderings: which the hub keeps, when Helm runs, and what it is asked for.

mod index;
mod queue;
mod recipe;
#[cfg(test)]
mod tests;

pub use index::{ChartIndex, KeptChart, KeptRendering};
pub use queue::RenderQueue;
pub use recipe::{Capabilities, Installation, Recipe, delete_hooks_are_lost, without_last_rendering};
