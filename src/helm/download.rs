//! Downloads from a chart's repository. It follows redirects itself, so that each address can be checked.

use std::time::{Duration, Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_model::{config::RepositoryPrefix, render::ChartRef, value_source::ValueSource};
use ureq::{
    Agent,
    tls::{Certificate, PemItem, RootCerts, parse_pem},
};
use url::{Position, Url};

const MAX_REDIRECTS: usize = 10;
pub const MAX_ARCHIVE_MEBIBYTES: u64 = 16;

/// The address under which all of a chart's own files are. It ends in a slash.
pub fn home_of(chart: &ChartRef) -> Result<Url, String> {
    let is_registry = chart.repository.starts_with("oci://");
    let address = if is_registry { format!("{}/{}", chart.repository, chart.chart) } else { chart.repository.clone() };
    folder(&address, if chart.plain_http { "http" } else { "https" })
}

/// `scheme` is the one that a registry is reached with.
fn folder(address: &str, scheme: &str) -> Result<Url, String> {
    let address = format!("{}/", address.trim_end_matches('/'));
    let in_registry = address.strip_prefix("oci://").and_then(|rest| rest.split_once('/'));
    let address = match in_registry {
        // Docker Hub's name is not that of its registry.
        Some(("docker.io", path)) => format!("{scheme}://registry-1.docker.io/v2/{path}"),
        Some((host, path)) => format!("{scheme}://{host}/v2/{path}"),
        None => address,
    };
    Url::parse(&address).map_err(|error| format!("its repository is no valid address: {error}"))
}

/// Without the query, which may hold a signature.
pub fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

/// `charts.tenant_repositories`.
#[derive(Clone)]
pub struct AllowList(Vec<Url>);

impl AllowList {
    pub fn new(prefixes: &[RepositoryPrefix]) -> Self {
        let schemes = |prefix: &RepositoryPrefix| ["https", "http"].map(|scheme| folder(&prefix.0, scheme));
        Self(prefixes.iter().flat_map(schemes).flatten().collect())
    }

    pub fn check(&self, url: &Url) -> Result<(), String> {
        // A server may read these as steps out of the folder.
        let is_plain = ["%2f", "%5c", "..;"].iter().all(|text| !url.path().to_lowercase().contains(text));
        let is_within = |prefix: &Url| prefix.origin() == url.origin() && url.path().starts_with(prefix.path());
        (is_plain && self.0.iter().any(is_within)).then_some(()).ok_or_else(|| {
            format!(
                "a tenant may not use {}: ask an administrator to list it in charts.tenant_repositories",
                shown(url)
            )
        })
    }
}

pub enum Answer {
    Body(Vec<u8>),
    /// With the `WWW-Authenticate` header.
    Unauthorized(String),
}

pub struct Downloader {
    agent: Agent,
    pub home: Url,
    /// The value of an `Authorization` header.
    pub login: Option<String>,
    allowed: Option<AllowList>,
    deadline: Instant,
}

fn roots(secret: Option<&ValueSource>) -> Result<RootCerts, String> {
    let Some((secret, pem)) = secret.and_then(|secret| Some((secret, secret.bytes("ca.crt")?))) else {
        return Ok(RootCerts::PlatformVerifier);
    };
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let as_certificate = |item| if let Ok(PemItem::Certificate(found)) = item { Some(found) } else { None };
    let mut roots: Vec<_> = parse_pem(pem).filter_map(as_certificate).collect();
    if roots.is_empty() {
        return Err(format!("ca.crt of {} holds no certificate: store one as PEM", secret.id));
    }
    // A private registry may send its clients on to a public store.
    roots
        .extend(rustls_native_certs::load_native_certs().certs.iter().map(|der| Certificate::from_der(der).to_owned()));
    Ok(RootCerts::new_with_certs(&roots))
}

fn basic_login(secret: &ValueSource) -> Result<Option<String>, String> {
    // A file that a Secret is made from mostly ends in a line break.
    let text = |key| secret.text(key).map(|text| text.map(|text| text.trim_end_matches(['\r', '\n'])));
    match (text("username")?, text("password")?) {
        (Some(user), Some(password)) => {
            Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))))
        }
        (None, None) if secret.bytes("ca.crt").is_some() => Ok(None),
        _ => Err(format!("{} needs the keys username and password, or ca.crt: add them", secret.id)),
    }
}

