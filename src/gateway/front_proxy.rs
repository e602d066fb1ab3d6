//! Who is calling. The gateway believes the hub's API server alone, which proves itself with a client certificate.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, ensure};
use fleetsync_actors::client::{
    Connection,
    request::{Path, Request},
};
use hyper::HeaderMap;
use k8s_openapi::api::core::v1::ConfigMap;
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};

const CONFIG_MAP: &str = "extension-apiserver-authentication";

/// A user of the hub.
pub struct Caller {
    pub user: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

/// The API server's `--requestheader-*` flags.
pub struct FrontProxy {
    ca: String,
    /// Empty allows any.
    names: Vec<String>,
    user_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub async fn read(hub: &Connection) -> anyhow::Result<Self> {
        let found = hub.json::<ConfigMap>(Request::get(Path::core(Some("kube-system"), "configmaps").join(CONFIG_MAP)));
        let data = found.await.with_context(|| format!("cannot read ConfigMap kube-system/{CONFIG_MAP}"))?.data;
        let text = |key| data.as_ref()?.get(&format!("requestheader-{key}"));
        let list = |key| text(key).map_or(Ok(Vec::new()), |list| serde_json::from_str::<Vec<String>>(list));
        let ca = text("client-ca-file").context("the hub has no aggregation layer: set its --requestheader-* flags")?;
        Ok(Self {
            ca: ca.clone(),
            names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    pub fn verifier(&self) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(self.ca.as_bytes()).flatten());
        #[expect(deprecated, reason = "the provider is ring, as it is for kube")]
        let verifier = WebPkiClientVerifier::builder(roots.into()).build();
        verifier.context("the hub's CA for front proxies is not usable")
    }

    /// For a chain that has been verified. The same CA may have signed users' certificates too.
    pub fn check_name(&self, chain: &[CertificateDer<'_>]) -> anyhow::Result<()> {
        let (_, certificate) = x509_parser::parse_x509_certificate(chain.first().context("there is no certificate")?)?;
        let name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let is_allowed = self.names.is_empty() || self.names.iter().any(|allowed| Some(&**allowed) == name);
        ensure!(is_allowed, "{name:?} is not among the hub's --requestheader-allowed-names");
        Ok(())
    }

    /// `None` if it has not logged in.
    pub fn caller(&self, headers: &HeaderMap) -> Option<Caller> {
        let text = |value: &hyper::header::HeaderValue| String::from_utf8(value.as_bytes().into()).ok();
        let all =
            |names: &[String]| Vec::from_iter(names.iter().flat_map(|name| headers.get_all(name)).filter_map(text));
        let user = all(&self.user_headers).into_iter().find(|user| !user.is_empty());
        let mut extra = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in headers {
            let key = self.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(&prefix.to_lowercase()));
            if let Some(key) = key {
                extra
                    .entry(percent_encoding::percent_decode_str(key).decode_utf8_lossy().into())
                    .or_default()
                    .extend(text(value));
            }
        }
        Some(Caller { user: user.filter(|user| user != "system:anonymous")?, groups: all(&self.group_headers), extra })
    }
}
