use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::{
    config::Config,
    failure::{Failure, MemberReason, Reason},
    hub::MemberRecord,
    identity::{Digest, HubId, Incarnation, ResourceId},
    marks::Owner,
    order::{Author, Dispatch, Disposal, History, Order, OrderId, Policy, Urgency},
    render::Resource,
    testing::{at, config_map, from_json, web},
};

fn first_word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").split(['(', ' ']).next().unwrap().into()
}

fn id(group: &str, kind: &str) -> ResourceId {
    ResourceId::new(group, kind, Some("shop"), "x")
}

/// The actions for a copy, up to the first that is no question. The member answers the questions.
fn actions(apply: Value, change: Option<Value>) -> String {
    let (hub, object) = (HubId::parse("hub").unwrap(), web());
    let resource = Resource::new(config_map("x"), Some("shop")).unwrap();
    let order = Order { policy: Policy { apply: from_json(apply), ..Policy::default() }.into(), ..Order::default() };
    let wanted = Wanted::new(Owner { hub: &hub, object: &object }, &order, &resource);
    let mut ours = wanted.body(None);
    let fields = json!({"f:data": {"f:a": {}}, "f:metadata": {"f:labels": {"f:fleetsync.dev/hub": {}}}});
    ours["metadata"]["managedFields"] = json!([{"manager": "fleetsync", "operation": "Apply", "fieldsV1": fields}]);
    let whole = change.map(|change| {
        let mut whole = ours.clone();
        json_patch::merge(&mut whole, &change);
        whole
    });
    let (mut live, mut seen) = (whole.clone().map(|whole| Live::from(Live::from(whole).seen)), Vec::new());
    loop {
        let action = wanted.decide(live.as_ref(), None);
        seen.push(first_word(&action));
        match (action, &mut live) {
            (Action::Read, _) => live = whole.clone().map(Live::from),
            (Action::DryRun, Some(live)) => live.dry_run = Some(Ok(ours.clone().into())),
            _ => return seen.join(" "),
        }
    }
}

#[test]
fn each_mode_reads_no_more_than_it_needs_and_writes_only_what_it_may() {
    // Whoever changes a field takes it over.
    let rival = json!([{"manager": "kubectl", "operation": "Update", "fieldsV1": {"f:data": {"f:a": {}}}}]);
    let (same, drifted) = (json!({}), json!({"metadata": {"managedFields": rival}, "data": {"a": "2"}}));
    let outdated = json!({"metadata": {"annotations": {"fleetsync.dev/content": "0".repeat(32)}}, "data": {"a": "0"}});
    let foreign = json!({"metadata": {"labels": null, "annotations": null}});
    let foreign_and_different = json!({"metadata": {"labels": null, "annotations": null}, "data": {"a": "2"}});
    for (apply, change, expected) in [
        (json!({}), None, "Apply"),
        (json!({}), Some(&same), "InSync"),
        (json!({}), Some(&outdated), "Apply"),
        (json!({}), Some(&drifted), "Read Repair"),
        (json!({}), Some(&foreign), "Fail"),
        (json!({"ignore": [{"paths": ["/data/b"]}]}), Some(&outdated), "Read Apply"),
        (json!({"adopt": "Always"}), Some(&foreign_and_different), "Read Join"),
        (json!({"adopt": "IfNoDiff"}), Some(&foreign), "Read DryRun Join"),
        (json!({"adopt": "IfNoDiff"}), Some(&foreign_and_different), "Read DryRun Fail"),
        (json!({"mode": "CreateOnly"}), None, "Apply"),
        (json!({"mode": "CreateOnly"}), Some(&outdated), "InSync"),
        (json!({"mode": "ReportDrift"}), Some(&outdated), "Apply"),
        (json!({"mode": "ReportDrift"}), Some(&drifted), "Read DryRun ReportDrift"),
        (json!({"mode": "ReportDiff"}), None, "ReportDiff"),
        (json!({"mode": "ReportDiff"}), Some(&outdated), "Read DryRun ReportDiff"),
        (json!({"mode": "ReportDiff", "adopt": "Always"}), Some(&foreign), "Read DryRun ReportDiff"),
    ] {
        assert_eq!(actions(apply.clone(), change.cloned()), expected, "{apply} {change:?}");
    }
}

