//! ReplicaSchedulingPreference: divides a workload's replicas, and writes them into its spec.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    Object, PlanInputs,
    api::{ClusterOverrides, Named, Operation, Placement, Preference, Share},
};
use crate::{
    failure::Class,
    fleet::Contact,
    identity::{ClusterName, ObjectId},
    plan::{Aim, Plan},
    status::Progress,
};

const REPLICAS: &str = "/spec/replicas";
const UNSCHEDULABLE_AFTER: SignedDuration = SignedDuration::from_secs(60);

/// What one cluster runs, and can run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub current: i64,
    pub capacity: Option<i64>,
}

impl Count {
    /// `None` if only its pods can tell.
    pub fn of_workload(live: &Value) -> Option<Self> {
        let current = live["status"]["readyReplicas"].as_i64().unwrap_or(0);
        (current == live["spec"]["replicas"].as_i64().unwrap_or(0)).then_some(Self { current, capacity: None })
    }

    pub fn of_pods(live: &Value, pods: &[Value], now: Timestamp) -> Self {
        let having = |test: &dyn Fn(&Value, &Value) -> bool| {
            let has = |pod: &&Value| {
                pod["status"]["conditions"].as_array().into_iter().flatten().any(|condition| test(pod, condition))
            };
            pods.iter().filter(has).count() as i64
        };
        let stuck = having(&|_, condition| {
            let since = condition["lastTransitionTime"].as_str().and_then(|since| since.parse::<Timestamp>().ok());
            (&condition["type"], &condition["status"], &condition["reason"])
                == (&json!("PodScheduled"), &json!("False"), &json!("Unschedulable"))
                && since.is_some_and(|since| now.duration_since(since) > UNSCHEDULABLE_AFTER)
        });
        Self {
            current: having(&|pod, condition| pod["status"]["phase"] == "Running" && condition["type"] == "Ready"),
            capacity: (stuck > 0).then(|| live["spec"]["replicas"].as_i64().unwrap_or(0).saturating_sub(stuck).max(0)),
        }
    }
}

fn fnv1(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash: u32, byte| hash.wrapping_mul(0x0100_0193) ^ u32::from(byte))
}

struct Lot<'a> {
    name: &'a ClusterName,
    weight: i128,
    min: i64,
    max: i64,
    capacity: i64,
    planned: i64,
    credit: i64,
    overflow: i64,
    is_full: bool,
}

/// KubeFed's plan, to the replica. `key` is the workload's `namespace/name`, which breaks ties.
pub fn divide(
    preference: &Preference,
    key: &str,
    candidates: &BTreeMap<ClusterName, Count>,
) -> BTreeMap<ClusterName, i64> {
    let even = Share { weight: 1, ..Share::default() };
    let lot = |(name, count): (_, &Count)| {
        let written = preference.clusters.get(ClusterName::as_str(name)).or(preference.clusters.get("*"));
        let share = written.or(preference.clusters.is_empty().then_some(&even))?;
        let [max, capacity] = [share.max_replicas, count.capacity].map(|most| most.unwrap_or(i64::MAX).max(0));
        let (weight, min) = (share.weight.max(0).into(), share.min_replicas.max(0));
        Some(Lot { name, weight, min, max, capacity, planned: 0, credit: 0, overflow: 0, is_full: false })
    };
    let mut lots: Vec<_> = candidates.iter().filter_map(lot).collect();
    lots.sort_by_key(|lot| (Reverse(lot.weight), fnv1(&format!("{}{key}", lot.name))));

    let mut left = i64::from(preference.total_replicas.max(0));
    for lot in &mut lots {
        lot.planned = lot.min.min(lot.capacity).min(left);
        left -= lot.planned;
    }
    for lot in lots.iter_mut().filter(|_| !preference.rebalance) {
        lot.credit = (candidates[lot.name].current.clamp(0, lot.max).min(lot.capacity) - lot.planned).clamp(0, left);
        lot.planned += lot.credit;
        left -= lot.credit;
    }
    while left > 0 && round(&mut lots, &mut left) {}

    let mut plan: BTreeMap<_, _> = candidates.keys().map(|name| (name.clone(), 0)).collect();
    let overflow = |lot: &Lot<'_>| if preference.rebalance { lot.overflow } else { lot.overflow.min(left) };
    plan.extend(lots.iter().map(|lot| (lot.name.clone(), lot.planned + overflow(lot))));
    plan
}

