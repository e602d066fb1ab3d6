use std::time::Duration;

use crate::{
    Campaign, Counterexample, History,
    history::{Action, Edit, Fault, Installation, Object, Placement, Step, WriteFault},
    run,
};

fn assert_passes(history: History) {
    if let Some(found) = Counterexample::find(history).unwrap() {
        panic!("{found}");
    }
}

/// Each action is followed by so many milliseconds.
fn history(steps: &[(Action, u64)]) -> History {
    let step = |&(action, wait)| Step { action, then_wait: Duration::from_millis(wait) };
    History { seed: 1, installation: Installation::default(), steps: steps.iter().map(step).collect() }
}

#[test]
fn a_seed_gives_the_same_trace_byte_for_byte() {
    let trace = |seed| run(&History::generate(seed)).unwrap().trace;
    let (first, second) = (trace(1), trace(2));
    assert!(first.lines().count() > 1000 && first != second);
    assert!(trace(1) == first && std::thread::spawn(move || trace(2)).join().unwrap() == second);
}

#[test]
fn no_history_breaks_a_guarantee() {
    let campaign = Campaign::run(1..=50).unwrap();
    campaign.violations.keys().for_each(|&seed| assert_passes(History::generate(seed)));
    assert!(campaign.violations.is_empty(), "they fail only sometimes: {:?}", campaign.violations);
    assert_eq!(campaign.never_occurred(), [""; 0]);
}

#[test]
fn a_rollout_that_passes_over_a_suspended_member_is_not_ready() {
    let release = Edit::Release { object: Object::Rolling, is_broken: false };
    assert_passes(history(&[(Action::Edit(Edit::SuspendMember("m2")), 2000), (Action::Edit(release), 30_000)]));
}

#[test]
fn an_actor_that_is_ahead_of_its_watch_follows_a_restored_hub() {
    assert_passes(history(&[
        (Action::Fault(Fault::Unreadable("hub", "federatedobjects", 70)), 500),
        (Action::Edit(Edit::SuspendMember("m2")), 11_000),
        (Action::Fault(Fault::RestoreHub), 3000),
    ]));
}

#[test]
fn a_chart_is_stored_again_on_a_hub_that_was_restored_without_it() {
    assert_passes(history(&[
        (Action::Fault(Fault::Partition("m2", 140)), 0),
        (Action::Edit(Edit::Release { object: Object::Chart, is_broken: false }), 30_000),
        (Action::Fault(Fault::RestoreHub), 30_000),
    ]));
}

#[test]
fn a_restore_brings_back_an_object_whose_end_the_watch_has_missed() {
    assert_passes(history(&[
        (Action::Edit(Edit::Delete(Object::Picking)), 1900),
        (Action::Fault(Fault::DeafWatch("hub", "federatedobjects")), 1000),
        (Action::Fault(Fault::RestoreHub), 0),
    ]));
}

#[test]
fn a_member_that_is_resumed_as_an_heir_arrives_keeps_its_copy() {
    assert_passes(history(&[
        (Action::Edit(Edit::SuspendMember("m0")), 0),
        (Action::Edit(Edit::Delete(Object::First)), 3000),
        (Action::Edit(Edit::ToggleSource("r1")), 0),
    ]));
}

#[test]
fn a_pick_outlasts_a_watch_that_has_missed_its_members_new_label() {
    let steps = [
        (Action::Edit(Edit::Place(Object::Picking, Placement::Named(0b0011))), 30_000),
        (Action::Fault(Fault::DeafWatch("hub", "memberclusters")), 10),
        (Action::Edit(Edit::Relabel("m0", "a")), 10),
        (Action::Edit(Edit::Place(Object::Picking, Placement::Tier("a"))), 60_000),
    ];
    let outcome = run(&history(&steps)).unwrap();
    let (_, race) = outcome.trace.split_once("DeafWatch").unwrap();
    let (race, _) = race.split_once("all has converged").unwrap();
    let deletes = |member| race.contains(&format!("{member} Delete /apis/apps/v1/namespaces/shop/deployments/picking"));
    assert_eq!((outcome.violation, ["m0", "m1", "m2"].map(deletes)), (None, [false, false, true]));
}

