//! TLS for what the program downloads.

use ureq::tls::{RootCerts, TlsConfig};

pub fn client(roots: RootCerts) -> TlsConfig {
    #[allow(deprecated, reason = "kube links ring already; a second provider would double the build")]
    let provider = rustls::crypto::ring::default_provider();
    TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider.into()).build()
}
