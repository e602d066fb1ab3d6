//! Decides whether KubeFed's kinds may be written: its controller is not at work, and its KubeFedConfig is valid.

use std::time::Duration;

use fleetsync_model::{
    config,
    kubefed::{
        CORE_GROUP, Settings,
        api::Scope,
        lock::{self, LockHolder, LockObserver},
    },
};
use serde_json::json;

use crate::{
    client::{
        ApiError, Fence, Moment,
        hub::Hub,
        request::{Path, Request},
    },
    clock,
};

/// Polled, since a watch can go deaf. KubeFed's controller lists its members before its first write.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long one look at the lock lets writes go on.
const VALIDITY: Duration = Duration::from_secs(10);

pub struct LockWatch<'a> {
    own: &'a config::KubeFed,
    hub: &'a Hub,
    observers: [LockObserver; 2],
    /// They stand if the KubeFedConfig goes, as it does with KubeFed's chart.
    settings: Option<Settings>,
    last_obstacle: Option<String>,
}

enum Obstacle {
    Found(String),
    Unanswered(ApiError),
}

impl From<ApiError> for Obstacle {
    fn from(error: ApiError) -> Self {
        Self::Unanswered(error)
    }
}

impl<'a> LockWatch<'a> {
    pub fn new(own: &'a config::KubeFed, hub: &'a Hub) -> Self {
        Self { own, hub, observers: Default::default(), settings: None, last_obstacle: None }
    }

    pub async fn until_clear(&mut self, fence: &Fence) -> Settings {
        loop {
            match self.look(fence).await {
                Ok(settings) => return settings,
                Err(obstacle) => self.explain(obstacle),
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Returns when the work has to stop, or to start over with other settings.
    pub async fn until_changed(&mut self, settings: &Settings, fence: &Fence) {
        self.last_obstacle = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            match self.look(fence).await {
                Ok(now) if now == *settings => {}
                Ok(_) => return,
                Err(Obstacle::Unanswered(_)) if !fence.remaining().is_zero() => {}
                Err(obstacle) => return self.explain(obstacle),
            }
        }
    }

    fn explain(&mut self, obstacle: Obstacle) {
        let cause = match obstacle {
            Obstacle::Found(cause) => cause,
            Obstacle::Unanswered(error) if error.code() == Some(404) => {
                "the hub lacks KubeFed's CRDs or its namespace: see `fleetsync kubefed crds`".into()
            }
            Obstacle::Unanswered(error) => format!("cannot read KubeFed's leader lock or its KubeFedConfig: {error}"),
        };
        if self.last_obstacle.replace(cause.clone()).as_ref() != Some(&cause) {
            tracing::warn!(cause, "KubeFed's kinds are left alone");
        }
    }

    /// Skips the queue, where it would wait behind the native actors.
    async fn read(&self, collection: Path, name: &str) -> Result<Option<serde_json::Value>, ApiError> {
        match self.hub.connection.call_now(Request::get(collection.join(name)), VALIDITY / 3).await {
            Err(error) if error.is_absence_of(name) => Ok(None),
            text => Ok(Some(serde_json::from_str(&text?)?)),
        }
    }

    async fn look(&mut self, fence: &Fence) -> Result<Settings, Obstacle> {
        let (own, end) = (self.own, Moment::after(VALIDITY));
        for (index, plural) in lock::PLURALS.into_iter().enumerate() {
            let found = self.read(Path::core(Some(&own.namespace.0), plural), lock::NAME).await?;
            if let Some(holder) =
                self.observers[index].holder(found.as_ref().and_then(LockHolder::of), clock::instant(), clock::wall())
            {
                return Err(Obstacle::Found(format!(
                    "{holder} holds KubeFed's leader lock: run `fleetsync kubefed takeover`"
                )));
            }
        }
        fence.open_until(end);
        let configs = || super::core_collection(&own.namespace.0, "kubefedconfigs");
        let spec = match (self.read(configs(), Settings::NAME).await?, &self.settings) {
            (Some(mut found), _) => found["spec"].take(),
            (None, Some(settings)) => return Ok(settings.clone()),
            (None, None) => {
                let scope = std::env::var("DEFAULT_KUBEFED_SCOPE")
                    .map_or(Ok(Scope::Cluster), |scope| serde_json::from_value(scope.into()));
                let scope =
                    scope.map_err(|_| Obstacle::Found("DEFAULT_KUBEFED_SCOPE must be Cluster or Namespaced".into()))?;
                let mut config = json!({"apiVersion": format!("{CORE_GROUP}/v1beta1"), "kind": "KubeFedConfig", "metadata": {"name": Settings::NAME}});
                config["spec"] = Settings::default_spec(scope);
                self.hub.create_in(&own.namespace.0, Request::create(configs(), &config)).await?;
                config["spec"].take()
            }
        };
        Ok(self.settings.insert(Settings::read(own, &spec).map_err(Obstacle::Found)?).clone())
    }
}
