//! Why a workload is not available, from its pods and its Events, and when to look at those.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    api::Selector,
    failure::{Failure, one_line},
    identity::{ClusterName, ResourceId},
    pacing::{Backoff, Now},
};

/// Most changes need no look at all, since their pods are ready by then.
const FIRST_LOOK: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A pod that is not ready for less than this is only starting.
const STARTUP: SignedDuration = SignedDuration::from_secs(30);
const MAX_DETAIL_BYTES: usize = 240;
const BEFORE_COMMAND: &str = "; run `";

/// What is known of one workload that is not available.
#[derive(Default)]
pub struct Trouble {
    /// `None` is at once.
    pub next_look: Option<Instant>,
    backoff: Backoff,
    pub cause: Option<Cause>,
}

impl Trouble {
    pub fn just_written(now: Instant) -> Self {
        Self { next_look: Some(now + FIRST_LOOK), ..Self::default() }
    }

    /// No watch shows a change of its pods, so it is looked at again, ever less often.
    pub fn looked(&mut self, now: Now) {
        self.next_look = Some(now.instant + self.backoff.next(FIRST_LOOK * 2, LONGEST_PAUSE, now.jitter));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    /// `None` if the trouble is that pods cannot be created.
    pod: Option<String>,
    /// Such as `ImagePullBackOff`.
    reason: String,
    /// In the member's words.
    detail: String,
    /// The flags for `fleetsync logs`, if the log says more than the Events.
    log: Option<String>,
}

/// What the pods of a workload show.
#[derive(Debug, PartialEq)]
pub enum Finding {
    Cause(Cause),
    /// This pod has been pending for long, and only its Events may say why.
    Stuck {
        pod: String,
        uid: String,
    },
    Starting,
    /// Those that exist are well.
    Nothing,
}

/// The label selector for the pods of a workload or a Service.
pub fn pod_selector(owner: &Value) -> Option<String> {
    let given = &owner["spec"]["selector"];
    let is_plain = given.as_object()?.values().all(Value::is_string);
    let selector = if is_plain { json!({"matchLabels": given}) } else { given.clone() };
    Some(serde_json::from_value::<Selector>(selector).ok()?.to_query()).filter(|query| !query.is_empty())
}

/// For the kinds that say only in an Event why they have too few pods. Such an Event outlasts its cause.
pub fn lacks_pods(workload: &Value) -> bool {
    let count = |field| workload["status"][field].as_i64().unwrap_or(0);
    match text(&workload["kind"]) {
        "StatefulSet" => count("replicas") < workload["spec"]["replicas"].as_i64().unwrap_or(1),
        "DaemonSet" => count("currentNumberScheduled") < count("desiredNumberScheduled"),
        kind => kind == "Job" && count("active") == 0,
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn condition<'a>(resource: &'a Value, name: &str, status: &str) -> Option<&'a Value> {
    resource["status"]["conditions"].as_array()?.iter().find(|found| found["type"] == name && found["status"] == status)
}

impl Cause {
    fn new(pod: Option<&str>, reason: &str, detail: &str) -> Self {
        // These parts differ from one try to the next, and each new text would be a write on the hub.
        let detail = [" is forbidden: ", "ErrImagePull: "]
            .iter()
            .fold(detail, |text, cut| text.rsplit(cut).next().unwrap_or(text));
        let detail = one_line(detail.split(" preemption: ").next().unwrap_or(detail), MAX_DETAIL_BYTES);
        Self { pod: pod.map(Into::into), reason: one_line(reason, 64), detail, log: None }
    }

    /// From the condition of a Deployment or a ReplicaSet, such as for a quota.
    pub fn of_workload(workload: &Value) -> Option<Self> {
        condition(workload, "ReplicaFailure", "True")
            .map(|it| Self::new(None, text(&it["reason"]), text(&it["message"])))
    }

