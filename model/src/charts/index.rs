//! Which charts and renderings the hub keeps for one object, and for which clusters. It is stored data: never change its form.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{api::ChartStatus, fleet::Facts, identity::ClusterName, plan::NeededRendering, render::ChartTraits};

/// For each release on a cluster: its present rendering, and those that a rollback may need.
const RENDERINGS_KEPT: usize = 3;
/// For each chart's name. It covers a rollout's history, so that an old revision finds the content that it had.
const VERSIONS_KEPT: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptChart {
    /// That of its reference, and of the archive on the hub.
    pub id: String,
    #[serde(flatten)]
    pub status: ChartStatus,
    pub traits: ChartTraits,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptRendering {
    pub release: String,
    pub request: String,
    pub chart: String,
    pub rendering: String,
    /// Its CRDs are kept apart, since they are large and most renderings have the same.
    pub definitions: String,
    /// The id of its `SavedOverrides`, if it has delete hooks.
    #[serde(default, rename = "patches", skip_serializing_if = "Option::is_none")]
    pub overrides: Option<String>,
    /// The minor version of Kubernetes that it holds for. `None` is any: making it again would make new secrets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct KeptCluster {
    #[serde(rename = "clusterID")]
    cluster_id: Option<String>,
    /// The latest is last.
    renderings: Vec<KeptRendering>,
    /// By release: the last one that the cluster has been given. A later one may have got no further than the hub.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    given: BTreeMap<String, KeptRendering>,
    /// The releases that it had before it was rebuilt. Their renderings were dropped on purpose.
    #[serde(default, rename = "beforeRebuild", skip_serializing_if = "BTreeSet::is_empty")]
    before_rebuild: BTreeSet<String>,
}

impl KeptCluster {
    fn all(&self) -> impl Iterator<Item = &KeptRendering> {
        self.renderings.iter().chain(self.given.values())
    }

    fn releases(&self) -> impl Iterator<Item = &String> {
        self.all().map(|kept| &kept.release).chain(&self.before_rebuild)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChartIndex {
    /// The latest is last.
    charts: Vec<KeptChart>,
    clusters: BTreeMap<ClusterName, KeptCluster>,
}

/// What is not known agrees with anything.
fn agree(a: Option<&str>, b: Option<&str>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a == b)
}

impl ChartIndex {
    pub fn is_empty(&self) -> bool {
        self.charts.is_empty() && self.clusters.is_empty()
    }

    pub fn chart(&self, id: &str) -> Option<&KeptChart> {
        self.charts.iter().find(|chart| chart.id == id)
    }

    pub fn add_chart(&mut self, chart: KeptChart) {
        self.charts.retain(|other| other.id != chart.id);
        self.charts.push(chart);
    }

    /// A cluster that has been rebuilt has none of its earlier renderings.
    fn cluster(&self, cluster: &Facts) -> Option<&KeptCluster> {
        let is_same = |kept: &&KeptCluster| agree(kept.cluster_id.as_deref(), cluster.cluster_id.as_deref());
        self.clusters.get(&cluster.name).filter(is_same)
    }

    /// Latest first.
    fn renderings(&self, cluster: &Facts) -> impl Iterator<Item = &KeptRendering> + use<'_> {
        self.cluster(cluster).into_iter().flat_map(|kept| kept.renderings.iter().rev())
    }

    fn latest(&self, cluster: &Facts, release: &str) -> Option<&KeptRendering> {
        self.renderings(cluster).find(|kept| kept.release == release)
    }

    pub(super) fn given(&self, cluster: &Facts, release: &str) -> Option<&KeptRendering> {
        self.cluster(cluster)?.given.get(release)
    }

    pub fn find(&self, cluster: &Facts, need: &NeededRendering) -> Option<&KeptRendering> {
        match need {
            NeededRendering::Requested(request) => self.renderings(cluster).find(|kept| {
                kept.request == request.id.to_string()
                    && agree(kept.kubernetes.as_deref(), cluster.minor_version.as_deref())
            }),
            NeededRendering::Last(release) => self.given(cluster, release).or(self.latest(cluster, release)),
        }
    }

    /// Whether Helm need not run for it.
    pub fn is_enough_for(&self, cluster: &Facts, need: &NeededRendering) -> bool {
        matches!(need, NeededRendering::Last(_)) || self.find(cluster, need).is_some()
    }

    /// Whether it has ever heard of `release` on a cluster of this name.
    pub(super) fn knows(&self, cluster: &ClusterName, release: &str) -> bool {
        self.clusters.get(cluster).is_some_and(|kept| kept.releases().any(|known| known == release))
    }

    /// Notes that the cluster is given its latest rendering of `release`. Returns whether that is news.
    pub fn give(&mut self, cluster: &Facts, release: &str) -> bool {
        let news = self.latest(cluster, release).filter(|latest| self.given(cluster, release) != Some(latest)).cloned();
        news.zip(self.clusters.get_mut(&cluster.name))
            .map(|(latest, kept)| kept.given.insert(release.into(), latest))
            .is_some()
    }

    pub fn has_rendering(&self, id: &str) -> bool {
        self.clusters.values().flat_map(KeptCluster::all).any(|kept| kept.rendering == id)
    }

    /// Makes `rendering` the cluster's latest for its release. Returns whether that is news.
    pub fn assign(&mut self, cluster: &Facts, rendering: KeptRendering) -> bool {
        if self.latest(cluster, &rendering.release) == Some(&rendering) {
            return false;
        }
        let is_rebuilt = self.cluster(cluster).is_none();
        let kept = self.clusters.entry(cluster.name.clone()).or_default();
        if is_rebuilt {
            *kept = KeptCluster { before_rebuild: kept.releases().cloned().collect(), ..KeptCluster::default() };
        }
        let (own, others): (Vec<_>, Vec<_>) =
            kept.renderings.drain(..).rev().partition(|kept| kept.release == rendering.release);
        let earlier = own.into_iter().filter(|kept| kept.request != rendering.request).take(RENDERINGS_KEPT - 1);
        kept.renderings = [rendering.clone()].into_iter().chain(earlier).chain(others).collect();
        kept.renderings.reverse();
        kept.cluster_id.clone_from(&cluster.cluster_id);
        true
    }

    /// Drops the releases that are not `in_use` on their clusters, and the charts that nothing can need.
    pub fn trim(&mut self, in_use: impl Fn(&ClusterName, &str) -> bool, has_charts: bool) {
        for (cluster, kept) in &mut self.clusters {
            kept.renderings.retain(|rendering| in_use(cluster, &rendering.release));
            kept.given.retain(|release, _| in_use(cluster, release));
            kept.before_rebuild.retain(|release| in_use(cluster, release));
        }
        self.clusters.retain(|_, kept| kept.releases().next().is_some());
        let needed: BTreeSet<_> = self.clusters.values().flat_map(KeptCluster::all).map(|one| &one.chart).collect();
        let mut versions = BTreeMap::<_, usize>::new();
        self.charts.reverse();
        self.charts.retain(|chart| {
            let newer = versions.entry(chart.status.chart.clone()).or_default();
            *newer += 1;
            needed.contains(&chart.id) || (has_charts && *newer <= VERSIONS_KEPT)
        });
        self.charts.reverse();
    }

    /// The ids of all that it refers to.
    pub fn stored_ids(&self) -> BTreeSet<String> {
        let renderings = self.clusters.values().flat_map(KeptCluster::all);
        let renderings =
            renderings.flat_map(|one| [&one.rendering, &one.definitions].into_iter().chain(&one.overrides));
        self.charts.iter().map(|chart| &chart.id).chain(renderings).cloned().collect()
    }

    pub fn statuses(&self) -> Vec<ChartStatus> {
        self.charts.iter().map(|chart| chart.status.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_keeps_its_latest_renderings_for_as_long_as_it_is_the_same_cluster() {
        let mut index = ChartIndex::default();
        let life = |id: Option<&str>| Facts { name: "a".into(), cluster_id: id.map(Into::into), ..Facts::default() };
        let kept = |release: &str, request: &str| KeptRendering {
            release: release.into(),
            request: request.into(),
            chart: "chart".into(),
            rendering: format!("of-{request}"),
            definitions: "crds".into(),
            overrides: None,
            kubernetes: None,
        };
        let requests =
            |index: &ChartIndex, id| Vec::from_iter(index.renderings(&life(id)).map(|kept| kept.request.clone()));
        index.assign(&life(Some("first")), kept("other", "0"));
        let news =
            ["1", "2", "2", "3", "4", "3"].map(|request| index.assign(&life(Some("first")), kept("web", request)));
        assert_eq!(news, [true, true, false, true, true, true]);
        assert_eq!(requests(&index, Some("first")), ["3", "4", "2", "0"]);
        assert_eq!(requests(&index, Some("rebuilt")), [""; 0]);
        assert_eq!([(); 2].map(|()| index.give(&life(None), "web")), [true, false]);
        ["5", "6", "7"].into_iter().for_each(|request| _ = index.assign(&life(Some("first")), kept("web", request)));
        assert!(index.given(&life(None), "web") == Some(&kept("web", "3")) && index.stored_ids().contains("of-3"));
        index.trim(|_, release| release == "other", true);
        assert_eq!(Vec::from_iter(index.stored_ids()), ["crds", "of-0"]);
    }

    /// With another form, an upgrade would render every chart again.
    #[test]
    fn the_stored_form_stays() {
        let stored = serde_json::json!({
            "charts": [{"id": "c", "chart": "app", "version": "1.0.0", "digest": "sha256:0", "traits": {"looksUp": true, "generatesSecrets": false, "readsApiVersions": false, "hasRemoteSchema": false}}],
            "clusters": {"a": {"clusterID": "x", "renderings": [{"release": "web", "request": "q", "chart": "c", "rendering": "r", "definitions": "d", "patches": "p", "kubernetes": "v1.34"}]}},
        });
        assert_eq!(serde_json::json!(crate::testing::from_json::<ChartIndex>(stored.clone())), stored);
    }
}
