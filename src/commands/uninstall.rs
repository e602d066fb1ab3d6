//! `fleetsync uninstall`: lets go of the hub's objects, and touches no member.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, ensure};
use fleetsync_actors::client::request::Path;
use fleetsync_model::{config::Shard, hub::Metadata, identity::ObjectKind};
use serde_json::json;

use super::hub::{Hub, MEMBERS, NotInstalled, refusal_code};
use crate::{confirm::Consent, hub_access::HubAccess, output::print};

/// An object that changes under its patch is taken up in the next round.
const ROUNDS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Also delete the CRDs, and with them every federated object and MemberCluster
    #[arg(long)]
    delete_crds: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    hub: HubAccess,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let hub = Hub::connect(&options.hub).await?;
    if options.delete_crds {
        options.consent.ask("this deletes every federated object and MemberCluster on the hub")?;
    }
    if !options.consent.dry_run {
        // If they cannot be listed, the release below says so.
        let objects = hub.objects(&ObjectKind::ALL, None, None).await.unwrap_or_default();
        for shard in objects.iter().map(Shard::of).chain([Shard::default()]).collect::<BTreeSet<_>>() {
            until_stopped(&hub, &shard).await?;
        }
    }
    let note = options.consent.note();
    for round in 0.. {
        let held = with_finalizer(&hub).await?;
        ensure!(
            held.is_empty() || round < ROUNDS,
            "the finalizers keep coming back; stop the operator, and run this again"
        );
        for object in &held {
            if options.consent.dry_run || release(&hub, object).await? {
                let left = if object.metadata.deletion_timestamp.is_some() {
                    "; it was being deleted, so its copies are now strays"
                } else {
                    ""
                };
                print(&format!("{} released{left}{note}\n", object.title))?;
            }
        }
        if held.is_empty() || options.consent.dry_run {
            break;
        }
    }
    for crd in fleetsync_model::crds().iter().filter(|_| options.delete_crds) {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let options = json!({"dryRun": options.consent.dry_run.then_some(["All"])});
        match hub.send(hub.client.delete(Path::crds().join(name), &options)).await {
            Err(error) if refusal_code(&error) == Some(404) => {}
            deleted => deleted.and_then(|_| print(&format!("{name} deleted{note}\n")))?,
        }
    }
    print(
        "The copies on the members keep running, with their marks: a new install with the same hub.id takes them back.\n",
    )
}

/// An operator whose roles went with its chart could not give up its Lease, so that is left to expire.
async fn until_stopped(hub: &Hub, shard: &Shard) -> anyhow::Result<()> {
    let leader = async || hub.leader_of(shard).await.context("cannot tell whether the operator is running");
    let Some(first) = leader().await? else { return Ok(()) };
    eprintln!("{}/{} holds the Lease; waiting to see whether it is still running", first.namespace, first.pod);
    while let Some(now) = leader().await? {
        ensure!(
            now.renewed == first.renewed,
            "the operator is running, and would put its finalizers back; stop it first, with `helm uninstall` or by scaling it to 0"
        );
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// An object or a member that has our finalizer.
struct Held {
    title: String,
    plural: String,
    metadata: Metadata,
}

async fn with_finalizer(hub: &Hub) -> anyhow::Result<Vec<Held>> {
    let mut held = Vec::new();
    for kind in ObjectKind::ALL {
        let objects = unless_uninstalled(hub.objects(std::slice::from_ref(&kind), None, None).await)?.into_iter();
        held.extend(objects.map(|object| Held {
            title: object.id.to_string(),
            plural: kind.plural().into(),
            metadata: object.metadata,
        }));
    }
    held.extend(unless_uninstalled(hub.members().await)?.into_iter().map(|member| Held {
        title: format!("MemberCluster/{}", member.metadata.name),
        plural: MEMBERS.into(),
        metadata: member.metadata,
    }));
    held.retain(|held| held.metadata.has_finalizer());
    Ok(held)
}

/// An earlier run, or `kubectl delete`, may have removed a CRD.
fn unless_uninstalled<T>(listed: anyhow::Result<Vec<T>>) -> anyhow::Result<Vec<T>> {
    listed.or_else(|error| if error.is::<NotInstalled>() { Ok(Vec::new()) } else { Err(error) })
}

/// False if it has changed or gone since it was read.
async fn release(hub: &Hub, Held { plural, metadata, .. }: &Held) -> anyhow::Result<bool> {
    let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": metadata.foreign_finalizers()}});
    match hub.patch(plural, metadata, patch).await {
        Err(error) if matches!(refusal_code(&error), Some(404 | 409)) => Ok(false),
        patched => patched.map(|()| true),
    }
}
