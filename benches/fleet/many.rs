//! Many objects.

use futures::future::try_join_all;

use crate::{
    arrivals::everyone,
    operator::{Operator, Options},
    plain::{self, IN_FLIGHT},
    report::Report,
    rig::{Rig, Shape},
};

const MANY: Shape = Shape { objects: 50_000, members: 2, groups: 1, shards: 1, manifests: plain::settings };
const SHARDED: Shape = Shape { objects: 20_000, ..MANY };
const SHARDS: usize = 4;

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rig = Rig::start(MANY, options).await?;
    report.note("All 100,000 copies arrive", rig.fill().await?, "s");
    report.note("Operator peak memory so far", rig.operator.peak_memory()?, "MiB");
    report.note("One edit, median", rig.latency(0, "edit", 10, everyone).await?.0 * 1e3, "ms");
    report.check("Operator CPU for a label that no object reads", rig.relabel().await?, "s", 0.05);
    let (rig, restart) = rig.restart(options).await?;
    report.check("First edit after a restart, from the process's start", restart.edit, "s", 2.0);
    report.note("Full resync", restart.resync, "s");
    report.check("Writes besides the edit, its copies and its status", restart.writes, "", 0.0);
    report.check("Operator peak memory, whole run", restart.peak, "MiB", 300.0);
    report.check("First edit after a takeover, from the SIGTERM", rig.take_over(options).await?, "s", 1.0);
    Ok(())
}

pub async fn shards(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let (one, shard) = (largest_shard(1, options).await?, largest_shard(SHARDS, options).await?);
    report.note("Peak memory of one pod for all", one, "MiB");
    report.note("Peak memory of the largest of four shards", shard, "MiB");
    report.check("  against one pod", shard / one, "x", 0.4);
    report.note("Floor: the largest of four pods with a hub each", largest_of_separate_hubs(options).await? / one, "x");
    Ok(())
}

fn largest<'a>(pods: impl IntoIterator<Item = &'a Operator>) -> anyhow::Result<f64> {
    pods.into_iter().try_fold(0.0, |most, pod| Ok(pod.peak_memory()?.max(most)))
}

async fn largest_shard(shards: usize, options: &Options) -> anyhow::Result<f64> {
    let rig = Rig::start(Shape { shards, ..SHARDED }, options).await?;
    let start = |shard| Operator::start_with(&rig.fleet, options, &format!("hub.shard = 'shard-{shard}'"));
    let others = (1..shards).map(start).collect::<anyhow::Result<Vec<_>>>()?;
    rig.fill().await?;
    largest(others.iter().chain([&rig.operator]))
}

/// The shards' work, divided so that no pod hears of another's objects or copies.
async fn largest_of_separate_hubs(options: &Options) -> anyhow::Result<f64> {
    let mut rigs = Vec::new();
    for _ in 0..SHARDS {
        rigs.push(Rig::start(Shape { objects: SHARDED.objects / SHARDS, ..SHARDED }, options).await?);
    }
    try_join_all(rigs.iter().map(|rig| rig.fill_with(IN_FLIGHT / SHARDS))).await?;
    largest(rigs.iter().map(|rig| &rig.operator))
}
