//! The brake: an *eviction* takes a living object off a cluster, and waits before it does. Too many at once are held.
//!
//! All of its state is in `status.evictions`, and a removal starts only once the hub stores it as released.

use std::collections::BTreeSet;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::json;

use crate::{
    api::{Cause, Eviction, EvictionState},
    conditions::next_second,
    config,
    fleet::Fleet,
    identity::{ClusterName, Digest, ObjectId},
    plan::Plan,
};

const MANY: usize = 10;

/// One cluster's objects, across the hub.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub objects: usize,
    pub leaving: usize,
    /// When the latest of those evictions began.
    pub latest: Option<Timestamp>,
}

pub struct Brake<'a> {
    pub settings: &'a config::Brake,
    pub object: &'a ObjectId,
    pub losses: &'a dyn Fn(&ClusterName) -> Losses,
    /// False while `losses` may lack objects that have yet to start. No grace ends then.
    pub is_counted: bool,
}

fn after(time: &Time, span: config::Span) -> Timestamp {
    time.0.saturating_add(span.0).unwrap_or(Timestamp::MAX)
}

impl Eviction {
    /// Whether it counts towards a hold.
    pub fn is_recent(&self, settings: &config::Brake, now: Timestamp) -> bool {
        self.state != EvictionState::Done
            || self.released.as_ref().is_some_and(|released| after(released, settings.window) > now)
    }

    pub fn grace_ends(&self, settings: &config::Brake) -> Option<Timestamp> {
        (self.state == EvictionState::Waiting).then(|| after(&self.since, settings.grace))
    }
}

/// An id stands for the evictions of one object, or from one cluster, that began up to a certain
/// second. So it releases what was shown, and an approval left in Git releases nothing later.
fn hold_id(scope: &str, latest: i64) -> String {
    format!("{latest:x}-{}", &Digest::of(&json!([scope, latest])).short()[..4])
}

fn approves(id: &str, scope: &str, eviction: &Eviction) -> bool {
    let latest = id.split_once('-').and_then(|(time, _)| i64::from_str_radix(time, 16).ok());
    latest.is_some_and(|latest| eviction.since.0.as_second() <= latest && id == hold_id(scope, latest))
}

impl Brake<'_> {
    /// Moves `stored` on. `evicting` are the clusters that the plan takes the object off, out of the `reached` that it is on.
    pub fn step(
        &self,
        plan: &Plan,
        fleet: &Fleet,
        stored: &[Eviction],
        evicting: &[(&ClusterName, Cause)],
        reached: usize,
        now: Timestamp,
    ) -> Vec<Eviction> {
        let mut next = settle(stored.to_vec(), |name| {
            evicting.iter().find(|(evicted, _)| *evicted == name).map(|(_, cause)| *cause)
        });
        let open: BTreeSet<_> = next
            .iter()
            .filter(|eviction| eviction.state != EvictionState::Done)
            .map(|eviction| eviction.cluster.clone())
            .collect();
        let second = next_second(now);
        for (cluster, cause) in evicting.iter().filter(|(cluster, _)| !open.contains(*cluster)) {
            next.retain(|done| done.cluster != **cluster);
            let out_of = i32::try_from(reached).unwrap_or(i32::MAX);
            next.push(Eviction {
                cluster: (*cluster).clone(),
                cause: *cause,
                state: EvictionState::Waiting,
                since: second.clone(),
                out_of,
                released: None,
                id: None,
            });
        }

        let recent: Vec<_> = next
            .iter()
            .filter(|eviction| eviction.cause == Cause::Displaced && eviction.is_recent(self.settings, now))
            .collect();
        let (lost, out_of) =
            (recent.len(), recent.iter().min_by_key(|eviction| eviction.since.0).map_or(0, |first| first.out_of));
        let loses_too_many = lost > MANY || (lost >= 2 && i32::try_from(lost * 2).is_ok_and(|twice| twice > out_of));
        let object = self.object.to_string();
        let object_id = hold_id(&object, recent.iter().map(|eviction| eviction.since.0.as_second()).max().unwrap_or(0));

        for eviction in &mut next {
            let Some((cluster, cause)) = evicting.iter().find(|(cluster, _)| **cluster == eviction.cluster) else {
                continue;
            };
            let member = format!("MemberCluster/{cluster}");
            let member_approvals = fleet.get(*cluster).map(|member| &member.facts.approvals).into_iter().flatten();
            let approved =
                plan.approvals.iter().chain(member_approvals).any(|id| is_approved_by(id, self.object, eviction));
            let hold = match eviction.state {
                EvictionState::Released | EvictionState::Done => continue,
                EvictionState::Waiting if !self.is_counted || after(&eviction.since, self.settings.grace) > now => {
                    continue;
                }
                _ if approved => None,
                EvictionState::Held => continue,
                EvictionState::Waiting => match (self.losses)(cluster) {
                    _ if loses_too_many && *cause == Cause::Displaced => Some(object_id.clone()),
                    Losses { objects, leaving, latest } if leaving >= MANY && leaving * 2 > objects => {
                        Some(hold_id(&member, latest.unwrap_or(eviction.since.0).max(eviction.since.0).as_second()))
                    }
                    _ => None,
                },
            };
            (eviction.state, eviction.released) = if hold.is_some() {
                (EvictionState::Held, None)
            } else {
                (EvictionState::Released, Some(second.clone()))
            };
            eviction.id = hold;
        }
        // Expiry alone is not worth a write.
        if next != stored {
            next.retain(|eviction| eviction.is_recent(self.settings, now));
        }
        next
    }
}

