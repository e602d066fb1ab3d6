//! Starts and stops kinds as the FederatedTypeConfigs say, and keeps their finalizer and status.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    sync::Arc,
};

use fleetsync_model::{
    collections::HashMap,
    hub::{HubObject, Metadata},
    kubefed::{self, FINALIZER, FederatedType, TYPE_FINALIZER, TypeConfig},
    object::HubWatch,
    pacing::Backoff,
    status,
};
use futures::future;
use tokio::sync::Notify;
use tracing::Instrument;

use super::Follower;
use crate::{
    client::{
        ApiError, hub, optional,
        request::Request,
        watch::{Event, list},
    },
    confirmer::Concerns,
    supervisor::{FederationEvent, ObjectList},
    task::Task,
};

const PLURAL: &str = "federatedtypeconfigs";

/// Tells the loop below that a list is in.
#[derive(Clone)]
struct Listed {
    flag: Rc<Cell<bool>>,
    changed: Rc<Notify>,
}

impl Listed {
    fn set(&self) {
        if !self.flag.replace(true) {
            self.changed.notify_one();
        }
    }
}

/// A watch, which ends when this is dropped.
struct Running {
    listed: Listed,
    _task: Task<()>,
}

impl Running {
    fn start<F: Future<Output = ()> + 'static>(changed: &Rc<Notify>, work: impl FnOnce(Listed) -> F) -> Self {
        let listed = Listed { flag: Rc::default(), changed: changed.clone() };
        Self { _task: Task::new(actix::spawn(work(listed.clone()).in_current_span())), listed }
    }

    fn is_listed(&self) -> bool {
        self.listed.flag.get()
    }
}

impl Follower {
    pub(super) async fn follow_types(&self) {
        let Self { watcher, state } = self;
        if !state.settings.propagates {
            return;
        }
        let (configs, changed) = (RefCell::new(BTreeMap::new()), Rc::new(Notify::new()));
        let list = HubWatch { kind: "FederatedTypeConfig".into(), namespace: None };
        let path = super::core_collection(&state.settings.own.namespace.0, PLURAL);
        let watching = watcher.follow((list, Concerns::NoRemoval), path, TypeConfig::decode, |event| {
            let named = |config: TypeConfig| (config.metadata.name.clone(), config);
            match event {
                Event::Listed { items, .. } => *configs.borrow_mut() = items.into_iter().map(named).collect(),
                Event::Applied(config) => configs.borrow_mut().extend([named(config)]),
                Event::Deleted(config) => _ = configs.borrow_mut().remove(&config.metadata.name),
                Event::Alive | Event::Failed(_) => return,
            }
            changed.notify_one();
        });
        future::join(watching, self.keep_up(&configs, &changed)).await;
    }

    async fn keep_up(&self, configs: &RefCell<BTreeMap<String, TypeConfig>>, changed: &Rc<Notify>) {
        let this = self.clone();
        let preferences = Running::start(changed, async move |listed| this.follow_preferences(|| listed.set()).await);
        let (mut limits, mut kinds) = (None::<(Arc<FederatedType>, Running)>, HashMap::default());
        let (retry, mut backoff) = (&self.watcher.config.retry, Backoff::default());
        loop {
            changed.notified().await;
            if !preferences.is_listed() {
                continue;
            }
            let configs = configs.borrow().clone();
            let living = configs.get("namespaces").filter(|config| config.metadata.deletion_timestamp.is_none());
            let declared = living.and_then(TypeConfig::declared).map(Arc::new);
            if declared.as_ref() != limits.as_ref().map(|(kind, _)| kind) {
                let list = HubWatch { kind: super::inputs::LIMITS.into(), namespace: None };
                self.watcher.to.send(FederationEvent::Readability(list, None));
                limits = declared.map(|kind| {
                    let (this, followed) = (self.clone(), kind.clone());
                    (
                        kind,
                        Running::start(changed, async move |listed| {
                            this.follow_limits(followed, || listed.set()).await
                        }),
                    )
                });
            }
            let knows_namespaces = limits.as_ref().is_some_and(|(_, running)| running.is_listed());
            let wanted: Vec<_> =
                configs.values().map(|config| config.running(&self.state.settings, knows_namespaces)).collect();
            self.run_only(&wanted.iter().flatten().collect::<Vec<_>>(), &mut kinds, changed);

            let mut has_failed = false;
            for (config, wanted) in configs.values().zip(wanted) {
                let running = wanted.as_ref().ok().filter(|kind| kinds.get(*kind).is_some_and(Running::is_listed));
                // Until the lists are in, the stored status stands. That keeps a restart silent.
                let is_starting = running.is_none() && config.running(&self.state.settings, limits.is_some()).is_ok();
                let status = (!is_starting || config.status.observed_generation != config.metadata.generation)
                    .then(|| config.status_for(running.map(|kind| &**kind)));
                match self.sync(config, status.filter(|status| *status != config.status), wanted.as_ref().err()).await {
                    Err(error) if error.code() == Some(409) => has_failed = true,
                    Err(error) => {
                        tracing::warn!(%error, name = config.metadata.name, "cannot update a FederatedTypeConfig; trying again");
                        has_failed = true;
                    }
                    Ok(()) => {}
                }
            }
            if has_failed {
                let delay = backoff.next(retry.min_backoff.0, retry.max_backoff.0, fastrand::f64());
                _ = tokio::time::timeout(delay, changed.notified()).await;
                changed.notify_one();
            } else {
                backoff = Backoff::default();
            }
        }
    }

