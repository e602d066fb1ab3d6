//! What KubeFed's readers expect to find: the propagation status, its Events, and the recorded versions.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Collection, DELETE_OPTION, ORPHAN, Object,
    api::{ClusterVersion, Condition, Entry, ServiceEntry, Status, Versions},
    copy::{Finding, PropagationError},
};
use crate::{
    api::FederatedStatus,
    failure::{Failure, MemberReason, Reason, name_some},
    fleet::{Contact, Fleet},
    hub::HubObject,
    identity::{ClusterName, Digest, ObjectId},
    order::Report,
    plan::{Aim, Plan},
    status::{Event, Progress},
};

/// For all clusters together. A copy's status that is over its share is left out.
const MAX_STATUS_BYTES: usize = 512 << 10;

/// How every cluster stands, once each that can answer has.
pub struct Outcome<'a> {
    /// The aggregate reason that does not depend on any cluster.
    obstacle: Option<(&'static str, &'a Failure)>,
    clusters: BTreeMap<&'a ClusterName, (Option<PropagationError>, Option<&'a Finding>)>,
    plan: &'a Plan,
}

fn trouble(report: &Report) -> Option<PropagationError> {
    let failure = report.failures.iter().rfind(|failure| !failure.reason.is_about_health())?;
    Some(match failure.reason {
        Reason::WatchFailed => PropagationError::CachedRetrievalFailed,
        Reason::RemovalPending => PropagationError::WaitingForRemoval,
        _ => report
            .dialect
            .get::<Finding>()
            .and_then(|finding| finding.trouble)
            .unwrap_or(PropagationError::RetrievalFailed),
    })
}

impl<'a> Outcome<'a> {
    /// KubeFed has no word for a cluster that has yet to answer, so this is `None` until all have.
    pub fn new(plan: &'a Plan, fleet: &'a Fleet, progress: &BTreeMap<ClusterName, Progress<'a>>) -> Option<Self> {
        let mut clusters = BTreeMap::new();
        let failed = plan.unread.iter().map(|failure| ("ClusterRetrievalFailed", failure));
        if let Some(obstacle) = failed.chain(plan.halt.iter().map(|failure| ("ComputePlacementFailed", failure))).next()
        {
            return Some(Self { obstacle: Some(obstacle), clusters, plan });
        }
        for (name, member) in fleet {
            let standing = match (plan.selected.get(name), &member.contact, progress.get(name)) {
                (None, Contact::Ready, Some(progress)) if plan.aim(name) == Aim::Evacuate => match progress {
                    Progress::Reported(report) if trouble(report).is_none() => continue,
                    Progress::Reported(report) => (trouble(report), None),
                    _ if plan.unbraked => return None,
                    _ => (Some(PropagationError::WaitingForRemoval), None),
                },
                (None, ..) => continue,
                (_, Contact::Lost { reason: MemberReason::ActorParked, .. }, _) => {
                    (Some(PropagationError::ClientRetrievalFailed), None)
                }
                (_, Contact::Lost { .. }, _) => (Some(PropagationError::ClusterNotReady), None),
                (Some(Err(failure)), Contact::Ready, _) if failure.reason == Reason::OverrideFailed => {
                    (Some(PropagationError::ApplyOverridesFailed), None)
                }
                (Some(Err(_)), Contact::Ready, _) => (Some(PropagationError::ComputeResourceFailed), None),
                (_, Contact::Ready, Some(Progress::Reported(report))) => (trouble(report), report.dialect.get()),
                _ => return None,
            };
            clusters.insert(name, standing);
        }
        let unfederated = plan.shortfall.as_ref().filter(|failure| failure.reason == Reason::NamespaceNotFederated);
        Some(Self { obstacle: unfederated.map(|failure| ("NamespaceNotFederated", failure)), clusters, plan })
    }

    fn remote_status(&self, cluster: &ClusterName) -> Option<Value> {
        let status = self.clusters.get(cluster)?.1?.status.as_deref()?;
        (status.to_string().len() <= MAX_STATUS_BYTES / self.clusters.len()).then(|| status.clone())
    }

