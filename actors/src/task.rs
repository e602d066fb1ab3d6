//! Background work that ends with its owner.

use std::time::Instant;

use tokio::runtime::Handle;

use crate::{
    platform,
    supervision::{Address, KeyedMessage},
};

/// A task that is aborted when this is dropped.
pub type Task<T> = tokio_util::task::AbortOnDropHandle<T>;

pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Task<()> {
    Task::new(platform::spawn_on(&Handle::current(), work))
}

/// Delivers one message at a time to come.
#[derive(Default)]
pub struct Timer(Option<(Instant, Task<()>)>);

impl Timer {
    /// A task that has ended keeps its memory for as long as its handle.
    pub fn forget_if_fired(&mut self) {
        self.0.take_if(|(_, task)| task.is_finished());
    }

    /// Replaces the message that is waiting, unless that one comes sooner.
    pub fn fire_by<M: KeyedMessage>(&mut self, when: Instant, to: &Address<M>, message: M) {
        if self.0.as_ref().is_some_and(|(set, task)| *set <= when && !task.is_finished()) {
            return;
        }
        let to = to.clone();
        let task = spawn(async move {
            tokio::time::sleep_until(when.into()).await;
            to.send(message);
        });
        self.0 = Some((when, task));
    }
}
