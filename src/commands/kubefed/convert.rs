//! `fleetsync kubefed convert`. It deletes a KubeFed object only once a native one holds all its copies, so it can be run again.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_actors::client::request::{Path, Request};
use fleetsync_model::{
    api::API_VERSION,
    failure::one_line,
    fleet::Fleet,
    hub::{HubObject, MemberRecord, Waivers},
    identity::ObjectKind,
    kubefed::{
        self, ORPHAN,
        convert::{Conversion, ORIGIN, convert},
    },
};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::{
    Place,
    cutover::until_unlocked,
    installation::{Installation, core},
};
use crate::{
    commands::{
        hub::{FIELD_MANAGER, Hub, MEMBERS, collection_in, fleet, objects_of, refusal_code},
        operator::Identity,
        print_documents,
    },
    confirm::Consent,
};

#[derive(clap::Args)]
pub struct Options {
    /// Only the objects in this namespace [default: all, and then the KubeFedClusters go too]
    #[arg(short, long)]
    namespace: Option<String>,
    /// How long to wait for the operator at each step
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    place: Place,
}

/// A MemberCluster to be made, and its Secret.
struct Joining {
    secret: Value,
    member: Value,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (hub, system) = options.place.connect().await?;
    let found = Installation::read(&hub, system, options.namespace.as_deref()).await?;
    ensure!(
        !found.clusters.is_empty() || !found.objects.is_empty(),
        "the namespace {system} has nothing to convert; check --kubefed-namespace"
    );
    let (home, present) = (hub.settings(&options.identity).await?.hub.namespace.0, hub.members().await?);
    let mut joining = Vec::new();
    for record in &found.clusters {
        joining.extend(
            member_for(&hub, &home, record, &present)
                .await
                .with_context(|| format!("KubeFedCluster {}", record.metadata.name))?,
        );
    }
    let mut members = found.fleet.clone();
    members.extend(fleet(&present, MemberRecord::facts));

    let in_scope = found.objects.iter().filter(|object| options.namespace.is_none() || object.id.namespace.is_some());
    let (namespaces, contents): (Vec<_>, Vec<_>) =
        in_scope.partition(|object| object.kubefed().is_some_and(|theirs| theirs.kind.is_namespace()));
    let mut work = Work { hub: &hub, options, found: &found, members, left: Vec::new() };
    if options.consent.dry_run {
        let conversions = [work.prepare(&contents), work.prepare(&namespaces)].into_iter().flatten();
        let manifests =
            joining.into_iter().map(|one| one.member).chain(conversions.filter_map(|(_, manifest)| manifest));
        return print_documents(&manifests.collect::<Vec<_>>());
    }
    let warning = format!(
        "this replaces {} of KubeFed's objects with native ones, and adds {} MemberClusters, which native objects may select too",
        namespaces.len() + contents.len(),
        joining.len()
    );
    options.consent.ask(&warning)?;
    until_unlocked(&hub, system, options.timeout.min(Duration::from_secs(20))).await?;
    for Joining { secret, member } in &joining {
        put(&hub, collection_in("v1", Some(&home), "secrets")?, secret).await?;
        put(&hub, collection_in(API_VERSION, None, MEMBERS)?, member).await?;
    }
    // Contents go first: they need their FederatedNamespace for as long as they are KubeFed's.
    work.hand_over(&contents).await?;
    work.hand_over(&namespaces).await?;
    ensure!(
        work.left.is_empty(),
        "{} objects are still KubeFed's; deal with what is said above, and run this again",
        work.left.len()
    );
    for record in found.clusters.iter().filter(|_| options.namespace.is_none()) {
        hub.delete_in(core(Some(system), "kubefedclusters")?, &record.metadata).await?;
        eprintln!("KubeFedCluster/{0} is now MemberCluster/{0}", record.metadata.name);
    }
    Ok(())
}

