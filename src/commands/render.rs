//! `fleetsync render`: what each cluster would get, from files alone.

use std::io::{Write, stdout};

use anyhow::{anyhow, ensure};
use fleetsync_model::{
    hub::MemberRecord,
    identity::ClusterName,
    plan::{Planner, Situation},
};
use k8s_openapi::jiff::Timestamp;

use super::{hub::fleet, inputs::InputLoader};
use crate::{
    files::{Documents, Inputs, to_yaml},
    output,
};

#[derive(clap::Args)]
#[command(group(Inputs::required()))]
pub struct Options {
    #[command(flatten)]
    inputs: Inputs,
    /// Only this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The namespace of FederatedObjects that name none
    #[arg(short, long, default_value = "default")]
    namespace: String,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let documents = Documents::read(&options.inputs, &options.namespace)?;
    ensure!(!documents.objects.is_empty(), "there is no FederatedObject or ClusterFederatedObject in the files");
    let fleet = fleet(&documents.members, MemberRecord::facts);
    let is_shown = |name: &ClusterName| options.cluster.as_ref().is_none_or(|wanted| wanted == name.as_str());
    let named = options.cluster.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
    ensure!(
        fleet.keys().any(is_shown),
        "the files hold no MemberCluster{named}; add one with -f, such as the output of `kubectl get members -o yaml`"
    );

    let loader = InputLoader { inspector: None, survey: None, files: &documents.others, members: &documents.members };
    // Nothing is printed unless everything renders, so a pipe never gets half of it.
    let mut text = String::new();
    for object in &documents.objects {
        let Ok(spec) = &object.spec else { continue };
        let selected =
            documents.others.select(&object.id, spec).map_err(|failure| anyhow!("{}: {failure}", object.id))?;
        if spec.select.iter().any(|entry| entry.name.is_none() || entry.with_dependencies) {
            eprintln!("{} selects only from the files here; `fleetsync diff` reads the hub too", object.id);
        }
        let situation = Situation::new(&fleet, &object.status, Timestamp::now());
        let plan = loader.plan(object, &mut Planner::new(&object.id, spec.clone(), Ok(&selected)), situation).await?;
        output::warn_of(&object.id, &plan);
        if let Some(failure) = plan.defect() {
            return Err(anyhow!("{}: {failure}", object.id));
        }
        if !plan.selected.keys().any(is_shown) {
            eprintln!("{} selects none of these members", object.id);
        }
        for (cluster, rendered) in plan.selected.iter().filter(|(name, _)| is_shown(name)) {
            for resource in
                rendered.as_ref().map_err(|failure| anyhow!("{} on {cluster}: {failure}", object.id))?.iter()
            {
                let template = fleet.get(cluster).and_then(|member| member.facts.namespace_template.as_ref());
                let body =
                    template.map_or_else(|| resource.printable(), |template| template.resource(resource).printable());
                let origin = fleetsync_model::failure::one_line(&format!("{} on {cluster}", object.id), 1024);
                text += &format!("---\n# {origin}\n{}", to_yaml(&body)?);
            }
        }
    }
    Ok(write!(stdout(), "{text}")?)
}
