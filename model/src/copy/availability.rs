//! Whether a copy does its job, judged from its status on the member.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{
    failure::{Failure, Reason},
    identity::ResourceId,
    kinds, managed_fields,
};

type Judgement = Result<(), (Reason, String)>;

pub fn judge(id: &ResourceId, live: &Value) -> Result<(), Failure> {
    let copy = Live(live);
    match id.group_kind() {
        ("apps", "Deployment") => copy.deployment(),
        ("apps", "StatefulSet") => copy.stateful_set(),
        ("apps", "DaemonSet") => copy.daemon_set(),
        ("apps", "ReplicaSet") | ("", "ReplicationController") => copy.replica_set(),
        ("batch", "Job") => copy.job(),
        ("", "Pod") => copy.pod(),
        ("", "Service") => copy.service(),
        ("", "PersistentVolumeClaim") => copy.claim(),
        ("", "PersistentVolume") => copy.unhealthy_in_phase("Failed", "its volume could not be reclaimed"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => copy.definition(),
        ("apiregistration.k8s.io", "APIService") => copy.must_be("Available", "its service has not been checked yet"),
        ("autoscaling", "HorizontalPodAutoscaler") => copy.must_not_be("AbleToScale", "False"),
        _ => copy.by_convention(),
    }
    .map_err(|(reason, message)| Failure::of(id, reason, message))
}

/// Whether a workload has finished its update, for better or worse.
pub fn is_settled(id: &ResourceId, live: &Value) -> bool {
    !kinds::is_workload(id) || judge(id, live).err().is_none_or(|failure| failure.reason == Reason::Unhealthy)
}

pub fn is_idle(id: &ResourceId, live: &Value) -> bool {
    match id.group_kind() {
        ("apps", "DaemonSet") => Live(live).count("desiredNumberScheduled") == 0,
        ("batch", "Job") => live["spec"]["suspend"] == true,
        _ => kinds::is_workload(id) && Live(live).replicas() == 0,
    }
}

/// A status that the CRD gives by default has no writer, and does not count.
pub fn without_status_since(id: &ResourceId, live: &Value) -> Option<u32> {
    if kinds::is_built_in(&id.group) || managed_fields::entries(live).any(|entry| entry["subresource"] == "status") {
        return None;
    }
    live["metadata"]["creationTimestamp"].as_str()?.parse::<Timestamp>().ok()?.as_second().try_into().ok()
}

/// What is left of `limit` for a resource that the member `created` in that second. Its clock may be ahead of ours.
pub fn first_status_wait(created: u32, limit: Duration, now: Timestamp) -> Duration {
    let age = now.as_millisecond() - (i64::from(created) + 1) * 1000;
    limit.saturating_sub(Duration::from_millis(age.try_into().unwrap_or(0)))
}

fn require(met: bool, otherwise: impl FnOnce() -> String) -> Judgement {
    if met { Ok(()) } else { Err((Reason::NotAvailable, otherwise())) }
}

fn describe(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().filter(|text| !text.is_empty());
    let headline = format!("{} is {}", text("type").unwrap_or_default(), text("status").unwrap_or("Unknown"));
    [Some(headline.as_str()), text("reason"), text("message")].into_iter().flatten().collect::<Vec<_>>().join(": ")
}

struct Live<'a>(&'a Value);

