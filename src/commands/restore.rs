//! `fleetsync restore begin` and `finish`, between which nothing is written to any member.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use fleetsync_actors::client::request::{Path, Request};
use fleetsync_model::{
    conditions::whole_seconds,
    failure::name_some,
    hub::HubObject,
    identity::ObjectKind,
    lease,
    restore::{self, CONFIG_MAP, Record},
    serial,
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use serde_json::json;

use super::{
    diff::{Comparison, Outcome, Report},
    hub::{FIELD_MANAGER, Hub, collection_in, objects_of, refusal_code},
    operator::Identity,
};
use crate::{
    confirm::Consent,
    hub_access::HubAccess,
    output::{print, print_changes},
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const OBJECTS_AT_ONCE: usize = 8;
pub const IN_PROGRESS: &str = "the hub is being restored, so no member is written to and no status is current; `fleetsync restore finish` ends that";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop all writes to the members, before a backup is put back
    Begin {
        /// How long to wait for the operators to confirm
        #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = humantime::parse_duration)]
        timeout: Duration,
        #[command(flatten)]
        target: Target,
    },
    /// Show what the restored hub would revert, make again or delete, and then let it
    Finish {
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    access: HubAccess,
}

pub async fn run(command: &Command) -> anyhow::Result<()> {
    let (Command::Begin { target, .. } | Command::Finish { target, .. }) = command;
    let hub = Hub::connect(&target.access).await?;
    let namespace = hub.settings(&target.identity).await?.hub.namespace.0;
    match command {
        Command::Begin { timeout, .. } => begin(&hub, &namespace, *timeout).await,
        Command::Finish { consent, .. } => finish(&hub, &namespace, &target.identity, consent).await,
    }
}

async fn read(hub: &Hub, namespace: &str) -> anyhow::Result<Record> {
    let found =
        hub.list(Path::core(Some(namespace), "configmaps"), Some(CONFIG_MAP), |json| serde_json::from_str(json));
    let never = || serde_json::from_value(restore::manifest(Timestamp::UNIX_EPOCH, true));
    Ok(found.await?.pop().map_or_else(never, Ok)?)
}

async fn write(hub: &Hub, namespace: &str, began: Timestamp, is_finished: bool) -> anyhow::Result<()> {
    let path = Path::core(Some(namespace), "configmaps").join(CONFIG_MAP);
    hub.send(Request::apply_as(CONFIG_MAP, path, &restore::manifest(began, is_finished))).await.map(drop)
}

/// False too if the user may not read the record.
pub async fn is_in_progress(hub: &Hub, identity: &Identity) -> bool {
    let Ok(settings) = hub.settings(identity).await else { return false };
    read(hub, &settings.hub.namespace.0).await.is_ok_and(|record| record.in_progress().is_some())
}

async fn begin(hub: &Hub, namespace: &str, timeout: Duration) -> anyhow::Result<()> {
    let earlier = read(hub, namespace).await?;
    // An operator tells two restores apart by their order, whatever this machine's clock says.
    let began =
        earlier.in_progress().unwrap_or(whole_seconds(Timestamp::now()).max(earlier.began() + Duration::from_secs(1)));
    match write(hub, namespace, began, false).await {
        // The hub is new, and the operator has yet to be installed.
        Err(error) if refusal_code(&error) == Some(404) => {
            let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            hub.send(Request::create_as(FIELD_MANAGER, Path::core(None, "namespaces"), &manifest)).await?;
            write(hub, namespace, began, false).await?;
        }
        written => written?,
    }
    let start = Instant::now();
    loop {
        let leases = collection_in("coordination.k8s.io/v1", Some(namespace), "leases")?;
        let mut leases = hub.list(leases, None, |json| serde_json::from_str::<Lease>(json)).await?;
        leases.retain(|it| lease::hub_id(it).is_some());
        let record = read(hub, namespace).await?;
        let leading = leases.iter().filter(|it| lease::live_holder(it, Timestamp::now()).is_some());
        let silent =
            Vec::from_iter(leading.filter_map(|it| it.metadata.name.as_ref()).filter(|name| !record.is_held_by(name)));
        if silent.is_empty() {
            if leases.is_empty() {
                eprintln!(
                    "warning: namespace {namespace} has no operator's Lease. One that starts there will hold its work. For another namespace, give its settings with --config."
                );
            }
            return print(
                "Nothing is written to any member now. Restore the hub, and then run `fleetsync restore finish`.\n",
            );
        }
        ensure!(
            start.elapsed() < timeout,
            "do not restore yet: the holder of the Lease {} has not confirmed that it has stopped; read its log, or stop it, and run this again",
            name_some(silent, 5)
        );
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The hub's objects, and what they would change.
async fn preview(hub: &Hub, identity: &Identity) -> anyhow::Result<(Vec<HubObject>, Report)> {
    let (members, objects) = (hub.members().await?, hub.objects(&ObjectKind::ALL, None, None).await?);
    let inspector = hub.inspector(identity).await?;
    let fleet = hub.fleet(&members, &inspector.config).await?;
    let (comparison, mut report) = (Comparison::new(&inspector, (&members, &fleet), &objects, &[]), Report::default());
    for object in &objects {
        report.objects.extend(comparison.as_assigned(object).await);
    }
    drop(comparison);
    Ok((objects, report))
}

async fn finish(hub: &Hub, namespace: &str, identity: &Identity, consent: &Consent) -> anyhow::Result<()> {
    let began = read(hub, namespace).await?.in_progress();
    let began = began.context("no restore is in progress; `fleetsync restore begin` starts one")?;
    let (objects, report) = preview(hub, identity).await?;
    print_changes(&report.text())?;
    let kubefeds = hub.all_kinds().await?.iter().any(|kind| !kind.is_native());
    let [deleted, reverted, made] = report.count_all();
    let counts = format!("{reverted} copies would be reverted, {made} made again and {deleted} deleted");
    match report.verdict(0).outcome {
        _ if kubefeds => consent.ask(&format!("{counts}, and KubeFed's objects are not checked"))?,
        _ if objects.is_empty() => {
            consent.ask("the hub has no federated object, and one that comes later is not held")?
        }
        Outcome::Same => print(&format!("The members match the hub's {} objects.\n", objects.len()))?,
        Outcome::Different => consent.ask(&counts)?,
        Outcome::Error => consent.ask(&format!("{counts}, and some would fail or cannot be checked"))?,
    }
    if consent.dry_run {
        return print(&format!("{counts}{}\n", consent.note()));
    }
    let (now, again) = preview(hub, identity).await?;
    let versions =
        |all: &[HubObject]| Vec::from_iter(all.iter().map(|it| (it.metadata.uid.clone(), it.metadata.generation)));
    ensure!(
        versions(&now) == versions(&objects) && again.count_all() == report.count_all(),
        "the hub has changed meanwhile, so the hold stays; run this again once the backup is all there"
    );
    let known = stream::iter(objects.iter().filter(|object| object.status.is_assessed()));
    known.map(|object| put_ahead(hub, object)).buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>().await?;
    write(hub, namespace, began, true).await?;
    print(
        "The restore is finished, and the operator goes on. `fleetsync strays` lists the copies that the hub knows nothing of.\n",
    )
}

/// The user has seen what it changes, so no copy is held as `MemberAhead`.
async fn put_ahead(hub: &Hub, object: &HubObject) -> anyhow::Result<()> {
    let path = objects_of(&object.id.kind, object.id.namespace.as_deref())?.join(&object.id.name).join("status");
    let offset = serial::leap(object.status.serial_offset, Timestamp::now());
    let patch = json!({"status": {"serialOffset": offset}});
    hub.send(Request::merge_patch_as(FIELD_MANAGER, path, &patch)).await.map(drop)
}
