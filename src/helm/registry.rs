//! Pulls a chart from an OCI registry.

use fleetsync_model::render::ChartRef;
use serde_json::Value;
use url::Url;

use super::{
    download::{Answer, Downloader, MAX_ARCHIVE_MEBIBYTES},
    sha256,
};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// The second is from before Helm 3.7.
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];

/// Returns the archive, and the digest of its manifest.
pub fn pull(chart: &ChartRef, downloader: &Downloader) -> Result<(Vec<u8>, String), String> {
    let mut authorization = None;
    let mut get = |path: String, accept, mebibytes| {
        let url = downloader.home.join(&path).map_err(|error| error.to_string())?;
        downloader.check_allowed(&url)?;
        let mut answer = downloader.get(&url, accept, authorization.as_deref(), mebibytes)?;
        if let Answer::Unauthorized(challenge) = &answer {
            authorization = authorize(challenge, downloader)?;
            answer = downloader.get(&url, accept, authorization.as_deref(), mebibytes)?;
        }
        downloader.body(&url, answer)
    };
    // A tag may hold no plus sign.
    let manifest = get(format!("manifests/{}", chart.version.replace('+', "_")), MANIFEST, 1)?;
    let layers = serde_json::from_slice::<Value>(&manifest).ok().and_then(|it| it["layers"].as_array().cloned());
    let layer = layers.iter().flatten().find(|layer| CHART_LAYERS.iter().any(|kind| layer["mediaType"] == *kind));
    let digest =
        layer.and_then(|layer| layer["digest"].as_str()).ok_or("the registry has no Helm chart under that tag")?;
    let archive = get(format!("blobs/{digest}"), "*/*", MAX_ARCHIVE_MEBIBYTES)?;
    if sha256(&archive) != digest {
        return Err("the registry has sent other content than its manifest names".into());
    }
    Ok((archive, sha256(&manifest)))
}

/// The `Authorization` that answers the registry's challenge.
fn authorize(challenge: &str, downloader: &Downloader) -> Result<Option<String>, String> {
    let challenges = http_auth::parse_challenges(challenge).unwrap_or_default();
    let Some(bearer) = challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer")) else {
        return Ok(downloader.login.clone());
    };
    let (realm, others): (Vec<_>, Vec<_>) = bearer.params.iter().partition(|(name, _)| *name == "realm");
    let realm = realm.first().and_then(|(_, realm)| Url::parse(&realm.to_unescaped()).ok());
    let mut realm = realm.ok_or("the registry asks for a token, and does not say where to get one")?;
    let asked = others.iter().filter(|(name, _)| ["service", "scope"].contains(name));
    realm.query_pairs_mut().extend_pairs(asked.map(|(name, value)| (name, value.to_unescaped())));
    if realm.origin() != downloader.home.origin() {
        downloader.check_allowed(&realm)?;
    }
    let answer = downloader.get(&realm, "application/json", downloader.login.as_deref(), 1)?;
    let answer: Value = serde_json::from_slice(&downloader.body(&realm, answer)?).unwrap_or_default();
    let token =
        answer["token"].as_str().or(answer["access_token"].as_str()).ok_or("the registry has given no token")?;
    Ok(Some(format!("Bearer {token}")))
}
