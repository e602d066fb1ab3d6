//! `fleetsync label`, `drain`, `cordon` and `uncordon`: change what a member attracts, after showing what that does.

use anyhow::{Context, anyhow};
use fleetsync_model::{
    api::{Effect, Taint},
    fleet::{CORDONED, DRAINED},
    hub::MemberRecord,
    identity::ObjectKind,
};
use serde_json::{Value, json};

use crate::{
    commands::{
        consequences,
        forecast::planner,
        hub::{Hub, MEMBERS},
        inputs::InputLoader,
        operator::Identity,
        survey::Survey,
    },
    confirm::Consent,
    hub_access::HubAccess,
    output::print,
};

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
    match options.undo {
        false => taint(&options.common, (DRAINED, Some(Effect::NoExecute)), "is being drained").await,
        true => taint(&options.common, (DRAINED, None), "is no longer drained").await,
    }
}

pub async fn cordon(options: &Common) -> anyhow::Result<()> {
    taint(options, (CORDONED, Some(Effect::NoSchedule)), "is cordoned: it keeps its objects, and gets no others").await
}

pub async fn uncordon(options: &Common) -> anyhow::Result<()> {
    taint(options, (CORDONED, None), "is no longer cordoned").await
}

/// Without an effect, the taint is taken off.
async fn taint(options: &Common, (key, effect): (&str, Option<Effect>), done: &str) -> anyhow::Result<()> {
    let edit = |record: &mut MemberRecord| {
        let taints = &mut record.spec.as_mut().map_err(|failure| anyhow!("{failure}"))?.taints;
        taints.retain(|taint| taint.key != key);
        taints.extend(effect.map(|effect| Taint { key: key.into(), effect }));
        Ok(json!({"spec": {"taints": (!taints.is_empty()).then_some(taints)}}))
    };
    carry_out(options, done, edit).await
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
    let objects = hub.objects(&ObjectKind::ALL, None, None).await?;
    let survey = Survey::new(&inspector, &members, &objects);
    let loader = InputLoader::of_hub(&inspector, &survey, &members);
    for object in objects.iter().filter(|object| object.spec.is_ok() && !object.is_deleting()) {
        let mut planner = planner(&inspector, object, &object.status).await?;
        let mut plan = async |fleet| loader.for_moves(object, &mut planner, fleet).await;
        lines.extend(consequences::lines(object, Some(name), [plan(&before).await?, plan(&after).await?]));
    }
    if consequences::show(&lines)? {
        options.consent.ask(&format!("this removes copies from {name}"))?;
    }
    if !options.consent.dry_run {
        patch["metadata"]["resourceVersion"] = record.metadata.resource_version.as_str().into();
        hub.patch(MEMBERS, &record.metadata, patch).await.context("nothing was changed")?;
    }
    print(&format!("{name} {done}{}\n", options.consent.note()))
}
