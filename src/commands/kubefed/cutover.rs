//! `takeover` and `handback`. What is changed is noted on the resource itself, so any machine can undo it.

use std::time::{Duration, Instant};

use anyhow::bail;
use fleetsync_actors::client::request::Path;
use fleetsync_model::{
    hub::Metadata,
    kubefed::lock::{self, LockObserver},
};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Place;
use crate::{
    commands::hub::{Hub, collection_in},
    output::print,
};

/// Stored data: the replicas, or each webhook's failure policy by name, as JSON.
const BEFORE: &str = "fleetsync.dev/before-takeover";

#[derive(clap::Args)]
pub struct Options {
    /// Only say what would be done
    #[arg(long)]
    dry_run: bool,
    /// How long `takeover` waits for KubeFed's leader lock to run out
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    ValidatingWebhookConfiguration,
    MutatingWebhookConfiguration,
    Deployment,
}

/// Something of KubeFed's that a takeover changes.
pub struct Part {
    role: Role,
    live: Value,
}

impl Role {
    fn kind(self) -> &'static str {
        match self {
            Self::ValidatingWebhookConfiguration => "ValidatingWebhookConfiguration",
            Self::MutatingWebhookConfiguration => "MutatingWebhookConfiguration",
            Self::Deployment => "Deployment",
        }
    }

    fn collection(self, namespace: &str) -> anyhow::Result<Path> {
        let plural = self.kind().to_lowercase() + "s";
        match self {
            Self::Deployment => collection_in("apps/v1", Some(namespace), &plural),
            _ => collection_in("admissionregistration.k8s.io/v1", None, &plural),
        }
    }
}

impl Part {
    fn webhooks(&self) -> impl Iterator<Item = &Value> {
        self.live["webhooks"].as_array().into_iter().flatten()
    }

    fn name(&self) -> &str {
        self.live["metadata"]["name"].as_str().unwrap_or_default()
    }

    fn is_of(&self, namespace: &str) -> bool {
        let is_elsewhere = |webhook: &Value| {
            webhook["clientConfig"]["service"]["namespace"].as_str().is_some_and(|its| its != namespace)
        };
        match self.role {
            Role::Deployment => {
                self.name() == lock::NAME
                    || self.live["metadata"]["labels"]["kubefed-control-plane"] == "controller-manager"
            }
            _ => {
                ["validations.core.kubefed.io", "mutation.core.kubefed.io"]
                    .iter()
                    .any(|name| self.name().starts_with(name))
                    && !self.webhooks().any(is_elsewhere)
            }
        }
    }

    pub fn title(&self) -> String {
        format!("{}/{}", self.role.kind(), self.name())
    }

    /// In the form of [`BEFORE`].
    fn setting(&self) -> Value {
        let policy = |webhook: &Value| Some((webhook["name"].as_str()?.to_owned(), webhook["failurePolicy"].clone()));
        if self.role == Role::Deployment {
            self.live["spec"]["replicas"].clone()
        } else {
            Map::from_iter(self.webhooks().filter_map(policy)).into()
        }
    }

    fn taken_over(&self) -> Value {
        match self.setting() {
            Value::Object(policies) => policies.into_iter().map(|(name, _)| (name, "Ignore")).collect(),
            _ => 0.into(),
        }
    }

    fn before(&self) -> Option<Value> {
        serde_json::from_str(self.live["metadata"]["annotations"][BEFORE].as_str()?).ok()
    }

    fn describe(setting: &Value) -> String {
        match setting {
            Value::Object(policies) if policies.values().all(|policy| policy == "Ignore") => "fails open".into(),
            Value::Object(_) => "fails closed".into(),
            replicas => format!("{replicas} replicas"),
        }
    }

    pub fn state(&self) -> String {
        Self::describe(&self.setting()) + if self.before().is_some() { ", since a takeover" } else { "" }
    }

    async fn set(&self, hub: &Hub, options: &Options, setting: &Value, before: Option<Value>) -> anyhow::Result<()> {
        let metadata = Metadata::deserialize(&self.live["metadata"])?;
        let mut patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "annotations": {BEFORE: before.map(|before| before.to_string())}}});
        if self.role == Role::Deployment {
            patch["spec"]["replicas"] = setting.clone();
        } else {
            patch["webhooks"] = self.webhooks().cloned().collect();
            for webhook in patch["webhooks"].as_array_mut().into_iter().flatten() {
                if let Some(policy) = webhook["name"].as_str().and_then(|name| setting.get(name)) {
                    webhook["failurePolicy"] = policy.clone();
                }
            }
        }
        if !options.dry_run {
            hub.patch_in(self.role.collection(&options.place.system.kubefed_namespace)?, &metadata, patch).await?;
        }
        let note = if options.dry_run { " (dry run)" } else { "" };
        print(&format!("{}: {} -> {}{note}\n", self.title(), Self::describe(&self.setting()), Self::describe(setting)))
    }
}

pub async fn parts(hub: &Hub, namespace: &str) -> anyhow::Result<Vec<Part>> {
    let mut parts = Vec::new();
    for role in [Role::ValidatingWebhookConfiguration, Role::MutatingWebhookConfiguration, Role::Deployment] {
        let all = hub.values(role.collection(namespace)?, None).await?;
        parts.extend(all.into_iter().map(|live| Part { role, live }).filter(|part| part.is_of(namespace)));
    }
    Ok(parts)
}

pub async fn takeover(options: &Options) -> anyhow::Result<()> {
    let (hub, namespace) = options.place.connect().await?;
    let parts = parts(&hub, namespace).await?;
    if parts.iter().all(|part| part.role != Role::Deployment) {
        eprintln!("warning: the namespace {namespace} has no Deployment {}; if it runs elsewhere, stop it", lock::NAME);
    }
    for part in parts.iter().filter(|part| part.setting() != part.taken_over()) {
        part.set(&hub, options, &part.taken_over(), part.before().or(Some(part.setting()))).await?;
    }
    if options.dry_run {
        return Ok(());
    }
    until_unlocked(&hub, namespace, options.timeout).await?;
    print("KubeFed's leader lock is free. An operator with `[kubefed] enabled = true` now looks after its kinds.\n")
}

pub async fn until_unlocked(hub: &Hub, namespace: &str, timeout: Duration) -> anyhow::Result<()> {
    let (start, mut observers) = (Instant::now(), <[LockObserver; 2]>::default());
    loop {
        let looks = observers.iter_mut().zip(hub.kubefed_claims(namespace).await?);
        let holders: Vec<_> =
            looks.filter_map(|(observer, claim)| observer.holder(claim, Instant::now(), Timestamp::now())).collect();
        match holders.first() {
            None => return Ok(()),
            Some(holder) if start.elapsed() >= timeout => {
                bail!(
                    "{holder:?} still holds KubeFed's leader lock; run `fleetsync kubefed takeover`, and stop whatever scales it up again"
                )
            }
            Some(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

pub async fn handback(options: &Options) -> anyhow::Result<()> {
    let (hub, namespace) = options.place.connect().await?;
    let changed: Vec<_> =
        parts(&hub, namespace).await?.into_iter().filter_map(|part| Some((part.before()?, part))).collect();
    for (before, part) in &changed {
        part.set(&hub, options, before, None).await?;
    }
    print(match changed.is_empty() {
        true => "Nothing here was changed by a takeover.\n",
        false => "fleetsync leaves KubeFed's kinds alone as soon as its controller holds the leader lock.\n",
    })
}
