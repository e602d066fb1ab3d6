//! One member's nodes, pods and quotas, as its watches last showed them.

use std::collections::BTreeMap;

use super::{
    lenient::Key,
    namespace::{LimitRange, Quota, RuntimeClass},
    node::{Node, NodeResource},
    pod::{Place, Pod, PodResource},
    resources::Resources,
};
use crate::{api::MemberCapacity, collections::HashMap};

/// A kind that has a say in what fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Nodes,
    Pods,
    Quotas,
    LimitRanges,
    RuntimeClasses,
}

impl Source {
    pub const ALL: [Self; 5] = [Self::Nodes, Self::Pods, Self::Quotas, Self::LimitRanges, Self::RuntimeClasses];

    /// Each is at version `v1`.
    pub fn group_and_plural(self) -> (&'static str, &'static str) {
        match self {
            Self::Nodes => ("", "nodes"),
            Self::Pods => ("", "pods"),
            Self::Quotas => ("", "resourcequotas"),
            Self::LimitRanges => ("", "limitranges"),
            Self::RuntimeClasses => ("node.k8s.io", "runtimeclasses"),
        }
    }

    pub fn decode(self, json: &str) -> serde_json::Result<Item> {
        Ok(Item(match self {
            Self::Nodes => Kind::Node(Box::new(serde_json::from_str::<NodeResource>(json)?.into())),
            Self::Pods => serde_json::from_str(json).map(|pod: PodResource| Kind::Pod(pod.key(), pod.reduce()))?,
            Self::Quotas => Kind::Quota(serde_json::from_str(json)?),
            Self::LimitRanges => Kind::LimitRange(serde_json::from_str(json)?),
            Self::RuntimeClasses => Kind::RuntimeClass(serde_json::from_str(json)?),
        }))
    }
}

/// What is kept of one resource.
pub struct Item(Kind);

enum Kind {
    Node(Box<Node>),
    Pod(Key, Option<Pod>),
    Quota(Box<Quota>),
    LimitRange(Box<LimitRange>),
    RuntimeClass(Box<RuntimeClass>),
}

/// The pods of one workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PodCount {
    pub bound: i32,
    pub unbound: i32,
    pub terminating: i32,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(super) nodes: BTreeMap<Key, Node>,
    pub(super) pods: HashMap<Key, Pod>,
    /// By node.
    pub(super) requested: HashMap<Key, Resources>,
    /// By workload.
    pub(super) counts: HashMap<Key, PodCount>,
    pub(super) quotas: BTreeMap<Key, Quota>,
    pub(super) limit_ranges: BTreeMap<Key, LimitRange>,
    pub(super) runtime_classes: BTreeMap<Key, RuntimeClass>,
}

fn set<T>(map: &mut BTreeMap<Key, T>, key: Key, value: T, exists: bool) {
    if exists {
        map.insert(key, value)
    } else {
        map.remove(&key)
    };
}

impl Snapshot {
    pub fn listed(&mut self, source: Source, items: Vec<Item>) {
        match source {
            Source::Nodes => self.nodes.clear(),
            Source::Pods => (self.pods, self.requested, self.counts) = Default::default(),
            Source::Quotas => self.quotas.clear(),
            Source::LimitRanges => self.limit_ranges.clear(),
            Source::RuntimeClasses => self.runtime_classes.clear(),
        }
        items.into_iter().for_each(|item| self.applied(item));
    }

    pub fn applied(&mut self, item: Item) {
        self.set(item, true);
    }

    pub fn deleted(&mut self, item: Item) {
        self.set(item, false);
    }

    fn set(&mut self, Item(item): Item, exists: bool) {
        match item {
            Kind::Node(node) => set(&mut self.nodes, Key::of(&[&node.name]), *node, exists),
            Kind::Quota(quota) => set(&mut self.quotas, quota.metadata.key(), *quota, exists),
            Kind::LimitRange(range) => set(&mut self.limit_ranges, range.metadata.key(), *range, exists),
            Kind::RuntimeClass(class) => set(&mut self.runtime_classes, class.metadata.key(), *class, exists),
            Kind::Pod(key, pod) => {
                self.pods.remove(&key).inspect(|before| self.count(before, -1));
                if let Some(pod) = pod.filter(|_| exists) {
                    self.count(&pod, 1);
                    self.pods.insert(key, pod);
                }
            }
        }
    }

    fn count(&mut self, pod: &Pod, change: i32) {
        let count = self.counts.entry(pod.workload).or_default();
        *match pod.place {
            Place::Bound(_) => &mut count.bound,
            Place::Terminating(_) => &mut count.terminating,
            Place::Unscheduled | Place::Unschedulable(_) => &mut count.unbound,
        } += change;
        if *count == PodCount::default() {
            self.counts.remove(&pod.workload);
        }
        let Some(node) = pod.node() else { return };
        let requested = self.requested.entry(node).or_default();
        requested.add(&pod.usage.requests, change.into());
        if requested.iter().all(|(_, amount)| amount == 0) {
            self.requested.remove(&node);
        }
    }

    /// For the member's status.
    pub fn summary(&self) -> MemberCapacity {
        let (mut allocatable, mut requested) = (Resources::default(), Resources::default());
        for (key, node) in &self.nodes {
            allocatable.add(&node.allocatable, 1);
            self.requested.get(key).inspect(|on_node| requested.add(on_node, 1));
        }
        MemberCapacity {
            nodes: self.nodes.len().try_into().unwrap_or(i32::MAX),
            allocatable: allocatable.to_quantities(),
            requested: requested.to_quantities(),
        }
    }
}
