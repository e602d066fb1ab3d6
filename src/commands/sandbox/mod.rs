//! `fleetsync sandbox`: the main job, end to end, on this machine.

mod chart;
mod members;
mod second_act;
mod settings;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use fleetsync_model::config::Config;

use crate::{
    output,
    sandbox::{Cluster, Controllers, Fleet, Programs},
    signals,
};
use members::Member;
use settings::Addresses;

pub const HELP: &str = "\
Examples:
  fleetsync sandbox --once
  fleetsync sandbox --members 6 --tunnel --config fleetsync.toml

It needs etcd, kube-apiserver, kube-controller-manager and kubectl. It looks in the folder named by
FLEETSYNC_KUBE_BIN and on PATH. Failing that, it installs them into ~/.cache/fleetsync: from
conda-forge if micromamba, mamba or conda is on PATH, and otherwise from the upstream releases.";

const EXAMPLE: &str = include_str!("../../../examples/web.yaml");

#[derive(clap::Args)]
pub struct Options {
    /// Exit once the example has reached every member
    #[arg(long)]
    once: bool,
    /// Then roll out a broken image, and watch it stop at the canary
    #[arg(long)]
    rollout: bool,
    /// Then install a Helm chart on every member. Helm is found or installed as the other programs are
    #[arg(long)]
    chart: bool,
    /// How many members to start. Each takes about 400 MiB
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=30))]
    members: u8,
    /// Add one more member, edge-1, which is reached through a relay
    #[arg(long)]
    tunnel: bool,
    /// The operator's settings. The sandbox sets hub.namespace, the gateway's address and the tunnel itself
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    ensure!(!options.rollout || options.members >= 3, "--rollout needs the canary, lab-1: give --members 3 or more");
    let config = options.config.as_deref().map(crate::settings::load).transpose()?.unwrap_or_default();
    settings::check(&config)?;
    let programs = Programs::find_or_install()?;
    let helm = options.chart.then(Programs::find_or_install_helm).transpose()?;
    super::block_on(async {
        let stop = signals::stop_requested()?;
        tokio::select! {
            outcome = demonstrate(&programs, helm.as_deref(), config, options) => outcome?,
            () = stop => {}
        }
        eprintln!("The sandbox has stopped, and its files are gone.");
        Ok(())
    })
}

async fn demonstrate(
    programs: &Programs,
    helm: Option<&Path>,
    config: Config,
    options: &Options,
) -> anyhow::Result<()> {
    let members = members::plan(options.members.into(), options.tunnel);
    let names = Vec::from_iter(["hub"].into_iter().chain(members.iter().map(|member| &*member.name)));
    eprintln!("Starting etcd and these clusters on 127.0.0.1: {}", names.join(", "));
    let fleet = Fleet::start(programs, &names, Controllers::Running).await?;
    let hub = fleet.cluster("hub")?;
    fleet.install_crds(hub).await?;

    eprintln!("Starting the operator");
    let (addresses, settings) = (Addresses::choose(&config)?, fleet.directory().join("fleetsync.toml"));
    hub.route_gateway_to(addresses.gateway.port()).await?;
    std::fs::write(&settings, settings::as_toml(config, &addresses, helm)?)?;
    let this_program = std::env::current_exe()?;
    let mut operator = Command::new(&this_program);
    operator.arg("run").arg("--config").arg(settings).arg("--kubeconfig").arg(fleet.kubeconfig());
    fleet.spawn("operator", operator)?;

    for member in &members {
        member.join(&fleet, &this_program, addresses.tunnel).await?;
    }
    eprintln!("Applying examples/web.yaml to the hub");
    apply_example(&fleet, programs, "web.yaml", EXAMPLE)?;
    let everywhere = async || {
        let object = hub.get("/apis/fleetsync.dev/v1/namespaces/shop/federatedobjects/web").await.ok()?;
        (object["status"]["summary"]["available"] == members.len()).then_some(())
    };
    let arrived = fleet.wait_for("the example to be available on every member", everywhere).await;
    let overview = super::status::overview(&super::hub::Hub::everywhere(hub.config.clone())?).await;
    arrived.inspect_err(|_| anstream::eprintln!("{}", overview.as_deref().unwrap_or_default()))?;

    fleet.wait_for("the gateway", async || hub.serves_gateway().await.then_some(())).await?;

    let mut text = format!("\n{}\nRead back from the members:\n", overview?);
    for Member { name, .. } in &members {
        text += &read_back(fleet.cluster(name)?).await?;
    }
    output::print(&text)?;
    if options.rollout {
        second_act::play(&fleet, programs, &members).await?;
    }
    let repository = if options.chart { Some(chart::install(&fleet, programs, &members).await?) } else { None };
    if !options.once {
        let on_path = Vec::from_iter([&*this_program, &programs.kubectl].into_iter().chain(helm));
        output::print(&(directions(&fleet, &on_path, &addresses, repository.as_ref().map(|it| &*it.url)) + "\n"))?;
    }
    if options.once { Ok(()) } else { Err(fleet.first_exit().await) }
}

