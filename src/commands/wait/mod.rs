//! `fleetsync wait`: follows objects until they are ready or gone, and names what stands in the way.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use fleetsync_model::{
    api::{Condition, FederatedSpec},
    conditions::{Readiness, find},
    config::Shard,
    failure::{Failure, Reason, name_some, one_line},
    hub::{HubObject, MemberRecord},
    identity::ObjectKind,
    select::{Selected, SelectionState, selection_state},
    value_source::SourceId,
};
use tokio::sync::OnceCell;

use super::{
    hub::{Hub, Outage, Selection, member_named},
    inspect::Inspector,
    operator::Identity,
};
use crate::output;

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

/// How one object or member stands.
#[derive(PartialEq)]
struct Standing {
    ready: Readiness,
    progress: String,
    /// What only the user can clear.
    blocker: Option<String>,
    shard: Shard,
    /// What the line has to say besides "ready".
    caveat: String,
    /// It is ready by its status, which could not be checked against what it selects.
    is_unchecked: bool,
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
            caveat: object.pin().map(|pin| format!(", pinned to revision {pin}")).unwrap_or_default(),
            is_unchecked: false,
        };
        (object.id.to_string(), standing)
    }

    /// An edit of a selected resource, or of a source of values, leaves the object's generation as it is, so its status may speak of the past.
    async fn checked(object: &HubObject, inspector: &LazyInspector<'_>) -> (String, Self) {
        let (name, mut standing) = Self::of_object(object);
        // These are found before there is a revision to record.
        let is_about_the_spec = [Reason::InvalidSpec, Reason::TooLarge, Reason::ActorParked, Reason::SelectFailed]
            .iter()
            .any(|reason| reason.to_string() == standing.ready.reason);
        let has_verdict = standing.ready.is_true() || (standing.blocker.is_some() && !is_about_the_spec);
        match if has_verdict { changed_source(object, inspector).await } else { Ok(None) } {
            Ok(None) => {}
            Ok(Some(id)) => {
                (standing.ready, standing.blocker) =
                    (Readiness::not_observed(&format!("the latest change to {id}")), None);
                return (name, standing);
            }
            Err(why) => {
                standing.caveat += &format!(", by its status; its values could not be checked: {why}");
                standing.is_unchecked = true;
            }
        }
        // Nor does the generation change when `kubectl apply` only adds a null to an override.
        let can_change = |spec: &&Arc<FederatedSpec>| !spec.select.is_empty() || !spec.overrides.is_empty();
        let Some(spec) = object.spec.as_ref().ok().filter(|spec| has_verdict && can_change(spec)) else {
            return (name, standing);
        };
        let read = async {
            if spec.select.is_empty() {
                return Ok(Ok(Ok(Selected::default())));
            }
            Ok(inspector.get().await?.select(&object.id, spec, &object.status.inventory, BTreeSet::new()).await)
        };
        let found = match read.await {
            Ok(Ok(Ok(selected))) => {
                (selection_state(object, &selected), "you and the operator may read different kinds".into())
            }
            Ok(Ok(Err(Failure { reason: Reason::SelectFailed, message: why, .. }))) | Err(why) => {
                (SelectionState::Unknown, why)
            }
            // A source has gone, which the operator is about to say, or the hub has not answered.
            Ok(_) => (SelectionState::Stale, String::new()),
        };
        match found {
            (SelectionState::Current, _) => {}
            (SelectionState::Stale, _) => {
                (standing.ready, standing.blocker) =
                    (Readiness::not_observed("the latest change to what it selects or overrides"), None)
            }
            (SelectionState::Unknown, why) => {
                standing.caveat += &format!(", by its status; what it selects could not be checked: {why}");
                standing.is_unchecked = true;
            }
        }
        (name, standing)
    }

    fn of_member(member: &MemberRecord) -> (String, Self) {
        let standing = Self {
            ready: member.readiness(),
            progress: String::new(),
            blocker: None,
            shard: Shard::default(),
            caveat: String::new(),
            is_unchecked: false,
        };
        (format!("MemberCluster/{}", member.metadata.name), standing)
    }

    fn line(&self, name: &str) -> String {
        let Readiness { reason, message, .. } = &self.ready;
        match &self.blocker {
            _ if self.ready.is_true() => one_line(&format!("{name}: ready{}", self.caveat), 2048),
            Some(blocker) => one_line(&format!("{name}: {}{blocker}", self.progress), 2048),
            None => one_line(&format!("{name}: {}{reason}: {message}", self.progress), 2048),
        }
    }
}

async fn changed_source(object: &HubObject, inspector: &LazyInspector<'_>) -> Result<Option<SourceId>, String> {
    if object.status.sources.is_empty() {
        return Ok(None);
    }
    let known = object.status.sources.iter().map(|source| (source.into(), source.resource_version.clone()));
    inspector.get().await?.hub_resources.first_outdated(known).await.map_err(|error| error.to_string())
}

/// Only an object that selects, or has sources, needs one.
struct LazyInspector<'a> {
    hub: &'a Hub,
    identity: &'a Identity,
    inspector: OnceCell<Inspector>,
}

impl LazyInspector<'_> {
    async fn get(&self) -> Result<&Inspector, String> {
        let connect = async || self.hub.own_inspector(self.identity).await.map_err(|error| format!("{error:#}"));
        self.inspector.get_or_try_init(connect).await
    }
}

async fn look(inspector: &LazyInspector<'_>, options: &Options) -> anyhow::Result<BTreeMap<String, Standing>> {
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
    Ok(found)
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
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
        match look(&inspector, options).await {
            Ok(found) => now = found,
            Err(error) if error.is::<Outage>() => eprintln!("warning: {error:#}"),
            Err(error) => return Err(error),
        }
    }
}