/// `None` if the cluster is a member already.
async fn member_for(
    hub: &Hub,
    home: &str,
    record: &MemberRecord,
    present: &[MemberRecord],
) -> anyhow::Result<Option<Joining>> {
    let (name, spec) = (&record.metadata.name, &record.kubefed().context("it cannot be read")?.spec);
    let read = async |namespace: Option<&str>, secret: &str, key: &str| {
        let found =
            hub.values(collection_in("v1", namespace, "secrets")?, Some(secret)).await?.pop().unwrap_or_default();
        let stored = found["data"][key]
            .as_str()
            .with_context(|| format!("the Secret {secret} is missing, or lacks the key {key}"))?;
        anyhow::Ok(String::from_utf8_lossy(&BASE64_STANDARD.decode(stored)?).trim().to_owned())
    };
    if let Some(member) = present.iter().find(|member| member.metadata.name == *name) {
        let secret = member
            .spec
            .as_ref()
            .ok()
            .and_then(|spec| spec.kubeconfig_secret_ref.as_ref())
            .context("a MemberCluster of this name has no kubeconfig to compare")?;
        let kubeconfig = read(
            secret.namespace.as_deref().or(Some(home)),
            &secret.name,
            secret.key.as_deref().unwrap_or("kubeconfig"),
        )
        .await?;
        let (theirs, clusters) = (spec.endpoint(), Kubeconfig::from_yaml(&kubeconfig).unwrap_or_default().clusters);
        let theirs = theirs["server"].as_str().unwrap_or_default().trim_end_matches('/');
        let mut servers = clusters.into_iter().filter_map(|entry| entry.cluster?.server);
        ensure!(
            servers.any(|server| server.trim_end_matches('/') == theirs),
            "a MemberCluster of this name has another address; make the two agree"
        );
        return Ok(None);
    }
    ensure!(
        spec.waivers() == Waivers::default(),
        "a MemberCluster cannot disable single TLS checks; run `fleetsync join {name}` first"
    );
    let token = read(record.metadata.namespace.as_deref(), &spec.secret_ref.name, "token").await?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": spec.endpoint()}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    let (secret, origin) = (format!("kubefed-{name}"), json!({ORIGIN: format!("KubeFedCluster/{name}")}));
    Ok(Some(Joining {
        member: json!({
            "apiVersion": API_VERSION,
            "kind": "MemberCluster",
            "metadata": {"name": name, "labels": record.metadata.labels, "annotations": origin},
            "spec": {"kubeconfigSecretRef": {"name": secret}},
        }),
        secret: json!({"metadata": {"name": secret, "annotations": origin}, "stringData": {"kubeconfig": kubeconfig.to_string()}}),
    }))
}

/// Creates the resource, or replaces what an earlier run made of the same origin.
async fn put(hub: &Hub, collection: Path, manifest: &Value) -> anyhow::Result<()> {
    let metadata = &manifest["metadata"];
    let name = metadata["name"].as_str().unwrap_or_default();
    let request = match hub.values(collection.clone(), Some(name)).await?.pop() {
        None => Request::create_as(FIELD_MANAGER, collection, manifest),
        Some(earlier) if earlier["metadata"]["annotations"][ORIGIN] == metadata["annotations"][ORIGIN] => {
            let mut next = manifest.clone();
            next["metadata"] = earlier["metadata"].clone();
            Request::replace_as(FIELD_MANAGER, collection.join(name), &next)
        }
        Some(_) => bail!("{name} exists already, and is not from a conversion; rename or delete it"),
    };
    hub.send(request).await.map(drop)
}

struct Work<'a> {
    hub: &'a Hub,
    options: &'a Options,
    found: &'a Installation,
    members: Fleet,
    left: Vec<&'a HubObject>,
}

impl<'a> Work<'a> {
    fn leave(&mut self, object: &'a HubObject, why: impl std::fmt::Display) {
        eprintln!("{} stays: {}", object.id, one_line(&format!("{why:#}"), 1024));
        self.left.push(object);
    }

