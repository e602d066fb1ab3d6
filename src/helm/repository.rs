//! Finds a chart through the `index.yaml` of an HTTP repository.

use std::collections::BTreeMap;

use fleetsync_model::{failure::name_some, render::ChartRef};
use serde::Deserialize;

use super::download::{Downloader, MAX_ARCHIVE_MEBIBYTES, shown};

const MAX_INDEX_MEBIBYTES: u64 = 64;

#[derive(Deserialize)]
struct Index {
    entries: BTreeMap<String, Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    version: String,
    #[serde(default)]
    urls: Vec<String>,
}

pub fn pull(chart: &ChartRef, downloader: &Downloader) -> Result<Vec<u8>, String> {
    let get = |address: &str, mebibytes| {
        let url = downloader.home.join(address).map_err(|_| "its index gives no valid address for it")?;
        downloader.check_allowed(&url)?;
        let login = downloader.login.as_deref().filter(|_| url.origin() == downloader.home.origin());
        downloader.body(&url, downloader.get(&url, "*/*", login, mebibytes)?)
    };
    let mut options = serde_saphyr::Options::default();
    // The usual limit on nodes is below what the large public repositories have. That on aliases stays.
    options.budget = None;
    let index: Index = serde_saphyr::from_slice_with_options(&get("index.yaml", MAX_INDEX_MEBIBYTES)?, options)
        .map_err(|_| format!("{}index.yaml is no index of charts: check the repository", shown(&downloader.home)))?;
    let versions = index.entries.get(&chart.chart);
    let versions = versions.ok_or_else(|| format!("the repository has only {}", name_some(index.entries.keys(), 8)))?;
    let is_wanted = |entry: &&Entry| entry.version.trim_start_matches('v') == chart.version.trim_start_matches('v');
    let address = versions.iter().filter(is_wanted).find_map(|entry| entry.urls.first()).ok_or_else(|| {
        format!("the repository has only the versions {}", name_some(versions.iter().map(|entry| &entry.version), 8))
    })?;
    if address.starts_with("oci://") {
        return Err(format!("the repository's index points to {address}: give that registry as the repository"));
    }
    get(address, MAX_ARCHIVE_MEBIBYTES)
}
