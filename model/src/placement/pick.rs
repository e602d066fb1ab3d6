//! `placement.pick` and `failover`: some of the matching clusters, chosen the same way every time.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{ClusterStatus, Pick},
    collections::HashMap,
    failure::MemberReason,
    fleet::{Contact, Fleet, Member},
    identity::{ClusterName, Digest, ObjectId},
};

/// Better claims come first. They outrank spread and preference, so that nothing moves without need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// The status has been lost, and the copies are there.
    Found,
    Picked,
    /// The cluster that it replaces may match again, or may only have seemed not to, to a watch that was behind.
    StandIn,
    HasCopies,
    New,
    /// The object is there and cannot run as it should.
    Unfit,
    /// It has room for less than an even share of the replicas.
    Tight,
    /// Picked, and down for longer than `failover.after`.
    Failed,
    /// Under failover, a newcomer that is not ready is no replacement.
    NotReady,
}

/// How one candidate fared.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    pub is_picked: bool,
    /// Picked while an earlier pick, which no longer matches, still has its copies.
    pub is_stand_in: bool,
    claim: Priority,
    /// Its value of `spreadBy`, and how many picks that had when it was last considered.
    domain: Option<(String, usize)>,
    preference: i32,
    room: Option<i64>,
}

/// What is known of a candidate besides its labels, its health and its entry in the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// With the room for the object's pods, in percent of what they need.
    Roomy(i64),
    Tight(i64),
    Unfit,
    /// The status does not say so, but it has the object's copies.
    HasCopies,
}

impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_picked { "picked: " } else { "not picked, since others rank higher: " })?;
        f.write_str(match self.claim {
            Priority::Found => "the object's copies were found there",
            Priority::Unfit => "the object does not fit there, or a dependency has left",
            Priority::Tight => "it has room for less than an even share",
            Priority::Picked => "it was picked before",
            Priority::StandIn => "it was picked in place of one that had stopped matching",
            Priority::HasCopies => "it still has copies",
            Priority::New => "it is a new candidate",
            Priority::Failed => "it has been down for longer than failover.after",
            Priority::NotReady => "it is not ready",
        })?;
        if let Some((domain, picks)) = &self.domain {
            write!(f, ", {picks} picks ahead of it are in {domain}")?;
        }
        self.room.iter().try_for_each(|room| write!(f, ", it has {room}% of the room that the object needs"))?;
        write!(f, ", and its preference is {}", self.preference)
    }
}

/// The state of the fleet, as failover sees it.
pub struct Outages {
    after: Duration,
    now: Timestamp,
    /// So many are down that the fault is probably the hub's own network.
    pub is_widespread: bool,
}

impl Outages {
    pub fn new(after: Duration, fleet: &Fleet, now: Timestamp) -> Self {
        let down = fleet.values().filter(|member| member.contact != Contact::Ready).count();
        Self { after, now, is_widespread: down > 1 && down * 3 > fleet.len() }
    }

    /// When the member is due to be replaced. A bad credential says nothing about its workloads.
    pub fn deadline(&self, member: &Member) -> Option<Timestamp> {
        let Contact::Lost { reason: MemberReason::Unreachable | MemberReason::Unhealthy, since } = member.contact
        else {
            return None;
        };
        since.checked_add(self.after).ok()
    }

    pub fn has_failed(&self, member: &Member) -> bool {
        !self.is_widespread && self.deadline(member).is_some_and(|deadline| deadline <= self.now)
    }
}

/// Breaks ties differently for each object, so that they do not all crowd onto one cluster.
pub fn lot(object: &ObjectId, cluster: &ClusterName) -> Digest {
    Digest::of(&format!("{object} {cluster}").into())
}

