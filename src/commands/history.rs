//! `fleetsync history` and `rollback`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use fleetsync_model::{
    api::{Approval, Chart, RevisionEntry, RolloutStatus},
    copy::differences,
    failure::{Reason, name_some, one_line},
    hub::HubObject,
    identity::ResourceId,
    render::Resource,
    rollout::Revision,
};
use serde_json::{Value, json};

use super::{
    forecast::selected_at,
    hub::{Hub, Scope},
    operator::Identity,
};
use crate::output::{self, Output, print, table};

#[derive(clap::Args)]
pub struct History {
    /// NAME, fo/NAME or cfo/NAME
    object: String,
    /// Show what changes from this revision
    from: Option<String>,
    /// The revision to compare it with [default: the one being rolled out]
    to: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Rollback {
    /// NAME, fo/NAME or cfo/NAME
    object: String,
    /// The revision [default: the latest good one before the present]
    #[arg(long, value_name = "REVISION", conflicts_with = "undo")]
    to: Option<String>,
    /// Remove the pin, so that the spec is rolled out again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    scope: Scope,
}

fn progress(object: &HubObject) -> anyhow::Result<&RolloutStatus> {
    object.status.rollout.as_deref().with_context(|| format!("{} keeps no history; give it a spec.rollout", object.id))
}

pub async fn history(options: &History) -> anyhow::Result<()> {
    let hub = options.scope.connect().await?;
    let object = hub.find_one(&options.object).await?;
    if object.status.rollout.is_none() && !object.status.approvals.is_empty() {
        return options
            .output
            .print(&json!([{"approvals": object.status.approvals}]), |_| list_approvals(&object.status.approvals));
    }
    let rollout = progress(&object)?;
    let Some(from) = &options.from else {
        let approvals = &object.status.approvals;
        let with_approvals = |entry: &RevisionEntry| {
            let is_for_it = |approval: &&Approval| approval.id.rsplit('@').next() == Some(&entry.revision);
            let mut data = json!(entry);
            data["approvals"] = approvals.iter().filter(is_for_it).map(|approval| json!(approval)).collect();
            data
        };
        let data = Value::from_iter(rollout.history.iter().map(with_approvals));
        return options.output.print(&data, |_| list(rollout) + &list_approvals(approvals));
    };
    let inspector = hub.inspector(&options.identity).await?;
    let read = async |id| inspector.revision(&object.id, id).await.map_err(anyhow::Error::msg);
    let lines = compare(&object, &read(from).await?, &read(options.to.as_ref().unwrap_or(&rollout.target)).await?);
    options.output.print(&lines, |_| lines.iter().map(|line| output::change(&one_line(line, 2048)) + "\n").collect())
}

fn list(rollout: &RolloutStatus) -> String {
    let rows = rollout.history.iter().map(|entry| {
        let revision = &entry.revision;
        let state = match () {
            () if *revision == rollout.target => format!("{:?}", rollout.phase),
            () if rollout.last_good.as_ref() == Some(revision) => "LastGood".into(),
            () if let Some(phase) = entry.ended => format!("{phase:?}"),
            () if entry.good => "Good".into(),
            () => "Superseded".into(),
        };
        [
            revision.clone(),
            entry.time.0.to_string(),
            state,
            name_some(rollout.assigned.get(revision).into_iter().flatten(), 8),
        ]
    });
    table(["REVISION", "STARTED", "STATE", "CLUSTERS"], rows)
}

fn list_approvals(approvals: &[Approval]) -> String {
    let rows = approvals.iter().map(|it| [it.id.clone(), it.user.clone(), it.time.to_string()]);
    if approvals.is_empty() { String::new() } else { format!("\n{}", table(["APPROVAL", "BY", "TIME"], rows)) }
}

/// A Secret's values are hidden, and so are those of overrides, which may be meant for one.
fn compare(object: &HubObject, from: &Revision, to: &Revision) -> Vec<String> {
    let resources = |revision: &Revision| -> BTreeMap<ResourceId, Value> {
        let manifests = revision.selected.iter().chain(&revision.manifests);
        let resources =
            manifests.filter_map(|manifest| Resource::new(manifest.clone(), object.id.namespace.as_deref()).ok());
        let secrets = revision.secrets.iter().map(|id| (id.clone(), json!({})));
        secrets.chain(resources.map(|resource| (resource.id.clone(), resource.stored_form()))).collect()
    };
    let (before, after, mut lines) = (resources(from), resources(to), Vec::new());
    for id in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        match (before.get(id), after.get(id)) {
            (Some(old), Some(new)) if old != new => {
                let show = |value: Option<String>| value.unwrap_or("(none)".into());
                let fields = differences(id, old, new).into_iter();
                lines.push(format!("~ {id}"));
                lines.extend(
                    fields.map(|field| format!("    {}: {} -> {}", field.path, show(field.member), show(field.hub))),
                );
            }
            (Some(_), None) => lines.push(format!("- {id}")),
            (None, _) => lines.push(format!("+ {id}")),
            _ => {}
        }
    }
    let changed =
        (0..from.overrides.len().max(to.overrides.len())).filter(|&n| from.overrides.get(n) != to.overrides.get(n));
    lines.extend(changed.map(|index| format!("~ spec.overrides[{index}]")));
    lines.extend((from.variables_from != to.variables_from).then(|| "~ spec.variablesFrom".into()));
    let sources = to.sources.iter().filter(|source| !from.sources.contains(source));
    lines.extend(sources.map(|source| format!("~ the values in ConfigMap {}", source.name)));
    lines.extend(compare_charts(&from.charts, &to.charts));
    lines
}

