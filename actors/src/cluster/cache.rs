//! The copies on one member, as the watches and our own writes last showed them.
//!
//! It may be behind. That is safe because every write names the version that it was decided on.

use std::{rc::Rc, sync::Arc};

use fleetsync_model::{
    collections::HashMap,
    copy::Observed,
    failure::Failure,
    identity::{ResourceId, is_older},
    member::Copies,
};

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

struct KindCache {
    sync: Sync,
    copies: Copies,
}

#[derive(Default)]
pub struct Cache {
    kinds: HashMap<Arc<Kind>, KindCache>,
}

impl Cache {
    fn of_kind(&mut self, kind: &Arc<Kind>) -> &mut KindCache {
        self.kinds.entry(kind.clone()).or_insert_with(|| KindCache { sync: Sync::Starting, copies: Copies::default() })
    }

    pub fn look_up(&self, kind: &Kind, id: &ResourceId) -> Lookup {
        match self.kinds.get(kind) {
            Some(KindCache { sync: Sync::At(_), copies }) => Lookup::Known(copies.get(id).cloned()),
            Some(KindCache { sync: Sync::Failed(failure), .. }) => Lookup::Unsynced(Some(failure.clone())),
            _ => Lookup::Unsynced(None),
        }
    }

    /// Whether its first list has neither arrived nor been refused.
    pub fn is_starting(&self, kind: &Kind) -> bool {
        self.kinds.get(kind).is_none_or(|of_kind| matches!(of_kind.sync, Sync::Starting))
    }

    pub fn copies(&self, kind: &Kind) -> Vec<Rc<Observed>> {
        self.kinds.get(kind).into_iter().flat_map(|of_kind| of_kind.copies.iter().cloned()).collect()
    }

    pub fn record_write(&mut self, kind: &Arc<Kind>, written: Rc<Observed>) {
        let of_kind = self.of_kind(kind);
        // A watch that is past this write knows better: the copy may be gone again already.
        let is_news = match &of_kind.sync {
            Sync::At(version) => is_older(version, &written.resource_version),
            Sync::Starting => true,
            Sync::Failed(_) => false,
        };
        if is_news {
            of_kind.copies.insert(written);
        }
    }

    pub fn evict(&mut self, id: &ResourceId) {
        self.kinds.values_mut().for_each(|of_kind| of_kind.copies.remove(id));
    }

    pub fn listed(&mut self, kind: &Arc<Kind>, items: impl Iterator<Item = Observed>, version: String) {
        let of_kind = self.of_kind(kind);
        let written = std::mem::replace(&mut of_kind.copies, items.collect());
        // Writes may have overtaken the first list. A later one may come from a restored server, and stands alone.
        if matches!(of_kind.sync, Sync::Starting) {
            let ahead = written.iter().filter(|copy| is_older(&version, &copy.resource_version));
            ahead.for_each(|copy| _ = of_kind.copies.insert(copy.clone()));
        }
        of_kind.sync = Sync::At(version);
    }

    /// Returns whether any decision could come out differently now.
    pub fn applied(&mut self, kind: &Arc<Kind>, copy: Rc<Observed>) -> bool {
        let Some(of_kind) = self.advance(kind, &copy) else { return false };
        of_kind.copies.insert(copy.clone()).is_none_or(|before| !before.is_equivalent(&copy))
    }

    pub fn deleted(&mut self, kind: &Arc<Kind>, copy: &Observed) {
        if let Some(of_kind) = self.advance(kind, copy) {
            of_kind.copies.remove(&copy.id);
        }
    }

    /// `None` if one of our writes is ahead of this event.
    fn advance(&mut self, kind: &Arc<Kind>, event: &Observed) -> Option<&mut KindCache> {
        let of_kind = self.of_kind(kind);
        of_kind.sync = Sync::At(event.resource_version.to_string());
        let overtaken =
            of_kind.copies.get(&event.id).is_some_and(|held| is_older(&event.resource_version, &held.resource_version));
        (!overtaken).then_some(of_kind)
    }

    /// Returns whether this is news.
    pub fn failed(&mut self, kind: &Arc<Kind>, failure: Failure) -> bool {
        let of_kind = self.of_kind(kind);
        of_kind.copies = Copies::default();
        !matches!(std::mem::replace(&mut of_kind.sync, Sync::Failed(failure)), Sync::Failed(_))
    }

    pub fn forget(&mut self, kind: &Kind) {
        self.kinds.remove(kind);
    }
}
