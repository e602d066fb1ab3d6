//! What to do about a rendering that the hub does not have: how Helm is to make it, or why it must not.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::{Value, json};

use super::{ChartIndex, KeptChart, KeptRendering};
use crate::{
    api::{ClusterStatus, HookPhase, Occasion, ReleaseRun},
    failure::{Failure, Reason},
    fleet::{Facts, minor_version},
    identity::Digest,
    plan::{NeededRendering, Plan},
    render::{ChartTraits, ReleaseRequest, Rendering},
    tenancy::Role,
};

const RESTORE: &str = "restore the hub's Secrets with the label fleetsync.dev/chart-of";

/// What a chart sees as `.Capabilities`.
#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// `None` leaves it to Helm.
    pub version: Option<String>,
    /// Such as `apps/v1` and `apps/v1/Deployment`.
    pub api_versions: BTreeSet<String>,
}

/// What the status says of a release on a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Installation {
    None,
    /// Its hooks have installed it, or another revision was applied there in full, with or without this release.
    EarlierRevision,
    /// The planned revision was, so the release has been rendered.
    ThisRevision,
}

impl Installation {
    pub fn of(entry: &ClusterStatus, plan: &Plan, release: &str) -> Self {
        // A chart has to see the same occasion that its hooks will run for.
        let is_installed = match entry.releases.iter().find(|run| run.name == release) {
            Some(ReleaseRun { occasion: Occasion::Install, phase, .. }) => *phase == HookPhase::Done,
            Some(ReleaseRun { occasion: Occasion::Upgrade | Occasion::Rollback, .. }) => true,
            _ => entry.reached && entry.revision.is_some(),
        };
        match entry.revision.as_deref() {
            _ if !is_installed => Self::None,
            applied @ Some(_) if applied == plan.revision_of(&entry.name) => Self::ThisRevision,
            _ => Self::EarlierRevision,
        }
    }
}

/// How one release is rendered for one cluster.
pub struct Recipe<'a> {
    chart: &'a KeptChart,
    request: &'a ReleaseRequest,
    cluster: &'a Facts,
    pub traits: ChartTraits,
    /// If not, it is an upgrade only if Helm itself has installed the release.
    pub follows_own_install: bool,
}

impl<'a> Recipe<'a> {
    /// It fails if the rendering has been lost, and a new one would have other passwords.
    pub fn new(
        index: &ChartIndex,
        chart: &'a KeptChart,
        request: &'a Arc<ReleaseRequest>,
        cluster: &'a Facts,
        installation: Installation,
    ) -> Result<Self, Failure> {
        let traits = request.traits_with(chart.traits);
        let is_index_lost = installation == Installation::ThisRevision && !index.knows(&cluster.name, &request.name);
        let is_lost = is_index_lost || index.find(cluster, &NeededRendering::Requested(request.clone())).is_some();
        if is_lost && traits.generates_secrets {
            let problem = format!(
                "its rendering is gone, and a new one would have new secrets: {RESTORE}, or change any entry of its values"
            );
            return Err(request.failure(Reason::RevisionUnavailable, problem));
        }
        let was_given = installation != Installation::None && index.given(cluster, &request.name).is_some();
        Ok(Self { chart, request, cluster, traits, follows_own_install: was_given || is_index_lost })
    }

    /// Whether the values are checked against the chart's schema. A tenant must not make Helm read an address.
    pub fn validates(&self, role: Role) -> bool {
        role == Role::Administrator || !self.traits.has_remote_schema
    }

    /// Clusters with the same id share a rendering.
    pub fn id(&self, Capabilities { version, api_versions }: &Capabilities, is_upgrade: bool) -> String {
        let only_for = (!self.traits.is_shareable()).then_some((&self.cluster.name, &self.cluster.cluster_id));
        let (request, chart) = (self.request.id.to_string(), &self.chart.status.digest);
        Digest::of(&json!([request, chart, version, api_versions, is_upgrade, only_for])).to_string()
    }

    /// The index's entry for the result, which is stored under the ids `rendering` and `definitions`.
    pub fn kept_as(&self, rendering: String, definitions: String, capabilities: &Capabilities) -> KeptRendering {
        let version = capabilities.version.as_deref().filter(|_| !self.traits.generates_secrets);
        KeptRendering {
            release: self.request.name.clone(),
            request: self.request.id.to_string(),
            chart: self.chart.id.clone(),
            rendering,
            definitions,
            overrides: None,
            kubernetes: version.map(|version| minor_version(version).into()),
        }
    }
}

pub fn delete_hooks_are_lost(release: &str) -> Failure {
    let message =
        format!("release {release}: its delete hooks are not known: {RESTORE}, or set spec.deletion.skipHooks");
    Failure::new(Reason::RevisionUnavailable, message)
}

/// For a release with hooks that leaves a cluster, and whose last rendering cannot be read.
/// It goes without delete hooks only if the index shows that none is due.
pub fn without_last_rendering(index: &ChartIndex, cluster: &Facts, release: &str) -> Result<Rendering, Failure> {
    let kept = index.find(cluster, &NeededRendering::Last(release.into()));
    if !index.knows(&cluster.name, release) || kept.is_some_and(|kept| kept.overrides.is_some()) {
        return Err(delete_hooks_are_lost(release));
    }
    Ok(Rendering { id: Digest::of(&Value::Null), resources: Vec::new(), saved_overrides: Arc::default() })
}
