//! 1,000 ConfigMaps of 1 KiB to 4 real API servers, against a plain client that does the same directly.

use std::time::{Duration, Instant};

use axum::http::Request;
use fleetsync::sandbox::{Cluster, Fleet};
use futures::{AsyncBufReadExt, TryStreamExt, future::try_join_all};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    arrivals::{Arrivals, everyone},
    floor, hub,
    operator::{Operator, Options, cpu_time, metric, signal},
    plain::{self, IN_FLIGHT, NAMESPACE, each},
    report::{Report, median},
};

const MEMBERS: [&str; 4] = ["a", "b", "c", "d"];
const OBJECTS: usize = 1000;
const SAMPLES: usize = 100;
const BATCH: usize = 200;
/// Longer than `hub.status_delay`, so that a write that is due has been counted.
const AFTERMATH: Duration = Duration::from_secs(3);

struct Bench<'a> {
    hub: &'a Cluster,
    members: Vec<&'a Cluster>,
    arrivals: Arrivals,
}

fn name(number: usize) -> String {
    format!("object-{number}")
}

pub fn object(name: &str, stamp: &str) -> Value {
    hub::object(name, &json!({"all": true}), &[plain::config_map(name, stamp)])
}

/// The plain client's copies and the operator's are both timed by this watch.
pub async fn observe(member: usize, client: kube::Client, arrivals: Arrivals) -> anyhow::Result<()> {
    let request = Request::get(format!("/api/v1/namespaces/{NAMESPACE}/configmaps?watch=true&timeoutSeconds=3600"));
    let mut lines = Box::pin(client.request_stream(request.body(Vec::new())?).await?.lines());
    while let Some(line) = lines.try_next().await? {
        arrivals.record(member, &serde_json::from_str::<Value>(&line)?["object"]);
    }
    Ok(())
}

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let fleet = hub::start(&MEMBERS).await?;
    let members = MEMBERS.iter().map(|name| fleet.cluster(name)).collect::<Result<_, _>>()?;
    let bench = Bench { hub: fleet.cluster("hub")?, members, arrivals: Arrivals::default() };
    for (index, member) in bench.members.iter().enumerate() {
        bench.hub.register(json!({"metadata": {"name": member.name}}), &member.kubeconfig()).await?;
        tokio::spawn(observe(index, member.client.clone(), bench.arrivals.clone()));
    }
    let operator = Operator::start(&fleet, options)?;
    operator.until_members_ready(MEMBERS.len()).await?;
    // A server that has just started is busy, and would slow the baseline.
    bench.directly("warm-up", BATCH).await?;

    bench.create(&operator, report).await?;
    // The kernel's mark is kept lazily, so a later reading can be lower.
    let peak = operator.peak_memory()?;
    let edit = bench.edit(report).await?;
    bench.drift(edit, report).await?;
    bench.freeze(&operator, report).await?;
    let peak = peak.max(operator.peak_memory()?);
    let operator = bench.restart(operator, &fleet, options, report).await?;
    report.check("Operator peak memory, whole run", peak.max(operator.peak_memory()?), "MiB", 32.0);
    operator.stop()?;
    bench.floor(report).await
}

