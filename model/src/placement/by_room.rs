//! `divideReplicas` under `byCapacity`: shares by weight and room, which then stay where they are.

use super::divide::{Bid, MAX_REPLICAS, apportion};
use crate::identity::ClusterName;

/// How much of its share a cluster keeps, whatever room the others have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeps {
    All,
    /// Its pods have changed.
    WhatFits,
    /// The rest cannot run there.
    AtMost(i64),
    /// The shares are made afresh.
    Nothing,
}

/// What a cluster has so far.
#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub share: i64,
    pub keeps: Keeps,
    pub may_grow: bool,
}

/// Fills in each bid's `has`, and returns how many replicas fit nowhere.
///
/// `room` is asked only if something has to move, and gives `None` where it is not known.
pub fn divide(
    bids: &mut [Bid<'_>],
    holdings: &[Holding],
    total: i64,
    mut room: impl FnMut(&ClusterName) -> Option<i64>,
) -> i64 {
    let shares = Vec::from_iter(bids.iter().zip(holdings).map(|(bid, holding)| holding.share.clamp(0, bid.max)));
    for ((bid, holding), &share) in bids.iter_mut().zip(holdings).zip(&shares) {
        bid.has = share.min(match holding.keeps {
            Keeps::All => share,
            Keeps::AtMost(count) => count,
            Keeps::WhatFits => room(bid.cluster).unwrap_or(share),
            Keeps::Nothing => room(bid.cluster).map_or(share, |_| 0),
        });
    }
    let kept: i64 = bids.iter().map(|bid| bid.has).sum();
    if kept == total {
        return 0;
    }
    if kept > total {
        bids.iter_mut().for_each(|bid| (bid.weight, bid.max, bid.has) = (bid.has, bid.has, 0));
        return apportion(bids, total);
    }

    for (bid, holding) in bids.iter_mut().zip(holdings) {
        let room = holding.may_grow.then(|| room(bid.cluster)).flatten().unwrap_or(0);
        (bid.weight, bid.max) = (bid.weight * room.min(10 * MAX_REPLICAS), bid.max.min(room));
    }
    let unplaced = apportion(&mut *bids, total - kept);
    // What fits nowhere else stays where it was: it may be running, or an autoscaler may make room for it.
    bids.iter_mut().zip(shares).for_each(|(bid, share)| (bid.weight, bid.max) = (share, share));
    apportion(bids, unplaced);
    unplaced
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{Keeps::*, *};
    use crate::{
        fleet::Facts,
        testing::{from_json, seeded, web},
    };

    /// Each cluster has a share, what it keeps of that, and its room.
    fn shares(clusters: &[(i64, Keeps, Option<i64>)], total: i64) -> (Vec<i64>, i64) {
        let named = |n: usize| Facts { name: n.to_string().as_str().into(), ..Facts::default() };
        let facts = Vec::from_iter((0..clusters.len()).map(named));
        let mut bids = Vec::from_iter(facts.iter().map(|facts| Bid::new(&web(), &[from_json(json!({}))], facts)));
        let holding = |&(share, keeps, _): &_| Holding { share, keeps, may_grow: !matches!(keeps, AtMost(_)) };
        let room = |name: &ClusterName| clusters[name.as_str().parse::<usize>().unwrap()].2;
        let unplaced = divide(&mut bids, &Vec::from_iter(clusters.iter().map(holding)), total, room);
        (bids.iter().map(|bid| bid.has).collect(), unplaced)
    }

    #[test]
    fn shares_follow_the_room_and_move_only_for_a_cause() {
        for (case, clusters, total, expected, unplaced) in [
            ("new", [(0, All, Some(40)), (0, All, Some(20))], 30, [20, 10], 0),
            ("never more than fits", [(0, All, Some(4)), (0, All, Some(6))], 30, [4, 6], 20),
            ("unknown gets nothing", [(0, All, None), (0, All, Some(60))], 30, [0, 30], 0),
            ("room has wobbled", [(20, All, Some(2)), (10, All, Some(90))], 30, [20, 10], 0),
            ("more replicas", [(20, All, Some(20)), (10, All, Some(90))], 35, [20, 15], 0),
            ("fewer replicas", [(20, All, None), (10, All, None)], 15, [10, 5], 0),
            ("larger pods", [(20, WhatFits, Some(12)), (10, WhatFits, Some(90))], 30, [12, 18], 0),
            ("pods that fit nowhere", [(20, WhatFits, Some(0)), (10, WhatFits, Some(0))], 30, [20, 10], 30),
            ("stuck", [(20, AtMost(14), Some(99)), (10, All, Some(90))], 30, [14, 16], 0),
            ("stuck, with little room", [(20, AtMost(14), Some(14)), (10, All, Some(12))], 30, [18, 12], 4),
            ("failed", [(20, AtMost(0), None), (10, All, Some(90))], 30, [0, 30], 0),
            ("afresh", [(30, Nothing, Some(30)), (0, Nothing, Some(60))], 30, [10, 20], 0),
            ("afresh, and unknown", [(20, Nothing, None), (10, Nothing, Some(60))], 30, [20, 10], 0),
        ] {
            assert_eq!(shares(&clusters, total), (expected.to_vec(), unplaced), "{case}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn growth_fits_nothing_is_lost_and_the_result_stays(
            clusters in prop::collection::vec(
                (0..20_i64, prop_oneof![Just(All), Just(WhatFits), Just(Nothing), (0..9_i64).prop_map(AtMost)], prop::option::of(0..40_i64)),
                0..6,
            ),
            total in 0..80_i64,
        ) {
            let (after, unplaced) = shares(&clusters, total);
            let (sum, had): (i64, i64) = (after.iter().sum(), clusters.iter().map(|it| it.0).sum());
            prop_assert!(sum <= total && sum >= total.min(had) && (sum == total || unplaced > 0));
            for (&now, &(share, _, room)) in after.iter().zip(&clusters) {
                prop_assert!(now <= share || room.is_some_and(|room| now <= room));
            }
            let wobbled = Vec::from_iter(after.iter().zip(clusters.iter().rev()).map(|(&share, other)| (share, All, other.2)));
            prop_assert!(sum < total || shares(&wobbled, total).0 == after);
        }
    }
}