/// Values are hidden too, since a chart may put any of them in a Secret.
fn compare_charts(from: &[Chart], to: &[Chart]) -> Vec<String> {
    let mut lines = Vec::new();
    for name in BTreeSet::from_iter(from.iter().chain(to).map(|chart| &chart.name)) {
        match [from, to].map(|charts| charts.iter().find(|chart| chart.name == *name)) {
            [Some(old), Some(new)] if old != new => {
                lines.push(format!("~ release {name}"));
                for mut field in differences(&ResourceId::new("", "Chart", None, name), &json!(old), &json!(new)) {
                    if field.path == "/values" || field.path.starts_with("/values/") {
                        field.hide_values();
                    }
                    let [old, new] = [field.member, field.hub].map(|value| value.unwrap_or("(none)".into()));
                    lines.push(format!("    {}: {old} -> {new}", field.path));
                }
            }
            [Some(old), None] => lines.push(format!("- release {name}: {} {}", old.chart, old.version)),
            [None, Some(new)] => lines.push(format!("+ release {name}: {} {}", new.chart, new.version)),
            _ => {}
        }
    }
    lines
}

pub async fn rollback(options: &Rollback) -> anyhow::Result<()> {
    let hub = options.scope.connect().await?;
    let object = hub.find_one(&options.object).await?;
    let rollout = progress(&object)?;
    let mut kept = rollout.history.iter().rev();
    let pin = match &options.to {
        _ if options.undo => None,
        Some(to) => Some(
            kept.find(|entry| entry.revision == *to)
                .context("there is no such revision; `fleetsync history` lists them")?,
        ),
        None => {
            let earlier = kept.skip_while(|entry| entry.revision != rollout.target).skip(1).find(|entry| entry.good);
            Some(earlier.context("no earlier revision has passed every stage; name one with --to")?)
        }
    };
    let pin = pin.map(|entry| &entry.revision);
    if let Some(pin) = pin {
        check_revision(&hub, &options.identity, &object, pin).await?;
    }
    let patch = json!({"spec": {"rollout": {"pin": pin}}});
    hub.patch(object.id.kind.plural(), &object.metadata, patch).await?;
    print(&match pin {
        Some(pin) => {
            format!("{} is pinned to revision {pin}: edits wait until `fleetsync rollback --undo`\n", object.id)
        }
        None => format!("{} follows its spec again\n", object.id),
    })
}

/// Someone who may not read revisions can still roll back: the operator makes the same check before it writes.
async fn check_revision(hub: &Hub, identity: &Identity, object: &HubObject, id: &str) -> anyhow::Result<()> {
    let selected = async {
        let inspector = hub.own_inspector(identity).await.ok()?;
        selected_at(&inspector, object, &inspector.revision(&object.id, id).await.ok()?, &object.status.inventory)
            .await
            .ok()
    };
    match selected.await {
        Some(Err(failure)) if failure.reason == Reason::RevisionUnavailable => bail!("nothing was changed: {failure}"),
        _ => Ok(()),
    }
}
