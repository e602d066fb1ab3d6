//! The copies on one member, as the watches and our own writes last showed them.
//!
//! It may be behind. That is safe because every write names the version that it was decided on.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use fleetsync_model::{
    copy::Observed,
    failure::Failure,
    identity::{ResourceId, is_older},
    member::Copies,
};

use super::Interner;
use crate::client::discovery::Kind;

pub enum Lookup {
    Known(Option<Rc<Observed>>),
    /// Only a live read can tell. Carries the failure of the watch, if it has one.
    Unsynced(Option<Failure>),
}

enum Sync {
    Starting,
    /// Has seen everything up to this resource version.
    At(String),
    Failed(Failure),
}

struct Store {
    sync: Sync,
    copies: Copies,
}

pub struct Cache {
    stores: HashMap<Arc<Kind>, Store>,
    interner: Interner,
}

impl Cache {
    pub fn new(interner: Interner) -> Self {
        Self { stores: HashMap::new(), interner }
    }

    fn store(&mut self, kind: &Arc<Kind>) -> &mut Store {
        self.stores.entry(kind.clone()).or_insert_with(|| Store { sync: Sync::Starting, copies: Copies::default() })
    }

    pub fn look_up(&self, kind: &Kind, id: &ResourceId) -> Lookup {
        match self.stores.get(kind) {
            Some(Store { sync: Sync::At(_), copies }) => Lookup::Known(copies.get(id).cloned()),
            Some(Store { sync: Sync::Failed(failure), .. }) => Lookup::Unsynced(Some(failure.clone())),
            _ => Lookup::Unsynced(None),
        }
    }

    /// Whether its first list has neither arrived nor been refused.
    pub fn is_starting(&self, kind: &Kind) -> bool {
        self.stores.get(kind).is_none_or(|store| matches!(store.sync, Sync::Starting))
    }

    pub fn copies(&self, kind: &Kind) -> Vec<Rc<Observed>> {
        self.stores.get(kind).into_iter().flat_map(|store| store.copies.iter().cloned()).collect()
    }

    pub fn record_write(&mut self, kind: &Arc<Kind>, written: Rc<Observed>) {
        let written = Rc::new(self.interner.share(Rc::unwrap_or_clone(written)));
        let store = self.store(kind);
        // A watch that is past this write knows better: the copy may be gone again already.
        let is_news = match &store.sync {
            Sync::At(version) => is_older(version, &written.resource_version),
            Sync::Starting => true,
            Sync::Failed(_) => false,
        };
        if is_news {
            store.copies.insert(written);
        }
    }

    pub fn evict(&mut self, id: &ResourceId) {
        self.stores.values_mut().for_each(|store| store.copies.remove(id));
    }

    pub fn listed(&mut self, kind: &Arc<Kind>, items: impl Iterator<Item = Observed>, version: String) {
        let store = self.store(kind);
        let written = std::mem::replace(&mut store.copies, items.collect());
        // Writes may have overtaken the first list. A later one may come from a restored server, and stands alone.
        if matches!(store.sync, Sync::Starting) {
            let ahead = written.iter().filter(|copy| is_older(&version, &copy.resource_version));
            ahead.for_each(|copy| _ = store.copies.insert(copy.clone()));
        }
        store.sync = Sync::At(version);
    }

    /// Returns whether any decision could come out differently now.
    pub fn applied(&mut self, kind: &Arc<Kind>, copy: Rc<Observed>) -> bool {
        let Some(store) = self.advance(kind, &copy) else { return false };
        store.copies.insert(copy.clone()).is_none_or(|before| !before.is_equivalent(&copy))
    }

    pub fn deleted(&mut self, kind: &Arc<Kind>, copy: &Observed) {
        if let Some(store) = self.advance(kind, copy) {
            store.copies.remove(&copy.id);
        }
    }

    /// `None` if one of our writes is ahead of this event.
    fn advance(&mut self, kind: &Arc<Kind>, event: &Observed) -> Option<&mut Store> {
        let store = self.store(kind);
        store.sync = Sync::At(event.resource_version.clone());
        let overtaken =
            store.copies.get(&event.id).is_some_and(|held| is_older(&event.resource_version, &held.resource_version));
        (!overtaken).then_some(store)
    }

    /// Returns whether this is news.
    pub fn failed(&mut self, kind: &Arc<Kind>, failure: Failure) -> bool {
        let store = self.store(kind);
        store.copies = Copies::default();
        !matches!(std::mem::replace(&mut store.sync, Sync::Failed(failure)), Sync::Failed(_))
    }

    pub fn forget(&mut self, kind: &Kind) {
        self.stores.remove(kind);
    }
}
