//! Background work that ends with its owner.

use std::time::Instant;

use crate::supervision::{Address, KeyedMessage};

/// A task that is aborted when this is dropped.
pub type Task<T> = tokio_util::task::AbortOnDropHandle<T>;

/// Delivers one message at a time to come.
#[derive(Default)]
pub struct Timer(Option<(Instant, Task<()>)>);

impl Timer {
    /// Replaces the message that is waiting, unless that one comes sooner.
    pub fn fire_by<M: KeyedMessage>(&mut self, when: Instant, to: &Address<M>, message: M) {
        if self.0.as_ref().is_some_and(|(set, task)| *set <= when && !task.is_finished()) {
            return;
        }
        let to = to.clone();
        let task = tokio::spawn(async move {
            tokio::time::sleep_until(when.into()).await;
            to.send(message);
        });
        self.0 = Some((when, Task::new(task)));
    }
}
