//! Proves that the store is current, before anything is removed.
//!
//! A watch that has gone deaf looks like one with no news. So the metadata of each collection that a removal
//! rests on is listed, and compared with what its watch has delivered. One round serves all who are waiting.

mod selections;

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use fleetsync_model::{
    collections::HashMap,
    config::Config,
    hub::Metadata,
    identity::{ClusterName, ObjectId, ObjectKind},
    object::HubWatch,
    store::{Backlog, Confirmation, Store, WatchProgress},
};
use futures::future;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    client::{
        Connection,
        request::{Path, Request},
        watch::list_patiently,
    },
    clock,
    sources::HubResources,
};

/// How long a confirmation lasts, besides the time that the hub took to give it and a member's queue may take.
const VALIDITY: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A watch that is behind, and delivers nothing for this long, is deaf.
const SILENCE: Duration = Duration::from_secs(1);

/// Whose removals rest on a watch.
#[derive(Clone, PartialEq, Eq)]
pub enum Concerns {
    EveryObject,
    /// A namespaced object's rest only on the items in its own namespace.
    SameNamespace,
    /// The same, and only for objects of this kind.
    OwnKind(ObjectKind),
    NoRemoval,
}

/// One watch of the hub, as the confirmer knows it.
pub struct TrackedWatch {
    pub name: HubWatch,
    pub path: Path,
    pub concerns: Concerns,
    pub progress: watch::Sender<WatchProgress>,
    /// Notified when it has been found deaf, and has to list again.
    pub restart: Notify,
}

/// Is told whether the store was confirmed.
type Wake = Box<dyn FnOnce(bool) + Send>;

#[derive(Default)]
pub struct Confirmer {
    watches: Mutex<Vec<Weak<TrackedWatch>>>,
    waiting: Mutex<BTreeMap<ObjectId, HashMap<ClusterName, Wake>>>,
    asked: Notify,
}

impl Confirmer {
    /// The watch counts for as long as the result is kept.
    pub fn track(&self, name: HubWatch, path: Path, concerns: Concerns) -> Arc<TrackedWatch> {
        let (progress, restart) = Default::default();
        let tracked = Arc::new(TrackedWatch { name, path, concerns, progress, restart });
        let mut watches = self.watches.lock();
        watches.retain(|known| known.strong_count() > 0);
        watches.push(Arc::downgrade(&tracked));
        tracked
    }

    /// `wake` is called once the store has the outcome, good or bad.
    pub fn ask(&self, object: &ObjectId, cluster: &ClusterName, wake: impl FnOnce(bool) + Send + 'static) {
        self.waiting.lock().entry(object.clone()).or_default().insert(cluster.clone(), Box::new(wake));
        self.asked.notify_one();
    }

    /// `flush` returns once all that the watches have delivered is in the store.
    pub async fn run(
        &self,
        config: &Config,
        hub: &Connection,
        hub_resources: &Arc<HubResources>,
        store: &Mutex<Store>,
        flush: impl AsyncFn(),
    ) {
        let queueing = Duration::from_secs(config.members.concurrency.get().into()) / config.members.qps.get();
        loop {
            self.asked.notified().await;
            let (read_at, waiting) = (clock::instant(), std::mem::take(&mut *self.waiting.lock()));
            if waiting.is_empty() {
                continue;
            }
            let objects: Vec<_> = waiting.keys().collect();
            let mut errors = self.check_watches(hub, &objects).await;
            flush().await;
            let mut found = selections::read(hub_resources, store, &objects).await;
            errors.extend(found.errors);
            let (took, selected_by) = (clock::since(read_at), Arc::new(found.selected_by));
            let expires = clock::instant() + VALIDITY + queueing + took;
            // On a large hub, the lists take at most half of the time.
            let pause = took.max(if errors.len() < waiting.len() { SHORTEST_PAUSE } else { PAUSE_AFTER_FAILURE });
            for (object, clusters) in waiting {
                let contents = found.contents.remove(&object).unwrap_or_default();
                let confirmation = Confirmation { read_at, expires, selected_by: selected_by.clone(), contents };
                let error = errors.remove(&object);
                let is_confirmed = error.is_none();
                store.lock().freshness.confirm(&object, error.map_or(Ok(confirmation), Err));
                clusters.into_values().for_each(|wake| wake(is_confirmed));
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// Returns the objects that rest on a watch which is not known to be current, with the reason.
    async fn check_watches(&self, hub: &Connection, objects: &[&ObjectId]) -> HashMap<ObjectId, String> {
        let watches: Vec<_> = self.watches.lock().iter().filter_map(Weak::upgrade).collect();
        let check = async |watch: &Arc<TrackedWatch>| {
            let concerned: Vec<_> = objects.iter().filter(|object| watch.concerns(object)).collect();
            let first = concerned.first()?.namespace.as_deref().filter(|_| watch.concerns != Concerns::EveryObject);
            let namespace = first.filter(|_| concerned.iter().all(|object| object.namespace.as_deref() == first));
            let error = format!("{}: {}", watch.name, watch.catch_up(hub, namespace).await.err()?);
            tracing::warn!(error, "cannot confirm that the hub's state is current, so removals wait");
            Some(concerned.into_iter().map(|&object| (object.clone(), error.clone())).collect::<Vec<_>>())
        };
        future::join_all(watches.iter().map(check)).await.into_iter().flatten().flatten().collect()
    }
}

impl TrackedWatch {
    fn concerns(&self, object: &ObjectId) -> bool {
        let is_in_sight =
            self.name.namespace.is_none() || self.name.namespace.as_deref() == object.namespace.as_deref();
        match &self.concerns {
            Concerns::EveryObject => true,
            Concerns::SameNamespace => is_in_sight,
            Concerns::OwnKind(kind) => is_in_sight && *kind == object.kind,
            Concerns::NoRemoval => false,
        }
    }

    /// Returns once the watch has delivered all that the hub holds now in `namespace`, or in all of them.
    async fn catch_up(&self, hub: &Connection, namespace: Option<&str>) -> Result<(), String> {
        let mut progress = self.progress.subscribe();
        let position = progress.borrow().position().to_owned();
        if position.is_empty() {
            return Err("they have not been listed yet".into());
        }
        let request = Request::get(self.path.clone().within(namespace)).metadata_only();
        let (items, version) =
            list_patiently(hub, request, Metadata::decode).await.map_err(|error| error.to_string())?;

        let mut backlog = Backlog::new(&progress.borrow(), namespace, items, version);
        let deadline = clock::instant() + hub.limits().timeout;
        while !backlog.shows_restore(&position) && clock::instant() < deadline {
            if backlog.is_cleared_by(&progress.borrow_and_update()) {
                return Ok(());
            }
            if tokio::time::timeout(SILENCE, progress.changed()).await.is_err() {
                break;
            }
        }
        self.restart.notify_waiters();
        Err("their watch has missed a change, and starts over".into())
    }
}
