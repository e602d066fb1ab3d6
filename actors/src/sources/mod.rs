//! The hub's ordinary resources, for `select` and as sources of values.
//!
//! There is one watch for each kind in use, of metadata only, and it keeps nothing. It tells each
//! object of a change that may concern it, and the object reads what it selects, with its own rights.

mod reader;
mod shared_watch;
mod values;

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use fleetsync_model::{collections::HashMap, config::Config, hub::Metadata, identity::HubId, select::is_never_content};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use reader::{Reader, SelectError, Selection, Source};
use shared_watch::{Listener, SharedWatch};
pub use values::ValueFollower;

use crate::{
    client::{
        ApiError,
        discovery::{Discovery, Kind, all_versions},
        hub::Hub,
        request::{Path, Request},
    },
    clock,
};

/// Long enough for the objects that start together to share one survey.
const SURVEY_LASTS: Duration = Duration::from_secs(5);

/// Every kind that the hub serves.
pub struct Survey {
    pub kinds: Vec<Arc<Kind>>,
    /// Groups whose discovery failed, as that of a broken API extension does.
    unknown_groups: Vec<String>,
    made: Instant,
}

type FeedKey = (Arc<Kind>, Option<String>);

pub struct HubResources {
    hub: Hub,
    pub(crate) hub_id: HubId,
    config: Config,
    discovery: Discovery,
    survey: tokio::sync::Mutex<Option<Arc<Survey>>>,
    cluster_id: OnceCell<String>,
    feeds: Mutex<HashMap<FeedKey, Weak<SharedWatch>>>,
}

impl HubResources {
    pub fn new(hub: Hub, hub_id: HubId, config: Config) -> Arc<Self> {
        let (discovery, survey, cluster_id, feeds) = Default::default();
        Arc::new(Self { hub, hub_id, config, discovery, survey, cluster_id, feeds })
    }

    async fn namespace(&self, name: &str) -> Result<Metadata, ApiError> {
        Ok(Metadata::decode(&self.hub.connection.call(Request::get(Path::core(None, "namespaces").join(name))).await?)?)
    }

    async fn cluster_id(&self) -> Result<&String, ApiError> {
        self.cluster_id.get_or_try_init(async || Ok(self.namespace("kube-system").await?.uid)).await
    }

    pub async fn survey(&self) -> Result<Arc<Survey>, ApiError> {
        let mut known = self.survey.lock().await;
        if let Some(survey) = known.as_ref().filter(|survey| clock::since(survey.made) < SURVEY_LASTS) {
            return Ok(survey.clone());
        }
        // A group's preferred version comes first, and so stands for its kinds.
        let (discovery, mut unknown_groups) = (Discovery::default(), Vec::new());
        for (group, version) in all_versions(&self.hub.connection).await? {
            if !is_never_content(&group, "") {
                match discovery.fetch(&self.hub.connection, &group, &version).await {
                    Err(ApiError::Refused(_)) if !group.is_empty() => unknown_groups.push(group),
                    fetched => fetched?,
                }
            }
        }
        let mut kinds = discovery.kinds();
        kinds.sort_by(|a, b| {
            (a.group.contains('.'), &a.group, &a.name).cmp(&(b.group.contains('.'), &b.group, &b.name))
        });
        Ok(known.insert(Survey { kinds, unknown_groups, made: clock::instant() }.into()).clone())
    }

    fn feed(&self, kind: &Arc<Kind>, namespace: Option<&str>, listener: &Arc<Listener>) -> Arc<SharedWatch> {
        let key = (kind.clone(), namespace.map(Into::into));
        let mut feeds = self.feeds.lock();
        let feed = feeds.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed = SharedWatch::start(&self.hub.connection, kind, key.1.as_deref(), self.config.retry.clone());
            feeds.retain(|_, feed| feed.strong_count() > 0);
            feeds.insert(key, Arc::downgrade(&feed));
            feed
        });
        feed.add(listener);
        feed
    }
}
