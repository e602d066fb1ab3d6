//! The copies on one member, as the watches and our own writes last showed them.
//!
//! It may be behind. That is safe because every write names the version that it was decided on.

use std::{hash::Hash, rc::Rc, sync::Arc};

use derive_where::derive_where;

use super::Copies;
use crate::{
    collections::{HashMap, HashSet},
    copy::Observed,
    failure::Failure,
    identity::{HubId, ResourceId, is_older},
    order::Order,
};

pub enum Lookup {
    Known(Option<Rc<Observed>>),
    /// Only a live read can tell. Carries the failure of the watch, if it has one.
    Unsynced(Option<Failure>),
}

#[derive(Default)]
enum Sync {
    #[default]
    Starting,
    /// Has seen everything up to this resource version.
    At(String),
    Failed(Failure),
}

#[derive(Default)]
struct KindCache {
    sync: Sync,
    copies: Copies,
    /// Copies that only other shards' objects list. The name tells them from copies that are absent.
    names_only: HashSet<ResourceId>,
}

impl KindCache {
    fn insert(&mut self, copy: Rc<Observed>) -> Option<Rc<Observed>> {
        self.names_only.remove(&copy.id);
        self.copies.insert(copy)
    }

    fn insert_name(&mut self, id: &ResourceId) {
        self.copies.remove(id);
        self.names_only.insert(id.clone());
    }

    fn remove(&mut self, id: &ResourceId) {
        self.copies.remove(id);
        self.names_only.remove(id);
    }
}

/// `K` is a kind, as the member serves it.
#[derive_where(Default)]
pub struct Cache<K> {
    kinds: HashMap<Arc<K>, KindCache>,
}

impl<K: Eq + Hash> Cache<K> {
    fn of_kind(&mut self, kind: &Arc<K>) -> &mut KindCache {
        self.kinds.entry(kind.clone()).or_default()
    }

    pub fn look_up(&self, kind: &K, id: &ResourceId) -> Lookup {
        match self.kinds.get(kind) {
            Some(of_kind) if of_kind.names_only.contains(id) => Lookup::Unsynced(None),
            Some(KindCache { sync: Sync::At(_), copies, .. }) => Lookup::Known(copies.get(id).cloned()),
            Some(KindCache { sync: Sync::Failed(failure), .. }) => Lookup::Unsynced(Some(failure.clone())),
            _ => Lookup::Unsynced(None),
        }
    }

    /// Whether its first list has neither arrived nor been refused.
    pub fn is_starting(&self, kind: &K) -> bool {
        self.kinds.get(kind).is_none_or(|of_kind| matches!(of_kind.sync, Sync::Starting))
    }

    pub fn copies(&self, kind: &K) -> Vec<Rc<Observed>> {
        self.kinds.get(kind).into_iter().flat_map(|of_kind| of_kind.copies.iter().cloned()).collect()
    }

    pub fn record_write(&mut self, kind: &Arc<K>, written: Rc<Observed>) {
        let of_kind = self.of_kind(kind);
        // A watch that is past this write knows better: the copy may be gone again already.
        let is_news = match &of_kind.sync {
            Sync::At(version) => is_older(version, &written.resource_version),
            Sync::Starting => true,
            Sync::Failed(_) => false,
        };
        if is_news {
            of_kind.insert(written);
        }
    }

    /// Stores a live read of a copy that is known only by name. A watch event meanwhile takes the name out, and wins.
    ///
    /// The watch keeps up with a copy only while it has the hub's label, and an order that still stands names it.
    pub fn record_read(&mut self, kind: &K, read: &Rc<Observed>, hub: &HubId, standing: Option<&Order>) {
        if let Some(of_kind) = self.kinds.get_mut(kind)
            && of_kind.names_only.contains(&read.id)
            && read.marks.is_of(hub)
            && standing.is_some_and(|order| order.resources().any(|id| *id == read.id))
        {
            of_kind.insert(read.clone());
        }
    }

    pub fn evict(&mut self, id: &ResourceId) {
        self.kinds.values_mut().for_each(|of_kind| of_kind.remove(id));
    }

    pub fn listed(
        &mut self,
        kind: &Arc<K>,
        items: impl Iterator<Item = Observed>,
        version: String,
        is_of_other_shards: impl Fn(&ResourceId) -> bool,
    ) {
        let of_kind = self.of_kind(kind);
        let before = std::mem::take(of_kind);
        for copy in items {
            match is_of_other_shards(&copy.id) {
                true => of_kind.insert_name(&copy.id),
                false => _ = of_kind.insert(copy.into()),
            }
        }
        // Writes may have overtaken the first list. A later one may come from a restored server, and stands alone.
        if matches!(before.sync, Sync::Starting) {
            let ahead = before.copies.iter().filter(|copy| is_older(&version, &copy.resource_version));
            ahead.for_each(|copy| _ = of_kind.insert(copy.clone()));
        }
        of_kind.sync = Sync::At(version);
    }

