//! `placement.addFirst`: a cluster keeps the replicas that it is losing until those that replace them are Available.

use std::collections::BTreeMap;

use crate::{api::GivenReplicas, identity::ClusterName};

/// One step from what the clusters were given `before` towards their `shares` of `total`.
///
/// `works` tells whether a cluster is Available with what it was given. One that has no share is leaving, and stays as
/// it is until its eviction. Also returns the clusters whose growth is awaited.
pub fn step(
    before: &GivenReplicas,
    (shares, total): (&BTreeMap<ClusterName, i64>, Total),
    works: impl Fn(&ClusterName) -> bool,
) -> (GivenReplicas, Vec<ClusterName>) {
    let from = |name: &ClusterName| before.growing_from.get(name).copied().unwrap_or(before.on(name));
    let growing = shares.iter().filter(|(name, share)| **share > from(name));
    let awaited = growing.filter(|(name, share)| before.on(name) != **share || !works(name));
    // One that has been asked for too much may never get there, so it must not wait for itself.
    let (overshot, rising): (Vec<_>, Vec<_>) = awaited.clone().partition(|(name, share)| before.on(name) > **share);

    let mut replicas = before.replicas.clone();
    for (name, share) in shares {
        let may_shrink =
            total == Total::Placed && rising.is_empty() && (overshot.is_empty() || overshot.contains(&(name, share)));
        replicas.insert(name.clone(), if may_shrink { *share } else { before.on(name).max(*share) });
    }
    replicas.retain(|_, count| *count > 0);
    // While one waits, all of the growth has to be Available at the same time.
    let is_anyone_waiting = replicas.iter().any(|(name, count)| shares.get(name) != Some(count));
    let awaited = Vec::from_iter(awaited.map(|(name, _)| name.clone()));
    let has_grown = |(name, _): &(&ClusterName, _)| replicas.get(*name).is_some_and(|count| *count > from(name));
    let tracked = shares.iter().filter(has_grown).filter(|(name, _)| is_anyone_waiting || awaited.contains(name));
    // One that is leaving may be selected again, and must not then pass for running what it was only asked to.
    let leaving = before.growing_from.keys().filter(|&name| !shares.contains_key(name) && replicas.contains_key(name));
    let growing_from = tracked.map(|(name, _)| name).chain(leaving).map(|name| (name.clone(), from(name))).collect();
    (GivenReplicas { resource: before.resource.clone(), replicas, growing_from }, awaited)
}

/// Whether the shares add up to the workload's replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    Placed,
    Short,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{identity::ResourceId, testing::seeded};

    const NAMES: [&str; 3] = ["a", "b", "c"];

    fn by_cluster(counts: [i64; 3]) -> BTreeMap<ClusterName, i64> {
        NAMES.map(Into::into).into_iter().zip(counts).collect()
    }

    struct Rig(GivenReplicas);

    impl Rig {
        fn new(counts: [i64; 3]) -> Self {
            let resource = ResourceId::new("apps", "Deployment", None, "web");
            Self(GivenReplicas { resource, replicas: by_cluster(counts), growing_from: BTreeMap::new() })
        }

        /// `working` has the letters of the clusters that are Available.
        fn step(&mut self, shares: [i64; 3], total: Total, working: &str) -> [i64; 3] {
            self.0 = step(&self.0, (&by_cluster(shares), total), |name| working.contains(name.as_str())).0;
            NAMES.map(|name| self.0.on(&name.into()))
        }
    }

    #[test]
    fn a_shrink_waits_for_all_growth_and_for_nothing_else() {
        for (case, steps) in [
            (
                "a move",
                vec![
                    ([0, 15, 15], "abc", [10, 15, 15]),
                    ([0, 15, 15], "ab", [10, 15, 15]),
                    ([0, 15, 15], "ac", [10, 15, 15]),
                    ([0, 15, 15], "bc", [0, 15, 15]),
                ],
            ),
            ("fewer replicas, with one cluster broken", vec![([5, 5, 5], "ac", [5, 5, 5])]),
            (
                "an undo of growth that is blocked",
                vec![([0, 15, 15], "abc", [10, 15, 15]), ([10, 10, 10], "a", [10, 10, 10])],
            ),
            (
                "an undo of a move that is done",
                vec![
                    ([0, 15, 15], "", [10, 15, 15]),
                    ([0, 15, 15], "bc", [0, 15, 15]),
                    ([10, 10, 10], "abc", [10, 15, 15]),
                ],
            ),
            (
                "growth that goes elsewhere",
                vec![
                    ([0, 15, 15], "", [10, 15, 15]),
                    ([0, 12, 18], "ac", [10, 15, 18]),
                    ([0, 12, 18], "ac", [10, 12, 18]),
                    ([0, 12, 18], "abc", [0, 12, 18]),
                ],
            ),
            ("a move in two edits", vec![([10, 20, 10], "abc", [10, 20, 10]), ([0, 20, 10], "ac", [10, 20, 10])]),
        ] {
            let mut rig = Rig::new([10; 3]);
            for (shares, working, expected) in steps {
                assert_eq!(rig.step(shares, Total::Placed, working), expected, "{case}");
            }
        }
        assert_eq!(Rig::new([10; 3]).step([0, 10, 10], Total::Short, "abc"), [10; 3]);
    }

    #[test]
    fn growth_is_still_awaited_on_a_cluster_that_was_left_out_for_a_while() {
        let mut rig = Rig::new([10; 3]);
        assert_eq!(rig.step([0, 0, 30], Total::Placed, "ab"), [10, 10, 30]);
        rig.0 = step(&rig.0, (&BTreeMap::from([("a".into(), 0)]), Total::Short), |_| false).0;
        assert_eq!(rig.step([0, 15, 15], Total::Placed, "ab"), [10, 15, 30]);
        for _ in 0..2 {
            assert_eq!(rig.step([0, 15, 15], Total::Placed, "ab"), [10, 15, 15]);
        }
        assert_eq!(rig.step([0, 15, 15], Total::Placed, "abc"), [0, 15, 15]);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each cluster runs what it is given, up to a limit of its own.
        #[test]
        fn what_runs_never_falls_below_the_total_and_shares_that_fit_are_reached(
            limits in [10..25_i64, 10..25, 10..25],
            moves in prop::collection::vec(((0..=30_i64, 0..=30_i64), 1..4_usize), 1..8),
        ) {
            let (mut rig, mut given) = (Rig::new([10; 3]), [10; 3]);
            for ((x, y), steps) in moves {
                let shares = [x.min(y), (x - y).abs(), 30 - x.max(y)];
                for _ in 0..steps {
                    let working = String::from_iter((0..3).filter(|&n| given[n] <= limits[n]).map(|n| NAMES[n]));
                    given = rig.step(shares, Total::Placed, &working);
                    prop_assert!((0..3).map(|n| given[n].min(limits[n])).sum::<i64>() >= 30);
                }
                prop_assert!(steps < 3 || given == shares || (0..3).any(|n| shares[n] > limits[n]));
            }
        }
    }
}
