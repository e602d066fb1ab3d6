//! `statusBack`: what to write onto a selected resource, from its copies' statuses.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{StatusBackProblem, job_status, sum};
use crate::{
    api::StatusBack,
    identity::{ClusterName, Digest, ObjectId, ResourceId, is_older},
    kinds,
    observation::CopyStatus,
};

pub const ANNOTATION: &str = "fleetsync.dev/status";
const MAX_ANNOTATION_BYTES: usize = 64 << 10;

/// One for each object, so that two which select the same resource see each other.
pub fn field_manager(owner: &ObjectId) -> String {
    format!("fleetsync-status-{}", Digest::of(&json!(owner.to_string())).short())
}

/// A selected resource, as it stands on the hub. `K` says where its kind is served.
#[derive(Clone, Debug, PartialEq)]
pub struct Source<K> {
    pub kind: K,
    pub content: Digest,
    pub original: Original,
}

/// What a selected resource holds on the hub, besides its manifest.
#[derive(Clone, Debug, PartialEq)]
pub struct Original {
    pub resource_version: String,
    generation: i64,
    annotation: Value,
    status: Value,
    /// The field managers that write its status.
    writers: Vec<String>,
    /// The server refuses an address for a Service of another type, which an override may have made a LoadBalancer.
    refuses_addresses: bool,
}

/// What one cluster says of one resource.
#[derive(Clone, Copy)]
pub enum MemberAnswer<'a> {
    Has(&'a CopyStatus),
    /// Its copy is of an earlier revision of the resource, as a rollout or a pin has it.
    Outdated(&'a CopyStatus),
    /// It is to have a copy, and has none yet.
    Lacks,
    /// It cannot say now.
    Silent,
    /// It is about to say.
    Awaited,
}

impl<'a> MemberAnswer<'a> {
    fn copy(self) -> Option<&'a CopyStatus> {
        if let Self::Has(copy) | Self::Outdated(copy) = self { Some(copy) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// `None` removes it.
    Annotate(Option<String>),
    /// An empty one gives up the fields that we wrote.
    Status(Value),
}

/// The API server leaves out zeros and empty lists, so they make no difference.
fn significant(value: &Value) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let fields: Map<_, _> =
                fields.iter().filter_map(|(key, field)| Some((key.clone(), significant(field)?))).collect();
            (!fields.is_empty()).then_some(fields.into())
        }
        Value::Array(items) => (!items.is_empty()).then(|| items.iter().map(significant).collect()),
        _ => (!value.is_null() && *value != 0).then(|| value.clone()),
    }
}

impl Original {
    pub fn new(live: &Value) -> Self {
        let metadata = &live["metadata"];
        let entries = metadata["managedFields"].as_array().into_iter().flatten();
        let writers =
            entries.filter(|entry| entry["subresource"] == "status" && entry["fieldsV1"]["f:status"].is_object());
        Self {
            resource_version: metadata["resourceVersion"].as_str().unwrap_or_default().into(),
            generation: metadata["generation"].as_i64().unwrap_or(0),
            annotation: metadata["annotations"][ANNOTATION]
                .as_str()
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default(),
            status: live["status"].clone(),
            refuses_addresses: live["kind"] == "Service" && live["spec"]["type"] != "LoadBalancer",
            writers: writers.filter_map(|entry| entry["manager"].as_str()).map(Into::into).collect(),
        }
    }

    pub fn is_older_than(&self, other: &Self) -> bool {
        is_older(&self.resource_version, &other.resource_version)
    }

    /// Why `mode` cannot be followed on so many clusters.
    pub fn problem(
        &self,
        owner: &ObjectId,
        id: &ResourceId,
        mode: StatusBack,
        clusters: usize,
    ) -> Option<(StatusBackProblem, String)> {
        let (other, ours) =
            (self.annotation["owner"].as_str().filter(|other| *other != owner.to_string()), field_manager(owner));
        match (mode, other, self.writers.iter().find(|writer| **writer != ours)) {
            (StatusBack::Annotation, Some(other), _) => Some((
                StatusBackProblem::Conflict,
                format!("{id}: {other} writes its {ANNOTATION}: turn statusBack off in one of them"),
            )),
            (StatusBack::Status, _, Some(rival)) => Some((
                StatusBackProblem::Conflict,
                format!("{id}: {rival} writes its status on the hub, so fleetsync does not: use Annotation"),
            )),
            (StatusBack::Status, ..) if clusters > 1 && !sum::is_built_in(id) => Some((
                StatusBackProblem::NotSummable,
                format!("{id}: the statuses of this kind cannot be added up: use Annotation"),
            )),
            _ => None,
        }
    }

