//! What a change of placement does to an object, for the commands that show it before they make it.

use std::collections::BTreeSet;

use fleetsync_model::{
    failure::{Reason, one_line},
    hub::HubObject,
    identity::{ClusterName, ObjectId},
    plan::{Aim, Plan},
};

use crate::output::{self, print};

/// The lines for one object, with `-` before each loss. Those about another member than `subject` name it.
pub fn lines(object: &HubObject, subject: Option<&str>, mut plans: [Plan; 2]) -> Vec<String> {
    // An object that is suspended or waiting follows the change later.
    for plan in &mut plans {
        (plan.halt, plan.suspended_on, plan.gates) = (plan.defect().cloned(), Default::default(), Default::default());
    }
    let ([before, after], id) = (&plans, &object.id);
    let clusters = BTreeSet::from_iter(plans.iter().flat_map(|plan| plan.selected.keys()));
    let on = |cluster: &&ClusterName| {
        let place = if subject == Some(cluster.as_str()) { String::new() } else { format!(" (on {cluster})") };
        let shares = before.replicas.get(*cluster).zip(after.replicas.get(*cluster)).filter(|(was, is)| was != is);
        describe(id, before.aim(cluster), after.aim(cluster), shares).into_iter().map(move |line| line + &place)
    };
    let mut lines = Vec::from_iter(clusters.iter().flat_map(on));

    // An object that is not divided counts as one replica.
    let size =
        |plan: &Plan, name: &ClusterName| plan.selected.get(name).map(|_| plan.replicas.get(name).map_or(1, |it| *it));
    let changes = || clusters.iter().map(|name| size(after, name).unwrap_or(0) - size(before, name).unwrap_or(0));
    let (shrinks, grows) = (changes().any(|change| change < 0), changes().any(|change| change > 0));
    let adds_first = object.spec.as_ref().is_ok_and(|spec| spec.placement.adds_first());
    let shortfall = after.shortfall.as_ref().filter(|now| before.shortfall.as_ref() != Some(now));
    if shrinks && !adds_first && (grows || !after.replicas.is_empty()) {
        lines.push(format!(
            "! {id} would dip, since it shrinks before its replacement runs: set spec.placement.addFirst"
        ));
    } else if let Some(shortfall) = shortfall.filter(|_| adds_first) {
        lines.push(format!("! {id} has nowhere to go, so what it runs stays for now: {shortfall}"));
    }
    lines
}

fn describe(id: &ObjectId, before: Aim, after: Aim, shares: Option<(&i64, &i64)>) -> Vec<String> {
    match (before, after) {
        (before, after) if before == after => Vec::new(),
        (_, Aim::Evacuate) => vec![format!("- loses {id}")],
        (Aim::Evacuate, Aim::Hold(failure)) if failure.reason == Reason::RenderingChart => {
            vec![format!("+ gains {id}")]
        }
        (_, Aim::Hold(failure)) => vec![format!("! {id} stalls: {failure}")],
        (Aim::Evacuate, Aim::Deliver(_)) => vec![format!("+ gains {id}")],
        (Aim::Hold(_), Aim::Deliver(_)) => vec![format!("~ {id} renders again")],
        (Aim::Deliver(before), Aim::Deliver(after)) => {
            let lost = before.iter().filter(|old| after.iter().all(|new| new.id != old.id));
            let change =
                shares.map_or("renders differently".into(), |(was, is)| format!("goes from {was} to {is} replicas"));
            lost.map(|old| format!("- loses {} of {id}", old.id)).chain([format!("~ {id} {change}")]).collect()
        }
    }
}

/// Returns whether anything is lost.
pub fn show(lines: &[String]) -> anyhow::Result<bool> {
    let mut lines = lines.to_vec();
    lines.sort_by_key(|line| !line.starts_with('-'));
    for line in &lines {
        print(&(output::change(&one_line(line, 2048)) + "\n"))?;
    }
    if lines.is_empty() {
        print("No object is affected.\n")?;
    }
    Ok(lines.iter().any(|line| line.starts_with('-')))
}
