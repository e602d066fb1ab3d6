//! `fleetsync label` and `drain`: change what a member attracts, after showing what that does.

use anyhow::{Context, anyhow};
use fleetsync_model::{
    api::{Effect, Taint},
    fleet::Fleet,
    hub::{HubObject, MemberRecord},
    identity::{ClusterName, ObjectId, ObjectKind},
    plan::{Aim, Life, Planner, Situation},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    commands::{
        forecast::planner,
        hub::{Hub, MEMBERS},
        operator::Identity,
    },
    confirm::Consent,
    hub_access::HubAccess,
    output::{self, print},
};

const DRAINED: &str = "fleetsync.dev/drained";

#[derive(clap::Args)]
pub struct Common {
    /// The name of the MemberCluster
    name: String,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    hub: HubAccess,
}

#[derive(clap::Args)]
pub struct Label {
    #[command(flatten)]
    common: Common,
    /// KEY=VALUE sets a label, and KEY- removes one
    #[arg(value_name = "CHANGE", required = true, value_parser = change)]
    changes: Vec<(String, Option<String>)>,
}

#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    common: Common,
    /// Let the objects come back
    #[arg(long)]
    undo: bool,
}

fn change(text: &str) -> Result<(String, Option<String>), &'static str> {
    let set = text.split_once('=').map(|(key, value)| (key.into(), Some(value.into())));
    set.or(text.strip_suffix('-').map(|key| (key.into(), None))).ok_or("write it as KEY=VALUE or KEY-")
}

pub async fn label(options: &Label) -> anyhow::Result<()> {
    let edit = |record: &mut MemberRecord| {
        let mut labels = (*record.metadata.labels).clone();
        for (key, value) in options.changes.iter().cloned() {
            match value {
                Some(value) => labels.insert(key, value),
                None => labels.remove(&key),
            };
        }
        record.metadata.labels = labels.into();
        Ok(json!({"metadata": {"labels": Value::from_iter(options.changes.iter().cloned())}}))
    };
    carry_out(&options.common, "labelled", edit).await
}

pub async fn drain(options: &Drain) -> anyhow::Result<()> {
    let edit = |record: &mut MemberRecord| {
        let taints = &mut record.spec.as_mut().map_err(|failure| anyhow!("{failure}"))?.taints;
        taints.retain(|taint| taint.key != DRAINED);
        taints.extend((!options.undo).then(|| Taint { key: DRAINED.into(), effect: Effect::NoExecute }));
        Ok(json!({"spec": {"taints": (!taints.is_empty()).then_some(taints)}}))
    };
    carry_out(&options.common, if options.undo { "is no longer drained" } else { "is being drained" }, edit).await
}

/// The lines for one object, with `-` before each loss. A pick or a share may move to another member.
fn consequences(object: &HubObject, mut planner: Planner, name: &str, fleets: [&Fleet; 2]) -> Vec<String> {
    let [before, after] = fleets.map(|fleet| {
        let mut plan =
            planner.plan(Situation { fleet, life: Life::Living, stored: &object.status, now: Timestamp::now() });
        // An object that is suspended or waiting follows the change later.
        (plan.halt, plan.suspended_on, plan.gates) = (plan.defect().cloned(), Default::default(), Default::default());
        plan
    });
    let on = |cluster: &ClusterName| {
        let place = if cluster.as_str() == name { String::new() } else { format!(" (on {cluster})") };
        describe(&object.id, before.aim(cluster), after.aim(cluster)).into_iter().map(move |line| line + &place)
    };
    fleets[0].keys().flat_map(on).collect()
}

fn describe(id: &ObjectId, before: Aim, after: Aim) -> Vec<String> {
    match (before, after) {
        (before, after) if before == after => Vec::new(),
        (_, Aim::Evacuate) => vec![format!("- loses {id}")],
        (_, Aim::Hold(failure)) => vec![format!("! {id} stalls: {failure}")],
        (Aim::Evacuate, Aim::Deliver(_)) => vec![format!("+ gains {id}")],
        (Aim::Hold(_), Aim::Deliver(_)) => vec![format!("~ {id} renders again")],
        (Aim::Deliver(before), Aim::Deliver(after)) => {
            let lost = before.iter().filter(|old| after.iter().all(|new| new.id != old.id));
            lost.map(|old| format!("- loses {} of {id}", old.id))
                .chain([format!("~ {id} renders differently")])
                .collect()
        }
    }
}

/// `edit` changes the record, and gives the patch that does the same on the hub.
async fn carry_out(
    options: &Common,
    done: &str,
    edit: impl FnOnce(&mut MemberRecord) -> anyhow::Result<Value>,
) -> anyhow::Result<()> {
    let (hub, name) = (Hub::connect(&options.hub).await?, &options.name);
    let (record, inspector) = (hub.member(name).await?, hub.inspector(&options.identity).await?);
    let mut members = hub.members().await?;
    let before = hub.fleet(&members, &inspector.config).await?;
    let mut edited = record.clone();
    let mut patch = edit(&mut edited)?;
    members.push(edited);
    let (after, mut lines) = (hub.fleet(&members, &inspector.config).await?, Vec::new());
    for object in hub
        .objects(&ObjectKind::ALL, None, None)
        .await?
        .iter()
        .filter(|object| object.spec.is_ok() && !object.is_deleting())
    {
        lines.extend(consequences(object, planner(&inspector, object, &object.status).await?, name, [&before, &after]));
    }
    lines.sort_by_key(|line| !line.starts_with('-'));
    for line in &lines {
        print(&(output::change(&fleetsync_model::failure::one_line(line, 2048)) + "\n"))?;
    }
    if lines.is_empty() {
        print("No object is affected.\n")?;
    }
    if lines.iter().any(|line| line.starts_with('-')) {
        options.consent.ask(&format!("this removes copies from {name}"))?;
    }
    if !options.consent.dry_run {
        patch["metadata"]["resourceVersion"] = record.metadata.resource_version.as_str().into();
        hub.patch(MEMBERS, &record.metadata, patch).await.context("nothing was changed")?;
    }
    print(&format!("{name} {done}{}\n", options.consent.note()))
}