#[test]
fn later_waves_and_kinds_go_first_and_a_namespace_last() {
    let ids = [id("", "Namespace"), id("", "ConfigMap"), id("", "Secret"), id("apps", "Deployment"), id("", "Service")];
    let removals = ids.iter().zip([9, 0, 0, 0, 1]).map(|(id, wave)| (id, Disposal::Delete, wave)).collect();
    let kinds = |group: &Vec<(&ResourceId, _)>| Vec::from_iter(group.iter().map(|(id, _)| &*id.kind)).join("+");
    let groups: Vec<_> = removal_waves(removals).iter().map(kinds).collect();
    assert_eq!(groups, ["Service", "Deployment", "ConfigMap+Secret", "Namespace"]);
}

#[test]
fn only_a_copy_that_is_to_stay_or_a_departing_tenants_is_abandoned() {
    use {Author::*, Disposal::*, Reason::*, ReconcileError::*};
    type Class = fn(Failure) -> ReconcileError;
    let cases: [(Class, _, _, _, _); 7] = [
        (Resource, RemovalRejected, Administrator, Delete, None),
        (Unauthorised, RemovalRejected, Tenant, Delete, None),
        (Unauthorised, RemovalRejected, DepartingTenant, Delete, Some(1)),
        (Resource, RemovalRejected, Administrator, Orphan, Some(1)),
        (Resource, MemberError, Administrator, Keep, Some(4)),
        (Resource, RemovalPending, Administrator, Keep, None),
        (Pass, MemberError, DepartingTenant, Orphan, None),
    ];
    for (class, reason, author, disposal, expected) in cases {
        let (error, mut tries) = (class(Failure::new(reason, "")), 0);
        let given_up_at = (1..10).find(|_| abandons(&error, author, disposal, &mut tries));
        assert_eq!(given_up_at, expected, "{error:?} {author:?} {disposal:?}");
    }
}

