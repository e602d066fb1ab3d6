//! Watches the Secrets and ClusterProfiles that members refer to, and tells each member's actor of a change.
//!
//! Only names and versions are followed. An actor reads the rest when it needs it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use fleetsync_model::{
    config::Config,
    hub::{MemberRecord, Metadata},
    profile,
};
use futures::StreamExt;

use super::Supervisor;
use crate::{
    client::{
        request::{Path, Request},
        watch::{Event, watch},
    },
    messages::{ClusterMessage, SupervisorMessage},
    operator::Shared,
    supervision::Address,
    task::Task,
};

/// One kind in one namespace of the hub.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CredentialWatch {
    Secrets(String),
    Profiles(String),
}

/// What the member is reached by.
fn source<'a>(record: &'a MemberRecord, settings: &Config) -> Option<(CredentialWatch, &'a str)> {
    let spec = record.spec.as_ref().ok()?;
    let place = |namespace: &Option<String>| namespace.as_ref().unwrap_or(&settings.hub.namespace.0).clone();
    let secret = spec
        .kubeconfig_secret_ref
        .as_ref()
        .map(|secret| (CredentialWatch::Secrets(place(&secret.namespace)), &*secret.name));
    secret.or(spec
        .cluster_profile_ref
        .as_ref()
        .map(|named| (CredentialWatch::Profiles(place(&named.namespace)), &*named.name)))
}

fn published(settings: &Config) -> Option<CredentialWatch> {
    settings.cluster_profiles.enabled.then(|| CredentialWatch::Profiles(settings.cluster_profiles.namespace.0.clone()))
}

impl Supervisor {
    pub(super) fn watch_credentials(&mut self) {
        let settings = &self.shared.config;
        let sources = self.members.values().filter_map(|entry| Some(source(&entry.record, settings)?.0));
        let needed: HashSet<_> = sources.chain(published(settings)).collect();
        self.credentials.retain(|watched, _| needed.contains(watched));
        for watched in needed {
            let start = |watched: &CredentialWatch| {
                Task(actix::spawn(follow(self.shared.clone(), watched.clone(), self.address.clone())))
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
        let is_published = published(&self.shared.config).as_ref() == Some(watched);
        for (name, entry) in &self.members {
            let Some(handle) = &entry.handle else { continue };
            let source = source(&entry.record, &self.shared.config).filter(|(its, _)| its == watched);
            if let Some(version) = source.and_then(|(_, name)| version_of(name)) {
                handle.address.send(ClusterMessage::SourceChanged(version));
            }
            if is_published && version_of(name.as_str()).is_some() {
                handle.address.send(ClusterMessage::SyncRecord);
            }
        }
    }
}

async fn locate(shared: &Shared, watched: &CredentialWatch) -> Result<Path, String> {
    match watched {
        CredentialWatch::Secrets(namespace) => Ok(Path::collection("", "v1", Some(namespace), "secrets")),
        CredentialWatch::Profiles(namespace) => {
            let profiles = shared.hub.profiles(namespace).await.map_err(|error| error.to_string())?;
            Ok(profiles.ok_or(profile::MISSING_CRD)?.path)
        }
    }
}

async fn follow(shared: Arc<Shared>, watched: CredentialWatch, to: Address<SupervisorMessage>) {
    let (retry, mut last_problem) = (&shared.config.retry, None);
    // Without this watch a change is only noticed later, so a lasting problem is said once.
    let mut complain = |problem: String| {
        if last_problem.replace(problem.clone()).as_ref() != Some(&problem) {
            tracing::warn!(?watched, problem, "cannot watch these; trying again");
        }
    };
    loop {
        if let Ok(path) = locate(&shared, &watched).await.map_err(&mut complain) {
            let request = Request::get(path).metadata_only();
            let mut events = Box::pin(watch(shared.hub.connection.clone(), request, retry.clone(), Metadata::decode));
            while let Some(event) = events.next().await {
                let changed =
                    |name, version| to.send(SupervisorMessage::CredentialChanged(watched.clone(), name, version));
                match event {
                    Event::Listed { items, .. } => {
                        let versions: HashMap<_, _> =
                            items.into_iter().map(|item| (item.name, item.resource_version)).collect();
                        to.send(SupervisorMessage::CredentialsListed(watched.clone(), versions));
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
        tokio::time::sleep(shared.config.health.interval.0).await;
    }
}