#[test]
fn a_stand_in_that_stops_matching_returns_as_a_stand_in() {
    let place = |placement, wait| (Action::Edit(Edit::Place(Object::Picking, placement)), wait);
    assert_passes(history(&[
        place(Placement::Named(0b0011), 1000),
        place(Placement::Tier("b"), 500),
        place(Placement::All, 50),
    ]));
}

#[test]
fn a_manifest_that_is_put_back_while_the_hub_refuses_its_list_keeps_its_copies() {
    let toggle = Action::Edit(Edit::Toggle(Object::First, "r0"));
    let refusal = Action::Fault(Fault::Unreadable("hub", "federatedobjects", 25));
    assert_passes(history(&[(toggle, 50), (refusal, 10), (toggle, 30_000)]));
}

/// Whether an operator writes to a member's Deployment between the hub's restore and the end of the faults.
fn reverts(history: &History) -> bool {
    let outcome = run(history).unwrap();
    assert_eq!(outcome.violation, None);
    let (after, _) = outcome.trace.split_once("RestoreHub").unwrap().1.split_once("the faults end").unwrap();
    after.lines().any(|line| line.contains("/deployments/") && !line.contains(" Get ") && !line.contains(" Watch "))
}

#[test]
fn a_hub_that_is_set_back_reverts_a_copy_only_when_it_is_told_to() {
    let release = (Action::Edit(Edit::Release { object: Object::Rolling, is_broken: false }), 60_000);
    let restore = (Action::Fault(Fault::RestoreHub), 120_000);
    let [begin, finish, approve] =
        [Edit::BeginRestore, Edit::FinishRestore, Edit::ApproveHolds].map(|edit| (Action::Edit(edit), 30_000));
    let with_standby = |steps: &[_]| History {
        installation: Installation { has_standby: true, ..Installation::default() },
        ..history(steps)
    };
    assert!(!reverts(&with_standby(&[release, restore])));
    assert!(reverts(&with_standby(&[release, restore, approve])));
    assert!(!reverts(&with_standby(&[release, begin, restore, approve])));
    assert!(reverts(&with_standby(&[release, begin, restore, finish])));
}

#[test]
fn a_deletion_ends_although_the_leader_dies_while_it_clears_the_renderings() {
    for wait in [15_000, 18_000] {
        assert_passes(history(&[
            (Action::Edit(Edit::Delete(Object::Chart)), 3000),
            (Action::Fault(Fault::Slow("hub", 70)), wait),
            (Action::Fault(Fault::Crash), 500),
        ]));
    }
}

#[test]
fn a_snapshot_that_is_put_back_while_the_hold_is_being_acknowledged_is_noticed() {
    let steps = [
        (Action::Fault(Fault::Write { server: "hub", skip: 0, fault: WriteFault::LostReply }), 0),
        (Action::Edit(Edit::BeginRestore), 3000),
        (Action::Fault(Fault::RestoreHub), 5000),
    ];
    let outcome = run(&history(&steps)).unwrap();
    let (faults, _) = outcome.trace.split_once("the faults end").unwrap();
    assert!(faults.contains("LostReply strikes /api/v1/namespaces/fleetsync-system/configmaps/fleetsync-restore"));
    assert!(faults.contains("the record of the restore is gone, and is made again"));
    assert_eq!(outcome.violation, None);
}

#[test]
fn a_create_that_lands_late_does_not_run_a_hook_again() {
    for wait in [3000, 5000] {
        assert_passes(history(&[
            (Action::Fault(Fault::Write { server: "m2", skip: 0, fault: WriteFault::LandsLate(8) }), 0),
            (Action::Edit(Edit::Release { object: Object::Chart, is_broken: false }), wait),
            (Action::Fault(Fault::ClockJump(120)), 2010),
        ]));
    }
}

#[test]
fn a_create_that_lands_late_does_not_bring_back_a_hook_that_was_replaced() {
    let release = Action::Edit(Edit::Release { object: Object::Chart, is_broken: false });
    // The create has to land between the delete and the next create, which the slow member keeps apart.
    for wait in [3000, 5000, 7000, 8000] {
        assert_passes(history(&[
            (Action::Fault(Fault::Write { server: "m2", skip: 0, fault: WriteFault::LandsLate(14) }), 0),
            (release, 3000),
            (Action::Fault(Fault::ClockJump(120)), wait),
            (Action::Fault(Fault::Slow("m2", 20)), 0),
            (release, 30_000),
        ]));
    }
}