/// Drops the evictions that were undone in time, and closes those that are over. One whose cause
/// has changed is over too: letting a manifest go must not let a whole cluster go later.
pub fn settle(mut evictions: Vec<Eviction>, cause_now: impl Fn(&ClusterName) -> Option<Cause>) -> Vec<Eviction> {
    evictions.retain_mut(|eviction| {
        let goes_on = cause_now(&eviction.cluster) == Some(eviction.cause);
        if eviction.state == EvictionState::Released && !goes_on {
            eviction.state = EvictionState::Done;
        }
        eviction.state == EvictionState::Done || goes_on
    });
    evictions
}

pub fn is_approved_by(id: &str, object: &ObjectId, eviction: &Eviction) -> bool {
    approves(id, &object.to_string(), eviction) || is_cluster_hold(id, eviction)
}

/// Whether `id` is the id of a hold on all that leaves `cluster`, which its `MemberCluster` can approve.
pub fn is_cluster_hold(id: &str, eviction: &Eviction) -> bool {
    approves(id, &format!("MemberCluster/{}", eviction.cluster), eviction)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::web;

    #[derive(Default)]
    struct Rig {
        plan: Plan,
        stored: Vec<Eviction>,
        losses: Losses,
        explicit: bool,
        is_starting: bool,
    }

    impl Rig {
        /// Each letter is a cluster. Returns the first letter of each eviction's state.
        fn step(&mut self, second: i64, clusters: &str, reached: usize) -> String {
            let names: Vec<_> = clusters.chars().map(|name| ClusterName::from(name.to_string().as_str())).collect();
            let evicting: Vec<_> = names
                .iter()
                .map(|name| (name, if self.explicit { Cause::Explicit } else { Cause::Displaced }))
                .collect();
            let brake = Brake {
                settings: &config::Brake::default(),
                object: &web(),
                losses: &|_| self.losses,
                is_counted: !self.is_starting,
            };
            self.stored = brake.step(
                &self.plan,
                &Fleet::new(),
                &self.stored,
                &evicting,
                reached,
                Timestamp::from_second(second).unwrap(),
            );
            self.stored.iter().map(|eviction| format!("{:?}", eviction.state).remove(0)).collect()
        }
    }

    #[test]
    fn a_small_eviction_goes_ahead_after_the_grace_and_a_large_one_is_held() {
        for (clusters, reached, expected) in
            [("a", 1, 'R'), ("ab", 4, 'R'), ("ab", 3, 'H'), ("abcdefghij", 100, 'R'), ("abcdefghijk", 100, 'H')]
        {
            let mut rig = Rig::default();
            rig.step(0, clusters, reached);
            assert_eq!(rig.step(9, clusters, reached), "W".repeat(clusters.len()));
            assert_eq!(rig.step(10, clusters, reached), expected.to_string().repeat(clusters.len()));
        }
        for (objects, leaving, expected) in [(20, 10, "R"), (19, 10, "H"), (9, 9, "R")] {
            let mut rig = Rig { losses: Losses { objects, leaving, latest: None }, ..Rig::default() };
            rig.step(0, "a", 9);
            assert_eq!(rig.step(10, "a", 9), expected);
        }
    }

    #[test]
    fn no_grace_ends_before_every_object_is_counted() {
        let mut rig = Rig { is_starting: true, ..Rig::default() };
        rig.step(0, "a", 9);
        assert_eq!(rig.step(60, "a", 9), "W");
        (rig.is_starting, rig.losses) = (false, Losses { objects: 100, leaving: 100, latest: None });
        assert_eq!(rig.step(61, "a", 9), "H");
    }

    #[test]
    fn a_released_manifest_does_not_release_its_cluster() {
        let mut rig = Rig { explicit: true, ..Rig::default() };
        rig.step(0, "abc", 3);
        assert_eq!(rig.step(10, "abc", 3), "RRR");
        rig.explicit = false;
        assert_eq!(rig.step(11, "abc", 3), "WWW");
        assert_eq!(rig.step(21, "abc", 3), "HHH");
    }

    #[test]
    fn evictions_add_up_within_the_window_only() {
        for (second, expected) in [(100, "DH"), (700, "R")] {
            let mut rig = Rig::default();
            rig.step(0, "a", 3);
            rig.step(10, "a", 3);
            rig.step(second, "b", 2);
            assert_eq!(rig.step(second + 10, "b", 2), expected);
        }
    }

    #[test]
    fn a_hold_never_expires_and_its_id_releases_only_what_it_stood_for() {
        let mut rig = Rig::default();
        rig.step(0, "ab", 3);
        rig.step(10, "ab", 3);
        assert_eq!(rig.step(100_000, "abc", 3), "HHW");
        rig.plan.approvals = vec![rig.stored[0].id.clone().unwrap(), "ffffffff-0000".into()];
        assert_eq!(rig.step(100_010, "abc", 3), "RRH");
        assert_eq!(rig.step(100_011, "", 3), "DD", "an undo cancels a hold");
        rig.step(100_012, "ab", 3);
        assert_eq!(rig.step(100_022, "ab", 3), "HH", "an old approval released a new set");
    }
}