    /// `None` if the hub says this already.
    pub fn status(&self, object: &Object, generation: i64, now: Timestamp) -> Option<Status> {
        let is_raw = object.kind.collection == Collection::Raw;
        let entry = |(name, (trouble, _)): (&&ClusterName, &(Option<PropagationError>, _))| Entry {
            name: name.to_string(),
            status: trouble.map(|trouble| trouble.to_string()).unwrap_or_default(),
            remote_status: self.remote_status(name).filter(|_| is_raw),
        };
        let clusters: Vec<_> = self.clusters.iter().map(entry).collect();
        let unwell = clusters.iter().any(|entry| !entry.status.is_empty()).then_some("CheckClusters");
        let reason = self.obstacle.map(|(reason, _)| reason).or(unwell).unwrap_or_default();
        let status = if reason.is_empty() { "True" } else { "False" };

        let (stored, now) = (&object.status, Some(format!("{now:.0}")));
        let mut earlier = stored.clusters.clone();
        earlier.sort_by(|a, b| a.name.cmp(&b.name));
        let same = stored.conditions.iter().find(|condition| {
            (&*condition.r#type, &*condition.status, &*condition.reason) == ("Propagation", status, reason)
        });
        let is_new_generation = stored.observed_generation != generation;
        if same.is_some() && earlier == clusters && !is_new_generation {
            return None;
        }
        let untouched = same.filter(|_| earlier == clusters && !is_raw);
        let condition = Condition {
            r#type: "Propagation".into(),
            status: status.into(),
            reason: reason.into(),
            last_transition_time: same.map_or(now.clone(), |same| same.last_transition_time.clone()),
            last_update_time: untouched.map_or(now, |same| same.last_update_time.clone()),
        };
        Some(Status { observed_generation: generation, conditions: vec![condition], clusters })
    }

    /// Those that go with a write of the status. The same one is stored once for each generation.
    pub fn warnings(&self, object: &Object, generation: i64) -> Vec<Event> {
        let obstacle = self.obstacle.filter(|(_, failure)| failure.reason != Reason::NamespaceNotFederated);
        let mut events = Vec::from_iter(obstacle.map(|(reason, failure)| Event::warning(reason, &failure.message)));
        for trouble in [
            PropagationError::ClusterNotReady,
            PropagationError::CachedRetrievalFailed,
            PropagationError::ApplyOverridesFailed,
            PropagationError::ComputeResourceFailed,
        ] {
            let word = trouble.to_string();
            let was_told = |name: &ClusterName| {
                object.status.observed_generation == generation
                    && object.status.clusters.iter().any(|entry| entry.name == name.as_str() && entry.status == word)
            };
            let clusters = self.clusters.iter().filter(|(name, (its, _))| *its == Some(trouble) && !was_told(name));
            let clusters = name_some(clusters.map(|(name, _)| name), 10);
            events.extend(
                (!clusters.is_empty())
                    .then(|| Event::warning(&word, format!("on {clusters}; `fleetsync status` has the cause"))),
            );
        }
        let template = object
            .spec
            .iter()
            .filter(|_| object.status.observed_generation != generation)
            .find_map(|spec| spec.template.as_ref());
        for (field, reason) in [("annotations", "AnnotationsNotSupported"), ("finalizers", "FinalizersNotSupported")] {
            let written = template.map_or(&Value::Null, |template| &template["metadata"][field]);
            if ![Value::Null, json!({}), json!([])].contains(written) {
                events.push(Event::warning(
                    reason,
                    format!("spec.template.metadata.{field} is left out of the copies: set it with an override"),
                ));
            }
        }
        events
    }

    /// `None` if nothing can be said of the spec. `earlier` is what [`Versions::still_valid`] gives.
    pub fn versions(&self, object: &Object, earlier: &BTreeMap<ClusterName, String>) -> Option<Versions> {
        let hashes = object.hashes().filter(|_| self.plan.halt.is_none() && self.plan.unread.is_none())?;
        let version = |name: &ClusterName| {
            let found = self.clusters.get(name)?.1.and_then(|finding| finding.version.as_ref());
            Some(ClusterVersion { cluster_name: name.to_string(), version: found.or(earlier.get(name))?.clone() })
        };
        Some(Versions { cluster_versions: self.plan.selected.keys().filter_map(version).collect(), ..hashes })
    }

    /// For a FederatedServiceStatus, whose schema requires a status for every entry.
    pub fn service_entries(&self, fleet: &Fleet) -> Vec<ServiceEntry> {
        let ready = fleet.iter().filter(|(_, member)| member.contact == Contact::Ready);
        ready
            .map(|(name, _)| ServiceEntry {
                cluster_name: name.to_string(),
                status: self.remote_status(name).or(Some(json!({}))),
            })
            .collect()
    }
}

impl Versions {
    /// What it records, if that is for the object's present spec.
    pub fn still_valid(&self, object: &Object) -> BTreeMap<ClusterName, String> {
        let is_valid = object.hashes().is_some_and(|now| {
            (&now.template_version, &now.overrides_version) == (&self.template_version, &self.overrides_version)
        });
        let entries = self.cluster_versions.iter().filter(|_| is_valid);
        entries.map(|entry| (entry.cluster_name.as_str().into(), entry.version.clone())).collect()
    }
}

/// The names that an object's PropagatedVersion may have: KubeFed's if it fits, and one that no other object can have.
pub fn version_names(id: &ObjectId, object: &Object) -> Vec<String> {
    let target = &object.kind.target;
    let plain = format!("{}-{}", target.kind.to_lowercase(), id.name);
    let stem = plain[..plain.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    let unique = format!("{stem}-{}", Digest::of(&json!([target.group, plain])));
    Some(plain).filter(|plain| plain.len() <= 253).into_iter().chain([unique]).collect()
}

/// The Events for a write of the engine's `next` status. Of the engine's own, only those that KubeFed has no word for.
pub fn events(hub_object: &HubObject, object: &Object, next: &FederatedStatus, mut events: Vec<Event>) -> Vec<Event> {
    events.retain(|event| ["Abandoned", "RemovalHeld"].contains(&event.reason.as_str()));
    let left = name_some(next.clusters.iter().map(|entry| &entry.name), 10);
    if hub_object.is_deleting() && !left.is_empty() {
        let message = format!("waiting until it is gone from {left}; the annotation {ORPHAN}=true ends the wait");
        events.push(Event::normal("WaitForRemovalInCluster", &message));
    }
    if hub_object.is_deleting() && object.delete_options.is_none() && !object.orphans {
        let message = format!("{DELETE_OPTION} is malformed, so the copies are deleted without their dependents");
        events.push(Event::warning("InvalidDeleteOption", &message));
    }
    events
}
