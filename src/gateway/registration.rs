//! The gateway's APIService, and the certificate that it vouches for.
//!
//! Each leader makes a certificate of its own and puts it there. So no key is stored, and nothing has to be renewed.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use fleetsync_actors::client::{
    Connection,
    request::{Path, Request},
};
use fleetsync_model::gateway::API_SERVICE;
use k8s_openapi::ByteString;
use rcgen::{CertifiedKey, KeyPair};
use rustls::{pki_types::PrivatePkcs8KeyDer, server::danger::ClientCertVerifier};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

/// Where a standby passes its connections on to.
const LEADER: &str = "fleetsync.dev/leader-address";

pub struct ServingCertificate {
    pub host: String,
    pair: CertifiedKey<KeyPair>,
}

impl ServingCertificate {
    pub fn new(host: String) -> anyhow::Result<Self> {
        Ok(Self { pair: rcgen::generate_simple_self_signed([host.clone()])?, host })
    }

    pub fn acceptor(&self, clients: Arc<dyn ClientCertVerifier>) -> anyhow::Result<TlsAcceptor> {
        let key = PrivatePkcs8KeyDer::from(self.pair.signing_key.serialize_der());
        #[expect(deprecated, reason = "the provider is ring, as it is for kube")]
        let tls = rustls::ServerConfig::builder().with_client_cert_verifier(clients);
        Ok(Arc::new(tls.with_single_cert(vec![self.pair.cert.der().clone()], key.into())?).into())
    }
}

pub struct ApiService(Value);

fn path() -> Path {
    Path::collection("apiregistration.k8s.io", "v1", None, "apiservices").join(API_SERVICE)
}

impl ApiService {
    pub async fn read(hub: &Connection) -> anyhow::Result<Self> {
        let found = hub.json(Request::get(path())).await;
        found.map(Self).with_context(|| format!("cannot read APIService {API_SERVICE}, which the chart installs"))
    }

    /// The name that the hub's API server expects in the certificate.
    pub fn host(&self) -> String {
        let [name, namespace] = ["name", "namespace"].map(|field| self.0["spec"]["service"][field].as_str());
        format!("{}.{}.svc", name.unwrap_or_default(), namespace.unwrap_or_default())
    }

    pub fn leader(&self) -> Option<SocketAddr> {
        self.0["metadata"]["annotations"][LEADER].as_str()?.parse().ok()
    }

    pub async fn publish(
        &self,
        hub: &Connection,
        certificate: &ServingCertificate,
        address: SocketAddr,
    ) -> anyhow::Result<()> {
        let is_checked = self.0["spec"]["insecureSkipTLSVerify"] != true;
        let bundle = json!(is_checked.then(|| ByteString(certificate.pair.cert.pem().into())));
        if self.leader() == Some(address) && self.0["spec"]["caBundle"] == bundle {
            return Ok(());
        }
        let patch = json!({"metadata": {"annotations": {LEADER: address}}, "spec": {"caBundle": bundle}});
        let patched = hub.call(Request::merge_patch(path(), &patch)).await;
        patched.map(drop).with_context(|| format!("cannot patch APIService {API_SERVICE}"))
    }
}