    fn source(&self, kind: &Arc<FederatedType>) -> ObjectList {
        ObjectList { kind: kind.object_kind(), namespace: self.state.settings.confined_to().map(Into::into) }
    }

    /// The objects of a kind that stops lose their actors, and keep their copies.
    fn run_only(
        &self,
        wanted: &[&Arc<FederatedType>],
        kinds: &mut HashMap<Arc<FederatedType>, Running>,
        changed: &Rc<Notify>,
    ) {
        for (kind, _) in kinds.extract_if(|kind, _| !wanted.contains(&kind)) {
            self.watcher.to.send(FederationEvent::ObjectsListed(self.source(&kind), Vec::new()));
        }
        for &kind in wanted {
            let (this, source, decoded) = (self.clone(), self.source(kind), kind.clone());
            let work = async move |listed: Listed| {
                let concerns = Concerns::OwnKind(source.kind.clone());
                this.watcher
                    .follow_objects(
                        source,
                        concerns,
                        |json| kubefed::decode(&decoded, json),
                        |event| match event {
                            Event::Listed { items, .. } => {
                                items.retain(|object| this.propagates(object));
                                listed.set();
                            }
                            Event::Applied(object) if !this.propagates(object) => *event = Event::Alive,
                            _ => {}
                        },
                    )
                    .await;
            };
            kinds.entry(kind.clone()).or_insert_with(|| Running::start(changed, work));
        }
        *self.state.types.lock() =
            kinds.iter().filter(|(_, running)| running.is_listed()).map(|(kind, _)| kind.clone()).collect();
    }

    fn propagates(&self, object: &HubObject) -> bool {
        if !object.kubefed().is_some_and(|theirs| theirs.kind.is_namespace()) {
            return true;
        }
        let is_well_named = object.id.namespace.as_ref() == Some(&object.id.name);
        if !is_well_named {
            let message = "a FederatedNamespace must have the name of its namespace";
            self.watcher.hub.record_soon(
                hub::reference(object),
                &object.metadata,
                status::Event::warning("InvalidName", message),
            );
        }
        is_well_named && !self.state.settings.is_system_namespace(&object.id.name)
    }

    /// Makes one write at most. The watch then shows it, and the next follows.
    async fn sync(
        &self,
        config: &TypeConfig,
        status: Option<impl serde::Serialize>,
        obstacle: Option<&String>,
    ) -> Result<(), ApiError> {
        let metadata = &config.metadata;
        let path = super::core_collection(&self.state.settings.own.namespace.0, PLURAL).join(&metadata.name);
        let mut finalizers = metadata.finalizers.to_vec();
        let request =
            match (metadata.deletion_timestamp.is_some(), finalizers.iter().any(|one| one == TYPE_FINALIZER), status) {
                (true, true, _) => {
                    self.release_objects(config).await?;
                    finalizers.retain(|one| one != TYPE_FINALIZER);
                    hub::finalizers_request(path, metadata, &finalizers)
                }
                (false, false, _) => {
                    finalizers.push(TYPE_FINALIZER.into());
                    hub::finalizers_request(path, metadata, &finalizers)
                }
                (false, true, Some(status)) => {
                    obstacle.inspect(|cause| {
                        tracing::info!(name = metadata.name, cause, "a FederatedTypeConfig is not running")
                    });
                    hub::status_request(path, metadata, status)
                }
                (true, false, _) | (false, true, None) => return Ok(()),
            };
        self.watcher.hub.connection.call(request).await.map(drop)
    }

    /// Nothing will look after these objects any more, so their finalizer would never go.
    async fn release_objects(&self, config: &TypeConfig) -> Result<(), ApiError> {
        let Some(kind) = config.declared() else { return Ok(()) };
        let (connection, ObjectList { kind, namespace }) = (&self.watcher.hub.connection, self.source(&kind.into()));
        let request = Request::get(hub::objects(&kind, namespace.as_deref())).metadata_only();
        let (objects, _) = optional(list(connection, request, Metadata::decode).await)?.unwrap_or_default();
        for object in objects.into_iter().filter(|object| object.finalizers.iter().any(|one| one == FINALIZER)) {
            let others: Vec<_> = object.finalizers.iter().filter(|one| *one != FINALIZER).cloned().collect();
            let path = hub::objects(&kind, object.namespace.as_deref()).join(&object.name);
            connection.call(hub::finalizers_request(path, &object, &others)).await?;
        }
        Ok(())
    }
}
