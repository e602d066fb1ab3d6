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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bid<'a> {
    pub cluster: &'a ClusterName,
    lot: Digest,
    pub weight: i64,
    pub min: i64,
    pub max: i64,
    pub has: i64,
}

impl<'a> Bid<'a> {
    /// A cluster that no rule covers takes nothing.
    pub fn new(object: &ObjectId, rules: &[Share], cluster: &'a Facts) -> Self {
        let limits = |rule: &Share| [rule.weight.unwrap_or(1), rule.min.unwrap_or(0), rule.max.unwrap_or(i32::MAX)];
        let rule = rules.iter().find(|rule| rule.covers(&cluster.labels));
        let [weight, min, max] = rule.map_or([0; 3], limits).map(i64::from);
        let max = if weight > 0 { max } else { min };
        Self { cluster: &cluster.name, lot: lot(object, &cluster.name), weight, min, max, has: 0 }
    }

    fn lacks_minimum(&self) -> bool {
        self.has < self.min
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

/// Adds `replicas` to what the clusters have. Returns how many none of them takes.
pub fn apportion<'a: 'b, 'b>(bids: impl IntoIterator<Item = &'b mut Bid<'a>>, replicas: i64) -> i64 {
    let takes_more = |bid: &&mut Bid<'_>| bid.has < bid.max;
    let mut bids: BinaryHeap<_> = bids.into_iter().filter(takes_more).collect();
    for given in 0..replicas {
        let Some(best) = bids.pop() else { return replicas - given };
        best.has += 1;
        bids.extend(Some(best).filter(takes_more));
    }
    0
}

/// Why the rules' limits cannot all be kept.
pub fn misfit(bids: &[Bid<'_>], total: i64) -> Option<String> {
    let (least, most) = bids.iter().fold((0, 0), |(least, most), bid| (least + bid.min, most + bid.max));
    if most < total {
        return Some(format!("the clusters have room for {most} of its {total} replicas"));
    }
    // Scaling to nothing is a wish that outranks any minimum.
    (total > 0 && least > total).then(|| format!("the minimums add up to more than its {total} replicas"))
}

/// How a cluster stands under `failover`. A later one gets only what the earlier ones cannot take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Living,
    /// It has failed over, and answers again.
    Recovered,
    Failed,
}

pub fn by_weight(bids: &mut [Bid<'_>], total: i64, tier_of: impl Fn(&ClusterName) -> Tier) {
    [Tier::Living, Tier::Recovered, Tier::Failed]
        .into_iter()
        .fold(total, |left, tier| apportion(bids.iter_mut().filter(|bid| tier_of(bid.cluster) == tier), left));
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

    fn divide(rules: &[Share], clusters: &[Facts], total: i64) -> (BTreeMap<ClusterName, i64>, Option<String>) {
        let mut bids = Vec::from_iter(clusters.iter().map(|cluster| Bid::new(&web(), rules, cluster)));
        by_weight(&mut bids, total, |_| Tier::Living);
        (bids.iter().map(|bid| (bid.cluster.clone(), bid.has)).collect(), misfit(&bids, total))
    }

    fn shares(rules: &[Share], clusters: &[Facts], total: i64) -> Vec<i64> {
        divide(rules, clusters, total).0.into_values().collect()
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

    #[test]
    fn a_member_that_has_failed_over_gets_only_what_the_living_cannot_take() {
        let (rules, clusters) = fleet(&[(1, 0, 6), (1, 1, 3), (1, 1, 99)]);
        let tier_of =
            |name: &ClusterName| [Tier::Living, Tier::Recovered, Tier::Failed][name.as_str().parse::<usize>().unwrap()];
        for (total, expected) in [(6, [6, 0, 0]), (8, [6, 2, 0]), (12, [6, 4, 2])] {
            let mut bids = Vec::from_iter(clusters.iter().map(|cluster| Bid::new(&web(), &rules, cluster)));
            by_weight(&mut bids, total, tier_of);
            assert_eq!(Vec::from_iter(bids.iter().map(|bid| bid.has)), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn replicas_add_up_whenever_the_limits_allow(limits in prop::collection::vec((0..5, 0..4, 0..20), 0..9), total in 1..80_i32) {
            let (rules, clusters) = fleet(&limits);
            let (shares, misfit) = divide(&rules, &clusters, total.into());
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
