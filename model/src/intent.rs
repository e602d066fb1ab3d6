//! The record, kept on the hub, of where copies may exist: any of the resources on any of the clusters.
//!
//! Where each cluster has names of its own, a resource can be on record for one cluster alone. That spares the others a look for it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    api::FederatedStatus,
    identity::{ClusterName, ResourceId},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Intent {
    pub clusters: BTreeSet<ClusterName>,
    pub resources: BTreeSet<ResourceId>,
    /// `None` if any resource may be anywhere.
    division: Option<Box<Division>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Division {
    anywhere: BTreeSet<ResourceId>,
    only_on: BTreeMap<ClusterName, BTreeSet<ResourceId>>,
}

impl Intent {
    pub fn of(status: &FederatedStatus) -> Self {
        let reached = || status.clusters.iter().filter(|entry| entry.reached);
        let (resources, own) =
            (BTreeSet::from_iter(status.inventory.iter().cloned()), reached().filter(|it| !it.only.is_empty()));
        let only_on = BTreeMap::from_iter(own.map(|entry| (entry.name.clone(), entry.only.iter().cloned().collect())));
        let division = (!only_on.is_empty()).then(|| {
            let anywhere = &resources - &only_on.values().flatten().cloned().collect();
            Division { anywhere, only_on }.into()
        });
        Self { clusters: reached().map(|entry| entry.name.clone()).collect(), resources, division }
    }

    pub fn of_one(cluster: &ClusterName, resources: BTreeSet<ResourceId>) -> Self {
        Self { clusters: [cluster.clone()].into(), resources, division: None }
    }

    /// What may be on `cluster`, if that is one of the clusters.
    pub fn resources_on(&self, cluster: &ClusterName) -> Cow<'_, BTreeSet<ResourceId>> {
        match self.division.as_deref() {
            None => Cow::Borrowed(&self.resources),
            Some(Division { anywhere, only_on }) => {
                only_on.get(cluster).map_or(Cow::Borrowed(anywhere), |own| Cow::Owned(anywhere | own))
            }
        }
    }

    pub fn is_within(&self, other: &Self) -> bool {
        let is_covered = |cluster| self.resources_on(cluster).is_subset(&other.resources_on(cluster));
        self.clusters.is_subset(&other.clusters)
            && self.resources.is_subset(&other.resources)
            && (other.division.is_none() || self.clusters.iter().all(is_covered))
    }

    /// Keeps what `other` holds too. While a write's outcome is unknown, only that much is sure to be stored.
    pub fn narrow_to(&mut self, other: &Self) {
        self.clusters.retain(|cluster| other.clusters.contains(cluster));
        if self.division.is_some() || other.division.is_some() {
            let anywhere = self.anywhere() & other.anywhere();
            let only_on = |cluster| &(&*self.resources_on(cluster) & &other.resources_on(cluster)) - &anywhere;
            let only_on = self.clusters.iter().map(|cluster| (cluster.clone(), only_on(cluster))).collect();
            self.division = Some(Division { anywhere, only_on }.into());
        }
        self.resources.retain(|resource| other.resources.contains(resource));
    }

    fn anywhere(&self) -> &BTreeSet<ResourceId> {
        self.division.as_ref().map_or(&self.resources, |division| &division.anywhere)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{api::ClusterStatus, testing::seeded};

    const CLUSTERS: [&str; 3] = ["a", "b", "c"];

    /// For each resource: absent, anywhere, or on one cluster alone.
    fn intent(places: &[usize]) -> Intent {
        let id = |index: usize| ResourceId::new("", "ConfigMap", None, &index.to_string());
        let at = |place| (0..places.len()).filter(move |&index| places[index] == place).map(id);
        let entry = |(index, name): (usize, &str)| ClusterStatus {
            only: Vec::from_iter(at(index + 2)).into(),
            ..ClusterStatus::reached(name.into())
        };
        let (clusters, inventory) =
            (CLUSTERS.into_iter().enumerate().map(entry).collect(), (1..5).flat_map(at).collect());
        Intent::of(&FederatedStatus { clusters, inventory, ..FederatedStatus::default() })
    }

    fn pairs(intent: &Intent) -> BTreeSet<(&'static str, ResourceId)> {
        let on =
            |name: &'static str| intent.resources_on(&name.into()).into_owned().into_iter().map(move |id| (name, id));
        CLUSTERS.into_iter().flat_map(on).collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_behaves_as_the_set_of_its_copies(a in [0..5_usize, 0..5, 0..5], b in [0..5_usize, 0..5, 0..5]) {
            let (mut first, second) = (intent(&a), intent(&b));
            let (of_first, of_second) = (pairs(&first), pairs(&second));
            prop_assert_eq!(of_first.len(), a.iter().map(|place| [0, 3, 1, 1, 1][*place]).sum::<usize>());
            prop_assert_eq!(first.is_within(&second), of_first.is_subset(&of_second));
            first.narrow_to(&second);
            prop_assert_eq!(pairs(&first), &of_first & &of_second);
        }
    }
}
