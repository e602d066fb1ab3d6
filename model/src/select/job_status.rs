//! Makes the sum of a Job's statuses one that the API server accepts after the one that it has stored.
//!
//! The server lets a Job's status move only forwards: `startTime` is fixed, counts never fall, an outcome
//! is final, and a finished Job has no pod.

use serde_json::{Value, json};

fn condition<'a>(status: &'a Value, name: &str) -> Option<&'a Value> {
    status["conditions"].as_array()?.iter().find(|condition| condition["type"] == name && condition["status"] == "True")
}

/// The first of `names` that is true in one of `statuses`, under the first name.
fn either(names: [&str; 2], statuses: [&Value; 2]) -> Option<Value> {
    let mut found = names.iter().find_map(|name| statuses.iter().find_map(|status| condition(status, name)))?.clone();
    found["type"] = names[0].into();
    Some(found)
}

/// `None` once the Job on the hub has finished.
pub fn after(stored: &Value, mut sum: Value) -> Option<Value> {
    if ["Complete", "Failed"].iter().any(|name| condition(stored, name).is_some()) {
        return None;
    }
    let count = |status: &Value, field: &str| status[field].as_i64().unwrap_or(0);
    let start = [stored, &sum].into_iter().find_map(|status| status["startTime"].as_str()).map(String::from);
    let may_finish = start.is_some() && count(&sum, "active") + count(&sum, "terminating") == 0;

    let failing = either(["FailureTarget", "Failed"], [stored, &sum])
        .filter(|_| condition(stored, "SuccessCriteriaMet").is_none());
    let complete = condition(&sum, "Complete").filter(|_| may_finish && failing.is_none()).cloned();
    let failed = either(["Failed", "FailureTarget"], [&sum, stored]).filter(|_| may_finish && failing.is_some());
    // It rules a failure out for good, so it waits until the Job is complete everywhere.
    let succeeding =
        either(["SuccessCriteriaMet", "Complete"], [stored, if complete.is_some() { &sum } else { stored }]);
    let end = complete.as_ref().and(sum["completionTime"].as_str().max(start.as_deref())).map(String::from);
    let conditions = Value::from_iter(
        [condition(&sum, "Suspended").cloned(), failing, failed, succeeding, complete].into_iter().flatten(),
    );

    let mut next =
        json!({"conditions": conditions, "startTime": start, "completionTime": end, "uncountedTerminatedPods": null});
    for field in ["succeeded", "failed"] {
        next[field] = count(&sum, field).max(count(stored, field)).into();
    }
    next["ready"] = count(&sum, "ready").min(count(&sum, "active")).into();
    json_patch::merge(&mut sum, &next);
    Some(sum)
}
