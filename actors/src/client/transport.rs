//! Builds the HTTP client. kube's own speaks no HTTP/2, cannot leave out just one check of a certificate, and
//! keeps a queue that takes 17 KiB for each member.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetsync_model::{
    config::{self, Span},
    hub::Waivers,
};
use http::Uri;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::Bytes;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::connect::{
        Connection, HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        Resumption, WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

use super::credential::{self, ClientCertificate};

/// How much a server may send ahead of our reading, for one answer and for one connection.
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 4 * STREAM_WINDOW;

pub type Answer = UnsyncBoxBody<Bytes, BoxError>;
pub type Client = BoxCloneSyncService<http::Request<Body>, http::Response<Answer>, BoxError>;

pub fn boxed<S, B>(service: S) -> Client
where
    S: Service<http::Request<Body>, Response = http::Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let boxed = |response: http::Response<B>| response.map(|body| body.map_err(Into::into).boxed_unsync());
    Client::new(service.map_response(boxed).map_err(Into::into))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    /// Where the server offers it.
    Http2,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub qps: NonZeroU32,
    pub burst: NonZeroU32,
    pub concurrency: NonZeroU32,
    pub timeout: Duration,
    pub watch_timeout: Duration,
    pub waivers: Waivers,
    pub protocol: Protocol,
}

impl Limits {
    pub fn of_hub(hub: &config::Hub) -> Self {
        let config::Hub { qps, burst, concurrency, timeout: Span(timeout), watch_timeout: Span(watch_timeout), .. } =
            *hub;
        Self { qps, burst, concurrency, timeout, watch_timeout, waivers: Waivers::default(), protocol: Protocol::Http1 }
    }
}

pub fn client(config: &Config, limits: Limits) -> kube::Result<Client> {
    build(config.clone(), limits).map_err(kube::Error::Service)
}

fn build(mut config: Config, limits: Limits) -> Result<Client, BoxError> {
    credential::trim_token(&mut config.auth_info)?;
    let certificate = ClientCertificate::take(&mut config.auth_info)?;
    let mut tls = tls(&config, limits.waivers)?;
    certificate.map_or(Ok(()), |certificate| certificate.present_in(&mut tls))?;

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = config.proxy_url.clone() else { return over(tcp, tls, &config, limits) };
    let login = proxy_login(&proxy);
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => {
            let socks = SocksV5::new(proxy, tcp);
            let socks = login.into_iter().fold(socks, |socks, [user, password]| socks.with_auth(user, password));
            over(socks, tls, &config, limits)
        }
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(proxy, config.rustls_https_connector_with_connector(tcp)?);
            if let Some(login) = login {
                tunnel = tunnel.with_auth(format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))).parse()?);
            }
            over(tunnel, tls, &config, limits)
        }
        _ => Err("the proxy's scheme must be http, https or socks5".into()),
    }
}

/// The user and the password in `scheme://user:password@host`.
fn proxy_login(proxy: &Uri) -> Option<[String; 2]> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    Some([user, password].map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into()))
}

fn tls(config: &Config, waivers: Waivers) -> Result<ClientConfig, BoxError> {
    let (mut tls, mut roots) = (config.rustls_client_config()?, RootCertStore::empty());
    // Each client speaks to one server. The default has room for 32, which takes 13 KiB.
    tls.resumption = Resumption::in_memory_sessions(16);
    if waivers != Waivers::default() {
        roots.add_parsable_certificates(match &config.root_cert {
            Some(given) => given.iter().cloned().map(Into::into).collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let strict =
            WebPkiServerVerifier::builder_with_provider(roots.into(), tls.crypto_provider().clone()).build()?;
        tls.dangerous().set_certificate_verifier(Arc::new(Lenient { strict, waivers }));
    }
    Ok(tls)
}

fn over<C>(route: C, tls: ClientConfig, config: &Config, limits: Limits) -> Result<Client, BoxError>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
{
    let mut secured = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        secured = secured.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut connector = TimeoutConnector::new(match limits.protocol {
        Protocol::Http1 => secured.enable_http1().wrap_connector(route),
        Protocol::Http2 => secured.enable_all_versions().wrap_connector(route),
    });
    connector.set_connect_timeout(Some(limits.timeout / 2));
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_initial_connection_window_size(CONNECTION_WINDOW)
        .build(connector);
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?);
    Ok(boxed(layers.map_err(BoxError::from).service(http)))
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
