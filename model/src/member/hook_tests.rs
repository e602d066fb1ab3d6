use std::sync::Arc;

use proptest::prelude::*;
use serde_json::json;

use super::{AfterApply, BeforeApply, BeforeRemoval, Release, Removable};
use crate::{
    api::{HookPhase, Occasion, ReleaseRun},
    failure::{Failure, Reason},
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

#[test]
fn only_a_hook_that_runs_again_needs_its_first_run_deleted() {
    for (events, has_failed, expected) in [
        ("pre-install", false, false),
        ("pre-install,post-install", false, true),
        ("pre-install,post-install", true, false),
    ] {
        let hooks: Rendered =
            [hook("Job", "a", events, 0, "hook-succeeded"), hook("Job", "b", "post-install", 0, "")].into();
        let release = Release::all(&hooks).remove(0);
        let begun = release.begin(&order(&hooks, Vec::new(), false), Occasion::Install, None);
        let run = ReleaseRun { phase: HookPhase::Post, ..begun };
        let run = if has_failed { Release::fail(&run, &hooks[0]) } else { run };
        assert_eq!(release.is_spent_hook_due(&run), expected, "{events} {has_failed}");
    }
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

#[test]
fn each_step_follows_from_the_record() {
    use {HookPhase::*, Occasion::*};
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "annotations": {"meta.helm.sh/release-name": "web"}}});
    let all: Rendered = [
        hook("Job", "before", "pre-upgrade,pre-delete", 0, ""),
        hook("Job", "after", "post-upgrade,post-delete", 0, ""),
        Resource::new(manifest, Some("shop")).unwrap().into(),
    ]
    .into();
    let (release, fresh) = (Release::all(&all).remove(0), order(&all, Vec::new(), false));
    let at = |occasion, phase| order(&all, vec![ReleaseRun { phase, ..release.begin(&fresh, occasion, None) }], false);
    let ahead =
        |order: &Order| Vec::from_iter(release.hooks_ahead(order, None, false).into_iter().map(|(_, event)| event));

    assert_eq!(release.before_apply(&fresh, None), BeforeApply::Begin(None));
    assert_eq!(release.before_apply(&at(Delete, Post), None), BeforeApply::Begin(None));
    assert!(matches!(release.before_apply(&at(Upgrade, Pre), None), BeforeApply::RunHooks(_)));
    assert!(matches!(release.before_apply(&at(Upgrade, Post), None), BeforeApply::Proceed(_)));
    assert_eq!(ahead(&fresh), ["pre-upgrade", "post-upgrade"]);
    assert_eq!(ahead(&at(Upgrade, Post)), ["post-upgrade"]);
    assert_eq!(ahead(&at(Upgrade, Done)), [""; 0]);

    for (phase, trouble, expected) in [
        (Post, None, AfterApply::RunHooks),
        (Post, Some(Reason::NotAvailable), AfterApply::RunHooks),
        (Post, Some(Reason::ApplyRejected), AfterApply::Wait),
        (Done, Some(Reason::ApplyRejected), AfterApply::CheckLasting),
    ] {
        let failures = Vec::from_iter(trouble.map(|reason| Failure::of(&all[2].id, reason, "")));
        assert_eq!(release.after_apply(&at(Upgrade, phase).runs()[0], &failures), expected, "{phase:?} {trouble:?}");
    }

    assert_eq!(release.before_removal(&at(Upgrade, Post), None), BeforeRemoval::Begin);
    assert!(matches!(release.before_removal(&at(Delete, Pre), None), BeforeRemoval::RunHooks(_)));
    let removable = |phase| release.removable(&at(Delete, phase).runs()[0]);
    let removed = |removable: Removable| Vec::from_iter(all.iter().map(|one| removable.contains(&one.id)));
    assert_eq!(removed(removable(Done)), [true; 3]);
    assert_eq!(removed(removable(Done).and(removable(Post))), [false, false, true]);
    assert_eq!(removed(removable(Post).and(Removable::Nothing)), [false; 3]);
}

#[test]
fn only_the_hooks_that_ran_and_that_no_policy_deletes_are_meant_to_last() {
    let hooks: Rendered = [
        hook("Job", "job", "pre-install", 0, ""),
        hook("Secret", "lasts", "pre-install,post-install", 0, "before-hook-creation"),
        hook("Secret", "spent", "pre-install", 0, "hook-succeeded"),
        hook("Secret", "later", "pre-upgrade", 0, ""),
    ]
    .into();
    let release = Release::all(&hooks).remove(0);
    let first = release.begin(&order(&hooks, Vec::new(), false), Occasion::Install, None);
    let post = ReleaseRun { phase: HookPhase::Post, ..first };
    let digests = |all: Vec<Resource>| Vec::from_iter(all.iter().map(|one| one.digest));
    assert_eq!(digests(release.lasting(&release.advance(&post))), digests(release.due(&post)));
}

#[test]
fn a_job_or_a_pod_starts_only_when_the_hooks_before_it_are_on_record() {
    let kinds = ["Secret", "ConfigMap", "Job", "Pod", "Secret"].into_iter().zip(0..);
    let hooks: Rendered = kinds.map(|(kind, at)| hook(kind, &format!("h{at}"), "pre-install", at, "")).collect();
    let release = Release::all(&hooks).remove(0);
    let first = release.begin(&order(&hooks, Vec::new(), false), Occasion::Install, None);
    let runs =
        std::iter::successors(Some(first), |run| Some(release.advance(run)).filter(|run| run.phase == HookPhase::Pre));
    let due = runs.map(|run| String::from_iter(release.due(&run).iter().map(|hook| &*hook.id.name)));
    assert_eq!(Vec::from_iter(due), ["h0h1", "h2", "h3h4"]);
}
