//! `fleetsync diff`: what applying some files to the hub would change on the members.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{anyhow, ensure};
use fleetsync_model::{
    api::{FederatedSpec, FederatedStatus, Mode},
    failure::{name_some, one_line},
    gateway::{PreviewSpec, PreviewStatus},
    hub::{HubObject, MemberRecord},
    identity::ClusterName,
    intent::Intent,
    plan::Situation,
    render::could_take_values,
    rollout::Revision,
    select::{StandIns, could_select_after_edit},
};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    forecast::{Forecast, Proposal, listings, planner},
    gateway,
    hub::{Hub, Scope, objects_of},
    inputs::InputLoader,
    inspect::Inspector,
    operator::Identity,
    survey::{MEMBERS_AT_ONCE, Survey},
};
use crate::{
    files::{Documents, Inputs},
    output,
};

#[derive(clap::Args)]
#[command(group(Inputs::required()))]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    scope: Scope,
}

/// The exit codes, which are those of `kubectl diff`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Same = 0,
    Different = 1,
    Error = 2,
}

pub async fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let hub = options.scope.connect().await?;
    let mut files = Documents::read(&options.inputs, hub.namespace.as_deref().unwrap_or("default"))?;
    if !files.members.is_empty() {
        eprintln!("The MemberClusters in the files are passed over: the members are taken as they are on the hub.");
    }
    let spec = PreviewSpec::Diff { manifests: std::mem::take(&mut files.manifests), namespace: hub.namespace.clone() };
    let ids = files.objects.iter().map(|object| &object.id.namespace).chain(files.others.ids().map(|id| &id.namespace));
    let namespace = ids.flatten().next().cloned();
    let asked =
        if options.identity.is_given() { None } else { gateway::preview(&hub, &spec, namespace.as_deref()).await? };
    let status = match asked {
        Some(status) => status,
        None => {
            let mut status = PreviewStatus::default();
            let compared =
                async { compare(&hub, hub.inspector(&options.identity).await?, files, |_| Ok(()), &mut status).await }
                    .await;
            PreviewStatus { error: compared.err().map(|error| format!("{error:#}")), ..status }
        }
    };
    status.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    for line in status.output.lines() {
        let text = line.trim_start();
        output::print(&format!("{}{}\n", &line[..line.len() - text.len()], output::change(text)))?;
    }
    status.error.map_or(Ok(ExitCode::from(status.exit_code)), |error| Err(anyhow!(error)))
}

/// `check` may refuse any object that the files concern.
pub async fn compare(
    hub: &Hub,
    mut inspector: Inspector,
    mut files: Documents,
    check: impl Fn(&HubObject) -> anyhow::Result<()>,
    status: &mut PreviewStatus,
) -> anyhow::Result<()> {
    let (members, present) = (hub.members().await?, hub.neighbours().await?);
    for object in &mut files.objects {
        keep_what_commands_set(hub, object).await?;
    }
    let mut proposed = with_selecting(files.objects, &present, &files.others);
    proposed.retain(|object| hub.may_show(&object.id));
    proposed.iter().try_for_each(check)?;
    ensure!(
        !proposed.is_empty(),
        "there is no FederatedObject or ClusterFederatedObject in the files, and nothing that one on the hub selects"
    );
    inspector.stand_in(files.others);
    let (listings, fleet) = (listings(&present, &proposed), hub.fleet(&members, &inspector.config).await?);

    let survey = Survey::new(&inspector, &members, &present);
    let loader = InputLoader::of_hub(&inspector, &survey, &members);
    for object in &proposed {
        let Ok(spec) = &object.spec else { continue };
        let stored = present.iter().find(|old| old.id == object.id).map(|old| old.status.clone()).unwrap_or_default();
        let situation = Situation::new(&fleet, &stored, Timestamp::now());
        let mut plan = loader.plan(object, &mut planner(&inspector, object, &stored).await?, situation).await?;
        // A diff shows where things end up.
        plan.gates.clear();
        if let Some(failure) = plan.defect() {
            return Err(anyhow!("{}: {failure}", object.id));
        }
        status.warnings.extend(plan.warnings.iter().map(|warning| format!("{}: {}", object.id, warning.message)));
        let proposal = Proposal { id: &object.id, plan: &plan, fleet: &fleet, stored: &stored, listings: &listings };
        let (mut lines, found) = describe(&proposal, &inspector, &members).await;
        lines.splice(..0, held_by_pin(&inspector, object, spec, &stored).await?);
        if !lines.is_empty() {
            status.exit_code = status.exit_code.max(found.max(Outcome::Different) as u8);
            let mode = match spec.apply.mode {
                Mode::ReportDiff => " (ReportDiff: none of this is written)",
                Mode::ReportDrift => " (ReportDrift: drift is written over only where the manifest changes)",
                Mode::Enforce | Mode::CreateOnly => "",
            };
            status.output += &format!("{}{mode}\n{}\n", one_line(&object.id.to_string(), 1024), lines.join("\n"));
        }
    }
    Ok(())
}

