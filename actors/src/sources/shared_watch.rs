//! One shared watch of a kind on the hub, and those who listen to it.

use std::sync::{Arc, Weak};

use fleetsync_model::{
    api::Selector,
    collections::{HashMap, HashSet},
    config,
    hub::Metadata,
};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    client::{
        ApiError, Connection,
        discovery::Kind,
        request::Request,
        watch::{Event, Listing, watch},
    },
    task::Task,
};

/// One read of the hub.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Arc<Kind>,
    pub namespace: Option<Arc<str>>,
    pub filter: Filter,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    Name(Arc<str>),
    Labels(Selector),
    All,
}

#[derive(Default)]
struct Interests {
    /// Each query that stands, with the UIDs that it found. `None` while it is being read.
    standing: HashMap<Query, Option<HashSet<String>>>,
    outdated: HashSet<Query>,
}

/// What one object has read, and which of that has changed since.
#[derive(Default)]
pub struct Listener {
    interests: Mutex<Interests>,
    pub changed: Notify,
}

impl Listener {
    /// Call this before the read, so that a change during it is not missed.
    pub fn begin(&self, query: &Query) {
        let mut interests = self.interests.lock();
        interests.outdated.remove(query);
        interests.standing.insert(query.clone(), None);
    }

    pub fn found(&self, query: &Query, uids: HashSet<String>) {
        self.interests.lock().standing.insert(query.clone(), Some(uids));
    }

    pub fn is_outdated(&self, query: &Query) -> bool {
        self.interests.lock().outdated.contains(query)
    }

    pub fn retain(&self, is_needed: impl Fn(&Query) -> bool) {
        let mut interests = self.interests.lock();
        interests.standing.retain(|query, _| is_needed(query));
        interests.outdated.retain(is_needed);
    }

    /// With no `item`, anything of the kind may have changed.
    fn hear(&self, kind: &Kind, item: Option<&Metadata>) {
        let concerns = |query: &Query, found: &Option<HashSet<String>>, item: &Metadata| {
            let may_hold = found.as_ref().is_none_or(|uids| uids.contains(&item.uid));
            let is_generated = !item.owner_references.is_empty();
            query.namespace.as_deref().is_none_or(|namespace| item.namespace.as_deref() == Some(namespace))
                && match &query.filter {
                    Filter::Name(name) => **name == item.name,
                    Filter::Labels(selector) => may_hold || (!is_generated && selector.matches(&item.labels)),
                    Filter::All => may_hold || !is_generated,
                }
        };
        let Interests { standing, outdated } = &mut *self.interests.lock();
        for (query, found) in standing.iter().filter(|(query, _)| *query.kind == *kind) {
            if item.is_none_or(|item| concerns(query, found, item)) {
                outdated.insert(query.clone());
                self.changed.notify_one();
            }
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum Health {
    Starting,
    Watching,
    /// With the hub's status code and words.
    Refused(u16, String),
}

type Listeners = Arc<Mutex<Vec<Weak<Listener>>>>;

/// The watch ends when the last object drops this.
pub struct SharedWatch {
    listeners: Listeners,
    /// The lock lets those who wait go on in their order, where the channel would pick at random.
    health: tokio::sync::Mutex<watch::Receiver<Health>>,
    _task: Task<()>,
}

impl SharedWatch {
    pub fn start(
        connection: &Connection,
        kind: &Arc<Kind>,
        namespace: Option<&str>,
        retry: config::Retry,
    ) -> Arc<Self> {
        let request = Request::get(kind.within(namespace)).metadata_only();
        let mut events = Box::pin(watch(connection.clone(), request, retry, Listing::WithoutItems, Metadata::decode));
        let ((sender, health), listeners) = (watch::channel(Health::Starting), Listeners::default());
        let (kind, audience) = (kind.clone(), listeners.clone());
        let tell = move |item: Option<&Metadata>| {
            audience
                .lock()
                .retain(|listener| listener.upgrade().inspect(|listener| listener.hear(&kind, item)).is_some());
        };
        let follow = async move {
            let mut has_gap = false;
            while let Some(event) = events.next().await {
                let now = match event {
                    Event::Applied(item) | Event::Deleted(item) => {
                        tell(Some(&item));
                        continue;
                    }
                    Event::Listed { .. } => {
                        has_gap = true;
                        continue;
                    }
                    Event::Alive => Health::Watching,
                    Event::Failed(ref error @ ApiError::Refused(ref status)) if matches!(status.code, 403..=405) => {
                        Health::Refused(status.code, error.to_string())
                    }
                    Event::Failed(_) => continue,
                };
                // Nobody reads before the first news, so that outdates nothing.
                let before = sender.send_replace(now.clone());
                if (std::mem::take(&mut has_gap) && now == Health::Watching || before != now)
                    && before != Health::Starting
                {
                    tell(None);
                }
            }
        };
        Arc::new(Self { listeners, health: health.into(), _task: connection.spawn(follow) })
    }

    pub fn add(&self, listener: &Arc<Listener>) {
        let (mut listeners, listener) = (self.listeners.lock(), Arc::downgrade(listener));
        if !listeners.iter().any(|known| known.ptr_eq(&listener)) {
            listeners.push(listener);
        }
    }

    /// Waits for the watch's first answer.
    pub async fn health(&self) -> Health {
        let mut health = self.health.lock().await;
        health.wait_for(|health| *health != Health::Starting).await.map_or(Health::Starting, |health| health.clone())
    }
}
