//! The HTTP clients of one server. Under HTTP/2 each has one socket.

use std::sync::Arc;

use kube::Config;

use super::{
    Limits,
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
    clients: Vec<Arc<Client>>,
}

impl Pool {
    pub fn new(config: Config, limits: Limits) -> kube::Result<Self> {
        let dialer = platform::simulated().map(|machine| machine.dialer.clone());
        let mut pool = Self { config, limits, dialer, clients: Vec::new() };
        pool.take(Purpose::Call)?;
        Ok(pool)
    }

    pub fn take(&mut self, purpose: Purpose) -> kube::Result<Arc<Client>> {
        let has_room =
            |client: &&Arc<Client>| purpose == Purpose::Call || Arc::strong_count(client) <= WATCHES_PER_CLIENT;
        if let Some(client) = self.clients.iter().find(has_room) {
            return Ok(client.clone());
        }
        let client = Arc::new(match &self.dialer {
            Some(dial) => {
                let client = dial(&self.config);
                transport::boxed(tower::service_fn(move |request| {
                    let client = client.clone();
                    async move { client.send(request).await }
                }))
            }
            None => transport::client(&self.config, self.limits)?,
        });
        self.clients.push(client.clone());
        Ok(client)
    }

    /// Whatever silenced one socket has probably silenced the others, and each would cost a timeout.
    pub fn distrust(&mut self, silent: &Arc<Client>) {
        if self.clients.iter().any(|client| Arc::ptr_eq(client, silent)) {
            self.clients.clear();
        }
    }
}