/// Adds the objects on the hub that an edit of the files' other resources may reach.
fn with_selecting(mut proposed: Vec<HubObject>, present: &[HubObject], others: &StandIns) -> Vec<HubObject> {
    for object in present.iter().filter(|object| !object.is_deleting()) {
        if proposed.iter().all(|next| next.id != object.id)
            && others.ids().any(|id| {
                could_select_after_edit(object, id)
                    || object.spec.as_ref().is_ok_and(|spec| could_take_values(&object.id, spec, id))
            })
        {
            proposed.push(object.clone());
        }
    }
    proposed
}

/// An apply leaves alone the pin and the suspensions that a command has set and that the file does not give.
async fn keep_what_commands_set(hub: &Hub, object: &mut HubObject) -> anyhow::Result<()> {
    let collection = objects_of(&object.id.kind, object.id.namespace.as_deref())?;
    let live = hub.list(collection, Some(&object.id.name), |json| serde_json::from_str::<Value>(json)).await?.pop();
    let (Some(live), Ok(spec)) = (live, &mut object.spec) else { return Ok(()) };
    let is_command = |entry: &&Value| {
        ["fleetsync-cli", "kubectl-patch", "kubectl-edit"].iter().any(|name| entry["manager"] == *name)
    };
    let by_commands = || live["metadata"]["managedFields"].as_array().into_iter().flatten().filter(is_command);
    let set = |field: &str| {
        let owned = format!("/fieldsV1/f:spec{}", field.replace('/', "/f:"));
        live["spec"].pointer(field).filter(|_| by_commands().any(|entry| entry.pointer(&owned).is_some()))
    };
    let spec = Arc::make_mut(spec);
    spec.suspend |= set("/suspend").is_some_and(|suspend| suspend == true);
    if let Some(clusters) = set("/suspendOn").filter(|_| spec.suspend_on.is_empty()) {
        spec.suspend_on = serde_json::from_value(clusters.clone())?;
    }
    if let Some((rollout, pin)) = spec.rollout.as_mut().zip(set("/rollout/pin").and_then(Value::as_str)) {
        rollout.pin.get_or_insert(pin.into());
    }
    Ok(())
}

/// A line, if a pin keeps the content of the files from the members.
async fn held_by_pin(
    inspector: &Inspector,
    object: &HubObject,
    spec: &Arc<FederatedSpec>,
    stored: &FederatedStatus,
) -> anyhow::Result<Option<String>> {
    let Some(pin) = object.pin() else { return Ok(None) };
    let selected =
        inspector.select(&object.id, spec, &stored.inventory, BTreeSet::new()).await.map_err(anyhow::Error::msg)?;
    let pinned = inspector.revision(&object.id, pin).await.map_err(anyhow::Error::msg)?;
    let pinned = Revision { sources: Vec::new(), ..pinned };
    let is_pinned_content = selected.is_ok_and(|selected| Revision::of(spec, &selected.manifests) == pinned);
    let line = format!(
        "! pinned to revision {pin}: the files' own content reaches no member until `fleetsync rollback --undo`"
    );
    Ok((!is_pinned_content).then(|| format!("  {}", one_line(&line, 1024))))
}

async fn describe(proposal: &Proposal<'_>, inspector: &Inspector, members: &[MemberRecord]) -> (Vec<String>, Outcome) {
    let Proposal { plan, stored, .. } = *proposal;
    let (before, after): (_, BTreeSet<_>) = (Intent::of(stored).clusters, plan.selected.keys().cloned().collect());
    let concerned = members
        .iter()
        .filter(|member| [&before, &after].iter().any(|names| names.contains(member.metadata.name.as_str())));
    let mut forecasts = stream::iter(concerned)
        .map(async |member| (proposal.forecast(inspector, member).await, &member.metadata.name))
        .buffered(MEMBERS_AT_ONCE);
    let mut groups: BTreeMap<Forecast, Vec<_>> = BTreeMap::new();
    while let Some((forecast, name)) = forecasts.next().await {
        groups.entry(forecast).or_default().push(name);
    }
    groups.remove(&Forecast::Changes(Vec::new()));

    let mut lines = Vec::new();
    let mut mention = |what: &str, names: &BTreeSet<ClusterName>| {
        lines.extend((!names.is_empty()).then(|| format!("  {what}: {}", name_some(names, usize::MAX))))
    };
    mention("clusters lost", &(&before - &after));
    mention(
        "clusters gained",
        &after.iter().filter(|name| stored.clusters.iter().all(|entry| entry.name != **name)).cloned().collect(),
    );
    mention("not members", &plan.unknown);
    lines.extend(plan.shortfall.iter().map(|failure| format!("  ! {}: {failure}", failure.reason)));
    for (forecast, names) in &groups {
        lines.push(format!("  on {}:", name_some(names, usize::MAX)));
        lines.extend(forecast.lines().iter().map(|line| format!("    {line}")));
    }
    let would_stall = !plan.unknown.is_empty() || plan.shortfall.is_some();
    (lines, if would_stall || groups.keys().any(Forecast::is_error) { Outcome::Error } else { Outcome::Same })
}
