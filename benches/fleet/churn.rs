//! Objects and members come and go under names that never return, while their numbers stay the same.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use axum::http::Method;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    hub,
    operator::{Options, metric},
    plain,
    report::Report,
    rig::{Rig, Shape, name},
};

const SHAPE: Shape = Shape { objects: 200, members: 50, groups: 10, shards: 1, manifests: plain::application };
const ROUNDS_PER_MINUTE: usize = 300;
const OPEN_FILES: &str = "open files";
const FIGURES: [&str; 6] =
    ["memory in MiB", OPEN_FILES, "actors", "metric series", "messages waiting", "passes waiting"];
/// How far each may rise by chance.
const NOISE: [f64; 6] = [1.0, 5.0, 10.0, 20.0, 20.0, 20.0];

pub async fn run(options: &Options, minutes: u64, report: &mut Report) -> anyhow::Result<()> {
    let rig = Rig::start(SHAPE, options).await?;
    rig.fill().await?;
    let mut members: Vec<_> = (0..SHAPE.members).map(|member| format!("member-{member}")).collect();
    let (mut ticks, mut samples) = (interval(Duration::from_secs(60) / ROUNDS_PER_MINUTE as u32), Vec::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    println!("Each minute: {}", FIGURES.join(", "));
    for round in 0..minutes as usize * ROUNDS_PER_MINUTE {
        ticks.tick().await;
        rig.apply(round + SHAPE.objects, "new").await?;
        rig.apply(round + SHAPE.objects / 2, "edited").await?;
        hub::delete(rig.hub()?, &name(round)).await?;
        if round % 50 == 0 {
            let member = 1 + round / 50 % (SHAPE.members - 1);
            let old = std::mem::replace(&mut members[member], format!("joined-{round}"));
            plain::send(
                rig.hub()?,
                Method::DELETE,
                &format!("/apis/fleetsync.dev/v1/memberclusters/{old}"),
                &json!({}),
            )
            .await?;
            rig.register(member, &members[member]).await?;
        }
        // One member is dead for the first minute of every two.
        rig.simulation.members[0].is_dead.store((round / ROUNDS_PER_MINUTE).is_multiple_of(2), Relaxed);
        if (round + 1) % ROUNDS_PER_MINUTE == 0 {
            let page = rig.operator.metrics().await?;
            let [actors, messages, passes] =
                ["actors", "mailbox_depth", "dispatch_queue_depth"].map(|name| metric(&page, name));
            let sample = [
                rig.operator.memory()?,
                rig.operator.open_files()?,
                actors,
                page.lines().count() as f64,
                messages,
                passes,
            ];
            println!("{sample:.1?}");
            samples.push(sample);
        }
    }
    let quarter = samples.len() / 4;
    for (index, figure) in FIGURES.iter().enumerate() {
        // Connections to the hub swing by twenty within seconds. A leak would raise the floor.
        let extreme = if *figure == OPEN_FILES { f64::min } else { f64::max };
        let level = |part: &[[f64; 6]]| part.iter().map(|sample| sample[index]).reduce(extreme).unwrap_or_default();
        let limit = level(&samples[quarter..quarter * 2]) + NOISE[index];
        report.check(&format!("Last quarter against the second: {figure}"), level(&samples[quarter * 3..]), "", limit);
    }

    // An operator that had stopped working would not grow either. Only this member never left, and so has no orphans.
    let revived = &rig.simulation.members[0];
    revived.is_dead.store(false, Relaxed);
    hub::until_all_ready(rig.hub()?).await?;
    let wrong = revived.copies().await.abs_diff(SHAPE.objects / SHAPE.groups * rig.kinds());
    report.check("Copies too many or too few on the member that was dead", wrong as f64, "", 0.0);
    Ok(())
}