impl Live<'_> {
    fn count(&self, field: &str) -> i64 {
        self.0["status"][field].as_i64().unwrap_or(0)
    }

    fn replicas(&self) -> i64 {
        self.0["spec"]["replicas"].as_i64().unwrap_or(1)
    }

    fn condition(&self, name: &str) -> Option<&Value> {
        self.0["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == name)
    }

    fn is(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition["status"] == "True")
    }

    fn unhealthy_if(&self, name: &str, status: &str) -> Judgement {
        match self.condition(name) {
            Some(condition) if condition["status"] == status => Err((Reason::Unhealthy, describe(condition))),
            _ => Ok(()),
        }
    }

    fn unhealthy_in_phase(&self, phase: &str, message: &str) -> Judgement {
        if self.0["status"]["phase"] == phase { Err((Reason::Unhealthy, message.into())) } else { Ok(()) }
    }

    fn must_be(&self, name: &str, if_absent: &str) -> Judgement {
        require(self.is(name), || self.condition(name).map_or(if_absent.into(), describe))
    }

    fn must_not_be(&self, name: &str, status: &str) -> Judgement {
        self.unhealthy_if(name, status).map_err(|(_, message)| (Reason::NotAvailable, message))
    }

    /// For those that need not say which generation they speak of. Argo Rollouts gives it as text.
    fn current_if_given(&self, holder: &Value) -> Judgement {
        let given = &holder["observedGeneration"];
        given.as_i64().or_else(|| given.as_str()?.parse().ok()).map_or(Ok(()), |observed| self.current(observed))
    }

    fn all_replicas_available(&self) -> Judgement {
        self.enough("availableReplicas", self.replicas(), "replicas are available")?;
        let extra = self.count("replicas").saturating_sub(self.replicas());
        require(extra <= 0, || format!("{extra} replicas are still to be scaled down"))
    }

    fn replica_set(&self) -> Judgement {
        self.observed()?;
        self.must_not_be("ReplicaFailure", "True")?;
        self.all_replicas_available()
    }

    fn current(&self, observed: i64) -> Judgement {
        let generation = self.0["metadata"]["generation"].as_i64().unwrap_or(0);
        require(observed >= generation, || "its controller has not seen the latest change yet".into())
    }

    fn observed(&self) -> Judgement {
        self.current(self.count("observedGeneration"))
    }

    fn enough(&self, field: &str, wanted: i64, what: &str) -> Judgement {
        require(self.count(field) >= wanted, || format!("{} of {wanted} {what}", self.count(field)))
    }

    fn deployment(&self) -> Judgement {
        self.observed()?;
        self.unhealthy_if("Progressing", "False")?;
        self.enough("updatedReplicas", self.replicas(), "replicas are updated")?;
        // While old pods run, they may be the available ones.
        let old = self.count("replicas").saturating_sub(self.count("updatedReplicas"));
        require(old <= 0, || format!("{old} old replicas are still running"))?;
        self.all_replicas_available()?;
        self.must_not_be("Available", "False")
    }

    fn updates_by_itself(&self) -> bool {
        self.0["spec"]["updateStrategy"]["type"] != "OnDelete"
    }

    fn stateful_set(&self) -> Judgement {
        self.observed()?;
        if self.updates_by_itself() {
            let partition = self.0["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            self.enough("updatedReplicas", self.replicas().saturating_sub(partition), "replicas are updated")?;
            let status = &self.0["status"];
            require(partition > 0 || status["currentRevision"] == status["updateRevision"], || {
                "its update has not finished".into()
            })?;
        }
        self.all_replicas_available()
    }

    fn daemon_set(&self) -> Judgement {
        self.observed()?;
        let nodes = self.count("desiredNumberScheduled");
        if self.updates_by_itself() {
            self.enough("updatedNumberScheduled", nodes, "pods are updated")?;
        }
        self.enough("numberAvailable", nodes, "pods are available")
    }

    fn job(&self) -> Judgement {
        self.unhealthy_if("Failed", "True")?;
        self.unhealthy_if("FailureTarget", "True")?;
        let suspended = self.0["spec"]["suspend"] == true;
        require(self.is("Complete") || suspended, || "it has not completed yet".into())
    }

    fn pod(&self) -> Judgement {
        let status = &self.0["status"];
        self.unhealthy_in_phase("Failed", "it has failed")?;
        self.current_if_given(status)?;
        let mut containers =
            ["initContainerStatuses", "containerStatuses"].iter().filter_map(|list| status[list].as_array()).flatten();
        if let Some(crashing) =
            containers.find(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff")
        {
            return Err((Reason::Unhealthy, format!("its container {} keeps crashing", crashing["name"])));
        }
        require(status["phase"] == "Succeeded" || self.is("Ready"), || "it is not ready".into())
    }

    fn service(&self) -> Judgement {
        let has_address = !self.0["status"]["loadBalancer"]["ingress"][0].is_null();
        require(self.0["spec"]["type"] != "LoadBalancer" || has_address, || {
            "its load balancer has no address yet".into()
        })
    }

    fn claim(&self) -> Judgement {
        self.unhealthy_in_phase("Lost", "it has lost its volume")?;
        require(self.0["status"]["phase"] == "Bound", || "it is not bound yet".into())
    }

    fn definition(&self) -> Judgement {
        self.unhealthy_if("NamesAccepted", "False")?;
        require(self.is("Established"), || "it is not established yet".into())
    }

    /// A resource that reports neither a generation nor readiness is available once it exists.
    fn by_convention(&self) -> Judgement {
        // The Gateway API's word is Programmed.
        let ready = ["Ready", "Available", "Programmed"].iter().find_map(|name| self.condition(name));
        [Some(&self.0["status"]), ready].into_iter().flatten().try_for_each(|holder| self.current_if_given(holder))?;
        self.unhealthy_if("Stalled", "True")?;
        self.must_not_be("Reconciling", "True")?;
        ready.map_or(Ok(()), |ready| require(ready["status"] == "True", || describe(ready)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wait_for_a_first_status_is_bounded_whatever_the_members_clock_says() {
        let (limit, now) = (Duration::from_secs(10), Timestamp::from_second(1000).unwrap());
        for (created, seconds_left) in [(999, 10), (995, 6), (900, 0), (5000, 10)] {
            assert_eq!(first_status_wait(created, limit, now), Duration::from_secs(seconds_left));
        }
    }

    #[test]
    fn each_kind_is_judged_by_its_own_rule() {
        let (ok, waiting, failed) = (None, Some(Reason::NotAvailable), Some(Reason::Unhealthy));
        let two = || json!({"replicas": 2});
        let none = || json!({});
        let counts = |seen, all, updated, available| json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
        let daemons = |updated, available| json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": updated, "numberAvailable": available});
        let condition =
            |name, status| json!({"observedGeneration": 2, "conditions": [{"type": name, "status": status}]});
        let crd = "apiextensions.k8s.io/CustomResourceDefinition";
        for (kind, spec, status, expected) in [
            ("apps/Deployment", two(), counts(2, 2, 2, 2), ok),
            ("apps/Deployment", two(), none(), waiting),
            ("apps/Deployment", two(), counts(1, 2, 2, 2), waiting),
            ("apps/Deployment", two(), counts(2, 3, 1, 2), waiting),
            ("apps/Deployment", two(), counts(2, 4, 2, 2), waiting),
            ("apps/Deployment", two(), counts(2, 2, 2, 1), waiting),
            ("apps/Deployment", two(), condition("Progressing", "False"), failed),
            ("apps/Deployment", json!({"replicas": 0}), counts(2, 0, 0, 0), ok),
            ("apps/Deployment", two(), counts(2, 3, 3, 3), waiting),
            ("apps/StatefulSet", two(), counts(2, 3, 3, 3), waiting),
            (
                "apps/StatefulSet",
                two(),
                json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2, "currentRevision": "a", "updateRevision": "b"}),
                waiting,
            ),
            ("apps/ReplicaSet", json!({"replicas": 0}), condition("ReplicaFailure", "True"), waiting),
            ("batch/Job", none(), condition("FailureTarget", "True"), failed),
            (
                "/Pod",
                none(),
                json!({"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}),
                failed,
            ),
            (
                "/Pod",
                none(),
                json!({"observedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]}),
                waiting,
            ),
            ("/PersistentVolume", none(), json!({"phase": "Failed"}), failed),
            ("apiregistration.k8s.io/APIService", none(), none(), waiting),
            ("apiregistration.k8s.io/APIService", none(), condition("Available", "False"), waiting),
            ("apiregistration.k8s.io/APIService", none(), condition("Available", "True"), ok),
            ("autoscaling/HorizontalPodAutoscaler", none(), condition("AbleToScale", "False"), waiting),
            ("autoscaling/HorizontalPodAutoscaler", none(), condition("ScalingActive", "False"), ok),
            ("example.com/Widget", none(), condition("Reconciling", "True"), waiting),
            ("example.com/Widget", none(), condition("Reconciling", "False"), ok),
            ("example.com/Widget", none(), condition("Available", "False"), waiting),
            ("example.com/Widget", none(), condition("Programmed", "Unknown"), waiting),
            ("example.com/Widget", none(), json!({"observedGeneration": "1"}), waiting),
            ("apps/StatefulSet", two(), counts(2, 2, 2, 2), ok),
            ("apps/StatefulSet", two(), counts(2, 2, 1, 2), waiting),
            (
                "apps/StatefulSet",
                json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}}),
                counts(2, 2, 1, 2),
                ok,
            ),
            (
                "apps/StatefulSet",
                json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}}),
                counts(2, 2, 0, 2),
                ok,
            ),
            ("apps/DaemonSet", none(), daemons(2, 2), ok),
            ("apps/DaemonSet", none(), daemons(1, 2), waiting),
            ("apps/DaemonSet", none(), daemons(2, 1), waiting),
            ("apps/DaemonSet", none(), none(), waiting),
            ("apps/ReplicaSet", two(), counts(2, 2, 0, 2), ok),
            ("apps/ReplicaSet", two(), counts(2, 2, 0, 1), waiting),
            ("batch/Job", none(), none(), waiting),
            ("batch/Job", none(), condition("Complete", "True"), ok),
            ("batch/Job", none(), condition("Failed", "True"), failed),
            ("batch/Job", json!({"suspend": true}), none(), ok),
            ("batch/CronJob", none(), none(), ok),
            ("/Pod", none(), condition("Ready", "True"), ok),
            ("/Pod", none(), json!({"phase": "Pending"}), waiting),
            ("/Pod", none(), json!({"phase": "Failed"}), failed),
            ("/Service", none(), none(), ok),
            ("/Service", json!({"type": "LoadBalancer"}), none(), waiting),
            (
                "/Service",
                json!({"type": "LoadBalancer"}),
                json!({"loadBalancer": {"ingress": [{"hostname": "x"}]}}),
                ok,
            ),
            ("/PersistentVolumeClaim", none(), json!({"phase": "Bound"}), ok),
            ("/PersistentVolumeClaim", none(), json!({"phase": "Pending"}), waiting),
            ("/PersistentVolumeClaim", none(), json!({"phase": "Lost"}), failed),
            (crd, none(), none(), waiting),
            (crd, none(), condition("Established", "True"), ok),
            (crd, none(), condition("NamesAccepted", "False"), failed),
            ("example.com/Widget", none(), Value::Null, ok),
            ("example.com/Widget", none(), json!("not a map"), ok),
            ("example.com/Widget", none(), json!({"observedGeneration": 1}), waiting),
            ("example.com/Widget", none(), condition("Ready", "True"), ok),
            ("example.com/Widget", none(), condition("Ready", "Unknown"), waiting),
            ("example.com/Widget", none(), condition("Stalled", "True"), failed),
            (
                "example.com/Widget",
                none(),
                json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
                waiting,
            ),
        ] {
            let (group, name) = kind.split_once('/').unwrap();
            let live = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            let judged = judge(&ResourceId::new(group, name, None, "a"), &live);
            assert_eq!(judged.err().map(|failure| failure.reason), expected, "{kind} {live}");
        }
    }
}
