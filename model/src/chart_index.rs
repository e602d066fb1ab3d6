//! Which charts and renderings the hub keeps for one object, and for which clusters. It is stored data: never change its form.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{api::ChartStatus, identity::ClusterName};

/// For each release on a cluster: its present rendering, and those that a rollback may need.
const RENDERINGS_KEPT: usize = 3;
/// For each chart's name. It covers a rollout's history, so that an old revision finds the content that it had.
const VERSIONS_KEPT: usize = 12;

/// What a chart's templates may do, which decides who can share a rendering.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartTraits {
    pub looks_up: bool,
    pub generates_secrets: bool,
    pub reads_api_versions: bool,
    /// Its schema for the values refers to an address or a file, which Helm would read.
    pub has_remote_schema: bool,
}

impl ChartTraits {
    const GENERATORS: [&str; 6] = ["rand", "gen", "uuidv4", "htpasswd", "bcrypt", "encryptAES"];

    /// Adds what the template actions in `text` name. It errs on the side of finding something.
    pub fn scan(&mut self, text: &str) {
        let actions =
            text.split("{{").skip(1).filter(|action| !action.trim_start_matches(['-', ' ']).starts_with("/*"));
        // The last closing counts, since a string may hold one too.
        let actions = actions.map(|rest| rest.rsplit_once("}}").map_or(rest, |(action, _)| action));
        for word in actions.flat_map(|action| action.split(|c: char| !c.is_ascii_alphanumeric() && !"._$".contains(c)))
        {
            let is_generator = |name: &&str| {
                word.strip_prefix(*name).is_some_and(|rest| rest.chars().next().is_none_or(|c| c.is_ascii_uppercase()))
            };
            self.looks_up |= word == "lookup";
            self.generates_secrets |= Self::GENERATORS.iter().any(is_generator);
            self.reads_api_versions |= word.contains("APIVersions") || word.ends_with(".Capabilities");
        }
    }

    pub fn is_shareable(self) -> bool {
        !self.looks_up && !self.generates_secrets
    }
}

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
    /// The id of its `Patches`, if it has delete hooks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patches: Option<String>,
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
}