    /// Each one's native manifest. A FederatedNamespace that only governs placement needs none.
    fn prepare(&mut self, objects: &[&'a HubObject]) -> Vec<(&'a HubObject, Option<Value>)> {
        let mut prepared = Vec::new();
        for (object, theirs) in objects.iter().filter_map(|&object| Some((object, object.kubefed()?))) {
            let (id, is_namespace) = (&object.id, theirs.kind.is_namespace());
            if is_namespace && self.left.iter().any(|other| other.id.namespace == id.namespace) {
                self.leave(object, "something in its namespace does");
            } else if is_namespace
                && (id.namespace.as_ref() != Some(&id.name) || self.found.settings.is_system_namespace(&id.name))
            {
                prepared.push((object, None));
            } else {
                match convert(object, theirs, &self.found.inputs(object), &self.members) {
                    Ok(Conversion { manifest, notes }) => {
                        notes.iter().for_each(|note| eprintln!("note: {id}: {note}"));
                        prepared.push((object, Some(manifest)));
                    }
                    Err(why) => self.leave(object, why),
                }
            }
        }
        prepared
    }

    async fn hand_over(&mut self, objects: &[&'a HubObject]) -> anyhow::Result<()> {
        let mut made = Vec::new();
        for (object, manifest) in self.prepare(objects) {
            let Some(manifest) = manifest else {
                self.retire(object).await?;
                continue;
            };
            let namespace = manifest["metadata"]["namespace"].as_str();
            let kind = if namespace.is_some() { ObjectKind::Namespaced } else { ObjectKind::Cluster };
            match put(self.hub, objects_of(&kind, namespace)?, &manifest).await {
                Ok(()) => made.push((object, HubObject::decode(kind, &manifest.to_string())?.id)),
                Err(error) => self.leave(object, error),
            }
        }
        let start = Instant::now();
        for (object, id) in made {
            let outcome = loop {
                let native = self
                    .hub
                    .objects(std::slice::from_ref(&id.kind), id.namespace.as_deref(), Some(&id.name))
                    .await?
                    .pop();
                let native = native.with_context(|| format!("{id} was deleted meanwhile"))?;
                if holds_every_copy(&native, object) {
                    break self.retire(object).await;
                } else if start.elapsed() >= self.options.timeout {
                    break Err(anyhow::anyhow!("{id} does not hold every copy yet: {}", native.readiness().message));
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            };
            match outcome {
                Ok(()) => eprintln!("{} is now {id}", object.id),
                Err(error) => self.leave(object, error),
            }
        }
        Ok(())
    }

    /// Deletes it from the hub alone, whether or not an operator looks after its kind.
    async fn retire(&self, object: &HubObject) -> anyhow::Result<()> {
        let (id, collection) = (&object.id, objects_of(&object.id.kind, object.id.namespace.as_deref())?);
        let read = async || {
            anyhow::Ok(
                self.hub.objects(std::slice::from_ref(&id.kind), id.namespace.as_deref(), Some(&id.name)).await?.pop(),
            )
        };
        let is_unedited = read().await?.is_some_and(|now| now.metadata.generation == object.metadata.generation);
        ensure!(is_unedited, "it was edited meanwhile");
        self.hub
            .patch_in(collection.clone(), &object.metadata, json!({"metadata": {"annotations": {ORPHAN: "true"}}}))
            .await?;
        self.hub.delete_in(collection.clone(), &object.metadata).await?;
        while let Some(now) = read().await?.filter(|now| now.has_finalizer() && now.metadata.uid == object.metadata.uid)
        {
            let others: Vec<_> = now.metadata.finalizers.iter().filter(|one| *one != kubefed::FINALIZER).collect();
            let patch = json!({"metadata": {"resourceVersion": now.metadata.resource_version, "finalizers": others}});
            match self.hub.patch_in(collection.clone(), &now.metadata, patch).await {
                Err(error) if !matches!(refusal_code(&error), Some(404 | 409)) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

fn holds_every_copy(native: &HubObject, of: &HubObject) -> bool {
    let status = &native.status;
    let holds = |name: &str| {
        status.clusters.iter().any(|entry| {
            entry.name.as_str() == name
                && entry.revision.is_some()
                && entry.revision.as_deref() == status.revision.as_deref()
        })
    };
    status.observed_generation == native.metadata.generation
        && of.kubefed().into_iter().flat_map(|theirs| &theirs.status.clusters).all(|entry| holds(&entry.name))
}
