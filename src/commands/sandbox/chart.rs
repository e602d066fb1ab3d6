//! The sandbox's chart: it is served on loopback, and installed on every member with values of its own.

use anyhow::Context;

use super::{Member, apply_example};
use crate::{
    output::print,
    sandbox::{ChartRepository, Fleet, Programs},
};

const EXAMPLE: &str = include_str!("../../../examples/chart.yaml");

macro_rules! chart_files {
    ($($path:literal),*) => {
        [$(($path, include_str!(concat!("../../../examples/charts/guestbook/", $path)))),*]
    };
}

/// The repository has to be kept for as long as the sandbox runs.
pub async fn install(fleet: &Fleet, programs: &Programs, members: &[Member]) -> anyhow::Result<ChartRepository> {
    let files = chart_files!("Chart.yaml", "values.yaml", "templates/app.yaml", "templates/migration.yaml");
    let repository = ChartRepository::start().await?;
    repository.add("guestbook", "1.0.0", ChartRepository::pack("guestbook", "1.0.0", &files)?);
    print(&format!("\nexamples/chart.yaml installs a chart from {}, after its hook has run:\n", repository.url))?;
    apply_example(fleet, programs, "chart.yaml", &EXAMPLE.replace("https://charts.example.com", &repository.url))?;

    let hub = fleet.cluster("hub")?;
    let everywhere = async || {
        let object = hub.get("/apis/fleetsync.dev/v1/clusterfederatedobjects/guestbook").await.ok()?;
        (object["status"]["summary"]["available"] == members.len()).then_some(())
    };
    fleet.wait_for("the chart to be available on every member", everywhere).await?;
    for Member { name, .. } in members {
        let deployment = fleet.cluster(name)?.get("/apis/apps/v1/namespaces/guestbook/deployments/guestbook").await?;
        let host = deployment["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"].as_str();
        let (host, ready) =
            (host.context("the chart's Deployment has no host")?, &deployment["status"]["readyReplicas"]);
        print(&format!("  {name:<7}{ready} ready, host {host}\n"))?;
    }
    Ok(repository)
}
