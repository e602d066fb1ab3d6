//! Translates a member's names for the resources of an order back into the hub's.

use std::{collections::BTreeMap, sync::Arc};

use super::Report;
use crate::identity::{ResourceId, ResourceName};

/// The hub's names for what one order calls otherwise. Most orders have none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sources {
    pub(crate) namespaces: BTreeMap<Arc<str>, Arc<str>>,
    /// Resources that have turned out to be cluster-scoped, with the ids that they had before.
    pub(crate) cluster_scoped: BTreeMap<ResourceId, ResourceId>,
}

impl Sources {
    pub fn of(&self, namespace: &str) -> Option<&Arc<str>> {
        self.namespaces.get(namespace)
    }

    /// What the hub calls a resource of the order.
    pub fn id(&self, id: &ResourceId) -> ResourceId {
        renamed(self.cluster_scoped.get(id).unwrap_or(id), |namespace| self.of(namespace).unwrap_or(namespace).clone())
    }

    pub fn report(&self, mut report: Report) -> Report {
        let failed = report.failures.iter_mut().filter_map(|failure| failure.resource.as_mut());
        let differing = report.drifted.iter_mut().chain(&mut report.diffed).map(|difference| &mut difference.resource);
        failed
            .chain(differing)
            .chain(report.jobs.iter_mut().map(|run| &mut run.resource))
            .for_each(|id| *id = self.id(id));
        for ids in [&mut report.gone, &mut report.kept, &mut report.abandoned, &mut report.idle] {
            *ids = ids.iter().map(|id| self.id(id)).collect();
        }
        report
    }
}

/// `id` with another name for the namespace that it is, or is in.
pub(crate) fn renamed(id: &ResourceId, rename: impl FnOnce(&Arc<str>) -> Arc<str>) -> ResourceId {
    let mut name = ResourceName::clone(id);
    if let Some(namespace) = if id.is_namespace() { Some(&mut name.name) } else { name.namespace.as_mut() } {
        *namespace = rename(namespace);
    }
    if name == **id { id.clone() } else { name.into() }
}
