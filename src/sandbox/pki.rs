//! Keys and a token for one fleet, made afresh at each start.

use std::{fs, path::Path, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub const CA: &str = "ca.crt";
pub const SERVER_CERTIFICATE: &str = "server.crt";
pub const SERVER_KEY: &str = "server.key";
pub const ACCOUNT_KEY: &str = "accounts.key";
pub const ACCOUNT_PUBLIC_KEY: &str = "accounts.pub";
/// With these an API server proves itself to the gateway.
pub const FRONT_PROXY_NAME: &str = "front-proxy-client";
pub const FRONT_PROXY_CERTIFICATE: &str = "front-proxy.crt";
pub const FRONT_PROXY_KEY: &str = "front-proxy.key";
pub const TOKENS: &str = "tokens.csv";

/// What a client needs to act as a cluster's administrator.
#[derive(Clone)]
pub struct Admin {
    pub ca: String,
    pub token: String,
    authority: Arc<CertifiedIssuer<'static, KeyPair>>,
}

impl Admin {
    /// A certificate that every cluster of the fleet takes for `user`, and its key.
    pub fn client_certificate(&self, user: &str) -> anyhow::Result<[String; 2]> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, user);
        Ok([params.signed_by(&key, &self.authority)?.pem(), key.serialize_pem()])
    }
}

pub fn write(directory: &Path) -> anyhow::Result<Admin> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "fleetsync sandbox");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (server_key, account_key) = (KeyPair::generate()?, KeyPair::generate()?);
    let server =
        CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?.signed_by(&server_key, &authority)?;

    let mut secret = [0; 24];
    getrandom::fill(&mut secret)?;
    let admin = Admin { ca: authority.pem(), token: hex::encode(secret), authority: authority.into() };
    let [front_proxy, front_proxy_key] = admin.client_certificate(FRONT_PROXY_NAME)?;
    for (name, content) in [
        (FRONT_PROXY_CERTIFICATE, front_proxy),
        (FRONT_PROXY_KEY, front_proxy_key),
        (CA, admin.ca.clone()),
        (SERVER_CERTIFICATE, server.pem()),
        (SERVER_KEY, server_key.serialize_pem()),
        (ACCOUNT_KEY, account_key.serialize_pem()),
        (ACCOUNT_PUBLIC_KEY, account_key.public_key_pem()),
        (TOKENS, format!("{},admin,admin,system:masters\n", admin.token)),
    ] {
        fs::write(directory.join(name), content)?;
    }
    Ok(admin)
}
