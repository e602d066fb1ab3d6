//! `fleetsync diff`: what applying some files to the hub would change on the members.

mod comparison;
mod proposed;
mod report;

use std::process::ExitCode;

use anyhow::{anyhow, ensure};
use fleetsync_model::{
    gateway::{PreviewSpec, PreviewStatus},
    hub::HubObject,
};
use serde_json::json;

pub use comparison::Comparison;
pub use report::{Outcome, Report};

use super::{
    gateway,
    hub::{Hub, Scope},
    inspect::Inspector,
    operator::Identity,
    pipeline::{Tolerance, conclude, describe, print_json},
};
use crate::{
    files::{Documents, Inputs},
    output,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Json,
    Markdown,
}

#[derive(clap::Args)]
#[command(group(Inputs::required()))]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    /// JSON for a script, or Markdown for a pull request
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    format: Option<Format>,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    identity: Identity,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let status = ask(options).await.unwrap_or_else(|error| conclude(PreviewStatus::default(), Err(error)));
    status.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    // An operator of an earlier release sends only the text.
    let report = serde_json::from_value::<Report>(status.data.clone()).ok();
    let verdict = report.as_ref().map(|report| report.verdict(options.tolerance.unreachable));
    match (options.format, report.zip(verdict.as_ref())) {
        (None, _) => output::print_changes(&status.output)?,
        (Some(Format::Json), Some((report, verdict))) => print_json(
            &json!({"cause": verdict.cause, "unreachable": report.unreachable(), "objects": report.objects, "warnings": status.warnings}),
        )?,
        (Some(Format::Markdown), Some((report, verdict))) => output::print(&report.markdown(verdict))?,
        (Some(format), None) => {
            let error =
                anyhow!(status.error.unwrap_or("the operator is too old for -o; upgrade it, or give --config".into()));
            match format {
                Format::Json if status.data.is_null() => print_json(&describe(&error))?,
                Format::Json => print_json(&status.data)?,
                Format::Markdown => output::print(&report::failure_as_markdown(&error.to_string()))?,
            }
            return Err(error);
        }
    }
    let code = verdict.map_or(status.exit_code, |verdict| verdict.outcome as u8);
    status.error.map_or(Ok(ExitCode::from(code)), |error| Err(anyhow!(error)))
}

async fn ask(options: &Options) -> anyhow::Result<PreviewStatus> {
    let hub = options.scope.connect().await?;
    let files = Documents::read(&options.inputs, hub.namespace.as_deref().unwrap_or("default"))?;
    let spec = PreviewSpec::Diff { manifests: files.manifests.clone(), namespace: hub.namespace.clone() };
    let ids = files.objects.iter().map(|object| &object.id.namespace).chain(files.others.ids().map(|id| &id.namespace));
    let namespace = ids.flatten().next().cloned();
    if !options.identity.is_given()
        && let Some(status) = gateway::preview(&hub, &spec, namespace.as_deref()).await?
    {
        return Ok(status);
    }
    let mut status = PreviewStatus::default();
    let outcome = compare(&hub, hub.inspector(&options.identity).await?, files, |_| Ok(()), &mut status).await;
    Ok(conclude(status, outcome))
}

/// `check` may refuse any object that the files concern.
pub async fn compare(
    hub: &Hub,
    mut inspector: Inspector,
    mut files: Documents,
    check: impl Fn(&HubObject) -> anyhow::Result<()>,
    status: &mut PreviewStatus,
) -> anyhow::Result<()> {
    let (before, present) = (hub.members().await?, hub.neighbours().await?);
    let members = proposed::members(hub, &before, &files).await?;
    for object in &mut files.objects {
        proposed::keep_what_commands_set(hub, object).await?;
    }
    let mut objects = proposed::with_selecting(files.objects, &present, &files.others);
    objects.retain(|object| hub.may_show(&object.id));
    objects.iter().try_for_each(check)?;
    ensure!(
        !objects.is_empty() || !files.members.is_empty(),
        "there is no FederatedObject or ClusterFederatedObject in the files, no MemberCluster, and nothing that an object on the hub selects"
    );
    inspector.stand_in(files.others);
    let fleet = hub.fleet(&members, &inspector.config).await?;
    let comparison = Comparison::new(&inspector, (&members, &fleet), &present, &objects);
    let mut report = Report::default();
    let compared = async {
        for object in &objects {
            report.objects.extend(comparison.of(object, &mut status.warnings).await?);
        }
        if !files.members.is_empty() {
            let fleet_before = hub.fleet(&before, &inspector.config).await?;
            let is_other = |it: &&HubObject| hub.may_show(&it.id) && objects.iter().all(|given| given.id != it.id);
            for object in present.iter().filter(is_other) {
                report.objects.extend(comparison.if_concerned(object, &fleet_before, &mut status.warnings).await);
            }
        }
        Ok(())
    };
    let outcome = compared.await;
    (status.output, status.exit_code, status.data) = (report.text(), report.verdict(0).outcome as u8, json!(report));
    outcome
}
