//! `fleetsync wait`: follows objects until they are ready or gone, and names what stands in the way.

mod standing;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use fleetsync_model::{conditions::Readiness, failure::name_some, identity::ObjectKind, milestone::Gate};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    hub::{Outage, Selection, member_named},
    operator::Identity,
    pipeline::{JsonOutput, Tolerance, print_json},
    restore,
};
use crate::output;
use standing::{LazyInspector, Standing};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const CATCHING_UP: Duration = Duration::from_secs(3);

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
    /// Also succeed where a rollout waits for these
    #[arg(long, value_name = "GATE", value_delimiter = ',', value_enum)]
    succeed_at: Vec<GateName>,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    output: JsonOutput,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Goal {
    #[value(alias = "condition=Ready")]
    Ready,
    Delete,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum GateName {
    Approval,
    Window,
}

type Standings = BTreeMap<String, Standing>;

/// The causes are public API.
struct Ending {
    cause: String,
    message: String,
    is_success: bool,
}

impl Options {
    /// The objects that it has to wait for. Unreachable members are tolerated for all of them together, or for none.
    fn pending<'a>(&self, all: &'a Standings) -> Vec<(&'a String, &'a Standing)> {
        let unreachable = BTreeSet::from_iter(all.values().flat_map(|standing| &standing.lacks_only));
        let is_far_enough = |standing: &Standing| {
            let has_arrived = match standing.gate {
                Some(Gate::Approval) => self.succeed_at.contains(&GateName::Approval),
                Some(Gate::Window) => self.succeed_at.contains(&GateName::Window),
                None => standing.ready.is_true() || !standing.lacks_only.is_empty(),
            };
            let is_tolerated = standing.lacks_only.is_empty() || unreachable.len() <= self.tolerance.unreachable;
            self.goal == Goal::Ready && has_arrived && is_tolerated
        };
        all.iter().filter(|(_, standing)| !is_far_enough(standing)).collect()
    }

    /// With `-o json`, the standard output has only that.
    fn say(&self, line: &str) -> anyhow::Result<()> {
        if self.output.is_wanted() {
            eprintln!("{line}");
            return Ok(());
        }
        output::print(&format!("{line}\n"))
    }
}

async fn look(inspector: &LazyInspector<'_>, options: &Options) -> anyhow::Result<Standings> {
    let (hub, mut found, mut objects) = (inspector.hub, BTreeMap::new(), Vec::new());
    if options.objects.is_empty() {
        let kinds = if hub.namespace.is_some() { &[ObjectKind::Namespaced][..] } else { &ObjectKind::ALL };
        objects = hub.objects(kinds, hub.namespace.as_deref(), None).await?;
        ensure!(
            options.goal == Goal::Delete || !objects.is_empty(),
            "no federated object is selected; check -n, -A and -l"
        );
    }
    for reference in &options.objects {
        match (member_named(reference), options.goal) {
            (Some(name), Goal::Ready) => found.extend([Standing::of_member(&hub.member(name).await?)]),
            (Some(name), Goal::Delete) => {
                found.extend(hub.member_if_any(name).await?.iter().map(Standing::of_member));
            }
            (None, Goal::Ready) => objects.extend(hub.find(reference).await?),
            (None, Goal::Delete) => objects.extend(hub.look_up(reference).await?),
        }
    }
    for object in &objects {
        found.extend([match options.goal {
            Goal::Ready => Standing::checked(object, inspector).await,
            Goal::Delete => Standing::of_object(object),
        }]);
    }
    if options.goal == Goal::Ready
        && options.pending(&found).is_empty()
        && restore::is_in_progress(hub, inspector.identity).await
    {
        let restoring =
            Readiness { status: "Unknown".into(), reason: "Restoring".into(), message: restore::IN_PROGRESS.into() };
        objects
            .iter()
            .for_each(|object| _ = found.entry(object.id.to_string()).and_modify(|it| it.outdate(restoring.clone())));
    }
    Ok(found)
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (Ending { cause, message, is_success }, standings) = options.output.or_report(follow(options).await)?;
    if options.output.is_wanted() {
        let entry = |(name, it): (_, &Standing)| json!({"object": name, "ready": it.ready, "stalled": it.blocker.is_some(), "unreachable": it.lacks_only});
        let objects = Value::from_iter(standings.iter().map(entry));
        print_json(&json!({"cause": cause, "succeeded": is_success, "message": message, "objects": objects}))?;
    }
    match is_success {
        true if message.is_empty() => Ok(()),
        true => options.say(&message),
        false => bail!(message),
    }
}

