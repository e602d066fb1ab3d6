//! `fleetsync sandbox`: the main job, end to end, on this machine.

mod chart;
mod second_act;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::Command,
};

use anyhow::{Context, ensure};

use crate::{
    output,
    sandbox::{Cluster, Controllers, Fleet, Programs, free_port},
    signals,
};

pub const HELP: &str = "\
Example:
  fleetsync sandbox --once

It needs etcd, kube-apiserver, kube-controller-manager and kubectl. It looks in the folder named by
FLEETSYNC_KUBE_BIN and on PATH. Failing that, it installs them into ~/.cache/fleetsync: from
conda-forge if micromamba, mamba or conda is on PATH, and otherwise from the upstream releases.";

const EXAMPLE: &str = include_str!("../../../examples/web.yaml");
const MEMBERS: [(&str, &str, &str); 3] = [("eu-1", "prod", "eu"), ("us-1", "prod", "us"), ("lab-1", "test", "eu")];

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
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let programs = Programs::find_or_install()?;
    let helm = if options.chart { Programs::find_or_install_helm()? } else { "helm".into() };
    super::block_on(async {
        let stop = signals::stop_requested()?;
        tokio::select! {
            outcome = demonstrate(&programs, &helm, options) => outcome?,
            () = stop => {}
        }
        eprintln!("The sandbox has stopped, and its files are gone.");
        Ok(())
    })
}

async fn demonstrate(programs: &Programs, helm: &Path, options: &Options) -> anyhow::Result<()> {
    eprintln!("Starting etcd, a hub and three members on 127.0.0.1");
    let names: Vec<_> = ["hub"].into_iter().chain(MEMBERS.map(|(name, ..)| name)).collect();
    let fleet = Fleet::start(programs, &names, Controllers::Running).await?;
    let hub = fleet.cluster("hub")?;
    fleet.install_crds(hub).await?;

    eprintln!("Starting the operator");
    let [metrics, page, gateway] =
        [free_port()?, free_port()?, free_port()?].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    hub.route_gateway_to(gateway.port()).await?;
    let settings = fleet.directory().join("fleetsync.toml");
    let (http, helm) = (format!("[http]\naddress = \"{metrics}\"\nui_address = \"{page}\""), serde_json::json!(helm));
    std::fs::write(&settings, format!("{http}\n[gateway]\naddress = \"{gateway}\"\n[charts]\nhelm = {helm}\n"))?;
    let this_program = std::env::current_exe()?;
    let mut operator = Command::new(&this_program);
    operator.arg("run").arg("--config").arg(settings).arg("--kubeconfig").arg(fleet.kubeconfig());
    fleet.spawn("operator", operator)?;

    for (name, env, region) in MEMBERS {
        let member = serde_json::json!({
            "metadata": {"name": name, "labels": {"env": env, "region": region}},
            "spec": {"values": {"domain": format!("{name}.example.com")}},
        });
        fleet.cluster(name)?.admit_hub_administrators().await?;
        hub.register(member, &fleet.cluster(name)?.kubeconfig()).await?;
    }
    eprintln!("Applying examples/web.yaml to the hub");
    apply_example(&fleet, programs, "web.yaml", EXAMPLE)?;
    let everywhere = async || {
        let object = hub.get("/apis/fleetsync.dev/v1/namespaces/shop/federatedobjects/web").await.ok()?;
        (object["status"]["summary"]["available"] == MEMBERS.len()).then_some(())
    };
    let arrived = fleet.wait_for("the example to be available on every member", everywhere).await;
    let overview = super::status::overview(&super::hub::Hub::everywhere(hub.config.clone())?).await;
    arrived.inspect_err(|_| anstream::eprintln!("{}", overview.as_deref().unwrap_or_default()))?;

    fleet.wait_for("the gateway", async || hub.serves_gateway().await.then_some(())).await?;

    let mut text = format!("\n{}\nRead back from the members:\n", overview?);
    for (name, ..) in MEMBERS {
        text += &read_back(fleet.cluster(name)?).await?;
    }
    output::print(&text)?;
    if options.rollout {
        second_act::play(&fleet, programs).await?;
    }
    let _repository = if options.chart { Some(chart::install(&fleet, programs).await?) } else { None };
    if !options.once {
        output::print(&(directions(&fleet, programs, &this_program, metrics, page) + "\n"))?;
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
    programs: &Programs,
    this_program: &Path,
    metrics: SocketAddr,
    page: SocketAddr,
) -> String {
    let folder = |program: &Path| program.parent().map(|folder| folder.display().to_string()).unwrap_or_default();
    format!(
        "
In another terminal:
  export KUBECONFIG='{kubeconfig}' PATH=\"{own}:{kubectl}:$PATH\" FLEETSYNC_URL=http://{page}
  kubectl get members,fo -A                          # the hub is the current context
  kubectl --context eu-1 -n shop get pods            # the others are us-1 and lab-1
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
        own = folder(this_program),
        kubectl = folder(&programs.kubectl),
        log = fleet.log("operator").display(),
    )
}
