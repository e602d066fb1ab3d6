//! `fleetsync rebalance`: has the picks and the shares of objects made afresh, a few objects at a time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use fleetsync_model::{
    api::{ClusterState, Placement},
    failure::{Reason, one_line},
    hub::HubObject,
    identity::ObjectKind,
};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::{
    consequences,
    forecast::planner,
    hub::{Hub, Selection, refusal_code},
    inputs::InputLoader,
    operator::Identity,
    survey::Survey,
};
use crate::{confirm::Consent, output::print};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["objects", "all", "selector"]))]
pub struct Options {
    /// NAME, fo/NAME or cfo/NAME
    #[arg(value_name = "OBJECT")]
    objects: Vec<String>,
    /// Every object in the namespace, or with -A those of both kinds
    #[arg(long)]
    all: bool,
    /// How many objects move at a time
    #[arg(long, value_name = "COUNT", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    at_once: u16,
    /// How long one object may take to move, before those that wait for their turn are given up
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    selection: Selection,
}

fn can_move(object: &HubObject) -> bool {
    let placement = object.spec.as_ref().map(|spec| &spec.placement);
    !object.is_deleting() && placement.is_ok_and(|it| it.pick.is_some() || !it.divide_replicas.is_empty())
}

async fn chosen(hub: &Hub, options: &Options) -> anyhow::Result<Vec<HubObject>> {
    let mut objects = Vec::new();
    for name in &options.objects {
        let object = hub.find_one(name).await?;
        ensure!(can_move(&object), "{} has neither pick nor divideReplicas, so it has nothing to rebalance", object.id);
        objects.push(object);
    }
    if objects.is_empty() {
        let kinds = if hub.namespace.is_some() { &[ObjectKind::Namespaced][..] } else { &ObjectKind::ALL };
        objects.extend(hub.objects(kinds, hub.namespace.as_deref(), None).await?.into_iter().filter(can_move));
    }
    ensure!(!objects.is_empty(), "no object with pick or divideReplicas was found; -A looks in every namespace");
    Ok(objects)
}

async fn preview(hub: &Hub, objects: &[HubObject], (text, identity): (&str, &Identity)) -> anyhow::Result<Vec<String>> {
    let (inspector, members, others) = (hub.inspector(identity).await?, hub.members().await?, hub.neighbours().await?);
    let (fleet, survey) = (hub.fleet(&members, &inspector.config).await?, Survey::new(&inspector, &members, &others));
    let loader = InputLoader::of_hub(&inspector, &survey, &members);
    let plan = async |object: &HubObject| {
        loader.for_moves(object, &mut planner(&inspector, object, &object.status).await?, &fleet).await
    };
    let mut lines = Vec::new();
    for object in objects {
        let mut edited = object.clone();
        if let Ok(spec) = &mut edited.spec {
            let placement = Placement { rebalance: Some(text.into()), ..Placement::clone(&spec.placement) };
            Arc::make_mut(spec).placement = placement.into();
        }
        lines.extend(consequences::lines(object, None, [plan(object).await?, plan(&edited).await?]));
    }
    Ok(lines)
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (hub, text) = (options.selection.connect().await?, Timestamp::now().to_string());
    let objects = chosen(&hub, options).await?;
    match preview(&hub, &objects, (&text, &options.identity)).await {
        Ok(lines) if !consequences::show(&lines)? => {}
        Ok(_) => options.consent.ask("this removes copies")?,
        // A tenant may edit its objects, and not read the members.
        Err(error) if refusal_code(&error) == Some(403) && !options.consent.dry_run => {
            options.consent.ask(&format!("what this moves cannot be shown, since {error}"))?
        }
        Err(error) => return Err(error),
    }
    // Only those that others wait for are followed.
    let (at_once, hub, text) = (usize::from(options.at_once), &hub, &text);
    let awaited = objects.len().saturating_sub(at_once);
    let rebalance = |(place, object): (usize, HubObject)| async move {
        if !options.consent.dry_run {
            let patch = json!({"spec": {"placement": {"rebalance": text}}});
            let failed = || format!("{} and those after it were left as they are", object.id);
            hub.patch(object.id.kind.plural(), &object.metadata, patch).await.with_context(failed)?;
        }
        print(&format!("{} is being rebalanced{}\n", one_line(&object.id.to_string(), 1024), options.consent.note()))?;
        if place < awaited && !options.consent.dry_run {
            until_moved(hub, &object, options.timeout).await
        } else {
            Ok(())
        }
    };
    stream::iter(objects.into_iter().enumerate()).map(rebalance).buffered(at_once).try_collect().await
}

/// `before` is the object as it was before the edit. One that was not well then need not be so afterwards.
async fn until_moved(hub: &Hub, before: &HubObject, timeout: Duration) -> anyhow::Result<()> {
    let (start, id) = (Instant::now(), &before.id);
    loop {
        let Some(now) =
            hub.objects(std::slice::from_ref(&id.kind), id.namespace.as_deref(), Some(&id.name)).await?.pop()
        else {
            return Ok(());
        };
        let is_moving = now.status.clusters.iter().any(|entry| {
            let reason = entry.reason.as_deref().and_then(Reason::parse);
            entry.state == ClusterState::Removing
                || matches!(reason, Some(Reason::Pending | Reason::WaitingForReplacement))
        });
        let is_seen = now.status.observed_generation == now.metadata.generation;
        if now.is_ready() || (!before.is_ready() && is_seen && !is_moving) {
            return Ok(());
        }
        if start.elapsed() >= timeout {
            let (ready, timeout) = (now.readiness(), humantime::format_duration(timeout));
            let cause = one_line(&format!("{}: {}", ready.reason, ready.message), 2048);
            bail!(
                "{id} has not finished moving after {timeout}, so the objects not listed above were left as they are: {cause}"
            );
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
