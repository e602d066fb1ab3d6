//! The sandbox's second act: a broken image stops at the canary, and is rolled back.

use std::cell::RefCell;

use anyhow::ensure;
use serde_json::Value;

use super::{Member, apply_example};
use crate::{
    output::print,
    sandbox::{Fleet, Programs},
};

const EXAMPLE: &str = include_str!("../../../examples/rollout.yaml");

/// Tells of each step of the rollout, until it is in `phase` and every member is Available at its last good revision.
async fn follow(fleet: &Fleet, phase: &str) -> anyhow::Result<()> {
    let (hub, last) = (fleet.cluster("hub")?, RefCell::new(String::new()));
    let has_ended = async || {
        let object = hub.get("/apis/fleetsync.dev/v1/namespaces/checkout/federatedobjects/checkout").await.ok()?;
        let status = Some(&object["status"])
            .filter(|status| status["observedGeneration"] == object["metadata"]["generation"])?;
        let message = status["rollout"]["message"].as_str()?;
        if last.replace(message.into()) != message {
            print(&format!("  {message}\n")).ok()?;
        }
        let is_good =
            |entry: &Value| entry["state"] == "Available" && entry["revision"] == status["rollout"]["lastGood"];
        (status["rollout"]["phase"] == phase && status["clusters"].as_array()?.iter().all(is_good)).then_some(())
    };
    fleet.wait_for("the rollout to end", has_ended).await
}

async fn deployments(fleet: &Fleet, members: &[Member]) -> anyhow::Result<Vec<Value>> {
    let mut all = Vec::new();
    for Member { name, .. } in members {
        all.push(fleet.cluster(name)?.get("/apis/apps/v1/namespaces/checkout/deployments/checkout").await?);
    }
    Ok(all)
}

pub async fn play(fleet: &Fleet, programs: &Programs, members: &[Member]) -> anyhow::Result<()> {
    print("\nSecond act. examples/rollout.yaml goes to the canary, lab-1, and then to the others:\n")?;
    apply_example(fleet, programs, "rollout.yaml", EXAMPLE)?;
    follow(fleet, "Complete").await?;
    let before = deployments(fleet, members).await?;

    print("\nNow its image is changed to checkout:broken, which never gets ready:\n")?;
    apply_example(fleet, programs, "rollout.yaml", &EXAMPLE.replace("checkout:1", "checkout:broken"))?;
    follow(fleet, "RolledBack").await?;

    print("\nRead back from the members:\n")?;
    for ((Member { name, env, .. }, before), now) in members.iter().zip(before).zip(deployments(fleet, members).await?)
    {
        let is_untouched = before["metadata"]["generation"] == now["metadata"]["generation"];
        ensure!(is_untouched || *env == "test", "{name} was written to, though it is no canary");
        let image = now["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default();
        print(&format!("  {name:<7}{image}, {}\n", if is_untouched { "never touched" } else { "rolled back" }))?;
    }
    Ok(())
}