/// `stored` are the entries whose picks and copies count.
pub fn pick<'a>(
    object: &ObjectId,
    rule: &Pick,
    candidates: &[&Member],
    stored: impl IntoIterator<Item = &'a ClusterStatus>,
    outages: Option<&Outages>,
    fits: &BTreeMap<ClusterName, Fit>,
) -> BTreeMap<ClusterName, Ranking> {
    let stored: HashMap<_, _> = stored.into_iter().map(|entry| (&entry.name, entry)).collect();
    let mut ranked: Vec<_> = candidates
        .iter()
        .map(|member| {
            let (name, labels) = (&member.facts.name, &member.facts.labels);
            let (was_picked, reached) = stored.get(name).map_or((false, false), |entry| (entry.picked, entry.reached));
            let fit = fits.get(name).copied();
            let claim = match outages {
                Some(outages) if was_picked && outages.has_failed(member) => Priority::Failed,
                _ if fit == Some(Fit::HasCopies) => Priority::Found,
                _ if fit == Some(Fit::Unfit) => Priority::Unfit,
                _ if was_picked && stored.get(name).is_some_and(|entry| entry.stand_in) => Priority::StandIn,
                _ if was_picked => Priority::Picked,
                Some(_) if member.contact != Contact::Ready => Priority::NotReady,
                _ if matches!(fit, Some(Fit::Tight(_))) => Priority::Tight,
                _ if reached => Priority::HasCopies,
                _ => Priority::New,
            };
            let preferred = rule.prefer.iter().filter(|preference| preference.selector.matches(labels));
            let preference = preferred.fold(0, |sum: i32, preference| sum.saturating_add(preference.weight));
            let domain = rule.spread_by.as_ref().and_then(|key| Some((labels.get(key)?.clone(), 0)));
            let room = if let Some(Fit::Roomy(room) | Fit::Tight(room)) = fit { Some(room) } else { None };
            (name, lot(object, name), Ranking { is_picked: false, is_stand_in: false, claim, domain, preference, room })
        })
        .collect();
    let names = BTreeSet::from_iter(candidates.iter().map(|member| &member.facts.name));
    let has_lapsed_pick = stored.values().any(|entry| entry.picked && entry.reached && !names.contains(&entry.name));
    for _ in 0..usize::try_from(rule.count).unwrap_or(0) {
        let best = ranked.iter_mut().filter(|(.., ranking)| !ranking.is_picked).min_by_key(|(_, lot, ranking)| {
            let Ranking { claim, domain, preference, room, .. } = ranking;
            (*claim, domain.as_ref().map(|(_, picks)| *picks), Reverse((*preference, *room)), *lot)
        });
        let Some((.., best)) = best else { break };
        (best.is_picked, best.is_stand_in) = (true, has_lapsed_pick && best.claim != Priority::Picked);
        let Some((taken, _)) = best.domain.clone() else { continue };
        let waiting = ranked.iter_mut().filter(|(.., ranking)| !ranking.is_picked);
        for (_, picks) in
            waiting.filter_map(|(.., ranking)| ranking.domain.as_mut()).filter(|(domain, _)| *domain == taken)
        {
            *picks += 1;
        }
    }
    ranked.into_iter().map(|(name, _, ranking)| (name.clone(), ranking)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{LOST, any_fleet, from_json, member, seeded, web};

    fn picks(rule: Value, members: &[&Member], before: &str, outages: Option<&Outages>) -> String {
        let entry = |name| from_json(json!({"name": name, "state": "Available", "picked": true}));
        let stored: Vec<_> = before.chars().map(entry).collect();
        let rankings = pick(&web(), &from_json(rule), members, &stored, outages, &BTreeMap::new());
        rankings.iter().filter(|(_, ranking)| ranking.is_picked).map(|(name, _)| name.as_str()).collect()
    }

    #[test]
    fn spread_beats_preference_and_an_earlier_pick_beats_both() {
        let fleet =
            [("a", "prod"), ("b", "prod"), ("c", "test")].map(|(name, env)| member(name, Some(env), Contact::Ready).1);
        let prefer = json!([{"weight": 10, "selector": {"matchLabels": {"env": "prod"}}}]);
        let (preferring, spread) =
            (json!({"count": 2, "prefer": prefer}), json!({"count": 2, "prefer": prefer, "spreadBy": "env"}));
        assert_eq!(picks(preferring.clone(), &fleet.each_ref(), "", None), "ab");
        assert_eq!(picks(spread.clone(), &fleet.each_ref(), "a", None), "ac");
        assert_eq!(picks(spread, &fleet.each_ref(), "ab", None), "ab");
        assert_eq!(picks(preferring, &fleet.each_ref(), "bc", None), "bc");
    }

    #[test]
    fn a_stand_in_yields_to_the_pick_that_it_replaced_and_no_other_does() {
        let fleet = ["a", "b", "c"].map(|name| member(name, None, Contact::Ready).1);
        let entry = |name, stand_in| {
            from_json(json!({"name": name, "state": "Applied", "reached": true, "picked": true, "standIn": stand_in}))
        };
        let rank = |members: &[&Member], stored: &[ClusterStatus]| {
            pick(&web(), &from_json(json!({"count": 2})), members, stored, None, &BTreeMap::new())
        };
        for [lapsed, kept, new] in [["a", "b", "c"], ["b", "c", "a"], ["c", "a", "b"]] {
            let matching = Vec::from_iter(fleet.iter().filter(|member| member.facts.name.as_str() != lapsed));
            let without = rank(&matching, &[entry(lapsed, false), entry(kept, false)]);
            assert_eq!([kept, new].map(|name| without[name].is_stand_in), [false, true]);
            assert!(!rank(&matching, &[entry(kept, false), entry(new, true)])[new].is_stand_in);
            let undone = rank(&fleet.each_ref(), &[entry(lapsed, false), entry(kept, false), entry(new, true)]);
            assert_eq!([lapsed, kept, new].map(|name| undone[name].is_picked), [true, true, false]);
        }
    }

    #[test]
    fn failover_waits_needs_a_ready_replacement_and_stops_in_a_wide_outage() {
        let refused = Contact::Lost { reason: MemberReason::Unauthorized, since: Timestamp::UNIX_EPOCH };
        for (second, contacts, stays) in [
            (59, vec![LOST, Contact::Ready], true),
            (60, vec![LOST, Contact::Ready], false),
            (60, vec![refused, Contact::Ready], true),
            (60, vec![LOST], true),
            (60, vec![LOST, Contact::NotProbed, Contact::Ready], true),
            (60, [vec![LOST; 2], vec![Contact::Ready; 4]].concat(), false),
        ] {
            let fleet: Fleet = contacts
                .into_iter()
                .zip('a'..)
                .map(|(contact, name)| member(&name.to_string(), None, contact))
                .collect();
            let outages = Outages::new(Duration::from_secs(60), &fleet, Timestamp::from_second(second).unwrap());
            let picked = picks(json!({"count": 1}), &Vec::from_iter(fleet.values()), "a", Some(&outages));
            assert_eq!(picked == "a", stays, "{fleet:?}");
            assert!(stays || fleet[picked.as_str()].contact == Contact::Ready);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn order_does_not_matter_and_a_newcomer_displaces_nobody(fleet in any_fleet(), count in 1..5_usize) {
            let (rule, mut members) = (json!({"count": count, "spreadBy": "env"}), Vec::from_iter(fleet.values()));
            let first = picks(rule.clone(), &members, "", None);
            members.reverse();
            prop_assert_eq!((&picks(rule.clone(), &members, "", None), first.len()), (&first, count.min(fleet.len())));
            let newcomer = member("z", Some("new"), Contact::Ready).1;
            members.push(&newcomer);
            prop_assert!(picks(rule, &members, &first, None).starts_with(&first));
        }
    }
}
