//! `fleetsync wait`: follows objects until they are ready or gone, and names what stands in the way.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use fleetsync_model::{
    api::Condition,
    failure::{name_some, one_line},
    identity::ObjectKind,
    object::{HubObject, MemberRecord},
    shard::Shard,
    status::{Readiness, find},
};

use super::hub::{Hub, Outage, Selection, member_named};
use crate::output;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Options {
    /// NAME, fo/NAME, cfo/NAME or member/NAME [default: those in the namespace, or with -A those of both kinds]
    #[arg(value_name = "OBJECT", conflicts_with = "selector")]
    objects: Vec<String>,
    /// What to wait for
    #[arg(long = "for", value_name = "GOAL", value_enum, default_value_t = Goal::Ready)]
    goal: Goal,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Go on waiting for an object that is Stalled
    #[arg(long)]
    keep_waiting: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Goal {
    #[value(alias = "condition=Ready")]
    Ready,
    Delete,
}

/// How one object or member stands.
#[derive(PartialEq)]
struct Standing {
    ready: Readiness,
    progress: String,
    /// What only the user can clear.
    blocker: Option<String>,
    shard: Shard,
}

impl Standing {
    fn of_object(object: &HubObject) -> (String, Self) {
        let summary = object.status.summary.clone().unwrap_or_default();
        let is_in_force = |stalled: &&Condition| {
            stalled.status == "True" && stalled.observed_generation == Some(object.metadata.generation)
        };
        let stalled = find(&object.status.conditions, "Stalled").filter(is_in_force);
        let standing = Self {
            ready: object.readiness(),
            progress: format!("{}/{} available, ", summary.available, summary.selected),
            blocker: stalled.map(|stalled| format!("{}: {}", stalled.reason, stalled.message)),
            shard: Shard::of(object),
        };
        (object.id.to_string(), standing)
    }

    fn of_member(member: &MemberRecord) -> (String, Self) {
        let standing =
            Self { ready: member.readiness(), progress: String::new(), blocker: None, shard: Shard::default() };
        (format!("MemberCluster/{}", member.metadata.name), standing)
    }

    fn line(&self, name: &str) -> String {
        let Readiness { reason, message, .. } = &self.ready;
        match &self.blocker {
            _ if self.ready.is_true() => format!("{name}: ready"),
            Some(blocker) => one_line(&format!("{name}: {}{blocker}", self.progress), 2048),
            None => one_line(&format!("{name}: {}{reason}: {message}", self.progress), 2048),
        }
    }
}

async fn look(hub: &Hub, options: &Options) -> anyhow::Result<BTreeMap<String, Standing>> {
    let mut found = BTreeMap::new();
    if options.objects.is_empty() {
        let kinds = if hub.namespace.is_some() { &[ObjectKind::Namespaced][..] } else { &ObjectKind::ALL };
        found.extend(hub.objects(kinds, hub.namespace.as_deref(), None).await?.iter().map(Standing::of_object));
        ensure!(
            options.goal == Goal::Delete || !found.is_empty(),
            "no federated object is selected; check -n, -A and -l"
        );
    }
    for reference in &options.objects {
        match (member_named(reference), options.goal) {
            (Some(name), Goal::Ready) => found.extend([Standing::of_member(&hub.member(name).await?)]),
            (Some(name), Goal::Delete) => {
                found.extend(hub.member_if_any(name).await?.iter().map(Standing::of_member));
            }
            (None, Goal::Ready) => found.extend(hub.find(reference).await?.iter().map(Standing::of_object)),
            (None, Goal::Delete) => found.extend(hub.look_up(reference).await?.iter().map(Standing::of_object)),
        }
    }
    Ok(found)
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (hub, start) = (options.selection.connect().await?, Instant::now());
    let (mut shown, mut now) = (BTreeMap::new(), look(&hub, options).await?);
    loop {
        for (name, standing) in now.iter().filter(|(name, standing)| shown.get(*name) != Some(&standing.line(name))) {
            output::print(&(standing.line(name) + "\n"))?;
        }
        for name in shown.keys().filter(|name| !now.contains_key(*name)) {
            output::print(&format!("{name}: gone\n"))?;
        }
        shown = now.iter().map(|(name, standing)| (name.clone(), standing.line(name))).collect();

        let pending = || now.iter().filter(|(_, standing)| options.goal == Goal::Delete || !standing.ready.is_true());
        let stalled = pending().find(|(_, standing)| standing.blocker.is_some());
        // Until the operator has seen a deletion, the status speaks of the living object.
        if let Some((name, standing)) = stalled.filter(|_| options.goal == Goal::Ready && !options.keep_waiting) {
            bail!("stalled: {}; `fleetsync why {name} --cluster C` gives the next step", standing.line(name));
        }
        let Some((name, standing)) = pending().next() else { return Ok(()) };
        if start.elapsed() >= options.timeout {
            let others = name_some(pending().skip(1).map(|(name, _)| name), 5);
            let others = if others.is_empty() { others } else { format!("; also waiting for {others}") };
            let goal = if options.goal == Goal::Delete { " waiting for a deletion" } else { "" };
            let hint =
                hub.lacks_leader(&standing.shard).await.map(|warning| format!("; {warning}")).unwrap_or_default();
            bail!(
                "timed out after {}{goal}: {}{others}{hint}",
                humantime::format_duration(options.timeout),
                standing.line(name)
            );
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        match look(&hub, options).await {
            Ok(found) => now = found,
            Err(error) if error.is::<Outage>() => eprintln!("warning: {error:#}"),
            Err(error) => return Err(error),
        }
    }
}
