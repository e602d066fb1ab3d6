//! Follows what an object's plan needs besides the object: FederatedNamespaces and ReplicaSchedulingPreferences.

use std::{hash::Hash, sync::Arc};

use backon::Retryable;
use derive_more::AsRef;
use fleetsync_model::{
    collections::HashMap,
    hub::{HubObject, Metadata},
    kubefed::{self, FederatedType, Limit, api::Preference},
    object::HubWatch,
};
use futures::future;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::Follower;
use crate::{
    client::{hub, optional, request::Path, watch::Event},
    confirmer::Concerns,
    supervisor::FederationEvent,
};

/// The name of the watch of FederatedNamespaces for their placement. Their propagation has another.
pub const LIMITS: &str = "FederatedNamespacePlacement";

#[derive(AsRef)]
struct PreferenceObject {
    #[as_ref]
    metadata: Metadata,
    /// `None` if it cannot be read.
    spec: Option<Arc<Preference>>,
}

impl PreferenceObject {
    fn decode(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Specified {
            spec: Arc<Preference>,
        }
        Ok(Self {
            metadata: Metadata::decode(json)?,
            spec: serde_json::from_str(json).ok().map(|Specified { spec }| spec),
        })
    }

    fn key(&self) -> super::NamespacedName {
        (self.metadata.namespace.as_deref().unwrap_or_default().into(), self.metadata.name.as_str().into())
    }
}

impl Follower {
    /// Replaces or removes an entry, and has its namespace planned again if that is a change.
    fn set<K: Eq + Hash, V: Clone + PartialEq>(
        &self,
        map: &Mutex<HashMap<K, V>>,
        namespace: &Arc<str>,
        key: K,
        value: Option<V>,
    ) {
        let before = match &value {
            Some(value) => map.lock().insert(key, value.clone()),
            None => map.lock().remove(&key),
        };
        if before != value {
            self.watcher.to.send(FederationEvent::Replan(namespace.clone()));
        }
    }

    pub(super) async fn follow_limits(&self, kind: Arc<FederatedType>, on_listed: impl Fn()) {
        let (Self { watcher, state }, object_kind) = (self, kind.object_kind());
        let set = |name: &Arc<str>, limit| self.set(&state.limits, name, name.clone(), limit);
        let decode = |json: &str| kubefed::decode(&kind, json);
        let governing = |object: HubObject| {
            let governs = object.id.namespace.as_ref() == Some(&object.id.name);
            object.kubefed().filter(|_| governs).map(|theirs| (object.id.name.clone(), theirs.clone()))
        };
        let (deleted, mut unexplained) = mpsc::unbounded_channel();
        let list = HubWatch { kind: LIMITS.into(), namespace: None };
        let path = hub::objects(&object_kind, state.settings.confined_to());
        let watching = watcher.follow((list, Concerns::SameNamespace), path, decode, |event| match event {
            Event::Listed { items, .. } => {
                let now: HashMap<_, _> = items.into_iter().filter_map(governing).collect();
                let gone: Vec<_> = state
                    .limits
                    .lock()
                    .iter()
                    .filter(|(name, limit)| **limit != Limit::Withdrawn && !now.contains_key(*name))
                    .map(|(name, _)| name.clone())
                    .collect();
                gone.iter().for_each(|name| set(name, None));
                now.iter().for_each(|(name, namespace)| set(name, Some(Limit::of(namespace))));
                on_listed();
            }
            Event::Applied(object) if let Some((name, namespace)) = governing(object.clone()) => {
                set(&name, Some(Limit::of(&namespace)))
            }
            Event::Deleted(object) if let Some((name, namespace)) = governing(object.clone()) => {
                set(&name, None);
                if !namespace.orphans {
                    _ = deleted.send(name);
                }
            }
            _ => {}
        });
        // One that goes with its CRD takes no copy with it.
        let confirming = async {
            while let Some(name) = unexplained.recv().await {
                let read = async || {
                    optional(watcher.hub.is_being_uninstalled(&kind.federated.group, &kind.federated.plural_name).await)
                };
                let warn =
                    |error: &_, _| tracing::warn!(%error, "cannot read the CRD of FederatedNamespaces; trying again");
                let is_uninstall =
                    !matches!(read.retry(watcher.config.retry.backoff()).notify(warn).await, Ok(Some(false)));
                if !is_uninstall && !state.limits.lock().contains_key(&name) {
                    set(&name, Some(Limit::Withdrawn));
                }
            }
        };
        future::join(watching, confirming).await;
    }

    /// `on_answer` is called once the hub has listed them, or has said that it lacks the kind.
    pub(super) async fn follow_preferences(&self, on_answer: impl Fn()) {
        let Self { watcher, state } = self;
        if !state.settings.schedules {
            return on_answer();
        }
        let set = |key: (Arc<str>, Arc<str>), preference| self.set(&state.preferences, &key.0.clone(), key, preference);
        let list = HubWatch { kind: "ReplicaSchedulingPreference".into(), namespace: None };
        let path = Path::collection(
            "scheduling.kubefed.io",
            "v1alpha1",
            state.settings.confined_to(),
            "replicaschedulingpreferences",
        );
        watcher
            .follow((list, Concerns::NoRemoval), path, PreferenceObject::decode, |event| match event {
                Event::Listed { items, .. } => {
                    let mut now: HashMap<_, _> =
                        state.preferences.lock().keys().map(|key| (key.clone(), None)).collect();
                    now.extend(items.into_iter().map(|item| (item.key(), item.spec)));
                    now.into_iter().for_each(|(key, preference)| set(key, preference));
                    on_answer();
                }
                Event::Applied(item) => set(item.key(), item.spec),
                Event::Deleted(item) => set(item.key(), None),
                Event::Failed(error) if matches!(error.code(), Some(403 | 404)) => on_answer(),
                Event::Failed(_) | Event::Alive => {}
            })
            .await;
    }
}
