//! Fetches charts, and renders them with the real Helm program.

mod archive;
mod download;
mod limits;
mod lookup;
mod registry;
mod repository;
mod template;

use std::sync::Arc;

use async_trait::async_trait;
use fleetsync_actors::charts::{Fetched, Helm, HelmPool, HelmRun, Output};
use fleetsync_model::{config, render::ChartRef, tenancy::Role, value_source::ValueSource};
use sha2::{Digest, Sha256};

use download::{AllowList, Downloader};

pub struct HelmProgram {
    settings: config::Charts,
    /// `None` if it is not known what tenants may use.
    for_tenants: Option<AllowList>,
}

impl HelmProgram {
    pub fn pool(settings: &config::Charts) -> Arc<HelmPool> {
        let for_tenants = Some(AllowList::new(&settings.tenant_repositories));
        HelmPool::new(Self { settings: settings.clone(), for_tenants }, settings)
    }

    /// A command has the operator's `[charts]` only if it is given them.
    pub fn pool_for_command(settings: &config::Charts) -> Arc<HelmPool> {
        let listed = Some(&settings.tenant_repositories).filter(|listed| !listed.is_empty());
        let for_tenants = listed.map(|listed| AllowList::new(listed));
        HelmPool::new(Self { settings: settings.clone(), for_tenants }, settings)
    }

    fn allow_list(&self, role: Role) -> Option<&AllowList> {
        self.for_tenants.as_ref().filter(|_| role != Role::Administrator)
    }
}

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

fn download(chart: &ChartRef, downloader: &Downloader) -> Result<Fetched, String> {
    let (archive, manifest_digest) = match chart.repository.starts_with("oci://") {
        true => registry::pull(chart, downloader).map(|(archive, digest)| (archive, Some(digest)))?,
        false => (repository::pull(chart, downloader)?, None),
    };
    let archive_digest = sha256(&archive);
    let digest = manifest_digest.unwrap_or_else(|| archive_digest.clone());
    if let Some(pinned) = chart.digest.as_ref().filter(|pinned| ![&digest, &archive_digest].contains(pinned)) {
        return Err(format!(
            "its digest is {digest}, and not {pinned}: find out why it has changed, or correct digest"
        ));
    }
    Ok(Fetched { traits: archive::traits(&archive)?, archive, digest })
}

#[async_trait(?Send)]
impl Helm for HelmProgram {
    fn check_allowed(&self, chart: &ChartRef, role: Role) -> Result<(), String> {
        self.allow_list(role).map_or(Ok(()), |list| list.check(&download::home_of(chart)?))
    }

    async fn fetch(&self, chart: &ChartRef, login: Option<Arc<ValueSource>>, role: Role) -> Result<Fetched, String> {
        let (chart, allowed, timeout) = (chart.clone(), self.allow_list(role).cloned(), self.settings.timeout.0);
        let fetch = move || download(&chart, &Downloader::new(&chart, login.as_deref(), allowed, timeout)?);
        tokio::task::spawn_blocking(fetch).await.map_err(|error| error.to_string())?
    }

    async fn template(&self, run: HelmRun<'_>) -> Result<Output, String> {
        template::run(&self.settings, run).await
    }
}
