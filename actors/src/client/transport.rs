//! Builds the HTTP client. kube's own can leave out all checks of a certificate, but not just one.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_model::kubefed::cluster::Waivers;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::connect::{
        Connect, HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioExecutor,
};
use kube::{Client, Config, client::ConfigExt};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tower::{BoxError, ServiceBuilder};

pub fn client(config: &Config, waivers: Waivers) -> kube::Result<Client> {
    if waivers == Waivers::default() {
        return Client::try_from(config.clone());
    }
    lenient(config, waivers).map_err(kube::Error::Service)
}

fn lenient(config: &Config, waivers: Waivers) -> Result<Client, BoxError> {
    let (mut tls, mut roots) = (config.rustls_client_config()?, RootCertStore::empty());
    roots.add_parsable_certificates(match &config.root_cert {
        Some(given) => given.iter().cloned().map(Into::into).collect(),
        None => rustls_native_certs::load_native_certs().certs,
    });
    let strict = WebPkiServerVerifier::builder_with_provider(roots.into(), tls.crypto_provider().clone()).build()?;
    tls.dangerous().set_certificate_verifier(Arc::new(Lenient { strict, waivers }));
    let secured = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    match config.proxy_url.clone() {
        None => over(secured().wrap_connector(tcp), config),
        Some(proxy) if proxy.scheme_str().is_some_and(|scheme| scheme.starts_with("socks5")) => {
            over(secured().wrap_connector(SocksV5::new(proxy, tcp)), config)
        }
        Some(proxy) => {
            let mut tunnel = Tunnel::new(proxy.clone(), config.rustls_https_connector_with_connector(tcp)?);
            if let Some((login, _)) = proxy.authority().and_then(|authority| authority.as_str().split_once('@')) {
                let login = BASE64_STANDARD.encode(Vec::from_iter(percent_encoding::percent_decode_str(login)));
                tunnel = tunnel.with_auth(format!("Basic {login}").parse()?);
            }
            over(secured().wrap_connector(tunnel), config)
        }
    }
}

fn over(connector: impl Connect + Clone + Send + Sync + 'static, config: &Config) -> Result<Client, BoxError> {
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(config.auth_layer()?);
    Ok(Client::new(layers.map_err(BoxError::from).service(http), "default"))
}

/// The chain is always checked.
#[derive(Debug)]
struct Lenient {
    strict: Arc<WebPkiServerVerifier>,
    waivers: Waivers,
}

impl ServerCertVerifier for Lenient {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (mut at, mut tries) = (now, chain.len() + 1);
        loop {
            // The name is checked last, so that error vouches for the rest.
            match self.strict.verify_server_cert(leaf, chain, name, ocsp, at) {
                Err(Error::InvalidCertificate(
                    CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
                )) if self.waivers.subject_name => return Ok(ServerCertVerified::assertion()),
                Err(Error::InvalidCertificate(
                    CertificateError::ExpiredContext { not_after: valid, .. }
                    | CertificateError::NotValidYetContext { not_before: valid, .. },
                )) if self.waivers.validity_period && tries > 0 => (at, tries) = (valid, tries - 1),
                verdict => return verdict,
            }
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.strict.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.strict.supported_verify_schemes()
    }
}
