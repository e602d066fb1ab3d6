//! `fleetsync render`: what each cluster would get, from files alone.

use std::{
    io::{Write, stdout},
    path::PathBuf,
};

use anyhow::{anyhow, ensure};
use fleetsync_model::{identity::ClusterName, object::MemberRecord};

use super::hub::fleet;
use crate::files::{Documents, offline_plan};

#[derive(clap::Args)]
pub struct Options {
    /// Federated objects and MemberClusters, in YAML or JSON; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Only this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The namespace of FederatedObjects that name none
    #[arg(short, long, default_value = "default")]
    namespace: String,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let documents = Documents::read(&options.files, &options.namespace)?;
    let fleet = fleet(&documents.members, MemberRecord::facts);
    let is_shown = |name: &ClusterName| options.cluster.as_ref().is_none_or(|wanted| wanted == name.as_str());
    let named = options.cluster.as_ref().map(|name| format!(" named {name:?}")).unwrap_or_default();
    ensure!(
        fleet.keys().any(is_shown),
        "the files hold no MemberCluster{named}; add one with -f, such as the output of `kubectl get members -o yaml`"
    );

    // Nothing is printed unless everything renders, so a pipe never gets half of it.
    let mut text = String::new();
    for object in &documents.objects {
        let Ok(spec) = &object.spec else { continue };
        let plan = offline_plan(object, spec, &fleet);
        ensure!(
            spec.select.is_empty(),
            "{} selects from the hub, which render does not read; use `fleetsync diff`",
            object.id
        );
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
                let body = template
                    .map_or_else(|| resource.body.unpack(), |template| template.resource(resource).body.unpack());
                let origin = fleetsync_model::failure::one_line(&format!("{} on {cluster}", object.id), 1024);
                text += &format!("---\n# {origin}\n{}", serde_saphyr::to_string(&body)?);
            }
        }
    }
    Ok(write!(stdout(), "{text}")?)
}