#[test]
fn an_outage_takes_three_probes_and_the_wrong_cluster_takes_one() {
    let record = MemberRecord::decode(r#"{"metadata": {"name": "a"}, "spec": {}}"#).unwrap();
    let passed = |id: &str| Probe::Passed { version: "v1".into(), cluster_id: Some(id.into()) };
    let down = Probe::Failed(MemberReason::Unreachable, "no answer".into());
    let mut health = Health::default();
    for (probe, credential, expected) in [
        (passed("x"), 1, "Connect Connected"),
        (down.clone(), 1, "Connected"),
        (Probe::Busy(String::new(), Duration::ZERO), 1, "Connected"),
        (Probe::Inconclusive(String::new()), 1, "Connected"),
        (down.clone(), 1, "Connected"),
        (down.clone(), 1, "Disconnect Unreachable"),
        (passed("x"), 1, "Connect Connected"),
        (passed("y"), 1, "Disconnect IdentityChanged"),
        (passed("x"), 1, "Connect Connected"),
        (down, 2, "Disconnect Unreachable"),
    ] {
        let [identity, credential] = [0, credential].map(|number| Digest::of(&json!(number)));
        let route = Route { identity, credential, version: String::new(), proves_secret: true, renew_at: None };
        let effects = health.probed((probe.clone(), Some(route)), &record, &Config::default(), |_| Ok(()), at(0));
        let changes =
            effects.iter().filter(|effect| matches!(effect, HealthEffect::Connect | HealthEffect::Disconnect));
        let words: Vec<_> =
            changes.map(first_word).chain(health.verdict.iter().map(|it| first_word(it.reason))).collect();
        assert_eq!(words.join(" "), expected, "{probe:?}");
    }
}

const READY: Capacity = Capacity { is_connected: true, concurrency: 1, awaits_list: false };

fn removing(history: History) -> Work<()> {
    let order = Arc::new(Order { remove: vec![(id("", "ConfigMap"), Disposal::Delete)], ..Order::default() });
    let id = OrderId { incarnation: Incarnation(1), serial: 1 };
    let mut work = Work::new(Duration::from_secs(15));
    work.dispatched(Dispatch { object: web(), id, order, urgency: Urgency::Edit, history }, (), at(0).instant);
    work
}

fn start(work: &mut Work<()>, second: u64) -> Option<Box<Assignment>> {
    if let Next::Start(assignment) = work.next(READY, || Ok(()), at(second).instant) { Some(assignment) } else { None }
}

#[test]
fn a_member_that_was_never_written_to_answers_a_removal_without_a_pass() {
    let mut work = removing(History::Untouched);
    assert_eq!(work.answers[0].report.gone.len(), 1);
    assert!(start(&mut work, 0).is_none());
}

#[test]
fn after_a_restart_absence_counts_only_once_an_earlier_create_cannot_land() {
    let (mut work, retry) = (removing(History::MayHoldCopies), Config::default().retry);
    work.member_answered(at(1).instant, at(1).instant);
    assert!(work.answers.is_empty() && start(&mut work, 2).unwrap().late_creates == LateCreates::OfAny);
    let ended = work.pass_ended(&web(), Outcome { awaits_late_create: true, ..Outcome::default() }, &retry, at(2));
    assert_eq!(ended, Some((Vec::new(), Some(at(16).instant))));
    assert!(start(&mut work, 15).is_none());
    assert!(start(&mut work, 16).unwrap().late_creates.is_empty());
}

#[test]
fn an_unanswered_create_puts_every_absence_in_doubt_and_holds_up_only_its_own_delete() {
    let (mut work, retry) = (removing(History::MayHoldCopies), Config::default().retry);
    let (job, secret) = (id("batch", "Job"), id("", "Secret"));
    work.member_answered(at(0).instant, at(0).instant);
    // Whether an absence is in doubt, whether each of the two deletes waits, and the next try.
    let pass = |work: &mut Work<()>, second, unanswered: &[&ResourceId]| {
        work.queue.push(&web(), Lane::CopyChanged);
        let late = start(work, second).unwrap().late_creates;
        let mut outcome =
            Outcome { unanswered_creates: unanswered.iter().copied().cloned().collect(), ..Outcome::default() };
        let waits = [&job, &secret].map(|id| outcome.wait_before_delete(id, &late, Reason::Terminating).is_some());
        (outcome.may_anything_appear(&late), waits, work.pass_ended(&web(), outcome, &retry, at(second)).unwrap().1)
    };
    assert_eq!(pass(&mut work, 20, &[&job]), (true, [true, false], None));
    // This probe was sent before the create was given up, so it proves nothing.
    work.member_answered(at(19).instant, at(21).instant);
    assert_eq!(pass(&mut work, 40, &[]), (true, [true, false], None));
    work.member_answered(at(41).instant, at(41).instant);
    assert_eq!(pass(&mut work, 50, &[]), (true, [true, false], Some(at(56).instant)));
    assert_eq!(pass(&mut work, 55, &[&secret]), (true, [true, true], None));
    assert_eq!(pass(&mut work, 56, &[]), (true, [false, true], None));
    work.member_answered(at(57).instant, at(57).instant);
    assert_eq!(pass(&mut work, 72, &[]), (false, [false, false], None));
}

#[test]
fn an_absence_is_read_again_after_its_order_was_held() {
    for is_held in [false, true] {
        let (mut work, mut outcome) = (removing(History::MayHoldCopies), Outcome::default());
        let dispatch = start(&mut work, 0).unwrap().dispatch;
        outcome.memory.unwanted.gone.insert(id("", "ConfigMap"));
        work.pass_ended(&web(), outcome, &Config::default().retry, at(1));
        if is_held {
            work.dispatched(Dispatch { order: Arc::default(), ..dispatch.clone() }, (), at(2).instant);
        }
        work.dispatched(dispatch, (), at(3).instant);
        assert_eq!(start(&mut work, 3).unwrap().memory.unwanted.gone.is_empty(), is_held);
    }
}

#[test]
fn a_pass_that_an_outage_has_overtaken_answers_nothing() {
    let mut work = removing(History::MayHoldCopies);
    let assignment = start(&mut work, 0).unwrap();
    work.disconnected();
    assert!(assignment.superseded.get());
    assert_eq!(work.pass_ended(&web(), Outcome::default(), &Config::default().retry, at(1)), None);
    assert!(work.answers.is_empty());
}

#[test]
fn a_member_has_the_finalizer_only_while_something_must_follow_its_deletion() {
    use Registration::*;
    let (profiles, shard) = ("cluster_profiles.enabled = true", "hub.shard = 'east'");
    // The metadata is a word: `f` with the finalizer, and `d` being deleted.
    for (settings, on_leave, metadata, has_copies, expected) in [
        ("", "Orphan", "", true, UpToDate),
        ("", "Orphan", "f", true, Release),
        ("", "Delete", "", true, AddFinalizer),
        ("", "Delete", "f", true, UpToDate),
        ("", "Delete", "fd", true, Evacuate),
        ("", "Delete", "fd", false, Release),
        ("", "Delete", "d", true, UpToDate),
        ("", "unreadable", "f", true, UpToDate),
        ("", "unreadable", "fd", true, Release),
        (profiles, "Orphan", "", true, AddFinalizer),
        (profiles, "Orphan", "f", true, Publish),
        (profiles, "Orphan", "fd", true, Release),
        (shard, "Delete", "", true, UpToDate),
        (shard, "Delete", "fd", true, Evacuate),
        (shard, "Delete", "fd", false, UpToDate),
    ] {
        let finalizers = Vec::from_iter(metadata.contains('f').then_some(crate::api::FINALIZER));
        let deleted = metadata.contains('d').then_some("now");
        let record = json!({"metadata": {"finalizers": finalizers, "deletionTimestamp": deleted}, "spec": {"onLeave": on_leave}});
        let record = MemberRecord::decode(&record.to_string()).unwrap();
        let found = registration(&record, &Config::parse(settings).unwrap(), has_copies);
        assert_eq!(found, expected, "{settings} {on_leave} {metadata} {has_copies}");
    }
}

#[test]
fn a_job_that_is_gone_runs_again_only_with_new_content_or_on_a_rebuilt_cluster() {
    let job = |image: &str| {
        let manifest =
            json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "x"}, "spec": {"image": image}});
        Resource::new(manifest, Some("shop")).unwrap()
    };
    for (condition, expected) in
        [("Complete", Ok(())), ("Failed", Err(Reason::Unhealthy)), ("Other", Err(Reason::OutcomeUnknown))]
    {
        let (mut memory, mut live) = (Memory::default(), job("1").manifest());
        live["status"] = json!({"conditions": [{"type": condition, "status": "True"}]});
        memory.note_run(&job("1"), &crate::copy::Observed::new(&live), Some("first"));
        let mut past =
            |image, cluster| memory.past_run(&job(image), None, Some(cluster)).map(|run| run.map_err(|it| it.reason));
        assert_eq!([past("1", "first"), past("2", "first"), past("1", "rebuilt")], [Some(expected), None, None]);
    }
}

#[test]
fn a_refused_create_is_followed_up_only_where_the_manifest_may_not_be_at_fault() {
    let (hub, object, order) = (HubId::parse("hub").unwrap(), web(), Order::default());
    for (kind, status, expected) in [
        ("Service", json!({"code": 422}), "DecideAgainIfPresent"),
        ("ConfigMap", json!({"code": 422}), "None"),
        ("Service", json!({"code": 403}), "None"),
        ("Service", json!({"code": 409}), "DecideAgain"),
        ("Service", json!({"code": 404, "details": {"kind": "namespaces"}}), "CreateNamespace"),
    ] {
        let manifest = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "x"}});
        let resource = Resource::new(manifest, Some("shop")).unwrap();
        let wanted = Wanted::new(Owner { hub: &hub, object: &object }, &order, &resource);
        assert_eq!(first_word(wanted.recourse(&from_json(status.clone()), None)), expected, "{kind} {status}");
    }
}
