//! Shares the outcome of work among the clusters that need it.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use derive_where::derive_where;
use fleetsync_model::failure::Failure;
use tokio::sync::OnceCell;

/// Does the work for each id once, however many clusters ask at the same time.
#[derive_where(Default)]
pub struct Memo<T>(RefCell<BTreeMap<String, Rc<Outcome<T>>>>);

type Outcome<T> = OnceCell<Result<T, Failure>>;

impl<T: Clone> Memo<T> {
    pub async fn get(&self, id: &str, work: impl AsyncFnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let cell = self.0.borrow_mut().entry(id.into()).or_default().clone();
        cell.get_or_init(|| work()).await.clone()
    }

    pub fn forget(&self, id: &str) {
        self.0.borrow_mut().remove(id);
    }

    pub fn forget_finished(&self) {
        self.0.borrow_mut().retain(|_, cell| !cell.initialized());
    }
}