impl Bench<'_> {
    async fn directly(&self, stamp: &str, count: usize) -> anyhow::Result<Duration> {
        let start = Instant::now();
        let fill = async |member| {
            each(count, IN_FLIGHT / MEMBERS.len(), async |n| {
                plain::apply_config_map(member, &format!("{stamp}-{n}"), stamp).await
            })
            .await
        };
        try_join_all(self.members.iter().copied().map(fill)).await?;
        Ok(self.arrivals.of(stamp, count * MEMBERS.len(), everyone).await? - start)
    }

    /// On the hub, and on all members together.
    async fn writes(&self) -> anyhow::Result<(f64, f64)> {
        let members = try_join_all(self.members.iter().copied().map(plain::writes)).await?;
        Ok((plain::writes(self.hub).await?, members.iter().sum()))
    }

    async fn writes_since(&self, before: (f64, f64)) -> anyhow::Result<(f64, f64)> {
        tokio::time::sleep(AFTERMATH).await;
        let now = self.writes().await?;
        Ok((now.0 - before.0, now.1 - before.1))
    }

    fn server_time(&self) -> anyhow::Result<f64> {
        self.members.iter().chain([&self.hub]).map(|server| cpu_time(server.pid)).sum()
    }

    /// The work of `create` again, with a bare controller in the operator's place.
    async fn floor(&self, report: &mut Report) -> anyhow::Result<()> {
        let baseline = self.directly("again", OBJECTS).await?;
        let controller = floor::start(self.hub, &self.members, &name(0), OBJECTS).await?;
        let (servers, start) = (self.server_time()?, Instant::now());
        each(OBJECTS, IN_FLIGHT, async |n| {
            hub::apply(self.hub, &object(&format!("floor-{n}"), "floor")).await.map(drop)
        })
        .await?;
        let share = controller.await?? / (self.server_time()? - servers);
        let time = self.arrivals.of("floor", OBJECTS * MEMBERS.len(), everyone).await? - start;
        report.note("Floor: a bare controller, against the plain client", time.div_duration_f64(baseline), "x");
        report.note("Floor: its CPU, against the API servers'", share, "x");
        Ok(())
    }

    async fn create(&self, operator: &Operator, report: &mut Report) -> anyhow::Result<()> {
        let idle = cpu_time(std::process::id())?;
        let (copies, baseline) = (OBJECTS * MEMBERS.len(), self.directly("direct", OBJECTS).await?.as_secs_f64());
        report.note("Plain client CPU, its watches included", cpu_time(std::process::id())? - idle, "s");
        let (before, own, servers) = (self.writes().await?, operator.cpu_time()?, self.server_time()?);
        let (hub_before, start) = (cpu_time(self.hub.pid)?, Instant::now());
        each(OBJECTS, IN_FLIGHT, async |n| hub::apply(self.hub, &object(&name(n), "first")).await.map(drop)).await?;
        let time = (self.arrivals.of("first", copies, everyone).await? - start).as_secs_f64();
        // Listing the objects here would count as the servers' work.
        let is_quiet = async || {
            let before = metric(&operator.metrics().await?, "hub_requests_total");
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok(metric(&operator.metrics().await?, "hub_requests_total") == before)
        };
        hub::until("the statuses to be written", Duration::ZERO, is_quiet).await?;
        report.note("The hub's API server CPU", cpu_time(self.hub.pid)? - hub_before, "s");
        let (own, servers) = (operator.cpu_time()? - own, self.server_time()? - servers);
        hub::until_all_ready(self.hub).await?;
        let (on_hub, on_members) = self.writes_since(before).await?;
        report.note("Plain client applies all copies", baseline, "s");
        report.note("All copies arrive", time, "s");
        report.check("  against the plain client", time / baseline, "x", 2.0);
        report.check("Operator's hub writes per new object", on_hub / OBJECTS as f64 - 1.0, "", 2.0);
        report.check("Member writes per copy", on_members / copies as f64, "", 1.0);
        report.note("All API servers' CPU", servers, "s");
        report.note("Operator CPU", own, "s");
        report.check("  against the API servers", own / servers, "x", 0.08);
        report.note("Operator peak memory so far", operator.peak_memory()?, "MiB");
        Ok(())
    }

    async fn edit(&self, report: &mut Report) -> anyhow::Result<f64> {
        // No operator runs this shard, so the plain client's write to the hub is the same work and starts nothing.
        let unserved = |stamp: &str| {
            let mut object = object("unserved", stamp);
            object["metadata"]["labels"]["fleetsync.dev/shard"] = "none".into();
            object
        };
        let (before, mut direct, mut through) = (self.writes().await?, Vec::new(), Vec::new());
        for n in 0..SAMPLES {
            let (stamp, copy) = (format!("plain-{n}"), format!("direct-{n}"));
            let start = hub::apply(self.hub, &unserved(&stamp)).await?;
            try_join_all(self.members.iter().map(|member| plain::apply_config_map(member, &copy, &stamp))).await?;
            direct.push(self.arrivals.of(&stamp, MEMBERS.len(), everyone).await? - start);

            let stamp = format!("edit-{n}");
            let start = hub::apply(self.hub, &object(&name(n), &stamp)).await?;
            through.push(self.arrivals.of(&stamp, MEMBERS.len(), everyone).await? - start);
            hub::until_observed(self.hub, &name(n)).await?;
        }
        let (on_hub, _) = self.writes_since(before).await?;
        hub::delete(self.hub, "unserved").await?;
        let (direct, through) = (median(direct), median(through));
        report.note("Plain client writes to the hub, then 4 applies, median", direct * 1e3, "ms");
        report.note("One edit reaches all members, median", through * 1e3, "ms");
        report.check("  against the plain client", through / direct, "x", 1.5);
        report.check("Operator's hub writes per edit", on_hub / SAMPLES as f64 - 2.0, "", 1.0);
        Ok(through)
    }

    async fn drift(&self, edit: f64, report: &mut Report) -> anyhow::Result<()> {
        let mut times = Vec::new();
        for n in 0..SAMPLES {
            let (stamp, start) = (format!("edit-{n}"), Instant::now());
            self.arrivals.forget(&stamp);
            plain::apply_config_map(self.members[n % MEMBERS.len()], &name(n), "drifted").await?;
            times.push(self.arrivals.of(&stamp, 1, everyone).await? - start);
        }
        let time = median(times);
        report.note("Drift repaired, median, the drifting write included", time * 1e3, "ms");
        report.check("  against one edit", time / edit, "x", 2.0);
        Ok(())
    }

    /// Both are timed until the three other members have the edits.
    async fn freeze(&self, operator: &Operator, report: &mut Report) -> anyhow::Result<()> {
        let batch = async |stamp: String| {
            let start = Instant::now();
            each(BATCH, IN_FLIGHT, async |n| hub::apply(self.hub, &object(&name(n), &stamp)).await.map(drop)).await?;
            anyhow::Ok(self.arrivals.of(&stamp, BATCH * 3, |member| member > 0).await? - start)
        };
        let (mut running, mut frozen) = (Vec::new(), Vec::new());
        for round in 0..3 {
            running.push(batch(format!("running-{round}")).await?);
            hub::until_all_ready(self.hub).await?;
            signal(self.members[0].pid, Signal::STOP)?;
            frozen.push(batch(format!("frozen-{round}")).await?);
            signal(self.members[0].pid, Signal::CONT)?;
            hub::until_all_ready(self.hub).await?;
            operator.until_passes(0).await?;
        }
        let (running, frozen) = (median(running), median(frozen));
        report.note("200 edits, median of 3", running, "s");
        report.note("200 edits with one member frozen, median of 3", frozen, "s");
        report.check("  against none frozen", frozen / running, "x", 1.1);
        Ok(())
    }

    async fn restart(
        &self,
        old: Operator,
        fleet: &Fleet,
        options: &Options,
        report: &mut Report,
    ) -> anyhow::Result<Operator> {
        old.stop()?;
        let (before, start) = (self.writes().await?, Instant::now());
        let operator = Operator::start(fleet, options)?;
        hub::apply(self.hub, &object(&name(OBJECTS - 1), "restarted")).await?;
        let time = self.arrivals.of("restarted", MEMBERS.len(), everyone).await? - start;
        operator.until_passes(OBJECTS * MEMBERS.len()).await?;
        let (on_hub, on_members) = self.writes_since(before).await?;
        report.check("First edit after a restart, from the process's start", time.as_secs_f64(), "s", 2.0);
        let unexpected = (on_hub - 2.0).abs() + (on_members - MEMBERS.len() as f64).abs();
        report.check("Writes other than the edit, its copies and its status", unexpected, "", 0.0);
        Ok(operator)
    }
}