    /// The next write that this resource needs, if any. With `StatusBack::None` it takes back what was written.
    pub fn change(
        &self,
        owner: &ObjectId,
        id: &ResourceId,
        mode: StatusBack,
        answers: &BTreeMap<&ClusterName, MemberAnswer<'_>>,
    ) -> Option<Change> {
        let has_annotation = self.annotation["owner"] == owner.to_string();
        let has_status = self.writers.contains(&field_manager(owner));
        // The server lets nobody undo a Job's start or its outcome.
        let can_take_back = has_status
            && !kinds::is_job(id)
            && (self.collision_count_only() == json!({}) || self.status != self.collision_count_only());
        match mode {
            StatusBack::None | StatusBack::Status if has_annotation => Some(Change::Annotate(None)),
            StatusBack::None | StatusBack::Annotation if can_take_back => {
                Some(Change::Status(self.collision_count_only()))
            }
            StatusBack::None => None,
            _ if self.problem(owner, id, mode, answers.len()).is_some() => None,
            StatusBack::Annotation => {
                let next = self.annotation(owner, answers);
                (next != self.annotation).then(|| Change::Annotate((!next.is_null()).then(|| next.to_string())))
            }
            StatusBack::Status => {
                let next = self.acceptable(id, self.status(id, answers)?)?;
                let is_news =
                    significant(&next) != significant(&self.status) && (has_status || significant(&next).is_some());
                is_news.then_some(Change::Status(next))
            }
        }
    }

    fn annotation(&self, owner: &ObjectId, answers: &BTreeMap<&ClusterName, MemberAnswer<'_>>) -> Value {
        let (mut clusters, mut room, mut omitted) = (Map::new(), MAX_ANNOTATION_BYTES - 1024, 0);
        for (cluster, answer) in answers {
            let status = match answer {
                MemberAnswer::Has(copy) | MemberAnswer::Outdated(copy) => &copy.status,
                MemberAnswer::Silent | MemberAnswer::Awaited => &self.annotation["clusters"][cluster.as_str()],
                MemberAnswer::Lacks => continue,
            };
            match room.checked_sub(cluster.as_str().len() + status.to_string().len() + 4) {
                _ if status.is_null() => {}
                Some(left) => (room, _) = (left, clusters.insert(cluster.to_string(), status.clone())),
                None => omitted += 1,
            }
        }
        // Those that were left out before are not known again until they speak.
        if answers.values().any(|answer| matches!(answer, MemberAnswer::Awaited)) {
            omitted = self.annotation["omitted"].as_i64().unwrap_or(0).max(omitted);
        }
        if clusters.is_empty() && omitted == 0 {
            Value::Null
        } else {
            json!({"owner": owner.to_string(), "clusters": clusters, "omitted": omitted})
        }
    }

    /// The server never lets a workload's `collisionCount` fall.
    fn collision_count_only(&self) -> Value {
        Value::Object(Map::from_iter(
            self.status.get("collisionCount").map(|count| ("collisionCount".into(), count.clone())),
        ))
    }

    /// `status`, changed so that it passes the API server's validation. `None` if nothing more can be written.
    fn acceptable(&self, id: &ResourceId, mut status: Value) -> Option<Value> {
        if kinds::is_job(id) {
            return job_status::after(&self.status, status);
        }
        if &*id.group == "apps" {
            status.as_object_mut()?.remove("collisionCount");
            json_patch::merge(&mut status, &self.collision_count_only());
        }
        if self.refuses_addresses {
            status.as_object_mut()?.remove("loadBalancer");
        }
        Some(status)
    }