/// With kubectl, so that a later `kubectl apply` of an edited example knows which fields were dropped.
fn apply_example(fleet: &Fleet, programs: &Programs, name: &str, content: &str) -> anyhow::Result<()> {
    std::fs::write(fleet.directory().join(name), content)?;
    let mut kubectl = Command::new(&programs.kubectl);
    kubectl
        .args(["apply", "--filename", name, "--cache-dir=kubectl-cache", "--request-timeout=1m", "--kubeconfig"])
        .arg(fleet.kubeconfig());
    let applied = fleet.spawn_unwatched("kubectl", kubectl)?.wait()?.success();
    ensure!(applied, "kubectl could not apply the example: {}", std::fs::read_to_string(fleet.log("kubectl"))?);
    Ok(())
}

async fn read_back(member: &Cluster) -> anyhow::Result<String> {
    let deployment = member.get("/apis/apps/v1/namespaces/shop/deployments/web").await?;
    let config_map = member.get("/api/v1/namespaces/shop/configmaps/web").await?;
    let host = config_map["data"]["host"].as_str().context("the example's ConfigMap has no host")?;
    let (ready, wanted) = (&deployment["status"]["readyReplicas"], &deployment["spec"]["replicas"]);
    Ok(format!("  {:<7}{ready}/{wanted} pods ready, host {host}\n", member.name))
}

fn directions(
    fleet: &Fleet,
    on_path: &[&Path],
    Addresses { metrics, page, .. }: &Addresses,
    charts: Option<&str>,
) -> String {
    let folders = on_path.iter().filter_map(|program| Some(program.parent()?.display().to_string()));
    format!(
        "
In another terminal:
  export KUBECONFIG='{kubeconfig}' PATH=\"{folders}:$PATH\" FLEETSYNC_URL=http://{page}{charts}
  kubectl get members,fo -A                          # the hub is the current context
  kubectl --context eu-1 -n shop get pods            # each member has a context
  kubectl --context eu-1 -n shop delete deploy web   # it comes straight back
  kubectl -n shop edit fo web                        # try an image with `broken`, `crashing` or `unschedulable` in its name
  fleetsync status web -n shop
  fleetsync get pods -n shop                         # on every member; also logs and events
  fleetsync actors

Web page: http://{page}/
Metrics:  http://{metrics}/metrics
Log:      {log}
Ctrl-C stops everything. For a second act, a bad change that is rolled back, run `fleetsync sandbox --rollout`.
For a Helm chart, run `fleetsync sandbox --chart`.",
        kubeconfig = fleet.kubeconfig().display(),
        charts = charts.map(|url| format!(" CHARTS={url}")).unwrap_or_default(),
        folders = Vec::from_iter(folders).join(":"),
        log = fleet.log("operator").display(),
    )
}
