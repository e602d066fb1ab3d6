//! What the tunnel costs against the direct way: in time on real API servers, and in memory for 1,000 members.

use std::{
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use fleetsync::sandbox::{Cluster, Fleet, free_port};
use fleetsync_actors::Relay;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::json;

use crate::{
    arrivals::{Arrivals, everyone},
    hub,
    operator::{Operator, Options, mebibytes},
    plain::{self, IN_FLIGHT, each},
    real::{object, observe},
    report::{Report, median},
    simulated::Simulation,
};

const MEMBERS: [&str; 4] = ["a", "b", "c", "d"];
const OBJECTS: usize = 500;
const SAMPLES: usize = 40;
const ROUNDS: usize = 3;
const TUNNELS: usize = 1000;
const TOKEN: &str = "benchmark";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Direct,
    Tunnel,
}

/// An operator that listens for relays, and what they need to reach it.
struct Listening {
    operator: Operator,
    port: u16,
    token: PathBuf,
    ca: PathBuf,
}

impl Listening {
    async fn start(fleet: &Fleet, options: &Options) -> anyhow::Result<Self> {
        let (port, folder) = (free_port()?, fleet.directory());
        let tls =
            format!("certificate_file = {:?}, key_file = {:?}", folder.join("server.crt"), folder.join("server.key"));
        let operator =
            Operator::start_with(fleet, options, &format!("tunnel = {{address = '127.0.0.1:{port}', {tls}}}"))?;
        operator.until_ready().await?;
        std::fs::write(folder.join("token"), TOKEN)?;
        let metadata = json!({"name": "token", "namespace": "fleetsync-system"});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": TOKEN}});
        fleet.cluster("hub")?.apply(&secret).await?;
        Ok(Self { operator, port, token: folder.join("token"), ca: folder.join("ca.crt") })
    }
}

async fn register_tunnel(hub: &Cluster, name: &str) -> anyhow::Result<()> {
    let spec = json!({"tunnel": {"tokenSecretRef": {"name": "token"}}});
    let member =
        json!({"apiVersion": "fleetsync.dev/v1", "kind": "MemberCluster", "metadata": {"name": name}, "spec": spec});
    hub.apply(&member).await.map(drop)
}

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    on_real_members(options, report).await?;
    let [(_, direct), (empty, tunnels)] = [peak(Way::Direct, options).await?, peak(Way::Tunnel, options).await?];
    report.note("Operator peak memory, 1,000 members reached directly", direct, "MiB");
    report.note("Operator peak memory, 1,000 members with tunnels", tunnels, "MiB");
    report.check("  more than directly", tunnels - direct, "MiB", 100.0);
    report.note("  more than with no member", tunnels - empty, "MiB");
    Ok(())
}

