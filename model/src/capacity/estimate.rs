//! How many replicas of one workload fit on one member.

use std::{collections::BTreeMap, fmt, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    lenient::Key,
    namespace::{PodClass, Quota, defaults},
    node::{Constraints, Node, Refusal},
    pod::{Place, Pod, PodSize, Usage},
    resources::Resources,
    snapshot::{PodCount, Snapshot},
};
use crate::{
    identity::{Digest, ResourceId},
    interned::Text,
    kinds,
    render::Resource,
};

/// A resource that runs a number of like pods.
#[derive(Clone, Debug)]
pub struct Workload {
    pub id: ResourceId,
    pub replicas: i64,
    template: Arc<PodTemplate>,
}

#[derive(Debug)]
struct PodTemplate {
    size: PodSize,
    constraints: Constraints,
    class: PodClass,
    shape: String,
}

impl Workload {
    /// A DaemonSet has no count that placement could change, and a hook runs only for a moment.
    pub fn of(resource: &Resource) -> Option<Self> {
        let id = &resource.id;
        if !kinds::is_workload(id) || id.kind == "DaemonSet" || resource.hook().is_some() {
            return None;
        }
        let body = resource.body();
        let (spec, count) = (body.pointer(kinds::pod_spec(id)?)?, |field: &str| body["spec"][field].as_i64());
        let sizes = |list: &str| {
            Value::from_iter(spec[list].as_array().into_iter().flatten().map(|it| it["resources"].clone()))
        };
        let fields = ["resources", "nodeName", "nodeSelector", "affinity", "tolerations", "runtimeClassName"];
        let shape = json!([sizes("containers"), sizes("initContainers"), fields.map(|field| &spec[field])]);
        // The member refuses a spec that cannot be read, and says why.
        let template = PodTemplate {
            size: Deserialize::deserialize(spec).unwrap_or_default(),
            constraints: Deserialize::deserialize(spec).unwrap_or_default(),
            class: Deserialize::deserialize(spec).unwrap_or_default(),
            shape: Digest::of(&shape).short(),
        };
        let replicas = count("replicas").or(count("parallelism")).unwrap_or(1).max(0);
        Some(Self { id: id.clone(), replicas, template: template.into() })
    }

    pub fn with_replicas(mut self, replicas: i64) -> Self {
        self.replicas = replicas;
        self
    }

    /// A hash of the fields that decide where its pods fit.
    pub fn shape(&self) -> &str {
        &self.template.shape
    }

    fn namespace(&self) -> &str {
        self.id.namespace.as_deref().unwrap_or_default()
    }

    fn key(&self) -> Key {
        Key::of(&[self.namespace(), &self.id.kind, &self.id.name])
    }
}

/// How many pods fit, and the arithmetic behind it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Estimate {
    requests: Resources,
    nodes: usize,
    refusals: BTreeMap<Refusal, usize>,
    on_nodes: i64,
    /// What runs out first on the node that holds the most.
    scarce: Option<Text>,
    /// The quota that allows the fewest, with its name.
    quota: Option<(i64, String)>,
    own: i32,
    claimed: i64,
}

impl Estimate {
    pub fn fits(&self) -> i64 {
        self.on_nodes.min(self.by_quota().unwrap_or(i64::MAX))
    }

    pub fn by_quota(&self) -> Option<i64> {
        self.quota.as_ref().map(|(allowed, _)| *allowed)
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requests, nodes, refusals, on_nodes, scarce, quota, own, claimed } = self;
        let usable = nodes - refusals.values().sum::<usize>();
        write!(f, "{} pods fit, each with {requests}; {usable} of {nodes} nodes take them", self.fits())?;
        refusals.iter().try_for_each(|(refusal, count)| write!(f, ", {count} {refusal}"))?;
        scarce.iter().try_for_each(|scarce| write!(f, "; those hold {on_nodes} before {scarce} runs out"))?;
        quota.iter().try_for_each(|(allowed, name)| write!(f, "; the quota {name} allows {allowed}"))?;
        if *own > 0 {
            write!(f, "; its own {own} pods count as room")?;
        }
        if *claimed > 0 {
            write!(f, "; {claimed} other pods are on their way")?;
        }
        Ok(())
    }
}

/// A workload's pod as the member would admit it.
struct Admitted<'a> {
    workload: &'a Workload,
    usage: Usage,
    constraints: Constraints,
    existing: PodCount,
}

impl Admitted<'_> {
    fn is_under(&self, quota: &Quota) -> bool {
        quota.covers(self.workload.namespace(), &self.workload.template.class, &self.usage)
    }
}

/// What each node has left, in the order of their keys.
type Free<'a> = Vec<(Key, &'a Node, Resources)>;

