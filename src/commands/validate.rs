//! `fleetsync validate`: checks files with no hub, no member and no network.

use std::sync::Arc;

use anyhow::ensure;
use fleetsync_model::{
    api::{API_VERSION, FederatedSpec},
    failure::{Reason, one_line},
    fleet::Fleet,
    hub::{HubObject, MemberRecord},
    plan::{Plan, Planner, Situation},
    select::Selected,
    validation::{self, Finding, Severity},
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    hub::fleet,
    inputs::InputLoader,
    pipeline::{JsonOutput, print_json},
};
use crate::{
    files::{Documents, Inputs, Source, offline_plan},
    output::print,
};

#[derive(clap::Args)]
#[command(group(Inputs::required()))]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    /// The namespace of FederatedObjects that name none
    #[arg(short, long, default_value = "default")]
    namespace: String,
    #[command(flatten)]
    output: JsonOutput,
}

type Checked = (Source, Vec<Finding>);

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let (checked, members) = options.output.or_report(check(options).await)?;
    let findings = || checked.iter().flat_map(|(source, found)| found.iter().map(move |finding| (source, finding)));
    let errors = Vec::from_iter(findings().map(|(_, it)| it).filter(|it| it.severity == Severity::Error));
    if options.output.is_wanted() {
        let entry = |(source, Finding { severity, cause, message }): (&Source, &Finding)| {
            let (file, line) = (&source.file, source.line_of(message));
            json!({"severity": severity, "cause": cause, "file": file, "line": line, "message": message})
        };
        let cause = errors.first().map_or("Valid", |first| &first.cause);
        print_json(&json!({"cause": cause, "members": members, "findings": Value::from_iter(findings().map(entry))}))?;
    } else {
        for (source, Finding { severity, message, .. }) in findings() {
            let severity = format!("{severity:?}").to_lowercase();
            print(
                &(one_line(&format!("{}:{}: {severity}: {message}", source.file, source.line_of(message)), 2048)
                    + "\n"),
            )?;
        }
        if errors.is_empty() {
            let scope = match members {
                0 => "Placements and renderings are not checked: add MemberClusters with -f".into(),
                count => format!("Members: {count}"),
            };
            print(&format!("Valid. Resources: {}. {scope}.\n", checked.len()))?;
        }
    }
    ensure!(errors.is_empty(), "the files are not valid; errors: {}", errors.len());
    Ok(())
}

/// Also gives the number of members.
async fn check(options: &Options) -> anyhow::Result<(Vec<Checked>, usize)> {
    let mut checked = Vec::new();
    let documents = Documents::read_all(&options.inputs, &options.namespace, |source, problem| {
        let mut found = source.resource().map(validation::of_fields).unwrap_or_default();
        // The schema's words are the more exact ones for the same mistake.
        if let Some(message) = problem.filter(|_| found.is_empty()) {
            let cause = if source.resource().is_some() { Reason::InvalidSpec.to_string() } else { "Unreadable".into() };
            found.push(Finding { severity: Severity::Error, cause, message });
        }
        checked.push((source, found));
    })?;
    ensure!(!checked.is_empty(), "there is no resource in the files");
    let mut add = |(kind, namespace, name): (&str, Option<&str>, &str), found: Vec<Finding>| {
        let is_it = |written: &Value| {
            let within =
                written["metadata"]["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(&options.namespace);
            (written["apiVersion"] == API_VERSION && written["kind"] == kind && written["metadata"]["name"] == name)
                && namespace.is_none_or(|namespace| namespace == within)
        };
        checked
            .iter_mut()
            .rfind(|(source, _)| source.resource().is_some_and(is_it))
            .into_iter()
            .for_each(|it| it.1.extend(found.clone()));
    };
    for member in &documents.members {
        add(("MemberCluster", None, &member.metadata.name), Vec::from_iter(validation::of_member(member)));
    }
    let fleet = fleet(&documents.members, MemberRecord::facts);
    for object in &documents.objects {
        let Ok(spec) = &object.spec else { continue };
        let id = &object.id;
        add(
            (id.kind.name(), id.namespace.as_deref(), &id.name),
            check_object((object, spec), &documents, &fleet).await?,
        );
    }
    Ok((checked, fleet.len()))
}

async fn check_object(
    (object, spec): (&HubObject, &Arc<FederatedSpec>),
    documents: &Documents,
    fleet: &Fleet,
) -> anyhow::Result<Vec<Finding>> {
    let selected = documents.others.select(&object.id, spec);
    let mut found = Vec::from_iter(selected.as_ref().err().map(Finding::from));
    let selected = selected.unwrap_or_default();
    let plan = plan((object, &validation::with_all_candidates(spec).into()), &selected, documents, fleet).await?;
    let shortfall = offline_plan(object, spec, &selected, fleet).shortfall;
    found.extend(validation::of_object((&object.id, spec), &selected.manifests, (&plan, shortfall.as_ref()), fleet));
    Ok(found)
}

async fn plan(
    (object, spec): (&HubObject, &Arc<FederatedSpec>),
    selected: &Selected,
    documents: &Documents,
    fleet: &Fleet,
) -> anyhow::Result<Plan> {
    if !spec.charts.is_empty() {
        return Ok(offline_plan(object, spec, selected, fleet));
    }
    let loader = InputLoader { inspector: None, survey: None, files: &documents.others, members: &documents.members };
    let situation = Situation::new(fleet, &object.status, Timestamp::now());
    loader.plan(object, &mut Planner::new(&object.id, spec.clone(), Ok(selected)), situation).await
}