    /// Returns whether any decision could come out differently now.
    pub fn applied(&mut self, kind: &Arc<K>, copy: Rc<Observed>) -> bool {
        let Some(of_kind) = self.advance(kind, &copy) else { return false };
        of_kind.insert(copy.clone()).is_none_or(|before| !before.is_equivalent(&copy))
    }

    pub fn applied_name_only(&mut self, kind: &Arc<K>, copy: &Observed) {
        if let Some(of_kind) = self.advance(kind, copy) {
            of_kind.insert_name(&copy.id);
        }
    }

    pub fn deleted(&mut self, kind: &Arc<K>, copy: &Observed) {
        if let Some(of_kind) = self.advance(kind, copy) {
            of_kind.remove(&copy.id);
        }
    }

    /// `None` if one of our writes is ahead of this event.
    fn advance(&mut self, kind: &Arc<K>, event: &Observed) -> Option<&mut KindCache> {
        let of_kind = self.of_kind(kind);
        of_kind.sync = Sync::At(event.resource_version.to_string());
        let overtaken =
            of_kind.copies.get(&event.id).is_some_and(|held| is_older(&event.resource_version, &held.resource_version));
        (!overtaken).then_some(of_kind)
    }

    /// Returns whether this is news.
    pub fn failed(&mut self, kind: &Arc<K>, failure: Failure) -> bool {
        let failed = KindCache { sync: Sync::Failed(failure), ..KindCache::default() };
        !matches!(std::mem::replace(self.of_kind(kind), failed).sync, Sync::Failed(_))
    }

    pub fn forget(&mut self, kind: &K) {
        self.kinds.remove(kind);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{copy::patches, marks::Owner, order::Disposal, testing::web};

    type Event = fn(&mut Cache<()>, &Arc<()>);

    fn namespace(name: &str) -> ResourceId {
        ResourceId::new("", "Namespace", None, name)
    }

    fn copy(version: u32) -> Rc<Observed> {
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "x"}});
        let owner = Owner { hub: &HubId::parse("ours").unwrap(), object: &web() };
        let mut live = patches::marked(owner, &namespace("x"), body, None, None);
        live["metadata"]["resourceVersion"] = version.to_string().into();
        Observed::new(&live).into()
    }

    fn read_for(cache: &mut Cache<()>, hub: &str, ordered: Option<&str>) {
        let order = ordered.map(|name| Order { remove: vec![(namespace(name), Disposal::Delete)], ..Order::default() });
        cache.record_read(&(), &copy(5), &HubId::parse(hub).unwrap(), order.as_ref());
    }

    /// What the cache says of another shard's copy after these events.
    fn after(events: &[Event]) -> String {
        let (mut cache, kind) = (Cache::default(), Arc::new(()));
        cache.listed(&kind, [Observed::clone(&copy(5))].into_iter(), "5".into(), |_| true);
        events.iter().for_each(|event| event(&mut cache, &kind));
        match cache.look_up(&kind, &copy(0).id) {
            Lookup::Known(found) => found.map_or("absent".into(), |found| found.resource_version.to_string()),
            Lookup::Unsynced(_) => "unknown".into(),
        }
    }

    #[test]
    fn another_shards_copy_is_never_taken_for_absent_and_a_read_yields_to_the_watch() {
        let read: Event = |cache, _| read_for(cache, "ours", Some("x"));
        let written: Event = |cache, kind| cache.record_write(kind, copy(7));
        let changed: Event = |cache, kind| _ = cache.applied(kind, copy(6));
        let changed_elsewhere: Event = |cache, kind| cache.applied_name_only(kind, &copy(6));
        let deleted: Event = |cache, kind| cache.deleted(kind, &copy(6));
        for (events, expected) in [
            (vec![], "unknown"),
            (vec![read], "5"),
            (vec![changed, read], "6"),
            (vec![deleted, read], "absent"),
            (vec![read, changed_elsewhere], "unknown"),
            (vec![written, changed_elsewhere], "7"),
        ] {
            assert_eq!(after(&events), expected);
        }
    }

    #[test]
    fn a_read_is_not_kept_where_the_watch_would_not_keep_it_current() {
        let reads: [(&str, Event); 3] = [
            ("it lacks this hub's label", |cache, _| read_for(cache, "another", Some("x"))),
            ("the order does not name it", |cache, _| read_for(cache, "ours", Some("y"))),
            ("the order was withdrawn", |cache, _| read_for(cache, "ours", None)),
        ];
        for (why, read) in reads {
            assert_eq!(after(&[read]), "unknown", "{why}");
        }
    }
}