impl Downloader {
    pub fn new(
        chart: &ChartRef,
        secret: Option<&ValueSource>,
        allowed: Option<AllowList>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let config = Agent::config_builder().tls_config(crate::tls::client(roots(secret)?));
        let agent = config.max_redirects(0).http_status_as_error(false).build().new_agent();
        let login = secret.map(basic_login).transpose()?.flatten();
        Ok(Self { agent, home: home_of(chart)?, login, allowed, deadline: Instant::now() + timeout })
    }

    pub fn check_allowed(&self, url: &Url) -> Result<(), String> {
        self.allowed.as_ref().map_or(Ok(()), |allowed| allowed.check(url))
    }

    /// The caller checks `first`. `authorization` goes to its server alone.
    pub fn get(
        &self,
        first: &Url,
        accept: &str,
        authorization: Option<&str>,
        mebibytes: u64,
    ) -> Result<Answer, String> {
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let fails = |problem: &dyn std::fmt::Display| format!("{}: {problem}", shown(&url));
            if self.home.scheme() == "https" && url.scheme() != "https" {
                return Err(fails(&"a repository with TLS may not lead to an address without"));
            }
            let left = self.deadline.saturating_duration_since(Instant::now());
            let mut request =
                self.agent.get(url.as_str()).config().timeout_global(Some(left)).build().header("accept", accept);
            if let Some(value) = authorization.filter(|_| url.origin() == first.origin()) {
                request = request.header("authorization", value);
            }
            let explain = |error| match error {
                ureq::Error::Timeout(_) => fails(&"no answer within charts.timeout"),
                ureq::Error::BodyExceedsLimit(_) => fails(&format!("it is larger than {mebibytes} MiB, the limit")),
                error if error.to_string().contains("UnknownIssuer") => {
                    fails(&"its certificate is from an unknown CA: give that as ca.crt in secretRef")
                }
                error => fails(&error),
            };
            let response = request.call().map_err(explain)?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            match response.status().as_u16() {
                200 => {
                    let body = response.into_body().into_with_config().limit(mebibytes << 20).read_to_vec();
                    return body.map(Answer::Body).map_err(explain);
                }
                301..=303 | 307 | 308 => {
                    url = url.join(header("location")).map_err(|_| fails(&"it redirects to no valid address"))?;
                    self.check_allowed(&url)?;
                }
                401 if url.origin() == first.origin() => {
                    return Ok(Answer::Unauthorized(header("www-authenticate").into()));
                }
                404 => return Err(fails(&"HTTP 404: check the repository, the chart and the version")),
                code => return Err(fails(&format!("HTTP {code}"))),
            }
        }
        Err(format!("{}: more than {MAX_REDIRECTS} redirects", shown(first)))
    }

    pub fn body(&self, url: &Url, answer: Answer) -> Result<Vec<u8>, String> {
        let remedy = if self.login.is_some() { "correct the login in secretRef" } else { "give a login in secretRef" };
        match answer {
            Answer::Body(body) => Ok(body),
            Answer::Unauthorized(_) => Err(format!("{}: HTTP 401: {remedy}", shown(url))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_stays_within_the_listed_folders() {
        let listed = ["https://charts.example.com/stable", "oci://registry.example.com:5000/team/"];
        let list = AllowList::new(&listed.map(|prefix| RepositoryPrefix(prefix.into())));
        for (url, is_allowed) in [
            ("https://charts.example.com/stable/index.yaml", true),
            ("https://CHARTS.example.com:443/stable/a/b.tgz", true),
            ("https://registry.example.com:5000/v2/team/web/manifests/1.0.0", true),
            ("http://charts.example.com/stable/index.yaml", false),
            ("https://charts.example.com/stable-not/index.yaml", false),
            ("https://charts.example.com/stable/../private/index.yaml", false),
            ("https://charts.example.com/stable/%2e%2e/private/index.yaml", false),
            ("https://charts.example.com/stable/..%2Fprivate/index.yaml", false),
            ("https://charts.example.com.example.org/stable/index.yaml", false),
            ("https://charts.example.com@example.org/stable/index.yaml", false),
            ("https://registry.example.com:5000/v2/other/web/manifests/1.0.0", false),
        ] {
            assert_eq!(list.check(&url.parse().unwrap()).is_ok(), is_allowed, "{url}");
        }
    }
}