impl KeptCluster {
    fn all(&self) -> impl Iterator<Item = &KeptRendering> {
        self.renderings.iter().chain(self.given.values())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChartIndex {
    /// The latest is last.
    charts: Vec<KeptChart>,
    clusters: BTreeMap<ClusterName, KeptCluster>,
}

/// A cluster, and its `clusterID`. One that has been rebuilt has none of the renderings of its earlier life.
pub type ClusterLife<'a> = (&'a ClusterName, Option<&'a str>);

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

    fn cluster(&self, (cluster, cluster_id): ClusterLife<'_>) -> Option<&KeptCluster> {
        self.clusters
            .get(cluster)
            .filter(|kept| kept.cluster_id.as_deref().zip(cluster_id).is_none_or(|(was, is)| was == is))
    }

    /// Latest first.
    pub fn renderings(&self, cluster: ClusterLife<'_>) -> impl Iterator<Item = &KeptRendering> {
        self.cluster(cluster).into_iter().flat_map(|kept| kept.renderings.iter().rev())
    }

    pub fn given(&self, cluster: ClusterLife<'_>, release: &str) -> Option<&KeptRendering> {
        self.cluster(cluster)?.given.get(release)
    }

    /// Notes that the cluster is given its latest rendering of `release`. Returns whether that is news.
    pub fn give(&mut self, cluster: ClusterLife<'_>, release: &str) -> bool {
        let latest = self.renderings(cluster).find(|kept| kept.release == release);
        let news = latest.filter(|latest| self.given(cluster, release) != Some(latest)).cloned();
        news.zip(self.clusters.get_mut(cluster.0))
            .map(|(latest, kept)| kept.given.insert(release.into(), latest))
            .is_some()
    }

    pub fn has_rendering(&self, id: &str) -> bool {
        self.clusters.values().flat_map(KeptCluster::all).any(|kept| kept.rendering == id)
    }

    /// Makes `rendering` the cluster's latest for its release. Returns whether that is news.
    pub fn assign(&mut self, cluster: ClusterLife<'_>, rendering: KeptRendering) -> bool {
        if self.renderings(cluster).find(|kept| kept.release == rendering.release) == Some(&rendering) {
            return false;
        }
        let (own, others): (Vec<_>, Vec<_>) =
            self.renderings(cluster).cloned().partition(|kept| kept.release == rendering.release);
        let earlier = own.into_iter().filter(|kept| kept.request != rendering.request).take(RENDERINGS_KEPT - 1);
        let mut renderings: Vec<_> = [rendering.clone()].into_iter().chain(earlier).chain(others).collect();
        renderings.reverse();
        let given = self.cluster(cluster).map(|kept| kept.given.clone()).unwrap_or_default();
        self.clusters
            .insert(cluster.0.clone(), KeptCluster { cluster_id: cluster.1.map(Into::into), renderings, given });
        true
    }

    /// Drops the releases that are not `in_use` on their clusters, and the charts that nothing can need.
    pub fn trim(&mut self, in_use: impl Fn(&ClusterName, &str) -> bool, has_charts: bool) {
        for (cluster, kept) in &mut self.clusters {
            kept.renderings.retain(|rendering| in_use(cluster, &rendering.release));
            kept.given.retain(|release, _| in_use(cluster, release));
        }
        self.clusters.retain(|_, kept| !kept.renderings.is_empty());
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
        let renderings = renderings.flat_map(|one| [&one.rendering, &one.definitions].into_iter().chain(&one.patches));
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
    fn only_what_an_action_calls_counts() {
        for (text, expected) in [
            ("# lookup and randAlphaNum, in words\n{{ .Values.lookup.general }} {{/* lookup */}}", [false; 3]),
            ("{{ range .Values.random }}{{ include \"app.generate\" . }}{{ end }}", [false; 3]),
            ("{{- $old := (lookup \"v1\" \"Secret\" .ns .name) }}", [true, false, false]),
            ("{{ default (randAlphaNum 8) .pw }}", [false, true, false]),
            ("{{ $ca := genCA \"x\" 1 }}", [false, true, false]),
            ("{{ print \"}}\" uuidv4 }}", [false, true, false]),
            ("{{ if $.Capabilities.APIVersions.Has \"a/v1\" }}", [false, false, true]),
            ("{{ .Capabilities.KubeVersion }}", [false; 3]),
        ] {
            let mut traits = ChartTraits::default();
            traits.scan(text);
            assert_eq!([traits.looks_up, traits.generates_secrets, traits.reads_api_versions], expected, "{text}");
        }
    }

    #[test]
    fn a_cluster_keeps_its_latest_renderings_for_as_long_as_it_is_the_same_cluster() {
        let (mut index, name) = (ChartIndex::default(), ClusterName::from("a"));
        let kept = |release: &str, request: &str| KeptRendering {
            release: release.into(),
            request: request.into(),
            chart: "chart".into(),
            rendering: format!("of-{request}"),
            definitions: "crds".into(),
            patches: None,
            kubernetes: None,
        };
        let requests =
            |index: &ChartIndex, id| Vec::from_iter(index.renderings((&name, id)).map(|kept| kept.request.clone()));
        index.assign((&name, Some("first")), kept("other", "0"));
        let news =
            ["1", "2", "2", "3", "4", "3"].map(|request| index.assign((&name, Some("first")), kept("web", request)));
        assert_eq!(news, [true, true, false, true, true, true]);
        assert_eq!(requests(&index, Some("first")), ["3", "4", "2", "0"]);
        assert_eq!(requests(&index, Some("rebuilt")), [""; 0]);
        assert_eq!([(); 2].map(|()| index.give((&name, None), "web")), [true, false]);
        ["5", "6", "7"].into_iter().for_each(|request| _ = index.assign((&name, Some("first")), kept("web", request)));
        assert!(index.given((&name, None), "web") == Some(&kept("web", "3")) && index.stored_ids().contains("of-3"));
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
