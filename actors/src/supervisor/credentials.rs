//! Watches the Secrets and ClusterProfiles that members refer to, and tells each member's actor of a change.
//!
//! Only names and versions are followed. An actor reads the rest when it needs it.

use std::sync::Arc;

use fleetsync_model::{
    collections::{HashMap, HashSet},
    config::Config,
    hub::{MemberRecord, Metadata},
    profile,
};
use futures::StreamExt;

use super::{Federation, FederationAddress, FederationEvent};
use crate::{
    client::{
        hub::Hub,
        request::{Path, Request},
        watch::{Event, Listing, watch},
    },
    messages::ClusterMessage,
    task::Task,
};

/// One kind in one namespace of the hub.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CredentialWatch {
    Secrets(String),
    Profiles(String),
}

/// The name of what the member is reached by.
fn source_name(record: &MemberRecord) -> Option<&str> {
    let spec = record.spec.as_ref().ok()?;
    let secret = spec.secret().map(|(name, _)| name);
    secret.or(spec.cluster_profile_ref.as_ref().map(|named| &*named.name))
}

/// The watch that shows it.
fn source_watch(record: &MemberRecord, settings: &Config) -> Option<CredentialWatch> {
    let spec = record.spec.as_ref().ok()?;
    let place = |namespace: &Option<String>| namespace.as_ref().unwrap_or(&settings.hub.namespace.0).clone();
    let secret = spec.secret().map(|(_, namespace)| CredentialWatch::Secrets(place(namespace)));
    secret.or(spec.cluster_profile_ref.as_ref().map(|named| CredentialWatch::Profiles(place(&named.namespace))))
}

fn published(settings: &Config) -> Option<CredentialWatch> {
    settings.cluster_profiles.enabled.then(|| CredentialWatch::Profiles(settings.cluster_profiles.namespace.0.clone()))
}

impl Federation {
    pub(super) fn watch_credentials(&mut self) {
        let settings = &self.services.config;
        let sources = self.members.values().filter_map(|entry| source_watch(&entry.record, settings));
        let needed: HashSet<_> = sources.chain(published(settings)).collect();
        self.credentials.retain(|watched, _| needed.contains(watched));
        for watched in needed {
            let start = |watched: &CredentialWatch| {
                Task::new(actix::spawn(follow(
                    self.services.hub.clone(),
                    self.services.config.clone(),
                    watched.clone(),
                    self.address.clone(),
                )))
            };
            self.credentials.entry(watched).or_insert_with_key(start);
        }
    }

    /// `version_of` gives `None` for a name that the news is not about.
    pub(super) fn credential_changed(
        &self,
        watched: &CredentialWatch,
        version_of: impl Fn(&str) -> Option<Option<String>>,
    ) {
        let is_published = published(&self.services.config).as_ref() == Some(watched);
        for (name, entry) in &self.members {
            let Some(handle) = &entry.handle else { continue };
            if let Some(version) = source_name(&entry.record).and_then(&version_of)
                && source_watch(&entry.record, &self.services.config).as_ref() == Some(watched)
            {
                handle.address.send(ClusterMessage::SourceChanged(version));
            }
            if is_published && version_of(name.as_str()).is_some() {
                handle.address.send(ClusterMessage::SyncRecord);
            }
        }
    }
}

async fn locate(hub: &Hub, watched: &CredentialWatch) -> Result<Path, String> {
    match watched {
        CredentialWatch::Secrets(namespace) => Ok(Path::core(Some(namespace), "secrets")),
        CredentialWatch::Profiles(namespace) => {
            let profiles = hub.profiles(namespace).await.map_err(|error| error.to_string())?;
            Ok(profiles.ok_or(profile::MISSING_CRD)?.path)
        }
    }
}

async fn follow(hub: Hub, config: Arc<Config>, watched: CredentialWatch, to: FederationAddress) {
    let (retry, mut last_problem) = (&config.retry, None);
    // Without this watch a change is only noticed later, so a lasting problem is said once.
    let mut complain = |problem: String| {
        if last_problem.replace(problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!(?watched, problem, "cannot watch these; trying again");
        }
    };
    loop {
        if let Ok(path) = locate(&hub, &watched).await.map_err(&mut complain) {
            let request = Request::get(path).metadata_only();
            let mut events =
                Box::pin(watch(hub.connection.clone(), request, retry.clone(), Listing::AtOnce, Metadata::decode));
            while let Some(event) = events.next().await {
                let changed =
                    |name, version| to.send(FederationEvent::CredentialChanged(watched.clone(), name, version));
                match event {
                    Event::Listed { items, .. } => {
                        let versions: HashMap<_, _> =
                            items.into_iter().map(|item| (item.name, item.resource_version)).collect();
                        to.send(FederationEvent::CredentialsListed(watched.clone(), versions));
                    }
                    Event::Applied(item) => changed(item.name, Some(item.resource_version)),
                    Event::Deleted(item) => changed(item.name, None),
                    // The version is no longer served.
                    Event::Failed(error) if error.code() == Some(404) => break,
                    Event::Failed(error) if error.code() == Some(403) => complain(error.to_string()),
                    Event::Failed(_) | Event::Alive => {}
                }
            }
        }
        tokio::time::sleep(config.health.interval.0).await;
    }
}
