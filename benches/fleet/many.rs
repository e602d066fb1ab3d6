//! Many objects.

use crate::{
    arrivals::everyone,
    operator::{Operator, Options},
    plain,
    report::Report,
    rig::{Rig, Shape},
};

const MANY: Shape = Shape { objects: 50_000, members: 2, groups: 1, shards: 1, manifests: plain::settings };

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
    let largest_pod = async |objects, shards| {
        let rig = Rig::start(Shape { objects, shards, ..MANY }, options).await?;
        let start = |shard| Operator::start_with(&rig.fleet, options, &format!("hub.shard = 'shard-{shard}'"));
        let others = (1..shards).map(start).collect::<anyhow::Result<Vec<_>>>()?;
        rig.fill().await?;
        others.iter().chain([&rig.operator]).try_fold(0.0, |most, pod| anyhow::Ok(pod.peak_memory()?.max(most)))
    };
    let (one, shard) = (largest_pod(20_000, 1).await?, largest_pod(20_000, 4).await?);
    report.note("Peak memory of one pod for all", one, "MiB");
    report.note("Peak memory of the largest of four shards", shard, "MiB");
    report.check("  against one pod", shard / one, "x", 0.4);
    report.note("Floor: a pod on a hub with only its own quarter", largest_pod(5000, 1).await? / one, "x");
    Ok(())
}
