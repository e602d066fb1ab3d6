//! Tells a watch that is current from one that is deaf, by comparing what it has delivered with a fresh list.

use crate::{
    collections::HashMap,
    hub::Metadata,
    identity::{Digest, is_older},
    interned::Text,
};

struct Seen {
    namespace: Option<Text>,
    resource_version: Box<str>,
}

/// A quarter of the room of the UID itself.
fn key(item: &Metadata) -> Digest {
    Digest::of(&item.uid.as_str().into())
}

/// What one watch has delivered.
#[derive(Default)]
pub struct WatchProgress {
    /// The resource version of its list or its last event.
    position: String,
    by_uid: HashMap<Digest, Seen>,
}

/// What a list has shown, and the watch has yet to.
pub struct Backlog {
    list_version: String,
    /// By UID, with the resource version in the list. `None` for one that the list lacks.
    items: Vec<(Digest, Option<String>)>,
}

impl WatchProgress {
    pub fn position(&self) -> &str {
        &self.position
    }

    pub fn listed<'a>(&mut self, items: impl IntoIterator<Item = &'a Metadata>, version: &str) {
        self.by_uid.clear();
        items.into_iter().for_each(|item| self.applied(item));
        self.position = version.into();
    }

    pub fn applied(&mut self, item: &Metadata) {
        let namespace = item.namespace.clone();
        let seen = Seen { namespace, resource_version: item.resource_version.as_str().into() };
        self.by_uid.insert(key(item), seen);
        self.position.clone_from(&item.resource_version);
    }

    pub fn deleted(&mut self, item: &Metadata) {
        self.by_uid.remove(&key(item));
        self.position.clone_from(&item.resource_version);
    }
}

impl Backlog {
    /// `listed` is the whole of `namespace`, or of the collection, at `list_version`.
    pub fn new(watch: &WatchProgress, namespace: Option<&str>, listed: Vec<Metadata>, list_version: String) -> Self {
        let covered =
            watch.by_uid.iter().filter(|(_, seen)| namespace.is_none() || seen.namespace.as_deref() == namespace);
        let mut items: HashMap<_, _> = covered.map(|(uid, _)| (*uid, None)).collect();
        items.extend(listed.into_iter().map(|item| (key(&item), Some(item.resource_version))));
        Self { list_version, items: items.into_iter().collect() }
    }

    /// Whether the hub is behind where the watch stood `before` the list was asked for, as after a restore.
    pub fn shows_restore(&self, before: &str) -> bool {
        is_older(&self.list_version, before)
    }

    /// Drops what `watch` has delivered by now, and returns whether that was all.
    pub fn is_cleared_by(&mut self, watch: &WatchProgress) -> bool {
        let is_after_list = |version| is_older(&self.list_version, version);
        self.items.retain(|(uid, listed)| match watch.by_uid.get(uid).map(|seen| &*seen.resource_version) {
            seen if seen == listed.as_deref() => false,
            Some(seen) => !is_after_list(seen),
            None => !is_after_list(&watch.position),
        });
        self.items.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn item((uid, version): &(&str, u32)) -> Metadata {
        let namespace = Some(if uid.starts_with("other") { "other" } else { "shop" }.into());
        Metadata { uid: (*uid).into(), namespace, resource_version: version.to_string(), ..Metadata::default() }
    }

    #[test]
    fn a_watch_is_current_once_it_has_delivered_all_that_a_list_shows() {
        type Items = &'static [(&'static str, u32)];
        // The list is of the namespace shop, at version 10.
        let cases: [(&str, Items, Items, Items, bool); 8] = [
            ("nothing is new", &[("a", 5), ("other", 6)], &[], &[("a", 5)], true),
            ("a missed edit", &[("a", 5)], &[], &[("a", 7)], false),
            ("a missed creation", &[("a", 5)], &[], &[("a", 5), ("b", 7)], false),
            ("a missed deletion", &[("a", 5), ("b", 6)], &[], &[("a", 5)], false),
            ("an edit after the list", &[("a", 11)], &[], &[("a", 7)], true),
            ("a creation after the list", &[("a", 5), ("b", 11)], &[], &[("a", 5)], true),
            ("a deletion after the list", &[("a", 5)], &[("a", 11)], &[("a", 5)], true),
            ("a hub that has gone back", &[("a", 9)], &[], &[("a", 5)], false),
        ];
        for (case, applied, deleted, listed, is_current) in cases {
            let mut watch = WatchProgress::default();
            applied.iter().for_each(|one| watch.applied(&item(one)));
            deleted.iter().for_each(|one| watch.deleted(&item(one)));
            let listed: Vec<_> = listed.iter().map(item).collect();
            let mut backlog = Backlog::new(&watch, Some("shop"), listed.clone(), "10".into());
            assert_eq!(backlog.is_cleared_by(&watch), is_current, "{case}");
            watch.listed(&listed, "10");
            assert!(backlog.is_cleared_by(&watch), "{case}, after a new list");
        }
    }

    #[test]
    fn a_watch_that_is_ahead_of_a_later_list_follows_a_hub_that_is_gone() {
        let backlog = Backlog::new(&WatchProgress::default(), None, Vec::new(), "10".into());
        assert_eq!(["9", "10", "11"].map(|before| backlog.shows_restore(before)), [false, false, true]);
    }
}
