//! A real hub with many simulated members, or many objects.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::http::Method;
use fleetsync::sandbox::{Cluster, Fleet};
use serde_json::{Value, json};

use crate::{
    arrivals::everyone,
    hub,
    operator::{Operator, Options},
    plain::{self, IN_FLIGHT, each},
    report::{Report, median},
    simulated::Simulation,
};

/// Each object goes to one group of members.
#[derive(Clone, Copy)]
pub struct Shape {
    pub objects: usize,
    pub members: usize,
    pub groups: usize,
    pub manifests: fn(&str, &str) -> Vec<Value>,
}

const FULL: Shape = Shape { objects: 1000, members: 1000, groups: 10, manifests: plain::application };

pub struct Rig {
    pub operator: Operator,
    pub simulation: Arc<Simulation>,
    shape: Shape,
    fleet: Fleet,
}

pub fn name(number: usize) -> String {
    format!("object-{number}")
}

impl Rig {
    /// Returns once the members are ready. There are no objects yet.
    pub async fn start(shape: Shape, options: &Options) -> anyhow::Result<Self> {
        let (fleet, simulation) = (hub::start(&[]).await?, Simulation::start(shape.members)?);
        let rig = Self { operator: Operator::start(&fleet, options)?, simulation, shape, fleet };
        each(shape.members, IN_FLIGHT, async |member| rig.register(member, &format!("member-{member}")).await).await?;
        rig.operator.until_members_ready(shape.members).await?;
        Ok(rig)
    }

    pub fn hub(&self) -> anyhow::Result<&Cluster> {
        self.fleet.cluster("hub")
    }

    pub async fn register(&self, member: usize, name: &str) -> anyhow::Result<()> {
        let metadata = json!({"name": name, "labels": {"group": (member % self.shape.groups).to_string()}});
        self.hub()?.register(json!({"metadata": metadata}), &self.simulation.kubeconfig(member)).await.map(drop)
    }

    pub async fn apply(&self, number: usize, stamp: &str) -> anyhow::Result<Instant> {
        let placement = json!({"selector": {"matchLabels": {"group": (number % self.shape.groups).to_string()}}});
        hub::apply(self.hub()?, &hub::object(&name(number), &placement, &(self.shape.manifests)(&name(number), stamp)))
            .await
    }

    fn members_per_object(&self) -> usize {
        self.shape.members / self.shape.groups
    }

    pub fn kinds(&self) -> usize {
        (self.shape.manifests)("", "").len()
    }

    fn copies_per_object(&self) -> usize {
        self.members_per_object() * self.kinds()
    }

    /// Creates every object, and gives the seconds until all copies have arrived.
    pub async fn fill(&self) -> anyhow::Result<f64> {
        let start = Instant::now();
        each(self.shape.objects, IN_FLIGHT, async |number| self.apply(number, "first").await.map(drop)).await?;
        let end = self.simulation.arrivals.of("first", self.shape.objects * self.copies_per_object(), everyone).await?;
        hub::until_all_ready(self.hub()?).await?;
        Ok((end - start).as_secs_f64())
    }

    async fn writes(&self) -> anyhow::Result<f64> {
        Ok(plain::writes(self.hub()?).await? + self.simulation.writes.load(Relaxed) as f64)
    }

    /// The median and the longest time for one object to reach the members that `counts`, which are `tenths` of its group.
    async fn latency(
        &self,
        first: usize,
        label: &str,
        tenths: usize,
        counts: fn(usize) -> bool,
    ) -> anyhow::Result<(f64, f64)> {
        let mut times = Vec::new();
        for number in first..first + 40 {
            let stamp = format!("{label}-{number}");
            let start = self.apply(number, &stamp).await?;
            times.push(
                self.simulation.arrivals.of(&stamp, self.copies_per_object() * tenths / 10, counts).await? - start,
            );
            // At random times, so that none of the operator's timers falls in step with the edits.
            tokio::time::sleep_until((start + Duration::from_millis(fastrand::u64(250..500))).into()).await;
        }
        let longest = times.iter().max().map_or(f64::NAN, Duration::as_secs_f64);
        Ok((median(times), longest))
    }

    /// The operator's CPU time for a change of a label that no object reads: the mean of ten, with its idle work.
    async fn relabel(&self) -> anyhow::Result<f64> {
        let (before, path) = (self.operator.cpu_time()?, "/apis/fleetsync.dev/v1/memberclusters/member-0");
        let mut member = self.hub()?.get(path).await?;
        for round in 0..10 {
            member["metadata"] = json!({"name": "member-0", "labels": {"group": "0", "rack": round.to_string()}});
            plain::send(self.hub()?, Method::PATCH, path, &member).await?;
            tokio::time::sleep(Duration::from_millis(500)).await;
            self.operator.until_passes(0).await?;
        }
        Ok((self.operator.cpu_time()? - before) / 10.0)
    }

