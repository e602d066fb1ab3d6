//! Runs what a user's input can make long, such as rendering and CEL, away from the actors' threads.

use std::sync::{Arc, Weak};

use fleetsync_model::{collections::HashMap, identity::ObjectId};
use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, Semaphore};

use crate::platform;

const THREADS: usize = 4;

pub struct Workers {
    threads: Arc<Semaphore>,
    /// An object takes one thread at a time, however many clusters it is on.
    queues: Mutex<HashMap<ObjectId, Weak<Queue<()>>>>,
}

impl Default for Workers {
    fn default() -> Self {
        Self { threads: Semaphore::new(THREADS).into(), queues: Mutex::default() }
    }
}

impl Workers {
    /// A panic in `work` becomes the caller's.
    pub async fn run<T: Send + 'static>(&self, object: &ObjectId, work: impl FnOnce() -> T + Send + 'static) -> T {
        let held = (self.queue_of(object).lock_owned().await, self.threads.clone().acquire_owned().await);
        platform::blocking(move || {
            // The work goes on if the caller gives up, and keeps its place until it ends.
            let _held = held;
            work()
        })
        .await
    }

    fn queue_of(&self, object: &ObjectId) -> Arc<Queue<()>> {
        let mut queues = self.queues.lock();
        if queues.len() == queues.capacity() {
            queues.retain(|_, queue| queue.strong_count() > 0);
        }
        let queue = queues.get(object).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(object.clone(), Arc::downgrade(&queue));
        queue
    }
}

#[cfg(test)]
mod tests {
    use fleetsync_model::identity::ObjectKind;
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn an_object_with_much_work_leaves_threads_for_the_others() {
        let id = |name: &str| ObjectId::new(ObjectKind::Cluster, None, name);
        let (workers, gate, costly) = (Workers::default(), Arc::new(tokio::sync::RwLock::new(())), id("costly"));
        let closed = gate.write().await;
        let blocked = (0..THREADS * 2).map(|_| {
            let gate = gate.clone();
            workers.run(&costly, move || drop(gate.blocking_read()))
        });
        let other = async {
            assert_eq!(workers.run(&id("small"), || 7).await, 7);
            drop(closed);
        };
        tokio::join!(join_all(blocked), other);
    }
}