#[test]
fn a_create_that_lands_late_does_not_bring_back_the_hook_of_a_deleted_object() {
    assert_passes(history(&[
        (Action::Edit(Edit::Delete(Object::Chart)), 60_000),
        (Action::Fault(Fault::Write { server: "m2", skip: 0, fault: WriteFault::LandsLate(14) }), 0),
        (Action::Edit(Edit::Create(Object::Chart)), 0),
        // An install that has failed runs no delete hook, which would replace the Job.
        (Action::Edit(Edit::Release { object: Object::Chart, is_broken: true }), 6000),
        (Action::Fault(Fault::ClockJump(120)), 3000),
        (Action::Edit(Edit::Delete(Object::Chart)), 30_000),
    ]));
}

#[test]
fn a_release_does_not_wait_for_a_hook_that_cannot_be_deleted_yet() {
    let steps = [
        (Action::Fault(Fault::Write { server: "m2", skip: 0, fault: WriteFault::LostReply }), 0),
        (Action::Edit(Edit::Release { object: Object::Chart, is_broken: false }), 60_000),
    ];
    let outcome = run(&history(&steps)).unwrap();
    let (_, after) =
        outcome.trace.split_once("LostReply strikes /apis/batch/v1/namespaces/shop/jobs/chart-pre").unwrap();
    let requests = [
        "m2 Apply /apis/apps/v1/namespaces/shop/deployments/chart ",
        "m2 Apply /apis/batch/v1/namespaces/shop/jobs/chart-post ",
        "m2 Delete /apis/batch/v1/namespaces/shop/jobs/chart-pre ",
    ];
    assert!(requests.map(|request| after.find(request).unwrap()).is_sorted());
    assert_eq!(outcome.violation, None);
}

#[test]
fn an_edit_that_gets_the_version_of_one_lost_in_a_restore_is_not_taken_for_it() {
    let release = Action::Edit(Edit::Release { object: Object::Spreading, is_broken: false });
    assert_passes(History {
        seed: 6846,
        installation: Installation { has_standby: true, ..Installation::default() },
        ..history(&[(release, 1000), (Action::Fault(Fault::RestoreHub), 500), (release, 1000)])
    });
}

#[test]
fn a_hook_that_is_younger_than_a_late_list_has_not_vanished() {
    let steps = [
        (Action::Edit(Edit::Rebalance(Object::Spreading)), 50),
        (Action::Edit(Edit::Resize("m1", 2)), 10),
        (Action::Fault(Fault::Write { server: "m1", skip: 0, fault: WriteFault::LostReply }), 1000),
        (Action::Edit(Edit::Place(Object::Spreading, Placement::Named(15))), 500),
        (Action::Fault(Fault::Crash), 0),
        (Action::Edit(Edit::Keep(Object::First, "r0")), 1000),
        (Action::Edit(Edit::ToggleWindow), 2010),
        (Action::Edit(Edit::Release { object: Object::Rolling, is_broken: false }), 2010),
        (Action::Edit(Edit::Relabel("m3", "a")), 500),
        (Action::Edit(Edit::Rebalance(Object::Picking)), 2010),
        (Action::Edit(Edit::Change("r0")), 30_000),
        (Action::Fault(Fault::Unreadable("m1", "jobs", 8)), 11_000),
        (Action::Edit(Edit::SuspendOn(Object::Rolling, "m0")), 50),
        (Action::Fault(Fault::Slow("m1", 1)), 1000),
    ];
    let requests = ["m1 Get /apis/batch/v1/jobs ", "m1 Apply /apis/batch/v1/", "m1 Watch /apis/batch/v1/jobs "];
    // About one seed in twenty has the race. Which do changes with any timing in the operator.
    let has_race = |&seed: &u64| {
        let outcome = run(&History { seed, ..history(&steps) }).unwrap();
        assert_eq!(outcome.violation, None, "seed {seed}");
        let (_, trace) = outcome.trace.split_once("Fault(Slow").unwrap();
        requests.map(|request| trace.find(request).unwrap()).is_sorted()
    };
    assert_eq!((0..200).filter(has_race).take(2).count(), 2, "the list was not overtaken");
}