    async fn restart(self, options: &Options) -> anyhow::Result<(Self, Restart)> {
        let Self { operator, simulation, shape, fleet } = self;
        let peak = operator.peak_memory()?;
        operator.stop()?;
        simulation.lists.store(0, Relaxed);
        let (before, start) =
            (plain::writes(fleet.cluster("hub")?).await? + simulation.writes.load(Relaxed) as f64, Instant::now());
        let rig = Self { operator: Operator::start(&fleet, options)?, simulation, shape, fleet };
        rig.apply(shape.objects - 1, "restarted").await?;
        let edit = rig.simulation.arrivals.of("restarted", rig.copies_per_object(), everyone).await? - start;
        let are_listed = async || Ok(rig.simulation.lists.load(Relaxed) >= shape.members * rig.kinds());
        hub::until("the members to be listed", Duration::from_millis(100), are_listed).await?;
        rig.operator.until_passes(shape.objects * rig.members_per_object()).await?;
        let resync = start.elapsed().as_secs_f64();
        // Longer than any delay before a status write.
        tokio::time::sleep(Duration::from_secs(7)).await;
        let writes = (rig.writes().await? - before - 2.0 - rig.copies_per_object() as f64).abs();
        let peak = peak.max(rig.operator.peak_memory()?);
        Ok((rig, Restart { edit: edit.as_secs_f64(), resync, writes, peak }))
    }
}

struct Restart {
    edit: f64,
    resync: f64,
    /// Besides the edit, its copies and its status.
    writes: f64,
    /// Of both processes.
    peak: f64,
}

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rig = Rig::start(FULL, options).await?;
    let before = plain::writes(rig.hub()?).await?;
    report.note("All 300,000 copies arrive", rig.fill().await?, "s");
    let writes = plain::writes(rig.hub()?).await? - before;
    report.note("Operator's hub writes per new object", writes / FULL.objects as f64 - 1.0, "");
    report.note("Operator peak memory so far", rig.operator.peak_memory()?, "MiB");
    report.note("Open files", rig.operator.open_files()?, "");

    let (rig, restart) = rig.restart(options).await?;
    report.check("First edit after a restart, from the process's start", restart.edit, "s", 5.0);
    report.check("Full resync", restart.resync, "s", 60.0);
    report.check("Writes besides the edit, its copies and its status", restart.writes, "", 0.0);

    // A whole `members.watch_timeout`, so that every watch is renewed in it.
    let (before, start) = (rig.operator.cpu_time()?, Instant::now());
    tokio::time::sleep(Duration::from_secs(60)).await;
    report.check(
        "Idle, of one core",
        (rig.operator.cpu_time()? - before) / start.elapsed().as_secs_f64() * 100.0,
        "%",
        5.0,
    );
    report.check(
        "A new object on 100 clusters, longest of 40",
        rig.latency(FULL.objects, "new", 10, everyone).await?.1,
        "s",
        1.0,
    );

    let lives = |member: usize| !(member / FULL.groups).is_multiple_of(10);
    let healthy = rig.latency(0, "healthy", 9, lives).await?.0;
    let dying = rig.simulation.members.iter().enumerate().filter(|(index, _)| !lives(*index));
    dying.for_each(|(_, member)| member.is_dead.store(true, Relaxed));
    let unnoticed = rig.latency(40, "unnoticed", 9, lives).await?.0;
    rig.operator.until_members_ready(FULL.members * 9 / 10).await?;
    let is_known = async || {
        let before = rig.writes().await?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok(rig.writes().await? == before && hub::unready(rig.hub()?).await? >= FULL.objects)
    };
    hub::until("the statuses to tell of the dead", Duration::ZERO, is_known).await?;
    let noticed = rig.latency(80, "noticed", 9, lives).await?.0;
    report.note("An edit reaches 90 of its clusters, median", healthy * 1e3, "ms");
    report.check("  just after the other tenth has died", unnoticed / healthy, "x", 1.1);
    report.check("  once they are known to be dead", noticed / healthy, "x", 1.1);
    report.check("Operator peak memory, whole run", restart.peak.max(rig.operator.peak_memory()?), "MiB", 512.0);
    Ok(())
}

pub async fn growth(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let measure = async |shape: Shape| {
        let rig = Rig::start(shape, options).await?;
        let fill = rig.fill().await?;
        let (_, Restart { resync, peak, .. }) = rig.restart(options).await?;
        println!(
            "{} objects, {} members: {fill:.1} s to arrive, {resync:.1} s to resync, {peak:.0} MiB",
            shape.objects, shape.members
        );
        anyhow::Ok([("time to arrive", fill), ("time to resync", resync), ("peak memory", peak)])
    };
    let full = measure(FULL).await?;
    for (what, tenth) in [("objects", Shape { objects: 100, ..FULL }), ("clusters", Shape { members: 100, ..FULL })] {
        for ((figure, large), (_, small)) in full.iter().zip(measure(tenth).await?) {
            report.check(&format!("Ten times the {what}: {figure}"), large / small, "x", 11.0);
        }
    }
    Ok(())
}

pub async fn many(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let manifests = |name: &str, stamp: &str| vec![plain::config_map(name, stamp)];
    let rig = Rig::start(Shape { objects: 50_000, members: 2, groups: 1, manifests }, options).await?;
    report.note("All 100,000 copies arrive", rig.fill().await?, "s");
    report.note("One edit, median", rig.latency(0, "edit", 10, everyone).await?.0 * 1e3, "ms");
    report.check("Operator CPU for a label that no object reads", rig.relabel().await?, "s", 0.05);
    let (_, restart) = rig.restart(options).await?;
    report.note("First edit after a restart, from the process's start", restart.edit, "s");
    report.note("Full resync", restart.resync, "s");
    report.check("Writes besides the edit, its copies and its status", restart.writes, "", 0.0);
    report.note("Operator peak memory, whole run", restart.peak, "MiB");
    Ok(())
}