    /// From the latest Event that says why pods are not created, or why `pod` does not start.
    pub fn of_events(events: &[Value], pod: Option<&str>) -> Option<Self> {
        let telling = ["FailedCreate", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"];
        let events = events.iter().filter(|event| telling.contains(&text(&event["reason"])));
        let latest = events.max_by_key(|event| text(&event["lastTimestamp"]))?;
        Some(Self::new(pod, text(&latest["reason"]), text(&latest["message"])))
    }

    fn of_container(pod: &str, status: &Value) -> Option<Self> {
        let (name, waiting) = (text(&status["name"]), &status["state"]["waiting"]);
        let failed = |state: &str| {
            Some(&status[state]["terminated"]).filter(|end| end["exitCode"].as_i64().is_some_and(|code| code != 0))
        };
        let exit = |reason, end: &Value, flag| {
            let detail = format!("its container {name} exits with {} ({})", end["exitCode"], text(&end["reason"]));
            Self { log: Some(format!(" -c {name}{flag}")), ..Self::new(Some(pod), reason, &detail) }
        };
        match text(&waiting["reason"]) {
            _ if status["ready"] == true => None,
            "ErrImagePull" | "ImagePullBackOff" => {
                Some(Self::new(Some(pod), "ImagePullBackOff", text(&waiting["message"])))
            }
            "CrashLoopBackOff" => Some(exit("CrashLoopBackOff", &status["lastState"]["terminated"], " --previous")),
            // A crash loop runs for a moment between its pauses.
            "" if let Some(end) = failed("lastState") => Some(exit("CrashLoopBackOff", end, " --previous")),
            "" => failed("state").map(|end| exit("Error", end, "")),
            "ContainerCreating" | "PodInitializing" => None,
            reason => Some(Self::new(Some(pod), reason, text(&waiting["message"]))),
        }
    }

    /// Adds itself to the failure of `workload`, which is named as on the hub, and ends with the command to run next.
    pub fn explain(&self, failure: &mut Failure, workload: &ResourceId, cluster: &ClusterName, hides_detail: bool) {
        let place = format!("-n {} --cluster {cluster}", workload.namespace.as_deref().unwrap_or_default());
        let (subject, command) = match (&self.pod, &self.log) {
            (Some(pod), Some(flags)) => (format!("pod {pod}"), format!("logs {pod}{flags} {place}")),
            (Some(pod), None) => (format!("pod {pod}"), format!("events --for pod/{pod} {place}")),
            (None, _) => ("its pods cannot be created".into(), format!("events --types Warning {place}")),
        };
        let detail = if hides_detail || self.detail.is_empty() { String::new() } else { format!(": {}", self.detail) };
        let before = one_line(&failure.message, 128);
        let message = format!("{before}; {subject}: {}{detail}{BEFORE_COMMAND}fleetsync {command}`", self.reason);
        failure.message = Failure::new(failure.reason, message).message;
    }
}

/// The newest pod speaks first, since an older one may be of the revision that is on its way out.
pub fn of_pods(pods: &[Value], now: Timestamp) -> Finding {
    let is_ill = |pod: &&Value| {
        let is_done = pod["status"]["phase"] == "Succeeded" || !pod["metadata"]["deletionTimestamp"].is_null();
        !is_done && condition(pod, "Ready", "True").is_none()
    };
    let mut ill = Vec::from_iter(pods.iter().filter(is_ill));
    ill.sort_by_key(|pod| std::cmp::Reverse(["creationTimestamp", "name"].map(|field| text(&pod["metadata"][field]))));
    let cause = |pod: &&Value| {
        let (name, status) = (text(&pod["metadata"]["name"]), &pod["status"]);
        let containers = ["initContainerStatuses", "containerStatuses"].map(|list| status[list].as_array());
        let told =
            condition(pod, "PodScheduled", "False").or(Some(status).filter(|status| status["reason"].is_string()));
        let told = told.map(|told| Cause::new(Some(name), text(&told["reason"]), text(&told["message"])));
        told.or_else(|| containers.into_iter().flatten().flatten().find_map(|status| Cause::of_container(name, status)))
    };
    if let Some(cause) = ill.iter().find_map(cause) {
        return Finding::Cause(cause);
    }
    let is_late = |pod: &&&Value| {
        let since = condition(pod, "Ready", "False")
            .map_or(&pod["metadata"]["creationTimestamp"], |it| &it["lastTransitionTime"]);
        text(since).parse().is_ok_and(|since| now.duration_since(since) >= STARTUP)
    };
    match ill.iter().find(is_late).map(|pod| (text(&pod["metadata"]["name"]), pod)) {
        Some((name, pod)) if pod["status"]["phase"] == "Running" => {
            let cause = Cause::new(Some(name), "NotReady", "it runs, but its readiness probe or gate does not pass");
            Finding::Cause(cause)
        }
        Some((name, pod)) => Finding::Stuck { pod: name.into(), uid: text(&pod["metadata"]["uid"]).into() },
        None if ill.is_empty() => Finding::Nothing,
        None => Finding::Starting,
    }
}

/// The message without its command, and the step that names the command, if [`Cause::explain`] has added one.
pub fn split_command(message: &str) -> Option<(&str, &str)> {
    let start = message.rfind(BEFORE_COMMAND).filter(|_| message.ends_with('`'))?;
    Some((&message[..start], &message[start + 2..]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Reason;

    fn pod(name: &str, second: u32, status: Value) -> Value {
        json!({"metadata": {"name": name, "uid": "u", "creationTimestamp": format!("1970-01-01T00:00:{second:02}Z")}, "status": status})
    }

    fn container(status: Value) -> Value {
        let mut container = json!({"name": "app"});
        json_patch::merge(&mut container, &status);
        json!({"containerStatuses": [container]})
    }

    fn said(cause: &Cause, hides_detail: bool) -> String {
        let id = ResourceId::new("apps", "Deployment", Some("shop"), "web");
        let mut failure = Failure::of(&id, Reason::NotAvailable, "0 of 1");
        cause.explain(&mut failure, &id, &"a".into(), hides_detail);
        failure.message
    }

    #[test]
    fn a_pods_state_gives_a_cause_that_stays_the_same_between_tries() {
        let waiting = |reason: &str, message: &str| {
            container(json!({"state": {"waiting": {"reason": reason, "message": message}}}))
        };
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "hunter2"}});
        let (events, logs) = ("events --for pod/p", "logs p -c app --previous");
        let crash = "CrashLoopBackOff: its container app exits with 137 (OOMKilled)";
        let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes. preemption: none"});
        for (status, cause, command) in [
            (waiting("ErrImagePull", "not found"), "ImagePullBackOff: not found", events),
            (waiting("ImagePullBackOff", "Back-off: ErrImagePull: not found"), "ImagePullBackOff: not found", events),
            (waiting("CreateContainerConfigError", "no\nSecret"), "CreateContainerConfigError: no Secret", events),
            (
                container(json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": killed})),
                crash,
                logs,
            ),
            (container(json!({"state": {"running": {}}, "lastState": killed})), crash, logs),
            (
                container(json!({"state": killed})),
                "Error: its container app exits with 137 (OOMKilled)",
                "logs p -c app",
            ),
            (json!({"conditions": [unscheduled]}), "Unschedulable: 0/3 nodes.", events),
            (json!({"phase": "Failed", "reason": "Evicted", "message": "low on disk"}), "Evicted: low on disk", events),
        ] {
            let pods = [pod("old", 0, waiting("InvalidImageName", "")), pod("p", 1, status), pod("new", 2, json!({}))];
            let Finding::Cause(found) = of_pods(&pods, Timestamp::UNIX_EPOCH) else { panic!("{cause}") };
            let (message, step) =
                (format!("0 of 1; pod p: {cause}"), format!("run `fleetsync {command} -n shop --cluster a`"));
            assert_eq!(split_command(&said(&found, false)), Some((&*message, &*step)));
            assert!(!said(&found, true).contains(cause.split_once(": ").unwrap().1));
        }
    }

    #[test]
    fn a_pod_has_time_to_start() {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let find =
            |status: &Value, second| of_pods(&[pod("p", 0, status.clone())], Timestamp::from_second(second).unwrap());
        assert_eq!([find(&ready, 60), find(&json!({}), 29)], [Finding::Nothing, Finding::Starting]);
        assert_eq!(find(&json!({}), 30), Finding::Stuck { pod: "p".into(), uid: "u".into() });
        assert!(matches!(find(&json!({"phase": "Running"}), 30), Finding::Cause(cause) if cause.reason == "NotReady"));
    }
}