impl Snapshot {
    /// The workload's own pods count as room. `claims` are workloads whose pods are still to come.
    pub fn estimate<'a>(&self, workload: &Workload, claims: impl IntoIterator<Item = &'a Workload>) -> Estimate {
        let (pod, own) = (self.admit(workload), self.pods_of(workload));
        let is_outstanding = |claim: &&Workload| claim.id != workload.id && self.count_of(claim).bound < count(claim);
        let claims = Vec::from_iter(claims.into_iter().filter(is_outstanding).map(|claim| self.admit(claim)));

        let mut free = self.free();
        let mut estimate = Estimate { nodes: free.len(), own: pod.existing.bound, ..Estimate::default() };
        estimate.claimed = claims.iter().map(|claim| reserve(&mut free, claim)).sum();
        release(&mut free, &own);
        let mut most = -1;
        for (_, node, free) in &free {
            if let Some(refusal) = node.refuses(&pod.constraints) {
                *estimate.refusals.entry(refusal).or_default() += 1;
            } else if let Some((fits, scarce)) = free.holds(&pod.usage.requests) {
                estimate.on_nodes = estimate.on_nodes.saturating_add(fits);
                if fits > most {
                    (most, estimate.scarce) = (fits, Some(scarce.clone()));
                }
            }
        }
        let quotas = self.quotas.values().filter(|quota| pod.is_under(quota));
        estimate.quota =
            quotas.filter_map(|it| Some((allows(it, &pod, &own, &claims)?, it.metadata.name.clone()))).min();
        Estimate { requests: pod.usage.requests, ..estimate }
    }

    /// How many of the workload's pods exist, and how many of those have been unschedulable since `deadline`.
    pub fn pods_and_overdue(&self, workload: &Workload, deadline: Timestamp) -> (i64, i64) {
        let PodCount { bound, unbound, .. } = self.count_of(workload);
        let is_overdue = |pod: &&Pod| matches!(pod.place, Place::Unschedulable(since) if since < deadline.as_second());
        let waiting = if unbound > 0 { self.pods_of(workload) } else { Vec::new() };
        ((bound + unbound).into(), waiting.into_iter().filter(is_overdue).map(|_| 1).sum())
    }

    fn count_of(&self, workload: &Workload) -> PodCount {
        self.counts.get(&workload.key()).copied().unwrap_or_default()
    }

    fn pods_of(&self, workload: &Workload) -> Vec<&Pod> {
        let key = workload.key();
        if !self.counts.contains_key(&key) {
            return Vec::new();
        }
        self.pods.values().filter(|pod| pod.workload == key).collect()
    }

    fn admit<'a>(&self, workload: &'a Workload) -> Admitted<'a> {
        let PodTemplate { size, constraints, class, .. } = &*workload.template;
        let runtime = self.runtime_classes.get(&Key::of(&["", &class.runtime_class_name])).cloned().unwrap_or_default();
        let usage =
            size.usage(&defaults(self.limit_ranges.values(), workload.namespace()), &runtime.overhead.pod_fixed);
        let mut constraints = constraints.clone();
        constraints.extend(&runtime.scheduling);
        Admitted { workload, usage, constraints, existing: self.count_of(workload) }
    }

    fn free(&self) -> Free<'_> {
        Vec::from_iter(self.nodes.iter().map(|(key, node)| {
            let mut free = node.allocatable.clone();
            self.requested.get(key).inspect(|requested| free.add(requested, -1));
            (*key, node, free)
        }))
    }
}

fn release(free: &mut Free<'_>, pods: &[&Pod]) {
    for pod in pods {
        if let Some(place) = pod.node().and_then(|node| free.binary_search_by_key(&node, |it| it.0).ok()) {
            free[place].2.add(&pod.usage.requests, 1);
        }
    }
}

fn count(workload: &Workload) -> i32 {
    workload.replicas.try_into().unwrap_or(i32::MAX)
}

/// Puts the pods that are not bound yet on the first nodes that hold them, and returns how many found a place.
fn reserve(free: &mut Free<'_>, claim: &Admitted<'_>) -> i64 {
    let (wanted, mut placed) = (i64::from(count(claim.workload) - claim.existing.bound), 0);
    for (_, node, free) in free {
        let fits = free.holds(&claim.usage.requests).map_or(0, |(fits, _)| fits.min(wanted - placed));
        if fits > 0 && node.refuses(&claim.constraints).is_none() {
            free.add(&claim.usage.requests, -fits);
            placed += fits;
        }
        if placed == wanted {
            break;
        }
    }
    placed
}

/// `None` if the quota limits nothing that the pod asks for.
fn allows(quota: &Quota, pod: &Admitted<'_>, own: &[&Pod], claims: &[Admitted<'_>]) -> Option<i64> {
    let (mut released, mut claimed) = (Resources::default(), Resources::default());
    own.iter().for_each(|pod| released.add(&quota.cost(&pod.usage), 1));
    // A quota counts a pod from its creation. No claim takes what the workload's own pods hold.
    for claim in claims.iter().filter(|claim| claim.is_under(quota)) {
        let uncreated = count(claim.workload) - claim.existing.bound - claim.existing.unbound;
        let (cost, left) = (quota.cost(&claim.usage), quota.left(&Resources::default(), &claimed));
        claimed.add(&cost, left.holds(&cost).map_or(0, |(fits, _)| fits.min(uncreated.max(0).into())));
    }
    quota.left(&released, &claimed).holds(&quota.cost(&pod.usage)).map(|(allowed, _)| allowed)
}
