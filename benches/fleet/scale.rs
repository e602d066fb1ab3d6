//! Many simulated members.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use crate::{
    arrivals::everyone,
    hub,
    operator::Options,
    plain,
    report::Report,
    rig::{Restart, Rig, Shape},
};

const FULL: Shape = Shape { objects: 1000, members: 1000, groups: 10, shards: 1, manifests: plain::application };

pub async fn run(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rig = Rig::start(FULL, options).await?;
    let before = plain::writes(rig.hub()?).await?;
    report.note("All 300,000 copies arrive", rig.fill().await?, "s");
    let writes = plain::writes(rig.hub()?).await? - before;
    report.note("Operator's hub writes per new object", writes / rig.shape.objects as f64 - 1.0, "");
    report.note("Operator peak memory so far", rig.operator.peak_memory()?, "MiB");
    report.note("Open files", rig.operator.open_files()?, "");

    let (rig, restart) = rig.restart(options).await?;
    report.check("First edit after a restart, from the process's start", restart.edit, "s", 5.0);
    report.check("Full resync", restart.resync, "s", 10.0);
    report.check("Writes besides the edit, its copies and its status", restart.writes, "", 0.0);

    report.check("Idle, of one core", rig.idle().await?, "%", 5.0);
    report.check(
        "A new object on 100 clusters, longest of 40",
        rig.latency(rig.shape.objects, "new", 10, everyone).await?.1,
        "s",
        1.0,
    );

    let lives = |member: usize| !(member / FULL.groups).is_multiple_of(10);
    // The same work twice shows how much of a ratio below is the machine's own scatter.
    let control = rig.latency(120, "control", 9, lives).await?.0;
    let healthy = rig.latency(0, "healthy", 9, lives).await?.0;
    let dying = rig.simulation.members.iter().enumerate().filter(|(index, _)| !lives(*index));
    dying.for_each(|(_, member)| member.is_dead.store(true, Relaxed));
    let unnoticed = rig.latency(40, "unnoticed", 9, lives).await?.0;
    rig.operator.until_members_ready(FULL.members * 9 / 10).await?;
    let is_known = async || {
        let before = rig.writes().await?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        Ok(rig.writes().await? == before && hub::unready(rig.hub()?).await? >= rig.shape.objects)
    };
    hub::until("the statuses to tell of the dead", Duration::ZERO, is_known).await?;
    let noticed = rig.latency(80, "noticed", 9, lives).await?.0;
    report.note("An edit reaches 90 of its clusters, median", healthy * 1e3, "ms");
    report.note("  in another round with none dead", control / healthy, "x");
    report.check("  just after the other tenth has died", unnoticed / healthy, "x", 1.1);
    report.check("  once they are known to be dead", noticed / healthy, "x", 1.1);
    report.check("Operator peak memory, whole run", restart.peak.max(rig.operator.peak_memory()?), "MiB", 256.0);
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

pub async fn wide(options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let rig = Rig::start(Shape { members: 10_000, groups: 100, manifests: plain::settings, ..FULL }, options).await?;
    report.note("All 100,000 copies arrive", rig.fill().await?, "s");
    report.check("Idle, of one core", rig.idle().await?, "%", 10.0);
    report.check("Operator peak memory", rig.operator.peak_memory()?, "MiB", 1024.0);
    Ok(())
}