/// Shares out what is `left` by weight, and returns whether anything moved.
fn round(lots: &mut [Lot<'_>], left: &mut i64) -> bool {
    let weights: i128 = lots.iter().filter(|lot| !lot.is_full).map(|lot| lot.weight).sum();
    let (at_start, mut has_moved) = (i128::from(*left), false);
    for lot in lots.iter_mut().filter(|lot| !lot.is_full && weights > 0) {
        let share = i64::try_from((at_start * lot.weight + weights - 1) / weights).unwrap_or(i64::MAX).min(*left);
        let spent = share.min(lot.credit);
        let wanted = lot.planned + share - spent;
        let granted = wanted.min(lot.max).min(lot.capacity);
        (lot.overflow, lot.is_full) = (wanted.min(lot.max) - granted, granted < wanted);
        has_moved |= spent > 0 || granted > lot.planned;
        *left -= granted - lot.planned;
        (lot.planned, lot.credit) = (granted, lot.credit - spent);
    }
    has_moved
}

/// The clusters that the workload's preference would use if they were ready.
pub(super) fn eligible(object: &Object, inputs: &PlanInputs<'_>) -> BTreeSet<ClusterName> {
    match inputs.preference_for(object) {
        None => BTreeSet::new(),
        Some(preference) if preference.intersect_with_cluster_selector => {
            inputs.narrowed(object, Placement::by_selector).ok().flatten().unwrap_or_default()
        }
        Some(_) => inputs.fleet.keys().cloned().collect(),
    }
}

/// The change to the workload's spec, as a merge patch. `None` if there is none, or some count is not known.
pub fn schedule(
    id: &ObjectId,
    object: &Object,
    inputs: &PlanInputs<'_>,
    plan: &Plan,
    progress: &BTreeMap<ClusterName, Progress<'_>>,
) -> Option<Value> {
    let (preference, spec) =
        (inputs.preference_for(object).filter(|_| plan.unread.is_none())?, object.spec.as_ref().ok()?);
    let mut candidates = BTreeMap::new();
    for name in eligible(object, inputs) {
        let count = match (&inputs.fleet.get(&name)?.contact, plan.aim(&name), progress.get(&name)) {
            (Contact::Lost { .. }, ..) => continue,
            (Contact::Ready, Aim::Deliver(_), Some(Progress::Reported(report))) => {
                let is_sure = report.failures.iter().all(|failure| failure.reason.class() != Class::Transient);
                report
                    .dialect
                    .get::<super::copy::Finding>()
                    .and_then(|finding| finding.replicas)
                    .or(is_sure.then(Count::default))?
            }
            (Contact::NotProbed, ..) | (_, Aim::Deliver(_), _) => return None,
            (Contact::Ready, ..) => Count::default(),
        };
        candidates.insert(name, count);
    }
    let shares = divide(preference, &format!("{}/{}", id.namespace.as_deref()?, id.name), &candidates);

    let mut overrides = spec.overrides.clone().unwrap_or_default();
    let unlisted = shares.keys().filter(|name| overrides.iter().all(|entry| entry.cluster_name != name.as_str()));
    overrides.extend(
        unlisted
            .map(|name| ClusterOverrides { cluster_name: name.to_string(), ..Default::default() })
            .collect::<Vec<_>>(),
    );
    for ClusterOverrides { cluster_name, cluster_overrides: operations } in &mut overrides {
        match (shares.get(cluster_name.as_str()), operations.iter_mut().find(|operation| operation.path == REPLICAS)) {
            (Some(&share), Some(operation)) => operation.value = share.into(),
            (Some(&share), None) => {
                operations.push(Operation { path: REPLICAS.into(), value: share.into(), ..Operation::default() })
            }
            (None, _) => operations.retain(|operation| operation.path != REPLICAS),
        }
    }
    let placed = spec
        .placement
        .clusters
        .iter()
        .flatten()
        .map(|one| ClusterName::from(one.name.as_str()))
        .collect::<BTreeSet<_>>();
    if shares.is_empty() || (placed.iter().eq(shares.keys()) && Some(&overrides) == spec.overrides.as_ref()) {
        return None;
    }
    overrides.retain(|entry| !entry.cluster_overrides.is_empty());
    let clusters: Vec<_> = shares.keys().map(|name| Named { name: name.to_string() }).collect();
    Some(json!({"placement": {"clusters": clusters}, "overrides": overrides}))
}