/// The two ways take turns, so that a machine that slows down favours neither.
async fn on_real_members(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let (fleet, arrivals) = (hub::start(&MEMBERS).await?, Arrivals::default());
    let (hub, Listening { operator, port, token, ca }) =
        (fleet.cluster("hub")?, Listening::start(&fleet, options).await?);
    let mut relays = Vec::new();
    for (index, name) in MEMBERS.into_iter().enumerate() {
        let (member, kubeconfig) = (fleet.cluster(name)?, fleet.directory().join(format!("{name}.kubeconfig")));
        std::fs::write(&kubeconfig, member.kubeconfig().to_string())?;
        let mut relay = Command::new(options.program.canonicalize()?.with_file_name("fleetsync-relay"));
        relay
            .args(["relay", &format!("--hub=wss://127.0.0.1:{port}"), "--member", name, "--kubeconfig"])
            .arg(kubeconfig);
        relay.arg("--token-file").arg(&token).arg("--hub-ca").arg(&ca);
        relays.push(fleet.spawn(&format!("relay-{name}"), relay)?);
        tokio::spawn(observe(index, member.client.clone(), arrivals.clone()));
    }
    let (mut edits, mut fan_outs) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    for (round, way) in [Way::Direct, Way::Tunnel].repeat(ROUNDS).into_iter().enumerate() {
        for name in MEMBERS {
            match way {
                Way::Direct => {
                    _ = hub.register(json!({"metadata": {"name": name}}), &fleet.cluster(name)?.kubeconfig()).await?
                }
                Way::Tunnel => register_tunnel(hub, name).await?,
            }
        }
        let fan_out = async |stamp: String| {
            let start = Instant::now();
            each(OBJECTS, IN_FLIGHT, async |n| hub::apply(hub, &object(&format!("o{n}"), &stamp)).await.map(drop))
                .await?;
            let time = arrivals.of(&stamp, OBJECTS * MEMBERS.len(), everyone).await? - start;
            hub::until_all_ready(hub).await?;
            operator.until_passes(0).await.map(|()| time)
        };
        // The first includes the change of the way.
        fan_out(format!("warm-{round}")).await?;
        fan_outs[way as usize].push(fan_out(format!("all-{round}")).await?);
        for n in 0..SAMPLES {
            let (name, stamp) = (format!("o{n}"), format!("edit-{round}-{n}"));
            let start = hub::apply(hub, &object(&name, &stamp)).await?;
            edits[way as usize].push(arrivals.of(&stamp, MEMBERS.len(), everyone).await? - start);
            hub::until_observed(hub, &name).await?;
        }
    }
    let ([direct, tunnel], [all_direct, all_tunnel]) = (edits.map(median), fan_outs.map(median));
    report.note("One edit reaches 4 members directly, median", direct * 1e3, "ms");
    report.check("  through tunnels, against that", tunnel / direct, "x", 1.2);
    report.note("500 edits reach them directly, median of 3", all_direct, "s");
    report.check("  through tunnels, against that", all_tunnel / all_direct, "x", 1.3);
    let peaks = relays.iter().map(|&pid| mebibytes(pid, "VmHWM:")).collect::<Result<Vec<_>, _>>()?;
    report.check("Relay peak memory", peaks.into_iter().fold(0.0, f64::max), "MiB", 16.0);
    Ok(())
}

/// The operator's, before any member has joined and once each has had ten objects. The relays run in this process.
async fn peak(way: Way, options: &Options) -> anyhow::Result<(f64, f64)> {
    let (fleet, simulation) = (hub::start(&[]).await?, Simulation::start(TUNNELS)?);
    let (hub, Listening { operator, port, token, ca }) =
        (fleet.cluster("hub")?, Listening::start(&fleet, options).await?);
    let (empty, mut listener) =
        (operator.peak_memory()?, kube::Config::new(format!("https://127.0.0.1:{port}").parse()?));
    listener.root_cert = Some(vec![CertificateDer::from_pem_file(ca)?.to_vec()]);
    let join = async |member| {
        let (name, kubeconfig) = (format!("member-{member}"), simulation.kubeconfig(member));
        if way == Way::Direct {
            return hub.register(json!({"metadata": {"name": name}}), &kubeconfig).await.map(drop);
        }
        let api_server =
            kube::Config::from_custom_kubeconfig(serde_json::from_value(kubeconfig)?, &Default::default()).await?;
        register_tunnel(hub, &name).await?;
        tokio::spawn(Relay::new(&name, token.clone(), listener.clone(), api_server).map_err(|it| anyhow!(it))?.run());
        Ok(())
    };
    each(TUNNELS, IN_FLIGHT, join).await?;
    operator.until_members_ready(TUNNELS).await?;
    for name in (0..10).map(|n| format!("app-{n}")) {
        hub::apply(hub, &hub::object(&name, &json!({"all": true}), &plain::application(&name, "first"))).await?;
    }
    hub::until_all_ready(hub).await?;
    // Long enough for several probes and pings.
    tokio::time::sleep(Duration::from_secs(20)).await;
    Ok((empty, operator.peak_memory()?))
}
