//! The settings of the sandbox's operator.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, absolute},
};

use anyhow::ensure;
use fleetsync_model::config::{Config, Namespace};
use toml::{Table, Value};

use crate::sandbox::{free_port, pki};

pub struct Addresses {
    pub metrics: SocketAddr,
    pub page: SocketAddr,
    pub gateway: SocketAddr,
    pub tunnel: SocketAddr,
}

impl Addresses {
    /// Free ports on loopback, unless the user has chosen an address.
    pub fn choose(config: &Config) -> anyhow::Result<Self> {
        let (usual, free) =
            (Config::default().http, || free_port().map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))));
        let own_or_free = |own, usual| if own == usual { free() } else { Ok(own) };
        Ok(Self {
            metrics: own_or_free(config.http.address, usual.address)?,
            page: own_or_free(config.http.ui_address, usual.ui_address)?,
            gateway: free()?,
            tunnel: free()?,
        })
    }
}

/// The sandbox runs one operator, and its examples have to work.
pub fn check(config: &Config) -> anyhow::Result<()> {
    let usual = Config::default().hub;
    ensure!(config.hub.shard == usual.shard, "the sandbox runs one operator: take hub.shard out of --config");
    ensure!(
        config.hub.watch_namespaces.is_empty(),
        "the sandbox's operator serves the whole hub: take hub.watch_namespaces out of --config"
    );
    Ok(())
}

/// The user's settings, with what only the sandbox can know on top.
pub fn as_toml(mut config: Config, addresses: &Addresses, helm: Option<&Path>) -> anyhow::Result<String> {
    // The operator runs in the sandbox's folder.
    for receiver in config.notifications.values_mut().filter(|receiver| !receiver.url_file.is_empty()) {
        receiver.url_file = absolute(&receiver.url_file)?.display().to_string();
    }
    config.hub.namespace = Config::default().hub.namespace;
    // The examples that the sandbox applies belong to no tenant.
    if config.tenancy.enforce {
        config.tenancy.trusted_namespaces.extend(["shop", "checkout"].map(|name| Namespace(name.into())));
    }
    let mut table = Table::try_from(config)?;
    let own = [
        ("http", "address", addresses.metrics.to_string()),
        ("http", "ui_address", addresses.page.to_string()),
        ("gateway", "address", addresses.gateway.to_string()),
        ("tunnel", "address", addresses.tunnel.to_string()),
        ("tunnel", "certificate_file", pki::SERVER_CERTIFICATE.into()),
        ("tunnel", "key_file", pki::SERVER_KEY.into()),
    ];
    for (section, key, value) in own.into_iter().chain(helm.map(|helm| ("charts", "helm", helm.display().to_string())))
    {
        table.get_mut(section).and_then(Value::as_table_mut).map(|section| section.insert(key.into(), value.into()));
    }
    Ok(table.to_string())
}
