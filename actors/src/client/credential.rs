//! Takes a credential as kubectl does, where kube's own client refuses it or panics.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::AuthInfo;
use rustls::{
    ClientConfig, Error, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;

/// No variant quotes the credential.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("its token has a line break or a control character in it: put the token on one line")]
    Token,
    #[error("its {0} cannot be read: give it in PEM form")]
    Pem(&'static str),
    #[error("its client key does not belong to its client certificate")]
    KeyMismatch,
}

/// YAML block text and `echo` end a token with a newline, which no header can carry.
pub fn trim_token(user: &mut AuthInfo) -> Result<(), Unusable> {
    let Some(token) = user.token.take() else { return Ok(()) };
    let token = token.expose_secret().trim();
    http::HeaderValue::from_str(token).map_err(|_| Unusable::Token)?;
    user.token = Some(token.into());
    Ok(())
}

pub struct ClientCertificate {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl ClientCertificate {
    /// Takes it out of `user`, so that kube does not parse it.
    pub fn take(user: &mut AuthInfo) -> Result<Option<Self>, Unusable> {
        let key_data = user.client_key_data.take().map(|data| data.expose_secret().to_owned());
        let (chain, key) = match (
            read(user.client_certificate_data.take(), user.client_certificate.take()),
            read(key_data, user.client_key.take()),
        ) {
            (chain, key) if chain.is_none() && key.is_none() => return Ok(None),
            (chain, key) => (chain.unwrap_or_default(), key.unwrap_or_default()),
        };
        let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<Vec<_>, _>>().ok();
        Ok(Some(Self {
            chain: chain.filter(|chain| !chain.is_empty()).ok_or(Unusable::Pem("client certificate"))?,
            key: PrivateKeyDer::from_pem_slice(&key).map_err(|_| Unusable::Pem("client key"))?,
        }))
    }

    /// rustls cannot parse an X.509 version 1 certificate, such as MicroK8s makes. Only the server needs to.
    pub fn present_in(self, tls: &mut ClientConfig) -> Result<(), Unusable> {
        let key = tls.crypto_provider().key_provider.load_private_key(self.key);
        let pair = CertifiedKey::new(self.chain, key.map_err(|_| Unusable::Pem("client key"))?);
        if pair.keys_match() == Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) {
            return Err(Unusable::KeyMismatch);
        }
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
        Ok(())
    }
}

/// `None` if neither is given, and empty if it cannot be read.
fn read(base64: Option<String>, file: Option<String>) -> Option<Vec<u8>> {
    let inline = base64.map(|text| BASE64_STANDARD.decode(text.replace(char::is_whitespace, "")).unwrap_or_default());
    inline.or_else(|| file.map(|path| std::fs::read(path).unwrap_or_default()))
}
