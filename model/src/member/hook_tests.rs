use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use super::Release;
use crate::{
    api::{HookPhase, Occasion, ReleaseRun},
    hook::DeletePolicy,
    order::{Order, Releases},
    render::{Rendered, Resource},
    testing::seeded,
};

fn hook(kind: &str, name: &str, events: &str, weight: i64, policy: &str) -> Arc<Resource> {
    let annotations = json!({
        "fleetsync.dev/hook-of": "web",
        "helm.sh/hook": events,
        "helm.sh/hook-weight": weight.to_string(),
        "helm.sh/hook-delete-policy": policy,
    });
    let api_version = if kind == "Job" { "batch/v1" } else { "v1" };
    let manifest =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "annotations": annotations}});
    Resource::new(manifest, Some("shop")).unwrap().into()
}

fn order(apply: &Rendered, runs: Vec<ReleaseRun>, is_rollback: bool) -> Order {
    let releases = Releases { runs, ..Releases::default() };
    Order { apply: apply.clone(), is_rollback, releases: Some(releases.into()), ..Order::default() }
}

#[test]
fn the_occasion_follows_from_the_record() {
    use {HookPhase::*, Occasion::*};
    let hooks: Rendered = [hook("Job", "a", "pre-install", 0, "")].into();
    let (release, usual) = (Release::all(&hooks).remove(0), order(&hooks, Vec::new(), false));
    for (occasion, phase, is_rollback, expected) in [
        (Install, Pre, false, Some(Install)),
        (Install, Post, true, Some(Install)),
        (Install, Done, false, Some(Upgrade)),
        (Upgrade, Pre, false, Some(Upgrade)),
        (Upgrade, Pre, true, Some(Rollback)),
        (Rollback, Done, false, Some(Upgrade)),
        (Delete, Pre, false, None),
    ] {
        let earlier = ReleaseRun { phase, ..release.begin(&usual, occasion, None) };
        let found = Release::occasion_after(Some(&earlier), &order(&hooks, Vec::new(), is_rollback));
        assert_eq!(found, expected, "{occasion:?} {phase:?}");
    }
    let on_first_life = order(&hooks, vec![release.begin(&usual, Install, Some("first-life"))], false);
    assert_eq!(["first-life", "rebuilt"].map(|id| release.record(&on_first_life, Some(id)).is_some()), [true, false]);
}

#[test]
fn after_a_failure_the_policies_cover_only_the_hooks_that_have_run() {
    let both = "hook-succeeded,hook-failed";
    let hooks: Rendered = [("a", both), ("b", "hook-failed"), ("c", both), ("d", both)]
        .map(|(name, policy)| hook("Job", name, "pre-install,post-install", 0, policy))
        .into();
    let release = Release::all(&hooks).remove(0);
    let run = release.begin(&order(&hooks, Vec::new(), false), Occasion::Install, None);
    let spent = |run: &ReleaseRun| {
        Vec::from_iter(release.spent(run).into_iter().map(|(it, when)| (it.id.name.to_string(), when)))
    };
    assert_eq!(spent(&run), []);
    let expected = [("c".into(), DeletePolicy::Failed), ("a".into(), DeletePolicy::Succeeded)];
    assert_eq!(spent(&Release::fail(&run, &hooks[2])), expected);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_hook_is_due_once_for_each_of_its_events_and_in_the_order_of_the_weights(
        drawn in prop::collection::vec((any::<bool>(), 0..16_usize, -2..3_i64), 1..8),
    ) {
        const EVENTS: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];
        let events = |bits: usize| Vec::from_iter((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| EVENTS[bit])).join(",");
        let make = |(index, &(is_job, bits, weight)): (usize, &(bool, usize, i64))| {
            hook(if is_job { "Job" } else { "Secret" }, &format!("h{index}"), &events(bits), weight, "hook-succeeded")
        };
        let hooks: Rendered = drawn.iter().enumerate().map(make).collect();
        let (release, mut runs, mut sent) = (Release::all(&hooks).remove(0), Vec::new(), Vec::new());
        for occasion in [Occasion::Install, Occasion::Upgrade] {
            let mut run = release.begin(&order(&hooks, runs, false), occasion, None);
            while run.phase != HookPhase::Done {
                let due = release.due(&run);
                prop_assert!(due.is_sorted_by_key(|one| one.hook().unwrap().weight));
                prop_assert!(release.spent(&run).iter().all(|(spent, _)| sent.contains(&spent.digest)));
                prop_assert!(due.iter().all(|one| !sent.contains(&one.digest)));
                sent.extend(due.iter().map(|one| one.digest));
                run = release.advance(&run);
            }
            runs = vec![run];
        }
        prop_assert_eq!(sent.len() as u32, drawn.iter().map(|(_, bits, _)| bits.count_ones()).sum::<u32>());
    }
}
