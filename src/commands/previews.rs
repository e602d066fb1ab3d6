//! Runs `diff` and `why` within the operator, for a caller of the gateway.

use std::sync::Arc;

use anyhow::ensure;
use fleetsync_actors::charts::HelmPool;
use fleetsync_model::{
    config::{self, Config},
    gateway::{PreviewSpec, PreviewStatus},
    hub::HubObject,
    tenancy,
};
use futures::future::LocalBoxFuture;

use super::{diff, hub::Hub, inspect::Inspector, pipeline, why};
use crate::{
    files::Documents,
    gateway::{PreviewRequest, Previewer},
    helm::HelmProgram,
};

pub struct Previews {
    config: Config,
    hub: kube::Config,
    /// Not the objects' pool, so that previews delay none of them.
    helm: Arc<HelmPool>,
}

impl Previews {
    pub fn new(config: Config, hub: kube::Config) -> Self {
        let helm =
            HelmProgram::pool(&config::Charts { concurrency: std::num::NonZeroU32::MIN, ..config.charts.clone() });
        Self { config, hub, helm }
    }

    async fn answer(&self, request: PreviewRequest, status: &mut PreviewStatus) -> anyhow::Result<()> {
        let PreviewRequest { spec, scope, members } = request;
        let within = scope.namespace;
        let (PreviewSpec::Diff { namespace, .. } | PreviewSpec::Why { namespace, .. }) = &spec;
        let namespace = within.clone().or(namespace.clone()).unwrap_or("default".into());
        let watched = self.config.hub.watch_namespaces.iter().map(|namespace| namespace.0.clone());
        let is_for_one_namespace = within.is_some();
        let visible = within.map_or_else(|| watched.collect(), |own| vec![own]);
        let hub = Hub::everywhere(self.hub.clone())?.confined(&namespace, visible);
        let inspector = Inspector::new(self.config.clone(), hub.client.clone()).await.map_err(anyhow::Error::msg)?;
        let inspector = inspector.within_operator(members, self.helm.clone());
        match spec {
            PreviewSpec::Diff { manifests, .. } => {
                let mut files = Documents::of(manifests, &namespace)?;
                // A member's spec says which namespaces may read it.
                if is_for_one_namespace && !std::mem::take(&mut files.members).is_empty() {
                    status.warnings.push(
                        "the MemberClusters are passed over: their preview needs the right in all namespaces".into(),
                    );
                }
                for object in &files.objects {
                    ensure!(hub.may_show(&object.id), "{} is outside the namespaces of this preview", object.id);
                }
                // A chart can read all that the operator can on a member, and send a login anywhere, unless it is a tenant's.
                let check = |object: &HubObject| {
                    let has_charts = object.spec.as_ref().is_ok_and(|spec| !spec.charts.is_empty());
                    let is_tenants = tenancy::is_tenants(&self.config.tenancy, &object.id);
                    let is_allowed = !has_charts || is_tenants || scope.may_write;
                    ensure!(
                        is_allowed,
                        "{} has charts, so its preview needs the right to create federatedobjects, or tenancy.enforce",
                        object.id
                    );
                    Ok(())
                };
                diff::compare(&hub, inspector, files, check, status).await
            }
            PreviewSpec::Why { object, cluster, .. } => {
                why::explain(&hub, async || Ok(inspector), (&object, &cluster), status).await
            }
        }
    }
}

impl Previewer for Previews {
    fn preview(&self, request: PreviewRequest) -> LocalBoxFuture<'_, PreviewStatus> {
        Box::pin(async {
            let mut status = PreviewStatus::default();
            let outcome = self.answer(request, &mut status).await;
            pipeline::conclude(status, outcome)
        })
    }
}
