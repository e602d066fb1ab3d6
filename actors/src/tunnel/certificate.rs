//! The listener's certificate, which is read again when its files change.

use std::{fs, sync::Arc, time::SystemTime};

use fleetsync_model::config;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::TlsAcceptor;

pub struct Certificate {
    files: config::Tunnel,
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

fn modified(files: &config::Tunnel) -> [Option<SystemTime>; 2] {
    [&files.certificate_file, &files.key_file].map(|file| fs::metadata(file).and_then(|it| it.modified()).ok())
}

impl Certificate {
    pub fn load(files: &config::Tunnel) -> Result<Self, String> {
        let (config::Tunnel { certificate_file, key_file, .. }, modified) = (files, modified(files));
        let chain = CertificateDer::pem_file_iter(certificate_file).and_then(Iterator::collect);
        let chain = chain.map_err(|error| format!("tunnel.certificate_file, {certificate_file}: {error}"))?;
        let key =
            PrivateKeyDer::from_pem_file(key_file).map_err(|error| format!("tunnel.key_file, {key_file}: {error}"))?;
        #[expect(deprecated, reason = "the provider is ring, as it is for kube")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        let tls = tls
            .map_err(|error| format!("{certificate_file} and {key_file} are not a certificate and its key: {error}"))?;
        Ok(Self { files: files.clone(), modified, acceptor: Arc::new(tls).into() })
    }

    pub fn acceptor(&mut self) -> TlsAcceptor {
        if std::mem::replace(&mut self.modified, modified(&self.files)) != self.modified {
            match Self::load(&self.files) {
                Ok(renewed) => *self = renewed,
                Err(problem) => tracing::warn!(problem, "cannot use the new certificate; keeping the old one"),
            }
        }
        self.acceptor.clone()
    }
}
