//! The HTTP clients of one server. Under HTTP/2 each has one socket.

use std::sync::Arc;

use kube::Config;

use super::{
    Limits, Protocol,
    transport::{self, Client},
};
use crate::platform::{self, Dialer};

/// An API server allows 100 streams on a socket, and a request that finds none free waits.
const WATCHES_PER_CLIENT: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Call,
    /// The caller keeps the client for as long as the watch is open, which is how watches are counted.
    Watch,
}

pub struct Pool {
    pub config: Config,
    limits: Limits,
    dialer: Option<Dialer>,
    /// Stands in for every socket.
    pub tunnel: Option<Client>,
    clients: Vec<Arc<Client>>,
    forwarder: Option<Client>,
}

impl Pool {
    pub fn new(config: Config, tunnel: Option<Client>, limits: Limits) -> kube::Result<Self> {
        let dialer = platform::simulated().map(|machine| machine.dialer.clone());
        let mut pool = Self { config, limits, dialer, tunnel, clients: Vec::new(), forwarder: None };
        pool.take(Purpose::Call)?;
        Ok(pool)
    }

    pub fn take(&mut self, purpose: Purpose) -> kube::Result<Arc<Client>> {
        let has_room =
            |client: &&Arc<Client>| purpose == Purpose::Call || Arc::strong_count(client) <= WATCHES_PER_CLIENT;
        if let Some(client) = self.clients.iter().find(has_room) {
            return Ok(client.clone());
        }
        let client = Arc::new(match (&self.tunnel, &self.dialer) {
            (Some(tunnel), _) => tunnel.clone(),
            (None, Some(dial)) => {
                let client = dial(&self.config);
                transport::boxed(tower::service_fn(move |request| {
                    let client = client.clone();
                    async move { client.send(request).await }
                }))
            }
            (None, None) => transport::client(&self.config, self.limits)?,
        });
        self.clients.push(client.clone());
        Ok(client)
    }

    /// Each request has a socket of its own, so it can be upgraded, and one that is never read holds up no other.
    pub fn forwarder(&mut self) -> kube::Result<Client> {
        if let Some(client) = self.tunnel.as_ref().or(self.forwarder.as_ref()) {
            return Ok(client.clone());
        }
        let client = transport::client(&self.config, Limits { protocol: Protocol::Http1, ..self.limits })?;
        Ok(self.forwarder.insert(client).clone())
    }

    /// Whatever silenced one socket has probably silenced the others, and each would cost a timeout.
    pub fn distrust(&mut self, silent: &Arc<Client>) {
        if self.clients.iter().any(|client| Arc::ptr_eq(client, silent)) {
            self.clients.clear();
        }
    }
}