fn success(goal: Goal, all: &Standings) -> Ending {
    let at_gate = all.iter().filter_map(|(name, it)| Some((name, it.gate?))).next();
    let unreachable = BTreeSet::from_iter(all.values().flat_map(|standing| &standing.lacks_only));
    let (cause, mut notes) = match at_gate {
        _ if goal == Goal::Delete => ("Gone".into(), Vec::new()),
        Some((name, gate)) => {
            (gate.reason().to_string(), vec![format!("not rolled out everywhere: {name} is {}", gate.reason())])
        }
        None => (if unreachable.is_empty() { "Ready" } else { "Unreachable" }.into(), Vec::new()),
    };
    notes.extend(
        (!unreachable.is_empty())
            .then(|| format!("not waited for, since they are unreachable: {}", name_some(unreachable, 10))),
    );
    Ending { cause, message: notes.join("; "), is_success: true }
}

async fn follow(options: &Options) -> anyhow::Result<(Ending, Standings)> {
    let (hub, start) = (options.selection.connect().await?, Instant::now());
    let inspector = LazyInspector { hub: &hub, identity: &options.identity, inspector: OnceCell::new() };
    let (mut shown, mut now) = (BTreeMap::new(), look(&inspector, options).await?);
    // What cannot be checked is looked at again once the operator has had time to see an edit.
    if now.values().any(|standing| standing.is_unchecked) {
        tokio::time::sleep(CATCHING_UP.min(options.timeout)).await;
        now = look(&inspector, options).await?;
    }
    loop {
        for (name, standing) in now.iter().filter(|(name, standing)| shown.get(*name) != Some(&standing.line(name))) {
            options.say(&standing.line(name))?;
        }
        for name in shown.keys().filter(|name| !now.contains_key(*name)) {
            options.say(&format!("{name}: gone"))?;
        }
        shown = now.iter().map(|(name, standing)| (name.clone(), standing.line(name))).collect();

        let pending = options.pending(&now);
        let stalled = pending.iter().find_map(|(name, standing)| Some((name, standing, &standing.blocker.as_ref()?.0)));
        // Until the operator has seen a deletion, the status speaks of the living object.
        if let Some((name, standing, reason)) = stalled.filter(|_| options.goal == Goal::Ready && !options.keep_waiting)
        {
            let message =
                format!("stalled: {}; `fleetsync why {name} --cluster C` gives the next step", standing.line(name));
            return Ok((Ending { cause: reason.clone(), message, is_success: false }, now));
        }
        let Some(((name, standing), others)) = pending.split_first() else {
            return Ok((success(options.goal, &now), now));
        };
        if start.elapsed() >= options.timeout {
            let others = name_some(others.iter().map(|(name, _)| name), 5);
            let others = if others.is_empty() { others } else { format!("; also waiting for {others}") };
            let goal = if options.goal == Goal::Delete { " waiting for a deletion" } else { "" };
            let hint = match restore::is_in_progress(&hub, &options.identity).await {
                true if standing.ready.reason != "Restoring" => Some(restore::IN_PROGRESS.into()),
                _ => hub.lacks_leader(&standing.shard).await,
            };
            let (hint, time) =
                (hint.map(|hint| format!("; {hint}")).unwrap_or_default(), humantime::format_duration(options.timeout));
            let message = format!("timed out after {time}{goal}: {}{others}{hint}", standing.line(name));
            return Ok((Ending { cause: "Timeout".into(), message, is_success: false }, now));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        match look(&inspector, options).await {
            Ok(found) => now = found,
            Err(error) if error.is::<Outage>() => eprintln!("warning: {error:#}"),
            Err(error) => return Err(error),
        }
    }
}
