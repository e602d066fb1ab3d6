//! `placement.divideReplicas`, by Webster's method.
//!
//! Every possible replica on every cluster has a fixed priority, and the best are taken. So it needs
//! no memory, and a change moves only the replicas that it displaces.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BinaryHeap},
};

use super::pick::lot;
use crate::{
    api::Share,
    fleet::Facts,
    identity::{ClusterName, Digest, ObjectId},
    render::Resource,
};

pub const MAX_REPLICAS: i64 = 100_000;

/// The count to divide, if this is a workload that has one.
pub fn total(resource: &Resource) -> Option<i64> {
    let kind = resource.id.group_kind();
    let is_workload =
        matches!(kind, ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController"));
    is_workload.then(|| resource.body()["spec"]["replicas"].as_i64())?
}

impl Share {
    pub fn covers(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }
}

/// One cluster, and its bid for the next replica.
#[derive(PartialEq, Eq)]
struct Bid<'a> {
    cluster: &'a ClusterName,
    lot: Digest,
    weight: i64,
    min: i64,
    max: i64,
    has: i64,
}

impl Bid<'_> {
    fn lacks_minimum(&self) -> bool {
        self.has < self.min
    }

    fn takes_more(&self) -> bool {
        self.has < self.max && (self.weight > 0 || self.lacks_minimum())
    }
}

impl Ord for Bid<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_weight = || (self.weight * (2 * other.has + 1)).cmp(&(other.weight * (2 * self.has + 1)));
        let by_need = self.lacks_minimum().cmp(&other.lacks_minimum());
        let by_claim = if self.lacks_minimum() { by_need } else { by_need.then_with(by_weight) };
        by_claim.then(other.has.cmp(&self.has)).then(other.lot.cmp(&self.lot))
    }
}

impl PartialOrd for Bid<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

pub struct Division {
    pub shares: BTreeMap<ClusterName, i64>,
    /// Why the limits cannot all be kept.
    pub misfit: Option<String>,
}

pub fn divide(object: &ObjectId, rules: &[Share], clusters: &[&Facts], total: i64) -> Division {
    let bids = clusters.iter().filter_map(|cluster| {
        let rule = rules.iter().find(|rule| rule.covers(&cluster.labels))?;
        let [weight, min, max] =
            [rule.weight.unwrap_or(1), rule.min.unwrap_or(0), rule.max.unwrap_or(i32::MAX)].map(i64::from);
        Some(Bid { cluster: &cluster.name, lot: lot(object, &cluster.name), weight, min, max, has: 0 })
    });
    let mut bids: BinaryHeap<_> = bids.filter(Bid::takes_more).collect();
    let mut shares: BTreeMap<_, _> = clusters.iter().map(|cluster| (cluster.name.clone(), 0)).collect();
    for given in 0..total {
        let Some(mut best) = bids.pop() else {
            return Division {
                shares,
                misfit: Some(format!("the clusters have room for {given} of its {total} replicas")),
            };
        };
        best.has += 1;
        shares.insert(best.cluster.clone(), best.has);
        bids.extend(Some(best).filter(Bid::takes_more));
    }
    // Scaling to nothing is a wish that outranks any minimum.
    let is_short = total > 0 && bids.peek().is_some_and(Bid::lacks_minimum);
    Division { shares, misfit: is_short.then(|| format!("the minimums add up to more than its {total} replicas")) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, seeded, web};

    /// Each cluster has a rule of its own: weight, minimum, and room above that.
    fn fleet(limits: &[(i32, i32, i32)]) -> (Vec<Share>, Vec<Facts>) {
        let one = |(n, (weight, min, room)): (usize, &(i32, i32, i32))| {
            let labels = json!({"n": n.to_string()});
            let rule = from_json::<Share>(
                json!({"selector": {"matchLabels": labels}, "weight": weight, "min": min, "max": min + room}),
            );
            (rule, Facts { name: n.to_string().as_str().into(), labels: from_json(labels), ..Facts::default() })
        };
        limits.iter().enumerate().map(one).unzip()
    }

    fn shares(rules: &[Share], clusters: &[Facts], total: i64) -> Vec<i64> {
        divide(&web(), rules, &Vec::from_iter(clusters), total).shares.into_values().collect()
    }

    #[test]
    fn weights_count_within_the_limits() {
        for (limits, total, expected) in [
            ([(2, 0, 99), (1, 0, 99)], 9, [6, 3]),
            ([(9, 0, 4), (1, 0, 99)], 10, [4, 6]),
            ([(9, 0, 99), (0, 2, 99)], 10, [8, 2]),
            ([(1, 5, 0), (1, 1, 0)], 4, [3, 1]),
        ] {
            let (rules, clusters) = fleet(&limits);
            assert_eq!(shares(&rules, &clusters, total), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn replicas_add_up_whenever_the_limits_allow(limits in prop::collection::vec((0..5, 0..4, 0..20), 0..9), total in 1..80_i32) {
            let (rules, clusters) = fleet(&limits);
            let Division { shares, misfit } = divide(&web(), &rules, &Vec::from_iter(&clusters), total.into());
            let least: i32 = limits.iter().map(|(_, min, _)| min).sum();
            let most: i32 = limits.iter().map(|&(weight, min, room)| if weight > 0 { min + room } else { min }).sum();
            prop_assert_eq!(misfit.is_none(), (least..=most).contains(&total));
            prop_assert_eq!(shares.values().sum::<i64>(), i64::from(total.min(most)));
            for (&share, &(_, min, room)) in shares.values().zip(&limits) {
                prop_assert!(share <= i64::from(min + room) && (share >= i64::from(min) || total < least));
            }
        }

        #[test]
        fn a_new_cluster_only_takes_and_order_does_not_matter(limits in prop::collection::vec((0..5, 0..4, 0..20), 1..9), total in 0..80_i64) {
            let (rules, mut clusters) = fleet(&limits);
            let (before, after) = (shares(&rules, &clusters[..limits.len() - 1], total), shares(&rules, &clusters, total));
            prop_assert!(before.iter().zip(&after).all(|(before, after)| after <= before));
            let one_more = shares(&rules, &clusters, total + 1);
            prop_assert!(after.iter().zip(&one_more).all(|(after, one_more)| after <= one_more));
            clusters.reverse();
            prop_assert_eq!(shares(&rules, &clusters, total), after);
        }
    }
}