    /// `None` while a sum would dip only because an answer is on its way.
    fn status(&self, id: &ResourceId, answers: &BTreeMap<&ClusterName, MemberAnswer<'_>>) -> Option<Value> {
        if answers.values().any(|answer| matches!(answer, MemberAnswer::Awaited)) {
            return None;
        }
        let copies: Vec<_> = answers.values().filter_map(|answer| answer.copy()).collect();
        let nothing = json!({});
        // A Job's outcome is final, so that of an earlier revision must not reach it.
        let counts = |answer: &MemberAnswer<'_>| {
            !kinds::is_job(id) || matches!(answer, MemberAnswer::Has(copy) if copy.is_current)
        };
        let statuses: Vec<_> = answers
            .values()
            .map(|answer| answer.copy().filter(|_| counts(answer)).map_or(&nothing, |copy| &*copy.status))
            .collect();
        let mut status = match statuses[..] {
            [only] if only.is_object() => only.clone(),
            _ => sum::sum(&statuses),
        };
        // The copies count their generations for themselves.
        // A sum can reach the count of one cluster while another has no pod, so each must have settled too.
        let runs_it = |answer: &MemberAnswer<'_>| matches!(answer, MemberAnswer::Has(copy) if copy.is_current && (copy.is_settled || answers.len() == 1));
        let has_caught_up = answers.values().all(runs_it);
        let observed = match self.status["observedGeneration"].as_i64() {
            _ if has_caught_up => json!(self.generation),
            // A rollback takes back a generation that had been reached.
            Some(stored) if answers.values().any(|answer| matches!(answer, MemberAnswer::Outdated(_))) => {
                json!(stored.min(self.generation - 1))
            }
            stored => json!(stored),
        };
        if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
            for generation in conditions.iter_mut().filter_map(|condition| condition.get_mut("observedGeneration")) {
                *generation = if has_caught_up { self.generation } else { observed.as_i64().unwrap_or(0) }.into();
            }
        }
        status.as_object_mut()?.remove("observedGeneration");
        let is_counted = copies
            .iter()
            .map(|copy| &*copy.status)
            .chain([&self.status])
            .any(|one| !one["observedGeneration"].is_null());
        if is_counted && !observed.is_null() && !answers.is_empty() {
            status["observedGeneration"] = observed;
        }
        Some(status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::web;

    fn change(mode: StatusBack, live: Value, answers: &[MemberAnswer<'_>]) -> Option<Change> {
        let names: Vec<ClusterName> = (0..answers.len()).map(|n| n.to_string().as_str().into()).collect();
        let id = ResourceId::new("apps", "Deployment", Some("shop"), "web");
        Original::new(&live).change(&web(), &id, mode, &names.iter().zip(answers.iter().copied()).collect())
    }

    #[test]
    fn the_generation_advances_only_when_every_member_has_caught_up() {
        let copy = |is_current| CopyStatus {
            status: json!({"replicas": 2, "observedGeneration": 9}).into(),
            is_current,
            is_settled: true,
        };
        let (current, behind, unsettled) = (copy(true), copy(false), CopyStatus { is_settled: false, ..copy(true) });
        for (other, expected) in [
            (MemberAnswer::Has(&current), Some((4, 5))),
            (MemberAnswer::Has(&behind), Some((4, 3))),
            (MemberAnswer::Has(&unsettled), Some((4, 3))),
            (MemberAnswer::Outdated(&current), Some((4, 3))),
            (MemberAnswer::Silent, Some((2, 3))),
            (MemberAnswer::Lacks, Some((2, 3))),
            (MemberAnswer::Awaited, None),
        ] {
            let live = json!({"metadata": {"generation": 5}, "status": {"observedGeneration": 3}});
            let expected = expected.map(|(replicas, observed)| {
                Change::Status(json!({"replicas": replicas, "observedGeneration": observed}))
            });
            assert_eq!(change(StatusBack::Status, live, &[MemberAnswer::Has(&current), other]), expected);
        }
    }

    #[test]
    fn a_rollback_takes_the_observed_generation_back() {
        let copy = CopyStatus { status: json!({"observedGeneration": 9}).into(), is_current: true, is_settled: true };
        let live = json!({"metadata": {"generation": 5}, "status": {"observedGeneration": 5}});
        assert_eq!(
            change(StatusBack::Status, live, &[MemberAnswer::Outdated(&copy)]),
            Some(Change::Status(json!({"observedGeneration": 4})))
        );
    }

    #[test]
    fn a_job_does_not_complete_on_the_run_of_an_earlier_revision() {
        let status =
            json!({"startTime": "1", "completionTime": "2", "conditions": [{"type": "Complete", "status": "True"}]});
        let (copy, name) =
            (CopyStatus { status: status.into(), is_current: true, is_settled: true }, ClusterName::from("a"));
        let id = ResourceId::new("batch", "Job", Some("shop"), "once");
        let change =
            |answer| Original::new(&json!({})).change(&web(), &id, StatusBack::Status, &[(&name, answer)].into());
        assert!(change(MemberAnswer::Has(&copy)).is_some() && change(MemberAnswer::Outdated(&copy)).is_none());
    }

    #[test]
    fn the_annotation_of_a_thousand_clusters_is_capped_and_written_once() {
        let copy =
            CopyStatus { status: json!({"message": "x".repeat(1000)}).into(), is_current: true, is_settled: true };
        let answers = [MemberAnswer::Has(&copy); 1000];
        let Some(Change::Annotate(Some(text))) = change(StatusBack::Annotation, json!({}), &answers) else { panic!() };
        let written: Value = serde_json::from_str(&text).unwrap();
        assert!(text.len() <= MAX_ANNOTATION_BYTES);
        assert_eq!(written["omitted"], 1000 - written["clusters"].as_object().unwrap().len());
        for answers in [answers, [MemberAnswer::Awaited; 1000]] {
            assert_eq!(
                change(StatusBack::Annotation, json!({"metadata": {"annotations": {ANNOTATION: text}}}), &answers),
                None
            );
        }
    }
}
